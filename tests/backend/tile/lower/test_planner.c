// What the planner achieves: locality, balance, the modelled cycles of known products, and fitting into less memory.
#include "backend/tile/cost/cycles.h"
#include "backend/tile/cost/memory.h"
#include "ir/constant.h"
#include "ir/ops.h"
#include "tests/support/graphs.h"

#include <string.h>

static Program *try_planning(const char *text, const Device *device, char **cuts, GError **error) {
    g_autoptr(Graph) graph = parsed("%s", text);
    g_autoptr(WeightStore) store = weight_store_new();
    return lower(graph, device, &(LowerOptions){.fuse = true, .cuts = cuts}, store, error);
}

static Program *planned(const char *text, const Device *device, char **cuts) {
    g_autoptr(GError) error = NULL;
    Program *program = try_planning(text, device, cuts, &error);
    assert_no_error(error);
    return program;
}

// Of the steps with this name, or of all if it is NULL.
static StepCost cost_of(const Program *program, const char *name) {
    g_autofree StepCost *costs = account_cycles(program);
    StepCost sum = {0};
    for (guint i = program->setup_steps; i < program->steps->len; i++)
        if (!name || g_str_equal(name, program_step(program, i)->name))
            step_cost_add(&sum, &costs[i], 1);
    return sum;
}

static StepCost half_matmul_cost(const char *device_name, int batch, int rows, int depth, int columns) {
    Device device = test_device(device_name, 0);
    device.half_partials = true;
    g_autofree char *text = g_strdup_printf("%%a: f16[%d,%d,%d] = input  %%b: f16[%d,%d,%d] = input"
                                            "%%y = matmul(%%a, %%b)  output %%y",
                                            batch, rows, depth, batch, depth, columns);
    g_autoptr(Program) program = planned(text, &device, NULL);
    return cost_of(program, NULL);
}

// The readings that docs/devices.md lists.
REPEATED_TEST(modelled_compute_is_within_a_tenth_of_the_hardware, 3) {
    static const int readings[][5] = {
        {1, 729, 1152, 3456, 37277}, {1, 729, 1152, 1152, 14153}, {16, 729, 72, 729, 8488}};
    const int *r = readings[_i];
    ck_assert_double_eq_tol((double)half_matmul_cost("bow", r[0], r[1], r[2], r[3]).compute, r[4], 0.1 * r[4]);
}

TEST(a_large_matmul_reaches_half_of_the_peak) {
    StepCost cost = half_matmul_cost("mk2", 1, 2048, 2048, 2048);
    double ideal = 2048.0 * 2048 * 2048 / (1472 * 64);
    ck_assert_double_ge(ideal / (double)(cost.compute + cost.exchange + cost.sync), 0.5);
}

TEST(elementwise_ops_stay_where_their_operands_are) {
    Device device = test_device("mk2", 0);
    g_autoptr(Program) program = planned("%x: f32[256,512] = input  %e = exp(%x)  %t = transpose(%e) permutation=[1,0]"
                                         "%y = tanh(%t)  output %y",
                                         &device, NULL);
    StepCost cost = cost_of(program, NULL);
    ck_assert_int_eq(cost.bytes_moved, cost.host_bytes);
    ck_assert_int_ge(cost.tiles, 1024);
}

// A tile receives what it sends, so the time of the exchange is that of a halo and a copy within the tile.
TEST(pooling_exchanges_only_halos) {
    Device device = test_device("mk2", 16);
    g_autoptr(Program) program =
        planned("%x: f32[1,1,256,512] = input  %y = pool(%x) kind=max kernel=[3,3] strides=[1,1]"
                " dilations=[1,1] pads_begin=[1,1] pads_end=[1,1] size=[256,512]  output %y",
                &device, NULL);
    int64_t crossing = 0;
    for (guint i = 0; i < program->copies->len; i++) {
        const Copy *copy = program_copy(program, i);
        uint32_t from = address_memory(copy->from), to = address_memory(copy_target(program, copy, 0));
        if (program_is_tile(program, from) && program_is_tile(program, to) && from != to)
            crossing += type_count(&program_kernel(program, copy->kernel)->operands[0].type);
    }
    ck_assert_int_gt(crossing, 0);
    ck_assert_int_lt(crossing, 256 * 512 / 8);
}

#define LAYERS                                                                                             \
    "%x: f32[64,256] = input  %u: f32[256,256] = constant random(1)  %v: f32[256,16] = constant random(2)" \
    "%w: f32[16,4096] = constant random(3)  %a = matmul(%x, %u)  %b = matmul(%a, %v)  %y = matmul(%b, %w)  output %y"

TEST(tiles_are_evenly_filled_and_weights_are_stored_once) {
    Device device = test_device("mk2", 32);
    g_autoptr(Program) program = planned(LAYERS, &device, NULL);
    g_autofree TileMemory *tiles = account_memory(program);
    int64_t total = 0, fullest = 0, weights = 0;
    for (int tile = 0; tile < device.tiles; tile++) {
        total += tiles[tile].total;
        weights += tiles[tile].bytes[BUFFER_WEIGHT];
        fullest = MAX(fullest, tiles[tile].total);
    }
    ck_assert_double_le((double)fullest, 1.3 * (double)total / device.tiles);
    ck_assert_int_eq(weights, (int64_t)sizeof(float) * (256 * 256 + 256 * 16 + 16 * 4096));
}

