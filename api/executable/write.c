// Describes an executable in the messages of executable.proto, and gathers its large arrays for the data section.
// Tables are written in sorted order and padding never is, so equal executables give equal files.
#include "api/executable/executable.h"

#include "api/config.h"
#include "api/executable.pb-c.h"
#include "backend/target.h"

#include <string.h>

typedef struct {
    GPtrArray *memory; // everything that the messages point to
    GPtrArray *blocks; // GBytes *: the data section
    uint64_t data_bytes;
    GHashTable *placed; // the address of a tensor's elements -> Tsx__Extent *
} Writer;

static void *keep(Writer *w, void *memory) {
    g_ptr_array_add(w->memory, memory);
    return memory;
}

static void *new_message(Writer *w, const ProtobufCMessageDescriptor *descriptor) {
    void *message = keep(w, g_malloc(descriptor->sizeof_message));
    protobuf_c_message_init(descriptor, message);
    return message;
}

// Fills a repeated field with `count` values of `element`, an expression in `i`.
#define PUT_LIST(w, message, field, count, element)                                           \
    do {                                                                                      \
        (message)->n_##field = (count);                                                       \
        (message)->field = keep((w), g_new(typeof(*(message)->field), (message)->n_##field)); \
        for (size_t i = 0; i < (message)->n_##field; i++)                                     \
            (message)->field[i] = (element);                                                  \
    } while (0)

static char **put_strings(char **strings, size_t *count) {
    *count = strings ? g_strv_length(strings) : 0;
    return strings;
}

static Tsx__Extent *put_block(Writer *w, GBytes *block) {
    Tsx__Extent *extent = new_message(w, &tsx__extent__descriptor);
    extent->offset = w->data_bytes;
    extent->size = g_bytes_get_size(block);
    g_ptr_array_add(w->blocks, block);
    w->data_bytes += round_up((int64_t)extent->size, CONTAINER_ALIGNMENT);
    return extent;
}

static Tsx__Extent *put_records(Writer *w, GArray *array) {
    return put_block(w, g_bytes_new_static(array->data, (size_t)array->len * g_array_get_element_size(array)));
}

static Tsx__Type *put_type(Writer *w, const Type *type) {
    Tsx__Type *message = new_message(w, &tsx__type__descriptor);
    message->dtype = type->dtype;
    message->n_dims = type->rank;
    message->dims = (int64_t *)type->dims;
    return message;
}

static Tsx__Tensor *put_tensor(Writer *w, const Tensor *tensor) {
    Tsx__Tensor *message = new_message(w, &tsx__tensor__descriptor);
    if (!tensor)
        return message;
    message->type = put_type(w, &tensor->type);
    if (tensor->type.dtype == DT_STRING) {
        PUT_LIST(w, message, strings, type_count(&tensor->type), (char *)string_text(((uint32_t *)tensor->data)[i]));
        return message;
    }
    message->data = g_hash_table_lookup(w->placed, tensor->data);
    if (!message->data || message->data->size != (uint64_t)type_bytes(&tensor->type))
        message->data = put_block(w, g_bytes_new_static(tensor->data, type_bytes(&tensor->type)));
    if (message->data->size)
        g_hash_table_insert(w->placed, tensor->data, message->data);
    return message;
}

static Tsx__Declared *put_declared(Writer *w, const ValueInfo *declared) {
    Tsx__Declared *message = new_message(w, &tsx__declared__descriptor);
    message->name = declared->name;
    message->type = put_type(w, &declared->type);
    PUT_LIST(w, message, symbols, declared->type.rank, (char *)(declared->symbols[i] ? declared->symbols[i] : ""));
    message->sequence = declared->sequence;
    message->is_optional = declared->optional;
    message->has_default = declared->has_default;
    message->ranked = declared->ranked;
    return message;
}

static Tsx__Device *put_device(Writer *w, const Device *device) {
    Tsx__Device *message = new_message(w, &tsx__device__descriptor);
    message->name = (char *)device->name;
    message->host = !device->target->tiled;
    message->chips = device->chips;
    message->tiles = device->tiles;
    message->bytes_per_tile = device->bytes_per_tile;
    message->workers = device->workers;
    message->ghz = device->ghz;
    message->fp32_macs = device->fp32_macs;
    message->fp16_macs = device->fp16_macs;
    message->exchange_bytes = device->exchange_bytes;
    message->sync_cycles = device->sync_cycles;
    message->host_gb_per_s = device->host_gb_per_s;
    message->link_gb_per_s = device->link_gb_per_s;
    message->description = device->target->tiled ? keep(w, device_describe(device)) : NULL;
    message->has_half_partials = message->half_partials = device->half_partials;
    return message;
}

static Tsx__Port *put_port(Writer *w, const Port *port) {
    Tsx__Port *message = new_message(w, &tsx__port__descriptor);
    message->name = port->name;
    message->type = put_type(w, &port->type);
    message->updates = port->updates;
    return message;
}

static Tsx__Layout *put_layout(Writer *w, const View *view) {
    Tsx__Layout *message = new_message(w, &tsx__layout__descriptor);
    message->type = put_type(w, &view->type);
    message->n_strides = view->type.rank;
    message->strides = (int64_t *)view->strides;
    return message;
}

static Tsx__Kernel *put_kernel(Writer *w, const Kernel *kernel) {
    Tsx__Kernel *message = new_message(w, &tsx__kernel__descriptor);
    const Op *op = &kernel->op;
    GString *attributes = g_string_new(NULL);
    if (op->primitive->fields)
        fields_print(op->primitive->fields, op->attrs, attributes);
    message->primitive = (char *)op->primitive->name;
    message->attributes = keep(w, g_string_free(attributes, FALSE));
    PUT_LIST(w, message, inputs, op->input_count, put_layout(w, &kernel->operands[i]));
    PUT_LIST(w, message, outputs, op->output_count, put_layout(w, &kernel->operands[op->input_count + i]));
    return message;
}

static Tsx__Cadence *put_cadence(Writer *w, const Cadence *c) {
    Tsx__Cadence *message = new_message(w, &tsx__cadence__descriptor);
    *message = (Tsx__Cadence){message->base,  c->first_beat, c->beats,  c->slots,
                              c->from_stride, c->to_stride,  c->stream, c->stage};
    return message;
}

static Tsx__Repetition *put_repetition(Writer *w, const Repetition *r) {
    Tsx__Repetition *message = new_message(w, &tsx__repetition__descriptor);
    *message = (Tsx__Repetition){message->base, r->period, r->laps, r->batches, r->replicas};
    return message;
}

static Tsx__Step *put_step(Writer *w, const Step *step) {
    Tsx__Step *message = new_message(w, &tsx__step__descriptor);
    message->kind = step->kind;
    message->first = step->first;
    message->count = step->count;
    message->condition = step->condition;
    message->name = step->name;
    message->origin = step->origin;
    message->flops = step->flops;
    message->has_feeds_next = message->feeds_next = step->feeds_next;
    message->has_rounds = step->rounds != 0;
    message->rounds = step->rounds;
    message->cadence = step->cadence.beats ? put_cadence(w, &step->cadence) : NULL;
    return message;
}

static Tsx__Program *put_program(Writer *w, const Program *program) {
    Tsx__Program *message = new_message(w, &tsx__program__descriptor);
    message->device = put_device(w, &program->device);
    PUT_LIST(w, message, inputs, program->inputs->len, put_port(w, &g_array_index(program->inputs, Port, i)));
    PUT_LIST(w, message, outputs, program->outputs->len, put_port(w, &g_array_index(program->outputs, Port, i)));
    PUT_LIST(w, message, weights, program->weights->len, put_tensor(w, g_ptr_array_index(program->weights, i)));
    PUT_LIST(w, message, kernels, program->kernels->len, put_kernel(w, program_kernel(program, i)));
    PUT_LIST(w, message, steps, program->steps->len, put_step(w, program_step(program, i)));
    PUT_LIST(w, message, names, program->names->len, g_ptr_array_index(program->names, i));
    message->setup_steps = program->setup_steps;
    message->repetition = program->repetition.period ? put_repetition(w, &program->repetition) : NULL;
    message->has_traps_overflow = message->traps_overflow = program->traps_overflow;
    message->tile_bytes = put_records(w, program->tile_bytes);
    message->vertices = put_records(w, program->vertices);
    message->addresses = put_records(w, program->addresses);
    message->copies = put_records(w, program->copies);
    message->allocations = put_records(w, program->allocations);
    return message;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static char **sorted_names(Writer *w, GHashTable *table, guint *count) {
    *count = 0;
    char **names = table ? keep(w, g_hash_table_get_keys_as_array(table, count)) : NULL;
    if (names)
        qsort(names, *count, sizeof *names, compare_names);
    return names;
}

static Tsx__NamedNumbers *put_numbers(Writer *w, char *name, Dims numbers) {
    Tsx__NamedNumbers *message = new_message(w, &tsx__named_numbers__descriptor);
    message->name = name;
    PUT_LIST(w, message, numbers, numbers.count, numbers.at[i]);
    return message;
}

static Tsx__NamedTensor *put_named_tensor(Writer *w, char *name, const Tensor *tensor) {
    Tsx__NamedTensor *message = new_message(w, &tsx__named_tensor__descriptor);
    message->name = name;
    message->tensor = put_tensor(w, tensor);
    return message;
}

static void put_tables(Writer *w, const CompileOptions *options, Tsx__Options *message) {
    guint count;
    char **names = sorted_names(w, options->shapes, &count);
    PUT_LIST(w, message, shapes, count,
             put_numbers(w, names[i], *(Dims *)g_hash_table_lookup(options->shapes, names[i])));
    names = sorted_names(w, options->dims, &count);
    PUT_LIST(w, message, dims, count,
             put_numbers(w, names[i], DIMS(*(int64_t *)g_hash_table_lookup(options->dims, names[i]))));
    names = sorted_names(w, options->constants, &count);
    PUT_LIST(w, message, constants, count,
             put_named_tensor(w, names[i], g_hash_table_lookup(options->constants, names[i])));
    GHashTable *priorities = options->passes.inplace_priority;
    names = sorted_names(w, priorities, &count);
    PUT_LIST(w, message, inplace_priorities, count,
             put_numbers(w, names[i], DIMS(GPOINTER_TO_INT(g_hash_table_lookup(priorities, names[i])))));
}

static Tsx__Options *put_options(Writer *w, const CompileOptions *options) {
    Tsx__Options *message = new_message(w, &tsx__options__descriptor);
    message->device = put_device(w, &options->device);
    put_tables(w, options, message);
    message->outputs = put_strings(options->outputs, &message->n_outputs);
    message->disabled_passes = put_strings(options->passes.disabled, &message->n_disabled_passes);
    message->grad = put_strings(options->passes.grad, &message->n_grad);
    message->keep_fp32 = put_strings(options->passes.keep_fp32, &message->n_keep_fp32);
    message->prepare = put_strings(options->prepare, &message->n_prepare);
    message->cuts = put_strings(options->lowering.cuts, &message->n_cuts);
    message->has_pipeline = message->pipeline = options->lowering.chips.pipeline;
    message->has_replicas = (message->replicas = options->lowering.chips.replicas) > 0;
    message->has_batches_per_step = (message->batches_per_step = options->lowering.chips.batches_per_step) > 0;
    message->static_only = options->static_only;
    message->has_half_state = message->half_state = options->half_state;
    message->last_positions = put_strings(options->last_positions, &message->n_last_positions);
    message->has_batch = options->batch > 0;
    message->batch = options->batch;
    message->optimize = options->passes.optimize;
    message->half_precision = options->passes.half_precision;
    message->weights = (char *)width_name(options->passes.lossy.weights);
    message->activations = (char *)width_name(options->passes.lossy.activations);
    message->verify = options->passes.verify;
    message->fuse = options->lowering.fuse;
    return message;
}

static Tsx__PackedWeight *put_packed_weight(Writer *w, const StoredWeight *weight) {
    Tsx__PackedWeight *message = new_message(w, &tsx__packed_weight__descriptor);
    message->key_low = weight->key.low;
    message->key_high = weight->key.high;
    message->tensor = put_tensor(w, weight->tensor);
    return message;
}

// Nothing may follow the spares.
static void put_model_data(Writer *w, const GPtrArray *tensors, const GArray *checksums, Tsx__Staged *message) {
    PUT_LIST(w, message, checksums, checksums ? checksums->len : 0, g_array_index(checksums, uint64_t, i));
    PUT_LIST(w, message, tensors, tensors ? tensors->len : 0,
             i < message->n_checksums && message->checksums[i] ? NULL : put_tensor(w, tensors->pdata[i]));
    message->has_spares_offset = true;
    message->spares_offset = w->data_bytes;
    for (size_t i = 0; i < message->n_tensors; i++)
        if (!message->tensors[i])
            message->tensors[i] = put_tensor(w, tensors->pdata[i]);
}

static Tsx__Staged *put_staged(Writer *w, const Executable *executable) {
    Tsx__Staged *message = new_message(w, &tsx__staged__descriptor);
    const GPtrArray *prepared = executable->prepared;
    const GArray *weights = executable->weights;
    message->model = put_block(w, g_bytes_ref(executable->model));
    message->options = put_options(w, &executable->options);
    PUT_LIST(w, message, prepared, prepared ? prepared->len : 0, put_program(w, prepared->pdata[i]));
    PUT_LIST(w, message, weights, weights ? weights->len : 0,
             put_packed_weight(w, &g_array_index(weights, StoredWeight, i)));
    message->packed_by = VERSION;
    put_model_data(w, executable->tensors, executable->checksums, message);
    return message;
}

static Tsx__Summary *put_summary(Writer *w, const ModelSummary *summary) {
    Tsx__Summary *message = new_message(w, &tsx__summary__descriptor);
    message->producer = summary->producer;
    message->opsets = summary->opsets;
    message->nodes = summary->nodes;
    message->parameters = summary->parameters;
    message->parameter_bytes = summary->parameter_bytes;
    message->properties = put_strings(summary->properties, &message->n_properties);
    message->metadata = put_strings(summary->metadata, &message->n_metadata);
    return message;
}

static GBytes *describe(Writer *w, const Executable *executable) {
    Tsx__Executable *message = new_message(w, &tsx__executable__descriptor);
    const GArray *inputs = executable->inputs, *outputs = executable->outputs;
    const GPtrArray *defaults = executable->defaults;
    PUT_LIST(w, message, inputs, inputs->len, put_declared(w, &g_array_index(inputs, ValueInfo, i)));
    PUT_LIST(w, message, outputs, outputs->len, put_declared(w, &g_array_index(outputs, ValueInfo, i)));
    PUT_LIST(w, message, defaults, defaults ? defaults->len : 0, put_tensor(w, g_ptr_array_index(defaults, i)));
    message->plugins = put_strings(executable->plugins, &message->n_plugins);
    message->record = put_strings(executable->record, &message->n_record);
    message->state = put_strings(executable->options.state, &message->n_state);
    message->summary = put_summary(w, &executable->summary);
    if (executable->program)
        message->program = put_program(w, executable->program);
    else
        message->staged = put_staged(w, executable);

    uint8_t *packed = g_malloc(tsx__executable__get_packed_size(message));
    return g_bytes_new_take(packed, tsx__executable__pack(message, packed));
}

bool executable_write(const Executable *executable, const char *path, ThreadPool *pool, GError **error) {
    g_autoptr(GPtrArray) memory = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) blocks = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_autoptr(GHashTable) placed = g_hash_table_new(NULL, NULL);
    g_autoptr(GBytes) description = describe(&(Writer){memory, blocks, 0, placed}, executable);
    return container_write(path, pool, description, blocks, error);
}
