// The sweep: builds the graph again, in its own arena, with a rule for each node that reads a batched input.
#include "passes/batch/batch.h"

#include "ir/ops/control.h"
#include "ir/ops/integer.h"
#include "passes/batch/rules.h"
#include "passes/match.h"

#include <inttypes.h>
#include <math.h>

Value *as_stacked(const Batcher *batcher, Batched x) {
    Builder *b = batcher->b;
    Dims dims = dims_insert(b, x.dims, 0, batcher->copies);
    if (x.varies)
        return build_reshape(b, x.value, dims);
    return build_broadcast(b, made_by(x.value, &broadcast_primitive) ? x.value->node->inputs[0] : x.value, dims);
}

Value *as_joined(const Batcher *batcher, Batched x) {
    if (x.dims.count == 0)
        return as_stacked(batcher, x);
    Dims dims = x.dims;
    dims.at[0] *= batcher->copies;
    if (!x.varies && dim_of(unbroadcast(x.value), 0) == 1)
        return build_broadcast(batcher->b, unbroadcast(x.value), dims);
    return build_reshape(batcher->b, x.varies ? x.value : as_stacked(batcher, x), dims);
}

Batched batched_like(const Batcher *batcher, Value *value, const Value *like) {
    Batched x = {value, dims_of(like), true};
    bool stays_stacked =
        dim_of(like, 0) != 1 && rank_of(value) == rank_of(like) + 1 && dim_of(value, 0) == batcher->copies;
    x.value = stays_stacked ? as_stacked(batcher, x) : as_joined(batcher, x);
    return x;
}

static void copy_shared(Builder *b, const Node *node, const Batched *inputs, Value **outputs) {
    Node *copy = graph_copy_node(b->graph, node);
    for (int i = 0; i < node->op.input_count; i++)
        copy->inputs[i] = inputs[i].value;
    build_keep(b, copy);
    for (int i = 0; i < node->op.output_count; i++)
        outputs[i] = copy->outputs[i].replacement ? copy->outputs[i].replacement : &copy->outputs[i];
}

Batched *batch_nodes(Batcher *batcher, const Graph *graph, const Batched *inputs) {
    Builder *b = batcher->b;
    Batched *values = build_alloc(b, graph->value_count, sizeof(Batched));
    for (int i = 0; i < (int)graph->inputs->len; i++)
        values[graph_input(graph, i)->id] = inputs[i];
    FOR_EACH_NODE (node, graph) {
        if (node->op.primitive == &input_primitive)
            continue;
        Batched *operands = build_alloc(b, node->op.input_count, sizeof(Batched));
        Value **results = build_alloc(b, node->op.output_count, sizeof(Value *));
        bool varies = false;
        for (int i = 0; i < node->op.input_count; i++) {
            operands[i] = values[node->inputs[i]->id];
            varies |= operands[i].varies;
        }
        b->origin = node->origin;
        if (varies)
            batch_node(batcher, node, operands, results);
        else
            copy_shared(b, node, operands, results);
        for (int i = 0; i < node->op.output_count; i++) {
            const Value *old = &node->outputs[i];
            values[old->id] = varies ? batched_like(batcher, results[i], old) : (Batched){results[i], dims_of(old)};
            if (!values[old->id].value->name)
                values[old->id].value->name = old->name;
        }
    }
    return values;
}

static Batched batched_input(const Batcher *batcher, const Value *old, InputRole role) {
    Builder *b = batcher->b;
    Type type = old->type;
    type.dims[0] *= role == INPUT_JOINED ? batcher->copies : 1;
    Batched x = {build_input(b, old->name, &type), dims_of(old), role != INPUT_SHARED};
    if (role == INPUT_KEYS)
        x.value = build_add(b, x.value, build_iota(b, type.dtype, dims_insert(b, x.dims, 0, batcher->copies), 0));
    return x;
}

// One copy makes momentum * old + share. After n of them, that is momentum^n * old plus the shares, each of which has
// decayed once for every copy after its own.
static Value *running_average(const Batcher *batcher, const Batched *values, const Value *output) {
    Builder *b = batcher->b;
    const Value *sum = output;
    while (made_by(sum, &reshape_primitive) || is_map(sum, OP_CAST))
        sum = sum->node->inputs[0];
    const Value *decayed = map_operand(sum, OP_ADD, 0);
    double momentum;
    build_require(b, uniform_number(map_operand(decayed, OP_MUL, 1), &momentum) && !values[decayed->id].varies,
                  "'%s' is not a running average", output->name);
    b->origin = sum->node->origin;
    Value *shares = as_stacked(batcher, values[map_operand(sum, OP_ADD, 1)->id]);
    Dims column = dims_filled(rank_of(shares), 1);
    column.at[0] = batcher->copies;
    Tensor *decays = build_tensor(b, dtype_of(sum), column);
    for (int64_t copy = 0; copy < batcher->copies; copy++)
        tensor_set_double(decays, copy, pow(momentum, (double)(batcher->copies - 1 - copy)));
    Value *fresh = build_reduce(b, OP_ADD, build_mul(b, shares, build_constant(b, decays)), DIMS(0));
    Value *old = build_binary_number(b, OP_MUL, values[decayed->id].value, tensor_double(decays, 0));
    return build_reshape(b, build_cast(b, build_add(b, old, fresh), dtype_of(output)), dims_of(output));
}

