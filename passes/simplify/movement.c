// Rules for primitives that only move elements: chains of views collapse, broadcasts move to the end of a chain, and
// copies that a view can stand for become that view.
#include "passes/match.h"

// Searches stop at these sizes, so that each rule takes constant time.
enum { MAX_SEARCHED_PARTS = 256, MAX_SEARCHED_INDICES = 4096 };

static bool moves_only_unit_axes(const Value *x, Dims permutation) {
    int64_t previous = -1;
    for (int i = 0; i < permutation.count; i++) {
        if (dim_of(x, permutation.at[i]) == 1)
            continue;
        if (permutation.at[i] < previous)
            return false;
        previous = permutation.at[i];
    }
    return true;
}

static Value *simplify_transpose(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    Dims permutation = ((const TransposeAttrs *)node->op.attrs)->permutation;
    if (made_by(x, &broadcast_primitive))
        return build_broadcast(b, build_transpose(b, x->node->inputs[0], permutation), dims_of(node->outputs));
    return moves_only_unit_axes(x, permutation) ? build_reshape(b, x, dims_of(node->outputs)) : NULL;
}

static Value *slice_of_broadcast(Builder *b, SliceAttrs slice, Value *source) {
    Dims dims = slice.dims;
    for (int axis = 0; axis < dims.count; axis++)
        if (dim_of(source, axis) == 1) {
            slice.begin.at[axis] = 0;
            slice.step.at[axis] = slice.dims.at[axis] = 1;
        }
    return build_broadcast(b, build_slice(b, source, &slice), dims);
}

// A slice that lies within one part is a slice of that part.
static Value *slice_of_concat(Builder *b, SliceAttrs slice, const Node *concat) {
    int64_t axis = ((const ConcatAttrs *)concat->op.attrs)->axis;
    for (int i = 0; i < MIN(concat->op.input_count, MAX_SEARCHED_PARTS); i++) {
        int64_t size = dim_of(concat->inputs[i], axis);
        if (slice.begin.at[axis] < size) {
            int64_t last = slice.begin.at[axis] + (slice.dims.at[axis] - 1) * slice.step.at[axis];
            return last >= 0 && last < size ? build_slice(b, concat->inputs[i], &slice) : NULL;
        }
        slice.begin.at[axis] -= size;
    }
    return NULL;
}

static Value *simplify_slice(Builder *b, const Node *node) {
    const SliceAttrs *slice = node->op.attrs;
    const Value *x = node->inputs[0];

    if (made_by(x, &broadcast_primitive))
        return slice_of_broadcast(b, *slice, x->node->inputs[0]);
    return made_by(x, &concat_primitive) ? slice_of_concat(b, *slice, x->node) : NULL;
}

static bool changes_nothing(const Node *node) {
    if (!type_equal(&node->inputs[0]->type, &node->outputs->type))
        return false;
    if (node->op.primitive == &transpose_primitive)
        return moves_only_unit_axes(node->inputs[0], ((const TransposeAttrs *)node->op.attrs)->permutation);
    for (int axis = 0; node->op.primitive == &slice_primitive && axis < rank_of(node->outputs); axis++)
        if (((const SliceAttrs *)node->op.attrs)->begin.at[axis] != 0)
            return false;
    return true;
}

// The builder makes one view of two of a kind.
static Value *build_view_again(Builder *b, const Node *node) {
    const Primitive *primitive = node->op.primitive;
    Value *x = node->inputs[0];
    if (primitive == &slice_primitive)
        return build_slice(b, x, node->op.attrs);
    if (primitive == &transpose_primitive)
        return build_transpose(b, x, ((const TransposeAttrs *)node->op.attrs)->permutation);
    return (primitive == &reshape_primitive ? build_reshape : build_broadcast)(b, x, dims_of(node->outputs));
}

static Value *simplify_view(Builder *b, const Node *node) {
    const Primitive *primitive = node->op.primitive;
    if (changes_nothing(node))
        return node->inputs[0];
    Value *source = unbroadcast(node->inputs[0]);
    if (source != node->inputs[0] && count_of(source) == 1) {
        Value *single = build_reshape(b, source, dims_filled(rank_of(node->outputs), 1));
        return build_broadcast(b, single, dims_of(node->outputs));
    }
    if (made_by(node->inputs[0], primitive))
        return build_view_again(b, node);
    if (primitive == &transpose_primitive)
        return simplify_transpose(b, node);
    return primitive == &slice_primitive ? simplify_slice(b, node) : NULL;
}

static Value *drop_empty_parts(Builder *b, const Node *node) {
    int count = 0;
    for (int i = 0; i < node->op.input_count; i++)
        count += count_of(node->inputs[i]) > 0;
    if (count > 1 && count == node->op.input_count)
        return NULL;
    Value **parts = build_alloc(b, count, sizeof(Value *)), **next = parts;
    for (int i = 0; i < node->op.input_count; i++)
        if (count_of(node->inputs[i]) > 0)
            *next++ = node->inputs[i];
    return count == 1 ? parts[0] : build_one(b, &concat_primitive, node->op.attrs, count, parts);
}

// Constant indices that are evenly spaced, in range, and the same for every batch.
static Value *gather_as_slice(Builder *b, const Node *node) {
    Value *table = node->inputs[0], *indices = unbroadcast(node->inputs[1]);
    int64_t count = dim_of(node->outputs, 1);
    if (!indices->is_constant || count_of(indices) != count || dim_of(indices, 0) != 1 ||
        count > MAX_SEARCHED_INDICES || ((const GatherAttrs *)node->op.attrs)->origin != 0 || !indices->node->tensor)
        return NULL;
    const int64_t *rows = indices->node->tensor->data;
    for (int64_t i = 0; i < count; i++)
        if (rows[i] < 0 || rows[i] >= dim_of(table, 1) || (i > 1 && rows[i] - rows[i - 1] != rows[1] - rows[0]))
            return NULL;
    int64_t step = count > 1 ? rows[1] - rows[0] : 1;
    SliceAttrs slice = {DIMS(0, rows[0], 0), DIMS(1, step, 1), dims_of(node->outputs)};
    return step != 0 ? build_slice(b, table, &slice) : NULL;
}

Value *simplify_movement(Builder *b, Node *node) {
    const Primitive *primitive = node->op.primitive;
    if (node->op.output_count != 1 || count_of(node->outputs) == 0)
        return NULL;
    if (op_is_view(&node->op))
        return simplify_view(b, node);
    if (primitive == &concat_primitive)
        return drop_empty_parts(b, node);
    if (primitive == &gather_primitive)
        return gather_as_slice(b, node);
    // With the shape unchanged, a pad adds nothing and a reduction has one element to each result.
    bool may_be_idle = primitive == &pad_primitive || primitive == &reduce_primitive;
    return may_be_idle && type_equal(&node->inputs[0]->type, &node->outputs->type) ? node->inputs[0] : NULL;
}
