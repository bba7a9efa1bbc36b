// The ai.onnx.ml ops that prepare features: ArrayFeatureExtractor, Binarizer and LabelEncoder.
#include "frontend/ops/common.h"

// A vector counts as one row.
static void import_extractor(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = rank_of(c->in[0]) == 1 ? build_unsqueeze(b, c->in[0], 0) : c->in[0];
    Value *indices = build_checked_indices(b, build_reshape(b, c->in[1], DIMS(count_of(c->in[1]))), dim_of(x, -1));
    c->out[0] = build_take(b, x, indices, rank_of(x) - 1);
}

static void import_binarizer(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = build_cast(b, c->in[0], dtype_of(c->in[0]) == DT_F32 ? DT_F32 : DT_F64);
    c->out[0] = build_cast(b, below(b, build_number(b, x, attr_float(c, "threshold", 0)), x), dtype_of(c->in[0]));
}

// Whichever of the attributes PREFIX_tensor, PREFIX_strings, PREFIX_floats and PREFIX_int64s is given.
static Value *listed_labels(OnnxCall *c, const char *prefix) {
    Builder *b = c->b;
    const char *strings = graph_printf(b->graph, "%s_strings", prefix);
    const char *floats = graph_printf(b->graph, "%s_floats", prefix);
    const char *integers = graph_printf(b->graph, "%s_int64s", prefix);
    Value *tensor = attr_tensor(c, graph_printf(b->graph, "%s_tensor", prefix));
    if (tensor)
        return build_reshape(b, tensor, DIMS(count_of(tensor)));
    if (attr_given(c, strings))
        return string_vector(b, attr_texts(c, strings));
    if (attr_given(c, floats))
        return float_vector(b, attr_floats(c, floats));
    attr_require(c, integers);
    IntList list = attr_ints(c, integers);
    return build_ints(b, list.at, list.count);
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
    if (dtype_of(labels) == DT_STRING) {
        const Tensor *strings = build_contents(b, labels);
        Tensor *codes = build_tensor(b, DT_I64, dims_of(labels));
        for (int64_t i = 0; i < count_of(labels); i++)
            tensor_set_int(codes, i, ((const uint32_t *)strings->data)[i]);
        return build_constant(b, codes);
    }
    if (!dtype_is_float(dtype_of(labels)))
        return build_cast(b, labels, DT_I64);
    Value *codes = build_convert(b, OP_BITCAST, build_cast(b, labels, DT_F64), DT_I64);
    codes = replaced_where(b, build_binary_number(b, OP_EQUAL, labels, 0), codes, 0);
    return replaced_where(b, build_unary(b, OP_IS_NAN, labels), codes, -1);
}

// For each code, the index of the last key that equals it, or the number of keys: an unrolled binary search.
static Value *key_indices(Builder *b, Value *keys, Value *codes) {
    int64_t count = count_of(keys);
    Value *found = build_zeros(b, DT_I64, dims_of(codes));
    if (!count)
        return found;
    Value *order = build_argsort(b, keys, 0, count, false), *sorted = build_take(b, keys, order, 0);
    for (int64_t step = (int64_t)1 << (g_bit_storage(count) - 1); step > 0; step /= 2) {
        Value *further = build_binary_number(b, OP_MIN, plus(b, found, (double)step), (double)(count - 1));
        found = build_select(b, at_most(b, build_take(b, sorted, further, 0), codes), further, found);
    }
    Value *matches = build_binary(b, OP_EQUAL, build_take(b, sorted, found, 0), codes);
    return where_else(b, matches, build_take(b, order, found, 0), (double)count);
}

static void import_label_encoder(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *keys, *values;
    if (c->opset < 2) { // strings and their positions, in whichever direction the input calls for
        Value *classes = string_vector(b, attr_texts(c, "classes_strings"));
        Value *positions = build_iota(b, DT_I64, dims_of(classes), 0);
        keys = dtype_of(x) == DT_STRING ? classes : positions;
        values = dtype_of(x) == DT_STRING ? positions : classes;
    } else {
        keys = listed_labels(c, "keys");
        values = with_dims(b, listed_labels(c, "values"), dims_of(keys), "the list of values");
    }
    onnx_require(c, dtype_of(keys) == dtype_of(x), "the keys are %s, but X is %s", dtype_name(dtype_of(keys)),
                 type_text(&x->type).text);
    if (dtype_of(x) == DT_STRING)
        x = build_constant(b, input_contents(c, 0));
    Value *table = build_concat(b, (Value *[]){values, default_label(c, dtype_of(values))}, 2, 0);
    Value *codes = label_codes(b, x);
    c->out[0] = build_take(b, table, key_indices(b, label_codes(b, keys), codes), 0);
}

ONNX_OPS({"ai.onnx.ml::ArrayFeatureExtractor", 1, ONNX_LATEST, "X:a1+ Y:i", import_extractor},
         {"ai.onnx.ml::Binarizer", 1, ONNX_LATEST, "X:n", import_binarizer, 0, ONNX_NO_GRADIENT},
         {"ai.onnx.ml::LabelEncoder", 1, ONNX_LATEST, "X:a", import_label_encoder, 0, ONNX_NO_GRADIENT})
