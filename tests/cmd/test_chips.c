// What the report and the refusals say of work that is shared among chips. tests/property/test_chips.c checks results.
#include "tests/support/training.h"

#include <jansson.h>

#define SMALL "--tiles 8 "
#define STEP SMALL "--loss mse --batch 16 "

// Four equal layers, a to d, each with its own attributes.
static void write_layers(const char *const attributes[4]) {
    enter_scratch_folder();
    g_autofree char *text =
        g_strdup_printf("(x: f32[N,128]) -> (y) { %s %s %s %s a = MatMul(x, wa) %s; ta = Tanh(a); b = MatMul(ta, wb) "
                        "%s; tb = Tanh(b) %s;"
                        "c = MatMul(tb, wc) %s; tc = Tanh(c); y = MatMul(tc, wd) %s; }",
                        initializer("wa", DIMS(128, 128), NULL), initializer("wb", DIMS(128, 128), NULL),
                        initializer("wc", DIMS(128, 128), NULL), initializer("wd", DIMS(128, 128), NULL), attributes[0],
                        attributes[1], attributes[1], attributes[2], attributes[3]);
    write_model("m.onnx", text);
}
#define LAYERS(...) write_layers((const char *const[]){__VA_ARGS__})
#define PLAIN_LAYERS LAYERS("", "", "", "")

enum { WEIGHT_BYTES = 4 * 128 * 128 * 4, LAYER_FLOPS = 2 * 16 * 128 * 128 };

static json_t *report_of(const char *flags) {
    json_t *report = json_loads(assert_shell(0, "", "tessera report m.onnx --json %s", flags).out, 0, NULL);
    ck_assert(report);
    return report;
}

// A path such as "chips.0.flops".
static double number(const json_t *json, const char *path) {
    g_auto(GStrv) keys = g_strsplit(path, ".", -1);
    for (char **key = keys; *key; key++)
        json =
            json_is_array(json) ? json_array_get(json, g_ascii_strtoull(*key, NULL, 10)) : json_object_get(json, *key);
    ck_assert_msg(json_is_number(json), "there is no %s", path);
    return json_number_value(json);
}

static double reported(const char *flags, const char *path) {
    json_auto_t *report = report_of(flags);
    return number(report, path);
}

static void write_device(int bytes_per_tile, const char *more) {
    g_autofree char *text = g_strdup_printf("{\"tiles\": 8, \"bytes_per_tile\": %d, \"workers\": 6, \"ghz\": 1, "
                                            "\"fp32_macs\": 16, \"fp16_macs\": 64 %s}",
                                            bytes_per_tile, more);
    ck_assert(g_file_set_contents("device.json", text, -1, NULL));
}

TEST(state_stays_on_the_chip_and_gradients_on_their_layers) {
    PLAIN_LAYERS;
    json_auto_t *report = report_of(STEP "--chips 2 --cut-at tb");
    ck_assert_double_lt(number(report, "host_bytes"), 2 * 16 * 128 * 4 + 16 * 128 * 4 + 200);
    ck_assert_double_ge(number(report, "memory.by_use.weights"), 3 * WEIGHT_BYTES);
    ck_assert_double_eq(number(report, "chips.0.flops"), 5 * LAYER_FLOPS); // x needs no gradient
    ck_assert_double_eq(number(report, "chips.1.flops"), 6 * LAYER_FLOPS);
}

TEST(pipelines_and_replicas_work_side_by_side) {
    PLAIN_LAYERS;
    json_auto_t *one = report_of(SMALL "--batch 16 --batches-per-step 64");
    ck_assert_double_eq(number(one, "examples"), 1024);
    ck_assert_double_lt(number(one, "cycles.host"), number(one, "cycles.total") / 10);
    const char *const mixes[] = {"--chips 4 --pipeline", "--replicas 4", "--chips 2 --pipeline --replicas 2"};
    for (size_t i = 0; i < G_N_ELEMENTS(mixes); i++) {
        g_autofree char *flags = g_strconcat(SMALL "--batch 16 --batches-per-step 64 ", mixes[i], NULL);
        json_auto_t *four = report_of(flags);
        double gain = number(four, "examples_per_s") / number(one, "examples_per_s");
        ck_assert_msg(gain > 2 && gain <= 4.01, "%s gains %g", mixes[i], gain);
        ck_assert_double_eq(number(four, "cycles.total"),
                            number(four, "cycles.compute") + number(four, "cycles.exchange") +
                                number(four, "cycles.sync") + number(four, "cycles.host"));
    }
}

