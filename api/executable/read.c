// Turns a checked container back into an executable. Valid checksums prove nothing about who wrote the file, so every
// count, type and extent is checked here, and the program is then verified.
#include "api/executable/executable.h"

#include "api/config.h"
#include "api/executable.pb-c.h"
#include "api/session/signature.h"
#include "backend/target.h"

#include <string.h>

bool executable_recognise(GBytes *file) {
    return container_recognise(file);
}

static void free_description(Tsx__Executable *message) {
    tsx__executable__free_unpacked(message, NULL);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tsx__Executable, free_description)

static void clear_tensor(void *tensor) {
    if (tensor)
        tensor_unref(tensor);
}

// NULL for an empty list.
static char **get_strings(char *const *strings, size_t count) {
    char **copy = count ? g_new0(char *, count + 1) : NULL;
    for (size_t i = 0; i < count; i++)
        copy[i] = g_strdup(strings[i]);
    return copy;
}

static GBytes *get_block(GBytes *data, const Tsx__Extent *extent, GError **error) {
    size_t size = g_bytes_get_size(data);
    if (extent && extent->offset <= size && extent->size <= size - extent->offset &&
        extent->offset % CONTAINER_ALIGNMENT == 0)
        return g_bytes_new_from_bytes(data, extent->offset, extent->size);
    fail(error, "an array lies outside its data");
    return NULL;
}

static bool get_records(GBytes *data, const Tsx__Extent *extent, GArray *array, GError **error) {
    g_autoptr(GBytes) block = get_block(data, extent, error);
    if (!block)
        return false;
    size_t record_bytes = g_array_get_element_size(array);
    if (extent->size % record_bytes || extent->size > INT32_MAX)
        return fail(error, "an array of records has an impossible size");
    g_array_append_vals(array, g_bytes_get_data(block, NULL), extent->size / record_bytes);
    return true;
}

static bool get_dims(const int64_t *numbers, size_t count, Dims *dims, GError **error) {
    if (count > MAX_RANK)
        return fail(error, "a shape has %zu axes", count);
    for (dims->count = 0; dims->count < (int)count; dims->count++)
        dims->at[dims->count] = numbers[dims->count];
    return true;
}

// Leaves the dimensions unchecked, since declared ones may be open.
static bool get_open_type(const Tsx__Type *message, Type *type, GError **error) {
    Dims dims = NO_DIMS;
    if (message->dtype >= DT_COUNT)
        return fail(error, "there is no element type %u", message->dtype);
    if (!get_dims(message->dims, message->n_dims, &dims, error))
        return false;
    *type = type_make(message->dtype, dims);
    return true;
}

static bool get_type(const Tsx__Type *message, Type *type, GError **error) {
    return message ? get_open_type(message, type, error) && type_check(type, error) : fail(error, "a type is missing");
}

static Tensor *get_tensor(GBytes *data, const Tsx__Tensor *message, GError **error) {
    Type type = {0};
    if (!get_type(message->type, &type, error))
        return NULL;
    bool strings = type.dtype == DT_STRING;
    if (strings ? message->n_strings != (size_t)type_count(&type)
                : !message->data || message->data->size != (uint64_t)type_bytes(&type)) {
        fail(error, "a tensor's contents are not of the size of %s", type_text(&type).text);
        return NULL;
    }
    if (!strings) {
        g_autoptr(GBytes) block = get_block(data, message->data, error);
        return block ? tensor_from_bytes(&type, block, error) : NULL;
    }
    Tensor *tensor = tensor_new(&type, error);
    for (size_t i = 0; tensor && i < message->n_strings; i++)
        ((uint32_t *)tensor->data)[i] = string_element(message->strings[i]);
    return tensor;
}

