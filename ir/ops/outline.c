// Builds if, loop and counted loop nodes, by copying nodes that were built inline into a body of their own.
#include "ir/ops/control.h"

#include "ir/ops.h"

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
    const bool *varies;  // for a counted loop, by position from the mark on: whether a node depends on the round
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
    if (made_by(value, &input_primitive) || made_by(value, &parameter_primitive) ||
        g_hash_table_contains(outline->seen, value))
        return false;
    bool is_known = value->is_constant && !node_control(node);
    if (!outline->varies)
        return node->position >= outline->mark || is_known;
    // Fusion looks for broadcasts, which cost nothing to repeat.
    return (node->position >= outline->mark && outline->varies[node->position - outline->mark]) ||
           made_by(value, &broadcast_primitive) || is_known;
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

// ---- counted loop

// A value of the body, and the one outside that it is fed from or feeds.
typedef struct {
    Value *inner, *outer;
    Value *next;    // of a carried value
    Value **result; // or NULL
} LoopPort;

struct CountedLoop {
    Builder *b;
    int mark;
    int64_t rounds;
    GArray *carried, *sequences, *stacks; // SweepPort
};

static LoopPort *port_at(const GArray *ports, guint index) {
    return &g_array_index(ports, LoopPort, index);
}

static GArray *new_ports(Builder *b) {
    return graph_own(b->graph, g_array_new(false, false, sizeof(LoopPort)), (GDestroyNotify)g_array_unref);
}

CountedLoop *loop_begin(Builder *b, int64_t rounds, bool backwards) {
    CountedLoop *loop = build_alloc(b, 1, sizeof *loop);
    *loop = (CountedLoop){b, control_mark(b), rounds, new_ports(b), new_ports(b), new_ports(b)};
    Value *index = loop_carry(loop, build_scalar(b, DT_I64, backwards ? (double)(rounds - 1) : 0));
    loop_next(loop, index, build_binary_number(b, OP_ADD, index, backwards ? -1 : 1), NULL);
    return loop;
}

Value *loop_index(const CountedLoop *loop) {
    return port_at(loop->carried, 0)->inner;
}

Value *loop_carry(CountedLoop *loop, Value *initial) {
    LoopPort port = {build_parameter(loop->b, &initial->type), initial};
    g_array_append_val(loop->carried, port);
    return port.inner;
}

void loop_recall(CountedLoop *loop, Value *value, Value *sequence) {
    g_array_append_vals(loop->sequences, &(LoopPort){value, sequence}, 1);
}

Value *loop_row(CountedLoop *loop, Value *sequence) {
    Type type = type_make(dtype_of(sequence), dims_remove(dims_of(sequence), 0));
    Value *row = build_parameter(loop->b, &type);
    loop_recall(loop, row, sequence);
    return row;
}

void loop_next(CountedLoop *loop, Value *carried, Value *next, Value **result) {
    LoopPort *port = port_at(loop->carried, 0);
    while (port->inner != carried)
        port++;
    port->next = next;
    port->result = result;
}

void loop_stack(CountedLoop *loop, Value *row, Value **result) {
    g_array_append_vals(loop->stacks, &(LoopPort){row, .result = result}, 1);
}

static void add_ports(Outline *outline, const GArray *ports) {
    for (guint i = 0; i < ports->len; i++)
        add_operand(outline, port_at(ports, i)->inner);
}

// An outline whose first operands are the body's carried values and rows.
static Outline loop_outline(const CountedLoop *loop) {
    Builder *b = loop->b;
    Outline outline = outline_new(b, loop->mark);
    add_ports(&outline, loop->carried);
    add_ports(&outline, loop->sequences);
    bool *varies = build_alloc(b, control_mark(b) - loop->mark, sizeof(bool));
    for (guint i = 0; i < outline.operands->len; i++)
        varies[((const Value *)outline.operands->pdata[i])->node->position - loop->mark] = true;
    for (int position = loop->mark; position < control_mark(b); position++) {
        const Node *node = graph_node(b->graph, position);
        for (int i = 0; i < node->op.input_count; i++) {
            int source = node->inputs[i]->node->position - loop->mark;
            varies[position - loop->mark] |= source >= 0 && varies[source];
        }
    }
    outline.varies = varies;
    return outline;
}

static void drop_unread_sequences(CountedLoop *loop, Value *const *results, int count) {
    Outline outline = loop_outline(loop);
    const GPtrArray *nodes = find_nodes(&outline, results, count);
    g_autoptr(GHashTable) read = g_hash_table_new(NULL, NULL);
    for (int i = 0; i < count; i++)
        g_hash_table_add(read, results[i]);
    for (guint i = 0; i < nodes->len; i++)
        for (int input = 0; input < ((const Node *)nodes->pdata[i])->op.input_count; input++)
            g_hash_table_add(read, ((const Node *)nodes->pdata[i])->inputs[input]);
    for (guint i = loop->sequences->len; i-- > 0;)
        if (!g_hash_table_remove(read, port_at(loop->sequences, i)->inner))
            g_array_remove_index(loop->sequences, i);
}

// The port behind one of the node's operands, or one of its results, if `after_carried` are the stacks.
static const LoopPort *numbered_port(const CountedLoop *loop, const GArray *after_carried, guint number) {
    guint carried = loop->carried->len;
    return number < carried ? port_at(loop->carried, number) : port_at(after_carried, number - carried);
}

void loop_end(CountedLoop *loop) {
    Builder *b = loop->b;
    int carried = (int)loop->carried->len, count = carried + (int)loop->stacks->len;
    Value **results = build_alloc(b, count, sizeof(Value *));
    for (int i = 0; i < count; i++) {
        const LoopPort *port = numbered_port(loop, loop->stacks, i);
        results[i] = i < carried ? port->next : port->inner;
    }
    drop_unread_sequences(loop, results, count);
    Outline outline = loop_outline(loop);
    const GPtrArray *nodes = find_nodes(&outline, results, count);
    ControlAttrs attrs = control_attrs(build_body(&outline, nodes, results, count), NULL);
    attrs.rounds = loop->rounds;
    attrs.carried = carried;
    attrs.sequences = loop->sequences->len;
    for (int i = 0; i < carried; i++)
        graph_output(attrs.bodies[0], i)->updates = i;
    for (int i = 0; i < carried + attrs.sequences; i++)
        outline.operands->pdata[i] = numbered_port(loop, loop->sequences, i)->outer;
    build_op(b, &(Op){&counted_loop_primitive, &attrs, (int)outline.operands->len, count},
             (Value **)outline.operands->pdata, results);
    for (int i = 0; i < count; i++)
        if (numbered_port(loop, loop->stacks, i)->result)
            *numbered_port(loop, loop->stacks, i)->result = results[i];
}
