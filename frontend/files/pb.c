// Run-time values in .pb files. ONNX stores each value of a map as a tensor of its own.
#include "frontend/files/run_value.h"

#include "frontend/additions.pb-c.h"
#include "frontend/model/proto.h"

#include <string.h>

// What a SequenceProto or an OptionalProto says that it holds.
enum { HOLDS_NOTHING = 0, HOLDS_TENSOR = 1, HOLDS_SEQUENCE = 3, HOLDS_MAP = 4 };

static Tensor *read_tensor(const Onnx__TensorProto *proto, const GPtrArray *payloads, GError **error) {
    int index = wire_payload_index(proto, payloads);
    if (index < 0 || proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        fail(error, "the file does not hold the tensor's data");
        return NULL;
    }
    return tensor_from_proto(proto, g_ptr_array_index(payloads, index), error);
}

static Tensor *read_keys(const Tessera__Map *map, DType declared, GError **error) {
    bool strings = map->n_string_keys > 0 || (map->n_keys == 0 && declared == DT_STRING);
    Type type = type_make(strings ? DT_STRING : DT_I64, DIMS((int64_t)(strings ? map->n_string_keys : map->n_keys)));
    Onnx__TensorProto proto = ONNX__TENSOR_PROTO__INIT;
    proto.data_type = (int32_t)type.dtype;
    proto.n_dims = 1;
    proto.dims = type.dims;
    proto.n_string_data = map->n_string_keys;
    proto.string_data = map->string_keys;
    proto.n_int64_data = strings ? 0 : map->n_keys;
    proto.int64_data = map->keys;
    g_autoptr(GBytes) no_raw_data = g_bytes_new(NULL, 0);
    return tensor_from_proto(&proto, no_raw_data, error);
}

static bool read_row(const Tessera__Map *map, const GPtrArray *payloads, const Tensor *keys, Tensor *values,
                     int64_t row, GError **error) {
    g_autoptr(Tensor) own_keys = read_keys(map, keys->type.dtype, error);
    int64_t count = type_count(&keys->type), size = dtype_size(values->type.dtype);
    if (!own_keys)
        return false;
    if (!tensor_equal(own_keys, keys) || (int64_t)(map->values ? map->values->n_tensors : 0) != count)
        return fail(error, "each map must have the first one's keys, and a value for each");
    for (int64_t i = 0; i < count; i++) {
        g_autoptr(Tensor) value = read_tensor(map->values->tensors[i], payloads, error);
        if (!value)
            return false;
        if (type_count(&value->type) != 1 || value->type.dtype != values->type.dtype)
            return fail(error, "a map's value is %s, expected one %s", type_text(&value->type).text,
                        dtype_name(values->type.dtype));
        memcpy((char *)values->data + (row * count + i) * size, value->data, size);
    }
    return true;
}

static bool read_maps(Tessera__Map *const *maps, size_t count, const GPtrArray *payloads, const ValueInfo *declared,
                      RunValue *run_value, GError **error) {
    g_autoptr(Tensor) keys = read_keys(count ? maps[0] : &(Tessera__Map)TESSERA__MAP__INIT, declared->key_dtype, error);
    if (!keys)
        return false;
    int64_t width = keys->type.dims[0];
    Type type = type_make(declared->type.dtype == DT_NONE ? DT_F32 : declared->type.dtype,
                          declared->sequence ? DIMS((int64_t)count, width) : DIMS(width));
    g_autoptr(Tensor) values = tensor_new(&type, error);
    for (size_t row = 0; values && row < count; row++)
        if (!read_row(maps[row], payloads, keys, values, (int64_t)row, error))
            return false;
    return values && run_value_of_maps(keys, values, run_value, error);
}

static bool read_sequence(const Tessera__Sequence *proto, const GPtrArray *payloads, const ValueInfo *declared,
                          RunValue *run_value, GError **error) {
    bool of_maps = declared->key_dtype != DT_NONE;
    if (proto->base.n_unknown_fields > 0 || (of_maps ? proto->n_tensors : proto->n_maps) > 0)
        return fail(error, "expected a sequence of %s, and found something else", of_maps ? "maps" : "tensors");
    if (of_maps)
        return read_maps(proto->maps, proto->n_maps, payloads, declared, run_value, error);
    *run_value = run_value_new_sequence();
    for (size_t i = 0; i < proto->n_tensors; i++) {
        Tensor *tensor = read_tensor(proto->tensors[i], payloads, error);
        if (!tensor)
            return false;
        g_ptr_array_add(run_value->items, tensor);
    }
    return true;
}

static bool read_message(const ProtobufCMessage *message, const GPtrArray *payloads, const ValueInfo *declared,
                         RunValue *run_value, GError **error) {
    if (message->descriptor == &tessera__sequence__descriptor)
        return read_sequence((const Tessera__Sequence *)message, payloads, declared, run_value, error);
    if (message->descriptor == &tessera__map__descriptor)
        return read_maps((Tessera__Map *[]){(Tessera__Map *)message}, 1, payloads, declared, run_value, error);
    if (message->descriptor == &onnx__tensor_proto__descriptor) {
        *run_value = run_value_of_tensor(read_tensor((const Onnx__TensorProto *)message, payloads, error));
        return run_value->tensor != NULL;
    }
    const Tessera__Optional *optional = (const Tessera__Optional *)message;
    if (optional->base.n_unknown_fields > 0)
        return fail(error, "expected an optional tensor or sequence, and found something else");
    if (optional->tensor || optional->sequence)
        return read_message(optional->tensor ? &optional->tensor->base : &optional->sequence->base, payloads, declared,
                            run_value, error);
    run_value->kind = RUN_VALUE_NOTHING;
    return true;
}

