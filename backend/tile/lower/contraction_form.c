// Views alone put matmul, convolution and both of convolution's gradients into one form: reshapes add the axes that
// an op lacks, and transpositions give each axis its part.
#include "backend/tile/lower/contraction.h"

#include "ir/ops.h"

#include <string.h>

static Mapping *permuted(Mapper *m, const Mapping *mapping, Dims axes) {
    return mapper_keep(m, mapping_select_axes(mapping, axes));
}

// Fills three spatial axes from fewer.
static void right_align(int64_t *three, const int64_t *numbers, int count, int64_t fill) {
    for (int i = 0; i < 3; i++)
        three[i] = i < 3 - count ? fill : numbers[i - (3 - count)];
}

// [A, B, spatial...] as [first, second, third, D, H, W].
static Mapping *in_groups(Mapper *m, Mapping *mapping, int64_t first, int64_t second, int64_t third) {
    Dims dims = DIMS(first, second, third, 1, 1, 1);
    right_align(dims.at + 3, mapping->type.dims + 2, mapping->type.rank - 2, 1);
    return reshaped(m, mapping, dims);
}

// [N, C, spatial...] as [N, G, C / G, D, H, W].
static Mapping *grouped_image(Mapper *m, Mapping *image, int64_t groups) {
    return in_groups(m, image, image->type.dims[0], groups, image->type.dims[1] / groups);
}

// [M, C, kernel...] as [G, M / G, C, KD, KH, KW].
static Mapping *grouped_weights(Mapper *m, Mapping *weights, int64_t groups) {
    return in_groups(m, weights, groups, weights->type.dims[0] / groups, weights->type.dims[1]);
}

static void take_window(ContractionShape *shape, Dims size, Dims strides, Dims dilations, Dims pads) {
    right_align(shape->extents + AXIS_SPACE, size.at, size.count, 1);
    right_align(shape->strides, strides.at, size.count, 1);
    right_align(shape->dilations, dilations.at, size.count, 1);
    right_align(shape->pads, pads.at, size.count, 0);
}

static void canonical_matmul(CanonicalForm *p, Mapping *a, Mapping *b) {
    int rank = a->type.rank;
    int64_t rows = a->type.dims[rank - 2], depth = a->type.dims[rank - 1], columns = b->type.dims[rank - 1];
    int64_t batch = type_count(&a->type) / (rows * depth);
    p->x = reshaped(p->m, a, DIMS(1, batch, 1, 1, rows, depth));
    p->weights = permuted(p->m, reshaped(p->m, b, DIMS(batch, depth, columns)), DIMS(0, 2, -1, -1, -1, 1));
    take_window(&p->shape, DIMS(rows), DIMS(1), DIMS(1), DIMS(0));
}

#define CHANNELS_LAST DIMS(0, 1, 3, 4, 5, 2)

static void canonical_conv(CanonicalForm *p, const ConvAttrs *conv, Mapping *x, Mapping *weights) {
    const Window *window = &conv->window;
    p->x = permuted(p->m, grouped_image(p->m, x, conv->groups), CHANNELS_LAST);
    p->weights = permuted(p->m, grouped_weights(p->m, weights, conv->groups), CHANNELS_LAST);
    take_window(&p->shape, window->size, window->strides, window->dilations, window->pads_begin);
}

// Puts stride - 1 zeros between neighbours.
static Mapping *spaced_out(CanonicalForm *p, Mapping *y, Dims strides) {
    Mapper *m = p->m;
    int rank = y->type.rank;
    PadAttrs pad = {dims_filled(rank, 0), dims_filled(rank, 1), type_dims(&y->type)};
    for (int axis = 2; axis < rank; axis++) {
        pad.step.at[axis] = strides.at[axis - 2];
        pad.dims.at[axis] = (pad.dims.at[axis] - 1) * pad.step.at[axis] + 1;
    }
    if (dims_equal(pad.dims, type_dims(&y->type)))
        return y;
    Value operands[] = {{y->type}, {type_make(y->type.dtype, NO_DIMS)}}, result = {type_make(y->type.dtype, pad.dims)};
    g_autoptr(Tensor) zero = tensor_new(&operands[1].type, NULL);
    View view = tensor_view(zero);
    Mapping *inputs[] = {y, mapper_keep(m, constant_mapping(m, zero, &view, "zero"))};
    Node node = {{&pad_primitive, &pad, 2, 1}, (Value *[]){&operands[0], &operands[1]}, &result};
    return lower_loose_node(m, &node, inputs, p->group->name, p->group->origin);
}

// The transpose is a convolution of unit stride over the spaced-out input, with the kernel reversed.
static void canonical_conv_transpose(CanonicalForm *p, const ConvAttrs *conv, Mapping *y, Mapping *weights) {
    Mapper *m = p->m;
    const Window *window = &conv->window;
    p->x = permuted(m, grouped_image(m, spaced_out(p, y, window->strides), conv->groups), CHANNELS_LAST);
    Mapping *swapped = permuted(m, grouped_weights(m, weights, conv->groups), DIMS(0, 2, 3, 4, 5, 1));
    Dims dims = type_dims(&swapped->type), pads = window->pads_begin;
    Dims begin = DIMS(0, 0, dims.at[2] - 1, dims.at[3] - 1, dims.at[4] - 1, 0);
    p->weights = mapper_keep(m, mapping_slice(swapped, begin, DIMS(1, 1, -1, -1, -1, 1), dims));
    for (int i = 0; i < pads.count; i++)
        pads.at[i] = (window->kernel.at[i] - 1) * window->dilations.at[i] - pads.at[i];
    take_window(&p->shape, window->size, dims_filled(pads.count, 1), window->dilations, pads);
}

