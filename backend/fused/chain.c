#include "backend/fused/chain.h"

#include <string.h>

G_STATIC_ASSERT(MAX_CHAIN_INPUTS + MAX_CHAIN_OPS < 100);

ChainAttrs chain_encode(const Chain *chain) {
    g_autoptr(GString) text = g_string_sized_new(128);
    for (int i = 0; i < chain->count; i++) {
        const ChainOp *chain_op = &chain->ops[i];
        g_string_append(g_string_append(text, i ? ";" : ""), scalar_op_name(chain_op->op));
        g_string_append(g_string_append_c(text, ' '), dtype_name(chain_op->dtype));
        for (int k = 0; k < scalar_op_arity(chain_op->op); k++) { // printf would take half of the time
            g_string_append_c(text, ' ');
            if (chain_op->operands[k] >= 10)
                g_string_append_c(text, '0' + chain_op->operands[k] / 10);
            g_string_append_c(text, '0' + chain_op->operands[k] % 10);
        }
    }
    return (ChainAttrs){g_intern_string(text->str)};
}

static bool decode_chain_op(const char *text, ChainOp *chain_op) {
    g_auto(GStrv) words = g_strsplit(text, " ", 0);
    int count = (int)g_strv_length(words), op = 0;
    while (count > 0 && scalar_op_name(op) && strcmp(scalar_op_name(op), words[0]) != 0)
        op++;
    if (!scalar_op_name(op) || count != 2 + scalar_op_arity(op))
        return false;
    *chain_op = (ChainOp){op, dtype_named(words[1])};
    for (int k = 2; k < count; k++) {
        guint64 operand;
        if (!g_ascii_string_to_unsigned(words[k], 10, 0, MAX_CHAIN_INPUTS + MAX_CHAIN_OPS, &operand, NULL))
            return false;
        chain_op->operands[k - 2] = (int)operand;
    }
    return true;
}

bool chain_decode(const ChainAttrs *attrs, Chain *chain, GError **error) {
    g_auto(GStrv) links = g_strsplit(attrs->links ? attrs->links : "", ";", 0);
    chain->count = (int)g_strv_length(links);
    if (chain->count < 1 || chain->count > MAX_CHAIN_OPS)
        return fail(error, "a chain has %d ops, expected 1 to %d", chain->count, MAX_CHAIN_OPS);
    for (int i = 0; i < chain->count; i++)
        if (!decode_chain_op(links[i], &chain->ops[i]))
            return fail(error, "link %d of a chain is malformed", i);
    return true;
}

static bool infer_chain(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    Chain chain;
    if (!chain_decode(op->attrs, &chain, error))
        return false;
    DType types[MAX_CHAIN_INPUTS + MAX_CHAIN_OPS] = {DT_NONE};
    int known = 0;
    for (; known < op->input_count; known++) {
        if (!type_same_shape(&inputs[known], &inputs[0]))
            return fail(error, "a chain's inputs differ in shape");
        types[known] = inputs[known].dtype;
    }
    for (int i = 0; i < chain.count; i++, known++) {
        const ChainOp *chain_op = &chain.ops[i];
        DType operands[MAX_ARITY];
        for (int k = 0; k < scalar_op_arity(chain_op->op); k++) {
            if (chain_op->operands[k] >= known)
                return fail(error, "link %d of a chain reads a later one", i);
            operands[k] = types[chain_op->operands[k]];
        }
        if (!scalar_op_infer(chain_op->op, operands, chain_op->dtype, &types[known], error))
            return false;
        if (types[known] != chain_op->dtype)
            return fail(error, "link %d of a chain gives %s, not %s", i, dtype_name(types[known]),
                        dtype_name(chain_op->dtype));
    }
    outputs[0] = type_make(types[known - 1], type_dims(&inputs[0]));
    return true;
}

static const Field fields[] = {FIELD(ChainAttrs, links, TEXT), {NULL}};

const Primitive chain_primitive = {"chain", sizeof(ChainAttrs), fields, 1, MAX_CHAIN_INPUTS, .infer = infer_chain};
