// Random graphs give the same outputs and gradients from the reference evaluation and from every device, whichever
// passes run. A failure is shrunk, and printed in the text form.
//
// To search further: TESSERA_SEEDS=FIRST:COUNT makes each repetition try COUNT seeds, starting from FIRST.
#include "ir/graph.h"
#include "tests/property/generate.h"
#include "tests/support/graphs.h"
#include "tests/support/overwrite.h"

#include <math.h>
#include <string.h>

enum { REPETITIONS = 8, DEFAULT_SEEDS = 10, CRAMPED_BYTES = 24576 };

typedef struct {
    const char *device; // NULL for the evaluation that really overwrites
    int tiles;
    bool optimize;
    const char *disabled; // a pass, or NULL
    bool cramped;         // two chips with so little memory that tasks run in phases and weights are streamed
    bool half_precision;
} Setting;

typedef char *(*Property)(const GraphRecipe *recipe, const Setting *setting); // describes a fault, or returns NULL

static char **floating_inputs(const Graph *graph) {
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (int i = 0; i < (int)graph->inputs->len; i++)
        if (dtype_is_float(dtype_of(graph_input(graph, i))))
            g_strv_builder_add(names, graph_input(graph, i)->name);
    return g_strv_builder_end(names);
}

static Graph *compiled(const GraphRecipe *recipe, const Setting *setting, GError **error) {
    g_autoptr(Graph) graph = generate_graph(recipe);
    g_auto(GStrv) names = recipe->differentiable ? floating_inputs(graph) : NULL;
    char *disabled[] = {(char *)setting->disabled, NULL};
    PassOptions options = {.optimize = setting->optimize,
                           .disabled = disabled,
                           .grad = names,
                           .half_precision = setting->half_precision,
                           .stores_halves = setting->device && !g_str_equal(setting->device, "host"),
                           .verify = true};
    return run_passes(graph, &options, NULL, NULL, error) ? g_steal_pointer(&graph) : NULL;
}

static GPtrArray *run(Graph *graph, const Setting *setting, const GPtrArray *inputs, GError **error) {
    if (!setting->device)
        return evaluate_overwriting(graph, inputs, error);
    Device device = test_device(setting->device, setting->tiles);
    if (setting->cramped) {
        device.chips = 2;
        device.bytes_per_tile = CRAMPED_BYTES;
    } else if (setting->tiles == 1 || setting->tiles == 7) {
        device.bytes_per_tile *= 64; // to hold any of the graphs
    }
    return run_on_device(graph, &device, setting->optimize, inputs, error);
}

static char *agrees_with_reference(const GraphRecipe *recipe, const Setting *setting) {
    g_autoptr(GError) error = NULL;
    g_autoptr(Graph) plain =
        compiled(recipe, &(Setting){setting->device, .half_precision = setting->half_precision}, &error);
    g_autoptr(Graph) graph = plain ? compiled(recipe, setting, &error) : NULL;
    if (!graph)
        return g_strdup(error->message);
    g_autoptr(GPtrArray) inputs = random_inputs(plain, recipe->seed), expected = evaluated(plain, inputs);
    g_autoptr(GPtrArray) actual = run(graph, setting, inputs, &error);
    if (!actual && setting->cramped && strstr(error->message, "out of tile memory"))
        return NULL; // it does not fit, and says so
    DType dtype = setting->half_precision ? DT_F16 : recipe->dtype;
    double tolerance = dtype == DT_F64 ? 1e-9 : dtype == DT_F32 ? 2e-4 : 4e-2;
    return actual ? describe_difference(expected, actual, tolerance) : g_strdup(error->message);
}

// Tries each way to make the graph smaller once, and keeps those with which it still fails.
static GraphRecipe shrunk(GraphRecipe recipe, const Setting *setting, Property property) {
    for (int step = 1; step < MAX_STEPS; step++) {
        GraphRecipe smaller = recipe;
        smaller.shown = 1U << step;
        smaller.hidden = ~smaller.shown;
        g_autofree char *fault = property(&smaller, setting);
        if (fault) {
            recipe = smaller;
            break;
        }
    }
    for (int way = 0; way < 2 * MAX_STEPS; way++) {
        GraphRecipe smaller = recipe;
        *(way < MAX_STEPS ? &smaller.hidden : &smaller.cut) |= 1U << (MAX_STEPS - 1 - way % MAX_STEPS);
        g_autofree char *fault = property(&smaller, setting);
        if (fault)
            recipe = smaller;
    }
    return recipe;
}