static bool get_tensors(GBytes *data, Tsx__Tensor *const *messages, size_t count, bool gaps, GPtrArray *tensors,
                        GError **error) {
    for (size_t i = 0; i < count; i++) {
        bool gap = gaps && !messages[i]->type;
        Tensor *tensor = gap ? NULL : get_tensor(data, messages[i], error);
        if (!gap && !tensor)
            return false;
        g_ptr_array_add(tensors, tensor);
    }
    return true;
}

static bool get_declared(Tsx__Declared *const *messages, size_t count, GArray *list, GError **error) {
    for (size_t i = 0; i < count; i++) {
        const Tsx__Declared *message = messages[i];
        ValueInfo declared = {NULL, message->sequence, message->is_optional, message->has_default, message->ranked};
        if (!get_open_type(message->type, &declared.type, error))
            return false;
        for (size_t axis = 0; axis < MIN(message->n_symbols, MAX_RANK); axis++)
            declared.symbols[axis] = *message->symbols[axis] ? g_intern_string(message->symbols[axis]) : NULL;
        declared.name = g_strdup(message->name);
        g_array_append_val(list, declared);
    }
    return true;
}

static bool get_device(const Tsx__Device *message, Device *device, GError **error) {
    *device = (Device){
        .target = message->host ? &host_target : &tile_target,
        .name = g_intern_string(message->name),
        .chips = message->chips,
        .tiles = message->tiles,
        .bytes_per_tile = message->bytes_per_tile,
        .workers = message->workers,
        .ghz = message->ghz,
        .fp32_macs = message->fp32_macs,
        .fp16_macs = message->fp16_macs,
        .exchange_bytes = message->exchange_bytes,
        .sync_cycles = message->sync_cycles,
        .host_gb_per_s = message->host_gb_per_s,
        .link_gb_per_s = message->link_gb_per_s,
        .half_partials = message->half_partials,
    };
    return (message->host || device_complete(device, message->description, error)) && device_check(device, error);
}

static bool get_ports(Tsx__Port *const *messages, size_t count, GArray *ports, GError **error) {
    for (size_t i = 0; i < count; i++) {
        Port port = {.updates = messages[i]->updates};
        if (!get_type(messages[i]->type, &port.type, error))
            return false;
        port.name = g_strdup(messages[i]->name);
        g_array_append_val(ports, port);
    }
    return true;
}

static bool get_layouts(Tsx__Layout *const *messages, size_t count, View *views, GError **error) {
    for (size_t i = 0; i < count; i++) {
        if (!get_type(messages[i]->type, &views[i].type, error))
            return false;
        if (messages[i]->n_strides != (size_t)views[i].type.rank)
            return fail(error, "an operand does not have one stride for each axis");
        for (int axis = 0; axis < views[i].type.rank; axis++)
            views[i].strides[axis] = messages[i]->strides[axis];
    }
    return true;
}

static bool get_kernel(const Tsx__Kernel *message, GArray *kernels, GError **error) {
    const Primitive *primitive = kernel_primitive_named(message->primitive);
    if (!primitive)
        return fail(error, "it uses an unknown primitive, '%s'", message->primitive);
    void *attrs = g_malloc0(primitive->attrs_size);
    Kernel kernel = {{primitive, attrs, (int)message->n_inputs, (int)message->n_outputs},
                     g_new0(View, message->n_inputs + message->n_outputs + 1)};
    g_array_append_val(kernels, kernel);

    const char *cursor = message->attributes;
    if (primitive->fields && !fields_parse(primitive->fields, attrs, &cursor, error))
        return false;
    if (cursor[strspn(cursor, " ")])
        return fail(error, "%s cannot have the attributes '%s'", primitive->name, cursor);
    return get_layouts(message->inputs, message->n_inputs, kernel.operands, error) &&
           get_layouts(message->outputs, message->n_outputs, kernel.operands + message->n_inputs, error);
}

