// A tile has little memory, so weights rest there in the width that the model stores them in. The lazy constant that
// would widen them at compile time becomes nodes again, just ahead of their reader, whose results are soon forgotten.
#include "backend/tile/lower/order.h"

#include "ir/constant.h"
#include "ir/ops.h"
#include "ir/ops/dequantize.h"

// A lazy form's operands may have left the graph. Reshaping one to its own shape makes a constant that is in it.
static Value *resident(Builder *b, Value *constant) {
    Value *root = view_root(constant);
    return build_over(b, constant, unfolded_node(root),
                      BUILD(b, &reshape_primitive, &(ShapeAttrs){dims_of(root)}, root));
}

// Whether a constant is only the fields of packed bytes, as MatMulNBits' zero points are.
static bool is_unpacked_fields(const Value *value) {
    const Node *node = dequantize_behind(value);
    double scale, zero_point;
    return node && dtype_of(node->inputs[DEQUANTIZE_CODES]) == DT_U8 &&
           constant_scalar(node->inputs[DEQUANTIZE_SCALES], &scale) && scale == 1 &&
           constant_scalar(node->inputs[DEQUANTIZE_ZERO_POINTS], &zero_point) && zero_point == 0;
}

// Codes of fewer bits than their elements are packed into bytes, which makes them unsigned.
static void take_operands(Builder *b, const Node *dequantize, Value **operands) {
    Value *const *in = dequantize->inputs, *codes = in[DEQUANTIZE_CODES], *zero_points = in[DEQUANTIZE_ZERO_POINTS];
    bool repacks = dtype_bits(dtype_of(codes)) < 8;
    int64_t shift = repacks ? -dtype_lowest(dtype_of(codes)).i : 0;
    double zero_point;
    if (constant_scalar(zero_points, &zero_point))
        zero_points = build_filled(b, &(Type){DT_F32, 2, {dim_of(zero_points, 0), dim_of(zero_points, 1)}},
                                   zero_point + (double)shift);
    else if (shift)
        zero_points = build_binary_number(
            b, OP_ADD, build_cast(b, zero_points, dtype_is_float(dtype_of(zero_points)) ? DT_F32 : DT_I16),
            (double)shift);
    else if (is_unpacked_fields(zero_points))
        zero_points = build_cast(b, zero_points, DT_U8);
    else
        zero_points = resident(b, zero_points);
    operands[DEQUANTIZE_CODES] = repacks ? build_packed_codes(b, codes, shift) : resident(b, codes);
    operands[DEQUANTIZE_SCALES] = resident(b, in[DEQUANTIZE_SCALES]);
    operands[DEQUANTIZE_ZERO_POINTS] = zero_points;
}

// Of a table [1, R, L] that is a dequantize's result as it stands, only the gathered rows are dequantised.
static Value *gather_codes(Builder *b, const Node *gather, const Node *dequantize) {
    Value *table = gather->inputs[0], *operands[3];
    for (const Node *node = unfolded_node(table); node != dequantize; node = unfolded_node(node->inputs[0]))
        if (op_is_view(&node->op) && node->op.primitive != &reshape_primitive)
            return NULL;
    if (dim_of(table, 0) != 1 || dim_of(table, 2) != dim_of(dequantize->outputs, 1))
        return NULL;
    take_operands(b, dequantize, operands);
    for (int i = 0; i < 3; i++) {
        Dims rows = DIMS(count_of(gather->inputs[1]), dim_of(operands[i], 1));
        Value *stored = view_root(operands[i]);
        operands[i] = count_of(stored) == 1 && i != DEQUANTIZE_SCALES // a zero scale answers an index out of range
                          ? build_broadcast(b, stored, rows)
                          : build_reshape(b,
                                          BUILD(b, &gather_primitive, gather->op.attrs,
                                                build_unsqueeze(b, operands[i], 0), gather->inputs[1]),
                                          rows);
    }
    Value *y = build_one(b, &dequantize_primitive, dequantize->op.attrs, 3, operands);
    return build_cast(b, build_reshape(b, y, dims_of(gather->outputs)), dtype_of(gather->outputs));
}

// The lazy cast from 16 bits that makes a constant, through any views; or NULL.
static const Node *widening_behind(const Value *value) {
    while (op_is_view(&unfolded_node(value)->op))
        value = unfolded_node(value)->inputs[0];
    return narrow_cast_source(value) ? value->node->lazy : NULL;
}

static Value *widen_late(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    const Primitive *primitive = node->op.primitive;
    bool gathers = primitive == &gather_primitive;
    if (!gathers && primitive != &matmul_primitive && primitive != &conv_primitive &&
        primitive != &conv_transpose_primitive)
        return NULL;
    int side = gathers || (primitive == &matmul_primitive && node->inputs[0]->is_constant) ? 0 : 1;
    Value *inputs[] = {node->inputs[0], node->inputs[1]}, *w = inputs[side], *operands[3];
    const Node *dequantize = dequantize_behind(w);
    const Node *widening = dequantize || !w->is_constant ? dequantize : widening_behind(w);
    if (!widening || count_of(w) <= EAGER_LIMIT || inputs[!side]->is_constant)
        return NULL;
    if (gathers && dequantize)
        return gather_codes(b, node, dequantize);
    if (dequantize) {
        take_operands(b, dequantize, operands);
        b->folds = b->merges = false;
        inputs[side] = build_over(b, w, widening, build_one(b, &dequantize_primitive, widening->op.attrs, 3, operands));
    } else {
        Value *halves = build_over(b, w, widening, resident(b, widening->inputs[0]));
        b->folds = b->merges = false;
        inputs[side] = gathers ? halves : build_cast(b, halves, dtype_of(w));
    }
    Value *y = build_named(build_one(b, primitive, node->op.attrs, 2, inputs), node->display);
    return build_cast(b, y, dtype_of(node->outputs));
}

bool keep_weights_narrow(Graph *graph, bool *changed, GError **error) {
    *changed = false;
    FOR_EACH_NODE (node, graph)
        *changed |= node->lazy && (dequantize_behind(node->outputs) || widening_behind(node->outputs));
    return !*changed || graph_rewrite(graph, widen_late, NULL, 0, error);
}
