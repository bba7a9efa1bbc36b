// --batch. An open first axis simply takes that size. A fixed one may be baked into the model anywhere, so the model is
// imported at its own size, and its graph is then made to compute several such batches at once.
#include "api/session/signature.h"

#include "passes/batch/batch.h"

#include <inttypes.h>

bool check_batch(int64_t batch, int64_t own, GError **error) {
    if (own == 0)
        return fail(error, "--batch needs an input with a first axis, and the model has none");
    return batch % own == 0 ||
           fail(error, "--batch %" PRId64 " is not a multiple of the model's fixed batch size, %" PRId64, batch, own);
}

static bool has_examples(const ValueInfo *input) {
    return !input->has_default && !input->sequence && !input->optional && input->ranked && input->type.rank > 0;
}

static const Dims *given_shape(const ValueInfo *input, GHashTable *shapes) {
    return shapes ? g_hash_table_lookup(shapes, input->name) : NULL;
}

// The first axis as the model or else --shape gives it, or -1.
static int64_t first_size(const ValueInfo *input, GHashTable *shapes) {
    const Dims *shape = given_shape(input, shapes);
    return input->type.dims[0] < 0 && shape && shape->count > 0 ? shape->at[0] : input->type.dims[0];
}

static void fix_symbol(GArray *declared, const char *symbol, int64_t size) {
    for (guint i = 0; symbol && i < declared->len; i++) {
        ValueInfo *info = &g_array_index(declared, ValueInfo, i);
        for (int axis = 0; axis < info->type.rank; axis++)
            if (info->symbols[axis] == symbol) {
                info->type.dims[axis] = size;
                info->symbols[axis] = NULL;
            }
    }
}

void declare_joined_output(ValueInfo *output, int64_t examples, int64_t count) {
    Type *type = &output->type;
    if (!output->ranked || type->rank == MAX_RANK || (type->rank > 0 && (type->dims[0] < 0 || examples < 0))) {
        *output = (ValueInfo){output->name, output->sequence, output->optional, .type.dtype = type->dtype};
    } else if (type->rank > 0 && type->dims[0] == examples) {
        type->dims[0] *= count;
    } else {
        for (int axis = type->rank++; axis > 0; axis--) {
            type->dims[axis] = type->dims[axis - 1];
            output->symbols[axis] = output->symbols[axis - 1];
        }
        type->dims[0] = count;
    }
}

bool signature_apply_batch(ModelSignature *signature, const CompileOptions *options, GError **error) {
    GArray *inputs = signature->inputs;
    int64_t batch = options->batch;
    if (!batch)
        return true;
    const ValueInfo *first = NULL;
    for (guint i = inputs->len; i-- > 0;) {
        ValueInfo *input = &g_array_index(inputs, ValueInfo, i);
        const Dims *shape = given_shape(input, options->shapes);
        if (!input->ranked && shape) {
            input->type = type_make(input->type.dtype, dims_filled(shape->count, -1));
            input->ranked = true;
        }
        first = has_examples(input) || (!first && !input->ranked) ? input : first;
    }
    signature->own_batch = first ? MAX(first_size(first, options->shapes), 0) : 0;
    int64_t own = signature->own_batch ? signature->own_batch : batch;
    if (!check_batch(batch, first ? own : 0, error))
        return false;
    signature->copies = batch / own;
    for (guint i = 0; i < inputs->len; i++) {
        ValueInfo *input = &g_array_index(inputs, ValueInfo, i);
        int64_t size = has_examples(input) ? first_size(input, options->shapes) : 0;
        if (size >= 0 && size != own && !(size == batch && input->type.dims[0] < 0))
            continue;
        const char *symbol = input->symbols[0];
        fix_symbol(inputs, symbol, own);
        fix_symbol(signature->outputs, symbol, own);
        input->type.dims[0] = batch;
        g_hash_table_add(signature->batched, GINT_TO_POINTER(slot_at(signature->input_slots, (int)i)));
    }
    for (guint i = 0; signature->copies > 1 && i < signature->outputs->len; i++)
        declare_joined_output(&g_array_index(signature->outputs, ValueInfo, i), signature->own_batch,
                              signature->copies);
    return true;
}

