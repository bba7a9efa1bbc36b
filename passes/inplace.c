// The inplace pass: lets nodes write their result over an operand.
//
// Each node's primitive proposes variants, and they are taken greedily by priority. A proposal stands if every other
// read of the region that it overwrites can be made to happen first. The graph stays in a valid order throughout: a
// later reader is brought forward by moving the proposing node, with all that depends on it, behind that reader, and
// an `after` edge keeps it there. Searches are bounded, so the pass is linear; at a bound it turns the proposal down.
#include "ir/alias.h"
#include "ir/annotations.h"
#include "ir/ops/control.h"
#include "ir/support/error.h"
#include "ir/text/text.h"
#include "passes/match.h"
#include "passes/passes.h"

#include <string.h>

enum {
    WINDOW = 128,         // how many nodes a search for dependants looks at
    MAX_USES = 256,       // of one root
    MAX_UPDATE_CHAIN = 8, // of nodes from an updated input to the output that updates it
};

typedef struct {
    Node *node;
    InplaceVariant variant;
} Proposal;

typedef struct {
    Graph *graph;
    Aliases *aliases;
    GPtrArray *readers; // Node *: those that the current proposal must wait for
} Planner;

static const char *describe_reader(Graph *graph, const Node *node) {
    const char *what = node->display ? node->display : node_operation(node);
    const char *text = graph_printf(graph, "%s %s", what, value_label(graph, node->outputs));
    return node->origin ? graph_printf(graph, "%s (%s)", text, node->origin) : text;
}

// Records the first reason why one of a node's proposals fell, and returns false.
static bool turn_down(Planner *p, const Proposal *proposal, const char *reason, const Node *reader) {
    Node *node = proposal->node;
    if (!node->note)
        node->note = graph_printf(p->graph, "%s turned down: %s %s%s", proposal->variant.name,
                                  value_label(p->graph, node->inputs[proposal->variant.input]), reason,
                                  reader ? describe_reader(p->graph, reader) : "");
    return false;
}

// The only reader of a root, if it could in turn overwrite it; otherwise NULL.
static const Value *sole_successor(const Planner *p, const Value *value) {
    int count;
    const Use *use = alias_uses(p->aliases, value, &count);
    if (count != 1 || !use->reader || use->value != value || !use->reader->op.primitive->inplace)
        return NULL;
    return use_is_in_step(use, &(InplaceVariant){.input = use->index}) ? use->reader->outputs : NULL;
}

static const Value *before_reshapes(const Value *value) {
    while (made_by(value, &reshape_primitive))
        value = value->node->inputs[0];
    return value;
}

// An updated input's memory is promised to its new value, so only steps on the way there may use it.
static bool leads_to_update(const Planner *p, const Value *target, const Value *result) {
    const GraphOutput *update = alias_updated_by(p->aliases, target);
    if (!update || alias_root(p->aliases, target) != before_reshapes(target))
        return false;
    for (int step = 0; result && step < MAX_UPDATE_CHAIN; step++, result = sole_successor(p, result))
        if (result == before_reshapes(update->value))
            return true;
    return false;
}

static bool is_writable(Planner *p, const Proposal *proposal) {
    const Value *target = proposal->node->inputs[proposal->variant.input];
    if (target->is_constant || alias_repeats(p->aliases, target) || count_of(target) == 0)
        return false;
    if (made_by(alias_root(p->aliases, target), &input_primitive) &&
        !leads_to_update(p, target, &proposal->node->outputs[proposal->variant.output]))
        return turn_down(p, proposal, "is an input", NULL);
    return true;
}

static bool collect_readers(Planner *p, const Proposal *proposal) {
    const Value *target = proposal->node->inputs[proposal->variant.input];
    int count;
    const Use *uses = alias_uses(p->aliases, target, &count);
    if (count > MAX_USES)
        return turn_down(p, proposal, "has too many readers to order", NULL);
    Box modified = alias_region(p->aliases, target);
    g_ptr_array_set_size(p->readers, 0);
    for (const Use *use = uses; use < uses + count; use++) {
        if (use->reader == proposal->node && use_is_in_step(use, &proposal->variant))
            continue;
        Box read = use_region(p->aliases, use);
        if (box_is_empty(&read) || !box_overlaps(&read, &modified))
            continue;
        if (!use->reader)
            return turn_down(p, proposal, "is needed by a graph output", NULL);
        if (use->reader == proposal->node)
            return turn_down(p, proposal, "overlaps another operand of ", use->reader);
        g_ptr_array_add(p->readers, use->reader);
    }
    return true;
}

// Sets depends[i] if the node at position start + i depends on the one at `start`, for positions up to `last`.
static void mark_dependants(const Graph *graph, int start, int last, bool *depends) {
    depends[0] = true;
    for (int position = start + 1; position <= last; position++) {
        const Node *node = graph_node(graph, position);
        bool found = false;
        for (int i = 0; i < node_predecessor_count(node) && !found; i++) {
            int offset = node_predecessor(node, i)->position - start;
            found = offset >= 0 && depends[offset];
        }
        depends[position - start] = found;
    }
}

// Moves the marked nodes behind the others. Each kind keeps its order, so every edge still points forwards.
static void move_behind(Graph *graph, int start, int last, const bool *marked) {
    Node *window[WINDOW];
    int count = last - start + 1, position = start;
    memcpy(window, &graph->nodes->pdata[start], count * sizeof(Node *));
    for (int late = 0; late <= 1; late++)
        for (int i = 0; i < count; i++)
            if (marked[i] == late) {
                window[i]->position = position;
                graph->nodes->pdata[position++] = window[i];
            }
}

