// Applies --const, --shape, --dim, --batch, --output and --grad to what the model declares, and checks inputs against
// the result.
#include "api/session/signature.h"

#include "frontend/files/tensor_file.h"
#include "ir/support/error.h"

#include <string.h>

static void value_info_clear(void *declared) {
    g_free(((ValueInfo *)declared)->name);
}

GArray *value_info_array_new(void) {
    GArray *array = g_array_new(false, false, sizeof(ValueInfo));
    g_array_set_clear_func(array, value_info_clear);
    return array;
}

GArray *run_value_array_new(guint count) {
    GArray *array = g_array_sized_new(false, true, sizeof(RunValue), count + 1);
    g_array_set_clear_func(array, (GDestroyNotify)run_value_clear);
    return g_array_set_size(array, count);
}

void signature_free(ModelSignature *signature) {
    g_clear_pointer(&signature->env, environment_free);
    g_array_unref(signature->inputs);
    g_array_unref(signature->input_slots);
    g_array_unref(signature->variables);
    g_array_unref(signature->outputs);
    g_array_unref(signature->output_slots);
    g_hash_table_unref(signature->batched);
    g_hash_table_unref(signature->stacked);
    g_free(signature);
}

// The tensors of a sequence may differ in shape, so files rarely state it truly, and only their elements are checked.
static bool check_tensor(const ValueInfo *declared, const Tensor *tensor, GError **error) {
    if ((declared->type.dtype == DT_NONE || declared->type.dtype == tensor->type.dtype) &&
        value_info_check_shape(declared, &tensor->type, NULL))
        return true;
    g_autofree char *expected = value_info_text(declared);
    return fail(error, "the input \"%s\" is %s, expected %s", declared->name, type_text(&tensor->type).text, expected);
}

static bool check_maps(const ValueInfo *declared, const RunValue *maps, GError **error) {
    DType keys = run_value_tensor(maps, MAP_KEYS)->type.dtype;
    if (keys != declared->key_dtype)
        return fail(error, "the input \"%s\" has %s keys, expected %s", declared->name, dtype_name(keys),
                    dtype_name(declared->key_dtype));
    return check_tensor(declared, run_value_tensor(maps, MAP_VALUES), error);
}

static bool check_input(const ValueInfo *declared, const RunValue *run_value, GError **error) {
    if (!run_value || (run_value->kind == RUN_VALUE_TENSOR && !run_value->tensor)) {
        g_autofree char *expected = value_info_text(declared);
        return (!run_value && (declared->has_default || declared->optional)) ||
               fail(error, "the input \"%s\" (%s) is not given", declared->name, expected);
    }
    RunValueKind kind = declared_kind(declared);
    if (run_value->kind != kind && !(run_value->kind == RUN_VALUE_NOTHING && declared->optional))
        return fail(error, "the input \"%s\" is %s, expected %s", declared->name, run_value_kind_text(run_value->kind),
                    run_value_kind_text(kind));
    if (run_value_has_keys(run_value))
        return check_maps(declared, run_value, error);
    for (int i = 0; i < run_value_count(run_value); i++)
        if (!check_tensor(declared, run_value_tensor(run_value, i), error))
            return false;
    return true;
}

bool inputs_check(const GArray *declared, const RunValue *const *inputs, GError **error) {
    for (guint i = 0; i < declared->len; i++)
        if (!check_input(&g_array_index(declared, ValueInfo, i), inputs[i], error))
            return false;
    return true;
}

static void *option_for(GHashTable *table, const char *name) {
    return table ? g_hash_table_lookup(table, name) : NULL;
}

static const char *nearest_key(const char *typed, GHashTable *table) {
    g_autofree const char **names = (const char **)g_hash_table_get_keys_as_array(table, NULL);
    return did_you_mean(typed, names);
}

// Fails if `table` has a name that is not among `known`.
static bool check_names(GHashTable *table, GHashTable *known, const char *flag, const char *what, GError **error) {
    GHashTableIter entries;
    if (table)
        g_hash_table_iter_init(&entries, table);
    for (void *name; table && g_hash_table_iter_next(&entries, &name, NULL);)
        if (!g_hash_table_contains(known, name))
            return fail(error, "%s names \"%s\", which is not %s of the model%s", flag, (char *)name, what,
                        nearest_key(name, known));
    return true;
}

static void apply_dims(ValueInfo *declared, GHashTable *dims, GHashTable *symbols) {
    for (int axis = 0; axis < declared->type.rank; axis++) {
        if (!declared->symbols[axis])
            continue;
        g_hash_table_add(symbols, (char *)declared->symbols[axis]);
        const int64_t *size = option_for(dims, declared->symbols[axis]);
        if (size && *size >= 0) {
            declared->type.dims[axis] = *size;
            declared->symbols[axis] = NULL;
        }
    }
}