TEST(a_weight_that_is_read_again_is_not_stored_again) {
    Device device = test_device("mk2", 32);
    g_autoptr(Program) program = planned("%x: f32[64,256] = input  %z: f32[64,256] = input"
                                         "%w: f32[256,256] = constant random(1)  %a = matmul(%x, %w)"
                                         "%b = matmul(%z, %w)  output %a  output %b",
                                         &device, NULL);
    g_autofree StepCost *costs = account_cycles(program);
    ck_assert_int_eq(costs[0].bytes_moved, (int64_t)sizeof(float) * 256 * 256);
}

TEST(a_folded_weight_keeps_its_name) {
    Device device = test_device("mk2", 32);
    g_autoptr(Graph) graph = parsed("%s", "%x: f32[4,256] = input  %w: f32[256,256] = constant random(1)"
                                          "%y = matmul(%x, %w)  output %y");
    apply_passes(graph, "precision", &(PassOptions){.half_precision = true, .stores_halves = true});
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(Program) program = lower(graph, &device, &(LowerOptions){0}, store, NULL);
    ck_assert(g_ptr_array_find_with_equal_func(program->names, "w", g_str_equal, NULL));
}

enum { DEPTH = 160, COLUMNS = 130 };

// y = x times the transpose of all rows but the first of a [COLUMNS, DEPTH] matrix that lies in `bytes`.
static void build_misaligned_product(Builder *b, void *bytes) {
    Value *x = build_input(b, "x", &(Type){DT_F32, 2, {3, DEPTH}});
    Value *w = BUILD(b, &align_primitive, (&(AlignAttrs){DT_F32, DIMS(COLUMNS, DEPTH)}), build_constant(b, bytes));
    w = build_transpose(b, build_slice_axis(b, w, 0, 1, COLUMNS), DIMS(1, 0));
    graph_add_output(b->graph, "y", build_matmul(b, x, w));
}

TEST(misaligned_weights_are_read_where_they_lie) {
    enum { SIZE = COLUMNS * DEPTH * sizeof(float) };
    g_autoptr(GBytes) file = bytes_allocate(SIZE + 1, NULL), slice = g_bytes_new_from_bytes(file, 1, SIZE);
    g_autoptr(Tensor) bytes = tensor_from_bytes(&(Type){DT_U8, 1, {SIZE}}, slice, NULL);
    for (int i = 0; i < COLUMNS * DEPTH; i++)
        memcpy((char *)bytes->data + i * sizeof(float), &(float){(float)(i % 37)}, sizeof(float));
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    ck_assert(build_guarded(b, build_misaligned_product, bytes, NULL));
    graph_remove_dead(graph);

    Device device = test_device("mk2", 5);
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(Program) program = lower(graph, &device, &(LowerOptions){0}, store, NULL);
    ck_assert(program->weights->len == 1 && ((Tensor *)program->weights->pdata[0])->data == bytes->data);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1), expected = evaluated(graph, inputs);
    g_autoptr(GPtrArray) actual = run_on_device(graph, &device, true, inputs, NULL);
    assert_tensors_close(expected, actual, 1e-5);
}

TEST(a_named_cut_decides_what_crosses_the_link) {
    Device device = test_device("mk2", 32);
    device.chips = 2;
    g_autoptr(Program) early = planned(LAYERS, &device, (char *[]){"a", NULL});
    g_autoptr(Program) late = planned(LAYERS, &device, (char *[]){"b", NULL});
    ck_assert_int_eq(cost_of(early, NULL).link_bytes, (int64_t)sizeof(float) * 64 * 256);
    ck_assert_int_eq(cost_of(late, NULL).link_bytes, (int64_t)sizeof(float) * 64 * 16);
    g_autoptr(GError) unknown = NULL, too_many = NULL;
    ck_assert(!try_planning(LAYERS, &device, (char *[]){"B", NULL}, &unknown));
    assert_error_matches(unknown, "--cut-at.*\"B\" \\(did you mean 'b'");
    ck_assert(!try_planning(LAYERS, &device, (char *[]){"a", "b", NULL}, &too_many));
    assert_error_matches(too_many, "--chips 3");
}

TEST(weights_that_do_not_fit_are_streamed_in_serial_phases) {
    static const char text[] =
        "%x: f32[4,512] = input  %w: f32[512,512] = constant random(1)  %y = matmul(%x, %w)  output %y";
    Device device = test_device("mk2", 4);
    device.bytes_per_tile = 64 << 10; // a quarter of the weights, in all
    g_autoptr(Program) program = planned(text, &device, NULL);
    ck_assert_int_ge(cost_of(program, NULL).streamed_bytes, 3 << 18);
    g_autoptr(Graph) graph = parsed("%s", text);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1), expected = evaluated(graph, inputs);
    g_autoptr(GPtrArray) actual = run_on_device(graph, &device, true, inputs, NULL);
    assert_tensors_close(expected, actual, 1e-5);
}

