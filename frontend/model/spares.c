// Among the model's tensors, a spare's bytes are filed under its payload, and the checksums under the list of payloads.
#include "frontend/model/spares.h"

#include "frontend/model/proto.h"
#include "ir/constant.h"

// The payload of a large tensor that is stored as its plain bytes, or -1.
static int plain_payload(const OnnxModel *model, const Onnx__TensorProto *proto, Type *type) {
    enum { LEAST_BYTES = 64 << 10 };
    int index = proto ? wire_payload_index(proto, model->payloads) : -1;
    int64_t size = index < 0 ? 0 : (int64_t)g_bytes_get_size(model->payloads->pdata[index]);
    return size >= LEAST_BYTES && size <= MAX_ELEMENTS &&
                   type_from_proto(proto->data_type, proto->dims, proto->n_dims, type, NULL) &&
                   type->dtype != DT_STRING && size == packed_bytes(type)
               ? index
               : -1;
}

static void mark(const OnnxModel *model, Slot slot, bool *possible, bool is_possible) {
    Type type;
    int index = plain_payload(model, model_value(model, slot)->initializer, &type);
    if (index >= 0)
        possible[index] = is_possible;
}

bool *model_possible_spares(const OnnxModel *model) {
    bool *possible = g_new0(bool, model->payloads->len + 1);
    for (Slot slot = 0; slot < (Slot)model->values->len; slot++)
        mark(model, slot, possible, true);
    for (int i = 0; i < (int)model->graph->inputs->len; i++) // the session reads these, as defaults
        mark(model, slot_at(model->graph->inputs, i), possible, false);
    return possible;
}

bool model_adopt_spares(OnnxModel *model, const GArray *checksums, GError **error) {
    Tensor *list = tensor_new(&(Type){DT_U64, 1, {model->payloads->len}}, error);
    if (!list)
        return false;
    g_hash_table_insert(model->tensors, model->payloads, list);
    for (int64_t index = 0; index < checksums->len; index++) {
        if (!(((uint64_t *)list->data)[index] = g_array_index(checksums, uint64_t, index)))
            continue;
        GBytes *payload = model->payloads->pdata[index];
        Tensor *bytes = tensor_from_bytes(&(Type){DT_U8, 1, {(int64_t)g_bytes_get_size(payload)}}, payload, error);
        if (!bytes)
            return false;
        bytes->key = key_of_bytes(&index, sizeof index); // as model.c names a payload
        g_hash_table_insert(model->tensors, payload, bytes);
    }
    return true;
}

Tensor *model_spare_bytes(OnnxModel *model, const Onnx__TensorProto *proto, Type *type, uint64_t *checksum) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&model->lock);
    const Tensor *list = g_hash_table_lookup(model->tensors, model->payloads);
    int index = list ? plain_payload(model, proto, type) : -1;
    *checksum = index < 0 ? 0 : ((const uint64_t *)list->data)[index];
    return *checksum ? g_hash_table_lookup(model->tensors, model->payloads->pdata[index]) : NULL;
}
