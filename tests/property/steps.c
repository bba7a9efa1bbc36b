// The kinds of step that a random graph is made of: every primitive, and the patterns that the passes rewrite.
#include "tests/property/steps.h"

#include "ir/ops/control.h"

#include <math.h>

#define DRAW_FROM(g, array) ((array)[draw((g), 0, G_N_ELEMENTS(array) - 1)])

static int draw_axis(Generator *g, const Value *x) {
    return (int)draw(g, 0, rank_of(x) - 1);
}

// A shape that broadcasts to x's.
static Dims draw_smaller(Generator *g, const Value *x) {
    Dims dims = dims_of(x);
    if (chance(g, 0.4))
        for (int axis = 0; axis < dims.count; axis++)
            dims.at[axis] = chance(g, 0.6) ? 1 : dims.at[axis];
    return dims;
}

static Value *draw_along(Generator *g, const Value *x, int axis, double low, double high) {
    Dims line = dims_filled(rank_of(x), 1);
    line.at[axis] = chance(g, 0.85) ? dim_of(x, axis) : 1;
    return draw_constant(g, dtype_of(x), line, low, high);
}

static Value *times(Generator *g, Value *x, double factor) {
    return build_binary_number(g->b, OP_MUL, x, factor);
}

static Value *plus(Generator *g, Value *x, double number) {
    return build_binary_number(g->b, OP_ADD, x, number);
}

static Value *above_one(Generator *g, Value *x) {
    return plus(g, build_mul(g->b, x, x), 1);
}

static Value *reshape_step(Generator *g, Value *x) {
    return build_reshape(g->b, x, draw_dims(g, count_of(x), (int)draw(g, 1, 4)));
}

static Value *transpose_step(Generator *g, Value *x) {
    return build_transpose(g->b, x, draw_permutation(g, rank_of(x)));
}

static Value *slice_step(Generator *g, Value *x) {
    SliceAttrs slice = {dims_filled(rank_of(x), 0), dims_filled(rank_of(x), 1), dims_of(x)};
    for (int cuts = (int)draw(g, 1, 2); cuts > 0; cuts--) {
        int axis = draw_axis(g, x);
        int64_t size = dim_of(x, axis), step = chance(g, 0.7) ? 1 : draw(g, 2, 3), first = draw(g, 0, size / 2);
        int64_t most = ceil_div(size - first, step);
        bool flips = chance(g, 0.2);
        slice.dims.at[axis] = draw(g, ceil_div(most, 2), most);
        slice.begin.at[axis] = flips ? size - 1 - first : first;
        slice.step.at[axis] = flips ? -step : step;
    }
    return build_slice(g->b, x, &slice);
}

static Value *broadcast_step(Generator *g, Value *x) {
    int axis = (int)draw(g, 0, rank_of(x));
    return build_broadcast(g->b, build_unsqueeze(g->b, x, axis), dims_insert(g->b, dims_of(x), axis, draw(g, 2, 5)));
}

// Two parts of one buffer, apart or overlapping, each changed on its own.
static Value *halves_step(Generator *g, Value *x) {
    int axis = draw_axis(g, x);
    int64_t size = dim_of(x, axis), middle = draw(g, 1, size - 1);
    Value *front = build_unary(g->b, OP_NEG, build_slice_axis(g->b, x, axis, 0, middle));
    Value *back = build_unary(g->b, OP_RELU, build_slice_axis(g->b, x, axis, middle - draw(g, 0, 1), size));
    return build_concat(g->b, (Value *[]){back, front}, 2, axis);
}

static Value *exact_unary_step(Generator *g, Value *x) {
    static const ScalarOp ops[] = {OP_COPY, OP_NEG, OP_ABS, OP_RELU, OP_RELU};
    return build_unary(g->b, DRAW_FROM(g, ops), x);
}

