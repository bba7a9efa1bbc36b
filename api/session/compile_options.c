// CompileOptions as a value: its defaults, a deep copy, and freeing what it owns.
#include "api/session/compile.h"

void compile_options_init(CompileOptions *options) {
    *options = (CompileOptions){.passes.optimize = true, .lowering.fuse = true};
    device_find("mk2", &options->device, NULL);
}

void compile_options_clear(CompileOptions *options) {
    g_clear_pointer(&options->shapes, g_hash_table_unref);
    g_clear_pointer(&options->dims, g_hash_table_unref);
    g_clear_pointer(&options->constants, g_hash_table_unref);
    g_clear_pointer(&options->outputs, g_strfreev);
    g_clear_pointer(&options->state, g_strfreev);
    g_clear_pointer(&options->prepare, g_strfreev);
    g_clear_pointer(&options->last_positions, g_strfreev);
    g_clear_pointer(&options->passes.disabled, g_strfreev);
    g_clear_pointer(&options->passes.inplace_priority, g_hash_table_unref);
    g_clear_pointer(&options->passes.grad, g_strfreev);
    g_clear_pointer(&options->passes.keep_fp32, g_strfreev);
    g_clear_pointer(&options->lowering.cuts, g_strfreev);
}

static void *copy_dims(void *dims) {
    return g_memdup2(dims, sizeof(Dims));
}

static void *copy_size(void *size) {
    return g_memdup2(size, sizeof(int64_t));
}

static void *share_tensor(void *tensor) {
    return tensor_ref(tensor);
}

static GHashTable *copy_table(GHashTable *table, void *(*copy_value)(void *), GDestroyNotify free_value) {
    if (!table)
        return NULL;
    GHashTable *copy = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_value);
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, table);
    for (void *name, *value; g_hash_table_iter_next(&entries, &name, &value);)
        g_hash_table_insert(copy, g_strdup(name), copy_value ? copy_value(value) : value);
    return copy;
}

static char **copy_list(char **list) {
    return list && list[0] ? g_strdupv(list) : NULL;
}

CompileOptions compile_options_copy(const CompileOptions *options) {
    CompileOptions copy = *options;
    copy.shapes = copy_table(options->shapes, copy_dims, g_free);
    copy.dims = copy_table(options->dims, copy_size, g_free);
    copy.constants = copy_table(options->constants, share_tensor, (GDestroyNotify)tensor_unref);
    copy.outputs = copy_list(options->outputs);
    copy.last_positions = copy_list(options->last_positions);
    copy.prepare = copy_list(options->prepare);
    copy.state = copy_list(options->state);
    copy.passes.disabled = copy_list(options->passes.disabled);
    copy.passes.inplace_priority = copy_table(options->passes.inplace_priority, NULL, NULL);
    copy.passes.grad = copy_list(options->passes.grad);
    copy.passes.keep_fp32 = copy_list(options->passes.keep_fp32);
    copy.passes.stores_halves = options->device.target->tiled;
    copy.passes.multiplies_bytes = !options->device.target->tiled;
    copy.passes.notes = NULL;
    copy.lowering.cuts = copy_list(options->lowering.cuts);
    return copy;
}
