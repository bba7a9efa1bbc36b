// What each op does with padded tensors. A rule makes the operands fit for the op's ordinary import, and says which
// axes of the result are padded. It fails where the padding could reach a real entry.
#include "frontend/import/padding/padding.h"
#include "frontend/ops/attention.h"
#include "frontend/ops/common.h"

#include <string.h>

#define require_known(c, condition) onnx_require(c, condition, "it has no rule for this use of the state's length")

static AxisSet axes_of(const OnnxCall *c, int input) {
    return padding_of(c, input)->axes;
}

static bool has_axis(AxisSet axes, int axis) {
    return axis >= 0 && axes >> axis & 1;
}

static AxisSet axes_before(AxisSet axes, int axis) {
    return axes & ((1U << axis) - 1);
}

static void give_axes(OnnxCall *c, AxisSet axes) {
    set_output_padding(c, 0, (Padding){.axes = axes});
}

// An operand's padded axes, aligned with the last axes of the result.
static AxisSet aligned_axes(const OnnxCall *c, int input) {
    return c->in[input] ? axes_of(c, input) << (rank_of(c->out[0]) - rank_of(c->in[input])) : 0;
}

// Along each of the result's padded axes, an operand must be padded or be repeated.
static void require_broadcasts(OnnxCall *c, int input, AxisSet axes) {
    int rank = rank_of(c->out[0]);
    for (int axis = 0; c->in[input] && axis < rank; axis++)
        require_known(c, !has_axis(axes & ~aligned_axes(c, input), axis) || dim_of(c->in[input], axis - rank) == 1);
}

static Value *filled_padding(OnnxCall *c, Value *x, int axis, bool lowest) {
    return BUILD(c->b, &fill_padding_primitive, (&(FillPaddingAttrs){axis, lowest}), x,
                 real_length(c, dim_of(x, axis)));
}

// ---- Ops that keep each entry to itself.

static void elementwise(OnnxCall *c) {
    apply_op(c);
    AxisSet axes = 0;
    for (int i = 0; i < c->input_count; i++)
        axes |= aligned_axes(c, i);
    for (int i = 0; i < c->input_count; i++)
        require_broadcasts(c, i, axes);
    give_axes(c, axes);
}

static void like_first(OnnxCall *c) {
    apply_op(c);
    require_known(c, !output_wanted(c, 1));
    for (int axis = 0; axis < rank_of(c->in[0]); axis++)
        require_known(c, !has_axis(axes_of(c, 0), axis) || dim_of(c->out[0], axis) == dim_of(c->in[0], axis));
    if (c->out[0] == c->in[0])
        set_output_value(c, 0, input_onnx_value(c, 0));
    else
        give_axes(c, axes_of(c, 0));
}

// Operands are handed on whole, with all that is known of them.
static void handing_on(OnnxCall *c) {
    if (c->state->node->has_subgraph)
        input_int(c, 0, 0); // a branch that is chosen at run time would give bare values
    apply_op(c);
}

static void transpose(OnnxCall *c) {
    apply_op(c);
    int rank = rank_of(c->in[0]);
    IntList permutation = attr_ints(c, "perm");
    AxisSet axes = 0;
    for (int axis = 0; axis < rank; axis++) {
        int from = permutation.count ? checked_axis(c->b, permutation.at[axis], rank) : rank - 1 - axis;
        axes |= (AxisSet)has_axis(axes_of(c, 0), from) << axis;
    }
    give_axes(c, axes);
}

// A padded axis must come through a reshape as it is: neither merged nor split.
static AxisSet reshaped_axes(OnnxCall *c) {
    Dims from = dims_of(c->in[0]), to = dims_of(c->out[0]);
    AxisSet axes = 0;
    for (int axis = 0, at = 0; axis < from.count; axis++) {
        if (!has_axis(axes_of(c, 0), axis))
            continue;
        int64_t before = dims_product(dims_range(from, 0, axis));
        while (at < to.count && (to.at[at] != from.at[axis] || dims_product(dims_range(to, 0, at)) != before))
            at++;
        require_known(c, at < to.count && from.at[axis] > 1 && before > 0);
        axes |= 1U << at;
    }
    return axes;
}

