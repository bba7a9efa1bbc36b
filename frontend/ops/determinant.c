// Det, by Gaussian elimination with partial pivoting, unrolled: each step multiplies in one pivot and leaves a matrix
// with one row and one column fewer.
#include "frontend/ops/common.h"

// `matrices` is [batch, n, n], and `determinant` is [batch, 1, 1].
static Value *eliminate_first_column(Builder *b, Value *matrices, Value **determinant) {
    int64_t n = dim_of(matrices, 1);
    Value *best = build_argsort(b, build_unary(b, OP_ABS, build_slice_axis(b, matrices, 2, 0, 1)), 1, 1, true);
    Value *pivot_row = BUILD(b, &gather_primitive, &(GatherAttrs){0}, matrices, build_squeeze(b, best, 2));
    Value *pivot = build_slice_axis(b, pivot_row, 2, 0, 1);

    // The first row moves to where the pivot's was, and such a swap changes the sign.
    Value *is_pivot_row = build_binary(b, OP_EQUAL, build_iota(b, DT_I64, DIMS(1, n, 1), 1), best);
    Value *swapped = build_select(b, is_pivot_row, build_slice_axis(b, matrices, 1, 0, 1), matrices);
    Value *stays = build_binary_number(b, OP_EQUAL, best, 0);
    *determinant = build_mul(b, *determinant, build_select(b, stays, pivot, build_unary(b, OP_NEG, pivot)));

    // Below a zero pivot there are only zeros, so any divisor will do.
    Value *rest = build_slice_axis(b, swapped, 1, 1, n);
    Value *divisor = replaced_where(b, build_binary_number(b, OP_EQUAL, pivot, 0), pivot, 1);
    Value *factors = build_div(b, build_slice_axis(b, rest, 2, 0, 1), divisor);
    Value *multiples = build_mul(b, factors, build_slice_axis(b, pivot_row, 2, 1, n));
    return build_sub(b, build_slice_axis(b, rest, 2, 1, n), multiples);
}

static void import_det(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = build_widened(b, c->in[0]);
    int64_t n = dim_of(x, -1);
    onnx_require(c, dim_of(x, -2) == n, "the matrices must be square, but X is %s", type_text(&c->in[0]->type).text);
    require_unrollable(b, n, "rows");
    Dims batch = dims_range(dims_of(x), 0, rank_of(x) - 2);
    Value *matrices = build_reshape(b, x, DIMS(dims_product(batch), n, n));
    Value *determinant = build_broadcast(b, build_number(b, x, 1), DIMS(dims_product(batch), 1, 1));
    for (int64_t step = 0; step < n; step++)
        matrices = eliminate_first_column(b, matrices, &determinant);
    c->out[0] = build_cast(b, build_reshape(b, determinant, batch), dtype_of(c->in[0]));
}

ONNX_OPS({"Det", 11, ONNX_LATEST, "X:f2+", import_det})
