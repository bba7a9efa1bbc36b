#include "ir/tensor/dtype.h"
#include "tests/harness.h"

#include <math.h>

static const DType small_floats[] = {DT_F16,    DT_BF16,       DT_F8E4M3FN, DT_F8E4M3FNUZ,
                                     DT_F8E5M2, DT_F8E5M2FNUZ, DT_F4E2M1,   DT_F8E8M0};

static unsigned encoded(DType dtype, double value) {
    uint16_t bits = 0;
    element_from_double(dtype, &bits, value);
    return bits;
}

static double decoded(DType dtype, unsigned pattern) {
    return element_to_double(dtype, &(uint16_t){pattern});
}

REPEATED_TEST(every_pattern_round_trips_and_ties_go_to_even, G_N_ELEMENTS(small_floats)) {
    DType dtype = small_floats[_i];
    for (unsigned pattern = 0; pattern + 1 < 1U << dtype_bits(dtype); pattern++) {
        double value = decoded(dtype, pattern), next = decoded(dtype, pattern + 1);
        bool right = isnan(value) ? isnan(decoded(dtype, encoded(dtype, value))) : encoded(dtype, value) == pattern;
        if (dtype != DT_F8E8M0 && value >= 0 && next > value && isfinite(next))
            right = right && encoded(dtype, (value + next) / 2) == pattern + pattern % 2;
        if (!right)
            ck_abort_msg("%s pattern %#x", dtype_name(dtype), pattern);
    }
}

TEST(ranges_are_those_of_the_formats) {
    const double highest[] = {65504, 0x1.fep127, 448, 240, 57344, 57344, 6, 0x1p127};
    const double smallest[] = {0x1p-24, 0x1p-133, 0x1p-9, 0x1p-10, 0x1p-16, 0x1p-17, 0.5, 0x1p-126};
    for (size_t i = 0; i < G_N_ELEMENTS(small_floats); i++) {
        ck_assert_double_eq(dtype_highest(small_floats[i]).f, highest[i]);
        ck_assert_double_eq(decoded(small_floats[i], 1), smallest[i]);
    }
    ck_assert_int_eq(dtype_lowest(DT_I4).i, -8);
    ck_assert_uint_eq(dtype_highest(DT_U64).u, UINT64_MAX);
}

TEST(overflow_follows_the_format) {
    ck_assert_double_eq(decoded(DT_F16, encoded(DT_F16, 65519)), 65504);
    ck_assert(isinf(decoded(DT_F16, encoded(DT_F16, 65520))));
    ck_assert(isnan(decoded(DT_F8E4M3FN, encoded(DT_F8E4M3FN, 465))));
    ck_assert_double_eq(decoded(DT_F4E2M1, encoded(DT_F4E2M1, -100)), -6);
    ck_assert_uint_eq(encoded(DT_F8E4M3FNUZ, -0.0), 0);
}

TEST(integers_wrap_and_stay_exact) {
    ck_assert_int_eq(scalar_round(DT_I4, (Scalar){.i = 9}).i, -7);
    ck_assert_int_eq(scalar_round(DT_U2, (Scalar){.i = -1}).i, 3);
    ck_assert_int_eq(scalar_round(DT_I64, (Scalar){.i = (1LL << 53) + 1}).i, (1LL << 53) + 1);
    ck_assert_int_eq(scalar_convert(DT_F32, DT_I64, (Scalar){.f = -2.9}).i, -2);
    ck_assert_int_eq(scalar_convert(DT_F32, DT_I64, (Scalar){.f = NAN}).i, 0);
}