// PyTorch exports `mask[rows, columns]` as a Gather from the flattened mask, and flattens the result too. False, with
// nothing done, unless the result is all the rows of a tensor that is padded along them.
static bool give_flattened(OnnxCall *c) {
    Dims from = dims_of(c->in[0]);
    int axis = g_bit_nth_lsf(axes_of(c, 0), -1);
    if (axis < 0 || axes_of(c, 0) != 1U << axis || from.at[axis] < 2 || dims_product(dims_range(from, 0, axis)) < 2 ||
        dims_product(dims_range(from, axis + 1, from.count)) != 1 || dim_of(c->out[0], 0) != count_of(c->in[0]))
        return false;
    set_output_padding(c, 0, (Padding){.axes = 1, .unflattened = input_onnx_value(c, 0)});
    return true;
}

static void regroup(OnnxCall *c) {
    require_known(c, strcmp(c->op->name, "Squeeze") != 0 || c->in[1] || attr_given(c, "axes"));
    apply_op(c);
    if (!give_flattened(c))
        give_axes(c, reshaped_axes(c));
}

static void reshape(OnnxCall *c) {
    AxisSet growing = take_longest(c, 1);
    IntList shape = input_ints(c, 1);
    const OnnxValue *unflattened = padding_of(c, 0)->unflattened;
    if (unflattened) {
        for (int i = 0; i < shape.count; i++)
            require_known(c, shape.at[i] != 0);
        c->state->inputs[0] = unflattened;
        c->in[0] = unflattened->items[0];
    }
    apply_op(c);
    if (shape.count == 1 && shape.at[0] == -1 && give_flattened(c))
        return;
    AxisSet axes = reshaped_axes(c);
    require_known(c, shape.count == rank_of(c->out[0]));
    for (int axis = 0; axis < shape.count; axis++)
        require_known(c, shape.at[axis] < 0 ||
                             has_axis(axes, axis) == has_axis(shape.at[axis] ? growing : axes_of(c, 0), axis));
    give_axes(c, axes);
}

static void expand(OnnxCall *c) {
    AxisSet growing = take_longest(c, 1);
    apply_op(c);
    IntList shape = input_ints(c, 1);
    int added = rank_of(c->out[0]) - (int)shape.count;
    AxisSet axes = growing << added | aligned_axes(c, 0);
    require_broadcasts(c, 0, axes);
    for (int i = 0; i < shape.count; i++)
        require_known(c, !has_axis(axes, added + i) || has_axis(growing, i) || shape.at[i] == 1);
    give_axes(c, axes);
}

// ---- Ops that measure a tensor, or make one to measure.

static void shape(OnnxCall *c) {
    Value *x = c->in[0], *ends[2];
    Dims shortest = dims_of(x);
    for (int axis = 0; axis < shortest.count; axis++)
        shortest.at[axis] -= has_axis(axes_of(c, 0), axis) ? c->state->importer->env->most_slack : 0;
    for (int end = 0; end < 2; end++) {
        c->in[0] = end ? x : build_zeros(c->b, DT_BOOL, shortest);
        apply_op(c);
        ends[end] = c->out[0];
    }
    set_length_output(c, ends[1], ends[0]);
}

static void constant_of_shape(OnnxCall *c) {
    AxisSet growing = take_longest(c, 0);
    apply_op(c);
    give_axes(c, growing);
}

static void range(OnnxCall *c) {
    bool start_grows = take_longest(c, 0), limit_grows = take_longest(c, 1);
    require_known(c, limit_grows && input_int(c, 2, 0) == 1);
    apply_op(c);
    int64_t most_slack = c->state->importer->env->most_slack;
    if (start_grows) {
        set_length_output(c, c->out[0], plus(c->b, c->out[0], (double)-most_slack));
        return;
    }
    require_known(c, count_of(c->out[0]) >= most_slack);
    give_axes(c, 1);
}

// ---- Ops that pick entries.

// A bound of a slice: where it lies with no slack, and whether it comes back with the slack.
typedef struct {
    int64_t at;
    bool moves;
} Bound;

