// Runs a program on the host. Loading plans every kernel, resolves every address to a pointer, and flattens each
// step into a list of tasks for the threads to claim. The work is cut again if the pool's width changes.
#include "backend/host/host.h"

#include "backend/codelets/codelet.h"
#include "backend/crowding.h"
#include "backend/host/bands.h"
#include "backend/projection.h"

// A step whose vertices are each in one part, and write less than this in all, is not worth waking threads for.
enum { SMALL_STEP_BYTES = 32 << 10 };

typedef struct {
    const PreparedKernel *prepared;
    char *const *operands;
    int part;
} Task;

typedef struct {
    const Task *tasks;
    Worker *workers;
    int count;
    bool parallel;
} Job;

// The steps of a banded run have jobs too, for a jump that lands among them.
typedef struct {
    Bands *bands; // NULL if no banded run starts at this step
    guint end;
} BandedRun;

// The program's work, cut for some number of threads.
typedef struct {
    int threads;
    GArray *prepared_kernels; // PreparedKernel, by kernel
    GArray *tasks;            // Task
    Job *jobs;                // by step
    GArray *banded_runs;      // BandedRun, by step
    int64_t scratch_bytes;    // for each thread
} Division;

typedef struct {
    Machine base;
    Program *program;
    ThreadPool *pool;
    const Cancellation *cancellation;

    Division *division, *last_division; // a crowded pool goes back and forth between two widths
    char **memories;                    // the start of each memory
    char **pointers;                    // program->addresses, resolved
    GArray *port_entries;               // guint: which of those lie in an input or output
    Worker *workers;
    WorkingMemory own_memory, *memory;
} HostMachine;

static char *resolve(const HostMachine *machine, Address address) {
    char *memory = machine->memories[address_memory(address)];
    return memory ? memory + address_offset(address) : NULL;
}

void working_memory_clear(WorkingMemory *memory) {
    g_clear_pointer(&memory->arena, g_bytes_unref);
    g_clear_pointer(&memory->scratch, g_bytes_unref);
}

static int64_t block_size(GBytes *block) {
    return block ? (int64_t)g_bytes_get_size(block) : -1;
}

void working_memory_trim(WorkingMemory *memory, int64_t kept) {
    enum { FAR_MORE = 4 };
    if (block_size(memory->arena) + block_size(memory->scratch) > MAX(kept, FAR_MORE * memory->needed))
        working_memory_clear(memory);
    memory->needed = 0;
}

// A block grows by a good step, since each new one has to be faulted in. A huge page does that sooner than a quarter as
// much memory in small ones.
static char *block_of_at_least(GBytes **block, int64_t size, GError **error) {
    enum { HUGE_PAGE = 2 << 20 };
    int64_t old_size = block_size(*block);
    if (old_size < size) {
        g_bytes_unref(*block);
        size = MAX(size + 1, old_size + old_size / 2);
        *block = bytes_allocate_dense(size % HUGE_PAGE < HUGE_PAGE / 4 ? size : round_up(size, HUGE_PAGE), error);
    }
    return *block ? (char *)g_bytes_get_data(*block, NULL) : NULL;
}

// Points the machine into the working memory, which may have moved since its last run.
static bool attach_memory(HostMachine *machine, GError **error) {
    const Program *program = machine->program;
    WorkingMemory *memory = machine->memory;
    int threads = thread_pool_most(machine->pool);
    int64_t arena_bytes = g_array_index(program->tile_bytes, int64_t, 0), each = machine->division->scratch_bytes;
    char *arena = block_of_at_least(&memory->arena, arena_bytes, error);
    char *scratch = arena ? block_of_at_least(&memory->scratch, each * threads, error) : NULL;
    if (!scratch)
        return false;
    memory->needed = MAX(memory->needed, arena_bytes + each * threads);
    for (int i = 0; i < threads; i++)
        machine->workers[i].scratch = scratch + i * each;
    if (arena == machine->memories[0])
        return true;
    machine->memories[0] = arena;
    for (guint i = 0; i < program->addresses->len; i++)
        machine->pointers[i] = resolve(machine, g_array_index(program->addresses, Address, i));
    return true;
}

