// Threads share out the tiles. For each, a thread makes the copies that the tile receives and then, where the two steps
// can be joined, runs its vertices at once, while the data is still in the cache.
#include "backend/tile/simulator/simulator.h"

#include "backend/codelets/codelet.h"

#include <stdalign.h>
#include <string.h>

enum {
    PARTS_A_THREAD = 16,
    SMALL_STEP_BYTES = 32 << 10, // not worth waking threads for
};

// Where a thread last put a multicast, and in which round.
typedef struct {
    const char *bytes;
    uint64_t round;
} Arrival;

typedef struct {
    alignas(64) Worker worker;
    char **operands;
    Arrival *arrivals;
    int64_t bytes_moved;
} Thread;

typedef struct {
    Machine base;
    Program *program;
    ThreadPool *pool;
    GBytes *tile_memory, *scratch;
    char **memories; // the start of each memory
    MemoryCheck *check;
    const Cancellation *cancellation;

    PreparedKernel *prepared_kernels; // by kernel, for those of vertices
    Move *moves;                      // and for those of copies
    Rounds rounds;
    uint64_t rounds_run;
    GArray **preloads; // by output: the uint32_t numbers of the setup's copies from it, or NULL
    Thread *threads;
    int thread_count;
} Simulator;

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
static bool prepare_kernels(Simulator *s, GError **error) {
    const Program *program = s->program;
    int64_t scratch = 64;
    int operands = 1, threads = thread_pool_size(s->pool);
    for (guint i = 0; i < program->vertices->len; i++) {
        uint32_t kernel = program_vertex(program, i)->kernel;
        if (!s->prepared_kernels[kernel].run &&
            !prepare_kernel(program_kernel(program, kernel), 1, &s->prepared_kernels[kernel], error))
            return false;
        scratch = MAX(scratch, round_up((int64_t)s->prepared_kernels[kernel].scratch_bytes, 64));
        operands = MAX(operands, kernel_operand_count(program_kernel(program, kernel)));
    }
    for (guint i = 0; i < program->copies->len; i++) {
        uint32_t kernel = program_copy(program, i)->kernel;
        if (!s->moves[kernel].kernel)
            s->moves[kernel] = move_prepare(program_kernel(program, kernel));
    }
    if (!(s->scratch = bytes_allocate(scratch * threads, error)))
        return false;
    for (int i = 0; i < threads; i++) {
        s->threads[i].worker.scratch = (char *)g_bytes_get_data(s->scratch, NULL) + i * scratch;
        s->threads[i].worker.traps_overflow = program->traps_overflow;
        s->threads[i].arrivals = g_new0(Arrival, s->rounds.most_multicasts + 1);
        s->threads[i].operands = g_new(char *, operands + 8); // the spare keeps threads off one cache line
    }
    return true;
}

typedef struct {
    const Simulator *s;
    const Round *round;
    int parts;
    bool copies, vertices;
} Work;

static void run_vertex(const Simulator *s, const Vertex *vertex, Thread *thread) {
    const PreparedKernel *prepared = &s->prepared_kernels[vertex->kernel];
    const Address *addresses = vertex_addresses(s->program, vertex);
    for (int i = 0; i < kernel_operand_count(prepared->kernel); i++)
        thread->operands[i] = s->memories[vertex->tile] + address_offset(addresses[i]);
    for (int part = 0; part < prepared->parts; part++)
        prepared->run(prepared, thread->operands, part, &thread->worker);
}

static void receive(const Simulator *s, const Receipt *receipt, Thread *thread) {
    if (receipt->bytes) {
        char *target = resolve(s, receipt->base + receipt->offset);
        Arrival last = thread->arrivals[receipt->multicast];
        thread->arrivals[receipt->multicast] = (Arrival){target, s->rounds_run};
        if (last.round == s->rounds_run) {
            memmove(target, last.bytes, receipt->bytes);
            thread->bytes_moved += receipt->bytes;
            return;
        }
    }
    for (uint32_t i = receipt->first_copy; i < receipt->end_copy; i++) {
        const Copy *copy = program_copy(s->program, i);
        move_run(&s->moves[copy->kernel], resolve(s, receipt->base + copy->offset), resolve(s, copy->from));
        thread->bytes_moved += s->moves[copy->kernel].bytes;
    }
}

// Most of a small copy's time is spent waiting for its source, so that is asked for one tile ahead.
static void prefetch_sources(const Simulator *s, const Share *share) {
    for (uint32_t r = share->first_receipt; r < share->end_receipt; r++) {
        const Receipt *receipt = &g_array_index(s->rounds.receipts, Receipt, r);
        for (uint32_t i = receipt->first_copy; !receipt->bytes && i < receipt->end_copy; i++) {
            const Copy *copy = program_copy(s->program, i);
            move_prefetch(&s->moves[copy->kernel], resolve(s, receipt->base + copy->offset), resolve(s, copy->from));
        }
    }
}

