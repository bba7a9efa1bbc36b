// Resampling by tables. The tables are constants, so the region maps and the gradient read them at compile time.
// With weights, u8 data is summed as numbers, and then rounded and saturated.
#include "ir/constant.h"
#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/walk.h"

#include <math.h>

// The operand that holds table `table`'s indices. Its weights come next.
static int indices_operand(const ResampleAttrs *resample, int table) {
    return 1 + table * (resample->weighted ? 2 : 1);
}

static int table_of_operand(const ResampleAttrs *resample, int input) {
    return (input - 1) / (resample->weighted ? 2 : 1);
}

static DType weight_dtype(DType data) {
    return data == DT_F64 ? DT_F64 : DT_F32;
}

static bool expect_table(const ResampleAttrs *resample, const Type *x, const Type *indices, GError **error) {
    if (!expect_rank(indices, 2, 2, "a table of indices", error))
        return false;
    Dims dims = DIMS(indices->dims[0], resample->weighted ? indices->dims[1] : 1);
    return expect_type(indices, DT_I32, dims, "a table of indices", error) &&
           (!resample->weighted || expect_type(indices + 1, weight_dtype(x->dtype), dims, "a table of weights", error));
}

static bool resample_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const ResampleAttrs *resample = op->attrs;
    const Type *x = &inputs[0];
    int count = resample->axes.count;
    if (!expect_axes(resample->axes, x->rank, error) ||
        !expect_list(resample->origin, count, 0, MAX_ELEMENTS, "the origin", error) ||
        (resample->weighted && x->dtype != DT_U8 && !expect_kind(x, KIND_FLOAT, "the input", error)))
        return false;
    if (op->input_count != indices_operand(resample, count))
        return fail(error, "resampling %d axes takes %d operands, not %d", count, indices_operand(resample, count),
                    op->input_count);
    outputs[0] = *x;
    for (int table = 0; table < count; table++) {
        const Type *indices = &inputs[indices_operand(resample, table)];
        if (!expect_table(resample, x, indices, error))
            return false;
        outputs[0].dims[resample->axes.at[table]] = indices->dims[0];
    }
    return true;
}

// ---- evaluation

typedef struct {
    const ResampleAttrs *resample;
    const View *inputs;
    Dims x_steps;
    Dims taps; // of each table
} Sampler;

// Where one choice of a tap from each table lands in x, and its weight. False if that is outside x.
static bool locate(const Sampler *s, const int64_t *position, const int64_t *tap, int64_t *offset, double *weight) {
    const ResampleAttrs *resample = s->resample;
    *offset = 0;
    *weight = 1;
    for (int table = 0; table < resample->axes.count; table++) {
        const View *indices = &s->inputs[indices_operand(resample, table)];
        int64_t axis = resample->axes.at[table], entry[MAX_RANK] = {position[table], tap[table]};
        int64_t index = view_load(indices, entry).i - resample->origin.at[table];
        if (index < 0 || index >= s->inputs[0].type.dims[axis])
            return false;
        *offset += index * s->x_steps.at[axis];
        if (resample->weighted)
            *weight *= view_load(indices + 1, entry).f;
    }
    return true;
}

// These two compute `count` outputs that share a position in the tables. x starts at index 0 of the resampled axes.
static void sample_weighted(const Sampler *s, const int64_t *position, Row x, Row y, int64_t count) {
    Scalar sums[CHUNK], weight;
    memset(sums, 0, count * sizeof(Scalar));
    int64_t offset;
    FOR_EACH_INDEX (tap, s->taps.at, s->taps.count)
        if (locate(s, position, tap, &offset, &weight.f))
            row_add_scaled((Row){x.dtype, x.data + offset, x.step}, count, weight, sums);
    row_store(y, count, sums);
}

static void sample_bytes(const Sampler *s, const int64_t *position, Row x, Row y, int64_t count) {
    double sums[CHUNK] = {0}, weight;
    int64_t offset;
    FOR_EACH_INDEX (tap, s->taps.at, s->taps.count)
        if (locate(s, position, tap, &offset, &weight))
            for (int64_t i = 0; i < count; i++)
                sums[i] += weight * (uint8_t)x.data[offset + i * x.step];
    for (int64_t i = 0; i < count; i++)
        y.data[i * y.step] = (char)(uint8_t)fmin(fmax(nearbyint(sums[i]), 0), UINT8_MAX);
}

static void sample_copied(const Sampler *s, const int64_t *position, Row x, Row y, int64_t count) {
    int64_t offset;
    double weight;
    if (locate(s, position, (int64_t[MAX_RANK]){0}, &offset, &weight))
        row_copy(y, (Row){x.dtype, x.data + offset, x.step}, count);
    else
        row_clear(y, count);
}

