// A file is a magic string, a version, and a header in Python's syntax, such as
//   {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
// followed by the elements.
#include "frontend/files/tensor_file.h"

#include <inttypes.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, DATA_ALIGNMENT = 64, CODE_POINT_BYTES = 4 };

static const char *const type_codes[DT_COUNT] = {
    [DT_BOOL] = "b1", [DT_I8] = "i1",  [DT_I16] = "i2", [DT_I32] = "i4",   [DT_I64] = "i8",
    [DT_U8] = "u1",   [DT_U16] = "u2", [DT_U32] = "u4", [DT_U64] = "u8",   [DT_F16] = "f2",
    [DT_F32] = "f4",  [DT_F64] = "f8", [DT_C64] = "c8", [DT_C128] = "c16",
};

typedef struct {
    Type type;
    bool big_endian, fortran_order;
    bool unicode;       // strings are UTF-32 rather than bytes
    int64_t item_bytes; // in the file
    size_t data_offset;
} Header;

bool npy_recognise(GBytes *file) {
    size_t size;
    const char *bytes = g_bytes_get_data(file, &size);
    return size >= MAGIC_BYTES && memcmp(bytes, magic, MAGIC_BYTES) == 0;
}

// The first group of `value_pattern`, where it follows the key; NULL if it does not.
static char *header_entry(const char *text, const char *key, const char *value_pattern) {
    g_autofree char *pattern = g_strdup_printf("['\"]%s['\"]\\s*:\\s*%s", key, value_pattern);
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    return g_regex_match(regex, text, 0, &match) ? g_match_info_fetch(match, 1) : NULL;
}

static bool parse_descr(const char *descr, Header *header, GError **error) {
    header->big_endian = descr[0] == '>';
    const char *code = descr + strspn(descr, "<>|=");
    if (code[0] == 'O')
        return fail(error, "the array holds pickled Python objects, and reading a pickle can run any code; "
                           "save an array of numbers or of text");
    uint64_t length;
    if ((code[0] == 'U' || code[0] == 'S') && g_ascii_string_to_unsigned(code + 1, 10, 1, 1 << 24, &length, NULL)) {
        header->type.dtype = DT_STRING;
        header->unicode = code[0] == 'U';
        header->item_bytes = (int64_t)length * (header->unicode ? CODE_POINT_BYTES : 1);
        return true;
    }
    for (DType dtype = 0; dtype < DT_COUNT; dtype++) {
        if (g_strcmp0(code, type_codes[dtype]) == 0) {
            header->type.dtype = dtype;
            header->item_bytes = dtype_size(dtype);
            return true;
        }
    }
    return fail(error, "NumPy's element type '%s' has no match in ONNX", descr);
}

static bool parse_shape(const char *shape, Type *type, GError **error) {
    // Python 2 wrote an L after long integers.
    g_auto(GStrv) words = g_strsplit_set(shape, ", L", -1);
    for (char **word = words; *word; word++) {
        if (!**word)
            continue;
        if (type->rank == MAX_RANK)
            return fail(error, "the array has more than the limit of %d axes", MAX_RANK);
        if (!g_ascii_string_to_signed(*word, 10, 0, INT64_MAX, &type->dims[type->rank++], NULL))
            return fail(error, "the array's shape (%s) is not a list of sizes", shape);
    }
    return type_check(type, error);
}

