// Loads a model, and decodes its tensors when they are first asked for.
#include "frontend/model/model.h"

#include "frontend/import/digests.h"
#include "frontend/import/importer.h"
#include "frontend/model/proto.h"
#include "ir/constant.h"

#include <sys/mman.h>

static void graph_destroy(void *data) {
    ModelGraph *graph = data;
    g_ptr_array_unref(graph->nodes);
    g_array_unref(graph->inputs);
    g_array_unref(graph->outputs);
    g_array_unref(graph->captures);
    g_free(graph);
}

static OnnxModel *model_new(void) {
    OnnxModel *model = g_atomic_rc_box_new0(OnnxModel);
    model->payloads = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    model->graphs = g_ptr_array_new_with_free_func(graph_destroy);
    model->values = g_array_new(false, true, sizeof(ModelValue));
    model->memory = g_ptr_array_new_with_free_func(g_free);
    model->words = g_string_chunk_new(1024);
    model->tensors = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)tensor_unref);
    g_mutex_init(&model->lock);
    return model;
}

static void model_clear(void *data) {
    OnnxModel *model = data;
    digests_forget(model);
    g_hash_table_unref(model->tensors);
    g_clear_pointer(&model->external, external_files_free);
    g_mutex_clear(&model->lock);
    g_ptr_array_unref(model->memory);
    g_string_chunk_free(model->words);
    g_clear_pointer(&model->names, g_hash_table_unref);
    g_array_unref(model->values);
    g_ptr_array_unref(model->graphs);
    g_clear_pointer(&model->proto, wire_free);
    g_ptr_array_unref(model->payloads);
    g_clear_pointer(&model->skeleton, g_bytes_unref);
    g_clear_pointer(&model->mapping, g_bytes_unref);
    g_clear_pointer(&model->file, g_bytes_unref);
}

OnnxModel *model_ref(OnnxModel *model) {
    return g_atomic_rc_box_acquire(model);
}

void model_unref(OnnxModel *model) {
    g_atomic_rc_box_release_full(model, model_clear);
}

static bool unpack(OnnxModel *model, GError **error) {
    model->proto = wire_unpack(&tessera__model__descriptor, model->skeleton, error);
    return model->proto &&
           (model->proto->graph || fail(error, "it holds no graph: the file is incomplete, or is not an ONNX model"));
}

static OnnxModel *resolved(OnnxModel *model, GError **error) {
    if (!model_resolve(model, error))
        return NULL;
    memo_prepare(model);
    return model_ref(model);
}

OnnxModel *model_load(GBytes *file, const char *path, GError **error) {
    g_autoptr(OnnxModel) model = model_new();
    model->file = g_bytes_ref(file);
    model->external = external_files_new(path);
    model->skeleton = wire_skeleton(&tessera__model__descriptor, file, model->payloads, error);
    if (model->skeleton && unpack(model, error))
        return resolved(model, error);
    const char *kind = other_format_of(file);
    if (kind) {
        g_clear_error(error);
        fail(error, "this is not an ONNX model but %s", kind);
    }
    return NULL;
}

// The caller holds the lock. The result is borrowed.
static GBytes *raw_data(OnnxModel *model, const Onnx__TensorProto *proto, GError **error) {
    int index = wire_payload_index(proto, model->payloads);
    if (index < 0) {
        fail(error, "its data is missing");
        return NULL;
    }
    GBytes **payload = (GBytes **)&g_ptr_array_index(model->payloads, index);
    if (proto->data_location != ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL || !model->external ||
        g_bytes_get_size(*payload) > 0)
        return *payload;
    Type type;
    if (!type_from_proto(proto->data_type, proto->dims, proto->n_dims, &type, error))
        return NULL;
    GBytes *mapped = external_data(model->external, proto, packed_bytes(&type), error);
    if (mapped) {
        g_bytes_unref(*payload);
        *payload = mapped;
    }
    return mapped;
}

static void name_tensor(const Onnx__TensorProto *proto, GError **error) {
    g_prefix_error(error, "tensor \"%s\": ", text_or_empty(proto->name));
}

// A large tensor is named by its place in the model, which an executable keeps.
static Key payload_key(const OnnxModel *model, const Onnx__TensorProto *proto) {
    return key_of_bytes(&(int64_t){wire_payload_index(proto, model->payloads)}, sizeof(int64_t));
}

