// Lowers matmul, convolution and both of convolution's gradients, once they are canonical and planned: makes a job
// whose feeds are x, the weights of each class of taps, and the epilogue's operands.
#include "backend/tile/lower/contraction.h"
#include "backend/fused/contractions.h"
#include "backend/tile/cost/cycles.h"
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

static Box contraction_task_reads(const Job *job, int feed, const Box *task) {
    const CanonicalForm *p = &((const Product *)job)->canonical;
    int first_late = job->feed_count - job->late_feeds;
    if (feed == FEED_X)
        return task_input_box(&p->shape, task);
    if (feed < first_late)
        return task_weight_box(&p->shape, task, feed - FEED_WEIGHTS);
    if (feed == first_late && p->group->bias)
        return box_of_axes(task, DIMS(p->shape.form == FORM_MATMUL ? -1 : AXIS_GROUP, AXIS_COLUMN));
    return box_of_axes(task, dims_iota(CONTRACTION_RANK));
}

static void contraction_emit(const Job *job, Assembler *assembler, int tile, const Box *task, Operand *operands) {
    const CanonicalForm *p = &((const Product *)job)->canonical;
    Epilogue epilogue = job->parts > 1 ? (Epilogue){0} : p->group->epilogue;
    DType result = job->parts > 1 ? job->partial_dtype : dtype_of(p->group->head->outputs);
    epilogue.wide = p->shape.dtype == DT_F16 && result == DT_F32;
    epilogue.float8 = p->shape.float8;
    emit_task_vertices(&(TaskVertices){p->m->device, &p->shape, task, epilogue, assembler, tile}, operands);
}

static void contraction_combine(const Job *job, Assembler *assembler, int tile, Operand *operands) {
    const CanonicalForm *p = &((const Product *)job)->canonical;
    if (p->shape.dtype == DT_I16) {
        emit_reduction(assembler, tile, OP_ADD, operands);
        return;
    }
    SumPartialsAttrs attrs = {dtype_of(p->group->head->outputs), p->group->epilogue};
    int64_t parts = operands[0].view.type.dims[0], elements = operands[0].view.type.dims[1];
    int64_t columns = attrs.epilogue.bias ? type_count(&operands[1].view.type) : elements;
    operands[0] = operand_as(&operands[0], DIMS(parts, elements / columns, columns));
    shape_results(&attrs.epilogue, operands, 1, DIMS(elements / columns, columns));
    assembler_vertex(assembler, tile, &(Op){&sum_partials_primitive, &attrs, 1 + job->late_feeds, 1}, operands);
}

// The axis along which a box of this shape is contiguous, when it is stored in `order`.
static int innermost_axis(const Box *box, Dims order) {
    int i = order.count - 1;
    while (i > 0 && box->end[order.at[i]] - box->begin[order.at[i]] == 1)
        i--;
    return (int)order.at[i];
}

// A copy in blocks of one shape, each on a tile of its own.
static Mapping *laid_out(const CanonicalForm *p, Mapping *source, Dims block, Dims order) {
    Mapper *m = p->m;
    Box whole = box_whole(&source->type);
    g_autoptr(GArray) blocks = list_blocks(&whole, block);
    g_autofree int *tiles = g_new(int, blocks->len);
    g_autofree Need *needs = g_new(Need, blocks->len);
    choose_tiles(m, (int)blocks->len, false, tiles);
    for (guint i = 0; i < blocks->len; i++)
        needs[i] = (Need){tiles[i], g_array_index(blocks, Box, i)};
    assembler_step(m->assembler, STEP_EXCHANGE, p->group->name, p->group->origin, 0);
    deliver(m, &(Feed){source, order}, needs, (int)blocks->len, BUFFER_EXCHANGE);
    Mapping *result = mapper_keep(m, mapping_new(&source->type, source->name, (int)order.at[order.count - 1]));
    for (guint i = 0; i < blocks->len; i++)
        mapping_add(result, &needs[i].box, needs[i].tile, &needs[i].operand);
    return result;
}

