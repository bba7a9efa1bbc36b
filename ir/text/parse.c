// Reads the text form by recursive descent, calling the builder with folding and merging off.
#include "ir/ops.h"
#include "ir/ops/control.h"
#include "ir/tensor/tensor.h"
#include "ir/text/scanner.h"
#include "ir/text/text.h"

#include <string.h>

// Bounds the elements that one text can have generated, so that a short text cannot take long.
enum { MAX_GENERATED_ELEMENTS = 1 << 26 };

typedef struct {
    const char *key;  // the same for every spelling of one label
    const char *name; // NULL for a numbered value
    Type type;        // DT_NONE where it is left out
    Dims order;
} Result;

struct AsModel {
    GHashTable *constants;
    const char *first_elided; // in the text
    int elided_count;
};

typedef struct {
    Scanner s;
    Builder *b;
    GHashTable *values;  // key -> Value *
    GHashTable *inputs;  // Value * -> index + 1
    GArray *results;     // Result, of the current line
    GPtrArray *operands; // Value *, likewise
    int64_t generated;
    int depth;             // of bodies
    struct AsModel *model; // or NULL
} Parser;

static Result parse_label(Parser *p) {
    scan_expect(&p->s, "%");
    if (g_ascii_isdigit(scan_peek(&p->s)))
        return (Result){.key = graph_printf(p->b->graph, "%%%" G_GINT64_FORMAT, scan_integer(&p->s))};
    const char *name = scan_name(&p->s);
    int64_t use = scan_accept(&p->s, "~") ? scan_integer(&p->s) : 1;
    GString *key = g_string_new("%");
    append_name(key, name);
    if (use != 1)
        g_string_append_printf(key, "~%" G_GINT64_FORMAT, use);
    return (Result){.key = graph_own(p->b->graph, g_string_free(key, false), g_free), .name = name};
}

static Value *parse_value(Parser *p) {
    Result label = parse_label(p);
    Value *value = g_hash_table_lookup(p->values, label.key);
    build_require(p->b, value, "%s is not defined", label.key);
    return value;
}

static void parse_results(Parser *p) {
    g_array_set_size(p->results, 0);
    do {
        Result result = parse_label(p);
        if (scan_accept(&p->s, ":"))
            result.type = scan_type(&p->s);
        if (scan_accept(&p->s, "order"))
            result.order = scan_dims(&p->s);
        g_array_append_val(p->results, result);
    } while (scan_accept(&p->s, ","));
}

static void define_results(Parser *p, Node *node) {
    for (int i = 0; i < node->op.output_count; i++) {
        const Result *result = &g_array_index(p->results, Result, i);
        Value *value = &node->outputs[i];
        build_require(p->b, result->type.dtype == DT_NONE || type_equal(&result->type, &value->type),
                      "%s is %s, not %s", result->key, type_text(&value->type).text, type_text(&result->type).text);
        build_require(p->b, g_hash_table_insert(p->values, (char *)result->key, value), "%s is defined twice",
                      result->key);
        value->name = result->name;
        value->order = result->order;
    }
}

static const Result *leaf_result(Parser *p) {
    const Result *result = &g_array_index(p->results, Result, 0);
    build_require(p->b, p->results->len == 1 && result->type.dtype != DT_NONE,
                  "an input or a constant is one value, with its type");
    return result;
}

static void spend_elements(Parser *p, const Type *type) {
    p->generated += type_count(type);
    build_require(p->b, p->generated <= MAX_GENERATED_ELEMENTS, "the text's constants have over %d elements",
                  MAX_GENERATED_ELEMENTS);
}

static Tensor *parse_random(Parser *p, const Type *type) {
    spend_elements(p, type);
    scan_expect(&p->s, "(");
    uint32_t seed = (uint32_t)scan_integer(&p->s);
    GError *error = NULL;
    Tensor *tensor;
    if (scan_accept(&p->s, ",")) {
        double low = scan_float(&p->s);
        scan_expect(&p->s, ",");
        tensor = tensor_random(type, seed, low, scan_float(&p->s), &error);
    } else {
        tensor = tensor_random_small(type, seed, &error);
    }
    if (!tensor)
        build_throw(p->b, error);
    graph_own(p->b->graph, tensor, (GDestroyNotify)tensor_unref);
    scan_expect(&p->s, ")");
    return tensor;
}

