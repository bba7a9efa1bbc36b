// Seeded tensors, drawn from GLib's generator, whose sequence is the same on every machine.
#include "ir/tensor/tensor.h"

#include <math.h>

Tensor *tensor_random(const Type *type, uint32_t seed, double low, double high, GError **error) {
    Tensor *tensor = tensor_new(type, error);
    DTypeKind kind = dtype_kind(type->dtype);
    if (!tensor || !(kind & (KIND_NUMBER | KIND_BOOL)))
        return tensor;
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    for (int64_t i = 0, count = type_count(type); i < count; i++) {
        double unit = g_rand_double(random), number = low + unit * (high - low);
        tensor_set_double(tensor, i, kind == KIND_FLOAT ? number : kind == KIND_BOOL ? unit < 0.5 : floor(number));
    }
    return tensor;
}

Tensor *tensor_random_small(const Type *type, uint32_t seed, GError **error) {
    DTypeKind kind = dtype_kind(type->dtype);
    double high = kind == KIND_FLOAT ? 1 : 4;
    return tensor_random(type, seed, kind == KIND_UNSIGNED ? 0 : -high, high, error);
}
