// Gives each value its mapping. Inputs come onto the tiles, and views are worked out, only when something reads them.
#include "backend/tile/lower/mapper.h"

#include "ir/constant.h"
#include "ir/ops.h"
#include "ir/ops/views.h"

const char *tensor_name(const Value *value) {
    // A weight that folding has reshaped or cast keeps the name that the model gives it.
    while (!value->name && value->node->lazy && value->node->lazy->op.input_count == 1 &&
           value->node->lazy->op.primitive != &align_primitive)
        value = value->node->lazy->inputs[0];
    if (value->name)
        return value->name;
    return value->node->origin ? value->node->origin : value->node->op.primitive->name;
}

static int64_t parts_for(const Mapper *m, const Type *type) {
    return worthwhile_parts(type_bytes(type), m->device->tiles);
}

static Dims compact_block_for(const Mapper *m, const Type *type) {
    return compact_block(type_dims(type), last_axis(type), parts_for(m, type));
}

// Cuts a tensor into blocks, and gives each to a tile of its own: Need.
static GArray *share_out(Mapper *m, const Type *type, Dims block, bool for_weights) {
    GArray *needs = g_array_new(false, false, sizeof(Need));
    Box whole = box_whole(type);
    if (box_is_empty(&whole))
        return needs;
    g_autoptr(GArray) blocks = list_blocks(&whole, block);
    g_autofree int *tiles = g_new(int, blocks->len);
    choose_tiles(m, (int)blocks->len, for_weights, tiles);
    g_array_set_size(needs, blocks->len);
    for (guint i = 0; i < blocks->len; i++)
        g_array_index(needs, Need, i) = (Need){tiles[i], g_array_index(blocks, Box, i)};
    return needs;
}

// Cuts one axis finer, as far as there are parts left, since what lasts should weigh on all tiles alike.
static Dims levelled_block(Dims extents, Dims block, int inner, int64_t parts) {
    Dims best = block;
    for (int axis = 0; axis < block.count && dims_product(extents) > 0; axis++) {
        int64_t others = block_count(extents, block) / ceil_div(extents.at[axis], block.at[axis]);
        Dims finer = block;
        finer.at[axis] = block_length(extents.at[axis], parts / others, axis == inner ? VECTOR_GRAIN : 1);
        best = dims_product(finer) < dims_product(best) ? finer : best;
    }
    return best;
}

static GArray *list_places(Mapper *m, const Type *type, const Layout *layout) {
    if (layout->like) {
        GArray *needs = g_array_new(false, false, sizeof(Need));
        for (guint i = 0; i < layout->like->pieces->len; i++)
            g_array_append_vals(needs,
                                &(Need){mapping_piece(layout->like, i)->tile, mapping_piece(layout->like, i)->box}, 1);
        return needs;
    }
    Dims dims = type_dims(type);
    if (layout->whole_first_axis)
        dims.at[0] = 1;
    Dims block = compact_block(dims, layout->inner, parts_for(m, type));
    if (layout->slots > 0)
        block = levelled_block(dims, block, layout->inner, parts_for(m, type));
    if (layout->whole_first_axis)
        block.at[0] = type->dims[0];
    int current = m->chip;
    m->chip = layout->chip;
    GArray *needs = share_out(m, type, block, layout->slots > 0);
    m->chip = current;
    return needs;
}

// The first block is the largest.
int64_t slot_stride(const Mapping *mapping) {
    enum { ALIGNMENT = 8 };
    int64_t count = mapping->pieces->len ? box_count(&mapping_piece(mapping, 0)->box) : 0;
    return round_up(count * dtype_size(mapping->type.dtype), ALIGNMENT);
}

