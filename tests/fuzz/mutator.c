#include "tests/fuzz/mutator.h"

#include "tests/fuzz/fuzz.h"

#include <math.h>
#include <string.h>

typedef const ProtobufCFieldDescriptor *FieldInfo;

Mutator mutator_new(unsigned seed) {
    return (Mutator){g_rand_new_with_seed(seed), g_ptr_array_new_with_free_func(g_free)};
}

void mutator_clear(Mutator *m) {
    g_rand_free(m->random);
    g_ptr_array_unref(m->memory);
}

void *mutator_alloc(Mutator *m, size_t size) {
    void *memory = g_malloc0(size + 1);
    g_ptr_array_add(m->memory, memory);
    return memory;
}

static void *allocate(void *m, size_t size) {
    return mutator_alloc(m, size);
}

static void keep(G_GNUC_UNUSED void *m, G_GNUC_UNUSED void *memory) {}

void *mutator_unpack(Mutator *m, const ProtobufCMessageDescriptor *descriptor, const void *data, size_t size) {
    return protobuf_c_message_unpack(descriptor, &(ProtobufCAllocator){allocate, keep, m}, size, data);
}

void *mutator_grow(Mutator *m, const void *array, size_t *count, size_t element_size) {
    void *grown = mutator_alloc(m, ++*count * element_size);
    return *count > 1 ? memcpy(grown, array, (*count - 1) * element_size) : grown;
}

size_t pack_within(const void *message, uint8_t *out, size_t max_size) {
    return protobuf_c_message_get_packed_size(message) <= max_size ? protobuf_c_message_pack(message, out) : 0;
}

int pick(Mutator *m, size_t count) {
    return g_rand_int_range(m->random, 0, (int)count);
}

int64_t pick_number(Mutator *m, int64_t old) {
    static const int edges[] = {7, 8, 15, 16, 20, 30, 31, 32, 33, 34, 40, 62, 63};
    uint64_t edge = (uint64_t)1 << edges[pick(m, G_N_ELEMENTS(edges))];
    uint64_t choices[] = {pick(m, 3),        pick(m, 5),
                          pick(m, 9),        pick(m, 70),
                          -1 - pick(m, 4),   (uint64_t)old + 1,
                          (uint64_t)old - 1, (uint64_t)old * 2,
                          edge - pick(m, 2), pick(m, 2) ? -edge : (uint64_t)old + edge};
    return (int64_t)choices[pick(m, G_N_ELEMENTS(choices))];
}

static double pick_real(Mutator *m) {
    static const double reals[] = {0,   -0.0, 1,    -1,   0.5,  2,        3.5,       1e-30, 1e-6,
                                   1e5, 3e9,  -3e9, 1e19, 3e38, INFINITY, -INFINITY, NAN};
    return reals[pick(m, G_N_ELEMENTS(reals))];
}

static size_t element_size(FieldInfo field) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_DOUBLE: return 8;
    default: return 4;
    }
}

// The values that a message has for a field.
typedef struct {
    char *at;
    size_t count;
} Elements;

static Elements elements_of(void *message, FieldInfo field) {
    char *member = (char *)message + field->offset, *quantifier = (char *)message + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return (Elements){*(char **)member, *(size_t *)quantifier};
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return (Elements){member, *(uint32_t *)quantifier == field->id};
    if (field->type == PROTOBUF_C_TYPE_MESSAGE || field->type == PROTOBUF_C_TYPE_STRING)
        return (Elements){member, *(void **)member != NULL};
    return (Elements){member, field->label == PROTOBUF_C_LABEL_REQUIRED || *(protobuf_c_boolean *)quantifier};
}

