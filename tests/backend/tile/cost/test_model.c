// Each figure of a device shows in the cycles and the bytes, by as much as it should.
#include "backend/tile/cost/cycles.h"
#include "backend/tile/cost/memory.h"
#include "tests/support/graphs.h"

static Program *planned(const char *text, const Device *device) {
    g_autoptr(Graph) graph = parsed("%s", text);
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(GError) error = NULL;
    Program *program = lower(graph, device, &(LowerOptions){.fuse = true}, store, &error);
    assert_no_error(error);
    return program;
}

static StepCost cost_of(const char *text, const Device *device) {
    g_autoptr(Program) program = planned(text, device);
    g_autofree StepCost *costs = account_cycles(program);
    StepCost sum = {0};
    for (guint i = program->setup_steps; i < program->steps->len; i++)
        step_cost_add(&sum, &costs[i], 1);
    return sum;
}

// On one roomy tile, so that the rows are long enough to hide what a pass takes to start.
static Device one_tile(const char *name) {
    Device device = test_device(name, 1);
    device.bytes_per_tile = 1 << 24;
    return device;
}

static void assert_rate(const char *text, const Device *device, double macs) {
    double rate = 6000.0 * 64 * 32 / (double)cost_of(text, device).compute;
    ck_assert_msg(rate <= macs && rate > 0.9 * macs, "%g multiply-adds a cycle, expected %g", rate, macs);
}

#define PRODUCT(type) "%a: " type "[6000,64] = input  %b: " type "[64,32] = input  %y = matmul(%a, %b) "

TEST(f32_partials_halve_the_f16_rate_on_mk2_but_not_on_mk1) {
    Device mk1 = one_tile("mk1"), mk2 = one_tile("mk2");
    assert_rate(PRODUCT("f16") "output %y", &mk1, 32);
    assert_rate(PRODUCT("f16") "output %y", &mk2, 32);
    mk1.half_partials = mk2.half_partials = true;
    assert_rate(PRODUCT("f16") "output %y", &mk1, 32);
    assert_rate(PRODUCT("f16") "output %y", &mk2, 64);
    assert_rate(PRODUCT("f32") "output %y", &mk2, 16);
}

TEST(quantised_products_have_rates_of_their_own) {
    Device device = one_tile("mk2");
    assert_rate(PRODUCT("i16") "widen=true  output %y", &device, 16);
    device.int8_macs = 128;
    assert_rate(PRODUCT("i16") "widen=true  output %y", &device, 128);

    static const char float8[] =
        "%p: f8e4m3fn[600,512] = input  %q: f8e4m3fn[512,512] = constant random(1)"
        "%c = cast(%p) to=f32  %a = mul(%c, 0.5)  %b = cast(%q) to=f32  %y = matmul(%a, %b)  output %y";
    int64_t without = cost_of(float8, &device).compute;
    device.fp8_macs = 128;
    ck_assert_int_lt(cost_of(float8, &device).compute, without / 6);
    assert_rate(PRODUCT("f32") "output %y", &device, 16);
}

TEST(a_product_that_is_smaller_than_the_matrix_unit_leaves_it_partly_idle) {
    Device device = one_tile("mk2");
    device.matrix_columns = 64;
    assert_rate(PRODUCT("f32") "output %y", &device, 8);
    device.matrix_depth_bytes = 512;
    assert_rate(PRODUCT("f32") "output %y", &device, 4);
}

#define LAYER(in, out)                                                                                           \
    "%w" #out ": f32[256,256] = input  %p" #out " = matmul(%v" #in ", %w" #out ")  %v" #out " = softmax(%p" #out \
    ") axis=1 "

TEST(transfers_wait_for_the_host_and_for_other_chips) {
    static const char sum[] = "%a: f32[4] = input  %b: f32[4] = input  %y = add(%a, %b)  output %y";
    Device device = test_device("mk2", 16);
    ck_assert_double_eq_tol((double)cost_of(sum, &device).host, 2 * 8800 * 1.33, 50); // once in, and once out

    static const char layers[] =
        "%x: f32[1,256] = input  %u: f32[256,256] = constant random(1)"
        "%v: f32[256,256] = constant random(2)  %p = matmul(%x, %u)  %y = matmul(%p, %v)  output %y";
    device.chips = 2;
    StepCost near = cost_of(layers, &device);
    device.link_latency_ns += 1000;
    ck_assert_double_eq_tol((double)(cost_of(layers, &device).exchange - near.exchange), 1330, 1.5);
}

TEST(weights_stream_from_offchip_memory_if_it_holds_them) {
    static const char text[] =
        "%x: f32[4,512] = input  %w: f32[512,512] = constant random(1)  %y = matmul(%x, %w)  output %y";
    Device device = test_device("mk2", 4);
    device.bytes_per_tile = 64 << 10;
    device.host_gb_per_s = 1;
    StepCost from_host = cost_of(text, &device);
    device.offchip_bytes = 1 << 19;
    ck_assert_int_eq(cost_of(text, &device).host, from_host.host);
    device.offchip_bytes = 1 << 20;
    StepCost offchip = cost_of(text, &device);
    ck_assert_int_eq(offchip.streamed_bytes, from_host.streamed_bytes);
    ck_assert_int_lt(offchip.host, from_host.host / 2);
}

static int64_t total_code(const char *text) {
    Device device = test_device("mk2", 32);
    g_autoptr(Program) program = planned(text, &device);
    g_autofree TileMemory *tiles = account_memory(program);
    int64_t bytes = 0;
    for (int tile = 0; tile < device.tiles; tile++)
        bytes += tiles[tile].bytes[USE_CODE];
    return bytes;
}

TEST(code_grows_with_new_ops_and_not_with_repeated_layers) {
#define THREE "%v0: f32[128,256] = input " LAYER(0, 1) LAYER(1, 2) LAYER(2, 3)
    int64_t three = total_code(THREE "output %v3");
    ck_assert_int_eq(total_code(THREE LAYER(3, 4) LAYER(4, 5) LAYER(5, 6) "output %v6"), three);
    ck_assert_int_gt(total_code(THREE "%y = scan(%v3) op=add axis=0  output %y"), three);
}