// In the order given, all twelve large tensors are live at once.
TEST(another_schedule_is_tried_before_refusing) {
    g_autoptr(GString) text = g_string_new("%x: f32[4096] = input ");
    for (int i = 0; i < 12; i++)
        g_string_append_printf(text, "%%e%d = add(%%x, %d.0) ", i, i + 1);
    for (int i = 0; i < 12; i++)
        g_string_append_printf(text, "%%r%d = reduce(%%e%d) op=max axes=[0] ", i, i);
    for (int i = 0; i < 12; i++)
        g_string_append_printf(text, "output %%r%d ", i);
    Device device = test_device("mk2", 1);
    device.bytes_per_tile = 64 << 10;
    program_unref(planned(text->str, &device, NULL));
}

// Each op would rather stay with its operand, and one tile cannot hold the state of them all.
TEST(a_long_chain_of_small_ops_moves_on_from_a_crowded_tile) {
    g_autoptr(GString) text = g_string_new("%v0: f32[8] = input ");
    for (int i = 0; i < 2000; i++)
        g_string_append_printf(text, "%%v%d = softmax(%%v%d) axis=0 ", i + 1, i);
    g_string_append(text, "output %v2000");
    Device device = test_device("mk2", 16);
    device.bytes_per_tile = 16 << 10;
    program_unref(planned(text->str, &device, NULL));
}

TEST(a_row_is_split_where_it_would_not_fit_or_would_leave_tiles_idle) {
    Device device = test_device("mk2", 0);
    g_autoptr(Program) huge = planned("%x: f32[2,400000] = input  %y = softmax(%x) axis=1  output %y", &device, NULL);
    g_autoptr(Program) few = planned("%x: f32[32,16384] = input  %y = normalize(%x)  output %y", &device, NULL);
    g_autoptr(Program) many = planned("%x: f32[1024,512] = input  %y = normalize(%x)  output %y", &device, NULL);
    program_unref(planned("%x: f32[400000] = input  %y = sort(%x) axis=0 count=1000  %z = scan(%x) op=add axis=0"
                          "output %y  output %z",
                          &device, NULL));
    ck_assert_int_gt(cost_of(huge, NULL).tiles, 1000);
    ck_assert_int_lt(cost_of(few, NULL).compute, 16384 / 2); // less than one pass of a tile's vector unit over a row
    ck_assert_int_eq(cost_of(many, "normalize").compute, cost_of(many, NULL).compute);
}

static int64_t device_cycles(const char *text) {
    Device device = test_device("mk2", 0);
    g_autoptr(Program) program = planned(text, &device, NULL);
    StepCost cost = cost_of(program, NULL);
    return step_cost_total(&cost) - cost.host;
}

#define SAME_3X3 " groups=1 kernel=[3,3] dilations=[1,1] pads_begin=[1,1] pads_end=[1,1] "

// Both have the same multiply-adds. The strided one writes four times as much.
TEST(a_strided_transposed_convolution_multiplies_no_zeros) {
#define OPERANDS "%g: f16[4,256,28,28] = input  %w: f16[256,256,3,3] = input  %y = conv_transpose(%g, %w)" SAME_3X3
    int64_t plain = device_cycles(OPERANDS "strides=[1,1] size=[28,28]  output %y");
    ck_assert_int_lt(device_cycles(OPERANDS "strides=[2,2] size=[56,56]  output %y"), plain * 5 / 4);
}

TEST(the_gradient_of_a_wide_window_costs_about_as_much_as_a_matmul) {
    int64_t matmul =
        device_cycles("%g: f16[512,128] = input  %w: f16[128,1200] = input  %y = matmul(%g, %w)  output %y");
    ck_assert_int_lt(device_cycles("%g: f16[512,128,1,1] = input  %w: f16[128,1,4,300] = input"
                                   "%y = conv_transpose(%g, %w) groups=1 kernel=[4,300] strides=[1,1] dilations=[1,1]"
                                   " pads_begin=[0,0] pads_end=[0,0] size=[4,300]  output %y"),
                     2 * matmul);
}

TEST(an_f16_reduction_is_split_as_an_f32_one_is) {
    ck_assert_int_le(device_cycles("%x: f16[1024,1024] = input  %y = reduce(%x) op=add axes=[0]  output %y"),
                     device_cycles("%x: f32[1024,1024] = input  %y = reduce(%x) op=add axes=[0]  output %y"));
}

TEST(a_refusal_gives_the_figures) {
    Device device = test_device("mk2", 2);
    g_autoptr(GError) error = NULL;
    ck_assert(!try_planning("%x: f32[200000] = input  %f = slice(%x) begin=[199999] step=[-1] dims=[200000]  %big = "
                            "add(%x, %f)  output %big",
                            &device, NULL, &error));
    assert_error_matches(error, "tile \\d needs \\d+ bytes of its 638976 at step \\d+, .*x \\(\\d+ bytes\\)");
}
