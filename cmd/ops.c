// tessera ops: the table of ONNX ops, or the part of it that a model uses.
#include "api/plugin/plugin.h"
#include "cmd/cli/terminal.h"
#include "cmd/io/runner.h"

enum { NAME_WIDTH = 48 };

static bool as_markdown;

static const Flag flags[] = {
    {"markdown", 0, FLAG_SWITCH, &as_markdown, NULL, "print the table of all ops as a Markdown page"},
    {NULL},
};

static const char *gradient_text(const OnnxOp *op) {
    return op->flags & (ONNX_NO_GRADIENT | ONNX_INTERPRETED) ? "no" : "yes";
}

static const char *tile_form_text(const OnnxOp *op) {
    return op->flags & ONNX_INTERPRETED ? "host step" : "yes";
}

static void print_row(const char *name, const char *versions, const char *gradient, const char *tile_form) {
    if (as_markdown)
        printf("| %s | %s | %s | %s |\n", name, versions, gradient, tile_form);
    else
        printf("%-*s %-10s %-9s %s\n", NAME_WIDTH, printable(name), versions, gradient, tile_form);
}

static bool continues(const OnnxOp *op, const OnnxOp *next) {
    return g_str_equal(op->name, next->name) && op->last_opset + 1 == next->first_opset &&
           gradient_text(op) == gradient_text(next) && tile_form_text(op) == tile_form_text(next);
}

static void print_all_ops(void) {
    if (as_markdown)
        puts("# Supported ops\n\n`./dev docs` generates this page from the importer's table; `tessera ops MODEL` shows "
             "the part that a model uses.\nA gradient is for floating inputs. A host step runs between stages, outside "
             "the device's program.\n");
    print_row("op", "opsets", "gradient", "tile form");
    if (as_markdown)
        print_row("---", "---", "---", "---");
    g_autoptr(GPtrArray) ops = onnx_list_ops();
    for (guint i = 0; i < ops->len; i++) {
        const OnnxOp *first = g_ptr_array_index(ops, i), *last = first;
        while (i + 1 < ops->len && continues(last, g_ptr_array_index(ops, i + 1)))
            last = g_ptr_array_index(ops, ++i);
        g_autofree char *versions = last->last_opset == ONNX_LATEST
                                        ? g_strdup_printf("%d+", first->first_opset)
                                        : g_strdup_printf("%d-%d", first->first_opset, last->last_opset);
        print_row(first->name, versions, gradient_text(first), tile_form_text(first));
    }
}

static bool print_used_ops(const Session *session, const char *path, GError **error) {
    g_autoptr(GArray) used = session_used_ops(session);
    if (!used->len && session_is_executable(session))
        return usage_error(error, "%s is compiled, and has no ONNX ops any more; `tessera dump` lists its steps", path);
    if (session_is_text(session))
        return usage_error(error, "%s is IR text, and has no ONNX ops", path);
    g_autoptr(GString) missing = g_string_new(NULL);
    printf("%6s  ", "nodes");
    print_row("op", "opset", "gradient", "tile form");
    for (guint i = 0; i < used->len; i++) {
        const UsedOp *use = &g_array_index(used, UsedOp, i);
        g_autofree char *opset = g_strdup_printf("%d", use->opset);
        printf("%s%6d  ", use->op ? "" : style(stdout, STYLE_BAD), use->count);
        print_row(use->name, opset, use->op ? gradient_text(use->op) : "missing",
                  use->op ? tile_form_text(use->op) : "");
        fputs(style(stdout, STYLE_PLAIN), stdout);
        if (!use->op)
            g_string_append_printf(missing, "%s%s", missing->len ? ", " : "", use->name);
    }
    return !missing->len || fail(error, "%s: not supported: %s; --plugin loads custom ops", path, missing->str);
}

static bool ops(char **operands, GError **error) {
    g_autoptr(TesseraOptions) options = command_options(error);
    if (!options || !plugins_load(options->run.plugins, error))
        return false;
    if (!operands[0]) {
        print_all_ops();
        return true;
    }
    if (as_markdown)
        return usage_error(error, "--markdown prints the table of all ops, and takes no model");
    // It is not configured, which would refuse the very ops that are to be listed.
    g_autoptr(Session) session = session_open(operands[0], &options->run, error);
    return session && print_used_ops(session, operands[0], error);
}

COMMAND(.name = "ops", .usage = "[MODEL.onnx]", .summary = "list the supported ONNX ops, or those that a model uses",
        .description =
            "Lists each op's versions, and whether it has a gradient and a tile form. Given a model, it lists "
            "what the model uses, and fails if anything is missing.",
        .flags = flags, .groups = {&compiler_flags, &run_time_flags}, .max_operands = 1, .run = ops)
