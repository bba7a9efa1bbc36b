// Imports one node: gathers its operands, checks them, calls its op, and names the node in whatever goes wrong.
#include "frontend/import/padding/padding.h"
#include "ir/constant.h"

#include <string.h>

enum { INPUTS_SHOWN = 6 };

void importer_init(Importer *importer, const Environment *env, Graph *graph) {
    *importer = (Importer){.env = env,
                           .b = builder_new(graph),
                           .operands = graph_alloc(graph, (env->count / OPERAND_PAGE + 1) * sizeof(OnnxValue **)),
                           .memo = memo_table_new(),
                           .assumed = g_hash_table_new(NULL, NULL)};
}

void importer_clear(Importer *importer) {
    g_clear_pointer(&importer->b, builder_free);

    g_clear_pointer(&importer->memo, g_hash_table_unref);
    g_clear_pointer(&importer->assumed, g_hash_table_unref);
}

static void name_node(const Importer *importer, const ModelNode *node, GError **error) {
    g_autoptr(GString) text = g_string_new(node->op_name);
    for (int i = 0, shown = 0; i < node->input_count && shown < INPUTS_SHOWN; i++) {
        const OnnxValue *input = bound_operand(importer, node->reads[i]);
        if (!input)
            continue;
        g_string_append(text, shown++ == 0 ? " of " : ", ");
        if (input->kind == RUN_VALUE_TENSOR)
            g_string_append(text, type_text(&input->items[0]->type).text);
        else
            g_string_append(text, run_value_kind_text(input->kind));
    }
    g_prefix_error(error, "node \"%s\" (%s): ", node->name, text->str);
}

bool importer_guard(Importer *importer, void (*build)(Builder *b, void *data), void *data, GError **error) {
    importer->node = NULL;
    importer->reason = NULL;
    importer->waits = false;
    importer->unrolled = 0;
    importer->b->origin = NULL;
    if (build_guarded(importer->b, build, data, error))
        return true;
    if (importer->node)
        name_node(importer, importer->node, error);
    return false;
}

void importer_defer(Importer *importer, bool waits, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    GError *error = g_error_new_valist(TESSERA_ERROR, ERROR_DEFERRED, format, arguments);
    va_end(arguments);
    importer->reason = graph_printf(importer->b->graph, "%s", error->message);
    importer->waits = waits;
    build_throw(importer->b, error);
}

static G_NORETURN void defer_interpreted_op(OnnxCall *c) {
    importer_defer(c->state->importer, false, "is a host step, since it works on strings or its size depends on data");
}

// In a model that must be one stage, an interpreted op is folded by specialising on all that it reads. From floats to
// floats that would cut a gradient's path without a word, so there it is not.
static void import_interpreted_op(OnnxCall *c) {
    Importer *importer = c->state->importer;
    bool reads_floats = false;
    for (int i = 0; i < c->input_count; i++) {
        if (!c->in[i] || c->in[i]->is_constant)
            continue;
        reads_floats |= dtype_is_float(dtype_of(c->in[i]));
        if (!importer->request || !importer->request->one_stage || !(c->in[i] = specialised(importer, c->in[i])))
            defer_interpreted_op(c);
    }
    c->op->import(c);
    for (int i = 0; reads_floats && i < c->output_count; i++)
        if (output_wanted(c, i) && c->out[i] && dtype_is_float(dtype_of(c->out[i])))
            defer_interpreted_op(c);
}

static void bind_outputs(OnnxCall *c) {
    const ModelNode *node = c->state->node;
    for (int i = 0; i < node->output_count; i++) {
        if (node->outputs[i] == NO_SLOT)
            continue;
        onnx_require(c, c->out[i] || c->state->outputs[i], "it lists %d outputs, and the op gives no output number %d",
                     node->output_count, i);
        bind_operand(c->state->importer, node->outputs[i],
                     c->state->outputs[i] ? c->state->outputs[i] : onnx_tensor(c->b, c->out[i]));
    }
}

void apply_op(OnnxCall *c) {
    check_attribute_versions(c);
    check_signature(c);
    if (c->op->flags & ONNX_INTERPRETED) {
        import_interpreted_op(c);
    } else {
        require_contents(c);
        c->op->import(c);
    }
}

