// Random networks, with skip connections and tied weights, under random mixes of the flags that share work among chips.
// The host is the oracle.
#include "tests/support/training.h"

#include "frontend/files/tensor_file.h"
#include "ir/support/files.h"

#include <math.h>

enum { CASES = 16, BATCH = 2, FEATURES = 8, ROWS = 150, STEPS = 7 };

typedef struct {
    int chips, replicas, batches, batches_per_step;
    bool pipeline;
    const char *flags; // all but those that count batches
} Mix;

static bool one_in(GRand *random, int count) {
    return g_rand_int_range(random, 0, count) == 0;
}

static void add_weight(GString *text, const char *name, int64_t rows, int64_t columns) {
    g_autofree double *values = g_memdup2(numbers(g_str_hash(name), rows * columns), rows * columns * sizeof(double));
    for (int64_t i = 0; i < rows * columns; i++)
        values[i] = (float)(values[i] * sqrt(2.0 / (double)rows));
    g_string_append(text, initializer(name, DIMS(rows, columns), values));
}

// Makes h<i> from m<i>.
static void add_activation(GString *text, GRand *random, int i, int width, bool trains) {
    switch (g_rand_int_range(random, 0, trains ? 6 : 4)) {
    case 0: g_string_append_printf(text, "h%d = Tanh(m%d);", i, i); break;
    case 1:
        g_string_append_printf(text, "t%d = Tanh(m%d); h%d = Add(t%d, h%d);", i, i, i, i,
                               g_rand_int_range(random, 0, i));
        break;
    case 2: g_string_append_printf(text, "t%d = Sigmoid(m%d); h%d = Mul(t%d, h0);", i, i, i, i); break;
    case 3:
        g_string_append_printf(text, "c%d = Concat(m%d, h%d) axis=1; h%d = Slice(c%d, from, to, axis);", i, i, i - 1, i,
                               i);
        break;
    case 4: g_string_append_printf(text, "t%d = Tanh(m%d); h%d = Dropout(t%d, ratio, yes);", i, i, i, i); break;
    default:
        for (const char *role = "gbuv"; *role; role++) {
            g_autofree char *name = g_strdup_printf("%c%d", *role, i);
            g_string_append(text, initializer(name, DIMS(width), NULL));
        }
        g_string_append_printf(text,
                               "h%d, nu%d, nv%d = BatchNormalization(m%d, g%d, b%d, u%d, v%d) training_mode=1 "
                               "epsilon=0.5;",
                               i, i, i, i, i, i, i, i);
    }
}

// The wider ones have weights large enough to be sharded.
static void write_network(GRand *random, bool trains) {
    int width = one_in(random, 2) ? 96 : 12, depth = g_rand_int_range(random, 3, 6);
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "opset 17 (x: f32[%s,%d]) -> (y) { ratio = f32[] {0.25}; yes = bool[] {1}; ",
                    one_in(random, 2) ? "N" : "2", FEATURES);
    g_string_append_printf(text, "from = i64[1] {%d}; to = i64[1] {%d}; axis = i64[1] {1}; ", width / 2, width * 3 / 2);
    add_weight(text, "first", FEATURES, width);
    g_string_append(text, "h0 = MatMul(x, first);");
    for (int i = 1; i <= depth; i++) {
        g_autofree char *name = g_strdup_printf("w%d", i);
        add_weight(text, name, width, width);
        g_string_append_printf(text, "m%d = MatMul(h%d, w%d);", i, i - 1, i);
        add_activation(text, random, i, width, trains);
    }
    bool tied = one_in(random, 2);
    if (!tied)
        add_weight(text, "last", FEATURES, width);
    g_string_append_printf(text, "y = Gemm(h%d, %s) transB=1; }", depth, tied ? "first" : "last");
    write_model("m.onnx", text->str);
}

// A cramped device has about as much memory as the wider networks' weights and state.
static Mix choose_mix(GRand *random) {
    Mix mix = {g_rand_int_range(random, 1, 4), g_rand_int_range(random, 1, 4), g_rand_int_range(random, 1, 5),
               g_rand_int_range(random, 1, 4), one_in(random, 2)};
    mix.batches = mix.pipeline ? MAX(mix.batches, mix.chips) : mix.batches;
    g_autofree char *device = g_strdup_printf("{\"tiles\": 6, \"bytes_per_tile\": %d, \"workers\": 6, \"ghz\": 1, "
                                              "\"fp32_macs\": 8, \"fp16_macs\": 32}",
                                              one_in(random, 2) ? 120000 / mix.chips + 40000 : 1 << 20);
    ck_assert(g_file_set_contents("device.json", device, -1, NULL));
    g_autofree char *flags = g_strdup_printf("--device device.json --check-memory --verify --chips %d --replicas %d %s",
                                             mix.chips, mix.replicas, mix.pipeline ? "--pipeline" : "");
    mix.flags = g_intern_string(flags);
    return mix;
}

