// The host's codelets for softmax, normalisation, resizing and most composites take no float64, but those for their
// pieces do.
#include "ir/ops.h"
#include "ir/ops/composites.h"
#include "ir/ops/sample.h"
#include "passes/passes.h"

enum { MOST_TAPS = 64 }; // along an axis, each of which becomes a node

static bool is_short_filter(const Node *node) {
    bool is_short = node->op.primitive == &resample_primitive && ((const ResampleAttrs *)node->op.attrs)->weighted;
    for (int i = 1; is_short && i < node->op.input_count; i++)
        is_short = dim_of(node->inputs[i], 1) >= 1 && dim_of(node->inputs[i], 1) <= MOST_TAPS;
    return is_short;
}

// An axis at a time, as a weighted sum of copies.
static Value *filter_in_pieces(Builder *b, const Node *node) {
    const ResampleAttrs *attrs = node->op.attrs;
    Value *x = node->inputs[0];
    for (int table = 0; table < attrs->axes.count; table++) {
        Value *indices = node->inputs[1 + 2 * table], *weights = node->inputs[2 + 2 * table], *sum = NULL;
        ResampleAttrs one_axis = {DIMS(attrs->axes.at[table]), DIMS(attrs->origin.at[table])};
        Dims along = dims_filled(rank_of(x), 1);
        along.at[attrs->axes.at[table]] = dim_of(indices, 0);
        for (int64_t tap = 0; tap < dim_of(indices, 1); tap++) {
            // The region maps read a table, so it must be a constant and not a view of one.
            Value *column = build_constant(b, build_contents(b, build_slice_axis(b, indices, 1, tap, tap + 1)));
            Value *term = build_mul(b, BUILD(b, &resample_primitive, &one_axis, x, column),
                                    build_reshape(b, build_slice_axis(b, weights, 1, tap, tap + 1), along));
            sum = sum ? build_add(b, sum, term) : term;
        }
        x = sum;
    }
    return x;
}

static bool is_wide_composite(const Node *node) {
    const Primitive *primitive = node->op.primitive;
    bool has_codelet = primitive == &sample_primitive;
    return ((is_composite(node) && !has_codelet) || is_short_filter(node) || primitive == &softmax_primitive ||
            primitive == &normalize_primitive) &&
           dtype_of(node->outputs) == DT_F64 && count_of(node->outputs) > 0;
}

static Value *decompose_wide(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    if (!is_wide_composite(node))
        return NULL;
    return is_short_filter(node) ? filter_in_pieces(b, node) : node->op.primitive->decompose(b, node);
}

static bool has_wide_composite(Graph *graph) {
    FOR_EACH_NODE (node, graph)
        if (is_wide_composite(node))
            return true;
    return false;
}

// Attention's pieces include a softmax, which takes a second round.
bool float64_pass(Graph *graph, const PassOptions *options, GError **error) {
    while (!options->stores_halves && has_wide_composite(graph))
        if (!graph_rewrite(graph, decompose_wide, NULL, 0, error))
            return false;
    return true;
}
