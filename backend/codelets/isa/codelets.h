// The codelets of one instruction set, and the little that they share.
#pragma once

#include "backend/codelets/isa/vector.h"
#include "backend/codelets/parts.h"

// In order of preference, where several serve one primitive.
// clang-format off
#define FOR_EACH_CODELET(X) \
    X(chain) X(map) X(byte_gemm) X(gemm) X(winograd) X(direct_conv) X(depthwise) X(weight_grad) X(depthwise_grad) \
    X(pack) X(attention) X(pool) X(unpool) X(resample) X(reduce) X(line_reduce) X(scan) X(sort) X(softmax) \
    X(normalize) X(gather) X(scatter) X(sum_partials) X(merge)
// clang-format on
// These come before the others on cores that add and multiply in separate units.
#define FOR_EACH_CROSSED_CODELET(X) X(crossed_gemm) X(unpaired_winograd) X(crossed_conv)
// The same, for those of them that would wait on the loads of a narrow tile.
#define FOR_EACH_WIDE_CROSSED_CODELET(X) X(wide_crossed_gemm) X(unpaired_winograd) X(wide_crossed_conv)

#define DECLARE_CODELET(name) extern const Codelet ISA(name##_codelet);
FOR_EACH_CODELET(DECLARE_CODELET)
FOR_EACH_CROSSED_CODELET(DECLARE_CODELET)
FOR_EACH_WIDE_CROSSED_CODELET(DECLARE_CODELET)

#define plan_copy ISA(plan_copy)
#define copy_strided ISA(copy_strided)
#define exponentiate_rows ISA(exponentiate_rows)

// For a kernel that copies its one input to its output.
bool plan_copy(const Kernel *kernel, int threads, Plan *plan);
// As view_copy, with transpositions done in registers.
void copy_strided(const View *to, const View *from);

typedef struct {
    float *values;
    int64_t rows, columns, stride; // each row has room for whole vectors
    float scale;
    const float *mask; // or NULL
    int64_t mask_stride;
} Scores;

// Turns each row into softmax(scale * row + mask) but for the division, and gives the sum to divide it by.
void exponentiate_rows(const Scores *scores, float *sums);
