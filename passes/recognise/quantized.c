// A product of two dequantised 8-bit tensors is a product of integers, scaled afterwards:
//
//     ((p - p0) * s) @ ((q - q0) * t) = ((p - p0) @ (q - q0)) * (s * t)
//
// provided that neither scale varies along the summed axis. The integer sum is exact, so only rounding is lost. Large
// weights have been folded by now, and the pattern is found in their lazy form.
#include "passes/match.h"

#include <math.h>

enum {
    MAX_VIEWS = 4,
    MAX_TERMS = INT32_MAX / (255 * 255), // so that no sum overflows
};

typedef struct {
    Value *integers; // i16, less the zero point
    Value *scale;    // of the same rank, before any broadcast
} Quantized;

// The result of the node that computes `value`, even if that node is now a lazy form.
static Value *unfolded(Value *value) {
    return value->node->lazy ? value->node->lazy->outputs : value;
}

// A lazy form's operands, constants or views of them, may have left the graph. This brings one back.
static Value *revived(Builder *b, Value *value) {
    if (!value->is_constant)
        return value;
    if (!made_by(value, &constant_primitive)) {
        Value *source = op_is_view(&value->node->op) ? value->node->inputs[0] : NULL;
        source = source && made_by(source, &constant_primitive) ? revived(b, source) : NULL;
        return source ? build_like(b, value->node, NULL, &source) : NULL;
    }
    Node *copy = graph_copy_node(b->graph, value->node);
    build_keep(b, copy);
    return copy->outputs->replacement ? copy->outputs->replacement : copy->outputs;
}

// The 8-bit type that `value` is cast from, or DT_NONE.
static DType byte_type(Value *value) {
    const Value *source = map_operand(unfolded(value), OP_CAST, 0);
    return source && (dtype_of(source) == DT_I8 || dtype_of(source) == DT_U8) ? dtype_of(source) : DT_NONE;
}

static bool is_zero_point(Value *value, DType dtype) {
    const Tensor *tensor = value->node->tensor;
    if (!tensor)
        return byte_type(value) == dtype;
    for (int64_t i = 0; i < count_of(value); i++) {
        double number = tensor_double(tensor, i);
        if (number != floor(number) || number < (double)dtype_lowest(dtype).i ||
            number > (double)dtype_highest(dtype).i)
            return false;
    }
    return true;
}

// Whether `value` holds integers of magnitude 255 at most.
static bool is_centred(Value *value) {
    Value *bytes = map_operand(unfolded(value), OP_SUB, 0);
    if (!bytes)
        return byte_type(value) != DT_NONE;
    return byte_type(bytes) != DT_NONE &&
           is_zero_point(unbroadcast(map_operand(unfolded(value), OP_SUB, 1)), byte_type(bytes));
}

// Views between the dequantisation and `value` are applied to the integers. Recurses at most MAX_VIEWS deep.
static bool match_quantized(Builder *b, Value *value, int depth, Quantized *found) {
    const Node *node = unfolded(value)->node;
    if (is_map(node->outputs, OP_MUL)) {
        Value *centred = is_centred(node->inputs[0]) ? revived(b, node->inputs[0]) : NULL;
        *found = (Quantized){centred ? build_cast(b, centred, DT_I16) : NULL,
                             centred ? revived(b, unbroadcast(node->inputs[1])) : NULL};
        return found->scale != NULL;
    }
    if (!op_is_view(&node->op) || depth == MAX_VIEWS || !match_quantized(b, node->inputs[0], depth + 1, found))
        return false;
    if (node->op.primitive == &transpose_primitive)
        found->scale = build_like(b, node, NULL, &found->scale);
    else if (count_of(found->scale) == 1)
        found->scale = build_reshape(b, found->scale, dims_filled(rank_of(value), 1));
    else
        return false;
    found->integers = build_like(b, node, NULL, &found->integers);
    return true;
}

Value *recognise_quantized_product(Builder *b, Node *node) {
    Quantized left, right;
    if (node->op.primitive != &matmul_primitive || dtype_of(node->outputs) != DT_F32 ||
        dim_of(node->inputs[0], -1) > MAX_TERMS || !match_quantized(b, node->inputs[0], 0, &left) ||
        !match_quantized(b, node->inputs[1], 0, &right) || dim_of(left.scale, -1) != 1 || dim_of(right.scale, -2) != 1)
        return NULL;
    Value *sums = build_like(b, node, &(MatmulAttrs){.widen = true}, (Value *[]){left.integers, right.integers});
    return build_mul(b, build_cast(b, sums, DT_F32), build_mul(b, left.scale, right.scale));
}
