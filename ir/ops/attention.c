// Scaled dot-product attention, as a primitive and in pieces.
#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/composites.h"

#include <math.h>

enum { QUERY = ATTENTION_QUERY, KEY = ATTENTION_KEY, VALUE = ATTENTION_VALUE, MOST_INPUTS = 6 };

AttentionOptions attention_options(const Op *op) {
    const AttendAttrs *attrs = op->attrs;
    int end = op->input_count;
    int sinks = attrs->sinks ? --end : -1, spans = attrs->spans ? --end : -1;
    return (AttentionOptions){.mask = end > VALUE + 1 ? end - 1 : -1, .spans = spans, .sinks = sinks};
}

static bool attention_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const AttendAttrs *attrs = op->attrs;
    int masks = op->input_count - (VALUE + 1) - attrs->spans - attrs->sinks;
    if (masks < 0 || masks > 1)
        return fail(error, "%d inputs do not suit the attributes spans and sinks", op->input_count);
    if (!expect_rank(&inputs[QUERY], 4, 4, "the query", error) || !expect_rank(&inputs[KEY], 4, 4, "the key", error) ||
        !expect_rank(&inputs[VALUE], 4, 4, "the value", error))
        return false;
    const int64_t *q = inputs[QUERY].dims, shared = inputs[KEY].dims[1], keys = inputs[KEY].dims[2];
    if (shared == 0 || q[1] % shared != 0)
        return fail(error, "the query is %s and the key %s, but the query's heads must be a multiple of the key's",
                    type_text(&inputs[QUERY]).text, type_text(&inputs[KEY]).text);
    DType dtype = inputs[QUERY].dtype == DT_F64 ? DT_F64 : DT_F32;
    DType cached = dtype == DT_F32 && inputs[KEY].dtype == DT_F16 ? DT_F16 : dtype;
    AttentionOptions at = attention_options(op);
    outputs[0] = type_make(dtype, DIMS(q[0], q[1], q[2], inputs[VALUE].dims[3]));
    return expect_type(&inputs[QUERY], dtype, type_dims(&inputs[QUERY]), "the query", error) &&
           expect_type(&inputs[KEY], cached, DIMS(q[0], shared, keys, q[3]), "the key", error) &&
           expect_type(&inputs[VALUE], cached, DIMS(q[0], shared, keys, outputs->dims[3]), "the value", error) &&
           (at.mask < 0 || expect_type(&inputs[at.mask], dtype, DIMS(q[0], q[1], q[2], keys), "the mask", error)) &&
           (at.spans < 0 || expect_type(&inputs[at.spans], DT_I64, DIMS(q[0], q[2], 2), "the spans", error)) &&
           (at.sinks < 0 || expect_type(&inputs[at.sinks], dtype, DIMS(q[1]), "the sinks", error));
}

// ---- The reference evaluation

static double number_at(const View *view, int64_t batch, int64_t head, int64_t row, int64_t column) {
    return view_load(view, (int64_t[]){batch, head, row, column}).f;
}

static Span span_of_query(const Op *op, const View *inputs, int64_t batch, int64_t query) {
    int at = attention_options(op).spans;
    int64_t keys = inputs[KEY].type.dims[2];
    if (at < 0)
        return (Span){0, keys};
    int64_t begin = view_load(&inputs[at], (int64_t[]){batch, query, 0}).i;
    int64_t end = view_load(&inputs[at], (int64_t[]){batch, query, 1}).i;
    return (Span){MAX(begin, 0), MIN(end, keys)};
}

