// Products claim their epilogues first. Then each remaining elementwise node, last first, absorbs the elementwise
// producers that nobody else reads.
#include "backend/fused/fusion.h"

#include "ir/constant.h"
#include "ir/ops.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Graph *graph;
    bool fuse, rescales;
    Group **groups;
    Node **sole_readers;
} Fusion;

typedef struct {
    Node *nodes[MAX_CHAIN_OPS];
    int count;
} Members;

Node **find_sole_readers(Graph *graph) {
    graph_count_readers(graph);
    Node **readers = graph_alloc(graph, graph->value_count * sizeof(Node *));
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->op.input_count; i++)
            if (node->inputs[i]->readers == 1)
                readers[node->inputs[i]->id] = node;
    return readers;
}

static const char *node_name(const Node *node) {
    if (node->display)
        return node->display;
    return node->op.primitive == &map_primitive ? scalar_op_name(((const MapAttrs *)node->op.attrs)->op)
                                                : node->op.primitive->name;
}

void describe_nodes(Graph *graph, Node *const *nodes, int count, const char **name, const char **origin) {
    *name = node_name(nodes[0]);
    *origin = nodes[0]->origin ? nodes[0]->origin : "";
    if (count == 1)
        return;
    GString *names = g_string_new(*name), *origins = g_string_new(*origin);
    for (int i = 1; i < count; i++) {
        if (op_is_view(&nodes[i]->op))
            continue;
        g_string_append(g_string_append_c(names, '+'), node_name(nodes[i]));
        if (nodes[i]->origin && g_strcmp0(nodes[i]->origin, nodes[i - 1]->origin) != 0)
            g_string_append(g_string_append(origins, origins->len ? ", " : ""), nodes[i]->origin);
    }
    *name = graph_own(graph, g_string_free(names, false), g_free);
    *origin = graph_own(graph, g_string_free(origins, false), g_free);
}

static void finish_group(Fusion *f, Group *group, const Members *members) {
    group->head = members->nodes[0];
    group->last = members->nodes[members->count - 1];
    for (int i = 0; i < members->count; i++)
        f->groups[members->nodes[i]->position] = group;
    describe_nodes(f->graph, members->nodes, members->count, &group->name, &group->origin);
    // The result may overwrite an operand if every member between the two works in place.
    Node *node = group->last;
    while (node->inplace.name && !group->overwrites) {
        Value *target = node->inputs[node->inplace.input];
        node = target->node;
        if (f->groups[node->position] != group)
            group->overwrites = target;
    }
}

static Group *new_group(Fusion *f, GroupKind kind) {
    Group *group = graph_alloc(f->graph, group_bytes(kind));
    group->kind = kind;
    return group;
}

// The value before any broadcast.
static Value *unspread(Value *value) {
    return made_by(value, &broadcast_primitive) ? value->node->inputs[0] : value;
}

static bool take_addend(Group *group, Value *addend, int column_axis) {
    Value *source = unspread(addend);
    int64_t columns = dim_of(addend, column_axis);
    if (dim_of(source, column_axis) != columns || count_of(view_root(source)) < columns)
        return false;
    if (count_of(source) == columns && !group->bias)
        group->bias = source;
    else if (!group->residual)
        group->residual = addend;
    else
        return false;
    return true;
}

static bool take_clamp(Epilogue *epilogue, double low, double high) {
    if (!(low <= high))
        return false;
    *epilogue = (Epilogue){.activation = OP_CLAMP, .low = low, .high = high};
    return true;
}

static bool take_into_epilogue(Group *group, Node *reader, Value *result, int column_axis) {
    Value **in = reader->inputs;
    if (reader->op.primitive == &add_bias_primitive) {
        bool fits = in[0] == result && !group->bias && (column_axis == 1 || rank_of(result) == 2);
        group->bias = fits ? in[1] : group->bias;
        return fits;
    }
    if (reader->op.primitive != &map_primitive)
        return false;
    ScalarOp op = ((const MapAttrs *)reader->op.attrs)->op;
    double low, high;
    switch (op) {
    case OP_ADD: return take_addend(group, in[in[0] == result], column_axis);
    case OP_RELU: return take_clamp(&group->epilogue, 0, INFINITY);
    case OP_MAX: return constant_scalar(in[in[0] == result], &low) && take_clamp(&group->epilogue, low, INFINITY);
    case OP_LEAKY_RELU:
        if (!constant_scalar(in[1], &low))
            return false;
        group->epilogue = (Epilogue){.activation = op, .low = low};
        return true;
    case OP_CLAMP:
        return constant_scalar(in[1], &low) && constant_scalar(in[2], &high) && take_clamp(&group->epilogue, low, high);
    default: group->epilogue.activation = epilogue_supports(op) ? op : OP_COPY; return epilogue_supports(op);
    }
}

