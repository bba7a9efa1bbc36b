#include "frontend/files/run_value.h"

RunValue run_value_of_tensor(Tensor *tensor) {
    return (RunValue){.kind = RUN_VALUE_TENSOR, .tensor = tensor};
}

RunValue run_value_new(RunValueKind kind) {
    bool has_items = kind != RUN_VALUE_TENSOR && kind != RUN_VALUE_NOTHING;
    return (RunValue){kind, .items = has_items ? g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref) : NULL};
}

RunValue run_value_new_sequence(void) {
    return run_value_new(RUN_VALUE_SEQUENCE);
}

RunValue run_value_copy(const RunValue *run_value) {
    return (RunValue){run_value->kind, run_value->tensor ? tensor_ref(run_value->tensor) : NULL,
                      run_value->items ? g_ptr_array_ref(run_value->items) : NULL, run_value->length};
}

RunValue run_value_appended(const RunValue *sequence, Tensor *tensor) {
    int count = run_value_count(sequence);
    bool has_room = sequence->length > 0 && count == (int)sequence->items->len;
    RunValue longer = has_room ? run_value_copy(sequence) : run_value_new_sequence();
    for (int i = 0; !has_room && i < count; i++)
        g_ptr_array_add(longer.items, tensor_ref(run_value_tensor(sequence, i)));
    g_ptr_array_add(longer.items, tensor_ref(tensor));
    longer.length = count + 1;
    return longer;
}

void run_value_clear(RunValue *run_value) {
    g_clear_pointer(&run_value->tensor, tensor_unref);
    g_clear_pointer(&run_value->items, g_ptr_array_unref);
    *run_value = (RunValue){RUN_VALUE_TENSOR};
}

int run_value_count(const RunValue *run_value) {
    if (!run_value->items)
        return run_value->tensor != NULL;
    return run_value->length ? run_value->length : (int)run_value->items->len;
}

Tensor *run_value_tensor(const RunValue *run_value, int index) {
    return run_value->items ? g_ptr_array_index(run_value->items, index) : run_value->tensor;
}

const char *run_value_kind_text(RunValueKind kind) {
    static const char *const texts[] = {[RUN_VALUE_TENSOR] = "a tensor",
                                        [RUN_VALUE_SEQUENCE] = "a sequence",
                                        [RUN_VALUE_NOTHING] = "an empty optional",
                                        [RUN_VALUE_MAP] = "a map",
                                        [RUN_VALUE_MAP_SEQUENCE] = "a sequence of maps"};
    return texts[kind];
}

RunValueKind declared_kind(const ValueInfo *declared) {
    if (declared->key_dtype != DT_NONE)
        return declared->sequence ? RUN_VALUE_MAP_SEQUENCE : RUN_VALUE_MAP;
    return declared->sequence ? RUN_VALUE_SEQUENCE : RUN_VALUE_TENSOR;
}

// ---- Maps

bool run_value_of_maps(Tensor *keys, Tensor *values, RunValue *run_value, GError **error) {
    const Type *k = &keys->type, *v = &values->type;
    if (k->rank != 1 || (k->dtype != DT_I64 && k->dtype != DT_STRING))
        return fail(error, "a map's keys are %s, expected a vector of i64 or of strings", type_text(k).text);
    if (v->rank < 1 || v->rank > 2 || v->dims[v->rank - 1] != k->dims[0])
        return fail(error, "a map's values are %s, which does not suit the keys %s", type_text(v).text,
                    type_text(k).text);
    *run_value = run_value_new(v->rank == 1 ? RUN_VALUE_MAP : RUN_VALUE_MAP_SEQUENCE);
    g_ptr_array_add(run_value->items, tensor_ref(keys));
    g_ptr_array_add(run_value->items, tensor_ref(values));
    return true;
}

int64_t map_count(const RunValue *maps) {
    return maps->kind == RUN_VALUE_MAP ? 1 : run_value_tensor(maps, MAP_VALUES)->type.dims[0];
}

bool map_at(const RunValue *maps, int64_t index, RunValue *map, GError **error) {
    Tensor *keys = run_value_tensor(maps, MAP_KEYS);
    const Tensor *all = run_value_tensor(maps, MAP_VALUES);
    Type type = type_make(all->type.dtype, type_dims(&keys->type));
    View row = view_dense(&type, (char *)all->data + index * type_bytes(&type));
    g_autoptr(Tensor) values = tensor_from_view(&row, error);
    return values && run_value_of_maps(keys, values, map, error);
}
