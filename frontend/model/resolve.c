// Turns a model's messages into resolved graphs. Each list of nodes takes two passes, one to define its outputs and
// one to look up its inputs, so the file's order does not matter. A call of a model-local function is replaced by the
// function's nodes, in a scope of their own, so that nothing later knows of functions.
#include "frontend/model/limits.h"
#include "frontend/model/model.h"
#include "frontend/model/proto.h"

#include <string.h>

#define GRADIENT_OP "ai.onnx.preview.training::Gradient"

typedef struct Scope Scope;

// An attribute, with the scope that it was written in: the one that a graph in it can see.
typedef struct {
    const Onnx__AttributeProto *proto;
    const Scope *scope;
} Argument;

// One expansion of a function, or the model itself.
typedef struct {
    GHashTable *opsets;    // domain -> version; the model's serve where a function names none
    GHashTable *arguments; // attribute name -> Argument *
    const char *prefix;    // for names
} Expansion;

struct Scope {
    const Scope *outer;
    const Expansion *expansion;
    ModelGraph *graph; // receives the nodes
    GHashTable *names; // name -> slot
    Onnx__NodeProto *const *nodes;
    size_t node_count;
};

typedef struct {
    OnnxModel *model;
    GHashTable *functions; // "domain::name", with ":overload" if it has one -> Tessera__Function *
    bool has_overloads;
    GHashTable *opsets;
    int depth, expansions, node_count;
    int64_t expanded;
    GError **error;
} Resolver;

static void *own(Resolver *r, void *memory) {
    g_ptr_array_add(r->model->memory, memory);
    return memory;
}

static const char *shared(Resolver *r, const char *text) {
    return g_string_chunk_insert_const(r->model->words, text_or_empty(text));
}

static ModelValue *value_at(Resolver *r, Slot slot) {
    return &g_array_index(r->model->values, ModelValue, slot);
}

static const char *domain_of(const char *domain) {
    return g_strcmp0(domain, "ai.onnx") == 0 ? "" : text_or_empty(domain);
}

static char *qualified_name(const char *domain, const char *name) {
    return g_strconcat(domain_of(domain), *domain_of(domain) ? "::" : "", name, NULL);
}

static GHashTable *opset_table(Onnx__OperatorSetIdProto *const *imports, size_t count) {
    GHashTable *opsets = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count; i++)
        g_hash_table_insert(opsets, (char *)domain_of(imports[i]->domain),
                            GINT_TO_POINTER(CLAMP(imports[i]->version, 0, INT_MAX)));
    return opsets;
}

// Functions that call each other twice over grow exponentially, so all work inside an expansion is counted.
static bool charge(Resolver *r, const char *name) {
    if (r->expansions > 0)
        r->expanded += 1 + (int64_t)strlen(text_or_empty(name)) / 64;
    return r->expanded <= MAX_EXPANSION ||
           fail(r->error, "its functions expand beyond the limit of %d nodes and operands", MAX_EXPANSION);
}

static const char *prefixed(Resolver *r, const Scope *scope, const char *name) {
    const char *prefix = scope->expansion->prefix;
    return prefix ? own(r, g_strdup_printf("%.200s/%s", prefix, name)) : name;
}

static bool find_in(const Scope *scope, const char *name, Slot *slot) {
    void *found;
    if (!g_hash_table_lookup_extended(scope->names, name, NULL, &found))
        return false;
    *slot = GPOINTER_TO_INT(found);
    return true;
}

static bool find(const Scope *scope, const char *name, Slot *slot) {
    *slot = NO_SLOT;
    while (scope && !find_in(scope, name, slot))
        scope = scope->outer;
    return scope || !*name;
}

static bool define(Resolver *r, const Scope *scope, const char *name, Slot *slot) {
    if (!name || !*name)
        return fail(r->error, "an input or an initializer has no name");
    *slot = (Slot)r->model->values->len;
    ModelValue value = {.name = prefixed(r, scope, name), .graph = scope->graph};
    g_array_append_val(r->model->values, value);
    return g_hash_table_insert(scope->names, (char *)name, GINT_TO_POINTER(*slot))
               ? charge(r, name)
               : fail(r->error, "the value \"%s\" is defined twice", value.name);
}

