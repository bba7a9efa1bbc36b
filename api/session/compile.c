// The driver. A model becomes a graph (frontend/), the passes rewrite that graph (passes/passes.c lists them), and the
// device's target lowers it to a program (backend/).
#include "api/session/compile.h"

// A training step's first output is its loss, and --grad adds a gradient for each name.
static int count_backward_outputs(const Compilation *c) {
    const PassOptions *passes = &c->options.passes;
    if (passes->training)
        return c->options.lowering.training ? (int)c->graph->outputs->len - 1 : 0;
    return passes->grad ? (int)g_strv_length(passes->grad) : 0;
}

bool compile_lower(Compilation *c, GError **error) {
    c->options.lowering.pool = c->pool;
    Shortfall shortfall = {0};
    LowerOptions options = c->options.lowering;
    options.shortfall = &shortfall;
    options.annotations = c->options.passes.annotations;
    options.backward_outputs = count_backward_outputs(c);
    g_mutex_lock(&c->weights->lock);
    c->program = lower(c->graph, &c->options.device, &options, c->weights->store, error);
    g_mutex_unlock(&c->weights->lock);
    if (c->options.lowering.shortfall)
        *c->options.lowering.shortfall = shortfall;
    if (!c->program && shortfall.no_room && error)
        add_remedies(&c->options, c->graph, &shortfall, error);
    // Weights from a file are not trusted to be of the types that their keys promise.
    if (c->program && weight_store_has_adopted(c->weights->store) && !program_verify(c->program, error))
        g_clear_pointer(&c->program, program_unref);
    if (c->program)
        c->program->traps_overflow = c->options.passes.stores_halves && !c->options.passes.training;
    return c->program != NULL;
}

bool compile_model(Compilation *c, GError **error) {
    static const Pass import = {"import", "read the model", true};
    if (!c->import(c, error))
        return false;
    if (!c->graph || (c->observe && !c->observe(&import, c->graph, c->observer_data)))
        return true;
    if (!run_passes(c->graph, &c->options.passes, c->observe, c->observer_data, error))
        return false;
    return !c->weights || c->graph->outputs->len == 0 || compile_lower(c, error);
}

SharedWeights *shared_weights_new(void) {
    SharedWeights *weights = g_atomic_rc_box_new0(SharedWeights);
    weights->store = weight_store_new();
    g_mutex_init(&weights->lock);
    return weights;
}

static void shared_weights_clear(void *data) {
    SharedWeights *weights = data;
    weight_store_free(weights->store);
    g_mutex_clear(&weights->lock);
}

void shared_weights_unref(SharedWeights *weights) {
    g_atomic_rc_box_release_full(weights, shared_weights_clear);
}
