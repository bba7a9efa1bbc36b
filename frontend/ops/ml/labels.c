// The ops of ai.onnx.ml that look labels up: LabelEncoder, CategoryMapper and OneHotEncoder. A string is a number, the
// same for the same text, so they are compiled like any other op.
#include "frontend/ops/ml/ml.h"

static Value *list_or_empty(OnnxCall *c, const char *name, DType dtype) {
    Value *list = attr_vector(c, name, dtype);
    return list ? list : build_constant(c->b, build_tensor(c->b, dtype, DIMS(0)));
}

// Whichever of the attributes PREFIX_tensor, PREFIX_strings, PREFIX_floats and PREFIX_int64s is given.
static Value *listed_labels(OnnxCall *c, const char *prefix) {
    Builder *b = c->b;
    Value *tensor = attr_tensor(c, graph_printf(b->graph, "%s_tensor", prefix));
    if (tensor)
        return build_reshape(b, tensor, DIMS(count_of(tensor)));
    const char *name = graph_printf(b->graph, "%s_strings", prefix);
    if (attr_given(c, name))
        return list_or_empty(c, name, DT_STRING);
    if (attr_given(c, name = graph_printf(b->graph, "%s_floats", prefix)))
        return list_or_empty(c, name, DT_F32);
    attr_require(c, name = graph_printf(b->graph, "%s_int64s", prefix));
    return list_or_empty(c, name, DT_I64);
}

static Value *default_label(OnnxCall *c, DType dtype) {
    Builder *b = c->b;
    Value *tensor = attr_tensor(c, "default_tensor");
    if (tensor)
        return build_unsqueeze(b, as_scalar(b, tensor, "default_tensor"), 0);
    if (dtype == DT_STRING)
        return string_vector(b, (TextList){1, (const char *[]){attr_text(c, "default_string", "_Unused")}});
    if (dtype_is_float(dtype))
        return build_cast(b, float_vector(b, (FloatList){1, (double[]){attr_float(c, "default_float", -0.0)}}), dtype);
    return build_cast(b, build_ints(b, (int64_t[]){attr_int(c, "default_int64", -1)}, 1), dtype);
}

// i64 numbers that are equal just where the labels are. All NaNs are one label, as are both zeros.
static Value *label_codes(Builder *b, Value *labels) {
    if (dtype_of(labels) == DT_STRING)
        labels = build_convert(b, OP_BITCAST, labels, DT_U32);
    if (!dtype_is_float(dtype_of(labels)))
        return build_cast(b, labels, DT_I64);
    Value *codes = build_convert(b, OP_BITCAST, build_cast(b, labels, DT_F64), DT_I64);
    codes = replaced_where(b, build_binary_number(b, OP_EQUAL, labels, 0), codes, 0);
    return replaced_where(b, build_unary(b, OP_IS_NAN, labels), codes, -1);
}

// Comparisons run in vectors, which the lookups of a search do not.
static Value *compared_with_each(Builder *b, Value *keys, Value *codes) {
    Value *found = build_broadcast(b, build_scalar(b, DT_I32, (double)count_of(keys)), dims_of(codes));
    for (int64_t i = 0; i < count_of(keys); i++) {
        Value *key = build_squeeze(b, build_slice_axis(b, keys, 0, i, i + 1), 0);
        found = replaced_where(b, build_binary(b, OP_EQUAL, codes, key), found, (double)i);
    }
    return build_cast(b, found, DT_I64);
}

// An unrolled binary search. Of equal keys, the last is found.
Value *label_indices(Builder *b, Value *keys, Value *labels) {
    enum { FEW_KEYS = 16 };
    Value *codes = label_codes(b, labels);
    keys = label_codes(b, keys);
    int64_t count = count_of(keys);
    if (count <= FEW_KEYS)
        return compared_with_each(b, keys, codes);
    Value *found = build_zeros(b, DT_I64, dims_of(codes));
    Value *order = build_argsort(b, keys, 0, count, false), *sorted = build_take(b, keys, order, 0);
    for (int64_t step = (int64_t)1 << (g_bit_storage(count) - 1); step > 0; step /= 2) {
        Value *further = build_binary_number(b, OP_MIN, plus(b, found, (double)step), (double)(count - 1));
        found = build_select(b, at_most(b, build_take(b, sorted, further, 0), codes), further, found);
    }
    Value *matches = build_binary(b, OP_EQUAL, build_take(b, sorted, found, 0), codes);
    return where_else(b, matches, build_take(b, order, found, 0), (double)count);
}