// A list gives every element, and a lone element fills the tensor.
static Tensor *parse_elements(Parser *p, const Type *type) {
    spend_elements(p, type);
    Tensor *tensor = build_tensor(p->b, type->dtype, type_dims(type));
    bool listed = scan_accept(&p->s, "[");
    Scalar element = listed ? (Scalar){0} : scan_element(&p->s, type->dtype);
    for (int64_t i = 0, count = type_count(type); i < count; i++) {
        if (listed && i > 0)
            scan_expect(&p->s, ",");
        if (listed)
            element = scan_element(&p->s, type->dtype);
        scalar_store(type->dtype, (char *)tensor->data + i * dtype_size(type->dtype), element);
    }
    if (listed)
        scan_expect(&p->s, "]");
    return tensor;
}

// In a model, floats that were left out differ in their first element, or the passes would merge them.
static Tensor *elided_tensor(Parser *p, const Type *type) {
    Tensor *tensor = build_tensor(p->b, type->dtype, type_dims(type));
    if (!p->model || type_count(type) == 0)
        return tensor;
    if (p->model->elided_count++ == 0)
        p->model->first_elided = p->s.at;
    if (dtype_kind(type->dtype) == KIND_FLOAT)
        tensor_set_double(tensor, 0, p->model->elided_count);
    return tensor;
}

static Node *parse_constant(Parser *p) {
    const Type *type = &leaf_result(p)->type;
    Tensor *tensor;
    if (scan_accept(&p->s, "elided"))
        tensor = elided_tensor(p, type);
    else
        tensor = scan_accept(&p->s, "random") ? parse_random(p, type) : parse_elements(p, type);
    return build_constant(p->b, tensor)->node;
}

static Node *parse_input(Parser *p) {
    const Result *result = leaf_result(p);
    bool may_be_given = p->model && p->model->constants && p->depth == 0 && result->name;
    Tensor *given = may_be_given ? g_hash_table_lookup(p->model->constants, result->name) : NULL;
    if (given) {
        build_require(p->b, type_equal(&given->type, &result->type), "%s is %s, and is given as %s", result->key,
                      type_text(&result->type).text, type_text(&given->type).text);
        return build_constant(p->b, given)->node;
    }
    Value *value = build_input(p->b, result->name ? result->name : "", &result->type);
    g_hash_table_insert(p->inputs, value, GUINT_TO_POINTER(p->b->graph->inputs->len));
    return value->node;
}

// The element type of the last operand that is a value. Numbers among the operands take it.
static DType peek_operand_dtype(Parser *p) {
    const char *start = p->s.at;
    DType dtype = DT_NONE;
    do {
        if (scan_peek(&p->s) == '%')
            dtype = dtype_of(parse_value(p));
        else
            scan_float(&p->s);
    } while (scan_accept(&p->s, ","));
    p->s.at = start;
    build_require(p->b, dtype != DT_NONE, "one operand at least must be a value");
    return dtype;
}

static void parse_operands(Parser *p) {
    g_ptr_array_set_size(p->operands, 0);
    scan_expect(&p->s, "(");
    if (scan_accept(&p->s, ")"))
        return;
    DType dtype = peek_operand_dtype(p);
    do {
        bool is_value = scan_peek(&p->s) == '%';
        g_ptr_array_add(p->operands,
                        is_value ? parse_value(p) : build_exact_scalar(p->b, dtype, scan_element(&p->s, dtype)));
    } while (scan_accept(&p->s, ","));
    scan_expect(&p->s, ")");
}

static void broadcast_operands(Parser *p) {
    Value **operands = (Value **)p->operands->pdata;
    Dims dims = NO_DIMS;
    for (guint i = 0; i < p->operands->len; i++)
        dims = broadcast_dims(p->b, dims, dims_of(operands[i]));
    for (guint i = 0; i < p->operands->len; i++)
        operands[i] = build_broadcast(p->b, operands[i], dims);
}

