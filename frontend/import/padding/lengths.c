// Arithmetic on lengths. Each element of a length is a + b * slack, so its values at the two ends of the slack's range
// say all of it, and an op is applied to each end as to any constant. Ops that take a shape use the longest. Any other
// reader gets the value of the run, which is computed from the slack.
#include "frontend/import/padding/padding.h"
#include "frontend/ops/common.h"
#include "ir/constant.h"

#include <string.h>

Value *real_length(const OnnxCall *c, int64_t padded_size) {
    return build_sub(c->b, build_scalar(c->b, DT_I64, (double)padded_size), c->state->importer->slack);
}

static bool holds_lengths(DType dtype) {
    return dtype == DT_I64 || dtype == DT_I32;
}

bool set_length_output(OnnxCall *c, Value *longest, Value *shortest) {
    Builder *b = c->b;
    DType dtype = dtype_of(longest);
    if (tensor_equal(build_contents(b, longest), build_contents(b, shortest))) {
        c->out[0] = longest;
        return true;
    }
    if (!holds_lengths(dtype))
        return false;
    const Importer *importer = c->state->importer;
    Value *slopes = build_binary_number(b, OP_DIV, build_sub(b, longest, shortest), (double)importer->env->most_slack);
    c->out[0] = build_sub(b, longest, build_mul(b, slopes, build_cast(b, importer->slack, dtype)));
    set_output_padding(c, 0, (Padding){.longest = longest, .shortest = shortest});
    return true;
}

static Value *at_end(const OnnxCall *c, int input, bool longest) {
    const Padding *padding = padding_of(c, input);
    return !padding->longest ? c->in[input] : longest ? padding->longest : padding->shortest;
}

IntList ints_at_end(OnnxCall *c, int input, bool longest) {
    c->in[input] = at_end(c, input, longest);
    return input_ints(c, input);
}

AxisSet take_longest(OnnxCall *c, int input) {
    if (!padding_of(c, input)->longest)
        return 0;
    IntList least = ints_at_end(c, input, false), most = ints_at_end(c, input, true);
    onnx_require(c, most.count <= MAX_RANK, "input %d is no shape", input);
    AxisSet growing = 0;
    for (int i = 0; i < most.count; i++) {
        if (most.at[i] == least.at[i])
            continue;
        onnx_require(
            c, least.at[i] >= 0 && most.at[i] >= 0 && most.at[i] - least.at[i] == c->state->importer->env->most_slack,
            "a size does not follow the state's one for one");
        growing |= 1U << i;
    }
    return growing;
}

// Which operands of an op may be lengths, for its result to be one.
typedef enum {
    FIRST,      // it moves that one's elements, as the others say
    ALL,        // it is linear in them together
    ONE,        // it is linear in each
    UNCROSSING, // both, if each element of one stays on its side of the other's
} Linearity;

static const struct {
    const char *op;
    Linearity linearity;
} linear_ops[] = {
    {"Cast", FIRST},
    {"Expand", FIRST},
    {"Gather", FIRST},
    {"Reshape", FIRST},
    {"Slice", FIRST},
    {"Squeeze", FIRST},
    {"Transpose", FIRST},
    {"Unsqueeze", FIRST},
    {"Add", ALL},
    {"Concat", ALL},
    {"Neg", ALL},
    {"Sub", ALL},
    {"Where", ALL},
    {"Mul", ONE},
    {"Equal", UNCROSSING},
    {"Greater", UNCROSSING},
    {"GreaterOrEqual", UNCROSSING},
    {"Less", UNCROSSING},
    {"LessOrEqual", UNCROSSING},
    {"Max", UNCROSSING},
    {"Min", UNCROSSING},
};

static bool operands_cross(OnnxCall *c) {
    Builder *b = c->b;
    Value *x[] = {at_end(c, 0, false), at_end(c, 0, true)}, *y[] = {at_end(c, 1, false), at_end(c, 1, true)};
    for (int end = 0; end < 2; end++) {
        Tensor *crosses =
            build_contents(b, build_binary(b, OP_AND, below(b, x[end], y[end]), below(b, y[!end], x[!end])));
        for (int64_t i = 0; i < type_count(&crosses->type); i++)
            if (tensor_int(crosses, i))
                return true;
    }
    return false;
}

static bool is_linear(OnnxCall *c, Linearity linearity) {
    int lengths = 0;
    for (int i = 0; i < c->input_count; i++) {
        if (c->in[i] && (!at_end(c, i, true)->is_constant || count_of(c->in[i]) > EAGER_LIMIT))
            return false;
        lengths += padding_of(c, i)->longest != NULL;
    }
    switch (linearity) {
    case FIRST: return lengths == 1 && padding_of(c, 0)->longest;
    case ALL: return true;
    case ONE: return lengths == 1;
    default: return c->input_count == 2 && !operands_cross(c);
    }
}

static Value *result_at_end(const OnnxCall *c, bool longest) {
    OnnxCall end = *c;
    end.in = build_alloc(c->b, MAX(c->input_count, ONNX_OPERAND_SLOTS), sizeof(Value *));
    end.out = build_alloc(c->b, ONNX_OPERAND_SLOTS, sizeof(Value *));
    for (int i = 0; i < c->input_count; i++)
        end.in[i] = at_end(c, i, longest);
    apply_op(&end);
    return end.out[0];
}

bool import_on_lengths(OnnxCall *c) {
    for (size_t i = 0; i < G_N_ELEMENTS(linear_ops); i++) {
        if (strcmp(linear_ops[i].op, c->op->name) != 0 || !is_linear(c, linear_ops[i].linearity))
            continue;
        Value *longest = result_at_end(c, true);
        // After a cast to any other type, the ends might agree though what lies between them does not.
        return (holds_lengths(dtype_of(longest)) || linear_ops[i].linearity == UNCROSSING) &&
               set_length_output(c, longest, result_at_end(c, false));
    }
    return false;
}
