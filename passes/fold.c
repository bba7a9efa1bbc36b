// Constant folding: a node whose inputs are all known becomes a constant. The builder does the work, as it does
// during import; this pass is for graphs that were built with folding off.
#include "ir/rewrite.h"
#include "passes/passes.h"

bool fold_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, GError **error) {
    return graph_rewrite(graph, NULL, NULL, REWRITE_FOLD, error);
}
