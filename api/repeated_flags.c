// An executable accepts a compiler flag that repeats what it was compiled with, so one set of options opens a model and
// its executable alike.
#include "api/library.h"

#include "api/session/internal.h"
#include "backend/target.h"
#include "frontend/files/tensor_file.h"

#include <string.h>

typedef struct {
    const Session *session;
    const TesseraOptions *options;
    const Device *device;
    char **record; // NULL for a program from before there were records
} Comparison;

// ---- What an executable shows of a setting, whatever its record says.

typedef enum { CONTRADICTS, UNKNOWN, AGREES } Evidence;

static Evidence agrees_if(bool condition) {
    return condition ? AGREES : CONTRADICTS;
}

// --tiles and --chips change a device, and speak for themselves.
static Evidence device_evidence(const Comparison *c) {
    const Device *a = c->device;
    Device b = c->options->compile.device;
    b.tiles = a->tiles;
    b.chips = a->chips;
    g_autofree char *compiled = device_describe(a), *asked = device_describe(&b);
    return agrees_if(a->target == b.target && (!a->target->tiled || g_str_equal(compiled, asked)));
}

static Evidence tiles_evidence(const Comparison *c) {
    return agrees_if(c->device->target->tiled && c->device->tiles == c->options->tiles);
}

// Of one replica.
static int chip_count(const Comparison *c) {
    return c->device->chips / (c->session->model ? 1 : MAX(c->session->whole->program->repetition.replicas, 1));
}

static Evidence chips_evidence(const Comparison *c) {
    return agrees_if(c->device->target->tiled && chip_count(c) == c->options->chips);
}

static Evidence partials_evidence(const Comparison *c) {
    return agrees_if(c->device->half_partials == c->options->compile.device.half_partials);
}

static Evidence static_evidence(const Comparison *c) {
    return c->session->model ? UNKNOWN : AGREES;
}

// It checks the compiler, and changes nothing that the compiler makes.
static Evidence verify_evidence(G_GNUC_UNUSED const Comparison *c) {
    return AGREES;
}

static Evidence shape_evidence(const Comparison *c) {
    guint fitting = 0;
    for (guint i = 0; i < c->session->inputs->len; i++) {
        const ValueInfo *input = &g_array_index(c->session->inputs, ValueInfo, i);
        const Dims *dims = g_hash_table_lookup(c->options->compile.shapes, input->name);
        Type type = type_make(input->type.dtype, dims ? *dims : NO_DIMS);
        fitting += dims && input->ranked && type_equal(&type, &input->type);
    }
    return agrees_if(fitting == g_hash_table_size(c->options->compile.shapes));
}

static bool some_input_has_size(const GArray *inputs, int64_t size) {
    for (guint i = 0; i < inputs->len; i++) {
        const Type *type = &g_array_index(inputs, ValueInfo, i).type;
        for (int axis = 0; axis < type->rank; axis++)
            if (type->dims[axis] == size)
                return true;
    }
    return false;
}

static Evidence dim_evidence(const Comparison *c) {
    g_autoptr(GList) sizes = g_hash_table_get_values(c->options->compile.dims);
    for (const GList *size = sizes; size; size = size->next)
        if (!some_input_has_size(c->session->inputs, *(const int64_t *)size->data))
            return CONTRADICTS;
    return UNKNOWN;
}

static Evidence const_evidence(const Comparison *c) {
    for (char **assignment = c->options->constants; *assignment; assignment++)
        if (assigned_input(c->session->inputs, *assignment))
            return CONTRADICTS;
    return UNKNOWN;
}

// The outputs are those that are named, and then the gradients.
static Evidence output_evidence(const Comparison *c) {
    char **names = c->options->compile.outputs;
    guint count = g_strv_length(names);
    for (guint i = 0; i < c->session->outputs->len; i++) {
        const char *name = g_array_index(c->session->outputs, ValueInfo, i).name;
        if (i < count ? !g_str_equal(name, names[i]) : !g_str_has_suffix(name, "_grad"))
            return CONTRADICTS;
    }
    return agrees_if(count <= c->session->outputs->len);
}

static Evidence grad_evidence(const Comparison *c) {
    for (char **name = c->options->compile.passes.grad; *name; name++) {
        g_autofree char *gradient = g_strconcat(*name, "_grad", NULL);
        if (value_info_position(c->session->outputs, gradient) < 0)
            return CONTRADICTS;
    }
    return UNKNOWN;
}

static bool has_float16_port(const GArray *ports) {
    for (guint i = 0; i < ports->len; i++)
        if (g_array_index(ports, Port, i).type.dtype == DT_F16)
            return true;
    return false;
}