static void run_part(void *data, int part, int thread_number) {
    const Work *work = data;
    const Simulator *s = work->s;
    Thread *thread = &s->threads[thread_number];
    const Share *shares = &g_array_index(s->rounds.shares, Share, work->round->first_share);
    int64_t count = work->round->share_count;
    for (const Share *share = shares + count * part / work->parts, *end = shares + count * (part + 1) / work->parts;
         share < end; share++) {
        if (work->copies && share + 1 < end)
            prefetch_sources(s, share + 1);
        for (uint32_t i = share->first_receipt; work->copies && i < share->end_receipt; i++)
            receive(s, &g_array_index(s->rounds.receipts, Receipt, i), thread);
        for (uint32_t i = share->first_vertex; work->vertices && i < share->end_vertex; i++)
            run_vertex(s, &g_array_index(s->rounds.vertices, Vertex, i), thread);
    }
}

static bool run_round(Simulator *s, guint index, bool joined, GError **error) {
    const Step *step = program_step(s->program, index);
    const Round *round = &s->rounds.by_step[index];
    int threads = thread_pool_size(s->pool);
    Work work = {s, round,
                 round->bytes >= SMALL_STEP_BYTES ? MIN((int)round->share_count, threads * PARTS_A_THREAD) : 1,
                 step->kind == STEP_EXCHANGE, step->kind == STEP_COMPUTE || joined};
    s->rounds_run++;
    if (round->share_count > 0)
        thread_pool_run(s->pool, work.parts, run_part, &work);
    bool failed = false;
    step += joined;
    for (int i = 0; i < threads; i++)
        take_step_error(&s->threads[i].worker, step, &failed, error);
    return !failed;
}

// Such exchanges are a small part of a beat, so one thread makes their copies.
static void run_slot(Simulator *s, const Step *step, int64_t slot) {
    for (uint32_t i = step->first; i < step->first + step->count; i++) {
        const Copy *copy = program_copy(s->program, i);
        for (uint32_t receiver = 0; receiver < copy->receiver_count; receiver++)
            move_run(&s->moves[copy->kernel],
                     resolve(s, copy_target(s->program, copy, receiver)) + slot * step->cadence.to_stride,
                     resolve(s, copy->from) + slot * step->cadence.from_stride);
        s->threads->bytes_moved += s->moves[copy->kernel].bytes * copy->receiver_count;
    }
}

// Where a run is.
typedef struct {
    int64_t beat, period, laps; // all 0 if the steps do not repeat
    bool ended;
    double *step_seconds;
} Progress;

static bool jump(const Simulator *s, Progress *at, Loops *loops, guint index, guint *next, GError **error) {
    const Step *step = program_step(s->program, index);
    if (step->count && *resolve(s, step->condition))
        return true;
    if (step->jump == JUMP_TO_HOST)
        return !s->base.meet || s->base.meet(s->base.meet_data, (int)step->port, error);
    at->ended = step->jump == JUMP_ENDS_RUN;
    return at->ended || take_jump(loops, s->program, index, next, error);
}

static bool run_steps(Simulator *s, guint first, guint end, Progress *at, GError **error) {
    Loops loops = {((Machine *)s)->jump_counts};
    for (guint next = first; next < end && !at->ended;) {
        guint index = next++;
        const Step *step = program_step(s->program, index);
        int64_t count = cadence_count(&step->cadence, at->period, at->laps, at->beat);
        if (count < 0)
            continue;
        if (!check_not_cancelled(s->cancellation, error))
            return false;
        if (step->kind == STEP_JUMP) {
            if (!jump(s, at, &loops, index, &next, error))
                return false;
            continue;
        }
        bool joined = s->rounds.by_step[index].joined && !at->step_seconds && !s->check;
        int64_t slot = step->cadence.slots ? count % step->cadence.slots : 0;
        double start = at->step_seconds ? seconds_now() : 0;
        if (s->check && !memory_check_step(s->check, index, slot, error))
            return false;
        if (slot > 0)
            run_slot(s, step, slot);
        else if (!run_round(s, index, joined, error))
            return false;
        if (at->step_seconds)
            at->step_seconds[index] += seconds_now() - start;
        next += joined;
    }
    return true;
}

// State that stays on the tiles is copied from its port by the setup, and starts as zeros.
static bool run_setup(Simulator *s, GError **error) {
    const Program *program = s->program;
    int64_t largest = 0;
    for (guint i = 0; i < program->outputs->len; i++)
        if (g_array_index(program->outputs, Port, i).updates >= 0)
            largest = MAX(largest, type_bytes(&g_array_index(program->outputs, Port, i).type));
    g_autoptr(GBytes) zeros = bytes_allocate(largest + 1, error);
    for (int i = 0; zeros && i < (int)program->outputs->len; i++)
        s->memories[program_output_memory(program, i)] = (char *)g_bytes_get_data(zeros, NULL);
    return zeros && run_steps(s, 0, program->setup_steps, &(Progress){0}, error);
}

