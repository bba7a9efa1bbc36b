// Helpers for tests of graphs, passes and devices.
#include "tests/support/graphs.h"

#include "backend/program/machine.h"
#include "ir/graph.h"
#include "ir/tensor/tensor.h"
#include "ir/text/text.h"

#include <math.h>
#include <string.h>

static GPtrArray *tensor_array_new(void) {
    return g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
}

Graph *parsed(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autoptr(GError) error = NULL;
    Graph *graph = graph_parse(text, &error);
    if (graph)
        graph_verify(graph, &error);
    assert_no_error(error);
    return graph;
}

GPtrArray *random_inputs(const Graph *graph, uint32_t seed) {
    GPtrArray *inputs = tensor_array_new();
    for (guint i = 0; i < graph->inputs->len; i++) {
        g_autoptr(GError) error = NULL;
        // Far from the small seeds that texts give their constants.
        uint32_t input_seed = (seed + 1) * 7919 + i;
        g_ptr_array_add(inputs, tensor_random_small(&graph_input(graph, (int)i)->type, input_seed, &error));
        assert_no_error(error);
    }
    return inputs;
}

GPtrArray *evaluated(const Graph *graph, const GPtrArray *inputs) {
    g_autoptr(GError) error = NULL;
    GPtrArray *outputs = graph_evaluate(graph, (Tensor *const *)inputs->pdata, &error);
    assert_no_error(error);
    return outputs;
}

Device test_device(const char *name, int tiles) {
    g_autoptr(GError) error = NULL;
    Device device;
    device_find(name, &device, &error);
    assert_no_error(error);
    if (tiles)
        device.tiles = tiles;
    return device;
}

// Inputs are copied, since an output may update one. Other outputs start as garbage, to show any that is not written.
static GPtrArray *run_machine(Machine *machine, const Program *program, const GPtrArray *inputs, GError **error) {
    g_autoptr(GPtrArray) copies = tensor_array_new(), outputs = tensor_array_new();
    g_autofree void **input_data = g_new(void *, inputs->len), **output_data = g_new(void *, program->outputs->len);
    for (guint i = 0; i < inputs->len; i++) {
        View view = tensor_view(inputs->pdata[i]);
        Tensor *copy = tensor_from_view(&view, NULL);
        g_ptr_array_add(copies, copy);
        input_data[i] = copy->data;
    }
    for (guint i = 0; i < program->outputs->len; i++) {
        const Port *port = &g_array_index(program->outputs, Port, i);
        Tensor *output = port->updates >= 0 ? tensor_ref(copies->pdata[port->updates]) : tensor_new(&port->type, NULL);
        if (port->updates < 0 && type_bytes(&port->type) > 0)
            memset(output->data, 0x7b, type_bytes(&port->type));
        g_ptr_array_add(outputs, output);
        output_data[i] = output->data;
    }
    return machine_run(machine, input_data, output_data, NULL, error) ? g_steal_pointer(&outputs) : NULL;
}

GPtrArray *run_on_device(Graph *graph, const Device *device, bool fuse, const GPtrArray *inputs, GError **error) {
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(Program) program = lower(graph, device, &(LowerOptions){.fuse = fuse}, store, error);
    if (!program || !program_verify(program, error))
        return NULL;
    g_autoptr(ThreadPool) pool = thread_pool_new(2, error);
    if (!pool)
        return NULL;
    g_autoptr(Machine) machine = machine_new(program, pool, &(MachineOptions){.check_memory = true}, error);
    return machine ? run_machine(machine, program, inputs, error) : NULL;
}

static double largest_finite(const Tensor *tensor) {
    double largest = 0;
    for (int64_t i = 0; i < type_count(&tensor->type); i++) {
        double magnitude = fabs(tensor_double(tensor, i));
        if (isfinite(magnitude) && magnitude > largest)
            largest = magnitude;
    }
    return largest;
}

// Returns a flat index, or -1.
static int64_t first_difference(const Tensor *expected, const Tensor *actual, double tolerance) {
    bool floating = dtype_is_float(expected->type.dtype);
    double allowed = floating ? tolerance * fmax(1, largest_finite(expected)) : 0;
    int size = dtype_size(expected->type.dtype);
    for (int64_t i = 0; i < type_count(&expected->type); i++) {
        if (memcmp((char *)expected->data + i * size, (char *)actual->data + i * size, size) == 0)
            continue;
        if (!floating)
            return i;
        double want = tensor_double(expected, i), got = tensor_double(actual, i);
        if (!(fabs(want - got) <= allowed) && !(isnan(want) && isnan(got)))
            return i;
    }
    return -1;
}