static bool parse_header(GBytes *file, Header *header, GError **error) {
    size_t size;
    const uint8_t *bytes = g_bytes_get_data(file, &size);
    if (!npy_recognise(file))
        return fail(error, "not a NumPy .npy file");
    if (size < MAGIC_BYTES + 2 + sizeof(uint32_t))
        return fail(error, "the .npy file is truncated");
    int version = bytes[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return fail(error, "the .npy file has format version %d, and versions 1 to 3 are known", version);

    uint32_t length = 0;
    size_t length_bytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t), start = MAGIC_BYTES + 2 + length_bytes;
    memcpy(&length, bytes + MAGIC_BYTES + 2, length_bytes);
    header->data_offset = start + length;
    if (header->data_offset > MIN(size, NPY_HEAD_BYTES))
        return fail(error, "the .npy file is truncated, or its header is damaged");

    g_autofree char *text = g_strndup((const char *)bytes + start, length);
    g_autofree char *records = header_entry(text, "descr", "(\\[)");
    g_autofree char *descr = header_entry(text, "descr", "['\"]([^'\"]*)['\"]");
    g_autofree char *order = header_entry(text, "fortran_order", "(True|False)");
    g_autofree char *shape = header_entry(text, "shape", "\\(([^)]*)\\)");
    if (records)
        return fail(error, "the array holds records with named fields; save one array for each field");
    if (!descr || !order || !shape)
        return fail(error, "the .npy file's header is damaged");
    header->fortran_order = order[0] == 'T';
    return parse_descr(descr, header, error) && parse_shape(shape, &header->type, error);
}

bool npy_peek(GBytes *head, Type *type, size_t *file_bytes, GError **error) {
    Header header = {0};
    if (!parse_header(head, &header, error))
        return false;
    *type = header.type;
    *file_bytes = header.data_offset + type_count(type) * header.item_bytes;
    return true;
}

// Strings are padded with zeros to the width of the longest. NULL for one that a string element cannot hold.
static char *read_string(const Header *header, const char *item) {
    g_autoptr(GString) text = g_string_new(NULL);
    bool ended = false;
    for (int64_t at = 0; at < header->item_bytes; at += header->unicode ? CODE_POINT_BYTES : 1) {
        gunichar character = (uint8_t)item[at];
        if (header->unicode) {
            memcpy(&character, item + at, CODE_POINT_BYTES);
            character = header->big_endian ? GUINT32_FROM_BE(character) : character;
        }
        if (!character)
            ended = true;
        else if (ended || !g_unichar_validate(character))
            return NULL;
        else if (header->unicode)
            g_string_append_unichar(text, character);
        else
            g_string_append_c(text, item[at]);
    }
    return g_strdup(text->str);
}

static bool read_element(const Header *header, const char *item, char *element, GError **error) {
    DType dtype = header->type.dtype;
    if (dtype == DT_STRING) {
        g_autofree char *text = read_string(header, item);
        if (!text)
            return fail(error, "a string holds a NUL character, or a number that is no Unicode character");
        *(uint32_t *)element = string_element(text);
    } else if (dtype == DT_BOOL) {
        *element = *item ? 1 : 0;
    } else {
        // The two halves of a complex number are swapped separately.
        int64_t word = header->item_bytes / (dtype_kind(dtype) == KIND_COMPLEX ? 2 : 1);
        for (int64_t at = 0; at < header->item_bytes; at++)
            element[at] = item[at ^ (word - 1)];
    }
    return true;
}

// The elements as they are held in memory, but still in the file's order.
static Tensor *read_elements(const Header *header, GBytes *data, GError **error) {
    DType dtype = header->type.dtype;
    if (dtype != DT_STRING && dtype != DT_BOOL && !header->big_endian)
        return tensor_from_bytes(&header->type, data, error);
    g_autoptr(Tensor) tensor = tensor_new(&header->type, error);
    const char *items = g_bytes_get_data(data, NULL);
    for (int64_t i = 0, count = tensor ? type_count(&tensor->type) : 0; i < count; i++)
        if (!read_element(header, items + i * header->item_bytes, (char *)tensor->data + i * dtype_size(dtype), error))
            return NULL;
    return g_steal_pointer(&tensor);
}

