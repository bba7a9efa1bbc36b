// How each primitive takes several copies at once. A rule joins the copies into an axis that the primitive already
// runs along, where it has one, since that is the form that later passes and codelets are fast on. A primitive with no
// rule, or whose rule declines, is built once for each copy.
#include "passes/batch/rules.h"

#include "ir/ops/composites.h"
#include "ir/ops/control.h"
#include "ir/ops/forest.h"
#include "ir/ops/integer.h"
#include "ir/ops/linear_attention.h"
#include "ir/ops/recurrence.h"
#include "ir/ops/sample.h"
#include "passes/match.h"

#include <string.h>

enum { MAX_REPEATS = 1 << 12 };

typedef struct {
    Batcher *batcher;
    Builder *b;
    const Node *node;
    const Batched *in;
    Value **out; // each with the elements of all the copies, in order
    void *attrs; // a copy of the node's
} Call;

static bool is_stacked(Batched x) {
    return x.varies && rank_of(x.value) > x.dims.count;
}

static void apply(const Call *c, Value *const *operands) {
    Op op = c->node->op;
    op.attrs = c->attrs;
    build_op(c->b, &op, operands, c->out);
    build_named(c->out[0], c->node->display);
}

static Value **new_operands(const Call *c) {
    return build_alloc(c->b, c->node->op.input_count, sizeof(Value *));
}

// Joining would take a copy of this operand.
static bool resists_joining(Batched x) {
    return x.varies ? is_stacked(x) : x.dims.count == 0 || dim_of(unbroadcast(x.value), 0) != 1;
}

// Whether the first `count` operands are to be stacked. They must be, for a primitive that works along its first axis.
static bool stacks(const Call *c, int count, bool along_first_axis) {
    for (int i = 0; i < count; i++)
        along_first_axis |= resists_joining(c->in[i]);
    return along_first_axis;
}

// Applies the primitive to the first `count` operands in one form, and to any others, which must not vary, as they are.
static bool apply_in_form(const Call *c, int count, bool stack) {
    Value **operands = new_operands(c);
    for (int i = 0; i < c->node->op.input_count; i++) {
        if (i >= count && c->in[i].varies)
            return false;
        operands[i] = i >= count ? c->in[i].value : (stack ? as_stacked : as_joined)(c->batcher, c->in[i]);
    }
    apply(c, operands);
    return true;
}

static bool apply_along_axes(const Call *c, int count, int64_t *axes, int axis_count) {
    bool stack = stacks(c, count, axis_count > 0 && axes[0] == 0);
    for (int i = 0; i < axis_count; i++)
        axes[i] += stack;
    return apply_in_form(c, count, stack);
}

// Makes room for the copies in an attribute that has an entry for each axis.
static void extend(const Call *c, Dims *dims, bool stack, int64_t entry) {
    if (stack)
        *dims = dims_insert(c->b, *dims, 0, entry);
    else
        dims->at[0] *= entry;
}

static bool batch_map(const Call *c) {
    return apply_along_axes(c, c->node->op.input_count, NULL, 0);
}

static bool batch_reshape(const Call *c) {
    c->out[0] = build_reshape(c->b, c->in[0].value, DIMS(c->batcher->copies * count_of(c->node->outputs)));
    return true;
}

static bool batch_transpose(const Call *c) {
    Dims *permutation = &((TransposeAttrs *)c->attrs)->permutation;
    bool stack = stacks(c, 1, permutation->at[0] != 0);
    for (int i = 0; i < permutation->count; i++)
        permutation->at[i] += stack;
    extend(c, permutation, stack, 0);
    return apply_in_form(c, 1, stack);
}

static bool batch_broadcast(const Call *c) {
    Dims *dims = &((ShapeAttrs *)c->attrs)->dims;
    bool stack = stacks(c, 1, dims->at[0] != c->in[0].dims.at[0]);
    extend(c, dims, stack, c->batcher->copies);
    return apply_in_form(c, 1, stack);
}

// For slices and pads.
static bool batch_steps(const Call *c, Dims *begin, Dims *step, Dims *dims) {
    bool stack = stacks(c, 1, begin->at[0] != 0 || step->at[0] != 1 || dims->at[0] != c->in[0].dims.at[0]);
    extend(c, begin, stack, 0);
    extend(c, step, stack, 1);
    extend(c, dims, stack, c->batcher->copies);
    return apply_in_form(c, 1, stack);
}

static bool batch_slice(const Call *c) {
    SliceAttrs *slice = c->attrs;
    return batch_steps(c, &slice->begin, &slice->step, &slice->dims);
}

static bool batch_pad(const Call *c) {
    PadAttrs *pad = c->attrs;
    return batch_steps(c, &pad->begin, &pad->step, &pad->dims);
}

static bool batch_concat(const Call *c) {
    return apply_along_axes(c, c->node->op.input_count, &((ConcatAttrs *)c->attrs)->axis, 1);
}

