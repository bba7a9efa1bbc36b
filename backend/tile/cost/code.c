// Counts each tile's code from the program. A codelet is there once on each tile that runs it. Control code and
// exchange code are there for each step, but a step that repeats an earlier one is a call to that, as after PopART's
// outlining: so twelve equal layers have the code of one.
#include "backend/tile/cost/memory.h"

#include "backend/fused/chain.h"
#include "backend/tile/cost/cycles.h"

#include <xxhash.h>

enum {
    STACK_BYTES = 128,  // for each worker, and for their supervisor
    STEP_BYTES = 8,     // to sync, and to start a compute set or an exchange; a call takes as much
    LOOP_BYTES = 256,   // a codelet's entry, one loop and its remainder
    MATRIX_LOOPS = 4,   // a codelet that drives the matrix unit has so many
    LOOPS_A_TILE = 512, // a tile that would hold fewer is taken to have code that is smaller in proportion
};

typedef struct {
    const Program *program;
    int64_t *bytes;
    int64_t loop_bytes;
    GHashTable *seen;     // uint64_t *: signatures of steps, and of pairs of steps in a row
    GHashTable *codelets; // uint64_t * signature -> bool *, for each tile: whether it has that codelet
} Count;

static uint64_t mixed(uint64_t signature, uint64_t number) {
    return XXH3_64bits_withSeed(&number, sizeof number, signature);
}

static bool is_new(Count *c, uint64_t signature) {
    return !g_hash_table_contains(c->seen, &signature) &&
           g_hash_table_add(c->seen, g_memdup2(&signature, sizeof signature));
}

static void add_codelet(Count *c, uint32_t tile, uint64_t signature, int loops) {
    bool *present = g_hash_table_lookup(c->codelets, &signature);
    if (!present)
        g_hash_table_insert(c->codelets, g_memdup2(&signature, sizeof signature),
                            present = g_new0(bool, c->program->tile_bytes->len));
    c->bytes[tile] += present[tile] ? 0 : loops * c->loop_bytes;
    present[tile] = true;
}

// A codelet serves one primitive for one type, whatever the shapes. A chain has a loop for each kind of op in it.
static void add_codelets(Count *c, const Step *step) {
    Chain chain = {0};
    uint32_t decoded = UINT32_MAX;
    for (uint32_t i = step->first; i < step->first + step->count; i++) {
        const Vertex *vertex = program_vertex(c->program, i);
        const Kernel *kernel = program_kernel(c->program, vertex->kernel);
        const Primitive *primitive = kernel->op.primitive;
        if (decoded != vertex->kernel &&
            (primitive != &chain_primitive || !chain_decode(kernel->op.attrs, &chain, NULL)))
            chain.count = 0;
        decoded = vertex->kernel;
        add_codelet(c, vertex->tile, mixed((uintptr_t)primitive, kernel->operands[0].type.dtype),
                    uses_matrix_unit(primitive) ? MATRIX_LOOPS : 1);
        for (int op = 0; op < chain.count; op++)
            add_codelet(c, vertex->tile, mixed(chain.ops[op].op, chain.ops[op].dtype), 1);
    }
}

static void add_exchange_code(Count *c, const Step *step) {
    const Program *program = c->program;
    for (uint32_t i = step->first; i < step->first + step->count; i++) {
        const Copy *copy = program_copy(program, i);
        if (program_is_tile(program, address_memory(copy->from)))
            c->bytes[address_memory(copy->from)] += INSTRUCTION_BYTES;
        for (uint32_t receiver = 0; receiver < copy->receiver_count; receiver++) {
            uint32_t to = address_memory(copy_target(program, copy, receiver));
            if (program_is_tile(program, to))
                c->bytes[to] += INSTRUCTION_BYTES;
        }
    }
}

// A compute set is known by its chip and its kernels, wherever their operands lie. An exchange is known by what it
// does and by the step that it prepares for.
static uint64_t *sign_steps(const Program *program) {
    uint64_t *signatures = g_new0(uint64_t, program->steps->len + 1);
    for (guint i = program->steps->len; i-- > program->setup_steps;) {
        const Step *step = program_step(program, i);
        if (step->kind != STEP_COMPUTE || step->count == 0) {
            signatures[i] = mixed(signatures[i + 1], step->name ? g_str_hash(step->name) : 0);
            continue;
        }
        signatures[i] = mixed(step->count, program_vertex(program, step->first)->tile / program->device.tiles);
        for (uint32_t vertex = step->first; vertex < step->first + step->count; vertex++)
            signatures[i] = mixed(signatures[i], program_vertex(program, vertex)->kernel);
    }
    return signatures;
}

int64_t *count_code(const Program *program) {
    const Device *device = &program->device;
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    g_autoptr(GHashTable) codelets = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
    g_autofree uint64_t *signatures = sign_steps(program);
    Count c = {program, g_new0(int64_t, program->tile_bytes->len),
               MIN(LOOP_BYTES, device->bytes_per_tile / LOOPS_A_TILE), seen, codelets};
    int64_t everywhere = STACK_BYTES * (device->workers + 1);
    for (guint i = program->setup_steps; i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        bool is_first = is_new(&c, signatures[i]);
        // One call covers a run of steps that have followed one another before.
        everywhere += is_new(&c, mixed(signatures[i], signatures[i + 1])) ? STEP_BYTES : 0;
        if (step->kind == STEP_COMPUTE)
            add_codelets(&c, step);
        else if (step->kind == STEP_EXCHANGE && is_first)
            add_exchange_code(&c, step);
    }
    for (guint tile = 0; tile < program->tile_bytes->len; tile++)
        c.bytes[tile] += everywhere * c.loop_bytes / LOOP_BYTES;
    return c.bytes;
}