static void check(const GraphRecipe *recipe, const Setting *setting, Property property) {
    g_autofree char *found = property(recipe, setting);
    if (!found)
        return;
    GraphRecipe smallest = shrunk(*recipe, setting, property);
    g_autoptr(Graph) graph = generate_graph(&smallest);
    g_autofree char *fault = property(&smallest, setting), *text = graph_to_text(graph);
    g_printerr("seed %u, shrunk:\n%s", recipe->seed, text);
    ck_abort_msg("seed %u on %s, %d%s tiles, -O%d%s, without %s: %s", recipe->seed,
                 setting->device ? setting->device : "the evaluator", setting->tiles,
                 setting->cramped ? " cramped" : "", setting->optimize, setting->half_precision ? ", fp16" : "",
                 setting->disabled ? setting->disabled : "no pass", fault ? fault : found);
}

static void for_each_seed(int repetition, void (*test)(uint32_t seed)) {
    guint64 first = 0, count = DEFAULT_SEEDS;
    const char *range = g_getenv("TESSERA_SEEDS");
    if (range) {
        char *colon;
        first = g_ascii_strtoull(range, &colon, 10);
        count = *colon ? g_ascii_strtoull(colon + 1, NULL, 10) : 1;
    }
    for (guint64 i = 0; i < count; i++)
        test((uint32_t)(first + repetition * count + i));
}

static GraphRecipe recipe_for(uint32_t seed) {
    bool differentiable = seed % 3 == 2;
    return (GraphRecipe){seed,
                         seed % 7 == 5                      ? DT_F64
                         : seed % 7 == 6 && !differentiable ? DT_F16
                                                            : DT_F32,
                         differentiable, seed % 11 == 10};
}

static void check_passes(uint32_t seed) {
    GraphRecipe recipe = recipe_for(seed);
    check(&recipe, &(Setting){.optimize = true}, agrees_with_reference);
    for (const Pass *pass = passes; pass->name; pass++)
        if (!pass->required && pass == pass_named(pass->name))
            check(&recipe, &(Setting){.optimize = true, .disabled = pass->name}, agrees_with_reference);
}

REPEATED_TEST(any_choice_of_passes_keeps_the_outputs, REPETITIONS) {
    for_each_seed(_i, check_passes);
}

// Each seed runs with all passes, with none, and without one, which the seeds take in turn.
static void check_device(uint32_t seed, const char *device, int tiles) {
    g_autoptr(GPtrArray) optional = g_ptr_array_new();
    for (const Pass *pass = passes; pass->name; pass++)
        if (!pass->required)
            g_ptr_array_add(optional, (char *)pass->name);
    GraphRecipe recipe = recipe_for(seed);
    check(&recipe, &(Setting){device, tiles, false}, agrees_with_reference);
    check(&recipe, &(Setting){device, tiles, true}, agrees_with_reference);
    check(&recipe, &(Setting){device, tiles, true, optional->pdata[seed % optional->len]}, agrees_with_reference);
    // A gradient jumps at each kink, and float16 lands on the other side of one too often.
    if (recipe.dtype == DT_F32 && !recipe.differentiable && seed % 2 == 0)
        check(&recipe, &(Setting){device, tiles, true, .half_precision = true}, agrees_with_reference);
}

static void check_host(uint32_t seed) {
    check_device(seed, "host", 0);
}

REPEATED_TEST(the_host_agrees, REPETITIONS) {
    for_each_seed(_i, check_host);
}

static void check_tiles(uint32_t seed) {
    check_device(seed, "mk2", 1);
    check_device(seed, "mk2", 7);
    check_device(seed, "mk2", 1472);
    GraphRecipe recipe = recipe_for(seed);
    check(&recipe, &(Setting){"mk2", recipe.large ? 64 : 8, true, .cramped = true}, agrees_with_reference);
}

REPEATED_TEST(simulated_devices_agree, REPETITIONS) {
    for_each_seed(_i, check_tiles);
}

static double dot(const Tensor *a, const Tensor *b) {
    double sum = 0;
    for (int64_t i = 0; i < type_count(&a->type); i++)
        sum += tensor_double(a, i) * tensor_double(b, i);
    return sum;
}

// The outputs, weighted by their gradients' seeds and summed, with the floating inputs moved along `direction`.
static double objective(const Graph *forward, uint32_t seed, const GPtrArray *inputs, const GPtrArray *direction,
                        double distance) {
    g_autoptr(GPtrArray) moved = random_inputs(forward, seed);
    for (guint i = 0; i < moved->len; i++) {
        Tensor *x = moved->pdata[i];
        for (int64_t j = 0; dtype_is_float(x->type.dtype) && j < type_count(&x->type); j++)
            tensor_set_double(x, j, tensor_double(x, j) + distance * tensor_double(direction->pdata[i], j));
    }
    g_autoptr(GPtrArray) outputs = evaluated(forward, moved);
    double sum = 0;
    for (guint i = 0; i < outputs->len; i++)
        sum += dot(outputs->pdata[i], inputs->pdata[forward->inputs->len + i]);
    return sum;
}

