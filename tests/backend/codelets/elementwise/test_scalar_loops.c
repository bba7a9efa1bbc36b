// Every scalar op on every element type, run as a kernel and by the reference evaluation, over awkward values.
#include "backend/codelets/codelet.h"
#include "ir/ops/map.h"
#include "tests/harness.h"

#include <math.h>

enum { COUNT = 4099 };

static const double awkward[] = {0,   -0.0, 1,    -1,   0.5,   -0.5,  1.5,      2.5,       -2.5,   127.5, 255,
                                 256, -129, 88.5, 89,   -87,   -88.5, -110,     1e-20,     -1e-30, 1e-40, 8388607.5,
                                 3e9, -3e9, 1e19, 3e38, -3e38, 65520, INFINITY, -INFINITY, NAN};

// The first elements pair every awkward value with every other. The rest cover [-12, 12] finely. A divisor has
// no zeros, and in its second half no -1, either of which takes the general loop.
static Tensor *operand(DType dtype, int which, bool divides) {
    enum { AWKWARD = G_N_ELEMENTS(awkward) };
    Tensor *tensor = tensor_new(&(Type){dtype, 1, {COUNT}}, NULL);
    for (int i = 0; i < COUNT; i++) {
        int pick = which == 0 ? i : which == 1 ? i / AWKWARD : i * 7 + i / AWKWARD;
        tensor_set_double(tensor, i, i < AWKWARD * AWKWARD ? awkward[pick % AWKWARD] : 12 * sin(i * (which + 1.0)));
        if (divides && tensor_int(tensor, i) >= -(i > COUNT / 2) && tensor_int(tensor, i) <= 0)
            tensor_set_int(tensor, i, 7);
    }
    return tensor;
}

// The bounds that backend/codelets/vector_math.h states. Anything else must be exact.
static bool agrees(ScalarOp op, DType dtype, double expected, double actual) {
    if (expected == actual || (isnan(expected) && isnan(actual)))
        return true;
    if (!dtype_is_float(dtype) || dtype == DT_F64 || isinf(expected) ||
        !(op == OP_POW || (op >= OP_EXP && op <= OP_HARD_SWISH)))
        return false;
    bool gated = op >= OP_GELU && op <= OP_SILU;
    double relative = dtype == DT_F16 ? 0x1p-10
                      : gated         ? 2e-6
                                      : 1e-6,
           absolute = dtype == DT_F16 ? 0x1p-24
                      : gated         ? 1e-8
                                      : 1e-37;
    return fabs(actual - expected) <= relative * fabs(expected) + absolute;
}

static void compare(MapAttrs attrs, DType dtype, bool divides) {
    int arity = scalar_op_arity(attrs.op);
    Op op = {&map_primitive, &attrs, arity, 1};
    g_autoptr(GPtrArray) tensors = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    Type types[MAX_ARITY], type;
    for (int i = 0; i < arity; i++)
        types[i] = (Type){attrs.op == OP_SELECT && i == 0 ? DT_BOOL : dtype, 1, {COUNT}};
    if (!op_infer(&op, types, &type, NULL))
        return;
    View views[MAX_ARITY + 1];
    char *data[MAX_ARITY + 1];
    for (int i = 0; i <= arity; i++) {
        g_ptr_array_add(tensors, i < arity ? operand(types[i].dtype, i, divides && i == 1) : tensor_new(&type, NULL));
        views[i] = tensor_view(tensors->pdata[i]);
        data[i] = views[i].data;
    }
    g_autoptr(Tensor) expected = tensor_new(&type, NULL);
    bool defined = op_evaluate(&op, views, (View[]){tensor_view(expected)}, NULL);
    for (const char *const *isa = isa_supported(); *isa; isa++) {
        Kernel kernel = {op, views};
        PreparedKernel prepared;
        ck_assert(isa_select(*isa, NULL) && prepare_kernel(&kernel, 1, &prepared, NULL) && prepared.parts == 1);
        g_autoptr(GBytes) scratch = bytes_allocate((int64_t)prepared.scratch_bytes, NULL);
        Worker worker = {(void *)g_bytes_get_data(scratch, NULL)};
        prepared.run(&prepared, data, 0, &worker);
        ck_assert(defined == !worker.error);
        g_clear_error(&worker.error);
        prepared_kernel_clear(&prepared);
        for (int i = 0; defined && i < COUNT; i++) {
            double want = tensor_double(expected, i), got = tensor_double(tensors->pdata[arity], i);
            if (dtype_is_float(type.dtype) ? !agrees(attrs.op, type.dtype, want, got)
                                           : tensor_int(expected, i) != tensor_int(tensors->pdata[arity], i))
                ck_abort_msg("%s: %s of %s %.9g gives %s %.9g, expected %.9g", *isa, scalar_op_name(attrs.op),
                             dtype_name(dtype), tensor_double(tensors->pdata[0], i), dtype_name(type.dtype), got, want);
        }
    }
    isa_select(isa_supported()[0], NULL);
}

REPEATED_TEST(matches_the_reference, SCALAR_OP_COUNT) {
    static const DType dtypes[] = {DT_F32, DT_F16, DT_F64, DT_BF16, DT_BOOL, DT_U8, DT_I8,
                                   DT_I16, DT_U16, DT_U32, DT_I32,  DT_I64,  DT_U64};
    bool is_cast = scalar_op_is_cast(_i);
    for (size_t from = 0; from < G_N_ELEMENTS(dtypes); from++)
        for (size_t to = 0; to < (is_cast ? G_N_ELEMENTS(dtypes) : 1); to++)
            compare((MapAttrs){_i, is_cast ? dtypes[to] : DT_NONE}, dtypes[from], false);
}

REPEATED_TEST(integers_divide_as_the_reference_does, 3) {
    MapAttrs attrs = {(ScalarOp[]){OP_DIV, OP_MOD, OP_FMOD}[_i], DT_NONE};
    compare(attrs, DT_I32, true);
    compare(attrs, DT_I64, true);
}
