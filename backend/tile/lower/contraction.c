// Lowers matmul, convolution and both of convolution's gradients, once they are canonical and planned: says what each
// task reads, and makes its vertex a gemm or a convolution over weights in panels.
#include "backend/tile/lower/contraction.h"
#include "backend/fused/contractions.h"
#include "backend/tile/lower/job.h"

#include <string.h>

enum { FEED_X, FEED_WEIGHTS };

typedef struct {
    Job job; // first, so that the hooks can find the rest
    CanonicalForm canonical;
} Product;

bool is_planned_contraction(const Node *node) {
    if (!contraction_has_codelet(node) || count_of(node->outputs) == 0 || count_of(node->inputs[0]) == 0 ||
        count_of(node->inputs[1]) == 0)
        return false;
    DType dtype = dtype_of(node->inputs[0]);
    return dtype == DT_F32 || dtype == DT_F16 || (dtype == DT_I16 && dim_of(node->inputs[0], -1) % 2 == 0);
}

// Where the task's first tap of its first window falls in the image, along spatial axis i.
static int64_t first_position(const ContractionShape *shape, const Box *task, int i) {
    return task->begin[AXIS_SPACE + i] * shape->strides[i] + task->begin[AXIS_TAP + i] * shape->dilations[i] -
           shape->pads[i];
}

static Box box_of_axes(const Box *task, Dims axes) {
    Box box = {axes.count};
    for (int i = 0; i < axes.count; i++) {
        box.begin[i] = axes.at[i] < 0 ? 0 : task->begin[axes.at[i]];
        box.end[i] = axes.at[i] < 0 ? 1 : task->end[axes.at[i]];
    }
    return box;
}

// Never empty: a task that lies wholly in the padding gets one position that it does not read.
static Box input_box(const ContractionShape *shape, const Box *task) {
    Box box = box_of_axes(task, DIMS(AXIS_BATCH, AXIS_GROUP, -1, -1, -1, AXIS_CHANNEL));
    for (int i = 0; i < 3; i++) {
        int64_t last = (task->end[AXIS_SPACE + i] - 1) * shape->strides[i] +
                       (task->end[AXIS_TAP + i] - 1) * shape->dilations[i] - shape->pads[i];
        box.begin[AXIS_SPACE + i] = CLAMP(first_position(shape, task, i), 0, shape->image[i] - 1);
        box.end[AXIS_SPACE + i] = CLAMP(last, 0, shape->image[i] - 1) + 1;
    }
    return box;
}

static Box weight_box(const ContractionShape *shape, const Box *task) {
    if (shape->form == FORM_DEPTHWISE)
        return box_of_axes(task, DIMS(AXIS_GROUP, AXIS_COLUMN, AXIS_TAP, AXIS_TAP + 1, AXIS_TAP + 2, AXIS_CHANNEL));
    Box box = box_of_axes(task, DIMS(AXIS_GROUP, AXIS_COLUMN, -1, AXIS_TAP, AXIS_TAP + 1, AXIS_TAP + 2, AXIS_CHANNEL));
    box.begin[1] /= PANEL;
    box.end[1] = ceil_div(box.end[1], PANEL);
    box.end[2] = PANEL;
    if (shape->dtype == DT_I16) { // the channels are in pairs
        box.begin[CONTRACTION_RANK] /= 2;
        box.end[CONTRACTION_RANK] /= 2;
        box.end[box.rank++] = 2;
    }
    return box;
}

static Box contraction_task_reads(const Job *job, int feed, const Box *task) {
    const CanonicalForm *p = &((const Product *)job)->canonical;
    if (feed == FEED_X)
        return input_box(&p->shape, task);
    if (feed == FEED_WEIGHTS)
        return weight_box(&p->shape, task);
    if (feed == FEED_WEIGHTS + 1 && p->group->bias)
        return box_of_axes(task, DIMS(p->shape.form == FORM_MATMUL ? -1 : AXIS_GROUP, AXIS_COLUMN));
    return box_of_axes(task, dims_iota(CONTRACTION_RANK));
}

