// Walks the wire format, guided by protobuf-c's descriptors. protobuf-c recurses without a limit, cuts strings at a
// NUL, copies every byte field, and says nothing of why it failed; this walk refuses the first two, keeps weights out
// of its way, and tells a truncated file from a damaged one.
#include "frontend/model/proto.h"

#include "frontend/model/limits.h"

#include <string.h>

// A nested message's length is written after its contents, so it is padded to a fixed width.
enum { LENGTH_BYTES = 5, RAW_DATA_FIELD = 9 };

typedef struct {
    const uint8_t *at, *end;
} Span;

typedef struct {
    uint32_t number;
    Span whole, contents;
    bool delimited;
} WireField;

typedef struct {
    GBytes *source;
    GByteArray *out; // NULL when only checking
    GPtrArray *payloads;
    int messages;
    GError **error;
} Walk;

typedef enum { READ_OK, READ_SHORT, READ_INVALID } ReadResult;

static ReadResult read_varint(Span *span, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        if (span->at == span->end)
            return READ_SHORT;
        uint8_t byte = *span->at++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return READ_OK;
    }
    return READ_INVALID;
}

static inline ReadResult read_field(Span *span, WireField *field) {
    const uint8_t *start = span->at;
    uint64_t tag, ignored, size = 0;
    ReadResult result = read_varint(span, &tag);
    if (result != READ_OK)
        return result;
    if (tag >> 3 == 0 || tag > UINT32_MAX)
        return READ_INVALID;
    switch (tag & 7) {
    case PROTOBUF_C_WIRE_TYPE_VARINT: result = read_varint(span, &ignored); break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED: result = read_varint(span, &size); break;
    case PROTOBUF_C_WIRE_TYPE_32BIT: size = 4; break;
    case PROTOBUF_C_WIRE_TYPE_64BIT: size = 8; break;
    default: return READ_INVALID;
    }
    if (result != READ_OK)
        return result;
    if (size > (uint64_t)(span->end - span->at))
        return READ_SHORT;
    span->at += size;
    *field = (WireField){
        tag >> 3, {start, span->at}, {span->at - size, span->at}, (tag & 7) == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED};
    return READ_OK;
}

static size_t offset_of(const Walk *walk, const uint8_t *at) {
    return at - (const uint8_t *)g_bytes_get_data(walk->source, NULL);
}

static bool emit(Walk *walk, const uint8_t *bytes, size_t size) {
    if (!walk->out)
        return true;
    if (walk->out->len + size > INT32_MAX)
        return fail(walk->error, "it holds more than the limit of 2 GB besides raw tensor data");
    g_byte_array_append(walk->out, bytes, size);
    return true;
}

static bool emit_payload(Walk *walk, Span data) {
    if (!walk->out)
        return true;
    uint32_t index = walk->payloads->len;
    uint8_t field[2 + sizeof index] = {RAW_DATA_FIELD << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, sizeof index};
    memcpy(field + 2, &index, sizeof index);
    g_ptr_array_add(walk->payloads, g_bytes_new_from_bytes(walk->source, offset_of(walk, data.at), data.end - data.at));
    return emit(walk, field, sizeof field);
}

static bool walk_message(Walk *walk, const ProtobufCMessageDescriptor *descriptor, Span span, int depth);

// Fills in the length that was left blank before `start`.
static void close_length(Walk *walk, size_t start) {
    for (int i = 0; walk->out && i < LENGTH_BYTES; i++)
        walk->out->data[start - LENGTH_BYTES + i] =
            ((walk->out->len - start) >> (7 * i) & 0x7f) | (i < LENGTH_BYTES - 1 ? 0x80 : 0);
}

static bool walk_nested(Walk *walk, const ProtobufCMessageDescriptor *descriptor, const WireField *field, int depth) {
    Span after_tag = field->whole;
    uint64_t tag;
    read_varint(&after_tag, &tag);
    if (!emit(walk, field->whole.at, after_tag.at - field->whole.at) ||
        !emit(walk, (uint8_t[LENGTH_BYTES]){0}, LENGTH_BYTES))
        return false;
    size_t start = walk->out ? walk->out->len : 0;
    if (!walk_message(walk, descriptor, field->contents, depth + 1))
        return false;
    close_length(walk, start);
    return true;
}

// Whether the field is one element of a list of integers or floats, with a tag of one byte.
static bool is_listed_number(const ProtobufCFieldDescriptor *known, const WireField *field) {
    uint8_t tag = *field->whole.at;
    return known && known->label == PROTOBUF_C_LABEL_REPEATED && tag < 0x80 &&
           ((known->type == PROTOBUF_C_TYPE_INT64 && (tag & 7) == PROTOBUF_C_WIRE_TYPE_VARINT) ||
            (known->type == PROTOBUF_C_TYPE_FLOAT && (tag & 7) == PROTOBUF_C_WIRE_TYPE_32BIT));
}

// An attribute's numbers are a field each, and a tree ensemble has millions, which protobuf-c reads far faster packed.
// This packs the first and those of its list that follow it in `rest`.
static bool pack_numbers(Walk *walk, const WireField *first, Span *rest) {
    uint8_t tag = *first->whole.at, buffer[1024];
    uint8_t head[1 + LENGTH_BYTES] = {(tag & ~7) | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED};
    if (!emit(walk, head, sizeof head))
        return false;
    size_t start = walk->out->len, used = 0;
    WireField field = *first;
    for (Span ahead = *rest;; *rest = ahead) {
        for (const uint8_t *byte = field.whole.at + 1; byte < field.whole.end; byte++)
            buffer[used++] = *byte;
        bool goes_on = ahead.at < ahead.end && *ahead.at == tag && read_field(&ahead, &field) == READ_OK;
        if (goes_on && used < sizeof buffer / 2)
            continue;
        if (!emit(walk, buffer, used))
            return false;
        if (!goes_on)
            break;
        used = 0;
    }
    close_length(walk, start);
    return true;
}

