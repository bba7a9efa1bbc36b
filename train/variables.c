// An ONNX file does not say which initializers are weights, so their uses have to tell. One sweep, from the outputs
// back, finds those that some op reads as a setting or a statistic. The other floating ones are weights, apart from
// masks and from lone numbers outside any layer.
#include "train/setup.h"

#include "ir/support/error.h"
#include "train/linear_layers.h"

static bool is_bias(const OnnxModel *model, const ModelNode *node, int input) {
    if (IS_OP(node, "com.acme::Cube")) // a plugin's op has no row of its own to say so
        return input == 1;
    return IS_OP(node, "Add") && node->input_count == 2 && node->reads[!input] != NO_SLOT &&
           IS_OP(model_value(model, node->reads[!input])->producer, "MatMul", "Gemm", "Conv", "ConvTranspose");
}

// `result` is how the node's outputs are used. Contents that the compiler needs depend on all that they come from.
static InputUse use_of_input(const OnnxModel *model, const ModelNode *node, int input, InputUse result) {
    InputUse stated = node->op ? onnx_input_use(node->op, input) : USE_ANY;
    if (result == USE_CONTENTS && !IS_OP(node, "Shape", "Size"))
        return USE_CONTENTS;
    if (input == 0 && IS_OP(node, "Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "Transpose",
                            "ai.graphcore::Reshape"))
        return result;
    if (input == 0 && result == USE_SETTING && IS_OP(node, "Slice", "Gather", "Expand", "Tile", "Flatten", "Split"))
        return USE_SETTING;
    return stated == USE_ANY && is_bias(model, node, input) ? USE_LAYER : stated;
}

typedef struct {
    InputUse kind;
    int readers;
    bool aliased; // an Identity node gives it a second name
} Uses;

// An argument of a call is used as its callee uses it.
static InputUse use_in_callee(const ModelNode *node, int input, const Uses *uses) {
    for (int i = 0; IS_OP(node, "ai.graphcore::Call") && i < node->attribute_count; i++) {
        const ModelGraph *callee = node->attributes[i].graph;
        if (callee && input < (int)callee->inputs->len)
            return uses[slot_at(callee->inputs, input)].kind;
    }
    return USE_ANY;
}

static void note_uses(const OnnxModel *model, const ModelNode *node, Uses *uses) {
    InputUse result = USE_ANY;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] != NO_SLOT)
            result = MAX(result, uses[node->outputs[i]].kind);
    for (int i = 0; i < node->input_count; i++) {
        if (node->reads[i] == NO_SLOT)
            continue;
        Uses *use = &uses[node->reads[i]];
        InputUse kind = use_of_input(model, node, i, result);
        InputUse inner = use_in_callee(node, i, uses);
        use->kind = MAX(use->kind, MAX(kind, inner));
        use->readers++;
        use->aliased |= IS_OP(node, "Identity");
    }
}

// By slot.
static Uses *find_uses(const OnnxModel *model) {
    Uses *uses = g_new0(Uses, model->values->len + 1);
    for (guint i = model->graphs->len; i-- > 0;) {
        const ModelGraph *graph = model->graphs->pdata[i];
        for (int position = (int)graph->nodes->len - 1; position >= 0; position--)
            note_uses(model, model_node(graph, position), uses);
    }
    return uses;
}

// An attention mask is added to scores, and holds nothing but zeros and one hugely negative number.
static bool is_mask(const Tensor *tensor) {
    bool masks = false;
    for (int64_t i = 0, count = type_count(&tensor->type); i < count; i++) {
        double number = tensor_double(tensor, i);
        if (number != 0 && !(number <= -1e4))
            return false;
        masks |= number != 0;
    }
    return masks;
}

static bool looks_like_weight(OnnxModel *model, Slot slot, InputUse kind) {
    const Onnx__TensorProto *proto = model_value(model, slot)->initializer;
    bool is_lone_number = true;
    for (size_t axis = 0; axis < proto->n_dims; axis++)
        is_lone_number &= proto->dims[axis] == 1;
    if (kind != USE_ANY || is_lone_number)
        return kind == USE_LAYER;
    const Tensor *tensor = model_initializer(model, slot, NULL);
    return !tensor || !is_mask(tensor);
}

// `names` ends with NULL.
static bool check_patterns(const char *flag, char **patterns, const char *const *names, GError **error) {
    for (; patterns && *patterns; patterns++) {
        const char *const *name = names;
        while (*name && !g_pattern_match_simple(*patterns, *name))
            name++;
        if (!*name)
            return fail(error, "%s '%s' matches no floating-point initializer%s", flag, *patterns,
                        did_you_mean(*patterns, names));
    }
    return true;
}

