// The recognise pass finds composites that an exporter wrote out in pieces, and puts each back together, for its
// fused codelet and its stable gradient. Patterns are matched backwards from their last node. Pieces that have other
// readers stay for those readers.
#include "passes/match.h"

#include "ir/builder.h"
#include "passes/passes.h"

static Value *(*const families[])(Builder *b, Node *node) = {
    recognise_activation,
    recognise_softmax,
    recognise_normalization,
    recognise_quantized_product,
};

static Value *recognise_node(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    const Value *result = node->outputs;
    if (node->op.output_count != 1 || !dtype_is_float(dtype_of(result)) || dtype_size(dtype_of(result)) < 2 ||
        count_of(result) == 0)
        return NULL;
    Value *composite = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(families) && !composite; i++)
        composite = families[i](b, node);
    return composite;
}

bool recognise_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, GError **error) {
    return graph_rewrite(graph, recognise_node, NULL, REWRITE_FOLD | REWRITE_MERGE, error);
}