static Value *unary_step(Generator *g, Value *x) {
    static const ScalarOp anywhere[] = {OP_SIN,     OP_COS,      OP_ATAN, OP_TANH,      OP_ASINH, OP_ERF,
                                        OP_SIGMOID, OP_SOFTPLUS, OP_GELU, OP_GELU_TANH, OP_SILU,  OP_HARD_SWISH};
    static const ScalarOp near_zero[] = {OP_EXP,  OP_EXPM1, OP_LOG1P, OP_TAN,  OP_ASIN,
                                         OP_ACOS, OP_SINH,  OP_COSH,  OP_ATANH};
    static const ScalarOp beyond_one[] = {OP_SQRT, OP_LOG, OP_ACOSH};
    if (chance(g, 0.6))
        return build_unary(g->b, DRAW_FROM(g, anywhere), x);
    if (chance(g, 0.6)) {
        Value *small = times(g, build_unary(g->b, OP_TANH, x), 0.6);
        return build_unary(g->b, DRAW_FROM(g, near_zero), small);
    }
    Value *large = plus(g, above_one(g, x), 1);
    return build_unary(g->b, DRAW_FROM(g, beyond_one), large);
}

static Value *binary_step(Generator *g, Value *x) {
    static const ScalarOp ops[] = {OP_ADD, OP_ADD, OP_ADD, OP_SUB, OP_MUL, OP_MUL, OP_DIV, OP_MAX, OP_MIN};
    ScalarOp op = DRAW_FROM(g, ops);
    Value *y = draw_operand(g, draw_smaller(g, x));
    if (op == OP_DIV)
        return build_div(g->b, x, above_one(g, y));
    return chance(g, 0.5) ? build_binary(g->b, op, x, y) : build_binary(g->b, op, y, x);
}

static Value *number_step(Generator *g, Value *x) {
    static const ScalarOp ops[] = {OP_ADD, OP_SUB, OP_MUL, OP_DIV, OP_MAX, OP_MIN};
    static const double numbers[] = {1, -1, 0.5, 2, 0.3, 0}, exponents[] = {1, 2, 3, 0.5, -0.5, -1, 1.5};
    if (chance(g, 0.2))
        return build_binary_number(g->b, OP_POW, plus(g, build_unary(g->b, OP_SIGMOID, x), 0.5),
                                   DRAW_FROM(g, exponents));
    ScalarOp op = DRAW_FROM(g, ops);
    double number = DRAW_FROM(g, numbers);
    return build_binary_number(g->b, op == OP_DIV && number == 0 ? OP_MUL : op, x, number);
}

static Value *clamp_step(Generator *g, Value *x) {
    double low = 0.25 * (double)draw(g, -3, 1), high = low + 0.25 * (double)draw(g, -1, 6);
    Value *lowest = build_number(g->b, x, low);
    return build_clamp(g->b, x, lowest, build_number(g->b, x, high));
}

static Value *select_step(Generator *g, Value *x) {
    static const ScalarOp comparisons[] = {OP_LESS, OP_LESS_EQUAL}, joins[] = {OP_AND, OP_OR, OP_XOR};
    Value *left = draw_exact_operand(g, draw_smaller(g, x));
    Value *condition = build_binary_number(g->b, DRAW_FROM(g, comparisons), left, 0.125);
    if (chance(g, 0.4)) {
        Value *mask = draw_constant(g, DT_BOOL, draw_smaller(g, x), 0, 1);
        condition = build_unary(g->b, OP_NOT, build_binary(g->b, DRAW_FROM(g, joins), condition, mask));
    }
    return build_select(g->b, condition, x, draw_operand(g, draw_smaller(g, x)));
}

// Out to another type and back, with some work in between.
static Value *cast_step(Generator *g, Value *x) {
    static const DType types[] = {DT_I8, DT_I16, DT_I32, DT_I64, DT_F16, DT_F64, DT_BF16, DT_BOOL};
    build_require(g->b, !g->recipe->differentiable && g->result_exact, "rounding would jump");
    DType dtype = DRAW_FROM(g, types);
    Value *y = build_cast(g->b, times(g, x, 4), dtype);
    if (dtype_kind(dtype) == KIND_SIGNED && chance(g, 0.6)) {
        Value *other = draw_constant(g, dtype, draw_smaller(g, x), -3, 4);
        y = build_binary_number(g->b, OP_MOD, build_mul(g->b, y, other), 5);
    }
    return times(g, build_cast(g->b, y, dtype_of(x)), 0.25);
}

static Value *concat_step(Generator *g, Value *x) {
    int axis = draw_axis(g, x), count = (int)draw(g, 2, 3), own = (int)draw(g, 0, count - 1);
    Value *parts[3];
    for (int i = 0; i < count; i++) {
        Dims dims = dims_of(x);
        dims.at[axis] = chance(g, 0.5) ? dims.at[axis] : draw(g, 0, 4);
        parts[i] = i == own ? x : draw_operand(g, dims);
    }
    return build_concat(g->b, parts, count, axis);
}

