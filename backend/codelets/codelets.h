// The codelets of one instruction set, and the little that they share.
#pragma once

#include "backend/codelets/parts.h"
#include "backend/codelets/vector.h"
#include "ir/ops/scalar_ops.h"

// In order of preference, where several serve one primitive.
// clang-format off
#define FOR_EACH_CODELET(X) \
    X(byte_conv) X(pack_quads) X(lookup) X(byte_pool) X(dynamic_quantize) \
    X(few_columns) X(global_pool) X(pool_rows) X(conv_rows) X(sample) X(wide_sample) \
    X(chain) X(map) X(byte_gemm) X(gemm) X(winograd) X(dots) X(narrow_groups) X(winograd_1d) \
    X(direct_conv) X(depthwise) X(moments) \
    X(winograd_weight_grad) X(weight_grad) X(depthwise_grad) \
    X(pack) X(pool) X(unpool) X(resample) X(reduce) X(line_reduce) X(scan) X(first_maximum) X(sort) X(softmax) \
    X(normalize) X(gather) X(scatter) \
    X(put_row) X(recurrence) X(sum_partials) X(merge) X(half_partials) \
    X(block_gemm) X(gemv) X(unpack) X(gather_packed) \
    X(few_queries) X(attention) X(rotary) X(linear_attention) \
    X(unpacked_gemm) X(routed_gemm) X(forest) X(plain_matmul)
// clang-format on
// These come before the others on cores that add and multiply in separate units.
#define FOR_EACH_PAIRWISE_CODELET(X) X(pairwise_gemm) X(unpaired_winograd) X(pairwise_conv)
// The same, for those of them that would wait on the loads of a narrow tile.
#define FOR_EACH_WIDE_PAIRWISE_CODELET(X) X(wide_pairwise_gemm) X(unpaired_winograd) X(wide_pairwise_conv)

#define DECLARE_CODELET(name) extern const Codelet ISA(name##_codelet);
FOR_EACH_CODELET(DECLARE_CODELET)
FOR_EACH_PAIRWISE_CODELET(DECLARE_CODELET)
FOR_EACH_WIDE_PAIRWISE_CODELET(DECLARE_CODELET)

#define prepare_copy ISA(prepare_copy)
#define copy_strided ISA(copy_strided)

// For a kernel that copies its one input to its output.
bool prepare_copy(const Kernel *kernel, int threads, PreparedKernel *prepared);
// As view_copy, with transpositions done in registers.
void copy_strided(const View *to, const View *from);

// ---- Loops that apply one scalar op to contiguous arrays: the ops of a chain, and the activations of an epilogue.

// `out` may be one of the operands. Returns false, having written nothing, if the general loop must do it instead.
typedef bool ScalarLoop(void *out, const void *const *in, int64_t count);

#define find_scalar_loop ISA(find_scalar_loop)
#define halves_to_floats ISA(halves_to_floats)
#define floats_to_halves ISA(floats_to_halves)

// `dtype` is the last operand's type. NULL if there is no such loop.
ScalarLoop *find_scalar_loop(ScalarOp op, DType dtype, DType result);

void halves_to_floats(float *to, const uint16_t *from, int64_t count);
void floats_to_halves(uint16_t *to, const float *from, int64_t count);
