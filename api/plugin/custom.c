// Each hook of the custom primitive finds the plugin's op, has it infer the whole problem's types, and passes the
// question on. A plugin sees regions in the whole tensors' coordinates, so a localized op remembers the whole shapes,
// and inference checks that its operands are just the boxes that the plugin's own region map asks for.
#include "api/plugin/plugin.h"

#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/walk.h"

G_STATIC_ASSERT((int)TESSERA_OP_MAX_RANK == MAX_RANK && (int)TESSERA_OP_MAX_INPLACE == MAX_INPLACE_VARIANTS);
G_STATIC_ASSERT(sizeof(TesseraOpType) == sizeof(Type) && sizeof(TesseraBox) == sizeof(Box));

// The public types and the IR's have the same members.
#define CONVERTER(name, To, From)      \
    static To name(const From *from) { \
        To to;                         \
        memcpy(&to, from, sizeof to);  \
        return to;                     \
    }
CONVERTER(own_type, Type, TesseraOpType)
CONVERTER(public_type, TesseraOpType, Type)
CONVERTER(own_box, Box, TesseraBox)
CONVERTER(public_box, TesseraBox, Box)

const TesseraOp *plugin_op(const TesseraPlugin *plugin, const char *name, int64_t first_version) {
    for (int i = 0; i < plugin->op_count; i++)
        if (plugin->ops[i].first_version == first_version && g_str_equal(plugin->ops[i].name, name))
            return &plugin->ops[i];
    return NULL;
}

static bool find_op(const Op *op, PluginCall *call, GError **error) {
    const CustomAttrs *custom = op->attrs;
    if (!custom->op || !custom->plugin || !custom->version)
        return fail(error, "a custom op must name its op, plugin and version");
    const TesseraPlugin *plugin = plugin_find(custom->plugin, custom->version, error);
    if (!plugin)
        return false;
    const TesseraOp *found = plugin_op(plugin, custom->op, custom->since);
    if (!found)
        return fail(error, "plugin '%s' has no op %s: it must have changed since the model was compiled", plugin->name,
                    custom->op);
    *call = (PluginCall){{&plugin_services, op->input_count}, plugin, found, custom->attributes};
    if (op->input_count < found->input_count || op->input_count > found->input_count + found->optional_inputs)
        return fail(error, "%s takes %d inputs%s, not %d", found->name, found->input_count,
                    found->optional_inputs ? " and some optional ones" : "", op->input_count);
    return op->output_count == found->output_count ||
           fail(error, "%s gives %d outputs, not %d", found->name, found->output_count, op->output_count);
}

// Reads the next "[2,3]" into a type's dimensions.
static bool parse_shape(const char **cursor, Type *type, GError **error) {
    *type = (Type){type->dtype};
    char *text = (char *)*cursor;
    while (*text == (type->rank ? ',' : '[') && type->rank < MAX_RANK && g_ascii_isdigit(text[1]))
        type->dims[type->rank++] = g_ascii_strtoll(text + 1, &text, 10);
    text += type->rank == 0 && *text == '[';
    if (*text != ']')
        return fail(error, "a custom op's shapes are malformed");
    *cursor = text + 1;
    return type_check(type, error);
}

// Prepares a call with the whole problem's types.
static bool begin_call(const Op *op, const Type *inputs, PluginCall *call, GError **error) {
    if (!find_op(op, call, error))
        return false;
    const char *shapes = ((const CustomAttrs *)op->attrs)->shapes;
    for (int i = 0; i < op->input_count; i++) {
        Type whole = inputs[i];
        if (shapes && !parse_shape(&shapes, &whole, error))
            return false;
        call->public.inputs[i] = public_type(&whole);
    }
    call->op->infer(&call->public);
    for (int i = 0; !call->error && i < op->output_count; i++) {
        Type output = own_type(&call->public.outputs[i]);
        type_check(&output, &call->error);
    }
    return plugin_call_succeeded(call, error);
}

// A node has been through inference, so this cannot fail.
static void begin_node_call(const Node *node, PluginCall *call) {
    Type inputs[TESSERA_OP_MAX_OPERANDS];
    for (int i = 0; i < node->op.input_count; i++)
        inputs[i] = node->inputs[i]->type;
    if (!begin_call(&node->op, inputs, call, NULL))
        g_error("a plugin's inference has changed its answer");
}

// ---- regions

static Box whole_of(const TesseraOpType *type) {
    Type own = own_type(type);
    return box_whole(&own);
}

