// The objective is the sum of the outputs, weighted by random seeds. The compiled program gives its gradients once.
// Then a float64 copy of the imported graph, which no pass has touched, is evaluated a small step either side of the
// inputs: along single elements, and along a random direction through all the elements at once.
#include "cmd/check/check.h"

#include "api/session/signature.h"
#include "ir/graph.h"
#include "ir/ops.h"
#include "ir/tensor/tensor.h"

#include <math.h>

// A name gets as many probes of single elements as this many computed elements pay for, within the limits.
enum { PROBE_BUDGET = 1 << 22, FEWEST_PROBES = 1, MOST_PROBES = 256 };
// An output of this size or more counts as masked.
#define MASKED 1e8
// Below this, a tolerance's share of a gradient would be less than float32's rounding of a seed.
#define SMALLEST_SIZE 1e-4

typedef struct {
    Session *session;
    GRand *rand;
    GHashTable *values;         // session input's name -> Tensor *
    Graph *graph;               // widened
    DType narrowest;            // what the widened graph still computes in
    DType compiled;             // the narrowest type in the compiled program
    GError *error;              // from the observer
    GPtrArray *inputs, *centre; // Tensor *: the graph's inputs, and its outputs there
} Checker;

static void checker_clear(Checker *c) {
    g_rand_free(c->rand);
    g_hash_table_unref(c->values);
    g_clear_pointer(&c->graph, graph_free);
    g_ptr_array_unref(c->inputs);
    g_clear_pointer(&c->centre, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Checker, checker_clear)

static const ValueInfo *declared_at(const GArray *list, guint index) {
    return &g_array_index(list, ValueInfo, index);
}

// ---- setting up

static bool configure(Session *session, CompileOptions *options, GError **error) {
    if (!session_configure(session, options, error))
        return false;
    if (options->passes.grad && options->passes.grad[0])
        return true;
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    const GArray *inputs = session_inputs(session);
    for (guint i = 0; i < inputs->len; i++)
        if (dtype_is_float(declared_at(inputs, i)->type.dtype) && !declared_at(inputs, i)->has_default &&
            !declared_at(inputs, i)->sequence)
            g_strv_builder_add(names, declared_at(inputs, i)->name);
    g_strfreev(options->passes.grad);
    options->passes.grad = g_strv_builder_end(names);
    if (!options->passes.grad[0])
        return fail(error, "the model has no floating input; --grad names weights to check");
    return session_configure(session, options, error);
}

static bool stop(G_GNUC_UNUSED const Pass *pass, G_GNUC_UNUSED const Graph *graph, G_GNUC_UNUSED void *data) {
    return false;
}

// Where import needs the contents of inputs, such as a shape or a list of axes, those that were given and are not
// differentiated become constants.
static bool fix_needed_inputs(Session *session, CompileOptions *options, GHashTable *given, GError **error) {
    if (!given || session_observe(session, stop, NULL, NULL))
        return true;
    if (!options->constants)
        options->constants = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)tensor_unref);
    GHashTableIter inputs;
    void *name, *run_value;
    for (g_hash_table_iter_init(&inputs, given); g_hash_table_iter_next(&inputs, &name, &run_value);) {
        Tensor *tensor = ((RunValue *)run_value)->tensor;
        if (tensor && !g_str_has_suffix(name, "_grad") &&
            !g_strv_contains((const char *const *)options->passes.grad, name))
            g_hash_table_insert(options->constants, g_strdup(name), tensor_ref(tensor));
    }
    return session_configure(session, options, error);
}

static bool widen_import(G_GNUC_UNUSED const Pass *pass, const Graph *graph, void *data) {
    Checker *c = data;
    c->compiled = narrowest_float(graph);
    c->graph = graph_to_f64(graph, &c->error);
    c->narrowest = c->graph ? narrowest_float(c->graph) : DT_F64;
    for (guint i = 0; i < graph->outputs->len; i++) {
        const GraphOutput *output = graph_output(graph, (int)i);
        if (c->error || !dtype_is_float(dtype_of(output->value)))
            continue;
        Tensor *seed = tensor_random_small(&output->value->type, g_rand_int(c->rand), &c->error);
        if (seed)
            g_hash_table_insert(c->values, g_strconcat(output->name, "_grad", NULL), seed);
    }
    return false;
}