// Clamping never rises faster than its operands. So a bound that rises by nothing, or by the whole range, is straight.
static Bound slice_bound(OnnxCall *c, int input, int entry, int axis) {
    int64_t most_slack = c->state->importer->env->most_slack, given[2], at[2];
    for (int end = 0; end < 2; end++) {
        IntList list = c->opset < 10 ? attr_ints(c, input == 1 ? "starts" : "ends") : ints_at_end(c, input, end);
        int64_t size = dim_of(c->in[0], axis) - (!end && has_axis(axes_of(c, 0), axis) ? most_slack : 0);
        require_known(c, entry < list.count);
        given[end] = list.at[entry];
        at[end] = CLAMP(given[end] < 0 ? given[end] + size : given[end], 0, size);
    }
    require_known(c, given[0] == given[1] || (given[0] >= 0 && given[1] >= 0 && given[1] - given[0] == most_slack));
    require_known(c, at[1] == at[0] || at[1] - at[0] == most_slack);
    return (Bound){at[1], at[1] != at[0]};
}

static void slice(OnnxCall *c) {
    Builder *b = c->b;
    for (int input = 1; input <= 2 && c->opset >= 10; input++)
        ints_at_end(c, input, true);
    apply_op(c);
    Value *x = c->in[0];
    IntList listed = attr_or_input_ints(c, "axes", 3, 10), steps = input_ints(c, 4);
    AxisSet axes = axes_of(c, 0);
    for (int i = 0; i < attr_or_input_ints(c, "starts", 1, 10).count; i++) {
        int axis = checked_axis(b, listed.count ? listed.at[i] : i, rank_of(x));
        Bound begin = slice_bound(c, 1, i, axis), end = slice_bound(c, 2, i, axis);
        int64_t count = end.at - begin.at, most_slack = c->state->importer->env->most_slack;
        require_known(c, (!steps.count || steps.at[i] == 1) && count >= (end.moves && !begin.moves ? most_slack : 0) &&
                             (end.moves || !begin.moves));
        x = begin.moves
                ? build_take(b, x, build_add(b, build_iota(b, DT_I64, DIMS(count), 0), real_length(c, begin.at)), axis)
                : build_slice_axis(b, x, axis, begin.at, end.at);
        axes = (axes & ~(1U << axis)) | (AxisSet)(end.moves && !begin.moves) << axis;
    }
    c->out[0] = x;
    give_axes(c, axes);
}

// Whether each real index is known to name a real entry, counted from the start. Its own place bounds the slack.
static bool are_surely_real(OnnxCall *c, Value *indices, int64_t size) {
    if (!indices->is_constant)
        return false;
    Tensor *known = build_contents(c->b, indices);
    AxisSet axes = axes_of(c, 1);
    int64_t next = 0;
    FOR_EACH_INDEX (at, indices->type.dims, rank_of(indices)) {
        int64_t slack = c->state->importer->env->most_slack, index = tensor_int(known, next++);
        for (int axis = 0; axis < rank_of(indices); axis++)
            slack = has_axis(axes, axis) ? MIN(slack, dim_of(indices, axis) - 1 - at[axis]) : slack;
        if (index < 0 || index >= size - slack)
            return false;
    }
    return true;
}

// Checks indices against a real length, from which negative ones count too. Those in the padding become 0.
static Value *checked_against(OnnxCall *c, Value *indices, Value *length) {
    for (int axis = 0; axis < rank_of(indices); axis++)
        if (has_axis(axes_of(c, 1), axis))
            indices = filled_padding(c, indices, axis, false);
    return build_binary(c->b, OP_CHECK_INDEX, build_cast(c->b, indices, DT_I64), length);
}

static Value *indices_of_real(OnnxCall *c, Value *indices, int64_t size) {
    return are_surely_real(c, indices, size) ? indices : checked_against(c, indices, real_length(c, size));
}

static Value *indices_of_flattened(OnnxCall *c, const OnnxValue *rows) {
    Builder *b = c->b;
    int64_t size = dim_of(rows->items[0], g_bit_nth_lsf(rows->padding->axes, -1)),
            count = count_of(rows->items[0]) / size;
    Value *length = real_length(c, size), *indices = checked_against(c, c->in[1], times(b, length, (double)count));
    return build_add(b, indices, build_mul(b, build_binary(b, OP_DIV, indices, length), c->state->importer->slack));
}

