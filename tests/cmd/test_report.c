#include "tests/support/shell.h"

#include <jansson.h>

#define DEMO BUILD_ROOT "/examples/demo.onnx"

static json_t *report_of(const char *arguments) {
    json_t *report = json_loads(assert_shell(0, "", "tessera report --json %s", arguments).out, 0, NULL);
    ck_assert(report);
    return report;
}

static json_int_t integer(const json_t *object, const char *key) {
    ck_assert_msg(json_is_integer(json_object_get(object, key)), "%s is not an integer", key);
    return json_integer_value(json_object_get(object, key));
}

static json_int_t sum_of_cycles(const json_t *list) {
    json_int_t sum = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        sum += integer(json_object_get(json_array_get(list, i), "cycles"), "total");
    return sum;
}

TEST(the_figures_add_up) {
    json_auto_t *report = report_of(DEMO " --tiles 20 --chips 2");
    const json_t *cycles = json_object_get(report, "cycles"), *tile_bytes = json_object_get(report, "tile_bytes");
    json_int_t total = integer(cycles, "total"), bytes = 0;
    ck_assert_int_eq(integer(report, "tiles"), 40);
    ck_assert_int_eq(json_array_size(tile_bytes), 40);
    ck_assert_int_eq(integer(report, "bytes_per_tile"), 638976);
    ck_assert_int_eq(integer(report, "host_steps"), 0);
    ck_assert_int_eq(total, integer(cycles, "compute") + integer(cycles, "exchange") + integer(cycles, "sync") +
                                integer(cycles, "host"));
    ck_assert_int_eq(total, sum_of_cycles(json_object_get(report, "ops")));
    ck_assert_int_eq(total + integer(report, "setup_cycles"), sum_of_cycles(json_object_get(report, "steps")));
    for (size_t i = 0; i < json_array_size(tile_bytes); i++)
        bytes += json_integer_value(json_array_get(tile_bytes, i));
    const char *use;
    json_t *part;
    json_object_foreach(json_object_get(json_object_get(report, "memory"), "by_use"), use, part) {
        ck_assert_msg(json_integer_value(part) >= 0, "%s is negative", use);
        bytes -= json_integer_value(part);
    }
    ck_assert_int_eq(bytes, 0);
}

TEST(an_executable_has_the_report_of_its_model) {
    enter_scratch_folder();
    assert_shell(0, "", "tessera compile " DEMO " -o demo.tsx");
    json_auto_t *both = report_of(DEMO " demo.tsx");
    json_object_del(json_array_get(both, 0), "model");
    json_object_del(json_array_get(both, 1), "model");
    ck_assert(json_equal(json_array_get(both, 0), json_array_get(both, 1)));
}

TEST(the_terminal_gets_one_screen) {
    assert_shell(0, "^\\S+ fits mk2: 1472 tiles of 624.*modelled.*Conv", "tessera report " DEMO);
    assert_shell(0, "", "test $(tessera report " DEMO " | wc -l) -le 24");
    assert_shell(0, "on the host.*not modelled", "tessera report --device host " DEMO);
    assert_shell(0, "modelled cycles +(\\d+) +\\1 +1\\.00", "tessera report " DEMO " " DEMO);
}

TEST(the_page_keeps_names_as_text_and_never_replaces_the_model) {
    enter_scratch_folder();
    write_model("m.onnx",
                "(\"</script><img src=x>\": f32[64]) -> (y: f32[64]) { y = Relu(\"</script><img src=x>\"); }");
    assert_shell(0, "", "tessera report m.onnx -o page.html");
    assert_shell(0, "", "grep -F '\\u003c/script>\\u003cimg src=x>' page.html && ! grep -F '<img' page.html");
    assert_shell(1, "will not replace", "tessera report m.onnx -o m.onnx");
    assert_shell(2, "tiled device", "tessera report m.onnx --device host -o page.html");
}