static Value *pad_step(Generator *g, Value *x) {
    PadAttrs pad = {dims_filled(rank_of(x), 0), dims_filled(rank_of(x), 1), dims_of(x)};
    for (int axis = 0; axis < rank_of(x); axis++)
        if (chance(g, axis < 2 ? 0.2 : 0.7)) {
            pad.begin.at[axis] = draw(g, 0, 2);
            pad.step.at[axis] = chance(g, 0.85) ? 1 : 2;
            pad.dims.at[axis] = pad.begin.at[axis] + (dim_of(x, axis) - 1) * pad.step.at[axis] + draw(g, 1, 3);
        }
    return BUILD(g->b, &pad_primitive, &pad, x, build_number(g->b, x, chance(g, 0.7) ? 0 : -0.5));
}

static Value *draw_indices(Generator *g, Dims dims, int64_t size) {
    if (chance(g, 0.5))
        return draw_constant(g, DT_I64, dims, 0, (double)size);
    Value *offsets = draw_constant(g, DT_I64, dims, 0, (double)size);
    Value *sum = build_add(g->b, draw_input(g, DT_I64, dims), offsets);
    return build_checked_indices(g->b, build_binary_number(g->b, OP_FMOD, sum, (double)size), size);
}

static Value *gather_step(Generator *g, Value *x) {
    int axis = draw_axis(g, x);
    if (chance(g, 0.6))
        return build_take(g->b, x, draw_indices(g, DIMS(draw_size(g)), dim_of(x, axis)), axis);
    Dims dims = dims_of(x);
    dims.at[axis] = draw(g, 1, 5);
    return build_take_along(g->b, x, draw_indices(g, dims, dim_of(x, axis)), axis);
}

static Value *scatter_step(Generator *g, Value *x) {
    static const ScalarOp combiners[] = {OP_COPY, OP_ADD, OP_MUL, OP_MAX, OP_MIN};
    ScalarOp combine = combiners[draw(g, 0, g->recipe->differentiable ? 1 : 4)];
    int axis = draw_axis(g, x);
    Dims dims = dims_of(x);
    dims.at[axis] = chance(g, 0.3) ? dims.at[axis] : draw(g, 1, 5);
    Value *indices = draw_indices(g, dims, dim_of(x, axis));
    return build_put_along(g->b, x, indices, draw_operand(g, dims), axis, combine);
}

static Value *reduce_step(Generator *g, Value *x) {
    static const ScalarOp ops[] = {OP_ADD, OP_ADD, OP_MAX, OP_MIN, OP_MUL};
    ScalarOp op = DRAW_FROM(g, ops);
    Dims order = draw_permutation(g, rank_of(x)), axes = dims_range(order, 0, (int)draw(g, 1, MIN(2, rank_of(x))));
    Value *operand = op == OP_MUL ? plus(g, times(g, build_unary(g->b, OP_SIN, x), 1.0 / 64), 1) : x;
    Value *result = op == OP_ADD ? build_mean(g->b, x, axes) : build_reduce(g->b, op, operand, axes);
    return chance(g, 0.5) ? result : build_sub(g->b, x, result);
}

static Value *scan_step(Generator *g, Value *x) {
    int axis = draw_axis(g, x);
    double share = 1 / (double)dim_of(x, axis);
    if (chance(g, 0.7))
        return times(g, build_scan(g->b, OP_ADD, x, axis), share);
    return build_scan(g->b, OP_MUL, plus(g, times(g, build_unary(g->b, OP_SIN, x), share / 2), 1), axis);
}

static Value *sort_step(Generator *g, Value *x) {
    int axis = draw_axis(g, x);
    int64_t count = draw(g, 1, dim_of(x, axis));
    Value *keys = draw_exact_operand(g, dims_of(x));
    return build_take_along(g->b, x, build_argsort(g->b, keys, axis, count, chance(g, 0.5)), axis);
}

static Value *draw_weights(Generator *g, Dims dims, int64_t terms) {
    double bound = 1.5 / sqrt((double)terms);
    return chance(g, 0.6) ? draw_constant(g, g->recipe->dtype, dims, -bound, bound)
                          : times(g, draw_operand(g, dims), bound);
}

