#include "tests/backend/codelets/sweep.h"

#include "ir/ops/moments.h"

static Dims any_dims(Sweep *s) {
    return DIMS(between(s, 1, 3), ONE_OF(s, 1, 3, 8, 17, 64), between(s, 2, 5), ONE_OF(s, 1, 4, 9, 33, 530));
}

static Value *broadcast_input(Sweep *s, DType dtype, Dims dims) {
    for (int axis = 0; axis < dims.count; axis++)
        dims.at[axis] = between(s, 0, 2) ? dims.at[axis] : 1;
    return any_input(s, dtype, dims);
}

static Value *chain_of(Sweep *s, DType dtype) {
    Dims dims = any_dims(s);
    Value *y = any_input(s, dtype, dims);
    for (int64_t left = between(s, 1, 5); left > 0; left--) {
        Value *x = broadcast_input(s, dtype, dims);
        ScalarOp op = ONE_OF(s, OP_ADD, OP_SUB, OP_MUL, OP_MAX, OP_MIN, OP_SELECT);
        y = op == OP_SELECT ? build_select(s->b, build_binary(s->b, OP_LESS, x, y), build_unary(s->b, OP_NEG, x), y)
                            : build_binary(s->b, op, y, x);
    }
    return y;
}

static Value *chain(Sweep *s) {
    return chain_of(s, ONE_OF(s, DT_F32, DT_F32, DT_F16, DT_F64, DT_I16, DT_I32, DT_I64, DT_I8));
}

// A number, a tensor, a result of the same chain, or the running value itself.
static Value *any_term(Sweep *s, Value *x) {
    switch (between(s, 0, 4)) {
    case 0: return build_number(s->b, x, 1.7);
    case 1: return build_unary(s->b, OP_ABS, any_input(s, DT_F32, dims_of(x)));
    case 2: return x;
    default: return broadcast_input(s, DT_F32, dims_of(x));
    }
}

// Some of the ops of an affine step. A square root makes NaNs.
static Value *rescaling(Sweep *s) {
    static const ScalarOp ops[] = {OP_SUB, OP_MUL, OP_MUL, OP_ADD, OP_ADD};
    Value *x = build_unary(s->b, ONE_OF(s, OP_NEG, OP_NEG, OP_SQRT), any_input(s, DT_F32, any_dims(s)));
    for (size_t i = 0; i < G_N_ELEMENTS(ops); i++) {
        Value *operands[] = {x, any_term(s, x)};
        int64_t first = between(s, 0, 2) == 0;
        x = between(s, 0, 2) ? build_binary(s->b, ops[i], operands[first], operands[!first]) : x;
    }
    switch (between(s, 0, 2)) {
    case 0: return build_clamp(s->b, x, build_number(s->b, x, 0), build_number(s->b, x, 1));
    case 1: return build_unary(s->b, OP_RELU, x);
    default: return x;
    }
}

static Value *copy(Sweep *s) {
    Dims dims = any_dims(s);
    Value *x = build_broadcast(s->b, broadcast_input(s, ONE_OF(s, DT_F32, DT_F32, DT_U8, DT_F16, DT_I64), dims), dims);
    return build_move_axis(s->b, x, (int)between(s, 0, 3), (int)between(s, 0, 3));
}

// Planes and pixels of a few channels, which are regrouped in registers, and lines that are reversed or thinned.
static Value *regrouping(Sweep *s) {
    Dims dims = DIMS(between(s, 1, 2), ONE_OF(s, 2, 3, 4, 5, 16, 70), ONE_OF(s, 2, 3, 4, 15, 16, 33, 150));
    Value *x = any_input(s, ONE_OF(s, DT_U8, DT_F16, DT_F32, DT_I64), dims);
    int64_t step = ONE_OF(s, 1, 1, 2, -1), length = dims.at[2];
    dims.at[2] = step == 2 ? (length + 1) / 2 : length;
    SliceAttrs slice = {.begin = DIMS(0, 0, step < 0 ? length - 1 : 0), .step = DIMS(1, 1, step), .dims = dims};
    x = BUILD(s->b, &slice_primitive, &slice, x);
    return step == 1 || between(s, 0, 1) ? build_move_axis(s->b, x, 1, 2) : x;
}

