// Compile options as lines of text, in one spelling, so that flags can be compared with those that made an executable.
#include "api/session/internal.h"
#include "ir/constant.h"

#include <inttypes.h>
#include <string.h>

G_GNUC_PRINTF(2, 3) static void add_line(GPtrArray *lines, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_ptr_array_add(lines, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

static char *shape_text(const void *value) {
    const Dims *dims = value;
    GString *text = g_string_new(NULL);
    for (int axis = 0; axis < dims->count; axis++)
        g_string_append_printf(text, "%s%" PRId64, axis ? "x" : "", dims->at[axis]);
    return g_string_free(text, false);
}

static char *size_text(const void *size) {
    return g_strdup_printf("%" PRId64, *(const int64_t *)size);
}

static char *priority_text(const void *priority) {
    return g_strdup_printf("%d", GPOINTER_TO_INT(priority));
}

// The shape is left out, since elements given as text have none.
char *constant_record(const void *value) {
    const Tensor *tensor = value;
    bool is_text = tensor->type.dtype == DT_STRING;
    Key key = key_of_bytes(tensor->data, is_text ? 0 : type_bytes(&tensor->type));
    for (int64_t i = 0; is_text && i < type_count(&tensor->type); i++)
        key = key_derive(key, tensor_string(tensor, i), strlen(tensor_string(tensor, i)));
    return g_strdup_printf("%s#%016" PRIx64, dtype_name(tensor->type.dtype), key.low);
}

static void add_table(GPtrArray *lines, const char *flag, GHashTable *table, char *(*text_of)(const void *)) {
    if (!table)
        return;
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, table);
    for (void *name, *value; g_hash_table_iter_next(&entries, &name, &value);) {
        g_autofree char *text = text_of(value);
        add_line(lines, "%s %s=%s", flag, (const char *)name, text);
    }
}

static void add_set(GPtrArray *lines, const char *flag, char **names) {
    for (; names && *names; names++)
        add_line(lines, "%s %s", flag, *names);
}

static void add_sequence(GPtrArray *lines, const char *flag, char **names) {
    g_autofree char *text = names ? g_strjoinv(",", names) : NULL;
    if (text)
        add_line(lines, "%s %s", flag, text);
}

static int compare_lines(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

char **compile_options_record(const CompileOptions *options) {
    GPtrArray *lines = g_ptr_array_new_null_terminated(1, NULL, true);
    add_line(lines, "precision %s", options->passes.half_precision ? "fp16" : "fp32");
    if (options->passes.lossy.weights)
        add_line(lines, "weights %s", width_name(options->passes.lossy.weights));
    if (options->passes.lossy.activations)
        add_line(lines, "activations %s", width_name(options->passes.lossy.activations));
    if (options->batch)
        add_line(lines, "batch %" PRId64, options->batch);
    add_table(lines, "shape", options->shapes, shape_text);
    add_table(lines, "dim", options->dims, size_text);
    add_table(lines, "const", options->constants, constant_record);
    add_table(lines, "inplace-priority", options->passes.inplace_priority, priority_text);
    add_sequence(lines, "output", options->outputs);
    add_sequence(lines, "grad", options->passes.grad);
    add_set(lines, "prepare", options->prepare);
    add_set(lines, "state", options->state);
    if (options->half_state)
        add_line(lines, "state-precision fp16");
    add_set(lines, "last-position", options->last_positions);
    add_set(lines, "cut-at", options->lowering.cuts);
    add_set(lines, "disable-pass", options->passes.disabled);
    add_set(lines, "keep-fp32", options->passes.keep_fp32);
    const ChipOptions *chips = &options->lowering.chips;
    if (chips->pipeline)
        add_line(lines, "pipeline");
    if (chips->replicas)
        add_line(lines, "replicas %d", chips->replicas);
    if (chips->batches_per_step)
        add_line(lines, "batches-per-step %d", chips->batches_per_step);
    if (options->static_only)
        add_line(lines, "static");
    if (!options->passes.optimize)
        add_line(lines, "O0");
    g_ptr_array_sort(lines, compare_lines);
    return (char **)g_ptr_array_free(lines, false);
}
