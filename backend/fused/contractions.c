// These primitives exist only in programs, so they have type inference, which verifies a vertex, and nothing else.
// Their codelets are tested against the reference evaluation of the matmul or conv that they were lowered from.
#include "backend/fused/contractions.h"

#include "backend/fused/pairwise.h"

bool epilogue_supports(ScalarOp activation) {
    switch (activation) {
    case OP_TANH:
    case OP_SIGMOID:
    case OP_GELU:
    case OP_GELU_TANH:
    case OP_SILU:
    case OP_HARD_SWISH:
    case OP_LEAKY_RELU: return true;
    default: return false;
    }
}

bool epilogue_check_activation(const Epilogue *epilogue, GError **error) {
    if (epilogue->activation == OP_COPY)
        return !epilogue->rescales || fail(error, "an epilogue rescales only after an activation");
    return epilogue->activation == OP_CLAMP || epilogue_supports(epilogue->activation) ||
           fail(error, "an epilogue cannot apply %s", scalar_op_name(epilogue->activation));
}

double epilogue_activate(const Epilogue *epilogue, double sum) {
    Scalar operands[] = {{sum}, {epilogue->low}, {epilogue->high}}, result;
    scalar_op_apply(epilogue->activation, DT_F64, DT_F64, operands, &result, NULL);
    return epilogue->rescales ? result.f * epilogue->scale + epilogue->shift : result.f;
}

bool winograd_applies(const Window *window, int64_t channels, int64_t groups) {
    return groups == 1 && channels > 0 && channels % 4 == 0 && dims_equal(window->kernel, DIMS(1, 3, 3)) &&
           dims_equal(window->strides, DIMS(1, 1, 1)) && dims_equal(window->dilations, DIMS(1, 1, 1));
}

bool winograd_grad_applies(const WeightGradAttrs *attrs, int64_t channels, int64_t columns) {
    return channels % PANEL == 0 && columns % PANEL == 0 && winograd_applies(&attrs->window, channels, attrs->groups);
}

static bool expect(const char *operand, const Type *found, DType dtype, Dims dims, GError **error) {
    Type wanted = type_make(dtype, dims);
    return type_equal(found, &wanted) ||
           fail(error, "%s is %s, expected %s", operand, type_text(found).text, type_text(&wanted).text);
}

static bool expect_floats(const Type *type, int rank, GError **error) {
    return (type->rank == rank && (type->dtype == DT_F32 || type->dtype == DT_F16)) ||
           fail(error, "an operand is %s, expected f32 or f16 of rank %d", type_text(type).text, rank);
}

static bool check_columns(int64_t columns, GError **error) {
    return (columns >= 0 && columns <= MAX_ELEMENTS) || fail(error, "the number of columns is out of range");
}

// Floats in panels, or the bytes of a narrow format, for an operand `x` to be multiplied by. `dims` are the former's.
static bool expect_panels(const Type *w, const Type *x, const WeightLayout *layout, Dims dims, GError **error) {
    if (!weight_layout_check(layout, error))
        return false;
    if (!layout->format)
        return expect("w", w, x->dtype, dims, error);
    return ((x->dtype == DT_F32 && dims.at[2] <= MAX_ELEMENTS) || fail(error, "narrow weights multiply only f32")) &&
           expect("w", w, DT_U8, DIMS(dims.at[0], dims.at[1], panel_bytes(layout, dims.at[2])), error);
}

// `inputs` are a contraction's, whose panels have been checked.
static bool check_corrections(const Epilogue *epilogue, const Type *inputs, int64_t columns, int64_t depth,
                              GError **error) {
    if (!epilogue->corrections)
        return true;
    if (inputs[0].dtype != DT_F32 || inputs[1].dims[0] != 1 || type_count(&inputs[1]) == 0)
        return fail(error, "only a product by one matrix of f32 has corrections");
    return expect("the corrections", &inputs[2 + epilogue->bias], DT_F32, DIMS(correction_count(columns, depth)),
                  error);
}

static bool check_epilogue(const Op *op, const Epilogue *epilogue, const Type *inputs, const Type *y, GError **error) {
    if (op->input_count != 2 + epilogue->bias + epilogue->corrections + epilogue->residual)
        return fail(error, "the inputs do not match the epilogue");
    if (!epilogue_check_activation(epilogue, error))
        return false;
    return (!epilogue->bias || expect("the bias", &inputs[2], y->dtype, DIMS(y->dims[y->rank - 1]), error)) &&
           (!epilogue->residual || expect("the residual", &inputs[op->input_count - 1], y->dtype, type_dims(y), error));
}

static bool infer_byte_gemm(const GemmAttrs *attrs, const Type *inputs, Type *outputs, GError **error) {
    int64_t rows = inputs[0].dims[1], quads = MAX(inputs[0].dims[2] / 4, 1);
    outputs[0] = type_make(DT_I32, DIMS(1, rows, attrs->columns));
    return expect("a", &inputs[0], DT_I16, DIMS(1, rows, 4 * quads), error) &&
           expect("w", &inputs[1], DT_I8, DIMS(1, ceil_div(attrs->columns, PANEL), quads + 1, 4 * PANEL), error);
}