char *describe_difference(const GPtrArray *expected, const GPtrArray *actual, double tolerance) {
    if (expected->len != actual->len)
        return g_strdup_printf("%u outputs, expected %u", actual->len, expected->len);
    for (guint i = 0; i < expected->len; i++) {
        const Tensor *want = expected->pdata[i], *got = actual->pdata[i];
        if (!type_equal(&want->type, &got->type))
            return g_strdup_printf("output %u is %s, expected %s", i, type_text(&got->type).text,
                                   type_text(&want->type).text);
        int64_t at = first_difference(want, got, tolerance);
        if (at >= 0)
            return g_strdup_printf("output %u (%s), element %" G_GINT64_FORMAT ": %.9g, expected %.9g", i,
                                   type_text(&want->type).text, at, tensor_double(got, at), tensor_double(want, at));
    }
    return NULL;
}

void assert_tensors_close(const GPtrArray *expected, const GPtrArray *actual, double tolerance) {
    g_autofree char *difference = describe_difference(expected, actual, tolerance);
    ck_assert_msg(!difference, "%s", difference);
}

void assert_runs_like_reference(const char *text, const char *device_name, int tiles, double tolerance) {
    Device device = test_device(device_name, tiles);
    for (int optimize = 0; optimize <= 1; optimize++) {
        g_autoptr(Graph) graph = parsed("%s", text);
        g_autoptr(GPtrArray) inputs = random_inputs(graph, 0), expected = evaluated(graph, inputs);
        g_autoptr(GError) error = NULL;
        run_passes(graph, &(PassOptions){.optimize = optimize, .verify = true}, NULL, NULL, &error);
        assert_no_error(error);
        g_autoptr(GPtrArray) actual = run_on_device(graph, &device, optimize, inputs, &error);
        g_autofree char *fault = actual ? describe_difference(expected, actual, tolerance) : g_strdup(error->message);
        ck_assert_msg(!fault, "%s with %d tiles, -O%d: %s\n%.2000s", device_name, device.tiles, optimize, fault, text);
    }
}

void apply_passes(Graph *graph, const char *names, const PassOptions *options) {
    static const PassOptions defaults = {.optimize = true};
    g_auto(GStrv) list = g_strsplit(names, " ", -1);
    for (char **name = list; *name; name++) {
        const Pass *pass = pass_named(*name);
        ck_assert_msg(pass, "there is no pass %s", *name);
        g_autoptr(GError) error = NULL;
        if (pass->run(graph, options ? options : &defaults, &error))
            graph_verify(graph, &error);
        assert_no_error(error);
    }
}

Graph *transformed(const char *text, const char *names, double tolerance) {
    Graph *graph = parsed("%s", text);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0), expected = evaluated(graph, inputs);
    apply_passes(graph, names, NULL);
    g_autoptr(GPtrArray) actual = evaluated(graph, inputs);
    assert_tensors_close(expected, actual, tolerance);
    return graph;
}

char *graph_operations(const Graph *graph) {
    GString *names = g_string_new(NULL);
    FOR_EACH_NODE (node, graph)
        if (node->op.input_count > 0 && !node->outputs->is_constant)
            g_string_append_printf(names, "%s%s", names->len ? " " : "", node_operation(node));
    return g_string_free(names, false);
}

void assert_operations(const Graph *graph, const char *expected) {
    g_autofree char *actual = graph_operations(graph), *text = graph_to_text(graph);
    ck_assert_msg(g_str_equal(actual, expected), "got \"%s\", expected \"%s\" in:\n%.3000s", actual, expected, text);
}

void assert_text_matches(const Graph *graph, const char *pattern) {
    g_autofree char *text = graph_to_text(graph);
    ck_assert_msg(g_regex_match_simple(pattern, text, G_REGEX_MULTILINE, 0), "no /%s/ in:\n%.3000s", pattern, text);
}

void assert_rewrites(const char *preamble, const RewriteCase *rewrite, const char *names, double tolerance) {
    g_autofree char *text = g_strjoin("\n", preamble, rewrite->text, "output %y", NULL);
    g_autoptr(Graph) graph = transformed(text, names, tolerance);
    assert_operations(graph, rewrite->operations);
}
