// Keeps constant weights in the width that the model stores them in. Packing follows a lazy constant's views and casts
// back to 16-bit floats or to a dequantize, and chooses a row of the table of formats. What no format can express, such
// as blocks that run across the columns, is left for packing.c to turn into floats.
#include "backend/host/lowering.h"
#include "ir/ops.h"
#include "ir/ops/dequantize.h"

#include <string.h>

// [matrices, columns, rows...] of a constant, on their way into panels.
typedef struct {
    int64_t matrices, columns, depth, panel_bytes;
    WeightOffset *row_offsets, *column_offsets; // the latter for all the matrices
    WeightLayout layout;
    WeightSource source;
    Tensor *numbers, *scales, *zero_points; // which the source points into
    char *packed;
} Packing;

static void packing_clear(Packing *p) {
    g_free(p->row_offsets);
    g_free(p->column_offsets);
    tensor_unref(p->numbers);
    tensor_unref(p->scales);
    tensor_unref(p->zero_points);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Packing, packing_clear)

// The offset of each index over some axes of a view, in row-major order.
static WeightOffset *offsets_along(const View *view, int first_axis, int end_axis, int64_t count) {
    WeightOffset *offsets = g_new0(WeightOffset, count), *offset = offsets;
    FOR_EACH_INDEX (index, view->type.dims + first_axis, end_axis - first_axis) {
        for (int axis = first_axis; axis < end_axis; axis++)
            offset->first += index[axis - first_axis] * view->strides[axis];
        offset++;
    }
    return offsets;
}

// In elements of the constant. No row's offset is negative.
static void find_offsets(Packing *p, const Operand *operand) {
    const View *view = &operand->view;
    p->column_offsets = offsets_along(view, 0, 2, p->matrices * p->columns);
    p->row_offsets = offsets_along(view, 2, view->type.rank, p->depth);
    int64_t least = 0;
    for (int64_t k = 0; k < p->depth; k++)
        least = MIN(least, p->row_offsets[k].first);
    for (int64_t k = 0; k < p->depth; k++)
        p->row_offsets[k].first -= least;
    for (int64_t n = 0; n < p->matrices * p->columns; n++)
        p->column_offsets[n].first += least + operand->offset / dtype_size(view->type.dtype);
    p->source = (WeightSource){p->depth, p->row_offsets};
}

static bool take_halves(Lowering *l, Packing *p, const Value *constant) {
    p->layout = (WeightLayout){weight_format_for(dtype_of(constant), 16)};
    p->numbers = contents_as(l, constant, dtype_of(constant));
    p->source.numbers = p->numbers ? p->numbers->data : NULL;
    return p->numbers != NULL;
}

// Turns offsets into a dequantize's result into offsets into its operands. `strides` are in codes. Returns the furthest
// that any lies along its row.
static int64_t offsets_into_codes(WeightOffset *offsets, int64_t count, const DequantizeAttrs *attrs,
                                  const int64_t *strides) {
    int64_t furthest = 0, blocks = ceil_div(attrs->length, attrs->block);
    for (WeightOffset *offset = offsets; offset < offsets + count; offset++) {
        int64_t row = offset->first / attrs->length, along = offset->first % attrs->length;
        *offset = (WeightOffset){row * strides[0] + along * strides[1], row * blocks + along / attrs->block};
        furthest = MAX(furthest, along);
    }
    return furthest;
}

// The length of the blocks of rows that share their parameters, or 0 if no format has such blocks.
static int64_t block_length(const WeightOffset *rows, int64_t depth) {
    enum { LONG = 256 }; // from here on, padding to the length that integer products prefer costs little
    int64_t block = 1;
    while (block < depth && rows[block].parameters == rows[0].parameters)
        block++;
    if (block == depth)
        return round_up(depth, depth < LONG ? BLOCK_GRAIN : 2 * BLOCK_GRAIN);
    for (int64_t k = block; k < depth; k++)
        if (k % block != 0 && rows[k].parameters != rows[k - 1].parameters)
            return 0;
    return block % BLOCK_GRAIN == 0 ? block : 0;
}

