// Alias analysis. One sweep finds each value's root; a counting sort groups the uses by root. Regions are composed on
// demand, up the chain of views, with each view's own region map.
#include "ir/alias.h"

// A longer chain of views is taken to cover its whole root, which keeps every question O(1).
enum { MAX_VIEW_DEPTH = 16 };

typedef struct {
    Value *root;
    bool repeats;
    int first_use, use_count; // these three are set for roots
    const GraphOutput *updated_by;
} AliasInfo;

struct Aliases {
    AliasInfo *values; // by id
    Use *uses;
};

static AliasInfo *root_info(const Aliases *aliases, const Value *value) {
    return &aliases->values[aliases->values[value->id].root->id];
}

static void find_roots(Aliases *aliases, const Graph *graph) {
    FOR_EACH_NODE (node, graph)
        for (Value *value = node->outputs; value < node->outputs + node->op.output_count; value++) {
            AliasInfo *info = &aliases->values[value->id];
            info->root = value;
            if (op_is_view(&node->op)) {
                const AliasInfo *source = &aliases->values[node->inputs[0]->id];
                info->root = source->root;
                info->repeats = source->repeats || count_of(value) > count_of(node->inputs[0]);
            }
        }
}

// Until there is a table to fill, this only counts.
static void add_use(Aliases *aliases, Use use) {
    AliasInfo *root = root_info(aliases, use.value);
    if (aliases->uses)
        aliases->uses[root->first_use + root->use_count] = use;
    root->use_count++;
}

static void add_uses(Aliases *aliases, const Graph *graph) {
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->op.input_count && !op_is_view(&node->op); i++)
            add_use(aliases, (Use){node, i, node->inputs[i]});
    for (int i = 0; i < (int)graph->outputs->len; i++)
        add_use(aliases, (Use){NULL, i, graph_output(graph, i)->value});
}

Aliases *aliases_new(const Graph *graph) {
    Aliases *aliases = g_new0(Aliases, 1);
    aliases->values = g_new0(AliasInfo, graph->value_count + 1);
    find_roots(aliases, graph);
    add_uses(aliases, graph);
    int total = 0;
    for (AliasInfo *info = aliases->values; info < aliases->values + graph->value_count; info++) {
        info->first_use = total;
        total += info->use_count;
        info->use_count = 0;
    }
    aliases->uses = g_new(Use, total + 1);
    add_uses(aliases, graph);
    for (int i = 0; i < (int)graph->outputs->len; i++)
        if (graph_output(graph, i)->updates >= 0)
            aliases->values[graph_input(graph, graph_output(graph, i)->updates)->id].updated_by =
                graph_output(graph, i);
    return aliases;
}

void aliases_free(Aliases *aliases) {
    g_free(aliases->values);
    g_free(aliases->uses);
    g_free(aliases);
}

Value *alias_root(const Aliases *aliases, const Value *value) {
    return aliases->values[value->id].root;
}

bool alias_repeats(const Aliases *aliases, const Value *value) {
    return aliases->values[value->id].repeats;
}

const Use *alias_uses(const Aliases *aliases, const Value *value, int *count) {
    *count = root_info(aliases, value)->use_count;
    return aliases->uses + root_info(aliases, value)->first_use;
}

const GraphOutput *alias_updated_by(const Aliases *aliases, const Value *value) {
    return root_info(aliases, value)->updated_by;
}

static Box region_in_root(const Aliases *aliases, const Value *value, Box box) {
    const Value *root = alias_root(aliases, value);
    for (int depth = 0; value != root; depth++, value = value->node->inputs[0]) {
        if (box_is_empty(&box))
            return (Box){.rank = MAX(rank_of(root), 1)};
        if (depth == MAX_VIEW_DEPTH)
            return box_whole(&root->type);
        box = node_reads(value->node, 0, &box);
    }
    return box;
}

Box alias_region(const Aliases *aliases, const Value *value) {
    return region_in_root(aliases, value, box_whole(&value->type));
}

Box use_region(const Aliases *aliases, const Use *use) {
    // Asking a node for each of very many operands could take quadratic time, and such a node reads them whole.
    enum { FEW_OPERANDS = 8 };
    const Node *reader = use->reader;
    if (!reader || reader->op.input_count > FEW_OPERANDS || reader->op.output_count != 1 ||
        count_of(reader->outputs) == 0)
        return alias_region(aliases, use->value);
    Box results = box_whole(&reader->outputs->type);
    return region_in_root(aliases, use->value, node_reads(reader, use->index, &results));
}

bool use_is_in_step(const Use *use, const InplaceVariant *variant) {
    const Node *node = use->reader;
    if (use->value != node->inputs[variant->input])
        return false;
    InplaceVariant offered[MAX_INPLACE_VARIANTS];
    int count = node->op.primitive->inplace(node, offered);
    for (int i = 0; i < count; i++)
        if (offered[i].input == use->index && offered[i].output == variant->output)
            return true;
    return false;
}
