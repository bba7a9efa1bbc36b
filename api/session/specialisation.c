// Works out where a compiled stage's inputs come from.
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
    if (imported->most_slack)
        specialisation->feeds[imported->slack_input].name = SLACK_INPUT;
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
    // A program that repeats has ports for all its batches.
    const Program *program = specialisation->program;
    for (int i = 0; program && program->repetition.period && i < specialisation->feed_count; i++)
        specialisation->feeds[i].type = g_array_index(program->inputs, Port, i).type;
    for (int i = 0; program && program->repetition.period && i < specialisation->output_count; i++)
        specialisation->output_types[i] = g_array_index(program->outputs, Port, i).type;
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

bool stage_has_only_tensors(const ImportedStage *imported) {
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
    return imported->random_input < 0 && !imported->most_slack && !graph_has_strings(imported->graph);
}

// A port with room for appends is larger than the output that an executable would declare.
static bool has_exact_ports(const Specialisation *specialisation) {
    for (int i = 0; i < specialisation->feed_count; i++)
        if (!type_equal(&specialisation->feeds[i].type, &g_array_index(specialisation->program->inputs, Port, i).type))
            return false;
    return true;
}

Specialisation *specialisation_new(ImportedStage *imported, Program *program, bool whole, int imported_inputs,
                                   const ModelSignature *signature, GError **error) {
    g_autoptr(Specialisation) specialisation = g_new(Specialisation, 1);
    *specialisation = (Specialisation){.imported = imported, .program = program, .whole = whole};
    describe_ports(specialisation, signature->env->model);
    if (!connect_seeds(specialisation, imported_inputs, signature, error) ||
        (whole && !connect_variables(specialisation, signature, error)))
        return NULL;
    specialisation->storable = whole && is_self_contained(imported) && has_exact_ports(specialisation);
    // A program's copies of string constants are bare numbers, so the graph stays to hold their texts.
    if ((program || specialisation->output_count == 0) && !graph_has_strings(imported->graph))
        g_clear_pointer(&imported->graph, graph_free);
    return g_steal_pointer(&specialisation);
}