// Every import walks the nodes, so each lies beside its operands, and they share the few names of ops and attributes.
static ModelNode *new_node(Resolver *r, const char *name, const char *op_name, int inputs, int outputs) {
    ModelNode *node = own(r, g_malloc(sizeof *node + ((size_t)inputs + outputs) * sizeof(Slot)));
    *node = (ModelNode){.name = name, .op_name = shared(r, op_name), .id = r->node_count++, .output_count = outputs};
    node->input_count = node->read_count = inputs;
    node->reads = (Slot *)(node + 1);
    node->outputs = node->reads + inputs;
    return node;
}

static void add_node(Resolver *r, ModelGraph *graph, ModelNode *node, int opset) {
    node->opset = opset;
    node->op = onnx_find_op(node->op_name, opset);
    node->position = (int)graph->nodes->len;
    g_ptr_array_add(graph->nodes, node);
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] != NO_SLOT)
            value_at(r, node->outputs[i])->producer = node;
}

static bool resolve_operands(Resolver *r, const Scope *scope, const Onnx__NodeProto *proto, ModelNode *node) {
    for (int i = 0; i < node->output_count; i++)
        if (!charge(r, proto->output[i]) || !find(scope, proto->output[i], &node->outputs[i]))
            return false;
    for (int i = 0; i < node->input_count; i++) {
        if (!find(scope, proto->input[i], &node->reads[i]))
            return fail(r->error, "node \"%s\" (%s) reads \"%s\", which no input, initializer or node defines",
                        node->name, node->op_name, proto->input[i]);
        if (!charge(r, proto->input[i]))
            return false;
    }
    return true;
}

// Follows a reference to the calling node's attribute. `proto` is NULL if the call leaves it out.
static Argument argument_of(const Scope *scope, const Onnx__AttributeProto *attribute) {
    if (!*text_or_empty(attribute->ref_attr_name))
        return (Argument){attribute, scope};
    GHashTable *arguments = scope->expansion->arguments;
    const Argument *given = arguments ? g_hash_table_lookup(arguments, attribute->ref_attr_name) : NULL;
    return given ? *given : (Argument){0};
}

static ModelGraph *resolve_graph(Resolver *r, const Onnx__GraphProto *proto, const Scope *outer,
                                 const ModelNode *owner);

static bool attach_subgraph(Resolver *r, ModelNode *node, ModelAttribute *attribute, const Scope *scope) {
    const ModelGraph *graph = attribute->graph = resolve_graph(r, attribute->proto->g, scope, node);
    if (!graph)
        return false;
    Slot *reads = own(r, g_new(Slot, node->read_count + graph->captures->len));
    for (int i = 0; i < node->read_count; i++)
        reads[i] = node->reads[i];
    for (int i = 0; i < (int)graph->captures->len; i++)
        reads[node->read_count++] = slot_at(graph->captures, i);
    node->reads = reads;
    node->has_subgraph = true;
    return true;
}

static bool resolve_attributes(Resolver *r, const Scope *scope, const Onnx__NodeProto *proto, ModelNode *node) {
    if (proto->n_attribute > MAX_ATTRIBUTES)
        return fail(r->error, "node \"%s\" has %zu attributes, and the limit is %d", node->name, proto->n_attribute,
                    MAX_ATTRIBUTES);
    node->attributes = own(r, g_new(ModelAttribute, proto->n_attribute + 1)); // one more for Gradient's body
    for (size_t i = 0; i < proto->n_attribute; i++) {
        Argument argument = argument_of(scope, proto->attribute[i]);
        if (!charge(r, proto->attribute[i]->ref_attr_name) || !charge(r, proto->attribute[i]->name))
            return false;
        if (!argument.proto)
            continue;
        ModelAttribute *attribute = &node->attributes[node->attribute_count++];
        *attribute = (ModelAttribute){shared(r, proto->attribute[i]->name), argument.proto};
        if (argument.proto->g && !attach_subgraph(r, node, attribute, argument.scope))
            return false;
    }
    return true;
}

