// The slice view: evenly spaced elements of each axis, in either direction. A slice of a slice is built as one.
#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/map.h"
#include "ir/ops/views.h"

static bool expect_slice(const SliceAttrs *slice, const Type *x, GError **error) {
    if (!expect_list(slice->dims, x->rank, 0, MAX_ELEMENTS, "the slice's sizes", error) ||
        !expect_list(slice->begin, x->rank, -MAX_ELEMENTS, MAX_ELEMENTS, "the slice's starts", error) ||
        !expect_list(slice->step, x->rank, -MAX_ELEMENTS, MAX_ELEMENTS, "the slice's steps", error))
        return false;
    for (int axis = 0; axis < x->rank; axis++) {
        if (slice->step.at[axis] == 0)
            return fail(error, "the slice's steps %s must not be zero", dims_text(slice->step).text);
        Span inside = steps_within((Span){0, x->dims[axis]}, slice->begin.at[axis], slice->step.at[axis]);
        if (slice->dims.at[axis] > 0 && (inside.begin > 0 || inside.end < slice->dims.at[axis]))
            return fail(error, "a slice of %s from %s in steps of %s reaches outside %s", dims_text(slice->dims).text,
                        dims_text(slice->begin).text, dims_text(slice->step).text, type_text(x).text);
    }
    return true;
}

static bool slice_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const SliceAttrs *slice = op->attrs;
    outputs[0] = type_make(inputs[0].dtype, slice->dims);
    return expect_slice(slice, &inputs[0], error);
}

static bool slice_restride(const Op *op, View *view, int64_t *offset) {
    const SliceAttrs *slice = op->attrs;
    view->type = type_make(view->type.dtype, slice->dims);
    if (type_count(&view->type) == 0)
        return true;
    *offset += view_offset(view, slice->begin.at) * dtype_size(view->type.dtype);
    for (int axis = 0; axis < view->type.rank; axis++)
        if (slice->dims.at[axis] > 1)
            view->strides[axis] *= slice->step.at[axis];
    return true;
}

static Box slice_reads(const Node *node, int input, const Box *output) {
    const SliceAttrs *slice = node->op.attrs;
    Box box = whole_input(node, input);
    for (int axis = 0; axis < box.rank; axis++)
        box_narrow(&box, axis, span_of_steps(box_span(output, axis), slice->begin.at[axis], slice->step.at[axis]));
    return box;
}

static Box slice_affects(const Node *node, G_GNUC_UNUSED int input, const Box *region) {
    const SliceAttrs *slice = node->op.attrs;
    Box box = whole_output(node);
    for (int axis = 0; axis < box.rank; axis++)
        box_narrow(&box, axis, steps_within(box_span(region, axis), slice->begin.at[axis], slice->step.at[axis]));
    return box;
}

static void slice_localize(const Node *node, const Box *output, void *attrs) {
    SliceAttrs *slice = attrs;
    Box read = slice_reads(node, 0, output);
    for (int axis = 0; axis < read.rank; axis++)
        slice->begin.at[axis] += output->begin[axis] * slice->step.at[axis] - read.begin[axis];
    slice->dims = box_dims(output);
}

static Value *slice_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    const SliceAttrs *slice = node->op.attrs;
    Value *g = output_grads[0];
    if (count_of(g) == 0)
        return NULL;
    PadAttrs pad = {slice->begin, slice->step, dims_of(node->inputs[input])};
    for (int axis = 0; axis < rank_of(g); axis++) {
        if (pad.step.at[axis] > 0)
            continue;
        g = build_flip(b, g, axis);
        pad.begin.at[axis] += (dim_of(g, axis) - 1) * pad.step.at[axis];
        pad.step.at[axis] = -pad.step.at[axis];
    }
    if (dims_equal(pad.dims, dims_of(g)))
        return g;
    return BUILD(b, &pad_primitive, &pad, g, build_zeros(b, dtype_of(g), NO_DIMS));
}

const Primitive slice_primitive = {
    .name = "slice",
    .attrs_size = sizeof(SliceAttrs),
    .fields =
        (const Field[]){
            FIELD(SliceAttrs, begin, DIMS), FIELD(SliceAttrs, step, DIMS), FIELD(SliceAttrs, dims, DIMS), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = slice_infer,
    .restride = slice_restride,
    .gradient = slice_gradient,
    .reads = slice_reads,
    .affects = slice_affects,
    .localize = slice_localize,
};

// Steps that are never taken and starts that are never read get one spelling, so that equal slices merge.
static SliceAttrs canonical_slice(SliceAttrs slice) {
    for (int axis = 0; axis < slice.dims.count; axis++) {
        if (slice.dims.at[axis] <= 1 && slice.step.at[axis] != 0)
            slice.step.at[axis] = 1;
        if (slice.dims.at[axis] == 0)
            slice.begin.at[axis] = 0;
    }
    return slice;
}

static bool is_whole_slice(const SliceAttrs *slice, const Value *x) {
    return dims_equal(slice->dims, dims_of(x)) && dims_equal(slice->step, dims_filled(rank_of(x), 1));
}

Value *build_slice(Builder *b, Value *x, const SliceAttrs *slice) {
    SliceAttrs merged = canonical_slice(*slice);
    GError *error = NULL;
    if (!expect_slice(&merged, &x->type, &error))
        build_throw(b, error);
    if (!is_whole_slice(&merged, x) && made_by(x, &slice_primitive)) {
        const SliceAttrs *first = x->node->op.attrs;
        for (int axis = 0; axis < rank_of(x); axis++) {
            merged.begin.at[axis] = first->begin.at[axis] + merged.begin.at[axis] * first->step.at[axis];
            merged.step.at[axis] *= first->step.at[axis];
        }
        merged = canonical_slice(merged);
        x = x->node->inputs[0];
    }
    return is_whole_slice(&merged, x) ? x : BUILD(b, &slice_primitive, &merged, x);
}

static SliceAttrs whole_slice(const Value *x) {
    return (SliceAttrs){dims_filled(rank_of(x), 0), dims_filled(rank_of(x), 1), dims_of(x)};
}

Value *build_slice_axis(Builder *b, Value *x, int axis, int64_t begin, int64_t end) {
    axis = checked_axis(b, axis, rank_of(x));
    build_require(b, begin >= 0 && begin <= end && end <= dim_of(x, axis),
                  "the range %" G_GINT64_FORMAT ":%" G_GINT64_FORMAT " does not fit axis %d of %s", begin, end, axis,
                  type_text(&x->type).text);
    SliceAttrs slice = whole_slice(x);
    slice.begin.at[axis] = begin;
    slice.dims.at[axis] = end - begin;
    return build_slice(b, x, &slice);
}

Value *build_flip(Builder *b, Value *x, int axis) {
    axis = checked_axis(b, axis, rank_of(x));
    SliceAttrs slice = whole_slice(x);
    slice.begin.at[axis] = dim_of(x, axis) - 1;
    slice.step.at[axis] = -1;
    return build_slice(b, x, &slice);
}