// Gives the epilogue's operands and the output, which follow `first` others, the shapes that a kernel expects.
static void shape_results(const Epilogue *epilogue, Operand *operands, int first, Dims y) {
    if (epilogue->bias) {
        operands[first] = operand_as(&operands[first], DIMS(y.at[y.count - 1]));
        first++;
    }
    for (int i = first; i <= first + epilogue->residual; i++)
        operands[i] = operand_as(&operands[i], y);
}

static Window task_window(const ContractionShape *shape, const Box *task) {
    Dims three = dims_filled(3, 0), size = box_dims(task);
    Window window = {three, three, three, three, three, three};
    Box read = input_box(shape, task);
    for (int i = 0; i < 3; i++) {
        window.kernel.at[i] = size.at[AXIS_TAP + i];
        window.strides.at[i] = shape->strides[i];
        window.dilations.at[i] = shape->dilations[i];
        window.pads_begin.at[i] = read.begin[AXIS_SPACE + i] - first_position(shape, task, i);
        window.size.at[i] = size.at[AXIS_SPACE + i];
    }
    return window;
}

// Whether each position of the output reads the same position of x, and no other.
static bool is_pointwise(const Window *window, const Type *x) {
    for (int i = 0; i < 3; i++)
        if (window->kernel.at[i] != 1 || window->pads_begin.at[i] != 0 || window->strides.at[i] != 1 ||
            window->size.at[i] != x->dims[AXIS_SPACE + i])
            return false;
    return true;
}

static void contraction_emit(const Job *job, Assembler *assembler, int tile, const Box *task, Operand *operands) {
    const CanonicalForm *p = &((const Product *)job)->canonical;
    Epilogue epilogue = job->parts > 1 ? (Epilogue){0} : p->group->epilogue;
    epilogue.wide = p->shape.dtype == DT_F16 && (job->parts > 1 || dtype_of(p->group->head->outputs) == DT_F32);
    Dims size = box_dims(task);
    Type x = operands[FEED_X].view.type;
    Window window = task_window(&p->shape, task);
    int64_t groups = size.at[AXIS_GROUP], columns = size.at[AXIS_COLUMN], channels = size.at[AXIS_CHANNEL];
    int64_t taps = dims_product(window.kernel), rows = size.at[AXIS_BATCH] * dims_product(window.size);
    int inputs = 2 + epilogue.bias + epilogue.residual;
    bool depthwise = p->shape.form == FORM_DEPTHWISE;
    int pairs = p->shape.dtype == DT_I16;
    Dims panels = DIMS(groups, ceil_div(columns, PANEL), taps * channels >> pairs, PANEL << pairs);
    operands[FEED_WEIGHTS] = operand_as(&operands[FEED_WEIGHTS], depthwise ? DIMS(taps, groups) : panels);
    if (p->shape.form == FORM_MATMUL || (!depthwise && groups == 1 && is_pointwise(&window, &x))) {
        operands[FEED_X] = operand_as(&operands[FEED_X], DIMS(groups, rows, channels));
        shape_results(&epilogue, operands, 2, DIMS(groups, rows, columns));
        assembler_vertex(assembler, tile, &(Op){&gemm_primitive, &(GemmAttrs){columns, epilogue}, inputs, 1}, operands);
        return;
    }
    const int64_t *image = x.dims + AXIS_SPACE, *windows = window.size.at;
    operands[FEED_X] = operand_as(&operands[FEED_X], DIMS(x.dims[0], image[0], image[1], image[2], groups * channels));
    shape_results(&epilogue, operands, 2, DIMS(x.dims[0], windows[0], windows[1], windows[2], groups * columns));
    PackedConvAttrs attrs = {.window = window, .columns = groups * columns, .epilogue = epilogue};
    assembler_vertex(assembler, tile,
                     &(Op){depthwise ? &depthwise_conv_primitive : &direct_conv_primitive, &attrs, inputs, 1},
                     operands);
}

