// The weights pass, for --weights and --activations. It makes a float model's large weights what a shrunken model's
// are already: lazy constants over 16-bit floats or over codes, which lowering keeps in that width.
#include "passes/precision/precision.h"

#include "ir/constant.h"
#include "ir/ops/dequantize.h"
#include "passes/integer/integer.h"

enum {
    BLOCK = 32,                   // weights that share a scale
    NARROW_TABLE = 128,           // rows up to this long are often sines or positions, which four bits would ruin
    FEW_FILTER_WEIGHTS = 1 << 20, // such layers come early in a CNN: four bits would save little, and harm most
};

static const char *const width_names[DT_COUNT] = {
    [DT_F32] = "fp32", [DT_F16] = "fp16", [DT_BF16] = "bf16", [DT_I8] = "int8", [DT_I4] = "int4"};

DType width_named(const char *name) {
    for (DType dtype = 0; dtype < DT_COUNT; dtype++)
        if (width_names[dtype] && g_strcmp0(width_names[dtype], name) == 0)
            return dtype;
    return DT_NONE;
}

const char *width_name(DType dtype) {
    return width_names[dtype];
}

static Value *shrunk_matrix(Builder *b, Value *matrix, DType to, int64_t block) {
    if (dtype_is_float(to))
        return build_cast(b, build_cast(b, matrix, to), dtype_of(matrix));
    DequantizeAttrs attrs = {.bits = dtype_bits(to), .block = block, .length = dim_of(matrix, 1)};
    return build_cast(b, build_quantized(b, matrix, &attrs), dtype_of(matrix));
}

// The operand of the view that makes `value`, if that is a matrix with the given dimensions; otherwise NULL. A tied
// embedding is found again behind both of its uses, and so is shrunk once.
static Value *matrix_behind(Value *value, const Primitive *view, Dims dims) {
    const Node *node = unfolded_node(value);
    return node->op.primitive == view && dims_equal(dims_of(node->inputs[0]), dims) ? node->inputs[0] : NULL;
}

static Value *shrunk_factor(Builder *b, Value *w, DType to) {
    Value *rows = matrix_behind(w, &transpose_primitive, DIMS(dim_of(w, -1), dim_of(w, -2)));
    if (!rows && dtype_is_float(to))
        return shrunk_matrix(b, w, to, BLOCK);
    Value *swapped = build_move_axis(b, w, -1, -2);
    rows = rows && rank_of(w) == 2 ? rows : build_reshape(b, swapped, DIMS(-1, dim_of(w, -2)));
    return build_move_axis(b, build_reshape(b, shrunk_matrix(b, rows, to, BLOCK), dims_of(swapped)), -1, -2);
}

static Value *shrunk_table(Builder *b, Value *table, DType to) {
    Dims dims = DIMS(dim_of(table, 0) * dim_of(table, 1), dim_of(table, 2));
    Value *rows = matrix_behind(table, &reshape_primitive, dims);
    to = to == DT_I4 && dims.at[1] <= NARROW_TABLE ? DT_I8 : to;
    return build_reshape(b, shrunk_matrix(b, rows ? rows : build_reshape(b, table, dims), to, BLOCK), dims_of(table));
}

// A block is all the taps of some channels, so it stays whole whether a codelet sums by channel first or by tap.
static Value *shrunk_filters(Builder *b, Value *filters, DType to) {
    int64_t depth = count_of(filters) / dim_of(filters, 0), channels = dim_of(filters, 1);
    int64_t together = channels % BLOCK == 0 ? BLOCK : channels % (BLOCK / 2) == 0 ? BLOCK / 2 : channels;
    to = to == DT_I4 && count_of(filters) < FEW_FILTER_WEIGHTS ? DT_I8 : to;
    Value *rows = build_reshape(b, filters, DIMS(-1, depth));
    return build_reshape(b, shrunk_matrix(b, rows, to, depth / channels * together), dims_of(filters));
}

static Value *transposed(Builder *b, Value *x) {
    return build_move_axis(b, x, -1, -2);
}

static bool has_weights_on_left(const Node *node) {
    return node->op.primitive == &matmul_primitive && node->inputs[0]->is_constant && !node->inputs[1]->is_constant;
}

