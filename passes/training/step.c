// Builds the loss on the model's prediction, differentiates it, and has the optimiser update each weight.
//
// No update takes in a number that is not finite. Each is a select between the old state and the new, which costs
// nothing inside its loop, and the caller learns from the loss and the probes that it was skipped.
#include "passes/training/step.h"

#include "ir/builder.h"
#include "ir/constant.h"
#include "ir/ops/collectives.h"
#include "passes/match.h"
#include "passes/precision/precision.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    int input;
    Value *gradient; // NULL if the loss does not depend on it
    Value *probe;
    int readiness;          // where in the backward sweep its gradient is complete
    int shards, shard_axis; // see Update
} Weight;

typedef struct {
    const TrainingOptions *options;
    char **names;
    GPtrArray *notes;
    GHashTable *inputs; // name -> index
    Weight *weights;    // in the order of `names`
    Weight **reached;   // those with gradients, as the backward sweep finishes them
    int count, reached_count;
    Value *adds;
} StepBuilder;

static int input_named(const StepBuilder *s, const char *name) {
    return GPOINTER_TO_INT(g_hash_table_lookup(s->inputs, name));
}

static Value *scalar_input(Builder *b, const char *name, DType dtype) {
    return build_input(b, name, &(Type){dtype});
}

static int by_readiness(const void *first, const void *second) {
    const Weight *a = *(Weight *const *)first, *b = *(Weight *const *)second;
    return a->readiness != b->readiness ? a->readiness - b->readiness : a->input - b->input;
}

static void note_unreached(const StepBuilder *s) {
    int first = 0;
    while (first < s->count && s->weights[first].gradient)
        first++;
    if (s->notes && first < s->count)
        g_ptr_array_add(s->notes, g_strdup_printf("the loss does not depend on %d of the weights, such as '%s', so "
                                                  "they stay as they are",
                                                  s->count - s->reached_count, s->names[first]));
}

static void differentiate(Builder *b, StepBuilder *s, Value *loss) {
    Value **xs = build_alloc(b, s->count, sizeof(Value *)), **gradients = build_alloc(b, s->count, sizeof(Value *));
    for (int i = 0; i < s->count; i++) {
        s->weights[i].input = input_named(s, s->names[i]);
        xs[i] = graph_input(b->graph, s->weights[i].input);
    }
    Value *seed = s->options->scales_loss ? build_cast(b, scalar_input(b, SCALE_INPUT, DT_F32), dtype_of(loss))
                                          : build_number(b, loss, 1);
    build_gradients(b, &loss, &seed, 1, xs, gradients, s->count);
    for (int i = 0; i < s->count; i++) {
        double number;
        if (constant_scalar(gradients[i], &number) && number == 0)
            continue;
        s->weights[i].readiness = gradients[i]->id;
        Value *narrow = map_operand(gradients[i], OP_CAST, 0);
        bool was_widened = narrow && dtype_of(narrow) == DT_F16 && dtype_of(gradients[i]) == DT_F32;
        s->weights[i].gradient = was_widened ? narrow : gradients[i];
        s->reached[s->reached_count++] = &s->weights[i];
    }
    build_require(b, s->reached_count > 0, "the loss depends on none of the weights that are to be trained");
    qsort(s->reached, s->reached_count, sizeof(Weight *), by_readiness);
    note_unreached(s);
}

// The type of a weight's sums and updates.
static DType wide_dtype(const Weight *weight) {
    return dtype_of(weight->gradient) == DT_F64 ? DT_F64 : DT_F32;
}

static int sum_state(Builder *b, const Weight *weight) {
    Type type = type_make(wide_dtype(weight), dims_of(weight->gradient));
    return build_state(b, graph_input(b->graph, weight->input)->name, SUM_ROLE, &type);
}

static Value *adds_input(Builder *b, StepBuilder *s) {
    return s->adds = s->adds ? s->adds : scalar_input(b, ADDS_INPUT, DT_BOOL);
}

// Returns the new sum.
static Value *add_to_sum(Builder *b, StepBuilder *s, int state, Value *term) {
    Value *sum = graph_input(b->graph, state);
    return build_new_state(b, state, build_select(b, adds_input(b, s), build_add(b, sum, term), term));
}

