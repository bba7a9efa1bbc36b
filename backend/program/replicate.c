// All replicas have one layout, so a replica's program is the first one's, on tiles further on. They take each step
// together. Where the model itself jumps, each gets steps of its own, since each has its own condition.
#include "backend/program/link.h"

typedef struct {
    Program *program;
    int replicas;
    uint32_t tiles, address_count;     // of one replica
    const Route *routes;               // for each copy
    GArray *steps, *vertices, *copies; // the new ones
} Replicator;

static Address moved(const Replicator *r, Address address, int replica) {
    return program_is_tile(r->program, address_memory(address)) ? address + address_make(replica * r->tiles, 0)
                                                                : address;
}

static void add_work(const Replicator *r, const Step *step, int replica) {
    for (uint32_t i = step->first; step->kind == STEP_COMPUTE && i < step->first + step->count; i++) {
        Vertex vertex = *program_vertex(r->program, i);
        vertex.tile += replica * r->tiles;
        vertex.first_address += replica * r->address_count;
        g_array_append_val(r->vertices, vertex);
    }
    for (uint32_t i = step->first; step->kind == STEP_EXCHANGE && i < step->first + step->count; i++) {
        Route route = r->routes[i];
        if (route.receiver != EACH_REPLICA && route.receiver != replica)
            continue;
        Copy copy = *program_copy(r->program, i);
        copy.from = moved(r, copy.from, route.sender == EACH_REPLICA ? replica : route.sender);
        copy.first_receiver += replica * r->address_count;
        g_array_append_val(r->copies, copy);
    }
}

// One step, for replicas [first, end).
static void add_step(const Replicator *r, guint index, int first, int end) {
    const Step *old = program_step(r->program, index);
    const GArray *work = old->kind == STEP_COMPUTE ? r->vertices : r->copies;
    Step step = *old;
    step.name = g_strdup(old->name);
    step.origin = g_strdup(old->origin);
    step.flops *= end - first;
    step.first = old->kind == STEP_JUMP ? r->steps->len + old->first - index : work->len;
    for (int replica = first; replica < end; replica++)
        add_work(r, old, replica);
    if (old->kind == STEP_JUMP)
        step.condition = old->count ? moved(r, old->condition, first) : 0;
    else
        step.count = work->len - step.first;
    g_array_append_val(r->steps, step);
}

// For each step, whether it lies between a jump of the model's and that jump's target.
static bool *find_jumped(const Program *program) {
    bool *jumped = g_new0(bool, program->steps->len + 1);
    for (guint i = 0; i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        for (guint k = MIN(i, step->first); step->kind == STEP_JUMP && !step->jump && k < MAX(i + 1, step->first); k++)
            jumped[k] = true;
    }
    return jumped;
}

// A step of the first replica is now at `index`, and that of each other `stride` further on.
typedef struct {
    uint32_t index, stride;
} Renumbering;

static Renumbering *add_steps(const Replicator *r) {
    guint count = r->program->steps->len;
    g_autofree bool *jumped = find_jumped(r->program);
    Renumbering *numbers = g_new(Renumbering, count + 1);
    for (guint first = 0, end = 1; first < count; first = end++) {
        while (jumped[first] && jumped[end])
            end++;
        for (guint i = first; i < end; i++)
            numbers[i] = (Renumbering){r->steps->len + i - first, jumped[i] ? end - first : 0};
        if (!jumped[first])
            add_step(r, first, 0, r->replicas);
        for (int replica = 0; jumped[first] && replica < r->replicas; replica++)
            for (guint i = first; i < end; i++)
                add_step(r, i, replica, replica + 1);
    }
    return numbers;
}

static void add_memory(const Replicator *r, const Renumbering *numbers) {
    Program *program = r->program;
    guint count = program->allocations->len;
    g_array_set_size(program->allocations, count * r->replicas);
    g_array_set_size(program->addresses, r->address_count * r->replicas);
    Allocation *allocations = (Allocation *)program->allocations->data;
    Address *addresses = (Address *)program->addresses->data;
    int64_t *extents = (int64_t *)program->tile_bytes->data;
    for (int replica = r->replicas - 1; replica >= 0; replica--) {
        for (size_t i = 0; i < count; i++) {
            Allocation a = allocations[i];
            bool lasts = a.first_step == 0 && a.last_step == program->steps->len - 1;
            a.tile += replica * r->tiles;
            a.first_step = lasts ? 0 : numbers[a.first_step].index + replica * numbers[a.first_step].stride;
            a.last_step =
                lasts ? r->steps->len - 1 : numbers[a.last_step].index + replica * numbers[a.last_step].stride;
            allocations[(size_t)replica * count + i] = a;
        }
        for (size_t i = 0; i < r->address_count; i++)
            addresses[(size_t)replica * r->address_count + i] = moved(r, addresses[i], replica);
        for (size_t tile = 0; tile < r->tiles; tile++)
            extents[(size_t)replica * r->tiles + tile] = extents[tile];
    }
}

static void replace_contents(GArray *array, const GArray *contents) {
    g_array_append_vals(g_array_set_size(array, 0), contents->data, contents->len);
}

bool replicate_program(Program *program, const Route *routes, GError **error) {
    int replicas = program->repetition.replicas;
    guint longest = MAX(MAX(program->addresses->len, program->copies->len), program->allocations->len);
    if ((int64_t)longest * replicas > INT32_MAX)
        return fail(error, "%d replicas make too long a program", replicas);
    g_autoptr(GArray) steps = g_array_new(false, false, sizeof(Step));
    g_autoptr(GArray) vertices = g_array_new(false, false, sizeof(Vertex));
    g_autoptr(GArray) copies = g_array_new(false, false, sizeof(Copy));
    Replicator r = {program,  replicas, program->tile_bytes->len / replicas, program->addresses->len, routes, steps,
                    vertices, copies};
    g_autofree Renumbering *numbers = add_steps(&r);
    add_memory(&r, numbers);
    replace_contents(program->steps, steps);
    replace_contents(program->vertices, vertices);
    replace_contents(program->copies, copies);
    return true;
}