// An index in the padding might be out of range.
static void clear_padded_indices(OnnxCall *c) {
    for (int axis = 0; !c->in[1]->is_constant && axis < rank_of(c->in[1]); axis++)
        if (has_axis(axes_of(c, 1), axis))
            c->in[1] = filled_padding(c, c->in[1], axis, false);
}

static void gather(OnnxCall *c) {
    int axis = attr_axis(c, "axis", 0, rank_of(c->in[0]));
    AxisSet table = axes_of(c, 0);
    const OnnxValue *rows = padding_of(c, 0)->unflattened;
    require_known(c, !rows || axis == 0);
    if (has_axis(table, axis))
        c->in[1] = rows ? indices_of_flattened(c, rows) : indices_of_real(c, c->in[1], dim_of(c->in[0], axis));
    else
        clear_padded_indices(c);
    apply_op(c);
    give_axes(c, axes_before(table, axis) | axes_of(c, 1) << axis | table >> (axis + 1) << (axis + rank_of(c->in[1])));
}

static void gather_nd(OnnxCall *c) {
    int last = rank_of(c->in[1]) - 1;
    int64_t depth = dim_of(c->in[1], -1);
    require_known(c, attr_int(c, "batch_dims", 0) == 0 && last >= 0 && !has_axis(axes_of(c, 1), last) && depth > 0 &&
                         depth <= rank_of(c->in[0]));
    clear_padded_indices(c);
    Value *columns[MAX_RANK];
    for (int axis = 0; axis < depth; axis++) {
        columns[axis] = build_slice_axis(c->b, c->in[1], last, axis, axis + 1);
        if (has_axis(axes_of(c, 0), axis))
            columns[axis] = indices_of_real(c, columns[axis], dim_of(c->in[0], axis));
    }
    c->in[1] = build_concat(c->b, columns, (int)depth, last);
    apply_op(c);
    give_axes(c, axes_of(c, 1) | axes_of(c, 0) >> depth << last);
}

// PyTorch exports `mask[..., :n] = x` as a scatter, whose indices name every element in turn.
static void scatter_nd(OnnxCall *c) {
    apply_op(c);
    Value *x = c->in[0];
    AxisSet axes = axes_of(c, 0);
    require_known(c, axes_of(c, 1) == axes && axes_of(c, 2) == axes && type_equal(&x->type, &c->in[2]->type) &&
                         dim_of(c->in[1], -1) == rank_of(x) && !strcmp(attr_text(c, "reduction", "none"), "none"));
    const int64_t *given = input_ints(c, 1).at;
    FOR_EACH_INDEX (index, x->type.dims, rank_of(x)) {
        require_known(c, memcmp(given, index, rank_of(x) * sizeof *given) == 0);
        given += rank_of(x);
    }
    c->out[0] = c->in[2];
    give_axes(c, axes);
}

// ---- Appending

// Writes `fresh` after the real entries of an input. A state with just that much room is written where it lies.
static void append(OnnxCall *c, int input, Value *fresh, int axis, int output) {
    Builder *b = c->b;
    Value *past = c->in[input], *longer = build_concat(b, (Value *[]){past, fresh}, 2, axis);
    Padding padding = *padding_of(c, input);
    if (padding.storage && !type_same_shape(&padding.storage->type, &longer->type))
        padding.storage = NULL;
    Value *table = padding.storage ? padding.storage : longer;
    Dims dims = dims_of(table);
    int64_t outer = dims_product(dims_range(dims, 0, axis)),
            inner = dims_product(dims_range(dims, axis + 1, dims.count));
    int64_t count = dim_of(fresh, axis);
    Value *positions = build_add(b, build_iota(b, DT_I64, DIMS(count), 0), real_length(c, dim_of(past, axis)));
    Value *rows = BUILD(b, &scatter_primitive, &(ScatterAttrs){OP_COPY},
                        build_reshape(b, table, DIMS(outer, dims.at[axis], inner)),
                        build_broadcast(b, positions, DIMS(outer, count)),
                        build_reshape(b, build_cast(b, fresh, dtype_of(table)), DIMS(outer, count, inner)));
    table = build_reshape(b, build_named(rows, "Append"), dims);
    padding.storage = padding.storage ? table : NULL;
    c->out[output] = build_cast(b, table, dtype_of(past));
    set_output_padding(c, output, padding);
}