// The weights' gradient is x convolved with y: channels act as the batch and the batch as channels, and strides and
// dilations change places.
static void canonical_weight_grad(CanonicalForm *p, const ConvAttrs *conv, Mapping *x, Mapping *y) {
    const Window *window = &conv->window;
    p->x = permuted(p->m, grouped_image(p->m, x, conv->groups), DIMS(2, 1, 3, 4, 5, 0));
    p->weights = permuted(p->m, grouped_image(p->m, y, conv->groups), DIMS(1, 2, 3, 4, 5, 0));
    take_window(&p->shape, window->kernel, window->dilations, window->strides, window->pads_begin);
}

// A strided kernel of one tap skips positions, which then need not be sent.
static void drop_unread_positions(CanonicalForm *p) {
    ContractionShape *shape = &p->shape;
    Dims dims = type_dims(&p->x->type), step = dims_filled(CONTRACTION_RANK, 1);
    for (int i = 0; i < 3; i++)
        if (p->weights->type.dims[2 + i] == 1 && shape->pads[i] == 0) {
            step.at[AXIS_SPACE + i] = shape->strides[i];
            dims.at[AXIS_SPACE + i] = ceil_div(dims.at[AXIS_SPACE + i], shape->strides[i]);
            shape->strides[i] = 1;
        }
    if (dims_product(step) > 1)
        p->x = mapper_keep(p->m, mapping_slice(p->x, dims_filled(CONTRACTION_RANK, 0), step, dims));
}

static void canonical_operands(CanonicalForm *p) {
    const Node *head = p->group->head;
    const Primitive *primitive = head->op.primitive;
    Mapping *first = mapping_of(p->m, head->inputs[0]), *second = mapping_of(p->m, head->inputs[1]);
    if (primitive == &matmul_primitive)
        canonical_matmul(p, first, second);
    else if (primitive == &conv_primitive)
        canonical_conv(p, head->op.attrs, first, second);
    else if (primitive == &conv_transpose_primitive)
        canonical_conv_transpose(p, head->op.attrs, first, second);
    else
        canonical_weight_grad(p, head->op.attrs, first, second);
}

static void measure_operands(CanonicalForm *p) {
    ContractionShape *shape = &p->shape;
    const int64_t *x = p->x->type.dims, *weights = p->weights->type.dims;
    shape->extents[AXIS_BATCH] = x[AXIS_BATCH];
    shape->extents[AXIS_GROUP] = weights[0];
    memcpy(shape->extents + AXIS_COLUMN, weights + 1, (CONTRACTION_RANK - 1) * sizeof *weights);
    memcpy(shape->image, x + AXIS_SPACE, sizeof shape->image);
    Dims piece = p->x->pieces->len ? box_dims(&mapping_piece(p->x, 0)->box) : type_dims(&p->x->type);
    memcpy(shape->piece, piece.at, sizeof shape->piece);
    bool depthwise = shape->extents[AXIS_COLUMN] == 1 && shape->extents[AXIS_CHANNEL] == 1;
    bool is_matmul = p->group->head->op.primitive == &matmul_primitive;
    shape->form = is_matmul ? FORM_MATMUL : depthwise ? FORM_DEPTHWISE : FORM_CONV;
    shape->dtype = p->x->type.dtype;
    shape->constant_weights = p->weights->constant;
    shape->residual = p->group->residual != NULL;
}

CanonicalForm canonical_form(Mapper *m, const Group *group) {
    CanonicalForm p = {m, group};
    canonical_operands(&p);
    drop_unread_positions(&p);
    measure_operands(&p);
    return p;
}

Mapping *canonical_like_result(const CanonicalForm *p, Mapping *mapping) {
    const int64_t *extents = p->shape.extents;
    if (p->shape.form == FORM_MATMUL)
        return reshaped(p->m, mapping,
                        DIMS(1, extents[AXIS_GROUP], 1, 1, extents[AXIS_SPACE + 2], extents[AXIS_COLUMN]));
    return permuted(p->m, grouped_image(p->m, mapping, extents[AXIS_GROUP]), CHANNELS_LAST);
}

Mapping *result_from_canonical(const CanonicalForm *p, Mapping *y) {
    if (p->group->head->op.primitive == &conv_weight_grad_primitive)
        y = permuted(p->m, y, DIMS(1, 5, 0, 2, 3, 4));
    else if (p->shape.form != FORM_MATMUL)
        y = permuted(p->m, y, DIMS(0, 1, 5, 2, 3, 4));
    return mapping_copy(reshaped(p->m, y, dims_of(p->group->last->outputs)));
}