static Value *joining(Sweep *s) {
    Dims dims = any_dims(s);
    Value *computed = build_unary(s->b, OP_ABS, any_input(s, DT_F32, dims));
    Value *joined =
        build_concat(s->b, (Value *[]){computed, any_input(s, DT_F32, dims), computed}, 3, (int)between(s, 0, 3));
    joined = build_unary(s->b, OP_NEG, joined);
    return build_pad(s->b, joined, DIMS(0, between(s, 0, 2), 1, 0), DIMS(between(s, 0, 1), 0, 2, 3),
                     build_number(s->b, joined, 7));
}

static Value *reduction(Sweep *s) {
    Dims dims = any_dims(s), axes = NO_DIMS;
    for (int axis = 0; axis < dims.count; axis++)
        if (axis == 2 || between(s, 0, 1))
            axes = dims_append(s->b, axes, axis);
    Value *x = build_unary(s->b, OP_NEG, any_input(s, DT_F32, dims));
    DType dtype = ONE_OF(s, DT_F32, DT_F32, DT_F64, DT_I32, DT_I64, DT_I8, DT_U8);
    if (!dtype_is_float(dtype))
        x = build_binary_number(s->b, OP_MUL, x, dtype_size(dtype) == 1 ? 100 : 1e6);
    ScalarOp op = dtype_size(dtype) == 1 ? ONE_OF(s, OP_MAX, OP_MIN) : ONE_OF(s, OP_ADD, OP_MAX, OP_MIN);
    return build_reduce(s->b, op, build_cast(s->b, x, dtype), axes);
}

static Value *short_softmax(Sweep *s) {
    Value *x = any_input(s, DT_F32, DIMS(2, ONE_OF(s, 33, 64, 150), ONE_OF(s, 1, 2, 3, 4, 21, 31)));
    return build_softmax(s->b, build_binary_number(s->b, OP_MUL, x, ONE_OF(s, 1, 200)), 2, between(s, 0, 1));
}

static Value *narrow_softmax(Sweep *s) {
    Value *x = any_input(s, DT_F32, DIMS(2, ONE_OF(s, 1, 15, 16, 37), ONE_OF(s, 32, 49, 64, 255, 256, 257)));
    return build_softmax(s->b, build_binary_number(s->b, OP_MUL, x, ONE_OF(s, 1, 200)), 2, false);
}

static Value *softmax(Sweep *s) {
    Dims dims = between(s, 0, 3) ? any_dims(s) : DIMS(1, 2, 1, 2100);
    Value *x = build_binary_number(s->b, OP_MUL, any_input(s, DT_F32, dims), ONE_OF(s, 1, 200));
    return build_softmax(s->b, x, (int)ONE_OF(s, 1, 3), between(s, 0, 1));
}

static Value *normalization(Sweep *s) {
    int64_t width = ONE_OF(s, 2, 7, 32, 77, 2100);
    DType dtype = DT_F32;
    Value *scale = between(s, 0, 2) ? any_weights(s, dtype, DIMS(width)) : NULL;
    Value *bias = scale && between(s, 0, 1) ? any_weights(s, dtype, DIMS(width)) : NULL;
    return build_normalize(s->b, any_input(s, dtype, DIMS(3, between(s, 1, 9), width)), scale, bias, 1e-2,
                           between(s, 0, 1));
}

// About a mean that is far larger than the spread.
static Value *moments(Sweep *s) {
    Dims dims = DIMS(2, ONE_OF(s, 1, 9, 32, 64, 111), between(s, 1, 3), ONE_OF(s, 1, 30, 64, 200));
    Value *x = build_binary_number(s->b, OP_ADD, any_input(s, DT_F32, dims), 1000), *results[MOMENTS_OUTPUTS];
    build_op(s->b, &(Op){&moments_primitive, NULL, 1, MOMENTS_OUTPUTS}, &x, results);
    return results[between(s, 0, 1)];
}

static Value *resampling(Sweep *s) {
    Dims dims = DIMS(2, ONE_OF(s, 1, 5, 16, 37), between(s, 2, 9), between(s, 2, 9));
    bool weighted = between(s, 0, 2);
    ResampleTable tables[2];
    int count = (int)between(s, 1, 2);
    for (int i = 0; i < count; i++) {
        int64_t size = between(s, 1, 12), taps = weighted ? between(s, 1, 4) : 1;
        int32_t *indices = build_alloc(s->b, size * taps, sizeof *indices);
        double *weights = build_alloc(s->b, size * taps, sizeof *weights);
        for (int64_t k = 0; k < size * taps; k++) {
            indices[k] = (int32_t)between(s, -1, (int)dims.at[2 + i] - 1);
            weights[k] = g_rand_double(s->random);
        }
        tables[i] = (ResampleTable){2 + i, size, taps, indices, weighted ? weights : NULL};
    }
    DType dtype = weighted ? DT_F32 : ONE_OF(s, DT_F32, DT_U8);
    Value *x = any_input(s, dtype, DIMS(dims.at[0], dims.at[2], dims.at[3], dims.at[1]));
    return build_resample(s->b, build_move_axis(s->b, x, 3, 1), tables, count);
}

