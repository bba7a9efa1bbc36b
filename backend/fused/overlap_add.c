// Written as a gather, like unpool, so that no two tiles write one element.
#include "backend/fused/overlap_add.h"

#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/walk.h"

static const Window *window_of(const Op *op) {
    return &((const OverlapAddAttrs *)op->attrs)->window;
}

static bool infer_overlap_add(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Window *window = window_of(op);
    const Type *terms = &inputs[0];
    int axes = window->kernel.count;
    if (!expect_kind(terms, KIND_FLOAT, "the terms", error) ||
        !expect_rank(terms, 2 + 2 * axes, 2 + 2 * axes, "the terms", error) || !window_check(window, axes, error))
        return false;
    if (!dims_equal(dims_range(type_dims(terms), 2, 2 + axes), window->kernel))
        return fail(error, "the terms %s do not have the kernel's shape", type_text(terms).text);
    outputs[0] = image_type(((const OverlapAddAttrs *)op->attrs)->dtype, terms->dims[0], terms->dims[1], window->size);
    return expect_kind(outputs, KIND_FLOAT, "the result", error);
}

static bool evaluate_overlap_add(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const Window *window = window_of(op);
    const View *terms = &inputs[0], *image = &outputs[0];
    int axes = window->kernel.count;
    Dims from = view_steps(terms), to = view_steps(image);
    Walk planes = {0};
    for (int axis = 0; axis < 2; axis++)
        walk_add(&planes, (Axis){image->type.dims[axis], {from.at[axis], to.at[axis]}});
    FOR_EACH_INDEX (position, window->size.at, axes) {
        Walk meetings = {0};
        char *first = terms->data, *result = image->data;
        for (int axis = 0; axis < axes; axis++) {
            Meetings m = meetings_of_position(window, axis, position[axis], terms->type.dims[2 + axes + axis]);
            int64_t tap_step = from.at[2 + axis], window_step = from.at[2 + axes + axis];
            first += m.tap * tap_step + m.window * window_step;
            result += position[axis] * to.at[2 + axis];
            walk_add(&meetings, (Axis){m.count, {m.tap_step * tap_step + m.window_step * window_step}});
        }
        Axis row = walk_take_row(&meetings);
        for (Cursor plane = walk_start(&planes); plane.more; walk_next(&planes, &plane))
            scalar_store(image->type.dtype, result + plane.offset[1],
                         meetings.empty
                             ? (Scalar){0}
                             : walk_fold(&meetings, row, OP_ADD, terms->type.dtype, first + plane.offset[0]));
    }
    return true;
}

// The windows that cover the region, and those of their taps that can fall in it; but always one tap.
static Box overlap_add_reads(const Node *node, int input, const Box *output) {
    const Window *window = window_of(&node->op);
    int axes = window->kernel.count;
    Box box = whole_input(node, input), windows = *output;
    for (int axis = 0; axis < axes; axis++) {
        windows.begin[2 + axis] = 0;
        windows.end[2 + axis] = box.end[2 + axes + axis];
    }
    window_narrow_windows(window, &windows, output);
    for (int axis = 0; axis < 2; axis++)
        box_narrow(&box, axis, box_span(output, axis));
    for (int axis = 0; axis < axes; axis++) {
        Span covering = box_span(&windows, 2 + axis), positions = box_span(output, 2 + axis);
        int64_t stride = window->strides.at[axis], last = window->kernel.at[axis] - 1;
        Span reach = {positions.begin - (covering.end - 1) * stride, positions.end - covering.begin * stride};
        Span taps = steps_within(reach, -window->pads_begin.at[axis], window->dilations.at[axis]);
        box_narrow(&box, 2 + axes + axis, covering);
        box.begin[2 + axis] = CLAMP(taps.begin, 0, last);
        box.end[2 + axis] = CLAMP(taps.end - 1, box.begin[2 + axis], last) + 1;
    }
    return box;
}

static void overlap_add_localize(const Node *node, const Box *output, void *attrs) {
    Window *window = &((OverlapAddAttrs *)attrs)->window;
    int axes = window->kernel.count;
    Box read = overlap_add_reads(node, 0, output);
    for (int axis = 0; axis < axes; axis++)
        window->pads_begin.at[axis] += output->begin[2 + axis] - read.begin[2 + axis] * window->dilations.at[axis] -
                                       read.begin[2 + axes + axis] * window->strides.at[axis];
    window->kernel = dims_range(box_dims(&read), 2, 2 + axes);
    window->size = dims_range(box_dims(output), 2, 2 + axes);
}

static int channel_axis(G_GNUC_UNUSED const Node *node, G_GNUC_UNUSED int operand) {
    return 1;
}

static OpWork overlap_add_work(const Op *op, const View *inputs, G_GNUC_UNUSED const View *outputs) {
    const Window *window = window_of(op);
    int axes = window->kernel.count;
    OpWork work = {.terms = 1};
    for (int axis = 0; axis < axes; axis++)
        work.terms *= (double)CLAMP(inputs->type.dims[2 + axes + axis], 1,
                                    ceil_div(window->kernel.at[axis], window->strides.at[axis]));
    return work;
}

const Primitive overlap_add_primitive = {
    .name = "overlap_add",
    .attrs_size = sizeof(OverlapAddAttrs),
    .fields = (const Field[]){WINDOW_FIELDS(OverlapAddAttrs), ENUM_FIELD(OverlapAddAttrs, dtype, dtype_enum_name), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_overlap_add,
    .evaluate = evaluate_overlap_add,
    .reads = overlap_add_reads,
    .localize = overlap_add_localize,
    .inner_axis = channel_axis,
    .work = overlap_add_work,
};

__attribute__((constructor)) static void register_overlap_add(void) {
    primitive_register(&overlap_add_primitive);
}
