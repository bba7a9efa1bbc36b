// The schedule pass: orders the nodes so that little memory is live at once.
//
// The best order is NP-hard to find, so two cheap ones are tried: the graph's own, and depth first from the outputs.
// Each is improved by one rule: a node that frees at least as much as it allocates runs as soon as it is ready. The
// one with the lower peak wins. Constants and views, which cost nothing, then go just before their first reader.
#include "passes/match.h"
#include "passes/passes.h"

// Memory that the program allocates: one result, with its views and the in-place results that overwrite it.
typedef struct {
    int64_t bytes;
    int readers;        // nodes yet to read it, and one more if it is a graph output
    int64_t reader_sum; // of their positions, which names the reader when only one is left
    int visitor;        // the last node to have counted itself, so that two operands count once
    bool is_output;
} Buffer;

typedef struct {
    int waiting;    // edges from predecessors that have not run
    int64_t growth; // the bytes that it would allocate, less those that it would free, if it ran now
    bool done;
} NodeState;

typedef struct {
    const Graph *graph;
    int *buffer_of;                    // by value id: the id of the value that allocates its memory
    int *first_successor, *successors; // positions, in compressed rows
} Dependencies;

typedef struct {
    const Dependencies *deps;
    Buffer *buffers;   // by value id
    NodeState *states; // by position
    GPtrArray *order, *eager;
    int64_t live, peak;
} Simulation;

static bool is_weightless(const Node *node) {
    return node->op.primitive == &constant_primitive || op_is_view(&node->op);
}

static int *find_buffers(const Graph *graph) {
    int *buffer_of = g_new(int, graph->value_count);
    FOR_EACH_NODE (node, graph) {
        for (int i = 0; i < node->op.output_count; i++)
            buffer_of[node->outputs[i].id] = node->outputs[i].id;
        if (op_is_view(&node->op))
            buffer_of[node->outputs->id] = buffer_of[node->inputs[0]->id];
        if (node->inplace.name)
            buffer_of[node->outputs[node->inplace.output].id] = buffer_of[node->inputs[node->inplace.input]->id];
    }
    return buffer_of;
}

static void find_successors(Dependencies *deps) {
    int count = (int)deps->graph->nodes->len;
    int *ends = deps->first_successor = g_new0(int, count + 1);
    FOR_EACH_NODE (node, deps->graph)
        for (int i = 0; i < node_predecessor_count(node); i++)
            ends[node_predecessor(node, i)->position]++;
    for (int position = 1; position <= count; position++)
        ends[position] += ends[position - 1];
    // Filling each row from its end turns the ends into starts, and lists late successors first.
    deps->successors = g_new(int, ends[count] + 1);
    FOR_EACH_NODE (node, deps->graph)
        for (int i = 0; i < node_predecessor_count(node); i++)
            deps->successors[--ends[node_predecessor(node, i)->position]] = node->position;
}

static Buffer *buffer_behind(const Simulation *s, const Value *value) {
    return &s->buffers[s->deps->buffer_of[value->id]];
}

// The buffer behind an operand, or NULL if an earlier operand of this visit has the same one.
static Buffer *visit_operand(const Simulation *s, const Node *node, int input, int visit) {
    Buffer *buffer = buffer_behind(s, node->inputs[input]);
    if (op_is_view(&node->op) || buffer->visitor == visit)
        return NULL;
    buffer->visitor = visit;
    return buffer;
}

static void offer(Simulation *s, int position) {
    const NodeState *state = &s->states[position];
    if (!state->done && state->waiting == 0 && state->growth <= 0)
        g_ptr_array_add(s->eager, graph_node(s->deps->graph, position));
}

static void credit_last_reader(Simulation *s, const Buffer *buffer) {
    if (buffer->readers == 1 && !buffer->is_output) {
        s->states[buffer->reader_sum].growth -= buffer->bytes;
        offer(s, (int)buffer->reader_sum);
    }
}

static void count_node(Simulation *s, const Node *node) {
    NodeState *state = &s->states[node->position];
    state->waiting = node_predecessor_count(node);
    for (const Value *value = node->outputs; value < node->outputs + node->op.output_count; value++)
        if (node->op.input_count > 0 && s->deps->buffer_of[value->id] == value->id)
            state->growth += s->buffers[value->id].bytes = type_bytes(&value->type);
    for (int i = 0; i < node->op.input_count; i++) {
        Buffer *buffer = visit_operand(s, node, i, node->position + 1);
        if (buffer) {
            buffer->readers++;
            buffer->reader_sum += node->position;
        }
    }
}