// Planes, or a few channels, whose tables hold runs of consecutive indices between jumps.
static Value *resampling_along_lines(Sweep *s) {
    bool weighted = between(s, 0, 1);
    int64_t lengths[] = {between(s, 2, 5), ONE_OF(s, 1, 7, 40, 300)}, channels = between(s, 1, 4);
    int jumps_in = (int)ONE_OF(s, 1, 10, 200), lowest = (int)between(s, -1, 0);
    ResampleTable tables[2];
    for (int i = 0; i < 2; i++) {
        int64_t size = i ? ONE_OF(s, 1, 9, 32, 350) : between(s, 1, 30), taps = weighted ? between(s, 1, 4) : 1;
        int32_t *indices = build_alloc(s->b, size * taps, sizeof *indices);
        double *weights = build_alloc(s->b, size * taps, sizeof *weights);
        for (int64_t k = 0; k < size * taps; k++) {
            bool runs_on = k > 0 && indices[k - 1] + 1 < lengths[i] && between(s, 1, jumps_in) > 1;
            indices[k] = runs_on ? indices[k - 1] + 1 : (int32_t)between(s, lowest, (int)lengths[i] - 1);
            weights[k] = g_rand_double(s->random);
        }
        tables[i] = (ResampleTable){1 + i, size, taps, indices, weighted ? weights : NULL};
    }
    DType dtype = weighted ? DT_F32 : ONE_OF(s, DT_F32, DT_U8, DT_I16, DT_I64);
    return build_resample(s->b, any_input(s, dtype, DIMS(3, lengths[0], lengths[1], channels)), tables, 2);
}

// Random indices lie in [-4, 4), so some fall outside the table.
static Value *indexing(Sweep *s) {
    int64_t batch = between(s, 1, 3), count = between(s, 1, 20), width = ONE_OF(s, 1, 2, 3, 40, 3000),
            origin = between(s, -2, 1);
    Value *table = any_input(s, DT_F32, DIMS(batch, 5, width)), *indices = any_input(s, DT_I64, DIMS(batch, count));
    if (between(s, 0, 1))
        return BUILD(s->b, &gather_primitive, &(GatherAttrs){origin}, table, indices);
    ScatterAttrs attrs = {ONE_OF(s, OP_COPY, OP_ADD, OP_MUL, OP_MAX, OP_MIN), origin};
    return BUILD(s->b, &scatter_primitive, &attrs, build_unary(s->b, OP_NEG, table), indices,
                 any_input(s, DT_F32, DIMS(batch, count, width)));
}

static Value *along_lines(Sweep *s) {
    DType dtype = ONE_OF(s, DT_F32, DT_I32, DT_I64);
    Value *x = any_input(s, dtype, any_dims(s));
    int axis = (int)between(s, 0, 3);
    if (dtype == DT_F32 && between(s, 0, 2)) {
        // Rounding makes ties and both zeros, and the logarithm NaNs.
        x = build_unary(s->b, ONE_OF(s, OP_COPY, OP_ROUND, OP_LOG), x);
        return build_argsort(s->b, x, axis, between(s, 1, (int)dim_of(x, axis)), between(s, 0, 1));
    }
    return dtype == DT_F32 || between(s, 0, 1) ? build_scan(s->b, OP_ADD, x, axis)
                                               : build_reduce(s->b, ONE_OF(s, OP_ADD, OP_MAX, OP_MIN), x, DIMS(axis));
}

static Value *sorting(Sweep *s) {
    DType dtype = ONE_OF(s, DT_F64, DT_I32, DT_I64, DT_I8, DT_U8);
    Value *x = any_input(s, dtype, any_dims(s));
    x = dtype == DT_F64 ? build_unary(s->b, ONE_OF(s, OP_COPY, OP_ROUND, OP_LOG), x)
                        : build_binary_number(s->b, OP_MUL, x,
                                              dtype == DT_I64   ? 2e18
                                              : dtype == DT_I32 ? 5e8
                                                                : 31);
    int axis = (int)between(s, 0, 3);
    return build_argsort(s->b, x, axis, between(s, 1, (int)dim_of(x, axis)), between(s, 0, 1));
}