// Takes a number that multiplies or is added to the result, as networks with a learnt affine after each activation
// have.
static bool take_operation(Fusion *f, Members *members, ScalarOp op, double *number) {
    Value *result = members->nodes[members->count - 1]->outputs;
    Node *reader = f->sole_readers[result->id];
    if (!reader || f->groups[reader->position] || !is_map(reader->outputs, op) ||
        !constant_scalar(reader->inputs[reader->inputs[0] == result], number))
        return false;
    members->nodes[members->count++] = reader;
    return true;
}

static void take_rescaling(Fusion *f, Epilogue *epilogue, Members *members) {
    double scale, shift;
    bool scales = take_operation(f, members, OP_MUL, &scale), shifts = take_operation(f, members, OP_ADD, &shift);
    if (scales || shifts) {
        epilogue->rescales = true;
        epilogue->scale = scales ? scale : 1;
        epilogue->shift = shifts ? shift : -0.0; // which keeps the sign of any zero
    }
}

bool contraction_has_codelet(const Node *node) {
    enum { MAX_PHASES = 1 << 12 }; // a transposed convolution is lowered as one convolution for each
    const Primitive *primitive = node->op.primitive;
    bool is_conv = primitive == &conv_primitive || primitive == &conv_transpose_primitive ||
                   primitive == &conv_weight_grad_primitive;
    if (!is_conv && primitive != &matmul_primitive)
        return false;
    bool floats = dtype_is_float(dtype_of(node->outputs)) && dtype_of(node->outputs) != DT_F64;
    if (!is_conv)
        return floats || ((const MatmulAttrs *)node->op.attrs)->widen;
    const Window *window = &((const ConvAttrs *)node->op.attrs)->window;
    return floats && window->kernel.count <= 3 && dims_product(window->kernel) <= MAX_TAPS &&
           (primitive != &conv_transpose_primitive || dims_product(window->strides) <= MAX_PHASES);
}

static bool is_contraction(const Node *node) {
    const Primitive *primitive = node->op.primitive;
    return (primitive == &matmul_primitive || primitive == &conv_primitive || primitive == &conv_transpose_primitive) &&
           dtype_is_float(dtype_of(node->outputs));
}

static void group_contraction(Fusion *f, Node *head) {
    Group *group = new_group(f, GROUP_CONTRACTION);
    Members members = {{head}, 1};
    bool is_matmul = head->op.primitive == &matmul_primitive;
    bool fuses = f->fuse && contraction_has_codelet(head) && count_of(head->outputs) > 0;
    int taken = 1;
    for (Value *result = head->outputs; fuses && group->epilogue.activation == OP_COPY;) {
        Node *reader = f->sole_readers[result->id];
        if (!reader || f->groups[reader->position])
            break;
        bool regroups_rows = is_matmul && members.count == 1 && reader->op.primitive == &reshape_primitive &&
                             rank_of(reader->outputs) > 0 && dim_of(reader->outputs, -1) == dim_of(result, -1);
        if (!regroups_rows && !take_into_epilogue(group, reader, result, is_matmul ? -1 : 1))
            break;
        members.nodes[members.count++] = reader;
        taken = regroups_rows ? taken : members.count;
        result = reader->outputs;
    }
    members.count = taken;
    if (f->rescales && group->epilogue.activation != OP_COPY)
        take_rescaling(f, &group->epilogue, &members);
    group->epilogue.bias = group->bias != NULL;
    group->epilogue.residual = group->residual != NULL;
    finish_group(f, group, &members);
}

static bool is_elementwise(const Node *node) {
    return node->op.primitive == &map_primitive || node->op.primitive == &add_bias_primitive;
}

// The values that a growing chain reads from outside, and how often it reads each.
typedef struct {
    ChainInput inputs[MAX_CHAIN_INPUTS + MAX_ARITY];
    int reads[MAX_CHAIN_INPUTS + MAX_ARITY];
    int count;
} StageStart;