static bool prepare_kernels(Division *division, const GArray *kernels, GError **error) {
    g_array_set_size(division->prepared_kernels, kernels->len);
    for (guint i = 0; i < kernels->len; i++) {
        PreparedKernel *prepared = &g_array_index(division->prepared_kernels, PreparedKernel, i);
        if (!prepare_kernel(&g_array_index(kernels, Kernel, i), division->threads, prepared, error))
            return false;
        division->scratch_bytes = MAX(division->scratch_bytes, round_up((int64_t)prepared->scratch_bytes, 64));
    }
    return true;
}

static BandedRun *banded_run_at(const Division *division, guint step) {
    return &g_array_index(division->banded_runs, BandedRun, step);
}

static void prepare_banded_runs(Division *division, const Program *program) {
    g_array_set_size(division->banded_runs, program->steps->len + 1);
    for (guint first = 0, end = 1; end <= program->steps->len; end++) {
        if (program_step(program, end - 1)->feeds_next)
            continue;
        Bands *bands = end - first > 1 ? bands_new(program, first, end, division->threads) : NULL;
        *banded_run_at(division, first) = (BandedRun){bands, end};
        division->scratch_bytes = MAX(division->scratch_bytes, bands ? bands_scratch_bytes(bands) : 0);
        first = end;
    }
}

static void list_memories(HostMachine *machine) {
    const Program *program = machine->program;
    machine->memories = g_new0(char *, program_weight_memory(program, (int)program->weights->len));
    for (guint i = 0; i < program->weights->len; i++)
        machine->memories[program_weight_memory(program, (int)i)] = ((Tensor *)program->weights->pdata[i])->data;
    machine->pointers = g_new(char *, program->addresses->len + 1);
    for (guint i = 0; i < program->addresses->len; i++) {
        uint32_t memory = address_memory(g_array_index(program->addresses, Address, i));
        if (memory > 0 && memory < program_weight_memory(program, 0))
            g_array_append_val(machine->port_entries, i);
    }
}

static Job list_tasks(Division *division, const HostMachine *machine, const Step *step) {
    Job job = {.workers = machine->workers};
    int64_t bytes = 0;
    for (uint32_t i = 0; i < step->count; i++) {
        const Vertex *vertex = &g_array_index(machine->program->vertices, Vertex, step->first + i);
        const PreparedKernel *prepared = &g_array_index(division->prepared_kernels, PreparedKernel, vertex->kernel);
        for (int part = 0; part < prepared->parts; part++, job.count++)
            g_array_append_vals(division->tasks, &(Task){prepared, machine->pointers + vertex->first_address, part}, 1);
        bytes += type_bytes(&prepared->kernel->operands[kernel_operand_count(prepared->kernel) - 1].type);
        job.parallel |= prepared->parts > 1 || bytes >= SMALL_STEP_BYTES;
    }
    return job;
}

static bool list_jobs(Division *division, const HostMachine *machine, GError **error) {
    const GArray *steps = machine->program->steps;
    division->jobs = g_new0(Job, steps->len + 1);
    for (guint i = 0; i < steps->len; i++) {
        const Step *step = &g_array_index(steps, Step, i);
        if (step->kind == STEP_EXCHANGE)
            return fail(error, "step %u is an exchange, which the host does not have", i);
        if (step->kind == STEP_COMPUTE)
            division->jobs[i] = list_tasks(division, machine, step);
    }
    for (guint i = 0, first = 0; i < steps->len && division->tasks->len > 0; first += division->jobs[i++].count)
        division->jobs[i].tasks = &g_array_index(division->tasks, Task, first);
    return true;
}

static void division_free(Division *division) {
    g_array_unref(division->prepared_kernels);
    g_array_unref(division->tasks);
    g_free(division->jobs);
    for (guint i = 0; i < division->banded_runs->len; i++)
        bands_free(banded_run_at(division, i)->bands);
    g_array_unref(division->banded_runs);
    g_free(division);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Division, division_free)