static bool apply_shape(ValueInfo *declared, const Dims *shape, GError **error) {
    Type type = type_make(declared->type.dtype, *shape);
    if (declared_kind(declared) != RUN_VALUE_TENSOR || !value_info_check_shape(declared, &type, NULL)) {
        g_autofree char *expected = value_info_text(declared);
        return fail(error, "the input \"%s\" is given the shape %s, expected %s", declared->name,
                    dims_text(*shape).text, expected);
    }
    declared->ranked = true;
    declared->type = type;
    memset(declared->symbols, 0, sizeof declared->symbols);
    return true;
}

static ValueInfo *append_input(ModelSignature *signature, Slot slot, GError **error) {
    ValueInfo declared;
    if (!model_declare(signature->env->model, slot, &declared, error))
        return NULL;
    g_array_append_val(signature->inputs, declared);
    g_array_append_val(signature->input_slots, slot);
    return &g_array_index(signature->inputs, ValueInfo, signature->inputs->len - 1);
}

static bool add_input(ModelSignature *signature, Slot slot, const CompileOptions *options, GHashTable *symbols,
                      GError **error) {
    ValueInfo *input = append_input(signature, slot, error);
    if (!input)
        return false;
    apply_dims(input, options->dims, symbols);
    const Dims *shape = option_for(options->shapes, input->name);
    Tensor *constant = option_for(options->constants, input->name);
    signature->env->at[slot].constant = constant || (input->has_default && !shape);
    if (!constant)
        return true;
    RunValue run_value = run_value_of_tensor(tensor_ref(constant));
    environment_set(signature->env, slot, run_value, false);
    bool fits = (!shape || apply_shape(input, shape, error)) && check_input(input, &run_value, error);
    g_array_set_size(signature->inputs, signature->inputs->len - 1);
    g_array_set_size(signature->input_slots, signature->input_slots->len - 1);
    return fits;
}

static bool add_inputs(ModelSignature *signature, const CompileOptions *options, GHashTable *names, GError **error) {
    const OnnxModel *model = signature->env->model;
    g_autoptr(GHashTable) symbols = g_hash_table_new(g_str_hash, g_str_equal);
    for (int i = 0; i < (int)model->graph->inputs->len; i++) {
        Slot slot = slot_at(model->graph->inputs, i);
        if (g_hash_table_add(names, (char *)model_value(model, slot)->name) &&
            !add_input(signature, slot, options, symbols, error))
            return false;
    }
    return check_names(options->dims, symbols, "--dim", "an open dimension", error) &&
           check_names(options->constants, names, "--const", "an input", error);
}

// With --batch, a shape may be that of one of the model's own batches, or of them all.
static bool apply_shapes(ModelSignature *signature, const CompileOptions *options, GError **error) {
    for (int i = 0; i < (int)signature->inputs->len; i++) {
        ValueInfo *input = &g_array_index(signature->inputs, ValueInfo, i);
        const Dims *given = option_for(options->shapes, input->name);
        if (!given)
            continue;
        Dims shape = *given;
        if (signature_is_batched(signature, slot_at(signature->input_slots, i)) && shape.at[0] == signature->own_batch)
            shape.at[0] = options->batch;
        if (!apply_shape(input, &shape, error))
            return false;
    }
    return true;
}

static bool refuse_value_name(const OnnxModel *model, const char *name, GError **error) {
    for (Slot slot = 0; slot < (Slot)model->values->len; slot++)
        if (strcmp(model_value(model, slot)->name, name) == 0)
            return fail(error, "the value \"%s\" is inside a branch or a loop's body, and cannot be an output", name);
    return fail(error, "the model has no value named \"%s\"%s", name, nearest_key(name, model->names));
}

static bool add_outputs(ModelSignature *signature, const CompileOptions *options, GError **error) {
    const OnnxModel *model = signature->env->model;
    g_autoptr(GHashTable) symbols = g_hash_table_new(g_str_hash, g_str_equal);
    int count = (int)(options->outputs ? g_strv_length(options->outputs) : model->graph->outputs->len);
    for (int i = 0; i < count; i++) {
        Slot slot = options->outputs ? model_find(model, options->outputs[i]) : slot_at(model->graph->outputs, i);
        if (slot == NO_SLOT)
            return refuse_value_name(model, options->outputs[i], error);
        // An output of a type that is not supported comes from an op that is not either, which is the better thing to
        // say.
        ValueInfo output;
        if (!model_declare(model, slot, &output, NULL))
            output = (ValueInfo){g_strdup(model_value(model, slot)->name)};
        output.has_default = false;
        apply_dims(&output, options->dims, symbols);
        g_array_append_val(signature->outputs, output);
        g_array_append_val(signature->output_slots, slot);
    }
    return count > 0 || fail(error, "the model has no outputs; --output names values to compute");
}

