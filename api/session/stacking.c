// --batches-per-step and --replicas. A run takes several batches, joined along the first axis of each input that has
// examples. The graph stays that of one batch, and the program's ports hold them all.
#include "api/session/signature.h"

#include "backend/target.h"

#include <inttypes.h>

static bool check_chip_flags(const CompileOptions *options, int64_t batches, GError **error) {
    const ChipOptions *chips = &options->lowering.chips;
    const char *problem = NULL;
    if ((chips->pipeline || batches > 1) && !options->device.target->tiled)
        problem = "--pipeline, --replicas and --batches-per-step are for a tiled device, not the host";
    else if (batches > 1 && (options->state || options->passes.grad))
        problem = "--replicas and --batches-per-step do not go with --state or --grad";
    if (problem)
        g_set_error_literal(error, TESSERA_ERROR, ERROR_USAGE, problem);
    return !problem;
}

static bool may_have_examples(const ValueInfo *input) {
    return !input->has_default && !input->sequence && !input->optional && (!input->ranked || input->type.rank > 0);
}

bool signature_apply_stacking(ModelSignature *signature, const CompileOptions *options, GError **error) {
    int64_t batches = batches_in_run(&options->lowering.chips), examples = 0; // in one; -1 if that is open
    signature->batches = batches;
    signature->env->replicas = options->lowering.chips.replicas;
    if (!check_chip_flags(options, batches, error))
        return false;
    for (int i = 0; batches > 1 && i < (int)signature->inputs->len; i++) {
        ValueInfo *input = &g_array_index(signature->inputs, ValueInfo, i);
        int64_t size = input->ranked ? input->type.dims[0] : -1;
        if (!may_have_examples(input) || size == 0 || (examples > 0 && size > 0 && size != examples))
            continue;
        examples = examples ? examples : size;
        g_hash_table_add(signature->stacked, GINT_TO_POINTER(slot_at(signature->input_slots, i)));
        if (size > MAX_ELEMENTS / batches)
            return fail(error, "%" PRId64 " batches of the input \"%s\" are too many for one run", batches,
                        input->name);
        if (size > 0)
            input->type.dims[0] *= batches;
    }
    for (guint i = 0; batches > 1 && i < signature->outputs->len; i++)
        declare_joined_output(&g_array_index(signature->outputs, ValueInfo, i), examples, batches);
    return batches == 1 || examples != 0 ||
           fail(error, "--replicas and --batches-per-step need an input with a first axis, and the model has none");
}

bool signature_is_stacked(const ModelSignature *signature, Slot slot) {
    return g_hash_table_contains(signature->stacked, GINT_TO_POINTER(slot));
}

void signature_describe_stacking(const ModelSignature *signature, const ImportedStage *stage, LowerOptions *options) {
    char **shared = options->shared_inputs = graph_alloc(stage->graph, (stage->assumptions->len + 1) * sizeof *shared);
    for (guint i = stage->assumptions->len; i-- > 0;) {
        const Assumption *assumption = &g_array_index(stage->assumptions, Assumption, i);
        Value *input = assumption->input >= 0 ? graph_input(stage->graph, assumption->input) : NULL;
        if (input && signature_is_stacked(signature, assumption->slot))
            options->examples = dim_of(input, 0);
        else if (input && input->name)
            *shared++ = (char *)input->name;
    }
}
