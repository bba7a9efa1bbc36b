// Concat and pad. Both copy each operand into a part of the output, so their gradients are slices.
#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/map.h"
#include "ir/ops/reduce.h"
#include "ir/ops/views.h"
#include "ir/ops/walk.h"

// Finding where a part lands takes a pass over those before it, so a longer concat is built as a tree.
enum { MAX_CONCAT_PARTS = 256 };

static int concat_axis(const Op *op) {
    return (int)((const ConcatAttrs *)op->attrs)->axis;
}

static bool expect_joinable(const Type *first, const Type *part, int axis, GError **error) {
    Type wanted = *first;
    if (part->rank == first->rank)
        wanted.dims[axis] = part->dims[axis];
    return type_equal(part, &wanted) ||
           fail(error, "cannot join %s and %s along axis %d: their element types and other dimensions must match",
                type_text(first).text, type_text(part).text, axis);
}

static bool concat_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    if (!expect_axis(((const ConcatAttrs *)op->attrs)->axis, inputs[0].rank, error))
        return false;
    int axis = concat_axis(op);
    outputs[0] = inputs[0];
    for (int i = 1; i < op->input_count; i++) {
        if (!expect_joinable(&inputs[0], &inputs[i], axis, error))
            return false;
        outputs[0].dims[axis] += inputs[i].dims[axis];
        if (!type_check(&outputs[0], error))
            return false;
    }
    return true;
}

static bool concat_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    int axis = concat_axis(op);
    Box place = box_whole(&outputs[0].type);
    for (int i = 0; i < op->input_count; i++) {
        place.end[axis] = place.begin[axis] + inputs[i].type.dims[axis];
        if (!box_is_empty(&place)) {
            View part = view_part(&outputs[0], &place);
            view_copy(&part, &inputs[i]);
        }
        place.begin[axis] = place.end[axis];
    }
    return true;
}

static int64_t part_start(const Node *node, int input) {
    int64_t start = 0;
    for (int i = 0; i < input; i++)
        start += dim_of(node->inputs[i], concat_axis(&node->op));
    return start;
}

static Box shifted_region(Box whole, const Box *region, int axis, int64_t shift) {
    Box box = box_across(whole, region, DIMS(axis));
    box_narrow(&box, axis, (Span){region->begin[axis] + shift, region->end[axis] + shift});
    return box;
}

static Box concat_reads(const Node *node, int input, const Box *output) {
    return shifted_region(whole_input(node, input), output, concat_axis(&node->op), -part_start(node, input));
}

static Box concat_affects(const Node *node, int input, const Box *region) {
    return shifted_region(whole_output(node), region, concat_axis(&node->op), part_start(node, input));
}

static Value *concat_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    int axis = concat_axis(&node->op);
    int64_t start = part_start(node, input);
    return build_slice_axis(b, output_grads[0], axis, start, start + dim_of(node->inputs[input], axis));
}

const Primitive concat_primitive = {
    .name = "concat",
    .attrs_size = sizeof(ConcatAttrs),
    .fields = (const Field[]){FIELD(ConcatAttrs, axis, INT), {0}},
    .min_inputs = 1,
    .max_inputs = -1,
    .infer = concat_infer,
    .evaluate = concat_evaluate,
    .gradient = concat_gradient,
    .reads = concat_reads,
    .affects = concat_affects,
};

Value *build_concat(Builder *b, Value *const *parts, int count, int axis) {
    build_require(b, count > 0, "there is nothing to join");
    ConcatAttrs concat = {checked_axis(b, axis, rank_of(parts[0]))};
    Value **level = build_alloc(b, count, sizeof(Value *));
    int width = 0;
    for (int i = 0; i < count; i++) {
        GError *error = NULL;
        if (!expect_joinable(&parts[0]->type, &parts[i]->type, (int)concat.axis, &error))
            build_throw(b, error);
        if (dim_of(parts[i], axis) > 0)
            level[width++] = parts[i];
    }
    while (width > 1) {
        int joined = 0;
        for (int first = 0; first < width; first += MAX_CONCAT_PARTS) {
            int run = MIN(width - first, MAX_CONCAT_PARTS);
            level[joined++] = run == 1 ? level[first] : build_one(b, &concat_primitive, &concat, run, &level[first]);
        }
        width = joined;
    }
    return width == 0 ? parts[0] : level[0];
}

// The slice of a pad's output that holds its input.
static SliceAttrs pad_interior(const PadAttrs *pad, const Type *x) {
    return (SliceAttrs){pad->begin, pad->step, type_dims(x)};
}

