// Threads share out the tiles. For each, a thread makes the copies that the tile receives and then runs its vertices,
// while the data is still in the cache. That joins an exchange to the compute set after it, and is done only where
// the compute set writes nothing that the exchange reads, so that the order cannot be told from the device's.
#include "backend/runtime/simulator.h"

#include "backend/codelets/codelet.h"
#include "backend/runtime/memory_check.h"
#include "backend/runtime/move.h"

#include <stdalign.h>
#include <time.h>

enum {
    PARTS_A_THREAD = 16,
    SMALL_STEP_BYTES = 32 << 10, // not worth waking threads for
};

// One tile's part in a step: ranges of the simulator's copies and vertices.
typedef struct {
    uint32_t first_copy, end_copy, first_vertex, end_vertex;
} Share;

// A step, with the compute set that is joined to it, if any.
typedef struct {
    uint32_t first_share, share_count;
    bool joined, parallel;
} Round;

typedef struct {
    alignas(64) Worker worker;
    char **operands;
    int64_t bytes_moved;
} Thread;

struct Simulator {
    Program *program;
    Pool *pool;
    GBytes *tile_memory, *scratch;
    char **memories; // the start of each memory
    MemoryCheck *check;

    Plan *plans;               // by kernel, for those of vertices
    Move *moves;               // and for those of copies
    GArray *copies, *vertices; // the program's, each step's sorted by tile
    GArray *shares;            // Share
    Round *rounds;             // by step
    Thread *threads;
    int thread_count;
};

static char *resolve(const Simulator *s, Address address) {
    return s->memories[address_memory(address)] + address_offset(address);
}

// Only the addresses that the program uses get memory, not each tile's whole size.
static bool allocate_tiles(Simulator *s, GError **error) {
    const Program *program = s->program;
    int64_t total = 0;
    for (guint tile = 0; tile < program->tile_bytes->len; tile++)
        total += round_up(g_array_index(program->tile_bytes, int64_t, tile), 64);
    if (!(s->tile_memory = bytes_allocate_dense(total + 1, error)))
        return false;
    s->memories = g_new0(char *, program_weight_memory(program, (int)program->weights->len));
    char *next = (char *)g_bytes_get_data(s->tile_memory, NULL);
    for (guint tile = 0; tile < program->tile_bytes->len; tile++) {
        s->memories[tile] = next;
        next += round_up(g_array_index(program->tile_bytes, int64_t, tile), 64);
    }
    for (guint i = 0; i < program->weights->len; i++)
        s->memories[program_weight_memory(program, (int)i)] = ((Tensor *)program->weights->pdata[i])->data;
    return true;
}

// A thread's scratch stands for a tile's registers and accumulators: nothing in it outlasts a vertex.
static bool plan_kernels(Simulator *s, GError **error) {
    const Program *program = s->program;
    int64_t scratch = 64;
    int operands = 1, threads = pool_threads(s->pool);
    for (guint i = 0; i < program->vertices->len; i++) {
        uint32_t kernel = program_vertex(program, i)->kernel;
        if (!s->plans[kernel].run && !plan_kernel(program_kernel(program, kernel), 1, &s->plans[kernel], error))
            return false;
        scratch = MAX(scratch, round_up((int64_t)s->plans[kernel].scratch_bytes, 64));
        operands = MAX(operands, kernel_operand_count(program_kernel(program, kernel)));
    }
    for (guint i = 0; i < program->copies->len; i++) {
        uint32_t kernel = program_copy(program, i)->kernel;
        if (!s->moves[kernel].kernel)
            s->moves[kernel] = move_plan(program_kernel(program, kernel));
    }
    if (!(s->scratch = bytes_allocate(scratch * threads, error)))
        return false;
    for (int i = 0; i < threads; i++) {
        s->threads[i].worker.scratch = (char *)g_bytes_get_data(s->scratch, NULL) + i * scratch;
        s->threads[i].operands = g_new(char *, operands + 8); // the spare keeps threads off one cache line
    }
    return true;
}

// What sorting a round's work needs to know of a tile. All but the tiles of the round at hand are zero.
typedef struct {
    uint32_t copies, vertices;
    int64_t written_low, written_high;
} Tally;

// A copy is made by the tile that receives it, or else by the one that sends it.
static uint32_t copying_tile(const Program *program, const Copy *copy) {
    uint32_t to = address_memory(copy->to), from = address_memory(copy->from);
    return program_is_tile(program, to) ? to : program_is_tile(program, from) ? from : 0;
}

static void reach_of(const View *layout, Address address, int64_t *low, int64_t *high) {
    view_reach(layout, low, high);
    *low += (int64_t)address_offset(address);
    *high += (int64_t)address_offset(address);
}

