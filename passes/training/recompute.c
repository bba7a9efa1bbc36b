// The recompute pass, for --recompute: trades one more forward sweep for most of the memory that activations take.
//
// The forward sweep is cut into segments, at places where little is live. Only values that cross a cut are kept. Any
// other that the backward sweep reads is computed again from those, just before it is needed, so the activations of one
// segment are live at a time. The last segment is needed at once, and so is left alone. The pass runs after the last
// simplification, which would merge each copy with its original. A pipeline's stages are its segments: see
// backend/tile/chips/sections.c.
#include "passes/training/step.h"

enum { MAX_SEGMENTS = 48 };

// The forward sweep is the nodes up to the loss. Memory belongs to the root of a chain of views.
typedef struct {
    Graph *graph;
    int length;
    Value **roots;     // by value id; NULL for inputs and constants, which cost nothing to keep
    int *last_forward; // by root id: the position of the last forward node that reads it
    bool *saved;       // by root id: the backward sweep reads it
    int64_t *before;   // by position: the bytes that earlier nodes save
    int64_t *crossing; // by position: the bytes that earlier nodes make and this or a later forward node reads
} Forward;

static void find_uses(Forward *f) {
    FOR_EACH_NODE (node, f->graph) {
        bool is_forward = node->position < f->length;
        for (Value *value = node->outputs; is_forward && value < node->outputs + node->op.output_count; value++)
            if (node->op.input_count > 0 && !value->is_constant)
                f->roots[value->id] = op_is_view(&node->op) ? f->roots[node->inputs[0]->id] : value;
        for (int i = 0; i < node->op.input_count; i++) {
            const Value *root = f->roots[node->inputs[i]->id];
            if (root && is_forward)
                f->last_forward[root->id] = node->position;
            else if (root)
                f->saved[root->id] = true;
        }
    }
}

static void add_up_bytes(Forward *f) {
    for (int position = 0; position < f->length; position++) {
        const Node *node = graph_node(f->graph, position);
        f->before[position + 1] = f->before[position];
        f->crossing[position + 1] += f->crossing[position];
        for (const Value *value = node->outputs; value < node->outputs + node->op.output_count; value++) {
            int64_t bytes = f->roots[value->id] == value ? type_bytes(&value->type) : 0;
            f->before[position + 1] += f->saved[value->id] ? bytes : 0;
            f->crossing[position + 1] += bytes;
            f->crossing[MAX(f->last_forward[value->id], position) + 1] -= bytes;
        }
    }
}

// Of two cuts that keep as much, the better one follows a value that is saved anyway.
static int64_t cut_cost(const Forward *f, int position) {
    return 2 * f->crossing[position] + (f->before[position] == f->before[position - 1]);
}

// Shares the saved bytes about equally among `count` segments. Segment i runs from starts[i] to starts[i + 1].
static void cut_evenly(const Forward *f, int count, int *starts) {
    double share = (double)f->before[f->length] / count;
    int position = 1;
    starts[0] = 0;
    for (int i = 1; i < count; i++) {
        while (position < f->length && (double)f->before[position] < (i - 0.5) * share)
            position++;
        starts[i] = position;
        for (; position < f->length && (double)f->before[position] < (i + 0.5) * share; position++)
            if (cut_cost(f, position) < cut_cost(f, starts[i]))
                starts[i] = position;
    }
    starts[count] = f->length;
}

// While a segment is differentiated, its own activations are live, and what was kept for it and for those before it.
static int64_t estimate_peak(const Forward *f, int count, const int *starts) {
    int64_t kept = 0, peak = 0;
    for (int i = 0; i < count; i++) {
        kept += starts[i] < starts[i + 1] ? f->crossing[starts[i]] : 0;
        peak = MAX(peak, kept + f->before[starts[i + 1]] - f->before[starts[i]]);
    }
    return peak;
}

