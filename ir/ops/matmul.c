// The matrix product, and the builder that gives it NumPy's broadcasting.
#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/views.h"
#include "ir/ops/walk.h"

static Dims batch_dims(const Type *type) {
    return dims_range(type_dims(type), 0, type->rank - 2);
}

static bool matmul_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Type *x = &inputs[0], *y = &inputs[1];
    outputs[0] = *x;
    if (!expect_factors(x, y, ((const MatmulAttrs *)op->attrs)->widen, &outputs[0].dtype, error) ||
        !expect_rank(x, 2, MAX_RANK, "the first operand", error) ||
        !expect_rank(y, x->rank, x->rank, "the second operand", error))
        return false;
    int last = x->rank - 1;
    outputs[0].dims[last] = y->dims[last];
    return (dims_equal(batch_dims(x), batch_dims(y)) && x->dims[last] == y->dims[last - 1]) ||
           fail(error, "cannot multiply %s by %s: the batch and inner dimensions must match", type_text(x).text,
                type_text(y).text);
}

// `count` columns of one row of the product. `inner` steps through x and y together, and y is its matrix's first row.
// Either order of the loops adds the same terms in the same order; the one that reads y's memory in sequence is used.
static void multiply_row(const char *x, Row y, Axis inner, int64_t count, Scalar *sums) {
    if (ABS(inner.step[1]) < ABS(y.step)) {
        const Walk once = {0};
        for (int64_t column = 0; column < count; column++)
            sums[column] = walk_dot(&once, inner, y.dtype, x, row_from(y, column).data);
        return;
    }
    memset(sums, 0, count * sizeof(Scalar));
    for (int64_t k = 0; k < inner.count; k++)
        row_add_scaled((Row){y.dtype, y.data + k * inner.step[1], y.step}, count,
                       scalar_load(y.dtype, x + k * inner.step[0]), sums);
}

static bool matmul_evaluate(G_GNUC_UNUSED const Op *op, const View *inputs, const View *outputs,
                            G_GNUC_UNUSED GError **error) {
    const View *x = &inputs[0], *y = &inputs[1], *z = &outputs[0];
    int last = z->type.rank - 1;
    if (x->type.dims[last] == 0) {
        view_fill(z, NULL);
        return true;
    }
    Dims xs = view_steps(x), ys = view_steps(y), zs = view_steps(z);
    Walk rows = {0};
    for (int axis = 0; axis < last; axis++)
        walk_add(&rows, (Axis){z->type.dims[axis], {xs.at[axis], axis < last - 1 ? ys.at[axis] : 0, zs.at[axis]}});
    Axis inner = {x->type.dims[last], {xs.at[last], ys.at[last - 1]}};
    for (int64_t first = 0; first < z->type.dims[last]; first += CHUNK) {
        int64_t count = MIN(z->type.dims[last] - first, CHUNK);
        for (Cursor at = walk_start(&rows); at.more; walk_next(&rows, &at)) {
            Scalar sums[CHUNK];
            Row columns = {y->type.dtype, y->data + at.offset[1], ys.at[last]};
            multiply_row(x->data + at.offset[0], row_from(columns, first), inner, count, sums);
            row_store(row_from((Row){z->type.dtype, z->data + at.offset[2], zs.at[last]}, first), count, sums);
        }
    }
    return true;
}

// The axis on which an operand is summed over, and the output has the other operand's dimension.
static Dims summed_axis(const Node *node, int input) {
    return DIMS(rank_of(node->inputs[0]) - 1 - input);
}

static Box matmul_reads(const Node *node, int input, const Box *output) {
    return box_across(whole_input(node, input), output, summed_axis(node, input));
}

static Box matmul_affects(const Node *node, int input, const Box *region) {
    return box_across(whole_output(node), region, summed_axis(node, input));
}

static Value *swapped(Builder *b, Value *x) {
    return build_move_axis(b, x, -1, -2);
}

