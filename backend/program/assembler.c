// While a program is being assembled, an address holds a buffer's number where its memory will go; linking puts that
// right. Each use of a buffer stretches its life to the current step.
#include "backend/program/assembler.h"

#include "backend/program/link.h"
#include "backend/target.h"
#include "ir/ops/map.h"

#include <string.h>
#include <xxhash.h>

// An exchange has many copies and few layouts, so the kernels of recent ones are found without simplifying them.
enum { RECENT_COPIES = 1024 };
typedef struct {
    XXH128_hash_t layouts;
    uint32_t kernel;
} RecentCopy;

struct Assembler {
    Program *program;
    GArray *buffers;     // Buffer: the inputs, the outputs, and then all others
    GArray *preloads;    // Copy
    GHashTable *kernels; // KernelKey * -> index
    GHashTable *weights; // Tensor * -> BufferId
    GHashTable *names;   // char * -> index in program->names
    GByteArray *key;     // the kernel being looked up
    Step next;           // begun, but not in the program until it has work
    bool step_is_open;
    Cadence cadence;
    Route route;
    GArray *routes[2]; // Route, for each copy and each preload that came before the current one was set
    const char *last_name;
    uint32_t last_name_index;
    guint first_alike; // the latest copies, from this one on, have the same receivers
    RecentCopy recent_copies[RECENT_COPIES];
};

typedef struct {
    size_t size;
    const void *bytes;
} KernelKey;

static guint kernel_key_hash(const void *key) {
    return (guint)XXH3_64bits(((const KernelKey *)key)->bytes, ((const KernelKey *)key)->size);
}

