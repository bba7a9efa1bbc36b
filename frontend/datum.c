// Run-time values, and their form in .pb files.
#include "frontend/datum.h"

#include "frontend/additions.pb-c.h"
#include "frontend/tensor_proto.h"
#include "frontend/wire.h"

// What a SequenceProto or an OptionalProto says that it holds.
enum { HOLDS_NOTHING = 0, HOLDS_TENSOR = 1, HOLDS_SEQUENCE = 3 };

Datum datum_of_tensor(Tensor *tensor) {
    return (Datum){.kind = DATUM_TENSOR, .tensor = tensor};
}

Datum datum_new_sequence(void) {
    return (Datum){.kind = DATUM_SEQUENCE, .items = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref)};
}

Datum datum_copy(const Datum *datum) {
    return (Datum){datum->kind, datum->tensor ? tensor_ref(datum->tensor) : NULL,
                   datum->items ? g_ptr_array_ref(datum->items) : NULL};
}

void datum_clear(Datum *datum) {
    g_clear_pointer(&datum->tensor, tensor_unref);
    g_clear_pointer(&datum->items, g_ptr_array_unref);
    datum->kind = DATUM_TENSOR;
}

int datum_count(const Datum *datum) {
    return datum->kind == DATUM_SEQUENCE ? (int)datum->items->len : datum->tensor != NULL;
}

Tensor *datum_tensor(const Datum *datum, int index) {
    return datum->kind == DATUM_SEQUENCE ? g_ptr_array_index(datum->items, index) : datum->tensor;
}

const char *datum_kind_text(DatumKind kind) {
    return kind == DATUM_TENSOR ? "a tensor" : kind == DATUM_SEQUENCE ? "a sequence" : "an empty optional";
}

static Tensor *read_tensor(const Onnx__TensorProto *proto, const GPtrArray *payloads, GError **error) {
    int index = wire_payload_index(proto, payloads);
    if (index < 0 || proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        fail(error, "the file does not hold the tensor's data");
        return NULL;
    }
    return tensor_from_proto(proto, g_ptr_array_index(payloads, index), error);
}

static bool read_sequence(const Tessera__Sequence *proto, const GPtrArray *payloads, Datum *datum, GError **error) {
    if (proto->base.n_unknown_fields > 0)
        return fail(error, "expected a sequence of tensors, and found something else");
    *datum = datum_new_sequence();
    for (size_t i = 0; i < proto->n_tensors; i++) {
        Tensor *tensor = read_tensor(proto->tensors[i], payloads, error);
        if (!tensor)
            return false;
        g_ptr_array_add(datum->items, tensor);
    }
    return true;
}

static bool read_message(const ProtobufCMessage *message, const GPtrArray *payloads, Datum *datum, GError **error) {
    if (message->descriptor == &tessera__sequence__descriptor)
        return read_sequence((const Tessera__Sequence *)message, payloads, datum, error);
    if (message->descriptor == &onnx__tensor_proto__descriptor) {
        *datum = datum_of_tensor(read_tensor((const Onnx__TensorProto *)message, payloads, error));
        return datum->tensor != NULL;
    }
    const Tessera__Optional *optional = (const Tessera__Optional *)message;
    if (optional->base.n_unknown_fields > 0)
        return fail(error, "expected an optional tensor or sequence, and found something else");
    if (optional->tensor || optional->sequence)
        return read_message(optional->tensor ? &optional->tensor->base : &optional->sequence->base, payloads, datum,
                            error);
    datum->kind = DATUM_NOTHING;
    return true;
}

static char **name_field(ProtobufCMessage *message) {
    return &G_STRUCT_MEMBER(char *, message,
                            protobuf_c_message_descriptor_get_field_by_name(message->descriptor, "name")->offset);
}

bool datum_from_proto(GBytes *bytes, const Declared *declared, Datum *datum, char **name, GError **error) {
    const ProtobufCMessageDescriptor *descriptor = declared && declared->optional   ? &tessera__optional__descriptor
                                                   : declared && declared->sequence ? &tessera__sequence__descriptor
                                                                                    : &onnx__tensor_proto__descriptor;
    g_autoptr(GPtrArray) payloads = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_autoptr(GBytes) skeleton = wire_skeleton(descriptor, bytes, payloads, error);
    ProtobufCMessage *message = skeleton ? wire_unpack(descriptor, skeleton, error) : NULL;
    if (!message)
        return false;
    *datum = (Datum){0};
    bool read = read_message(message, payloads, datum, error);
    if (!read)
        datum_clear(datum);
    else if (name)
        *name = g_strdup(*name_field(message));
    wire_free(message);
    return read;
}

GBytes *datum_to_proto(const Datum *datum, const Declared *declared, GError **error) {
    g_autoptr(GPtrArray) owned = g_ptr_array_new_with_free_func(g_free);
    g_autofree Onnx__TensorProto **tensors = g_new0(Onnx__TensorProto *, datum_count(datum) + 1);
    for (int i = 0; i < datum_count(datum); i++)
        tensors[i] = tensor_to_proto(datum_tensor(datum, i), owned);

    Tessera__Sequence sequence = TESSERA__SEQUENCE__INIT;
    Tessera__Optional optional = TESSERA__OPTIONAL__INIT;
    ProtobufCMessage *message = &optional.base;
    sequence.has_elem_type = optional.has_elem_type = true;
    optional.elem_type = HOLDS_NOTHING;
    if (datum->kind == DATUM_SEQUENCE) {
        optional.elem_type = HOLDS_SEQUENCE;
        optional.sequence = &sequence;
        sequence.elem_type = HOLDS_TENSOR;
        sequence.n_tensors = datum_count(datum);
        sequence.tensors = tensors;
        message = &sequence.base;
    } else if (datum->kind == DATUM_TENSOR) {
        optional.elem_type = HOLDS_TENSOR;
        optional.tensor = tensors[0];
        message = &tensors[0]->base;
    }
    if (declared && declared->optional)
        message = &optional.base;
    *name_field(message) = declared ? declared->name : NULL;
    return wire_pack(message, error);
}
