// The codelets of one instruction set, and the little that they share.
#pragma once

#include "backend/codelets/isa/vector.h"
#include "backend/codelets/parts.h"

// In order of preference, where several serve one primitive.
#define FOR_EACH_CODELET(X)                                                                                       \
    X(chain)                                                                                                      \
    X(map)                                                                                                        \
    X(gemm) X(winograd) X(direct_conv) X(depthwise) X(weight_grad) X(depthwise_grad) X(pack) X(attention) X(pool) \
        X(unpool) X(resample) X(reduce) X(softmax) X(normalize) X(gather) X(scatter)

#define DECLARE_CODELET(name) extern const Codelet ISA(name##_codelet);
FOR_EACH_CODELET(DECLARE_CODELET)

#define plan_copy ISA(plan_copy)
#define copy_strided ISA(copy_strided)
#define softmax_row ISA(softmax_row)

// For a kernel that copies its one input to its output.
bool plan_copy(const Kernel *kernel, int threads, Plan *plan);
// As view_copy, with transpositions done in registers.
void copy_strided(const View *to, const View *from);
// y = softmax(scale * x + mask), where `mask` may be NULL and y may be x. Returns false if y is NaN.
bool softmax_row(float *y, const float *x, float scale, const float *mask, int64_t count);
