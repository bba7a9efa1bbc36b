// A new head, LoRA, and labels that are ignored or weighted.
#include "tests/support/training.h"

#include <math.h>

#define FIT TRAIN "--loss cross-entropy --batch 8 "

static void write_network(const char *outputs, const char *layers) {
    g_autofree char *graph = g_strconcat("(x: f32[N,6]) -> (", outputs, ") { ", initializer("first", DIMS(6, 8), NULL),
                                         initializer("w", DIMS(8, 5), NULL), initializer("wt", DIMS(5, 8), NULL),
                                         initializer("wc", DIMS(5, 8, 1), NULL), initializer("b", DIMS(5), NULL),
                                         "h = MatMul(x, first); g = Tanh(h); ", layers, " }", NULL);
    enter_scratch_folder();
    write_classifier(16, PLAIN);
    write_model("m.onnx", graph);
}

static bool moved(const char *name) {
    g_autoptr(Tensor) before = read_initializer("m.onnx", name), after = read_initializer("out.onnx", name);
    return !tensor_equal(before, after);
}

// The last validation was of the graph that was trained.
static void assert_written_model_scores_the_same(void) {
    assert_shell(0, "", "mv log first; mv out.onnx m.onnx; " FIT "--lr 0 --batch 16");
    g_autoptr(GArray) said = logged("first", "validation_loss"), found = logged("log", "loss");
    ck_assert_double_lt(figure(said, said->len - 1), figure(said, 0));
    ck_assert_double_eq_tol(figure(said, said->len - 1), figure(found, 0), 1e-5);
}

#define CONVOLVED "axes = i64[1] {2}; one = i64[1] {1}; u = Unsqueeze(g, axes); "

static const char *const last_layers[] = {
    "y = Gemm(g, wt, b) transB=1;",
    "m = MatMul(g, w); a = Add(b, m); y = Identity(a);",
    "t = Transpose(wt); y = MatMul(g, t);",
    "axes = i64[1] {2}; u = Unsqueeze(g, axes); c = Conv(u, wc, b); p = GlobalAveragePool(c); y = Flatten(p);",
    CONVOLVED
    "c = Conv(u, wc, b); r = Relu(c); p = AveragePool(r) kernel_shape=[1]; s = i64[2] {0, -1}; y = Reshape(p, s);",
    CONVOLVED "c = Conv(u, wc, b); m = ReduceMean(c, axes); s = i64[2] {-1, 5}; y = Reshape(m, s);",
    CONVOLVED "c = Conv(u, wc); bias = f32[1,5,1] random; a = Add(c, bias); s = Constant() value=i64[2] {-1, 5};"
              "r = Reshape(a, s); y = Reshape(r, s);",
    CONVOLVED "c = Conv(u, wc); t = Transpose(c) perm=[0,2,1]; a = Add(t, b); q = Squeeze(a, one); s = Shape(q);"
              "l = LogSoftmax(q); y = Reshape(l, s);",
    CONVOLVED "c = Conv(u, wc, b); n = Shape(x) end=1; k = Constant() value=i64[] {5}; zero = i64[1] {0};"
              "l = Unsqueeze(k, zero); s = Concat(n, l) axis=0; y = Reshape(c, s);",
    "m = Gemm(g, w, b); s = i64[3] {-1, 1, 5}; r = Reshape(m, s); k = f32[] {0.5}; d = Div(r, k); y = Flatten(d);",
};

REPEATED_TEST(a_new_head_has_an_output_for_each_class, G_N_ELEMENTS(last_layers)) {
    write_network("y: f32[N,5]", last_layers[_i]);
    assert_shell(0, "", FIT "--new-head --freeze '*' --lr 0.05 --epochs 4 --validate data");
    ck_assert(!moved("first"));
    assert_shell(0, "y +f32\\[N,3\\]", "tessera info out.onnx");
    assert_written_model_scores_the_same();
}

TEST(a_head_that_cannot_be_replaced_says_why) {
    write_network("y", "m = MatMul(g, w); y = Mul(m, m);");
    assert_shell(1, "--new-head: the output 'y' comes from the Mul node", FIT "--new-head");
    assert_shell(1, "the Mul node.*reads the scores", FIT "--new-head --output m");
    write_model("m.onnx", "(x: f32[N,6]) -> (y) { w = f32[6,6] random; m = MatMul(x, w); s = i64[3] {0, 3, 2};"
                          "y = Reshape(m, s); }");
    assert_shell(1, "the Reshape node.*reads the scores", FIT "--new-head");
    write_model("m.onnx", "(x: f32[N,6]) -> (y) { w = f32[6,6] random; m = MatMul(x, w); n = i32[2] {-1, 6};"
                          "s = Cast(n) to=7; y = Reshape(m, s); }");
    assert_shell(1, "the Reshape node.*reads the scores", FIT "--new-head --output m");
    write_model("m.onnx", "(x: f32[N,6]) -> (y) { w = f32[4,1,1] random; s = i64[3] {0, 1, 6}; r = Reshape(x, s);"
                          "c = Conv(r, w); y = Flatten(c); }");
    assert_shell(1, "has 3 outputs, and the nodes after it make 18 scores", FIT "--new-head");
    write_model("m.onnx", "(x: f32[N,6]) -> (y) { w = f32[6,6] random; h = MatMul(x, w); y = MatMul(h, w); }");
    assert_shell(1, "shares its weight, 'w'", FIT "--new-head");
    assert_shell(1, "leaves weights such as 'w'.*--lora: there is no MatMul", FIT "--lora 2");
}