static bool splits(const PluginCall *call) {
    Box first = whole_of(&call->public.outputs[0]);
    for (int i = 1; i < call->op->output_count; i++) {
        Box other = whole_of(&call->public.outputs[i]);
        if (!box_equal(&first, &other))
            return false;
    }
    return call->op->reads != NULL;
}

// Asks one of the plugin's region maps. An answer that makes no sense counts as the whole tensor.
static Box mapped_region(PluginCall *call, TesseraBox (*map)(TesseraCall *, int, const TesseraBox *), int input,
                         const Box *region, Box whole) {
    TesseraBox question = public_box(region), answer = map(&call->public, input, &question);
    Box box = own_box(&answer);
    bool valid = !call->error && box.rank == whole.rank;
    g_clear_error(&call->error);
    return valid ? box_across(whole, &box, NO_DIMS) : whole;
}

static Box output_part(const CustomAttrs *custom, const PluginCall *call, int output) {
    Box box = whole_of(&call->public.outputs[output]);
    for (int axis = 0; custom->shapes && axis < box.rank; axis++)
        box_narrow(&box, axis, (Span){custom->begin.at[axis], custom->end.at[axis]});
    return box;
}

static Box input_part(const CustomAttrs *custom, PluginCall *call, int input) {
    Box whole = whole_of(&call->public.inputs[input]), region = output_part(custom, call, 0);
    return custom->shapes ? mapped_region(call, call->op->reads, input, &region, whole) : whole;
}

static bool node_splits(const Node *node, PluginCall *call) {
    begin_node_call(node, call);
    return splits(call) && !((const CustomAttrs *)node->op.attrs)->shapes;
}

static Box custom_reads(const Node *node, int input, const Box *output) {
    PluginCall call;
    Box whole = whole_input(node, input), everything = whole_output(node);
    if (!node_splits(node, &call) || box_equal(output, &everything))
        return whole;
    return mapped_region(&call, call.op->reads, input, output, whole);
}

static Box custom_affects(const Node *node, int input, const Box *region) {
    PluginCall call;
    if (!node_splits(node, &call) || !call.op->affects)
        return whole_output(node);
    return mapped_region(&call, call.op->affects, input, region, whole_output(node));
}

static Dims custom_grain(const Node *node) {
    PluginCall call;
    return grain_keeping(node, node_splits(node, &call) ? NO_DIMS : dims_iota(rank_of(&node->outputs[0])));
}

static void custom_localize(const Node *node, const Box *output, void *attrs) {
    Box everything = whole_output(node);
    if (box_equal(output, &everything))
        return;
    CustomAttrs *custom = attrs;
    g_autoptr(GString) shapes = g_string_new(NULL);
    for (int i = 0; i < node->op.input_count; i++)
        g_string_append(shapes, dims_text(dims_of(node->inputs[i])).text);
    custom->shapes = g_intern_string(shapes->str);
    custom->begin.count = custom->end.count = output->rank;
    memcpy(custom->begin.at, output->begin, output->rank * sizeof(int64_t));
    memcpy(custom->end.at, output->end, output->rank * sizeof(int64_t));
}

// ---- inference and evaluation

static bool custom_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const CustomAttrs *custom = op->attrs;
    PluginCall call;
    if (!begin_call(op, inputs, &call, error))
        return false;
    int rank = call.public.outputs[0].rank;
    if (custom->shapes && (!splits(&call) || custom->begin.count != rank || custom->end.count != rank))
        return fail(error, "%s cannot compute the region from %s to %s", custom->op, dims_text(custom->begin).text,
                    dims_text(custom->end).text);
    for (int i = 0; i < op->input_count; i++) {
        Box part = input_part(custom, &call, i);
        if (!expect_type(&inputs[i], inputs[i].dtype, box_dims(&part), "an input's region", error))
            return false;
    }
    for (int i = 0; i < op->output_count; i++) {
        Box part = output_part(custom, &call, i);
        outputs[i] = type_make(call.public.outputs[i].element, box_dims(&part));
    }
    return true;
}

static TesseraView public_view(const View *view, const TesseraOpType *whole, Box part) {
    TesseraView public = {*whole, public_box(&part), view->data};
    Dims steps = view_steps(view);
    memcpy(public.steps, steps.at, steps.count * sizeof(int64_t));
    return public;
}