static int choose_segments(const Forward *f, int *starts) {
    int best = 1;
    int64_t lowest = INT64_MAX;
    for (int count = 1; count <= MAX_SEGMENTS; count++) {
        cut_evenly(f, count, starts);
        int64_t peak = estimate_peak(f, count, starts);
        best = peak < lowest ? count : best;
        lowest = MIN(peak, lowest);
    }
    cut_evenly(f, best, starts);
    return best;
}

// By value id: NULL where the value has to be computed again, and otherwise what the backward sweep reads for it.
static Value **find_kept(const Forward *f) {
    int starts[MAX_SEGMENTS + 1], count = choose_segments(f, starts), segment = 0;
    Value **stand_ins = g_new0(Value *, f->graph->value_count);
    FOR_EACH_NODE (node, f->graph) {
        while (segment < count - 1 && node->position >= starts[segment + 1])
            segment++;
        for (Value *value = node->outputs; value < node->outputs + node->op.output_count; value++) {
            const Value *root = f->roots[value->id];
            bool crosses = root == value && (segment == count - 1 || f->last_forward[value->id] >= starts[segment + 1]);
            if (!root || crosses || (root != value && stand_ins[root->id]))
                stand_ins[value->id] = value;
        }
    }
    return stand_ins;
}

static void append_copy(Graph *graph, const Node *node, Value **stand_ins) {
    Node *copy = graph_copy_node(graph, node);
    copy->note = "recomputed";
    for (int i = 0; i < node->op.input_count; i++)
        copy->inputs[i] = stand_ins[node->inputs[i]->id];
    for (int i = 0; i < node->op.output_count; i++)
        if (!stand_ins[node->outputs[i].id])
            stand_ins[node->outputs[i].id] = &copy->outputs[i];
    graph_append(graph, copy);
}

// Appends copies of all that a value needs, inputs before their readers.
static Value *recomputed(Graph *graph, Value *wanted, Value **stand_ins, GPtrArray *stack) {
    for (g_ptr_array_add(stack, wanted); stack->len > 0;) {
        guint height = stack->len;
        const Value *value = stack->pdata[height - 1];
        for (int i = 0; !stand_ins[value->id] && i < value->node->op.input_count; i++)
            if (!stand_ins[value->node->inputs[i]->id])
                g_ptr_array_add(stack, value->node->inputs[i]);
        if (stack->len > height)
            continue;
        if (!stand_ins[value->id])
            append_copy(graph, value->node, stand_ins);
        g_ptr_array_set_size(stack, (int)height - 1);
    }
    return stand_ins[wanted->id];
}

bool recompute_pass(Graph *graph, const PassOptions *options, G_GNUC_UNUSED GError **error) {
    const TrainingOptions *training = options->training;
    if (!training || !training->recompute || training->device.pipeline || training->part == PART_UPDATE ||
        training->part == PART_VALIDATION)
        return true;
    int length = graph_output(graph, 0)->value->node->position + 1;
    Forward f = {graph,
                 length,
                 graph_alloc(graph, graph->value_count * sizeof(Value *)),
                 graph_alloc(graph, graph->value_count * sizeof(int)),
                 graph_alloc(graph, graph->value_count * sizeof(bool)),
                 graph_alloc(graph, (length + 1) * sizeof(int64_t)),
                 graph_alloc(graph, (length + 1) * sizeof(int64_t))};
    find_uses(&f);
    add_up_bytes(&f);
    g_autofree Value **stand_ins = find_kept(&f);

    g_autoptr(GPtrArray) nodes = g_ptr_array_copy(graph->nodes, NULL, NULL), stack = g_ptr_array_new();
    g_ptr_array_set_size(graph->nodes, length);
    for (guint position = length; position < nodes->len; position++) {
        Node *node = nodes->pdata[position];
        for (int i = 0; i < node->op.input_count; i++)
            node->inputs[i] = recomputed(graph, node->inputs[i], stand_ins, stack);
        graph_append(graph, node);
    }
    graph_remove_dead(graph);
    return true;
}
