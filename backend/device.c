// The built-in devices, and devices read from JSON. One table of fields drives both reading and checking.
#include "backend/device.h"

#include "backend/target.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

// docs/devices.md gives the source of each figure.
#define FABRIC .chips = 1, .exchange_bytes = 4, .sync_cycles = 90, .host_gb_per_s = 64, .link_gb_per_s = 320
#define TILED(label, count, bytes, clock, columns)                                                          \
    {                                                                                                       \
        .target = &tile_target, .name = (label), .tiles = (count), .bytes_per_tile = (bytes), .workers = 6, \
        .ghz = (clock), .matrix_columns = (columns), .fp32_macs = (columns), .fp16_macs = 4 * (columns),    \
        .mixed_macs = 32, FABRIC                                                                            \
    }

static const Device built_in[] = {
    TILED("mk1", 1216, 262144, 1.6, 8),
    TILED("mk2", 1472, 638976, 1.33, 16),
    TILED("bow", 1472, 638976, 1.85, 16),
    {.target = &host_target, .name = "host", .chips = 1, .tiles = 1},
};

static const Device *built_in_named(const char *name) {
    for (size_t i = 0; i < G_N_ELEMENTS(built_in); i++)
        if (g_str_equal(name, built_in[i].name))
            return &built_in[i];
    return NULL;
}

// Rates default to the proportions that mk2 has. `model` is the built-in device that this one is, or NULL.
static void set_defaults(Device *device, const Device *model) {
    device->matrix_columns = model ? model->matrix_columns : 16;
    device->matrix_depth_bytes = 32;
    device->matrix_load_bytes = 16;
    device->mixed_macs = model ? model->mixed_macs : MAX(device->fp16_macs / 2, 1);
    device->int8_macs = device->fp32_macs;
    device->exchange_latency_cycles = 213;
    device->host_latency_ns = device->offchip_latency_ns = 8800;
    device->link_latency_ns = 524;
    device->offchip_gb_per_s = device->host_gb_per_s;
}

typedef enum { STORED_INT, STORED_INT64, STORED_DOUBLE } Storage;

typedef struct {
    const char *name;
    size_t offset;
    double low, high;
    Storage storage;
    bool required;
} DeviceField;

