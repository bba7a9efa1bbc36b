// Takes an imported stage through the passes and lowering, and works out where its inputs come from.
#include "api/session/specialisation.h"

#include <string.h>

void specialisation_free(Specialisation *specialisation) {
    for (int i = 0; i < specialisation->feed_count; i++)
        tensor_unref(specialisation->feeds[i].fallback);
    g_clear_pointer(&specialisation->machine, machine_free);
    g_clear_pointer(&specialisation->program, program_unref);
    g_clear_pointer(&specialisation->imported, imported_stage_free);
    g_free(specialisation->feeds);
    g_free(specialisation->output_types);
    g_free(specialisation->addresses);
    g_free(specialisation);
}

static void allocate_ports(Specialisation *specialisation, guint inputs, guint outputs) {
    specialisation->feeds = g_new0(StageInput, inputs);
    specialisation->feed_count = (int)inputs;
    specialisation->output_types = g_new0(Type, outputs);
    specialisation->output_count = (int)outputs;
    specialisation->addresses = g_new0(void *, inputs + outputs + 1);
}

Specialisation *specialisation_from_program(Program *program, const GArray *inputs, const GPtrArray *defaults) {
    Specialisation *specialisation = g_new(Specialisation, 1);
    *specialisation = (Specialisation){.program = program_ref(program), .whole = true, .storable = true};
    allocate_ports(specialisation, program->inputs->len, program->outputs->len);
    for (int i = 0; i < specialisation->feed_count; i++) {
        Tensor *fallback = defaults && i < (int)defaults->len ? g_ptr_array_index(defaults, i) : NULL;
        specialisation->feeds[i] =
            (StageInput){g_array_index(inputs, ValueInfo, i).name, g_array_index(program->inputs, Port, i).type,
                         .input = i, .fallback = fallback ? tensor_ref(fallback) : NULL};
    }
    for (int i = 0; i < specialisation->output_count; i++)
        specialisation->output_types[i] = g_array_index(program->outputs, Port, i).type;
    return specialisation;
}

static void describe_ports(Specialisation *specialisation, const OnnxModel *model) {
    const ImportedStage *imported = specialisation->imported;
    const Graph *graph = imported->graph;
    allocate_ports(specialisation, graph->inputs->len, graph->outputs->len);
    for (int i = 0; i < specialisation->feed_count; i++)
        specialisation->feeds[i] = (StageInput){RANDOM_INPUT, graph_input(graph, i)->type, NO_SLOT, .input = -1};
    for (guint i = 0; i < imported->assumptions->len; i++) {
        const Assumption *assumption = &g_array_index(imported->assumptions, Assumption, i);
        if (assumption->input < 0)
            continue;
        StageInput *feed = &specialisation->feeds[assumption->input];
        feed->name = model_value(model, assumption->slot)->name;
        feed->slot = assumption->slot;
        feed->item = assumption->item;
        feed->contents = assumption->contents;
    }
    for (int i = 0; i < specialisation->output_count; i++)
        specialisation->output_types[i] = graph_output(graph, i)->value->type;
}

Tensor *default_seed(const Type *type, GError **error) {
    Tensor *tensor = tensor_new(type, error);
    for (int64_t i = 0, count = type_count(type); tensor && i < count; i++)
        tensor_set_double(tensor, i, 1);
    return tensor;
}

// The autodiff pass has added the inputs from `first` on, in the order of the outputs, as the interface did.
static bool connect_seeds(Specialisation *specialisation, int first, const ModelSignature *signature, GError **error) {
    int input = signature->first_seed, input_count = (int)signature->inputs->len;
    for (int i = first; i < specialisation->feed_count; i++, input++) {
        const char *name = graph_input(specialisation->imported->graph, i)->name;
        while (input < input_count && strcmp(g_array_index(signature->inputs, ValueInfo, input).name, name) != 0)
            input++;
        if (input == input_count)
            return fail(error, "the gradient needs \"%s\", but that output is not declared as floating-point", name);
        StageInput *feed = &specialisation->feeds[i];
        feed->name = g_array_index(signature->inputs, ValueInfo, input).name;
        feed->slot = slot_at(signature->input_slots, input);
        feed->input = input;
        if (!(feed->fallback = default_seed(&feed->type, error)))
            return false;
    }
    return true;
}

