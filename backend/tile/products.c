// Lowers matmul, convolution and both of convolution's gradients. Views alone put each into the form that
// product_plan.h describes, so they share one planner and one job.
#include "backend/fused/partials.h"
#include "backend/tile/job.h"
#include "backend/tile/product_plan.h"
#include "ir/ops.h"

#include <string.h>

enum { FEED_X, FEED_WEIGHTS };

typedef struct {
    Job job; // first, so that the hooks can find the rest
    Mapper *m;
    const Group *group;
    ProductShape shape;
    Mapping *x, *weights;
} Product;

bool is_planned_product(const Node *node) {
    if (!product_has_codelet(node) || count_of(node->outputs) == 0 || count_of(node->inputs[0]) == 0 ||
        count_of(node->inputs[1]) == 0)
        return false;
    DType dtype = dtype_of(node->inputs[0]);
    return dtype == DT_F32 || dtype == DT_F16 || (dtype == DT_I16 && dim_of(node->inputs[0], -1) % 2 == 0);
}

static Mapping *permuted(Mapper *m, const Mapping *mapping, Dims axes) {
    return mapper_keep(m, mapping_select_axes(mapping, axes));
}

// Right-aligns a list of spatial numbers in three.
static void widen(int64_t *three, const int64_t *numbers, int count, int64_t fill) {
    for (int i = 0; i < 3; i++)
        three[i] = i < 3 - count ? fill : numbers[i - (3 - count)];
}

// [A, B, spatial...] as [first, second, third, D, H, W].
static Mapping *in_groups(Mapper *m, Mapping *mapping, int64_t first, int64_t second, int64_t third) {
    Dims dims = DIMS(first, second, third, 1, 1, 1);
    widen(dims.at + 3, mapping->type.dims + 2, mapping->type.rank - 2, 1);
    return reshaped(m, mapping, dims);
}

// [N, C, spatial...] as [N, G, C / G, D, H, W].
static Mapping *grouped_image(Mapper *m, Mapping *image, int64_t groups) {
    return in_groups(m, image, image->type.dims[0], groups, image->type.dims[1] / groups);
}

// [M, C, kernel...] as [G, M / G, C, KD, KH, KW].
static Mapping *grouped_weights(Mapper *m, Mapping *weights, int64_t groups) {
    return in_groups(m, weights, groups, weights->type.dims[0] / groups, weights->type.dims[1]);
}

static void take_window(ProductShape *shape, Dims size, Dims strides, Dims dilations, Dims pads) {
    widen(shape->extents + AXIS_SPACE, size.at, size.count, 1);
    widen(shape->strides, strides.at, size.count, 1);
    widen(shape->dilations, dilations.at, size.count, 1);
    widen(shape->pads, pads.at, size.count, 0);
}

static void pose_matmul(Product *p, Mapping *a, Mapping *b) {
    int rank = a->type.rank;
    int64_t rows = a->type.dims[rank - 2], depth = a->type.dims[rank - 1], columns = b->type.dims[rank - 1];
    int64_t batch = type_count(&a->type) / (rows * depth);
    p->x = reshaped(p->m, a, DIMS(1, batch, 1, 1, rows, depth));
    p->weights = permuted(p->m, reshaped(p->m, b, DIMS(batch, depth, columns)), DIMS(0, 2, -1, -1, -1, 1));
    take_window(&p->shape, DIMS(rows), DIMS(1), DIMS(1), DIMS(0));
}

#define CHANNELS_LAST DIMS(0, 1, 3, 4, 5, 2)

static void pose_conv(Product *p, const ConvAttrs *conv, Mapping *x, Mapping *weights) {
    const Window *window = &conv->window;
    p->x = permuted(p->m, grouped_image(p->m, x, conv->groups), CHANNELS_LAST);
    p->weights = permuted(p->m, grouped_weights(p->m, weights, conv->groups), CHANNELS_LAST);
    take_window(&p->shape, window->size, window->strides, window->dilations, window->pads_begin);
}