static bool is_stored_swapped(const Value *x) {
    if (!made_by(x, &transpose_primitive))
        return false;
    return ((const TransposeAttrs *)x->node->op.attrs)->permutation.at[rank_of(x) - 2] == rank_of(x) - 1;
}

static Value *matmul_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    Value *g = output_grads[0], *other = swapped(b, node->inputs[1 - input]);
    Value *left = input == 0 ? g : other, *right = input == 0 ? other : g;
    // (L R) = (R' L')', and that last transposition cancels the operand's own, so the gradient is written in place.
    if (is_stored_swapped(node->inputs[input]))
        return swapped(b, BUILD(b, &matmul_primitive, node->op.attrs, swapped(b, right), swapped(b, left)));
    return BUILD(b, &matmul_primitive, node->op.attrs, left, right);
}

static Terms matmul_terms(const Node *node) {
    int last = rank_of(node->outputs) - 1;
    return (Terms){.count = dim_of(node->inputs[0], last), .combine = OP_ADD, .axes = {last, last - 1}};
}

static OpWork matmul_work(G_GNUC_UNUSED const Op *op, const View *inputs, const View *outputs) {
    double depth = (double)inputs[0].type.dims[outputs->type.rank - 1];
    return (OpWork){.multiply_adds = (double)type_count(&outputs->type) * depth, .terms = depth};
}

const Primitive matmul_primitive = {
    .name = "matmul",
    .attrs_size = sizeof(MatmulAttrs),
    .fields = (const Field[]){FIELD(MatmulAttrs, widen, BOOL), {0}},
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = matmul_infer,
    .evaluate = matmul_evaluate,
    .gradient = matmul_gradient,
    .reads = matmul_reads,
    .affects = matmul_affects,
    .order = ORDER_MATRICES,
    .terms = matmul_terms,
    .work = matmul_work,
};

static Value *multiply_matrices(Builder *b, MatmulAttrs matmul, Value *x, Value *y) {
    int64_t rows = dim_of(x, -2), inner = dim_of(x, -1), columns = dim_of(y, -1);
    Dims batch = broadcast_dims(b, batch_dims(&x->type), batch_dims(&y->type));
    if (dims_product(batch_dims(&y->type)) == 1) {
        x = build_reshape(b, x, DIMS(dims_product(batch) * rows, inner));
        y = build_reshape(b, y, DIMS(inner, columns));
    } else {
        x = build_broadcast(b, x, dims_join(b, batch, DIMS(rows, inner)));
        y = build_broadcast(b, y, dims_join(b, batch, DIMS(inner, columns)));
    }
    return build_reshape(b, BUILD(b, &matmul_primitive, &matmul, x, y), dims_join(b, batch, DIMS(rows, columns)));
}

static Value *multiply(Builder *b, MatmulAttrs matmul, Value *x, Value *y) {
    bool x_is_vector = rank_of(x) == 1, y_is_vector = rank_of(y) == 1;
    build_require(b, rank_of(x) > 0 && rank_of(y) > 0 && dim_of(x, -1) == dim_of(y, y_is_vector ? -1 : -2),
                  "cannot multiply %s by %s: the inner dimensions must match", type_text(&x->type).text,
                  type_text(&y->type).text);
    Value *z = multiply_matrices(b, matmul, x_is_vector ? build_unsqueeze(b, x, 0) : x,
                                 y_is_vector ? build_unsqueeze(b, y, 1) : y);
    if (x_is_vector)
        z = build_squeeze(b, z, -2);
    return y_is_vector ? build_squeeze(b, z, -1) : z;
}

Value *build_matmul(Builder *b, Value *x, Value *y) {
    return multiply(b, (MatmulAttrs){.widen = false}, x, y);
}

Value *build_widening_matmul(Builder *b, Value *x, Value *y) {
    return multiply(b, (MatmulAttrs){.widen = true}, x, y);
}
