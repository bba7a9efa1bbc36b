// The services that a plugin calls. None of them jumps or aborts: a failure is kept until the plugin returns.
#include "api/plugin/plugin.h"

#include "ir/ops/map.h"

#include <inttypes.h>

static PluginCall *own(TesseraCall *call) {
    return (PluginCall *)call;
}

G_GNUC_PRINTF(2, 3) static void call_fail(TesseraCall *call, const char *format, ...) {
    if (own(call)->error)
        return;
    va_list arguments;
    va_start(arguments, format);
    own(call)->error = g_error_new_valist(TESSERA_ERROR, ERROR_REFUSED, format, arguments);
    va_end(arguments);
}

bool plugin_call_succeeded(PluginCall *call, GError **error) {
    if (!call->error)
        return true;
    g_propagate_prefixed_error(error, g_steal_pointer(&call->error), "%s: ", call->op->name);
    return false;
}

// ---- attributes

static void begin_attribute(GString *text, const char *name) {
    g_string_append_uri_escaped(text, name, NULL, false);
    g_string_append_c(text, '=');
}

void attributes_add_ints(GString *text, const char *name, const int64_t *numbers, int64_t count) {
    begin_attribute(text, name);
    for (int64_t i = 0; i < count; i++)
        g_string_append_printf(text, "%s%" PRId64, i ? "," : "", numbers[i]);
    g_string_append_c(text, ';');
}

void attributes_add_floats(GString *text, const char *name, const double *numbers, int64_t count) {
    begin_attribute(text, name);
    char digits[G_ASCII_DTOSTR_BUF_SIZE];
    for (int64_t i = 0; i < count; i++)
        g_string_append_printf(text, "%s%s", i ? "," : "", g_ascii_dtostr(digits, sizeof digits, numbers[i]));
    g_string_append_c(text, ';');
}

void attributes_add_text(GString *text, const char *name, const char *string) {
    begin_attribute(text, name);
    g_string_append_c(text, '\'');
    g_string_append_uri_escaped(text, string, NULL, false);
    g_string_append_c(text, ';');
}

// What follows `name=` if `entry` starts with that, and otherwise NULL.
static const char *after_name(const char *entry, const char *name) {
    for (; *name; name++) {
        bool escaped = entry[0] == '%' && g_ascii_isxdigit(entry[1]) && g_ascii_isxdigit(entry[2]);
        int letter = escaped ? g_ascii_xdigit_value(entry[1]) * 16 + g_ascii_xdigit_value(entry[2]) : (guchar)*entry;
        if (letter != (guchar)*name)
            return NULL;
        entry += escaped ? 3 : 1;
    }
    return *entry == '=' ? entry + 1 : NULL;
}

static const char *find_attribute(TesseraCall *call, const char *name) {
    for (const char *entry = own(call)->attributes, *end; entry && (end = strchr(entry, ';')); entry = end + 1)
        if (after_name(entry, name))
            return after_name(entry, name);
    return NULL;
}

static int64_t attr_int(TesseraCall *call, const char *name, int64_t fallback) {
    const char *text = find_attribute(call, name);
    if (!text)
        return fallback;
    char *end;
    int64_t number = g_ascii_strtoll(text, &end, 10);
    if (end > text && *end == ';')
        return number;
    call_fail(call, "attribute '%s' must be an integer", name);
    return fallback;
}

static int attr_numbers(TesseraCall *call, const char *name, double *numbers, int capacity) {
    int count = 0;
    for (const char *text = find_attribute(call, name); text && *text && *text != ';'; text += *text == ',') {
        char *end;
        double number = g_ascii_strtod(text, &end);
        if (end == text || count >= capacity) {
            call_fail(call, "attribute '%s' must be at most %d number(s)", name, capacity);
            return 0;
        }
        numbers[count++] = number;
        text = end;
    }
    return count;
}

static double attr_float(TesseraCall *call, const char *name, double fallback) {
    double number;
    return attr_numbers(call, name, &number, 1) == 1 ? number : fallback;
}

static const char *attr_text(TesseraCall *call, const char *name, const char *fallback) {
    const char *text = find_attribute(call, name);
    if (!text)
        return fallback;
    g_autofree char *plain = *text == '\'' ? g_uri_unescape_segment(text + 1, strchr(text, ';'), NULL) : NULL;
    if (plain)
        return g_intern_string(plain);
    call_fail(call, "attribute '%s' must be a string", name);
    return fallback;
}

// ---- elements

