// A tile has a matrix unit and a vector unit, which its workers feed in turn. So work is rounded up to whole blocks
// and vectors, and then to a multiple of the workers; and what a worker does once costs the tile once for each.
// docs/devices.md gives the source of each constant.
#include "backend/tile/cost/cycles.h"

#include "backend/fused/chain.h"
#include "backend/fused/contractions.h"
#include "backend/fused/half_partials.h"

enum {
    VECTOR_BYTES = 8,       // what the vector unit takes in a cycle, and the matrix unit in one load
    ACCUMULATOR_BYTES = 16, // what the vector unit adds to its accumulators in a cycle

    // A pass loads a block of weights into the matrix unit, and streams rows through it.
    PASS_CYCLES = 16,          // the supervisor's loops
    WORKER_PASS_CYCLES = 19,   // each worker finds its rows, fills the pipeline and drains it
    WORKER_WINDOW_CYCLES = 15, // and, where there are several taps, reads from a list which rows meet this one

    DIVISION_CYCLES = 6,  // for a vector; also exp, log, tanh, sigmoid and square roots, which the hardware has
    SERIES_CYCLES = 24,   // the functions that take a polynomial
    TAP_CYCLES = 2,       // a depthwise convolution loads a vector of each operand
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

MatrixMode matrix_mode(const Device *device, DType operands, bool half_partials, bool float8) {
    if (float8 && device->fp8_macs > 0)
        return MODE_FP8;
    if (operands == DT_F16)
        return half_partials ? MODE_FP16 : MODE_MIXED;
    return operands == DT_I16 ? MODE_INT8 : MODE_FP32;
}

int matrix_macs(const Device *device, MatrixMode mode) {
    return (int[]){[MODE_FP32] = device->fp32_macs,
                   [MODE_MIXED] = device->mixed_macs,
                   [MODE_FP16] = device->fp16_macs,
                   [MODE_INT8] = device->int8_macs,
                   [MODE_FP8] = device->fp8_macs}[mode];
}

double matrix_cycles(const Device *device, const MatrixWork *work) {
    // Quantised operands are less their zero points, and so take 16 bits.
    static const int operand_bytes[] = {
        [MODE_FP32] = 4, [MODE_MIXED] = 2, [MODE_FP16] = 2, [MODE_INT8] = 2, [MODE_FP8] = 1};
    int64_t size = operand_bytes[work->mode], macs = matrix_macs(device, work->mode);
    int64_t columns = device->matrix_columns, depth = device->matrix_depth_bytes / size;
    if (work->mode == MODE_MIXED) // wider sums leave some columns idle
        columns = CLAMP(columns * macs / device->fp16_macs, 1, columns);
    // Each load of a row may come from another tap, so taps of few channels share a block.
    int64_t terms = work->taps == 1 ? work->channels
                                    : work->taps / work->adjacent_taps *
                                          round_up(work->adjacent_taps * work->channels, VECTOR_BYTES / size);
    double passes = (double)work->groups * (double)ceil_div(terms, depth) * (double)ceil_div(work->columns, columns);
    double loading = (double)(columns * device->matrix_depth_bytes) / device->matrix_load_bytes;
    double starting = PASS_CYCLES + device->workers * (WORKER_PASS_CYCLES + (work->taps > 1) * WORKER_WINDOW_CYCLES);
    double streaming = (double)round_up(work->rows, device->workers) * (double)(depth * columns) / (double)macs;
    return VERTEX_CYCLES + passes * (loading + starting + streaming);
}

double depthwise_cycles(const Device *device, DType dtype, int64_t pixels, int64_t taps, int64_t channels) {
    int64_t whole_vectors = round_up(channels, VECTOR_BYTES / dtype_size(dtype));
    return VERTEX_CYCLES + vector_cycles(device, dtype, pixels * whole_vectors, (double)(taps * TAP_CYCLES));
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
    const Epilogue *epilogue = &((const GemmAttrs *)kernel->op.attrs)->epilogue;
    const Type *x = &kernel->operands[0].type, *y = result_type(kernel);
    MatrixMode mode = matrix_mode(device, x->dtype, false, epilogue->float8);
    return matrix_cycles(device, &(MatrixWork){mode, x->dims[0], x->dims[1], 1, x->dims[2], y->dims[2], 1}) +
           epilogue_cycles(device, epilogue, y);
}

// Whether every window lies before the image, as in a phase of a transposed convolution that no tap falls on.
static bool reads_nothing(const Window *window) {
    for (int i = 0; i < window->kernel.count; i++)
        if ((window->size.at[i] - 1) * window->strides.at[i] + (window->kernel.at[i] - 1) * window->dilations.at[i] <
            window->pads_begin.at[i])
            return true;
    return false;
}

static double storing_cycles(const Device *device, const Type *y) {
    return VERTEX_CYCLES + vector_cycles(device, y->dtype, type_count(y), 1);
}

// Completes `work` from the window.
static double convolving_cycles(const Device *device, const Window *window, const Type *y, MatrixWork work) {
    work.rows = y->dims[0] * dims_product(window->size);
    work.taps = dims_product(window->kernel);
    work.adjacent_taps = work.groups == 1 && window->dilations.at[2] == 1 ? window->kernel.at[2] : 1;
    return reads_nothing(window) ? storing_cycles(device, y) : matrix_cycles(device, &work);
}

static double direct_conv_cycles(const Device *device, const Kernel *kernel) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const Type *x = &kernel->operands[0].type, *y = result_type(kernel);
    int64_t groups = kernel->operands[1].type.dims[0];
    MatrixWork work = {matrix_mode(device, x->dtype, false, attrs->epilogue.float8), groups,
                       .channels = x->dims[4] / groups, .columns = attrs->columns / groups};
    return convolving_cycles(device, &attrs->window, y, work) + epilogue_cycles(device, &attrs->epilogue, y);
}

static double half_partials_cycles(const Device *device, const Kernel *kernel) {
    const HalfPartialsAttrs *attrs = kernel->op.attrs;
    const Type *x = &kernel->operands[0].type, *y = result_type(kernel);
    MatrixWork work = {matrix_mode(device, x->dtype, true, attrs->epilogue.float8), x->dims[1], .channels = x->dims[5],
                       .columns = attrs->columns};
    return convolving_cycles(device, &attrs->window, y, work) + epilogue_cycles(device, &attrs->epilogue, y);
}

static double depthwise_conv_cycles(const Device *device, const Kernel *kernel) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const Window *window = &attrs->window;
    const Type *x = &kernel->operands[0].type, *y = result_type(kernel);
    int64_t pixels = y->dims[0] * dims_product(window->size);
    return epilogue_cycles(device, &attrs->epilogue, y) +
           (reads_nothing(window)
                ? storing_cycles(device, y)
                : depthwise_cycles(device, x->dtype, pixels, dims_product(window->kernel), attrs->columns));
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
    {&half_partials_primitive, half_partials_cycles},
    {&depthwise_conv_primitive, depthwise_conv_cycles},
    {&sum_partials_primitive, sum_partials_cycles},
};

bool uses_matrix_unit(const Primitive *primitive) {
    return primitive == &gemm_primitive || primitive == &direct_conv_primitive || primitive == &half_partials_primitive;
}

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