static void concat(OnnxCall *c) {
    apply_op(c);
    int axis = attr_axis(c, "axis", 1, rank_of(c->in[0])), last = c->input_count - 1;
    for (int i = 0; i <= last; i++)
        if (has_axis(axes_of(c, i), axis) && dim_of(c->in[i], axis) == dim_of(c->out[0], axis)) { // the rest are empty
            set_output_value(c, 0, input_onnx_value(c, i));
            return;
        }
    bool appends = last > 0 && has_axis(axes_of(c, 0), axis);
    AxisSet axes = axes_of(c, appends ? 0 : last);
    for (int i = appends; i < last + appends; i++)
        require_known(c, axes_of(c, i) == (axes & ~(1U << axis)));
    if (appends)
        append(c, 0, build_concat(c->b, c->in + 1, last, axis), axis, 0);
    else
        give_axes(c, axes);
}

// ---- Ops that mix entries.

static void softmax(OnnxCall *c) {
    int rank = rank_of(c->in[0]), axis = attr_axis(c, "axis", c->opset < 13 ? 1 : -1, rank);
    require_known(c, c->opset >= 13 || axis == rank - 1);
    if (has_axis(axes_of(c, 0), axis))
        c->in[0] = filled_padding(c, c->in[0], axis, true);
    apply_op(c);
    give_axes(c, axes_of(c, 0));
}

static void matmul(OnnxCall *c) {
    int left = rank_of(c->in[0]) - 2, right = rank_of(c->in[1]) - 2;
    require_known(c, left >= 0 && right >= 0 && !axes_before(axes_of(c, 0), left) &&
                         !axes_before(axes_of(c, 1), right) &&
                         has_axis(axes_of(c, 0), left + 1) == has_axis(axes_of(c, 1), right));
    if (has_axis(axes_of(c, 1), right)) {
        c->in[0] = filled_padding(c, c->in[0], left + 1, false);
        c->in[1] = filled_padding(c, c->in[1], right, false);
    }
    apply_op(c);
    AxisSet matrix = (AxisSet)has_axis(axes_of(c, 0), left) | (AxisSet)has_axis(axes_of(c, 1), right + 1) << 1;
    give_axes(c, matrix << MAX(left, right));
}

static void reduce_sum(OnnxCall *c) {
    int rank = rank_of(c->in[0]), place = 0;
    IntList listed = attr_or_input_ints(c, "axes", 1, 13);
    require_known(c, listed.count || !attr_int(c, "noop_with_empty_axes", 0));
    Dims summed = listed.count ? distinct_axes(c->b, listed, rank) : dims_iota(rank);
    AxisSet axes = 0;
    for (int axis = 0; axis < rank; axis++) {
        bool padded = has_axis(axes_of(c, 0), axis), is_summed = dims_contain(summed, axis);
        if (padded && is_summed)
            c->in[0] = filled_padding(c, c->in[0], axis, false);
        axes |= (AxisSet)(padded && !is_summed) << place;
        place += !is_summed || attr_int(c, "keepdims", 1);
    }
    apply_op(c);
    give_axes(c, axes);
}

static void cumulative_sum(OnnxCall *c) {
    require_known(c, !attr_int(c, "reverse", 0));
    like_first(c);
}

static void require_mask_fits(OnnxCall *c, int input) {
    require_known(c, !c->in[input] || axes_of(c, input) << 1 == 1U << rank_of(c->in[input]));
}