static const Onnx__AttributeProto *attribute_named(const ModelNode *node, const char *name) {
    static const Onnx__AttributeProto absent;
    for (int i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return node->attributes[i].proto;
    return &absent;
}

static Onnx__ValueInfoProto *value_named(Resolver *r, ProtobufCBinaryData name) {
    Onnx__ValueInfoProto *value = own(r, g_new0(Onnx__ValueInfoProto, 1));
    value->name = own(r, g_strndup(name.len ? (const char *)name.data : "", name.len));
    return value;
}

static bool makes_any(const Onnx__NodeProto *proto, GHashTable *names) {
    for (size_t i = 0; i < proto->n_output; i++)
        if (g_hash_table_contains(names, proto->output[i]))
            return true;
    return false;
}

// Gradient names a function within its own graph, from the values `xs` and `zs` to `y`. That becomes a subgraph,
// "body": the graph's nodes over again, with those values as inputs.
static bool attach_gradient_body(Resolver *r, const Scope *scope, ModelNode *node) {
    const Onnx__AttributeProto *xs = attribute_named(node, "xs"), *zs = attribute_named(node, "zs");
    Onnx__GraphProto *body = own(r, g_new0(Onnx__GraphProto, 1));
    g_autoptr(GHashTable) inputs = g_hash_table_new(g_str_hash, g_str_equal);
    body->n_input = xs->n_strings + zs->n_strings;
    body->input = own(r, g_new(Onnx__ValueInfoProto *, body->n_input));
    for (size_t i = 0; i < body->n_input; i++) {
        body->input[i] = value_named(r, i < xs->n_strings ? xs->strings[i] : zs->strings[i - xs->n_strings]);
        g_hash_table_add(inputs, body->input[i]->name);
    }
    body->output = own(r, g_new(Onnx__ValueInfoProto *, 1));
    body->output[body->n_output++] = value_named(r, attribute_named(node, "y")->s);
    body->node = own(r, g_new(Onnx__NodeProto *, scope->node_count));
    for (size_t i = 0; i < scope->node_count; i++)
        if (g_strcmp0(scope->nodes[i]->op_type, "Gradient") != 0 && !makes_any(scope->nodes[i], inputs))
            body->node[body->n_node++] = scope->nodes[i];
    r->expanded += (int64_t)scope->node_count;

    Onnx__AttributeProto *proto = own(r, g_new0(Onnx__AttributeProto, 1));
    proto->g = body;
    ModelAttribute *attribute = &node->attributes[node->attribute_count++];
    *attribute = (ModelAttribute){"body", proto};
    r->expansions++;
    bool attached = charge(r, NULL) && attach_subgraph(r, node, attribute, scope);
    r->expansions--;
    return attached;
}

static const Tessera__Function *function_called(Resolver *r, const Onnx__NodeProto *proto, const char *op_name) {
    if (!r->has_overloads)
        return g_hash_table_lookup(r->functions, op_name);
    Onnx__NodeProto bare = *proto;
    bare.n_attribute = 0;
    g_autoptr(GBytes) bytes = wire_pack(&bare.base, NULL);
    Tessera__Call *call = bytes ? wire_unpack(&tessera__call__descriptor, bytes, NULL) : NULL;
    const char *overload = text_or_empty(call ? call->overload : NULL);
    g_autofree char *key = g_strconcat(op_name, *overload ? ":" : "", overload, NULL);
    wire_free(call);
    return g_hash_table_lookup(r->functions, key);
}

static bool bind_arguments(Resolver *r, const Scope *caller, const Onnx__NodeProto *call,
                           const Tessera__Function *function, const Scope *scope) {
    size_t defaults = function->n_attribute_default;
    for (size_t i = 0; i < defaults + call->n_attribute; i++) {
        const Onnx__AttributeProto *given =
            i < defaults ? function->attribute_default[i] : call->attribute[i - defaults];
        Argument argument = i < defaults ? (Argument){given, scope} : argument_of(caller, given);
        if (!charge(r, given->name))
            return false;
        if (argument.proto)
            g_hash_table_insert(scope->expansion->arguments, (char *)text_or_empty(given->name),
                                g_memdup2(&argument, sizeof argument));
    }
    return true;
}

static bool bind_inputs(Resolver *r, const ModelNode *call, const Tessera__Function *function, const Scope *scope) {
    if (call->input_count > (int)function->n_input || call->output_count > (int)function->n_output)
        return fail(r->error, "node \"%s\" has %d inputs and %d outputs, and the function %s has %zu and %zu",
                    call->name, call->input_count, call->output_count, call->op_name, function->n_input,
                    function->n_output);
    for (int i = 0; i < (int)function->n_input; i++) {
        if (!charge(r, function->input[i]))
            return false;
        if (*function->input[i])
            g_hash_table_insert(scope->names, function->input[i],
                                GINT_TO_POINTER(i < call->input_count ? call->reads[i] : NO_SLOT));
    }
    return true;
}

static bool return_outputs(Resolver *r, const ModelNode *call, const Tessera__Function *function, const Scope *scope) {
    for (int i = 0; i < call->output_count; i++) {
        if (call->outputs[i] == NO_SLOT)
            continue;
        ModelNode *copy = new_node(r, call->name, "Identity", 1, 1);
        copy->outputs[0] = call->outputs[i];
        if (!find(scope, function->output[i], &copy->reads[0]))
            return fail(r->error, "the function %s does not define its output \"%s\"", call->op_name,
                        function->output[i]);
        add_node(r, scope->graph, copy, NEWEST_OPSET);
    }
    return true;
}

static bool resolve_nodes(Resolver *r, const Scope *scope);

static bool expand_call(Resolver *r, const Scope *caller, const Onnx__NodeProto *proto, const ModelNode *call,
                        const Tessera__Function *function) {
    g_autoptr(GHashTable) opsets = opset_table(function->opset_import, function->n_opset_import);
    g_autoptr(GHashTable) arguments = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    Expansion expansion = {opsets, arguments, call->name};
    Scope scope = {NULL, &expansion, caller->graph, names, function->node, function->n_node};
    r->expansions++;
    r->expanded += (int64_t)function->n_opset_import;
    bool expanded = bind_inputs(r, call, function, &scope) && bind_arguments(r, caller, proto, function, &scope) &&
                    resolve_nodes(r, &scope) && return_outputs(r, call, function, &scope);
    r->expansions--;
    return expanded;
}

static bool find_opset(Resolver *r, const Scope *scope, const char *domain, int *opset) {
    void *version;
    bool imported = g_hash_table_lookup_extended(scope->expansion->opsets, domain, NULL, &version) ||
                    g_hash_table_lookup_extended(r->opsets, domain, NULL, &version);
    *opset = imported ? GPOINTER_TO_INT(version) : 1;
    // Exporters often forget their own domains, and files from before IR version 3 had no imports.
    return imported || *domain || r->model->proto->ir_version == 1 || r->model->proto->ir_version == 2 ||
           fail(r->error, "it does not say which opset it uses: the file is incomplete");
}

static bool resolve_node(Resolver *r, const Scope *scope, size_t index) {
    const Onnx__NodeProto *proto = scope->nodes[index];
    const char *op_type = text_or_empty(proto->op_type);
    const char *name = *text_or_empty(proto->name) ? proto->name : own(r, g_strdup_printf("%s#%zu", op_type, index));
    g_autofree char *op_name = qualified_name(proto->domain, op_type);
    ModelNode *node = new_node(r, prefixed(r, scope, name), op_name, (int)proto->n_input, (int)proto->n_output);
    if (!charge(r, name) || !charge(r, node->op_name) || !resolve_operands(r, scope, proto, node))
        return false;
    const Tessera__Function *function = function_called(r, proto, node->op_name);
    if (function)
        return expand_call(r, scope, proto, node, function);
    int opset;
    if (!find_opset(r, scope, domain_of(proto->domain), &opset) || !resolve_attributes(r, scope, proto, node))
        return false;
    if (strcmp(node->op_name, GRADIENT_OP) == 0 && !attach_gradient_body(r, scope, node))
        return false;
    add_node(r, scope->graph, node, opset);
    return true;
}

static bool resolve_nodes(Resolver *r, const Scope *scope) {
    if (r->depth > MAX_GRAPH_NESTING)
        return fail(r->error,
                    "its subgraphs and function calls nest deeper than the limit of %d, or a function is "
                    "recursive",
                    MAX_GRAPH_NESTING);
    for (size_t i = 0; i < scope->node_count; i++)
        for (size_t output = 0; output < scope->nodes[i]->n_output; output++) {
            Slot slot;
            if (*scope->nodes[i]->output[output] && !define(r, scope, scope->nodes[i]->output[output], &slot))
                return false;
        }
    r->depth++;
    for (size_t i = 0; i < scope->node_count; i++)
        if (!resolve_node(r, scope, i))
            return false;
    r->depth--;
    return true;
}

static bool define_initializers(Resolver *r, const Scope *scope, const Onnx__GraphProto *proto) {
    Slot slot;
    for (size_t i = 0; i < proto->n_initializer; i++) {
        if (!define(r, scope, proto->initializer[i]->name, &slot))
            return false;
        value_at(r, slot)->initializer = proto->initializer[i];
    }
    for (size_t i = 0; i < proto->n_sparse_initializer; i++) {
        const Onnx__SparseTensorProto *sparse = proto->sparse_initializer[i];
        if (!define(r, scope, sparse->values ? sparse->values->name : NULL, &slot))
            return false;
        value_at(r, slot)->sparse_initializer = sparse;
    }
    return true;
}

// An input with an initializer may be given at run time, but only in the main graph.
static bool define_inputs(Resolver *r, const Scope *scope, const Onnx__GraphProto *proto) {
    for (size_t i = 0; i < proto->n_input; i++) {
        const char *name = text_or_empty(proto->input[i]->name);
        Slot slot;
        bool has_default =
            find_in(scope, name, &slot) && has_initializer(value_at(r, slot)) && !value_at(r, slot)->type;
        if (!(has_default ? charge(r, name) : define(r, scope, name, &slot)))
            return false;
        value_at(r, slot)->type = proto->input[i]->type;
        if (!has_default || !scope->outer)
            g_array_append_val(scope->graph->inputs, slot);
    }
    return true;
}

static bool note_types(Resolver *r, const Scope *scope, Onnx__ValueInfoProto *const *infos, size_t count) {
    for (size_t i = 0; i < count; i++) {
        Slot slot;
        if (!charge(r, infos[i]->name))
            return false;
        if (find_in(scope, text_or_empty(infos[i]->name), &slot) && !value_at(r, slot)->type &&
            !has_initializer(value_at(r, slot)))
            value_at(r, slot)->type = infos[i]->type;
    }
    return true;
}

static bool resolve_outputs(Resolver *r, const Scope *scope, const Onnx__GraphProto *proto) {
    for (size_t i = 0; i < proto->n_output; i++) {
        const char *name = text_or_empty(proto->output[i]->name);
        Slot slot;
        if (!find(scope, name, &slot) || slot == NO_SLOT)
            return fail(r->error, "the graph has an output \"%s\", which no input, initializer or node defines", name);
        g_array_append_val(scope->graph->outputs, slot);
    }
    return note_types(r, scope, proto->output, proto->n_output) &&
           note_types(r, scope, proto->value_info, proto->n_value_info);
}

// The inputs of a Loop's body that it hands back as they came, or through an Identity. Paddle and TensorFlow carry
// their weights so.
static GArray *unchanging_inputs(const Scope *scope, const Onnx__GraphProto *proto, const ModelNode *owner) {
    GArray *inputs = g_array_new(false, false, sizeof(int));
    if (!owner || strcmp(owner->op_name, "Loop") != 0 || scope->graph->inputs->len != proto->n_input)
        return inputs;
    g_autoptr(GHashTable) copies = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < proto->n_node; i++) {
        const Onnx__NodeProto *node = proto->node[i];
        if (g_strcmp0(node->op_type, "Identity") == 0 && !*text_or_empty(node->domain) && node->n_input == 1 &&
            node->n_output == 1)
            g_hash_table_insert(copies, node->output[0], node->input[0]);
    }
    for (int i = 2; i < owner->input_count && (size_t)i < proto->n_input && (size_t)i <= proto->n_output; i++) {
        const char *output = text_or_empty(proto->output[i - 1]->name), *copied = g_hash_table_lookup(copies, output);
        if (owner->reads[i] != NO_SLOT && strcmp(copied ? copied : output, proto->input[i]->name) == 0)
            g_array_append_val(inputs, i);
    }
    return inputs;
}