// What follows a product in real models: a bias, BatchNorm, a residual, an activation.
static Value *draw_epilogue(Generator *g, Value *y, int axis) {
    if (axis == 1 && rank_of(y) >= 3 && chance(g, 0.6))
        y = build_add_bias(g->b, y, draw_operand(g, DIMS(dim_of(y, 1))));
    static const ScalarOp ops[] = {OP_ADD, OP_ADD, OP_MUL, OP_SUB, OP_DIV};
    for (int64_t count = draw(g, 0, 3); count > 0; count--) {
        Value *constant = draw_along(g, y, chance(g, 0.9) ? axis : draw_axis(g, y), 0.6, 1.4);
        y = build_binary(g->b, DRAW_FROM(g, ops), y, constant);
    }
    if (chance(g, 0.3))
        y = build_add(g->b, y, draw_operand(g, dims_of(y)));
    return chance(g, 0.4) ? build_unary(g->b, OP_RELU, y) : y;
}

static Value *matmul_step(Generator *g, Value *x) {
    build_require(g->b, rank_of(x) >= 2, "too few axes");
    Dims batch = chance(g, 0.6) ? NO_DIMS : dims_range(dims_of(x), 0, rank_of(x) - 2);
    int64_t other = draw_size(g);
    if (chance(g, 0.25))
        return build_matmul(g->b, draw_weights(g, dims_join(g->b, batch, DIMS(other, dim_of(x, -2))), dim_of(x, -2)),
                            x);
    Value *weights = draw_weights(g, dims_join(g->b, batch, DIMS(dim_of(x, -1), other)), dim_of(x, -1));
    return draw_epilogue(g, build_matmul(g->b, x, weights), rank_of(x) - 1);
}

static Value *widening_matmul_step(Generator *g, Value *x) {
    build_require(g->b, rank_of(x) >= 2 && !g->recipe->differentiable && g->result_exact, "rounding would jump");
    Value *weights = draw_constant(g, DT_I16, DIMS(dim_of(x, -1), draw_size(g)), -8, 8);
    Value *product = build_widening_matmul(g->b, build_cast(g->b, times(g, x, 8), DT_I16), weights);
    return times(g, build_cast(g->b, product, dtype_of(x)), 1.0 / 256);
}

// Every window holds at least one position of the image, unless the image is smaller than the dilation.
static Window draw_window(Generator *g, Dims image) {
    Dims ones = dims_filled(image.count, 1);
    Window window = {ones, ones, ones, ones, ones, ones};
    int64_t usual = chance(g, 0.4) ? 3 : chance(g, 0.3) ? 1 : 0;
    for (int i = 0; i < image.count; i++) {
        int64_t kernel = window.kernel.at[i] = usual ? usual : draw(g, 1, 4);
        window.strides.at[i] = chance(g, usual ? 0.85 : 0.5) ? 1 : draw(g, 2, 3);
        window.dilations.at[i] = chance(g, 0.85) || image.at[i] < 2 ? 1 : 2;
        window.pads_begin.at[i] = usual ? kernel / 2 : draw(g, 0, kernel - 1);
        window.pads_end.at[i] = usual ? kernel / 2 : draw(g, 0, kernel - 1);
        int64_t room =
            image.at[i] + window.pads_begin.at[i] + window.pads_end.at[i] - (kernel - 1) * window.dilations.at[i] - 1;
        build_require(g->b, room >= 0, "the kernel is larger than the image");
        window.size.at[i] = room / window.strides.at[i] + 1;
    }
    return window;
}

static Dims image_of(Generator *g, const Value *x) {
    build_require(g->b, rank_of(x) >= 3, "too few axes");
    return dims_range(dims_of(x), 2, rank_of(x));
}

static int64_t draw_groups(Generator *g, int64_t channels) {
    return chance(g, 0.6) ? 1 : chance(g, 0.6) || channels % 2 ? channels : 2;
}

