// A routed matmul over packed weights.
#pragma once

#include "backend/fused/contractions.h"

// routed_gemm: (f32 x [T, R, K], w as for a gemm with a batch of E, i64 experts [T, R]) -> f32 [T, R, N]
// Its attributes are a gemm's, with no epilogue.
extern const Primitive routed_gemm_primitive;