// `at` is a batch, a head and a query.
static void weigh_keys(const Op *op, const View *inputs, const int64_t *at, int64_t shared, Span span,
                       double *weights) {
    const AttendAttrs *attrs = op->attrs;
    AttentionOptions options = attention_options(op);
    double sink = options.sinks < 0 ? -INFINITY : view_load(&inputs[options.sinks], &at[1]).f, top = sink;
    for (int64_t key = span.begin; key < span.end; key++) {
        double score = 0;
        for (int64_t i = 0; i < inputs[KEY].type.dims[3]; i++)
            score += number_at(&inputs[QUERY], at[0], at[1], at[2], i) * number_at(&inputs[KEY], at[0], shared, key, i);
        score *= attrs->scale;
        score = attrs->softcap > 0 ? attrs->softcap * tanh(score / attrs->softcap) : score;
        weights[key] = score + (options.mask < 0 ? 0 : number_at(&inputs[options.mask], at[0], at[1], at[2], key));
        top = fmax(top, weights[key]);
    }
    double sum = exp(sink - top);
    for (int64_t key = span.begin; key < span.end; key++)
        sum += weights[key] = exp(weights[key] - top);
    for (int64_t key = span.begin; key < span.end; key++)
        weights[key] = attrs->nan_to_zero && isnan(sum) ? 0 : weights[key] / sum;
}

static bool attention_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    g_autoptr(Tensor) row = tensor_new(&(Type){DT_F64, 1, {inputs[KEY].type.dims[2]}}, error);
    if (!row)
        return false;
    double *weights = row->data;
    FOR_EACH_INDEX (at, outputs->type.dims, 3) {
        int64_t shared = at[1] / (outputs->type.dims[1] / inputs[KEY].type.dims[1]);
        Span span = span_of_query(op, inputs, at[0], at[2]);
        weigh_keys(op, inputs, at, shared, span, weights);
        for (int64_t i = 0; i < outputs->type.dims[3]; i++) {
            double sum = 0;
            for (int64_t key = span.begin; key < span.end; key++)
                sum += weights[key] * number_at(&inputs[VALUE], at[0], shared, key, i);
            view_store(outputs, (int64_t[]){at[0], at[1], at[2], i}, (Scalar){.f = sum});
        }
    }
    return true;
}

// ---- Regions and layout

static int64_t heads_per_key(const Node *node) {
    return MAX(dim_of(node->outputs, 1) / dim_of(node->inputs[KEY], 1), 1);
}

static Box attention_reads(const Node *node, int input, const Box *output) {
    AttentionOptions at = attention_options(&node->op);
    Box box = whole_input(node, input);
    box_narrow(&box, 0, box_span(output, input == at.sinks ? 1 : 0));
    if (input == at.spans) {
        box_narrow(&box, 1, box_span(output, 2));
    } else if (input == KEY || input == VALUE) {
        int64_t group = heads_per_key(node);
        box_narrow(&box, 1, (Span){output->begin[1] / group, ceil_div(output->end[1], group)});
    } else if (input != at.sinks) {
        box = box_across(box, output, DIMS(3));
    }
    return box;
}

static Dims attention_grain(const Node *node) {
    Dims grain = grain_keeping(node, DIMS(3));
    grain.at[1] = heads_per_key(node);
    return grain;
}

// Keys may lie either way round, since many queries pack them anyway.
static int attention_inner_axis(const Node *node, int operand) {
    AttentionOptions at = attention_options(&node->op);
    return operand == KEY || operand == at.spans || operand == at.sinks ? -1 : 3;
}

static OpWork attention_work(G_GNUC_UNUSED const Op *op, const View *inputs, const View *outputs) {
    const int64_t *q = inputs[QUERY].type.dims;
    double keys = (double)inputs[KEY].type.dims[2], scores = (double)(q[0] * q[1] * q[2]) * keys;
    return (OpWork){.multiply_adds = scores * (double)(q[3] + outputs->type.dims[3]), .terms = 2 * keys};
}

// ---- In pieces. Heads that share a key get an axis of their own, along which the key is broadcast, not copied.