static void list_preloads(Simulator *s) {
    const Program *program = s->program;
    s->preloads = g_new0(GArray *, program->outputs->len + 1);
    for (const Step *step = program_step(program, 0); step < program_step(program, program->setup_steps); step++)
        for (uint32_t i = step->first; i < step->first + step->count; i++) {
            uint32_t output = address_memory(program_copy(program, i)->from) - program_output_memory(program, 0);
            if (output >= program->outputs->len)
                continue;
            s->preloads[output] = s->preloads[output] ? s->preloads[output] : g_array_new(false, false, sizeof i);
            g_array_append_val(s->preloads[output], i);
        }
}

// Makes the setup's copies from that port again, in either direction.
bool simulator_move_state(Machine *machine, int output, void *data, bool inwards) {
    const Simulator *s = (const Simulator *)machine;
    const GArray *copies = s->preloads[output];
    for (guint i = 0; copies && i < copies->len; i++) {
        const Copy *copy = program_copy(s->program, g_array_index(copies, uint32_t, i));
        const View *layouts = program_kernel(s->program, copy->kernel)->operands;
        View outside = layouts[0], inside = layouts[1];
        outside.data = (char *)data + address_offset(copy->from);
        inside.data = resolve(s, copy_target(s->program, copy, 0));
        view_copy(inwards ? &inside : &outside, inwards ? &outside : &inside);
    }
    return copies != NULL;
}

Machine *simulator_load(Program *program, ThreadPool *pool, const MachineOptions *options, GError **error) {
    if (!program_verify(program, error))
        return NULL;
    Simulator *s = g_new0(Simulator, 1);
    s->base.target = &tile_target;
    g_autoptr(Machine) machine = &s->base;
    s->program = program_ref(program);
    s->pool = pool;
    s->cancellation = options ? options->cancellation : NULL;
    s->prepared_kernels = g_new0(PreparedKernel, program->kernels->len + 1);
    s->moves = g_new0(Move, program->kernels->len + 1);
    s->thread_count = thread_pool_size(pool);
    s->threads = g_aligned_alloc0(s->thread_count, sizeof(Thread), alignof(Thread));
    rounds_init(&s->rounds, program);
    list_preloads(s);
    if (!allocate_tiles(s, error) || !prepare_kernels(s, error))
        return NULL;
    if (options && options->check_memory && !(s->check = memory_check_new(program, s->memories, error)))
        return NULL;
    return run_setup(s, error) ? g_steal_pointer(&machine) : NULL;
}

void simulator_unload(Machine *machine) {
    Simulator *s = (Simulator *)machine;
    for (guint i = 0; i < s->program->kernels->len; i++)
        prepared_kernel_clear(&s->prepared_kernels[i]);
    for (int i = 0; i < s->thread_count; i++) {
        g_free((void *)s->threads[i].operands);
        g_free(s->threads[i].arrivals);
    }
    for (guint i = 0; i < s->program->outputs->len; i++)
        g_clear_pointer(&s->preloads[i], g_array_unref);
    g_free(s->preloads);
    g_clear_pointer(&s->check, memory_check_free);
    g_aligned_free(s->threads);
    rounds_clear(&s->rounds);
    g_free(s->moves);
    g_free(s->prepared_kernels);
    g_free((void *)s->memories);
    g_bytes_unref(s->scratch);
    g_bytes_unref(s->tile_memory);
    program_unref(s->program);
    g_free(s);
}

bool simulator_run(Machine *machine, void *const *inputs, void *const *outputs, double *step_seconds, GError **error) {
    Simulator *s = (Simulator *)machine;
    const Program *program = s->program;
    for (int i = 0; i < (int)program->inputs->len; i++)
        s->memories[program_input_memory(program, i)] = inputs[i];
    for (int i = 0; i < (int)program->outputs->len; i++)
        s->memories[program_output_memory(program, i)] = outputs[i];
    for (int i = 0; i < s->thread_count; i++)
        s->threads[i].bytes_moved = 0;
    const Repetition *repetition = &program->repetition;
    Progress at = {0, repetition->period, machine->laps ? MIN(machine->laps, repetition->laps) : repetition->laps,
                   .step_seconds = step_seconds};
    // Chips share no memory, so taking their steps in turn gives what they would compute side by side.
    for (machine->laps_done = 0; at.beat <= at.period * at.laps && !at.ended; at.beat++) {
        if (!run_steps(s, program->setup_steps, program->steps->len, &at, error))
            return false;
        machine->laps_done = at.period ? (int)(at.beat / at.period) : 1;
    }
    return true;
}

int64_t simulator_bytes_moved(const Machine *machine) {
    const Simulator *s = (const Simulator *)machine;
    int64_t bytes = 0;
    for (int i = 0; i < s->thread_count; i++)
        bytes += s->threads[i].bytes_moved;
    return bytes;
}
