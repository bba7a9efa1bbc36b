// The public calls that describe inputs and outputs, bind the caller's memory to them, and run.
#include "api/library.h"

#include "api/session/state.h"
#include "frontend/files/tensor_file.h"

#include <string.h>

G_STATIC_ASSERT(TESSERA_TENSOR_MAX_RANK == MAX_RANK);

TesseraArray array_of_type(const Type *type, const void *data) {
    TesseraArray array = {(TesseraDType)type->dtype, type->rank, .data = data};
    memcpy(array.dims, type->dims, type->rank * sizeof *array.dims);
    return array;
}

bool type_of_array(const TesseraArray *array, Type *type, GError **error) {
    if (!dtype_is_valid(array->dtype) || (DType)array->dtype == DT_STRING)
        return usage_error(error, "an array cannot have element type %d", array->dtype);
    if (array->rank < 0 || array->rank > MAX_RANK)
        return usage_error(error, "an array cannot have rank %d", array->rank);
    *type = (Type){(DType)array->dtype, array->rank};
    memcpy(type->dims, array->dims, array->rank * sizeof *array->dims);
    return type_check(type, error);
}

size_t tessera_array_bytes(const TesseraArray *array) {
    Type type;
    return type_of_array(array, &type, NULL) ? type_bytes(&type) : 0;
}

static const char *name_at(const GArray *declared, int index) {
    return (guint)index < declared->len ? g_array_index(declared, ValueInfo, index).name : NULL;
}

static TesseraArray description_at(const GArray *declared, int index) {
    const ValueInfo *value = name_at(declared, index) ? &g_array_index(declared, ValueInfo, index) : NULL;
    if (!value || declared_kind(value) != RUN_VALUE_TENSOR)
        return (TesseraArray){0};
    TesseraArray array = array_of_type(&value->type, NULL);
    array.rank = value->ranked ? array.rank : -1;
    return array;
}

int tessera_input_count(const TesseraSession *session) {
    return (int)session_inputs(session->session)->len;
}

int tessera_output_count(const TesseraSession *session) {
    return (int)session_outputs(session->session)->len;
}

const char *tessera_input_name(const TesseraSession *session, int index) {
    return name_at(session_inputs(session->session), index);
}

const char *tessera_output_name(const TesseraSession *session, int index) {
    return name_at(session_outputs(session->session), index);
}

TesseraArray tessera_input(const TesseraSession *session, int index) {
    return description_at(session_inputs(session->session), index);
}

TesseraArray tessera_output(const TesseraSession *session, int index) {
    return description_at(session_outputs(session->session), index);
}

static void make_bindings(TesseraSession *session) {
    if (session->inputs)
        return;
    session->inputs = g_new0(RunValue, tessera_input_count(session) + 1);
    session->bound_inputs = g_new0(const RunValue *, tessera_input_count(session) + 1);
    session->outputs = g_new0(RunValue, tessera_output_count(session) + 1);
    session->bound_outputs = g_new0(OutputBinding, tessera_output_count(session) + 1);
}

bool run_value_borrow(RunValue *run_value, const Type *type, const void *data, Tensor *owner, GError **error) {
    if ((!data && type_count(type)) || (uintptr_t)data % dtype_size(type->dtype))
        return usage_error(error, "the memory for %s is missing or misaligned", type_text(type).text);
    g_autoptr(GBytes) bytes = g_bytes_new_with_free_func(data, type_bytes(type), (GDestroyNotify)tensor_unref,
                                                         owner ? tensor_ref(owner) : NULL);
    Tensor *tensor = tensor_from_bytes(type, bytes, error);
    if (!tensor)
        return false;
    run_value_clear(run_value);
    *run_value = run_value_of_tensor(tensor);
    return true;
}

// The result that an address lies in, or NULL.
static Tensor *result_around(const TesseraSession *session, const void *data) {
    for (int i = 0; i < tessera_output_count(session); i++)
        if (session->outputs[i].tensor && tensor_overlaps(session->outputs[i].tensor, data, 1))
            return session->outputs[i].tensor;
    return NULL;
}