// [batch, heads, ...] as [batch, heads / group, group, ...]. A single head stays single, and so broadcasts.
static Value *grouped(Builder *b, Value *x, int64_t group) {
    if (group == 1)
        return x;
    int64_t heads = dim_of(x, -3), inner = heads == 1 ? 1 : group;
    return build_reshape(b, x, DIMS(dim_of(x, -4), heads / inner, inner, dim_of(x, -2), dim_of(x, -1)));
}

static Value *ungrouped(Builder *b, Value *x) {
    if (rank_of(x) == 4)
        return x;
    return build_reshape(b, x, DIMS(dim_of(x, 0), dim_of(x, 1) * dim_of(x, 2), dim_of(x, 3), dim_of(x, 4)));
}

static Value *grouped_matmul(Builder *b, Value *x, Value *shared) {
    return build_matmul(b, x, rank_of(x) == 4 ? shared : build_unsqueeze(b, shared, 2));
}

Value *build_matmul_by_head(Builder *b, Value *x, Value *shared) {
    return ungrouped(b, grouped_matmul(b, grouped(b, x, MAX(dim_of(x, 1) / dim_of(shared, 1), 1)), shared));
}

static Value *scaled_by(Builder *b, Value *x, double factor) {
    return factor == 1 ? x : build_binary_number(b, OP_MUL, x, factor);
}

static Value *softmax_with_sinks(Builder *b, Value *scores, Value *sinks, int64_t group) {
    int last = rank_of(scores) - 1;
    if (!sinks)
        return build_softmax(b, scores, last, false);
    Dims column = dims_of(scores);
    column.at[last] = 1;
    sinks = build_broadcast(b, grouped(b, build_reshape(b, sinks, DIMS(1, count_of(sinks), 1, 1)), group), column);
    Value *extended = build_concat(b, (Value *[]){scores, sinks}, 2, last);
    return build_slice_axis(b, build_softmax(b, extended, last, false), last, 0, dim_of(scores, last));
}

Value *build_within_spans(Builder *b, Value *spans, int64_t keys) {
    spans = build_reshape(b, spans, DIMS(dim_of(spans, -3), 1, dim_of(spans, -2), 2));
    Value *key = build_iota(b, DT_I64, DIMS(keys), 0);
    return build_binary(b, OP_AND, build_binary(b, OP_LESS_EQUAL, build_slice_axis(b, spans, 3, 0, 1), key),
                        build_binary(b, OP_LESS, key, build_slice_axis(b, spans, 3, 1, 2)));
}

static Value *any_along(Builder *b, Value *flags, int axis) {
    return build_cast(b, build_reduce(b, OP_MAX, build_cast(b, flags, DT_I32), DIMS(axis)), DT_BOOL);
}

static Value *kept_where(Builder *b, Value *condition, Value *x, double otherwise) {
    return build_select(b, condition, x, build_number(b, x, otherwise));
}

// Fills `inputs`, and returns their op.
static Op attention_op(Builder *b, const Attention *a, AttendAttrs *attrs, Value **inputs) {
    *attrs = (AttendAttrs){a->scale, a->softcap, a->nan_to_zero, a->spans != NULL, a->sinks != NULL};
    int64_t batch = dim_of(a->query, 0), queries = dim_of(a->query, 2);
    int count = 0;
    inputs[count++] = a->query;
    inputs[count++] = a->key;
    inputs[count++] = a->value;
    if (a->mask)
        inputs[count++] = build_broadcast(b, a->mask, DIMS(batch, dim_of(a->query, 1), queries, dim_of(a->key, 2)));
    if (a->spans)
        inputs[count++] = build_broadcast(b, a->spans, DIMS(batch, queries, 2));
    if (a->sinks)
        inputs[count++] = a->sinks;
    return (Op){&attention_primitive, attrs, count, 1};
}

Value *build_attention(Builder *b, const Attention *a) {
    AttendAttrs attrs;
    Value *inputs[MOST_INPUTS], *y;
    Op op = attention_op(b, a, &attrs, inputs);
    build_op(b, &op, inputs, &y);
    return build_named(y, "Attention");
}

