// Programs that repeat: what the verifier refuses, and what the accounts say of them.
#include "backend/program/link.h"
#include "backend/tile/simulator/simulator.h"
#include "tests/support/graphs.h"

static Program *pipelined(void) {
    g_autoptr(Graph) graph =
        parsed("%s", "%x: f32[8,16] = input  %w: f32[16,16] = constant random(1)  %a = matmul(%x, %w)  "
                     "%b = matmul(%a, %w)  %c = matmul(%b, %w)  %y = add(%c, %a)  output %y");
    Device device = test_device("mk2", 4);
    device.chips = 3;
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(GError) error = NULL;
    Program *program = lower(graph, &device, &(LowerOptions){.fuse = true, .chips = {true, 2, 5}}, store, &error);
    assert_no_error(error);
    return program;
}

TEST(the_verifier_checks_every_slot_and_beat) {
    g_autoptr(Program) program = pipelined();
    ck_assert(program_verify(program, NULL));
    int slotted = 0;
    for (guint i = program->setup_steps; i < program->steps->len; i++) {
        Cadence *cadence = &g_array_index(program->steps, Step, i).cadence, sound = *cadence;
        cadence->beats = program->repetition.period + 1;
        ck_assert(!program_verify(program, NULL));
        *cadence = sound;
        if (sound.slots == 0)
            continue;
        cadence->slots = 1 << 20;
        ck_assert(!program_verify(program, NULL));
        *cadence = sound;
        slotted++;
    }
    ck_assert_int_ge(slotted, 4); // the input, the output, and both ends of the skip connection's stash
}

TEST(the_account_counts_the_bytes_that_the_simulator_moves) {
    g_autoptr(Program) program = pipelined();
    g_autoptr(ThreadPool) pool = thread_pool_new(1, NULL);
    g_autoptr(Machine) machine = machine_new(program, pool, NULL, NULL);
    float x[5 * 2 * 8 * 16] = {0}, y[G_N_ELEMENTS(x)];
    ck_assert(machine_run(machine, (void *[]){x}, (void *[]){y}, NULL, NULL));
    g_autofree StepCost *costs = program->device.target->account_cycles(program);
    StepCost cost = elapsed_cost(program, costs);
    ck_assert_int_eq(cost.bytes_moved, simulator_bytes_moved(machine));
    ck_assert_int_eq(cost.host_bytes, sizeof x + sizeof y);
}

TEST(an_address_holds_any_buffers_number) {
    const uint32_t buffers[] = {0, SHORT_NUMBERS - 1, SHORT_NUMBERS, 1 << 24, MAX_BUFFERS - 1};
    for (size_t i = 0; i < G_N_ELEMENTS(buffers); i++) {
        Address address = buffer_address(buffers[i], UINT32_MAX);
        ck_assert(address_buffer(address) == buffers[i] && offset_in_buffer(address) == UINT32_MAX);
    }
}
