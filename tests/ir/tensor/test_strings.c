#include "ir/tensor/strings.h"
#include "ir/tensor/tensor.h"
#include "tests/harness.h"

static Tensor *pair(const char *first, const char *second) {
    Tensor *tensor = tensor_new(&(Type){DT_STRING, 1, {2}}, NULL);
    tensor_set_string(tensor, 0, first);
    tensor_set_string(tensor, 1, second);
    return tensor;
}

static int64_t settled_count(void) {
    strings_settle();
    return strings_alive();
}

TEST(a_text_lasts_as_long_as_some_tensor_names_it) {
    int64_t before = settled_count();
    Tensor *first = pair("one", "both"), *second = pair("both", "");
    ck_assert_int_eq(settled_count(), before + 2);
    ck_assert_uint_eq(((uint32_t *)first->data)[1], ((uint32_t *)second->data)[0]);
    tensor_unref(first);
    ck_assert_int_eq(settled_count(), before + 1);
    tensor_set_string(second, 1, "later");
    ck_assert_int_eq(settled_count(), before + 2);
    ck_assert_str_eq(tensor_string(second, 0), "both");
    ck_assert_str_eq(tensor_string(second, 1), "later");
    tensor_unref(second);
    ck_assert_int_eq(settled_count(), before);
}

// Enough for the table to take a second page, and for recent texts to displace each other.
TEST(many_texts_stay_apart) {
    enum { COUNT = 70000 };
    int64_t before = settled_count();
    Tensor *tensor = tensor_new(&(Type){DT_STRING, 1, {2 * COUNT}}, NULL);
    char text[16];
    for (int i = 0; i < 2 * COUNT; i++) {
        g_snprintf(text, sizeof text, "%d", i / 2);
        tensor_set_string(tensor, i, text);
    }
    ck_assert_int_eq(settled_count(), before + COUNT);
    int wrong = 0;
    for (int i = 0; i < 2 * COUNT; i++)
        wrong += g_ascii_strtoll(tensor_string(tensor, i), NULL, 10) != i / 2;
    ck_assert_int_eq(wrong, 0);
    tensor_unref(tensor);
    ck_assert_int_eq(settled_count(), before);
}

static void *drop_and_settle(void *tensor) {
    tensor_unref(tensor);
    strings_settle();
    return NULL;
}

TEST(a_copy_outlives_a_source_that_another_thread_frees) {
    Tensor *source = pair("a", "b");
    strings_settle();
    View view = tensor_view(tensor_ref(source));
    g_autoptr(Tensor) copy = tensor_from_view(&view, NULL);
    tensor_unref(source);
    g_thread_join(g_thread_new("other", drop_and_settle, source));
    strings_settle();
    G_GNUC_UNUSED g_autoptr(Tensor) newer = pair("c", "d");
    ck_assert_str_eq(tensor_string(copy, 0), "a");
    ck_assert_str_eq(tensor_string(copy, 1), "b");
}

TEST(a_number_that_names_no_text_is_empty) {
    g_autoptr(Tensor) tensor = pair("a", "b");
    ((uint32_t *)tensor->data)[1] = UINT32_MAX;
    strings_settle();
    ck_assert_str_eq(tensor_string(tensor, 1), "");
}
