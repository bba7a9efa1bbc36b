#include "ir/tensor/tensor.h"
#include "tests/harness.h"

static int32_t numbers[4 * 6 * 10];

// A random transposition, with steps and flips, of an array that holds its own offsets.
static View scrambled(GRand *random) {
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        numbers[i] = (int32_t)i;
    View view = view_dense(&(Type){DT_I32, 3, {4, 6, 10}}, numbers);
    int axis = g_rand_int_range(random, 0, 3);
    if (g_rand_boolean(random)) {
        view.type.dims[axis] /= 2;
        view.strides[axis] *= g_rand_int_range(random, 1, 3);
    }
    if (g_rand_int_range(random, 0, 3) == 0) {
        view.data += (view.type.dims[axis] - 1) * view.strides[axis] * 4;
        view.strides[axis] *= -1;
    }
    return view_transposed(&view, dims_moved_last(dims_iota(3), g_rand_int_range(random, 0, 3)));
}

static void assert_sequence(const View *view, const Tensor *expected) {
    int64_t flat = 0;
    FOR_EACH_INDEX (index, view->type.dims, view->type.rank)
        if (view_load(view, index).i != tensor_int(expected, flat++))
            ck_abort_msg("element %d differs", (int)flat - 1);
}

TEST(copies_and_reshapes_keep_the_row_major_sequence) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    int accepted = 0, refused = 0;
    for (int round = 0; round < 300; round++) {
        View view = scrambled(random);
        g_autoptr(Tensor) copy = tensor_from_view(&view, NULL);
        assert_sequence(&view, copy);
        int64_t first = g_rand_int_range(random, 1, 5), count = type_count(&view.type);
        if (view_reshape(&view, DIMS(first, 1, count / first / 2, 2))) {
            assert_sequence(&view, copy);
            accepted++;
        } else {
            refused++;
        }
    }
    ck_assert(accepted > 30 && refused > 30);
}

TEST(reach_covers_negative_strides_and_notices_overflow) {
    int64_t low, high;
    ck_assert(view_reach(&(View){{DT_F32, 2, {3, 5}}, {-10, 2}}, &low, &high));
    ck_assert_int_eq(low, -80);
    ck_assert_int_eq(high, 36);
    ck_assert(!view_reach(&(View){{DT_F32, 1, {3}}, {INT64_MAX / 4}}, &low, &high));
}

TEST(simplifying_joins_only_axes_that_all_views_allow) {
    Type type = {DT_F32, 4, {2, 1, 3, 4}};
    View views[] = {view_dense(&type, NULL), {type, {0, 0, 4, 1}}};
    views_simplify(views, 2);
    ck_assert_str_eq(type_text(&views[1].type).text, "f32[2,12]");
    ck_assert(views[0].strides[0] == 12 && views[1].strides[0] == 0);
}

TEST(sizes_beyond_the_limit_are_refused) {
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(tensor_new(&(Type){DT_F32, 3, {0, 1LL << 40, 1LL << 40}}, &error));
    assert_error_matches(error, "too large");
}
