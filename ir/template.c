// Compares two graphs node by node and lists the numbers that differ. An instance is a copy with those written anew.
#include "ir/template.h"

#include "ir/constant.h"
#include "ir/ops/control.h"
#include "ir/ops/indexing.h"

#include <string.h>

// A number that depends on the sizes.
typedef struct {
    int position; // of its node
    int output;   // in whose type it is, or -1 for the attributes
    size_t offset;
    Monomial monomial;
} Site;

struct GraphTemplate {
    const Graph *graph;
    GArray *sites; // Site, by position
    Key key;       // unlike any other's
};

int64_t monomial_at(const Monomial *monomial, const Dims *sizes) {
    int64_t number = monomial->factor;
    for (int symbol = 0; symbol < sizes->count; symbol++)
        for (int i = 0; i < monomial->powers[symbol]; i++)
            number *= sizes->at[symbol];
    return number;
}

bool monomial_through(int64_t first, int64_t second, const Dims samples[2], Monomial *monomial) {
    *monomial = (Monomial){0};
    for (int symbol = 0; symbol < samples->count; symbol++)
        while (first != second && first % samples[0].at[symbol] == 0 && second % samples[1].at[symbol] == 0) {
            first /= samples[0].at[symbol];
            second /= samples[1].at[symbol];
            monomial->powers[symbol]++;
        }
    monomial->factor = first;
    return first == second;
}

// ---- comparing

typedef struct {
    GArray *sites;
    const Dims *samples;
} Comparison;

static int64_t *number_at(const void *base, size_t offset) {
    return (int64_t *)((char *)base + offset);
}

static bool relate_numbers(const Comparison *c, const void *a, const void *b, Site site, int count) {
    for (int i = 0; i < count; i++, site.offset += sizeof(int64_t)) {
        int64_t first = *number_at(a, site.offset), second = *number_at(b, site.offset);
        if (!monomial_through(first, second, c->samples, &site.monomial))
            return false;
        if (first != second)
            g_array_append_val(c->sites, site);
    }
    return true;
}

static bool relate_attributes(const Comparison *c, const Node *a, const Node *b) {
    const char *first = a->op.attrs, *second = b->op.attrs;
    for (const Field *field = a->op.primitive->fields; field && field->name; field++) {
        Site site = {a->position, -1, field->offset};
        bool related;
        if (field->kind == FIELD_DIMS) {
            int count = ((const Dims *)(first + field->offset))->count;
            site.offset += offsetof(Dims, at);
            related = count == ((const Dims *)(second + field->offset))->count &&
                      relate_numbers(c, first, second, site, count);
        } else {
            related = field->kind == FIELD_INT ? relate_numbers(c, first, second, site, 1)
                                               : fields_equal((Field[]){*field, {0}}, first, second);
        }
        if (!related)
            return false;
    }
    return true;
}

static bool same_place(const Value *a, const Value *b) {
    return a->node->position == b->node->position && a - a->node->outputs == b - b->node->outputs;
}

static bool same_wiring(const Node *a, const Node *b) {
    bool same = a->op.primitive == b->op.primitive && a->op.input_count == b->op.input_count &&
                a->op.output_count == b->op.output_count && a->exact == b->exact && a->after_count == b->after_count &&
                a->inplace.name == b->inplace.name;
    for (int i = 0; same && i < a->op.input_count; i++)
        same = same_place(a->inputs[i], b->inputs[i]);
    for (int i = 0; same && i < a->after_count; i++)
        same = a->after[i]->position == b->after[i]->position;
    return same;
}

// Constant indices are checked as they are imported, and so only against a sample's table.
static bool has_fixed_rows_of_open_table(const Node *a, const Node *b) {
    bool picks_rows = a->op.primitive == &gather_primitive || a->op.primitive == &scatter_primitive;
    return picks_rows && a->inputs[1]->is_constant && dim_of(a->inputs[0], 1) != dim_of(b->inputs[0], 1);
}

static bool relate_nodes(const Comparison *c, const Node *a, const Node *b) {
    if (!same_wiring(a, b) || node_control(a) || has_fixed_rows_of_open_table(a, b) || !relate_attributes(c, a, b))
        return false;
    for (int i = 0; i < a->op.output_count; i++) {
        const Value *x = &a->outputs[i], *y = &b->outputs[i];
        if (dtype_of(x) != dtype_of(y) || rank_of(x) != rank_of(y) || !dims_equal(x->order, y->order) ||
            (made_by(x, &constant_primitive) && !key_equal(&x->key, &y->key)) ||
            !relate_numbers(c, &x->type, &y->type, (Site){a->position, i, offsetof(Type, dims)}, rank_of(x)))
            return false;
    }
    return true;
}

GraphTemplate *graph_template_new(const Graph *first, const Graph *second, const Dims samples[2]) {
    g_autoptr(GArray) sites = g_array_new(false, false, sizeof(Site));
    bool related = first->nodes->len == second->nodes->len && first->inputs->len == second->inputs->len &&
                   first->outputs->len == second->outputs->len;
    for (int i = 0; related && i < (int)first->nodes->len; i++)
        related = relate_nodes(&(Comparison){sites, samples}, graph_node(first, i), graph_node(second, i));
    for (int i = 0; related && i < (int)first->inputs->len; i++)
        related = same_place(graph_input(first, i), graph_input(second, i));
    for (int i = 0; related && i < (int)first->outputs->len; i++)
        related = same_place(graph_output(first, i)->value, graph_output(second, i)->value);
    if (!related)
        return NULL;
    GraphTemplate *template = g_new(GraphTemplate, 1);
    *template = (GraphTemplate){first, g_steal_pointer(&sites), key_unique()};
    return template;
}

