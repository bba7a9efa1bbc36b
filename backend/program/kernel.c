#include "backend/program/kernel.h"

#include "backend/fused/byte_conv.h"
#include "backend/fused/chain.h"
#include "backend/fused/contractions.h"
#include "backend/fused/control.h"
#include "backend/fused/recurrence.h"
#include "backend/fused/routed_gemm.h"

#include <string.h>

static const Primitive *const fused_primitives[] = {
    &byte_conv_primitive,     &pack_quads_primitive,     &chain_primitive,         &gemm_primitive,
    &direct_conv_primitive,   &depthwise_conv_primitive, &pack_panels_primitive,   &weight_grad_primitive,
    &routed_gemm_primitive,   &sum_partials_primitive,   &put_row_primitive,       &packed_recurrence_primitive,
    &gather_packed_primitive, &unpack_panels_primitive,  &unpacked_gemm_primitive,
};

const Primitive *kernel_primitive_named(const char *name) {
    for (size_t i = 0; i < G_N_ELEMENTS(fused_primitives); i++)
        if (strcmp(fused_primitives[i]->name, name) == 0)
            return fused_primitives[i];
    return primitive_named(name);
}
