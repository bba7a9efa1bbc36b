// ONNX's DynamicQuantizeLinear as one node. The importer writes it in pieces, which tiles and every pass understand; on
// the host the last passes join those, since lowering thirty nodes for each would be most of what a new shape costs.
#pragma once

#include "ir/primitive.h"

// (x f32, not empty) -> (u8 of x's shape, its scale f32[], its zero point u8[])
extern const Primitive dynamic_quantize_primitive;

enum { QUANTIZED_VALUES, QUANTIZED_SCALE, QUANTIZED_ZERO_POINT, QUANTIZED_OUTPUTS };

typedef struct {
    float scale;
    uint8_t zero_point;
} DynamicRange;

// For elements from `lowest` to `highest`, which are NaN if any element is.
DynamicRange dynamic_range(float lowest, float highest);
uint8_t quantized_in_range(float x, DynamicRange range);
