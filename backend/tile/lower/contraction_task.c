// What a task of a contraction reads, and its vertices: a gemm, or a convolution over weights in panels.
//
// Where x is spaced out, as for a strided transposed convolution, each position of the output meets only every so many
// taps. The positions that meet the same ones are a phase, and each phase is a vertex: a plain convolution by those
// taps, which writes every so many positions. So no zeros are stored, sent or multiplied.
#include "backend/tile/lower/contraction.h"

#include "backend/fused/half_partials.h"
#include "backend/tile/lower/job.h"
#include "ir/ops/common.h"

int64_t tap_period(const ContractionShape *shape, int i) {
    return shape->spacing[i] / greatest_common_divisor(shape->spacing[i], shape->dilations[i]);
}

Dims tap_classes(const ContractionShape *shape) {
    Dims classes = {3};
    for (int i = 0; i < 3; i++)
        classes.at[i] = MIN(tap_period(shape, i), shape->extents[AXIS_TAP + i]);
    return classes;
}

// Those of the task's taps that are in a class, numbered within it.
static Span taps_in_class(const ContractionShape *shape, const Box *task, int i, int64_t class) {
    int64_t period = tap_period(shape, i);
    return (Span){ceil_div(task->begin[AXIS_TAP + i] - class, period),
                  ceil_div(task->end[AXIS_TAP + i] - class, period)};
}

// Where a tap of a window falls in the spaced-out image, along spatial axis i.
static int64_t position_of(const ContractionShape *shape, int i, int64_t window, int64_t tap) {
    return window * shape->strides[i] + tap * shape->dilations[i] - shape->pads[i];
}

Box box_of_axes(const Box *task, Dims axes) {
    Box box = {axes.count};
    for (int i = 0; i < axes.count; i++) {
        box.begin[i] = axes.at[i] < 0 ? 0 : task->begin[axes.at[i]];
        box.end[i] = axes.at[i] < 0 ? 1 : task->end[axes.at[i]];
    }
    return box;
}

Box task_input_box(const ContractionShape *shape, const Box *task) {
    Box box = box_of_axes(task, DIMS(AXIS_BATCH, AXIS_GROUP, -1, -1, -1, AXIS_CHANNEL));
    for (int i = 0; i < 3; i++) {
        int space = AXIS_SPACE + i, tap = AXIS_TAP + i;
        int64_t first = ceil_div(position_of(shape, i, task->begin[space], task->begin[tap]), shape->spacing[i]);
        int64_t last = floor_div(position_of(shape, i, task->end[space] - 1, task->end[tap] - 1), shape->spacing[i]);
        box.begin[space] = CLAMP(first, 0, shape->image[i] - 1);
        box.end[space] = CLAMP(last, box.begin[space], shape->image[i] - 1) + 1;
    }
    return box;
}

Box task_weight_box(const ContractionShape *shape, const Box *task, int class) {
    Box own = *task;
    Dims classes = tap_classes(shape);
    for (int i = 2; i >= 0; class /= (int)classes.at[i--]) {
        Span taps = taps_in_class(shape, task, i, class % classes.at[i]);
        own.begin[AXIS_TAP + i] = taps.begin;
        own.end[AXIS_TAP + i] = taps.end;
    }
    if (shape->form == FORM_DEPTHWISE)
        return box_of_axes(&own, DIMS(AXIS_GROUP, AXIS_COLUMN, AXIS_TAP, AXIS_TAP + 1, AXIS_TAP + 2, AXIS_CHANNEL));
    Box box = box_of_axes(&own, DIMS(AXIS_GROUP, AXIS_COLUMN, -1, AXIS_TAP, AXIS_TAP + 1, AXIS_TAP + 2, AXIS_CHANNEL));
    box.begin[1] /= PANEL;
    box.end[1] = ceil_div(box.end[1], PANEL);
    box.end[2] = PANEL;
    if (shape->dtype == DT_I16) { // the channels are in pairs
        box.begin[CONTRACTION_RANK] /= 2;
        box.end[CONTRACTION_RANK] /= 2;
        box.end[box.rank++] = 2;
    }
    return box;
}

void shape_results(const Epilogue *epilogue, Operand *operands, int first, Dims y) {
    if (epilogue->bias) {
        operands[first] = operand_as(&operands[first], DIMS(y.at[y.count - 1]));
        first++;
    }
    for (int i = first; i <= first + epilogue->residual; i++)
        operands[i] = operand_as(&operands[i], y);
}

// The phase that begins at `offsets` within the task.
typedef struct {
    const int64_t *offsets;
    Window window;
    int class;
} Phase;

static Phase find_phase(const ContractionShape *shape, const Box *task, const int64_t *offsets) {
    Dims three = dims_filled(3, 0), classes = tap_classes(shape);
    Phase phase = {offsets, {three, three, three, three, three, three}};
    Window *window = &phase.window;
    Box read = task_input_box(shape, task);
    for (int i = 0; i < 3; i++) {
        int64_t first = task->begin[AXIS_SPACE + i] + offsets[i], spacing = shape->spacing[i],
                period = tap_period(shape, i);
        int64_t tap = task->begin[AXIS_TAP + i], end = MIN(task->end[AXIS_TAP + i], tap + period);
        while (tap < end && position_of(shape, i, first, tap) % spacing != 0)
            tap++;
        // A phase that no tap falls on still needs its epilogue. It takes any taps, and its windows go before the
        // image.
        int64_t class = MIN(tap, end - 1) % period;
        Span taps = taps_in_class(shape, task, i, class);
        window->kernel.at[i] = taps.end - taps.begin;
        window->strides.at[i] = shape->strides[i];
        window->dilations.at[i] = shape->dilations[i] * period / spacing;
        window->size.at[i] = ceil_div(task->end[AXIS_SPACE + i] - first, spacing);
        window->pads_begin.at[i] = tap < end ? read.begin[AXIS_SPACE + i] - position_of(shape, i, first, tap) / spacing
                                             : window->size.at[i] + window->kernel.at[i] * window->dilations.at[i];
        phase.class = (int)(phase.class * classes.at[i] + class);
    }
    return phase;
}

