// The last stage of a product whose sum was split over tiles.
#pragma once

#include "backend/fused/products.h"

// sum_partials: (f32 partials [parts, rows, columns], then the epilogue's inputs) -> y [rows, columns] of `dtype`.
// Parts are added in order.
typedef struct {
    DType dtype; // f32 or f16
    Epilogue epilogue;
} SumPartialsAttrs;

extern const Primitive sum_partials_primitive;
