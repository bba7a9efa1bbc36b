// Views alone put matmul, convolution and both of convolution's gradients into one form: reshapes add the axes that
// an op lacks, and transpositions give each axis its part.
#include "backend/tile/lower/contraction.h"

#include "ir/annotations.h"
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

// The transpose is a convolution of unit stride over the spaced-out input, with the kernel reversed.
static void canonical_conv_transpose(CanonicalForm *p, const ConvAttrs *conv, Mapping *y, Mapping *weights) {
    Mapper *m = p->m;
    const Window *window = &conv->window;
    p->x = permuted(m, grouped_image(m, y, conv->groups), CHANNELS_LAST);
    Mapping *swapped = permuted(m, grouped_weights(m, weights, conv->groups), DIMS(0, 2, 3, 4, 5, 1));
    Dims dims = type_dims(&swapped->type), pads = window->pads_begin;
    Dims begin = DIMS(0, 0, dims.at[2] - 1, dims.at[3] - 1, dims.at[4] - 1, 0);
    p->weights = mapper_keep(m, mapping_slice(swapped, begin, DIMS(1, 1, -1, -1, -1, 1), dims));
    for (int i = 0; i < pads.count; i++)
        pads.at[i] = (window->kernel.at[i] - 1) * window->dilations.at[i] - pads.at[i];
    take_window(&p->shape, window->size, dims_filled(pads.count, 1), window->dilations, pads);
    right_align(p->shape.spacing, window->strides.at, pads.count, 1);
}

// The weights' gradient is x convolved with y: channels act as the batch and the batch as channels, and strides and
// dilations change places.
static void canonical_weight_grad(CanonicalForm *p, const ConvAttrs *conv, Mapping *x, Mapping *y) {
    const Window *window = &conv->window;
    p->x = permuted(p->m, grouped_image(p->m, x, conv->groups), DIMS(2, 1, 3, 4, 5, 0));
    p->weights = permuted(p->m, grouped_image(p->m, y, conv->groups), DIMS(1, 2, 3, 4, 5, 0));
    take_window(&p->shape, window->kernel, window->dilations, window->strides, window->pads_begin);
}

// A strided kernel of one tap skips positions, which then need not be sent. So does the one window of a dilated kernel.
static void drop_unread_positions(CanonicalForm *p) {
    ContractionShape *shape = &p->shape;
    Dims dims = type_dims(&p->x->type), step = dims_filled(CONTRACTION_RANK, 1);
    for (int i = 0; i < 3; i++) {
        bool one_tap = p->weights->type.dims[2 + i] == 1, one_window = shape->extents[AXIS_SPACE + i] == 1;
        if ((one_tap || one_window) && shape->pads[i] == 0 && shape->spacing[i] == 1) {
            step.at[AXIS_SPACE + i] = one_tap ? shape->strides[i] : shape->dilations[i];
            dims.at[AXIS_SPACE + i] = ceil_div(dims.at[AXIS_SPACE + i], step.at[AXIS_SPACE + i]);
            shape->strides[i] = shape->dilations[i] = 1;
        }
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

// Whether a value holds 8-bit floats that have only been widened, and perhaps dequantised by constants.
static bool comes_from_float8(const Value *value) {
    for (;;) {
        const Node *node = value->node->lazy ? value->node->lazy : value->node;
        if (dtype_is_float(dtype_of(value)) && dtype_size(dtype_of(value)) == 1)
            return true;
        ScalarOp op = node->op.primitive == &map_primitive ? ((const MapAttrs *)node->op.attrs)->op : OP_ADD;
        bool is_cast = node->op.primitive == &map_primitive && node->op.input_count == 1 &&
                       ((const MapAttrs *)node->op.attrs)->to != DT_NONE;
        if (!op_is_view(&node->op) && !is_cast && !((op == OP_MUL || op == OP_SUB) && node->inputs[1]->is_constant))
            return false;
        value = node->inputs[0];
    }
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
    Value *const *inputs = p->group->head->inputs;
    const Annotation *annotation = node_annotation(p->m->annotations, p->group->head);
    bool halves = annotation && annotation->partials ? annotation->partials == DT_F16 : p->m->device->half_partials;
    shape->half_partials = halves && shape->dtype == DT_F16 && shape->form != FORM_DEPTHWISE;
    shape->float8 = p->m->device->fp8_macs > 0 && comes_from_float8(inputs[0]) && comes_from_float8(inputs[1]);
}

CanonicalForm canonical_form(Mapper *m, const Group *group) {
    CanonicalForm p = {m, group, .shape.spacing = {1, 1, 1}};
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
