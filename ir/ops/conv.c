// Convolution relates three tensors: an image x, weights w, and windows y. Each of the three primitives here computes
// one of them from the other two, as sums of the same products, and the gradient of each is one of the others.
#include "ir/ops/common.h"
#include "ir/ops/walk.h"
#include "ir/ops/window.h"

static const Field conv_fields[] = {
    WINDOW_FIELDS(ConvAttrs), FIELD(ConvAttrs, groups, INT), FIELD(ConvAttrs, widen, BOOL), {0}};

typedef enum { IMAGE, WEIGHTS, WINDOWS, ROLE_COUNT } Role;

// What an op's two inputs and its output are.
typedef struct {
    Role input[2], output;
} Roles;

static Roles roles_of(const Op *op) {
    if (op->primitive == &conv_primitive)
        return (Roles){{IMAGE, WEIGHTS}, WINDOWS};
    if (op->primitive == &conv_transpose_primitive)
        return (Roles){{WINDOWS, WEIGHTS}, IMAGE};
    return (Roles){{IMAGE, WINDOWS}, WEIGHTS};
}

// ---- types

static bool expect_operands(const Op *op, const Type *inputs, DType *dtype, GError **error) {
    const ConvAttrs *conv = op->attrs;
    if (conv->widen && inputs[0].dtype != DT_F16)
        return fail(error, "only a convolution of f16 can widen");
    if (!expect_factors(&inputs[0], &inputs[1], conv->widen, dtype, error) ||
        !expect_rank(&inputs[0], 3, MAX_RANK, "the input", error) ||
        !expect_rank(&inputs[1], inputs[0].rank, inputs[0].rank, "the second operand", error))
        return false;
    if (conv->groups < 1 || conv->groups > MAX_ELEMENTS)
        return fail(error, "the number of groups is %" G_GINT64_FORMAT ", but must be positive", conv->groups);
    Window window = conv->window;
    if (roles_of(op).output == WEIGHTS)
        window.size = type_spatial_dims(&inputs[1]);
    return window_check(&window, inputs[0].rank - 2, error);
}

static bool expect_consistent(const ConvAttrs *conv, const Type *x, const Type *w, const Type *y, GError **error) {
    if (x->dims[1] % conv->groups != 0 || w->dims[0] % conv->groups != 0 || w->dims[1] != x->dims[1] / conv->groups ||
        w->dims[0] != y->dims[1])
        return fail(error,
                    "the channels of weights %s do not match those of %s and %s in %" G_GINT64_FORMAT " group(s)",
                    type_text(w).text, type_text(x).text, type_text(y).text, conv->groups);
    if (x->dims[0] != y->dims[0])
        return fail(error, "the batch sizes of %s and %s differ", type_text(x).text, type_text(y).text);
    return dims_equal(type_spatial_dims(w), conv->window.kernel) ||
           fail(error, "weights %s do not have the kernel shape %s", type_text(w).text,
                dims_text(conv->window.kernel).text);
}

static bool conv_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const ConvAttrs *conv = op->attrs;
    const Type *first = &inputs[0], *second = &inputs[1];
    DType dtype;
    if (!expect_operands(op, inputs, &dtype, error))
        return false;
    int64_t channels;
    switch (roles_of(op).output) {
    case WINDOWS:
        outputs[0] = image_type(dtype, first->dims[0], second->dims[0], conv->window.size);
        return expect_consistent(conv, first, second, outputs, error);
    case IMAGE:
        if (__builtin_mul_overflow(second->dims[1], conv->groups, &channels))
            return fail(error, "there are too many groups for weights %s", type_text(second).text);
        outputs[0] = image_type(dtype, first->dims[0], channels, conv->window.size);
        return expect_consistent(conv, outputs, second, first, error);
    default:
        outputs[0] = image_type(dtype, second->dims[1], first->dims[1] / conv->groups, conv->window.kernel);
        return expect_consistent(conv, first, outputs, second, error);
    }
}

// ---- evaluation

typedef struct {
    const Window *window;
    Roles roles;
    const View *views[ROLE_COUNT];
    Dims steps[ROLE_COUNT];
} Contraction;

// A loop of `count` turns that moves each of the three tensors, turned into lanes for the inputs and the output.
static Axis loop_over(const Contraction *c, int64_t count, int64_t x_step, int64_t w_step, int64_t y_step) {
    int64_t steps[ROLE_COUNT] = {x_step, w_step, y_step};
    return (Axis){count, {steps[c->roles.input[0]], steps[c->roles.input[1]], steps[c->roles.output]}};
}

static Meetings meetings_at(const Contraction *c, int axis, int64_t index) {
    int64_t image_size = c->views[IMAGE]->type.dims[2 + axis], window_count = c->views[WINDOWS]->type.dims[2 + axis];
    switch (c->roles.output) {
    case WINDOWS: return meetings_of_window(c->window, axis, index, image_size);
    case IMAGE: return meetings_of_position(c->window, axis, index, window_count);
    default: return meetings_of_tap(c->window, axis, index, image_size, window_count);
    }
}

