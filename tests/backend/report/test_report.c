// The report's advice follows from its figures.
#include "backend/report/report.h"
#include "tests/support/graphs.h"

#include <string.h>

static bool advises(const char *text, const Device *device, const char *words) {
    g_autoptr(Graph) graph = parsed("%s", text);
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(Program) program = lower(graph, device, &(LowerOptions){.fuse = true}, store, NULL);
    g_autoptr(GPtrArray) programs = g_ptr_array_new();
    g_ptr_array_add(programs, program);
    json_auto_t *report = report_build(&(ReportRequest){"model", device, programs});
    g_autofree char *advice = json_dumps(json_object_get(report, "advice"), 0);
    return strstr(advice, words) != NULL;
}

#define PRODUCT(dtype, attributes)                                                                                 \
    "%x: " dtype "[256,512] = input  %w: " dtype "[512,512] = constant random(1)  %y = matmul(%x, %w) " attributes \
    " output %y"

TEST(half_precision_is_advised_only_for_float32) {
    Device device = test_device("mk2", 8);
    ck_assert(advises(PRODUCT("f32", ""), &device, "--precision fp16"));
    ck_assert(!advises(PRODUCT("f16", ""), &device, "--precision fp16"));
    ck_assert(!advises(PRODUCT("i16", "widen=true"), &device, "--precision fp16"));
}

TEST(streamed_weights_and_serial_phases_are_pointed_out) {
    Device roomy = test_device("mk2", 32), tight = test_device("mk2", 3);
    ck_assert(!advises(PRODUCT("f32", ""), &roomy, "Streaming") && !advises(PRODUCT("f32", ""), &roomy, "serial"));
    ck_assert(advises(PRODUCT("f32", ""), &tight, "Streaming weights takes"));
    ck_assert(advises(PRODUCT("f32", ""), &tight, "1 op runs in serial phases"));
}
