#include "ir/ops/dynamic_quantize.h"

#include "ir/support/error.h"

#include <math.h>

// NaN becomes 0, as in a cast.
static uint8_t saturated(float steps) {
    return steps >= UINT8_MAX ? UINT8_MAX : steps > 0 ? (uint8_t)steps : 0;
}

DynamicRange dynamic_range(float lowest, float highest) {
    float low = lowest > 0 ? 0 : lowest, width = (highest < 0 ? 0 : highest) - low;
    float scale = width == 0 ? 1 : width / UINT8_MAX;
    return (DynamicRange){scale, saturated(nearbyintf(-(low / scale)))};
}

uint8_t quantized_in_range(float x, DynamicRange range) {
    return saturated(nearbyintf(x / range.scale) + (float)range.zero_point);
}

static bool infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    if (op->output_count != QUANTIZED_OUTPUTS || inputs->dtype != DT_F32 || type_count(inputs) == 0)
        return fail(error, "it takes f32 elements and has three outputs, but is given %s and has %d",
                    type_text(inputs).text, op->output_count);
    outputs[QUANTIZED_VALUES] = type_make(DT_U8, type_dims(inputs));
    outputs[QUANTIZED_SCALE] = type_make(DT_F32, NO_DIMS);
    outputs[QUANTIZED_ZERO_POINT] = type_make(DT_U8, NO_DIMS);
    return true;
}

static bool evaluate(G_GNUC_UNUSED const Op *op, const View *x, const View *outputs, G_GNUC_UNUSED GError **error) {
    float lowest = 0, highest = 0;
    FOR_EACH_INDEX (at, x->type.dims, x->type.rank) {
        float element = (float)view_load(x, at).f;
        lowest = element < lowest || isnan(element) ? element : lowest;
        highest = element > highest || isnan(element) ? element : highest;
    }
    DynamicRange range = dynamic_range(lowest, highest);
    FOR_EACH_INDEX (at, x->type.dims, x->type.rank)
        view_store(&outputs[QUANTIZED_VALUES], at, (Scalar){.i = quantized_in_range((float)view_load(x, at).f, range)});
    *(float *)outputs[QUANTIZED_SCALE].data = range.scale;
    *(uint8_t *)outputs[QUANTIZED_ZERO_POINT].data = range.zero_point;
    return true;
}

const Primitive dynamic_quantize_primitive = {
    .name = "dynamic_quantize",
    .min_inputs = 1,
    .max_inputs = 1,
    .several_outputs = true,
    .infer = infer,
    .evaluate = evaluate,
};
