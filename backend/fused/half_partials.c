#include "backend/fused/half_partials.h"

#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/walk.h"

static bool infer_half_partials(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const HalfPartialsAttrs *attrs = op->attrs;
    const Epilogue *epilogue = &attrs->epilogue;
    const Type *x = &inputs[0];
    if (!expect_rank(x, 6, 6, "x", error) || !expect_type(x, DT_F16, type_dims(x), "x", error) ||
        !window_check(&attrs->window, 3, error))
        return false;
    if (attrs->columns < 1 || attrs->columns > MAX_ELEMENTS || attrs->run < 1 || attrs->run > MAX_ELEMENTS ||
        x->dims[5] < 1)
        return fail(error, "the columns, the channels or the run are out of range");
    if (op->input_count != 2 + epilogue->bias + epilogue->residual || epilogue->corrections)
        return fail(error, "the inputs do not match the epilogue");
    if (!epilogue_check_activation(epilogue, error))
        return false;
    const int64_t *size = attrs->window.size.at;
    int64_t groups = x->dims[1], depth = dims_product(DIMS(dims_product(attrs->window.kernel), x->dims[5]));
    DType dtype = epilogue->wide ? DT_F32 : DT_F16;
    outputs[0] = type_make(dtype, DIMS(x->dims[0], groups, size[0], size[1], size[2], attrs->columns));
    return expect_type(&inputs[1], DT_F16, DIMS(groups, ceil_div(attrs->columns, PANEL), depth, PANEL), "w", error) &&
           (!epilogue->bias || expect_type(&inputs[2], dtype, DIMS(groups, attrs->columns), "the bias", error)) &&
           (!epilogue->residual ||
            expect_type(&inputs[op->input_count - 1], dtype, type_dims(outputs), "the residual", error));
}

bool half_partials_tap(const Window *window, const View *x, const int64_t *index, const int64_t *tap, int64_t *offset) {
    *offset = index[0] * x->strides[0] + index[1] * x->strides[1];
    for (int i = 0; i < 3; i++) {
        int64_t position =
            index[2 + i] * window->strides.at[i] + tap[i] * window->dilations.at[i] - window->pads_begin.at[i];
        if (position < 0 || position >= x->type.dims[2 + i])
            return false;
        *offset += position * x->strides[2 + i];
    }
    return true;
}

static double rounded_to_half(double number) {
    uint16_t half;
    scalar_store(DT_F16, (char *)&half, (Scalar){number});
    return scalar_load(DT_F16, (char *)&half).f;
}

static double sum_at(const HalfPartialsAttrs *attrs, const View *x, const View *w, const int64_t *index) {
    double sum = 0;
    int64_t term = 0, offset;
    FOR_EACH_INDEX (tap, attrs->window.kernel.at, 3) {
        bool inside = half_partials_tap(&attrs->window, x, index, tap, &offset);
        for (int64_t channel = 0; channel < x->type.dims[5]; channel++) {
            if (inside)
                sum += scalar_load(DT_F16, x->data + (offset + channel * x->strides[5]) * dtype_size(DT_F16)).f *
                       view_load(w, (int64_t[MAX_RANK]){index[1], index[5] / PANEL, term, index[5] % PANEL}).f;
            if (++term % attrs->run == 0)
                sum = rounded_to_half(sum);
        }
    }
    return rounded_to_half(sum);
}

static bool evaluate_half_partials(const Op *op, const View *inputs, const View *outputs,
                                   G_GNUC_UNUSED GError **error) {
    const HalfPartialsAttrs *attrs = op->attrs;
    const Epilogue *epilogue = &attrs->epilogue;
    FOR_EACH_INDEX (index, outputs->type.dims, outputs->type.rank) {
        double sum = sum_at(attrs, &inputs[0], &inputs[1], index);
        if (epilogue->bias)
            sum += view_load(&inputs[2], (int64_t[MAX_RANK]){index[1], index[5]}).f;
        if (epilogue->residual)
            sum += view_load(&inputs[op->input_count - 1], index).f;
        view_store(outputs, index, (Scalar){epilogue_activate(epilogue, sum)});
    }
    return true;
}

const Primitive half_partials_primitive = {
    .name = "half_partials",
    .attrs_size = sizeof(HalfPartialsAttrs),
    .fields = (const Field[]){WINDOW_FIELDS(HalfPartialsAttrs),
                              FIELD(HalfPartialsAttrs, columns, INT),
                              FIELD(HalfPartialsAttrs, run, INT),
                              EPILOGUE_FIELDS(HalfPartialsAttrs),
                              {0}},
    .min_inputs = 2,
    .max_inputs = 4,
    .infer = infer_half_partials,
    .evaluate = evaluate_half_partials,
};

__attribute__((constructor)) static void register_half_partials(void) {
    primitive_register(&half_partials_primitive);
}