static gboolean kernel_key_equal(const void *left, const void *right) {
    const KernelKey *a = left, *b = right;
    return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

static Buffer *buffer_at(const Assembler *a, BufferId id) {
    return &g_array_index(a->buffers, Buffer, id);
}

static BufferId add_buffer(Assembler *a, Buffer buffer) {
    buffer.first_step = -1;
    buffer.lasts = buffer.kind == BUFFER_WEIGHT;
    g_array_append_val(a->buffers, buffer);
    return (BufferId)a->buffers->len - 1;
}

static void add_port(Assembler *a, GArray *ports, const char *name, const Type *type, int updates) {
    Port port = {g_strdup(name ? name : ""), *type, updates};
    g_array_append_val(ports, port);
    add_buffer(a, (Buffer){.memory = (int32_t)(a->program->tile_bytes->len + a->buffers->len), .external = true});
}

Assembler *assembler_new(const Device *device, const Graph *graph) {
    Assembler *a = g_new0(Assembler, 1);
    a->program = program_new(device);
    a->buffers = g_array_new(false, false, sizeof(Buffer));
    a->preloads = g_array_new(false, true, sizeof(Copy));
    a->kernels = g_hash_table_new_full(kernel_key_hash, kernel_key_equal, g_free, NULL);
    a->weights = g_hash_table_new(NULL, NULL);
    a->names = g_hash_table_new(g_str_hash, g_str_equal);
    a->key = g_byte_array_new();
    a->route = WITHIN_EACH;
    for (int i = 0; i < 2; i++)
        a->routes[i] = g_array_new(false, false, sizeof(Route));
    g_array_set_size(a->program->tile_bytes, device_tile_count(device));
    for (int i = 0; i < (int)graph->inputs->len; i++)
        add_port(a, a->program->inputs, graph_input(graph, i)->name, &graph_input(graph, i)->type, -1);
    for (int i = 0; i < (int)graph->outputs->len; i++) {
        const GraphOutput *output = graph_output(graph, i);
        add_port(a, a->program->outputs, output->name, &output->value->type, output->updates);
    }
    return a;
}

static void drop_next_step(Assembler *a) {
    g_clear_pointer(&a->next.name, g_free);
    g_clear_pointer(&a->next.origin, g_free);
    a->step_is_open = false;
}

void assembler_free(Assembler *a) {
    if (!a)
        return;
    drop_next_step(a);
    program_unref(a->program);
    g_array_unref(a->buffers);
    g_array_unref(a->preloads);
    g_hash_table_unref(a->kernels);
    g_hash_table_unref(a->weights);
    g_hash_table_unref(a->names);
    g_byte_array_unref(a->key);
    g_array_unref(a->routes[0]);
    g_array_unref(a->routes[1]);
    g_free(a);
}

static bool is_tiled(const Assembler *a) {
    return a->program->device.target->tiled;
}

static uint32_t intern_name(Assembler *a, const char *name) {
    if (name == a->last_name) // a tensor's buffers come together
        return a->last_name_index;
    GPtrArray *names = a->program->names;
    void *index;
    if (!g_hash_table_lookup_extended(a->names, name, NULL, &index)) {
        index = GUINT_TO_POINTER(names->len);
        g_ptr_array_add(names, g_strdup(name));
        g_hash_table_insert(a->names, names->pdata[names->len - 1], index);
    }
    a->last_name = name;
    return a->last_name_index = GPOINTER_TO_UINT(index);
}

BufferId assembler_buffer(Assembler *a, int tile, int64_t bytes, BufferKind kind, const char *name) {
    uint32_t index = intern_name(a, name ? name : "");
    return add_buffer(a, (Buffer){.bytes = bytes, .memory = tile, .name = index, .kind = kind});
}

BufferId assembler_unpinned_buffer(Assembler *a, int chip, int64_t bytes, const char *name) {
    BufferId id = assembler_buffer(a, chip * a->program->device.tiles, bytes, BUFFER_WEIGHT, name);
    buffer_at(a, id)->unpinned = true;
    return id;
}

BufferId assembler_input(G_GNUC_UNUSED Assembler *a, int input) {
    return input;
}

BufferId assembler_output(Assembler *a, int output) {
    return (BufferId)a->program->inputs->len + output;
}

BufferId assembler_weight(Assembler *a, Tensor *tensor) {
    void *found;
    if (g_hash_table_lookup_extended(a->weights, tensor, NULL, &found))
        return GPOINTER_TO_INT(found);
    uint32_t memory = program_weight_memory(a->program, (int)a->program->weights->len);
    g_ptr_array_add(a->program->weights, tensor_ref(tensor));
    BufferId id = add_buffer(a, (Buffer){.memory = (int32_t)memory, .external = true});
    g_hash_table_insert(a->weights, tensor, GINT_TO_POINTER(id));
    return id;
}

static void append_layout(GByteArray *key, const View *view) {
    int64_t words[1 + 2 * MAX_RANK] = {view->type.dtype << 8 | view->type.rank};
    int count = 1;
    for (int axis = 0; axis < view->type.rank; axis++) {
        words[count++] = view->type.dims[axis];
        words[count++] = view->strides[axis];
    }
    g_byte_array_append(key, (const guint8 *)words, count * sizeof *words);
}

static uint32_t add_kernel(Assembler *a, const Op *op, const Operand *operands) {
    int count = op->input_count + op->output_count;
    Kernel kernel = {*op, g_new(View, count)};
    kernel.op.attrs = g_memdup2(op->attrs, op->primitive->attrs_size);
    for (int i = 0; i < count; i++) {
        kernel.operands[i] = operands[i].view;
        kernel.operands[i].data = NULL;
    }
    uint32_t index = a->program->kernels->len;
    g_array_append_val(a->program->kernels, kernel);

    KernelKey *key = g_malloc(sizeof *key + a->key->len);
    *key = (KernelKey){a->key->len, memcpy(key + 1, a->key->data, a->key->len)};
    g_hash_table_insert(a->kernels, key, GUINT_TO_POINTER(index));
    return index;
}

static uint32_t intern_kernel(Assembler *a, const Op *op, const Operand *operands) {
    uint64_t head[] = {(uintptr_t)op->primitive, op->input_count, op->output_count};
    g_byte_array_set_size(a->key, 0);
    g_byte_array_append(a->key, (const guint8 *)head, sizeof head);
    if (op->primitive->fields)
        fields_serialize(op->primitive->fields, op->attrs, a->key);
    for (int i = 0; i < op->input_count + op->output_count; i++)
        append_layout(a->key, &operands[i].view);
    void *found;
    if (g_hash_table_lookup_extended(a->kernels, &(KernelKey){a->key->len, a->key->data}, NULL, &found))
        return GPOINTER_TO_UINT(found);
    return add_kernel(a, op, operands);
}

void assembler_step(Assembler *a, StepKind kind, const char *name, const char *origin, double flops) {
    drop_next_step(a);
    a->next = (Step){
        .kind = kind, .name = g_strdup(name ? name : ""), .origin = g_strdup(origin ? origin : ""), .flops = flops};
    a->next.cadence = a->cadence;
}

// The step that work is about to join.
static Step *open_step(Assembler *a, StepKind kind, uint32_t first) {
    GArray *steps = a->program->steps;
    g_assert(a->next.kind == kind && (a->step_is_open || a->next.name));
    if (!a->step_is_open) {
        a->next.first = first;
        g_array_append_val(steps, a->next);
        a->next.name = a->next.origin = NULL;
        a->step_is_open = true;
    }
    return &g_array_index(steps, Step, steps->len - 1);
}

// Makes a buffer live in the current step, and for `further` steps after it.
static void touch(Assembler *a, BufferId id, int further) {
    Buffer *buffer = buffer_at(a, id);
    int step = MAX((int)a->program->steps->len - 1, 0);
    if (buffer->first_step < 0)
        buffer->first_step = step;
    buffer->last_step = MAX(buffer->last_step, step + further);
}

static Address use(Assembler *a, const Operand *operand, int further) {
    touch(a, operand->buffer, further);
    // An empty view touches nothing, wherever slicing has left its first element.
    return buffer_address(operand->buffer,
                          dims_empty(operand->view.type.dims, operand->view.type.rank) ? 0 : operand->offset);
}

void assembler_vertex(Assembler *a, int tile, const Op *op, const Operand *operands) {
    Program *program = a->program;
    open_step(a, STEP_COMPUTE, program->vertices->len)->count++;
    Vertex vertex = {intern_kernel(a, op, operands), tile, program->addresses->len};
    g_array_append_val(program->vertices, vertex);
    for (int i = 0; i < op->input_count + op->output_count; i++) {
        Address address = use(a, &operands[i], 0);
        g_array_append_val(program->addresses, address);
    }
}

static uint32_t intern_copy(Assembler *a, const View *from, const View *to) {
    int64_t words[1 + 3 * MAX_RANK];
    int count = 0;
    words[count++] = to->type.dtype;
    for (int axis = 0; axis < to->type.rank; axis++)
        if (to->type.dims[axis] != 1) {
            words[count++] = to->type.dims[axis];
            words[count++] = from->strides[axis];
            words[count++] = to->strides[axis];
        }
    XXH128_hash_t layouts = XXH3_128bits(words, count * sizeof *words);
    RecentCopy *recent = &a->recent_copies[layouts.low64 % RECENT_COPIES];
    if (!XXH128_isEqual(recent->layouts, layouts)) {
        View views[] = {*to, *from};
        views_simplify(views, 2);
        Op op = {&map_primitive, &(MapAttrs){.op = OP_COPY}, 1, 1};
        *recent = (RecentCopy){layouts, intern_kernel(a, &op, (Operand[]){{views[1]}, {views[0]}})};
    }
    return recent->kernel;
}

// Returns whether the copy shares its receiver with the one before, which it may only if `may_share`.
static bool append_copy(Assembler *a, GArray *copies, const Operand *from, const Operand *to, bool may_share) {
    GArray *addresses = a->program->addresses;
    Address target = use(a, to, 0), base = target & ~(Address)UINT32_MAX;
    const Copy *last = may_share && copies->len ? &g_array_index(copies, Copy, copies->len - 1) : NULL;
    bool shares = last && last->first_receiver == addresses->len - 1 &&
                  g_array_index(addresses, Address, last->first_receiver) == base;
    if (!shares)
        g_array_append_val(addresses, base);
    // A source outlives the next compute set, so that a tile may start on that while others are still receiving.
    Copy copy = {use(a, from, is_tiled(a)), addresses->len - 1, 1, (uint32_t)target,
                 intern_copy(a, &from->view, &to->view)};
    g_array_append_val(copies, copy);
    return shares;
}

void assembler_copy(Assembler *a, const Operand *from, const Operand *to) {
    if (dims_empty(to->view.type.dims, to->view.type.rank))
        return;
    GArray *copies = a->program->copies;
    Step *step = open_step(a, STEP_EXCHANGE, copies->len);
    if (!append_copy(a, copies, from, to, step->count++ > 0))
        a->first_alike = copies->len - 1;
}

void assembler_copy_alike(Assembler *a, BufferId from, int64_t further) {
    GArray *copies = a->program->copies;
    Copy copy = *program_copy(a->program, copies->len - 1);
    g_assert(a->step_is_open && copy.receiver_count == 1);
    open_step(a, STEP_EXCHANGE, copies->len)->count++;
    touch(a, from, is_tiled(a));
    copy.from = buffer_address(from, offset_in_buffer(copy.from));
    copy.offset += (uint32_t)further;
    g_array_append_val(copies, copy);
}

void assembler_preload(Assembler *a, const Operand *from, const Operand *to) {
    g_assert(buffer_at(a, to->buffer)->kind == BUFFER_WEIGHT);
    if (!dims_empty(to->view.type.dims, to->view.type.rank))
        append_copy(a, a->preloads, from, to, true);
}

void assembler_add_receiver(Assembler *a, BufferId buffer) {
    Program *program = a->program;
    const Copy *first = program_copy(program, a->first_alike);
    g_assert(a->step_is_open && first->first_receiver + first->receiver_count == program->addresses->len);
    touch(a, buffer, 0);
    Address base =
        buffer_address(buffer, offset_in_buffer(g_array_index(program->addresses, Address, first->first_receiver)));
    g_array_append_val(program->addresses, base);
    for (guint i = a->first_alike; i < program->copies->len; i++)
        g_array_index(program->copies, Copy, i).receiver_count++;
}

int assembler_label(Assembler *a) {
    drop_next_step(a);
    return (int)a->program->steps->len;
}

int assembler_jump(Assembler *a, const Operand *condition, int label) {
    assembler_step(a, STEP_JUMP, "Jump", NULL, 0);
    Step *step = open_step(a, STEP_JUMP, label);
    if (condition) {
        step->count = 1;
        step->condition = use(a, condition, 0);
    }
    return assembler_label(a) - 1;
}

void assembler_retarget(Assembler *a, int jump, int label) {
    g_array_index(a->program->steps, Step, jump).first = label;
}

void assembler_repeat(Assembler *a, int label, int64_t rounds) {
    int jump = assembler_jump(a, NULL, label);
    g_array_index(a->program->steps, Step, jump).rounds = rounds;
}

Program *assembler_program(Assembler *a) {
    return a->program;
}

BufferId assembler_add_output(Assembler *a, const Port *port) {
    GArray *outputs = a->program->outputs;
    g_assert(a->buffers->len == a->program->inputs->len + outputs->len);
    add_port(a, outputs, port->name, &port->type, port->updates);
    g_array_index(outputs, Port, outputs->len - 1).spill = port->spill;
    return (BufferId)a->buffers->len - 1;
}

void assembler_route(Assembler *a, Route route) {
    for (int i = 0; a->program->repetition.replicas > 1 && i < 2; i++)
        while (a->routes[i]->len < (i ? a->preloads : a->program->copies)->len)
            g_array_append_val(a->routes[i], a->route);
    a->route = route;
}

void assembler_cadence(Assembler *a, const Cadence *cadence) {
    a->cadence = *cadence;
}

void assembler_keep(Assembler *a, BufferId buffer) {
    buffer_at(a, buffer)->lasts = true;
}

void assembler_leave(Assembler *a, JumpKind kind, const Operand *condition, int port) {
    int jump = assembler_jump(a, condition, assembler_label(a) + 1);
    g_array_index(a->program->steps, Step, jump).jump = kind;
    g_array_index(a->program->steps, Step, jump).port = port;
}

Program *assembler_finish(Assembler *a, GError **error) {
    Program *program = a->program;
    assembler_route(a, WITHIN_EACH);
    g_array_append_vals(a->routes[0], a->routes[1]->data, a->routes[1]->len);
    bool fits = link_program(program, a->buffers, a->preloads, error) &&
                (program->repetition.replicas <= 1 || replicate_program(program, (Route *)a->routes[0]->data, error)) &&
                program->device.target->check_fit(program, error);
    return fits ? g_steal_pointer(&a->program) : NULL;
}