static Division *division_new(const Program *program, int threads, GError **error) {
    g_autoptr(Division) division = g_new(Division, 1);
    *division = (Division){.threads = threads,
                           .prepared_kernels = g_array_new(false, true, sizeof(PreparedKernel)),
                           .tasks = g_array_new(false, false, sizeof(Task)),
                           .banded_runs = g_array_new(false, true, sizeof(BandedRun))};
    g_array_set_clear_func(division->prepared_kernels, (GDestroyNotify)prepared_kernel_clear);
    if (!prepare_kernels(division, program->kernels, error))
        return NULL;
    prepare_banded_runs(division, program);
    return g_steal_pointer(&division);
}

int *host_count_parts(const Program *program, int threads) {
    g_autoptr(Division) division = division_new(program, threads, NULL);
    int *parts = g_new0(int, program->steps->len + 1);
    const BandedRun *banded = NULL;
    for (guint i = 0; division && i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        banded = banded && i < banded->end ? banded : banded_run_at(division, i);
        if (banded->bands)
            parts[i] = bands_parts(banded->bands);
        for (uint32_t at = 0; !banded->bands && step->kind == STEP_COMPUTE && at < step->count; at++) {
            const Vertex *vertex = program_vertex(program, step->first + at);
            parts[i] += g_array_index(division->prepared_kernels, PreparedKernel, vertex->kernel).parts;
        }
    }
    return parts;
}

// Parts for many threads repeat some work, which fewer would only pay for.
static bool divide_work(HostMachine *machine, GError **error) {
    int threads = thread_pool_width(machine->pool);
    if (machine->division && machine->division->threads == threads)
        return true;
    g_autoptr(Division) division = g_steal_pointer(&machine->last_division);
    if (!division || division->threads != threads) {
        g_clear_pointer(&division, division_free);
        if (!(division = division_new(machine->program, threads, error)) || !list_jobs(division, machine, error))
            return false;
    }
    machine->last_division = machine->division;
    machine->division = g_steal_pointer(&division);
    return true;
}

Machine *host_load(Program *program, ThreadPool *pool, const MachineOptions *options, GError **error) {
    HostMachine *machine = g_new0(HostMachine, 1);
    machine->base.target = &host_target;
    g_autoptr(Machine) loaded = &machine->base;
    machine->program = program_ref(program);
    machine->pool = pool;
    machine->cancellation = options ? options->cancellation : NULL;
    machine->workers = g_new0(Worker, thread_pool_size(pool));
    machine->port_entries = g_array_new(false, false, sizeof(guint));
    machine->memory = options && options->memory ? options->memory : &machine->own_memory;
    list_memories(machine);
    bool ready = divide_work(machine, error) && attach_memory(machine, error);
    return ready ? g_steal_pointer(&loaded) : NULL;
}

void host_unload(Machine *loaded) {
    HostMachine *machine = (HostMachine *)loaded;
    g_clear_pointer(&machine->division, division_free);
    g_clear_pointer(&machine->last_division, division_free);
    g_array_unref(machine->port_entries);
    g_free(machine->memories);
    g_free(machine->pointers);
    g_free(machine->workers);
    working_memory_clear(&machine->own_memory);
    program_unref(machine->program);
    g_free(machine);
}

static void bind_ports(HostMachine *machine, void *const *inputs, void *const *outputs) {
    const Program *program = machine->program;
    for (int i = 0; i < (int)program->inputs->len; i++)
        machine->memories[program_input_memory(program, i)] = inputs[i];
    for (int i = 0; i < (int)program->outputs->len; i++)
        machine->memories[program_output_memory(program, i)] = outputs[i];
    for (guint i = 0; i < machine->port_entries->len; i++) {
        guint entry = g_array_index(machine->port_entries, guint, i);
        machine->pointers[entry] = resolve(machine, g_array_index(program->addresses, Address, entry));
    }
}

