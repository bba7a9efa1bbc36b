// Pairwise matmuls must be about as accurate as plain ones for each result, not only for the largest.
#include "backend/codelets/codelet.h"
#include "backend/fused/contractions.h"
#include "tests/backend/codelets/sweep.h"

#include <math.h>

enum { ROWS = 40, DEPTH = 800, COLUMNS = 72, FLOOR = -1 };

typedef enum {
    EVEN,
    POSITIVE_AND_LARGE,
    COLUMNS_OF_SEVERAL_SIZES,
    FILTER_BANK, // this and the rest must not go pairwise
    A_TINY_COLUMN,
    A_TINY_ROW,
    A_HUGE_PAIR,
    A_HUGE_WEIGHT,
    AN_INFINITY,
    KINDS
} Kind;

// `noise` is uniform within +-1.
static double weight(Kind kind, int k, int column, double noise) {
    switch (kind) {
    case POSITIVE_AND_LARGE: return 3000 * (noise + 1);
    case COLUMNS_OF_SEVERAL_SIZES: return noise / (1 + column % 8);
    case FILTER_BANK: return abs(k - 11 * column) < 20 ? noise + 2 : 0;
    case A_TINY_COLUMN: return column == COLUMNS - 1 ? 1e-5 * noise : noise;
    case A_TINY_ROW: return k == 7 ? 1e-6 * noise : noise;
    case A_HUGE_PAIR: return column == 70 && (k == 3 || k == 4) ? 300 : noise;
    case A_HUGE_WEIGHT: return column == 70 && k == 2 ? 1e4 : noise;
    case AN_INFINITY: return column == 70 && k == 0 ? INFINITY : noise;
    default: return 0.02 * noise;
    }
}

static double row_element(int row, int k, double noise) {
    switch (row) {
    case 0: return k == 9 ? -INFINITY : noise;
    case 3: return 0;
    case 4: return MAX(noise, 0);
    case 5: return k == 7 ? 1e6 : noise;
    case 6: return k == 0 || k == 1 ? 1e4 : noise;
    case 7: return k == 123;
    case 17: return k == 500 ? NAN : noise;
    case 18: return 1e-25 * noise;
    case 19: return 1e25 * noise;
    case 20: return k < DEPTH / 2 ? 0 : noise;
    case ROWS - 1: return k == DEPTH - 1 ? INFINITY : noise;
    default: return noise * pow(10, row % 13 - 6);
    }
}

static bool has_corrections(Graph *graph) {
    Device host = test_device("host", 0);
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(Program) program = lower(graph, &host, &(LowerOptions){.fuse = true}, store, NULL);
    ck_assert(program_kernel(program, 0)->op.primitive == &gemm_primitive);
    return ((const GemmAttrs *)program_kernel(program, 0)->op.attrs)->epilogue.corrections;
}

static void assert_accurate(const float *a, const float *w, const float *y) {
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        double sum = 0, size = 0;
        for (int k = 0; k < DEPTH; k++) {
            double term = (double)a[i / COLUMNS * DEPTH + k] * w[k * COLUMNS + i % COLUMNS];
            sum += term;
            size += fabs(term);
        }
        sum = sum < FLOOR ? FLOOR : sum;
        size = isinf(size) ? 0 : size;
        ck_assert_msg(isnan(sum) ? isnan(y[i]) : y[i] == sum || fabs(y[i] - sum) <= 5e-6 * size,
                      "%s: row %d, column %d is %g, expected %g", isa_name(), i / COLUMNS, i % COLUMNS, y[i], sum);
    }
}

REPEATED_TEST(each_result_keeps_its_precision, KINDS) {
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    Tensor *w = build_tensor(b, DT_F32, DIMS(DEPTH, COLUMNS)), *a = build_tensor(b, DT_F32, DIMS(ROWS, DEPTH));
    for (int i = 0; i < DEPTH * COLUMNS; i++)
        tensor_set_double(w, i, weight(_i, i / COLUMNS, i % COLUMNS, g_rand_double_range(random, -1, 1)));
    for (int i = 0; i < ROWS * DEPTH; i++)
        tensor_set_double(a, i, row_element(i / DEPTH, i % DEPTH, g_rand_double_range(random, -1, 1)));
    graph_add_output(
        graph, "y",
        build_binary_number(b, OP_MAX, build_matmul(b, build_input(b, "a", &a->type), build_constant(b, w)), FLOOR));
    ck_assert_int_eq(has_corrections(graph), _i < FILTER_BANK);

    g_autoptr(GPtrArray) inputs = g_ptr_array_new();
    g_ptr_array_add(inputs, a);
    Device host = test_device("host", 0);
    for (const char *const *isa = isa_supported(); *isa; isa++) {
        ck_assert(isa_select(*isa, NULL));
        g_autoptr(GPtrArray) outputs = run_on_device(graph, &host, true, inputs, NULL);
        assert_accurate(a->data, w->data, ((Tensor *)outputs->pdata[0])->data);
    }
    isa_select(isa_supported()[0], NULL);
}