static void accumulate(Builder *b, StepBuilder *s) {
    adds_input(b, s);
    for (int i = 0; i < s->reached_count; i++)
        add_to_sum(b, s, sum_state(b, s->reached[i]), build_widened(b, s->reached[i]->gradient));
}

// ---- On tiles, sums over the batches, the replicas and the ranks are part of the graph.

static int replicas_of(const StepBuilder *s) {
    return MAX(s->options->device.replicas, 1);
}

static bool is_shared(const DeviceStep *device) {
    return device->batches > 1 || device->replicas > 1 || device->ranks > 1;
}

static Value *sum_over_batches(Builder *b, StepBuilder *s, const char *owner, Value *x) {
    if (s->options->device.batches <= 1)
        return x;
    return BUILD(b, &after_batches_primitive, NULL, add_to_sum(b, s, build_state(b, owner, SUM_ROLE, &x->type), x));
}

static Value *sum_over_ranks(Builder *b, const StepBuilder *s, Value *x) {
    int ranks = s->options->device.ranks;
    return ranks <= 1       ? x
           : x->is_constant ? build_binary_number(b, OP_MUL, x, ranks)
                            : BUILD(b, &rank_sum_primitive, NULL, x);
}

static Value *sum_over_workers(Builder *b, const StepBuilder *s, Value *x) {
    Value *flat = build_reshape(b, x, DIMS(count_of(x)));
    return build_reshape(b, sum_over_ranks(b, s, build_all_reduce(b, OP_ADD, flat, replicas_of(s))), dims_of(x));
}

// Each replica is left with the sum of the part that it updates. For a small weight, that is the whole.
static void sum_gradient(Builder *b, StepBuilder *s, Weight *weight) {
    enum { FEWEST_SHARDED = 8192 };
    const char *name = b->origin = graph_input(b->graph, weight->input)->name;
    Value *sum = sum_over_batches(b, s, name, build_widened(b, weight->gradient));
    bool may_shard =
        replicas_of(s) > 1 && count_of(sum) >= FEWEST_SHARDED && rank_of(sum) < MAX_RANK && !sum->is_constant;
    for (int axis = rank_of(sum) - 1; may_shard && axis >= 0; axis--)
        if (dim_of(sum, axis) % replicas_of(s) == 0) {
            weight->shards = replicas_of(s);
            weight->shard_axis = axis;
        }
    weight->gradient =
        weight->shards ? sum_over_ranks(b, s, build_reduce_scatter(b, OP_ADD, sum, weight->shards, weight->shard_axis))
                       : sum_over_workers(b, s, sum);
}

// Puts the nodes from `first` on just after the inputs, and has all others read the replacements of their operands.
static void move_to_front(Graph *graph, int first, Value *const *replacements) {
    g_autoptr(GPtrArray) nodes = g_ptr_array_copy(graph->nodes, NULL, NULL);
    g_ptr_array_set_size(graph->nodes, 0);
    for (int turn = 0; turn < 3; turn++)
        for (int position = 0; position < (int)nodes->len; position++) {
            Node *node = nodes->pdata[position];
            if (turn != (node->op.primitive == &input_primitive ? 0 : position >= first ? 1 : 2))
                continue;
            for (int i = 0; turn == 2 && i < node->op.input_count; i++)
                if (replacements[node->inputs[i]->id])
                    node->inputs[i] = replacements[node->inputs[i]->id];
            graph_append(graph, node);
        }
}

// A statistic changes only if the step holds, so until then its batches update a running copy. This makes them read
// those, and returns their numbers as inputs.
static int *run_statistics(Builder *b, StepBuilder *s) {
    Graph *graph = b->graph;
    int count = (int)g_strv_length(s->options->statistics), first = (int)graph->nodes->len;
    int *running = build_alloc(b, count + 1, sizeof(int));
    Value **replacements = build_alloc(b, graph->value_count, sizeof(Value *));
    for (int i = 0; i < count; i++) {
        Value *statistic = graph_input(graph, input_named(s, s->options->statistics[i]));
        running[i] = build_state(b, statistic->name, RUNNING_ROLE, &statistic->type);
        replacements[statistic->id] = build_select(b, adds_input(b, s), graph_input(graph, running[i]), statistic);
    }
    move_to_front(graph, first, replacements);
    return running;
}

