// Common subexpression elimination: of nodes with the same primitive, attributes and inputs, the first stands for all.
#include "ir/rewrite.h"
#include "passes/passes.h"

bool common_subexpressions_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, GError **error) {
    return graph_rewrite(graph, NULL, NULL, REWRITE_MERGE, error);
}
