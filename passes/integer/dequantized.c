// Finds the bytes behind a value that was made from them by a cast, a zero point and scales.
#include "passes/integer/integer.h"

#include <math.h>

enum { MAX_STEPS = 12 };

// The result of the node that computes `value`, even if that node is now a lazy form.
static Value *unfolded(Value *value) {
    return value->node->lazy ? value->node->lazy->outputs : value;
}

// A lazy form's operands, constants or views of them, may have left the graph. This brings one back.
static Value *revived(Builder *b, Value *value) {
    if (!value->is_constant)
        return value;
    const Node *views[MAX_STEPS];
    int count = 0;
    for (; count < MAX_STEPS && op_is_view(&value->node->op); value = value->node->inputs[0])
        views[count++] = value->node;
    if (!made_by(value, &constant_primitive))
        return NULL;
    Node *copy = graph_copy_node(b->graph, value->node);
    build_keep(b, copy);
    value = copy->outputs->replacement ? copy->outputs->replacement : copy->outputs;
    while (count-- > 0)
        value = build_like(b, views[count], NULL, &value);
    return value;
}

// A map's operand before it was broadcast. One number is found even behind a slice of its broadcast.
static Value *parameter_of(Builder *b, Value *operand) {
    Value *parameter = unbroadcast(operand), *root = view_root(parameter);
    root = count_of(root) == 1 && count_of(parameter) > 1 ? revived(b, root) : NULL;
    return root ? build_reshape(b, root, dims_filled(rank_of(operand), 1)) : parameter;
}

// Zero points for `bytes` that were cast to the type of `value`, or NULL if it may hold anything else.
static Value *as_zero_point(Builder *b, Value *value, const Value *bytes) {
    DType dtype = dtype_of(bytes);
    Value *root = view_root(value), *source = map_operand(unfolded(root), OP_CAST, 0);
    if (source && dtype_of(source) == dtype) {
        bool keeps_order = root == value || count_of(value) == 1;
        source = keeps_order ? revived(b, source) : NULL;
        return source ? build_reshape(b, source, dims_of(value)) : revived(b, value);
    }
    const Tensor *tensor = value->is_constant && count_of(value) <= 1 << 16 ? build_contents(b, value) : NULL;
    for (int64_t i = 0; tensor && i < count_of(value); i++) {
        double number = tensor_double(tensor, i);
        if (number != floor(number) || number < (double)dtype_lowest(dtype).i ||
            number > (double)dtype_highest(dtype).i)
            return NULL;
    }
    return tensor ? revived(b, value) : NULL;
}

static bool take_scale(Builder *b, ScalarOp op, Value *factor, Dequantized *found) {
    factor = dtype_of(factor) == DT_F32 ? revived(b, parameter_of(b, factor)) : NULL;
    if (!factor || (op == OP_DIV && !found->scale))
        return false;
    found->scale = found->scale ? build_binary(b, op, found->scale, factor) : factor;
    return true;
}

// A parameter after a reshape of the bytes; NULL if that splits or joins an axis along which it varies.
static Value *reshaped_parameter(Builder *b, Value *parameter, const Node *reshape) {
    Dims from = dims_of(reshape->inputs[0]), to = dims_of(reshape->outputs), dims = dims_filled(to.count, 1);
    for (int i = 0; i < from.count; i++)
        for (int j = 0; j < to.count && dim_of(parameter, i) > 1; j++)
            if (from.at[i] == to.at[j] && dims_product(dims_range(from, 0, i)) == dims_product(dims_range(to, 0, j)))
                dims.at[j] = to.at[j];
    return dims_product(dims) == count_of(parameter) ? build_reshape(b, parameter, dims) : NULL;
}

static bool take_view(Builder *b, const Node *view, Dequantized *found) {
    Value **parameters[] = {&found->centred.zero_point, &found->scale};
    for (size_t i = 0; i < G_N_ELEMENTS(parameters); i++) {
        Value *parameter = *parameters[i];
        if (!parameter || view->op.primitive == &broadcast_primitive)
            continue;
        if (view->op.primitive == &transpose_primitive)
            *parameters[i] = build_like(b, view, NULL, &parameter);
        else if (count_of(parameter) == 1)
            *parameters[i] = build_reshape(b, parameter, dims_filled(rank_of(view->outputs), 1));
        else if (view->op.primitive != &reshape_primitive || !(*parameters[i] = reshaped_parameter(b, parameter, view)))
            return false;
    }
    found->centred.bytes = build_like(b, view, NULL, &found->centred.bytes);
    return true;
}

// Recurses at most MAX_STEPS deep.
static bool match_steps(Builder *b, Value *value, int depth, Dequantized *found) {
    if (depth > 0 && holds_bytes(value)) {
        *found = (Dequantized){{revived(b, value)}, .exclusive = has_one_reader(value)};
        return found->centred.bytes != NULL;
    }
    const Node *node = unfolded(value)->node;
    ScalarOp op = node->op.primitive == &map_primitive ? ((const MapAttrs *)node->op.attrs)->op : OP_COPY;
    bool is_step = op == OP_CAST || op == OP_SUB || op == OP_MUL || op == OP_DIV || op_is_view(&node->op);
    if (!is_step || (dtype_of(value) != DT_F32 && dtype_of(value) != DT_I16) || depth == MAX_STEPS ||
        !match_steps(b, node->inputs[0], depth + 1, found))
        return false;
    found->exclusive &= has_one_reader(value);
    switch (op) {
    case OP_CAST: return !found->scale;
    case OP_SUB:
        return !found->scale && !found->centred.zero_point &&
               (found->centred.zero_point = as_zero_point(b, parameter_of(b, node->inputs[1]), found->centred.bytes));
    case OP_MUL:
    case OP_DIV: return (value->is_constant || !found->scale) && take_scale(b, op, node->inputs[1], found);
    default: return take_view(b, node, found);
    }
}

bool match_dequantized(Builder *b, Value *value, Dequantized *found) {
    return count_of(value) > 0 && match_steps(b, value, 0, found);
}

Value *build_dequantized(Builder *b, const Dequantized *x, DType dtype) {
    Value *y = build_cast(b, x->centred.bytes, dtype);
    if (x->centred.zero_point)
        y = build_sub(b, y, build_cast(b, x->centred.zero_point, dtype));
    return x->scale ? build_mul(b, y, x->scale) : y;
}

bool varies_only_along(const Value *parameter, int axis) {
    return !parameter || count_of(parameter) == (axis < 0 ? 1 : dim_of(parameter, axis));
}

bool match_uniform(Builder *b, Value *value, Uniform *found) {
    Dequantized x;
    *found = (Uniform){.scale = 1};
    if (dtype_of(value) != DT_F32 || !match_dequantized(b, value, &x) ||
        (x.centred.zero_point && !uniform_number(x.centred.zero_point, &found->zero_point)) ||
        (x.scale && !uniform_number(x.scale, &found->scale)) || !(found->scale > 0 && isfinite(found->scale)))
        return false;
    found->bytes = x.centred.bytes;
    found->exclusive = x.exclusive;
    if (dtype_of(found->bytes) == DT_I8) {
        found->bytes = build_other_sign(b, found->bytes);
        found->zero_point -= INT8_MIN;
    }
    return true;
}