#define DEVICE_FIELD(member, storage, low, high, required) \
    { #member, offsetof(Device, member), low, high, STORED_##storage, required }

static const DeviceField device_fields[] = {
    DEVICE_FIELD(tiles, INT, 1, MAX_TILES, true),
    DEVICE_FIELD(bytes_per_tile, INT64, 256, 1 << 30, true),
    DEVICE_FIELD(workers, INT, 1, 1024, true),
    DEVICE_FIELD(ghz, DOUBLE, 0.001, 1000, true),
    DEVICE_FIELD(fp32_macs, INT, 1, 65536, true),
    DEVICE_FIELD(fp16_macs, INT, 1, 65536, true),
    DEVICE_FIELD(chips, INT, 1, MAX_CHIPS, false),
    DEVICE_FIELD(exchange_bytes, INT, 1, 4096, false),
    DEVICE_FIELD(sync_cycles, INT, 0, 1000000, false),
    DEVICE_FIELD(host_gb_per_s, DOUBLE, 0.001, 1000000, false),
    DEVICE_FIELD(link_gb_per_s, DOUBLE, 0.001, 1000000, false),
    DEVICE_FIELD(mixed_macs, INT, 1, 65536, false),
    DEVICE_FIELD(int8_macs, INT, 1, 1 << 20, false),
    DEVICE_FIELD(fp8_macs, INT, 0, 1 << 20, false),
    DEVICE_FIELD(matrix_columns, INT, 1, 4096, false),
    DEVICE_FIELD(matrix_depth_bytes, INT, 4, 16384, false),
    DEVICE_FIELD(matrix_load_bytes, INT, 1, 1 << 20, false),
    DEVICE_FIELD(exchange_latency_cycles, INT, 0, 1000000, false),
    DEVICE_FIELD(host_latency_ns, DOUBLE, 0, 1e9, false),
    DEVICE_FIELD(link_latency_ns, DOUBLE, 0, 1e9, false),
    DEVICE_FIELD(offchip_bytes, INT64, 0, 1e15, false),
    DEVICE_FIELD(offchip_gb_per_s, DOUBLE, 0.001, 1000000, false),
    DEVICE_FIELD(offchip_latency_ns, DOUBLE, 0, 1e9, false),
};
enum { FIELD_COUNT = G_N_ELEMENTS(device_fields) };

static double field_get(const Device *device, const DeviceField *field) {
    const void *at = (const char *)device + field->offset;
    switch (field->storage) {
    case STORED_INT: return *(const int *)at;
    case STORED_INT64: return (double)*(const int64_t *)at;
    default: return *(const double *)at;
    }
}

static void field_set(Device *device, const DeviceField *field, double value) {
    void *at = (char *)device + field->offset;
    switch (field->storage) {
    case STORED_INT: *(int *)at = (int)value; break;
    case STORED_INT64: *(int64_t *)at = (int64_t)value; break;
    default: *(double *)at = value;
    }
}

static bool field_check(const DeviceField *field, double value, GError **error) {
    bool whole = field->storage != STORED_DOUBLE;
    if (value >= field->low && value <= field->high && (!whole || value == floor(value)))
        return true;
    return fail(error, "\"%s\" is %.10g, but must be a %snumber from %.10g to %.10g", field->name, value,
                whole ? "whole " : "", field->low, field->high);
}

bool device_check(const Device *device, GError **error) {
    bool is_host = !device->target->tiled;
    if (is_host && (device->tiles != 1 || device->chips != 1))
        return fail(error, "the host has neither tiles nor chips");
    for (int i = 0; i < FIELD_COUNT; i++) {
        double value = field_get(device, &device_fields[i]);
        bool is_unused = is_host && value == 0; // a report still prints any other value
        if (!is_unused && !field_check(&device_fields[i], value, error))
            return false;
    }
    if (device_tile_count(device) > MAX_TILES)
        return fail(error, "%d chips of %d tiles pass the limit of %d tiles", device->chips, device->tiles, MAX_TILES);
    return true;
}

static bool fail_unknown_field(const char *key, GError **error) {
    g_autoptr(GString) known = g_string_new("name");
    for (int i = 0; i < FIELD_COUNT; i++)
        g_string_append_printf(known, ", %s", device_fields[i].name);
    g_autofree char *shown = g_strescape(key, NULL);
    return fail(error, "unknown field \"%s\"; the fields are %s", shown, known->str);
}

static bool read_field(const char *key, const json_t *value, Device *device, GError **error) {
    if (g_str_equal(key, "name")) {
        if (!json_is_string(value))
            return fail(error, "\"name\" must be a string");
        device->name = g_intern_string(json_string_value(value));
        return true;
    }
    for (const DeviceField *field = device_fields; field < device_fields + FIELD_COUNT; field++) {
        if (!g_str_equal(key, field->name))
            continue;
        if (!json_is_number(value))
            return fail(error, "\"%s\" must be a number, without quotes or units", key);
        if (!field_check(field, json_number_value(value), error))
            return false;
        field_set(device, field, json_number_value(value));
        return true;
    }
    return fail_unknown_field(key, error);
}

static bool read_fields(json_t *root, Device *device, GError **error) {
    if (!json_is_object(root))
        return fail(error, "expected one JSON object, such as {\"tiles\": 64, ...}");
    for (void *entry = json_object_iter(root); entry; entry = json_object_iter_next(root, entry))
        if (!read_field(json_object_iter_key(entry), json_object_iter_value(entry), device, error))
            return false;
    for (int i = 0; i < FIELD_COUNT; i++)
        if (device_fields[i].required && !json_object_get(root, device_fields[i].name))
            return fail(error, "the field \"%s\" is missing", device_fields[i].name);
    return true;
}

static bool read_device(const char *path, Device *device, GError **error) {
    g_autoptr(GMappedFile) file = g_mapped_file_new(path, false, error);
    if (!file)
        return false;
    const char *text = g_mapped_file_get_contents(file);
    size_t length = g_mapped_file_get_length(file);
    size_t mark = length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0; // as Windows editors write
    json_error_t problem;
    json_auto_t *root = json_loadb(text ? text + mark : "", length - mark, JSON_REJECT_DUPLICATES, &problem);
    if (!root)
        return fail(error, "not valid UTF-8 JSON at line %d: %s", problem.line, problem.text);
    g_autofree char *base = g_filename_display_basename(path);
    *device = (Device){.target = &tile_target, .name = g_intern_string(base), FABRIC};
    // Some defaults follow from other fields, so the file is read both before and after they are set.
    if (!read_fields(root, device, error))
        return false;
    set_defaults(device, NULL);
    return read_fields(root, device, error) && device_check(device, error);
}

char *device_describe(const Device *device) {
    g_autofree char *name = g_utf8_make_valid(device->name, -1);
    json_auto_t *root = json_pack("{ss}", "name", name);
    for (const DeviceField *field = device_fields; field < device_fields + FIELD_COUNT; field++) {
        double value = field_get(device, field);
        json_object_set_new(root, field->name,
                            field->storage == STORED_DOUBLE ? json_real(value) : json_integer((json_int_t)value));
    }
    size_t length = json_dumpb(root, NULL, 0, JSON_COMPACT);
    char *text = g_malloc0(length + 1);
    json_dumpb(root, text, length, JSON_COMPACT);
    return text;
}

bool device_complete(Device *device, const char *description, GError **error) {
    const Device *model = built_in_named(device->name);
    set_defaults(device, model && model->target->tiled ? model : NULL);
    if (!description)
        return true;
    json_auto_t *root = json_loads(description, JSON_REJECT_DUPLICATES, NULL);
    return read_fields(root, device, error);
}

bool device_find(const char *name, Device *device, GError **error) {
    const Device *model = built_in_named(name);
    if (model) {
        *device = *model;
        device->name = g_intern_static_string(device->name);
        if (model->target->tiled)
            set_defaults(device, model);
        return true;
    }
    if (!g_str_has_suffix(name, ".json") && !g_file_test(name, G_FILE_TEST_IS_REGULAR)) {
        g_set_error(error, TESSERA_ERROR, ERROR_USAGE,
                    "unknown device \"%s\": expected mk1, mk2, bow, host or a JSON file", name);
        return false;
    }
    if (read_device(name, device, error))
        return true;
    g_prefix_error(error, "device file %s: ", name);
    return false;
}