// A query that sees no key gets scores of zero, so that no NaN reaches the gradients. Values that no query sees become
// zeros, since a weight of zero would not hide a stale NaN.
AttentionStages build_attention_stages(Builder *b, const Attention *a) {
    int64_t group = MAX(dim_of(a->query, 1) / dim_of(a->key, 1), 1);
    Value *key = build_widened(b, a->key), *value = build_widened(b, a->value), *sees = NULL;
    Value *x = scaled_by(b, grouped_matmul(b, grouped(b, a->query, group), build_move_axis(b, key, 2, 3)), a->scale);
    AttentionStages stages = {.scaled = ungrouped(b, x)};
    if (a->softcap > 0)
        x = scaled_by(b, build_unary(b, OP_TANH, scaled_by(b, x, 1 / a->softcap)), a->softcap);
    stages.capped = ungrouped(b, x);
    x = a->mask ? build_add(b, x, grouped(b, a->mask, group)) : x;
    Value *within = a->spans && count_of(x) > 0 ? build_within_spans(b, a->spans, dim_of(key, 2)) : NULL;
    x = within ? kept_where(b, grouped(b, within, group), x, -INFINITY) : x;
    stages.masked = ungrouped(b, x);
    if (within) {
        sees = grouped(b, any_along(b, within, 3), group);
        x = kept_where(b, sees, x, 0);
        value = kept_where(b, build_move_axis(b, any_along(b, within, 2), 3, 2), value, 0);
    }
    x = softmax_with_sinks(b, x, a->sinks, group);
    x = a->nan_to_zero ? build_select(b, build_unary(b, OP_IS_NAN, x), build_number(b, x, 0), x) : x;
    stages.weights = ungrouped(b, sees ? kept_where(b, sees, x, 0) : x);
    x = grouped_matmul(b, x, value);
    stages.output = ungrouped(b, sees ? kept_where(b, sees, x, 0) : x);
    return stages;
}

static Value *before_broadcast(const Node *node, int input) {
    Value *x = input < 0 ? NULL : node->inputs[input];
    return x && made_by(x, &broadcast_primitive) ? x->node->inputs[0] : x;
}

static Value *attention_decompose(Builder *b, const Node *node) {
    const AttendAttrs *attrs = node->op.attrs;
    AttentionOptions at = attention_options(&node->op);
    Value *spans = before_broadcast(node, at.spans);
    Attention a = {.query = node->inputs[QUERY],
                   .key = node->inputs[KEY],
                   .value = node->inputs[VALUE],
                   .mask = before_broadcast(node, at.mask),
                   .spans = spans && dim_of(spans, 2) != 2 ? node->inputs[at.spans] : spans,
                   .sinks = at.sinks < 0 ? NULL : node->inputs[at.sinks],
                   .scale = attrs->scale,
                   .softcap = attrs->softcap,
                   .nan_to_zero = attrs->nan_to_zero};
    return build_attention_stages(b, &a).output;
}

const Primitive attention_primitive = {
    .name = "attention",
    .attrs_size = sizeof(AttendAttrs),
    .fields = (const Field[]){FIELD(AttendAttrs, scale, FLOAT),
                              FIELD(AttendAttrs, softcap, FLOAT),
                              FIELD(AttendAttrs, nan_to_zero, BOOL),
                              FIELD(AttendAttrs, spans, BOOL),
                              FIELD(AttendAttrs, sinks, BOOL),
                              {0}},
    .min_inputs = VALUE + 1,
    .max_inputs = MOST_INPUTS,
    .infer = attention_infer,
    .evaluate = attention_evaluate,
    .gradients = gradients_by_decomposition,
    .reads = attention_reads,
    .grain = attention_grain,
    .order = ORDER_ROW_MAJOR,
    .inner_axis = attention_inner_axis,
    .decompose = attention_decompose,
    .work = attention_work,
};