static bool may_join(const Program *program, const Step *exchange, const Step *compute, Tally *tallies) {
    int64_t low, high;
    for (uint32_t i = compute->first; i < compute->first + compute->count; i++) {
        const Vertex *vertex = program_vertex(program, i);
        const Kernel *kernel = program_kernel(program, vertex->kernel);
        Tally *tally = &tallies[vertex->tile];
        for (int k = kernel->op.input_count; k < kernel_operand_count(kernel); k++) {
            reach_of(&kernel->operands[k], vertex_addresses(program, vertex)[k], &low, &high);
            tally->written_low = tally->written_high ? MIN(tally->written_low, low) : low;
            tally->written_high = MAX(tally->written_high, high);
        }
    }
    bool clear = true;
    for (uint32_t i = exchange->first; clear && i < exchange->first + exchange->count; i++) {
        const Copy *copy = program_copy(program, i);
        uint32_t source = address_memory(copy->from);
        if (!program_is_tile(program, source) || source == copying_tile(program, copy))
            continue;
        reach_of(&program_kernel(program, copy->kernel)->operands[0], copy->from, &low, &high);
        clear = high <= tallies[source].written_low || low >= tallies[source].written_high;
    }
    for (uint32_t i = compute->first; i < compute->first + compute->count; i++)
        tallies[program_vertex(program, i)->tile] = (Tally){0};
    return clear;
}

// Sorts the work of an exchange and a compute set by tile, by counting. Either step may be empty.
static Round list_shares(Simulator *s, const Step *exchange, const Step *compute, Tally *tallies) {
    const Program *program = s->program;
    g_autoptr(GArray) tiles = g_array_new(false, false, sizeof(uint32_t));
    int64_t bytes = 0;
    for (uint32_t i = 0; i < compute->count; i++) {
        const Vertex *vertex = program_vertex(program, compute->first + i);
        if (tallies[vertex->tile].vertices++ == 0)
            g_array_append_val(tiles, vertex->tile);
        bytes += type_bytes(&program_kernel(program, vertex->kernel)->operands[0].type);
    }
    for (uint32_t i = 0; i < exchange->count; i++) {
        const Copy *copy = program_copy(program, exchange->first + i);
        uint32_t tile = copying_tile(program, copy);
        if (tallies[tile].copies++ == 0 && tallies[tile].vertices == 0)
            g_array_append_val(tiles, tile);
        bytes += s->moves[copy->kernel].bytes;
    }
    Round round = {s->shares->len, tiles->len, .parallel = bytes >= SMALL_STEP_BYTES};
    uint32_t copies = s->copies->len, vertices = s->vertices->len;
    for (guint i = 0; i < tiles->len; i++) {
        Tally *tally = &tallies[g_array_index(tiles, uint32_t, i)];
        Share share = {copies, copies + tally->copies, vertices, vertices + tally->vertices};
        g_array_append_val(s->shares, share);
        *tally = (Tally){copies, vertices};
        copies = share.end_copy;
        vertices = share.end_vertex;
    }
    g_array_set_size(s->copies, copies);
    g_array_set_size(s->vertices, vertices);
    for (uint32_t i = 0; i < exchange->count; i++) {
        const Copy *copy = program_copy(program, exchange->first + i);
        g_array_index(s->copies, Copy, tallies[copying_tile(program, copy)].copies++) = *copy;
    }
    for (uint32_t i = 0; i < compute->count; i++) {
        const Vertex *vertex = program_vertex(program, compute->first + i);
        g_array_index(s->vertices, Vertex, tallies[vertex->tile].vertices++) = *vertex;
    }
    for (guint i = 0; i < tiles->len; i++)
        tallies[g_array_index(tiles, uint32_t, i)] = (Tally){0};
    return round;
}

static void list_rounds(Simulator *s) {
    const Program *program = s->program;
    const Step none = {0};
    g_autofree Tally *tallies = g_new0(Tally, program->tile_bytes->len);
    for (guint i = 0; i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        const Step *next = i + 1 < program->steps->len && i + 1 != program->setup_steps ? step + 1 : NULL;
        if (step->kind == STEP_EXCHANGE && next && next->kind == STEP_COMPUTE &&
            may_join(program, step, next, tallies)) {
            s->rounds[i] = s->rounds[i + 1] = list_shares(s, step, next, tallies);
            s->rounds[i++].joined = true;
        } else if (step->kind != STEP_JUMP) {
            bool is_exchange = step->kind == STEP_EXCHANGE;
            s->rounds[i] = list_shares(s, is_exchange ? step : &none, is_exchange ? &none : step, tallies);
        }
    }
}

typedef struct {
    const Simulator *s;
    const Round *round;
    int parts;
    bool copies, vertices;
} Work;

static void run_vertex(const Simulator *s, const Vertex *vertex, Thread *thread) {
    const Plan *plan = &s->plans[vertex->kernel];
    const Address *addresses = vertex_addresses(s->program, vertex);
    for (int i = 0; i < kernel_operand_count(plan->kernel); i++)
        thread->operands[i] = s->memories[vertex->tile] + address_offset(addresses[i]);
    for (int part = 0; part < plan->parts; part++)
        plan->run(plan, thread->operands, part, &thread->worker);
}