static void get_steps(const Tsx__Program *message, Program *program) {
    for (size_t i = 0; i < message->n_steps; i++) {
        const Tsx__Step *stored = message->steps[i];
        Step step = {.kind = stored->kind,
                     .feeds_next = stored->feeds_next,
                     .rounds = stored->rounds,
                     .first = stored->first,
                     .count = stored->count,
                     .condition = stored->condition,
                     .name = g_strdup(stored->name ? stored->name : ""),
                     .origin = g_strdup(stored->origin),
                     .flops = stored->flops};
        const Tsx__Cadence *c = stored->cadence;
        if (c)
            step.cadence =
                (Cadence){c->first_beat, c->beats, c->slots, c->from_stride, c->to_stride, c->stream, c->stage};
        g_array_append_val(program->steps, step);
    }
    program->setup_steps = message->setup_steps;
    const Tsx__Repetition *r = message->repetition;
    if (r)
        program->repetition = (Repetition){r->period, r->laps, r->batches, r->replicas};
    program->traps_overflow = message->traps_overflow;
}

static Program *get_program(GBytes *data, const Tsx__Program *message, GError **error) {
    Device device;
    if (!get_device(message->device, &device, error))
        return NULL;
    g_autoptr(Program) program = program_new(&device);
    for (size_t i = 0; i < message->n_kernels; i++)
        if (!get_kernel(message->kernels[i], program->kernels, error))
            return NULL;
    for (size_t i = 0; i < message->n_names; i++)
        g_ptr_array_add(program->names, g_strdup(message->names[i]));
    get_steps(message, program);
    bool read = get_ports(message->inputs, message->n_inputs, program->inputs, error) &&
                get_ports(message->outputs, message->n_outputs, program->outputs, error) &&
                get_tensors(data, message->weights, message->n_weights, false, program->weights, error) &&
                get_records(data, message->tile_bytes, program->tile_bytes, error) &&
                get_records(data, message->vertices, program->vertices, error) &&
                get_records(data, message->addresses, program->addresses, error) &&
                get_records(data, message->copies, program->copies, error) &&
                get_records(data, message->allocations, program->allocations, error);
    return read && program_verify(program, error) ? g_steal_pointer(&program) : NULL;
}

// A session checks what it is given against the declarations, and the program trusts its ports.
static bool check_ports(const GArray *ports, const GArray *declarations, GError **error) {
    if (ports->len != declarations->len)
        return fail(error, "its program has %u inputs or outputs where %u are declared", ports->len, declarations->len);
    for (guint i = 0; i < ports->len; i++) {
        const ValueInfo *declared = &g_array_index(declarations, ValueInfo, i);
        if (declared->sequence || !declared->ranked ||
            !type_equal(&declared->type, &g_array_index(ports, Port, i).type))
            return fail(error, "'%s' is declared with another type than its program has", declared->name);
    }
    return true;
}

static bool check_defaults(const Executable *executable, GError **error) {
    for (guint i = 0; i < executable->defaults->len; i++) {
        const Tensor *value = g_ptr_array_index(executable->defaults, i);
        if (i >= executable->inputs->len ||
            (value && !type_equal(&value->type, &g_array_index(executable->inputs, ValueInfo, i).type)))
            return fail(error, "a default value does not suit its input");
    }
    return true;
}

static void *shape_entry(Dims numbers) {
    return g_memdup2(&numbers, sizeof numbers);
}

static void *size_entry(Dims numbers) {
    return g_memdup2(numbers.at, sizeof *numbers.at);
}

static void *priority_entry(Dims numbers) {
    return GINT_TO_POINTER(MIN(numbers.at[0], INT32_MAX));
}

static bool get_table(Tsx__NamedNumbers *const *messages, size_t count, void *(*entry)(Dims), GDestroyNotify free_entry,
                      GHashTable **table, GError **error) {
    *table = count ? g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_entry) : NULL;
    for (size_t i = 0; i < count; i++) {
        Dims numbers = NO_DIMS;
        if (!get_dims(messages[i]->numbers, messages[i]->n_numbers, &numbers, error))
            return false;
        for (int at = 0; at < numbers.count; at++)
            if (numbers.at[at] < 0 || numbers.at[at] > MAX_ELEMENTS)
                return fail(error, "the option for '%s' is out of range", messages[i]->name);
        g_hash_table_insert(*table, g_strdup(messages[i]->name), entry(numbers));
    }
    return true;
}