// Puts stride - 1 zeros between neighbours.
static Mapping *spaced_out(Product *p, Mapping *y, Dims strides) {
    Mapper *m = p->m;
    int rank = y->type.rank;
    PadAttrs pad = {dims_filled(rank, 0), dims_filled(rank, 1), type_dims(&y->type)};
    for (int axis = 2; axis < rank; axis++) {
        pad.step.at[axis] = strides.at[axis - 2];
        pad.dims.at[axis] = (pad.dims.at[axis] - 1) * pad.step.at[axis] + 1;
    }
    if (dims_equal(pad.dims, type_dims(&y->type)))
        return y;
    Value operands[] = {{y->type}, {type_make(y->type.dtype, NO_DIMS)}}, result = {type_make(y->type.dtype, pad.dims)};
    g_autoptr(Tensor) zero = tensor_new(&operands[1].type, NULL);
    View view = tensor_view(zero);
    Mapping *inputs[] = {y, mapper_keep(m, constant_mapping(m, zero, &view, "zero"))};
    Node node = {{&pad_primitive, &pad, 2, 1}, (Value *[]){&operands[0], &operands[1]}, &result};
    return lower_loose_node(m, &node, inputs, p->group->name, p->group->origin);
}

// The transpose is a convolution of unit stride over the spaced-out input, with the kernel reversed.
static void pose_conv_transpose(Product *p, const ConvAttrs *conv, Mapping *y, Mapping *weights) {
    Mapper *m = p->m;
    const Window *window = &conv->window;
    p->x = permuted(m, grouped_image(m, spaced_out(p, y, window->strides), conv->groups), CHANNELS_LAST);
    Mapping *swapped = permuted(m, grouped_weights(m, weights, conv->groups), DIMS(0, 2, 3, 4, 5, 1));
    Dims dims = type_dims(&swapped->type), pads = window->pads_begin;
    Dims begin = DIMS(0, 0, dims.at[2] - 1, dims.at[3] - 1, dims.at[4] - 1, 0);
    p->weights = mapper_keep(m, mapping_slice(swapped, begin, DIMS(1, 1, -1, -1, -1, 1), dims));
    for (int i = 0; i < pads.count; i++)
        pads.at[i] = (window->kernel.at[i] - 1) * window->dilations.at[i] - pads.at[i];
    take_window(&p->shape, window->size, dims_filled(pads.count, 1), window->dilations, pads);
}

// The weights' gradient is x convolved with y: channels act as the batch and the batch as channels, and strides and
// dilations change places.
static void pose_weight_grad(Product *p, const ConvAttrs *conv, Mapping *x, Mapping *y) {
    const Window *window = &conv->window;
    p->x = permuted(p->m, grouped_image(p->m, x, conv->groups), DIMS(2, 1, 3, 4, 5, 0));
    p->weights = permuted(p->m, grouped_image(p->m, y, conv->groups), DIMS(1, 2, 3, 4, 5, 0));
    take_window(&p->shape, window->kernel, window->dilations, window->strides, window->pads_begin);
}

// A strided kernel of one tap skips positions, which then need not be sent.
static void drop_unread_positions(Product *p) {
    ProductShape *shape = &p->shape;
    Dims dims = type_dims(&p->x->type), step = dims_filled(PRODUCT_RANK, 1);
    for (int i = 0; i < 3; i++)
        if (p->weights->type.dims[2 + i] == 1 && shape->pads[i] == 0) {
            step.at[AXIS_SPACE + i] = shape->strides[i];
            dims.at[AXIS_SPACE + i] = ceil_div(dims.at[AXIS_SPACE + i], shape->strides[i]);
            shape->strides[i] = 1;
        }
    if (dims_product(step) > 1)
        p->x = mapper_keep(p->m, mapping_slice(p->x, dims_filled(PRODUCT_RANK, 0), step, dims));
}