static bool bring_readers_forward(Planner *p, const Proposal *proposal) {
    int start = proposal->node->position, last = start;
    for (guint i = 0; i < p->readers->len; i++) {
        const Node *reader = p->readers->pdata[i];
        if (reader->position - start >= WINDOW)
            return turn_down(p, proposal, "is read much later by ", reader);
        last = MAX(last, reader->position);
    }
    bool depends[WINDOW];
    mark_dependants(p->graph, start, last, depends);
    for (guint i = 0; i < p->readers->len; i++) {
        const Node *reader = p->readers->pdata[i];
        if (reader->position > start && depends[reader->position - start])
            return turn_down(p, proposal, "is read afterwards by ", reader);
    }
    move_behind(p->graph, start, last, depends);
    return true;
}

// False also where the two are too far apart to tell.
static bool already_follows(const Graph *graph, const Node *node, const Node *earlier) {
    if (node->position - earlier->position >= WINDOW)
        return false;
    bool depends[WINDOW];
    mark_dependants(graph, earlier->position, node->position, depends);
    return depends[node->position - earlier->position];
}

static void order_after_readers(Planner *p, Node *node) {
    if (p->readers->len == 0)
        return;
    Node **after = graph_alloc(p->graph, (node->after_count + p->readers->len) * sizeof(Node *));
    for (int i = 0; i < node->after_count; i++)
        after[i] = node->after[i];
    node->after = after;
    // From the last, because an edge from a late reader often implies those from earlier ones.
    for (int i = (int)p->readers->len - 1; i >= 0; i--)
        if (!already_follows(p->graph, node, p->readers->pdata[i]))
            after[node->after_count++] = p->readers->pdata[i];
}

static void consider(Planner *p, const Proposal *proposal) {
    Node *node = proposal->node;
    if (node->inplace.name || !is_writable(p, proposal) || !collect_readers(p, proposal) ||
        !bring_readers_forward(p, proposal))
        return;
    order_after_readers(p, node);
    node->inplace = proposal->variant;
}

static int by_priority(const void *first, const void *second) {
    int a = ((const Proposal *)first)->variant.priority, b = ((const Proposal *)second)->variant.priority;
    return (a < b) - (a > b);
}

static void override_priority(InplaceVariant *variant, GHashTable *priorities) {
    gpointer priority;
    if (priorities && g_hash_table_lookup_extended(priorities, variant->name, NULL, &priority))
        variant->priority = GPOINTER_TO_INT(priority);
}

// The flag overrides a node's annotation.
static GArray *gather_proposals(const Graph *graph, GHashTable *priorities, GHashTable *annotations) {
    GArray *proposals = g_array_new(false, false, sizeof(Proposal));
    FOR_EACH_NODE (node, graph) {
        InplaceVariant variants[MAX_INPLACE_VARIANTS];
        int count = node->op.primitive->inplace ? node->op.primitive->inplace(node, variants) : 0;
        for (int i = 0; i < count; i++) {
            Proposal proposal = {node, variants[i]};
            const Annotation *annotation = node_annotation(annotations, node);
            override_priority(&proposal.variant, annotation ? annotation->inplace_priorities : NULL);
            override_priority(&proposal.variant, priorities);
            if (proposal.variant.priority != 0)
                g_array_append_val(proposals, proposal);
        }
    }
    g_array_sort(proposals, by_priority); // stable, so ties go in the graph's order
    return proposals;
}

static void add_proposed_names(GHashTable *names, const Graph *graph) {
    g_autoptr(GArray) proposals = gather_proposals(graph, NULL, NULL);
    for (guint i = 0; i < proposals->len; i++)
        g_hash_table_add(names, (char *)g_array_index(proposals, Proposal, i).variant.name);
}

static void note_unknown_variants(const Graph *graph, const PassOptions *options) {
    g_autoptr(GHashTable) proposed = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) bodies = graph_bodies(graph);
    add_proposed_names(proposed, graph);
    for (guint i = 0; i < bodies->len; i++)
        add_proposed_names(proposed, bodies->pdata[i]);
    g_autofree const char **names = (const char **)g_hash_table_get_keys_as_array(proposed, NULL);
    g_autofree char **asked = (char **)g_hash_table_get_keys_as_array(options->inplace_priority, NULL);
    for (char **name = asked; *name; name++)
        if (!g_hash_table_contains(proposed, *name))
            g_ptr_array_add(options->notes, g_strdup_printf("--inplace-priority: no node proposes %s%s", *name,
                                                            did_you_mean(*name, names)));
}

bool inplace_pass(Graph *graph, const PassOptions *options, G_GNUC_UNUSED GError **error) {
    if (options->notes && options->inplace_priority && g_hash_table_size(options->inplace_priority) > 0)
        note_unknown_variants(graph, options);
    g_autoptr(Aliases) aliases = aliases_new(graph);
    g_autoptr(GPtrArray) readers = g_ptr_array_new();
    g_autoptr(GArray) proposals = gather_proposals(graph, options->inplace_priority, options->annotations);
    Planner planner = {graph, aliases, readers};
    for (guint i = 0; i < proposals->len; i++)
        consider(&planner, &g_array_index(proposals, Proposal, i));
    return true;
}