// NULL for weights that no format would hold as they are read: a depthwise convolution's, or very short rows.
static Value *shrunk(Builder *b, const Node *node, Value *w, DType to) {
    const Primitive *primitive = node->op.primitive;
    bool any_shape = dtype_is_float(to);
    if (primitive == &gather_primitive)
        return any_shape || (dim_of(w, 0) == 1 && dim_of(w, 2) >= BLOCK / 2) ? shrunk_table(b, w, to) : NULL;
    if (has_weights_on_left(node))
        return any_shape || dim_of(w, -1) >= BLOCK / 2 ? transposed(b, shrunk_factor(b, transposed(b, w), to)) : NULL;
    if (primitive == &matmul_primitive)
        return any_shape || dim_of(w, -2) >= BLOCK / 2 ? shrunk_factor(b, w, to) : NULL;
    int64_t groups = ((const ConvAttrs *)node->op.attrs)->groups;
    if (groups > 1 && dim_of(w, 1) == 1)
        return NULL;
    if (primitive == &conv_primitive || any_shape)
        return shrunk_filters(b, w, to);
    return groups == 1 ? build_move_axis(b, shrunk_filters(b, build_move_axis(b, w, 0, 1), to), 0, 1) : NULL;
}

// Integers would be rounded twice, and would be lost to the integer pass.
static bool is_made_from_floats(const Value *w) {
    while (dtype_is_float(dtype_of(w)) && unfolded_node(w)->op.input_count > 0 &&
           unfolded_node(w)->op.primitive != &align_primitive)
        w = unfolded_node(w)->inputs[0];
    return dtype_is_float(dtype_of(w));
}

// A mask of -3.4e38, say, is no weight.
static bool can_shrink(Value *w, DType to) {
    const Value *root = view_root(w);
    return dtype_is_float(dtype_of(w)) && dtype_of(w) != DT_F64 && dtype_bits(dtype_of(w)) > dtype_bits(to) &&
           made_by(root, &constant_primitive) && count_of(w) > EAGER_LIMIT && count_of(w) <= count_of(root) &&
           is_made_from_floats(w) && !(dtype_is_float(to) && is_stored_narrow(w)) &&
           (to == DT_BF16 || constant_range(root).risk != RISK_EXTREME) &&
           (dtype_is_float(to) || !constant_range(root).has_infinities);
}

// Builds the views and casts after a dequantize again, over one that does or does not allow bytes.
static Value *with_byte_activations(Builder *b, Value *w, bool allowed) {
    const Node *dequantize = dequantize_behind(w);
    DequantizeAttrs attrs = *(const DequantizeAttrs *)dequantize->op.attrs;
    attrs.byte_activations = allowed;
    return build_over(b, w, dequantize, build_like(b, dequantize, &attrs, dequantize->inputs));
}

static int weights_input(const Node *node) {
    const Primitive *primitive = node->op.primitive;
    if (primitive == &gather_primitive || has_weights_on_left(node))
        return 0;
    return primitive == &matmul_primitive || primitive == &conv_primitive || primitive == &conv_transpose_primitive
               ? 1
               : -1;
}

// The host keeps only a matmul's right operand narrow, so w x is computed as (x' w')'. Tiles keep either.
static bool should_swap(const Node *node, Value *w, const PassOptions *options) {
    return !options->stores_halves && has_weights_on_left(node) && count_of(view_root(w)) > EAGER_LIMIT &&
           is_stored_narrow(w);
}

static void note_lossy(const LossyOptions *lossy, const Node *node) {
    if (lossy->nodes && node->origin &&
        !g_ptr_array_find_with_equal_func(lossy->nodes, node->origin, g_str_equal, NULL))
        g_ptr_array_add(lossy->nodes, g_strdup(node->origin));
}