// The real keys are given as nonpad_kv_seqlen. That puts the queries at their end, as past keys do.
static void attention(OnnxCall *c) {
    enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, VALID_KEYS };
    Builder *b = c->b;
    bool has_past = c->in[PAST_KEY] && c->in[PAST_VALUE];
    bool is_placed =
        attr_int(c, "is_causal", 0) || attr_given(c, "left_window_size") || attr_given(c, "right_window_size");
    require_known(c, !c->in[VALID_KEYS] && !output_wanted(c, 3));
    require_known(c, has_past ? dim_of(c->in[KEY], -2) == dim_of(c->in[QUERY], -2)
                              : !is_placed && !output_wanted(c, 1) && !output_wanted(c, 2));
    require_mask_fits(c, MASK);
    for (int i = KEY; i <= VALUE; i++) {
        int past = PAST_KEY + i - KEY;
        require_known(c, has_past ? axes_of(c, past) == 1U << 2 && !axes_of(c, i)
                                  : rank_of(c->in[i]) == 4 && axes_of(c, i) == 1U << 2);
        if (!has_past)
            continue;
        Value *fresh = rank_of(c->in[i]) == 4
                           ? c->in[i]
                           : split_heads(b, c->in[i], attr_positive(c, "kv_num_heads"), "an operand");
        append(c, past, fresh, 2, i);
        c->in[i] = c->out[i];
        c->in[past] = NULL;
    }
    require_known(c, !c->in[MASK] || dim_of(c->in[MASK], -1) == dim_of(c->in[KEY], 2));
    c->in[VALID_KEYS] = build_broadcast(b, real_length(c, dim_of(c->in[KEY], 2)), DIMS(dim_of(c->in[QUERY], 0)));
    c->op->import(c);
}

// The op was given an input's storage, and has appended to it.
static void give_storage(OnnxCall *c, int input, int output) {
    Padding padding = *padding_of(c, input);
    padding.storage = c->out[output];
    c->out[output] = build_cast(c->b, padding.storage, dtype_of(input_onnx_value(c, input)->items[0]));
    set_output_padding(c, output, padding);
}

// It takes its lengths as operands already, and is given the whole of its cache as a shared buffer.
static void group_query_attention(OnnxCall *c) {
    enum { CACHED_KEY = 3, CACHED_VALUE, TOTAL_LENGTH = 6, ADDED_SCORES = 10 };
    require_known(c, take_longest(c, TOTAL_LENGTH));
    require_mask_fits(c, ADDED_SCORES);
    for (int i = CACHED_KEY; i <= CACHED_VALUE; i++) {
        c->in[i] = padding_of(c, i)->storage;
        require_known(c, c->in[i] && axes_of(c, i) == 1U << 2 && dim_of(c->in[i], 2) == input_int(c, TOTAL_LENGTH, 0));
    }
    apply_op(c);
    give_storage(c, CACHED_KEY, 1);
    give_storage(c, CACHED_VALUE, 2);
}

// Shows an op of ONNX Runtime's the whole storage of a cache, whose last axis but one has just room for its tokens.
static void show_storage(OnnxCall *c, int input, int64_t tokens) {
    Value *past = c->in[input], *storage = padding_of(c, input)->storage;
    require_known(c, storage && axes_of(c, input) << 2 == 1U << rank_of(past) &&
                         dim_of(storage, -2) == dim_of(past, -2) + tokens);
    c->in[REAL_PAST_LENGTH] = real_length(c, dim_of(past, -2));
    c->in[input] = storage;
}

static void require_key_mask_fits(OnnxCall *c, int input) {
    if (c->in[input] && rank_of(c->in[input]) == 1) // it holds lengths
        require_known(c, !axes_of(c, input));
    else
        require_mask_fits(c, input);
}

static void multi_head_attention(OnnxCall *c) {
    enum { KEY = 1, MASK = 4, ADDED_SCORES, PAST_KEY, PAST_VALUE };
    require_known(c, c->in[KEY] && rank_of(c->in[KEY]) == 3 && !output_wanted(c, 3));
    require_key_mask_fits(c, MASK);
    require_mask_fits(c, ADDED_SCORES);
    for (int i = PAST_KEY; i <= PAST_VALUE; i++)
        show_storage(c, i, dim_of(c->in[KEY], 1));
    c->op->import(c);
    give_storage(c, PAST_KEY, 1);
    give_storage(c, PAST_VALUE, 2);
}

static void attention_with_stacked_past(OnnxCall *c, int mask, int past) {
    require_key_mask_fits(c, mask);
    show_storage(c, past, dim_of(c->in[0], 1));
    c->op->import(c);
    give_storage(c, past, 1);
}

