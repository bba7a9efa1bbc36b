// Liveness, placement, and the accounts of programs that are small enough to add up by hand.
#include "backend/program/assembler.h"
#include "backend/tile/cost/cycles.h"
#include "backend/tile/cost/memory.h"
#include "ir/ops/map.h"
#include "tests/support/graphs.h"

static Assembler *assembler_for(const Device *device) {
    g_autoptr(Graph) graph = parsed("%%x: f32[4096] = input  %%y = neg(%%x)  output %%y");
    return assembler_new(device, graph);
}

static Operand floats(BufferId buffer, int64_t count) {
    Type type = type_make(DT_F32, DIMS(count));
    return (Operand){view_dense(&type, NULL), buffer};
}

static Operand new_floats(Assembler *a, int tile, int64_t count) {
    return floats(assembler_buffer(a, tile, 4 * count, BUFFER_ACTIVATION, "t"), count);
}

static void negate(Assembler *a, int tile, Operand from, Operand to) {
    assembler_vertex(a, tile, &(Op){&map_primitive, &(MapAttrs){OP_NEG}, 1, 1}, (Operand[]){from, to});
}

static void negate_alone(Assembler *a, Operand from, Operand to) {
    assembler_step(a, STEP_COMPUTE, "neg", NULL, 0);
    negate(a, 0, from, to);
}

static Program *finished(Assembler *a) {
    g_autoptr(GError) error = NULL;
    Program *program = assembler_finish(a, &error);
    assert_no_error(error);
    program_verify(program, &error);
    assert_no_error(error);
    return program;
}

TEST(a_chain_takes_two_buffers_and_one_kernel) {
    Device host = test_device("host", 0);
    g_autoptr(Assembler) a = assembler_for(&host);
    Operand last = floats(assembler_input(a, 0), 256);
    for (int i = 0; i < 20; i++) {
        Operand next = new_floats(a, 0, 256);
        assembler_step(a, STEP_COMPUTE, "empty", NULL, 0);
        negate_alone(a, last, next);
        last = next;
    }
    g_autoptr(Program) program = finished(a);
    ck_assert_int_eq(g_array_index(program->tile_bytes, int64_t, 0), 2048);
    ck_assert_int_eq(program->kernels->len, 1);
    ck_assert_int_eq(program->steps->len, 20);
}

TEST(what_a_loop_reads_stays_live_all_the_way_round) {
    Device host = test_device("host", 0);
    g_autoptr(Assembler) a = assembler_for(&host);
    Operand outer = new_floats(a, 0, 256), first = new_floats(a, 0, 256), second = new_floats(a, 0, 256);
    negate_alone(a, floats(assembler_input(a, 0), 256), outer);
    int top = assembler_label(a), to_end = assembler_jump(a, &outer, 0);
    negate_alone(a, outer, first);
    negate_alone(a, first, second); // without the jump, this could take the place of `outer`
    assembler_jump(a, NULL, top);
    assembler_retarget(a, to_end, assembler_label(a));
    g_autoptr(Program) program = finished(a);
    ck_assert_int_eq(g_array_index(program->tile_bytes, int64_t, 0), 3072);
}

TEST(an_address_that_nothing_uses_is_verified_too) {
    Device host = test_device("host", 0);
    g_autoptr(Assembler) a = assembler_for(&host);
    negate_alone(a, floats(assembler_input(a, 0), 256), new_floats(a, 0, 256));
    g_autoptr(Program) program = finished(a);
    g_array_append_vals(program->addresses, &(Address){address_make(3, 0)}, 1); // after the arena, x and y
    g_autoptr(GError) error = NULL;
    ck_assert(!program_verify(program, &error));
    assert_error_matches(error, "address 2: there is no memory 3");
}