// Float16 inside a program, and none at its ports, is taken as the work of --precision fp16.
static Evidence precision_evidence(const Comparison *c) {
    const Program *program = c->record ? NULL : c->session->whole->program;
    if (!program || has_float16_port(program->inputs) || has_float16_port(program->outputs))
        return UNKNOWN;
    bool has_halves = false;
    for (guint i = 0; i < program->kernels->len; i++) {
        const Kernel *kernel = program_kernel(program, i);
        for (int k = 0; k < kernel_operand_count(kernel); k++)
            has_halves |= kernel->operands[k].type.dtype == DT_F16;
    }
    return agrees_if(has_halves == c->options->compile.passes.half_precision);
}

static Evidence find_evidence(const Comparison *c, const char *flag) {
    static const struct {
        const char *flag;
        Evidence (*find)(const Comparison *c);
    } finders[] = {
        {"device", device_evidence}, {"tiles", tiles_evidence},         {"chips", chips_evidence},
        {"static", static_evidence}, {"verify", verify_evidence},       {"shape", shape_evidence},
        {"dim", dim_evidence},       {"const", const_evidence},         {"output", output_evidence},
        {"grad", grad_evidence},     {"precision", precision_evidence}, {"partials", partials_evidence},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(finders); i++)
        if (g_str_equal(finders[i].flag, flag))
            return finders[i].find(c);
    return UNKNOWN;
}

// ---- Comparing records

static bool is_line_of(const char *line, const char *flag) {
    return g_str_has_prefix(line, flag) && (line[strlen(flag)] == ' ' || !line[strlen(flag)]);
}

// The input is gone, so its element type comes from the record.
static bool records_constant(char **record, const char *assignment) {
    for (; *record; record++) {
        const char *name = *record + strlen("const "), *equals = strrchr(*record, '=');
        if (!g_str_has_prefix(*record, "const ") || !equals || strncmp(assignment, name, equals + 1 - name) != 0)
            continue;
        g_autofree char *type = g_strndup(equals + 1, strcspn(equals + 1, "#")),
                        *input = g_strndup(name, equals - name);
        ValueInfo declared = {input, .type.dtype = dtype_named(type)};
        g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
        g_auto(RunValue) value = {0};
        if (!dtype_is_valid(declared.type.dtype) ||
            !run_value_from_argument(assignment + (equals + 1 - name), &declared, &value, NULL) ||
            !run_value_convert(&value, &declared, notes, NULL) || !value.tensor)
            continue;
        g_autofree char *text = constant_record(value.tensor);
        if (g_str_equal(text, equals + 1))
            return true;
    }
    return false;
}

static bool records(const Comparison *c, const char *flag) {
    bool is_const = g_str_equal(flag, "const");
    g_auto(GStrv) given = is_const ? g_strdupv(c->options->constants) : compile_options_record(&c->options->compile);
    int found = 0;
    for (char **line = given; *line; line++) {
        if (!is_const && !is_line_of(*line, flag))
            continue;
        if (is_const ? !records_constant(c->record, *line) : !g_strv_contains((const char *const *)c->record, *line))
            return false;
        found++;
    }
    return found > 0;
}

static const char *dashes(const char *flag) {
    return g_ascii_isupper(flag[0]) ? "-" : "--";
}

static bool refuse_flag(const Comparison *c, const char *flag, GError **error) {
    g_autoptr(GString) flags = g_string_new(NULL);
    g_string_printf(flags, "--device %s", c->device->name);
    if (c->device->target->tiled)
        g_string_append_printf(flags, " --tiles %d --chips %d", c->device->tiles, chip_count(c));
    for (char **line = c->record; line && *line; line++)
        if (is_line_of(*line, flag))
            g_string_append_printf(flags, " %s%s", dashes(flag), *line);
    return usage_error(error,
                       "%s is already compiled, with %s, and this %s%s does not repeat what it was compiled with",
                       c->session->path, flags->str, dashes(flag), flag);
}

bool library_check_repeated_flags(TesseraSession *handle, const TesseraOptions *options, GError **error) {
    const Session *session = handle->session;
    g_auto(GStrv) record = session->model ? compile_options_record(&session->options) : g_strdupv(session->record);
    Comparison c = {session, options, session->model ? &session->options.device : &session->whole->program->device,
                    record};
    for (const char *const *flag = options->compiler_flags; *flag; flag++) {
        Evidence evidence = record && records(&c, *flag) ? AGREES : find_evidence(&c, *flag);
        if (evidence == CONTRADICTS || (evidence == UNKNOWN && record))
            return refuse_flag(&c, *flag, error);
        if (evidence == UNKNOWN)
            g_ptr_array_add(handle->notes, g_strdup_printf("%s is too old to record its flags, so %s%s is not checked, "
                                                           "and has no effect",
                                                           session->path, dashes(*flag), *flag));
    }
    return true;
}
