// Tensors, sequences and optionals in protobuf form. The messages are put together by hand, from ONNX's field numbers.
#include "frontend/model/proto.h"
#include "tests/support/sessions.h"

#include <string.h>

enum { DIMS_FIELD = 1, DATA_TYPE = 2, INT32_DATA = 5, STRING_DATA = 6, INT64_DATA = 7, RAW_DATA = 9, UINT64_DATA = 11 };

static GByteArray *list_of(DType dtype, int64_t length) {
    return put_number(put_number(g_byte_array_new(), DIMS_FIELD, length), DATA_TYPE, dtype);
}

static GArray *decoded(GByteArray *message, const ValueInfo *declared, GError **error) {
    g_autoptr(GBytes) bytes = g_byte_array_free_to_bytes(message);
    g_autoptr(GArray) run_values = run_values_from_text("_");
    return run_value_from_proto(bytes, declared, &g_array_index(run_values, RunValue, 0), NULL, error)
               ? g_steal_pointer(&run_values)
               : NULL;
}

static void assert_decodes(GByteArray *message, const char *expected) {
    GError *error = NULL;
    g_autoptr(GArray) run_values = decoded(message, NULL, &error);
    assert_no_error(error);
    assert_run_values_are(run_values, expected);
}

static void assert_refused(GByteArray *message, const char *pattern) {
    g_autoptr(GError) error = NULL;
    ck_assert(!decoded(message, NULL, &error));
    assert_error_matches(error, pattern);
}

TEST(narrow_elements_are_packed_from_the_low_bits) {
    assert_decodes(put_bytes(list_of(DT_I4, 3), RAW_DATA, "\xf7\x08", 2), "i4[3] {7, -1, -8}");
    assert_decodes(put_number(list_of(DT_U4, 2), INT32_DATA, 0xf7), "u4[2] {7, 15}");
    assert_decodes(put_bytes(list_of(DT_I2, 5), RAW_DATA, "\xe4\x01", 2), "i2[5] {0, 1, -2, -1, 1}");
    assert_decodes(put_bytes(list_of(DT_F4E2M1, 2), RAW_DATA, "\xf1", 1), "f4e2m1[2] {0.5, -6}");
}

TEST(typed_lists_hold_bits_or_values) {
    assert_decodes(put_number(list_of(DT_F16, 1), INT32_DATA, 0xc000), "f16[1] {-2}");
    assert_decodes(put_number(list_of(DT_I8, 1), INT32_DATA, -5), "i8[1] {-5}");
    assert_decodes(put_number(list_of(DT_I64, 1), INT64_DATA, -(1LL << 40)), "i64[1] {-1099511627776}");
    assert_decodes(put_number(list_of(DT_U32, 1), UINT64_DATA, 4000000000), "u32[1] {4000000000}");
    assert_decodes(put_text(put_text(list_of(DT_STRING, 2), STRING_DATA, ""), STRING_DATA, "é"),
                   "string[2] {\"\", \"é\"}");
    assert_decodes(list_of(DT_F32, 0), "f32[0] {}");
}

TEST(any_byte_but_zero_is_true) {
    g_autoptr(GArray) run_values = decoded(put_bytes(list_of(DT_BOOL, 2), RAW_DATA, "\0\xff", 2), NULL, NULL);
    ck_assert_mem_eq(g_array_index(run_values, RunValue, 0).tensor->data, "\0\1", 2);
}

TEST(data_must_match_the_shape) {
    assert_refused(put_bytes(list_of(DT_F32, 2), RAW_DATA, "1234", 4), "4 bytes of data, and f32\\[2\\] needs 8");
    assert_refused(put_bytes(list_of(DT_U8, 2), RAW_DATA, "1234", 4), "needs 2");
    assert_refused(list_of(DT_F64, 1LL << 33), "lists 0 values");
    assert_refused(put_number(list_of(DT_F32, 1LL << 40), DIMS_FIELD, 1LL << 40), "limit");
    assert_refused(list_of(DT_F32, -1), "negative");
    assert_refused(list_of(DT_COUNT, 1), "element type");
    assert_refused(put_bytes(list_of(DT_STRING, 1), STRING_DATA, "a\0b", 3), "NUL");
}

static void assert_survives(const RunValue *run_value, const ValueInfo *declared) {
    GError *error = NULL;
    g_auto(RunValue) back = {0};
    g_autofree char *name = NULL;
    g_autoptr(GBytes) bytes = run_value_to_proto(run_value, declared, &error);
    ck_assert(bytes && run_value_from_proto(bytes, declared, &back, &name, &error));
    ck_assert_str_eq(name, declared->name);
    ck_assert(back.kind == run_value->kind && run_value_count(&back) == run_value_count(run_value));
    for (int i = 0; i < run_value_count(run_value); i++)
        ck_assert(tensor_equal(run_value_tensor(&back, i), run_value_tensor(run_value, i)));
}

REPEATED_TEST(every_element_type_survives_a_round_trip, DT_COUNT - 1) {
    Type type = {_i + 1, 2, {1, 5}};
    g_auto(RunValue) run_value = run_value_of_tensor(tensor_new(&type, NULL));
    for (int64_t i = 0; i < 5; i++)
        if (type.dtype == DT_STRING)
            tensor_set_string(run_value.tensor, i, &"abcd"[i]);
        else if (dtype_kind(type.dtype) == KIND_COMPLEX)
            memset((char *)run_value.tensor->data + i * dtype_size(type.dtype), (int)i, dtype_size(type.dtype));
        else
            tensor_set_int(run_value.tensor, i, i - 2);
    assert_survives(&run_value, &(ValueInfo){"x"});
}

TEST(sequences_and_optionals_survive_a_round_trip) {
    g_autoptr(GArray) run_values = run_values_from_text("seq(f32[1] {1}, f32[2] {2, 3}); seq(); nothing; i64[] {4}");
    for (int i = 0; i < 4; i++) {
        assert_survives(&g_array_index(run_values, RunValue, i),
                        &(ValueInfo){"x", .sequence = i < 2, .optional = true});
        assert_survives(&g_array_index(run_values, RunValue, i % 2), &(ValueInfo){"x", .sequence = true});
    }
}

TEST(a_sparse_tensor_has_positions_or_coordinates) {
    g_autoptr(GArray) run_values =
        run_values_from_text("f32[2] {5, 7}; f32[2,3] {0, 5, 0, 0, 0, 7}; i64[2] {1, 5};"
                             "i64[2,2] {0, 1, 1, 2}; i64[2] {1, 6}; i64[2,2] {0, 3, 1, 2}; i64[2] {-1, 0}");
    const RunValue *at = &g_array_index(run_values, RunValue, 0);
    Onnx__SparseTensorProto proto = {.n_dims = 2, .dims = (int64_t[]){2, 3}};
    for (guint i = 2; i < run_values->len; i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Tensor) dense = tensor_from_sparse(&proto, at[0].tensor, at[i].tensor, &error);
        if (i < 4)
            ck_assert(dense && tensor_equal(dense, at[1].tensor));
        else
            assert_error_matches(error, "outside f32\\[2,3\\]");
    }
}