TEST(replicas_shard_the_optimizers_state) {
    PLAIN_LAYERS;
    double copies = reported(STEP "--replicas 4", "chips.3.weight_bytes") / WEIGHT_BYTES;
    ck_assert_double_eq_tol(copies, 1 + 2.0 / 4, 0.05);
}

TEST(the_report_draws_the_pipeline) {
    PLAIN_LAYERS;
    assert_shell(0, "4 micro-batches in 6 beats.*chip 0 +FF##BBU .*chip 1 +\\.####\\.U .*the slowest chip",
                 "tessera report m.onnx " STEP "--chips 2 --pipeline --accumulate 4");
}

TEST(only_what_does_not_fit_is_spilled_and_off_chip_memory_has_its_own_rate) {
    PLAIN_LAYERS;
    write_device(200000, "");
    ck_assert_double_eq(reported(STEP "--device device.json", "spilled_bytes"), 0);
    write_device(110000, "");
    json_auto_t *report = report_of(STEP "--device device.json");
    ck_assert(number(report, "spilled_bytes") > 0 && number(report, "spilled_bytes") <= 4 * WEIGHT_BYTES);
    ck_assert_double_eq(number(report, "streamed_bytes"), 0);
    write_device(110000, ", \"offchip_bytes\": 1000000, \"offchip_gb_per_s\": 0.1");
    json_auto_t *beside = report_of(STEP "--device device.json");
    ck_assert_double_ge(number(beside, "cycles.host"), 10 * number(beside, "spilled_bytes"));
    ck_assert_double_lt(number(report, "cycles.host"), number(beside, "cycles.host") / 4);
}

TEST(a_dump_tells_off_chip_memory_from_the_host) {
    PLAIN_LAYERS;
    const char *dump = "tessera dump m.onnx --after lower " STEP "--device device.json | "
                       "grep -oE '(from|to) (the host|off-chip memory)' | sort -u";
    write_device(110000, ", \"offchip_bytes\": 1000000");
    assert_shell(0, "^from off-chip memory\nfrom the host\nto off-chip memory\nto the host\n$", "%s", dump);
    write_device(110000, ", \"offchip_bytes\": 1000");
    assert_shell(0, "^from the host\nto the host\n$", "%s", dump);
}

TEST(ops_share_out_their_own_cycles_and_hidden_transfers_cost_nothing) {
    PLAIN_LAYERS;
    const char *flags = STEP "--chips 4 --pipeline --accumulate 16";
    json_auto_t *report = report_of(flags);
    const json_t *kinds = json_object_get(report, "by_kind");
    double all = 0, dearest = 0, host = 0;
    for (size_t i = 0; i < json_array_size(kinds); i++) {
        all += number(json_array_get(kinds, i), "cycles.total");
        dearest = MAX(dearest, number(json_array_get(kinds, i), "cycles.total"));
        host += number(json_array_get(kinds, i), "cycles.host");
    }
    ck_assert_double_gt(all, 2 * number(report, "cycles.total"));
    ck_assert_double_eq_tol(host, number(report, "cycles.host"), host / 100);
    g_autofree char *row = g_strdup_printf("kind\n +%.0f +%.1f%%", dearest, 100 * dearest / all);
    assert_shell(0, row, "tessera report m.onnx %s", flags);
}

TEST(advice_tells_the_hosts_latency_from_its_bandwidth) {
    PLAIN_LAYERS;
    assert_shell(0, "Most of that is latency", "tessera report m.onnx " SMALL "--batch 1");
    write_device(200000, ", \"host_gb_per_s\": 0.001");
    assert_shell(0, "Smaller inputs and outputs", "tessera report m.onnx --device device.json --batch 1");
}

TEST(annotations_place_and_recompute) {
    LAYERS("__ipu_number=0", "__ipu_number=1", "__ipu_number=1", "__ipu_number=1");
    ck_assert_double_eq(reported(SMALL "--batch 16 --chips 2", "chips.1.flops"), 3 * LAYER_FLOPS);
    ck_assert_double_eq(reported(SMALL "--batch 16 --chips 2 --cut-at tc", "chips.1.flops"), LAYER_FLOPS);
    LAYERS("__ipu_number=0 __pipeline_stage=0", "__ipu_number=1 __pipeline_stage=1", "",
           "__ipu_number=0 __pipeline_stage=2");
    json_auto_t *report = report_of(SMALL "--batch 16 --chips 2 --pipeline --batches-per-step 3");
    ck_assert(number(report, "pipeline.beats") == 5 && number(report, "pipeline.stages.2.chip") == 0);
    LAYERS("", "__recompute_output_in_backward_pass=2", "", "");
    ck_assert_double_eq(reported(STEP, "flops"), 12 * LAYER_FLOPS);
}