// The tensor that was given, or the initializer, or made-up numbers. Integers are 0 or 1, which suits an index or a
// mask.
static Tensor *value_for(Checker *c, guint input, GHashTable *given, GError **error) {
    const ValueInfo *declared = declared_at(session_inputs(c->session), input);
    const RunValue *run_value = given ? g_hash_table_lookup(given, declared->name) : NULL;
    if (run_value && run_value->tensor)
        return tensor_ref(run_value->tensor);
    if (!declared->has_default) {
        bool floating = dtype_is_float(declared->type.dtype);
        return tensor_random(&declared->type, g_rand_int(c->rand), floating ? -1 : 0, floating ? 1 : 2, error);
    }
    Tensor *initializer = session_default(c->session, (int)input, error);
    if (!initializer && error && !*error)
        fail(error, "the input '%s' has no value; -i gives one", declared->name);
    return initializer ? tensor_ref(initializer) : NULL;
}

// A copy that the probes may change.
static Tensor *converted(const Tensor *tensor, const Type *type, GError **error) {
    View view = tensor_view(tensor);
    if (!type_same_shape(&tensor->type, type)) {
        fail(error, "an input is %s, expected the shape %s", type_text(&tensor->type).text,
             dims_text(type_dims(type)).text);
        return NULL;
    }
    if (!dtype_is_float(type->dtype))
        return tensor_from_view(&view, error);
    Tensor *copy = tensor_new(type, error);
    for (int64_t i = 0; copy && i < type_count(type); i++)
        tensor_set_double(copy, i, tensor_double(tensor, i));
    return copy;
}

static bool choose_inputs(Checker *c, GHashTable *given, GError **error) {
    const GArray *declared = session_inputs(c->session);
    g_autoptr(GHashTable) positions = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < declared->len; i++)
        g_hash_table_insert(positions, declared_at(declared, i)->name, GUINT_TO_POINTER(i + 1));
    for (guint i = 0; i < c->graph->inputs->len; i++) {
        const Value *input = graph_input(c->graph, (int)i);
        guint position = GPOINTER_TO_UINT(g_hash_table_lookup(positions, input->name));
        if (position == 0)
            return fail(error, "the model draws random numbers, so differences of its outputs mean nothing");
        Tensor *value = value_for(c, position - 1, given, error);
        if (!value)
            return false;
        g_hash_table_insert(c->values, g_strdup(input->name), value);
        Tensor *wide = converted(value, &input->type, error);
        if (!wide)
            return false;
        g_ptr_array_add(c->inputs, wide);
    }
    return true;
}

// The session's outputs (RunValue), of which the gradients are the last.
static GArray *run_compiled(const Checker *c, GError **error) {
    const GArray *declared = session_inputs(c->session);
    g_autofree RunValue *data = g_new0(RunValue, declared->len);
    g_autofree const RunValue **inputs = g_new0(const RunValue *, declared->len);
    for (guint i = 0; i < declared->len; i++) {
        data[i].tensor = g_hash_table_lookup(c->values, declared_at(declared, i)->name);
        inputs[i] = data[i].tensor ? &data[i] : NULL;
    }
    g_autoptr(GArray) outputs = run_value_array_new(session_outputs(c->session)->len);
    return session_run(c->session, inputs, (RunValue *)outputs->data, error) ? g_steal_pointer(&outputs) : NULL;
}

// ---- probing

typedef struct {
    int64_t element;      // or -1 for a random direction
    double compiled;      // the slopes that way: by the compiled gradient,
    double ahead, behind; // and by differences on each side
    double noise;         // how much of a difference's slope may be rounding
    bool jumps;
} Probe;

// The gap between 1 and the next number.
static double epsilon_of(DType dtype) {
    double epsilon = 1;
    while (scalar_round(dtype, (Scalar){.f = 1 + epsilon / 2}).f == 1 + epsilon / 2 && 1 + epsilon / 2 > 1)
        epsilon /= 2;
    return epsilon;
}

// NULL for an output that is not floating.
static Tensor *seed_of(const Checker *c, guint output) {
    const GraphOutput *y = graph_output(c->graph, (int)output);
    g_autofree char *name = g_strconcat(y->name, "_grad", NULL);
    return dtype_is_float(dtype_of(y->value)) ? g_hash_table_lookup(c->values, name) : NULL;
}

