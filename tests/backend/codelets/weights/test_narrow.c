// Every weight format, in every codelet that reads it, against the reference evaluation of the weights as floats.
#include "backend/fused/contractions.h"
#include "ir/constant.h"
#include "ir/ops/dequantize.h"
#include "tests/backend/codelets/sweep.h"

static Value *random_constant(Sweep *s, DType dtype, Dims dims, double low, double high) {
    Type type = type_make(dtype, dims);
    Tensor *tensor = tensor_random(&type, g_rand_int(s->random), low, high, NULL);
    return build_constant(s->b, graph_own(s->b->graph, tensor, (GDestroyNotify)tensor_unref));
}

// Codes over their whole range, in blocks along `axis`, with every kind of scale and zero point.
static Value *codes_in_blocks(Sweep *s, Dims dims, int axis, int64_t block, bool byte_activations) {
    static const DType unpacked[][2] = {[2] = {DT_U2, DT_I2}, [4] = {DT_U4, DT_I4}, [8] = {DT_U8, DT_I8}};
    DequantizeAttrs attrs = {ONE_OF(s, 2, 4, 4, 8), block, dims.at[axis], byte_activations};
    DType dtype = axis == dims.count - 1 && between(s, 0, 1) ? DT_U8 : unpacked[attrs.bits][between(s, 0, 1)];
    double levels = 1 << attrs.bits, lowest = (double)dtype_lowest(dtype).i;
    Dims blocks = dims;
    blocks.at[axis] = ceil_div(attrs.length, block);
    dims.at[axis] = ceil_div(attrs.length, codes_per_element(dtype, attrs.bits));
    Value *codes = random_constant(s, dtype, dims, lowest, (double)dtype_highest(dtype).i + 1);
    Value *scales = random_constant(s, ONE_OF(s, DT_F32, DT_F16, DT_BF16), blocks, -2 / levels, 2 / levels);
    Value *zero_points = between(s, 0, 1) ? build_scalar(s->b, DT_F32, lowest + levels / 2)
                                          : random_constant(s, ONE_OF(s, dtype, dtype, DT_F32, DT_F16, DT_BF16), blocks,
                                                            lowest, lowest + levels);
    return build_dequantize(s->b, &attrs, codes, scales, zero_points, axis);
}

// [depth, columns], stored either way round.
static Value *matrix_of_codes(Sweep *s, int64_t depth, int64_t columns, bool byte_activations) {
    int64_t block = ONE_OF(s, 16, 32, 32, 48, 128, depth);
    return between(s, 0, 2)
               ? build_move_axis(s->b, codes_in_blocks(s, DIMS(columns, depth), 1, block, byte_activations), 0, 1)
               : codes_in_blocks(s, DIMS(depth, columns), 0, block, byte_activations);
}

static Value *halves(Sweep *s, Dims dims) {
    return build_cast(s->b, constant_weights(s, ONE_OF(s, DT_F16, DT_BF16), dims), DT_F32);
}

// Enough columns that the weights are not folded at once.
static int64_t columns_for(Sweep *s, int64_t depth) {
    return EAGER_LIMIT / depth + ONE_OF(s, 1, 2, 9, 17, 40, 70);
}

static Value *narrow_matmul(Sweep *s, int64_t rows, int64_t depth, int64_t columns) {
    Value *w = between(s, 0, 2) ? matrix_of_codes(s, depth, columns, false) : halves(s, DIMS(depth, columns));
    return with_epilogue(s, build_matmul(s->b, any_input(s, DT_F32, DIMS(rows, depth)), w), -1);
}

static Value *few_rows(Sweep *s) {
    int64_t depth = ONE_OF(s, 29, 64, 100, 259);
    return narrow_matmul(s, between(s, 1, 4), depth, columns_for(s, depth));
}

static Value *many_rows(Sweep *s) {
    int64_t depth = ONE_OF(s, 29, 64, 100, 259, 1100, 2090);
    return narrow_matmul(s, depth < 200 ? ONE_OF(s, 5, 13, 270) : ONE_OF(s, 5, 13, 31), depth, columns_for(s, depth));
}

