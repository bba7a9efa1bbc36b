// Like the other fused primitives, these have type inference and nothing else.
#include "backend/fused/byte_conv.h"

#include "ir/ops/common.h"

QuadLayout quad_layout(const ByteConvAttrs *attrs, int64_t channels) {
    const Window *window = &attrs->window;
    bool depthwise = attrs->groups > 1 && attrs->groups == channels && attrs->groups == attrs->columns;
    int64_t groups = depthwise ? 1 : attrs->groups;
    int64_t run_taps = groups == 1 && window->dilations.at[2] == 1 ? window->kernel.at[2] : 1;
    return (QuadLayout){
        .depthwise = depthwise,
        .groups = groups,
        .columns = attrs->columns / groups,
        .channels = channels / attrs->groups,
        .run_taps = run_taps,
        .runs = dims_product(window->kernel) / run_taps,
        .run_quads = ceil_div(run_taps * (channels / attrs->groups), QUAD),
    };
}

bool byte_conv_fits(const Window *window, int64_t channels) {
    enum { MOST_WINDOW_BYTES = 1 << 22 };
    return window->kernel.count <= 3 && channels > 0 &&
           dims_product(DIMS(dims_product(window->kernel), MAX(channels, PANEL))) <= MOST_WINDOW_BYTES;
}

static bool infer_byte_conv(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const ByteConvAttrs *attrs = op->attrs;
    const Type *x = &inputs[INTEGER_X];
    if (!expect_rank(x, 5, 5, "x", error) || !expect_type(x, DT_U8, type_dims(x), "x", error) ||
        !window_check(&attrs->window, 3, error))
        return false;
    if (attrs->columns < 1 || attrs->columns > MAX_ELEMENTS || attrs->groups < 1 || x->dims[4] % attrs->groups != 0 ||
        attrs->columns % attrs->groups != 0 || !byte_conv_fits(&attrs->window, x->dims[4]))
        return fail(error, "the columns, the groups or the window's size are out of range");
    QuadLayout layout = quad_layout(attrs, x->dims[4]);
    const int64_t *size = attrs->window.size.at;
    outputs[0] = type_make(attrs->ending.result, DIMS(x->dims[0], size[0], size[1], size[2], attrs->columns));
    Dims panels =
        DIMS(layout.groups, ceil_div(layout.columns, PANEL), layout.runs * layout.run_quads + 1, PANEL_ROW_BYTES);
    return expect_type(&inputs[INTEGER_W], DT_I8, panels, "w", error) &&
           expect_integer_terms(op, &attrs->ending, inputs, outputs, attrs->columns, error);
}

static bool infer_pack_quads(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Type *w = &inputs[0];
    if (w->rank != 6 || (w->dtype != DT_U8 && w->dtype != DT_I8) || type_count(w) == 0)
        return fail(error, "w is %s, expected bytes of rank 6", type_text(w).text);
    const PackQuadsAttrs *attrs = op->attrs;
    if (attrs->cuts < 0 || attrs->cuts >= w->dims[1] || w->dims[1] % (attrs->cuts + 1) != 0)
        return fail(error, "the cuts do not leave equal parts");
    int64_t run_taps = attrs->whole_rows ? w->dims[4] : 1, parts = attrs->cuts + 1;
    int64_t quads = w->dims[2] * w->dims[3] * w->dims[4] / run_taps * ceil_div(run_taps * w->dims[5], QUAD);
    outputs[0] =
        type_make(DT_I8, DIMS(w->dims[0] * parts, ceil_div(w->dims[1] / parts, PANEL), quads + 1, PANEL_ROW_BYTES));
    return true;
}

const Primitive byte_conv_primitive = {
    .name = "byte_conv",
    .attrs_size = sizeof(ByteConvAttrs),
    .fields = (const Field[]){WINDOW_FIELDS(ByteConvAttrs),
                              FIELD(ByteConvAttrs, groups, INT),
                              FIELD(ByteConvAttrs, columns, INT),
                              FIELD(ByteConvAttrs, unsigned_weights, BOOL),
                              REQUANTIZATION_FIELDS(ByteConvAttrs),
                              {0}},
    .min_inputs = INTEGER_RESIDUAL,
    .max_inputs = INTEGER_INPUT_COUNT,
    .infer = infer_byte_conv,
};

const Primitive pack_quads_primitive = {
    .name = "pack_quads",
    .attrs_size = sizeof(PackQuadsAttrs),
    .fields = (const Field[]){FIELD(PackQuadsAttrs, whole_rows, BOOL), FIELD(PackQuadsAttrs, cuts, INT), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_pack_quads,
};