static void assert_close(const Tensor *expected, const Tensor *actual) {
    ck_assert(type_count(&expected->type) == type_count(&actual->type));
    for (int64_t i = 0; i < type_count(&expected->type); i++)
        ck_assert_double_eq_tol(tensor_double(expected, i), tensor_double(actual, i), 2e-4);
}

REPEATED_TEST(any_mix_trains_as_the_host_does_and_resumes_to_the_same_bits, CASES) {
    static const char *const optimizers[] = {"sgd --lr 0.05", "sgd --lr 0.02 --momentum 0.9 --clip-norm 0.5",
                                             "adam --epsilon 1e-3 --warmup 3", "lamb --lr 0.01 --epsilon 1e-3",
                                             "adadelta --recompute"};
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    enter_scratch_folder();
    write_network(random, true);
    save_array("data", "x", DT_F32, DIMS(ROWS, FEATURES), numbers(1, (int64_t)ROWS * FEATURES));
    save_array("data", "target", DT_F32, DIMS(ROWS, FEATURES), numbers(2, (int64_t)ROWS * FEATURES));
    Mix mix = choose_mix(random);
    g_autofree char *train = g_strdup_printf("tessera train m.onnx --data data --threads 1 --loss mse --batch %d "
                                             "--optimizer %s",
                                             BATCH, optimizers[_i % G_N_ELEMENTS(optimizers)]);
    g_autofree char *tiled = g_strdup_printf("%s %s --accumulate %d --batches-per-step %d", train, mix.flags,
                                             mix.batches, mix.batches_per_step);
    assert_shell(0, "", "%s --device host --accumulate %d --steps %d --log host.log -o host.onnx", train,
                 mix.batches * mix.replicas, STEPS);
    assert_shell(0, "", "%s --steps %d --log tiles.log -o tiles.onnx --checkpoint whole.ckpt", tiled, STEPS);
    assert_same_curve("host.log", "tiles.log", 2e-4);
    g_autoptr(Tensor) expected = read_initializer("host.onnx", "w1"), actual = read_initializer("tiles.onnx", "w1");
    assert_close(expected, actual);

    assert_shell(0, "", "%s --steps 4 -o resumed.onnx --checkpoint resumed.ckpt", tiled);
    assert_shell(0, "", "%s --steps %d -o resumed.onnx --checkpoint resumed.ckpt --resume", tiled, STEPS);
    assert_shell(0, "", "cmp tiles.onnx resumed.onnx && cmp whole.ckpt resumed.ckpt");
}

static Tensor *read_array(const char *path) {
    g_autoptr(GBytes) file = read_file(path, NULL);
    return npy_read(file, NULL);
}

REPEATED_TEST(any_mix_infers_as_the_host_does_and_so_does_its_executable, CASES) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1000 + _i);
    enter_scratch_folder();
    write_network(random, false);
    Mix mix = choose_mix(random);
    int64_t rows = (int64_t)BATCH * mix.batches * mix.replicas;
    save_npy("x.npy", DT_F32, DIMS(rows, FEATURES), numbers(1, rows * FEATURES));
    assert_shell(0, "", "tessera run m.onnx --device host --batch %d -i x.npy -o host.npy", (int)rows);
    assert_shell(0, "", "tessera run m.onnx %s --batches-per-step %d -i x.npy -o tiles.npy", mix.flags, mix.batches);
    g_autoptr(Tensor) expected = read_array("host.npy"), actual = read_array("tiles.npy");
    ck_assert(type_equal(&expected->type, &actual->type));
    assert_close(expected, actual);
    assert_shell(0, "", "tessera compile m.onnx %s --batch %d --batches-per-step %d -o m.tsx", mix.flags, BATCH,
                 mix.batches);
    assert_shell(0, "", "tessera run m.tsx -i x.npy -o stored.npy && cmp tiles.npy stored.npy");
}