// Some rows have one element, which a pairwise matmul leaves to a plain one.
static Value *pairwise_rows(Sweep *s) {
    int64_t depth = ONE_OF(s, 80, 800, 1600);
    Value *a = any_input(s, DT_F32, DIMS(ONE_OF(s, 12, 19), depth));
    Tensor *kept = build_tensor(s->b, DT_F32, dims_of(a));
    for (int64_t i = 0; i < count_of(a); i++)
        tensor_set_double(kept, i, i / depth % 5 != 0 || i % depth == 70);
    a = build_mul(s->b, a, build_constant(s->b, kept));
    return with_epilogue(s, build_matmul(s->b, a, halves(s, DIMS(depth, ONE_OF(s, 64, 100)))), -1);
}

static Value *batch_of_matrices(Sweep *s) {
    Dims dims = DIMS(3, 64, 40);
    Value *w = between(s, 0, 1) ? halves(s, dims) : codes_in_blocks(s, dims, 1, 32, false);
    return build_matmul(s->b, any_input(s, DT_F32, DIMS(3, ONE_OF(s, 2, 9), 64)), w);
}

// Rows that rounding to bytes leaves as they are: whole multiples of a step that changes every 32 elements, with 127
// steps in every 16. One run is all at the end of the range, where a sum in 16 bits would overflow first.
static Value *rows_of_bytes(Sweep *s, int64_t rows, int64_t depth) {
    Builder *b = s->b;
    Tensor *largest = build_tensor(b, DT_BOOL, DIMS(depth)), *steps = build_tensor(b, DT_F32, DIMS(depth));
    for (int64_t k = 0; k < depth; k++) {
        tensor_set_int(largest, k, k % 16 == 0 || k / 32 == 1);
        tensor_set_double(steps, k, (double)(1 + k / 32 % 3) / 256);
    }
    Value *x = build_unary(b, OP_ROUND, build_binary_number(b, OP_MUL, any_input(s, DT_F32, DIMS(rows, depth)), 127));
    x = build_select(b, build_constant(b, largest), build_number(b, x, (double)ONE_OF(s, -127, 127)), x);
    return build_mul(b, x, build_constant(b, steps));
}

static Value *byte_rows(Sweep *s) {
    int64_t depth = ONE_OF(s, 29, 64, 100, 259, 8200), rows = ONE_OF(s, between(s, 1, 14), between(s, 1, 14), 53);
    Value *w = matrix_of_codes(s, depth, depth > 8000 ? 9 : columns_for(s, depth), true);
    return with_epilogue(s, build_matmul(s->b, rows_of_bytes(s, rows, depth), w), -1);
}

static Value *convolution(Sweep *s, int64_t groups, int64_t channels, int64_t columns, int64_t stride) {
    int64_t height = ONE_OF(s, 7, 17), width = 8;
    ConvAttrs attrs = {{DIMS(3, 3), DIMS(stride, stride), DIMS(1, 1), DIMS(1, 1), DIMS(1, 1), DIMS(height, width)},
                       groups};
    Dims dims = DIMS(groups * columns, channels, 3, 3);
    Value *w =
        between(s, 0, 1)
            ? halves(s, dims)
            : build_reshape(s->b, codes_in_blocks(s, DIMS(dims.at[0], 9 * channels), 1, 9 * channels, false), dims);
    Value *x = any_input(s, DT_F32, DIMS(1, groups * channels, height * stride, width * stride));
    return with_epilogue(s, BUILD(s->b, &conv_primitive, &attrs, x, w), 1);
}

static Value *direct_convolution(Sweep *s) {
    return convolution(s, ONE_OF(s, 1, 1, 2), ONE_OF(s, 13, 40, 130), ONE_OF(s, 37, 70), 2);
}

static Value *winograd_convolution(Sweep *s) {
    return convolution(s, 1, ONE_OF(s, 32, 80), ONE_OF(s, 32, 48), 1);
}

// Flipped taps, in several phases.
static Value *transposed_convolution(Sweep *s) {
    ConvAttrs attrs = {{DIMS(3, 3), DIMS(2, 2), DIMS(1, 1), DIMS(1, 1), DIMS(1, 1), DIMS(8, 8)}, 1};
    Dims dims = DIMS(32, 20, 3, 3);
    Value *w = between(s, 0, 1) ? halves(s, dims) : codes_in_blocks(s, dims, 0, 16, false);
    return BUILD(s->b, &conv_transpose_primitive, &attrs, any_input(s, DT_F32, DIMS(1, 32, 4, 4)), w);
}