// Computes one spatial position of the output: an element for each turn of `kept`, summed over `summed` and over
// whatever meets that position.
static void contract_at(const Contraction *c, const int64_t *position, const Walk *kept, Axis summed) {
    Roles roles = c->roles;
    int64_t start[ROLE_COUNT] = {0}, output_start = 0;
    Walk terms = {0};
    if (roles.output == WEIGHTS)
        walk_add(&terms, summed); // the batch is short, and channels are long: the longer loop goes inside
    for (int axis = 0; axis < c->window->kernel.count; axis++) {
        Meetings m = meetings_at(c, axis, position[axis]);
        int64_t x = c->steps[IMAGE].at[2 + axis], w = c->steps[WEIGHTS].at[2 + axis],
                y = c->steps[WINDOWS].at[2 + axis];
        start[IMAGE] += m.position * x;
        start[WEIGHTS] += m.tap * w;
        start[WINDOWS] += m.window * y;
        output_start += position[axis] * c->steps[roles.output].at[2 + axis];
        walk_add(&terms, loop_over(c, m.count, m.position_step * x, m.tap_step * w, m.window_step * y));
    }
    if (roles.output != WEIGHTS)
        walk_add(&terms, summed);
    Axis row = walk_take_row(&terms);

    const View *first = c->views[roles.input[0]], *second = c->views[roles.input[1]], *out = c->views[roles.output];
    for (Cursor at = walk_start(kept); at.more; walk_next(kept, &at)) {
        Scalar sum = walk_dot(&terms, row, first->type.dtype, first->data + start[roles.input[0]] + at.offset[0],
                              second->data + start[roles.input[1]] + at.offset[1]);
        scalar_store(out->type.dtype, out->data + output_start + at.offset[2], sum);
    }
}

static bool conv_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    if (type_count(&inputs[0].type) == 0 || type_count(&inputs[1].type) == 0) {
        view_fill(&outputs[0], NULL);
        return true;
    }
    const ConvAttrs *conv = op->attrs;
    Contraction c = {&conv->window, roles_of(op)};
    c.views[c.roles.input[0]] = &inputs[0];
    c.views[c.roles.input[1]] = &inputs[1];
    c.views[c.roles.output] = &outputs[0];
    for (Role role = 0; role < ROLE_COUNT; role++)
        c.steps[role] = view_steps(c.views[role]);

    // Besides the groups there are three loops. Each leaves one tensor still, and is summed over to compute that one.
    const int64_t *x = c.steps[IMAGE].at, *w = c.steps[WEIGHTS].at, *y = c.steps[WINDOWS].at;
    int64_t filters = c.views[WEIGHTS]->type.dims[0] / conv->groups, channels = c.views[WEIGHTS]->type.dims[1];
    Axis loops[ROLE_COUNT] = {
        [IMAGE] = loop_over(&c, filters, 0, w[0], y[1]),
        [WEIGHTS] = loop_over(&c, c.views[IMAGE]->type.dims[0], x[0], 0, y[0]),
        [WINDOWS] = loop_over(&c, channels, x[1], w[1], 0),
    };
    Walk kept = {0};
    walk_add(&kept, loop_over(&c, conv->groups, channels * x[1], filters * w[0], filters * y[1]));
    walk_add(&kept, loops[c.roles.input[1]]);
    walk_add(&kept, loops[c.roles.input[0]]);
    FOR_EACH_INDEX (position, &outputs[0].type.dims[2], conv->window.kernel.count)
        contract_at(&c, position, &kept, loops[c.roles.output]);
    return true;
}

// ---- regions

static const Value *value_in_role(const Node *node, Role role) {
    Roles roles = roles_of(&node->op);
    return role == roles.output ? &node->outputs[0] : node->inputs[role == roles.input[1]];
}

// The axis of a tensor that is divided among the groups, and how much of it each group has.
static int grouped_axis(Role role) {
    return role == WEIGHTS ? 0 : 1;
}

static int64_t group_size(const Node *node, Role role) {
    int64_t groups = ((const ConvAttrs *)node->op.attrs)->groups;
    return MAX(dim_of(value_in_role(node, role), grouped_axis(role)) / groups, 1);
}

static Span groups_of(const Node *node, Role role, const Box *region) {
    Span span = box_span(region, grouped_axis(role));
    return (Span){span.begin / group_size(node, role), ceil_div(span.end, group_size(node, role))};
}

// The positions that some of the taps read, in any window.
static void narrow_image_to_taps(const Node *node, Box *image, const Box *taps) {
    Window window = ((const ConvAttrs *)node->op.attrs)->window;
    for (int axis = 0; axis < window.kernel.count; axis++) {
        window.pads_begin.at[axis] -= taps->begin[2 + axis] * window.dilations.at[axis];
        window.kernel.at[axis] = taps->end[2 + axis] - taps->begin[2 + axis];
    }
    Box windows = box_whole(&value_in_role(node, WINDOWS)->type);
    window_narrow_image(&window, image, &windows);
}

