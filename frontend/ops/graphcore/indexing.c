// PopART's ops that gather, scatter, search and sort, which graph networks use. Indices that they give are i32.
#include "frontend/ops/graphcore/graphcore.h"

// Whether the first axis counts groups, each with indices of its own.
static bool is_grouped(OnnxCall *c, int axis) {
    int64_t groups = attr_int_within(c, "group_size", 1, 1, MAX_ELEMENTS);
    onnx_require(c,
                 groups == 1 || (axis > 0 && dim_of(c->in[0], 0) == groups && rank_of(c->in[1]) > 0 &&
                                 dim_of(c->in[1], 0) == groups),
                 "with a group_size of %" PRId64 ", both inputs need a first axis of that size, before `axis`", groups);
    return groups > 1;
}

// The indices, with the data's rank. A vector of them, in each group, lies along `axis`; others start at the front.
static Value *aligned_indices(OnnxCall *c, int axis) {
    int groups = is_grouped(c, axis), rank = rank_of(c->in[0]);
    Dims dims = dims_of(c->in[1]);
    onnx_require(c, dims.count <= rank, "the indices have more axes than the data");
    for (int i = groups; rank_of(c->in[1]) == groups + 1 && i < axis; i++)
        dims = dims_insert(c->b, dims, groups, 1);
    return build_reshape(c->b, c->in[1], dims_join(c->b, dims, dims_filled(rank - dims.count, 1)));
}

// Whole rows move together where the indices do not vary after `axis`.
static Value *scattered(Builder *b, Value *table, int axis, Value *indices, Value *updates, ScalarOp combine) {
    Dims covered = dims_of(updates), leading = dims_range(dims_of(indices), 0, axis + 1);
    covered.at[axis] = dim_of(table, axis);
    if (dims_equal(covered, dims_of(table)) && dims_product(leading) == count_of(indices))
        return put_slices(b, table, axis, build_reshape(b, indices, leading), updates, combine);
    return build_put_along(b, table, build_broadcast(b, indices, dims_of(updates)), updates, axis, combine);
}

// Without initial values, a position that no index names is 0, or for a product 1.
static void import_scatter_reduce(OnnxCall *c) {
    static const ScalarOp combiners[] = {OP_ADD, OP_MAX, OP_MIN, OP_MUL, OP_COPY};
    Builder *b = c->b;
    Value *updates = build_widened(b, c->in[0]), *table = build_widened(b, c->in[2]);
    int axis = attr_axis(c, "axis", -1, rank_of(updates));
    ScalarOp combine = combiners[attr_choice(c, "reduction", "sum|max|min|mul|none")];
    Value *indices = aligned_indices(c, axis);
    // Indices that are not broadcast say how much of the data is used.
    for (int i = 0; !attr_int(c, "enable_index_broadcast", 1) && i < rank_of(updates); i++)
        updates = build_slice_axis(b, updates, i, 0, MIN(dim_of(indices, i), dim_of(updates, i)));
    broadcast_named(b, indices, dims_of(updates), "the index");
    Dims dims = table ? dims_of(table) : dims_of(updates);
    onnx_require(c, dims.count == rank_of(updates), "the initial values and the data differ in rank");
    dims.at[axis] = table ? dims.at[axis] : attr_positive(c, "axis_size");
    indices = checked_positions(b, indices, dims.at[axis]);

    DType dtype = dtype_of(updates);
    Value *start = build_exact_scalar(b, dtype, scalar_op_identity(combine == OP_COPY ? OP_ADD : combine, dtype));
    Value *y = scattered(b, table ? table : build_broadcast(b, start, dims), axis, indices, updates, combine);
    if (!table && (combine == OP_MAX || combine == OP_MIN)) {
        Dims marked = dims_of(indices);
        marked.at[axis] = dims.at[axis];
        Value *marks = build_broadcast(b, build_scalar(b, DT_BOOL, 1), dims_of(indices));
        y = where_else(b, build_put_along(b, build_zeros(b, DT_BOOL, marked), indices, marks, axis, OP_COPY), y, 0);
    }
    c->out[0] = build_cast(b, y, dtype_of(c->in[0]));
}