static bool infer_unpacked_gemm(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const GemmAttrs *attrs = op->attrs;
    const Type *a = &inputs[0];
    if (!expect_floats(a, 3, error) || !check_columns(attrs->columns, error))
        return false;
    outputs[0] = type_make(DT_F32, DIMS(a->dims[0], a->dims[1], attrs->columns));
    return (!attrs->epilogue.corrections || fail(error, "unpacked weights have no corrections")) &&
           expect("w", &inputs[1], DT_F32, DIMS(a->dims[0], a->dims[2], attrs->columns), error) &&
           check_epilogue(op, &attrs->epilogue, inputs, outputs, error);
}

static bool infer_gemm(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const GemmAttrs *attrs = op->attrs;
    const Type *a = &inputs[0];
    bool pairs = a->dtype == DT_I16 && a->rank == 3 && a->dims[2] % 2 == 0 && op->input_count == 2 &&
                 attrs->epilogue.activation == OP_COPY;
    if (!(pairs || expect_floats(a, 3, error)) || !check_columns(attrs->columns, error))
        return false;
    if (attrs->byte_activations && !has_codes(&attrs->layout))
        return fail(error, "only codes are multiplied by bytes");
    if (pairs && inputs[1].dtype == DT_I8 && !attrs->layout.format)
        return infer_byte_gemm(attrs, inputs, outputs, error);
    outputs[0] = type_make(pairs                  ? DT_I32
                           : attrs->epilogue.wide ? DT_F32
                                                  : a->dtype,
                           DIMS(a->dims[0], a->dims[1], attrs->columns));
    Dims panels = DIMS(a->dims[0], ceil_div(attrs->columns, PANEL), a->dims[2] >> pairs, PANEL << pairs);
    return expect_panels(&inputs[1], a, &attrs->layout, panels, error) &&
           check_epilogue(op, &attrs->epilogue, inputs, outputs, error) &&
           check_corrections(&attrs->epilogue, inputs, attrs->columns, a->dims[2], error);
}

static bool infer_conv_result(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const PackedConvAttrs *attrs = op->attrs;
    if (!expect_floats(&inputs[0], 5, error) || !window_check(&attrs->window, 3, error) ||
        !check_columns(attrs->columns, error))
        return false;
    const int64_t *size = attrs->window.size.at;
    outputs[0] = type_make(attrs->epilogue.wide ? DT_F32 : inputs[0].dtype,
                           DIMS(inputs[0].dims[0], size[0], size[1], size[2], attrs->columns));
    return check_epilogue(op, &attrs->epilogue, inputs, outputs, error);
}

static bool check_groups(int64_t groups, int64_t channels, int64_t columns, GError **error) {
    return (groups > 0 && channels % groups == 0 && columns % groups == 0) ||
           fail(error, "the groups do not divide the channels");
}

static bool infer_direct_conv(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const PackedConvAttrs *attrs = op->attrs;
    if (!infer_conv_result(op, inputs, outputs, error))
        return false;
    int64_t groups = inputs[1].rank > 0 ? inputs[1].dims[0] : 0, channels = inputs[0].dims[4];
    if (!check_groups(groups, channels, attrs->columns, error))
        return false;
    if (attrs->winograd && !winograd_applies(&attrs->window, channels, groups))
        return fail(error, "Winograd's method does not apply to this convolution");
    int64_t depth = dims_product(DIMS(dims_product(attrs->window.kernel), channels / groups));
    return expect_panels(&inputs[1], &inputs[0], &attrs->layout,
                         DIMS(groups, ceil_div(attrs->columns / groups, PANEL), depth, PANEL), error) &&
           check_corrections(&attrs->epilogue, inputs, attrs->columns, depth, error);
}

static bool infer_depthwise_conv(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const PackedConvAttrs *attrs = op->attrs;
    if (!infer_conv_result(op, inputs, outputs, error))
        return false;
    if (attrs->layout.format || attrs->epilogue.corrections)
        return fail(error, "a depthwise convolution has plain weights, and no corrections");
    if (attrs->columns != inputs[0].dims[4])
        return fail(error, "a depthwise convolution keeps the number of channels");
    return expect("w", &inputs[1], inputs[0].dtype, DIMS(dims_product(attrs->window.kernel), attrs->columns), error);
}

