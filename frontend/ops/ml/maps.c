// The ops that make and read maps. A map is a vector of keys and a vector of values, and maps that share their keys
// are one vector and a matrix, so ZipMap computes nothing.
#include "frontend/ops/ml/ml.h"

static void import_zip_map(OnnxCall *c) {
    Value *keys = class_labels(c, "classlabels_int64s"), *values = build_cast(c->b, feature_rows(c), DT_F32);
    onnx_require(c, dim_of(values, 1) == count_of(keys), "X has %" PRId64 " columns, for %" PRId64 " labels",
                 dim_of(values, 1), count_of(keys));
    OnnxValue *maps = onnx_sequence(c->b, MAP_TENSORS);
    maps->kind = RUN_VALUE_MAP_SEQUENCE;
    maps->items[MAP_KEYS] = keys;
    maps->items[MAP_VALUES] = values;
    set_output_value(c, 0, maps);
}

static Value **input_map(OnnxCall *c) {
    const OnnxValue *map = input_onnx_value(c, 0);
    onnx_require(c, map->kind == RUN_VALUE_MAP, "X is %s, expected a map", run_value_kind_text(map->kind));
    return map->items;
}

// A row with the values at their positions. A position outside it puts nothing.
static Value *spread(Builder *b, Value *values, Value *positions, Value *filler, int64_t width) {
    Value *row = build_put_along(b, build_broadcast(b, filler, DIMS(width)), positions, values, 0, OP_COPY);
    return build_unsqueeze(b, row, 0);
}

static void import_dict_vectorizer(OnnxCall *c) {
    Builder *b = c->b;
    Value **map = input_map(c), *values = map[MAP_VALUES];
    Value *vocabulary = keys_for(c, map[MAP_KEYS], "the list of keys", "string_vocabulary", "int64_vocabulary");
    c->out[0] = spread(b, values, label_indices(b, vocabulary, map[MAP_KEYS]),
                       build_zeros(b, dtype_of(values), NO_DIMS), count_of(vocabulary));
}

// DENSE lists the values in the order of their keys, and SPARSE takes the keys as positions.
static void import_cast_map(OnnxCall *c) {
    static const DType targets[] = {DT_F32, DT_STRING, DT_I64};
    Builder *b = c->b;
    Value **map = input_map(c), *keys = map[MAP_KEYS];
    onnx_require(c, dtype_of(keys) == DT_I64, "the keys are %s, expected i64", dtype_name(dtype_of(keys)));
    DType to = targets[attr_choice(c, "cast_to", "TO_FLOAT|TO_STRING|TO_INT64")];
    c->in[0] = map[MAP_VALUES];
    Value *values = cast_input(c, to);
    if (!attr_choice(c, "map_form", "DENSE|SPARSE")) {
        c->out[0] = build_unsqueeze(b, build_take(b, values, build_argsort(b, keys, 0, count_of(keys), false), 0), 0);
        return;
    }
    // That odd text is ONNX Runtime's.
    Value *filler = to == DT_STRING ? string_vector(b, (TextList){1, (const char *[]){"0.f"}}) : build_scalar(b, to, 0);
    c->out[0] = spread(b, values, keys, filler, attr_int_within(c, "max_map", 1, 1, INT32_MAX));
}

ONNX_OPS({"ai.onnx.ml::ZipMap", 1, ONNX_LATEST, "X:f1+", import_zip_map, 0, ONNX_NO_GRADIENT},
         {"ai.onnx.ml::DictVectorizer", 1, ONNX_LATEST, "X:x", import_dict_vectorizer, 0, ONNX_NO_GRADIENT},
         {"ai.onnx.ml::CastMap", 1, ONNX_LATEST, "X:x", import_cast_map, 0, ONNX_NO_GRADIENT})
