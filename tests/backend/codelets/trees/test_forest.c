// Every way down a tree reaches the reference's leaf, and no table leads out of bounds.
#include "backend/codelets/codelet.h"
#include "ir/ops/forest.h"
#include "tests/backend/codelets/sweep.h"

// Leaves are shared, and some branches are never reached.
static void fill_tree(Sweep *s, const Value *x, Tensor *branches, int64_t tree, int64_t count) {
    uint64_t lowest = dtype_of(x) == DT_F32 ? (uint64_t)INT32_MIN : (uint64_t)INT64_MIN;
    for (int64_t i = 0; i < count; i++) {
        uint64_t low = ordinal_of_number(dtype_of(x), g_rand_double_range(s->random, -1, 1));
        uint64_t high = ordinal_of_number(dtype_of(x), g_rand_double_range(s->random, -1, 1));
        int64_t fields[] = {between(s, 0, (int)dim_of(x, 1) - 1), (int64_t)(lowest - low),
                            (int64_t)(lowest + high - low), between(s, (int)i + 1, (int)MIN(2 * i + 2, 2 * count)),
                            between(s, (int)i + 1, 2 * (int)count)};
        for (int field = 0; field < BRANCH_FIELDS; field++)
            tensor_set_int(branches, (tree * branches->type.dims[1] + i) * BRANCH_FIELDS + field,
                           dtype_of(x) == DT_F32 ? (int32_t)fields[field] : fields[field]);
    }
}

static Value *forest(Sweep *s) {
    Builder *b = s->b;
    ForestAttrs attrs = {ONE_OF(s, 1, 3, 19), OP_ADD, between(s, 0, 3) == 0};
    DType dtype = between(s, 0, 3) ? DT_F32 : DT_F64;
    int64_t rows = ONE_OF(s, 1, 3, 4, 33, 70, 200, 1100), count = rows == 1 ? 1030 : between(s, 1, 6);
    int64_t most = attrs.oblivious ? between(s, 0, 6) : ONE_OF(s, 0, 1, 7, 15, 40, 127, 128, 400);
    int64_t width = between(s, 0, 1) ? 1 : attrs.targets;
    Value *x = any_input(s, dtype, DIMS(rows, ONE_OF(s, 1, 9, 100)));
    Tensor *trees = build_tensor(b, DT_I32, DIMS(count, TREE_FIELDS));
    Tensor *branches = build_tensor(b, dtype == DT_F32 ? DT_I32 : DT_I64, DIMS(count, most, BRANCH_FIELDS));
    for (int64_t tree = 0; tree < count; tree++) {
        int64_t size = between(s, 0, 1) ? most : between(s, 0, (int)most);
        tensor_set_int(trees, tree * TREE_FIELDS + TREE_BRANCH_COUNT, size);
        tensor_set_int(trees, tree * TREE_FIELDS + TREE_FIRST_TARGET, between(s, 0, (int)(attrs.targets - width)));
        fill_tree(s, x, branches, tree, size);
    }
    return BUILD(b, &forest_primitive, &attrs, x, build_constant(b, trees), build_constant(b, branches),
                 constant_weights(s, dtype, DIMS(count, attrs.oblivious ? 1 << most : most + 1, width)));
}

REPEATED_TEST(forest_matches_the_reference, 120) {
    sweep(_i, forest, "forest", 1e-5);
}

// One branch, which every row leaves by its first child.
static const struct {
    int32_t tree[TREE_FIELDS], branch[BRANCH_FIELDS];
} tables[] = {
    {{1, 0}, {0, 0, 0, 1, 2}}, // sound
    {{2, 0}, {0, 0, 0, 1, 2}},  {{-1, 0}, {0, 0, 0, 1, 2}}, {{1, 1}, {0, 0, 0, 1, 2}},
    {{1, -1}, {0, 0, 0, 1, 2}}, {{1, 0}, {1, 0, 0, 1, 2}},  {{1, 0}, {-1, 0, 0, 1, 2}},
    {{1, 0}, {0, 0, 0, 0, 2}},  {{1, 0}, {0, 0, 0, 3, 2}},  {{1, 0}, {0, 0, 0, -1, 2}},
};

REPEATED_TEST(a_damaged_table_is_an_error, G_N_ELEMENTS(tables)) {
    enum { MANY = 40 };
    float x[MANY] = {0}, leaves[2] = {0}, y[MANY];
    char *operands[] = {(char *)x, (char *)tables[_i].tree, (char *)tables[_i].branch, (char *)leaves, (char *)y};
    for (int64_t rows = 1; rows <= MANY; rows += MANY - 1) {
        Type types[] = {{DT_F32, 2, {rows, 1}},
                        {DT_I32, 2, {1, TREE_FIELDS}},
                        {DT_I32, 3, {1, 1, BRANCH_FIELDS}},
                        {DT_F32, 3, {1, 2, 1}},
                        {DT_F32, 2, {rows, 1}}};
        View views[G_N_ELEMENTS(types)];
        for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
            views[i] = view_dense(&types[i], operands[i]);
        Kernel kernel = {{&forest_primitive, &(ForestAttrs){1, OP_ADD}, 4, 1}, views};
        ck_assert(op_evaluate(&kernel.op, views, views + 4, NULL) == (_i == 0));
        PreparedKernel prepared;
        ck_assert(prepare_kernel(&kernel, 1, &prepared, NULL) && g_str_equal(prepared.codelet, "forest"));
        g_autoptr(GBytes) scratch = bytes_allocate((int64_t)prepared.scratch_bytes, NULL);
        Worker worker = {(void *)g_bytes_get_data(scratch, NULL)};
        prepared.run(&prepared, operands, 0, &worker);
        ck_assert((worker.error == NULL) == (_i == 0));
        g_clear_error(&worker.error);
        prepared_kernel_clear(&prepared);
    }
}