static char **name_field(ProtobufCMessage *message) {
    return &G_STRUCT_MEMBER(char *, message,
                            protobuf_c_message_descriptor_get_field_by_name(message->descriptor, "name")->offset);
}

static const ProtobufCMessageDescriptor *message_for(const ValueInfo *declared) {
    if (declared->optional || declared->sequence)
        return declared->optional ? &tessera__optional__descriptor : &tessera__sequence__descriptor;
    return declared->key_dtype == DT_NONE ? &onnx__tensor_proto__descriptor : &tessera__map__descriptor;
}

bool run_value_from_proto(GBytes *bytes, const ValueInfo *declared, RunValue *run_value, char **name, GError **error) {
    static const ValueInfo any_tensor = {0};
    declared = declared ? declared : &any_tensor;
    const ProtobufCMessageDescriptor *descriptor = message_for(declared);
    g_autoptr(GPtrArray) payloads = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_autoptr(GBytes) skeleton = wire_skeleton(descriptor, bytes, payloads, error);
    ProtobufCMessage *message = skeleton ? wire_unpack(descriptor, skeleton, error) : NULL;
    if (!message)
        return false;
    *run_value = (RunValue){0};
    bool read = read_message(message, payloads, declared, run_value, error);
    if (!read)
        run_value_clear(run_value);
    else if (name)
        *name = g_strdup(*name_field(message));
    wire_free(message);
    return read;
}

static void *owned_copy(GPtrArray *owned, const void *bytes, size_t size) {
    g_ptr_array_add(owned, g_memdup2(bytes, size));
    return g_ptr_array_index(owned, owned->len - 1);
}

static Tessera__Sequence *row_message(const Tensor *values, int64_t first, int64_t count, GPtrArray *owned) {
    Tessera__Sequence row = TESSERA__SEQUENCE__INIT;
    row.has_elem_type = true;
    row.elem_type = HOLDS_TENSOR;
    row.n_tensors = count;
    g_ptr_array_add(owned, row.tensors = g_new(Onnx__TensorProto *, count + 1));
    for (int64_t i = 0; i < count; i++) {
        Tensor element = {{values->type.dtype}, (char *)values->data + (first + i) * dtype_size(values->type.dtype)};
        row.tensors[i] = tensor_to_proto(&element, owned);
    }
    return owned_copy(owned, &row, sizeof row);
}

static Tessera__Map **map_messages(const RunValue *maps, GPtrArray *owned) {
    const Tensor *keys = run_value_tensor(maps, MAP_KEYS);
    int64_t width = keys->type.dims[0];
    Tessera__Map map = TESSERA__MAP__INIT;
    map.has_key_type = true;
    map.key_type = (int32_t)keys->type.dtype;
    map.keys = keys->data;
    map.n_keys = keys->type.dtype == DT_I64 ? width : 0;
    map.string_keys = tensor_to_proto(keys, owned)->string_data;
    map.n_string_keys = width - map.n_keys;
    Tessera__Map **messages = g_new(Tessera__Map *, map_count(maps) + 1);
    g_ptr_array_add(owned, messages);
    for (int64_t row = 0; row < map_count(maps); row++) {
        map.values = row_message(run_value_tensor(maps, MAP_VALUES), row * width, width, owned);
        messages[row] = owned_copy(owned, &map, sizeof map);
    }
    return messages;
}

GBytes *run_value_to_proto(const RunValue *run_value, const ValueInfo *declared, GError **error) {
    g_autoptr(GPtrArray) owned = g_ptr_array_new_with_free_func(g_free);
    g_autofree Onnx__TensorProto **tensors = g_new0(Onnx__TensorProto *, run_value_count(run_value) + 1);
    for (int i = 0; i < run_value_count(run_value); i++)
        tensors[i] = tensor_to_proto(run_value_tensor(run_value, i), owned);

    Tessera__Sequence sequence = TESSERA__SEQUENCE__INIT;
    Tessera__Optional optional = TESSERA__OPTIONAL__INIT;
    ProtobufCMessage *message = &optional.base;
    sequence.has_elem_type = optional.has_elem_type = true;
    optional.elem_type = HOLDS_NOTHING;
    if (run_value->kind == RUN_VALUE_SEQUENCE) {
        optional.elem_type = HOLDS_SEQUENCE;
        optional.sequence = &sequence;
        sequence.elem_type = HOLDS_TENSOR;
        sequence.n_tensors = run_value_count(run_value);
        sequence.tensors = tensors;
        message = &sequence.base;
    } else if (run_value->kind == RUN_VALUE_TENSOR) {
        optional.elem_type = HOLDS_TENSOR;
        optional.tensor = tensors[0];
        message = &tensors[0]->base;
    } else if (run_value_has_keys(run_value)) {
        sequence.elem_type = HOLDS_MAP;
        sequence.n_maps = map_count(run_value);
        sequence.maps = map_messages(run_value, owned);
        message = run_value->kind == RUN_VALUE_MAP ? &sequence.maps[0]->base : &sequence.base;
    }
    if (declared && declared->optional && !run_value_has_keys(run_value))
        message = &optional.base;
    *name_field(message) = declared ? declared->name : NULL;
    return wire_pack(message, error);
}
