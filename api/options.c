// One small function for each option, and a table that names them.
#include "api/options.h"

#include "ir/support/error.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_THREADS = 1024, MAX_BATCH = 1 << 24 };

bool usage_error(GError **error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(TESSERA_ERROR, ERROR_USAGE, format, arguments));
    va_end(arguments);
    return false;
}

bool parse_integer(const char *text, int64_t low, int64_t high, int64_t *number, GError **error) {
    return g_ascii_string_to_signed(text, 10, low, high, number, NULL) ||
           usage_error(error, "'%s' is not a whole number from %" PRId64 " to %" PRId64, text, low, high);
}

bool parse_number(const char *text, double *number, GError **error) {
    char *end;
    *number = g_ascii_strtod(text, &end);
    return (end != text && !*end && isfinite(*number)) || usage_error(error, "'%s' is not a number", text);
}

void strv_append(char ***list, const char *text) {
    guint length = *list ? g_strv_length(*list) : 0;
    *list = g_renew(char *, *list, length + 2);
    (*list)[length] = g_strdup(text);
    (*list)[length + 1] = NULL;
}

static bool parse_count(const char *text, int high, int *count, GError **error) {
    int64_t number;
    if (!parse_integer(text, 1, high, &number, error))
        return false;
    *count = (int)number;
    return true;
}

static bool append_names(char ***list, const char *value, GError **error) {
    g_auto(GStrv) names = g_strsplit(value, ",", -1);
    if (!names[0] || g_strv_contains((const char *const *)names, ""))
        return usage_error(error, "expected names separated by commas, and got '%s'", value);
    for (char **name = names; *name; name++)
        strv_append(list, *name);
    return true;
}

// Splits at the last equals sign, since a name may hold one. Returns the name.
static char *split_assignment(const char *text, const char *form, const char **value, GError **error) {
    const char *equals = strrchr(text, '=');
    if (!equals || equals == text) {
        usage_error(error, "expected %s, and got '%s'", form, text);
        return NULL;
    }
    *value = equals + 1;
    return g_strndup(text, equals - text);
}

static void table_set(GHashTable **table, const char *name, void *value, GDestroyNotify free_value) {
    if (!*table)
        *table = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_value);
    g_hash_table_insert(*table, g_strdup(name), value);
}

void options_set_shape(TesseraOptions *options, const char *input, Dims dims) {
    table_set(&options->compile.shapes, input, g_memdup2(&dims, sizeof dims), g_free);
}

static bool set_shape(TesseraOptions *options, const char *text, GError **error) {
    const char *value;
    g_autofree char *name = split_assignment(text, "NAME=1x3x224x224", &value, error);
    if (!name)
        return false;
    g_auto(GStrv) sizes = g_strsplit_set(value, "x,", -1);
    Dims dims = {(int)g_strv_length(sizes)};
    if (dims.count > MAX_RANK)
        return usage_error(error, "a shape has at most %d axes", MAX_RANK);
    for (int axis = 0; axis < dims.count; axis++)
        if (!parse_integer(sizes[axis], 0, MAX_ELEMENTS, &dims.at[axis], error))
            return false;
    options_set_shape(options, name, dims);
    return true;
}

static bool set_dim(TesseraOptions *options, const char *text, GError **error) {
    const char *value;
    int64_t size;
    g_autofree char *name = split_assignment(text, "NAME=SIZE", &value, error);
    if (!name || !parse_integer(value, 0, MAX_ELEMENTS, &size, error))
        return false;
    table_set(&options->compile.dims, name, g_memdup2(&size, sizeof size), g_free);
    return true;
}

static bool set_batch(TesseraOptions *options, const char *value, GError **error) {
    return parse_integer(value, 1, MAX_BATCH, &options->compile.batch, error);
}

static bool set_inplace_priority(TesseraOptions *options, const char *text, GError **error) {
    const char *value;
    int64_t priority;
    g_autofree char *name = split_assignment(text, "VARIANT=N", &value, error);
    if (!name || !parse_integer(value, 0, INT32_MAX, &priority, error))
        return false;
    table_set(&options->compile.passes.inplace_priority, name, GINT_TO_POINTER(priority), NULL);
    return true;
}

static bool set_device(TesseraOptions *options, const char *name, GError **error) {
    static const char *const built_in[] = {"mk1", "mk2", "bow", "host", NULL};
    if (!g_strv_contains(built_in, name) && !strpbrk(name, "./") && !g_file_test(name, G_FILE_TEST_EXISTS))
        return usage_error(error, "there is no device '%s'%s; choose host (this CPU), mk1, mk2, bow or a JSON file",
                           name, did_you_mean(name, built_in));
    g_free(options->device_file);
    options->device_file = g_strv_contains(built_in, name) ? NULL : g_strdup(name);
    Device device;
    if (!device_find(name, &device, error))
        return false;
    device.half_partials = options->compile.device.half_partials;
    options->compile.device = device;
    return true;
}

