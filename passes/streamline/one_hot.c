// One-hot rows times a matrix are rows of that matrix, which is how Keras and TensorFlow often write an embedding.
#include "ir/constant.h"
#include "ir/ops/dequantize.h"
#include "passes/match.h"

#include <math.h>

enum { MOST_ELEMENTS = 1 << 20 }; // of a matrix, since each specialisation reads it

static bool counts_along_last_axis(const Value *classes, int64_t depth) {
    if (!classes->is_constant || count_of(classes) != depth || rank_of(classes) == 0 || dim_of(classes, -1) != depth)
        return false;
    g_autoptr(Tensor) numbers = constant_tensor(classes, NULL);
    for (int64_t i = 0; numbers && i < depth; i++)
        if (tensor_int(numbers, i) != i)
            return false;
    return numbers != NULL;
}

// Zero times an infinity would have made every row NaN.
static bool is_finite(const Value *matrix) {
    g_autoptr(Tensor) numbers = constant_tensor(matrix, NULL);
    bool finite = numbers != NULL;
    for (int64_t i = 0, count = finite ? count_of(matrix) : 0; i < count; i++)
        finite &= isfinite(((const float *)numbers->data)[i]) != 0;
    return finite;
}

Value *streamline_one_hot_product(Builder *b, Node *matmul) {
    Value *rows = matmul->inputs[0], *matrix = matmul->inputs[1];
    Value *hot = made_by(rows, &reshape_primitive) ? rows->node->inputs[0] : rows;
    Value *match = map_operand(hot, OP_SELECT, 0), *indices = map_operand(match, OP_EQUAL, 0);
    if (!indices || dtype_of(indices) != DT_I64 || !is_number(hot->node->inputs[1], 1) ||
        !is_number(hot->node->inputs[2], 0) || !matrix->is_constant || rank_of(matrix) != 2 || rank_of(hot) == 0 ||
        dtype_of(matrix) != DT_F32 || count_of(matrix) > MOST_ELEMENTS || is_stored_narrow(matrix))
        return NULL;
    int64_t depth = dim_of(matrix, 0);
    indices = unbroadcast(indices);
    if (dim_of(hot, -1) != depth || count_of(indices) * depth != count_of(hot) || rank_of(indices) == 0 ||
        dim_of(indices, -1) != 1 || !counts_along_last_axis(unbroadcast(match->node->inputs[1]), depth) ||
        !is_finite(matrix))
        return NULL;
    return build_reshape(b, build_take(b, matrix, build_reshape(b, indices, DIMS(-1)), 0), dims_of(matmul->outputs));
}