static ValueInfo gradient_of(const ValueInfo *declared, bool has_default) {
    ValueInfo gradient = *declared;
    gradient.name = g_strconcat(declared->name, "_grad", NULL);
    gradient.has_default = has_default;
    gradient.optional = false;
    return gradient;
}

static const ValueInfo *input_in_slot(const ModelSignature *signature, Slot slot) {
    for (int i = (int)signature->inputs->len - 1; i >= 0; i--)
        if (slot_at(signature->input_slots, i) == slot)
            return &g_array_index(signature->inputs, ValueInfo, i);
    return NULL;
}

static bool add_gradient(ModelSignature *signature, const char *name, GHashTable *input_names, GError **error) {
    const OnnxModel *model = signature->env->model;
    Slot slot = model_find(model, name);
    if (slot == NO_SLOT || model_value(model, slot)->producer)
        return fail(error, "--grad names \"%s\", which is neither an input nor an initializer of the model%s", name,
                    slot == NO_SLOT ? nearest_key(name, model->names) : "");
    if (g_hash_table_add(input_names, (char *)model_value(model, slot)->name) && !append_input(signature, slot, error))
        return false;
    const ValueInfo *input = input_in_slot(signature, slot);
    if (!input)
        return fail(error, "--grad names \"%s\", which --const has made a constant", name);
    bool is_tensor = declared_kind(input) == RUN_VALUE_TENSOR;
    if (!is_tensor || (input->type.dtype != DT_NONE && !dtype_is_float(input->type.dtype)))
        return fail(error, "--grad names \"%s\", which is %s, and only floating-point tensors have gradients", name,
                    is_tensor ? dtype_name(input->type.dtype) : run_value_kind_text(declared_kind(input)));
    if (input->type.dtype == DT_F8E8M0)
        return fail(error, "--grad names \"%s\", which is f8e8m0, a type with no sign or zero for a gradient", name);
    signature->env->at[slot].constant = false;
    ValueInfo gradient = gradient_of(input, false);
    g_array_append_val(signature->outputs, gradient);
    return true;
}

static bool add_seeds(ModelSignature *signature, GError **error) {
    for (int i = 0; i < (int)signature->output_slots->len; i++) {
        const ValueInfo *output = &g_array_index(signature->outputs, ValueInfo, i);
        if (declared_kind(output) != RUN_VALUE_TENSOR)
            return fail(error, "--grad needs tensors as outputs, and \"%s\" is %s; --output chooses others",
                        output->name, run_value_kind_text(declared_kind(output)));
        if (output->type.dtype != DT_NONE && !dtype_is_float(output->type.dtype))
            continue;
        ValueInfo seed = gradient_of(output, true);
        Slot slot = (Slot)signature->env->model->values->len + i;
        g_array_append_val(signature->inputs, seed);
        g_array_append_val(signature->input_slots, slot);
    }
    return true;
}

static void settle(ModelSignature *signature) {
    environment_settle(signature->env);
    g_array_set_size(signature->variables, 0);
    for (int i = 0; i < signature->first_seed; i++) {
        Slot slot = slot_at(signature->input_slots, i);
        if (!signature->env->at[slot].constant)
            g_array_append_val(signature->variables, slot);
    }
}

ModelSignature *signature_new(OnnxModel *model, const CompileOptions *options, GError **error) {
    int most_seeds = (int)(options->outputs ? g_strv_length(options->outputs) : model->graph->outputs->len);
    g_autoptr(ModelSignature) signature = g_new(ModelSignature, 1);
    *signature = (ModelSignature){.env = environment_new(model, most_seeds),
                                  .inputs = value_info_array_new(),
                                  .input_slots = g_array_new(false, false, sizeof(Slot)),
                                  .variables = g_array_new(false, false, sizeof(Slot)),
                                  .outputs = value_info_array_new(),
                                  .output_slots = g_array_new(false, false, sizeof(Slot)),
                                  .copies = 1,
                                  .batched = g_hash_table_new(NULL, NULL),
                                  .stacked = g_hash_table_new(NULL, NULL)};
    g_autoptr(GHashTable) input_names = g_hash_table_new(g_str_hash, g_str_equal);
    if (!add_inputs(signature, options, input_names, error) || !add_outputs(signature, options, error) ||
        !signature_apply_batch(signature, options, error) || !apply_shapes(signature, options, error) ||
        !signature_apply_stacking(signature, options, error))
        return NULL;
    for (char **name = options->passes.grad; name && *name; name++)
        if (!add_gradient(signature, *name, input_names, error))
            return NULL;
    signature->first_seed = (int)signature->inputs->len;
    if (!check_names(options->shapes, input_names, "--shape", "an input", error) ||
        (options->passes.grad && !add_seeds(signature, error)))
        return NULL;
    settle(signature);
    return g_steal_pointer(&signature);
}