static bool walk_field(Walk *walk, const ProtobufCFieldDescriptor *known, const WireField *field, int depth) {
    if (known && known->type == PROTOBUF_C_TYPE_MESSAGE && field->delimited)
        return walk_nested(walk, known->descriptor, field, depth);
    if (known && known->type == PROTOBUF_C_TYPE_STRING && field->delimited) {
        bool has_nul = memchr(field->contents.at, 0, field->contents.end - field->contents.at);
        // Only the main graph's description is ever shown.
        if (g_strcmp0(known->name, "doc_string") == 0 && (depth != 1 || has_nul))
            return true;
        if (has_nul)
            return fail(walk->error, "the name at byte %zu holds a NUL character", offset_of(walk, field->whole.at));
    }
    return emit(walk, field->whole.at, field->whole.end - field->whole.at);
}

// protobuf-c merges a message that is given twice, in time that is quadratic in the number of repeats.
static bool repeats_message(const ProtobufCMessageDescriptor *descriptor, const ProtobufCFieldDescriptor *known,
                            uint64_t *seen) {
    if (!known || known->type != PROTOBUF_C_TYPE_MESSAGE || known->label == PROTOBUF_C_LABEL_REPEATED)
        return false;
    uint64_t bit = (uint64_t)1 << (known - descriptor->fields), before = *seen;
    *seen |= bit;
    return before & bit;
}

static bool walk_message(Walk *walk, const ProtobufCMessageDescriptor *descriptor, Span span, int depth) {
    if (depth > MAX_MESSAGE_DEPTH)
        return fail(walk->error, "its messages nest deeper than the limit of %d", MAX_MESSAGE_DEPTH);
    if (++walk->messages > MAX_MESSAGES)
        return fail(walk->error, "it holds more than the limit of %d messages", MAX_MESSAGES);
    bool is_tensor = descriptor == &onnx__tensor_proto__descriptor;
    Span raw_data = {span.at, span.at};
    uint64_t seen = 0;
    while (span.at != span.end) {
        size_t offset = offset_of(walk, span.at);
        WireField field;
        ReadResult result = read_field(&span, &field);
        if (result == READ_SHORT && depth == 0)
            return fail(walk->error, "the file is truncated: its %zu bytes end inside a field that starts at byte %zu",
                        g_bytes_get_size(walk->source), offset);
        const ProtobufCFieldDescriptor *known =
            result == READ_OK ? protobuf_c_message_descriptor_get_field(descriptor, field.number) : NULL;
        if (result != READ_OK || repeats_message(descriptor, known, &seen))
            return fail(walk->error, "the file is damaged or is not ONNX: there is no valid field at byte %zu", offset);
        if (is_tensor && field.number == RAW_DATA_FIELD && field.delimited)
            raw_data = field.contents;
        else if (!(walk->out && is_listed_number(known, &field) ? pack_numbers(walk, &field, &span)
                                                                : walk_field(walk, known, &field, depth)))
            return false;
    }
    return !is_tensor || emit_payload(walk, raw_data);
}

static bool walk_bytes(Walk *walk, const ProtobufCMessageDescriptor *descriptor) {
    size_t size;
    const uint8_t *data = g_bytes_get_data(walk->source, &size);
    return size == 0 || walk_message(walk, descriptor, (Span){data, data + size}, 0);
}

GBytes *wire_skeleton(const ProtobufCMessageDescriptor *descriptor, GBytes *bytes, GPtrArray *payloads,
                      GError **error) {
    g_autoptr(GByteArray) out = g_byte_array_new();
    Walk walk = {.source = bytes, .out = out, .payloads = payloads, .error = error};
    return walk_bytes(&walk, descriptor) ? g_byte_array_free_to_bytes(g_steal_pointer(&out)) : NULL;
}

void *wire_unpack(const ProtobufCMessageDescriptor *descriptor, GBytes *skeleton, GError **error) {
    if (!walk_bytes(&(Walk){.source = skeleton, .error = error}, descriptor))
        return NULL;
    size_t size;
    const uint8_t *data = g_bytes_get_data(skeleton, &size);
    void *message = protobuf_c_message_unpack(descriptor, NULL, size, data);
    if (!message)
        fail(error, "the file is damaged or is not ONNX: its fields are not those of a %s", descriptor->short_name);
    return message;
}

void wire_free(void *message) {
    protobuf_c_message_free_unpacked(message, NULL);
}

int wire_payload_index(const Onnx__TensorProto *proto, const GPtrArray *payloads) {
    uint32_t index;
    if (proto->raw_data.len != sizeof index)
        return -1;
    memcpy(&index, proto->raw_data.data, sizeof index);
    return index < payloads->len ? (int)index : -1;
}

GBytes *wire_pack(const ProtobufCMessage *message, GError **error) {
    size_t size = protobuf_c_message_get_packed_size(message);
    uint8_t *data = size <= INT32_MAX ? g_try_malloc(size + 1) : NULL;
    if (!data) {
        fail(error, "cannot make a protobuf message of %zu bytes; the format's limit is 2 GB", size);
        return NULL;
    }
    return g_bytes_new_take(data, protobuf_c_message_pack(message, data));
}
