// Fused attention is finite wherever its pieces are.
#include "tests/support/graphs.h"

static const struct {
    double query, key, value;
} sizes[] = {
    {1, 1, 3e37},    // the sum of the values overflows, though their mean does not
    {2e19, 2e19, 1}, // the scores overflow until they are scaled
};

REPEATED_TEST(large_values_do_not_overflow, 2 * G_N_ELEMENTS(sizes)) {
    g_autoptr(Graph) graph = parsed("%%q: f32[%d,4] = input  %%k: f32[4,64] = input  %%v: f32[64,4] = input"
                                    "%%a = mul(%%q, 0.0625)  %%s = matmul(%%a, %%k)  %%p = softmax(%%s) axis=1"
                                    "%%y = matmul(%%p, %%v)  output %%y",
                                    _i % 2 ? 5 : 1);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0);
    const double numbers[] = {sizes[_i / 2].query, sizes[_i / 2].key, sizes[_i / 2].value};
    for (int input = 0; input < 3; input++) {
        Tensor *tensor = inputs->pdata[input];
        for (int64_t i = 0; i < type_count(&tensor->type); i++)
            tensor_set_double(tensor, i, numbers[input]);
    }
    Device host = test_device("host", 0);
    g_autoptr(GPtrArray) outputs = run_on_device(graph, &host, true, inputs, NULL);
    const Tensor *y = outputs->pdata[0];
    for (int64_t i = 0; i < type_count(&y->type); i++)
        ck_assert_double_eq_tol(tensor_double(y, i) / numbers[2], 1, 1e-5);
}
