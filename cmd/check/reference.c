// The outputs are compared first, so that what is checked is the very program that a run uses. If they differ, a
// binary search cuts the model after a node and compiles what comes before. Only the values that cross the cut become
// outputs, which leaves the fusion before it as it was; making every value an output would hide a fault in that.
#include "cmd/check/check.h"

#include "api/session/internal.h"
#include "frontend/model/model.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define FULL_TOLERANCE 1e-3
#define HALF_TOLERANCE 3e-2

void reference_verdict_clear(ReferenceVerdict *verdict) {
    g_clear_pointer(&verdict->node, g_free);
    g_clear_pointer(&verdict->op, g_free);
    g_clear_pointer(&verdict->value, g_free);
    g_clear_pointer(&verdict->difference, g_free);
}

static double root_mean_square(const Tensor *tensor) {
    double sum = 0;
    int64_t count = type_count(&tensor->type);
    for (int64_t i = 0; i < count; i++)
        sum += isfinite(tensor_double(tensor, i)) ? pow(tensor_double(tensor, i), 2) : 0;
    return sqrt(sum / (double)MAX(count, 1));
}

static double element_error(const Tensor *got, const Tensor *want, int64_t index, double scale) {
    size_t size = dtype_size(want->type.dtype);
    if (memcmp((char *)got->data + index * size, (char *)want->data + index * size, size) == 0)
        return 0;
    if (!dtype_is_float(want->type.dtype))
        return INFINITY;
    double x = tensor_double(got, index), y = tensor_double(want, index);
    if (x == y || (isnan(x) && isnan(y)))
        return 0;
    return isfinite(x) && isfinite(y) ? fabs(x - y) / (fabs(y) + scale) : INFINITY;
}

// Says how two tensors differ, or returns NULL if they agree.
static char *compare_tensors(const Tensor *got, const Tensor *want, ReferenceVerdict *verdict) {
    if (!type_equal(&got->type, &want->type))
        return g_strdup_printf("it is %s, and the reference has %s", type_text(&got->type).text,
                               type_text(&want->type).text);
    double scale = dtype_is_float(want->type.dtype) ? root_mean_square(want) : 0;
    int64_t count = type_count(&want->type), wrong = 0, first = 0;
    for (int64_t i = 0; i < count; i++) {
        double share = element_error(got, want, i, scale);
        verdict->worst = MAX(verdict->worst, share);
        if (share > verdict->tolerance && wrong++ == 0)
            first = i;
    }
    if (wrong == 0)
        return NULL;
    if (!(dtype_kind(want->type.dtype) & (KIND_NUMBER | KIND_BOOL)))
        return g_strdup_printf("%" PRId64 " of %" PRId64 " elements differ", wrong, count);
    return g_strdup_printf("%" PRId64 " of %" PRId64 " elements differ; number %" PRId64
                           " is %.7g, and the reference has %.7g",
                           wrong, count, first, tensor_double(got, first), tensor_double(want, first));
}

static char *compare(const RunValue *got, const RunValue *want, ReferenceVerdict *verdict) {
    if (got->kind != want->kind || run_value_count(got) != run_value_count(want))
        return g_strdup_printf("it holds %d tensors, and the reference has %d", run_value_count(got),
                               run_value_count(want));
    char *difference = NULL;
    for (int i = 0; !difference && i < run_value_count(want); i++)
        difference = compare_tensors(run_value_tensor(got, i), run_value_tensor(want, i), verdict);
    return difference;
}

typedef struct {
    Session *session;
    const RunValue *const *inputs;
    GArray *values;   // Slot: every value that a needed node makes, in order
    GArray *expected; // RunValue, for each of them
    int *last_reader; // by slot: the position of the last node that reads it, or INT_MAX for an output
} Search;

Session *clone_to_check(Session *session, GError **error) {
    RunOptions run = {thread_pool_size(session->pool), session->seed, .machine = session->machine_options};
    return session_clone(session, &run, error);
}

GArray *outputs_of_run(Session *session, const RunValue *const *inputs, GError **error) {
    g_autoptr(GArray) outputs = run_value_array_new(session->outputs->len);
    return session_run(session, inputs, &g_array_index(outputs, RunValue, 0), error) ? g_steal_pointer(&outputs) : NULL;
}

// Runs a clone of the session, and returns its outputs (RunValue). With `slots`, those values are its only outputs.
static GArray *run_clone(const Search *search, bool reference, const GArray *slots, GError **error) {
    g_autoptr(Session) clone = clone_to_check(search->session, error);
    if (!clone)
        return NULL;
    clone->reference = reference;
    clone->options.passes.lossy = (LossyOptions){.activations = DT_F32};
    if (slots) {
        g_clear_pointer(&clone->options.passes.grad, g_strfreev);
        signature_expose(clone->signature, slots);
    }
    return outputs_of_run(clone, search->inputs, error);
}