// The nodes read an unchanging input from outside the body, so that a weight is a constant to them, and is packed once.
static bool resolve_body(Resolver *r, const Scope *scope, const Onnx__GraphProto *proto, const ModelNode *owner) {
    g_autoptr(GArray) unchanging = unchanging_inputs(scope, proto, owner);
    const int *first = (const int *)unchanging->data, count = (int)unchanging->len;
    for (int i = 0; i < count; i++)
        g_hash_table_insert(scope->names, proto->input[first[i]]->name, GINT_TO_POINTER(owner->reads[first[i]]));
    if (!resolve_nodes(r, scope))
        return false;
    for (int i = 0; i < count; i++)
        g_hash_table_insert(scope->names, proto->input[first[i]]->name,
                            GINT_TO_POINTER(slot_at(scope->graph->inputs, first[i])));
    if (!resolve_outputs(r, scope, proto))
        return false;
    for (int i = 0; i < count; i++)
        g_array_index(scope->graph->outputs, Slot, first[i] - 1) = slot_at(scope->graph->inputs, first[i]);
    return true;
}

static ModelGraph *resolve_graph(Resolver *r, const Onnx__GraphProto *proto, const Scope *outer,
                                 const ModelNode *owner) {
    ModelGraph *graph = g_new(ModelGraph, 1);
    *graph = (ModelGraph){proto, g_ptr_array_new(), g_array_new(false, false, sizeof(Slot)),
                          g_array_new(false, false, sizeof(Slot)), g_array_new(false, false, sizeof(Slot))};
    g_ptr_array_add(r->model->graphs, graph);
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    Expansion whole_model = {.opsets = r->opsets};
    Scope scope = {outer, outer ? outer->expansion : &whole_model, graph, names, proto->node, proto->n_node};
    if (!define_initializers(r, &scope, proto) || !define_inputs(r, &scope, proto) ||
        !resolve_body(r, &scope, proto, owner) || !graph_sort_nodes(r->model, graph, r->error))
        return NULL;
    if (outer)
        subgraph_finish(r->model, graph);
    else
        r->model->names = g_steal_pointer(&names);
    return graph;
}

bool model_resolve(OnnxModel *model, GError **error) {
    g_autoptr(GHashTable) functions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) opsets = opset_table(model->proto->opset_import, model->proto->n_opset_import);
    Resolver r = {.model = model, .functions = functions, .opsets = opsets, .error = error};
    for (size_t i = 0; i < model->proto->n_functions; i++) {
        Tessera__Function *function = model->proto->functions[i];
        g_autofree char *name = qualified_name(function->domain, text_or_empty(function->name));
        bool overloaded = *text_or_empty(function->overload);
        r.has_overloads |= overloaded;
        if (!g_hash_table_insert(functions, g_strconcat(name, overloaded ? ":" : "", function->overload, NULL),
                                 function))
            return fail(error, "the function %s is defined twice", name);
    }
    model->graph = resolve_graph(&r, model->proto->graph, NULL, NULL);
    // The values of expanded functions go by the names that dumps show.
    for (Slot slot = 0; model->graph && slot < (Slot)model->values->len; slot++)
        if (value_at(&r, slot)->graph == model->graph && !g_hash_table_contains(model->names, value_at(&r, slot)->name))
            g_hash_table_insert(model->names, (char *)value_at(&r, slot)->name, GINT_TO_POINTER(slot));
    return model->graph != NULL;
}
