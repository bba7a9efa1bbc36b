// A TensorProto holds its elements as little-endian raw data, or in one of several typed lists. Their number is
// compared with the shape before anything is allocated, so a small file cannot ask for much memory.
#include "frontend/model/proto.h"

#include <inttypes.h>
#include <string.h>

bool type_from_proto(int32_t data_type, const int64_t *dims, size_t rank, Type *type, GError **error) {
    if (!dtype_is_valid(data_type))
        return fail(error, "its element type is number %d, which is not one of ONNX's 1 to %d", data_type,
                    DT_COUNT - 1);
    if (rank > MAX_RANK)
        return fail(error, "it has %zu axes, and the limit is %d", rank, MAX_RANK);
    *type = (Type){.dtype = data_type, .rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++)
        type->dims[axis] = dims[axis];
    return type_check(type, error);
}

static bool is_packed(DType dtype) {
    return dtype_bits(dtype) == 2 || dtype_bits(dtype) == 4;
}

int64_t packed_bytes(const Type *type) {
    return is_packed(type->dtype) ? ceil_div(type_count(type) * dtype_bits(type->dtype), 8) : type_bytes(type);
}

static Tensor *unpack_bits(const Type *type, const uint8_t *packed, GError **error) {
    Tensor *tensor = tensor_new(type, error);
    int bits = dtype_bits(type->dtype);
    int sign = dtype_kind(type->dtype) == KIND_SIGNED ? 1 << (bits - 1) : 0;
    for (int64_t i = 0, count = type_count(type); tensor && i < count; i++) {
        int element = packed[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
        ((uint8_t *)tensor->data)[i] = (element ^ sign) - sign;
    }
    return tensor;
}

// Any byte but zero is true, and codelets rely on true being 1.
static Tensor *unpack_truths(const Type *type, const uint8_t *bytes, GError **error) {
    Tensor *tensor = tensor_new(type, error);
    for (int64_t i = 0, count = type_count(type); tensor && i < count; i++)
        ((uint8_t *)tensor->data)[i] = bytes[i] != 0;
    return tensor;
}

static Tensor *from_raw(const Type *type, GBytes *raw, GError **error) {
    size_t size;
    const uint8_t *bytes = g_bytes_get_data(raw, &size);
    if ((int64_t)size != packed_bytes(type)) {
        fail(error, "it has %zu bytes of data, and %s needs %" PRId64, size, type_text(type).text, packed_bytes(type));
        return NULL;
    }
    if (is_packed(type->dtype))
        return unpack_bits(type, bytes, error);
    return type->dtype == DT_BOOL ? unpack_truths(type, bytes, error) : tensor_from_bytes(type, raw, error);
}

// A typed list, of whose entries the low `used` bytes make up the raw data.
typedef struct {
    const void *entries;
    size_t count, stride, used;
} TypedList;

static TypedList typed_list(const Onnx__TensorProto *proto, DType dtype) {
    size_t size = dtype_size(dtype);
    switch (dtype) {
    case DT_F32:
    case DT_C64: return (TypedList){proto->float_data, proto->n_float_data, 4, 4};
    case DT_F64:
    case DT_C128: return (TypedList){proto->double_data, proto->n_double_data, 8, 8};
    case DT_I64: return (TypedList){proto->int64_data, proto->n_int64_data, 8, 8};
    case DT_U32:
    case DT_U64: return (TypedList){proto->uint64_data, proto->n_uint64_data, 8, size};
    default: return (TypedList){proto->int32_data, proto->n_int32_data, 4, size};
    }
}

static bool check_count(const Type *type, size_t found, int64_t needed, GError **error) {
    return (int64_t)found == needed ||
           fail(error, "it lists %zu values, and %s needs %" PRId64, found, type_text(type).text, needed);
}

static Tensor *from_list(const Type *type, TypedList list, GError **error) {
    if (!check_count(type, list.count, packed_bytes(type) / (int64_t)list.used, error))
        return NULL;
    if (list.count == 0)
        return tensor_new(type, error);
    g_autoptr(GBytes) raw = bytes_allocate(packed_bytes(type), error);
    if (!raw)
        return NULL;
    char *to = (char *)g_bytes_get_data(raw, NULL);
    for (size_t i = 0; i < list.count; i++)
        memcpy(to + i * list.used, (const char *)list.entries + i * list.stride, list.used);
    return from_raw(type, raw, error);
}

static Tensor *from_strings(const Type *type, const Onnx__TensorProto *proto, GError **error) {
    if (!check_count(type, proto->n_string_data, type_count(type), error))
        return NULL;
    g_autoptr(Tensor) tensor = tensor_new(type, error);
    for (size_t i = 0; tensor && i < proto->n_string_data; i++) {
        ProtobufCBinaryData bytes = proto->string_data[i];
        g_autofree char *text = g_strndup(bytes.len ? (const char *)bytes.data : "", bytes.len);
        if (strlen(text) != bytes.len) {
            fail(error, "string %zu holds a NUL character, which is not supported", i);
            return NULL;
        }
        tensor_set_string(tensor, i, text);
    }
    return g_steal_pointer(&tensor);
}

Tensor *tensor_from_proto(const Onnx__TensorProto *proto, GBytes *raw, GError **error) {
    Type type;
    if (!type_from_proto(proto->data_type, proto->dims, proto->n_dims, &type, error))
        return NULL;
    if (type.dtype == DT_STRING)
        return from_strings(&type, proto, error);
    if (g_bytes_get_size(raw) > 0)
        return from_raw(&type, raw, error);
    return from_list(&type, typed_list(proto, type.dtype), error);
}

// An index is a position in row-major order, or a row of coordinates. Returns -1 if it is out of range.
static int64_t sparse_position(const Type *dense, const Tensor *indices, int64_t entry) {
    if (indices->type.rank == 1) {
        int64_t position = tensor_int(indices, entry);
        return position < type_count(dense) ? position : -1;
    }
    int64_t position = 0;
    for (int axis = 0; axis < dense->rank; axis++) {
        int64_t index = tensor_int(indices, entry * dense->rank + axis);
        if (index < 0 || index >= dense->dims[axis])
            return -1;
        position = position * dense->dims[axis] + index;
    }
    return position;
}

Tensor *tensor_from_sparse(const Onnx__SparseTensorProto *proto, const Tensor *values, const Tensor *indices,
                           GError **error) {
    Type type;
    if (!type_from_proto(values->type.dtype, proto->dims, proto->n_dims, &type, error))
        return NULL;
    int64_t count = type_count(&values->type);
    Dims given = type_dims(&indices->type);
    if (dtype_kind(indices->type.dtype) != KIND_SIGNED ||
        !(dims_equal(given, DIMS(count)) || dims_equal(given, DIMS(count, type.rank)))) {
        fail(error, "its sparse indices are %s, expected integers of shape %s or %s", type_text(&indices->type).text,
             dims_text(DIMS(count)).text, dims_text(DIMS(count, type.rank)).text);
        return NULL;
    }
    g_autoptr(Tensor) dense = tensor_new(&type, error);
    int size = dtype_size(type.dtype);
    for (int64_t i = 0; dense && i < count; i++) {
        int64_t position = sparse_position(&type, indices, i);
        if (position < 0) {
            fail(error, "sparse index %" PRId64 " lies outside %s", i, type_text(&type).text);
            return NULL;
        }
        memcpy((char *)dense->data + position * size, (const char *)values->data + i * size, size);
    }
    return g_steal_pointer(&dense);
}

static void *allocate_owned(GPtrArray *owned, size_t size) {
    void *memory = g_malloc0(size + 1);
    g_ptr_array_add(owned, memory);
    return memory;
}

static uint8_t *pack_bits(const Tensor *tensor, GPtrArray *owned) {
    uint8_t *packed = allocate_owned(owned, packed_bytes(&tensor->type));
    int bits = dtype_bits(tensor->type.dtype);
    for (int64_t i = 0, count = type_count(&tensor->type); i < count; i++)
        packed[i * bits / 8] |= (((const uint8_t *)tensor->data)[i] & ((1 << bits) - 1)) << (i * bits % 8);
    return packed;
}

Onnx__TensorProto *tensor_to_proto(const Tensor *tensor, GPtrArray *owned) {
    const Type *type = &tensor->type;
    Onnx__TensorProto *proto = allocate_owned(owned, sizeof *proto);
    onnx__tensor_proto__init(proto);
    proto->has_data_type = true;
    proto->data_type = type->dtype;
    proto->n_dims = type->rank;
    proto->dims = (int64_t *)type->dims;
    if (type->dtype != DT_STRING) {
        proto->has_raw_data = true;
        proto->raw_data.len = packed_bytes(type);
        proto->raw_data.data = is_packed(type->dtype) ? pack_bits(tensor, owned) : tensor->data;
        return proto;
    }
    proto->n_string_data = type_count(type);
    proto->string_data = allocate_owned(owned, proto->n_string_data * sizeof *proto->string_data);
    for (size_t i = 0; i < proto->n_string_data; i++) {
        const char *text = tensor_string(tensor, i);
        proto->string_data[i] = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
    }
    return proto;
}