static Value *conv_step(Generator *g, Value *x) {
    if (chance(g, 0.2))
        x = pad_step(g, x);
    ConvAttrs conv = {draw_window(g, image_of(g, x))};
    conv.groups = draw_groups(g, dim_of(x, 1));
    int64_t depth = dim_of(x, 1) / conv.groups,
            filters = conv.groups * (conv.groups > 2 ? draw(g, 1, 2) : draw_size(g));
    if (chance(g, 0.12)) {
        Value *y = draw_operand(g, dims_join(g->b, DIMS(dim_of(x, 0), filters), conv.window.size));
        conv.window.size = NO_DIMS;
        return times(g, BUILD(g->b, &conv_weight_grad_primitive, &conv, x, y), (double)filters / (double)count_of(y));
    }
    Dims dims = dims_join(g->b, DIMS(filters, depth), conv.window.kernel);
    Value *weights = draw_weights(g, dims, dims_product(dims) / filters);
    return draw_epilogue(g, BUILD(g->b, &conv_primitive, &conv, x, weights), 1);
}

// A window whose `size` is an image that gives x's size of windows.
static Window draw_transposed_window(Generator *g, const Value *x) {
    Dims windows = image_of(g, x);
    Window window = draw_window(g, dims_filled(windows.count, 16));
    for (int i = 0; i < windows.count; i++) {
        int64_t reach = (windows.at[i] - 1) * window.strides.at[i] + (window.kernel.at[i] - 1) * window.dilations.at[i];
        window.size.at[i] = reach - window.pads_begin.at[i] - window.pads_end.at[i] + draw(g, 1, window.strides.at[i]);
        build_require(g->b, window.size.at[i] > 0, "nothing is left");
    }
    return window;
}

static Value *conv_transpose_step(Generator *g, Value *x) {
    ConvAttrs conv = {draw_transposed_window(g, x)};
    conv.groups = draw_groups(g, dim_of(x, 1));
    Dims dims = dims_join(g->b, DIMS(dim_of(x, 1), conv.groups > 2 ? 1 : draw_size(g)), conv.window.kernel);
    Value *weights = draw_weights(g, dims, dims_product(conv.window.kernel) * dim_of(x, 1) / conv.groups);
    return draw_epilogue(g, BUILD(g->b, &conv_transpose_primitive, &conv, x, weights), 1);
}

static Value *pool_step(Generator *g, Value *x) {
    PoolAttrs pool = {draw(g, POOL_MAX, POOL_ARGMAX)};
    pool.window = draw_window(g, image_of(g, x));
    if (pool.kind != POOL_ARGMAX)
        return times(g, BUILD(g->b, &pool_primitive, &pool, x), pool.kind == POOL_SUM ? 0.25 : 1);
    Value *taps = BUILD(g->b, &pool_primitive, &pool, draw_exact_operand(g, dims_of(x)));
    UnpoolAttrs unpool = {pool.window};
    unpool.window.size = image_of(g, x);
    Value *y = draw_operand(g, dims_of(taps));
    Value *spread =
        chance(g, 0.6) ? BUILD(g->b, &unpool_primitive, &unpool, y, taps) : BUILD(g->b, &unpool_primitive, &unpool, y);
    return build_add(g->b, x, times(g, spread, 0.25));
}

static ResampleTable draw_table(Generator *g, int axis, int64_t size, bool weighted) {
    ResampleTable table = {axis, draw(g, ceil_div(size, 2), 2 * size), weighted ? draw(g, 1, 4) : 1};
    int32_t *indices = build_alloc(g->b, table.size * table.taps, sizeof *indices);
    double *weights = build_alloc(g->b, table.size * table.taps, sizeof *weights);
    for (int64_t i = 0; i < table.size * table.taps; i++) {
        int64_t near = i / table.taps * size / table.size + i % table.taps;
        indices[i] = (int32_t)(weighted && chance(g, 0.1) ? -1 : MIN(near, size - 1));
        weights[i] = g_rand_double(g->random) * 2 / (double)table.taps;
    }
    table.indices = indices;
    table.weights = weighted ? weights : NULL;
    return table;
}

static Value *resample_step(Generator *g, Value *x) {
    ResampleTable tables[2];
    int count = (int)draw(g, 1, MIN(2, rank_of(x)));
    int first = chance(g, 0.7) ? rank_of(x) - count : (int)draw(g, 0, rank_of(x) - count);
    bool weighted = chance(g, 0.6);
    for (int i = 0; i < count; i++)
        tables[i] = draw_table(g, first + i, dim_of(x, first + i), weighted);
    return build_resample(g->b, x, tables, count);
}

