// The public calls that make and read values of any kind, and run on them.
#include "api/library.h"

// So an array of values is an array of run values, as a run takes them.
G_STATIC_ASSERT(offsetof(TesseraValue, run_value) == 0);
G_STATIC_ASSERT((int)TESSERA_SEQUENCE == RUN_VALUE_SEQUENCE && (int)TESSERA_NOTHING == RUN_VALUE_NOTHING &&
                (int)TESSERA_MAP == RUN_VALUE_MAP && (int)TESSERA_MAP_SEQUENCE == RUN_VALUE_MAP_SEQUENCE);

static TesseraValue *value_new(RunValue run_value) {
    TesseraValue *value = g_new(TesseraValue, 1);
    value->run_value = run_value;
    return value;
}

TesseraValue *tessera_value_of_array(const TesseraArray *array) {
    ENTER_LIBRARY;
    GError *error = NULL;
    Type type;
    RunValue run_value = {0};
    if (type_of_array(array, &type, &error) && run_value_borrow(&run_value, &type, array->data, NULL, &error))
        return value_new(run_value);
    library_set_error(error);
    return NULL;
}

TesseraValue *tessera_value_of_strings(int rank, const int64_t *dims, const char *const *texts) {
    ENTER_LIBRARY;
    GError *error = NULL;
    TesseraArray shape = {TESSERA_UINT8, rank};
    for (int axis = 0; axis < MIN(rank, MAX_RANK); axis++)
        shape.dims[axis] = dims[axis];
    Type type;
    bool sound = type_of_array(&shape, &type, &error);
    type.dtype = DT_STRING;
    Tensor *tensor = sound ? tensor_new(&type, &error) : NULL;
    if (!tensor) {
        library_set_error(error);
        return NULL;
    }
    for (int64_t i = 0, count = type_count(&type); i < count; i++)
        tensor_set_string(tensor, i, texts[i]);
    return value_new(run_value_of_tensor(tensor));
}

TesseraValue *tessera_value_of_sequence(void) {
    ENTER_LIBRARY;
    return value_new(run_value_new_sequence());
}

bool tessera_value_append(TesseraValue *sequence, const TesseraValue *tensor) {
    ENTER_LIBRARY;
    if (sequence->run_value.kind != RUN_VALUE_SEQUENCE || tensor->run_value.kind != RUN_VALUE_TENSOR) {
        GError *error = NULL;
        usage_error(&error, "%s cannot be appended to %s", run_value_kind_text(tensor->run_value.kind),
                    run_value_kind_text(sequence->run_value.kind));
        return library_set_error(error);
    }
    g_ptr_array_add(sequence->run_value.items, tensor_ref(tensor->run_value.tensor));
    return true;
}

TesseraValue *tessera_value_of_map(const TesseraValue *keys, const TesseraValue *values) {
    ENTER_LIBRARY;
    GError *error = NULL;
    RunValue maps;
    if (!keys->run_value.tensor || !values->run_value.tensor)
        usage_error(&error, "a map's keys and values must be tensors");
    else if (run_value_of_maps(keys->run_value.tensor, values->run_value.tensor, &maps, &error))
        return value_new(maps);
    library_set_error(error);
    return NULL;
}

TesseraValue *tessera_value_of_nothing(void) {
    return value_new((RunValue){.kind = RUN_VALUE_NOTHING});
}

void tessera_value_free(TesseraValue *value) {
    ENTER_LIBRARY;
    if (value)
        run_value_clear(&value->run_value);
    g_free(value);
}

TesseraKind tessera_value_kind(const TesseraValue *value) {
    return (TesseraKind)value->run_value.kind;
}

TesseraArray tessera_value_array(const TesseraValue *value) {
    const Tensor *tensor = value->run_value.tensor;
    if (!tensor)
        return (TesseraArray){0};
    return array_of_type(&tensor->type, tensor->type.dtype == DT_STRING ? NULL : tensor->data);
}

const char *tessera_value_string(const TesseraValue *value, int64_t index) {
    const Tensor *tensor = value->run_value.tensor;
    bool exists = tensor && tensor->type.dtype == DT_STRING && index >= 0 && index < type_count(&tensor->type);
    return exists ? tensor_string(tensor, index) : NULL;
}

int tessera_value_length(const TesseraValue *sequence) {
    if (sequence->run_value.kind == RUN_VALUE_MAP_SEQUENCE)
        return (int)MIN(map_count(&sequence->run_value), INT_MAX);
    return sequence->run_value.kind == RUN_VALUE_SEQUENCE ? run_value_count(&sequence->run_value) : 0;
}

static TesseraValue *tensor_within(const TesseraValue *value, int index) {
    return value_new(run_value_of_tensor(tensor_ref(run_value_tensor(&value->run_value, index))));
}

TesseraValue *tessera_value_item(const TesseraValue *sequence, int index) {
    ENTER_LIBRARY;
    if (index < 0 || index >= tessera_value_length(sequence))
        return NULL;
    if (sequence->run_value.kind == RUN_VALUE_SEQUENCE)
        return tensor_within(sequence, index);
    GError *error = NULL;
    RunValue map;
    if (map_at(&sequence->run_value, index, &map, &error))
        return value_new(map);
    library_set_error(error);
    return NULL;
}

TesseraValue *tessera_value_map_keys(const TesseraValue *maps) {
    ENTER_LIBRARY;
    return run_value_has_keys(&maps->run_value) ? tensor_within(maps, MAP_KEYS) : NULL;
}

TesseraValue *tessera_value_map_values(const TesseraValue *maps) {
    ENTER_LIBRARY;
    return run_value_has_keys(&maps->run_value) ? tensor_within(maps, MAP_VALUES) : NULL;
}

bool tessera_run_values(TesseraSession *session, const TesseraValue *const *inputs, TesseraValue **outputs) {
    ENTER_LIBRARY;
    int count = tessera_output_count(session);
    g_autofree RunValue *results = g_new0(RunValue, count);
    GError *error = NULL;
    session->cancellation.requested = false;
    bool ran = session_run(session->session, (const RunValue *const *)inputs, results, &error);
    for (int i = 0; i < count; i++) {
        outputs[i] = ran ? value_new(results[i]) : NULL;
        if (!ran)
            run_value_clear(&results[i]);
    }
    return ran || library_set_error(error);
}