Mapping *lay_out(Mapper *m, const Type *type, const Layout *layout) {
    Mapping *result = mapping_new(type, layout->name, layout->inner);
    g_autoptr(GArray) needs = list_places(m, type, layout);
    for (guint i = 0; i < needs->len; i++) {
        const Need *need = &g_array_index(needs, Need, i);
        Type block = type_make(type->dtype, box_dims(&need->box));
        mapping_add(result, &need->box, need->tile,
                    &(Operand){view_ordered(&block, order_with_inner(type->rank, layout->inner), NULL)});
        int64_t bytes = MAX(layout->slots - 1, 0) * slot_stride(result) + type_bytes(&block);
        BufferId buffer = assembler_buffer(m->assembler, need->tile, bytes, layout->kind, layout->name);
        mapping_piece(result, i)->buffer = buffer;
        if (layout->slots > 0) {
            assembler_keep(m->assembler, buffer);
            m->weight_bytes[need->tile] += bytes;
        }
    }
    return result;
}

Mapping *lay_out_like(Mapper *m, const Mapping *mapping) {
    return lay_out(m, &mapping->type,
                   &(Layout){mapping->name, BUFFER_ACTIVATION, .inner = mapping->inner, .like = mapping});
}

Mapping *blank_mapping(Mapper *m, const Value *value) {
    return lay_out(m, &value->type, &(Layout){tensor_name(value), BUFFER_ACTIVATION, m->chip, last_axis(&value->type)});
}

// Copies a tensor into row-major blocks of the given shape.
static Mapping *spread(Mapper *m, Mapping *source, Dims block, const char *step) {
    const Type *type = &source->type;
    Mapping *result = mapping_new(type, source->name, last_axis(type));
    g_autoptr(GArray) needs = share_out(m, type, block, source->constant);
    assembler_step(m->assembler, STEP_EXCHANGE, step, source->name, 0);
    deliver(m, &(Feed){source, dims_iota(type->rank)}, (Need *)needs->data, (int)needs->len, BUFFER_ACTIVATION);
    for (guint i = 0; i < needs->len; i++) {
        const Need *need = &g_array_index(needs, Need, i);
        mapping_add(result, &need->box, need->tile, &need->operand);
    }
    return result;
}

static Mapping *bring_on_chip(Mapper *m, Mapping *source, const char *step) {
    return spread(m, source, compact_block_for(m, &source->type), step);
}

Mapping *off_chip_mapping(const Operand *operand, const char *name) {
    const View *view = &operand->view;
    Dims order = view_order(view);
    Mapping *mapping = mapping_new(&view->type, name, order.count ? (int)order.at[order.count - 1] : 0);
    Box whole = box_whole(&view->type);
    mapping_add(mapping, &whole, TILE_OFF_CHIP, operand);
    return mapping;
}

Mapping *constant_mapping(Mapper *m, Tensor *tensor, const View *view, const char *name) {
    Operand operand = {*view, assembler_weight(m->assembler, tensor), view->data - (char *)tensor->data};
    Mapping *mapping = off_chip_mapping(&operand, name);
    mapping->constant = true;
    return mapping;
}

// Nothing is packed here: the setup's copies put each block into its reader's layout. So the store only has to keep
// what folding computes.
static Mapping *load_constant(Mapper *m, const Value *value) {
    Key key = key_derive(value->key, "dense", sizeof "dense");
    g_autoptr(Tensor) tensor = value->node->lazy ? weight_store_find(m->store, key) : NULL;
    View view = view_dense(&value->type, tensor ? tensor->data : NULL);
    if (!tensor) {
        tensor = constant_bytes(value, &view, m->error ? NULL : &m->error);
        if (!tensor)
            return mapping_new(&value->type, tensor_name(value), 0);
        if (value->node->lazy && view_is_dense(&view) && view.data == tensor->data)
            weight_store_add(m->store, key, tensor);
    }
    return constant_mapping(m, tensor, &view, tensor_name(value));
}

static Mapping *reshape_or_spread(Mapper *m, Mapping *mapping, Dims dims) {
    enum { SPARE_PIECES = 256 };
    Mapping *result = mapping_reshape(mapping, dims, 2 * (int64_t)mapping->pieces->len + SPARE_PIECES);
    if (result)
        return result;
    const Type *type = &mapping->type;
    Dims block = linear_block(type_dims(type), dims_iota(type->rank), parts_for(m, type));
    g_autoptr(Mapping) linear = spread(m, mapping, block, "Rearrange");
    return mapping_reshape(linear, dims, INT64_MAX);
}