static ScalarOp parse_scalar_op(Parser *p, const char *name) {
    for (int op = 0; scalar_op_name(op); op++)
        if (g_str_equal(scalar_op_name(op), name))
            return op;
    build_fail(p->b, "there is no operation %s", name);
}

static Node *build_parsed(Parser *p, const Primitive *primitive, const void *attrs) {
    Op op = {primitive, attrs, (int)p->operands->len, (int)p->results->len};
    Value **outputs = build_alloc(p->b, op.output_count, sizeof(Value *));
    build_op(p->b, &op, (Value **)p->operands->pdata, outputs);
    return outputs[0]->node;
}

static Node *parse_operation(Parser *p) {
    const char *name = scan_word(&p->s);
    const Primitive *named = primitive_named(name), *primitive = named ? named : &map_primitive;
    void *attrs = build_alloc(p->b, 1, primitive->attrs_size);
    if (!named)
        ((MapAttrs *)attrs)->op = parse_scalar_op(p, name);
    parse_operands(p);
    if (!named)
        broadcast_operands(p);
    const Field *fields = named ? primitive->fields : map_fields;
    GError *error = NULL;
    if (fields && !fields_parse(fields, attrs, &p->s.at, &error))
        build_throw(p->b, error);
    return build_parsed(p, primitive, attrs);
}

static Graph *parse_graph(Parser *outer, GError **error);

static Graph *parse_body(Parser *p) {
    build_require(p->b, p->depth < MAX_CONTROL_DEPTH, "bodies nest more than %d deep", MAX_CONTROL_DEPTH);
    scan_expect(&p->s, "{");
    GError *error = NULL;
    Graph *body = parse_graph(p, &error);
    if (!body)
        build_throw(p->b, error);
    graph_own(p->b->graph, body, (GDestroyNotify)graph_free);
    scan_expect(&p->s, "}");
    return body;
}

static Node *parse_control(Parser *p, const Primitive *primitive) {
    parse_operands(p);
    ControlAttrs attrs = control_attrs(NULL, NULL);
    GError *error = NULL;
    if (primitive == &counted_loop_primitive && !fields_parse(counted_loop_fields, &attrs, &p->s.at, &error))
        build_throw(p->b, error);
    attrs.bodies[0] = parse_body(p);
    if (primitive == &if_primitive) {
        scan_expect(&p->s, "else");
        attrs.bodies[attrs.body_count++] = parse_body(p);
    }
    return build_parsed(p, primitive, &attrs);
}

static Value *parse_whole_region(Parser *p) {
    Value *value = parse_value(p);
    Box box = scan_box(&p->s), whole = box_whole(&value->type);
    build_require(p->b, box.rank == whole.rank && box_equal(&box, &whole), "a variant covers all of its operand, %s",
                  box_text(&whole).text);
    return value;
}

static void parse_inplace(Parser *p, Node *node) {
    const char *name = scan_name(&p->s);
    scan_expect(&p->s, "modifies");
    Value *target = parse_whole_region(p);
    scan_expect(&p->s, "aliases");
    build_require(p->b, parse_whole_region(p) == target, "a variant aliases the operand that it modifies");
    InplaceVariant variants[MAX_INPLACE_VARIANTS];
    int count = node->op.primitive->inplace ? node->op.primitive->inplace(node, variants) : 0;
    while (count-- > 0)
        if (g_str_equal(variants[count].name, name) && node->inputs[variants[count].input] == target)
            node->inplace = variants[count];
    build_require(p->b, node->inplace.name, "%s has no such in-place variant for that operand", node_operation(node));
}

static void parse_after(Parser *p, Node *node) {
    g_ptr_array_set_size(p->operands, 0);
    do
        g_ptr_array_add(p->operands, parse_value(p));
    while (scan_accept(&p->s, ","));
    node->after_count = (int)p->operands->len;
    node->after = build_alloc(p->b, node->after_count, sizeof(Node *));
    for (int i = 0; i < node->after_count; i++)
        node->after[i] = ((Value *)p->operands->pdata[i])->node;
}

