// Applies --const, --shape, --dim, --output and --grad to what the model declares, and checks inputs against the
// result.
#include "api/interface.h"

#include "frontend/tensor_file.h"
#include "ir/suggest.h"

#include <string.h>

static void declared_clear(void *declared) {
    g_free(((Declared *)declared)->name);
}

GArray *declared_array_new(void) {
    GArray *array = g_array_new(false, false, sizeof(Declared));
    g_array_set_clear_func(array, declared_clear);
    return array;
}

GArray *datum_array_new(guint count) {
    GArray *array = g_array_sized_new(false, true, sizeof(Datum), count + 1);
    g_array_set_clear_func(array, (GDestroyNotify)datum_clear);
    return g_array_set_size(array, count);
}

void interface_free(Interface *interface) {
    g_clear_pointer(&interface->env, environment_free);
    g_array_unref(interface->inputs);
    g_array_unref(interface->input_slots);
    g_array_unref(interface->variables);
    g_array_unref(interface->outputs);
    g_array_unref(interface->output_slots);
    g_free(interface);
}

// The tensors of a sequence may differ in shape, so files rarely state it truly, and only their elements are checked.
static bool check_tensor(const Declared *declared, const Tensor *tensor, GError **error) {
    if ((declared->type.dtype == DT_NONE || declared->type.dtype == tensor->type.dtype) &&
        declared_check_shape(declared, &tensor->type, NULL))
        return true;
    g_autofree char *expected = declared_text(declared);
    return fail(error, "the input \"%s\" is %s, expected %s", declared->name, type_text(&tensor->type).text, expected);
}

static bool check_input(const Declared *declared, const Datum *datum, GError **error) {
    if (!datum || (datum->kind == DATUM_TENSOR && !datum->tensor)) {
        g_autofree char *expected = declared_text(declared);
        return (!datum && (declared->has_default || declared->optional)) ||
               fail(error, "the input \"%s\" (%s) is not given", declared->name, expected);
    }
    DatumKind kind = declared->sequence ? DATUM_SEQUENCE : DATUM_TENSOR;
    if (datum->kind != kind && !(datum->kind == DATUM_NOTHING && declared->optional))
        return fail(error, "the input \"%s\" is %s, expected %s", declared->name, datum_kind_text(datum->kind),
                    datum_kind_text(kind));
    for (int i = 0; i < datum_count(datum); i++)
        if (!check_tensor(declared, datum_tensor(datum, i), error))
            return false;
    return true;
}

