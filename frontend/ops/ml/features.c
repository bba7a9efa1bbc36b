// The ops of ai.onnx.ml that prepare numeric features.
#include "frontend/ops/ml/ml.h"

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

// A list with one entry, or one for each feature: those lie along axis 1, or along a vector. NULL passes through.
static Value *by_feature(OnnxCall *c, Value *list, const Value *x, const char *name) {
    int axis = MIN(rank_of(x) - 1, 1);
    onnx_require(c, !list || count_of(list) == 1 || count_of(list) == dim_of(x, axis),
                 "%s has %" PRId64 " entries, and X has %" PRId64 " features", name, count_of(list), dim_of(x, axis));
    return list ? along_axis(c->b, build_cast(c->b, list, dtype_of(x)), axis, rank_of(x)) : NULL;
}

static void import_scaler(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = build_cast(b, c->in[0], dtype_of(c->in[0]) == DT_F64 ? DT_F64 : DT_F32);
    Value *offset = by_feature(c, attr_vector(c, "offset", DT_F32), x, "offset");
    Value *scale = by_feature(c, attr_vector(c, "scale", DT_F32), x, "scale");
    c->out[0] = build_cast(b, joined(b, OP_MUL, joined(b, OP_SUB, x, offset), scale), DT_F32);
}

static void import_imputer(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    bool floats = dtype_is_float(dtype_of(x));
    const char *name = floats ? "imputed_value_floats" : "imputed_value_int64s";
    Value *imputed = by_feature(c, attr_vector(c, name, floats ? DT_F32 : DT_I64), x, name);
    onnx_require(c, imputed, "X is %s, which needs the attribute %s", type_text(&x->type).text, name);
    Scalar replaced = floats ? (Scalar){.f = attr_float(c, "replaced_value_float", 0)}
                             : (Scalar){.i = attr_int(c, "replaced_value_int64", 0)};
    Value *is_missing = floats && isnan(replaced.f)
                            ? build_unary(b, OP_IS_NAN, x)
                            : build_binary(b, OP_EQUAL, x, build_exact_scalar(b, dtype_of(x), replaced));
    c->out[0] = build_select(b, is_missing, imputed, x);
}

// MAX divides by the greatest entry, not the greatest magnitude. A row whose norm is zero stays as it is.
static void import_normalizer(OnnxCall *c) {
    enum { NORM_MAX, NORM_L1, NORM_L2 };
    Builder *b = c->b;
    Value *x = feature_rows(c);
    int kind = attr_choice(c, "norm", "MAX|L1|L2");
    Value *terms = kind == NORM_MAX ? x : kind == NORM_L1 ? build_unary(b, OP_ABS, x) : build_mul(b, x, x);
    Value *norm = build_reduce(b, kind == NORM_MAX ? OP_MAX : OP_ADD, terms, DIMS(1));
    norm = replaced_where(b, build_binary_number(b, OP_EQUAL, norm, 0), norm, 1);
    Value *y = build_div(b, x, kind == NORM_L2 ? build_unary(b, OP_SQRT, norm) : norm);
    c->out[0] = build_reshape(b, build_cast(b, y, DT_F32), dims_of(c->in[0]));
}

// Each input is cropped, or padded with zeros, to its stated width.
static void import_feature_vectorizer(OnnxCall *c) {
    Builder *b = c->b;
    IntList widths = attr_ints(c, "inputdimensions");
    onnx_require(c, widths.count == c->input_count, "inputdimensions has %" PRId64 " entries, for %d inputs",
                 widths.count, c->input_count);
    Value **parts = build_alloc(b, c->input_count, sizeof(Value *));
    for (int i = 0; i < c->input_count; i++) {
        onnx_require(c, widths.at[i] >= 0 && widths.at[i] <= MAX_ELEMENTS, "inputdimensions holds %" PRId64,
                     widths.at[i]);
        Value *rows = flattened(b, build_cast(b, c->in[i], DT_F32), rank_of(c->in[i]) > 1);
        parts[i] = fitted(b, rows, 1, widths.at[i], NULL);
    }
    c->out[0] = build_concat(b, parts, c->input_count, 1);
}

ONNX_OPS({"ai.onnx.ml::ArrayFeatureExtractor", 1, ONNX_LATEST, "X:a1+ Y:i", import_extractor},
         {"ai.onnx.ml::Binarizer", 1, ONNX_LATEST, "X:n", import_binarizer, 0, ONNX_NO_GRADIENT},
         {"ai.onnx.ml::Scaler", 1, ONNX_LATEST, "X:n1+", import_scaler},
         {"ai.onnx.ml::Imputer", 1, ONNX_LATEST, "X:n1+", import_imputer},
         {"ai.onnx.ml::Normalizer", 1, ONNX_LATEST, "X:n1+", import_normalizer},
         {"ai.onnx.ml::FeatureVectorizer", 1, ONNX_LATEST, "X:n1+*", import_feature_vectorizer})
