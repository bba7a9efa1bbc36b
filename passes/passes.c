// A flat list of passes, and the loop that runs it.
#include "passes/passes.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/ops/composites.h"
#include "ir/ops/control.h"
#include "ir/ops/extreme_position.h"
#include "passes/recognise/dynamic_quantize.h"

// Constant folding: a node whose inputs are all known becomes a constant. The builder does the work, as it does
// during import; this pass is for graphs that were built with folding off.
bool fold_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, GError **error) {
    return graph_rewrite(graph, NULL, NULL, REWRITE_FOLD, error);
}

// Dead code elimination: drops the nodes that no output depends on. Inputs stay, since the caller still binds them.
bool dead_code_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, G_GNUC_UNUSED GError **error) {
    graph_remove_dead(graph);
    return true;
}

// Common subexpression elimination: of nodes with the same primitive, attributes and inputs, the first stands for all.
bool common_subexpressions_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, GError **error) {
    return graph_rewrite(graph, NULL, NULL, REWRITE_MERGE, error);
}

static bool decompose_pass(Graph *graph, const PassOptions *options, GError **error) {
    bool has_gradients = options->training || options->awaits_gradients || (options->grad && options->grad[0]);
    if (options->stores_halves && !reduce_for_largest(graph, error))
        return false;
    return !(options->stores_halves || has_gradients) || decompose_composites(graph, error);
}

const Pass passes[] = {
    {"fold", "compute what depends on constants alone", false, fold_pass},
    {"dce", "drop what no output depends on", false, dead_code_pass},
    {"cse", "merge equal nodes", false, common_subexpressions_pass},
    {"decompose", "write attention and other composites in pieces, for tiles and gradients", true, decompose_pass},
    {"simplify", "apply algebraic identities and collapse chains of views", false, simplify_forward_pass},
    {"absorb", "move padding, BatchNorm and other constant scales into products", false, absorb_pass},
    {"recognise", "find softmax, normalisations and activations written in pieces", false, recognise_pass},
    {"trim", "compute only the part of a value that a slice keeps", false, trim_pass},
    {"exactness", "keep Winograd's methods from sums that are compared, rounded or divided by", false, exactness_pass},
    {"weights", "store large weights in fewer bits, for --weights", true, weights_pass},
    {"autodiff", "add the gradients that --grad names, or a loss and an update", true, autodiff_pass},
    {"integer", "keep a quantised network in bytes, on the host", false, integer_pass},
    {"weights", "keep the bytes of weights that no integer product took", true, stored_bytes_pass},
    {"precision", "choose which values are stored in 16 bits, and which in 32", true, precision_pass},
    {"simplify", "the same again, on what the passes since have built", false, simplify_pass},
    {"streamline", "reorder resizing, activations and convolutions, on the host", false, streamline_pass},
    {"recompute", "compute activations again for the gradients, for --recompute", true, recompute_pass},
    {"attention", "make one node of scores, softmax and weighted sum, on the host", false, attention_pass},
    {"dynamic-quantize", "make one node of DynamicQuantizeLinear, on the host", false, dynamic_quantize_pass},
    {"float64", "write softmax, attention and the like in pieces if they are float64, on the host", false,
     float64_pass},
    {"layout", "choose the order of each value's axes in memory", false, layout_pass},
    {"inplace", "let nodes write over operands that are no longer needed", false, inplace_pass},
    {"schedule", "order the nodes to keep live memory low", false, schedule_pass},
    {NULL},
};

const Pass *pass_named(const char *name) {
    for (const Pass *pass = passes; pass->name; pass++)
        if (g_str_equal(pass->name, name))
            return pass;
    return NULL;
}

bool pass_options_check(const PassOptions *options, GError **error) {
    for (char **name = options->disabled; name && *name; name++) {
        const Pass *pass = pass_named(*name);
        if (!pass || pass->required) {
            g_set_error(error, TESSERA_ERROR, ERROR_USAGE, "--disable-pass %s: %s", *name,
                        pass ? "the pass changes what the model computes, so it always runs" : "there is no such pass");
            return false;
        }
    }
    return true;
}

static bool is_enabled(const Pass *pass, const PassOptions *options) {
    bool disabled = options->disabled && g_strv_contains((const char *const *)options->disabled, pass->name);
    return pass->required || (options->optimize && !disabled);
}

// A pass sees each body as a graph of its own, of which no gradient is asked. Autodiff makes new bodies.
static bool run_pass(const Pass *pass, Graph *graph, const PassOptions *options, GError **error) {
    g_autoptr(GPtrArray) bodies = graph_bodies(graph);
    PassOptions inner = *options;
    inner.awaits_gradients = options->grad && options->grad[0];
    inner.grad = NULL;
    inner.training = NULL;
    inner.notes = NULL;
    inner.feeds_later_stage = false;
    for (guint i = 0; i < bodies->len; i++)
        if (!pass->run(bodies->pdata[i], &inner, error))
            return false;
    if (!pass->run(graph, options, error))
        return false;
    if (options->verify && !graph_verify(graph, error)) {
        g_prefix_error(error, "after the %s pass: ", pass->name);
        return false;
    }
    return true;
}

bool run_passes(Graph *graph, const PassOptions *options, PassObserver observe, void *data, GError **error) {
    if (!pass_options_check(options, error) || (options->verify && !graph_verify(graph, error)))
        return false;
    for (const Pass *pass = passes; pass->name; pass++) {
        if (is_enabled(pass, options) && !run_pass(pass, graph, options, error))
            return false;
        if (observe && !observe(pass, graph, data))
            break;
    }
    return true;
}