// Whether a product of bytes has a zero point that is computed at run time, as by DynamicQuantizeLinear.
static bool quantizes_dynamically(const Graph *graph) {
    FOR_EACH_NODE (node, graph) {
        const Value *zero_point = NULL;
        if (node->op.primitive == &integer_conv_primitive)
            zero_point = node->inputs[INTEGER_X_ZERO];
        else if (node->op.primitive == &matmul_primitive && ((const MatmulAttrs *)node->op.attrs)->widen)
            zero_point = map_operand(view_root(node->inputs[0]), OP_SUB, 1);
        if (zero_point && !zero_point->is_constant)
            return true;
    }
    return false;
}

// As batch_nodes, but the whole graph becomes the body of a loop over the copies. Only the outputs are given.
static Batched *loop_over_copies(Batcher *batcher, const Graph *graph, const Batched *inputs) {
    CountedLoop *loop = loop_begin(batcher->b, batcher->copies, false);
    Batched *rows = build_alloc(batcher->b, graph->inputs->len, sizeof(Batched));
    for (guint i = 0; i < graph->inputs->len; i++)
        rows[i] =
            inputs[i].varies ? (Batched){loop_row(loop, as_stacked(batcher, inputs[i])), inputs[i].dims} : inputs[i];
    Batched *values = batch_nodes(batcher, graph, rows);
    for (int i = 0; i < (int)graph->outputs->len; i++) {
        Batched *output = &values[graph_output(graph, i)->value->id];
        if (!output->varies)
            loop_stack(loop, output->value, &output->value);
        output->varies = true;
    }
    batcher->b->origin = NULL;
    loop_end(loop);
    return values;
}

typedef struct {
    const Batching *batching;
    Graph old; // the lists of nodes and inputs as they were
    Batcher batcher;
} Sweep;

static void build_batched(Builder *b, void *data) {
    Sweep *sweep = data;
    const Batching *batching = sweep->batching;
    Batcher *batcher = &sweep->batcher;
    Batched *inputs = build_alloc(b, sweep->old.inputs->len, sizeof(Batched));
    for (int i = 0; i < (int)sweep->old.inputs->len; i++)
        inputs[i] = batched_input(batcher, graph_input(&sweep->old, i), batching->roles[i]);
    // Each copy would have a zero point of its own, and the products of bytes, which are twice as fast, take only one.
    bool loops = batching->multiplies_bytes && quantizes_dynamically(&sweep->old);
    const Batched *values = (loops ? loop_over_copies : batch_nodes)(batcher, &sweep->old, inputs);
    for (int i = 0, count = (int)b->graph->outputs->len; i < count; i++) {
        GraphOutput *output = graph_output(b->graph, i);
        const Value *old = output->value;
        if (i >= count - batching->running_averages)
            output->value = running_average(batcher, values, old);
        else
            output->value = (dim_of(old, 0) == batching->examples ? as_joined : as_stacked)(batcher, values[old->id]);
    }
}

bool graph_batch(Graph *graph, const Batching *batching, GError **error) {
    Sweep sweep = {batching, *graph};
    g_autoptr(GPtrArray) old_nodes = graph->nodes;
    g_autoptr(GPtrArray) old_inputs = graph->inputs;
    graph->nodes = g_ptr_array_sized_new(old_nodes->len);
    graph->inputs = g_ptr_array_sized_new(old_inputs->len);
    g_autoptr(Builder) b = builder_new(graph);
    sweep.batcher = (Batcher){b, batching->copies};
    if (!build_guarded(b, build_batched, &sweep, error)) {
        if (b->origin)
            g_prefix_error(error, "node %s: ", b->origin);
        return false;
    }
    const Node *repeated = sweep.batcher.repeated;
    if (repeated && batching->notes)
        g_ptr_array_add(batching->notes,
                        g_strdup_printf("some nodes, such as \"%s\" (%s), cannot take a larger batch at once, and are "
                                        "run %" PRId64 " times",
                                        repeated->origin ? repeated->origin : "", repeated->op.primitive->name,
                                        batching->copies));
    graph_remove_dead(graph);
    return true;
}
