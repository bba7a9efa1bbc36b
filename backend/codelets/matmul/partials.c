// Combines the partial results that several tiles have sent to one.
#include "backend/fused/contractions.h"

#include "backend/codelets/codelets.h"
#include "backend/codelets/matmul/multiply.h"
#include "ir/ops/reduce.h"

static void run_sum(const PreparedKernel *prepared, char *const *operands, G_GNUC_UNUSED int part,
                    G_GNUC_UNUSED Worker *worker) {
    const Activation activation = *(const Activation *)prepared->state;
    const Epilogue *epilogue = &((const SumPartialsAttrs *)prepared->kernel->op.attrs)->epilogue;
    const int64_t *dims = prepared->kernel->operands[0].type.dims;
    int64_t parts = dims[0], columns = dims[2], count = dims[1] * columns;
    int out = prepared->kernel->op.input_count;
    const float *partials = (const float *)operands[0];
    const float *bias = epilogue->bias ? (const float *)operands[1] : NULL;
    const float *residual = epilogue->residual ? (const float *)operands[out - 1] : NULL;
    float *y = (float *)operands[out];
    for (int64_t row = 0; row < count; row += columns)
        for (int64_t column = 0; column < columns; column += LANES) {
            int64_t at = row + column, lanes = columns - column;
            Vec sum = load_some(partials + at, lanes);
            for (int64_t i = 1; i < parts; i++)
                sum += load_some(partials + i * count + at, lanes);
            if (bias)
                sum += load_some(bias + column, lanes);
            if (residual)
                sum += load_some(residual + at, lanes);
            store_some(y + at, clamped(&activation, sum), lanes);
        }
    activate_row(&activation, y, count);
}

static bool operands_are_dense(const Kernel *kernel) {
    for (int i = 0; i < kernel_operand_count(kernel); i++)
        if (!view_is_dense(&kernel->operands[i]))
            return false;
    return true;
}

static bool prepare_sum(const Kernel *kernel, G_GNUC_UNUSED int threads, PreparedKernel *prepared) {
    if (!operands_are_floats(kernel, false) || !operands_are_dense(kernel))
        return false;
    Activation activation = activation_of(&((const SumPartialsAttrs *)kernel->op.attrs)->epilogue);
    prepared->state = g_memdup2(&activation, sizeof activation);
    prepared->run = run_sum;
    return true;
}

const Codelet ISA(sum_partials_codelet) = {"sum_partials", &sum_partials_primitive, prepare_sum};

// A bitwise OR down the columns of a matrix, which is how the results of a gather from a split table are merged.
static void run_merge(const PreparedKernel *prepared, char *const *operands, G_GNUC_UNUSED int part,
                      G_GNUC_UNUSED Worker *worker) {
    int64_t parts = prepared->kernel->operands[0].type.dims[0], bytes = type_bytes(&prepared->kernel->operands[1].type),
            at = 0;
    for (; at + (int64_t)sizeof(Vec) <= bytes; at += sizeof(Vec)) {
        IVec bits = {0};
        for (int64_t i = 0; i < parts; i++)
            bits |= (IVec) * (const UnalignedVec *)(operands[0] + i * bytes + at);
        *(UnalignedVec *)(operands[1] + at) = (Vec)bits;
    }
    for (; at < bytes; at++) {
        int bits = 0;
        for (int64_t i = 0; i < parts; i++)
            bits |= (unsigned char)operands[0][i * bytes + at];
        operands[1][at] = (char)bits;
    }
}

static bool prepare_merge(const Kernel *kernel, G_GNUC_UNUSED int threads, PreparedKernel *prepared) {
    const ReduceAttrs *attrs = kernel->op.attrs;
    if (attrs->op != OP_OR || !dims_equal(attrs->axes, DIMS(0)) ||
        dtype_kind(kernel->operands[0].type.dtype) != KIND_UNSIGNED || !operands_are_dense(kernel))
        return false;
    prepared->run = run_merge;
    return true;
}

const Codelet ISA(merge_codelet) = {"merge", &reduce_primitive, prepare_merge};
