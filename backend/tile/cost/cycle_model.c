// A tile has a matrix unit and a vector unit, which its workers feed in turn. So work is rounded up to whole blocks
// and vectors, and then to a multiple of the workers.
#include "backend/tile/cost/cycles.h"

#include "backend/fused/chain.h"
#include "backend/fused/contractions.h"
#include "ir/ops.h"

#include <math.h>

enum {
    VERTEX_CYCLES = 60,     // to start the workers, read the vertex's state and join them again
    VECTOR_BYTES = 8,       // what the vector unit takes in a cycle
    ACCUMULATOR_BYTES = 16, // what it adds to its accumulators in a cycle

    // The matrix unit holds a block of weights, PANEL columns by this many bytes deep, and streams rows through it.
    BLOCK_DEPTH_BYTES = 32,
    BLOCK_LOAD_CYCLES = PANEL * BLOCK_DEPTH_BYTES / ACCUMULATOR_BYTES,
    BLOCK_DRAIN_CYCLES = 48, // the pipeline empties before the next block can be loaded

    DIVISION_CYCLES = 6,  // for a vector; also exp, log, tanh, sigmoid and square roots, which the hardware has
    SERIES_CYCLES = 24,   // the functions that take a polynomial
    EMULATION_FACTOR = 8, // 64-bit elements are handled in software
};

static double vector_cycles(const Device *device, DType dtype, int64_t elements, double cycles_a_vector) {
    int64_t vectors = ceil_div(elements * dtype_size(dtype), VECTOR_BYTES);
    return (double)round_up(vectors, device->workers) * cycles_a_vector * (dtype == DT_F64 ? EMULATION_FACTOR : 1);
}

static int scalar_op_cycles(ScalarOp op) {
    switch (op) {
    case OP_DIV:
    case OP_MOD:
    case OP_FMOD:
    case OP_SQRT:
    case OP_EXP:
    case OP_LOG:
    case OP_TANH:
    case OP_SIGMOID: return DIVISION_CYCLES;
    case OP_SILU: return DIVISION_CYCLES + 1;
    case OP_GELU_TANH:
    case OP_POW:
    case OP_SOFTPLUS: return 2 * DIVISION_CYCLES + 1;
    case OP_HARD_SWISH: return 4;
    case OP_EXPM1:
    case OP_LOG1P:
    case OP_ERF:
    case OP_GELU: return SERIES_CYCLES;
    default: return op >= OP_SIN && op <= OP_ATANH ? SERIES_CYCLES : 1;
    }
}

double matrix_cycles(const Device *device, DType dtype, int64_t batches, int64_t rows, int64_t taps, int64_t depth,
                     int64_t columns) {
    int64_t block_depth = BLOCK_DEPTH_BYTES / dtype_size(dtype);
    double row_cycles = (double)(block_depth * PANEL) / (dtype == DT_F16 ? device->fp16_macs : device->fp32_macs);
    double blocks = (double)batches * (double)taps * (double)(ceil_div(depth, block_depth) * ceil_div(columns, PANEL));
    double streaming = (double)round_up(rows, device->workers) * row_cycles;
    return VERTEX_CYCLES + blocks * (BLOCK_LOAD_CYCLES + streaming + BLOCK_DRAIN_CYCLES);
}

double depthwise_cycles(const Device *device, DType dtype, int64_t pixels, int64_t taps, int64_t channels) {
    int64_t whole_vectors = round_up(channels, VECTOR_BYTES / dtype_size(dtype));
    return VERTEX_CYCLES + vector_cycles(device, dtype, pixels * whole_vectors, (double)taps);
}

double sum_cycles(const Device *device, DType dtype, int64_t parts, int64_t elements) {
    return VERTEX_CYCLES + vector_cycles(device, dtype, elements, (double)parts * VECTOR_BYTES / ACCUMULATOR_BYTES);
}

// Bias, residual and clamp are applied as the results are stored.
static double epilogue_cycles(const Device *device, const Epilogue *epilogue, const Type *y) {
    bool is_free = epilogue->activation == OP_COPY || epilogue->activation == OP_CLAMP;
    return vector_cycles(device, y->dtype, type_count(y),
                         epilogue->residual + (is_free ? 0 : scalar_op_cycles(epilogue->activation)));
}

static double conv_cycles(const Device *device, const Kernel *kernel, const Type *y) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const Type *x = &kernel->operands[0].type;
    int64_t pixels = dims_product(dims_range(type_dims(y), 0, 4)), taps = dims_product(attrs->window.kernel);
    int64_t groups = kernel->operands[1].type.dims[0];
    double product =
        kernel->op.primitive == &depthwise_conv_primitive
            ? depthwise_cycles(device, x->dtype, pixels, taps, attrs->columns)
            : matrix_cycles(device, x->dtype, groups, pixels, taps, x->dims[4] / groups, attrs->columns / groups);
    return product + epilogue_cycles(device, &attrs->epilogue, y);
}

