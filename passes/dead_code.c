// Dead code elimination: drops the nodes that no output depends on. Inputs stay, since the caller still binds them.
#include "passes/passes.h"

bool dead_code_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, G_GNUC_UNUSED GError **error) {
    graph_remove_dead(graph);
    return true;
}