Tensor *npy_read(GBytes *file, GError **error) {
    Header header = {0};
    if (!parse_header(file, &header, error))
        return NULL;
    size_t needed = type_count(&header.type) * header.item_bytes, present = g_bytes_get_size(file) - header.data_offset;
    if (present < needed) {
        fail(error, "the .npy file is truncated: %s needs %zu bytes, and it has %zu", type_text(&header.type).text,
             needed, present);
        return NULL;
    }
    g_autoptr(GBytes) data = g_bytes_new_from_bytes(file, header.data_offset, needed);
    g_autoptr(Tensor) stored = read_elements(&header, data, error);
    if (!stored || !header.fortran_order)
        return g_steal_pointer(&stored);

    Dims reversed = {header.type.rank};
    for (int axis = 0; axis < reversed.count; axis++)
        reversed.at[axis] = reversed.count - 1 - axis;
    View view = view_ordered(&header.type, reversed, stored->data);
    return tensor_from_view(&view, error);
}

DType npy_stored_dtype(DType dtype) {
    if (type_codes[dtype] || dtype == DT_STRING)
        return dtype;
    return dtype_is_float(dtype) ? DT_F32 : dtype_kind(dtype) == KIND_SIGNED ? DT_I8 : DT_U8;
}

// In characters, and at least 1.
static bool measure_strings(const Tensor *strings, int64_t *longest, GError **error) {
    *longest = 1;
    for (int64_t i = 0; i < type_count(&strings->type); i++) {
        if (!g_utf8_validate(tensor_string(strings, i), -1, NULL))
            return fail(error, "a string is not UTF-8, so an .npy file cannot hold it as text");
        *longest = MAX(*longest, g_utf8_strlen(tensor_string(strings, i), -1));
    }
    return true;
}

static GString *write_header(const Type *type, const char *code) {
    GString *header = g_string_new(magic);
    g_string_append_len(header, "\1\0\0\0", 4); // version 1.0, and room for the length
    size_t start = header->len;
    g_string_append_printf(header, "{'descr': '<%s', 'fortran_order': False, 'shape': (", code);
    for (int axis = 0; axis < type->rank; axis++)
        g_string_append_printf(header, "%" PRId64 ", ", type->dims[axis]);
    g_string_append(header, "), }");
    while ((header->len + 1) % DATA_ALIGNMENT)
        g_string_append_c(header, ' ');
    g_string_append_c(header, '\n');
    uint16_t length = header->len - start;
    memcpy(header->str + start - sizeof length, &length, sizeof length);
    return header;
}

static void write_elements(const Tensor *tensor, DType stored, int64_t item_bytes, char *items) {
    int64_t count = type_count(&tensor->type);
    if (stored == DT_STRING) {
        for (int64_t i = 0; i < count; i++) {
            glong length;
            g_autofree gunichar *characters = g_utf8_to_ucs4_fast(tensor_string(tensor, i), -1, &length);
            memcpy(items + i * item_bytes, characters, length * CODE_POINT_BYTES);
        }
    } else if (stored != tensor->type.dtype) {
        for (int64_t i = 0; i < count; i++)
            element_from_double(stored, items + i * item_bytes, tensor_double(tensor, i));
    } else if (count) {
        memcpy(items, tensor->data, count * item_bytes);
    }
}

GBytes *npy_write(const Tensor *tensor, GError **error) {
    DType stored = npy_stored_dtype(tensor->type.dtype);
    int64_t characters = 0;
    if (stored == DT_STRING && !measure_strings(tensor, &characters, error))
        return NULL;
    int64_t item_bytes = characters ? characters * CODE_POINT_BYTES : dtype_size(stored);
    g_autofree char *code = characters ? g_strdup_printf("U%" PRId64, characters) : g_strdup(type_codes[stored]);
    g_autoptr(GString) header = write_header(&tensor->type, code);

    GBytes *file = bytes_allocate((int64_t)header->len + type_count(&tensor->type) * item_bytes, error);
    if (file) {
        char *bytes = (char *)g_bytes_get_data(file, NULL);
        memcpy(bytes, header->str, header->len);
        write_elements(tensor, stored, item_bytes, bytes + header->len);
    }
    return file;
}
