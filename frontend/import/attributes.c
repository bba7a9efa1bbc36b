// Reads a node's attributes for its op, checking their kinds and ranges.
#include "frontend/import/importer.h"

#include <inttypes.h>
#include <string.h>

const ModelAttribute *find_attribute(const OnnxCall *c, const char *name) {
    const ModelNode *node = c->state->node;
    for (int i = node->attribute_count - 1; i >= 0; i--)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

// The oldest files state no kind, and it shows only in which field is set.
static AttrKind kind_of_contents(const Onnx__AttributeProto *proto) {
    return proto->has_i       ? ATTR_INT
           : proto->has_f     ? ATTR_FLOAT
           : proto->has_s     ? ATTR_TEXT
           : proto->t         ? ATTR_TENSOR
           : proto->n_ints    ? ATTR_INTS
           : proto->n_floats  ? ATTR_FLOATS
           : proto->n_strings ? ATTR_TEXTS
                              : ATTR_OTHER;
}

static AttrKind kind_of(const Onnx__AttributeProto *proto) {
    switch (proto->type) {
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__UNDEFINED: return kind_of_contents(proto);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT: return ATTR_INT;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT: return ATTR_FLOAT;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING: return ATTR_TEXT;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR:
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__SPARSE_TENSOR:
        return proto->t || proto->sparse_tensor ? ATTR_TENSOR : ATTR_OTHER;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS: return ATTR_INTS;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS: return ATTR_FLOATS;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS: return ATTR_TEXTS;
    default: return ATTR_OTHER;
    }
}

static const Onnx__AttributeProto *find_of_kind(OnnxCall *c, const char *name, AttrKind kind) {
    static const char *const texts[] = {
        [ATTR_OTHER] = "of another kind",   [ATTR_INT] = "an integer",          [ATTR_FLOAT] = "a float",
        [ATTR_TEXT] = "a string",           [ATTR_TENSOR] = "a tensor",         [ATTR_INTS] = "a list of integers",
        [ATTR_FLOATS] = "a list of floats", [ATTR_TEXTS] = "a list of strings",
    };
    const ModelAttribute *attribute = find_attribute(c, name);
    if (!attribute)
        return NULL;
    AttrKind found = kind_of(attribute->proto);
    onnx_require(c, found == kind, "the attribute %s is %s, expected %s", name, texts[found], texts[kind]);
    return attribute->proto;
}

int attr_count(const OnnxCall *c) {
    return c->state->node->attribute_count;
}

const char *attr_name_at(const OnnxCall *c, int index) {
    return c->state->node->attributes[index].name;
}

AttrKind attr_kind_at(const OnnxCall *c, int index) {
    return kind_of(c->state->node->attributes[index].proto);
}

bool attr_given(const OnnxCall *c, const char *name) {
    return find_attribute(c, name) != NULL;
}

void attr_require(OnnxCall *c, const char *name) {
    onnx_require(c, attr_given(c, name), "the attribute %s is missing", name);
}

int64_t attr_int(OnnxCall *c, const char *name, int64_t fallback) {
    const Onnx__AttributeProto *proto = find_of_kind(c, name, ATTR_INT);
    return proto ? proto->i : fallback;
}

int64_t attr_int_within(OnnxCall *c, const char *name, int64_t fallback, int64_t low, int64_t high) {
    int64_t number = attr_int(c, name, fallback);
    if (number >= low && number <= high)
        return number;
    if (!attr_given(c, name))
        build_fail(c->b, "the attribute %s is missing", name);
    build_fail(c->b, "the attribute %s is %" PRId64 ", expected %" PRId64 " to %" PRId64, name, number, low, high);
}

double attr_float(OnnxCall *c, const char *name, double fallback) {
    const Onnx__AttributeProto *proto = find_of_kind(c, name, ATTR_FLOAT);
    return proto ? proto->f : fallback;
}

static const char *text_of(OnnxCall *c, const char *name, ProtobufCBinaryData bytes) {
    if (bytes.len == 0)
        return "";
    onnx_require(c, !memchr(bytes.data, 0, bytes.len), "the attribute %s holds a NUL character", name);
    return memcpy(build_alloc(c->b, (int64_t)bytes.len + 1, 1), bytes.data, bytes.len);
}

const char *attr_text(OnnxCall *c, const char *name, const char *fallback) {
    const Onnx__AttributeProto *proto = find_of_kind(c, name, ATTR_TEXT);
    return proto ? text_of(c, name, proto->s) : fallback;
}

int attr_choice(OnnxCall *c, const char *name, const char *choices) {
    const char *text = attr_text(c, name, NULL), *choice = choices;
    for (int index = 0; text; index++) {
        size_t length = strcspn(choice, "|");
        if (strlen(text) == length && strncmp(text, choice, length) == 0)
            return index;
        onnx_require(c, choice[length], "the attribute %s is \"%s\", expected one of %s", name, text, choices);
        choice += length + 1;
    }
    return 0;
}

int attr_axis(OnnxCall *c, const char *name, int64_t fallback, int rank) {
    int64_t axis = attr_int(c, name, fallback);
    onnx_require(c, axis >= -rank && axis < rank, "the attribute %s is %" PRId64 ", which is out of range for rank %d",
                 name, axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

DType attr_dtype(OnnxCall *c, const char *name, DType fallback) {
    int64_t number = attr_int(c, name, fallback);
    // Some ops spell "not given" as ONNX's UNDEFINED.
    if (number == DT_NONE)
        return fallback;
    onnx_require(c, dtype_is_valid(number), "the attribute %s is %" PRId64 ", which is not an element type", name,
                 number);
    return (DType)number;
}

IntList attr_ints(OnnxCall *c, const char *name) {
    const Onnx__AttributeProto *proto = find_of_kind(c, name, ATTR_INTS);
    return proto ? (IntList){(int64_t)proto->n_ints, proto->ints} : (IntList){0};
}

FloatList attr_floats(OnnxCall *c, const char *name) {
    const Onnx__AttributeProto *proto = find_of_kind(c, name, ATTR_FLOATS);
    int64_t count = proto ? (int64_t)proto->n_floats : 0;
    double *numbers = build_alloc(c->b, count, sizeof *numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = proto->floats[i];
    return (FloatList){count, numbers};
}

TextList attr_texts(OnnxCall *c, const char *name) {
    const Onnx__AttributeProto *proto = find_of_kind(c, name, ATTR_TEXTS);
    int64_t count = proto ? (int64_t)proto->n_strings : 0;
    const char **texts = build_alloc(c->b, count, sizeof *texts);
    for (int64_t i = 0; i < count; i++)
        texts[i] = text_of(c, name, proto->strings[i]);
    return (TextList){count, texts};
}

Dims attr_dims(OnnxCall *c, const char *name, Dims fallback) {
    if (!attr_given(c, name))
        return fallback;
    IntList list = attr_ints(c, name);
    onnx_require(c, list.count <= MAX_RANK, "the attribute %s has %" PRId64 " entries, and the limit is %d", name,
                 list.count, MAX_RANK);
    Dims dims = {(int)list.count};
    for (int i = 0; i < dims.count; i++)
        dims.at[i] = list.at[i];
    return dims;
}

Value *attr_tensor(OnnxCall *c, const char *name) {
    const Onnx__AttributeProto *proto = find_of_kind(c, name, ATTR_TENSOR);
    return proto ? initializer_constant(c->b, c->state->importer->env->model, proto->t, proto->sparse_tensor) : NULL;
}
