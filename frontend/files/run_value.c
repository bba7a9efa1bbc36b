// Run-time values, and their form in .pb files.
#include "frontend/files/run_value.h"

#include "frontend/additions.pb-c.h"
#include "frontend/model/proto.h"

// What a SequenceProto or an OptionalProto says that it holds.
enum { HOLDS_NOTHING = 0, HOLDS_TENSOR = 1, HOLDS_SEQUENCE = 3 };

RunValue run_value_of_tensor(Tensor *tensor) {
    return (RunValue){.kind = RUN_VALUE_TENSOR, .tensor = tensor};
}

RunValue run_value_new_sequence(void) {
    return (RunValue){.kind = RUN_VALUE_SEQUENCE,
                      .items = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref)};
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
    if (run_value->kind != RUN_VALUE_SEQUENCE)
        return run_value->tensor != NULL;
    return run_value->length ? run_value->length : (int)run_value->items->len;
}

Tensor *run_value_tensor(const RunValue *run_value, int index) {
    return run_value->kind == RUN_VALUE_SEQUENCE ? g_ptr_array_index(run_value->items, index) : run_value->tensor;
}

const char *run_value_kind_text(RunValueKind kind) {
    return kind == RUN_VALUE_TENSOR ? "a tensor" : kind == RUN_VALUE_SEQUENCE ? "a sequence" : "an empty optional";
}

static Tensor *read_tensor(const Onnx__TensorProto *proto, const GPtrArray *payloads, GError **error) {
    int index = wire_payload_index(proto, payloads);
    if (index < 0 || proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        fail(error, "the file does not hold the tensor's data");
        return NULL;
    }
    return tensor_from_proto(proto, g_ptr_array_index(payloads, index), error);
}

static bool read_sequence(const Tessera__Sequence *proto, const GPtrArray *payloads, RunValue *run_value,
                          GError **error) {
    if (proto->base.n_unknown_fields > 0)
        return fail(error, "expected a sequence of tensors, and found something else");
    *run_value = run_value_new_sequence();
    for (size_t i = 0; i < proto->n_tensors; i++) {
        Tensor *tensor = read_tensor(proto->tensors[i], payloads, error);
        if (!tensor)
            return false;
        g_ptr_array_add(run_value->items, tensor);
    }
    return true;
}

static bool read_message(const ProtobufCMessage *message, const GPtrArray *payloads, RunValue *run_value,
                         GError **error) {
    if (message->descriptor == &tessera__sequence__descriptor)
        return read_sequence((const Tessera__Sequence *)message, payloads, run_value, error);
    if (message->descriptor == &onnx__tensor_proto__descriptor) {
        *run_value = run_value_of_tensor(read_tensor((const Onnx__TensorProto *)message, payloads, error));
        return run_value->tensor != NULL;
    }
    const Tessera__Optional *optional = (const Tessera__Optional *)message;
    if (optional->base.n_unknown_fields > 0)
        return fail(error, "expected an optional tensor or sequence, and found something else");
    if (optional->tensor || optional->sequence)
        return read_message(optional->tensor ? &optional->tensor->base : &optional->sequence->base, payloads, run_value,
                            error);
    run_value->kind = RUN_VALUE_NOTHING;
    return true;
}

static char **name_field(ProtobufCMessage *message) {
    return &G_STRUCT_MEMBER(char *, message,
                            protobuf_c_message_descriptor_get_field_by_name(message->descriptor, "name")->offset);
}

bool run_value_from_proto(GBytes *bytes, const ValueInfo *declared, RunValue *run_value, char **name, GError **error) {
    const ProtobufCMessageDescriptor *descriptor = declared && declared->optional   ? &tessera__optional__descriptor
                                                   : declared && declared->sequence ? &tessera__sequence__descriptor
                                                                                    : &onnx__tensor_proto__descriptor;
    g_autoptr(GPtrArray) payloads = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_autoptr(GBytes) skeleton = wire_skeleton(descriptor, bytes, payloads, error);
    ProtobufCMessage *message = skeleton ? wire_unpack(descriptor, skeleton, error) : NULL;
    if (!message)
        return false;
    *run_value = (RunValue){0};
    bool read = read_message(message, payloads, run_value, error);
    if (!read)
        run_value_clear(run_value);
    else if (name)
        *name = g_strdup(*name_field(message));
    wire_free(message);
    return read;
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
    }
    if (declared && declared->optional)
        message = &optional.base;
    *name_field(message) = declared ? declared->name : NULL;
    return wire_pack(message, error);
}
