// The list of plugins, and the rows that they add to the table of ONNX ops.
#include "api/plugin/plugin.h"
#include "frontend/op.h"

#include <gmodule.h>

extern const TesseraPlugin cube_plugin;

typedef struct {
    OnnxOp row; // first, so that the importer's pointer to it leads here
    const TesseraPlugin *plugin;
    const TesseraOp *op;
} PluginRow;

static GSList *plugins; // const TesseraPlugin *, the latest first. Links never change once they are in it.
static GSList *rows;    // PluginRow *, which live as long as the process
static GMutex registering;

// ---- importing a node

static void write_attribute(OnnxCall *c, int index, GString *text) {
    const char *name = attr_name_at(c, index);
    switch (attr_kind_at(c, index)) {
    case ATTR_INT: attributes_add_ints(text, name, (int64_t[]){attr_int(c, name, 0)}, 1); break;
    case ATTR_FLOAT: attributes_add_floats(text, name, (double[]){attr_float(c, name, 0)}, 1); break;
    case ATTR_TEXT: attributes_add_text(text, name, attr_text(c, name, "")); break;
    case ATTR_INTS: {
        IntList list = attr_ints(c, name);
        attributes_add_ints(text, name, list.at, list.count);
        break;
    }
    case ATTR_FLOATS: {
        FloatList list = attr_floats(c, name);
        attributes_add_floats(text, name, list.at, list.count);
        break;
    }
    default:
        build_fail(c->b, "attribute '%s' must be a number, a list of numbers or a string, for a plugin's op", name);
    }
}

static void free_string(void *string) {
    g_string_free(string, true);
}

static void import_custom(OnnxCall *c) {
    const PluginRow *row = (const PluginRow *)c->op;
    onnx_require(c, c->output_count <= row->op->output_count, "it has %d outputs, but %s gives only %d",
                 c->output_count, row->op->name, row->op->output_count);
    GString *attributes = graph_own(c->b->graph, g_string_new(NULL), free_string);
    for (int i = 0; i < attr_count(c); i++)
        write_attribute(c, i, attributes);
    int count = c->input_count;
    while (count > 0 && !c->in[count - 1])
        count--;
    build_custom(c->b, row->plugin, row->op, attributes->len ? g_intern_string(attributes->str) : NULL, c->in, count,
                 c->out);
}

static void add_row(const TesseraPlugin *plugin, const TesseraOp *op) {
    g_autofree char *name = op->domain[0] ? g_strconcat(op->domain, "::", op->name, NULL) : g_strdup(op->name);
    PluginRow *row = g_new(PluginRow, 1);
    *row = (PluginRow){{g_intern_string(name), op->first_version, op->last_version, "inputs:a*", import_custom,
                        .flags = op->gradient ? 0 : ONNX_NO_GRADIENT},
                       plugin,
                       op};
    rows = g_slist_prepend(rows, row);
    onnx_register_ops(&row->row, 1);
}

// ---- registering

static const char *op_fault(const TesseraOp *op) {
    if (!op->domain || !op->name || !op->infer || !op->compute)
        return "lacks one of domain, name, infer and compute";
    if (op->first_version < 0 || (op->last_version != 0 && op->last_version < op->first_version))
        return "has no valid range of versions";
    if (op->input_count < 1 || op->optional_inputs < 0 ||
        op->optional_inputs > TESSERA_OP_MAX_OPERANDS - op->input_count || op->output_count < 1 ||
        op->output_count > TESSERA_OP_MAX_OPERANDS)
        return "must have from 1 to 16 inputs, and from 1 to 16 outputs";
    for (const TesseraInplace *v = op->inplace; v < op->inplace + TESSERA_OP_MAX_INPLACE && v->name; v++)
        if (v->input < 0 || v->input >= op->input_count + op->optional_inputs || v->output < 0 ||
            v->output >= op->output_count)
            return "has an in-place variant for an operand that it lacks";
    return NULL;
}