// The exchange carries whole words, so narrower elements that change their order on the way each take a word. Where
// many tiles read each of them, it is cheaper to lay the operand out once in its readers' order. `read` is a task's
// box.
static Mapping *regrouped(const CanonicalForm *p, Mapping *mapping, Dims order, const Box *read) {
    Mapper *m = p->m;
    const Device *device = m->device;
    const Type *type = &mapping->type;
    int inner = innermost_axis(read, order), size = dtype_size(type->dtype);
    if (mapping->constant || size >= device->exchange_bytes || m->strategy->depth_first)
        return mapping;
    const Piece *first = mapping_piece(mapping, 0);
    int64_t parts = worthwhile_parts(type_bytes(type), device->tiles), share = ceil_div(type_count(type), parts);
    double saving = receive_cycles(device, box_count(read) * (device->exchange_bytes - size), 0);
    if ((first->strides[inner] == 1 && first->box.end[inner] - first->box.begin[inner] > 1) ||
        saving < 2 * (exchange_start_cycles(device) + (double)share))
        return mapping;

    // With the inner axis first, compact_block takes no axis for a batch.
    Dims extents = type_dims(type);
    extents.at[inner] = type->dims[0];
    extents.at[0] = type->dims[inner];
    Dims swapped = compact_block(extents, 0, parts), block = swapped;
    block.at[0] = swapped.at[inner];
    block.at[inner] = swapped.at[0];
    return laid_out(p, mapping, block, order);
}

// Panels are only a view of the weights and an order of its axes, so delivering a block is what packs it.
static Feed weight_feed(const CanonicalForm *p, Mapping *weights, const int64_t *class) {
    Dims begin = dims_filled(CONTRACTION_RANK, 0), step = dims_filled(CONTRACTION_RANK, 1),
         dims = type_dims(&weights->type);
    for (int i = 0; i < 3; i++) {
        begin.at[2 + i] = class[i];
        step.at[2 + i] = tap_period(&p->shape, i);
        dims.at[2 + i] = ceil_div(dims.at[2 + i] - class[i], step.at[2 + i]);
    }
    if (dims_product(step) > 1)
        weights = mapper_keep(p->m, mapping_slice(weights, begin, step, dims));
    if (p->shape.form == FORM_DEPTHWISE)
        return (Feed){weights, order_with_inner(CONTRACTION_RANK, 0)};
    Mapping *panels = mapper_keep(p->m, mapping_split_axis(weights, 1, PANEL));
    if (p->shape.dtype != DT_I16)
        return (Feed){panels, order_with_inner(CONTRACTION_RANK + 1, 2)};
    return (Feed){mapper_keep(p->m, mapping_split_axis(panels, CONTRACTION_RANK, 2)), DIMS(0, 1, 3, 4, 5, 6, 2, 7)};
}

// Fills `feeds` and returns how many there are.
static int list_feeds(const CanonicalForm *p, Job *job, Feed *feeds) {
    Mapper *m = p->m;
    const Group *group = p->group;
    bool is_matmul = p->shape.form == FORM_MATMUL;
    const Box *task = &g_array_index(job->tasks, Box, 0);
    Box x = task_input_box(&p->shape, task);
    Box w = box_of_axes(task, DIMS(AXIS_GROUP, AXIS_COLUMN, AXIS_TAP, AXIS_TAP + 1, AXIS_TAP + 2, AXIS_CHANNEL));
    Dims classes = tap_classes(&p->shape), order = order_with_inner(CONTRACTION_RANK, p->shape.form != FORM_DEPTHWISE);
    int count = 0;
    feeds[count++] = (Feed){regrouped(p, p->x, job->order, &x), job->order};
    Mapping *weights = p->shape.dtype == DT_I16 ? p->weights : regrouped(p, p->weights, order, &w);
    FOR_EACH_INDEX (class, classes.at, 3)
        feeds[count++] = weight_feed(p, weights, class);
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
    int classes = (int)dims_product(tap_classes(&p->shape));
    g_autofree Feed *feeds = g_new(Feed, classes + 3);

    job->flops = node_flops(group->head);
    job->partial_dtype = partial_dtype(&p->shape);
    job->combine = OP_ADD;
    job->tasks = tasks;
    job->parts = (int)block_count(dims_range(extents, CONTRACTION_RANK, CONTRACTION_AXES),
                                  dims_range(block, CONTRACTION_RANK, CONTRACTION_AXES));
    job->pins_weights = p->shape.constant_weights && weight_readers(&p->shape, block.at) == 1;
    job->feeds = feeds;
    job->feed_count = list_feeds(p, job, feeds);
    job->late_feeds = job->feed_count - FEED_WEIGHTS - classes;
    job->outputs = &y;
    job->output_count = 1;
    job->reads = contraction_task_reads;
    job->emit = contraction_emit;
    job->emit_combine = contraction_combine;
    lower_job(m, job);
    mapper_define(m, group->last->outputs, result_from_canonical(p, y));
}