static char *checked_element(TesseraCall *call, const TesseraView *view, const int64_t *index) {
    for (int axis = 0; axis < view->box.rank; axis++) {
        if (index[axis] < view->box.begin[axis] || index[axis] >= view->box.end[axis]) {
            call_fail(call,
                      "the codelet used index %" PRId64 " on axis %d, but its region maps give it only %" PRId64
                      ":%" PRId64,
                      index[axis], axis, view->box.begin[axis], view->box.end[axis]);
            return NULL;
        }
    }
    return tessera_element(view, index);
}

static double load(TesseraCall *call, const TesseraView *view, const int64_t *index) {
    const char *element = checked_element(call, view, index);
    return element ? element_to_double(view->type.element, element) : 0;
}

static void store(TesseraCall *call, const TesseraView *view, const int64_t *index, double number) {
    char *element = checked_element(call, view, index);
    if (element)
        element_from_double(view->type.element, element, number);
}

// ---- building gradients

typedef struct {
    PluginCall *call;
    const char *op;
    Value *const *operands;
    int count;
    double number;
    Value *result;
} Request;

static Value *build_scalar_op(Builder *b, const Request *r) {
    for (int op = 0; scalar_op_name(op); op++) {
        if (!g_str_equal(scalar_op_name(op), r->op))
            continue;
        build_require(b, r->count == scalar_op_arity(op), "%s takes %d operands, not %d", r->op, scalar_op_arity(op),
                      r->count);
        return build_map(b, op, r->operands);
    }
    return NULL;
}

static Value *build_sibling(Builder *b, const Request *r) {
    const TesseraPlugin *plugin = r->call->plugin;
    const TesseraOp *op = plugin_op(plugin, r->op, r->call->op->first_version);
    for (int i = 0; !op && i < plugin->op_count; i++)
        if (g_str_equal(plugin->ops[i].name, r->op))
            op = &plugin->ops[i];
    Value *outputs[TESSERA_OP_MAX_OPERANDS] = {0};
    if (op)
        build_custom(b, plugin, op, r->call->attributes, r->operands, r->count, outputs);
    return outputs[0];
}

static Value *build_primitive(Builder *b, const Request *r) {
    const char *cursor = r->op + strcspn(r->op, " ");
    const Primitive *primitive = primitive_named(graph_printf(b->graph, "%.*s", (int)(cursor - r->op), r->op));
    build_require(b, primitive, "'%s' is no scalar op, primitive or op of this plugin", r->op);
    void *attrs = build_alloc(b, 1, primitive->attrs_size);
    GError *error = NULL;
    if (!fields_parse(primitive->fields, attrs, &cursor, &error))
        build_throw(b, error);
    build_require(b, *cursor == '\0', "'%s' is not an attribute of %s", cursor, primitive->name);
    return build_one(b, primitive, attrs, r->count, r->operands);
}

static void build_applied(Builder *b, void *data) {
    Request *r = data;
    for (int i = 0; i < r->count; i++)
        build_require(b, r->operands[i], "operand %d of '%s' is NULL", i, r->op);
    r->result = build_sibling(b, r);
    if (!r->result)
        r->result = build_scalar_op(b, r);
    if (!r->result)
        r->result = build_primitive(b, r);
}

static void build_numbered(Builder *b, void *data) {
    Request *r = data;
    build_require(b, r->operands[0], "a number cannot take its type from NULL");
    r->result = build_number(b, r->operands[0], r->number);
}

// The guard keeps a failure from jumping through the plugin's own frames.
static TesseraValue *fulfil(Request request, void (*build)(Builder *b, void *data)) {
    PluginCall *call = request.call;
    if (!call->b)
        call_fail(&call->public, "values can be built only in `gradient`");
    if (call->error || !build_guarded(call->b, build, &request, &call->error))
        return NULL;
    return (TesseraValue *)request.result;
}

static TesseraValue *apply(TesseraCall *call, const char *op, TesseraValue *const *operands, int count) {
    Value *values[TESSERA_OP_MAX_OPERANDS];
    if (count < 1 || count > TESSERA_OP_MAX_OPERANDS) {
        call_fail(call, "'%s' cannot be applied to %d operands", op, count);
        return NULL;
    }
    for (int i = 0; i < count; i++)
        values[i] = (Value *)operands[i];
    return fulfil((Request){own(call), op, values, count}, build_applied);
}

static TesseraValue *number(TesseraCall *call, const TesseraValue *like, double value) {
    return fulfil((Request){own(call), .operands = (Value *[]){(Value *)like}, .number = value}, build_numbered);
}

const TesseraServices plugin_services = {call_fail, attr_int, attr_float, attr_text, attr_numbers,
                                         load,      store,    apply,      number};