static Value *rows_of(Sweep *s, Value *table) {
    Value *indices = build_binary_number(s->b, OP_MUL, any_input(s, DT_I64, DIMS(between(s, 2, 7))), 11);
    return build_take(s->b, table, build_binary_number(s->b, OP_ADD, indices, 40), 0); // some are out of range
}

static Value *table_of_codes(Sweep *s) {
    return rows_of(s, build_move_axis(s->b, matrix_of_codes(s, ONE_OF(s, 64, 100, 300), 70, false), 0, 1));
}

static Value *table_of_halves(Sweep *s) {
    return rows_of(s, halves(s, DIMS(70, 100)));
}

static Value *tied_embedding(Sweep *s) {
    Dims dims = DIMS(70, 160);
    Value *tables[] = {constant_weights(s, DT_F32, dims), halves(s, dims), codes_in_blocks(s, dims, 1, 32, false)};
    Value *table = tables[between(s, 0, 2)];
    return build_matmul(s->b, rows_of(s, table), build_move_axis(s->b, table, 0, 1));
}

// Blocks that no format has: too short, or across the columns.
static Value *unfit_blocks(Sweep *s) {
    Value *w = codes_in_blocks(s, DIMS(96, 64), (int)between(s, 0, 1), 8, true);
    return build_matmul(s->b, any_input(s, DT_F32, DIMS(3, 96)), w);
}

// Counts the weights that are large enough to be a matrix.
static int matrices_of(const Program *program, DType dtype) {
    int count = 0;
    for (guint i = 0; i < program->weights->len; i++) {
        const Type *type = &((const Tensor *)program->weights->pdata[i])->type;
        count += type->rank >= 2 && type_bytes(type) >= 1024 && (!dtype || type->dtype == dtype);
    }
    return count;
}

static void sweep_narrow(int seed, Value *(*build)(Sweep *s), const char *codelet) {
    g_autoptr(Program) program = swept_program(seed, build, codelet, 1e-5);
    ck_assert_int_ge(matrices_of(program, DT_U8), 1);
}

REPEATED_TEST(gemv_widens_every_format_in_registers, 50) {
    sweep_narrow(_i, few_rows, "gemv");
}
REPEATED_TEST(gemm_unpacks_every_format, 40) {
    sweep_narrow(_i, many_rows, "gemm");
}
REPEATED_TEST(pairwise_gemm_unpacks_strips, 6) {
    sweep_narrow(_i, pairwise_rows, "pairwise_gemm");
}
REPEATED_TEST(each_matrix_of_a_batch_has_its_own_panels, 6) {
    sweep_narrow(_i, batch_of_matrices, NULL);
}
REPEATED_TEST(block_gemm_is_exact_for_rows_that_bytes_hold, 80) {
    sweep_narrow(_i, byte_rows, "block_gemm");
}
REPEATED_TEST(a_direct_convolution_unpacks_strips, 10) {
    sweep_narrow(_i, direct_convolution, "direct_conv");
}
REPEATED_TEST(winograd_unpacks_panels, 8) {
    sweep_narrow(_i, winograd_convolution, "winograd");
}
REPEATED_TEST(a_transposed_convolution_keeps_its_weights_narrow, 4) {
    sweep_narrow(_i, transposed_convolution, NULL);
}
REPEATED_TEST(a_table_of_codes_is_gathered_from_its_panels, 12) {
    sweep_narrow(_i, table_of_codes, "gather_packed");
}
REPEATED_TEST(a_table_of_halves_is_widened_after_it_is_gathered, 3) {
    g_autoptr(Program) program = swept_program(_i, table_of_halves, "gather", 0);
    ck_assert_int_eq(matrices_of(program, DT_F32), 0);
}
REPEATED_TEST(a_tied_embedding_is_stored_once, 10) {
    g_autoptr(Program) program = swept_program(_i, tied_embedding, "gather_packed", 1e-5);
    ck_assert_int_eq(matrices_of(program, DT_NONE), 1);
}
REPEATED_TEST(blocks_that_no_format_has_become_floats, 4) {
    g_autoptr(Program) program = swept_program(_i, unfit_blocks, "gemm", 1e-5);
    ck_assert_int_eq(matrices_of(program, DT_F32), 1);
}