static void note_group(GPtrArray *notes, const GPtrArray *names, const char *what) {
    if (names->len > 0)
        g_ptr_array_add(notes, g_strdup_printf("%u of the initializers, such as '%s', %s", names->len,
                                               (const char *)names->pdata[0], what));
}

static bool choose_weights(Variables *variables, OnnxModel *model, const Uses *uses, char **train, char **freeze,
                           const Adaptation *adaptation, GPtrArray *notes, GError **error) {
    g_autoptr(GPtrArray) all = g_ptr_array_new(), guessed = g_ptr_array_new(), shared = g_ptr_array_new();
    g_autoptr(GStrvBuilder) weights = g_strv_builder_new();
    for (Slot slot = 0; slot < (Slot)model->values->len; slot++) {
        const ModelValue *value = model_value(model, slot);
        if (!is_floating_initializer(model, value))
            continue;
        g_ptr_array_add(all, (char *)value->name);
        bool is_new =
            adaptation->new_weights && g_strv_contains((const char *const *)adaptation->new_weights, value->name);
        if (!is_new && (adaptation->lora || !patterns_choose(train, freeze, value->name)))
            continue;
        bool named = train && g_strv_contains((const char *const *)train, value->name);
        if (is_new || named || looks_like_weight(model, slot, uses[slot].kind))
            g_strv_builder_add(weights, value->name);
        else if (uses[slot].kind == USE_ANY)
            g_ptr_array_add(guessed, (char *)value->name);
        if (uses[slot].aliased && uses[slot].readers > 1)
            g_ptr_array_add(shared, (char *)value->name);
    }
    g_ptr_array_add(all, NULL);
    variables->weights = g_strv_builder_end(weights);
    note_group(notes, guessed, "are lone numbers or masks, and stay constant unless --train names them in full");
    note_group(notes, shared,
               "each serve several nodes through Identity, as when an exporter merges equal tensors; they stay tied, "
               "and constant where one use is a statistic or a setting");
    return check_patterns("--train", train, (const char *const *)all->pdata, error) &&
           check_patterns("--freeze", freeze, (const char *const *)all->pdata, error) &&
           (variables->weights[0] || fail(error,
                                          "there is no weight to train among the model's %u floating-point "
                                          "initializers; --train NAME names one",
                                          all->len - 1));
}

// In training mode, a BatchNorm's outputs 1 and 2 are the next values of its inputs 3 and 4.
static void choose_statistics(Variables *variables, const OnnxModel *model, char **freeze) {
    g_autoptr(GStrvBuilder) old = g_strv_builder_new(), new = g_strv_builder_new();
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    for (char **name = variables->weights; *name; name++)
        g_hash_table_add(taken, *name);
    for (int position = 0; position < (int)model->graph->nodes->len; position++) {
        const ModelNode *node = model_node(model->graph, position);
        bool is_batch_norm =
            IS_OP(node, "BatchNormalization", "ai.graphcore::BatchNormalization") && node->input_count == 5;
        for (int i = 1; is_batch_norm && i < MIN(node->output_count, 3); i++) {
            if (node->outputs[i] == NO_SLOT || node->reads[i + 2] == NO_SLOT)
                continue;
            const ModelValue *value = model_value(model, node->reads[i + 2]);
            if (!is_floating_initializer(model, value) || !patterns_choose(NULL, freeze, value->name) ||
                !g_hash_table_add(taken, (char *)value->name))
                continue;
            g_strv_builder_add(old, value->name);
            g_strv_builder_add(new, model_value(model, node->outputs[i])->name);
        }
    }
    variables->statistics = g_strv_builder_end(old);
    variables->new_statistics = g_strv_builder_end(new);
}

bool variables_choose(Variables *variables, OnnxModel *model, char **train, char **freeze, const Adaptation *adaptation,
                      GPtrArray *notes, GError **error) {
    g_autofree Uses *uses = find_uses(model);
    if (!choose_weights(variables, model, uses, train, freeze, adaptation, notes, error))
        return false;
    choose_statistics(variables, model, freeze);
    return true;
}

void variables_clear(Variables *variables) {
    g_strfreev(variables->weights);
    g_strfreev(variables->statistics);
    g_strfreev(variables->new_statistics);
}