static double chain_cycles(const Device *device, const Kernel *kernel, const Type *y) {
    Chain chain;
    double cycles = 0;
    if (!chain_decode(kernel->op.attrs, &chain, NULL))
        return 0;
    for (int i = 0; i < chain.count; i++)
        cycles += vector_cycles(device, chain.ops[i].dtype, type_count(y), scalar_op_cycles(chain.ops[i].op));
    return cycles;
}

// For the plain primitives: the vector operations that each element of the largest operand takes.
static double passes_over_operand(const Kernel *kernel, const Type *y) {
    const Op *op = &kernel->op;
    const Primitive *primitive = op->primitive;
    const Type *x = &kernel->operands[0].type;
    if (primitive == &map_primitive)
        return scalar_op_cycles(((const MapAttrs *)op->attrs)->op);
    if (primitive == &softmax_primitive)
        return DIVISION_CYCLES + 4; // maximum, subtract, sum, scale
    if (primitive == &normalize_primitive)
        return 4 + op->input_count;
    if (primitive == &sort_primitive)
        return 8 * log2(2 + (double)x->dims[((const SortAttrs *)op->attrs)->axis]);
    if (primitive == &scan_primitive)
        return (double)VECTOR_BYTES / dtype_size(y->dtype); // one element at a time
    return op->input_count;
}

// The multiply-adds or comparisons behind each element of the output; 0 if that is not how the op's work grows.
static double terms_of_output(const Kernel *kernel, const Type *y) {
    const Op *op = &kernel->op;
    const Primitive *primitive = op->primitive;
    const View *in = kernel->operands;
    if (primitive == &pool_primitive)
        return (double)dims_product(((const PoolAttrs *)op->attrs)->window.kernel);
    if (primitive == &unpool_primitive)
        return (double)dims_product(((const UnpoolAttrs *)op->attrs)->window.kernel);
    if (primitive == &gather_primitive)
        return 1 + 4.0 * VECTOR_BYTES / (double)(MAX(y->dims[2], 1) * dtype_size(y->dtype)); // a row, and its index
    if (primitive == &matmul_primitive)
        return (double)in[0].type.dims[y->rank - 1];
    if (primitive == &conv_primitive || primitive == &conv_transpose_primitive)
        return (double)type_count(&in[1].type) / (double)MAX(y->dims[1], 1);
    if (primitive == &conv_weight_grad_primitive)
        return (double)type_count(&in[1].type) / (double)MAX(y->dims[0], 1);
    if (primitive != &resample_primitive)
        return 0;
    double taps = 1;
    for (int i = 1; i < op->input_count; i += 1 + ((const ResampleAttrs *)op->attrs)->weighted)
        taps *= (double)in[i].type.dims[1];
    return taps;
}

static double plain_cycles(const Device *device, const Kernel *kernel, const Type *y) {
    double terms = terms_of_output(kernel, y);
    if (terms > 0)
        return vector_cycles(device, y->dtype, type_count(y), terms);
    const Type *largest = y;
    for (int i = 0; i < kernel->op.input_count; i++)
        if (type_count(&kernel->operands[i].type) > type_count(largest))
            largest = &kernel->operands[i].type;
    return vector_cycles(device, largest->dtype, type_count(largest), passes_over_operand(kernel, y));
}

// A plugin's own estimate, for one worker; negative if there is none.
static double stated_cycles(const Kernel *kernel) {
    if (!kernel->op.primitive->cycles)
        return -1;
    g_autofree Type *inputs = g_new(Type, kernel->op.input_count + 1);
    for (int i = 0; i < kernel->op.input_count; i++)
        inputs[i] = kernel->operands[i].type;
    return (double)kernel->op.primitive->cycles(&kernel->op, inputs);
}

double vertex_cycles(const Device *device, const Kernel *kernel) {
    const Op *op = &kernel->op;
    const Type *y = &kernel->operands[op->input_count].type;
    const Type *x = &kernel->operands[0].type;
    if (op->primitive == &gemm_primitive)
        return matrix_cycles(device, x->dtype, x->dims[0], x->dims[1], 1, x->dims[2], y->dims[2]) +
               epilogue_cycles(device, &((const GemmAttrs *)op->attrs)->epilogue, y);
    if (op->primitive == &direct_conv_primitive || op->primitive == &depthwise_conv_primitive)
        return conv_cycles(device, kernel, y);
    if (op->primitive == &sum_partials_primitive)
        return sum_cycles(device, x->dtype, x->dims[0], type_count(y)) +
               epilogue_cycles(device, &((const SumPartialsAttrs *)op->attrs)->epilogue, y);
    double stated = stated_cycles(kernel);
    if (stated >= 0)
        return VERTEX_CYCLES + stated / device->workers;
    return VERTEX_CYCLES + (op->primitive == &chain_primitive ? chain_cycles : plain_cycles)(device, kernel, y);
}
