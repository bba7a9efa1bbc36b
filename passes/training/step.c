// Builds the loss on the model's prediction, differentiates it, and has the optimiser update each weight.
//
// No update takes in a number that is not finite. Each is a select between the old state and the new, which costs
// nothing inside its loop, and the caller learns from the loss and the probes that it was skipped.
#include "passes/training/step.h"

#include "ir/constant.h"
#include "ir/gradient.h"
#include "ir/ops.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    int input;
    Value *gradient; // NULL if the loss does not depend on it
    Value *probe;
    int readiness; // where in the backward sweep its gradient is complete
} Weight;

typedef struct {
    const TrainingOptions *options;
    char **names;
    GPtrArray *notes;
    GHashTable *inputs; // name -> index
    Weight *weights;    // in the order of `names`
    Weight **reached;   // those with gradients, as the backward sweep finishes them
    int count, reached_count;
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
        s->weights[i].gradient = build_widened(b, gradients[i]);
        s->reached[s->reached_count++] = &s->weights[i];
    }
    build_require(b, s->reached_count > 0, "the loss depends on none of the weights that are to be trained");
    qsort(s->reached, s->reached_count, sizeof(Weight *), by_readiness);
    note_unreached(s);
}

static int sum_state(Builder *b, const Weight *weight) {
    return build_state(b, graph_input(b->graph, weight->input)->name, SUM_ROLE, &weight->gradient->type);
}

static void accumulate(Builder *b, const StepBuilder *s) {
    Value *first = scalar_input(b, FIRST_INPUT, DT_BOOL);
    for (int i = 0; i < s->reached_count; i++) {
        int state = sum_state(b, s->reached[i]);
        Value *sum = graph_input(b->graph, state);
        sum = build_select(b, first, build_number(b, sum, 0), sum);
        build_new_state(b, state, build_add(b, sum, s->reached[i]->gradient));
    }
}

static void scale_gradients(Builder *b, const StepBuilder *s, Value *factor) {
    for (int i = 0; i < s->reached_count; i++) {
        Value **gradient = &s->reached[i]->gradient;
        *gradient = build_mul(b, *gradient, build_cast(b, factor, dtype_of(*gradient)));
    }
}

// Each row is summed first, since one sum cannot be shared among threads.
static Value *sum_of_all(Builder *b, Value *x) {
    enum { LARGE = 1 << 16 };
    if (rank_of(x) > 1 && count_of(x) >= LARGE)
        x = build_reduce(b, OP_ADD, x, dims_range(dims_iota(rank_of(x)), 1, rank_of(x)));
    return build_reshape(b, rank_of(x) ? build_reduce(b, OP_ADD, x, dims_iota(rank_of(x))) : x, NO_DIMS);
}

// A probe is the sum of a gradient or, where its length is wanted too, of its squares. Returns the sum of them all.
static Value *build_probes(Builder *b, const StepBuilder *s) {
    Value **parts = build_alloc(b, s->reached_count, sizeof(Value *));
    for (int i = 0; i < s->reached_count; i++) {
        Weight *weight = s->reached[i];
        Value *terms = s->options->clip_norm > 0 ? build_mul(b, weight->gradient, weight->gradient) : weight->gradient;
        weight->probe = build_cast(b, sum_of_all(b, terms), DT_F32);
        parts[i] = build_reshape(b, weight->probe, DIMS(1));
    }
    return sum_of_all(b, build_concat(b, parts, s->reached_count, 0));
}

static Value *clipping_factor(Builder *b, Value *sum_of_squares, double limit) {
    Value *norm = build_binary_number(b, OP_ADD, build_unary(b, OP_SQRT, sum_of_squares), 1e-6);
    return build_binary_number(b, OP_MIN, build_div(b, build_number(b, norm, limit), norm), 1);
}

// `loss` may be NULL.
static Value *either_is_not_finite(Builder *b, Value *probe, Value *loss) {
    Value *sum = loss ? build_add(b, probe, build_cast(b, loss, DT_F32)) : probe;
    return build_unary(b, OP_NOT, build_binary_number(b, OP_LESS_EQUAL, build_unary(b, OP_ABS, sum), FLT_MAX));
}