void graph_template_free(GraphTemplate *template) {
    g_array_unref(template->sites);
    g_free(template);
}

// ---- instances

static Value *counterpart(const Graph *graph, const Value *original) {
    return graph_node(graph, original->node->position)->outputs + (original - original->node->outputs);
}

static void *copy_in(Graph *graph, const void *bytes, size_t size) {
    return size ? memcpy(graph_alloc(graph, size), bytes, size) : NULL;
}

// Values keep their numbers, which lazy forms share with the template's graph.
static Node *append_copy(Graph *graph, const Node *original) {
    Node *node = copy_in(graph, original, sizeof *node);
    node->inputs = copy_in(graph, original->inputs, node->op.input_count * sizeof(Value *));
    node->outputs = copy_in(graph, original->outputs, node->op.output_count * sizeof(Value));
    node->after = copy_in(graph, original->after, node->after_count * sizeof(Node *));
    for (int i = 0; i < node->op.input_count; i++)
        node->inputs[i] = counterpart(graph, original->inputs[i]);
    for (int i = 0; i < node->op.output_count; i++)
        node->outputs[i].node = node;
    for (int i = 0; i < node->after_count; i++)
        node->after[i] = graph_node(graph, original->after[i]->position);
    graph_append(graph, node);
    return node;
}

static bool is_well_typed(Graph *graph, const Node *node) {
    int inputs = node->op.input_count, count = inputs + node->op.output_count;
    Type few[8], *types = count <= (int)G_N_ELEMENTS(few) ? few : graph_alloc(graph, count * sizeof(Type));
    for (int i = 0; i < inputs; i++)
        types[i] = node->inputs[i]->type;
    bool sound = op_infer(&node->op, types, types + inputs, NULL);
    for (int i = inputs; sound && i < count; i++)
        sound = type_equal(&types[i], &node->outputs[i - inputs].type);
    return sound;
}

static bool make_constant(Graph *graph, Value *input, Tensor *tensor, Key key) {
    input->node->op.primitive = &constant_primitive;
    input->node->tensor = graph_own(graph, tensor_ref(tensor), (GDestroyNotify)tensor_unref);
    input->is_constant = true;
    input->key = (Key){key.low + input->id, key.high};
    return type_equal(&input->type, &tensor->type);
}

// Checks what the sizes have changed, and gives new keys to the known values among that.
static bool settle(Graph *graph, bool *changed, Key key) {
    FOR_EACH_NODE (node, graph) {
        bool reads_changed = false, is_known = node->op.input_count > 0;
        for (int i = 0; i < node->op.input_count; i++) {
            reads_changed |= changed[node->inputs[i]->node->position];
            is_known &= node->inputs[i]->is_constant;
        }
        if (node->op.input_count == 0 || !(changed[node->position] || reads_changed))
            continue;
        if (!is_well_typed(graph, node))
            return false;
        changed[node->position] |= is_known;
        for (int i = 0; is_known && i < node->op.output_count; i++) {
            node->outputs[i].is_constant = true;
            node->outputs[i].key = (Key){key.low + node->outputs[i].id, key.high};
        }
    }
    return true;
}

Graph *graph_template_instance(const GraphTemplate *template, const Dims *sizes, Tensor *const *constants,
                               int constant_count) {
    const Graph *original = template->graph;
    g_autoptr(Graph) graph = graph_new();
    graph->value_count = original->value_count;
    FOR_EACH_NODE (node, original)
        append_copy(graph, node);
    g_autofree bool *changed = g_new0(bool, graph->nodes->len + 1);
    for (guint i = 0; i < template->sites->len; i++) {
        const Site *site = &g_array_index(template->sites, Site, i);
        Node *node = graph_node(graph, site->position);
        if (!changed[site->position])
            node->op.attrs = copy_in(graph, node->op.attrs, node->op.primitive->attrs_size);
        changed[site->position] = true;
        *number_at(site->output < 0 ? node->op.attrs : &node->outputs[site->output].type, site->offset) =
            monomial_at(&site->monomial, sizes);
    }
    Key key = key_derive(template->key, sizes->at, sizes->count * sizeof *sizes->at);
    for (int i = 0, first_constant = (int)original->inputs->len - constant_count; i < (int)original->inputs->len; i++) {
        Value *input = counterpart(graph, graph_input(original, i));
        if (i < first_constant)
            g_ptr_array_add(graph->inputs, input);
        else if (!make_constant(graph, input, constants[i - first_constant], key))
            return NULL;
    }
    g_array_append_vals(graph->outputs, original->outputs->data, original->outputs->len);
    for (int i = 0; i < (int)graph->outputs->len; i++)
        graph_output(graph, i)->value = counterpart(graph, graph_output(original, i)->value);
    return settle(graph, changed, key) ? g_steal_pointer(&graph) : NULL;
}