static void update_statistic(Builder *b, StepBuilder *s, int input, int running, Value *value, Value *skip) {
    Value *old = graph_input(b->graph, input);
    int workers = replicas_of(s) * MAX(s->options->device.ranks, 1);
    b->origin = old->name;
    if (running >= 0)
        value = BUILD(b, &after_batches_primitive, NULL, build_new_state(b, running, value));
    if (workers > 1)
        value = build_cast(b, build_binary_number(b, OP_DIV, sum_over_workers(b, s, build_widened(b, value)), workers),
                           dtype_of(old));
    build_new_state(b, input, build_select(b, skip, old, value));
}

// ---- The update

// Each row is summed first, since one sum cannot be shared among threads.
static Value *sum_of_all(Builder *b, Value *x) {
    enum { LARGE = 1 << 16 };
    if (rank_of(x) > 1 && count_of(x) >= LARGE)
        x = build_reduce(b, OP_ADD, x, dims_range(dims_iota(rank_of(x)), 1, rank_of(x)));
    return build_reshape(b, rank_of(x) ? build_reduce(b, OP_ADD, x, dims_iota(rank_of(x))) : x, NO_DIMS);
}

// The sum of a gradient or, where its length is wanted too, of its squares. A narrow one is widened by way of its
// magnitude, or this cast would be merged with the update's, and the wide form would wait for the update.
static void build_probe(Builder *b, const StepBuilder *s, Weight *weight) {
    Value *terms = weight->gradient;
    if (dtype_of(terms) != wide_dtype(weight))
        terms = build_widened(b, build_unary(b, OP_ABS, terms));
    terms = s->options->clip_norm > 0 ? build_mul(b, terms, terms) : terms;
    weight->probe = build_cast(b, sum_of_all(b, terms), DT_F32);
}

// The replicas add up the probes of their parts in one exchange. A whole weight's is the same on all.
static Value *sum_of_probes(Builder *b, const StepBuilder *s) {
    Value **parts = build_alloc(b, s->reached_count, sizeof(Value *));
    for (int i = 0; i < s->reached_count; i++) {
        Weight *weight = s->reached[i];
        if (!weight->probe)
            build_probe(b, s, weight);
        parts[i] = build_reshape(b, weight->probe, DIMS(1));
        if (replicas_of(s) > 1 && !weight->shards)
            parts[i] = build_binary_number(b, OP_DIV, parts[i], replicas_of(s));
    }
    Value *probes = build_all_reduce(b, OP_ADD, build_concat(b, parts, s->reached_count, 0), replicas_of(s));
    for (int i = 0; replicas_of(s) > 1 && i < s->reached_count; i++)
        s->reached[i]->probe = build_reshape(b, build_slice_axis(b, probes, 0, i, i + 1), NO_DIMS);
    return sum_of_all(b, probes);
}

static bool unscales(const TrainingOptions *options) {
    return options->scales_loss || options->part == PART_UPDATE || is_shared(&options->device);
}

bool step_is_all_or_nothing(const TrainingOptions *options) {
    return unscales(options) || options->clip_norm > 0;
}

// What multiplies every gradient, to undo the scaling and then to clip.
static Value *gradient_factor(Builder *b, const TrainingOptions *options, Value *sum_of_squares) {
    Value *unscale = unscales(options) ? scalar_input(b, UNSCALE_INPUT, DT_F32) : build_scalar(b, DT_F32, 1);
    if (options->clip_norm == 0)
        return unscale;
    Value *norm = build_binary_number(b, OP_ADD, build_mul(b, build_unary(b, OP_SQRT, sum_of_squares), unscale), 1e-6);
    Value *share = build_div(b, build_number(b, norm, options->clip_norm), norm);
    return build_mul(b, unscale, build_binary_number(b, OP_MIN, share, 1));
}

