// The simplify pass: local rewrites that give the same numbers for less work. A rule's result may itself be open to
// another rule, so the sweep repeats while it finds something, a bounded number of times.
#include "passes/match.h"

#include "ir/builder.h"
#include "ir/ops/map.h"
#include "passes/passes.h"

enum { MAX_SWEEPS = 4 };

typedef struct {
    bool keep_kinks;
    bool changed;
} Sweep;

static Value *simplify_node(Builder *b, Node *node, void *data) {
    Sweep *sweep = data;
    Value *simpler =
        node->op.primitive == &map_primitive ? simplify_map(b, node, sweep->keep_kinks) : simplify_movement(b, node);
    sweep->changed |= simpler != NULL;
    return simpler;
}

static bool simplify(Graph *graph, bool keep_kinks, GError **error) {
    Sweep sweep = {keep_kinks, true};
    for (int count = 0; count < MAX_SWEEPS && sweep.changed; count++) {
        sweep.changed = false;
        if (!graph_rewrite(graph, simplify_node, &sweep, REWRITE_FOLD | REWRITE_MERGE, error))
            return false;
    }
    return true;
}

bool simplify_forward_pass(Graph *graph, const PassOptions *options, GError **error) {
    return simplify(graph, options->awaits_gradients || (options->grad && options->grad[0]), error);
}

bool simplify_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, GError **error) {
    return simplify(graph, false, error);
}