static bool resample_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const ResampleAttrs *resample = op->attrs;
    const View *x = &inputs[0], *y = &outputs[0];
    if (type_count(&x->type) == 0) {
        view_fill(y, NULL);
        return true;
    }
    Sampler s = {resample, inputs, view_steps(x), resample->axes};
    Dims y_steps = view_steps(y), sizes = resample->axes, position_steps = resample->axes;
    Walk others = {0};
    for (int axis = 0, table = 0; axis < y->type.rank; axis++) {
        if (table == resample->axes.count || resample->axes.at[table] != axis) {
            walk_add(&others, (Axis){y->type.dims[axis], {s.x_steps.at[axis], y_steps.at[axis]}});
            continue;
        }
        s.taps.at[table] = inputs[indices_operand(resample, table)].type.dims[1];
        sizes.at[table] = y->type.dims[axis];
        position_steps.at[table++] = y_steps.at[axis];
    }
    Axis row = walk_take_row(&others);
    void (*sample)(const Sampler *, const int64_t *, Row, Row, int64_t) = sample_copied;
    if (resample->weighted)
        sample = x->type.dtype == DT_U8 ? sample_bytes : sample_weighted;
    for (Cursor at = walk_start(&others); at.more; walk_next(&others, &at)) {
        for (int64_t first = 0; first < row.count; first += CHUNK) {
            Row from = row_from((Row){x->type.dtype, x->data + at.offset[0], row.step[0]}, first);
            char *start = y->data + at.offset[1] + first * row.step[1];
            FOR_EACH_INDEX (position, sizes.at, sizes.count) {
                Row to = {y->type.dtype, start + steps_offset(&position_steps, position, sizes.count), row.step[1]};
                sample(&s, position, from, to, MIN(row.count - first, CHUNK));
            }
        }
    }
    return true;
}

// ---- regions

// The entries of some rows of a table that point within some positions of x, as the span of their rows and the span
// of their positions.
typedef struct {
    Span rows, positions;
} Entries;

static Span span_with(Span span, int64_t member) {
    if (span.end <= span.begin)
        return (Span){member, member + 1};
    return (Span){MIN(span.begin, member), MAX(span.end, member + 1)};
}

static Entries entries_within(const Node *node, int table, Entries bounds) {
    const ResampleAttrs *resample = node->op.attrs;
    const Value *value = node->inputs[indices_operand(resample, table)];
    g_autoptr(Tensor) indices = value->is_constant ? constant_tensor(value, NULL) : NULL;
    if (!indices)
        return bounds;
    Entries found = {0};
    int64_t taps = dim_of(value, 1);
    for (int64_t row = bounds.rows.begin; row < bounds.rows.end; row++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t position = ((const int32_t *)indices->data)[row * taps + tap] - resample->origin.at[table];
            if (position >= bounds.positions.begin && position < bounds.positions.end)
                found = (Entries){span_with(found.rows, row), span_with(found.positions, position)};
        }
    }
    return found;
}

static Box resample_reads(const Node *node, int input, const Box *output) {
    const ResampleAttrs *resample = node->op.attrs;
    Box box = whole_input(node, input);
    if (input > 0) {
        box_narrow(&box, 0, box_span(output, (int)resample->axes.at[table_of_operand(resample, input)]));
        return box;
    }
    box = box_across(box, output, resample->axes);
    for (int table = 0; table < resample->axes.count; table++) {
        int axis = (int)resample->axes.at[table];
        box_narrow(&box, axis,
                   entries_within(node, table, (Entries){box_span(output, axis), box_span(&box, axis)}).positions);
    }
    return box;
}

static Box resample_affects(const Node *node, int input, const Box *region) {
    const ResampleAttrs *resample = node->op.attrs;
    Box box = whole_output(node);
    if (input > 0) {
        box_narrow(&box, (int)resample->axes.at[table_of_operand(resample, input)], box_span(region, 0));
        return box;
    }
    box = box_across(box, region, resample->axes);
    for (int table = 0; table < resample->axes.count; table++) {
        int axis = (int)resample->axes.at[table];
        box_narrow(&box, axis,
                   entries_within(node, table, (Entries){box_span(&box, axis), box_span(region, axis)}).rows);
    }
    return box;
}

static void resample_localize(const Node *node, const Box *output, void *attrs) {
    ResampleAttrs *resample = attrs;
    Box read = resample_reads(node, 0, output);
    for (int table = 0; table < resample->axes.count; table++)
        resample->origin.at[table] += read.begin[resample->axes.at[table]];
}

// ---- the gradient

// The position of x that an entry of a table adds to its row, or -1 if it adds nothing.
static int64_t contributor(const Tensor *indices, const Tensor *weights, int64_t entry, int64_t origin, int64_t size) {
    int64_t position = tensor_int(indices, entry) - origin;
    return position >= 0 && position < size && (!weights || tensor_double(weights, entry) != 0) ? position : -1;
}

