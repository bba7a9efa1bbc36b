// Keeps each execution small. A valid file may ask for hours of work or gigabytes of memory, so the linker routes the
// calls that spend those through here (--wrap), and they fail as the product's own limits do. Large shapes still reach
// import, the passes, the host's lowering and the codelets' planning, where their arithmetic is worth testing.
#include "backend/codelets/codelet.h"
#include "backend/program/machine.h"
#include "backend/tile/lower/order.h"
#include "ir/tensor/strings.h"
#include "tests/fuzz/fuzz.h"

#include <sanitizer/lsan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MOST_ELEMENTS = 1 << 15, MOST_MAPPED_BYTES = 1 << 23, WORK_BUDGET = 1 << 18, WORK_OF_A_CALL = 128 };

#define WRAP(name)              \
    typeof(name) __real_##name; \
    typeof(name) __wrap_##name

WRAP(mmap);
WRAP(tensor_new);
WRAP(op_evaluate);
WRAP(prepare_kernel);
WRAP(take_jump);
WRAP(check_not_cancelled);
WRAP(lower_for_tiles);
WRAP(thread_pool_size);
WRAP(g_intern_string);

static int64_t work_left;
static int pretended_threads = 1;
static GHashTable *runs; // Kernel * -> its plan's own `run`

void budget_reset(GRand *choices) {
    work_left = WORK_BUDGET;
    pretended_threads = one_in(choices, 2) ? 1 : g_rand_int_range(choices, 2, 17);
    isa_select(isa_supported()[g_rand_int_range(choices, 0, (int)g_strv_length((char **)isa_supported()))], NULL);
    strings_settle(); // those of the input before
    if (!runs)
        runs = g_hash_table_new(NULL, NULL);
    g_hash_table_remove_all(runs);
}

// An empty tensor's other axes count too, since loops may walk them.
static int64_t extent_of(const Type *type) {
    int64_t extent = 1;
    for (int axis = 0; axis < type->rank; axis++)
        extent *= MAX(type->dims[axis], 1);
    return extent;
}

static bool is_small(const Type *type, GError **error) {
    return extent_of(type) <= MOST_ELEMENTS || fail(error, "a tensor is too large for fuzzing");
}

static bool spend(const View *views, int count, GError **error) {
    work_left -= WORK_OF_A_CALL;
    for (int i = 0; i < count; i++) {
        if (!is_small(&views[i].type, error))
            return false;
        work_left -= extent_of(&views[i].type);
    }
    return work_left > 0 || fail(error, "it is too much work for fuzzing");
}

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    return size > MOST_MAPPED_BYTES ? MAP_FAILED : __real_mmap(address, size, protection, flags, file, offset);
}

Tensor *__wrap_tensor_new(const Type *type, GError **error) {
    bool large = type_check(type, NULL) && type_count(type) > 2 * MOST_ELEMENTS;
    return large && !is_small(type, error) ? NULL : __real_tensor_new(type, error);
}

bool __wrap_op_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    return spend(inputs, op->input_count, error) && spend(outputs, op->output_count, error) &&
           __real_op_evaluate(op, inputs, outputs, error);
}

bool __wrap_take_jump(Loops *loops, const Program *program, uint32_t index, uint32_t *next, GError **error) {
    return spend(NULL, 0, error) && __real_take_jump(loops, program, index, next, error);
}

// The session asks this before each stage, so it meters the loops that no program holds.
bool __wrap_check_not_cancelled(const Cancellation *cancellation, GError **error) {
    return __real_check_not_cancelled(cancellation, error) && spend(NULL, 0, error);
}

// Work is cut into parts as if for many threads, and the pool's only one runs them all.
int __wrap_thread_pool_size(G_GNUC_UNUSED const ThreadPool *pool) {
    return pretended_threads;
}
int __wrap_thread_pool_most(const ThreadPool *pool) __attribute__((alias("__wrap_thread_pool_size")));
int __wrap_thread_pool_width(const ThreadPool *pool) __attribute__((alias("__wrap_thread_pool_size")));

// Each operand, and the scratch, gets an allocation of exactly its reach, so that ASan sees a codelet that strays into
// its neighbours in the arena or the tile.
static void run_apart(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const Kernel *kernel = prepared->kernel;
    int count = kernel_operand_count(kernel);
    g_autofree char **apart = g_new(char *, count);
    g_autofree int64_t *low = g_new0(int64_t, count), *high = g_new0(int64_t, count);
    for (int i = 0; i < count; i++) {
        if (type_count(&kernel->operands[i].type) > 0)
            view_reach(&kernel->operands[i], &low[i], &high[i]);
        apart[i] = high[i] ? (char *)g_memdup2(operands[i] + low[i], high[i] - low[i]) - low[i] : operands[i];
    }
    Worker own = {.traps_overflow = worker->traps_overflow};
    if (posix_memalign(&own.scratch, 64, prepared->scratch_bytes) == 0)
        ((typeof(prepared->run))g_hash_table_lookup(runs, kernel))(prepared, apart, part, &own);
    free(own.scratch);
    worker->error = own.error;
    for (int i = 0; i < count; i++) {
        if (high[i] && i >= kernel->op.input_count)
            memcpy(operands[i] + low[i], apart[i] + low[i], high[i] - low[i]);
        if (high[i])
            g_free(apart[i] + low[i]);
    }
}

static void run_metered(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    int count = part == 0 ? kernel_operand_count(prepared->kernel) : 0;
    if (!worker->error && spend(prepared->kernel->operands, count, &worker->error))
        run_apart(prepared, operands, part, worker);
}

bool __wrap_prepare_kernel(const Kernel *kernel, int threads, PreparedKernel *prepared, GError **error) {
    if (!__real_prepare_kernel(kernel, threads, prepared, error))
        return false;
    for (int i = 0; i < kernel_operand_count(kernel); i++)
        if (!is_small(&kernel->operands[i].type, error))
            return false;
    g_hash_table_insert(runs, (void *)kernel, prepared->run);
    prepared->run = run_metered;
    return true;
}

Program *__wrap_lower_for_tiles(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                                GError **error) {
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->op.output_count; i++)
            if (!is_small(&node->outputs[i].type, error))
                return NULL;
    return __real_lower_for_tiles(graph, device, options, store, error);
}

// GLib abandons its table of interned strings each time that it outgrows it, so that readers need no lock.
const char *__wrap_g_intern_string(const char *text) {
    __lsan_disable();
    const char *interned = __real_g_intern_string(text);
    __lsan_enable();
    return interned;
}

// Its first table is made as it loads, which is between these two.
__attribute__((used, section(".preinit_array"))) static void (*const before_libraries)(void) = __lsan_disable;
__attribute__((constructor)) static void after_libraries(void) {
    __lsan_enable();
}

// Nearly all 64-bit comparisons are loop bounds and UBSan's own checks, and tracing them takes a third of the time.
void __wrap___sanitizer_cov_trace_cmp8(void) {}
void __wrap___sanitizer_cov_trace_const_cmp8(void) {}