// The objective's slope between the centre and where the inputs are now, `step` away.
static bool slope_from_centre(const Checker *c, double step, double *slope, double *noise, GError **error) {
    g_autoptr(GPtrArray) outputs = graph_evaluate(c->graph, (Tensor *const *)c->inputs->pdata, error);
    if (!outputs)
        return false;
    double rise = 0, squares = 0;
    for (guint y = 0; y < outputs->len; y++) {
        const Tensor *now = outputs->pdata[y], *seed = seed_of(c, y);
        for (int64_t i = 0; seed && i < type_count(&now->type); i++) {
            double value = tensor_double(now, i), before = tensor_double(c->centre->pdata[y], i);
            if (value == before || tensor_double(seed, i) == 0)
                continue;
            rise += tensor_double(seed, i) * (value - before);
            squares += value * value;
        }
    }
    *slope = rise / step;
    *noise = fmax(*noise, 4 * epsilon_of(c->narrowest) * sqrt(squares) / fabs(step));
    return true;
}

// A way to move an input from where it was: along one element, or by `signs` along all of them.
typedef struct {
    Tensor *x;
    const Tensor *origin;
    int64_t element;
    const Tensor *signs; // bool, or NULL
    double length;       // of the move that is one step on each element
} Move;

static void displace(const Move *move, double step) {
    if (!move->signs)
        tensor_set_double(move->x, move->element, tensor_double(move->origin, move->element) + step);
    for (int64_t i = 0; move->signs && i < type_count(&move->x->type); i++)
        tensor_set_double(move->x, i, tensor_double(move->origin, i) + (tensor_int(move->signs, i) ? step : -step));
}

static bool measure_slopes(const Checker *c, const Move *move, double step, Probe *probe, GError **error) {
    displace(move, step);
    bool evaluated = slope_from_centre(c, step * move->length, &probe->ahead, &probe->noise, error);
    displace(move, -step);
    evaluated = evaluated && slope_from_centre(c, -step * move->length, &probe->behind, &probe->noise, error);
    displace(move, 0);
    return evaluated;
}

static double central_slope(const Probe *probe) {
    return (probe->ahead + probe->behind) / 2;
}

// A direction is scaled to length 1, so that its slope is about as large as one element's.
static bool take_probe(Checker *c, Move move, const Tensor *gradient, Probe *probe, GError **error) {
    int64_t count = type_count(&move.x->type);
    g_autoptr(Tensor) signs = NULL;
    if (move.element >= 0) {
        probe->compiled = tensor_double(gradient, move.element);
    } else {
        Type type = type_make(DT_BOOL, DIMS(count));
        if (!(move.signs = signs = tensor_random_small(&type, g_rand_int(c->rand), error)))
            return false;
        move.length = sqrt((double)count);
        for (int64_t i = 0; i < count; i++)
            probe->compiled += tensor_double(gradient, i) * (tensor_int(signs, i) ? 1 : -1) / move.length;
    }
    // Truncation grows with the square of the step and rounding with its reciprocal, so they meet at the cube root.
    // Where there are digits to spare, a shorter step crosses fewer kinks.
    double step = cbrt(epsilon_of(c->narrowest)) / (c->narrowest == DT_F64 ? 16 * move.length : 1);
    if (!measure_slopes(c, &move, step, probe, error))
        return false;
    // What seems a steep slope is a jump if it halves when the step doubles.
    double slope = central_slope(probe), doubt = fabs(slope) / 4 + probe->noise;
    Probe wider = *probe;
    if (fabs(slope - probe->compiled) > doubt && !measure_slopes(c, &move, 2 * step, &wider, error))
        return false;
    probe->jumps = !(fabs(central_slope(&wider) - slope) <= doubt);
    return true;
}

static int64_t affordable_probes(const Graph *graph) {
    int64_t work = 1;
    FOR_EACH_NODE (node, graph)
        work += 64 + count_of(node->outputs);
    return CLAMP(PROBE_BUDGET / work, FEWEST_PROBES, MOST_PROBES);
}

