// The reshape view: the same row-major sequence under other dimensions. A reshape of a reshape is built as one.
#include "ir/ops/common.h"
#include "ir/ops/views.h"

static bool reshape_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    Dims dims = ((const ShapeAttrs *)op->attrs)->dims;
    outputs[0] = type_make(inputs[0].dtype, dims);
    if (!type_check(&outputs[0], error))
        return false;
    return type_count(&outputs[0]) == type_count(&inputs[0]) ||
           fail(error, "cannot reshape %s to %s: the numbers of elements differ", type_text(&inputs[0]).text,
                dims_text(dims).text);
}

static bool reshape_restride(const Op *op, View *view, G_GNUC_UNUSED int64_t *offset) {
    return view_reshape(view, ((const ShapeAttrs *)op->attrs)->dims);
}

// A run of axes in each of two shapes, with the same number of elements. A reshape mixes axes only within such runs.
typedef struct {
    int from_begin, from_end, to_begin, to_end;
} AxisGroup;

// Moves on to the next shortest group that starts with axes of more than one element. Neither shape may be empty.
static bool next_group(const Type *from, const Type *to, AxisGroup *group) {
    int f = group->from_end, t = group->to_end;
    while (f < from->rank && from->dims[f] == 1)
        f++;
    while (t < to->rank && to->dims[t] == 1)
        t++;
    if (f == from->rank)
        return false;
    *group = (AxisGroup){f, f + 1, t, t + 1};
    for (int64_t from_count = from->dims[f], to_count = to->dims[t]; from_count != to_count;)
        if (from_count < to_count)
            from_count *= from->dims[group->from_end++];
        else
            to_count *= to->dims[group->to_end++];
    return true;
}

static int64_t count_between(const Type *type, int begin, int end) {
    return dims_product(dims_range(type_dims(type), begin, end));
}

static Box reshaped_region(const Type *from, const Type *to, const Box *region) {
    if (box_is_empty(region))
        return (Box){.rank = to->rank};
    Box result = box_whole(to);
    for (AxisGroup group = {0}; next_group(from, to, &group);) {
        int64_t first = 0, last = 0;
        for (int axis = group.from_begin; axis < group.from_end; axis++) {
            first = first * from->dims[axis] + region->begin[axis];
            last = last * from->dims[axis] + region->end[axis] - 1;
        }
        // Once the two ends part, the axes further in may take any value.
        for (int axis = group.to_begin; axis < group.to_end; axis++) {
            int64_t inner = count_between(to, axis + 1, group.to_end);
            box_narrow(&result, axis, (Span){first / inner, last / inner + 1});
            if (first / inner != last / inner)
                break;
            first %= inner;
            last %= inner;
        }
    }
    return result;
}

static Box reshape_reads(const Node *node, G_GNUC_UNUSED int input, const Box *output) {
    return reshaped_region(&node->outputs[0].type, &node->inputs[0]->type, output);
}

static Box reshape_affects(const Node *node, G_GNUC_UNUSED int input, const Box *region) {
    return reshaped_region(&node->inputs[0]->type, &node->outputs[0].type, region);
}

// A group is cut only along its first axis, and only where that also cuts the input's first axis.
static Dims reshape_grain(const Node *node) {
    const Type *from = &node->inputs[0]->type, *to = &node->outputs[0].type;
    Dims grain = grain_keeping(node, dims_iota(to->rank));
    for (AxisGroup group = {0}; type_count(to) > 0 && next_group(from, to, &group);) {
        int64_t from_inner = count_between(from, group.from_begin + 1, group.from_end);
        int64_t to_inner = count_between(to, group.to_begin + 1, group.to_end);
        grain.at[group.to_begin] = from_inner / greatest_common_divisor(from_inner, to_inner);
    }
    return grain;
}

static void reshape_localize(G_GNUC_UNUSED const Node *node, const Box *output, void *attrs) {
    ((ShapeAttrs *)attrs)->dims = box_dims(output);
}

static Value *reshape_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    return build_reshape(b, output_grads[0], dims_of(node->inputs[input]));
}

const Primitive reshape_primitive = {
    .name = "reshape",
    .attrs_size = sizeof(ShapeAttrs),
    .fields = (const Field[]){FIELD(ShapeAttrs, dims, DIMS), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = reshape_infer,
    .restride = reshape_restride,
    .gradient = reshape_gradient,
    .reads = reshape_reads,
    .affects = reshape_affects,
    .localize = reshape_localize,
    .grain = reshape_grain,
};

static Dims resolve_open_dim(Builder *b, const Value *x, Dims dims) {
    for (int axis = 0; axis < dims.count; axis++) {
        if (dims.at[axis] != -1)
            continue;
        Dims others = dims_remove(dims, axis);
        bool positive = expect_list(others, others.count, 1, MAX_ELEMENTS, "", NULL);
        build_require(b, positive && count_of(x) % dims_product(others) == 0,
                      "cannot reshape %s to %s: no size for -1 gives the same number of elements",
                      type_text(&x->type).text, dims_text(dims).text);
        dims.at[axis] = count_of(x) / dims_product(others);
    }
    return dims;
}

Value *build_reshape(Builder *b, Value *x, Dims dims) {
    dims = resolve_open_dim(b, x, dims);
    if (!dims_equal(dims, dims_of(x)) && made_by(x, &reshape_primitive))
        x = x->node->inputs[0];
    return dims_equal(dims, dims_of(x)) ? x : BUILD(b, &reshape_primitive, &(ShapeAttrs){dims}, x);
}

Value *build_unsqueeze(Builder *b, Value *x, int axis) {
    return build_reshape(b, x, dims_insert(b, dims_of(x), checked_axis(b, axis, rank_of(x) + 1), 1));
}

Value *build_squeeze(Builder *b, Value *x, int axis) {
    axis = checked_axis(b, axis, rank_of(x));
    build_require(b, dim_of(x, axis) == 1, "cannot squeeze axis %d of %s, whose size is not 1", axis,
                  type_text(&x->type).text);
    return build_reshape(b, x, dims_remove(dims_of(x), axis));
}