static bool batch_reduce(const Call *c) {
    Dims *axes = &((ReduceAttrs *)c->attrs)->axes;
    return apply_along_axes(c, 1, axes->at, axes->count);
}

static bool batch_scan(const Call *c) {
    return apply_along_axes(c, 1, &((ScanAttrs *)c->attrs)->axis, 1);
}

static bool batch_sort(const Call *c) {
    return apply_along_axes(c, 1, &((SortAttrs *)c->attrs)->axis, 1);
}

static bool batch_softmax(const Call *c) {
    return apply_along_axes(c, 1, &((SoftmaxAttrs *)c->attrs)->axis, 1);
}

static bool batch_resample(const Call *c) {
    Dims *axes = &((ResampleAttrs *)c->attrs)->axes;
    return apply_along_axes(c, 1, axes->at, axes->count);
}

static bool batch_rows(const Call *c) {
    return apply_in_form(c, 1, stacks(c, 1, c->in[0].dims.count == 1));
}

// The first operand has a batch axis, and the others are weights.
static bool batch_images(const Call *c) {
    return apply_in_form(c, 1, false);
}

// Every operand has a batch axis.
static bool batch_all(const Call *c) {
    return apply_in_form(c, c->node->op.input_count, false);
}

// Sinks belong to heads, and have no batch axis.
static bool batch_attention(const Call *c) {
    return apply_in_form(c, c->node->op.input_count - (attention_options(&c->node->op).sinks >= 0), false);
}

static bool batch_matmul(const Call *c) {
    Batched x = c->in[0], y = c->in[1];
    if (x.dims.count == 2 && !y.varies)
        return batch_images(c);
    if (x.dims.count == 2 && !x.varies && y.dims.at[1] == 1) { // weights times a column: the columns become rows
        Value *rows = build_reshape(c->b, y.value, DIMS(c->batcher->copies, y.dims.at[0]));
        apply(c, (Value *[]){rows, build_transpose(c->b, x.value, DIMS(1, 0))});
        return true;
    }
    return apply_in_form(c, 2, stacks(c, 2, x.dims.count == 2));
}

// Joins the copies along any axis, and parts them again.
static Value *joined_along(const Call *c, Batched x, int axis) {
    Dims dims = x.dims;
    dims.at[axis] *= c->batcher->copies;
    return build_reshape(c->b, build_move_axis(c->b, as_stacked(c->batcher, x), 0, axis), dims);
}

static void part_along(const Call *c, int output, int axis) {
    Dims dims = dims_insert(c->b, dims_of(&c->node->outputs[output]), axis, c->batcher->copies);
    c->out[output] = build_move_axis(c->b, build_reshape(c->b, c->out[output], dims), axis, 0);
}

// A shared table is read by one longer list of indices.
static bool batch_gather(const Call *c) {
    if (c->in[0].varies)
        return batch_all(c);
    Batched indices = c->in[1];
    if (indices.dims.at[0] == 1) {
        apply(c, (Value *[]){c->in[0].value, build_reshape(c->b, indices.value, DIMS(1, count_of(indices.value)))});
    } else {
        apply(c, (Value *[]){c->in[0].value, joined_along(c, indices, 1)});
        part_along(c, 0, 1);
    }
    return true;
}

static bool batch_recurrence(const Call *c) {
    enum { SHARED = -1 };
    static const int batch_axes[RECURRENCE_OPERANDS] = {1, SHARED, 1, 1, SHARED, 0, SHARED, SHARED};
    // Byte weights round the hidden state of the whole batch to one scale.
    if (!dtype_is_float(dtype_of(c->in[RECURRENCE_WEIGHTS].value)))
        return false;
    Value **operands = new_operands(c);
    for (int i = 0; i < c->node->op.input_count; i++) {
        if (batch_axes[i] == SHARED && c->in[i].varies)
            return false;
        operands[i] = batch_axes[i] == SHARED ? c->in[i].value : joined_along(c, c->in[i], batch_axes[i]);
    }
    apply(c, operands);
    for (int i = 0; i < RECURRENCE_RESULTS; i++)
        part_along(c, i, i == RECURRENCE_STEPS ? 2 : 1);
    return true;
}

