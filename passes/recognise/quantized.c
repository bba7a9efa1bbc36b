// A product of two dequantised 8-bit tensors is a product of integers, scaled afterwards:
//
//     ((p - p0) * s) @ ((q - q0) * t) = ((p - p0) @ (q - q0)) * (s * t)
//
// provided that neither scale varies along the summed axis. The integer sum is exact, so only rounding is lost.
#include "passes/integer/integer.h"

Value *recognise_quantized_product(Builder *b, Node *node) {
    if (node->op.primitive != &matmul_primitive || dtype_of(node->outputs) != DT_F32 ||
        dim_of(node->inputs[0], -1) > MOST_EXACT_TERMS)
        return NULL;
    Value *integers[2], *scales[2];
    for (int i = 0; i < 2; i++) {
        Dequantized x;
        if (!match_dequantized(b, node->inputs[i], &x) || !x.scale || dim_of(x.scale, -1 - i) != 1)
            return NULL;
        scales[i] = g_steal_pointer(&x.scale);
        integers[i] = build_dequantized(b, &x, DT_I16);
    }
    Value *sums = build_like(b, node, &(MatmulAttrs){.widen = true}, integers);
    return build_mul(b, build_cast(b, sums, DT_F32), build_mul(b, scales[0], scales[1]));
}