// `loss` may be NULL.
static Value *either_is_not_finite(Builder *b, Value *probe, Value *loss) {
    Value *sum = loss ? build_add(b, probe, build_cast(b, loss, DT_F32)) : probe;
    return build_unary(b, OP_NOT, build_binary_number(b, OP_LESS_EQUAL, build_unary(b, OP_ABS, sum), FLT_MAX));
}

static void update_weight(Update *update, const Weight *weight, Value *factor) {
    Builder *b = update->b;
    const Value *value = graph_input(b->graph, weight->input);
    b->origin = update->name = value->name;
    graph_add_output(b->graph, graph_printf(b->graph, "%s$" PROBE_ROLE, value->name), weight->probe);
    Value *gradient = build_widened(b, weight->gradient);
    if (factor)
        gradient = build_mul(b, gradient, build_cast(b, factor, dtype_of(gradient)));
    Type wide = type_make(dtype_of(gradient), dims_of(value));
    update->shards = weight->shards;
    update->shard_axis = weight->shard_axis;
    build_update(update, weight->input,
                 dtype_of(value) == wide.dtype ? weight->input : build_state(b, value->name, MASTER_ROLE, &wide),
                 gradient);
}

// Where all gradients are at hand anyway, or an overflow is to be expected, all weights move or none does. Otherwise
// each looks at its own gradient alone, which can then be used and freed as soon as it is complete.
// Returns the sum of the probes, if it has needed that.
static Value *update_weights(Builder *b, const StepBuilder *s, Value *loss) {
    const TrainingOptions *options = s->options;
    Value *total = step_is_all_or_nothing(options) ? sum_of_probes(b, s) : NULL;
    Value *factor = total ? gradient_factor(b, options, total) : NULL;

    Update update = {b, &options->optimizer, .rate = scalar_input(b, RATE_INPUT, DT_F32)};
    if (!isnan(options->optimizer.beta1)) {
        update.mean_gain = scalar_input(b, MEAN_GAIN_INPUT, DT_F32);
        update.root_gain = scalar_input(b, ROOT_GAIN_INPUT, DT_F32);
    }
    for (int i = 0; i < s->reached_count; i++) {
        if (!total)
            build_probe(b, s, s->reached[i]);
        update.skip = either_is_not_finite(b, total ? total : s->reached[i]->probe, loss);
        update_weight(&update, s->reached[i], factor);
    }
    return total;
}

// `statistics` are their new values after one batch, and `running` what run_statistics gave, or NULL.
static void update_on_device(Builder *b, StepBuilder *s, Value *loss, const GraphOutput *statistics,
                             const int *running) {
    const TrainingOptions *options = s->options;
    if (is_shared(&options->device)) {
        for (int i = 0; i < s->reached_count; i++)
            sum_gradient(b, s, s->reached[i]);
        b->origin = "update";
        loss = sum_over_workers(b, s, sum_over_batches(b, s, LOSS_OUTPUT_NAME, build_widened(b, loss)));
    }
    Value *total = update_weights(b, s, loss);
    if (!options->device.several_steps && !options->statistics[0])
        return;
    b->origin = "update";
    Value *skip = either_is_not_finite(b, total ? total : sum_of_probes(b, s), loss);
    if (options->device.several_steps)
        graph_add_output(b->graph, STEPPED_OUTPUT, build_unary(b, OP_NOT, skip));
    for (int i = 0; options->statistics[i]; i++)
        update_statistic(b, s, input_named(s, options->statistics[i]), running ? running[i] : -1, statistics[i].value,
                         skip);
}

