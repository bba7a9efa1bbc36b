// Small matchers that the rewriting passes share.
#include "passes/match.h"

#include "ir/constant.h"

#include <math.h>
#include <string.h>

enum { MAX_INSPECTED_ELEMENTS = 4096, MAX_VIEWS = 8, MAX_AFFINE_STEPS = 3 };

Value *map_operand(const Value *value, ScalarOp op, int index) {
    return value && is_map(value, op) ? value->node->inputs[index] : NULL;
}

ScalarOp elementwise_op(const Node *node) {
    if (node->op.primitive == &map_primitive)
        return ((const MapAttrs *)node->op.attrs)->op;
    return node->op.primitive == &add_bias_primitive ? OP_ADD : OP_COPY;
}

Value *unbroadcast(Value *value) {
    return value && made_by(value, &broadcast_primitive) ? value->node->inputs[0] : value;
}

bool uniform_number(const Value *value, double *number) {
    if (!value || !value->is_constant || !(dtype_kind(dtype_of(value)) & (KIND_NUMBER | KIND_BOOL)))
        return false;
    for (int depth = 0; depth < MAX_VIEWS && op_is_view(&value->node->op); depth++)
        value = value->node->inputs[0];
    const Tensor *tensor = value->node->tensor;
    if (!tensor || count_of(value) == 0 || count_of(value) > MAX_INSPECTED_ELEMENTS)
        return false;
    // All elements are equal exactly when the bytes match themselves one element on.
    int size = dtype_size(dtype_of(value));
    *number = tensor_double(tensor, 0);
    return memcmp(tensor->data, (char *)tensor->data + size, type_bytes(&tensor->type) - size) == 0;
}

bool is_number(const Value *value, double number) {
    double found;
    return uniform_number(value, &found) && found == number;
}

bool is_moderate(const Value *constant, double smallest, double largest) {
    enum { MOST_NUMBERS = 1 << 16 };
    g_autoptr(Tensor) tensor = count_of(constant) <= MOST_NUMBERS ? constant_tensor(constant, NULL) : NULL;
    for (int64_t i = 0, count = tensor ? count_of(constant) : 0; i < count; i++) {
        double magnitude = fabs(tensor_double(tensor, i));
        if (!(magnitude >= smallest && magnitude <= largest))
            return false;
    }
    return tensor != NULL;
}

Value *build_axis_vector(Builder *b, Value *value, int axis) {
    Value *source = unbroadcast(value);
    if (!source || count_of(value) == 0)
        return NULL;
    double number;
    if (dtype_is_float(dtype_of(value)) && uniform_number(source, &number))
        source = build_number(b, value, number);
    else if (count_of(source) != dim_of(source, axis))
        return NULL;
    return build_broadcast(b, build_reshape(b, source, DIMS(count_of(source))), DIMS(dim_of(value, axis)));
}

Value *build_like(Builder *b, const Node *like, const void *attrs, Value *const *inputs) {
    const char *origin = b->origin;
    b->origin = like->origin;
    Value *value = build_one(b, like->op.primitive, attrs ? attrs : like->op.attrs, like->op.input_count, inputs);
    b->origin = origin;
    value->node->exact |= like->exact;
    return build_named(value, like->display);
}

bool affine_peel(Affine *affine) {
    const Value *core = affine->core;
    if (!made_by(core, &map_primitive))
        return false;
    ScalarOp op = ((const MapAttrs *)core->node->op.attrs)->op;
    Value *const *in = core->node->inputs;
    if (op == OP_NEG) {
        *affine = (Affine){in[0], -affine->scale, affine->shift};
        return true;
    }
    if (op != OP_ADD && op != OP_SUB && op != OP_MUL && op != OP_DIV)
        return false;
    double number;
    bool number_first = !uniform_number(in[1], &number);
    if (number_first && (op == OP_DIV || !uniform_number(in[0], &number)))
        return false;
    if (op == OP_ADD || op == OP_SUB)
        affine->shift += affine->scale * (op == OP_SUB && !number_first ? -number : number);
    affine->scale *= op == OP_MUL ? number : op == OP_DIV ? 1 / number : op == OP_SUB && number_first ? -1 : 1;
    affine->core = in[number_first];
    return true;
}

Affine affine_of(Value *value) {
    Affine affine = {value, 1, 0};
    int steps = 0;
    while (steps < MAX_AFFINE_STEPS && affine_peel(&affine))
        steps++;
    return affine;
}

bool is_about(double number, double exact, DType dtype) {
    double tolerance = dtype == DT_F64 ? 1e-12 : dtype == DT_F32 ? 1e-5 : dtype == DT_F16 ? 1.5e-3 : 1e-2;
    return isfinite(exact) && fabs(number - exact) <= tolerance * fabs(exact);
}