static void pose(Product *p) {
    const Node *head = p->group->head;
    const Primitive *primitive = head->op.primitive;
    Mapping *first = mapping_of(p->m, head->inputs[0]), *second = mapping_of(p->m, head->inputs[1]);
    if (primitive == &matmul_primitive)
        pose_matmul(p, first, second);
    else if (primitive == &conv_primitive)
        pose_conv(p, head->op.attrs, first, second);
    else if (primitive == &conv_transpose_primitive)
        pose_conv_transpose(p, head->op.attrs, first, second);
    else
        pose_weight_grad(p, head->op.attrs, first, second);
    drop_unread_positions(p);

    ProductShape *shape = &p->shape;
    const int64_t *x = p->x->type.dims, *weights = p->weights->type.dims;
    shape->extents[AXIS_BATCH] = x[AXIS_BATCH];
    shape->extents[AXIS_GROUP] = weights[0];
    memcpy(shape->extents + AXIS_COLUMN, weights + 1, (PRODUCT_RANK - 1) * sizeof *weights);
    memcpy(shape->image, x + AXIS_SPACE, sizeof shape->image);
    Dims piece = p->x->pieces->len ? box_dims(&mapping_piece(p->x, 0)->box) : type_dims(&p->x->type);
    memcpy(shape->piece, piece.at, sizeof shape->piece);
    bool depthwise = shape->extents[AXIS_COLUMN] == 1 && shape->extents[AXIS_CHANNEL] == 1;
    shape->form = primitive == &matmul_primitive ? FORM_MATMUL : depthwise ? FORM_DEPTHWISE : FORM_CONV;
    shape->dtype = p->x->type.dtype;
    shape->constant_weights = p->weights->constant;
    shape->residual = p->group->residual != NULL;
}

