#include "frontend/import/environment.h"

Environment *environment_new(OnnxModel *model, int extra_slots) {
    Environment *env = g_new(Environment, 1);
    int count = (int)model->values->len + extra_slots;
    *env = (Environment){model_ref(model), g_new0(Binding, count), count};
    for (Slot slot = 0; slot < (Slot)model->values->len; slot++)
        env->at[slot].constant = has_initializer(model_value(model, slot));
    return env;
}

void environment_free(Environment *env) {
    for (Slot slot = 0; slot < env->count; slot++)
        run_value_clear(&env->at[slot].run_value);
    g_free(env->at);
    model_unref(env->model);
    g_free(env);
}

bool node_is_constant(const Environment *env, const ModelNode *node) {
    if (!node->op || node->op->flags & ONNX_RANDOM || node->has_subgraph)
        return false;
    for (int i = 0; i < node->read_count; i++)
        if (node->reads[i] != NO_SLOT && !env->at[node->reads[i]].constant)
            return false;
    return true;
}

// One sweep is enough, because a graph is listed before those inside it.
void environment_settle(Environment *env) {
    for (guint index = 0; index < env->model->graphs->len; index++) {
        const ModelGraph *graph = g_ptr_array_index(env->model->graphs, index);
        for (int position = 0; position < (int)graph->nodes->len; position++) {
            const ModelNode *node = model_node(graph, position);
            bool constant = node_is_constant(env, node);
            for (int i = 0; i < node->output_count; i++)
                if (node->outputs[i] != NO_SLOT)
                    env->at[node->outputs[i]].constant = constant;
        }
    }
}

void environment_set(Environment *env, Slot slot, RunValue run_value, bool folded) {
    run_value_clear(&env->at[slot].run_value);
    env->at[slot].run_value = run_value;
    env->at[slot].folded = folded;
}

static void forget(Environment *env, Slot slot) {
    if (slot != NO_SLOT && !env->at[slot].constant)
        run_value_clear(&env->at[slot].run_value);
}

void environment_forget(Environment *env, const ModelGraph *graph) {
    for (int i = 0; i < (int)graph->inputs->len; i++)
        forget(env, slot_at(graph->inputs, i));
    for (int position = 0; position < (int)graph->nodes->len; position++)
        for (int i = 0; i < model_node(graph, position)->output_count; i++)
            forget(env, model_node(graph, position)->outputs[i]);
}