static void parse_node(Parser *p) {
    parse_results(p);
    scan_expect(&p->s, "=");
    Node *node = scan_accept(&p->s, "input")          ? parse_input(p)
                 : scan_accept(&p->s, "constant")     ? parse_constant(p)
                 : scan_accept(&p->s, "if")           ? parse_control(p, &if_primitive)
                 : scan_accept(&p->s, "loop")         ? parse_control(p, &loop_primitive)
                 : scan_accept(&p->s, "counted_loop") ? parse_control(p, &counted_loop_primitive)
                                                      : parse_operation(p);
    node->display = scan_accept(&p->s, "as") ? g_intern_string(scan_name(&p->s)) : NULL;
    node->origin = scan_accept(&p->s, "from") ? scan_name(&p->s) : NULL;
    if (scan_accept(&p->s, "inplace"))
        parse_inplace(p, node);
    if (scan_accept(&p->s, "after"))
        parse_after(p, node);
    node->note = scan_accept(&p->s, "note") ? scan_name(&p->s) : NULL;
    define_results(p, node);
}

static void parse_output(Parser *p) {
    Graph *graph = p->b->graph;
    Value *value = parse_value(p);
    const char *name = scan_accept(&p->s, "as") ? scan_name(&p->s) : value->name;
    graph_add_output(graph, name ? name : graph_printf(graph, "output%u", graph->outputs->len), value);
    if (scan_accept(&p->s, "updates")) {
        int input = GPOINTER_TO_INT(g_hash_table_lookup(p->inputs, parse_value(p))) - 1;
        build_require(p->b, input >= 0, "an output can update only an input");
        graph_output(graph, (int)graph->outputs->len - 1)->updates = input;
    }
}

static void parse_lines(G_GNUC_UNUSED Builder *b, void *data) {
    Parser *p = data;
    while (scan_peek(&p->s) != (p->depth ? '}' : '\0')) {
        if (scan_accept(&p->s, "output"))
            parse_output(p);
        else
            parse_node(p);
    }
}

// Reads a graph with labels of its own, from where `outer` stands, and moves `outer` on.
static Graph *parse_graph(Parser *outer, GError **error) {
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    b->folds = b->merges = false;
    g_autoptr(GHashTable) values = g_hash_table_new(g_str_hash, g_str_equal), inputs = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) results = g_array_new(false, false, sizeof(Result));
    g_autoptr(GPtrArray) operands = g_ptr_array_new();
    Parser parser = {{b, outer->s.at}, b,           values, inputs, results, operands, outer->generated,
                     outer->depth + 1, outer->model};
    bool parsed = build_guarded(b, parse_lines, &parser, error);
    outer->s.at = parser.s.at;
    outer->generated = parser.generated;
    graph_count_readers(graph);
    return parsed ? g_steal_pointer(&graph) : NULL;
}

// The scanner may have skipped the space after the token that is at fault.
static int line_number(const char *text, const char *at) {
    while (at > text && g_ascii_isspace(at[-1]))
        at--;
    int line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

static Graph *parse_text(const char *text, struct AsModel *model, GError **error) {
    Parser start = {.s.at = text, .depth = -1, .model = model};
    Graph *graph = parse_graph(&start, error);
    if (!graph)
        g_prefix_error(error, "line %d: ", line_number(text, start.s.at));
    return graph;
}

Graph *graph_parse(const char *text, GError **error) {
    return parse_text(text, NULL, error);
}

Graph *graph_parse_model(const char *text, GHashTable *constants, int *elided_line, GError **error) {
    struct AsModel model = {.constants = constants};
    Graph *graph = parse_text(text, &model, error);
    *elided_line = model.first_elided ? line_number(text, model.first_elided) : 0;
    return graph;
}

bool graph_text_recognise(GBytes *file) {
    size_t size, at = 0;
    const char *bytes = g_bytes_get_data(file, &size);
    for (bool in_comment = false; at < size && (in_comment || bytes[at] == '#' || g_ascii_isspace(bytes[at])); at++)
        in_comment = bytes[at] == '#' || (in_comment && bytes[at] != '\n');
    return at < size && bytes[at] == '%' && !memchr(bytes, 0, size);
}
