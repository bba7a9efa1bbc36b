#include "ir/ops/extreme_position.h"

#include "ir/ops.h"

// Floats have the fastest reductions, and f32 counts exactly up to 2^24.
Value *build_positions(Builder *b, const Value *x, int axis) {
    return build_iota(b, dim_of(x, axis) <= 1 << 24 ? DT_F32 : DT_F64, dims_of(x), axis);
}

Value *build_extreme_position(Builder *b, ScalarOp extreme, Value *x, int axis, bool last) {
    Value *hits = build_binary(b, OP_EQUAL, x, build_reduce(b, extreme, x, DIMS(axis)));
    if (dtype_is_float(dtype_of(x)))
        hits = build_binary(b, OP_OR, hits, build_unary(b, OP_IS_NAN, x));
    Value *positions = build_positions(b, x, axis);
    Value *miss = build_number(b, positions, last ? 0 : (double)dim_of(x, axis));
    return build_reduce(b, last ? OP_MAX : OP_MIN, build_select(b, hits, positions, miss), DIMS(axis));
}

static bool finds_largest(const Node *node) {
    const SortAttrs *sort = node->op.attrs;
    return node->op.primitive == &sort_primitive && sort->count == 1 && sort->descending &&
           (dtype_of(node->inputs[0]) == DT_F32 || dtype_of(node->inputs[0]) == DT_F16);
}

static Value *largest_by_reductions(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    if (!finds_largest(node))
        return NULL;
    int axis = (int)((const SortAttrs *)node->op.attrs)->axis;
    return build_cast(b, build_extreme_position(b, OP_MAX, node->inputs[0], axis, false), DT_I64);
}

bool reduce_for_largest(Graph *graph, GError **error) {
    FOR_EACH_NODE (node, graph)
        if (finds_largest(node))
            return graph_rewrite(graph, largest_by_reductions, NULL, 0, error);
    return true;
}