// An aligned copy in f32, with `shift` added.
static Tensor *parameters_as_floats(Lowering *l, const Value *constant, float shift) {
    Type type = type_make(DT_F32, dims_of(constant));
    g_autoptr(Tensor) stored = contents_as(l, constant, DT_F32);
    Tensor *copy = stored ? tensor_new(&type, &l->error) : NULL;
    if (copy)
        memcpy(copy->data, stored->data, type_bytes(&type));
    for (int64_t i = 0, count = copy && shift != 0 ? type_count(&type) : 0; i < count; i++)
        ((float *)copy->data)[i] += shift;
    return copy;
}

static bool take_parameters(Lowering *l, Packing *p, const Node *dequantize, int64_t block) {
    int64_t bits = ((const DequantizeAttrs *)dequantize->op.attrs)->bits;
    const Value *zero_points = dequantize->inputs[DEQUANTIZE_ZERO_POINTS];
    float middle = (float)(1 << (bits - 1)), shift = p->source.is_signed ? middle : 0;
    double zero_point;
    if (!(p->scales = parameters_as_floats(l, dequantize->inputs[DEQUANTIZE_SCALES], 0)))
        return false;
    if (!(constant_scalar(zero_points, &zero_point) && zero_point + shift == middle) &&
        !(p->zero_points = parameters_as_floats(l, zero_points, shift)))
        return false;
    p->source.scales = p->scales->data;
    p->source.zero_points = p->zero_points ? p->zero_points->data : NULL;
    p->layout = layout_for_codes(bits, block, p->source.scales, p->source.zero_points, count_of(zero_points));
    return true;
}

static bool take_codes(Lowering *l, Packing *p, const Node *dequantize) {
    const DequantizeAttrs *attrs = dequantize->op.attrs;
    View codes;
    if (!(p->numbers = constant_view(dequantize->inputs[DEQUANTIZE_CODES], &codes, &l->error)))
        return false;
    int64_t together = codes_per_element(codes.type.dtype, attrs->bits);
    int64_t strides[] = {codes.strides[0] * together, together > 1 ? 1 : codes.strides[1]};
    if (together > 1 && codes.strides[1] != 1)
        return false;
    int64_t across = offsets_into_codes(p->column_offsets, p->matrices * p->columns, attrs, strides);
    int64_t down = offsets_into_codes(p->row_offsets, p->depth, attrs, strides);
    // A column's and a row's offsets add up only if their sum stays in one block.
    bool separable = across == 0 || across + down < MIN(attrs->block, attrs->length);
    int64_t block = separable ? block_length(p->row_offsets, p->depth) : 0;
    p->source.numbers = (const uint8_t *)codes.data;
    p->source.spacing = (int)(8 / together);
    p->source.is_signed = dtype_kind(codes.type.dtype) == KIND_SIGNED;
    return block > 0 && take_parameters(l, p, dequantize, block);
}

static void pack_panel(void *data, int index, G_GNUC_UNUSED int thread) {
    const Packing *p = data;
    int64_t panels = ceil_div(p->columns, PANEL), first = index % panels * PANEL;
    weight_formats[p->layout.format].pack(&p->layout, &p->source,
                                          p->column_offsets + index / panels * p->columns + first,
                                          (int)MIN(PANEL, p->columns - first), p->packed + index * p->panel_bytes);
}

static const Node *dequantize_of(const Weights *weights) {
    const Node *lazy = weights->constant->node->lazy;
    return lazy && lazy->op.primitive == &dequantize_primitive ? lazy : NULL;
}