// Each group picks along `axis` with its own indices.
static void import_grouped_gather(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    int axis = attr_axis(c, "axis", 0, rank_of(x));
    Value *indices = checked_positions(b, c->in[1], dim_of(x, axis));
    if (!is_grouped(c, axis)) {
        c->out[0] = build_take(b, x, indices, axis);
        return;
    }
    Dims before = dims_range(dims_of(x), 0, axis), after = dims_range(dims_of(x), axis + 1, rank_of(x));
    Dims each = dims_range(dims_of(indices), 1, rank_of(indices));
    Value *rows = build_reshape(b, indices, DIMS(dim_of(x, 0), 1, dims_product(each)));
    rows = build_broadcast(b, rows, DIMS(dim_of(x, 0), dims_product(dims_remove(before, 0)), dims_product(each)));
    Value *table = build_reshape(b, x, DIMS(dims_product(before), dim_of(x, axis), dims_product(after)));
    Value *picked = BUILD(b, &gather_primitive, &(GatherAttrs){0}, table, flattened(b, rows, 2));
    c->out[0] = build_reshape(b, picked, dims_join(b, dims_join(b, before, each), after));
}

// A binary search for how many boundaries each element has passed. NaN passes all.
static void import_bucketize(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *boundaries = c->in[1], *passed = build_zeros(b, DT_I64, dims_of(x));
    ScalarOp falls_short = attr_int(c, "right", 0) ? OP_LESS : OP_LESS_EQUAL;
    int64_t count = count_of(boundaries);
    for (int64_t step = count ? (int64_t)1 << (g_bit_storage(count) - 1) : 0; step > 0; step /= 2) {
        Value *tried = build_binary_number(b, OP_MIN, plus(b, passed, (double)step), (double)count);
        Value *boundary = build_take(b, boundaries, plus(b, tried, -1), 0);
        passed = build_select(b, build_binary(b, falls_short, x, boundary), passed, tried);
    }
    c->out[0] = build_cast(b, passed, DT_I32);
}

// It is always stable.
static void import_sort(OnnxCall *c) {
    Value *x = c->in[0];
    int axis = attr_axis(c, "axis", -1, rank_of(x));
    Value *order = build_argsort(c->b, x, axis, dim_of(x, axis), attr_int(c, "descending", 0));
    c->out[0] = build_take_along(c->b, x, order, axis);
    c->out[1] = build_cast(c->b, order, DT_I32);
}

// The lower of two middle elements, and its index in the flattened axes.
static void import_reduce_median(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    Dims listed = attr_given(c, "axes") ? distinct_axes(b, attr_ints(c, "axes"), rank_of(x)) : dims_iota(rank_of(x));
    Dims kept = NO_DIMS, reduced = NO_DIMS, dims = NO_DIMS;
    for (int axis = 0; axis < rank_of(x); axis++) {
        bool reduces = dims_contain(listed, axis);
        Dims *side = reduces ? &reduced : &kept;
        *side = dims_append(b, *side, axis);
        if (!reduces || attr_int(c, "keepdims", 1))
            dims = dims_append(b, dims, reduces ? 1 : dim_of(x, axis));
    }
    Value *rows = flattened(b, build_transpose(b, x, dims_join(b, kept, reduced)), kept.count);
    int64_t middle = (dim_of(rows, 1) + 1) / 2;
    onnx_require(c, middle > 0, "an empty axis has no median");
    Value *index = build_slice_axis(b, build_argsort(b, rows, 1, middle, false), 1, middle - 1, middle);
    c->out[0] = build_reshape(b, build_take_along(b, rows, index, 1), dims);
    c->out[1] = build_reshape(b, build_cast(b, index, DT_I32), dims);
}

// ---- SplineCNN (Fey et al., 2018). An edge's kernel is a B-spline over a grid of weights, at its coordinates.

enum { HIGHEST_DEGREE = 3, MOST_SPLINE_AXES = 16 };

// [..., degree + 1]: the uniform B-splines that are not zero at fractions [..., 1] of a cell, by Horner's rule.
static Value *spline_values(Builder *b, Value *fractions, int64_t degree) {
    // By degree, then by falling power, then by spline; all times the factorial of the degree.
    static const double terms[HIGHEST_DEGREE][HIGHEST_DEGREE + 1][HIGHEST_DEGREE + 1] = {
        {{-1, 1}, {1, 0}},
        {{1, -2, 1}, {-2, 2, 0}, {1, 1, 0}},
        {{-1, 3, -3, 1}, {3, -6, 3, 0}, {-3, 0, 3, 0}, {1, 4, 1, 0}},
    };
    Value *sum = NULL;
    for (int i = 0; i <= degree; i++) {
        Value *term =
            build_cast(b, float_vector(b, (FloatList){degree + 1, terms[degree - 1][i]}), dtype_of(fractions));
        sum = sum ? build_add(b, build_mul(b, sum, fractions), term) : term;
    }
    return times(b, sum, 1 / tgamma((double)degree + 1));
}

