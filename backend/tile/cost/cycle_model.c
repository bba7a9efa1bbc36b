// A tile has a matrix unit and a vector unit, which its workers feed in turn. So work is rounded up to whole blocks
// and vectors, and then to a multiple of the workers.
#include "backend/tile/cost/cycles.h"

#include "backend/fused/chain.h"
#include "backend/fused/contractions.h"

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
    LOOKUP_CYCLES = 4,    // to find a row of a table from its index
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

static const Type *result_type(const Kernel *kernel) {
    return &kernel->operands[kernel->op.input_count].type;
}

static double gemm_cycles(const Device *device, const Kernel *kernel) {
    const Type *x = &kernel->operands[0].type, *y = result_type(kernel);
    return matrix_cycles(device, x->dtype, x->dims[0], x->dims[1], 1, x->dims[2], y->dims[2]) +
           epilogue_cycles(device, &((const GemmAttrs *)kernel->op.attrs)->epilogue, y);
}

static int64_t pixel_count(const Type *image) {
    return dims_product(dims_range(type_dims(image), 0, 4));
}

static double direct_conv_cycles(const Device *device, const Kernel *kernel) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const Type *x = &kernel->operands[0].type, *y = result_type(kernel);
    int64_t groups = kernel->operands[1].type.dims[0], taps = dims_product(attrs->window.kernel);
    return matrix_cycles(device, x->dtype, groups, pixel_count(y), taps, x->dims[4] / groups, attrs->columns / groups) +
           epilogue_cycles(device, &attrs->epilogue, y);
}

static double depthwise_conv_cycles(const Device *device, const Kernel *kernel) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const Type *x = &kernel->operands[0].type, *y = result_type(kernel);
    return depthwise_cycles(device, x->dtype, pixel_count(y), dims_product(attrs->window.kernel), attrs->columns) +
           epilogue_cycles(device, &attrs->epilogue, y);
}

static double sum_partials_cycles(const Device *device, const Kernel *kernel) {
    const Type *x = &kernel->operands[0].type, *y = result_type(kernel);
    return sum_cycles(device, x->dtype, x->dims[0], type_count(y)) +
           epilogue_cycles(device, &((const SumPartialsAttrs *)kernel->op.attrs)->epilogue, y);
}

static double chain_cycles(const Device *device, const Kernel *kernel) {
    Chain chain;
    double cycles = VERTEX_CYCLES;
    if (!chain_decode(kernel->op.attrs, &chain, NULL))
        return cycles;
    int64_t count = type_count(result_type(kernel));
    for (int i = 0; i < chain.count; i++)
        cycles += vector_cycles(device, chain.ops[i].dtype, count, scalar_op_cycles(chain.ops[i].op));
    return cycles;
}

// The kernels that lowering makes to suit a tile's units.
static const struct {
    const Primitive *primitive;
    double (*cycles)(const Device *device, const Kernel *kernel);
} fused_kernels[] = {
    {&chain_primitive, chain_cycles},
    {&gemm_primitive, gemm_cycles},
    {&direct_conv_primitive, direct_conv_cycles},
    {&depthwise_conv_primitive, depthwise_conv_cycles},
    {&sum_partials_primitive, sum_partials_cycles},
};

// Any other runs on the vector unit, for as long as the work that its primitive states.
static double work_cycles(const Device *device, const Kernel *kernel) {
    const Op *op = &kernel->op;
    const Type *y = result_type(kernel);
    OpWork work = op_work(op, kernel->operands, kernel->operands + op->input_count);
    if (op->primitive->is_lookup)
        work.terms += LOOKUP_CYCLES * VECTOR_BYTES / (double)(MAX(y->dims[y->rank - 1], 1) * dtype_size(y->dtype));
    if (work.terms > 0)
        return vector_cycles(device, y->dtype, type_count(y), work.terms);
    const Type *largest = y;
    for (int i = 0; i < op->input_count; i++)
        if (type_count(&kernel->operands[i].type) > type_count(largest))
            largest = &kernel->operands[i].type;
    double cycles = work.operations + (scalar_op_cycles(work.dearest) - 1);
    double lanes = (double)VECTOR_BYTES / dtype_size(y->dtype);
    return vector_cycles(device, largest->dtype, type_count(largest), work.serial ? cycles * lanes : cycles);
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
    for (size_t i = 0; i < G_N_ELEMENTS(fused_kernels); i++)
        if (fused_kernels[i].primitive == kernel->op.primitive)
            return fused_kernels[i].cycles(device, kernel);
    double stated = stated_cycles(kernel);
    return VERTEX_CYCLES + (stated >= 0 ? stated / device->workers : work_cycles(device, kernel));
}
