// The trim pass computes only the part of a value that is read. A classifier that keeps one token of its last layer,
// or a decoder that wants the last position's scores, then does that layer's products for one row.
//
// Going backwards from each slice, the primitives' region maps say what every node must give. Going forwards, a node
// that is needed in part is built again as that smaller problem, and the old one dies unread.
#include "ir/builder.h"
#include "passes/match.h"
#include "passes/passes.h"

#include <string.h>

// The graph is rebuilt only to save at least one in so many of the elements that it computes.
enum { WORTHWHILE = 500 };

typedef struct {
    bool whole;  // a reader needs all of it
    Box *region; // otherwise a box around what its readers need, once there is one
    Value *part; // that region, as it has been built again
} Need;

typedef struct {
    Graph *graph;
    Need *needs; // by id, for the values that were there at the start
    int count;
    int64_t computed, saved; // elements
} Trimming;

static void need_region(Trimming *n, const Value *value, const Box *region) {
    Need *need = &n->needs[value->id];
    if (!need->region)
        need->region = memcpy(graph_alloc(n->graph, sizeof(Box)), region, sizeof(Box));
    for (int axis = 0; axis < region->rank; axis++) {
        need->region->begin[axis] = MIN(need->region->begin[axis], region->begin[axis]);
        need->region->end[axis] = MAX(need->region->end[axis], region->end[axis]);
    }
}

static void round_to_grain(const Node *node, Box *region) {
    Dims grain = node_grain(node);
    for (int axis = 0; axis < region->rank; axis++) {
        region->begin[axis] -= region->begin[axis] % grain.at[axis];
        region->end[axis] = MIN(round_up(region->end[axis], grain.at[axis]), dim_of(node->outputs, axis));
    }
}

// Windows stay whole, since a part of one has pads that their fast codelets do not take. A small saving is not worth
// the loss of operands that were dense.
static bool is_worth_trimming(const Node *node, const Box *region) {
    if (op_is_view(&node->op))
        return box_count(region) < count_of(node->outputs);
    if (node->op.primitive->localize || 2 * box_count(region) > count_of(node->outputs))
        return false;
    for (int i = 0; i < node->op.input_count; i++) {
        Box read = node_reads(node, i, region);
        if (box_is_empty(&read))
            return false;
    }
    return true;
}

// Leaves the node's output a region only if the node is to be trimmed to it.
static const Box *choose_region(Trimming *n, const Node *node) {
    Need *need = &n->needs[node->outputs->id];
    if (need->whole || node->outputs->is_constant || node->op.input_count == 0 || node->op.output_count > 1)
        need->region = NULL;
    if (need->region)
        round_to_grain(node, need->region);
    if (need->region && !is_worth_trimming(node, need->region))
        need->region = NULL;
    if (node->op.input_count > 0 && !op_is_view(&node->op)) {
        n->computed += count_of(node->outputs);
        n->saved += need->region ? count_of(node->outputs) - box_count(need->region) : 0;
    }
    return need->region;
}

static void find_needs(Trimming *n, const Node *node) {
    const Box *region = node->op.output_count > 0 ? choose_region(n, node) : NULL;
    bool cuts = region || (node->op.primitive == &slice_primitive && count_of(node->outputs) > 0);
    for (int i = 0; i < node->op.input_count; i++) {
        if (cuts) {
            Box whole = box_whole(&node->outputs->type), read = node_reads(node, i, region ? region : &whole);
            need_region(n, node->inputs[i], &read);
        } else {
            n->needs[node->inputs[i]->id].whole = true;
        }
    }
}

static const Need *trimmed(const Trimming *n, const Value *value) {
    return value->id < n->count && n->needs[value->id].part ? &n->needs[value->id] : NULL;
}

static Value *build_region(Builder *b, const Trimming *n, Value *value, const Box *region) {
    SliceAttrs slice = {dims_filled(region->rank, 0), dims_filled(region->rank, 1), box_dims(region)};
    // A value that was merged with another may have a reader that its part was not made for.
    const Need *need = trimmed(n, value);
    bool within = need && box_contains(need->region, region);
    for (int axis = 0; axis < region->rank; axis++)
        slice.begin.at[axis] = region->begin[axis] - (within ? need->region->begin[axis] : 0);
    return build_slice(b, within ? need->part : value, &slice);
}

static Value *build_part(Builder *b, const Trimming *n, const Node *node, const Box *region) {
    const Primitive *primitive = node->op.primitive;
    Value **inputs = build_alloc(b, node->op.input_count, sizeof(Value *));
    for (int i = 0; i < node->op.input_count; i++) {
        Box read = node_reads(node, i, region);
        inputs[i] = build_region(b, n, node->inputs[i], &read);
    }
    if (!primitive->localize)
        return build_like(b, node, NULL, inputs);
    void *attrs = memcpy(build_alloc(b, 1, primitive->attrs_size), node->op.attrs, primitive->attrs_size);
    primitive->localize(node, region, attrs);
    return build_like(b, node, attrs, inputs);
}

static Value *trim_node(Builder *b, Node *node, void *data) {
    const Trimming *n = data;
    if (node->op.output_count != 1 || count_of(node->outputs) == 0 ||
        (op_is_view(&node->op) && !trimmed(n, node->inputs[0])))
        return NULL;
    Need *need = &n->needs[node->outputs->id];
    if (need->region) {
        need->part = build_part(b, n, node, need->region);
        return NULL;
    }
    Box whole = box_whole(&node->outputs->type);
    return node->op.primitive == &slice_primitive ? build_part(b, n, node, &whole) : NULL;
}

bool trim_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, GError **error) {
    g_autofree Need *needs = g_new0(Need, graph->value_count + 1);
    Trimming n = {graph, needs, graph->value_count};
    for (int i = 0; i < (int)graph->outputs->len; i++)
        needs[graph_output(graph, i)->value->id].whole = true;
    for (int position = (int)graph->nodes->len - 1; position >= 0; position--)
        find_needs(&n, graph_node(graph, position));
    return n.saved <= n.computed / WORTHWHILE || graph_rewrite(graph, trim_node, &n, 0, error);
}