// [edges, n] and [edges, m] -> [edges, n * m], where the second runs fastest.
static Value *all_pairs(Builder *b, ScalarOp op, Value *x, Value *y) {
    return flattened(b, build_binary(b, op, build_unsqueeze(b, x, 2), build_unsqueeze(b, y, 1)), 1);
}

// For each edge, the grid points around it and their shares. The first coordinate runs fastest in both lists.
static void import_spline_basis(OnnxCall *c) {
    Builder *b = c->b;
    int64_t degree = attr_int_within(c, "degree", 0, 1, HIGHEST_DEGREE), axes = dim_of(c->in[0], 1);
    onnx_require(c, axes > 0 && axes <= MOST_SPLINE_AXES, "an edge must have 1 to %d coordinates", MOST_SPLINE_AXES);
    Value *sizes = build_cast(b, with_dims(b, c->in[1], DIMS(axes), "kernel_size"), DT_I64);
    Value *open = build_cast(b, with_dims(b, c->in[2], DIMS(axes), "is_open_spline"), DT_I64);
    Value *x = build_widened(b, c->in[0]), *shares = NULL, *points = NULL;
    x = build_mul(b, x, build_cast(b, build_sub(b, sizes, times(b, open, (double)degree)), dtype_of(x)));
    for (int64_t axis = axes - 1; axis >= 0; axis--) {
        Value *at = part_of(b, x, 1, axis, axes), *cell = build_unary(b, OP_FLOOR, at),
              *size = entry_at(b, sizes, 0, axis);
        Value *share = spline_values(b, build_sub(b, at, cell), degree);
        Value *point = build_add(b, build_cast(b, cell, DT_I64), build_iota(b, DT_I64, DIMS(degree + 1), 0));
        point = build_binary(b, OP_MOD, point, size);
        shares = shares ? all_pairs(b, OP_MUL, shares, share) : share;
        points = points ? all_pairs(b, OP_ADD, build_mul(b, points, size), point) : point;
    }
    c->out[0] = build_cast(b, shares, dtype_of(c->in[0]));
    c->out[1] = build_cast(b, points, dtype_of(c->in[1]));
}

// y[e] = sum over s of basis[e, s] * x[e] @ weight[index[e, s]]. Each edge's shares are spread over the whole grid,
// which makes it one matmul.
static void import_spline_weighting(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *weight = c->in[1], *basis = c->in[2];
    int64_t edges = dim_of(x, 0), grid = dim_of(weight, 0);
    with_dims(b, weight, DIMS(grid, dim_of(x, 1), dim_of(weight, 2)), "the weight");
    with_dims(b, basis, DIMS(edges, dim_of(basis, 1)), "the basis");
    Value *points = checked_positions(b, with_dims(b, c->in[3], dims_of(basis), "weight_index"), grid);
    Value *shares = build_put_along(b, build_zeros(b, dtype_of(x), DIMS(edges, grid)), points, basis, 1, OP_ADD);
    c->out[0] = build_matmul(b, all_pairs(b, OP_MUL, shares, x), flattened(b, weight, 2));
}

ONNX_OPS({GRAPHCORE("ScatterReduce"), "data:N1+ indices:i initial_values:N?", import_scatter_reduce},
         {GRAPHCORE("GroupedGather"), "data:a1+ indices:i", import_grouped_gather},
         {GRAPHCORE("Bucketize"), "input:N boundaries:N1=", import_bucketize, 0, ONNX_NO_GRADIENT},
         {GRAPHCORE("Sort"), "X:n1+", import_sort}, {GRAPHCORE("ReduceMedian"), "data:n", import_reduce_median},
         {GRAPHCORE("SplineBasis"), "pseudo:f2 kernel_size:i1 is_open_spline:i1", import_spline_basis},
         {GRAPHCORE("SplineWeighting"), "input:F2 weight:F3~ basis:F2 weight_index:i2", import_spline_weighting})
