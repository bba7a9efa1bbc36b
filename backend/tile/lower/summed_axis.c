#include "backend/tile/lower/by_regions.h"

#include "ir/ops.h"

enum { SHORTEST_CUT_WINDOW = 8 };

// The axis of an input that the terms lie along, or -1.
static int axis_of_terms(const Node *node, int input) {
    if (node->op.primitive == &gather_primitive)
        return input == 0 ? 1 : -1;
    if (node->op.primitive == &matmul_primitive)
        return rank_of(node->outputs) - 1 - input;
    const Dims *axes = &((const ReduceAttrs *)node->op.attrs)->axes;
    int longest = -1;
    for (int i = 0; i < axes->count; i++)
        if (longest < 0 || dim_of(node->inputs[0], axes->at[i]) > dim_of(node->inputs[0], longest))
            longest = (int)axes->at[i];
    return longest;
}

static Contraction along_first_input(const Node *node, ScalarOp combine) {
    int axis = axis_of_terms(node, 0);
    DType dtype = dtype_of(node->outputs);
    // Narrow floats are summed in one piece, since their partial sums would be rounded.
    bool rounds = dtype_is_float(dtype) && dtype_size(dtype) < 4 && (combine == OP_ADD || combine == OP_MUL);
    return (Contraction){axis < 0 || rounds ? 0 : dim_of(node->inputs[0], axis), combine};
}

Contraction find_contraction(const Node *node) {
    const Primitive *primitive = node->op.primitive;
    // A tile that lacks a row of the table gives zero bits.
    if (primitive == &gather_primitive && dtype_size(dtype_of(node->outputs)) <= 8)
        return along_first_input(node, OP_OR);
    if (primitive == &matmul_primitive)
        return along_first_input(node, OP_ADD);
    if (primitive == &reduce_primitive)
        return along_first_input(node, ((const ReduceAttrs *)node->op.attrs)->op);
    const PoolAttrs *pool = primitive == &pool_primitive ? node->op.attrs : NULL;
    if (pool && pool->kind == POOL_MAX && pool->window.kernel.at[0] >= SHORTEST_CUT_WINDOW)
        return (Contraction){pool->window.kernel.at[0], OP_MAX};
    return (Contraction){0};
}

// The same pool with only some rows of its window. `attrs` holds a copy of its attributes.
static Node narrowed_pool(const Node *node, int64_t begin, int64_t end, PoolAttrs *attrs) {
    attrs->window.kernel.at[0] = end - begin;
    attrs->window.pads_begin.at[0] -= begin * attrs->window.dilations.at[0];
    Node narrowed = *node;
    narrowed.op.attrs = attrs;
    return narrowed;
}

Box contraction_reads(const Node *node, int input, const Box *output, int64_t begin, int64_t end) {
    if (node->op.primitive == &pool_primitive) {
        PoolAttrs attrs = *(const PoolAttrs *)node->op.attrs;
        Node narrowed = narrowed_pool(node, begin, end, &attrs);
        return node_reads(&narrowed, input, output);
    }
    Box box = node_reads(node, input, output);
    int axis = axis_of_terms(node, input);
    if (axis >= 0) {
        box.begin[axis] = begin;
        box.end[axis] = end;
    }
    return box;
}

void contraction_localize(const Node *node, const Box *output, int64_t begin, int64_t end, void *attrs) {
    if (node->op.primitive == &gather_primitive)
        ((GatherAttrs *)attrs)->origin += begin;
    if (node->op.primitive == &pool_primitive) {
        PoolAttrs whole = *(const PoolAttrs *)attrs;
        Node narrowed = narrowed_pool(node, begin, end, &whole);
        *(PoolAttrs *)attrs = whole;
        pool_primitive.localize(&narrowed, output, attrs);
    }
}
