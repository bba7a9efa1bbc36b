#include "tests/backend/codelets/sweep.h"

#include "backend/codelets/codelet.h"
#include "backend/program/machine.h"
#include "ir/tensor/tensor.h"

#include <string.h>

int64_t between(Sweep *s, int low, int high) {
    return g_rand_int_range(s->random, low, high + 1);
}

static Value *plain_input(Sweep *s, DType dtype, Dims dims) {
    Type type = type_make(dtype, dims);
    return build_input(s->b, graph_printf(s->b->graph, "x%u", s->b->graph->inputs->len), &type);
}

Value *any_input(Sweep *s, DType dtype, Dims dims) {
    int axis = (int)between(s, 0, dims.count - 1);
    int64_t size = dims.at[axis];
    switch (between(s, 0, 5)) {
    case 0:
        return build_move_axis(s->b, plain_input(s, dtype, dims_append(s->b, dims_remove(dims, axis), size)), -1, axis);
    case 1: dims.at[axis] += 3; return build_slice_axis(s->b, plain_input(s, dtype, dims), axis, 1, 1 + size);
    case 2: return build_flip(s->b, plain_input(s, dtype, dims), 0);
    default: return plain_input(s, dtype, dims);
    }
}

Value *constant_weights(Sweep *s, DType dtype, Dims dims) {
    Type type = type_make(dtype, dims);
    Tensor *tensor = tensor_random_small(&type, g_rand_int(s->random), NULL);
    return build_constant(s->b, graph_own(s->b->graph, tensor, (GDestroyNotify)tensor_unref));
}

Value *any_weights(Sweep *s, DType dtype, Dims dims) {
    return (between(s, 0, 2) == 0 ? any_input : constant_weights)(s, dtype, dims);
}

Value *with_epilogue(Sweep *s, Value *y, int column_axis) {
    Builder *b = s->b;
    if (between(s, 0, 1)) {
        Value *bias = any_weights(s, dtype_of(y), DIMS(dim_of(y, column_axis)));
        y = column_axis == 1 ? build_add_bias(b, y, bias) : build_add(b, y, bias);
    }
    if (between(s, 0, 2) == 0) // computed, so that it may be overwritten
        y = build_add(b, y, build_unary(b, OP_NEG, any_input(s, dtype_of(y), dims_of(y))));
    ScalarOp op = ONE_OF(s, OP_COPY, OP_COPY, OP_RELU, OP_CLAMP, OP_GELU, OP_SILU, OP_LEAKY_RELU);
    if (op == OP_LEAKY_RELU)
        y = build_binary_number(b, op, y, 0.25);
    else if (op == OP_CLAMP)
        y = build_clamp(b, y, build_number(b, y, -20), build_number(b, y, 6));
    else if (op != OP_COPY)
        y = build_unary(b, op, y);
    if (between(s, 0, 3) == 0)
        y = build_binary_number(b, OP_MUL, y, -0.5);
    return between(s, 0, 3) == 0 ? build_binary_number(b, OP_ADD, y, 2) : y;
}

static GPtrArray *run_on_threads(Program *program, int threads, const GPtrArray *inputs) {
    g_autoptr(GError) error = NULL;
    g_autoptr(ThreadPool) pool = thread_pool_new(threads, &error);
    g_autoptr(Machine) machine = machine_new(program, pool, NULL, &error);
    assert_no_error(error);
    g_autofree void **data = g_new(void *, inputs->len + 1);
    for (guint i = 0; i < inputs->len; i++)
        data[i] = ((Tensor *)inputs->pdata[i])->data;
    Tensor *result = tensor_new(&g_array_index(program->outputs, Port, 0).type, NULL);
    memset(result->data, 0x7f, type_bytes(&result->type)); // so that an element that is never written shows
    machine_run(machine, data, &result->data, NULL, &error);
    assert_no_error(error);
    GPtrArray *outputs = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    g_ptr_array_add(outputs, result);
    return outputs;
}

static const char *plain_name(const char *codelet) {
    return g_str_has_prefix(codelet, "pairwise_") ? codelet + strlen("pairwise_") : codelet;
}

// A pairwise codelet may stand for the plain one, but the reverse holds only where the instruction set has none.
// A gemm may also be drawn with weights that are left unpacked, or with so few columns that it takes dot products.
static bool is_codelet(const char *name, const char *wanted) {
    bool is_gemm = strcmp(name, "unpacked_gemm") == 0 || strcmp(name, "few_columns") == 0;
    return strcmp(name, wanted) == 0 || (is_gemm && strcmp(wanted, "gemm") == 0) ||
           strcmp(plain_name(name), g_str_has_suffix(isa_name(), "-crossed") ? wanted : plain_name(wanted)) == 0;
}

static void assert_codelets(const Program *program, const char *wanted, const char *text) {
    bool found = !wanted;
    for (guint i = 0; i < program->kernels->len; i++) {
        const Kernel *kernel = &g_array_index(program->kernels, Kernel, i);
        PreparedKernel prepared;
        ck_assert(prepare_kernel(kernel, 1, &prepared, NULL));
        ck_assert_msg(strcmp(prepared.codelet, "reference") != 0, "%s has no codelet in\n%.1500s",
                      kernel->op.primitive->name, text);
        found |= wanted && is_codelet(prepared.codelet, wanted);
        prepared_kernel_clear(&prepared);
    }
    ck_assert_msg(found, "%s did not run in\n%.1500s", wanted, text);
}

Program *swept_program(int seed, Value *(*build)(Sweep *s), const char *codelet, double tolerance) {
    g_autoptr(GError) error = NULL;
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    graph_add_output(graph, "y", build(&(Sweep){b, random}));
    graph_remove_dead(graph);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, seed);
    g_autoptr(GPtrArray) expected = evaluated(graph, inputs);
    apply_passes(graph, "layout inplace schedule", NULL);
    g_autofree char *text = graph_to_text(graph);

    Device host = test_device("host", 0);
    g_autoptr(WeightStore) store = weight_store_new();
    g_autoptr(Program) program = lower(graph, &host, &(LowerOptions){.fuse = true}, store, &error);
    ck_assert_msg(program && program_verify(program, &error), "%s in\n%.1500s", error ? error->message : "", text);
    for (const char *const *isa = isa_supported(); *isa; isa++) {
        ck_assert(isa_select(*isa, NULL));
        assert_codelets(program, codelet, text);
        g_autoptr(GPtrArray) alone = run_on_threads(program, 1, inputs);
        g_autoptr(GPtrArray) shared = run_on_threads(program, 5, inputs);
        g_autofree char *difference = describe_difference(expected, alone, tolerance);
        ck_assert_msg(!difference, "%s: %s in\n%.1500s", *isa, difference, text);
        ck_assert_msg(tensor_equal(alone->pdata[0], shared->pdata[0]), "%s: threads change the result of\n%.1500s",
                      *isa, text);
    }
    isa_select(isa_supported()[0], NULL);
    return g_steal_pointer(&program);
}

void sweep(int seed, Value *(*build)(Sweep *s), const char *codelet, double tolerance) {
    program_unref(swept_program(seed, build, codelet, tolerance));
}
