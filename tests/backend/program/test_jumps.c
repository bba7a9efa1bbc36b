// Whatever jumps a program holds, it is refused or its run ends.
#include "backend/program/assembler.h"
#include "backend/program/machine.h"
#include "tests/support/graphs.h"

// while (x) {}, as a jump to the end and a jump back.
static Program *empty_loop(const char *device_name) {
    Device device = test_device(device_name, 1);
    g_autoptr(Graph) graph = parsed("%%x: bool[] = input  output %%x");
    g_autoptr(Assembler) a = assembler_new(&device, graph);
    Operand x = {view_dense(&graph_input(graph, 0)->type, NULL), assembler_input(a, 0)};
    int to_end = assembler_jump(a, &x, 0);
    assembler_jump(a, NULL, 0);
    assembler_retarget(a, to_end, assembler_label(a));
    return assembler_finish(a, NULL);
}

REPEATED_TEST(a_loop_whose_condition_never_changes_ends_with_an_error, 2) {
    g_autoptr(Program) program = empty_loop(_i ? "mk2" : "host");
    g_autoptr(ThreadPool) pool = thread_pool_new(1, NULL);
    g_autoptr(Machine) machine = machine_new(program, pool, NULL, NULL);
    g_autoptr(GError) error = NULL;
    bool x = false, y;
    ck_assert(program_verify(program, NULL) && machine_run(machine, (void *[]){&x}, (void *[]){&y}, NULL, NULL));
    x = true;
    ck_assert(!machine_run(machine, (void *[]){&x}, (void *[]){&y}, NULL, &error));
    assert_error_matches(error, "step 1: a loop has passed the limit of 4194304 iterations");
}

REPEATED_TEST(a_jump_back_that_closes_no_loop_is_refused, 3) {
    g_autoptr(Program) program = empty_loop("host");
    Step *steps = (Step *)program->steps->data;
    switch (_i) {
    case 0: steps[0].count = 0; break; // no condition
    case 1: steps[0].first = 1; break; // no way out
    default: steps[1].first = 1;       // to itself
    }
    g_autoptr(GError) error = NULL;
    ck_assert(!program_verify(program, &error));
    assert_error_matches(error, "step 1: it jumps back, and not to the test of a loop");
}

TEST(an_inner_loop_counts_from_zero_in_each_round_of_the_outer) {
    Device host = test_device("host", 0);
    g_autoptr(Program) program = program_new(&host);
    for (int i = 0; i < 2; i++)
        g_array_append_vals(program->steps, &(Step){STEP_JUMP}, 1);
    Loops loops = {0};
    uint32_t next, taken = 0;
    for (int outer = 0; outer < 2; outer++) {
        ck_assert(take_jump(&loops, program, 1, &next, NULL));
        for (int inner = 0; inner < MAX_LOOP_ROUNDS; inner++)
            taken += take_jump(&loops, program, 0, &next, NULL);
    }
    ck_assert_uint_eq(taken, 2 << 22);
    ck_assert(!take_jump(&loops, program, 0, &next, NULL));
}