static void list_values(Search *search) {
    const OnnxModel *model = search->session->model;
    const GArray *outputs = search->session->signature->output_slots;
    g_autofree uint8_t *needed = nodes_needed(model, model->graph, outputs, NULL);
    for (int position = 0; position < (int)model->graph->nodes->len; position++) {
        const ModelNode *node = model_node(model->graph, position);
        if (!node_set_has(needed, node) || node_is_constant(search->session->signature->env, node))
            continue;
        for (int i = 0; i < node->read_count; i++)
            if (node->reads[i] != NO_SLOT)
                search->last_reader[node->reads[i]] = position;
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i] != NO_SLOT)
                g_array_append_val(search->values, node->outputs[i]);
    }
    for (int i = 0; i < (int)outputs->len; i++)
        search->last_reader[slot_at(outputs, i)] = INT_MAX;
}

// Compiles the model as far as the node that makes value number `last`. If a value that crosses the cut differs, the
// verdict is changed to name that node.
static bool probe(const Search *search, int last, ReferenceVerdict *verdict, bool *differs, GError **error) {
    const OnnxModel *model = search->session->model;
    const ModelNode *node = model_value(model, slot_at(search->values, last))->producer;
    g_autoptr(GArray) slots = g_array_new(false, false, sizeof(Slot));
    g_autoptr(GPtrArray) expected = g_ptr_array_new();
    for (int i = 0; i < (int)search->values->len; i++) {
        Slot slot = slot_at(search->values, i);
        if (model_value(model, slot)->producer->position <= node->position &&
            search->last_reader[slot] > node->position) {
            g_array_append_val(slots, slot);
            g_ptr_array_add(expected, &g_array_index(search->expected, RunValue, i));
        }
    }
    g_autoptr(GArray) got = run_clone(search, false, slots, error);
    *differs = false;
    for (int i = 0; got && !*differs && i < (int)slots->len; i++) {
        ReferenceVerdict scratch = {.tolerance = verdict->tolerance};
        char *difference = compare(&g_array_index(got, RunValue, i), g_ptr_array_index(expected, i), &scratch);
        if (!(*differs = difference != NULL))
            continue;
        reference_verdict_clear(verdict);
        verdict->node = g_strdup(node->name);
        verdict->op = g_strdup(node->op_name);
        verdict->value = g_strdup(model_value(model, slot_at(slots, i))->name);
        verdict->difference = difference;
    }
    return got != NULL;
}

static bool find_first_node(Search *search, ReferenceVerdict *verdict, GError **error) {
    g_autoptr(GArray) values = search->values = g_array_new(false, false, sizeof(Slot));
    g_autofree int *last_reader = g_new0(int, search->session->model->values->len);
    search->last_reader = last_reader;
    list_values(search);
    if (values->len == 0)
        return true;
    g_autoptr(GArray) expected = search->expected = run_clone(search, true, values, error);
    if (!expected)
        return false;
    for (int low = 0, high = (int)values->len; low < high;) {
        int middle = low + (high - low) / 2;
        bool differs;
        if (!probe(search, middle, verdict, &differs, error))
            return false;
        high = differs ? middle : high;
        low = differs ? low : middle + 1;
    }
    return true;
}

static bool uses_short_floats(const Session *session, const GArray *outputs) {
    bool found = session->options.passes.half_precision;
    for (guint i = 0; i < outputs->len; i++) {
        const RunValue *output = &g_array_index(outputs, RunValue, i);
        DType dtype = run_value_count(output) ? run_value_tensor(output, 0)->type.dtype : DT_F32;
        found |= dtype_is_float(dtype) && dtype_size(dtype) < 4;
    }
    return found;
}

bool reference_check(Session *session, const RunValue *const *inputs, ReferenceVerdict *verdict, GError **error) {
    *verdict = (ReferenceVerdict){0};
    if (session->states)
        return fail(error, "--state does not go with a comparison against the reference evaluation");
    if (!session->model) {
        g_set_error(error, TESSERA_ERROR, ERROR_USAGE, "it holds no ONNX model; check the .onnx file");
        return session_blame(session, error);
    }
    Search search = {session, inputs};
    g_autoptr(GArray) got = run_clone(&search, false, NULL, error);
    g_autoptr(GArray) want = got ? run_clone(&search, true, NULL, error) : NULL;
    if (!want)
        return false;
    verdict->tolerance = uses_short_floats(session, want) ? HALF_TOLERANCE : FULL_TOLERANCE;
    for (guint i = 0; !verdict->difference && i < want->len; i++) {
        verdict->difference = compare(&g_array_index(got, RunValue, i), &g_array_index(want, RunValue, i), verdict);
        verdict->value = verdict->difference ? g_strdup(g_array_index(session->outputs, ValueInfo, i).name) : NULL;
    }
    verdict->agrees = !verdict->difference;
    return verdict->agrees || find_first_node(&search, verdict, error);
}
