#include "ir/tensor/dtype.h"

#include <math.h>
#include <string.h>

// 2^exponent, for an exponent well inside double's range. It is several times faster than ldexp.
static double power_of_two(int exponent) {
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t sign_bit(const Minifloat *format) {
    return 1U << (format->exponent_bits + format->mantissa_bits);
}

// Magnitudes are ordered like their patterns, so one comparison with this finds every special value.
static uint32_t highest_pattern(const Minifloat *format) {
    uint32_t ones = sign_bit(format) - 1;
    switch (format->style) {
    case MINIFLOAT_IEEE: return ones - (1U << format->mantissa_bits);
    case MINIFLOAT_FINITE:
    case MINIFLOAT_EXPONENT: return ones - 1;
    default: return ones;
    }
}

double minifloat_highest(const Minifloat *format) {
    return minifloat_decode(format, highest_pattern(format));
}

double minifloat_decode(const Minifloat *format, uint32_t bits) {
    uint32_t magnitude = bits & (sign_bit(format) - 1), highest = highest_pattern(format);
    if (format->style == MINIFLOAT_ONE_ZERO && bits == sign_bit(format))
        return NAN;
    double value;
    if (magnitude > highest) {
        value = format->style == MINIFLOAT_IEEE && magnitude == highest + 1 ? INFINITY : NAN;
    } else {
        uint32_t hidden = 1U << format->mantissa_bits, mantissa = magnitude & (hidden - 1);
        int exponent = (int)(magnitude >> format->mantissa_bits);
        if (exponent > 0 || format->style == MINIFLOAT_EXPONENT)
            mantissa |= hidden;
        else
            exponent = 1;
        value = mantissa * power_of_two(exponent - format->bias - format->mantissa_bits);
    }
    return bits & sign_bit(format) ? -value : value;
}

static uint32_t encode_nan(const Minifloat *format, uint32_t sign) {
    switch (format->style) {
    case MINIFLOAT_IEEE: return sign | (highest_pattern(format) + 1) | 1U << (format->mantissa_bits - 1);
    case MINIFLOAT_FINITE: return sign | (sign_bit(format) - 1);
    case MINIFLOAT_EXPONENT: return sign_bit(format) - 1;
    default: return sign_bit(format);
    }
}

// A mantissa that rounds up to the next power of two carries into the exponent by plain addition.
static uint32_t round_magnitude(const Minifloat *format, double magnitude) {
    if (magnitude >= 0x1p200)
        return UINT32_MAX;
    int lowest_normal = format->style == MINIFLOAT_EXPONENT ? 0 : 1;
    int exponent =
        magnitude < power_of_two(lowest_normal - format->bias) ? lowest_normal : ilogb(magnitude) + format->bias;
    int64_t mantissa = llrint(magnitude * power_of_two(format->bias + format->mantissa_bits - exponent));
    int64_t pattern = (exponent - 1) * ((int64_t)1 << format->mantissa_bits) + mantissa;
    return pattern < 0 ? 0 : (uint32_t)pattern;
}

uint32_t minifloat_encode(const Minifloat *format, double value) {
    uint32_t sign = signbit(value) && format->style != MINIFLOAT_EXPONENT ? sign_bit(format) : 0;
    if (isnan(value))
        return encode_nan(format, sign);
    uint32_t pattern = round_magnitude(format, fabs(value)), highest = highest_pattern(format);
    if (pattern <= highest)
        return pattern == 0 && format->style == MINIFLOAT_ONE_ZERO ? 0 : sign | pattern;
    if (format->style == MINIFLOAT_IEEE)
        return sign | (highest + 1);
    return format->style == MINIFLOAT_NUMBERS ? sign | highest : encode_nan(format, sign);
}
