#include "ir/tensor/dtype.h"

#include <float.h>
#include <glib.h>
#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    DTypeKind kind;
    int bits;
    Minifloat format;
} dtypes[DT_COUNT] = {
    [DT_NONE] = {"none"},
    [DT_F64] = {"f64", KIND_FLOAT, 64},
    [DT_F32] = {"f32", KIND_FLOAT, 32},
    [DT_F16] = {"f16", KIND_FLOAT, 16, {MINIFLOAT_IEEE, 5, 10, 15}},
    [DT_BF16] = {"bf16", KIND_FLOAT, 16, {MINIFLOAT_IEEE, 8, 7, 127}},
    [DT_F8E4M3FN] = {"f8e4m3fn", KIND_FLOAT, 8, {MINIFLOAT_FINITE, 4, 3, 7}},
    [DT_F8E4M3FNUZ] = {"f8e4m3fnuz", KIND_FLOAT, 8, {MINIFLOAT_ONE_ZERO, 4, 3, 8}},
    [DT_F8E5M2] = {"f8e5m2", KIND_FLOAT, 8, {MINIFLOAT_IEEE, 5, 2, 15}},
    [DT_F8E5M2FNUZ] = {"f8e5m2fnuz", KIND_FLOAT, 8, {MINIFLOAT_ONE_ZERO, 5, 2, 16}},
    [DT_F8E8M0] = {"f8e8m0", KIND_FLOAT, 8, {MINIFLOAT_EXPONENT, 8, 0, 127}},
    [DT_F4E2M1] = {"f4e2m1", KIND_FLOAT, 4, {MINIFLOAT_NUMBERS, 2, 1, 1}},
    [DT_I64] = {"i64", KIND_SIGNED, 64},
    [DT_I32] = {"i32", KIND_SIGNED, 32},
    [DT_I16] = {"i16", KIND_SIGNED, 16},
    [DT_I8] = {"i8", KIND_SIGNED, 8},
    [DT_I4] = {"i4", KIND_SIGNED, 4},
    [DT_I2] = {"i2", KIND_SIGNED, 2},
    [DT_U64] = {"u64", KIND_UNSIGNED, 64},
    [DT_U32] = {"u32", KIND_UNSIGNED, 32},
    [DT_U16] = {"u16", KIND_UNSIGNED, 16},
    [DT_U8] = {"u8", KIND_UNSIGNED, 8},
    [DT_U4] = {"u4", KIND_UNSIGNED, 4},
    [DT_U2] = {"u2", KIND_UNSIGNED, 2},
    [DT_BOOL] = {"bool", KIND_BOOL, 8},
    [DT_STRING] = {"string", KIND_STRING, 32},
    [DT_C64] = {"c64", KIND_COMPLEX, 64},
    [DT_C128] = {"c128", KIND_COMPLEX, 128},
};

bool dtype_is_valid(int64_t number) {
    return number > DT_NONE && number < DT_COUNT;
}

const char *dtype_name(DType dtype) {
    return dtypes[dtype_is_valid(dtype) ? dtype : DT_NONE].name;
}

DType dtype_named(const char *name) {
    for (DType dtype = DT_F32; dtype < DT_COUNT; dtype++)
        if (strcmp(dtypes[dtype].name, name) == 0)
            return dtype;
    return DT_NONE;
}

int dtype_size(DType dtype) {
    return (dtypes[dtype].bits + 7) / 8;
}

int dtype_bits(DType dtype) {
    return dtypes[dtype].bits;
}

DTypeKind dtype_kind(DType dtype) {
    return dtypes[dtype].kind;
}

Scalar dtype_highest(DType dtype) {
    switch (dtype_kind(dtype)) {
    case KIND_FLOAT:
        if (dtype == DT_F64 || dtype == DT_F32)
            return (Scalar){.f = dtype == DT_F64 ? DBL_MAX : FLT_MAX};
        return (Scalar){.f = minifloat_highest(&dtypes[dtype].format)};
    case KIND_SIGNED: return (Scalar){.u = UINT64_MAX >> (65 - dtypes[dtype].bits)};
    case KIND_UNSIGNED: return (Scalar){.u = UINT64_MAX >> (64 - dtypes[dtype].bits)};
    default: return (Scalar){.u = 1};
    }
}