// Merges the nodes from `first` on into the backward sweep. Each follows the nodes that make its operands and the last
// that reads its weight, so a gradient is used while it is in the cache, and its memory serves the next.
static void interleave_updates(Graph *graph, int first) {
    int count = (int)graph->nodes->len, swept = 0;
    g_autofree int *free_from = g_new0(int, graph->value_count); // by id: the position after the last use in the sweep
    g_autofree Node **nodes = g_memdup2(graph->nodes->pdata, count * sizeof(Node *));
    for (int position = 0; position < first; position++) {
        for (int i = 0; i < nodes[position]->op.output_count; i++)
            free_from[nodes[position]->outputs[i].id] = position + 1;
        for (int i = 0; i < nodes[position]->op.input_count; i++)
            if (made_by(view_root(nodes[position]->inputs[i]), &input_primitive))
                free_from[view_root(nodes[position]->inputs[i])->id] = position + 1;
    }
    g_ptr_array_set_size(graph->nodes, 0);
    for (int position = first; position < count; position++) {
        for (int i = 0; i < nodes[position]->op.input_count; i++)
            while (swept < free_from[nodes[position]->inputs[i]->id])
                graph_append(graph, nodes[swept++]);
        graph_append(graph, nodes[position]);
    }
    while (swept < first)
        graph_append(graph, nodes[swept++]);
}

static void build_step(Builder *b, void *data) {
    StepBuilder *s = data;
    const TrainingOptions *options = s->options;
    Graph *graph = b->graph;
    GArray *given = graph_own(graph, g_array_copy(graph->outputs), (GDestroyNotify)g_array_unref);
    g_array_set_size(graph->outputs, 0);

    bool on_device = options->device.batches > 0 && options->part == PART_WHOLE;
    int *running = on_device && options->device.batches > 1 ? run_statistics(b, s) : NULL;

    b->origin = "loss";
    Value *prediction = g_array_index(given, GraphOutput, 0).value;
    Value *target = options->loss.target.dtype ? build_input(b, TARGET_INPUT, &options->loss.target) : NULL;
    Value *losses = build_losses(b, &options->loss, prediction, target, s->notes);
    if (options->part == PART_VALIDATION) {
        graph_add_output(graph, LOSSES_OUTPUT, losses);
        if (options->loss.classes)
            graph_add_output(graph, GUESSES_OUTPUT, build_guesses(b, &options->loss, prediction));
        return;
    }
    Value *loss = build_reshape(b, build_mean(b, losses, DIMS(0)), NO_DIMS);
    if (loss_weighs_labels(&options->loss))
        loss = build_mul(b, loss, build_cast(b, scalar_input(b, WEIGHTING_INPUT, DT_F32), dtype_of(loss)));
    differentiate(b, s, loss);

    b->origin = "update";
    if (options->part == PART_UPDATE) {
        for (int i = 0; i < s->reached_count; i++)
            s->reached[i]->gradient = graph_input(graph, sum_state(b, s->reached[i]));
        update_weights(b, s, NULL);
        return;
    }
    graph_add_output(graph, LOSS_OUTPUT_NAME, loss);
    for (guint i = 1; !on_device && i < given->len; i++)
        build_new_state(b, input_named(s, options->statistics[i - 1]), g_array_index(given, GraphOutput, i).value);
    int swept = (int)graph->nodes->len;
    if (on_device)
        update_on_device(b, s, loss, &g_array_index(given, GraphOutput, 1), running);
    else if (options->part == PART_GRADIENTS)
        accumulate(b, s);
    else
        update_weights(b, s, loss);
    interleave_updates(graph, swept);
}

bool build_training_step(Graph *graph, const PassOptions *options, GError **error) {
    // Training in float16 is the same on every device, so that the host can rehearse it.
    PassOptions forward = *options;
    forward.half_precision = options->training->half_precision;
    forward.stores_halves |= forward.half_precision;
    if (!apply_precision(graph, &forward, error))
        return false;
    int count = (int)g_strv_length(options->grad);
    g_autoptr(GHashTable) inputs = g_hash_table_new(g_str_hash, g_str_equal);
    for (int i = 0; i < (int)graph->inputs->len; i++)
        g_hash_table_insert(inputs, (char *)graph_input(graph, i)->name, GINT_TO_POINTER(i));
    StepBuilder s = {options->training,
                     options->grad,
                     options->notes,
                     inputs,
                     graph_alloc(graph, count * sizeof(Weight)),
                     graph_alloc(graph, count * sizeof(Weight *)),
                     count};
    g_autoptr(Builder) b = builder_new(graph);
    if (!build_guarded(b, build_step, &s, error))
        return false;
    graph_remove_dead(graph);
    return true;
}
