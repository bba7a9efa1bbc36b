// The simulation is real: tiles hold only what exchanges bring them, and a program that says otherwise is rejected.
#include "backend/tile/cost/cycles.h"
#include "backend/tile/simulator/simulator.h"
#include "tests/support/graphs.h"

#include <string.h>

enum { ROWS = 24, COLUMNS = 40, TILES = 7 };

static const char model[] = "%x: f32[24,96] = input  %w: f32[96,40] = constant random(1)  %p = matmul(%x, %w)"
                            "%y = softmax(%p) axis=1  output %y";

typedef struct {
    float y[ROWS * COLUMNS];
    int64_t bytes_moved;
} Result;

static Program *compiled(void) {
    g_autoptr(Graph) graph = parsed("%s", model);
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(GError) error = NULL;
    Device device = test_device("mk2", TILES);
    Program *program = lower(graph, &device, &(LowerOptions){.fuse = true}, store, &error);
    assert_no_error(error);
    return program;
}

static bool simulate(Program *program, int threads, bool checked, Result *result, GError **error) {
    g_autoptr(Graph) graph = parsed("%s", model);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1);
    g_autoptr(ThreadPool) pool = thread_pool_new(threads, NULL);
    g_autoptr(Machine) simulator = simulator_load(program, pool, &(MachineOptions){checked}, error);
    *result = (Result){0};
    if (!simulator ||
        !simulator_run(simulator, &((Tensor *)inputs->pdata[0])->data, (void *[]){result->y}, NULL, error))
        return false;
    result->bytes_moved = simulator_bytes_moved(simulator);
    return true;
}

static bool same_bits(const Result *a, const Result *b) {
    return memcmp((const char *)a->y, (const char *)b->y, sizeof a->y) == 0;
}

TEST(dropping_any_exchange_changes_the_answer_and_checking_says_why) {
    g_autoptr(Program) program = compiled();
    Result right, wrong;
    ck_assert(simulate(program, 2, true, &right, NULL));
    int dropped = 0;
    for (guint i = 0; i + 1 < program->steps->len; i++) {
        Step *step = &g_array_index(program->steps, Step, i), kept = *step;
        if (step->kind != STEP_EXCHANGE)
            continue;
        step->count = 0;
        ck_assert(simulate(program, 2, false, &wrong, NULL));
        ck_assert_msg(!same_bits(&right, &wrong), "step %u made no difference", i);
        g_autoptr(GError) error = NULL;
        ck_assert(!simulate(program, 2, true, &wrong, &error));
        assert_error_matches(error, "memory check: step \\d+.*tile \\d+ .*nobody wrote");
        *step = kept;
        dropped++;
    }
    ck_assert_int_ge(dropped, 3);
}

TEST(threads_and_checking_change_no_bit) {
    g_autoptr(Program) program = compiled();
    Result one, several;
    ck_assert(simulate(program, 1, true, &one, NULL) && simulate(program, 3, false, &several, NULL));
    ck_assert(same_bits(&one, &several));
}

TEST(the_bytes_moved_are_those_in_the_accounts) {
    g_autoptr(Program) program = compiled();
    g_autofree StepCost *costs = account_cycles(program);
    int64_t accounted = 0;
    for (guint i = program->setup_steps; i < program->steps->len; i++)
        accounted += costs[i].bytes_moved;
    Result result;
    ck_assert(simulate(program, 2, false, &result, NULL));
    ck_assert_int_eq(result.bytes_moved, accounted);
    ck_assert_int_gt(accounted, (int64_t)sizeof(float) * ROWS * (96 + COLUMNS));
}

static const char *damage(Program *program, int which) {
    Vertex *vertex = &g_array_index(program->vertices, Vertex, 0);
    Address *operand = &g_array_index(program->addresses, Address, vertex->first_address);
    Copy *copy = &g_array_index(program->copies, Copy, 0);
    Address *receiver = &g_array_index(program->addresses, Address, copy->first_receiver);
    View *layout = program_kernel(program, vertex->kernel)->operands;
    int64_t extent = g_array_index(program->tile_bytes, int64_t, vertex->tile);
    Step *last = &g_array_index(program->steps, Step, program->steps->len - 1);
    switch (which) {
    case 0: *operand = address_make((vertex->tile + 1) % TILES, 0); return "vertex 0: operand 0 is outside its tile";
    case 1: *operand = address_make(program_input_memory(program, 0), 0); return "outside its tile";
    case 2: *operand = address_make(vertex->tile, extent - 8); return "vertex 0: it reaches bytes";
    case 3: *operand += 1; return "misaligned|reaches";
    case 4: layout->strides[2] = -(1 << 20); return "reaches bytes -";
    case 5: layout->strides[2] = INT64_MAX; return "stride is out of range";
    case 6: layout->type.dims[2]++; return "kernel \\d+: .*expected";
    case 7: *receiver = address_make(program_weight_memory(program, 0), 0); return "writes to an input or a weight";
    case 8: copy->offset = 1 << 30; return "copy 0: it reaches";
    case 9: copy->first_receiver = UINT32_MAX; return "receivers do not exist";
    case 10: copy->from = address_make(5000, 0); return "no memory 5000";
    case 11: copy->kernel = vertex->kernel; return "not a copy";
    case 12: vertex->first_address = program->addresses->len - 1; return "lacks operands";
    case 13: last->first = UINT32_MAX; return "work that the program lacks";
    case 14: program->setup_steps = 2; return "setup copies only from weights";
    default: g_array_index(program->tile_bytes, int64_t, 0) = 638977; return "tile 0 takes 638977 bytes";
    }
}

REPEATED_TEST(a_program_that_reaches_too_far_is_rejected, 16) {
    g_autoptr(Program) program = compiled();
    const char *reason = damage(program, _i);
    g_autoptr(GError) error = NULL;
    ck_assert(!simulate(program, 1, false, &(Result){0}, &error));
    assert_error_matches(error, reason);
}