bool inputs_check(const GArray *declared, const Datum *const *inputs, GError **error) {
    for (guint i = 0; i < declared->len; i++)
        if (!check_input(&g_array_index(declared, Declared, i), inputs[i], error))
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

static void apply_dims(Declared *declared, GHashTable *dims, GHashTable *symbols) {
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

static bool apply_shape(Declared *declared, const Dims *shape, GError **error) {
    Type type = type_make(declared->type.dtype, *shape);
    if (declared->sequence || !declared_check_shape(declared, &type, NULL)) {
        g_autofree char *expected = declared_text(declared);
        return fail(error, "the input \"%s\" is given the shape %s, expected %s", declared->name,
                    dims_text(*shape).text, expected);
    }
    declared->ranked = true;
    declared->type = type;
    memset(declared->symbols, 0, sizeof declared->symbols);
    return true;
}

static Declared *append_input(Interface *interface, Slot slot, GError **error) {
    Declared declared;
    if (!model_declare(interface->env->model, slot, &declared, error))
        return NULL;
    g_array_append_val(interface->inputs, declared);
    g_array_append_val(interface->input_slots, slot);
    return &g_array_index(interface->inputs, Declared, interface->inputs->len - 1);
}

static bool add_input(Interface *interface, Slot slot, const CompileOptions *options, GHashTable *symbols,
                      GError **error) {
    Declared *input = append_input(interface, slot, error);
    if (!input)
        return false;
    apply_dims(input, options->dims, symbols);
    const Dims *shape = option_for(options->shapes, input->name);
    if (shape && !apply_shape(input, shape, error))
        return false;
    Tensor *constant = option_for(options->constants, input->name);
    interface->env->at[slot].constant = constant || (input->has_default && !shape);
    if (!constant)
        return true;
    Datum datum = datum_of_tensor(tensor_ref(constant));
    environment_set(interface->env, slot, datum, false);
    bool fits = check_input(input, &datum, error);
    g_array_set_size(interface->inputs, interface->inputs->len - 1);
    g_array_set_size(interface->input_slots, interface->input_slots->len - 1);
    return fits;
}

static bool add_inputs(Interface *interface, const CompileOptions *options, GHashTable *names, GError **error) {
    const OnnxModel *model = interface->env->model;
    g_autoptr(GHashTable) symbols = g_hash_table_new(g_str_hash, g_str_equal);
    for (int i = 0; i < (int)model->graph->inputs->len; i++) {
        Slot slot = slot_at(model->graph->inputs, i);
        if (g_hash_table_add(names, (char *)model_value(model, slot)->name) &&
            !add_input(interface, slot, options, symbols, error))
            return false;
    }
    return check_names(options->dims, symbols, "--dim", "an open dimension", error) &&
           check_names(options->constants, names, "--const", "an input", error);
}

static bool refuse_value_name(const OnnxModel *model, const char *name, GError **error) {
    for (Slot slot = 0; slot < (Slot)model->values->len; slot++)
        if (strcmp(model_value(model, slot)->name, name) == 0)
            return fail(error, "the value \"%s\" is inside a branch or a loop's body, and cannot be an output", name);
    return fail(error, "the model has no value named \"%s\"%s", name, nearest_key(name, model->names));
}

static bool add_outputs(Interface *interface, const CompileOptions *options, GError **error) {
    const OnnxModel *model = interface->env->model;
    g_autoptr(GHashTable) symbols = g_hash_table_new(g_str_hash, g_str_equal);
    int count = (int)(options->outputs ? g_strv_length(options->outputs) : model->graph->outputs->len);
    for (int i = 0; i < count; i++) {
        Slot slot = options->outputs ? model_find(model, options->outputs[i]) : slot_at(model->graph->outputs, i);
        if (slot == NO_SLOT)
            return refuse_value_name(model, options->outputs[i], error);
        // An output of a type that is not supported comes from an op that is not either, which is the better thing to
        // say.
        Declared output;
        if (!model_declare(model, slot, &output, NULL))
            output = (Declared){g_strdup(model_value(model, slot)->name)};
        output.has_default = false;
        apply_dims(&output, options->dims, symbols);
        g_array_append_val(interface->outputs, output);
        g_array_append_val(interface->output_slots, slot);
    }
    return count > 0 || fail(error, "the model has no outputs; --output names values to compute");
}

static Declared gradient_of(const Declared *declared, bool has_default) {
    Declared gradient = *declared;
    gradient.name = g_strconcat(declared->name, "_grad", NULL);
    gradient.has_default = has_default;
    gradient.optional = false;
    return gradient;
}

static const Declared *input_in_slot(const Interface *interface, Slot slot) {
    for (int i = (int)interface->inputs->len - 1; i >= 0; i--)
        if (slot_at(interface->input_slots, i) == slot)
            return &g_array_index(interface->inputs, Declared, i);
    return NULL;
}

static bool add_gradient(Interface *interface, const char *name, GHashTable *input_names, GError **error) {
    const OnnxModel *model = interface->env->model;
    Slot slot = model_find(model, name);
    if (slot == NO_SLOT || model_value(model, slot)->producer)
        return fail(error, "--grad names \"%s\", which is neither an input nor an initializer of the model%s", name,
                    slot == NO_SLOT ? nearest_key(name, model->names) : "");
    if (g_hash_table_add(input_names, (char *)model_value(model, slot)->name) && !append_input(interface, slot, error))
        return false;
    const Declared *input = input_in_slot(interface, slot);
    if (!input)
        return fail(error, "--grad names \"%s\", which --const has made a constant", name);
    if (input->sequence || (input->type.dtype != DT_NONE && !dtype_is_float(input->type.dtype)))
        return fail(error, "--grad names \"%s\", which is %s, and only floating-point tensors have gradients", name,
                    input->sequence ? "a sequence" : dtype_name(input->type.dtype));
    if (input->type.dtype == DT_F8E8M0)
        return fail(error, "--grad names \"%s\", which is f8e8m0, a type with no sign or zero for a gradient", name);
    interface->env->at[slot].constant = false;
    Declared gradient = gradient_of(input, false);
    g_array_append_val(interface->outputs, gradient);
    return true;
}

static bool add_seeds(Interface *interface, GError **error) {
    for (int i = 0; i < (int)interface->output_slots->len; i++) {
        const Declared *output = &g_array_index(interface->outputs, Declared, i);
        if (output->sequence)
            return fail(error, "--grad needs tensors as outputs, and \"%s\" is a sequence; --output chooses others",
                        output->name);
        if (output->type.dtype != DT_NONE && !dtype_is_float(output->type.dtype))
            continue;
        Declared seed = gradient_of(output, true);
        Slot slot = (Slot)interface->env->model->values->len + i;
        g_array_append_val(interface->inputs, seed);
        g_array_append_val(interface->input_slots, slot);
    }
    return true;
}

static void settle(Interface *interface) {
    environment_settle(interface->env);
    g_array_set_size(interface->variables, 0);
    for (int i = 0; i < interface->first_seed; i++) {
        Slot slot = slot_at(interface->input_slots, i);
        if (!interface->env->at[slot].constant)
            g_array_append_val(interface->variables, slot);
    }
}

Interface *interface_new(OnnxModel *model, const CompileOptions *options, GError **error) {
    int most_seeds = (int)(options->outputs ? g_strv_length(options->outputs) : model->graph->outputs->len);
    g_autoptr(Interface) interface = g_new(Interface, 1);
    *interface = (Interface){.env = environment_new(model, most_seeds),
                             .inputs = declared_array_new(),
                             .input_slots = g_array_new(false, false, sizeof(Slot)),
                             .variables = g_array_new(false, false, sizeof(Slot)),
                             .outputs = declared_array_new(),
                             .output_slots = g_array_new(false, false, sizeof(Slot))};
    g_autoptr(GHashTable) input_names = g_hash_table_new(g_str_hash, g_str_equal);
    if (!add_inputs(interface, options, input_names, error) || !add_outputs(interface, options, error))
        return NULL;
    for (char **name = options->passes.grad; name && *name; name++)
        if (!add_gradient(interface, *name, input_names, error))
            return NULL;
    interface->first_seed = (int)interface->inputs->len;
    if (!check_names(options->shapes, input_names, "--shape", "an input", error) ||
        (options->passes.grad && !add_seeds(interface, error)))
        return NULL;
    settle(interface);
    return g_steal_pointer(&interface);
}

bool interface_override(Interface *interface, const Datum *const *inputs) {
    bool changed = false;
    for (int i = 0; i < interface->first_seed; i++) {
        Binding *binding = &interface->env->at[slot_at(interface->input_slots, i)];
        changed |= inputs[i] && binding->constant;
        binding->constant &= !inputs[i];
    }
    if (changed)
        settle(interface);
    return changed;
}

static bool bind_default(Interface *interface, int input, GError **error) {
    Slot slot = slot_at(interface->input_slots, input);
    if (input >= interface->first_seed || interface->env->at[slot].constant)
        return true;
    Datum datum = {.kind = DATUM_NOTHING};
    if (g_array_index(interface->inputs, Declared, input).has_default) {
        Tensor *tensor = model_initializer(interface->env->model, slot, error);
        if (!tensor)
            return false;
        datum = datum_of_tensor(tensor_ref(tensor));
    }
    environment_set(interface->env, slot, datum, false);
    return true;
}

bool interface_bind(Interface *interface, const Datum *const *inputs, GError **error) {
    for (int i = 0; i < (int)interface->inputs->len; i++)
        if (inputs[i])
            environment_set(interface->env, slot_at(interface->input_slots, i), datum_copy(inputs[i]), false);
        else if (!bind_default(interface, i, error))
            return false;
    return true;
}

// Says what is open about an input's type, and the flag that would fix it; NULL if nothing is.
static char *describe_open(const Declared *input) {
    if (input->sequence || input->optional || input->type.dtype == DT_NONE)
        return g_strdup_printf("the input \"%s\" %s", input->name,
                               input->sequence   ? "is a sequence"
                               : input->optional ? "is optional"
                                                 : "has no declared type");
    g_autofree char *shape = declared_text(input);
    for (int axis = 0; axis < input->type.rank; axis++)
        if (input->symbols[axis])
            return g_strdup_printf("the input \"%s\" has the open shape %s; --dim %s=N, --shape or -i would fix it",
                                   input->name, shape, input->symbols[axis]);
    if (declared_is_static(input))
        return NULL;
    return g_strdup_printf("the input \"%s\" has the open shape %s; --shape or -i would fix it", input->name, shape);
}

bool interface_bind_declared(Interface *interface, char **open, GError **error) {
    for (int i = 0; i < interface->first_seed; i++) {
        const Declared *input = &g_array_index(interface->inputs, Declared, i);
        Slot slot = slot_at(interface->input_slots, i);
        if (interface->env->at[slot].constant)
            continue;
        if ((*open = describe_open(input)))
            return true;
        Tensor *stand_in = tensor_new(&input->type, error);
        if (!stand_in) {
            g_prefix_error(error, "the input \"%s\": ", input->name);
            return false;
        }
        environment_set(interface->env, slot, datum_of_tensor(stand_in), false);
    }
    return true;
}

void interface_unbind(Interface *interface) {
    for (int i = 0; i < (int)interface->inputs->len; i++) {
        Binding *binding = &interface->env->at[slot_at(interface->input_slots, i)];
        if (!binding->constant)
            datum_clear(&binding->datum);
    }
}

void interface_expose(Interface *interface, const GArray *slots) {
    g_array_set_size(interface->outputs, 0);
    g_array_set_size(interface->output_slots, 0);
    g_array_append_vals(interface->output_slots, slots->data, slots->len);
    for (int i = 0; i < (int)slots->len; i++) {
        Declared output = {g_strdup(model_value(interface->env->model, slot_at(slots, i))->name)};
        g_array_append_val(interface->outputs, output);
    }
}
