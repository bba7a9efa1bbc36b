// The NCHWc ops that ONNX Runtime's highest level of optimisation writes. Their tensors are declared as [N, C, H, W]
// and hold [N, C / block, H, W, block]. Standard ops read them as they are, so each op here undoes the blocking,
// computes, and blocks its result; between two of them those moves cancel.
#include "frontend/import/import.h"
#include "frontend/ops/common.h"
#include "frontend/ops/interpolation.h"

#include <string.h>

#define NCHWC "com.microsoft.nchwc::"

// The file does not say. ONNX Runtime takes the floats in a vector of the processor that it runs on.
static int64_t block_size(void) {
#if defined(__x86_64__)
    return __builtin_cpu_supports("avx512f") ? 16 : 8;
#else
    return 16;
#endif
}

void model_note_blocked_channels(const OnnxModel *model, GPtrArray *notes) {
    for (guint i = 0; i < model->graphs->len; i++) {
        const ModelGraph *graph = model->graphs->pdata[i];
        for (int position = 0; position < (int)graph->nodes->len; position++) {
            if (g_str_has_prefix(model_node(graph, position)->op_name, NCHWC)) {
                g_ptr_array_add(notes, g_strdup_printf("ONNX Runtime laid this model out for one kind of processor; "
                                                       "its results are right only if that has blocks of %" PRId64
                                                       " channels, as this one does",
                                                       block_size()));
                return;
            }
        }
    }
}

static void require_same_processor(Builder *b, bool fits) {
    build_require(b, fits,
                  "its channels are not in blocks of %" PRId64 ", so it was optimised for another processor; "
                  "optimise the original at ONNX Runtime's extended level, or run it as it is",
                  block_size());
}

// Moves the position within a block of `axis` from the end to its place or, if `to_blocks`, the other way.
static Value *regrouped(Builder *b, Value *x, int axis, bool to_blocks) {
    int64_t block = block_size(), outer = 1, inner = 1;
    require_same_processor(b, dim_of(x, axis) % block == 0);
    for (int i = 0; i < rank_of(x); i++)
        *(i <= axis ? &outer : &inner) *= dim_of(x, i);
    Value *blocks = build_reshape(b, x, DIMS(outer / block, to_blocks ? block : inner, to_blocks ? inner : block));
    return build_reshape(b, last_axes_swapped(b, blocks), dims_of(x));
}

static Value *blocked(Builder *b, Value *x) {
    return regrouped(b, x, 1, true);
}

static Value *unblocked(Builder *b, Value *x) {
    return x ? regrouped(b, x, 1, false) : NULL;
}

static int64_t padded(int64_t channels) {
    return ceil_div(channels, block_size()) * block_size();
}

static void import_reorder_input(OnnxCall *c) {
    Value *x = attr_int(c, "channels_last", 0) ? build_move_axis(c->b, c->in[0], -1, 1) : c->in[0];
    c->out[0] = blocked(c->b, fitted(c->b, x, 1, padded(dim_of(x, 1)), NULL));
}

static void import_reorder_output(OnnxCall *c) {
    int64_t channels = attr_int_within(c, "channels", 0, 1, dim_of(c->in[0], 1));
    require_same_processor(c->b, padded(channels) == dim_of(c->in[0], 1));
    Value *y = fitted(c->b, unblocked(c->b, c->in[0]), 1, channels, NULL);
    c->out[0] = attr_int(c, "channels_last", 0) ? build_move_axis(c->b, y, 1, -1) : y;
}

// The weights' outputs are always in blocks, and their inputs if they fill one. A first layer, whose groups have
// fewer, reads a plain image, but a depthwise layer does not.
static void import_conv(OnnxCall *c) {
    Builder *b = c->b;
    Value *weights = regrouped(b, c->in[1], 0, false);
    bool fills_block = dim_of(weights, 1) >= block_size();
    bool depthwise = dim_of(weights, 1) == 1 && attr_int(c, "group", 1) == dim_of(weights, 0);
    c->in[0] = fills_block || depthwise ? unblocked(b, c->in[0]) : c->in[0];
    c->in[1] = fills_block ? unblocked(b, weights) : weights;
    c->in[3] = unblocked(b, c->in[3]);
    onnx_find_op("com.microsoft::FusedConv", 1)->import(c);
    c->out[0] = blocked(b, c->out[0]);
}

static void import_pool(OnnxCall *c) {
    const OnnxOp *standard = onnx_find_op(c->op->name + strlen(NCHWC), INT_MAX);
    onnx_require(c, !output_wanted(c, 1), "it gives no indices");
    c->in[0] = unblocked(c->b, c->in[0]);
    standard->import(&(OnnxCall){c->b, standard, INT_MAX, 1, 1, c->in, c->out, c->state});
    c->out[0] = blocked(c->b, c->out[0]);
}

static void import_upsample(OnnxCall *c) {
    static const Grid grids[] = {GRID_ASYMMETRIC, GRID_CORNERS, GRID_HALF_PIXEL};
    Interpolation how = {
        .filter = attr_choice(c, "mode", "nearest|linear"),
        .grid = grids[attr_choice(c, "coordinate_transformation_mode", "asymmetric|align_corners|half_pixel")],
        .nearest = NEAREST_FLOOR,
    };
    IntList factors = attr_ints(c, "scales");
    onnx_require(c, factors.count == 4, "scales must have 4 entries");
    AxisScale scales[4];
    for (int i = 0; i < 4; i++) {
        int64_t length = dim_of(c->in[0], i), factor = factors.at[i];
        onnx_require(c, factor > 0 && factor <= MAX_ELEMENTS / MAX(length, 1), "a scale is out of range");
        scales[i] = (AxisScale){length, length * factor, (double)factor, 0, 1};
    }
    c->out[0] = blocked(c->b, interpolated(c->b, unblocked(c->b, c->in[0]), &how, scales, "Upsample"));
}

ONNX_OPS({NCHWC "ReorderInput", 1, ONNX_LATEST, "X:f2+", import_reorder_input},
         {NCHWC "ReorderOutput", 1, ONNX_LATEST, "X:f2+", import_reorder_output},
         {NCHWC "Conv", 1, ONNX_LATEST, "X:F4 W:F4~ B:F1~? Sum:F4?", import_conv},
         {NCHWC "MaxPool", 1, ONNX_LATEST, "X:f4", import_pool},
         {NCHWC "AveragePool", 1, ONNX_LATEST, "X:f4", import_pool},
         {NCHWC "GlobalMaxPool", 1, ONNX_LATEST, "X:f4", import_pool},
         {NCHWC "GlobalAveragePool", 1, ONNX_LATEST, "X:f4", import_pool},
         {NCHWC "Upsample", 1, ONNX_LATEST, "X:f4", import_upsample})
