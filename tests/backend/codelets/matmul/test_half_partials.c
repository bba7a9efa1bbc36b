// Inputs are multiples of 1/16, so that sums are exact in f32, and only their rounding to f16 shows.
#include "backend/codelets/codelet.h"
#include "backend/fused/half_partials.h"
#include "tests/backend/codelets/sweep.h"

static Tensor *sixteenths(Sweep *s, Dims dims, double scale) {
    Type type = type_make(DT_F16, dims);
    Tensor *tensor = tensor_new(&type, NULL);
    for (int64_t i = 0; i < type_count(&type); i++)
        tensor_set_double(tensor, i, (double)between(s, -100, 100) / 16 * scale);
    return tensor;
}

// The last of the tensors is the result. Returns the codelet's error, if it has one.
static GError *run_codelet(const Op *op, const GPtrArray *tensors) {
    View views[5];
    char *data[5];
    for (guint i = 0; i < tensors->len; i++) {
        const Tensor *tensor = tensors->pdata[i];
        views[i] = view_dense(&tensor->type, NULL);
        data[i] = tensor->data;
    }
    Kernel kernel = {*op, views};
    PreparedKernel prepared;
    ck_assert(prepare_kernel(&kernel, 1, &prepared, NULL));
    ck_assert_str_eq(prepared.codelet, "half_partials");
    Worker worker = {g_aligned_alloc(1, prepared.scratch_bytes, 64), .traps_overflow = true};
    prepared.run(&prepared, data, 0, &worker);
    g_aligned_free(worker.scratch);
    prepared_kernel_clear(&prepared);
    return worker.error;
}

static void check_against_reference(int seed, double x_scale, double w_scale, bool overflows) {
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    Sweep *s = &(Sweep){NULL, random};
    int64_t groups = between(s, 1, 2), channels = ONE_OF(s, 3, 16, 37), columns = ONE_OF(s, 1, 16, 21);
    Dims kernel = DIMS(1, between(s, 1, 2), between(s, 1, 3)), pads = DIMS(0, 0, between(s, 0, 1));
    HalfPartialsAttrs attrs = {{kernel, DIMS(1, 1, between(s, 1, 2)), DIMS(1, 2, 1), pads, pads, DIMS(1, 3, 3)},
                               columns,
                               ONE_OF(s, 16, 5),
                               {seed & 1, seed & 2, seed & 4 ? OP_CLAMP : OP_COPY, 0, 100}};
    Dims y = DIMS(between(s, 1, 2), groups, 1, 3, 3, columns);
    g_autoptr(GPtrArray) tensors = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    g_ptr_array_add(tensors, sixteenths(s, DIMS(y.at[0], groups, 1, 5, 6, channels), x_scale));
    Dims panels = DIMS(groups, ceil_div(columns, PANEL), dims_product(kernel) * channels, PANEL);
    g_ptr_array_add(tensors, sixteenths(s, panels, w_scale));
    if (attrs.epilogue.bias)
        g_ptr_array_add(tensors, sixteenths(s, DIMS(groups, columns), x_scale));
    if (attrs.epilogue.residual)
        g_ptr_array_add(tensors, sixteenths(s, y, x_scale));
    Op op = {&half_partials_primitive, &attrs, (int)tensors->len, 1};

    View inputs[4];
    for (int i = 0; i < op.input_count; i++)
        inputs[i] = view_dense(&((Tensor *)tensors->pdata[i])->type, ((Tensor *)tensors->pdata[i])->data);
    g_autoptr(Tensor) expected = sixteenths(s, y, 1);
    View result = view_dense(&expected->type, expected->data);
    ck_assert(op_evaluate(&op, inputs, &result, NULL));
    Tensor *actual = sixteenths(s, y, 1);
    g_ptr_array_add(tensors, actual);
    for (const char *const *isa = isa_supported(); *isa; isa++) {
        ck_assert(isa_select(*isa, NULL));
        g_autoptr(GError) error = run_codelet(&op, tensors);
        if (overflows) {
            assert_error_matches(error, "overflows float16");
            continue;
        }
        assert_no_error(error);
        for (int64_t i = 0; i < type_count(&actual->type); i++)
            if (tensor_double(actual, i) != tensor_double(expected, i))
                ck_abort_msg("%s: %g, expected %g", *isa, tensor_double(actual, i), tensor_double(expected, i));
    }
    isa_select(isa_supported()[0], NULL);
}

REPEATED_TEST(running_sums_round_as_the_reference_rounds_them, 24) {
    check_against_reference(_i, 1, 1, false);
}

REPEATED_TEST(subnormal_running_sums_round_so_too, 8) {
    check_against_reference(_i, 0x1p-14, 0x1p-8, false);
}

TEST(a_running_sum_that_overflows_is_an_error) {
    check_against_reference(0, 256, 256, true);
}