static Value *softmax_step(Generator *g, Value *x) {
    int axis = chance(g, 0.6) ? rank_of(x) - 1 : draw_axis(g, x);
    bool log = chance(g, 0.3);
    if (chance(g, 0.6))
        return build_softmax(g->b, x, axis, log);
    Value *shifted = build_sub(g->b, x, build_reduce(g->b, OP_MAX, x, DIMS(axis)));
    Value *powers = build_unary(g->b, OP_EXP, shifted);
    Value *total = build_reduce(g->b, OP_ADD, powers, DIMS(chance(g, 0.85) ? axis : draw_axis(g, x)));
    if (log)
        return build_sub(g->b, shifted, build_unary(g->b, OP_LOG, total));
    return build_div(g->b, powers, total);
}

static Value *normalize_step(Generator *g, Value *x) {
    const double epsilon = 0.25; // large, so that a flat row does not magnify rounding
    bool rms = chance(g, 0.3);
    Value *scale = chance(g, 0.7) ? draw_operand(g, DIMS(dim_of(x, -1))) : NULL;
    Value *bias = chance(g, 0.6) ? draw_operand(g, DIMS(dim_of(x, -1))) : NULL;
    if (chance(g, 0.5))
        return build_normalize(g->b, x, scale, bias, epsilon, rms);
    Dims order = draw_permutation(g, rank_of(x));
    Dims axes = chance(g, 0.6) ? DIMS(-1) : dims_range(order, 0, (int)draw(g, 1, rank_of(x)));
    Value *y = rms ? x : build_sub(g->b, x, build_mean(g->b, x, chance(g, 0.85) ? axes : DIMS(0)));
    Value *variance = build_mean(g->b, build_binary_number(g->b, OP_POW, y, 2), axes);
    y = build_div(g->b, y, build_unary(g->b, OP_SQRT, plus(g, variance, epsilon)));
    y = scale ? build_mul(g->b, scale, y) : y;
    return bias ? build_add(g->b, y, bias) : y;
}

// As exporters write it: heads are split off by a transposition, and the scores are scaled and masked.
static Value *attention_step(Generator *g, Value *x) {
    build_require(g->b, rank_of(x) >= 2, "too few axes");
    Value *queries = rank_of(x) == 4 && chance(g, 0.5) ? build_transpose(g->b, x, DIMS(0, 2, 1, 3)) : x;
    Dims dims = dims_of(queries);
    dims.at[dims.count - 2] = chance(g, 0.5) ? dims.at[dims.count - 2] : draw_size(g);
    Value *scores = build_matmul(g->b, queries, build_move_axis(g->b, draw_operand(g, dims), -1, -2));
    build_require(g->b, count_of(scores) <= 4 * g->most_elements, "too large");
    if (dim_of(x, -1) > 8 || chance(g, 0.7))
        scores = times(g, scores, 1 / sqrt((double)dim_of(queries, -1)));
    if (chance(g, 0.6))
        scores = build_add(g->b, scores, draw_operand(g, draw_smaller(g, scores)));
    dims.at[dims.count - 1] = chance(g, 0.7) ? dims.at[dims.count - 1] : draw_size(g);
    Value *weights = build_softmax(g->b, scores, rank_of(x) - 1, false);
    return build_matmul(g->b, weights, draw_operand(g, dims));
}

// Work on tensors with no elements, whose sums are zero.
static Value *empty_step(Generator *g, Value *x) {
    int axis = draw_axis(g, x);
    Value *none = build_unary(g->b, OP_EXP, build_slice_axis(g->b, x, axis, 0, 0));
    if (axis == rank_of(x) - 1 && axis > 0)
        return build_add(g->b, x, build_matmul(g->b, none, draw_operand(g, DIMS(0, dim_of(x, -1)))));
    if (chance(g, 0.5))
        return build_add(g->b, x, build_reduce(g->b, OP_ADD, none, DIMS(axis)));
    return BUILD(g->b, &concat_primitive, &(ConcatAttrs){axis}, none, x, none);
}

