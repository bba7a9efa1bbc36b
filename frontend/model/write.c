// The file is unpacked whole, and packed again once its tensors have their new bytes. protobuf-c carries the fields
// that it does not know through both, so nothing else changes.
#include "frontend/model/edit.h"

#include "frontend/files/tensor_file.h"
#include "frontend/model/proto.h"
#include "ir/support/files.h"

#include <inttypes.h>

enum { SMALLEST_EXTERNAL = 1024, EXTERNAL_ALIGNMENT = 4096, BUFFER_BYTES = 1 << 16 };

// A tensor's message as it was unpacked. It is put back before it is freed, since its new contents are borrowed.
typedef struct {
    Onnx__TensorProto *proto, unpacked;
} Edit;

typedef struct {
    Tessera__Model *proto;
    GArray *edits;    // Edit, one for each tensor in the model
    GPtrArray *bytes; // GBytes *, which edits borrow
    GPtrArray *owned; // other memory that they borrow
} Copy;

static void copy_clear(Copy *copy) {
    for (guint i = 0; i < copy->edits->len; i++)
        *g_array_index(copy->edits, Edit, i).proto = g_array_index(copy->edits, Edit, i).unpacked;
    g_clear_pointer(&copy->proto, wire_free);
    g_array_unref(copy->edits);
    g_ptr_array_unref(copy->bytes);
    g_ptr_array_unref(copy->owned);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Copy, copy_clear)

static void find_tensors(Copy *copy) {
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    for (g_ptr_array_add(pending, copy->proto); pending->len > 0;) {
        ProtobufCMessage *message = g_ptr_array_steal_index(pending, pending->len - 1);
        const ProtobufCMessageDescriptor *type = message->descriptor;
        if (type == &onnx__tensor_proto__descriptor)
            g_array_append_vals(copy->edits, &(Edit){(Onnx__TensorProto *)message, *(Onnx__TensorProto *)message}, 1);
        for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
            if (field->type != PROTOBUF_C_TYPE_MESSAGE || field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) // types only
                continue;
            void **slot = G_STRUCT_MEMBER_P(message, field->offset);
            if (field->label != PROTOBUF_C_LABEL_REPEATED && *slot)
                g_ptr_array_add(pending, *slot);
            else if (field->label == PROTOBUF_C_LABEL_REPEATED)
                for (size_t i = G_STRUCT_MEMBER(size_t, message, field->quantifier_offset); i-- > 0;)
                    g_ptr_array_add(pending, ((void **)*slot)[i]);
        }
    }
}

static void set_raw_data(Onnx__TensorProto *proto, const void *data, size_t size) {
    proto->n_float_data = proto->n_int32_data = proto->n_double_data = proto->n_external_data = 0;
    proto->has_data_location &= proto->data_location != ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    proto->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__DEFAULT;
    proto->has_raw_data = true;
    proto->raw_data = (ProtobufCBinaryData){size, (uint8_t *)data};
}

static void set_values(const Copy *copy, const GArray *values) {
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < values->len; i++)
        g_hash_table_insert(by_name, g_array_index(values, NamedTensor, i).name,
                            g_array_index(values, NamedTensor, i).tensor);
    for (size_t i = 0; i < copy->proto->graph->n_initializer; i++) {
        Onnx__TensorProto *proto = copy->proto->graph->initializer[i];
        const Tensor *value = g_hash_table_lookup(by_name, text_or_empty(proto->name));
        if (value)
            set_raw_data(proto, value->data, type_bytes(&value->type));
    }
}