static void start_simulation(Simulation *s) {
    const Graph *graph = s->deps->graph;
    FOR_EACH_NODE (node, graph)
        count_node(s, node);
    for (int i = 0; i < (int)graph->outputs->len; i++) {
        Buffer *buffer = buffer_behind(s, graph_output(graph, i)->value);
        buffer->is_output = true;
        buffer->readers++;
    }
    for (int id = 0; id < graph->value_count; id++)
        credit_last_reader(s, &s->buffers[id]);
    for (int position = (int)graph->nodes->len - 1; position >= 0; position--)
        offer(s, position);
}

static void run_node(Simulation *s, Node *node) {
    if (s->states[node->position].done)
        return;
    s->states[node->position].done = true;
    g_ptr_array_add(s->order, node);
    for (int i = 0; i < node->op.output_count; i++)
        s->live += s->buffers[node->outputs[i].id].bytes;
    s->peak = MAX(s->peak, s->live);
    for (int i = 0; i < node->op.input_count; i++) {
        Buffer *buffer = visit_operand(s, node, i, -node->position - 1);
        if (!buffer)
            continue;
        buffer->reader_sum -= node->position;
        if (--buffer->readers == 0)
            s->live -= buffer->bytes;
        credit_last_reader(s, buffer);
    }
    const int *row = &s->deps->first_successor[node->position];
    for (int edge = row[0]; edge < row[1]; edge++) {
        s->states[s->deps->successors[edge]].waiting--;
        offer(s, s->deps->successors[edge]);
    }
}

// Follows `base`, a valid order, but runs nodes that cost nothing early.
static GPtrArray *improve_order(const Dependencies *deps, const GPtrArray *base, int64_t *peak) {
    g_autofree Buffer *buffers = g_new0(Buffer, deps->graph->value_count);
    g_autofree NodeState *states = g_new0(NodeState, base->len);
    g_autoptr(GPtrArray) eager = g_ptr_array_new();
    Simulation s = {deps, buffers, states, g_ptr_array_sized_new(base->len), eager};
    start_simulation(&s);
    for (guint next = 0; s.order->len < base->len;)
        run_node(&s, eager->len ? g_ptr_array_steal_index(eager, eager->len - 1) : base->pdata[next++]);
    *peak = s.peak;
    return s.order;
}

// A depth-first walk that lists each node after its predecessors.
typedef struct {
    GPtrArray *order, *stack;
    int *next_edge; // by position: how many predecessors have been visited, plus one; 0 for a node not yet reached
} Walk;

static void walk_from(Walk *walk, Node *start) {
    for (Node *reached = start; reached || walk->stack->len;) {
        if (reached && !walk->next_edge[reached->position]) {
            walk->next_edge[reached->position] = 1;
            g_ptr_array_add(walk->stack, reached);
        }
        reached = NULL;
        if (walk->stack->len == 0)
            break;
        Node *top = walk->stack->pdata[walk->stack->len - 1];
        int edge = walk->next_edge[top->position]++ - 1;
        if (edge < node_predecessor_count(top))
            reached = node_predecessor(top, edge);
        else
            g_ptr_array_add(walk->order, g_ptr_array_steal_index(walk->stack, walk->stack->len - 1));
    }
}

// Lists the inputs; the nodes of `first` that do work; then what else the outputs need; then dead nodes.
static GPtrArray *depth_first(const Graph *graph, const GPtrArray *first) {
    g_autoptr(GPtrArray) stack = g_ptr_array_new();
    g_autofree int *next_edge = g_new0(int, graph->nodes->len);
    Walk walk = {g_ptr_array_sized_new(graph->nodes->len), stack, next_edge};
    for (int i = 0; i < (int)graph->inputs->len; i++)
        walk_from(&walk, graph_input(graph, i)->node);
    for (guint i = 0; first && i < first->len; i++)
        if (!is_weightless(first->pdata[i]))
            walk_from(&walk, first->pdata[i]);
    for (int i = 0; i < (int)graph->outputs->len; i++)
        walk_from(&walk, graph_output(graph, i)->value->node);
    FOR_EACH_NODE (node, graph)
        walk_from(&walk, node);
    return walk.order;
}

bool schedule_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, G_GNUC_UNUSED GError **error) {
    Dependencies deps = {graph, find_buffers(graph)};
    find_successors(&deps);
    int64_t given_peak, deep_peak;
    g_autoptr(GPtrArray) from_outputs = depth_first(graph, NULL);
    g_autoptr(GPtrArray) given = improve_order(&deps, graph->nodes, &given_peak);
    g_autoptr(GPtrArray) deep = improve_order(&deps, from_outputs, &deep_peak);
    g_autoptr(GPtrArray) order = depth_first(graph, deep_peak < given_peak ? deep : given);
    g_ptr_array_set_size(graph->nodes, 0);
    for (guint i = 0; i < order->len; i++)
        graph_append(graph, order->pdata[i]);
    g_free(deps.buffer_of);
    g_free(deps.first_successor);
    g_free(deps.successors);
    return true;
}