// Where the task's first tap of its first window falls in the image, along spatial axis i.
static int64_t first_position(const ProductShape *shape, const Box *task, int i) {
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
static Box input_box(const ProductShape *shape, const Box *task) {
    Box box = box_of_axes(task, DIMS(AXIS_BATCH, AXIS_GROUP, -1, -1, -1, AXIS_CHANNEL));
    for (int i = 0; i < 3; i++) {
        int64_t last = (task->end[AXIS_SPACE + i] - 1) * shape->strides[i] +
                       (task->end[AXIS_TAP + i] - 1) * shape->dilations[i] - shape->pads[i];
        box.begin[AXIS_SPACE + i] = CLAMP(first_position(shape, task, i), 0, shape->image[i] - 1);
        box.end[AXIS_SPACE + i] = CLAMP(last, 0, shape->image[i] - 1) + 1;
    }
    return box;
}

static Box weight_box(const ProductShape *shape, const Box *task) {
    if (shape->form == FORM_DEPTHWISE)
        return box_of_axes(task, DIMS(AXIS_GROUP, AXIS_COLUMN, AXIS_TAP, AXIS_TAP + 1, AXIS_TAP + 2, AXIS_CHANNEL));
    Box box = box_of_axes(task, DIMS(AXIS_GROUP, AXIS_COLUMN, -1, AXIS_TAP, AXIS_TAP + 1, AXIS_TAP + 2, AXIS_CHANNEL));
    box.begin[1] /= PANEL;
    box.end[1] = ceil_div(box.end[1], PANEL);
    box.end[2] = PANEL;
    if (shape->dtype == DT_I16) { // the channels are in pairs
        box.begin[PRODUCT_RANK] /= 2;
        box.end[PRODUCT_RANK] /= 2;
        box.end[box.rank++] = 2;
    }
    return box;
}

static Box product_reads(const Job *job, int feed, const Box *task) {
    const Product *p = (const Product *)job;
    if (feed == FEED_X)
        return input_box(&p->shape, task);
    if (feed == FEED_WEIGHTS)
        return weight_box(&p->shape, task);
    if (feed == FEED_WEIGHTS + 1 && p->group->bias)
        return box_of_axes(task, DIMS(p->shape.form == FORM_MATMUL ? -1 : AXIS_GROUP, AXIS_COLUMN));
    return box_of_axes(task, dims_iota(PRODUCT_RANK));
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

static Window task_window(const ProductShape *shape, const Box *task) {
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

static void product_emit(const Job *job, Assembler *assembler, int tile, const Box *task, Operand *operands) {
    const Product *p = (const Product *)job;
    Epilogue epilogue = job->parts > 1 ? (Epilogue){.wide = p->shape.dtype == DT_F16} : p->group->epilogue;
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

static void product_combine(const Job *job, Assembler *assembler, int tile, Operand *operands) {
    const Product *p = (const Product *)job;
    if (p->shape.dtype == DT_I16) {
        emit_reduction(assembler, tile, OP_ADD, operands);
        return;
    }
    SumPartialsAttrs attrs = {(DType)p->shape.dtype, p->group->epilogue};
    int64_t elements = operands[0].view.type.dims[1];
    int64_t columns = attrs.epilogue.bias ? type_count(&operands[1].view.type) : elements;
    operands[0] = operand_as(&operands[0], DIMS(job->parts, elements / columns, columns));
    shape_results(&attrs.epilogue, operands, 1, DIMS(elements / columns, columns));
    assembler_vertex(assembler, tile, &(Op){&sum_partials_primitive, &attrs, 1 + job->late_feeds, 1}, operands);
}

// Panels are only a view of the weights and an order of its axes, so delivering a block is what packs it.
static Feed weight_feed(const Product *p) {
    if (p->shape.form == FORM_DEPTHWISE)
        return (Feed){p->weights, order_with_inner(PRODUCT_RANK, 0)};
    Mapping *panels = mapper_keep(p->m, mapping_split_axis(p->weights, 1, PANEL));
    if (p->shape.dtype != DT_I16)
        return (Feed){panels, order_with_inner(PRODUCT_RANK + 1, 2)};
    return (Feed){mapper_keep(p->m, mapping_split_axis(panels, PRODUCT_RANK, 2)), DIMS(0, 1, 3, 4, 5, 6, 2, 7)};
}

// Fills `feeds` and returns how many there are.
static int list_feeds(Product *p, const Type *y, Feed *feeds) {
    Mapper *m = p->m;
    const Group *group = p->group;
    bool is_matmul = p->shape.form == FORM_MATMUL;
    int count = 0;
    feeds[count++] = (Feed){p->x, p->job.order};
    feeds[count++] = weight_feed(p);
    if (group->bias) {
        Dims dims = DIMS(is_matmul ? 1 : y->dims[AXIS_GROUP], y->dims[AXIS_COLUMN]);
        feeds[count++] = (Feed){reshaped(m, mapping_of(m, group->bias), dims), dims_iota(2)};
    }
    if (group->residual) {
        Mapping *residual = mapping_of(m, group->residual);
        residual = is_matmul ? reshaped(m, residual, type_dims(y))
                             : permuted(m, grouped_image(m, residual, y->dims[AXIS_GROUP]), CHANNELS_LAST);
        p->job.overwrites = group->overwrites == group->residual ? count : -1;
        feeds[count++] = (Feed){residual, p->job.order};
    }
    return count;
}

static void define_result(const Product *p, Mapping *y) {
    const Value *result = p->group->last->outputs;
    if (p->group->head->op.primitive == &conv_weight_grad_primitive)
        y = permuted(p->m, y, DIMS(1, 5, 0, 2, 3, 4));
    else if (p->shape.form != FORM_MATMUL)
        y = permuted(p->m, y, DIMS(0, 1, 5, 2, 3, 4));
    mapper_define(p->m, result, mapping_select_axes(reshaped(p->m, y, dims_of(result)), dims_iota(rank_of(result))));
}

void lower_product(Mapper *m, const Group *group) {
    Product p = {{group->name, group->origin, .overwrites = -1}, m, group};
    Job *job = &p.job;
    pose(&p);
    Box space = {PRODUCT_AXES};
    memcpy(space.end, p.shape.extents, sizeof p.shape.extents);
    Dims extents = box_dims(&space), block = plan_product(m, &p.shape);
    Type type = type_make(dtype_of(group->head->outputs), dims_range(extents, 0, PRODUCT_RANK));
    job->order = product_order(&p.shape);
    Mapping *y =
        mapper_keep(m, mapping_new(&type, tensor_name(group->last->outputs), (int)job->order.at[PRODUCT_RANK - 1]));
    g_autoptr(GArray) tasks = list_blocks(&space, block);
    Feed feeds[4];

    job->flops = 2 * (double)type_count(&type) * (double)dims_product(dims_range(extents, PRODUCT_RANK, PRODUCT_AXES));
    job->partial_dtype = dtype_is_float(type.dtype) ? DT_F32 : type.dtype;
    job->tasks = tasks;
    job->parts = (int)block_count(dims_range(extents, PRODUCT_RANK, PRODUCT_AXES),
                                  dims_range(block, PRODUCT_RANK, PRODUCT_AXES));
    job->pins_weights = p.shape.constant_weights && weight_readers(&p.shape, block.at) == 1;
    job->feeds = feeds;
    job->feed_count = list_feeds(&p, &type, feeds);
    job->late_feeds = job->feed_count - 2;
    job->outputs = &y;
    job->output_count = 1;
    job->reads = product_reads;
    job->emit = product_emit;
    job->emit_combine = product_combine;
    lower_job(m, job);
    define_result(&p, y);
}
