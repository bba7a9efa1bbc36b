// Lowers convolutions and their gradients. Everything is first put in one form, with three spatial axes and channels
// innermost; a transposed convolution is then a few ordinary ones.
#include "ir/ops/window.h"

#include "backend/codelets/taps.h"
#include "backend/fused/winograd_1d.h"
#include "backend/host/lowering.h"
#include "ir/graph.h"

// With fewer channels than this, one tap is too short a run for a matrix product.
enum { FEW_CHANNELS = 12 };
// So few columns are better taken as dot products than by either of Winograd's methods.
enum { MOST_DOTTED_COLUMNS = 4 };

typedef struct {
    Operand x;       // [N, D, H, W, C]
    Weights weights; // [groups, M / groups, KD, KH, KW, C / groups]
    Window window;
    EpilogueOperands tail; // its y and residual are like x
    bool exact;            // see Node

    // Set by choose_method.
    const Primitive *primitive;
    bool winograd, winograd_1d;
    Panels packed;
} Conv;

static Operand as_pixels(Operand operand) {
    View plain = operand.view;
    view_as_pixels(&plain, &operand.view);
    return operand;
}

static Operand pixels_of(Lowering *l, Value *value) {
    return as_pixels(converted(l, operand_for(l, value), DT_F32));
}

static Weights grouped_weights(Lowering *l, Value *value, int64_t groups) {
    Weights w = weights_of(l, value);
    w.operand = as_pixels(w.operand);
    const int64_t *dims = w.operand.view.type.dims;
    return reshaped_weights(l, w, DIMS(groups, dims[0] / groups, dims[1], dims[2], dims[3], dims[4]));
}

static bool should_merge_columns(const Operand *x, const Window *window, int64_t groups) {
    int64_t channels = x->view.type.dims[4], kernel = window->kernel.at[2];
    return groups == 1 && channels > 0 && channels < FEW_CHANNELS && kernel > 1 && window->dilations.at[2] == 1 &&
           window->pads_begin.at[2] >= 0 && window->pads_begin.at[2] < kernel && window->strides.at[2] <= kernel &&
           (window->size.at[2] - 1) * window->strides.at[2] < x->view.type.dims[3] + kernel;
}

// Copies the image into rows that hold their own padding. A window's whole width is then one run of memory, so it
// can stand for the channels of a window one pixel wide, in a view whose pixels overlap.
static Operand merge_columns(Lowering *l, Operand x, Window *window) {
    int64_t kernel = window->kernel.at[2], stride = window->strides.at[2], pad = window->pads_begin.at[2];
    Type type = x.view.type;
    type.dims[3] = MAX((window->size.at[2] - 1) * stride + kernel, pad + type.dims[3]);
    Operand padded = new_operand(l, &type, NO_DIMS);
    Box left = box_whole(&type), middle = left, right = left;
    left.end[3] = middle.begin[3] = pad;
    middle.end[3] = right.begin[3] = pad + x.view.type.dims[3];
    begin_helper_step(l, "copy");
    add_conversion(l, x, narrowed(padded, &middle));
    add_zeros(l, narrowed(padded, &left));
    add_zeros(l, narrowed(padded, &right));

    padded.view.type.dims[3] = window->size.at[2];
    padded.view.strides[3] *= stride;
    padded.view.type.dims[4] *= kernel;
    window->kernel.at[2] = window->strides.at[2] = 1;
    window->pads_begin.at[2] = window->pads_end.at[2] = 0;
    return padded;
}

// In cycles for each input channel. Winograd's method pays for transforming the weights, and for each tile's inputs and
// outputs; its products run a little slower than a direct convolution's, and fill whole panels.
static bool winograd_is_faster(const Type *y, int64_t channels) {
    double images = (double)(y->dims[0] * y->dims[1]), pixels = images * (double)(y->dims[2] * y->dims[3]);
    double tiles = images * (double)(ceil_div(y->dims[2], 4) * ceil_div(y->dims[3], 4));
    double winograd =
        (7 + tiles * (36 * 1.2 / 16 + 14.0 / (double)channels)) * (double)round_up(y->dims[4], PANEL) + tiles * 18;
    return y->dims[4] > MOST_DOTTED_COLUMNS && winograd < pixels * 9 / 16 * (double)round_up(y->dims[4], PANEL / 2);
}

static bool winograd_1d_is_faster(const Lowering *l, const Conv *c) {
    const int64_t *x = c->x.view.type.dims, *w = c->weights.operand.view.type.dims;
    bool takes_dots = w[0] == 1 && w[1] <= MOST_DOTTED_COLUMNS;
    return l->options->fuse && !c->exact && !takes_dots &&
           winograd_1d_gain(&c->window, x[0], x[4] / w[0], w[1]) >= LEAST_WINOGRAD_1D_GAIN;
}