// NULL if no format fits, or after a failure.
static Tensor *pack_narrow(Lowering *l, const Weights *weights, WeightLayout *layout) {
    const Type *type = &weights->operand.view.type;
    g_auto(Packing) p = {type->dims[0], type->dims[1], dims_product(dims_range(type_dims(type), 2, type->rank))};
    find_offsets(&p, &weights->operand);
    const Node *dequantize = dequantize_of(weights);
    if (!(dequantize ? take_codes(l, &p, dequantize) : take_halves(l, &p, weights->constant)))
        return NULL;
    p.panel_bytes = panel_bytes(&p.layout, p.depth);
    Type bytes = type_make(DT_U8, DIMS(p.matrices, ceil_div(p.columns, PANEL), p.panel_bytes));
    Tensor *tensor = weight_store_allocate(l->store, &bytes, &l->error);
    if (!tensor)
        return NULL;
    p.packed = tensor->data;
    thread_pool_run(l->options->pool, (int)(bytes.dims[0] * bytes.dims[1]), pack_panel, &p);
    *layout = p.layout;
    return tensor;
}

// Codes are named by what they are made from, so that a table and a matmul that reach them by different routes, or
// allow different activations, still share them.
static Key narrow_key(const Weights *weights) {
    const Node *dequantize = dequantize_of(weights);
    if (!dequantize)
        return packed_key(weights->constant->key, &weights->operand, "narrow");
    const DequantizeAttrs *attrs = dequantize->op.attrs;
    Key key = key_of_bytes((int64_t[]){attrs->bits, attrs->block, attrs->length}, 3 * sizeof(int64_t));
    for (int i = 0; i < dequantize->op.input_count; i++) {
        Weights part = stored_weights(dequantize->inputs[i]);
        Key part_key = packed_key(part.constant->key, &part.operand, NULL);
        key = key_derive(key, &part_key, sizeof part_key);
    }
    return packed_key(key, &weights->operand, "narrow");
}

// The store may have been filled from a file.
static bool holds_panels(const Tensor *tensor, const Weights *weights, const WeightLayout *layout) {
    const Type *type = &weights->operand.view.type;
    if (!tensor || (unsigned)layout->format >= WEIGHT_FORMATS || !weight_layout_check(layout, NULL))
        return false;
    int64_t bytes = panel_bytes(layout, dims_product(dims_range(type_dims(type), 2, type->rank)));
    return type_equal(&tensor->type, &(Type){DT_U8, 3, {type->dims[0], ceil_div(type->dims[1], PANEL), bytes}});
}

// The store keeps the layout beside the panels, so that neither is worked out twice. WEIGHTS_F32 says that none fits.
static Tensor *stored_narrow(Lowering *l, const Weights *weights, WeightLayout *layout) {
    Key key = narrow_key(weights), layout_key = key_derive(key, "layout", sizeof "layout");
    g_autoptr(Tensor) note = weight_store_find(l->store, layout_key);
    if (note && type_bytes(&note->type) == sizeof *layout) {
        memcpy(layout, note->data, sizeof *layout);
        g_autoptr(Tensor) stored = layout->format ? weight_store_find(l->store, key) : NULL;
        if (!layout->format || holds_panels(stored, weights, layout))
            return g_steal_pointer(&stored);
    }
    g_clear_pointer(&note, tensor_unref);
    *layout = (WeightLayout){0};
    g_autoptr(Tensor) tensor = pack_narrow(l, weights, layout);
    if (l->error || !(note = tensor_new(&(Type){DT_U8, 1, {sizeof *layout}}, &l->error)))
        return NULL;
    memcpy(note->data, layout, sizeof *layout);
    weight_store_add(l->store, layout_key, note);
    if (tensor)
        weight_store_add(l->store, key, tensor);
    return g_steal_pointer(&tensor);
}

static bool is_narrow(const Weights *weights) {
    return weights->constant && type_count(&weights->operand.view.type) > 0 &&
           (dequantize_of(weights) || weight_format_for(dtype_of(weights->constant), 16));
}

