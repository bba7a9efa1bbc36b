// The quick cast from f32 to f16 against the general one, which goes through double.
#include "ir/ops/map.h"
#include "tests/harness.h"

// Every sign, exponent and kept mantissa, with dropped bits on each side of a tie.
REPEATED_TEST(f32_rounds_to_f16_as_f64_does, 2) {
    static const uint32_t dropped[] = {0, 1, 0xFFF, 0x1000, 0x1001, 0x1FFF};
    enum { ENDINGS = G_N_ELEMENTS(dropped), EXPONENTS = 48, FIRST_EXPONENT = 100, COUNT = ENDINGS * EXPONENTS << 11 };
    g_autoptr(Tensor) x = tensor_new(&(Type){DT_F32, 1, {COUNT}}, NULL),
                      wide = tensor_new(&(Type){DT_F64, 1, {COUNT}}, NULL);
    for (uint32_t i = 0; i < COUNT; i++) {
        uint32_t kept = i / ENDINGS / 2, bits = (i / ENDINGS) << 31 | ((FIRST_EXPONENT << 10) + kept) << 13;
        ((uint32_t *)x->data)[i] = (kept == 0 ? bits & 1U << 31 : bits) | dropped[i % ENDINGS];
        tensor_set_double(wide, i, tensor_double(x, i));
    }
    Type type = {DT_F16, 1, {COUNT}};
    g_autoptr(Tensor) quick = tensor_new(&type, NULL), general = tensor_new(&type, NULL);
    Op op = {&map_primitive, &(MapAttrs){_i ? OP_CAST : OP_CAST_SATURATE, DT_F16}, 1, 1};
    ck_assert(op_evaluate(&op, (View[]){tensor_view(x)}, (View[]){tensor_view(quick)}, NULL));
    ck_assert(op_evaluate(&op, (View[]){tensor_view(wide)}, (View[]){tensor_view(general)}, NULL));
    ck_assert(tensor_equal(quick, general));
}
