#include "ir/ops/linear_attention.h"

#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/control.h"
#include "ir/ops/expansion.h"

// One token's entry, as a matrix of `rows` for each head: that of the loop's round or, without a loop, the only one.
static Value *for_token(Builder *b, CountedLoop *loop, Value *x, int64_t heads, int64_t rows) {
    x = loop ? loop_row(loop, build_move_axis(b, x, 1, 0)) : x;
    return build_reshape(b, x, DIMS(dim_of(x, 0), heads, rows, count_of(x) / (dim_of(x, 0) * heads * rows)));
}

// Moves the state on, and returns the token's output.
static Value *take_token(Builder *b, CountedLoop *loop, const Op *op, Value *const *inputs, Value **state) {
    const LinearAttentionAttrs *attrs = op->attrs;
    int64_t heads = dim_of(*state, 1);
    Value *key = for_token(b, loop, inputs[LINEAR_KEYS], heads, 1);
    Value *value = for_token(b, loop, inputs[LINEAR_VALUES], heads, 1);
    if (attrs->gated)
        *state =
            build_mul(b, *state, for_token(b, loop, inputs[LINEAR_DECAYS], heads, dim_of(inputs[LINEAR_DECAYS], 3)));
    if (attrs->delta)
        value = build_mul(b, build_sub(b, value, build_matmul(b, key, *state)),
                          for_token(b, loop, inputs[op->input_count - 1], heads, 1));
    *state = build_add(b, *state, build_mul(b, build_move_axis(b, key, 2, 3), value));
    Value *queries = inputs[LINEAR_QUERIES];
    return build_matmul(b, for_token(b, loop, queries, heads, dim_of(queries, 2) / heads), *state);
}

void expand_linear_attention(Builder *b, const Op *op, Value *const *inputs, Value **outputs) {
    Dims dims = dims_of(inputs[LINEAR_QUERIES]);
    dims.at[3] = dim_of(inputs[LINEAR_VALUES], 3);
    CountedLoop *loop = dims.at[1] > 1 ? loop_begin(b, dims.at[1], false) : NULL;
    Value *first = loop ? loop_carry(loop, inputs[LINEAR_STATE]) : inputs[LINEAR_STATE], *state = first;
    Value *y = take_token(b, loop, op, inputs, &state);
    outputs[LINEAR_LAST_STATE] = state;
    if (loop) {
        loop_stack(loop, y, &y);
        loop_next(loop, first, state, &outputs[LINEAR_LAST_STATE]);
        loop_end(loop);
        y = build_move_axis(b, y, 0, 1);
    }
    outputs[LINEAR_OUTPUT] = build_reshape(b, y, dims);
}

static bool linear_attention_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const LinearAttentionAttrs *attrs = op->attrs;
    const Type *queries = &inputs[LINEAR_QUERIES], *state = &inputs[LINEAR_STATE], *decays = &inputs[LINEAR_DECAYS];
    if (op->input_count != LINEAR_DECAYS + attrs->gated + attrs->delta || op->output_count != LINEAR_RESULTS)
        return fail(error, "the operands do not suit the attributes gated and delta");
    if (queries->rank != 4 || state->rank != 4 || type_count(queries) == 0 || type_count(state) == 0 ||
        queries->dims[2] % state->dims[1] != 0)
        return fail(error, "the queries are %s and the state %s, but each head of a state takes as many queries",
                    type_text(queries).text, type_text(state).text);
    int64_t batch = state->dims[0], tokens = queries->dims[1], heads = state->dims[1], depth = state->dims[2];
    outputs[LINEAR_OUTPUT] = type_make(DT_F32, DIMS(batch, tokens, queries->dims[2], state->dims[3]));
    outputs[LINEAR_LAST_STATE] = *state;
    return expect_type(state, DT_F32, type_dims(state), "the state", error) &&
           expect_type(queries, DT_F32, DIMS(batch, tokens, queries->dims[2], depth), "the queries", error) &&
           expect_type(&inputs[LINEAR_KEYS], DT_F32, DIMS(batch, tokens, heads, depth), "the keys", error) &&
           expect_type(&inputs[LINEAR_VALUES], DT_F32, DIMS(batch, tokens, heads, state->dims[3]), "the values",
                       error) &&
           (!attrs->gated ||
            expect_type(decays, DT_F32,
                        DIMS(batch, tokens, heads, decays->rank == 4 && decays->dims[3] == 1 ? 1 : depth), "the decays",
                        error)) &&
           (!attrs->delta ||
            expect_type(&inputs[op->input_count - 1], DT_F32, DIMS(batch, tokens, heads, 1), "the rates", error));
}

static bool linear_attention_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    return evaluate_expansion(op, inputs, outputs, expand_linear_attention, error);
}

static void linear_attention_gradients(Builder *b, Node *node, Value *const *output_grads, const bool *wanted,
                                       Value **grads) {
    gradients_of_expansion(b, node, output_grads, wanted, grads, expand_linear_attention);
}

static int linear_attention_inplace(const Node *node, InplaceVariant *variants) {
    for (int i = 0; i < node->op.input_count; i++)
        if (i != LINEAR_STATE && view_root(node->inputs[i]) == view_root(node->inputs[LINEAR_STATE]))
            return 0;
    variants[0] = (InplaceVariant){"LinearAttentionInplace", LINEAR_STATE, LINEAR_LAST_STATE, INPLACE_PRIORITY};
    return 1;
}

static int linear_attention_inner_axis(G_GNUC_UNUSED const Node *node, G_GNUC_UNUSED int operand) {
    return 3;
}

static OpWork linear_attention_work(const Op *op, const View *inputs, const View *outputs) {
    double depth = (double)inputs[LINEAR_KEYS].type.dims[3], values = (double)type_count(&inputs[LINEAR_VALUES].type);
    double writes = 1 + ((const LinearAttentionAttrs *)op->attrs)->delta;
    return (OpWork){.multiply_adds = ((double)type_count(&outputs->type) + writes * values) * depth, .terms = depth};
}

const Primitive linear_attention_primitive = {
    .name = "linear_attention",
    .attrs_size = sizeof(LinearAttentionAttrs),
    .fields = (const Field[]){FIELD(LinearAttentionAttrs, gated, BOOL), FIELD(LinearAttentionAttrs, delta, BOOL), {0}},
    .min_inputs = LINEAR_DECAYS,
    .max_inputs = LINEAR_OPERANDS,
    .several_outputs = true,
    .infer = linear_attention_infer,
    .evaluate = linear_attention_evaluate,
    .gradients = linear_attention_gradients,
    .inplace = linear_attention_inplace,
    .order = ORDER_ROW_MAJOR,
    .inner_axis = linear_attention_inner_axis,
    .work = linear_attention_work,
};