static void run_task(void *data, int index, int thread) {
    const Job *job = data;
    const Task *task = &job->tasks[index];
    task->prepared->run(task->prepared, task->operands, task->part, &job->workers[thread]);
}

// Passes on the error of one of the first `workers`, if any has one.
static bool collect_errors(HostMachine *machine, int workers, const Step *step, GError **error) {
    bool failed = false;
    for (int i = 0; i < workers; i++)
        take_step_error(&machine->workers[i], step, &failed, error);
    return !failed;
}

// The workers share cache lines, so a step that other threads join writes nothing to them.
static bool run_job(HostMachine *machine, Job *job, const Step *step, GError **error) {
    if (job->count == 1) {
        Worker alone = *machine->workers;
        alone.pool = machine->pool;
        thread_pool_run(machine->pool, 1, run_task, &(Job){job->tasks, &alone});
        bool failed = false;
        take_step_error(&alone, step, &failed, error);
        return !failed;
    }
    thread_pool_run(job->parallel ? machine->pool : NULL, job->count, run_task, job);
    return collect_errors(machine, job->parallel ? thread_pool_most(machine->pool) : 1, step, error);
}

typedef struct {
    const HostMachine *machine;
    const Bands *bands;
    double *seconds; // that the first part spends in each step, or NULL
} BandedCall;

static void run_bands(void *data, int part, int thread) {
    const BandedCall *run = data;
    bands_run(run->bands, run->machine->pointers, part, &run->machine->workers[thread], part ? NULL : run->seconds);
}

// The steps share the time as they do in the first part.
static bool run_in_bands(HostMachine *machine, guint first, double *step_seconds, GError **error) {
    const BandedRun *banded = banded_run_at(machine->division, first);
    double shares[MOST_BANDED_STEPS] = {0}, start = step_seconds ? thread_pool_clock(machine->pool) : 0, sum = 0;
    thread_pool_run(machine->pool, bands_parts(banded->bands), run_bands,
                    &(BandedCall){machine, banded->bands, step_seconds ? shares : NULL});
    for (guint i = first; i < banded->end; i++)
        sum += shares[i - first];
    double elapsed = step_seconds ? thread_pool_clock(machine->pool) - start : 0;
    for (guint i = first; sum > 0 && i < banded->end; i++)
        step_seconds[i] += elapsed * shares[i - first] / sum;
    return collect_errors(machine, thread_pool_most(machine->pool), program_step(machine->program, first), error);
}

bool host_run(Machine *loaded, void *const *inputs, void *const *outputs, double *step_seconds, GError **error) {
    HostMachine *machine = (HostMachine *)loaded;
    loaded->steps_reached = 0;
    if (!divide_work(machine, error) || !attach_memory(machine, error))
        return false;
    bind_ports(machine, inputs, outputs);
    const GArray *steps = machine->program->steps;
    Loops loops = {loaded->jump_counts};
    for (guint next = 0; next < steps->len;) {
        guint index = next++;
        const Step *step = &g_array_index(steps, Step, index);
        if (!check_not_cancelled(machine->cancellation, error))
            return false;
        const BandedRun *banded = banded_run_at(machine->division, index);
        loaded->steps_reached = MAX(loaded->steps_reached, banded->bands ? banded->end : next);
        if (banded->bands) {
            next = banded->end;
            if (!run_in_bands(machine, index, step_seconds, error))
                return false;
            continue;
        }
        double start = step_seconds ? thread_pool_clock(machine->pool) : 0;
        if (step->kind == STEP_JUMP && (step->count == 0 || !*resolve(machine, step->condition)) &&
            !take_jump(&loops, machine->program, index, &next, error))
            return false;
        if (step->kind == STEP_COMPUTE && !run_job(machine, &machine->division->jobs[index], step, error))
            return false;
        if (step_seconds)
            step_seconds[index] += thread_pool_clock(machine->pool) - start;
    }
    return true;
}