static bool pad_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const PadAttrs *pad = op->attrs;
    const Type *x = &inputs[0];
    outputs[0] = type_make(x->dtype, pad->dims);
    SliceAttrs interior = pad_interior(pad, x);
    Type sliced;
    return expect_type(&inputs[1], x->dtype, NO_DIMS, "the fill", error) &&
           expect_list(pad->dims, x->rank, 0, MAX_ELEMENTS, "the padded shape", error) &&
           expect_list(pad->step, x->rank, 1, MAX_ELEMENTS, "the pad's steps", error) &&
           slice_primitive.infer(&(Op){&slice_primitive, &interior, 1, 1}, outputs, &sliced, error);
}

static bool pad_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    view_fill(&outputs[0], inputs[1].data);
    if (type_count(&inputs[0].type) == 0)
        return true;
    SliceAttrs interior = pad_interior(op->attrs, &inputs[0].type);
    View place = outputs[0];
    int64_t offset = 0;
    slice_primitive.restride(&(Op){&slice_primitive, &interior, 1, 1}, &place, &offset);
    place.data += offset;
    view_copy(&place, &inputs[0]);
    return true;
}

static Box pad_reads(const Node *node, int input, const Box *output) {
    const PadAttrs *pad = node->op.attrs;
    Box box = whole_input(node, input);
    for (int axis = 0; axis < box.rank; axis++)
        box_narrow(&box, axis, steps_within(box_span(output, axis), pad->begin.at[axis], pad->step.at[axis]));
    return box;
}

static Box pad_affects(const Node *node, G_GNUC_UNUSED int input, const Box *region) {
    const PadAttrs *pad = node->op.attrs;
    Box box = whole_output(node);
    for (int axis = 0; axis < region->rank; axis++)
        box_narrow(&box, axis, span_of_steps(box_span(region, axis), pad->begin.at[axis], pad->step.at[axis]));
    return box;
}

static void pad_localize(const Node *node, const Box *output, void *attrs) {
    PadAttrs *pad = attrs;
    Box read = pad_reads(node, 0, output);
    for (int axis = 0; axis < read.rank; axis++) {
        Span landed = span_of_steps(box_span(&read, axis), pad->begin.at[axis], pad->step.at[axis]);
        pad->begin.at[axis] = MAX(landed.begin - output->begin[axis], 0);
    }
    pad->dims = box_dims(output);
}

static Value *pad_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    const PadAttrs *pad = node->op.attrs;
    Value *g = output_grads[0], *x = node->inputs[0];
    SliceAttrs interior = pad_interior(pad, &x->type);
    if (input == 0)
        return build_slice(b, g, &interior);
    Value *filled = BUILD(b, &pad_primitive, pad, build_zeros(b, DT_BOOL, dims_of(x)), build_scalar(b, DT_BOOL, 1));
    return build_sum_to(b, build_select(b, filled, g, build_number(b, g, 0)), NO_DIMS);
}

const Primitive pad_primitive = {
    .name = "pad",
    .attrs_size = sizeof(PadAttrs),
    .fields =
        (const Field[]){FIELD(PadAttrs, begin, DIMS), FIELD(PadAttrs, step, DIMS), FIELD(PadAttrs, dims, DIMS), {0}},
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = pad_infer,
    .evaluate = pad_evaluate,
    .gradient = pad_gradient,
    .reads = pad_reads,
    .affects = pad_affects,
    .localize = pad_localize,
};

Value *build_pad(Builder *b, Value *x, Dims before, Dims after, Value *fill) {
    int rank = rank_of(x);
    GError *error = NULL;
    if (!expect_list(before, rank, -MAX_ELEMENTS, MAX_ELEMENTS, "pads", &error) ||
        !expect_list(after, rank, -MAX_ELEMENTS, MAX_ELEMENTS, "pads", &error))
        build_throw(b, error);
    PadAttrs pad = {before, dims_filled(rank, 1), dims_of(x)};
    Box kept = box_whole(&x->type);
    for (int axis = 0; axis < rank; axis++) {
        pad.dims.at[axis] += before.at[axis] + after.at[axis];
        build_require(b, pad.dims.at[axis] >= 0, "pads %s and %s crop more than there is of %s", dims_text(before).text,
                      dims_text(after).text, type_text(&x->type).text);
        pad.begin.at[axis] = MAX(before.at[axis], 0);
        box_narrow(&kept, axis, (Span){-before.at[axis], dim_of(x, axis) + after.at[axis]});
    }
    for (int axis = 0; axis < rank; axis++)
        x = build_slice_axis(b, x, axis, kept.begin[axis], kept.end[axis]);
    if (dims_equal(pad.dims, dims_of(x)))
        return x;
    fill = fill ? build_reshape(b, fill, NO_DIMS) : build_zeros(b, dtype_of(x), NO_DIMS);
    return BUILD(b, &pad_primitive, &pad, x, fill);
}