static bool get_widths(const Tsx__Options *message, LossyOptions *lossy, GError **error) {
    lossy->weights = width_named(message->weights);
    lossy->activations = width_named(message->activations);
    return ((!message->weights || (lossy->weights && lossy->weights != DT_F32)) &&
            (!message->activations || lossy->activations == DT_F32 || lossy->activations == DT_I8)) ||
           fail(error, "it asks for an unknown width of weights or activations");
}

static bool get_options(GBytes *data, const Tsx__Options *message, CompileOptions *options, GError **error) {
    options->outputs = get_strings(message->outputs, message->n_outputs);
    options->passes.disabled = get_strings(message->disabled_passes, message->n_disabled_passes);
    options->passes.grad = get_strings(message->grad, message->n_grad);
    options->passes.keep_fp32 = get_strings(message->keep_fp32, message->n_keep_fp32);
    options->prepare = get_strings(message->prepare, message->n_prepare);
    options->lowering.cuts = get_strings(message->cuts, message->n_cuts);
    options->static_only = message->static_only;
    options->half_state = message->half_state;
    options->last_positions = get_strings(message->last_positions, message->n_last_positions);
    options->batch = CLAMP(message->batch, 0, MAX_ELEMENTS);
    options->passes.optimize = message->optimize;
    options->passes.half_precision = message->half_precision;
    options->passes.verify = message->verify;
    options->lowering.fuse = message->fuse;
    options->lowering.chips = (ChipOptions){message->pipeline, CLAMP(message->replicas, 0, MAX_CHIPS),
                                            CLAMP(message->batches_per_step, 0, MAX_BEATS / 2)};
    options->constants = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, clear_tensor);
    for (size_t i = 0; i < message->n_constants; i++) {
        Tensor *tensor = get_tensor(data, message->constants[i]->tensor, error);
        if (!tensor)
            return false;
        g_hash_table_insert(options->constants, g_strdup(message->constants[i]->name), tensor);
    }
    return get_device(message->device, &options->device, error) && get_widths(message, &options->passes.lossy, error) &&
           get_table(message->shapes, message->n_shapes, shape_entry, g_free, &options->shapes, error) &&
           get_table(message->dims, message->n_dims, size_entry, g_free, &options->dims, error) &&
           get_table(message->inplace_priorities, message->n_inplace_priorities, priority_entry, NULL,
                     &options->passes.inplace_priority, error);
}

static bool get_preparation(GBytes *data, const Tsx__Staged *staged, Executable *executable, GError **error) {
    g_array_append_vals(executable->checksums, staged->checksums, staged->n_checksums);
    g_array_set_size(executable->checksums, staged->n_tensors);
    for (size_t i = 0; i < staged->n_prepared; i++) {
        Program *program = get_program(data, staged->prepared[i], error);
        if (!program)
            return false;
        g_ptr_array_add(executable->prepared, program);
    }
    for (size_t i = 0; g_strcmp0(staged->packed_by, VERSION) == 0 && i < staged->n_weights; i++) {
        const Tsx__PackedWeight *message = staged->weights[i];
        StoredWeight weight = {{message->key_low, message->key_high}, get_tensor(data, message->tensor, error)};
        if (!weight.tensor)
            return false;
        g_array_append_val(executable->weights, weight);
    }
    return true;
}