static void choose_method(Lowering *l, Conv *c) {
    View *w = &c->weights.operand.view;
    int64_t groups = w->type.dims[0], columns = groups * w->type.dims[1], channels = c->x.view.type.dims[4];
    if (groups > 1 && groups == columns && groups == channels) {
        c->primitive = &depthwise_conv_primitive;
        *w = view_transposed(w, DIMS(1, 2, 3, 4, 5, 0));
        c->packed.operand = packed_densely(l, c->weights);
        view_reshape(&c->packed.operand.view, DIMS(dims_product(c->window.kernel), channels));
        return;
    }
    c->primitive = &direct_conv_primitive;
    c->winograd = l->options->fuse && !c->exact && winograd_applies(&c->window, channels, groups) &&
                  winograd_is_faster(&c->tail.y.view.type, channels);
    if (c->winograd)
        *w = view_transposed(w, DIMS(0, 1, 5, 2, 3, 4));
    c->winograd_1d = !c->winograd && winograd_1d_is_faster(l, c);
    c->packed = packed_weights(l, c->weights);
    // A pairwise matmul gathers each window into one run, which is repaid only over more than a few panels.
    if (!c->winograd && !c->winograd_1d && !c->exact && (dims_product(c->window.kernel) == 1 || columns > 4 * PANEL))
        offer_pairwise(l, &c->packed, type_count(&c->tail.y.view.type) / columns, &c->tail);
}

static void add_conv(Lowering *l, const Conv *c) {
    PackedConvAttrs attrs = {
        c->window, c->tail.y.view.type.dims[4], c->winograd, c->tail.epilogue, c->packed.layout, c->winograd_1d};
    if (!l->error)
        add_contraction(l, c->primitive, &attrs, c->x, c->packed.operand, &c->tail);
}

static EpilogueOperands epilogue_as_pixels(EpilogueOperands tail) {
    tail.y = as_pixels(tail.y);
    if (tail.epilogue.residual)
        tail.residual = as_pixels(tail.residual);
    return tail;
}

static Operand image_for(Lowering *l, Operand x, Window *window, int64_t groups) {
    return should_merge_columns(&x, window, groups) ? merge_columns(l, x, window) : contiguous_along(l, x, -1);
}

void lower_conv(Lowering *l, const Group *group) {
    const Node *node = group->head;
    const ConvAttrs *attrs = node->op.attrs;
    Conv c = {.weights = grouped_weights(l, node->inputs[1], attrs->groups),
              .window = window_in_3d(&attrs->window),
              .exact = node->exact};
    c.x = pixels_of(l, node->inputs[0]);
    c.x = winograd_1d_is_faster(l, &c) ? contiguous_along(l, c.x, -1) : image_for(l, c.x, &c.window, attrs->groups);
    EpilogueOperands tail = begin_contraction(l, group, 1, (BufferId[]){c.x.buffer, c.x.buffer});
    c.tail = epilogue_as_pixels(tail);
    choose_method(l, &c);
    begin_step(l, node_flops(node));
    add_conv(l, &c);
    end_contraction(l, group, &tail);
}

static void step_along(Operand *operand, int axis, int64_t first, int64_t step, int64_t count) {
    operand->offset += first * operand->view.strides[axis] * dtype_size(operand->view.type.dtype);
    operand->view.strides[axis] *= step;
    operand->view.type.dims[axis] = count;
}

// Along one axis, the results at phase, phase + stride... are all reached by the same taps: those for which
// phase + pad - tap * dilation is a multiple of the stride. Taken backwards, they are an ordinary window over x.
static void take_phase(Conv *c, int axis, int64_t phase) {
    Window *w = &c->window;
    int64_t stride = w->strides.at[axis], dilation = w->dilations.at[axis], reach = phase + w->pads_begin.at[axis];
    int64_t last = 0, step = 1, count = 0;
    for (int64_t tap = 0; tap < w->kernel.at[axis]; tap++)
        if ((reach - tap * dilation) % stride == 0) {
            step = count++ ? tap - last : 1;
            last = tap;
        }
    step_along(&c->weights.operand, 2 + axis, last, -step, count);
    w->kernel.at[axis] = MAX(count, 1);
    w->dilations.at[axis] = count > 1 ? step * dilation / stride : 1;
    w->pads_begin.at[axis] = count ? (last * dilation - reach) / stride : 0;
    w->strides.at[axis] = 1;
    w->size.at[axis] = ceil_div(w->size.at[axis] - phase, stride);
    step_along(&c->tail.y, 1 + axis, phase, stride, w->size.at[axis]);
    if (c->tail.epilogue.residual)
        step_along(&c->tail.residual, 1 + axis, phase, stride, w->size.at[axis]);
    if (count == 0) // no tap reaches these results: they are a sum over no channels
        c->x.view.type.dims[4] = c->weights.operand.view.type.dims[5] = 0;
}