// The new file may be in another folder, from which the old data files cannot be named.
static bool bring_in_external_data(const Copy *copy, OnnxModel *model, GError **error) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&model->lock);
    for (guint i = 0; i < copy->edits->len; i++) {
        Onnx__TensorProto *proto = g_array_index(copy->edits, Edit, i).proto;
        if (proto->data_location != ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
            continue;
        Type type;
        GBytes *bytes = type_from_proto(proto->data_type, proto->dims, proto->n_dims, &type, error)
                            ? external_data(model->external, proto, packed_bytes(&type), error)
                            : NULL;
        if (!bytes)
            return false;
        g_ptr_array_add(copy->bytes, bytes);
        set_raw_data(proto, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    }
    return true;
}

static void *owned(const Copy *copy, void *memory) {
    g_ptr_array_add(copy->owned, memory);
    return memory;
}

static void point_outside(const Copy *copy, Onnx__TensorProto *proto, char *location, int64_t offset) {
    char *keys[] = {"location", "offset", "length"};
    char *values[] = {location, owned(copy, g_strdup_printf("%" PRId64, offset)),
                      owned(copy, g_strdup_printf("%zu", proto->raw_data.len))};
    proto->n_external_data = G_N_ELEMENTS(keys);
    proto->external_data = owned(copy, g_new(Onnx__StringStringEntryProto *, G_N_ELEMENTS(keys)));
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        Onnx__StringStringEntryProto entry = ONNX__STRING_STRING_ENTRY_PROTO__INIT;
        entry.key = keys[i];
        entry.value = values[i];
        proto->external_data[i] = owned(copy, g_memdup2(&entry, sizeof entry));
    }
    proto->has_raw_data = false;
    proto->has_data_location = true;
    proto->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}

static bool move_data_out(const Copy *copy, const char *model_path, GError **error) {
    static const char zeros[EXTERNAL_ALIGNMENT];
    g_autofree char *path = g_strconcat(model_path, ".data", NULL);
    char *location = owned(copy, g_path_get_basename(path));
    g_autoptr(OutputFile) file = output_file_open(path, error);
    int64_t offset = 0;
    for (guint i = 0; file && i < copy->edits->len; i++) {
        Onnx__TensorProto *proto = g_array_index(copy->edits, Edit, i).proto;
        int64_t size = (int64_t)proto->raw_data.len, padded = round_up(size, EXTERNAL_ALIGNMENT);
        if (size < SMALLEST_EXTERNAL)
            continue;
        if (!output_file_write(file, proto->raw_data.data, size, error) ||
            !output_file_write(file, zeros, padded - size, error))
            return false;
        point_outside(copy, proto, location, offset);
        offset += padded;
    }
    return file && output_file_commit(file, error);
}

// protobuf-c appends a few bytes at a time, and then a whole tensor.
typedef struct {
    ProtobufCBuffer base;
    OutputFile *file;
    GByteArray *waiting;
    GError **error;
    bool sound;
} Stream;

static void flush(Stream *stream) {
    stream->sound =
        stream->sound && output_file_write(stream->file, stream->waiting->data, stream->waiting->len, stream->error);
    g_byte_array_set_size(stream->waiting, 0);
}

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes) {
    Stream *stream = (Stream *)buffer;
    if (stream->waiting->len + size > BUFFER_BYTES)
        flush(stream);
    if (size <= BUFFER_BYTES)
        g_byte_array_append(stream->waiting, bytes, size);
    else
        stream->sound = stream->sound && output_file_write(stream->file, bytes, size, stream->error);
}

static bool write_message(const ProtobufCMessage *message, const char *path, GError **error) {
    g_autoptr(OutputFile) file = output_file_open(path, error);
    g_autoptr(GByteArray) waiting = g_byte_array_new();
    Stream stream = {{append}, file, waiting, error, file != NULL};
    protobuf_c_message_pack_to_buffer(message, &stream.base);
    flush(&stream);
    return stream.sound && output_file_commit(file, error);
}

bool model_write(OnnxModel *model, ModelEditor editor, const void *data, const GArray *values, const char *path,
                 GError **error) {
    g_auto(Copy)
        copy = {wire_unpack(&tessera__model__descriptor, model->file, error), g_array_new(false, false, sizeof(Edit)),
                g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref), g_ptr_array_new_with_free_func(g_free)};
    if (!copy.proto)
        return false;
    editor(&(ModelEdit){copy.proto}, data);
    find_tensors(&copy);
    set_values(&copy, values);
    return bring_in_external_data(&copy, model, error) &&
           (protobuf_c_message_get_packed_size(&copy.proto->base) <= INT32_MAX || move_data_out(&copy, path, error)) &&
           write_message(&copy.proto->base, path, error);
}