TEST(annotations_choose_partials_and_variants) {
    const char *halves = "__partials_type=\"HALF\"", *fp16 = SMALL "--batch 256 --precision fp16";
    PLAIN_LAYERS;
    double plain = reported(fp16, "cycles.compute");
    double flagged = reported(SMALL "--batch 256 --precision fp16 --partials fp16", "cycles.compute");
    assert_shell(0, "^3\n", "tessera dump m.onnx --batch 2 | grep -c TanhInplace");
    LAYERS(halves, halves, halves, halves);
    ck_assert(flagged < plain && reported(fp16, "cycles.compute") == flagged);
    LAYERS("", "__inplace_op_names=[\"TanhInplace\"] __inplace_op_priorities=[-1.0]", "", "");
    assert_shell(0, "^2\n", "tessera dump m.onnx --batch 2 | grep -c TanhInplace");
    LAYERS("__partials_type=\"int\"", "", "", "");
    assert_shell(1, "__partials_type must be", "tessera report m.onnx %s", fp16);
}

TEST(what_cannot_work_is_refused_with_the_numbers) {
    LAYERS("__ipu_number=0", "__ipu_number=2", "__ipu_number=1", "");
    assert_shell(1, "backwards.*stage 1.*stage 2", "tessera report m.onnx " STEP "--chips 3 --pipeline --accumulate 8");
    assert_shell(0, "", "tessera report m.onnx " STEP "--chips 3");
    assert_shell(1, "chip 2, which needs --chips 3", "tessera report m.onnx " STEP "--chips 2");
    PLAIN_LAYERS;
    assert_shell(1, "4 stages needs at least 4.*has 3: give --accumulate 4",
                 "tessera report m.onnx " STEP "--chips 4 --pipeline --accumulate 3");
    assert_shell(1, "has 1: give --batches-per-step 2",
                 "tessera report m.onnx " SMALL "--batch 2 --chips 2 --pipeline");
    assert_shell(2, "not the host", "tessera report m.onnx --device host --replicas 2");
    save_npy("x.npy", DT_F32, DIMS(3, 128), numbers(1, (int64_t)3 * 128));
    assert_shell(1, "\"x\"", "tessera run m.onnx " SMALL "--replicas 2 -i x.npy");
}

TEST(the_search_prints_flags_that_reach_its_figure) {
    PLAIN_LAYERS;
    json_auto_t *best = report_of(SMALL "--search --chips 2 --loss mse --batch 8 --accumulate 4");
    ck_assert_uint_eq(json_array_size(best), 2);
    ck_assert_double_ge(number(best, "0.examples_per_s"), number(best, "1.examples_per_s"));
    g_autofree char *flags =
        g_strconcat(SMALL "--loss mse ", json_string_value(json_object_get(json_array_get(best, 0), "flags")), NULL);
    ck_assert_double_eq(reported(flags, "examples_per_s"), number(best, "0.examples_per_s"));
}

TEST(each_replica_takes_its_own_branch_and_shares_what_has_no_examples) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[1,2], k: f32[2]) -> (y, s) { zero = f32[] {0}; s = ReduceSum(x) keepdims=0;"
                          "c = Greater(s, zero); y = If(c) then_branch=() -> (a) { a = Mul(x, k); } "
                          "else_branch=() -> (b) { b = Neg(x); }; }");
    save_npy("x.npy", DT_F32, DIMS(4, 2), VALUES(1, 2, -3, -4, -5, -6, 7, 8));
    const char *run =
        "tessera run m.onnx " SMALL "--check-memory --replicas 2 --batches-per-step 2 -i x=x.npy -i k=10,100";
    assert_shell(0, "", "%s --output y -o y.npy && %s --output s -o s.npy", run, run);
    assert_saved("y.npy", DT_F32, DIMS(4, 2), VALUES(10, 200, 3, 4, 5, 6, 70, 800));
    assert_saved("s.npy", DT_F32, DIMS(4), VALUES(3, -7, -11, 15));
}