void lower_conv_transpose(Lowering *l, const Group *group) {
    const Node *node = group->head;
    const ConvAttrs *attrs = node->op.attrs;
    Conv whole = {contiguous_along(l, pixels_of(l, node->inputs[0]), -1),
                  grouped_weights(l, node->inputs[1], attrs->groups), window_in_3d(&attrs->window),
                  .exact = node->exact};
    whole.weights.operand.view = view_transposed(&whole.weights.operand.view, DIMS(0, 5, 2, 3, 4, 1));
    EpilogueOperands tail = begin_contraction(l, group, 1, (BufferId[]){whole.x.buffer, whole.x.buffer});
    whole.tail = epilogue_as_pixels(tail);
    int64_t phases[3];
    for (int axis = 0; axis < 3; axis++)
        phases[axis] = MIN(whole.window.strides.at[axis], whole.window.size.at[axis]);
    g_autoptr(GArray) convs = g_array_new(false, false, sizeof(Conv));
    FOR_EACH_INDEX (phase, phases, 3) {
        Conv c = whole;
        for (int axis = 0; axis < 3; axis++)
            take_phase(&c, axis, phase[axis]);
        choose_method(l, &c);
        g_array_append_val(convs, c);
    }
    begin_step(l, node_flops(node));
    for (guint i = 0; i < convs->len; i++)
        add_conv(l, &g_array_index(convs, Conv, i));
    end_contraction(l, group, &tail);
}

// Whether the products that Winograd's method saves in a weight gradient repay its transforms. `size` is [D, H, W].
static bool winograd_repays(int64_t images, Dims size, int64_t columns, int64_t channels) {
    enum { FEWEST_TILES = 64, FEWEST_CHANNELS = 32 };
    int64_t tiles = ceil_div(size.at[1], 2) * ceil_div(size.at[2], 2);
    return MIN(columns, channels) >= FEWEST_CHANNELS && images * size.at[0] * tiles >= FEWEST_TILES &&
           3 * tiles <= size.at[1] * size.at[2];
}

void lower_conv_weight_grad(Lowering *l, const Group *group) {
    const Node *node = group->head;
    const ConvAttrs *attrs = node->op.attrs;
    Operand y = pixels_of(l, node->inputs[1]);
    WeightGradAttrs grad = {attrs->window, attrs->groups};
    grad.window.size = type_spatial_dims(&node->inputs[1]->type);
    grad.window = window_in_3d(&grad.window);
    Dims kernel = grad.window.kernel;
    Operand x = image_for(l, pixels_of(l, node->inputs[0]), &grad.window, attrs->groups);
    int64_t columns = y.view.type.dims[4], channels = dim_of(node->outputs, 1);
    grad.winograd = l->options->fuse && winograd_grad_applies(&grad, channels, columns) &&
                    winograd_repays(y.view.type.dims[0], grad.window.size, columns, channels);
    if (attrs->groups == 1 || attrs->groups != columns || channels != 1) {
        int64_t pixels = dims_product(dims_range(type_dims(&y.view.type), 0, 4));
        y.view = view_transposed(&y.view, DIMS(4, 0, 1, 2, 3));
        y = reshaped_operand(l, y, DIMS(columns, pixels));
    }
    y = contiguous_along(l, y, -1);

    // Merged columns come out as channels. Laid out with those innermost, the result can be read either way.
    bool merged = !dims_equal(kernel, grad.window.kernel);
    Type type = type_make(DT_F32, dims_of(node->outputs));
    Dims order = merged ? order_with_innermost(NO_DIMS, type.rank, 1) : node->outputs->order;
    Operand result = merged || dtype_of(node->outputs) != DT_F32 ? new_operand(l, &type, order)
                                                                 : place_value(l, node->outputs, order);
    Operand w = as_pixels(result);
    view_reshape(&w.view, DIMS(columns, kernel.at[0], kernel.at[1], grad.window.kernel.at[2],
                               x.view.type.dims[4] / attrs->groups));
    w.view = view_transposed(&w.view, DIMS(0, 4, 1, 2, 3));
    begin_step(l, node_flops(node));
    add_vertex(l, &weight_grad_primitive, &grad, 2, (Operand[]){x, y, w});
    set_operand(l, l->operands, node->outputs, converted(l, result, dtype_of(node->outputs)));
}