static bool set_tiles(TesseraOptions *options, const char *value, GError **error) {
    return parse_count(value, MAX_TILES, &options->tiles, error);
}

static bool set_chips(TesseraOptions *options, const char *value, GError **error) {
    return parse_count(value, MAX_CHIPS, &options->chips, error);
}

static bool set_replicas(TesseraOptions *options, const char *value, GError **error) {
    return parse_count(value, MAX_CHIPS, &options->compile.lowering.chips.replicas, error);
}

static bool set_batches_per_step(TesseraOptions *options, const char *value, GError **error) {
    return parse_count(value, MAX_BEATS / 2, &options->compile.lowering.chips.batches_per_step, error);
}

static void set_pipeline(TesseraOptions *options) {
    options->compile.lowering.chips.pipeline = true;
}

static bool set_const(TesseraOptions *options, const char *value, GError **error) {
    strv_append(&options->constants, value);
    return strchr(value, '=') || usage_error(error, "expected NAME=FILE, and got '%s'", value);
}

static bool set_output(TesseraOptions *options, const char *value, GError **error) {
    return append_names(&options->compile.outputs, value, error);
}

static bool set_prepare(TesseraOptions *options, const char *value, GError **error) {
    strv_append(&options->compile.prepare, value);
    return strchr(value, '=') || usage_error(error, "expected DIMENSION=16 or INPUT=1x16, and got '%s'", value);
}

static bool set_grad(TesseraOptions *options, const char *value, GError **error) {
    return append_names(&options->compile.passes.grad, value, error);
}

static bool set_cut_at(TesseraOptions *options, const char *value, GError **error) {
    return append_names(&options->compile.lowering.cuts, value, error);
}

static bool parse_precision(const char *text, bool *is_half, GError **error) {
    *is_half = g_str_equal(text, "fp16");
    return *is_half || g_str_equal(text, "fp32") || usage_error(error, "expected fp32 or fp16, and got '%s'", text);
}

static bool set_precision(TesseraOptions *options, const char *value, GError **error) {
    return parse_precision(value, &options->compile.passes.half_precision, error);
}

static bool set_state(TesseraOptions *options, const char *value, GError **error) {
    const char *output;
    g_autofree char *input = split_assignment(value, "IN=OUT", &output, error);
    if (input)
        strv_append(&options->compile.state, value);
    return input != NULL;
}

static bool set_state_precision(TesseraOptions *options, const char *value, GError **error) {
    return parse_precision(value, &options->compile.half_state, error);
}

static bool set_last_position(TesseraOptions *options, const char *value, GError **error) {
    return append_names(&options->compile.last_positions, value, error);
}

static bool set_partials(TesseraOptions *options, const char *value, GError **error) {
    options->compile.device.half_partials = g_str_equal(value, "fp16");
    return options->compile.device.half_partials || g_str_equal(value, "fp32") ||
           usage_error(error, "expected fp32 or fp16, and got '%s'", value);
}

static bool set_weights(TesseraOptions *options, const char *value, GError **error) {
    DType width = width_named(value);
    if (!width || width == DT_F32)
        return usage_error(error, "expected fp16, bf16, int8 or int4, and got '%s'", value);
    options->compile.passes.lossy.weights = width;
    return true;
}

static bool set_activations(TesseraOptions *options, const char *value, GError **error) {
    DType width = width_named(value);
    if (width != DT_F32 && width != DT_I8)
        return usage_error(error, "expected fp32 or int8, and got '%s'", value);
    options->compile.passes.lossy.activations = width;
    return true;
}

static bool set_keep_fp32(TesseraOptions *options, const char *value, GError **error) {
    // An overflow's message lists nodes with spaces between them, and is meant to be pasted.
    g_autoptr(GString) names = g_string_new(value);
    g_string_replace(names, ", ", ",", 0);
    return append_names(&options->compile.passes.keep_fp32, names->str, error);
}

static bool set_disable_pass(TesseraOptions *options, const char *value, GError **error) {
    if (!append_names(&options->compile.passes.disabled, value, error))
        return false;
    g_autoptr(GPtrArray) known = g_ptr_array_new_null_terminated(1, NULL, TRUE);
    for (const Pass *pass = passes; pass->name; pass++)
        g_ptr_array_add(known, (void *)pass->name);
    for (char **name = options->compile.passes.disabled; *name; name++)
        if (!pass_named(*name))
            return usage_error(error, "there is no pass '%s'%s; `tessera dump --help` lists them", *name,
                               did_you_mean(*name, (const char *const *)known->pdata));
    return true;
}