TEST(each_batch_draws_its_own_random_numbers) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[1,1]) -> (y) { r = RandomUniformLike(x); y = Add(x, r); }");
    save_npy("x.npy", DT_F32, DIMS(4, 1), VALUES(0, 0, 0, 0));
    assert_shell(0, "^4\n$",
                 "tessera run m.onnx " SMALL "--replicas 2 --batches-per-step 2 -i x.npy -o y.npy >/dev/null && "
                 "tail -c 16 y.npy | od -An -v -w4 -tx4 | sort -u | wc -l");
}

#define GRAPHCORE_OPS "opset 17 opset ai.graphcore 1 "

TEST(popart_collectives_join_the_replicas) {
    enter_scratch_folder();
    write_model("m.onnx",
                GRAPHCORE_OPS "(x: f32[1,3]) -> (sum, most, part) { sum = ai.graphcore::ReplicatedAllReduce(x);"
                              "most = ai.graphcore::ReplicatedAllReduce(x) __collectiveOperator=4;"
                              "part = ai.graphcore::ReplicatedReduceScatter(x) __collectiveOperator=1; }");
    save_npy("x.npy", DT_F32, DIMS(2, 3), VALUES(1, 20, 3, 5, 6, 7));
    const char *run = "tessera run m.onnx " SMALL "--check-memory -o y.npy";
    assert_shell(0, "", "%s --replicas 2 -i x.npy --output sum", run);
    assert_saved("y.npy", DT_F32, DIMS(2, 3), VALUES(6, 26, 10, 6, 26, 10));
    assert_shell(0, "", "%s --replicas 2 -i x.npy --output most", run);
    assert_saved("y.npy", DT_F32, DIMS(2, 3), VALUES(5, 20, 7, 5, 20, 7));
    assert_shell(0, "", "%s --replicas 2 -i x.npy --output part", run);
    assert_saved("y.npy", DT_F32, DIMS(2, 2), VALUES(3, 13, 5, 0));
    assert_shell(0, "", "%s -i x=1,2,3 --output sum", run);
    assert_saved("y.npy", DT_F32, DIMS(1, 3), VALUES(1, 2, 3));
}

// Two replicas of one example each compute what one computes with a sum over its batch of two.
TEST(gradients_pass_through_collectives) {
    enter_scratch_folder();
    save_array("data", "x", DT_F32, DIMS(8, 4), numbers(1, 32));
    save_array("data", "target", DT_F32, DIMS(8, 2), numbers(2, 16));
    const char *const ends[] = {"s = ReduceSum(t, first); p = Reshape(s, two); m = ReduceSum(t, first); ",
                                "s = ai.graphcore::ReplicatedReduceScatter(t); p = Reshape(s, one); "
                                "m = ai.graphcore::ReplicatedAllReduce(t); "};
    for (int i = 0; i < 2; i++) {
        g_autofree char *text = g_strconcat(
            GRAPHCORE_OPS "(x: f32[N,4]) -> (y) { first = i64[1] {0}; one = i64[2] {1,2}; two = i64[2] {2,2};",
            initializer("w", DIMS(4, 4), NULL), initializer("v", DIMS(4, 2), NULL), "h = MatMul(x, w); t = Tanh(h);",
            ends[i], "q = MatMul(m, v); y = Mul(p, q); }", NULL);
        write_model("m.onnx", text);
        assert_shell(0, "", TRAIN "--loss mse --optimizer sgd --lr 0.5 --epochs 2 %s",
                     i ? "--device mk2 " SMALL "--batch 1 --replicas 2" : "--batch 2 && mv log host.log");
    }
    assert_same_curve("host.log", "log", 1e-5);
}

TEST(a_cut_in_a_model_of_several_stages_is_refused_as_that) {
    enter_scratch_folder();
    write_model("m.onnx",
                "(x: f32[4]) -> (y) { a = Exp(x); b = Floor(a); at = NonZero(b); c = Cast(at) to=1; y = Sin(c); }");
#define CUT "tessera run m.onnx -i x=1,-2,3,4 --tiles 4 --chips 2 "
    assert_shell(0, "", CUT);
    assert_shell(1, "several stages.*\"a\"", CUT "--cut-at a");
    assert_shell(1, "several stages.*\"c\"", CUT "--cut-at c");
    assert_shell(1, "no layer computes a value named \"z\"", CUT "--cut-at z");
}
