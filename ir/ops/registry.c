// The primitives by name, for the text form and for executables.
#include "ir/ops.h"
#include "ir/ops/composites.h"
#include "ir/ops/dequantize.h"
#include "ir/ops/dynamic_quantize.h"
#include "ir/ops/forest.h"
#include "ir/ops/integer.h"
#include "ir/ops/linear_attention.h"
#include "ir/ops/moments.h"
#include "ir/ops/recurrence.h"
#include "ir/ops/sample.h"

static const Primitive *const built_in[] = {
    &input_primitive,
    &constant_primitive,
    &map_primitive,
    &reshape_primitive,
    &transpose_primitive,
    &slice_primitive,
    &broadcast_primitive,
    &concat_primitive,
    &pad_primitive,
    &gather_primitive,
    &scatter_primitive,
    &reduce_primitive,
    &scan_primitive,
    &sort_primitive,
    &matmul_primitive,
    &conv_primitive,
    &conv_transpose_primitive,
    &conv_weight_grad_primitive,
    &add_bias_primitive,
    &pool_primitive,
    &unpool_primitive,
    &resample_primitive,
    &sample_primitive,
    &softmax_primitive,
    &normalize_primitive,
    &moments_primitive,
    &recurrence_primitive,
    &linear_attention_primitive,
    &attention_primitive,
    &rotary_primitive,
    &routed_matmul_primitive,
    &dequantize_primitive,
    &integer_conv_primitive,
    &lookup_primitive,
    &dynamic_quantize_primitive,
    &forest_primitive,
    &fill_padding_primitive,
};

static GSList *registered; // const Primitive *

void primitive_register(const Primitive *primitive) {
    registered = g_slist_prepend(registered, (void *)primitive);
}

const Primitive *primitive_named(const char *name) {
    for (size_t i = 0; i < G_N_ELEMENTS(built_in); i++)
        if (g_str_equal(built_in[i]->name, name))
            return built_in[i];
    for (const GSList *link = registered; link; link = link->next)
        if (g_str_equal(((const Primitive *)link->data)->name, name))
            return link->data;
    return NULL;
}
