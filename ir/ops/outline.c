// Builds if and loop nodes, by copying nodes that were built inline into a body of their own.
#include "ir/ops/control.h"

// A parameter is never inferred in a graph that is whole, where only dead code reads it.
static bool parameter_infer(G_GNUC_UNUSED const Op *op, G_GNUC_UNUSED const Type *inputs, G_GNUC_UNUSED Type *outputs,
                            GError **error) {
    return fail(error, "a loop's parameter is read outside its body");
}

static const Primitive parameter_primitive = {.name = "parameter", .infer = parameter_infer};

Value *build_parameter(Builder *b, const Type *type) {
    Node *node = graph_new_node(b->graph, &(Op){&parameter_primitive, NULL, 0, 1}, NULL, type);
    graph_append(b->graph, node);
    return node->outputs;
}

// All of it is owned by the outer graph, since a failure jumps out.
typedef struct {
    Builder *b;
    int mark;
    GPtrArray *operands; // outer values, in the order of the bodies' inputs
    GHashTable *seen;    // the same values, as a set
} Outline;

static Outline outline_new(Builder *b, int mark) {
    return (Outline){b, mark, graph_own(b->graph, g_ptr_array_new(), (GDestroyNotify)g_ptr_array_unref),
                     graph_own(b->graph, g_hash_table_new(NULL, NULL), (GDestroyNotify)g_hash_table_unref)};
}

static void add_operand(Outline *outline, Value *value) {
    if (g_hash_table_add(outline->seen, value))
        g_ptr_array_add(outline->operands, value);
}

// A known value is copied wherever it was built, so that weights are still constants in the body.
static bool is_copied(const Outline *outline, const Value *value) {
    const Node *node = value->node;
    bool is_leaf = node->op.primitive == &input_primitive || node->op.primitive == &parameter_primitive;
    return !is_leaf && (node->position >= outline->mark || (value->is_constant && !node_control(node)));
}

static int by_position(const void *first, const void *second) {
    return (*(Node *const *)first)->position - (*(Node *const *)second)->position;
}

// Lists, in order, the nodes that the results need, and adds the values that those read to the operands.
static GPtrArray *find_nodes(Outline *outline, Value *const *results, int count) {
    GPtrArray *nodes = graph_own(outline->b->graph, g_ptr_array_new(), (GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
    for (guint next = 0;; next++) {
        for (int i = 0; i < count; i++) {
            if (!is_copied(outline, results[i]))
                add_operand(outline, results[i]);
            else if (g_hash_table_add(listed, results[i]->node))
                g_ptr_array_add(nodes, results[i]->node);
        }
        if (next == nodes->len)
            break;
        const Node *node = nodes->pdata[next];
        results = node->inputs;
        count = node->op.input_count;
    }
    g_ptr_array_sort(nodes, by_position);
    return nodes;
}

static void copy_node(Graph *body, const Node *node, GHashTable *copies) {
    Node *copy = graph_copy_node(body, node);
    bool known = true;
    for (int i = 0; i < node->op.input_count; i++) {
        copy->inputs[i] = g_hash_table_lookup(copies, node->inputs[i]);
        known &= copy->inputs[i]->is_constant;
    }
    for (int i = 0; i < node->op.output_count; i++) {
        copy->outputs[i].name = node->outputs[i].name;
        copy->outputs[i].is_constant = known;

        g_hash_table_insert(copies, &node->outputs[i], &copy->outputs[i]);
    }
    graph_append(body, copy);
}

static Graph *build_body(const Outline *outline, const GPtrArray *nodes, Value *const *results, int count) {
    Graph *body = graph_own(outline->b->graph, graph_new(), (GDestroyNotify)graph_free);
    body->awaits_precision = outline->b->graph->awaits_precision;
    g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < outline->operands->len; i++) {
        Value *operand = outline->operands->pdata[i];
        Node *input = graph_new_node(body, &(Op){&input_primitive, NULL, 0, 1}, NULL, &operand->type);
        input->outputs->name = operand->name;
        graph_append(body, input);
        g_ptr_array_add(body->inputs, input->outputs);
        g_hash_table_insert(copies, operand, input->outputs);
    }
    for (guint i = 0; i < nodes->len; i++)
        copy_node(body, nodes->pdata[i], copies);
    for (int i = 0; i < count; i++)
        graph_add_output(body, results[i]->name ? results[i]->name : "result", g_hash_table_lookup(copies, results[i]));
    graph_count_readers(body);
    return body;
}

void build_if(Builder *b, int mark, Value *condition, int count, Value *const *if_true, Value *const *if_false,
              Value **results) {
    Outline outline = outline_new(b, mark);
    const GPtrArray *true_nodes = find_nodes(&outline, if_true, count);
    const GPtrArray *false_nodes = find_nodes(&outline, if_false, count);
    ControlAttrs attrs = control_attrs(build_body(&outline, true_nodes, if_true, count),
                                       build_body(&outline, false_nodes, if_false, count));
    g_ptr_array_insert(outline.operands, 0, condition);
    build_op(b, &(Op){&if_primitive, &attrs, (int)outline.operands->len, count}, (Value **)outline.operands->pdata,
             results);
}

void build_loop(Builder *b, int mark, int count, Value *const *initial, Value *const *parameters, Value *const *next,
                Value **results) {
    Outline outline = outline_new(b, mark);
    for (int i = 0; i < count; i++)
        add_operand(&outline, parameters[i]);
    const GPtrArray *nodes = find_nodes(&outline, next, count);
    ControlAttrs attrs = control_attrs(build_body(&outline, nodes, next, count), NULL);
    for (int i = 0; i < count; i++) {
        graph_output(attrs.bodies[0], i)->updates = i;
        outline.operands->pdata[i] = initial[i];
    }
    bool known = true;
    for (guint i = 0; i < outline.operands->len; i++)
        known &= ((const Value *)outline.operands->pdata[i])->is_constant;
    build_require(b, !known, "a loop over constants alone would run while compiling, and might never end");
    build_op(b, &(Op){&loop_primitive, &attrs, (int)outline.operands->len, count}, (Value **)outline.operands->pdata,
             results);
}