static void update_weight(Update *update, const Weight *weight) {
    Builder *b = update->b;
    const Value *value = graph_input(b->graph, weight->input);
    b->origin = update->name = value->name;
    graph_add_output(b->graph, graph_printf(b->graph, "%s$" PROBE_ROLE, value->name), weight->probe);
    if (dtype_of(value) == dtype_of(weight->gradient)) {
        build_update(update, weight->input, weight->gradient);
        return;
    }
    int master = build_state(b, value->name, MASTER_ROLE, &weight->gradient->type);
    build_new_state(b, weight->input, build_cast(b, build_update(update, master, weight->gradient), dtype_of(value)));
}

// Where all gradients are at hand anyway, or an overflow is to be expected, all weights move or none does. Otherwise
// each looks at its own gradient alone, which can then be used and freed as soon as it is complete.
static void update_weights(Builder *b, const StepBuilder *s, Value *loss) {
    const TrainingOptions *options = s->options;
    bool rescales = options->scales_loss || options->part == PART_UPDATE;
    if (rescales)
        scale_gradients(b, s, scalar_input(b, UNSCALE_INPUT, DT_F32));
    Value *total = build_probes(b, s);
    if (options->clip_norm > 0)
        scale_gradients(b, s, clipping_factor(b, total, options->clip_norm));

    Update update = {b, &options->optimizer, .rate = scalar_input(b, RATE_INPUT, DT_F32)};
    if (!isnan(options->optimizer.beta1)) {
        update.mean_gain = scalar_input(b, MEAN_GAIN_INPUT, DT_F32);
        update.root_gain = scalar_input(b, ROOT_GAIN_INPUT, DT_F32);
    }
    for (int i = 0; i < s->reached_count; i++) {
        update.skip = either_is_not_finite(b, rescales || options->clip_norm > 0 ? total : s->reached[i]->probe, loss);
        update_weight(&update, s->reached[i]);
    }
}

static void build_step(Builder *b, void *data) {
    StepBuilder *s = data;
    const TrainingOptions *options = s->options;
    Graph *graph = b->graph;
    GArray *given = graph_own(graph, g_array_copy(graph->outputs), (GDestroyNotify)g_array_unref);
    g_array_set_size(graph->outputs, 0);

    b->origin = "loss";
    Value *prediction = g_array_index(given, GraphOutput, 0).value;
    Value *target = options->loss.target.dtype ? build_input(b, TARGET_INPUT, &options->loss.target) : NULL;
    Value *losses = build_losses(b, &options->loss, prediction, target, s->notes);
    if (options->part == PART_VALIDATION) {
        graph_add_output(graph, LOSSES_OUTPUT, losses);
        if (options->loss.classes)
            graph_add_output(graph, ACCURACIES_OUTPUT, build_accuracies(b, &options->loss, prediction, target));
        return;
    }
    Value *loss = build_reshape(b, build_mean(b, losses, DIMS(0)), NO_DIMS);
    differentiate(b, s, loss);

    b->origin = "update";
    if (options->part == PART_UPDATE) {
        for (int i = 0; i < s->reached_count; i++)
            s->reached[i]->gradient = graph_input(graph, sum_state(b, s->reached[i]));
        update_weights(b, s, NULL);
        return;
    }
    graph_add_output(graph, LOSS_OUTPUT_NAME, loss);
    for (guint i = 1; i < given->len; i++)
        build_new_state(b, input_named(s, options->statistics[i - 1]), g_array_index(given, GraphOutput, i).value);
    if (options->part == PART_GRADIENTS)
        accumulate(b, s);
    else
        update_weights(b, s, loss);
}

bool build_training_step(Graph *graph, const PassOptions *options, GError **error) {
    if (!precision_pass(graph, &(PassOptions){.half_precision = options->training->half_precision}, error))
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