#define FOR_EACH_FIELD(field, message)                                                          \
    for (FieldInfo field = ((ProtobufCMessage *)(message))->descriptor->fields,                 \
                   field##_end = field + ((ProtobufCMessage *)(message))->descriptor->n_fields; \
         field < field##_end; field++)

static void collect(ProtobufCMessage *message, const ProtobufCMessageDescriptor *kind, GPtrArray *found) {
    if (!kind || message->descriptor == kind)
        g_ptr_array_add(found, message);
    FOR_EACH_FIELD(field, message) {
        Elements children = field->type == PROTOBUF_C_TYPE_MESSAGE ? elements_of(message, field) : (Elements){0};
        for (size_t i = 0; i < children.count; i++)
            collect(((ProtobufCMessage **)children.at)[i], kind, found);
    }
}

GPtrArray *messages_in(void *root, const ProtobufCMessageDescriptor *kind) {
    GPtrArray *found = g_ptr_array_new();
    collect(root, kind, found);
    return found;
}

void *pick_message(Mutator *m, void *root, const ProtobufCMessageDescriptor *kind) {
    g_autoptr(GPtrArray) found = messages_in(root, kind);
    return found->len ? found->pdata[pick(m, found->len)] : NULL;
}

// A deep copy, so that no message comes to contain itself.
static void *pick_copy(Mutator *m, void *donor, const ProtobufCMessageDescriptor *kind) {
    ProtobufCMessage *source = pick_message(m, donor, kind);
    if (!source)
        return mutator_unpack(m, kind, "", 0);
    uint8_t *bytes = mutator_alloc(m, protobuf_c_message_get_packed_size(source));
    return mutator_unpack(m, kind, bytes, protobuf_c_message_pack(source, bytes));
}

static char *pick_string(Mutator *m, void *donor) {
    void *message = pick_message(m, donor, NULL);
    char *text = "";
    int seen = 0;
    FOR_EACH_FIELD(field, message) {
        Elements texts = field->type == PROTOBUF_C_TYPE_STRING ? elements_of(message, field) : (Elements){0};
        for (size_t i = 0; i < texts.count; i++)
            if (pick(m, ++seen) == 0)
                text = ((char **)texts.at)[i];
    }
    return text;
}

static ProtobufCBinaryData mutated_bytes(Mutator *m, const void *bytes, size_t size) {
    size_t room = size + (pick(m, 2) || size == 0 ? 8 : 0);
    uint8_t *copy = mutator_alloc(m, room);
    if (size)
        memcpy(copy, bytes, size);
    size = LLVMFuzzerMutate(copy, size, room);
    copy[size] = 0;
    return (ProtobufCBinaryData){size, copy};
}

// Text that holds numbers, as a kernel's attributes do, mostly has one of them changed.
static char *mutated_string(Mutator *m, const char *text, void *donor) {
    size_t length = strlen(text), start = pick(m, length + 1);
    start += strcspn(text + start, "0123456789");
    if (!text[start] || !strchr(text, '=') || pick(m, 4) == 0)
        return pick(m, 2) ? pick_string(m, donor) : (char *)mutated_bytes(m, text, length).data;
    char *end;
    int64_t number = pick_number(m, g_ascii_strtoll(text + start, &end, 10));
    char *changed = g_strdup_printf("%.*s%" G_GINT64_FORMAT "%s", (int)start, text, number, end);
    g_ptr_array_add(m->memory, changed);
    return changed;
}

static void mutate_element(Mutator *m, FieldInfo field, void *element, void *donor) {
    ProtobufCBinaryData *bytes = element;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        *(char **)element = mutated_string(m, *(char **)element, donor);
    else if (field->type == PROTOBUF_C_TYPE_BYTES)
        *bytes = mutated_bytes(m, bytes->data, bytes->len);
    else if (field->type == PROTOBUF_C_TYPE_FLOAT)
        *(float *)element = (float)pick_real(m);
    else if (field->type == PROTOBUF_C_TYPE_DOUBLE)
        *(double *)element = pick_real(m);
    else if (field->type == PROTOBUF_C_TYPE_BOOL)
        *(protobuf_c_boolean *)element = !*(protobuf_c_boolean *)element;
    else if (element_size(field) == 8)
        *(int64_t *)element = pick_number(m, *(int64_t *)element);
    else
        *(int32_t *)element = (int32_t)pick_number(m, *(int32_t *)element);
}

// Room for a new value: at a list's end, or in place of a single field's.
static void *add_element(Mutator *m, void *message, FieldInfo field) {
    char *member = (char *)message + field->offset, *quantifier = (char *)message + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        char *list = *(char **)member = mutator_grow(m, *(char **)member, (size_t *)quantifier, element_size(field));
        return list + (*(size_t *)quantifier - 1) * element_size(field);
    }
    if (field->quantifier_offset)
        *(uint32_t *)quantifier = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF ? field->id : true;
    return memset(member, 0, element_size(field));
}

static void add_value(Mutator *m, void *message, FieldInfo field, void *donor) {
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        void *copy = pick_copy(m, donor, field->descriptor);
        if (copy)
            *(void **)add_element(m, message, field) = copy;
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        char *text = pick_string(m, donor);
        *(char **)add_element(m, message, field) = text;
    } else {
        mutate_element(m, field, add_element(m, message, field), donor);
    }
}

static void remove_element(void *message, FieldInfo field, Elements elements, size_t index) {
    char *quantifier = (char *)message + field->quantifier_offset;
    size_t size = element_size(field);
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        memmove(elements.at + index * size, elements.at + (index + 1) * size, (--*(size_t *)quantifier - index) * size);
    else if (field->quantifier_offset)
        *(uint32_t *)quantifier = 0;
    else
        memset(elements.at, 0, size);
}

void mutate_field(Mutator *m, void *message, void *donor) {
    const ProtobufCMessageDescriptor *kind = ((ProtobufCMessage *)message)->descriptor;
    FieldInfo field;
    Elements elements;
    do { // fields that are present are the likelier to matter
        field = &kind->fields[pick(m, kind->n_fields)];
        elements = elements_of(message, field);
    } while (elements.count == 0 && pick(m, 16) != 0);
    int action = elements.count ? pick(m, 8) : 0, index = elements.count ? pick(m, elements.count) : 0;
    if (action == 1 && field->label != PROTOBUF_C_LABEL_REQUIRED)
        remove_element(message, field, elements, index);
    else if (action == 0 || field->type == PROTOBUF_C_TYPE_MESSAGE)
        add_value(m, message, field, donor);
    else
        mutate_element(m, field, elements.at + index * element_size(field), donor);
}

void mutate_dimension(Mutator *m, void *message) {
    g_autoptr(GPtrArray) messages = messages_in(message, NULL), numbers = g_ptr_array_new();
    for (guint i = 0; i < messages->len; i++)
        FOR_EACH_FIELD(field, messages->pdata[i]) {
            Elements dims = g_str_equal(field->name, "dims") ? elements_of(messages->pdata[i], field) : (Elements){0};
            for (size_t axis = 0; axis < dims.count; axis++)
                g_ptr_array_add(numbers, (int64_t *)dims.at + axis);
        }
    if (numbers->len == 0)
        return;
    int64_t old = *(int64_t *)numbers->pdata[pick(m, numbers->len)], new = pick_number(m, old);
    new = new < 0 ? (int64_t)1 << pick(m, 35) : new;
    for (guint i = 0; i < numbers->len; i++)
        if (*(int64_t *)numbers->pdata[i] == old)
            *(int64_t *)numbers->pdata[i] = new;
}
