// The files here are spelled out from NumPy's description of its format.
#include "frontend/files/tensor_file.h"
#include "tests/support/shell.h"

#include <zip.h>

static GBytes *npy_file(int version, const char *descr, const char *order, const char *shape, const void *data,
                        size_t size) {
    g_autofree char *header =
        g_strdup_printf("{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n", descr, order, shape);
    uint8_t start[12] = {0x93, 'N', 'U', 'M', 'P', 'Y', version, 0, strlen(header)};
    GByteArray *file = g_byte_array_append(g_byte_array_new(), start, version == 1 ? 10 : 12);
    g_byte_array_append(file, (const uint8_t *)header, strlen(header));
    return g_byte_array_free_to_bytes(g_byte_array_append(file, data, size));
}

static void assert_reads_as(GBytes *file, DType dtype, Dims dims, const double *values) {
    g_autoptr(GError) error = NULL;
    g_autoptr(Tensor) read = npy_read(file, &error);
    assert_no_error(error);
    g_autoptr(Tensor) expected = tensor_of(dtype, dims, values);
    ck_assert(tensor_equal(read, expected));
    g_bytes_unref(file);
}

static void assert_refused(GBytes *file, const char *pattern) {
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(npy_read(file, &error));
    assert_error_matches(error, pattern);
    g_bytes_unref(file);
}

REPEATED_TEST(every_version_and_order_gives_the_same_array, 3) {
    const double *expected = VALUES(1, 2, 3, 4, 5, 256);
    int version = _i + 1;
    assert_reads_as(npy_file(version, "'<i2'", "False", "(2, 3)", "\1\0\2\0\3\0\4\0\5\0\0\1", 12), DT_I16, DIMS(2, 3),
                    expected);
    assert_reads_as(npy_file(version, "'>i2'", "False", "(2, 3)", "\0\1\0\2\0\3\0\4\0\5\1\0", 12), DT_I16, DIMS(2, 3),
                    expected);
    assert_reads_as(npy_file(version, "'<i2'", "True", "(2L, 3L)", "\1\0\4\0\2\0\5\0\3\0\0\1", 12), DT_I16, DIMS(2, 3),
                    expected);
    assert_reads_as(npy_file(version, "'>i2'", "True", "(2, 3)", "\0\1\0\4\0\2\0\5\0\3\1\0", 12), DT_I16, DIMS(2, 3),
                    expected);
}

TEST(scalars_empty_arrays_and_booleans) {
    assert_reads_as(npy_file(1, "'>f4'", "False", "()", "\x3f\xc0\0\0", 4), DT_F32, NO_DIMS, VALUES(1.5));
    assert_reads_as(npy_file(1, "'<f8'", "True", "(0, 3)", "", 0), DT_F64, DIMS(0, 3), NULL);
    assert_reads_as(npy_file(1, "'|b1'", "False", "(3,)", "\0\1\7", 3), DT_BOOL, DIMS(3), VALUES(0, 1, 1));
}

TEST(strings_survive_a_round_trip) {
    g_autoptr(GBytes) file = npy_file(1, "'<U2'", "False", "(2,)", "a\0\0\0\xe9\0\0\0z\0\0\0\0\0\0\0", 16);
    g_autoptr(Tensor) read = npy_read(file, NULL);
    ck_assert_str_eq(tensor_string(read, 0), "aé");
    ck_assert_str_eq(tensor_string(read, 1), "z");
    g_autoptr(GBytes) written = npy_write(read, NULL);
    g_autoptr(Tensor) again = npy_read(written, NULL);
    ck_assert(tensor_equal(read, again));
}

TEST(a_string_that_would_change_is_refused) {
    assert_refused(npy_file(1, "'<U1'", "False", "(1,)", "\0\xd8\0\0", 4), "no Unicode character");
    assert_refused(npy_file(1, "'|S3'", "False", "(1,)", "a\0b", 3), "NUL");
    g_autoptr(GBytes) file = npy_file(1, "'|S3'", "False", "(1,)", "a\xff\0", 3);
    g_autoptr(Tensor) bytes = npy_read(file, NULL);
    ck_assert_str_eq(tensor_string(bytes, 0), "a\xff");
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(npy_write(bytes, &error));
    assert_error_matches(error, "not UTF-8");
}

TEST(bad_files_are_refused_with_the_reason) {
    assert_refused(npy_file(1, "'|O'", "False", "(1,)", "", 0), "pickle");
    assert_refused(npy_file(1, "[('a', '<f4')]", "False", "(1,)", "abcd", 4), "records");
    assert_refused(npy_file(1, "'<M8[s]'", "False", "(1,)", "abcdefgh", 8), "M8");
    assert_refused(npy_file(4, "'<f4'", "False", "(1,)", "abcd", 4), "version 4");
    assert_refused(npy_file(1, "'<f4'", "False", "(2,)", "abcd", 4), "truncated");
    assert_refused(npy_file(1, "'<f4'", "False", "(-1,)", "abcd", 4), "shape");
    assert_refused(npy_file(1, "'<f4'", "False", "(4294967296, 4294967296)", "", 0), "limit|large");
    assert_refused(npy_file(1, "'<f4'", "False", "(1,1,1,1,1,1,1,1,1,1,1)", "abcd", 4), "axes");
}

