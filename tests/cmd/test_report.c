#include "tests/support/shell.h"

#include <jansson.h>
#include <string.h>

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

TEST(ops_are_totalled_by_kind_and_by_layer) {
    enter_scratch_folder();
    const char *layer = "%%%s = matmul(%%%s, %%w) from \"/net/block.%d/dense/MatMul\"  "
                        "%%%ss = softmax(%%%s) axis=1 from \"/net/block.%d/Softmax\"\n";
    g_autoptr(GString) text = g_string_new("%x: f32[8,16] = input  %w: f32[16,16] = constant random(1)\n");
    g_string_append_printf(text, layer, "a", "x", 0, "a", "a", 0);
    g_string_append_printf(text, layer, "b", "as", 1, "b", "b", 1);
    g_string_append(text, "%y = scan(%bs) op=add axis=1 from \"/net/head/CumSum\"  output %y");
    ck_assert(g_file_set_contents("m.txt", text->str, -1, NULL));
    json_auto_t *report = report_of("m.txt --tiles 1");
    const json_t *layers = json_object_get(report, "by_layer"), *kinds = json_object_get(report, "by_kind");
    const char *const names[] = {"(outside the layers)", "/net/block.0", "/net/block.1", "/net/head"};
    ck_assert_int_eq(json_array_size(layers), G_N_ELEMENTS(names));
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        ck_assert_str_eq(json_string_value(json_object_get(json_array_get(layers, i), "name")), names[i]);
    ck_assert_str_eq(json_string_value(json_object_get(json_array_get(kinds, 1), "name")), "matmul");
    ck_assert_int_eq(integer(json_array_get(kinds, 1), "ops"), 2);
    ck_assert_int_eq(sum_of_cycles(layers), integer(json_object_get(report, "cycles"), "total"));
    ck_assert_int_eq(sum_of_cycles(kinds), sum_of_cycles(layers));
    assert_shell(0, "/net/block.0 and 1 like it", "tessera report m.txt --tiles 1");
}

static void write_product(int rows, int size) {
    enter_scratch_folder();
    g_autofree char *text = g_strdup_printf(
        "%%x: f32[%d,%d] = input  %%w: f32[%d,%d] = constant random(1)  %%y = matmul(%%x, %%w)  output %%y", rows, size,
        size, size);
    ck_assert(g_file_set_contents("m.txt", text, -1, NULL));
}

TEST(streaming_is_said_first_and_advice_has_the_rate_that_it_reaches) {
    write_product(8, 640);
    Outcome outcome =
        assert_shell(0, "^m.txt streams its weights on mk2: [0-9.]+ [KM]iB in every run, for \\d+% of the",
                     "tessera report m.txt --tiles 2");
    json_auto_t *halved = report_of("m.txt --tiles 2 --precision fp16");
    g_autofree char *advice = g_strdup_printf("--precision fp16 reaches %.0f examples/s",
                                              json_number_value(json_object_get(halved, "examples_per_s")));
    assert_matches(outcome.out, advice);
    ck_assert(!strstr(shell("tessera report m.txt --tiles 1 --precision fp16").out, "--precision"));
}

TEST(a_run_that_leaves_the_tiles_idle_is_advised_a_larger_batch) {
    write_product(1, 64);
    assert_shell(0, "--batch 4 reaches \\d+ examples/s", "tessera report m.txt");
}

// One matmul cannot be cut between chips.
TEST(streaming_that_more_chips_would_not_end_is_advised_more_tiles) {
    write_product(8, 640);
    Outcome outcome = assert_shell(0, "Streaming weights takes \\d+% of the cycles. --tiles \\d+ reaches",
                                   "tessera report m.txt --tiles 2");
    ck_assert(!strstr(outcome.out, "--chips"));
}

TEST(what_plainly_cannot_fit_is_refused_with_flags_that_are_not_yet_given) {
    write_product(4096, 64);
    assert_shell(1,
                 "the tensor x, f32\\[4096,64\\], takes 1.0 MB.*Try --precision fp16, --tiles 3 or more, or --device",
                 "tessera report m.txt --tiles 1");
    ck_assert(g_file_set_contents("m.txt",
                                  "%x: f16[1,64,512] = input  %a = softmax(%x) axis=2  %b = softmax(%a) axis=2 "
                                  "%c = softmax(%b) axis=2  %y = concat(%x, %a, %b, %c) axis=1  output %y",
                                  -1, NULL));
    assert_shell(1, "at least 1.0 MB of tensors are live at once.*Try --batch 1, --chips 3 or more, or --device",
                 "tessera report m.txt --tiles 1 --precision fp16 --batch 4");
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

// Each round's matmul is 2 * 8 * 8 FLOPs.
REPEATED_TEST(a_body_is_counted_as_often_as_it_runs, 4) {
    static const struct {
        const char *inputs, *loop, *flags;
    } cases[] = {
        {"", "n = i64[] {50}; y = Loop(n, _, x) body=(i, c, v) -> (c, u) {", ""},
        {", n: i64[]", "y = Loop(n, _, x) body=(i, c, v) -> (c, u) {", "-i n=50"},
        {", n: i64[]", "last, y = Loop(n, _, x) body=(i, c, v) -> (c, u, u) {", "-i n=50"},
        // This one is interpreted.
        {", n: i64[]", "last, y = Loop(_, _, x) body=(i, c, v) -> (more, u, u) { more = Less(i, n);", "-i n=49"},
    };
    enter_scratch_folder();
    g_autofree char *model = g_strdup_printf("(x: f32[1,8]%s) -> (y) { w = f32[8,8] random; %s u = MatMul(v, w); }; }",
                                             cases[_i].inputs, cases[_i].loop);
    write_model("m.onnx", model);
    assert_shell(0, "\"flops\": 6400\\b", "tessera report m.onnx --tiles 2 --json %s | cut -d[ -f1", cases[_i].flags);
}
