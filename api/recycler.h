// Gives a result the memory of an earlier one that nobody holds any more. Results that grow with every run, as a
// decoder's key-value cache does, would otherwise each get fresh pages, and a fault for every one.
#pragma once

#include "ir/tensor.h"

typedef struct Recycler Recycler;

Recycler *recycler_new(void);
// Its tensors stay valid, and may be released on any thread.
void recycler_unref(Recycler *recycler);
// As tensor_new, but the elements are unspecified.
Tensor *recycler_tensor(Recycler *recycler, const Type *type, GError **error);