Scalar dtype_lowest(DType dtype) {
    if (dtype == DT_F8E8M0)
        return (Scalar){.f = minifloat_decode(&dtypes[dtype].format, 0)};
    switch (dtype_kind(dtype)) {
    case KIND_FLOAT: return (Scalar){.f = -dtype_highest(dtype).f};
    case KIND_SIGNED: return (Scalar){.i = -dtype_highest(dtype).i - 1};
    default: return (Scalar){.u = 0};
    }
}

// Keeps the low bits that an integer type has, and extends them again.
static Scalar wrap(DType dtype, Scalar value) {
    if (dtype == DT_BOOL)
        return (Scalar){.u = value.u != 0};
    int spare = MAX(64 - dtypes[dtype].bits, 0) & 63;
    if (dtypes[dtype].kind == KIND_SIGNED)
        return (Scalar){.i = (int64_t)(value.u << spare) >> spare};
    return (Scalar){.u = value.u << spare >> spare};
}

// Constant sizes let each memcpy become one move. Elements are little-endian, as in every file format here.
static uint64_t load_bits(const void *element, int size) {
    uint64_t bits = 0;
    switch (size) {
    case 1: memcpy(&bits, element, 1); break;
    case 2: memcpy(&bits, element, 2); break;
    case 4: memcpy(&bits, element, 4); break;
    default: memcpy(&bits, element, 8); break;
    }
    return bits;
}

static void store_bits(void *element, int size, uint64_t bits) {
    switch (size) {
    case 1: memcpy(element, &bits, 1); break;
    case 2: memcpy(element, &bits, 2); break;
    case 4: memcpy(element, &bits, 4); break;
    default: memcpy(element, &bits, 8); break;
    }
}

Scalar scalar_load(DType dtype, const void *element) {
    if (dtype == DT_F32) {
        float value;
        memcpy(&value, element, sizeof value);
        return (Scalar){.f = value};
    }
    Scalar bits = {.u = load_bits(element, dtype_size(dtype))};
    if (dtype == DT_F64)
        return bits;
    if (dtypes[dtype].kind == KIND_FLOAT)
        return (Scalar){.f = minifloat_decode(&dtypes[dtype].format, (uint32_t)bits.u)};
    return wrap(dtype, bits);
}

void scalar_store(DType dtype, void *element, Scalar value) {
    if (dtype == DT_F32) {
        float narrow = (float)value.f;
        memcpy(element, &narrow, sizeof narrow);
    } else if (dtypes[dtype].kind == KIND_FLOAT && dtype != DT_F64) {
        store_bits(element, dtype_size(dtype), minifloat_encode(&dtypes[dtype].format, value.f));
    } else {
        store_bits(element, dtype_size(dtype), wrap(dtype, value).u);
    }
}

Scalar scalar_round(DType dtype, Scalar value) {
    uint64_t element = 0;
    scalar_store(dtype, &element, value);
    return scalar_load(dtype, &element);
}

static Scalar truncate_to_integer(double value, bool is_unsigned) {
    if (isnan(value))
        return (Scalar){.i = 0};
    if (value >= 0x1p63) {
        if (!is_unsigned)
            return (Scalar){.i = INT64_MAX};
        return (Scalar){.u = value >= 0x1p64 ? UINT64_MAX : (uint64_t)value};
    }
    return (Scalar){.i = value <= -0x1p63 ? INT64_MIN : (int64_t)value};
}

Scalar scalar_convert(DType from, DType to, Scalar value) {
    bool from_float = dtype_is_float(from);
    if (to == DT_BOOL)
        return (Scalar){.u = from_float ? value.f != 0 : value.u != 0};
    if (from_float == dtype_is_float(to))
        return value;
    if (from_float)
        return truncate_to_integer(value.f, to == DT_U64);
    // Straight to float32, because rounding through double could round twice.
    if (to == DT_F32)
        return (Scalar){.f = from == DT_U64 ? (float)value.u : (float)value.i};
    return (Scalar){.f = from == DT_U64 ? (double)value.u : (double)value.i};
}

double element_to_double(DType dtype, const void *element) {
    return scalar_convert(dtype, DT_F64, scalar_load(dtype, element)).f;
}

void element_from_double(DType dtype, void *element, double value) {
    scalar_store(dtype, element, scalar_convert(DT_F64, dtype, (Scalar){.f = value}));
}