void library_bind_input(TesseraSession *session, int index, const RunValue *run_value) {
    make_bindings(session);
    session->bound_inputs[index] = run_value;
}

bool tessera_bind_input(TesseraSession *session, const char *name, const TesseraArray *array) {
    ENTER_LIBRARY;
    make_bindings(session);
    GError *error = NULL;
    Type type;
    int index = value_info_find(session_inputs(session->session), name, "input", &error);
    if (index < 0 || !type_of_array(array, &type, &error) ||
        !run_value_borrow(&session->inputs[index], &type, array->data, result_around(session, array->data), &error))
        return library_set_error(error);
    session->bound_inputs[index] = &session->inputs[index];
    return true;
}

static void forget_result(RunValue *result) {
    run_value_clear(result);
    *result = (RunValue){0};
}

bool tessera_bind_output(TesseraSession *session, const char *name, void *data, size_t capacity) {
    ENTER_LIBRARY;
    make_bindings(session);
    GError *error = NULL;
    int index = value_info_find(session_outputs(session->session), name, "output", &error);
    if (index < 0)
        return library_set_error(error);
    session->bound_outputs[index] = (OutputBinding){data, capacity};
    forget_result(&session->outputs[index]);

    // Where the model states the type, even the first run needs no copy.
    TesseraArray declared = tessera_output(session, index);
    Type type;
    bool direct = data && type_of_array(&declared, &type, NULL) && (size_t)type_bytes(&type) <= capacity;
    return !direct || run_value_borrow(&session->outputs[index], &type, data, NULL, &error) || library_set_error(error);
}

// A run puts a result of a new type in memory of its own. This moves it to the caller's, where later runs then write.
static bool deliver(RunValue *result, const OutputBinding *binding, GError **error) {
    if (result->kind != RUN_VALUE_TENSOR || result->tensor->type.dtype == DT_STRING)
        return usage_error(error, "it is not an array of numbers, so it cannot be bound");
    if (result->tensor->data == binding->data)
        return true;
    Type type = result->tensor->type;
    size_t size = type_bytes(&type);
    if (size > binding->capacity)
        return fail(error, "%s needs %zu bytes, and %zu are bound", type_text(&type).text, size, binding->capacity);
    if (size)
        memmove(binding->data, result->tensor->data, size);
    return run_value_borrow(result, &type, binding->data, NULL, error);
}

bool tessera_run(TesseraSession *session) {
    ENTER_LIBRARY;
    make_bindings(session);
    GError *error = NULL;
    session->cancellation.requested = false;
    if (!session_run(session->session, session->bound_inputs, session->outputs, &error))
        return library_set_error(error);
    for (int i = 0; i < tessera_output_count(session); i++) {
        if (session->bound_outputs[i].data && !deliver(&session->outputs[i], &session->bound_outputs[i], &error)) {
            g_prefix_error(&error, "output '%s': ", tessera_output_name(session, i));
            states_lose(session_states(session->session));
            return library_set_error(error);
        }
    }
    return true;
}

void tessera_cancel(TesseraSession *session) {
    session->cancellation.requested = true;
}

void tessera_cancel_when(TesseraSession *session, bool (*should_stop)(void *data), void *data) {
    session->cancellation.should_stop = should_stop;
    session->cancellation.data = data;
}

const RunValue *library_result(const TesseraSession *session, int index) {
    return session->outputs && tessera_output_name(session, index) ? &session->outputs[index] : NULL;
}

TesseraArray tessera_result(const TesseraSession *session, int index) {
    const RunValue *result = library_result(session, index);
    if (!result || result->kind != RUN_VALUE_TENSOR || !result->tensor || result->tensor->type.dtype == DT_STRING)
        return (TesseraArray){0};
    return array_of_type(&result->tensor->type, result->tensor->data);
}
