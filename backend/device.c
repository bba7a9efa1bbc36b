// The built-in devices, and devices read from JSON. One table of fields drives both reading and checking.
#include "backend/device.h"

#include "backend/target.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

#define FABRIC .chips = 1, .exchange_bytes = 4, .sync_cycles = 90, .host_gb_per_s = 64, .link_gb_per_s = 320
#define TILED(label, count, bytes, clock, macs)                                                             \
    {                                                                                                       \
        .target = &tile_target, .name = (label), .tiles = (count), .bytes_per_tile = (bytes), .workers = 6, \
        .ghz = (clock), .fp32_macs = (macs), .fp16_macs = 4 * (macs), FABRIC                                \
    }

static const Device built_in[] = {
    TILED("mk1", 1216, 262144, 1.6, 8),
    TILED("mk2", 1472, 638976, 1.33, 16),
    TILED("bow", 1472, 638976, 1.85, 16),
    {.target = &host_target, .name = "host", .chips = 1, .tiles = 1},
};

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
    if (!device->target->tiled)
        return (device->tiles == 1 && device->chips == 1) || fail(error, "the host has neither tiles nor chips");
    for (int i = 0; i < FIELD_COUNT; i++)
        if (!field_check(&device_fields[i], field_get(device, &device_fields[i]), error))
            return false;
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
    return device_check(device, error);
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
    return read_fields(root, device, error);
}

bool device_find(const char *name, Device *device, GError **error) {
    for (size_t i = 0; i < G_N_ELEMENTS(built_in); i++)
        if (g_str_equal(name, built_in[i].name)) {
            *device = built_in[i];
            device->name = g_intern_static_string(device->name);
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