bool packed_narrow(Lowering *l, Weights weights, Panels *panels) {
    WeightLayout layout = {0};
    Tensor *tensor = !l->error && is_narrow(&weights) ? stored_narrow(l, &weights, &layout) : NULL;
    if (!tensor)
        return false;
    const Node *dequantize = dequantize_of(&weights);
    *panels =
        (Panels){.operand = {view_dense(&tensor->type, NULL), assembler_weight(l->assembler, tensor)},
                 .layout = layout,
                 .byte_activations = dequantize && ((const DequantizeAttrs *)dequantize->op.attrs)->byte_activations,
                 .from = weights,
                 .tensor = tensor};
    tensor_unref(tensor); // the assembler keeps it
    return true;
}

// ---- Tables

// Whether some matmul multiplies by the transpose of a table [1, rows, length], as with a tied embedding.
static bool is_tied(Lowering *l, const Weights *table) {
    Key wanted = packed_key(table->constant->key, &table->operand, NULL);
    FOR_EACH_NODE (node, l->graph) {
        if (node->op.primitive != &matmul_primitive || rank_of(node->inputs[1]) != 2 ||
            !made_by(view_root(node->inputs[1]), &constant_primitive))
            continue;
        Weights w = weights_of(l, node->inputs[1]);
        w.operand.view = view_transposed(&w.operand.view, DIMS(1, 0));
        view_reshape(&w.operand.view, DIMS(1, w.operand.view.type.dims[0], w.operand.view.type.dims[1]));
        Key key = packed_key(w.constant->key, &w.operand, NULL);
        if (key_equal(&key, &wanted))
            return true;
    }
    return false;
}

static void gather_packed(Lowering *l, const Node *node, const Panels *table, Operand indices) {
    Operand bytes = table->operand;
    int64_t depth = dim_of(node->outputs, 2);
    bytes.view = view_dense(&(Type){DT_U8, 3, {1, bytes.view.type.dims[1], panel_bytes(&table->layout, depth)}}, NULL);
    Operand y = dtype_of(node->outputs) == DT_F32
                    ? place_value(l, node->outputs, NO_DIMS)
                    : new_operand(l, &(Type){DT_F32, 3, {1, dim_of(node->outputs, 1), depth}}, NO_DIMS);
    PackedMatrixAttrs attrs = {dim_of(node->inputs[0], 1), depth, table->layout};
    begin_step(l, 0);
    add_vertex(l, &gather_packed_primitive, &attrs, 2, (Operand[]){bytes, indices, y});
    set_operand(l, l->operands, node->outputs, converted(l, y, dtype_of(node->outputs)));
}

// The rows are widened after they are gathered.
static void gather_halves(Lowering *l, const Node *node, Weights table, Operand indices) {
    table.operand.buffer = constant_to_move(l, table.constant).buffer;
    Type type = type_make(dtype_of(table.constant), dims_of(node->outputs));
    Operand operands[] = {table.operand, indices, new_operand(l, &type, NO_DIMS)};
    begin_step(l, 0);
    add_vertex(l, &gather_primitive, node->op.attrs, 2, operands);
    set_operand(l, l->operands, node->outputs, converted(l, operands[2], dtype_of(node->outputs)));
}

bool lower_narrow_gather(Lowering *l, const Node *node) {
    DType dtype = dtype_of(node->outputs);
    if (node->op.primitive != &gather_primitive || !made_by(view_root(node->inputs[0]), &constant_primitive) ||
        (dtype != DT_F32 && !weight_format_for(dtype, 16)) || count_of(node->outputs) == 0 ||
        count_of(node->inputs[0]) <= EAGER_LIMIT)
        return false;
    Weights table = weights_of(l, node->inputs[0]);
    bool is_whole = dim_of(node->outputs, 0) == 1 && ((const GatherAttrs *)node->op.attrs)->origin == 0;
    if (is_whole && (dequantize_of(&table) || is_tied(l, &table))) {
        Panels panels = packed_weights(l, table);
        if (!l->error)
            gather_packed(l, node, &panels, operand_for(l, node->inputs[1]));
        return true;
    }
    if (dequantize_of(&table) || dtype_of(table.constant) == dtype || table.operand.view.strides[2] != 1)
        return false;
    gather_halves(l, node, table, operand_for(l, node->inputs[1]));
    return true;
}