// The copies go through the rounds together. Every carried value but the index is taken to vary.
static bool batch_counted_loop(const Call *c) {
    const ControlAttrs *control = c->attrs;
    const Graph *body = control->bodies[0];
    Builder *b = c->b;
    double first;
    if (c->in[0].varies || !uniform_number(c->in[0].value, &first))
        return false;
    CountedLoop *loop = loop_begin(b, control->rounds, first != 0);
    Batched *inputs = build_alloc(b, c->node->op.input_count, sizeof(Batched));
    inputs[0] = (Batched){loop_index(loop)};
    for (int i = 1; i < c->node->op.input_count; i++) {
        Batched x = c->in[i];
        if (i < control->carried)
            x = (Batched){loop_carry(loop, as_joined(c->batcher, x)), x.dims, true};
        else if (i < control->carried + control->sequences && !x.varies)
            x = (Batched){loop_row(loop, x.value), dims_remove(x.dims, 0)};
        else if (i < control->carried + control->sequences)
            x = batched_like(c->batcher, loop_row(loop, build_move_axis(b, as_stacked(c->batcher, x), 0, 1)),
                             graph_input(body, i));
        inputs[i] = x;
    }
    const Batched *values = batch_nodes(c->batcher, body, inputs);
    b->origin = c->node->origin;
    for (int i = 1; i < c->node->op.output_count; i++) {
        Batched result = values[graph_output(body, i)->value->id];
        if (i < control->carried)
            loop_next(loop, inputs[i].value, as_joined(c->batcher, result), &c->out[i]);
        else
            loop_stack(loop, as_stacked(c->batcher, result), &c->out[i]);
    }
    loop_end(loop);
    c->out[0] = build_filled(b, &(Type){DT_I64, 1, {c->batcher->copies}}, first != 0 ? -1 : (double)control->rounds);
    for (int i = (int)control->carried; i < c->node->op.output_count; i++)
        c->out[i] = build_move_axis(b, c->out[i], 1, 0);
    return true;
}

static void repeat_for_each_copy(const Call *c) {
    Builder *b = c->b;
    int copies = (int)c->batcher->copies, output_count = c->node->op.output_count;
    build_require(b, copies <= MAX_REPEATS, "%s would be built once for each of %d batches, and the limit is %d",
                  c->node->op.primitive->name, copies, MAX_REPEATS);
    Value **parts = build_alloc(b, (int64_t)copies * output_count, sizeof(Value *)), **operands = new_operands(c);
    for (int copy = 0; copy < copies; copy++) {
        for (int i = 0; i < c->node->op.input_count; i++) {
            Batched x = c->in[i];
            operands[i] =
                x.varies ? build_reshape(b, build_slice_axis(b, as_stacked(c->batcher, x), 0, copy, copy + 1), x.dims)
                         : x.value;
        }
        apply(c, operands);
        for (int i = 0; i < output_count; i++)
            parts[(size_t)i * copies + copy] = rank_of(c->out[i]) ? c->out[i] : build_unsqueeze(b, c->out[i], 0);
    }
    for (int i = 0; i < output_count; i++)
        c->out[i] = build_concat(b, parts + (size_t)i * copies, copies, 0);
    if (!c->batcher->repeated)
        c->batcher->repeated = c->node;
}

static const struct {
    const Primitive *primitive;
    bool (*build)(const Call *c); // false if it declines
} rules[] = {
    {&map_primitive, batch_map},
    {&reshape_primitive, batch_reshape},
    {&transpose_primitive, batch_transpose},
    {&broadcast_primitive, batch_broadcast},
    {&slice_primitive, batch_slice},
    {&pad_primitive, batch_pad},
    {&concat_primitive, batch_concat},
    {&gather_primitive, batch_gather},
    {&scatter_primitive, batch_all},
    {&reduce_primitive, batch_reduce},
    {&scan_primitive, batch_scan},
    {&sort_primitive, batch_sort},
    {&matmul_primitive, batch_matmul},
    {&conv_primitive, batch_images},
    {&conv_transpose_primitive, batch_images},
    {&integer_conv_primitive, batch_images},
    {&add_bias_primitive, batch_images},
    {&pool_primitive, batch_images},
    {&unpool_primitive, batch_all},
    {&resample_primitive, batch_resample},
    {&sample_primitive, batch_all},
    {&softmax_primitive, batch_softmax},
    {&normalize_primitive, batch_rows},
    {&attention_primitive, batch_attention},
    {&linear_attention_primitive, batch_all},
    {&rotary_primitive, batch_all},
    {&lookup_primitive, batch_rows},
    {&forest_primitive, batch_images},
    {&recurrence_primitive, batch_recurrence},
    {&counted_loop_primitive, batch_counted_loop},
};

static Call call_new(Batcher *batcher, const Node *node, const Batched *inputs, Value **outputs) {
    size_t size = node->op.primitive->attrs_size;
    void *attrs = build_alloc(batcher->b, 1, size);
    return (Call){batcher, batcher->b, node, inputs, outputs, memcpy(attrs, node->op.attrs, size)};
}

void batch_node(Batcher *batcher, const Node *node, const Batched *inputs, Value **outputs) {
    Call call = call_new(batcher, node, inputs, outputs);
    for (size_t i = 0; i < G_N_ELEMENTS(rules); i++)
        if (rules[i].primitive == node->op.primitive && rules[i].build(&call))
            return;
    call = call_new(batcher, node, inputs, outputs); // a rule may have changed the attributes before it declined
    repeat_for_each_copy(&call);
}