bool signature_is_batched(const ModelSignature *signature, Slot slot) {
    return signature->copies > 1 && g_hash_table_contains(signature->batched, GINT_TO_POINTER(slot));
}

// How many of the batches that the model is imported for an input holds.
static int64_t copies_in(const ModelSignature *signature, Slot slot) {
    return (signature_is_batched(signature, slot) ? signature->copies : 1) *
           (signature_is_stacked(signature, slot) ? signature->batches : 1);
}

// Imports the model with stand-ins of its own size for the batched inputs.
static ImportedStage *import_one_copy(const ModelSignature *signature, const ImportRequest *request, GError **error) {
    const GArray *slots = signature->variables;
    g_autoptr(GArray) given = run_value_array_new(slots->len);
    bool ready = true;
    for (int i = 0; ready && i < (int)slots->len; i++) {
        RunValue *bound = &signature->env->at[slot_at(slots, i)].run_value;
        int64_t copies = copies_in(signature, slot_at(slots, i));
        if (copies == 1)
            continue;
        Type type = bound->tensor->type;
        if (type.rank == 0 || type.dims[0] % copies != 0) {
            ready = fail(error, "the input \"%s\" is %s, and its first axis must hold %" PRId64 " equal batches",
                         model_value(signature->env->model, slot_at(slots, i))->name, type_text(&type).text, copies);
            break;
        }
        type.dims[0] /= copies;
        g_array_index(given, RunValue, i) = *bound;
        *bound = run_value_of_tensor(tensor_new(&type, error));
        ready = bound->tensor != NULL;
    }
    ImportRequest one_copy = *request;
    one_copy.types_only = one_copy.one_stage = true;
    ImportedStage *stage = ready ? import_stage(&one_copy, error) : NULL;
    for (int i = 0; i < (int)slots->len; i++) {
        RunValue *saved = &g_array_index(given, RunValue, i);
        if (saved->tensor)
            environment_set(signature->env, slot_at(slots, i), run_value_copy(saved), false);
    }
    return stage;
}

static bool check_batchable(const ImportedStage *stage, const char *flag, GError **error) {
    if (!stage->last)
        return fail(error, "%s needs the model to be one stage, but %s", flag, stage->stage_break);
    for (guint i = 0; i < stage->results->len; i++)
        if (g_array_index(stage->results, Result, i).kind != RUN_VALUE_TENSOR)
            return fail(error, "%s needs tensors as outputs; --output chooses others", flag);
    return true;
}

ImportedStage *signature_import(const ModelSignature *signature, const ImportRequest *request,
                                const PassOptions *options, GError **error) {
    if (signature->copies == 1 && signature->batches == 1)
        return import_stage(request, error);
    g_autoptr(ImportedStage) stage = import_one_copy(signature, request, error);
    if (!stage || !check_batchable(stage, signature->copies > 1 ? "--batch" : "a run of several batches", error))
        return NULL;
    g_autofree InputRole *roles = g_new0(InputRole, stage->graph->inputs->len);
    for (guint i = 0; i < stage->assumptions->len; i++) {
        Assumption *assumption = &g_array_index(stage->assumptions, Assumption, i);
        if (signature_is_batched(signature, assumption->slot))
            roles[assumption->input] = INPUT_JOINED;
        assumption->type.dims[0] *= copies_in(signature, assumption->slot);
    }
    if (signature->copies == 1)
        return g_steal_pointer(&stage);
    // Training draws keys for each of the model's own batches, so that it does not matter how many run at once.
    if (stage->random_input >= 0)
        roles[stage->random_input] = options->training ? INPUT_JOINED : INPUT_KEYS;
    Batching batching = {signature->copies,
                         signature->own_batch,
                         roles,
                         .running_averages = options->training ? (int)stage->graph->outputs->len - 1 : 0,
                         .multiplies_bytes = options->multiplies_bytes && !options->grad,
                         .notes = options->notes};
    return graph_batch(stage->graph, &batching, error) ? g_steal_pointer(&stage) : NULL;
}