static void call_or_recall(OnnxCall *c) {
    Importer *importer = c->state->importer;
    const ModelNode *node = c->state->node;
    MemoKey key;
    bool remembers = memo_key(node, c->in, &key);
    const OnnxValue *earlier = remembers ? g_hash_table_lookup(importer->memo, &key) : NULL;
    if (earlier) {
        bind_operand(importer, node->outputs[0], earlier);
        return;
    }
    apply_op(c);
    if (importer->request && importer->request->shapes)
        check_call_of_sample(c);
    bind_outputs(c);
    if (remembers)
        g_hash_table_insert(importer->memo, memcpy(build_alloc(c->b, 1, sizeof key), &key, sizeof key),
                            (OnnxValue *)operand_of(importer, node->outputs[0]));
}

// Most nodes fit in the caller's zeroed array, which saves a large graph much memory.
static void *operand_array(Builder *b, int count, void *few) {
    return count <= ONNX_OPERAND_SLOTS ? few : build_alloc(b, count, sizeof(void *));
}

void import_node(Importer *importer, const ModelNode *node) {
    Builder *b = importer->b;
    const ModelNode *outer = importer->node;
    importer->node = node;
    b->origin = node->name;
    build_require(b, node->op, "this op is not supported");

    Value *in[ONNX_OPERAND_SLOTS] = {0}, *out[ONNX_OPERAND_SLOTS] = {0};
    const OnnxValue *inputs[ONNX_OPERAND_SLOTS] = {0}, *outputs[ONNX_OPERAND_SLOTS] = {0};
    OnnxNodeState state = {importer, node, operand_array(b, node->input_count, inputs),
                           operand_array(b, node->output_count, outputs)};
    OnnxCall call = {b,
                     node->op,
                     node->opset,
                     node->input_count,
                     node->output_count,
                     operand_array(b, node->input_count, in),
                     operand_array(b, node->output_count, out),
                     &state};
    for (int i = 0; i < node->input_count; i++) {
        state.inputs[i] = node->reads[i] == NO_SLOT ? NULL : operand_of(importer, node->reads[i]);
        call.in[i] = state.inputs[i] && state.inputs[i]->kind == RUN_VALUE_TENSOR ? state.inputs[i]->items[0] : NULL;
    }
    if (importer->slack && import_over_padding(&call))
        bind_outputs(&call);
    else
        call_or_recall(&call);

    importer->node = outer;
    b->origin = outer ? outer->name : NULL;
}

const OnnxValue *input_onnx_value(const OnnxCall *c, int input) {
    return input < c->input_count ? c->state->inputs[input] : NULL;
}

const OnnxValue *input_sequence(OnnxCall *c, int input) {
    const OnnxValue *operand = input_onnx_value(c, input);
    onnx_require(c, operand && operand->kind == RUN_VALUE_SEQUENCE, "input %d is %s, expected a sequence", input,
                 operand ? run_value_kind_text(operand->kind) : "missing");
    return operand;
}

void set_output_value(OnnxCall *c, int output, const OnnxValue *operand) {
    if (output < c->output_count)
        c->state->outputs[output] = operand;
}

bool output_wanted(const OnnxCall *c, int output) {
    return output < c->output_count && c->state->node->outputs[output] != NO_SLOT;
}

Value *onnx_random_key(OnnxCall *c) {
    Importer *importer = c->state->importer;
    g_assert(c->op->flags & ONNX_RANDOM);
    onnx_require(c, importer->stage, "a random op cannot run between stages");
    if (!importer->random) {
        importer->stage->random_input = (int)c->b->graph->inputs->len;
        importer->random = build_input(c->b, RANDOM_INPUT, &(Type){DT_U64, 1, {2}});
    }
    const ModelAttribute *seed = find_attribute(c, "seed");
    uint64_t identity[] = {c->state->node->id, importer->random_calls++, seed ? seed->proto->i : 0, 0};
    if (seed)
        memcpy(&identity[3], &seed->proto->f, sizeof seed->proto->f);
    int which = seed != NULL;
    Value *of_run = build_reshape(c->b, build_slice_axis(c->b, importer->random, 0, which, which + 1), NO_DIMS);
    Value *of_node = build_exact_scalar(c->b, DT_U64, (Scalar){.u = key_of_bytes(identity, sizeof identity).low});
    return build_binary(c->b, OP_XOR, of_run, of_node);
}

int onnx_replicas(const OnnxCall *c) {
    return MAX(c->state->importer->env->replicas, 1);
}