static void contraction_combine(const Job *job, Assembler *assembler, int tile, Operand *operands) {
    const CanonicalForm *p = &((const Product *)job)->canonical;
    if (p->shape.dtype == DT_I16) {
        emit_reduction(assembler, tile, OP_ADD, operands);
        return;
    }
    SumPartialsAttrs attrs = {dtype_of(p->group->head->outputs), p->group->epilogue};
    int64_t elements = operands[0].view.type.dims[1];
    int64_t columns = attrs.epilogue.bias ? type_count(&operands[1].view.type) : elements;
    operands[0] = operand_as(&operands[0], DIMS(job->parts, elements / columns, columns));
    shape_results(&attrs.epilogue, operands, 1, DIMS(elements / columns, columns));
    assembler_vertex(assembler, tile, &(Op){&sum_partials_primitive, &attrs, 1 + job->late_feeds, 1}, operands);
}

// Panels are only a view of the weights and an order of its axes, so delivering a block is what packs it.
static Feed weight_feed(const CanonicalForm *p) {
    if (p->shape.form == FORM_DEPTHWISE)
        return (Feed){p->weights, order_with_inner(CONTRACTION_RANK, 0)};
    Mapping *panels = mapper_keep(p->m, mapping_split_axis(p->weights, 1, PANEL));
    if (p->shape.dtype != DT_I16)
        return (Feed){panels, order_with_inner(CONTRACTION_RANK + 1, 2)};
    return (Feed){mapper_keep(p->m, mapping_split_axis(panels, CONTRACTION_RANK, 2)), DIMS(0, 1, 3, 4, 5, 6, 2, 7)};
}

// Fills `feeds` and returns how many there are.
static int list_feeds(const CanonicalForm *p, Job *job, Feed *feeds) {
    Mapper *m = p->m;
    const Group *group = p->group;
    bool is_matmul = p->shape.form == FORM_MATMUL;
    int count = 0;
    feeds[count++] = (Feed){p->x, job->order};
    feeds[count++] = weight_feed(p);
    if (group->bias) {
        Dims dims = DIMS(is_matmul ? 1 : p->shape.extents[AXIS_GROUP], p->shape.extents[AXIS_COLUMN]);
        feeds[count++] = (Feed){reshaped(m, mapping_of(m, group->bias), dims), dims_iota(2)};
    }
    if (group->residual) {
        job->overwrites = group->overwrites == group->residual ? count : -1;
        feeds[count++] = (Feed){canonical_like_result(p, mapping_of(m, group->residual)), job->order};
    }
    return count;
}

void lower_contraction(Mapper *m, const Group *group) {
    Product product = {{group->name, group->origin, .overwrites = -1}, canonical_form(m, group)};
    Job *job = &product.job;
    const CanonicalForm *p = &product.canonical;
    Box space = {CONTRACTION_AXES};
    memcpy(space.end, p->shape.extents, sizeof p->shape.extents);
    Dims extents = box_dims(&space), block = plan_contraction(m, &p->shape);
    Type type = type_make(dtype_of(group->head->outputs), dims_range(extents, 0, CONTRACTION_RANK));
    job->order = contraction_order(&p->shape);
    Mapping *y =
        mapper_keep(m, mapping_new(&type, tensor_name(group->last->outputs), (int)job->order.at[CONTRACTION_RANK - 1]));
    g_autoptr(GArray) tasks = list_blocks(&space, block);
    Feed feeds[4];

    job->flops =
        2 * (double)type_count(&type) * (double)dims_product(dims_range(extents, CONTRACTION_RANK, CONTRACTION_AXES));
    job->partial_dtype = dtype_is_float(type.dtype) ? DT_F32 : type.dtype;
    job->tasks = tasks;
    job->parts = (int)block_count(dims_range(extents, CONTRACTION_RANK, CONTRACTION_AXES),
                                  dims_range(block, CONTRACTION_RANK, CONTRACTION_AXES));
    job->pins_weights = p->shape.constant_weights && weight_readers(&p->shape, block.at) == 1;
    job->feeds = feeds;
    job->feed_count = list_feeds(p, job, feeds);
    job->late_feeds = job->feed_count - 2;
    job->outputs = &y;
    job->output_count = 1;
    job->reads = contraction_task_reads;
    job->emit = contraction_emit;
    job->emit_combine = contraction_combine;
    lower_job(m, job);
    mapper_define(m, group->last->outputs, result_from_canonical(p, y));
}
