// A session whose model is the IR's text form. Parsing takes the place of import, and the graph is always one static
// stage, so once it is compiled the session is like one of an executable.
#include "ir/text/text.h"
#include "api/session/internal.h"
#include "ir/ops/control.h"
#include "ir/support/error.h"
#include "passes/batch/batch.h"

static Value *value_named(const Graph *graph, const char *name) {
    for (int i = 0; i < (int)graph->outputs->len; i++)
        if (g_strcmp0(graph_output(graph, i)->name, name) == 0)
            return graph_output(graph, i)->value;
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->op.output_count; i++)
            if (g_strcmp0(node->outputs[i].name, name) == 0)
                return &node->outputs[i];
    return NULL;
}

static bool choose_outputs(Graph *graph, char *const *names, GError **error) {
    guint old = graph->outputs->len;
    for (; *names; names++) {
        Value *value = value_named(graph, *names);
        if (!value)
            return fail(error, "the model has no value named \"%s\"", *names);
        graph_add_output(graph, graph_printf(graph, "%s", *names), value);
    }
    g_array_remove_range(graph->outputs, 0, old);
    graph_count_readers(graph);
    return true;
}

static bool apply_batch(Graph *graph, int64_t batch, GError **error) {
    g_autofree InputRole *roles = g_new0(InputRole, graph->inputs->len);
    int64_t own = 0;
    for (int i = 0; i < (int)graph->inputs->len; i++) {
        const Value *input = graph_input(graph, i);
        own = own == 0 && rank_of(input) > 0 ? dim_of(input, 0) : own;
        roles[i] = rank_of(input) > 0 && dim_of(input, 0) == own ? INPUT_JOINED : INPUT_SHARED;
    }
    return check_batch(batch, own, error) &&
           (batch == own || graph_batch(graph, &(Batching){batch / own, own, roles}, error));
}

static Graph *read_graph(Session *session, const CompileOptions *options, GError **error) {
    g_autoptr(Graph) graph = graph_parse_model(session->text, options->constants, &session->elided_line, error);
    if (!graph || !graph_verify(graph, error) || (options->outputs && !choose_outputs(graph, options->outputs, error)))
        return NULL;
    if (graph->outputs->len == 0) {
        fail(error, "the model has no outputs; --output names values to compute");
        return NULL;
    }
    return !options->batch || apply_batch(graph, options->batch, error) ? g_steal_pointer(&graph) : NULL;
}

static void forget_decisions(Graph *graph) {
    FOR_EACH_NODE (node, graph) {
        node->inplace = (InplaceVariant){0};
        node->after_count = 0;
        node->note = NULL;
        for (int i = 0; i < node->op.output_count; i++)
            node->outputs[i].order = NO_DIMS;
    }
}

// The early passes know nothing of layouts and in-place variants, and the late ones choose them again. Only
// --state lets an output update an input.
static void make_like_imported(Graph *graph) {
    g_autoptr(GPtrArray) bodies = graph_bodies(graph);
    for (guint i = 0; i < bodies->len; i++)
        forget_decisions(bodies->pdata[i]);
    forget_decisions(graph);
    for (int i = 0; i < (int)graph->outputs->len; i++)
        graph_output(graph, i)->updates = -1;
}

// ---- inputs and outputs

static void declare(GArray *list, const char *role, const char *name, const Type *type, bool has_default) {
    bool is_usable = name && *name && value_info_position(list, name) < 0;
    ValueInfo declared = {.name = is_usable ? g_strdup(name) : g_strdup_printf("%s%u", role, list->len),
                          .has_default = has_default,
                          .ranked = true,
                          .type = *type};
    g_array_append_val(list, declared);
}

static bool check_shapes(const GArray *inputs, const CompileOptions *options, GError **error) {
    if (options->dims && g_hash_table_size(options->dims) > 0)
        return fail(error, "--dim names an open dimension, and the IR has none");
    g_autoptr(GList) names = options->shapes ? g_hash_table_get_keys(options->shapes) : NULL;
    for (const GList *name = names; name; name = name->next) {
        int position = value_info_find(inputs, name->data, "input", error);
        if (position < 0)
            return false;
        const ValueInfo *input = &g_array_index(inputs, ValueInfo, position);
        Type type = type_make(input->type.dtype, *(const Dims *)g_hash_table_lookup(options->shapes, name->data));
        if (!value_info_check_shape(input, &type, error))
            return false;
    }
    return true;
}

static void summarise(ModelSummary *summary, const Graph *graph) {
    *summary = (ModelSummary){0};
    FOR_EACH_NODE (node, graph) {
        summary->nodes += node->op.input_count > 0;
        if (node->op.primitive == &constant_primitive) {
            summary->parameters += count_of(node->outputs);
            summary->parameter_bytes += type_bytes(&node->outputs->type);
        }
    }
}