// Every element of a small tensor. Of a large one: the largest gradient, then elements at random, and a direction.
static GArray *plan_probes(Checker *c, const Tensor *gradient) {
    GArray *probes = g_array_new(false, true, sizeof(Probe));
    int64_t count = type_count(&gradient->type), affordable = affordable_probes(c->graph), largest = 0;
    for (int64_t i = 0; i < count; i++)
        if (!(fabs(tensor_double(gradient, i)) <= fabs(tensor_double(gradient, largest))) &&
            !isnan(tensor_double(gradient, largest)))
            largest = i;
    for (int64_t i = 0; i < MIN(count, affordable); i++) {
        int64_t at_random = i == 0 ? largest : (int64_t)g_rand_double_range(c->rand, 0, (double)count);
        g_array_append_val(probes, ((Probe){count <= affordable ? i : at_random}));
    }
    if (count > affordable)
        g_array_append_val(probes, ((Probe){-1}));
    return probes;
}

// ---- judging

// What errors are measured against. A gradient that is truly zero has no size, and what is compiled for it is rounding,
// so that is measured against the seeds' size instead.
static double gradient_size(const GArray *probes) {
    double size = 0;
    for (guint i = 0; i < probes->len; i++) {
        const Probe *p = &g_array_index(probes, Probe, i);
        double slope = fmin(fabs(p->ahead), fabs(p->behind));
        if (!p->jumps && slope > 4 * p->noise)
            size = fmax(size, slope);
    }
    return size > 0 ? fmax(size, SMALLEST_SIZE) : 1;
}

static int64_t count_branches(const Graph *graph) {
    int64_t count = 0;
    FOR_EACH_NODE (node, graph) {
        const Value *y = node->outputs;
        bool pools = made_by(y, &pool_primitive) && ((const PoolAttrs *)node->op.attrs)->kind == POOL_MAX;
        if (pools || is_map(y, OP_RELU) || is_map(y, OP_CLAMP) || is_map(y, OP_MAX) || is_map(y, OP_MIN))
            count += count_of(y);
    }
    return count;
}

// Rounding tips about one ReLU or maximum in a million the other way, and one is enough to move a gradient by a
// percent.
static double tolerance_of(const Checker *c) {
    double least = count_branches(c->graph) > 100000 ? 0.03 : 0.002;
    return CLAMP(fmax(32 * epsilon_of(c->compiled), cbrt(epsilon_of(c->narrowest))), least, 0.25);
}

static void judge(const GArray *probes, GradientVerdict *verdict) {
    double size = gradient_size(probes);
    for (guint i = 0; i < probes->len; i++) {
        const Probe *p = &g_array_index(probes, Probe, i);
        double estimate = central_slope(p), bend = fabs(p->ahead - p->behind) / size;
        double error = fabs(p->compiled - estimate) / size;
        // At one kink, either side's slope is right. A direction may cross many, and then proves nothing.
        bool excused = bend > verdict->tolerance && (p->element < 0 || error <= bend);
        if (p->jumps || (error > verdict->tolerance && excused)) {
            verdict->kinks++;
        } else if (verdict->probes++ == 0 || error > verdict->error || isnan(error)) {
            verdict->error = error;
            verdict->element = p->element;
            verdict->compiled = p->compiled;
            verdict->estimated = estimate;
        }
    }
    verdict->passed = verdict->error <= verdict->tolerance && (verdict->probes > 0 || probes->len == 0);
}

static bool check_name(Checker *c, const Tensor *gradient, GradientVerdict *verdict, GError **error) {
    guint input = 0;
    while (!g_str_equal(graph_input(c->graph, (int)input)->name, verdict->name))
        input++;
    const Tensor *origin = g_hash_table_lookup(c->values, verdict->name);
    // An output at the centre may be the input's very tensor, so the probes get another.
    Tensor *x = converted(origin, &graph_input(c->graph, (int)input)->type, error);
    if (!x)
        return false;
    tensor_unref(c->inputs->pdata[input]);
    c->inputs->pdata[input] = x;
    g_autoptr(GArray) probes = plan_probes(c, gradient);
    for (guint i = 0; i < probes->len; i++) {
        Probe *probe = &g_array_index(probes, Probe, i);
        if (!take_probe(c, (Move){x, origin, probe->element, .length = 1}, gradient, probe, error))
            return false;
    }
    verdict->dtype = c->narrowest;
    verdict->tolerance = tolerance_of(c);
    judge(probes, verdict);
    return true;
}