static char *matches_central_difference(const GraphRecipe *recipe, const Setting *setting) {
    g_autoptr(GError) error = NULL;
    g_autoptr(Graph) forward = generate_graph(recipe), graph = compiled(recipe, setting, &error);
    if (!graph)
        return g_strdup(error->message);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, recipe->seed), outputs = evaluated(graph, inputs);
    g_autoptr(GPtrArray) direction = random_inputs(forward, recipe->seed + 1);
    double slope = 0;
    for (guint i = 0, gradient = forward->outputs->len; i < forward->inputs->len; i++)
        if (dtype_is_float(dtype_of(graph_input(forward, (int)i))))
            slope += dot(outputs->pdata[gradient++], direction->pdata[i]);
    // A kink may lie within one step, but hardly within both.
    static const double steps[] = {1e-6, 1e-8};
    double measured = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        measured = objective(forward, recipe->seed, inputs, direction, steps[i]) -
                   objective(forward, recipe->seed, inputs, direction, -steps[i]);
        measured /= 2 * steps[i];
        if (fabs(measured - slope) <= 1e-4 * fmax(1, fabs(measured)))
            return NULL;
    }
    return g_strdup_printf("the gradients give a slope of %.9g, and central differences %.9g", slope, measured);
}

static void check_gradients(uint32_t seed) {
    check(&(GraphRecipe){seed, DT_F64, true}, &(Setting){.optimize = true}, matches_central_difference);
}

REPEATED_TEST(gradients_match_central_differences, REPETITIONS) {
    for_each_seed(_i, check_gradients);
}

// Unnamed values are labelled by id, which parsing changes, so each number is replaced by where it was defined among
// the lines of its own depth.
typedef struct {
    GHashTable *numbers;
    int definitions;
} Numbering;

static gboolean renumber(const GMatchInfo *match, GString *out, void *data) {
    Numbering *numbering = data;
    int start, end;
    g_match_info_fetch_pos(match, 0, &start, &end);
    const char *text = g_match_info_get_string(match), *line = g_strrstr_len(text, start, "\n");
    g_autofree char *key = g_strdup_printf("%zu%.*s", line ? strspn(line + 1, " ") : 0, end - start, text + start);
    if (text[end] == ':')
        g_hash_table_insert(numbering->numbers, g_strdup(key), GINT_TO_POINTER(++numbering->definitions));
    g_string_append_printf(out, "%%%d", GPOINTER_TO_INT(g_hash_table_lookup(numbering->numbers, key)));
    return false;
}

static char *canonical(const char *text) {
    g_autoptr(GRegex) label = g_regex_new("note .*(*SKIP)(*FAIL)|%[0-9]+", 0, 0, NULL);
    g_autoptr(GHashTable) numbers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return g_regex_replace_eval(label, text, -1, 0, 0, renumber, &(Numbering){numbers}, NULL);
}

static char *parses_back(const GraphRecipe *recipe, const Setting *setting) {
    g_autoptr(GError) error = NULL;
    g_autoptr(Graph) graph = compiled(recipe, setting, &error);
    g_autofree char *text = graph ? graph_to_text(graph) : NULL;
    g_autoptr(Graph) again = text ? graph_parse(text, &error) : NULL;
    if (!again || !graph_verify(again, &error))
        return g_strdup(error->message);
    g_autofree char *text_again = graph_to_text(again), *first = canonical(text), *second = canonical(text_again);
    return g_str_equal(first, second) ? NULL : g_strdup_printf("%.1500s\nbecame\n%.1500s", first, second);
}

static void check_text(uint32_t seed) {
    GraphRecipe recipe = recipe_for(seed);
    check(&recipe, &(Setting){.optimize = true}, parses_back);
}

REPEATED_TEST(the_text_form_parses_back, REPETITIONS) {
    for_each_seed(_i, check_text);
}

TEST(the_default_seeds_reach_every_primitive) {
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (uint32_t seed = 0; seed < REPETITIONS * DEFAULT_SEEDS; seed++) {
        GraphRecipe recipe = recipe_for(seed);
        g_autoptr(Graph) graph = generate_graph(&recipe);
        FOR_EACH_NODE (node, graph)
            g_hash_table_add(seen, (char *)node->op.primitive->name);
    }
    g_auto(GStrv) names = g_strsplit("map reshape transpose slice broadcast concat pad gather scatter reduce scan sort "
                                     "matmul conv conv_transpose conv_weight_grad add_bias pool unpool resample "
                                     "softmax normalize if loop",
                                     " ", -1);
    for (char **name = names; *name; name++)
        ck_assert_msg(g_hash_table_contains(seen, *name), "no graph has a %s", *name);
}