Tensor *model_tensor(OnnxModel *model, const Onnx__TensorProto *proto, GError **error) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&model->lock);
    Tensor *tensor = g_hash_table_lookup(model->tensors, proto);
    if (tensor)
        return tensor;
    GBytes *raw = raw_data(model, proto, error);
    tensor = raw ? tensor_from_proto(proto, raw, error) : NULL;
    if (!tensor) {
        name_tensor(proto, error);
        return NULL;
    }
    if (type_count(&tensor->type) > EAGER_LIMIT)
        tensor->key = aligned_key(payload_key(model, proto), &tensor->type);
    tensor_freeze(tensor);
    g_hash_table_insert(model->tensors, (void *)proto, tensor);
    return tensor;
}

static bool is_large_and_misaligned(const Type *type, GBytes *raw) {
    enum { LARGE = 64 << 10 };
    size_t size;
    uintptr_t address = (uintptr_t)g_bytes_get_data(raw, &size);
    return type->dtype != DT_STRING && size >= LARGE && size <= MAX_ELEMENTS && (int64_t)size == packed_bytes(type) &&
           (dtype_bits(type->dtype) == 4 || address % MIN(dtype_size(type->dtype), 8) != 0);
}

Tensor *model_misaligned_bytes(OnnxModel *model, const Onnx__TensorProto *proto, Type *type) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&model->lock);
    GBytes *raw = raw_data(model, proto, NULL);
    if (!raw || !type_from_proto(proto->data_type, proto->dims, proto->n_dims, type, NULL) ||
        !is_large_and_misaligned(type, raw))
        return NULL;
    Tensor *bytes = g_hash_table_lookup(model->tensors, raw);
    if (!bytes && (bytes = tensor_from_bytes(&(Type){DT_U8, 1, {packed_bytes(type)}}, raw, NULL))) {
        bytes->key = payload_key(model, proto);
        g_hash_table_insert(model->tensors, raw, bytes);
    }
    return bytes;
}

Tensor *model_sparse_tensor(OnnxModel *model, const Onnx__SparseTensorProto *proto, GError **error) {
    if (!proto->values || !proto->indices) {
        fail(error, "a sparse tensor lacks its values or its indices");
        return NULL;
    }
    Tensor *values = model_tensor(model, proto->values, error);
    Tensor *indices = values ? model_tensor(model, proto->indices, error) : NULL;
    if (!indices)
        return NULL;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&model->lock);
    Tensor *tensor = g_hash_table_lookup(model->tensors, proto);
    if (tensor)
        return tensor;
    tensor = tensor_from_sparse(proto, values, indices, error);
    if (tensor)
        g_hash_table_insert(model->tensors, (void *)proto, tensor);
    else
        name_tensor(proto->values, error);
    return tensor;
}

Tensor *model_initializer(OnnxModel *model, Slot slot, GError **error) {
    const ModelValue *value = model_value(model, slot);
    return value->initializer ? model_tensor(model, value->initializer, error)
                              : model_sparse_tensor(model, value->sparse_initializer, error);
}

static void list_tensor(GPtrArray *list, const Onnx__TensorProto *dense, const Onnx__SparseTensorProto *sparse) {
    const Onnx__TensorProto *all[] = {dense, sparse ? sparse->values : NULL, sparse ? sparse->indices : NULL};
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        if (all[i])
            g_ptr_array_add(list, (void *)all[i]);
}

// Every TensorProto that importing might read.
static GPtrArray *list_tensors(const OnnxModel *model) {
    GPtrArray *list = g_ptr_array_new();
    for (Slot slot = 0; slot < (Slot)model->values->len; slot++) {
        const ModelValue *value = model_value(model, slot);
        list_tensor(list, value->initializer, value->sparse_initializer);
        for (int i = 0; value->producer && i < value->producer->attribute_count; i++)
            list_tensor(list, value->producer->attributes[i].proto->t,
                        value->producer->attributes[i].proto->sparse_tensor);
    }
    return list;
}

char **model_external_paths(const OnnxModel *model) {
    g_autoptr(GPtrArray) tensors = list_tensors(model);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GStrvBuilder) paths = g_strv_builder_new();
    for (guint i = 0; model->external && i < tensors->len; i++) {
        char *path = external_path(model->external, g_ptr_array_index(tensors, i));
        if (path && g_hash_table_add(seen, path))
            g_strv_builder_add(paths, path);
    }
    return g_strv_builder_end(paths);
}

static bool map_all_data(OnnxModel *model, GError **error) {
    g_autoptr(GPtrArray) tensors = list_tensors(model);
    for (guint i = 0; i < tensors->len; i++)
        if (!raw_data(model, g_ptr_array_index(tensors, i), error)) {
            name_tensor(g_ptr_array_index(tensors, i), error);
            return false;
        }
    return true;
}