// An output that is masked with a vast number swallows any step, so it gets no weight.
static bool vet_outputs(const Checker *c, GError **error) {
    int64_t masked = 0, weighed = 0;
    for (guint y = 0; y < c->centre->len; y++) {
        const Tensor *output = c->centre->pdata[y];
        Tensor *seed = seed_of(c, y);
        for (int64_t i = 0; seed && i < type_count(&output->type); i++) {
            if (isnan(tensor_double(output, i)))
                return fail(error, "the output '%s' is NaN at these inputs; -i gives ones that suit the model",
                            graph_output(c->graph, (int)y)->name);
            if (fabs(tensor_double(output, i)) < MASKED) {
                weighed++;
            } else {
                masked++;
                tensor_set_double(seed, i, 0);
            }
        }
    }
    return weighed > 0 || masked == 0 ||
           fail(error, "every output is too large for differences at these inputs; -i gives others");
}

static bool prepare(Checker *c, const CompileOptions *options, GHashTable *given, GError **error) {
    if (!session_observe(c->session, widen_import, c, error))
        return false;
    if (c->error) {
        g_propagate_error(error, c->error);
        return false;
    }
    if (c->narrowest == DT_F8E8M0)
        return fail(error, "the model rounds to f8e8m0, whose steps are too wide for differences");
    if (options->passes.half_precision && epsilon_of(c->compiled) < epsilon_of(DT_F16))
        c->compiled = DT_F16;
    return choose_inputs(c, given, error) &&
           (c->centre = graph_evaluate(c->graph, (Tensor *const *)c->inputs->pdata, error)) && vet_outputs(c, error);
}

static void verdict_clear(void *verdict) {
    g_free(((GradientVerdict *)verdict)->name);
}

static GArray *check_configured(Session *session, const CompileOptions *options, GHashTable *given, uint32_t seed,
                                GError **error) {
    g_auto(Checker) c = {session, g_rand_new_with_seed(seed),
                         g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)tensor_unref),
                         .inputs = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref)};
    g_autoptr(GArray) outputs = prepare(&c, options, given, error) ? run_compiled(&c, error) : NULL;
    if (!outputs)
        return NULL;
    guint count = g_strv_length(options->passes.grad);
    g_autoptr(GArray) verdicts = g_array_new(false, true, sizeof(GradientVerdict));
    g_array_set_clear_func(verdicts, verdict_clear);
    g_array_set_size(verdicts, count);
    for (guint i = 0; i < count; i++) {
        GradientVerdict *verdict = &g_array_index(verdicts, GradientVerdict, i);
        verdict->name = g_strdup(options->passes.grad[i]);
        if (!check_name(&c, g_array_index(outputs, RunValue, outputs->len - count + i).tensor, verdict, error))
            return NULL;
    }
    return g_steal_pointer(&verdicts);
}

GArray *gradient_check(Session *session, const CompileOptions *options, GHashTable *given, uint32_t seed,
                       GError **error) {
    CompileOptions own = compile_options_copy(options);
    bool configured = configure(session, &own, error) && fix_needed_inputs(session, &own, given, error);
    GArray *verdicts = configured ? check_configured(session, &own, given, seed, error) : NULL;
    compile_options_clear(&own);
    return verdicts;
}

char *gradient_verdict_text(const GradientVerdict *verdict) {
    GString *text = g_string_new(NULL);
    g_string_printf(text, "worst error %.1e over %d probe%s in %s", verdict->error, verdict->probes,
                    verdict->probes == 1 ? "" : "s", dtype_name(verdict->dtype));
    if (verdict->kinks > 0)
        g_string_append_printf(text, " (%d more fell on kinks)", verdict->kinks);
    if (!verdict->passed && verdict->probes > 0) {
        g_string_append_printf(text, ", against a tolerance of %.1e: ", verdict->tolerance);
        if (verdict->element >= 0)
            g_string_append_printf(text, "element %" G_GINT64_FORMAT, verdict->element);
        else
            g_string_append(text, "a random direction");
        g_string_append_printf(text, " has slope %.6g, but the gradient gives %.6g", verdict->estimated,
                               verdict->compiled);
    }
    return g_string_free(text, false);
}