static bool set_threads(TesseraOptions *options, const char *value, GError **error) {
    return parse_count(value, MAX_THREADS, &options->run.threads, error);
}

static bool set_cache_mb(TesseraOptions *options, const char *value, GError **error) {
    int64_t megabytes;
    if (!parse_integer(value, 0, INT32_MAX, &megabytes, error))
        return false;
    options->run.cache_bytes = MAX(megabytes << 20, 1); // 0 would be the default
    return true;
}

static bool set_seed(TesseraOptions *options, const char *value, GError **error) {
    return g_ascii_string_to_unsigned(value, 10, 0, UINT64_MAX, &options->run.seed, NULL) ||
           usage_error(error, "'%s' is not a whole number of at most 64 bits", value);
}

static bool set_plugin(TesseraOptions *options, const char *path, GError **error) {
    strv_append(&options->run.plugins, path);
    return *path || usage_error(error, "expected the path of a shared library");
}

static void set_static(TesseraOptions *options) {
    options->compile.static_only = true;
}

static void set_unoptimized(TesseraOptions *options) {
    options->compile.passes.optimize = false;
    options->compile.lowering.fuse = false;
}

static void set_verify(TesseraOptions *options) {
    options->compile.passes.verify = true;
}

static void set_check_memory(TesseraOptions *options) {
    options->run.machine.check_memory = true;
}

typedef struct {
    const char *name;
    bool (*set)(TesseraOptions *options, const char *value, GError **error);
    void (*turn_on)(TesseraOptions *options); // for a switch, in place of `set`
    bool run_time;
} Option;

static const Option known_options[] = {
    {"device", set_device},
    {"tiles", set_tiles},
    {"chips", set_chips},
    {"pipeline", .turn_on = set_pipeline},
    {"replicas", set_replicas},
    {"batches-per-step", set_batches_per_step},
    {"cut-at", set_cut_at},
    {"shape", set_shape},
    {"dim", set_dim},
    {"batch", set_batch},
    {"prepare", set_prepare},
    {"const", set_const},
    {"output", set_output},
    {"last-position", set_last_position},
    {"state", set_state},
    {"state-precision", set_state_precision},
    {"grad", set_grad},
    {"precision", set_precision},
    {"partials", set_partials},
    {"weights", set_weights},
    {"activations", set_activations},
    {"keep-fp32", set_keep_fp32},
    {"disable-pass", set_disable_pass},
    {"inplace-priority", set_inplace_priority},
    {"static", .turn_on = set_static},
    {"O0", .turn_on = set_unoptimized},
    {"verify", .turn_on = set_verify},
    {"threads", set_threads, .run_time = true},
    {"cache-mb", set_cache_mb, .run_time = true},
    {"seed", set_seed, .run_time = true},
    {"plugin", set_plugin, .run_time = true},
    {"check-memory", .turn_on = set_check_memory, .run_time = true},
};

static const Option *find_option(const char *name, GError **error) {
    const char *names[G_N_ELEMENTS(known_options) + 1] = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(known_options); i++) {
        names[i] = known_options[i].name;
        if (g_str_equal(name, names[i]))
            return &known_options[i];
    }
    usage_error(error, "there is no option '%s'%s", name, did_you_mean(name, names));
    return NULL;
}

bool options_set(TesseraOptions *options, const char *name, const char *value, GError **error) {
    const Option *option = find_option(name, error);
    if (!option)
        return false;
    if (!option->run_time)
        options->compiler_option = option->name;
    if (!value != !option->set)
        return usage_error(error, "--%s takes %s value", name, value ? "no" : "a");
    if (!option->set) {
        option->turn_on(options);
    } else if (!option->set(options, value, error)) {
        g_prefix_error(error, "--%s: ", name);
        return false;
    }
    return true;
}

bool options_device(const TesseraOptions *options, Device *device, GError **error) {
    *device = options->compile.device;
    if (!device->target->tiled && (options->tiles || options->chips))
        return usage_error(error, "--tiles and --chips are for a tiled device; the host takes --threads");
    device->tiles = options->tiles ? options->tiles : device->tiles;
    device->chips = options->chips ? options->chips : device->chips;
    return device_check(device, error);
}

TesseraOptions *tessera_options_new(void) {
    TesseraOptions *options = g_new0(TesseraOptions, 1);
    compile_options_init(&options->compile);
    return options;
}

void tessera_options_free(TesseraOptions *options) {
    if (!options)
        return;
    compile_options_clear(&options->compile);
    g_strfreev(options->run.plugins);
    g_strfreev(options->constants);
    g_free(options->device_file);
    g_free(options);
}