static bool infer_weight_grad(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const WeightGradAttrs *attrs = op->attrs;
    const Type *x = &inputs[0], *y = &inputs[1];
    if (!expect_floats(x, 5, error) || !window_check(&attrs->window, 3, error))
        return false;
    const int64_t *size = attrs->window.size.at, *kernel = attrs->window.kernel.at;
    bool depthwise = y->rank == 5 && attrs->groups == x->dims[4];
    int64_t columns = depthwise ? x->dims[4] : y->dims[0];
    Dims y_dims = DIMS(x->dims[0], size[0], size[1], size[2], columns);
    if (!depthwise)
        y_dims = DIMS(columns, dims_product(dims_range(y_dims, 0, 4)));
    if (!expect("y", y, x->dtype, y_dims, error) || !check_groups(attrs->groups, x->dims[4], columns, error))
        return false;
    outputs[0] = type_make(x->dtype, DIMS(columns, x->dims[4] / attrs->groups, kernel[0], kernel[1], kernel[2]));
    return true;
}

static bool infer_pack_panels(G_GNUC_UNUSED const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Type *w = &inputs[0];
    bool pairs = w->dtype == DT_I16 && w->rank == 3;
    if (!pairs && !expect_floats(w, MAX(w->rank, 3), error))
        return false;
    int64_t depth = dims_product(dims_range(type_dims(w), 2, w->rank));
    outputs[0] =
        type_make(w->dtype, DIMS(w->dims[0], ceil_div(w->dims[1], PANEL), (depth + pairs) >> pairs, PANEL << pairs));
    return true;
}

static bool check_packed_matrix(const PackedMatrixAttrs *attrs, const Type *matrix, GError **error) {
    if (!check_columns(attrs->columns, error) || !weight_layout_check(&attrs->layout, error))
        return false;
    return ((attrs->depth >= 0 && attrs->depth <= MAX_ELEMENTS) || fail(error, "the depth is out of range")) &&
           expect("the matrix", matrix, DT_U8,
                  DIMS(1, ceil_div(attrs->columns, PANEL), panel_bytes(&attrs->layout, attrs->depth)), error);
}

static bool infer_unpack_panels(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const PackedMatrixAttrs *attrs = op->attrs;
    outputs[0] = type_make(DT_F32, DIMS(1, inputs[0].dims[1], attrs->depth, PANEL));
    return check_packed_matrix(attrs, &inputs[0], error);
}

static bool infer_gather_packed(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const PackedMatrixAttrs *attrs = op->attrs;
    outputs[0] = type_make(DT_F32, DIMS(1, inputs[1].dims[1], attrs->depth));
    return check_packed_matrix(attrs, &inputs[0], error) &&
           expect("the indices", &inputs[1], DT_I64, DIMS(1, inputs[1].dims[1]), error);
}

static const Field gemm_fields[] = {FIELD(GemmAttrs, columns, INT),
                                    EPILOGUE_FIELDS(GemmAttrs),
                                    WEIGHT_LAYOUT_FIELDS(GemmAttrs),
                                    FIELD(GemmAttrs, byte_activations, BOOL),
                                    {NULL}};
static const Field matrix_fields[] = {FIELD(PackedMatrixAttrs, columns, INT),
                                      FIELD(PackedMatrixAttrs, depth, INT),
                                      WEIGHT_LAYOUT_FIELDS(PackedMatrixAttrs),
                                      {NULL}};
static const Field conv_fields[] = {WINDOW_FIELDS(PackedConvAttrs),
                                    FIELD(PackedConvAttrs, columns, INT),
                                    FIELD(PackedConvAttrs, winograd, BOOL),
                                    EPILOGUE_FIELDS(PackedConvAttrs),
                                    WEIGHT_LAYOUT_FIELDS(PackedConvAttrs),
                                    FIELD(PackedConvAttrs, winograd_1d, BOOL),
                                    {NULL}};
static const Field weight_grad_fields[] = {WINDOW_FIELDS(WeightGradAttrs),
                                           FIELD(WeightGradAttrs, groups, INT),
                                           FIELD(WeightGradAttrs, winograd, BOOL),
                                           {NULL}};

const Primitive unpacked_gemm_primitive = {
    "unpacked_gemm", sizeof(GemmAttrs), gemm_fields, 2, 4, .infer = infer_unpacked_gemm};
const Primitive gemm_primitive = {"gemm", sizeof(GemmAttrs), gemm_fields, 2, 5, .infer = infer_gemm};
const Primitive direct_conv_primitive = {
    "direct_conv", sizeof(PackedConvAttrs), conv_fields, 2, 5, .infer = infer_direct_conv};
const Primitive depthwise_conv_primitive = {
    "depthwise_conv", sizeof(PackedConvAttrs), conv_fields, 2, 4, .infer = infer_depthwise_conv};
const Primitive weight_grad_primitive = {
    "weight_grad", sizeof(WeightGradAttrs), weight_grad_fields, 2, 2, .infer = infer_weight_grad};
const Primitive pack_panels_primitive = {"pack_panels", 0, NULL, 1, 1, .infer = infer_pack_panels};
const Primitive unpack_panels_primitive = {
    "unpack_panels", sizeof(PackedMatrixAttrs), matrix_fields, 1, 1, .infer = infer_unpack_panels};
const Primitive gather_packed_primitive = {
    "gather_packed", sizeof(PackedMatrixAttrs), matrix_fields, 2, 2, .infer = infer_gather_packed};
