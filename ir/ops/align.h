// The recipe of a constant whose numbers lie misaligned in a mapped file. It is always folded, so it never stands in a
// graph or a program, and its operands are always dense.
#pragma once

#include "ir/primitive.h"

// (u8 bytes) -> the same bytes, as a tensor of this type.
typedef struct {
    DType dtype;
    Dims dims;
} AlignAttrs;

extern const Primitive align_primitive;