// The box of tensor `to` that shares a product with a region of tensor `from`.
static Box related_region(const Node *node, Role from, const Box *region, Role to) {
    const ConvAttrs *conv = node->op.attrs;
    Box box = box_whole(&value_in_role(node, to)->type);
    Span groups = groups_of(node, from, region);
    box_narrow(&box, grouped_axis(to), (Span){groups.begin * group_size(node, to), groups.end * group_size(node, to)});
    if (from != WEIGHTS && to != WEIGHTS) {
        box_narrow(&box, 0, box_span(region, 0));
        (to == IMAGE ? window_narrow_image : window_narrow_windows)(&conv->window, &box, region);
    } else if (from != IMAGE && to != IMAGE) {
        box_narrow(&box, grouped_axis(to), box_span(region, grouped_axis(from)));
    } else {
        if (conv->groups == 1)
            box_narrow(&box, 1, box_span(region, 1));
        if (to == IMAGE)
            narrow_image_to_taps(node, &box, region);
    }
    return box;
}

static Box conv_reads(const Node *node, int input, const Box *output) {
    Roles roles = roles_of(&node->op);
    return related_region(node, roles.output, output, roles.input[input]);
}

static Box conv_affects(const Node *node, int input, const Box *region) {
    Roles roles = roles_of(&node->op);
    return related_region(node, roles.input[input], region, roles.output);
}

static Dims conv_grain(const Node *node) {
    Role role = roles_of(&node->op).output;
    if (((const ConvAttrs *)node->op.attrs)->groups == 1)
        return grain_keeping(node, NO_DIMS);
    Dims grain = grain_keeping(node, DIMS(1));
    grain.at[grouped_axis(role)] = group_size(node, role);
    return grain;
}

static void conv_localize(const Node *node, const Box *output, void *attrs) {
    ConvAttrs *conv = attrs;
    Window *window = &conv->window;
    Role role = roles_of(&node->op).output;
    Span groups = groups_of(node, role, output);
    conv->groups = MAX(groups.end - groups.begin, 1);
    Box read = conv_reads(node, 0, output);
    if (role != WEIGHTS) {
        window_localize(window, role == IMAGE ? output : &read, role == IMAGE ? &read : output, output);
        return;
    }
    for (int axis = 0; axis < window->kernel.count; axis++)
        window->pads_begin.at[axis] += read.begin[2 + axis] - output->begin[2 + axis] * window->dilations.at[axis];
    window->kernel = dims_range(box_dims(output), 2, output->rank);
}

// ---- gradients

// The output's gradient takes the output's place, and the wanted tensor is computed from the other two.
static Value *conv_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    Roles roles = roles_of(&node->op);
    Value *values[ROLE_COUNT] = {0};
    values[roles.output] = output_grads[0];
    values[roles.input[1 - input]] = node->inputs[1 - input];
    ConvAttrs conv = *(const ConvAttrs *)node->op.attrs;
    conv.window.size = type_spatial_dims(&node->inputs[input]->type);
    switch (roles.input[input]) {
    case IMAGE:
        return build_named(BUILD(b, &conv_transpose_primitive, &conv, values[WINDOWS], values[WEIGHTS]),
                           "ConvDataGrad");
    case WINDOWS: return BUILD(b, &conv_primitive, &conv, values[IMAGE], values[WEIGHTS]);
    default:
        conv.window.size = NO_DIMS;
        return build_named(BUILD(b, &conv_weight_grad_primitive, &conv, values[IMAGE], values[WINDOWS]),
                           "ConvWeightsGrad");
    }
}

// ---- cost

// Each element of the windows takes part in a product with every weight of its channel.
static OpWork conv_work(const Op *op, const View *inputs, const View *outputs) {
    Roles roles = roles_of(op);
    const Type *types[ROLE_COUNT] = {0};
    types[roles.input[0]] = &inputs[0].type;
    types[roles.input[1]] = &inputs[1].type;
    types[roles.output] = &outputs->type;
    int64_t taps = dims_product(dims_remove(type_dims(types[WEIGHTS]), 0));
    int64_t channels = outputs->type.dims[roles.output == WEIGHTS ? 0 : 1];
    return (OpWork){.multiply_adds = (double)type_count(types[WINDOWS]) * (double)taps,
                    .terms = (double)type_count(&inputs[1].type) / (double)MAX(channels, 1)};
}

#define CONV_PRIMITIVE(spelling, output_order)                                                                        \
    {                                                                                                                 \
        .name = (spelling), .attrs_size = sizeof(ConvAttrs), .fields = conv_fields, .min_inputs = 2, .max_inputs = 2, \
        .infer = conv_infer, .evaluate = conv_evaluate, .gradient = conv_gradient, .reads = conv_reads,               \
        .affects = conv_affects, .localize = conv_localize, .grain = conv_grain, .order = (output_order),             \
        .work = conv_work,                                                                                            \
    }

const Primitive conv_primitive = CONV_PRIMITIVE("conv", ORDER_CHANNELS_LAST);
const Primitive conv_transpose_primitive = CONV_PRIMITIVE("conv_transpose", ORDER_CHANNELS_LAST);
const Primitive conv_weight_grad_primitive = CONV_PRIMITIVE("conv_weight_grad", ORDER_ROW_MAJOR);