TEST(a_written_header_is_what_numpy_expects) {
    g_autoptr(Tensor) tensor = tensor_of(DT_BF16, DIMS(1), VALUES(1.5));
    g_autoptr(GBytes) file = npy_write(tensor, NULL);
    const char *bytes = g_bytes_get_data(file, NULL);
    static const char start[] = "\x93NUMPY\1\0\x76\0{'descr': '<f4', 'fortran_order': False, 'shape': (1, ), }";
    ck_assert_uint_eq(g_bytes_get_size(file), 128 + 4);
    ck_assert_mem_eq(bytes, start, sizeof start - 1);
    ck_assert_mem_eq(bytes + 127, "\n\0\0\xc0\x3f", 5);
}

static GBytes *compressed_archive(GBytes *member) {
    enter_scratch_folder();
    zip_t *archive = zip_open("a.npz", ZIP_CREATE, NULL);
    zip_file_add(archive, "a/b.npy",
                 zip_source_buffer(archive, g_bytes_get_data(member, NULL), g_bytes_get_size(member), 0), 0);
    zip_set_file_compression(archive, 0, ZIP_CM_DEFLATE, 9);
    ck_assert_int_eq(zip_close(archive), 0);
    char *contents;
    size_t size;
    ck_assert(g_file_get_contents("a.npz", &contents, &size, NULL));
    return g_bytes_new_take(contents, size);
}

TEST(a_compressed_archive_is_read_rightly_or_not_at_all) {
    g_autoptr(Tensor) expected = tensor_of(DT_F32, DIMS(4), VALUES(1, 2, 3, 4));
    g_autoptr(GBytes) member = npy_write(expected, NULL);
    g_autoptr(GBytes) file = compressed_archive(member);
    g_autoptr(GArray) arrays = npz_read(file, NULL);
    ck_assert_str_eq(g_array_index(arrays, NamedTensor, 0).name, "a/b");
    ck_assert(tensor_equal(g_array_index(arrays, NamedTensor, 0).tensor, expected));

    uint8_t *bytes = (uint8_t *)g_bytes_get_data(file, NULL);
    for (size_t i = 0; i < g_bytes_get_size(file); i++) {
        bytes[i] ^= 0x10;
        g_autoptr(GError) error = NULL;
        g_autoptr(GArray) damaged = npz_read(file, &error);
        ck_assert(damaged ? !damaged->len || tensor_equal(g_array_index(damaged, NamedTensor, 0).tensor, expected)
                          : error != NULL);
        bytes[i] ^= 0x10;
    }
}

TEST(an_array_is_not_unpacked_beyond_its_header_or_its_input) {
    static const char zeros[1 << 17];
    g_autoptr(GBytes) padded = npy_file(1, "'|u1'", "False", "(1,)", zeros, sizeof zeros);
    g_autoptr(GBytes) first = compressed_archive(padded);
    g_autoptr(GError) too_long = NULL, too_large = NULL;
    ck_assert_ptr_null(npz_read(first, &too_long));
    assert_error_matches(too_long, "u8\\[1\\] takes");

    // With its checksum spoilt, the array would be refused as damaged if it were unpacked first.
    g_autoptr(GBytes) large = npy_file(1, "'|u1'", "False", "(131072,)", zeros, sizeof zeros);
    g_autoptr(GBytes) second = compressed_archive(large);
    char *directory = memmem(g_bytes_get_data(second, NULL), g_bytes_get_size(second), "PK\1\2", 4);
    directory[16] ^= 1;
    RunValue run_value;
    ck_assert(!run_value_from_file(second, &(ValueInfo){"x", .ranked = true, .type = {DT_U8, 1, {4}}}, &run_value,
                                   &too_large));
    assert_error_matches(too_large, "expects u8\\[4\\]");
    ck_assert(!run_value_from_file(second, NULL, &run_value, NULL));
}

TEST(a_name_cannot_lead_out_of_an_archive) {
    g_autoptr(Tensor) tensor = tensor_of(DT_F32, NO_DIMS, VALUES(1));
    g_autoptr(GArray) arrays = named_tensors_new();
    named_tensors_add(arrays, "a/../../b", tensor);
    named_tensors_add(arrays, "/layer.0/out:1", tensor);
    g_autoptr(GBytes) file = npz_write(arrays, NULL);
    g_autoptr(GArray) read = npz_read(file, NULL);
    ck_assert_str_eq(g_array_index(read, NamedTensor, 0).name, "a%2F..%2F..%2Fb");
    ck_assert_str_eq(g_array_index(read, NamedTensor, 1).name, "/layer.0/out:1");
}

static bool converts(DType from, double value, DType to) {
    g_autoptr(Tensor) tensor = tensor_of(from, NO_DIMS, &value);
    g_autoptr(Tensor) converted = tensor_convert(tensor, to, NULL);
    return converted != NULL;
}

TEST(conversion_rounds_floats_and_never_changes_an_integer) {
    ck_assert(converts(DT_F64, 0.1, DT_F32) && converts(DT_I32, -7, DT_I64) && converts(DT_F64, 3, DT_I64));
    ck_assert(converts(DT_I64, 0x1p24, DT_F32) && !converts(DT_I64, 0x1p24 + 1, DT_F32));
    ck_assert(converts(DT_I64, 0x1p31 - 1, DT_I32) && !converts(DT_I64, 0x1p31, DT_I32));
    ck_assert(!converts(DT_I64, -1, DT_U64) && !converts(DT_U64, 0x1p63, DT_I64) && !converts(DT_U8, 2, DT_BOOL));
    ck_assert(!converts(DT_F64, 1.5, DT_I64) && !converts(DT_F64, 0x1p63, DT_I64) && !converts(DT_F64, 1e300, DT_F32));
}