bool signature_override(ModelSignature *signature, const RunValue *const *inputs) {
    bool changed = false;
    for (int i = 0; i < signature->first_seed; i++) {
        Binding *binding = &signature->env->at[slot_at(signature->input_slots, i)];
        changed |= inputs[i] && binding->constant;
        binding->constant &= !inputs[i];
    }
    if (changed)
        settle(signature);
    return changed;
}

static bool bind_default(ModelSignature *signature, int input, GError **error) {
    Slot slot = slot_at(signature->input_slots, input);
    if (input >= signature->first_seed || signature->env->at[slot].constant)
        return true;
    RunValue run_value = {.kind = RUN_VALUE_NOTHING};
    if (g_array_index(signature->inputs, ValueInfo, input).has_default) {
        Tensor *tensor = model_initializer(signature->env->model, slot, error);
        if (!tensor)
            return false;
        run_value = run_value_of_tensor(tensor_ref(tensor));
    }
    environment_set(signature->env, slot, run_value, false);
    return true;
}

bool signature_bind(ModelSignature *signature, const RunValue *const *inputs, GError **error) {
    for (int i = 0; i < (int)signature->inputs->len; i++)
        if (inputs[i])
            environment_set(signature->env, slot_at(signature->input_slots, i), run_value_copy(inputs[i]), false);
        else if (!bind_default(signature, i, error))
            return false;
    return true;
}

// Says what is open about an input's type, and the flag that would fix it; NULL if nothing is.
static char *describe_open(const ValueInfo *input) {
    if (declared_kind(input) != RUN_VALUE_TENSOR)
        return g_strdup_printf("the input \"%s\" is %s", input->name, run_value_kind_text(declared_kind(input)));
    if (input->optional || input->type.dtype == DT_NONE)
        return g_strdup_printf("the input \"%s\" %s", input->name,
                               input->optional ? "is optional" : "has no declared type");
    g_autofree char *shape = value_info_text(input);
    for (int axis = 0; axis < input->type.rank; axis++)
        if (input->symbols[axis])
            return g_strdup_printf("the input \"%s\" has the open shape %s; --dim %s=N, --shape or -i would fix it",
                                   input->name, shape, input->symbols[axis]);
    if (value_info_is_static(input))
        return NULL;
    return g_strdup_printf("the input \"%s\" has the open shape %s; --shape or -i would fix it", input->name, shape);
}

bool signature_bind_declared(ModelSignature *signature, char **open, GError **error) {
    for (int i = 0; i < signature->first_seed; i++) {
        const ValueInfo *input = &g_array_index(signature->inputs, ValueInfo, i);
        Slot slot = slot_at(signature->input_slots, i);
        if (signature->env->at[slot].constant)
            continue;
        if ((*open = describe_open(input)))
            return true;
        Tensor *stand_in = tensor_new(&input->type, error);
        if (!stand_in) {
            g_prefix_error(error, "the input \"%s\": ", input->name);
            return false;
        }
        environment_set(signature->env, slot, run_value_of_tensor(stand_in), false);
    }
    return true;
}

void signature_unbind(ModelSignature *signature) {
    for (int i = 0; i < (int)signature->inputs->len; i++) {
        Binding *binding = &signature->env->at[slot_at(signature->input_slots, i)];
        if (!binding->constant)
            run_value_clear(&binding->run_value);
    }
}

void signature_expose(ModelSignature *signature, const GArray *slots) {
    g_array_set_size(signature->outputs, 0);
    g_array_set_size(signature->output_slots, 0);
    g_array_append_vals(signature->output_slots, slots->data, slots->len);
    for (int i = 0; i < (int)slots->len; i++) {
        ValueInfo output = {g_strdup(model_value(signature->env->model, slot_at(slots, i))->name)};
        g_array_append_val(signature->outputs, output);
    }
}