static void run_part(void *data, int part, int thread_number) {
    const Work *work = data;
    const Simulator *s = work->s;
    Thread *thread = &s->threads[thread_number];
    const Share *shares = &g_array_index(s->shares, Share, work->round->first_share);
    int64_t count = work->round->share_count;
    for (const Share *share = shares + count * part / work->parts, *end = shares + count * (part + 1) / work->parts;
         share < end; share++) {
        for (uint32_t i = share->first_copy; work->copies && i < share->end_copy; i++) {
            const Copy *copy = &g_array_index(s->copies, Copy, i);
            move_run(&s->moves[copy->kernel], resolve(s, copy->to), resolve(s, copy->from));
            thread->bytes_moved += s->moves[copy->kernel].bytes;
        }
        for (uint32_t i = share->first_vertex; work->vertices && i < share->end_vertex; i++)
            run_vertex(s, &g_array_index(s->vertices, Vertex, i), thread);
    }
}

static bool run_round(Simulator *s, guint index, bool joined, GError **error) {
    const Step *step = program_step(s->program, index);
    const Round *round = &s->rounds[index];
    int threads = pool_threads(s->pool);
    Work work = {s, round, round->parallel ? MIN((int)round->share_count, threads * PARTS_A_THREAD) : 1,
                 step->kind == STEP_EXCHANGE, step->kind == STEP_COMPUTE || joined};
    if (round->share_count > 0)
        pool_run(s->pool, work.parts, run_part, &work);
    bool failed = false;
    step += joined;
    for (int i = 0; i < threads; i++) {
        GError **found = &s->threads[i].worker.error;
        if (*found && !failed)
            g_propagate_prefixed_error(error, g_error_copy(*found),
                                       "node %s: ", step->origin && *step->origin ? step->origin : step->name);
        failed |= *found != NULL;
        g_clear_error(found);
    }
    return !failed;
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool run_steps(Simulator *s, guint first, guint end, double *step_seconds, GError **error) {
    for (guint next = first; next < end;) {
        guint index = next++;
        const Step *step = program_step(s->program, index);
        if (step->kind == STEP_JUMP) {
            next = step->count == 0 || !*resolve(s, step->condition) ? step->first : next;
            continue;
        }
        bool joined = s->rounds[index].joined && !step_seconds && !s->check;
        double start = step_seconds ? seconds_now() : 0;
        if ((s->check && !memory_check_step(s->check, index, error)) || !run_round(s, index, joined, error))
            return false;
        if (step_seconds)
            step_seconds[index] += seconds_now() - start;
        next += joined;
    }
    return true;
}

Simulator *simulator_new(Program *program, Pool *pool, const MachineOptions *options, GError **error) {
    if (!program_verify(program, error))
        return NULL;
    g_autoptr(Simulator) s = g_new0(Simulator, 1);
    s->program = program_ref(program);
    s->pool = pool;
    s->plans = g_new0(Plan, program->kernels->len + 1);
    s->moves = g_new0(Move, program->kernels->len + 1);
    s->copies = g_array_sized_new(false, false, sizeof(Copy), program->copies->len);
    s->vertices = g_array_sized_new(false, false, sizeof(Vertex), program->vertices->len);
    s->shares = g_array_new(false, false, sizeof(Share));
    s->rounds = g_new0(Round, program->steps->len + 1);
    s->thread_count = pool_threads(pool);
    s->threads = g_aligned_alloc0(s->thread_count, sizeof(Thread), alignof(Thread));
    if (!allocate_tiles(s, error) || !plan_kernels(s, error))
        return NULL;
    if (options && options->check_memory && !(s->check = memory_check_new(program, s->memories, error)))
        return NULL;
    list_rounds(s);
    return run_steps(s, 0, program->setup_steps, NULL, error) ? g_steal_pointer(&s) : NULL;
}

void simulator_free(Simulator *s) {
    if (!s)
        return;
    for (guint i = 0; i < s->program->kernels->len; i++)
        plan_clear(&s->plans[i]);
    for (int i = 0; i < s->thread_count; i++)
        g_free((void *)s->threads[i].operands);
    g_clear_pointer(&s->check, memory_check_free);
    g_aligned_free(s->threads);
    g_free(s->rounds);
    g_array_unref(s->shares);
    g_array_unref(s->vertices);
    g_array_unref(s->copies);
    g_free(s->moves);
    g_free(s->plans);
    g_free((void *)s->memories);
    g_bytes_unref(s->scratch);
    g_bytes_unref(s->tile_memory);
    program_unref(s->program);
    g_free(s);
}

bool simulator_run(Simulator *s, void *const *inputs, void *const *outputs, double *step_seconds, GError **error) {
    const Program *program = s->program;
    for (int i = 0; i < (int)program->inputs->len; i++)
        s->memories[program_input_memory(program, i)] = inputs[i];
    for (int i = 0; i < (int)program->outputs->len; i++)
        s->memories[program_output_memory(program, i)] = outputs[i];
    for (int i = 0; i < s->thread_count; i++)
        s->threads[i].bytes_moved = 0;
    return run_steps(s, program->setup_steps, program->steps->len, step_seconds, error);
}

int64_t simulator_bytes_moved(const Simulator *s) {
    int64_t bytes = 0;
    for (int i = 0; i < s->thread_count; i++)
        bytes += s->threads[i].bytes_moved;
    return bytes;
}
