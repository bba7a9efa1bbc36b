// Rotary position embedding: pairs of a head's features are turned, as complex numbers, by angles that grow with the
// token's position. A pair is two neighbours if `interleaved`, and otherwise one from each half.
#include "frontend/ops/attention.h"
#include "frontend/ops/common.h"

Value *rotated(Builder *b, Value *x, Value *cosines, Value *sines, bool interleaved) {
    int64_t pairs = dim_of(cosines, -1), size = dim_of(x, 3);
    build_require(b, 2 * pairs <= size, "%" PRId64 " features are to be rotated, but a head has %" PRId64, 2 * pairs,
                  size);
    Dims angles = DIMS(dim_of(x, 0), dim_of(x, 2), pairs);
    Value *wide = build_widened(b, x);
    cosines = broadcast_named(b, build_cast(b, cosines, dtype_of(wide)), angles, "cos_cache");
    sines = broadcast_named(b, build_cast(b, sines, dtype_of(wide)), angles, "sin_cache");
    return build_cast(b, BUILD(b, &rotary_primitive, &(RotaryAttrs){interleaved}, wide, cosines, sines), dtype_of(x));
}

Value *angles_at(Builder *b, Value *table, Value *positions) {
    build_require(b, rank_of(table) == 2, "a cache that positions index must be a matrix, but is %s",
                  type_text(&table->type).text);
    return build_take(b, table, checked_positions(b, positions, dim_of(table, 0)), 0);
}

static void output_rotated(OnnxCall *c, Value *by_head, Value *cosines, Value *sines) {
    onnx_require(c, rank_of(by_head) == 4, "the input is %s, but must have rank 3 or 4",
                 type_text(&by_head->type).text);
    int64_t features = attr_int(c, "rotary_embedding_dim", 0);
    features = features ? features : dim_of(by_head, 3);
    onnx_require(c, features == 2 * dim_of(cosines, -1),
                 "%" PRId64 " features are to be rotated, but cos_cache has angles for %" PRId64, features,
                 2 * dim_of(cosines, -1));
    Value *y = rotated(c->b, by_head, cosines, sines, attr_int(c, "interleaved", 0));
    c->out[0] = rank_of(c->in[0]) == 3 ? merge_heads(c->b, y) : y;
}

static void import_rotary(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *cosines = c->in[1], *sines = c->in[2], *positions = c->in[3];
    if (rank_of(x) == 3)
        x = split_heads(b, x, attr_positive(c, "num_heads"), "the input");
    if (positions) {
        cosines = angles_at(b, cosines, positions);
        sines = angles_at(b, sines, positions);
    }
    output_rotated(c, x, cosines, sines);
}

// Here the caches tell the size of a head, and a single position is that of the first token.
static void import_microsoft_rotary(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *positions = build_cast(b, c->in[1], DT_I64);
    refuse_attribute(c, "is_packed_batching");
    if (rank_of(x) == 3) {
        int64_t heads = attr_int_within(c, "num_heads", 0, 0, INT32_MAX);
        x = split_heads(b, x, heads ? heads : MAX(dim_of(x, 2) / MAX(2 * dim_of(c->in[2], 1), 1), 1), "the input");
    }
    if (rank_of(positions) < 2) {
        positions = as_scalar(b, positions, "position_ids");
        positions = build_add(b, positions, build_iota(b, DT_I64, DIMS(1, dim_of(x, 2)), 1));
    }
    Value *cosines = angles_at(b, c->in[2], positions);
    output_rotated(c, x, cosines, angles_at(b, c->in[3], positions));
}

ONNX_OPS({"RotaryEmbedding", 23, ONNX_LATEST, "X:F3+ cos_cache:F2+= sin_cache:F2+= position_ids:i2?", import_rotary},
         {"com.microsoft::RotaryEmbedding", 1, ONNX_LATEST,
          "input:F3+ position_ids:i2- cos_cache:F2= sin_cache:F2=", import_microsoft_rotary})