// GELU and SiLU in pieces, and near misses.
static Value *gate_step(Generator *g, Value *x) {
    if (chance(g, 0.3))
        return build_mul(g->b, x, build_unary(g->b, OP_SIGMOID, chance(g, 0.7) ? x : times(g, x, 1.702)));
    Value *curve = build_unary(g->b, OP_ERF, build_binary_number(g->b, OP_DIV, x, chance(g, 0.8) ? M_SQRT2 : 1.3));
    Value *product = build_mul(g->b, x, plus(g, curve, chance(g, 0.8) ? 1 : 0.9));
    return times(g, product, chance(g, 0.8) ? 0.5 : 0.4);
}

// A step or two of any kind, brought back to x's shape. Their operands come from around the body.
static Value *draw_body(Generator *g, Value *x) {
    Value *y = x;
    for (int64_t steps = draw(g, 0, 2); steps > 0; steps--) {
        g->result_exact = false;
        y = draw_kind(g)->build(g, y);
        build_require(g->b, count_of(y) > 0 && count_of(y) <= g->most_elements && rank_of(y) <= 5, "unfit");
    }
    if (dims_equal(dims_of(y), dims_of(x)) && chance(g, 0.7))
        return y;
    Value *flat = build_reshape(g->b, y, DIMS(count_of(y)));
    flat = build_pad(g->b, flat, DIMS(0), DIMS(count_of(x) - count_of(y)), NULL);
    return build_unary(g->b, OP_TANH, build_add(g->b, x, build_reshape(g->b, flat, dims_of(x))));
}

static Value *draw_truth(Generator *g) {
    return build_binary_number(g->b, OP_LESS, draw_input(g, DT_I32, NO_DIMS), 0);
}

static Value *if_step(Generator *g, Value *x) {
    build_require(g->b, !g->recipe->differentiable, "control flow has no gradient");
    Value *condition = draw_truth(g), *branches[2][2], *results[2];
    int mark = control_mark(g->b);
    for (int i = 0; i < 4; i++)
        branches[i / 2][i % 2] = draw_body(g, x);
    build_if(g->b, mark, condition, 2, branches[0], branches[1], results);
    return chance(g, 0.3) ? results[1] : build_sub(g->b, results[0], results[1]);
}

// Runs up to three times, and carries two tensors, which may trade places.
static Value *loop_step(Generator *g, Value *x) {
    build_require(g->b, !g->recipe->differentiable, "control flow has no gradient");
    Value *trips = build_binary_number(g->b, OP_MOD, draw_input(g, DT_I32, NO_DIMS), 4),
          *zero = build_number(g->b, trips, 0);
    Value *initial[] = {build_binary(g->b, OP_LESS, zero, trips), zero, x, draw_operand(g, dims_of(x))};
    Value *carried[4], *next[4], *results[4];
    int mark = control_mark(g->b);
    for (int i = 0; i < 4; i++)
        carried[i] = build_parameter(g->b, &initial[i]->type);
    next[1] = plus(g, carried[1], 1);
    next[0] = build_binary(g->b, OP_LESS, next[1], trips);
    for (int i = 2; i < 4; i++)
        next[i] = draw_body(g, chance(g, 0.7) ? carried[draw(g, 2, 3)] : build_sub(g->b, carried[2], carried[3]));
    build_loop(g->b, mark, 4, initial, carried, next, results);
    return build_sub(g->b, results[2], times(g, results[3], 0.5));
}

const StepKindRow step_kinds[] = {
    {reshape_step, 6},
    {transpose_step, 6},
    {slice_step, 6},
    {broadcast_step, 3},
    {halves_step, 3},
    {exact_unary_step, 6},
    {clamp_step, 3},
    {select_step, 3},
    {cast_step, 4},
    {concat_step, 4},
    {pad_step, 3},
    {gather_step, 3},
    {sort_step, 1},
    {unary_step, 6, true},
    {binary_step, 14, true},
    {number_step, 4, true},
    {scatter_step, 2, true},
    {reduce_step, 4, true},
    {scan_step, 1, true},
    {matmul_step, 7, true},
    {widening_matmul_step, 2, true},
    {conv_step, 12, true},
    {conv_transpose_step, 4, true},
    {pool_step, 7, true},
    {resample_step, 3, true},
    {softmax_step, 3, true},
    {normalize_step, 3, true},
    {gate_step, 2, true},
    {attention_step, 3, true},
    {empty_step, 1, true},
    {if_step, 2, true},
    {loop_step, 2, true},
    {NULL},
};