GPtrArray *model_stored_data(OnnxModel *model, GError **error) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&model->lock);
    if (!map_all_data(model, error))
        return NULL;
    g_autoptr(GPtrArray) data = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    for (guint i = 0; i < model->payloads->len; i++) {
        GBytes *payload = g_ptr_array_index(model->payloads, i);
        Type type = type_make(DT_U8, DIMS((int64_t)g_bytes_get_size(payload)));
        Tensor *tensor = tensor_from_bytes(&type, payload, error);
        if (!tensor)
            return NULL;
        g_ptr_array_add(data, tensor);
    }
    return g_steal_pointer(&data);
}

OnnxModel *model_from_stored(GBytes *skeleton, const GPtrArray *data, GError **error) {
    g_autoptr(OnnxModel) model = model_new();
    model->skeleton = g_bytes_ref(skeleton);
    for (guint i = 0; data && i < data->len; i++) {
        Tensor *tensor = tensor_ref(g_ptr_array_index(data, i));
        g_ptr_array_add(model->payloads, g_bytes_new_with_free_func(tensor->data, type_bytes(&tensor->type),
                                                                    (GDestroyNotify)tensor_unref, tensor));
    }
    return unpack(model, error) ? resolved(model, error) : NULL;
}

static void release_pages(GBytes *mapping) {
    if (mapping && g_bytes_get_size(mapping) > 0)
        madvise((void *)g_bytes_get_data(mapping, NULL), g_bytes_get_size(mapping), MADV_DONTNEED);
}

void model_release_pages(OnnxModel *model) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&model->lock);
    g_autoptr(GList) external = model->external ? external_mappings(model->external) : NULL;
    for (GList *link = external; link; link = link->next)
        release_pages(link->data);
    release_pages(model->mapping);
}

Slot model_find(const OnnxModel *model, const char *name) {
    void *slot;
    return g_hash_table_lookup_extended(model->names, name, NULL, &slot) ? GPOINTER_TO_INT(slot) : NO_SLOT;
}

static bool declare_tensor(const Onnx__TypeProto__Tensor *proto, ValueInfo *declared, GError **error) {
    if (proto->elem_type != DT_NONE && !type_from_proto(proto->elem_type, NULL, 0, &declared->type, error))
        return false;
    if (!proto->shape || declared->key_dtype != DT_NONE)
        return true;
    if (proto->shape->n_dim > MAX_RANK)
        return fail(error, "it has %zu axes, and the limit is %d", proto->shape->n_dim, MAX_RANK);
    declared->ranked = true;
    declared->type.rank = (int)proto->shape->n_dim;
    for (int axis = 0; axis < declared->type.rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *dim = proto->shape->dim[axis];
        bool fixed = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE && dim->dim_value >= 0;
        declared->type.dims[axis] = fixed ? dim->dim_value : -1;
        if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM && *dim->dim_param)
            declared->symbols[axis] = g_intern_string(dim->dim_param);
    }
    return true;
}

static bool declare_type(const Onnx__TypeProto *proto, ValueInfo *declared, GError **error) {
    if (proto && proto->value_case == ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE) {
        declared->optional = true;
        proto = proto->optional_type->elem_type;
    }
    if (proto && proto->value_case == ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE) {
        declared->sequence = true;
        proto = proto->sequence_type->elem_type;
    }
    if (proto && proto->value_case == ONNX__TYPE_PROTO__VALUE_MAP_TYPE) {
        declared->key_dtype = proto->map_type->key_type == DT_STRING ? DT_STRING : DT_I64;
        proto = proto->map_type->value_type;
    }
    if (!proto || proto->value_case == ONNX__TYPE_PROTO__VALUE__NOT_SET)
        return true;
    if (proto->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return fail(error, "its type holds a sparse tensor, or nested sequences or maps, which are not supported");
    return declare_tensor(proto->tensor_type, declared, error);
}

bool model_declare(const OnnxModel *model, Slot slot, ValueInfo *declared, GError **error) {
    const ModelValue *value = model_value(model, slot);
    const Onnx__TensorProto *tensor = value->initializer;
    *declared = (ValueInfo){.has_default = has_initializer(value), .ranked = tensor && !value->type};
    if (declared->ranked ? !type_from_proto(tensor->data_type, tensor->dims, tensor->n_dims, &declared->type, error)
                         : !declare_type(value->type, declared, error)) {
        g_prefix_error(error, "value \"%s\": ", value->name);
        return false;
    }
    declared->name = g_strdup(value->name);
    return true;
}