// Every 2 x 2 minor of such a matrix is zero.
static void assert_change_has_rank_one(const char *name) {
    g_autoptr(Tensor) before = read_initializer("m.onnx", name), after = read_initializer("out.onnx", name);
    int64_t columns = before->type.dims[1];
#define CHANGE(i) (tensor_double(after, i) - tensor_double(before, i))
    ck_assert(moved(name));
    for (int64_t i = 0; i < type_count(&before->type); i++)
        ck_assert_double_eq_tol(CHANGE(0) * CHANGE(i), CHANGE(i % columns) * CHANGE(i - i % columns), 1e-6);
}

REPEATED_TEST(lora_merges_what_it_trained, 3) {
    write_network("y: f32[N,5]", last_layers[_i]);
    assert_shell(0, "training 27 numbers in 4 tensors", FIT "--lora 1 --lr 0.05 --epochs 4 --validate data");
    assert_change_has_rank_one("first");
    assert_change_has_rank_one(_i == 1 ? "w" : "wt");
    ck_assert(!moved("b"));
    assert_shell(0, "", "! grep -q lora out.onnx");
    assert_written_model_scores_the_same();
}

TEST(lora_goes_with_a_new_head_and_resumes) {
    write_network("y: f32[N,5]", last_layers[0]);
#define BOTH FIT "--lora 2 --new-head --lr 0.05 --validate data "
    assert_shell(0, "training 55 numbers in 4 tensors", BOTH "--steps 8 && mv out.onnx whole.onnx");
    assert_shell(
        0, "", BOTH "--steps 3 --checkpoint c && " BOTH "--steps 8 --checkpoint c --resume && cmp out.onnx whole.onnx");
    assert_shell(0, "", "tessera report m.onnx --data data --loss cross-entropy --lora 2 --new-head --tiles 8");
    assert_written_model_scores_the_same();
}

TEST(frozen_early_layers_get_no_gradient) {
    write_network("y: f32[N,5]", last_layers[0]);
#define COUNT_MATMULS(flags) "tessera dump m.onnx --device host --loss cross-entropy " flags " | grep -ci '= matmul'"
    assert_shell(0, "^5\n$", COUNT_MATMULS(""));
    assert_shell(0, "^3\n$", COUNT_MATMULS("--freeze first"));
}

enum { ROWS = 4, TOKENS = 2, CLASSES = 3 };

// However a step is split, its loss is the sum of the weighted terms over the sum of the weights.
REPEATED_TEST(labels_are_ignored_and_weighted_as_in_pytorch, 4) {
    static const char *const splits[] = {"--batch 4", "--batch 1 --accumulate 4",
                                         "--batch 1 --accumulate 2 --replicas 2 --device mk2 --tiles 4",
                                         "--batch 4 --batches-per-step 2 --device mk2 --tiles 4"};
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[N,2,3]) -> (y) { b = f32[3] {0, 0, 0}; y = Add(x, b); }");
    const double *x = numbers(1, (int64_t)ROWS * TOKENS * CLASSES), weights[] = {0.5, 2, 3};
    const double labels[] = {0, -100, -100, -100, 2, 1, 2, -100};
    save_array("data", "x", DT_F32, DIMS(ROWS, TOKENS, CLASSES), x);
    save_array("data", "target", DT_I64, DIMS(ROWS, TOKENS), labels);
    double loss = 0, total = 0, right = 0, gradient[CLASSES] = {0};
    for (int64_t i = 0; i < (int64_t)ROWS * TOKENS; i++) {
        const double *scores = x + CLASSES * i, sum = exp(scores[0]) + exp(scores[1]) + exp(scores[2]);
        int label = (int)labels[i];
        if (label < 0)
            continue;
        loss += weights[label] * (log(sum) - scores[label]);
        total += weights[label];
        right += scores[label] == fmax(scores[0], fmax(scores[1], scores[2]));
        for (int c = 0; c < CLASSES; c++)
            gradient[c] += weights[label] * (exp(scores[c]) / sum - (c == label));
    }
#define WEIGHED TRAIN "--loss cross-entropy --optimizer sgd --ignore-label -100 --class-weights 0.5,2,3 %s "
    assert_shell(0, "", WEIGHED "--lr 1", splits[_i]);
    g_autoptr(Tensor) b = read_initializer("out.onnx", "b");
    for (int c = 0; c < CLASSES; c++)
        ck_assert_double_eq_tol(tensor_double(b, c), -gradient[c] / total, 1e-6);
    assert_shell(0, "of 1 +0\n.*of 1 +1\n.*of 2 +2\n", WEIGHED "--lr 0 --steps 2 --validate data --validate-every 2",
                 splits[_i]);
    g_autoptr(GArray) losses = logged("log", "loss"), validated = logged("log", "validation_loss");
    g_autoptr(GArray) accuracies = logged("log", "validation_accuracy");
    ck_assert_double_eq_tol(figure(losses, 1), loss / total, 1e-6);
    ck_assert_double_eq_tol(figure(validated, 0), loss / total, 1e-6);
    ck_assert_double_eq_tol(figure(accuracies, 0), right / 4, 1e-9);
}

TEST(label_flags_that_do_not_fit_are_refused) {
    write_network("y", last_layers[0]);
    assert_shell(1, "2 numbers, and the model has 5 classes", FIT "--class-weights 1,2");
    assert_shell(2, "below 0", FIT "--class-weights 1,-2");
    assert_shell(2, "needs --loss cross-entropy", FIT "--loss mse --ignore-label 0");
    assert_shell(2, "--augment needs", FIT "--augment");
    assert_shell(2, "no share", FIT "--validate 20");
    assert_shell(0, "last loss was -?0\n", FIT "--class-weights 0,0,0,1,1");
    assert_shell(0, "for 3 steps of 4", FIT "--validate 25%% --batch 4");
}