static void self_attention(OnnxCall *c) {
    enum { MASK = 3, PAST, ADDED_SCORES };
    require_mask_fits(c, ADDED_SCORES);
    attention_with_stacked_past(c, MASK, PAST);
}

static void quantized_attention(OnnxCall *c) {
    enum { MASK = 5, PAST = 8 };
    attention_with_stacked_past(c, MASK, PAST);
}

// ---- The table

enum { FIRST = 1, SECOND = 2, ANY = -1 };

typedef struct {
    const char *ops;
    void (*import)(OnnxCall *c);
    int padded_inputs; // a bit for each that may be
    int flattened_inputs;
} Rule;

static const Rule rules[] = {
    {" Abs Add And Ceil Clip Cos Div Equal Exp Floor Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Log Max Min "
     "Mul"
     " Neg Not Or Pow Reciprocal Relu Sigmoid Sign Sin Sqrt Sub Sum Tanh Where Xor ",
     elementwise, ANY},
    {" Cast Dropout Tile Trilu ", like_first, FIRST},
    {" CastLike ", like_first, ANY},
    {" Identity If ", handing_on, ANY},
    {" Transpose ", transpose, FIRST},
    {" Flatten Squeeze Unsqueeze ", regroup, FIRST},
    {" Reshape ", reshape, FIRST, FIRST},
    {" Expand ", expand, FIRST},
    {" Shape ", shape, FIRST},
    {" ConstantOfShape ", constant_of_shape, 0},
    {" Range ", range, 0},
    {" Slice ", slice, FIRST},
    {" Gather ", gather, ANY, FIRST},
    {" GatherND ", gather_nd, ANY},
    {" ScatterND ", scatter_nd, ANY},
    {" Concat ", concat, ANY},
    {" LogSoftmax Softmax ", softmax, FIRST},
    {" MatMul ", matmul, FIRST | SECOND},
    {" ReduceSum ", reduce_sum, FIRST},
    {" CumSum ", cumulative_sum, FIRST},
    {" Attention ", attention, ANY & ~FIRST},
    {" com.microsoft::GroupQueryAttention ", group_query_attention, 1 << 3 | 1 << 4 | 1 << 10},
    {" com.microsoft::MultiHeadAttention ", multi_head_attention, 1 << 4 | 1 << 5 | 1 << 6 | 1 << 7},
    {" com.microsoft::Attention ", self_attention, 1 << 3 | 1 << 4 | 1 << 5},
    {" com.microsoft::QAttention ", quantized_attention, 1 << 5 | 1 << 8},
};

static const Rule *rule_for(OnnxCall *c) {
    const char *word = graph_printf(c->b->graph, " %s ", c->op->name);
    for (size_t i = 0; i < G_N_ELEMENTS(rules); i++)
        if (strstr(rules[i].ops, word))
            return &rules[i];
    return NULL;
}

bool import_over_padding(OnnxCall *c) {
    const ModelNode *node = c->state->node;
    int padded = 0, flattened = 0;
    bool has_lengths = false, needs_lengths = false;
    for (int i = 0; i < node->read_count; i++) {
        const OnnxValue *operand = bound_operand(c->state->importer, node->reads[i]);
        if (!operand || !operand->padding)
            continue;
        padded |= operand->padding->axes ? 1 << MIN(i, ONNX_OPERAND_SLOTS) : 0;
        flattened |= operand->padding->unflattened ? 1 << MIN(i, ONNX_OPERAND_SLOTS) : 0;
        has_lengths |= operand->padding->longest != NULL;
        needs_lengths |= operand->padding->longest && onnx_input_use(c->op, i) == USE_CONTENTS;
    }
    if (!padded && !has_lengths)
        return false;
    check_signature(c);
    if (!padded && import_on_lengths(c))
        return true;
    if (!padded && !needs_lengths) // the lengths are only numbers to it
        return false;
    const Rule *rule = rule_for(c);
    require_known(c, rule && !(padded & ~rule->padded_inputs) && !(flattened & ~rule->flattened_inputs));
    rule->import(c);
    return true;
}