// Rounding makes ties, and a logarithm NaNs and minus infinity.
static Value *first_maximum(Sweep *s) {
    int axis = (int)between(s, 1, 2);
    Dims dims = DIMS(between(s, 1, 2), ONE_OF(s, 8, 9, 64, 150), ONE_OF(s, 8, 9, 64, 150));
    dims.at[axis] = ONE_OF(s, 1, 2, 21, 65, 256, 700);
    Value *x = build_binary_number(s->b, OP_MUL, any_input(s, DT_F32, dims), ONE_OF(s, 1, 100));
    x = build_unary(s->b, OP_ROUND, x);
    x = between(s, 0, 2) ? x : build_unary(s->b, OP_LOG, build_binary_number(s->b, OP_ADD, x, ONE_OF(s, 0, 1, 99)));
    return build_argsort(s->b, x, axis, 1, true);
}

static Value *folding(Sweep *s) {
    DType dtype = ONE_OF(s, DT_F64, DT_F64, DT_F32, DT_I32, DT_I64);
    ScalarOp op = dtype == DT_F64 || dtype == DT_I64 ? ONE_OF(s, OP_ADD, OP_MUL, OP_MAX, OP_MIN) : OP_MUL;
    Value *x = any_input(s, dtype, DIMS(between(s, 2, 3), 70, between(s, 1, 3), between(s, 2, 4)));
    if (dtype == DT_F64 && between(s, 0, 3) == 0)
        x = build_unary(s->b, OP_LOG, x); // for its NaNs
    int axis = (int)between(s, 0, 3);
    if (between(s, 0, 1))
        return build_reduce(s->b, op, build_unary(s->b, OP_NEG, x), DIMS(0, 1, 2, 3));
    return (op == OP_ADD || op == OP_MUL) && between(s, 0, 1) ? build_scan(s->b, op, x, axis)
                                                              : build_reduce(s->b, op, x, DIMS(axis));
}

// These ops round as the reference does, so the results are equal.
REPEATED_TEST(chains, 80) {
    sweep(_i, chain, "chain", 0);
}
REPEATED_TEST(scales_shifts_and_clamps, 100) {
    sweep(_i, rescaling, "chain", 0);
}
REPEATED_TEST(copies, 60) {
    sweep(_i, copy, "copy", 0);
}
REPEATED_TEST(regroupings, 150) {
    sweep(_i, regrouping, "copy", 0);
}
REPEATED_TEST(concat_and_pad, 20) {
    sweep(_i, joining, "copy", 0);
}
REPEATED_TEST(reductions, 150) {
    sweep(_i, reduction, "reduce", 1e-5);
}
REPEATED_TEST(softmaxes, 25) {
    sweep(_i, softmax, "softmax", 1e-6);
}
REPEATED_TEST(softmaxes_of_short_rows, 25) {
    sweep(_i, short_softmax, "softmax", 1e-6);
    sweep(_i, narrow_softmax, "softmax", 1e-6);
}
REPEATED_TEST(normalizations, 25) {
    sweep(_i, normalization, "normalize", 2e-6);
}
REPEATED_TEST(means_and_variances, 25) {
    sweep(_i, moments, "moments", 2e-6);
}
REPEATED_TEST(resamplings, 30) {
    sweep(_i, resampling, "resample", 1e-6);
}
REPEATED_TEST(resamplings_along_lines, 100) {
    sweep(_i, resampling_along_lines, "resample", 2e-6);
}
REPEATED_TEST(gathers_and_scatters, 150) {
    sweep(_i, indexing, NULL, 1e-6);
}
REPEATED_TEST(scans_sorts_and_integer_reductions, 90) {
    sweep(_i, along_lines, NULL, 1e-6);
}
REPEATED_TEST(products_and_float64_folds, 80) {
    sweep(_i, folding, NULL, 1e-6);
}
REPEATED_TEST(first_maxima, 80) {
    sweep(_i, first_maximum, "first_maximum", 0);
}
REPEATED_TEST(sorts_of_float64_and_integers, 40) {
    sweep(_i, sorting, "sort", 0);
}