static bool custom_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    Type types[TESSERA_OP_MAX_OPERANDS];
    for (int i = 0; i < op->input_count; i++)
        types[i] = inputs[i].type;
    PluginCall call;
    if (!begin_call(op, types, &call, error))
        return false;
    TesseraView from[TESSERA_OP_MAX_OPERANDS], to[TESSERA_OP_MAX_OPERANDS];
    for (int i = 0; i < op->input_count; i++)
        from[i] = public_view(&inputs[i], &call.public.inputs[i], input_part(op->attrs, &call, i));
    for (int i = 0; i < op->output_count; i++)
        to[i] = public_view(&outputs[i], &call.public.outputs[i], output_part(op->attrs, &call, i));
    call.op->compute(&call.public, from, to);
    return plugin_call_succeeded(&call, error);
}

static Value *custom_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    PluginCall call;
    begin_node_call(node, &call);
    build_require(b, call.op->gradient, "%s, from plugin '%s', has no gradient", call.op->name, call.plugin->name);
    TesseraBackward values = {0};
    for (int i = 0; i < node->op.input_count; i++)
        values.inputs[i] = (TesseraValue *)node->inputs[i];
    for (int i = 0; i < node->op.output_count; i++) {
        Value *y = &node->outputs[i];
        values.outputs[i] = (TesseraValue *)y;
        values.output_grads[i] =
            (TesseraValue *)(output_grads[i] ? output_grads[i] : build_zeros(b, dtype_of(y), dims_of(y)));
    }
    call.b = b;
    Value *gradient = (Value *)call.op->gradient(&call.public, &values, input);
    GError *error = NULL;
    if (!plugin_call_succeeded(&call, &error))
        build_throw(b, error);
    if (!gradient)
        return NULL;
    Dims dims = dims_of(node->inputs[input]);
    return build_sum_to(b, build_broadcast(b, gradient, broadcast_dims(b, dims_of(gradient), dims)), dims);
}

static int custom_inplace(const Node *node, InplaceVariant *variants) {
    PluginCall call;
    begin_node_call(node, &call);
    int count = 0;
    for (const TesseraInplace *v = call.op->inplace; v < call.op->inplace + TESSERA_OP_MAX_INPLACE && v->name; v++)
        if (v->input < node->op.input_count &&
            type_equal(&node->inputs[v->input]->type, &node->outputs[v->output].type))
            variants[count++] = (InplaceVariant){v->name, v->input, v->output, v->priority};
    return count;
}

static int64_t custom_cycles(const Op *op, const Type *inputs) {
    PluginCall call;
    if (!begin_call(op, inputs, &call, NULL) || !call.op->cycles)
        return -1;
    Box part = output_part(op->attrs, &call, 0);
    TesseraBox region = public_box(&part);
    int64_t cycles = call.op->cycles(&call.public, &region);
    return plugin_call_succeeded(&call, NULL) ? cycles : -1;
}

const Primitive custom_primitive = {
    .name = "custom",
    .attrs_size = sizeof(CustomAttrs),
    .fields = (const Field[]){FIELD(CustomAttrs, op, TEXT),
                              FIELD(CustomAttrs, since, INT),
                              FIELD(CustomAttrs, plugin, TEXT),
                              FIELD(CustomAttrs, version, TEXT),
                              FIELD(CustomAttrs, attributes, TEXT),
                              FIELD(CustomAttrs, shapes, TEXT),
                              FIELD(CustomAttrs, begin, DIMS),
                              FIELD(CustomAttrs, end, DIMS),
                              {0}},
    .min_inputs = 0,
    .max_inputs = -1,
    .several_outputs = true,
    .infer = custom_infer,
    .evaluate = custom_evaluate,
    .gradient = custom_gradient,
    .reads = custom_reads,
    .affects = custom_affects,
    .localize = custom_localize,
    .grain = custom_grain,
    .inplace = custom_inplace,
    .cycles = custom_cycles,
};

__attribute__((constructor)) static void register_custom(void) {
    primitive_register(&custom_primitive);
}

void build_custom(Builder *b, const TesseraPlugin *plugin, const TesseraOp *op, const char *attributes,
                  Value *const *inputs, int input_count, Value **outputs) {
    CustomAttrs custom = {g_intern_string(op->name), op->first_version, g_intern_string(plugin->name),
                          g_intern_string(plugin->version), attributes};
    build_op(b, &(Op){&custom_primitive, &custom, input_count, op->output_count}, inputs, outputs);
    build_named(outputs[0], custom.op);
}