REPEATED_TEST(buffers_that_are_live_together_never_overlap, 4) {
    enum { COUNT = 400 };
    Device device = test_device("mk2", 1);
    g_autoptr(Assembler) a = assembler_for(&device);
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    BufferId buffers[COUNT];
    for (int i = 0; i < COUNT; i++) {
        buffers[i] = new_floats(a, 0, g_rand_int_range(random, 1, 300)).buffer;
        negate_alone(a, floats(buffers[g_rand_int_range(random, 0, i + 1)], 1), floats(buffers[i], 1));
    }
    g_autoptr(Program) program = finished(a);
    const Allocation *all = (const Allocation *)program->allocations->data;
    int overlaps = 0;
    for (int i = 0; i < COUNT; i++)
        for (int k = 0; k < i; k++)
            overlaps += all[i].first_step <= all[k].last_step && all[k].first_step <= all[i].last_step &&
                        all[i].offset < all[k].offset + all[k].bytes && all[k].offset < all[i].offset + all[i].bytes;
    ck_assert_int_eq(overlaps, 0);
}

// Tile 0 loads 4,000 bytes from the host and sends them to tiles 1, 2 and 3, of which the last is on another chip.
static Program *broadcast_program(Device device) {
    device.chips = 2;
    g_autoptr(Assembler) a = assembler_for(&device);
    Operand input = floats(assembler_input(a, 0), 1000), source = new_floats(a, 0, 1000),
            first = new_floats(a, 1, 1000);
    assembler_step(a, STEP_EXCHANGE, "load", NULL, 0);
    assembler_copy(a, &input, &source);
    assembler_step(a, STEP_EXCHANGE, "send", NULL, 0);
    assembler_copy(a, &source, &first);
    Operand second = new_floats(a, 2, 1000);
    assembler_add_receiver(a, second.buffer);
    assembler_add_receiver(a, new_floats(a, 3, 1000).buffer);
    assembler_step(a, STEP_COMPUTE, "neg", NULL, 0);
    negate(a, 1, first, first);
    negate(a, 2, floats(second.buffer, 10), floats(second.buffer, 10));
    return finished(a);
}

TEST(steps_cost_their_busiest_tile) {
    g_autoptr(Program) program = broadcast_program(test_device("mk2", 3));
    g_autofree StepCost *costs = account_cycles(program);
    ck_assert_int_eq(costs[0].host, 11704 + 1004);   // 8.8 us; then the tile's 4 bytes a cycle, and 4 to begin
    ck_assert_int_eq(costs[1].exchange, 697 + 1004); // 524 ns to the other chip
    ck_assert_int_eq(costs[1].sync, 90);
    ck_assert_int_eq(costs[1].bytes_moved, 12000);
    ck_assert_int_eq(costs[1].link_bytes, 4000);
    ck_assert_int_eq(costs[2].compute, 138 + 60 + 504); // 500 vectors, rounded up to six workers
    ck_assert_int_eq(program_cycles(program), 2 * (90 + 1004) + 11704 + 697 + 702);
}

TEST(slow_links_set_the_pace) {
    Device device = test_device("mk2", 3);
    device.ghz = 2;
    device.link_gb_per_s = 1;
    device.host_gb_per_s = 4;
    g_autoptr(Program) program = broadcast_program(device);
    g_autofree StepCost *costs = account_cycles(program);
    ck_assert_int_eq(costs[0].host, 2 * 8800 + 2000);
    ck_assert_int_eq(costs[1].exchange, 2 * 524 + 8000);
}

TEST(every_byte_of_a_tile_has_a_use) {
    g_autoptr(Program) program = broadcast_program(test_device("mk2", 3));
    g_autofree TileMemory *tiles = account_memory(program);
    ck_assert_int_eq(tiles[1].bytes[BUFFER_ACTIVATION], 4000);
    ck_assert_int_eq(tiles[1].bytes[USE_STATE], 8 + 2 * 4);               // a vertex of two operands
    ck_assert_int_eq(tiles[5].total, 7 * 128 + 3 * 8);                    // stacks, and three steps
    ck_assert_int_eq(tiles[1].bytes[USE_CODE], tiles[5].total + 256 + 4); // a codelet, and a receive
    ck_assert_int_eq(tiles[1].total, 4000 + 16 + tiles[1].bytes[USE_CODE]);
}