Value *keys_for(OnnxCall *c, const Value *labels, const char *what, const char *strings, const char *integers) {
    bool are_strings = dtype_of(labels) == DT_STRING;
    Value *keys = attr_vector(c, are_strings ? strings : integers, are_strings ? DT_STRING : DT_I64);
    onnx_require(c, keys, "%s is %s, which needs the attribute %s", what, type_text(&labels->type).text,
                 are_strings ? strings : integers);
    return keys;
}

static Value *translated(OnnxCall *c, Value *keys, Value *values) {
    Builder *b = c->b;
    onnx_require(c, dtype_of(keys) == dtype_of(c->in[0]), "the keys are %s, but X is %s", dtype_name(dtype_of(keys)),
                 type_text(&c->in[0]->type).text);
    with_dims(b, values, dims_of(keys), "the list of values");
    Value *table = build_concat(b, (Value *[]){values, default_label(c, dtype_of(values))}, 2, 0);
    return build_take(b, table, label_indices(b, keys, c->in[0]), 0);
}

// In whichever direction the input calls for.
static Value *translated_either_way(OnnxCall *c, Value *strings, Value *integers) {
    return dtype_of(c->in[0]) == DT_STRING ? translated(c, strings, integers) : translated(c, integers, strings);
}

static void import_first_label_encoder(OnnxCall *c) {
    Value *classes = list_or_empty(c, "classes_strings", DT_STRING);
    c->out[0] = translated_either_way(c, classes, build_iota(c->b, DT_I64, dims_of(classes), 0));
}

static void import_label_encoder(OnnxCall *c) {
    Value *keys = listed_labels(c, "keys");
    c->out[0] = translated(c, keys, listed_labels(c, "values"));
}

static void import_category_mapper(OnnxCall *c) {
    Value *strings = list_or_empty(c, "cats_strings", DT_STRING);
    c->out[0] = translated_either_way(c, strings, list_or_empty(c, "cats_int64s", DT_I64));
}

// A fraction is cut off, and a NaN is no category.
static void import_one_hot_encoder(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *categories = keys_for(c, x, "X", "cats_strings", "cats_int64s");
    int64_t count = count_of(categories);
    Value *indices = label_indices(b, categories, build_cast(b, x, dtype_of(categories)));
    if (dtype_is_float(dtype_of(x)))
        indices = replaced_where(b, build_unary(b, OP_IS_NAN, x), indices, (double)count);
    if (!attr_int(c, "zeros", 1))
        indices = build_named(checked_positions(b, indices, count), "KnownCategory");
    DType counter = count < 1 << 24 ? DT_F32 : DT_F64; // floats have the fastest comparisons
    Value *column = build_unsqueeze(b, build_cast(b, indices, counter), rank_of(x));
    c->out[0] = build_cast(b, build_binary(b, OP_EQUAL, column, build_iota(b, counter, DIMS(count), 0)), DT_F32);
}

ONNX_OPS({"ai.onnx.ml::LabelEncoder", 1, 1, "X:a", import_first_label_encoder, 0, ONNX_NO_GRADIENT},
         {"ai.onnx.ml::LabelEncoder", 2, ONNX_LATEST, "X:a", import_label_encoder, 0, ONNX_NO_GRADIENT},
         {"ai.onnx.ml::CategoryMapper", 1, ONNX_LATEST, "X:a", import_category_mapper, 0, ONNX_NO_GRADIENT},
         {"ai.onnx.ml::OneHotEncoder", 1, ONNX_LATEST, "X:a", import_one_hot_encoder, 0, ONNX_NO_GRADIENT})