Mapping *reshaped(Mapper *m, Mapping *mapping, Dims dims) {
    return dims_equal(dims, type_dims(&mapping->type)) ? mapping : mapper_keep(m, reshape_or_spread(m, mapping, dims));
}

static Mapping *apply_view(Mapper *m, const Value *view, Mapping *operand) {
    const Op *op = &view->node->op;
    if (op->primitive == &transpose_primitive)
        return mapping_select_axes(operand, ((const TransposeAttrs *)op->attrs)->permutation);
    if (op->primitive == &broadcast_primitive)
        return mapping_broadcast(operand, dims_of(view));
    if (op->primitive == &slice_primitive) {
        const SliceAttrs *slice = op->attrs;
        return mapping_slice(operand, slice->begin, slice->step, slice->dims);
    }
    g_assert(op->primitive == &reshape_primitive);
    return reshape_or_spread(m, operand, dims_of(view));
}

void mapper_define(Mapper *m, const Value *value, Mapping *mapping) {
    m->mappings[value->id] = mapping;
}

Mapping *mapping_of(Mapper *m, Value *value) {
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    for (; !m->mappings[value->id] && op_is_view(&value->node->op); value = value->node->inputs[0])
        g_ptr_array_add(pending, value);
    if (!m->mappings[value->id]) {
        g_assert(made_by(value, &input_primitive) || made_by(value, &constant_primitive));
        mapper_define(m, value, value->is_constant ? load_constant(m, value) : load_source(m, value));
    }
    while (pending->len) {
        Value *view = g_ptr_array_remove_index(pending, pending->len - 1);
        mapper_define(m, view, apply_view(m, view, m->mappings[value->id]));
        if (!m->views[value->id])
            m->views[value->id] = g_ptr_array_new();
        g_ptr_array_add(m->views[value->id], view);
        value = view;
    }
    return m->mappings[value->id];
}

void mapper_release(Mapper *m, const Value *value) {
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    g_ptr_array_add(pending, (void *)value);
    while (pending->len) {
        int id = ((const Value *)g_ptr_array_remove_index(pending, pending->len - 1))->id;
        g_clear_pointer(&m->mappings[id], mapping_free);
        if (m->views[id])
            g_ptr_array_extend_and_steal(pending, g_steal_pointer(&m->views[id]));
    }
}

Mapping *on_chip(Mapper *m, Value *value) {
    Mapping *mapping = mapping_of(m, value);
    return mapping->constant ? mapper_keep(m, bring_on_chip(m, mapping, "Constant")) : mapping;
}

void lower_concat(Mapper *m, Node *node) {
    g_autofree Mapping **parts = g_new(Mapping *, node->op.input_count);
    for (int i = 0; i < node->op.input_count; i++)
        parts[i] = on_chip(m, node->inputs[i]);
    int axis = (int)((const ConcatAttrs *)node->op.attrs)->axis;
    Mapping *joined = mapping_concat(parts, node->op.input_count, axis, &node->outputs->type);
    joined->name = tensor_name(node->outputs);
    // A tensor that grows by concats, or doubles by them, would otherwise gather pieces without bound.
    enum { PIECES_A_TILE = 4, SPARE_PIECES = 64 };
    if (joined->pieces->len > PIECES_A_TILE * parts_for(m, &joined->type) + SPARE_PIECES)
        joined = bring_on_chip(m, mapper_keep(m, joined), "Rearrange");
    mapper_define(m, node->outputs, joined);
}

void store_result(Mapper *m, const Graph *graph, int output) {
    Mapping *mapping = on_chip(m, graph_output(graph, output)->value);
    assembler_step(m->assembler, STEP_EXCHANGE, "Result", graph_output(graph, output)->name, 0);
    copy_mapping(m, mapping, m->results[output]);
}