// A table with a row for each position of x, which lists the outputs that read it.
static ResampleTable transposed_table(Builder *b, const Node *node, int table) {
    const ResampleAttrs *resample = node->op.attrs;
    Value *const *operands = &node->inputs[indices_operand(resample, table)];
    const Tensor *indices = build_contents(b, operands[0]);
    const Tensor *weights = resample->weighted ? build_contents(b, operands[1]) : NULL;
    int axis = (int)resample->axes.at[table];
    int64_t size = dim_of(node->inputs[0], axis), origin = resample->origin.at[table], entries = count_of(operands[0]);
    build_require(b, dim_of(operands[0], 0) <= INT32_MAX, "axis %d is too long for its gradient's table", axis);

    int64_t *readers = build_alloc(b, size, sizeof(int64_t)), taps = 1;
    for (int64_t entry = 0; entry < entries; entry++) {
        int64_t position = contributor(indices, weights, entry, origin, size);
        if (position >= 0 && ++readers[position] > taps)
            taps = readers[position];
    }
    int32_t *rows = build_tensor(b, DT_I32, DIMS(size, taps))->data;
    double *shares = build_alloc(b, size * taps, sizeof(double));
    for (int64_t slot = 0; slot < size * taps; slot++)
        rows[slot] = -1;
    for (int64_t entry = entries - 1; entry >= 0; entry--) {
        int64_t position = contributor(indices, weights, entry, origin, size);
        if (position < 0)
            continue;
        int64_t slot = position * taps + --readers[position];
        rows[slot] = (int32_t)(entry / dim_of(operands[0], 1));
        shares[slot] = weights ? tensor_double(weights, entry) : 1;
    }
    return (ResampleTable){axis, size, taps, rows, weights || taps > 1 ? shares : NULL};
}

static Value *resample_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    build_require(b, input == 0, "resampling has no gradient for its weights");
    int count = ((const ResampleAttrs *)node->op.attrs)->axes.count;
    ResampleTable tables[MAX_RANK];
    for (int table = 0; table < count; table++)
        tables[table] = transposed_table(b, node, table);
    return build_resample(b, output_grads[0], tables, count);
}

static OpWork resample_work(const Op *op, const View *inputs, G_GNUC_UNUSED const View *outputs) {
    OpWork work = {.terms = 1};
    for (int i = 1; i < op->input_count; i += 1 + ((const ResampleAttrs *)op->attrs)->weighted)
        work.terms *= (double)inputs[i].type.dims[1];
    return work;
}

const Primitive resample_primitive = {
    .name = "resample",
    .attrs_size = sizeof(ResampleAttrs),
    .fields = (const Field[]){FIELD(ResampleAttrs, axes, DIMS),
                              FIELD(ResampleAttrs, origin, DIMS),
                              FIELD(ResampleAttrs, weighted, BOOL),
                              {0}},
    .min_inputs = 1,
    .max_inputs = 1 + 2 * MAX_RANK,
    .infer = resample_infer,
    .evaluate = resample_evaluate,
    .gradient = resample_gradient,
    .reads = resample_reads,
    .affects = resample_affects,
    .localize = resample_localize,
    .work = resample_work,
};

// ---- building

static bool changes_nothing(const ResampleTable *table, const Value *x) {
    if (table->size != dim_of(x, table->axis))
        return false;
    for (int64_t row = 0; row < table->size; row++) {
        double own_weight = 0;
        for (int64_t entry = row * table->taps; entry < (row + 1) * table->taps; entry++) {
            double weight = table->weights ? table->weights[entry] : 1;
            if (table->indices[entry] == row)
                own_weight += weight;
            else if (weight != 0)
                return false;
        }
        if (own_weight != 1)
            return false;
    }
    return true;
}

static Value *build_table_indices(Builder *b, const ResampleTable *table) {
    Tensor *indices = build_tensor(b, DT_I32, DIMS(table->size, table->taps));
    for (int64_t entry = 0; entry < table->size * table->taps; entry++)
        ((int32_t *)indices->data)[entry] = table->indices[entry];
    return build_constant(b, indices);
}

static Value *build_table_weights(Builder *b, const ResampleTable *table, DType dtype) {
    Tensor *weights = build_tensor(b, dtype, DIMS(table->size, table->taps));
    for (int64_t entry = 0; entry < table->size * table->taps; entry++)
        tensor_set_double(weights, entry, table->weights ? table->weights[entry] : 1);
    return build_constant(b, weights);
}

Value *build_resample(Builder *b, Value *x, const ResampleTable *tables, int count) {
    build_require(b, count <= rank_of(x), "there are %d tables to resample %s", count, type_text(&x->type).text);
    if (count == 0)
        return x;
    const ResampleTable *kept[MAX_RANK];
    ResampleAttrs resample = {0};
    for (int i = 0; i < count; i++) {
        // A resizing that changes nothing still keeps its last table, so that dumps show it.
        if (changes_nothing(&tables[i], x) && (i < count - 1 || resample.axes.count > 0))
            continue;
        kept[resample.axes.count] = &tables[i];
        resample.axes.at[resample.axes.count++] = tables[i].axis;
        resample.weighted |= tables[i].weights != NULL;
    }
    resample.origin = dims_filled(resample.axes.count, 0);
    Value *operands[1 + 2 * MAX_RANK] = {x};
    for (int table = 0; table < resample.axes.count; table++) {
        int first = indices_operand(&resample, table);
        operands[first] = build_table_indices(b, kept[table]);
        if (resample.weighted)
            operands[first + 1] = build_table_weights(b, kept[table], weight_dtype(dtype_of(x)));
    }
    return build_one(b, &resample_primitive, &resample, indices_operand(&resample, resample.axes.count), operands);
}