static bool check_plugin(const TesseraPlugin *plugin, GError **error) {
    if (plugin->interface_version != TESSERA_PLUGIN_INTERFACE)
        return fail(error,
                    "it was built for version %d of the plugin interface, and this is version %d: build it again",
                    plugin->interface_version, TESSERA_PLUGIN_INTERFACE);
    if (!plugin->name || strchr(plugin->name, '@') || !plugin->version || !plugin->ops || plugin->op_count < 1)
        return fail(error, "its tessera_plugin must give a name (without @), a version and at least one op");
    for (int i = 0; i < plugin->op_count; i++) {
        const TesseraOp *op = &plugin->ops[i];
        if (op_fault(op))
            return fail(error, "its op %d (%s) %s", i, op->name ? op->name : "unnamed", op_fault(op));
        if (plugin_op(plugin, op->name, op->first_version) != op)
            return fail(error, "two of its ops have the name %s and the first version %d", op->name, op->first_version);
    }
    return true;
}

bool plugin_register(const TesseraPlugin *plugin, GError **error) {
    if (!check_plugin(plugin, error))
        return false;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&registering);
    const TesseraPlugin *same = plugin_find(plugin->name, plugin->version, NULL);
    if (same)
        return same == plugin ||
               fail(error, "another plugin '%s' of version %s is loaded already", plugin->name, plugin->version);
    g_atomic_pointer_set(&plugins, g_slist_prepend(plugins, (void *)plugin));
    for (int i = 0; i < plugin->op_count; i++)
        if (plugin->ops[i].first_version > 0)
            add_row(plugin, &plugin->ops[i]);
    return true;
}

__attribute__((constructor)) static void register_built_in(void) {
    plugin_register(&cube_plugin, NULL);
}

const TesseraPlugin *plugin_find(const char *name, const char *version, GError **error) {
    const TesseraPlugin *other = NULL;
    for (const GSList *link = g_atomic_pointer_get(&plugins); link; link = link->next) {
        const TesseraPlugin *plugin = link->data;
        if (!g_str_equal(plugin->name, name))
            continue;
        if (g_str_equal(plugin->version, version))
            return plugin;
        other = plugin;
    }
    if (other)
        fail(error, "version %s of plugin '%s' is needed, but version %s is loaded: load that one, or compile again",
             version, name, other->version);
    else
        fail(error, "plugin '%s' (version %s) is needed: load it with --plugin LIB.so", name, version);
    return NULL;
}

static bool load_library(const char *path, GError **error) {
    // A bare name would be looked for in the system's folders.
    g_autofree char *absolute = g_canonicalize_filename(path, NULL);
    if (!g_file_test(absolute, G_FILE_TEST_IS_REGULAR))
        return fail(error, "there is no such file");
    GModule *module = g_module_open(absolute, G_MODULE_BIND_LOCAL);
    if (!module)
        return fail(error, "%s", g_module_error());
    void *plugin = NULL;
    bool loaded = g_module_symbol(module, "tessera_plugin", &plugin) ? plugin_register(plugin, error)
                                                                     : fail(error, "it does not define tessera_plugin");
    if (loaded)
        g_module_make_resident(module);
    g_module_close(module);
    return loaded;
}

bool plugins_load(char *const *paths, GError **error) {
    for (; paths && *paths; paths++) {
        if (!load_library(*paths, error)) {
            g_prefix_error(error, "cannot load plugin %s: ", *paths);
            return false;
        }
    }
    return true;
}

// ---- what executables record

const char *plugin_needed_for(const char *onnx_op, int opset) {
    const OnnxOp *row = onnx_find_op(onnx_op, opset);
    if (!row || row->import != import_custom)
        return NULL;
    const TesseraPlugin *plugin = ((const PluginRow *)row)->plugin;
    g_autofree char *record = g_strconcat(plugin->name, "@", plugin->version, NULL);
    return g_intern_string(record);
}

bool plugins_require(char *const *records, GError **error) {
    for (; *records; records++) {
        const char *at = *records + strcspn(*records, "@");
        g_autofree char *name = g_strndup(*records, at - *records);
        if (!plugin_find(name, *at ? at + 1 : "", error))
            return false;
    }
    return true;
}