bool text_configure(Session *session, const CompileOptions *options, GError **error) {
    if (batches_in_run(&options->lowering.chips) > 1) {
        fail(error, "--replicas and --batches-per-step need the .onnx file, and this is IR text");
        return session_blame(session, error);
    }
    g_autoptr(Graph) graph = read_graph(session, options, error);
    if (!graph)
        return false;
    summarise(&session->summary, graph);
    // Gradients add outputs, and inputs for their seeds.
    int first_seed = (int)graph->inputs->len;
    make_like_imported(graph);
    if (options->passes.grad && !run_passes(graph, &(PassOptions){.grad = options->passes.grad}, NULL, NULL, error))
        return false;
    g_autoptr(GArray) inputs = value_info_array_new(), outputs = value_info_array_new();
    for (int i = 0; i < (int)graph->inputs->len; i++)
        declare(inputs, "input", graph_input(graph, i)->name, &graph_input(graph, i)->type, i >= first_seed);
    for (int i = 0; i < (int)graph->outputs->len; i++)
        declare(outputs, "output", graph_output(graph, i)->name, &graph_output(graph, i)->value->type, false);
    if (!check_shapes(inputs, options, error))
        return false;

    g_clear_pointer(&session->whole, specialisation_free);
    g_clear_pointer(&session->graph_with_strings, graph_free);
    g_clear_pointer(&session->inputs, g_array_unref);
    g_clear_pointer(&session->outputs, g_array_unref);
    CompileOptions copy = compile_options_copy(options);
    compile_options_clear(&session->options);
    session->options = copy;
    session->options.passes.notes = session->notes;
    session->inputs = g_steal_pointer(&inputs);
    session->outputs = g_steal_pointer(&outputs);
    return session_pair_states(session, error);
}

// ---- compiling

typedef struct {
    Session *session;
    Graph *graph;
    GArray *state_ports;
    PassObserver observe; // or NULL
    void *data;
} TextSource;

static void text_source_clear(TextSource *source) {
    g_clear_pointer(&source->graph, graph_free);
    g_clear_pointer(&source->state_ports, g_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TextSource, text_source_clear)

static bool parse(Compilation *c, GError **error) {
    TextSource *source = c->source;
    c->graph = source->graph = read_graph(source->session, &c->options, error);
    return c->graph != NULL;
}

// An observer sees the graph as it is written, and only then is it made ready for the passes.
static bool after_pass(const Pass *pass, const Graph *graph, void *data) {
    Compilation *c = data;
    TextSource *source = c->source;
    bool goes_on = !source->observe || source->observe(pass, graph, source->data);
    if (g_str_equal(pass->name, "import")) {
        make_like_imported(source->graph);
        if (source->session->states)
            c->options.lowering.states = source->state_ports = states_mark(source->session->states, source->graph);
    }
    return goes_on;
}

static bool compile_text(TextSource *source, SharedWeights *weights, Program **program, GError **error) {
    Compilation c = {parse, source, source->session->options, weights, source->session->pool, after_pass, &c};
    bool compiled = compile_model(&c, error);
    *program = c.program;
    return compiled;
}

bool text_observe(Session *session, PassObserver observe, void *data, GError **error) {
    if (session->elided_line)
        g_ptr_array_add(session->notes, g_strdup("the text leaves out some constants; made-up numbers stand for them"));
    g_auto(TextSource) source = {session, .observe = observe, .data = data};
    return compile_text(&source, NULL, &(Program *){NULL}, error);
}

static GPtrArray *make_defaults(const GArray *inputs, GError **error) {
    g_autoptr(GPtrArray) defaults = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    for (guint i = 0; i < inputs->len; i++) {
        const ValueInfo *input = &g_array_index(inputs, ValueInfo, i);
        Tensor *seed = input->has_default ? default_seed(&input->type, error) : NULL;
        if (input->has_default && !seed)
            return NULL;
        g_ptr_array_add(defaults, seed);
    }
    return g_steal_pointer(&defaults);
}

bool session_check_weights(const Session *session, GError **error) {
    return !session->elided_line ||
           fail(error,
                "line %d: the constant is elided; `dump --constants` of the .onnx file gives a text with its numbers",
                session->elided_line);
}

bool text_compile(Session *session, GError **error) {
    g_auto(TextSource) source = {session};
    g_autoptr(SharedWeights) weights = shared_weights_new();
    g_autoptr(Program) program = NULL;
    if (!session_check_weights(session, error) || !compile_text(&source, weights, &program, error))
        return false;
    g_autoptr(GPtrArray) defaults = make_defaults(session->inputs, error);
    if (!defaults)
        return false;
    session->whole = specialisation_from_program(program, session->inputs, defaults);
    session->whole->storable = !graph_has_strings(source.graph);
    if (!session->whole->storable)
        session->graph_with_strings = g_steal_pointer(&source.graph);
    return true;
}