static Value *narrow_weights(Builder *b, Node *node, void *data) {
    const PassOptions *options = data;
    const LossyOptions *lossy = &options->lossy;
    int input = weights_input(node);
    if (input < 0 || !node->inputs[input]->is_constant)
        return NULL;
    bool kept = is_kept_fp32(node, options);
    bool chosen = !kept && (!lossy->only || g_strcmp0(lossy->only, node->origin) == 0);
    // This is all that --precision fp16 changes on a device that keeps its activations in float32.
    bool in_halves = !kept && options->half_precision && !options->stores_halves;
    DType to = chosen && lossy->weights ? lossy->weights : in_halves ? DT_F16 : DT_NONE;
    Value *inputs[] = {node->inputs[0], node->inputs[1]}, *w = inputs[input];
    Value *narrow = to && can_shrink(w, to) ? shrunk(b, node, w, to) : NULL;
    w = narrow ? narrow : w;

    const Node *dequantize = node->op.primitive == &matmul_primitive ? dequantize_behind(w) : NULL;
    bool allowed = dequantize && ((const DequantizeAttrs *)dequantize->op.attrs)->byte_activations;
    bool differentiates = options->grad || options->training; // rounding has no gradient
    bool wanted =
        dequantize && chosen && (lossy->activations ? lossy->activations == DT_I8 : allowed && !differentiates);
    if (wanted != allowed)
        w = with_byte_activations(b, w, wanted);
    if ((narrow && lossy->weights) || wanted)
        note_lossy(lossy, node);
    if (should_swap(node, w, options))
        return transposed(b, build_like(b, node, NULL, (Value *[]){transposed(b, inputs[1]), transposed(b, w)}));
    if (w == inputs[input])
        return NULL;
    inputs[input] = w;
    return build_like(b, node, NULL, inputs);
}

bool weights_pass(Graph *graph, const PassOptions *options, GError **error) {
    const LossyOptions *lossy = &options->lossy;
    bool applies = lossy->weights || lossy->activations || lossy->only || lossy->nodes || options->keep_fp32 ||
                   options->half_precision || options->grad || options->training;
    FOR_EACH_NODE (node, graph)
        applies |= has_weights_on_left(node) && should_swap(node, node->inputs[0], options);
    return !applies || graph_rewrite(graph, narrow_weights, (void *)options, 0, error);
}

// ---- DequantizeLinear of bytes is imported as arithmetic, in which the integer pass finds them. Where that pass has
// made no product of integers, they become a dequantize here, with whatever scales have been absorbed since.

static bool runs_along(const Value *parameter, int axis) {
    return varies_only_along(parameter, -1) || varies_only_along(parameter, axis);
}

static Value *dequantized_bytes(Builder *b, Value *w) {
    Dequantized x;
    if (!match_dequantized(b, w, &x))
        return NULL;
    for (int axis = -1; axis < rank_of(w); axis++)
        if (runs_along(x.scale, axis) && runs_along(x.centred.zero_point, axis))
            return build_dequantize_channels(b, x.centred.bytes, x.scale ? x.scale : build_scalar(b, DT_F32, 1),
                                             x.centred.zero_point ? x.centred.zero_point : build_scalar(b, DT_U8, 0),
                                             axis);
    return NULL;
}

static Value *keep_bytes(Builder *b, Node *node, void *options) {
    int input = weights_input(node);
    Value *w = input < 0 ? NULL : node->inputs[input];
    if (!w || dtype_of(w) != DT_F32 || !made_by(view_root(w), &constant_primitive) ||
        count_of(view_root(w)) <= EAGER_LIMIT || is_made_from_floats(w) || dequantize_behind(w))
        return NULL;
    // A table's reshape would hide which axis the scales run along.
    const Value *stored = w;
    while (op_is_view(&unfolded_node(stored)->op))
        stored = unfolded_node(stored)->inputs[0];
    Value *bytes = dequantized_bytes(b, (Value *)stored);
    if (!bytes)
        return NULL;
    node->inputs[input] = build_over(b, w, unfolded_node(stored), bytes);
    return narrow_weights(b, node, options);
}

bool stored_bytes_pass(Graph *graph, const PassOptions *options, GError **error) {
    bool applies = false;
    FOR_EACH_NODE (node, graph)
        applies |= node->lazy && dtype_of(node->outputs) == DT_F32 && !is_made_from_floats(node->outputs) &&
                   !dequantize_behind(node->outputs);
    return !applies || graph_rewrite(graph, keep_bytes, (void *)options, 0, error);
}
