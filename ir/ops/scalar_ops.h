// The one table of scalar operations, which elementwise maps, reductions, scans and scatters all draw on.
#pragma once

#include "ir/tensor/type.h"

typedef enum {
    OP_COPY,
    OP_CAST,          // overflow gives infinity, or NaN in a type without one
    OP_CAST_SATURATE, // floats are first clamped to the target's finite range
    OP_CAST_CHECKED,  // a cast, whose overflow of f16 is an error in a program that traps overflow
    OP_BITCAST,
    OP_NEG,
    OP_ABS,
    OP_SIGN,
    OP_FLOOR,
    OP_CEIL,
    OP_ROUND, // to even
    OP_SQRT,
    OP_EXP,
    OP_EXPM1,
    OP_LOG,
    OP_LOG1P,
    OP_SIN,
    OP_COS,
    OP_TAN,
    OP_ASIN,
    OP_ACOS,
    OP_ATAN,
    OP_SINH,
    OP_COSH,
    OP_TANH,
    OP_ASINH,
    OP_ACOSH,
    OP_ATANH,
    OP_ERF,
    OP_SIGMOID,
    OP_SOFTPLUS,
    OP_RELU,
    OP_GELU,
    OP_GELU_TANH,
    OP_SILU,
    OP_HARD_SWISH,
    OP_NOT, // logical for bool and bitwise for integers, as are AND, OR and XOR
    OP_IS_NAN,
    OP_IS_INF,
    OP_ADD,
    OP_SUB,
    OP_MUL,
    OP_DIV,  // integers truncate, and fail on a zero divisor
    OP_MOD,  // has the divisor's sign
    OP_FMOD, // has the dividend's sign
    OP_POW,
    OP_MAX, // NaN wins, here and in MIN, RELU and CLAMP
    OP_MIN,
    OP_LEAKY_RELU, // (x, slope): x where it is positive, and x * slope elsewhere
    OP_AND,
    OP_OR,
    OP_XOR,
    OP_SHIFT_LEFT,
    OP_SHIFT_RIGHT,
    OP_EQUAL,
    OP_LESS,
    OP_LESS_EQUAL,
    OP_CHECK_INDEX, // (i, n): fails unless -n <= i < n, and counts a negative i from the end
    OP_SELECT,      // (condition, if true, if false)
    OP_CLAMP,       // (x, low, high) = min(max(x, low), high)
    SCALAR_OP_COUNT,
} ScalarOp;

enum { MAX_ARITY = 3 };

const char *scalar_op_name(int op); // "add"; NULL past the last
int scalar_op_arity(ScalarOp op);
static inline bool scalar_op_is_cast(ScalarOp op) {
    return op >= OP_CAST && op <= OP_BITCAST;
}
// Checks the operand types and gives the result's. `target` is what a cast converts to.
bool scalar_op_infer(ScalarOp op, const DType *operands, DType target, DType *result, GError **error);
// `dtype` is the last operand's type. The result is not yet rounded to `result_type`.
bool scalar_op_apply(ScalarOp op, DType dtype, DType result_type, const Scalar *operands, Scalar *result,
                     GError **error);
// What a reduction by ADD, MUL, MAX, MIN, AND or OR starts from.
Scalar scalar_op_identity(ScalarOp op, DType dtype);