// A whole stage's first feeds are the interface's variables, in order.
static bool connect_variables(Specialisation *specialisation, const ModelSignature *signature, GError **error) {
    StageInput *feed = specialisation->feeds;
    for (int input = 0; input < signature->first_seed; input++) {
        if (signature->env->at[slot_at(signature->input_slots, input)].constant)
            continue;
        feed->input = input;
        if (g_array_index(signature->inputs, ValueInfo, input).has_default) {
            Tensor *initializer = model_initializer(signature->env->model, feed->slot, error);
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
        if (g_array_index(imported->assumptions, Assumption, i).kind != RUN_VALUE_TENSOR)
            return false;
    for (guint i = 0; i < imported->results->len; i++)
        if (g_array_index(imported->results, Result, i).kind != RUN_VALUE_TENSOR)
            return false;
    return true;
}

bool graph_has_strings(const Graph *graph) {
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->op.output_count; i++)
            if (dtype_of(&node->outputs[i]) == DT_STRING)
                return true;
    return false;
}

// A string is a number that means nothing to another process, and only a session knows how to feed random ops.
static bool is_self_contained(const ImportedStage *imported) {
    for (guint i = 0; i < imported->assumptions->len; i++)
        if (g_array_index(imported->assumptions, Assumption, i).contents)
            return false;
    return imported->random_input < 0 && !graph_has_strings(imported->graph);
}

static bool lower_stage(const StageCompiler *compiler, Specialisation *specialisation, GError **error) {
    const CompileOptions *options = compiler->options;
    LowerOptions lowering = options->lowering;
    lowering.pool = compiler->pool;
    if (specialisation->output_count > 0) {
        g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&compiler->weights->lock);
        specialisation->program =
            lower(specialisation->imported->graph, &options->device, &lowering, compiler->weights->store, error);
        if (!specialisation->program)
            return false;
        specialisation->program->traps_overflow = options->passes.stores_halves;
    }
    // A program's copies of string constants are bare numbers, so the graph stays to hold their texts.
    if (!graph_has_strings(specialisation->imported->graph))
        g_clear_pointer(&specialisation->imported->graph, graph_free);
    return true;
}

static bool has_node_like(const OnnxModel *model, const char *pattern) {
    for (guint i = 0; i < model->graphs->len; i++) {
        const ModelGraph *graph = model->graphs->pdata[i];
        for (int position = 0; position < (int)graph->nodes->len; position++)
            if (g_pattern_match_simple(pattern, model_node(graph, position)->name))
                return true;
    }
    return false;
}

static bool check_kept_nodes(const OnnxModel *model, char *const *patterns, GError **error) {
    for (; patterns && *patterns; patterns++)
        if (!has_node_like(model, *patterns))
            return fail(error, "--keep-fp32: the model has no node \"%s\"", *patterns);
    return true;
}

Specialisation *specialisation_compile(const StageCompiler *compiler, ImportedStage *imported, bool opens_model,
                                       GError **error) {
    g_autoptr(Specialisation) specialisation = g_new(Specialisation, 1);
    *specialisation = (Specialisation){.imported = imported};
    specialisation->whole = opens_model && imported->last && has_only_tensors(imported) && !compiler->reference;
    specialisation->storable = specialisation->whole && is_self_contained(imported);

    PassOptions passes = compiler->options->passes;
    if (!check_kept_nodes(compiler->signature->env->model, passes.keep_fp32, error))
        return NULL;
    passes.feeds_later_stage = !imported->last;
    if (compiler->reference)
        passes = (PassOptions){.grad = passes.grad};
    int imported_inputs = (int)imported->graph->inputs->len;
    // A model that returns only empty sequences and optionals still owes its gradients.
    bool has_outputs = imported->graph->outputs->len > 0 || (passes.grad && imported->last);
    if (has_outputs && !run_passes(imported->graph, &passes, NULL, NULL, error))
        return NULL;
    describe_ports(specialisation, compiler->signature->env->model);
    bool compiled = connect_seeds(specialisation, imported_inputs, compiler->signature, error) &&
                    (!specialisation->whole || connect_variables(specialisation, compiler->signature, error)) &&
                    (compiler->reference || lower_stage(compiler, specialisation, error));
    return compiled ? g_steal_pointer(&specialisation) : NULL;
}
