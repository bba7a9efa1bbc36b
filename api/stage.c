// Takes an imported stage through the passes and lowering, and works out where its inputs come from.
#include "api/stage.h"

#include <string.h>

void stage_free(Stage *stage) {
    for (int i = 0; i < stage->feed_count; i++)
        tensor_unref(stage->feeds[i].fallback);
    g_clear_pointer(&stage->machine, machine_free);
    g_clear_pointer(&stage->program, program_unref);
    g_clear_pointer(&stage->imported, imported_stage_free);
    g_free(stage->feeds);
    g_free(stage->output_types);
    g_free(stage->addresses);
    g_free(stage);
}

static void allocate_ports(Stage *stage, guint inputs, guint outputs) {
    stage->feeds = g_new0(Feed, inputs);
    stage->feed_count = (int)inputs;
    stage->output_types = g_new0(Type, outputs);
    stage->output_count = (int)outputs;
    stage->addresses = g_new0(void *, inputs + outputs + 1);
}

Stage *stage_from_program(Program *program, const GArray *inputs, const GPtrArray *defaults) {
    Stage *stage = g_new(Stage, 1);
    *stage = (Stage){.program = program_ref(program), .whole = true, .storable = true};
    allocate_ports(stage, program->inputs->len, program->outputs->len);
    for (int i = 0; i < stage->feed_count; i++) {
        Tensor *fallback = defaults && i < (int)defaults->len ? g_ptr_array_index(defaults, i) : NULL;
        stage->feeds[i] = (Feed){g_array_index(inputs, Declared, i).name, g_array_index(program->inputs, Port, i).type,
                                 .input = i, .fallback = fallback ? tensor_ref(fallback) : NULL};
    }
    for (int i = 0; i < stage->output_count; i++)
        stage->output_types[i] = g_array_index(program->outputs, Port, i).type;
    return stage;
}

static void describe_ports(Stage *stage, const OnnxModel *model) {
    const ImportedStage *imported = stage->imported;
    const Graph *graph = imported->graph;
    allocate_ports(stage, graph->inputs->len, graph->outputs->len);
    for (int i = 0; i < stage->feed_count; i++)
        stage->feeds[i] = (Feed){RANDOM_INPUT, graph_input(graph, i)->type, NO_SLOT, .input = -1};
    for (guint i = 0; i < imported->assumptions->len; i++) {
        const Assumption *assumption = &g_array_index(imported->assumptions, Assumption, i);
        if (assumption->input < 0)
            continue;
        Feed *feed = &stage->feeds[assumption->input];
        feed->name = model_value(model, assumption->slot)->name;
        feed->slot = assumption->slot;
        feed->item = assumption->item;
        feed->contents = assumption->contents;
    }
    for (int i = 0; i < stage->output_count; i++)
        stage->output_types[i] = graph_output(graph, i)->value->type;
}

static Tensor *ones(const Type *type, GError **error) {
    Tensor *tensor = tensor_new(type, error);
    for (int64_t i = 0, count = type_count(type); tensor && i < count; i++)
        tensor_set_double(tensor, i, 1);
    return tensor;
}

// The autodiff pass has added the inputs from `first` on, in the order of the outputs, as the interface did.
static bool connect_seeds(Stage *stage, int first, const Interface *interface, GError **error) {
    int input = interface->first_seed, input_count = (int)interface->inputs->len;
    for (int i = first; i < stage->feed_count; i++, input++) {
        const char *name = graph_input(stage->imported->graph, i)->name;
        while (input < input_count && strcmp(g_array_index(interface->inputs, Declared, input).name, name) != 0)
            input++;
        if (input == input_count)
            return fail(error, "the gradient needs \"%s\", but that output is not declared as floating-point", name);
        Feed *feed = &stage->feeds[i];
        feed->name = g_array_index(interface->inputs, Declared, input).name;
        feed->slot = slot_at(interface->input_slots, input);
        feed->input = input;
        if (!(feed->fallback = ones(&feed->type, error)))
            return false;
    }
    return true;
}

// A whole stage's first feeds are the interface's variables, in order.
static bool connect_variables(Stage *stage, const Interface *interface, GError **error) {
    Feed *feed = stage->feeds;
    for (int input = 0; input < interface->first_seed; input++) {
        if (interface->env->at[slot_at(interface->input_slots, input)].constant)
            continue;
        feed->input = input;
        if (g_array_index(interface->inputs, Declared, input).has_default) {
            Tensor *initializer = model_initializer(interface->env->model, feed->slot, error);
            if (!initializer)
                return false;
            feed->fallback = tensor_ref(initializer);
        }
        feed++;
    }
    return true;
}

static bool has_only_tensors(const ImportedStage *imported) {
    for (guint i = 0; i < imported->assumptions->len; i++)
        if (g_array_index(imported->assumptions, Assumption, i).kind != DATUM_TENSOR)
            return false;
    for (guint i = 0; i < imported->results->len; i++)
        if (g_array_index(imported->results, Result, i).kind != DATUM_TENSOR)
            return false;
    return true;
}

// A string is a number that means nothing to another process, and only a session knows how to feed random ops.
static bool is_self_contained(const ImportedStage *imported) {
    FOR_EACH_NODE (node, imported->graph)
        for (int i = 0; i < node->op.output_count; i++)
            if (dtype_of(&node->outputs[i]) == DT_STRING)
                return false;
    for (guint i = 0; i < imported->assumptions->len; i++)
        if (g_array_index(imported->assumptions, Assumption, i).contents)
            return false;
    return imported->random_input < 0;
}

static bool lower_stage(const StageCompiler *compiler, Stage *stage, GError **error) {
    const CompileOptions *options = compiler->options;
    LowerOptions lowering = options->lowering;
    lowering.pool = compiler->pool;
    if (stage->output_count > 0) {
        g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&compiler->weights->lock);
        stage->program = lower(stage->imported->graph, &options->device, &lowering, compiler->weights->store, error);
        if (!stage->program)
            return false;
    }
    g_clear_pointer(&stage->imported->graph, graph_free);
    return true;
}

Stage *stage_compile(const StageCompiler *compiler, ImportedStage *imported, bool opens_model, GError **error) {
    g_autoptr(Stage) stage = g_new(Stage, 1);
    *stage = (Stage){.imported = imported};
    stage->whole = opens_model && imported->last && has_only_tensors(imported) && !compiler->reference;
    stage->storable = stage->whole && is_self_contained(imported);

    PassOptions passes = compiler->options->passes;
    if (compiler->reference)
        passes = (PassOptions){.grad = passes.grad};
    int imported_inputs = (int)imported->graph->inputs->len;
    // A model that returns only empty sequences and optionals still owes its gradients.
    bool has_outputs = imported->graph->outputs->len > 0 || (passes.grad && imported->last);
    if (has_outputs && !run_passes(imported->graph, &passes, NULL, NULL, error))
        return NULL;
    describe_ports(stage, compiler->interface->env->model);
    bool compiled = connect_seeds(stage, imported_inputs, compiler->interface, error) &&
                    (!stage->whole || connect_variables(stage, compiler->interface, error)) &&
                    (compiler->reference || lower_stage(compiler, stage, error));
    return compiled ? g_steal_pointer(&stage) : NULL;
}