// Keeps the phase's positions of the output and the residual, whose spatial axes begin at `axis`.
static void narrow_results(const ContractionShape *shape, const Phase *phase, const Epilogue *epilogue,
                           Operand *operands, int axis) {
    Operand *first = operands + 2 + epilogue->bias;
    for (Operand *result = first; result <= first + epilogue->residual; result++)
        for (int i = 0; i < 3; i++) {
            View *view = &result->view;
            result->offset += phase->offsets[i] * view->strides[axis + i] * dtype_size(view->type.dtype);
            view->type.dims[axis + i] = phase->window.size.at[i];
            view->strides[axis + i] *= shape->spacing[i];
        }
}

// Whether each position of the output reads the same position of x, and no other.
static bool is_pointwise(const ContractionShape *shape, const Window *window, const Type *x) {
    for (int i = 0; i < 3; i++)
        if (window->kernel.at[i] != 1 || window->pads_begin.at[i] != 0 || window->strides.at[i] != 1 ||
            window->size.at[i] != x->dims[AXIS_SPACE + i] || shape->spacing[i] != 1)
            return false;
    return true;
}

// The operands are x, the phase's weights, the epilogue's, and the output.
static void emit_phase(const TaskVertices *t, const Phase *phase, Operand *operands) {
    const ContractionShape *shape = t->shape;
    const Epilogue *epilogue = &t->epilogue;
    const Window *window = &phase->window;
    Dims size = box_dims(t->task);
    Type x = operands[0].view.type;
    int64_t groups = size.at[AXIS_GROUP], columns = size.at[AXIS_COLUMN], channels = size.at[AXIS_CHANNEL];
    int64_t taps = dims_product(window->kernel), rows = size.at[AXIS_BATCH] * dims_product(window->size);
    int inputs = 2 + epilogue->bias + epilogue->residual, pairs = shape->dtype == DT_I16;
    bool depthwise = shape->form == FORM_DEPTHWISE;
    Dims panels = DIMS(groups, ceil_div(columns, PANEL), taps * channels >> pairs, PANEL << pairs);
    operands[1] = operand_as(&operands[1], depthwise ? DIMS(taps, groups) : panels);
    if (shape->half_partials) {
        if (epilogue->bias && shape->form == FORM_MATMUL) { // all of a batch have one bias
            operands[2].view.type.dims[0] = groups;
            operands[2].view.strides[0] = 0;
        }
        narrow_results(shape, phase, epilogue, operands, AXIS_SPACE);
        HalfPartialsAttrs attrs = {*window, columns, t->device->matrix_depth_bytes / dtype_size(DT_F16), *epilogue};
        assembler_vertex(t->assembler, t->tile, &(Op){&half_partials_primitive, &attrs, inputs, 1}, operands);
    } else if (shape->form == FORM_MATMUL || (!depthwise && groups == 1 && is_pointwise(shape, window, &x))) {
        operands[0] = operand_as(&operands[0], DIMS(groups, rows, channels));
        shape_results(epilogue, operands, 2, DIMS(groups, rows, columns));
        assembler_vertex(t->assembler, t->tile, &(Op){&gemm_primitive, &(GemmAttrs){columns, *epilogue}, inputs, 1},
                         operands);
    } else {
        const int64_t *image = x.dims + AXIS_SPACE, *windows = size.at + AXIS_SPACE;
        operands[0] = operand_as(&operands[0], DIMS(x.dims[0], image[0], image[1], image[2], groups * channels));
        shape_results(epilogue, operands, 2, DIMS(x.dims[0], windows[0], windows[1], windows[2], groups * columns));
        narrow_results(shape, phase, epilogue, operands, 1);
        PackedConvAttrs attrs = {.window = *window, .columns = groups * columns, .epilogue = *epilogue};
        const Primitive *primitive = depthwise ? &depthwise_conv_primitive : &direct_conv_primitive;
        assembler_vertex(t->assembler, t->tile, &(Op){primitive, &attrs, inputs, 1}, operands);
    }
}

void emit_task_vertices(const TaskVertices *t, const Operand *operands) {
    int64_t phases[3], classes = dims_product(tap_classes(t->shape));
    for (int i = 0; i < 3; i++)
        phases[i] = MIN(t->shape->spacing[i], t->task->end[AXIS_SPACE + i] - t->task->begin[AXIS_SPACE + i]);
    FOR_EACH_INDEX (offsets, phases, 3) {
        Phase phase = find_phase(t->shape, t->task, offsets);
        Operand own[5] = {operands[0], operands[1 + phase.class]};
        for (int i = 0; i <= t->epilogue.bias + t->epilogue.residual; i++)
            own[2 + i] = operands[1 + classes + i];
        emit_phase(t, &phase, own);
    }
}