static bool get_contents(GBytes *data, const Tsx__Executable *message, Executable *executable, GError **error) {
    if (!get_declared(message->inputs, message->n_inputs, executable->inputs, error) ||
        !get_declared(message->outputs, message->n_outputs, executable->outputs, error) ||
        !get_tensors(data, message->defaults, message->n_defaults, true, executable->defaults, error))
        return false;
    if (!message->program == !message->staged)
        return fail(error, "it must hold either a program or a model");
    if (message->program) {
        executable->program = get_program(data, message->program, error);
        return executable->program && check_ports(executable->program->inputs, executable->inputs, error) &&
               check_ports(executable->program->outputs, executable->outputs, error) &&
               check_defaults(executable, error);
    }
    const Tsx__Staged *staged = message->staged;
    executable->model = get_block(data, staged->model, error);
    return executable->model &&
           get_tensors(data, staged->tensors, staged->n_tensors, false, executable->tensors, error) &&
           get_options(data, staged->options, &executable->options, error) &&
           get_preparation(data, staged, executable, error);
}

static Executable *executable_new(const Tsx__Executable *message) {
    Executable *executable = g_new0(Executable, 1);
    executable->inputs = value_info_array_new();
    executable->outputs = value_info_array_new();
    executable->defaults = g_ptr_array_new_with_free_func(clear_tensor);
    executable->tensors = g_ptr_array_new_with_free_func(clear_tensor);
    executable->prepared = g_ptr_array_new_with_free_func((GDestroyNotify)program_unref);
    executable->weights = stored_weights_new();
    executable->checksums = g_array_new(false, true, sizeof(uint64_t));
    executable->plugins = get_strings(message->plugins, message->n_plugins);
    executable->record = get_strings(message->record, message->n_record);
    const Tsx__Summary *summary = message->summary;
    executable->summary = (ModelSummary){.producer = g_strdup(summary->producer),
                                         .opsets = g_strdup(summary->opsets),
                                         .nodes = summary->nodes,
                                         .parameters = summary->parameters,
                                         .parameter_bytes = summary->parameter_bytes,
                                         .properties = get_strings(summary->properties, summary->n_properties),
                                         .metadata = get_strings(summary->metadata, summary->n_metadata)};
    compile_options_init(&executable->options);
    executable->options.state = get_strings(message->state, message->n_state);
    return executable;
}

Executable *executable_read(GBytes *file, ThreadPool *pool, PluginCheck check_plugins, GError **error) {
    g_autoptr(GBytes) description = NULL;
    g_autoptr(GBytes) data = NULL;
    if (!container_read(file, pool, &description, &data, error))
        return NULL;
    size_t size = g_bytes_get_size(description);
    g_autoptr(Tsx__Executable) message =
        size <= INT32_MAX ? tsx__executable__unpack(NULL, size, g_bytes_get_data(description, NULL)) : NULL;
    if (!message) {
        fail(error, "the executable is not valid: its description cannot be read");
        return NULL;
    }
    bool has_spares = message->staged && message->staged->has_spares_offset;
    if (!container_check_data(file, pool, has_spares ? message->staged->spares_offset : UINT64_MAX, error))
        return NULL;
    g_autoptr(Executable) executable = executable_new(message);
    if (executable->plugins && check_plugins && !check_plugins(executable->plugins, error))
        return NULL;
    if (get_contents(data, message, executable, error))
        return g_steal_pointer(&executable);
    g_prefix_error(error, "the executable is not valid: ");
    return NULL;
}

void executable_free(Executable *executable) {
    if (!executable)
        return;
    g_array_unref(executable->inputs);
    g_array_unref(executable->outputs);
    g_ptr_array_unref(executable->defaults);
    g_ptr_array_unref(executable->tensors);
    g_ptr_array_unref(executable->prepared);
    g_array_unref(executable->weights);
    g_array_unref(executable->checksums);
    g_strfreev(executable->plugins);
    g_strfreev(executable->record);
    model_summary_clear(&executable->summary);
    program_unref(executable->program);
    g_bytes_unref(executable->model);
    compile_options_clear(&executable->options);
    g_free(executable);
}
