// Reads a session from a file, and writes it as an executable: one program if the model is a single static stage, and
// otherwise the model itself with its options, to be staged at run time, and what prepare.c adds.
#include "api/executable/executable.h"
#include "api/plugin/plugin.h"
#include "api/session/internal.h"
#include "frontend/model/spares.h"
#include "ir/text/text.h"

static bool adopt_staged(Session *session, const Executable *executable, GError **error) {
    OnnxModel *model = model_from_stored(executable->model, executable->tensors, error);
    if (!model || !session_adopt_model(session, model, &executable->options, error) ||
        !model_adopt_spares(model, executable->checksums, error))
        return false;
    if (!executable->options.device.target->tiled)
        weight_store_adopt(session->weights->store, executable->weights);
    for (guint i = 0; i < executable->prepared->len; i++)
        if (!session_add_prepared(session, executable->prepared->pdata[i], error))
            return false;
    return true;
}

static bool adopt_executable(Session *session, const Executable *executable, GError **error) {
    session->is_executable = true;
    if (!executable->program)
        return adopt_staged(session, executable, error);
    session->summary = model_summary_copy(&executable->summary);
    session->record = g_strdupv(executable->record);
    session->inputs = g_array_ref(executable->inputs);
    session->outputs = g_array_ref(executable->outputs);
    session->whole = specialisation_from_program(executable->program, session->inputs, executable->defaults);
    session->options.state = g_strdupv(executable->options.state);
    return session_pair_states(session, error);
}

// NULL if the file is not the IR's text form. Some editors put a byte order mark in front.
static char *ir_text_in(GBytes *file) {
    size_t size;
    const char *bytes = g_bytes_get_data(file, &size);
    size_t mark = size >= 3 && memcmp(bytes, "\uFEFF", 3) == 0 ? 3 : 0;
    g_autoptr(GBytes) text = g_bytes_new_from_bytes(file, mark, size - mark);
    return graph_text_recognise(text) ? g_strndup(bytes + mark, size - mark) : NULL;
}

bool session_load(Session *session, GBytes *file, GError **error) {
    if (executable_recognise(file)) {
        g_autoptr(Executable) executable = executable_read(file, session->pool, plugins_require, error);
        session->executable = executable && executable->model ? g_bytes_ref(file) : NULL;
        return executable && adopt_executable(session, executable, error);
    }
    if ((session->text = ir_text_in(file)))
        return true;
    OnnxModel *model = model_load(file, session->path, error);
    return model && session_adopt_model(session, model, NULL, error);
}

bool session_check_file(const Session *session, GError **error) {
    return !session->executable || container_check_data(session->executable, session->pool, UINT64_MAX, error) ||
           session_blame(session, error);
}

static bool write_with_plugins(const Session *session, Executable *executable, const char *path, GError **error) {
    g_autoptr(GArray) uses = session->model ? model_used_ops(session->model, session->signature->output_slots) : NULL;
    g_autoptr(GPtrArray) plugins = g_ptr_array_new_null_terminated(0, NULL, true);
    for (guint i = 0; uses && i < uses->len; i++) {
        const UsedOp *use = &g_array_index(uses, UsedOp, i);
        const char *record = plugin_needed_for(use->name, use->opset);
        if (record && !g_ptr_array_find(plugins, record, NULL))
            g_ptr_array_add(plugins, (char *)record);
    }
    executable->plugins = (char **)plugins->pdata;
    return executable_write(executable, path, session->pool, error);
}

static void append_settled(GArray *list, const ValueInfo *declared, const Type *type) {
    ValueInfo settled = {g_strdup(declared->name), .optional = declared->optional, .has_default = declared->has_default,
                         .ranked = true, .type = *type};
    g_array_append_val(list, settled);
}

static bool save_program(const Session *session, const char *path, GError **error) {
    const Specialisation *specialisation = session->whole;
    g_autoptr(GArray) inputs = value_info_array_new(), outputs = value_info_array_new();
    g_autoptr(GPtrArray) defaults = g_ptr_array_new();
    for (int i = 0; i < specialisation->feed_count; i++) {
        const StageInput *feed = &specialisation->feeds[i];
        append_settled(inputs, &g_array_index(session->inputs, ValueInfo, feed->input), &feed->type);
        g_ptr_array_add(defaults, feed->fallback);
    }
    for (int i = 0; i < specialisation->output_count; i++)
        append_settled(outputs, &g_array_index(session->outputs, ValueInfo, i), &specialisation->output_types[i]);
    g_auto(GStrv) record = session->model ? compile_options_record(&session->options) : g_strdupv(session->record);
    Executable executable = {inputs,
                             outputs,
                             defaults,
                             .summary = session->summary,
                             .program = specialisation->program,
                             .record = record,
                             .options.state = session->options.state};
    return write_with_plugins(session, &executable, path, error);
}

static bool save_model(Session *session, const char *path, GError **error) {
    g_auto(Preparation) preparation = {0};
    if (!session_check_file(session, error))
        return false;
    if (!session_prepare(session, &preparation, error))
        return session_blame(session, error);
    Executable executable = {session->inputs,
                             session->outputs,
                             .summary = session->summary,
                             .model = session->model->skeleton,
                             .tensors = preparation.tensors,
                             .options = session->options,
                             .prepared = preparation.programs,
                             .weights = preparation.weights,
                             .checksums = preparation.checksums};
    return write_with_plugins(session, &executable, path, error);
}

bool session_save(Session *session, const char *path, GError **error) {
    if (!session_compile(session, error))
        return false;
    bool is_static = !session->stage_break && session->whole && session->whole->storable;
    if (is_static && session->options.prepare) {
        g_set_error(error, TESSERA_ERROR, ERROR_USAGE,
                    "--prepare is for a model with open shapes, and this has none left");
        return session_blame(session, error);
    }
    if (!is_static && session->text) {
        fail(error, "an executable holds strings only if it is compiled from an .onnx file");
        return session_blame(session, error);
    }
    return is_static ? save_program(session, path, error) : save_model(session, path, error);
}