static ChainInput operand_of(const Node *node, int input) {
    return (ChainInput){node->inputs[input], node->op.primitive == &add_bias_primitive && input == 1};
}

static int find_input(const ChainInput *inputs, int count, ChainInput wanted) {
    int i = 0;
    while (i < count && (inputs[i].value != wanted.value || inputs[i].is_bias != wanted.is_bias))
        i++;
    return i;
}

static void add_operands(StageStart *stage_start, const Node *node) {
    for (int k = 0; k < node->op.input_count; k++) {
        int i = find_input(stage_start->inputs, stage_start->count, operand_of(node, k));
        if (i == stage_start->count) {
            stage_start->inputs[stage_start->count++] = operand_of(node, k);
            stage_start->reads[i] = 0;
        }
        stage_start->reads[i]++;
    }
}

static bool absorb_one(Fusion *f, StageStart *stage_start, Members *members) {
    for (int i = 0; i < stage_start->count; i++) {
        Value *value = stage_start->inputs[i].value;
        if (stage_start->inputs[i].is_bias || stage_start->reads[i] != value->readers || !is_elementwise(value->node) ||
            f->groups[value->node->position])
            continue;
        StageStart wider = *stage_start;
        wider.count--;
        wider.inputs[i] = wider.inputs[wider.count];
        wider.reads[i] = wider.reads[wider.count];
        add_operands(&wider, value->node);
        if (wider.count > MAX_CHAIN_INPUTS)
            continue;
        *stage_start = wider;
        members->nodes[members->count++] = value->node;
        return true;
    }
    return false;
}

static int by_position(const void *a, const void *b) {
    return (*(Node *const *)a)->position - (*(Node *const *)b)->position;
}

static void group_chain(Fusion *f, Node *last) {
    Members members = {{last}, 1};
    StageStart stage_start = {0};
    add_operands(&stage_start, last);
    while (f->fuse && members.count < MAX_CHAIN_OPS && absorb_one(f, &stage_start, &members))
        continue;
    qsort(members.nodes, members.count, sizeof(Node *), by_position);

    Group *group = new_group(f, GROUP_CHAIN);
    ChainInput known[MAX_CHAIN_INPUTS + MAX_CHAIN_OPS];
    int count = group->input_count = stage_start.count;
    memcpy(known, stage_start.inputs, count * sizeof *known);
    memcpy(group->inputs, known, count * sizeof *known);
    for (int i = 0; i < members.count; i++) {
        Node *node = members.nodes[i];
        ChainOp *chain_op = &group->chain.ops[group->chain.count++];
        chain_op->op = node->op.primitive == &map_primitive ? ((const MapAttrs *)node->op.attrs)->op : OP_ADD;
        chain_op->dtype = dtype_of(node->outputs);
        for (int k = 0; k < node->op.input_count; k++)
            chain_op->operands[k] = find_input(known, count, operand_of(node, k));
        known[count++] = (ChainInput){node->outputs, false};
    }
    finish_group(f, group, &members);
}

static void group_alone(Fusion *f, Node *node) {
    finish_group(f, new_group(f, GROUP_SINGLE), &(Members){{node}, 1});
}

static Group **make_groups(Graph *graph, bool fuse, bool rescales, const bool *reserved) {
    int count = (int)graph->nodes->len;
    Fusion f = {graph, fuse, rescales, graph_alloc(graph, count * sizeof(Group *)), find_sole_readers(graph)};
    for (int position = 0; reserved && position < count; position++)
        if (reserved[position])
            group_alone(&f, graph_node(graph, position));
    // Last first, so that a sum of two products goes to the later one, and neither is delayed.
    for (int position = count - 1; position >= 0; position--)
        if (!f.groups[position] && is_contraction(graph_node(graph, position)))
            group_contraction(&f, graph_node(graph, position));
    for (int position = count - 1; position >= 0; position--)
        if (!f.groups[position])
            (is_elementwise(graph_node(graph, position)) ? group_chain : group_alone)(&f, graph_node(graph, position));
    return f.groups;
}

Group **fuse_graph(Graph *graph, bool fuse) {
    return make_groups(graph, fuse, true, NULL);
}

Group **fuse_graph_except(Graph *graph, bool fuse, const bool *reserved) {
    return make_groups(graph, fuse, false, reserved);
}
