// Pooling, and unpooling, its transpose. Each is the other's gradient.
#include "ir/ops/common.h"
#include "ir/ops/indexing.h"
#include "ir/ops/map.h"
#include "ir/ops/views.h"
#include "ir/ops/walk.h"
#include "ir/ops/window.h"

static const char *pool_kind_name(int kind) {
    static const char *const names[] = {"max", "average", "average_padded", "sum", "argmax"};
    return kind >= 0 && kind < (int)G_N_ELEMENTS(names) ? names[kind] : NULL;
}

static bool is_average(PoolKind kind) {
    return kind == POOL_AVERAGE || kind == POOL_AVERAGE_PADDED;
}

static bool infer_windowed(const Window *window, const Type *x, DTypeKind kinds, Type *output, GError **error) {
    if (!expect_kind(x, kinds, "the input", error) || !expect_rank(x, 3, MAX_RANK, "the input", error) ||
        !window_check(window, x->rank - 2, error))
        return false;
    *output = image_type(x->dtype, x->dims[0], x->dims[1], window->size);
    return true;
}

// The batch and the channels, with a lane for each view.
static Walk walk_planes(const Type *type, const Dims *first, const Dims *second, const Dims *third) {
    Walk planes = {0};
    for (int axis = 0; axis < 2; axis++)
        walk_add(&planes, (Axis){type->dims[axis], {first->at[axis], second->at[axis], third->at[axis]}});
    return planes;
}

// How much a tap's row-major number grows with each step along an axis.
static int64_t tap_stride(const Window *window, int axis) {
    return dims_product(dims_range(window->kernel, axis + 1, window->kernel.count));
}

static int channel_axis(G_GNUC_UNUSED const Node *node, G_GNUC_UNUSED int operand) {
    return 1;
}

// ---- pool

static bool pool_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const PoolAttrs *pool = op->attrs;
    if (!pool_kind_name(pool->kind))
        return fail(error, "there is no kind of pool numbered %d", pool->kind);
    if (!infer_windowed(&pool->window, &inputs[0], is_average(pool->kind) ? KIND_FLOAT : KIND_NUMBER, outputs, error))
        return false;
    if (pool->kind == POOL_ARGMAX)
        outputs[0].dtype = DT_I32;
    return true;
}

int64_t pool_counted_taps(const PoolAttrs *pool, int axis, int64_t index, int64_t image_size) {
    Window window = pool->window;
    if (pool->kind == POOL_AVERAGE_PADDED) {
        image_size += window.pads_begin.at[axis] + window.pads_end.at[axis];
        window.pads_begin.at[axis] = 0;
    }
    return meetings_of_window(&window, axis, index, image_size).count;
}

static double average_divisor(const PoolAttrs *pool, const Type *x, const int64_t *index) {
    int64_t count = 1;
    for (int axis = 0; axis < pool->window.kernel.count; axis++)
        count *= pool_counted_taps(pool, axis, index[axis], x->dims[2 + axis]);
    return (double)MAX(count, 1);
}

// `taps` has the image in lane 0, and tap numbers in lane 1.
static int64_t first_maximum(const Walk *taps, DType dtype, const char *x) {
    Scalar best = scalar_load(dtype, x);
    int64_t number = 0;
    for (Cursor at = walk_start(taps); at.more; walk_next(taps, &at)) {
        Scalar value = scalar_load(dtype, x + at.offset[0]);
        if (scalar_order(dtype, value, best) > 0) {
            best = value;
            number = at.offset[1];
        }
    }
    return number;
}

// Computes the window at `index` in every plane. One that lies wholly in the padding gives the identity, or tap 0.
static void pool_window(const PoolAttrs *pool, const View *x, const View *y, const int64_t *index) {
    Dims xs = view_steps(x), ys = view_steps(y);
    Walk planes = walk_planes(&y->type, &xs, &ys, &ys), taps = {0};
    int64_t x_start = 0, y_start = 0, first_tap = 0;
    for (int axis = 0; axis < pool->window.kernel.count; axis++) {
        Meetings m = meetings_of_window(&pool->window, axis, index[axis], x->type.dims[2 + axis]);
        x_start += m.position * xs.at[2 + axis];
        y_start += index[axis] * ys.at[2 + axis];
        first_tap += m.tap * tap_stride(&pool->window, axis);
        walk_add(&taps, (Axis){m.count, {m.position_step * xs.at[2 + axis], tap_stride(&pool->window, axis)}});
    }
    Walk rows = taps;
    Axis row = walk_take_row(&rows);
    DType dtype = x->type.dtype;
    ScalarOp op = pool->kind == POOL_MAX ? OP_MAX : OP_ADD;
    double divisor = is_average(pool->kind) ? average_divisor(pool, &x->type, index) : 1;
    for (Cursor at = walk_start(&planes); at.more; walk_next(&planes, &at)) {
        Scalar result;
        if (taps.empty)
            result = scalar_op_identity(op, y->type.dtype);
        else if (pool->kind == POOL_ARGMAX)
            result.i = first_tap + first_maximum(&taps, dtype, x->data + x_start + at.offset[0]);
        else
            result = walk_fold(&rows, row, op, dtype, x->data + x_start + at.offset[0]);
        if (is_average(pool->kind))
            result.f /= divisor;
        scalar_store(y->type.dtype, y->data + y_start + at.offset[1], result);
    }
}

static bool pool_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const PoolAttrs *pool = op->attrs;
    FOR_EACH_INDEX (index, pool->window.size.at, pool->window.size.count)
        pool_window(pool, &inputs[0], &outputs[0], index);
    return true;
}

bool pool_is_global_maximum(const PoolAttrs *pool, const Type *x) {
    bool covers = pool->kind == POOL_MAX;
    for (int axis = 0; covers && axis < pool->window.kernel.count; axis++)
        covers = pool->window.size.at[axis] == 1 &&
                 meetings_of_window(&pool->window, axis, 0, x->dims[2 + axis]).count == x->dims[2 + axis];
    return covers;
}

static int pool_inner_axis(const Node *node, int operand) {
    return operand == 0 && pool_is_global_maximum(node->op.attrs, &node->inputs[0]->type) ? -1 : 1;
}

static Box same_planes(Box whole, const Box *region) {
    return box_across(whole, region, dims_range(dims_iota(whole.rank), 2, whole.rank));
}

static Box image_under(const Window *window, Box whole, const Box *windows) {
    Box image = same_planes(whole, windows);
    window_narrow_image(window, &image, windows);
    return image;
}

static Box windows_covering(const Window *window, Box whole, const Box *image) {
    Box windows = same_planes(whole, image);
    window_narrow_windows(window, &windows, image);
    return windows;
}

static Box pool_reads(const Node *node, int input, const Box *output) {
    return image_under(&((const PoolAttrs *)node->op.attrs)->window, whole_input(node, input), output);
}

static Box pool_affects(const Node *node, G_GNUC_UNUSED int input, const Box *region) {
    return windows_covering(&((const PoolAttrs *)node->op.attrs)->window, whole_output(node), region);
}

static void pool_localize(const Node *node, const Box *output, void *attrs) {
    PoolAttrs *pool = attrs;
    Box read = pool_reads(node, 0, output);
    window_localize(&pool->window, &read, output, output);
    // What is cut off the image's end counts as padding, so that the overhang starts where it did.
    if (pool->kind == POOL_AVERAGE_PADDED)
        for (int axis = 2; axis < read.rank; axis++)
            pool->window.pads_end.at[axis - 2] += dim_of(node->inputs[0], axis) - read.end[axis];
}

// An average's divisors, shaped to broadcast over its output. Axes along which they do not vary have one element.
static Value *build_divisors(Builder *b, const PoolAttrs *pool, const Type *x, DType dtype) {
    Dims dims = dims_filled(pool->window.size.count, 1);
    for (int axis = 0; axis < dims.count; axis++)
        for (int64_t index = 1; index < pool->window.size.at[axis] && dims.at[axis] == 1; index++)
            if (pool_counted_taps(pool, axis, index, x->dims[2 + axis]) !=
                pool_counted_taps(pool, axis, 0, x->dims[2 + axis]))
                dims.at[axis] = pool->window.size.at[axis];
    Tensor *divisors = build_tensor(b, dtype, dims);
    int64_t flat = 0;
    FOR_EACH_INDEX (index, dims.at, dims.count)
        tensor_set_double(divisors, flat++, average_divisor(pool, x, index));
    return build_constant(b, divisors);
}

static Value *pool_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    const PoolAttrs *pool = node->op.attrs;
    Value *g = output_grads[0], *x = node->inputs[input];
    UnpoolAttrs unpool = {pool->window};
    unpool.window.size = type_spatial_dims(&x->type);
    if (pool->kind == POOL_MAX) {
        PoolAttrs argmax = {POOL_ARGMAX, pool->window};
        return BUILD(b, &unpool_primitive, &unpool, g, BUILD(b, &pool_primitive, &argmax, x));
    }
    if (is_average(pool->kind)) {
        Value *wide = build_widened(b, g);
        g = build_cast(b, build_div(b, wide, build_divisors(b, pool, &x->type, dtype_of(wide))), dtype_of(g));
    }
    return BUILD(b, &unpool_primitive, &unpool, g);
}

static int longest_axis(const Window *window) {
    int longest = 0;
    for (int axis = 1; axis < window->kernel.count; axis++)
        longest = window->kernel.at[axis] > window->kernel.at[longest] ? axis : longest;
    return longest;
}

// The terms of a maximum or a sum lie along the longest axis of its window, where there are enough to be worth cutting.
static Terms pool_terms(const Node *node) {
    enum { FEWEST_TERMS = 8 };
    const PoolAttrs *pool = node->op.attrs;
    int64_t count = pool->window.kernel.at[longest_axis(&pool->window)];
    bool splits = (pool->kind == POOL_MAX || pool->kind == POOL_SUM) && count >= FEWEST_TERMS;
    return (Terms){.count = splits ? count : 0, .combine = pool->kind == POOL_MAX ? OP_MAX : OP_ADD, .axes = {-1}};
}

static void keep_taps(Window *window, int axis, int64_t begin, int64_t end) {
    window->kernel.at[axis] = end - begin;
    window->pads_begin.at[axis] -= begin * window->dilations.at[axis];
}

static void pool_keep_terms(void *attrs, int64_t begin, int64_t end) {
    Window *window = &((PoolAttrs *)attrs)->window;
    keep_taps(window, longest_axis(window), begin, end);
}

Value *pool_as_wide_sum(Builder *b, const Node *node) {
    const PoolAttrs *pool = node->op.attrs;
    PoolAttrs summing = {POOL_SUM, pool->window};
    Value *x = node->inputs[0], *sum = BUILD(b, &pool_primitive, &summing, build_widened(b, x));
    if (is_average(pool->kind))
        sum = build_div(b, sum, build_divisors(b, pool, &x->type, dtype_of(sum)));
    return build_cast(b, sum, dtype_of(x));
}

// Where the first maximum is in the second of two halves, which were cut along `axis`.
static Value *second_half_wins(Builder *b, Value *x, const PoolAttrs *halves, int axis) {
    Value *maxima[2];
    for (int i = 0; i < 2; i++)
        maxima[i] = BUILD(b, &pool_primitive, (&(PoolAttrs){POOL_MAX, halves[i].window}), x);
    Value *first_is_number = build_binary(b, OP_EQUAL, maxima[0], maxima[0]);
    Value *first_is_largest = build_binary(b, OP_EQUAL, maxima[0], build_binary(b, OP_MAX, maxima[0], maxima[1]));
    // A half that lies in the padding has the lowest number for its maximum, and must not win a tie.
    Dims dims = dims_filled(halves->window.size.count, 1);
    dims.at[axis] = halves->window.size.at[axis];
    Tensor *only_second = build_tensor(b, DT_BOOL, dims);
    for (int64_t i = 0; i < dims.at[axis]; i++)
        tensor_set_double(only_second, i,
                          meetings_of_window(&halves[0].window, axis, i, dim_of(x, 2 + axis)).count == 0 &&
                              meetings_of_window(&halves[1].window, axis, i, dim_of(x, 2 + axis)).count > 0);
    Value *is_larger = build_binary(b, OP_AND, first_is_number, build_unary(b, OP_NOT, first_is_largest));
    return build_binary(b, OP_OR, is_larger, build_constant(b, only_second));
}

// The outermost axis is cut, so that the second half's tap numbers follow the first's.
Value *pool_in_halves(Builder *b, const Node *node) {
    const PoolAttrs *pool = node->op.attrs;
    int axis = 0;
    while (pool->window.kernel.at[axis] == 1)
        axis++;
    int64_t edges[] = {0, pool->window.kernel.at[axis] / 2, pool->window.kernel.at[axis]};
    PoolAttrs halves[] = {*pool, *pool};
    Value *x = node->inputs[0], *results[2];
    for (int i = 0; i < 2; i++) {
        keep_taps(&halves[i].window, axis, edges[i], edges[i + 1]);
        results[i] = BUILD(b, &pool_primitive, &halves[i], x);
    }
    if (pool->kind != POOL_ARGMAX)
        return build_binary(b, pool->kind == POOL_MAX ? OP_MAX : OP_ADD, results[0], results[1]);
    Value *later = build_binary_number(b, OP_ADD, results[1], (double)(edges[1] * tap_stride(&pool->window, axis)));
    return build_select(b, second_half_wins(b, x, halves, axis), later, results[0]);
}

static OpWork pool_work(const Op *op, G_GNUC_UNUSED const View *inputs, G_GNUC_UNUSED const View *outputs) {
    return (OpWork){.terms = (double)dims_product(((const PoolAttrs *)op->attrs)->window.kernel)};
}

const Primitive pool_primitive = {
    .name = "pool",
    .attrs_size = sizeof(PoolAttrs),
    .fields = (const Field[]){ENUM_FIELD(PoolAttrs, kind, pool_kind_name), WINDOW_FIELDS(PoolAttrs), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = pool_infer,
    .evaluate = pool_evaluate,
    .gradient = pool_gradient,
    .reads = pool_reads,
    .affects = pool_affects,
    .localize = pool_localize,
    .order = ORDER_CHANNELS_LAST,
    .inner_axis = pool_inner_axis,
    .terms = pool_terms,
    .keep_terms = pool_keep_terms,
    .work = pool_work,
};

// ---- unpool

static const Window *unpool_window(const Op *op) {
    return &((const UnpoolAttrs *)op->attrs)->window;
}

static bool unpool_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    return infer_windowed(unpool_window(op), &inputs[0], KIND_FLOAT, outputs, error) &&
           (op->input_count == 1 || expect_type(&inputs[1], DT_I32, type_dims(&inputs[0]), "the taps", error));
}

// Computes one position of the image in every plane. `taps` may be NULL.
static void unpool_position(const Window *window, const View *y, const View *taps, const View *x,
                            const int64_t *position) {
    Dims ys = view_steps(y), ts = view_steps(taps ? taps : y), xs = view_steps(x);
    Walk planes = walk_planes(&x->type, &ys, &ts, &xs), covering = {0};
    int64_t y_start = 0, taps_start = 0, x_start = 0, first_tap = 0;
    for (int axis = 0; axis < window->kernel.count; axis++) {
        Meetings m = meetings_of_position(window, axis, position[axis], y->type.dims[2 + axis]);
        y_start += m.window * ys.at[2 + axis];
        taps_start += m.window * ts.at[2 + axis];
        x_start += position[axis] * xs.at[2 + axis];
        first_tap += m.tap * tap_stride(window, axis);
        walk_add(&covering, (Axis){m.count,
                                   {m.window_step * ys.at[2 + axis], m.window_step * ts.at[2 + axis],
                                    m.tap_step * tap_stride(window, axis)}});
    }
    for (Cursor plane = walk_start(&planes); plane.more; walk_next(&planes, &plane)) {
        Scalar sum = {0};
        for (Cursor at = walk_start(&covering); at.more; walk_next(&covering, &at))
            if (!taps || scalar_load(DT_I32, taps->data + taps_start + plane.offset[1] + at.offset[1]).i ==
                             first_tap + at.offset[2])
                sum.f += scalar_load(y->type.dtype, y->data + y_start + plane.offset[0] + at.offset[0]).f;
        scalar_store(x->type.dtype, x->data + x_start + plane.offset[2], sum);
    }
}

static bool unpool_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const Window *window = unpool_window(op);
    FOR_EACH_INDEX (position, window->size.at, window->size.count)
        unpool_position(window, &inputs[0], op->input_count > 1 ? &inputs[1] : NULL, &outputs[0], position);
    return true;
}

static Box unpool_reads(const Node *node, int input, const Box *output) {
    return windows_covering(unpool_window(&node->op), whole_input(node, input), output);
}

static Box unpool_affects(const Node *node, G_GNUC_UNUSED int input, const Box *region) {
    return image_under(unpool_window(&node->op), whole_output(node), region);
}

static void unpool_localize(const Node *node, const Box *output, void *attrs) {
    Box read = unpool_reads(node, 0, output);
    window_localize(&((UnpoolAttrs *)attrs)->window, output, &read, output);
}

static Value *with_int(Builder *b, ScalarOp op, Value *x, int64_t number) {
    return build_binary(b, op, x, build_exact_scalar(b, DT_I64, (Scalar){.i = number}));
}

static Value *is_below(Builder *b, Value *x, int64_t end) {
    return build_binary(b, OP_EQUAL, x, with_int(b, OP_MIN, with_int(b, OP_MAX, x, 0), end - 1));
}

// The row-major position in its plane that each window chose, or -1 where that is outside the image.
static Value *chosen_positions(Builder *b, const Window *window, Value *taps) {
    taps = build_cast(b, taps, DT_I64);
    Value *inside = is_below(b, taps, dims_product(window->kernel)), *flat = build_number(b, taps, 0);
    for (int axis = 0; axis < window->kernel.count; axis++) {
        Value *tap = with_int(b, OP_MOD, with_int(b, OP_DIV, taps, tap_stride(window, axis)), window->kernel.at[axis]);
        Value *start = with_int(b, OP_MUL, build_iota(b, DT_I64, dims_of(taps), 2 + axis), window->strides.at[axis]);
        Value *position = build_add(b, with_int(b, OP_SUB, start, window->pads_begin.at[axis]),
                                    with_int(b, OP_MUL, tap, window->dilations.at[axis]));
        inside = build_binary(b, OP_AND, inside, is_below(b, position, window->size.at[axis]));
        flat = build_add(b, with_int(b, OP_MUL, flat, window->size.at[axis]), position);
    }
    return build_select(b, inside, flat, build_number(b, flat, -1));
}

static Value *flat_planes(Builder *b, Value *x) {
    return build_reshape(b, x, DIMS(dim_of(x, 0), dim_of(x, 1), dims_product(type_spatial_dims(&x->type))));
}

static Value *unpool_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    const Window *window = unpool_window(&node->op);
    Value *g = output_grads[0], *y = node->inputs[input];
    if (node->op.input_count > 1) {
        Value *positions = chosen_positions(b, window, node->inputs[1]);
        return build_reshape(b, build_take_along(b, flat_planes(b, g), flat_planes(b, positions), 2), dims_of(y));
    }
    PoolAttrs sum = {POOL_SUM, *window};
    sum.window.size = type_spatial_dims(&y->type);
    return BUILD(b, &pool_primitive, &sum, g);
}

// A position sums only the windows that cover it.
static OpWork unpool_work(const Op *op, const View *inputs, G_GNUC_UNUSED const View *outputs) {
    const Window *window = unpool_window(op);
    OpWork work = {.terms = 1};
    for (int axis = 0; axis < window->kernel.count; axis++)
        work.terms *=
            (double)CLAMP(inputs->type.dims[2 + axis], 1, ceil_div(window->kernel.at[axis], window->strides.at[axis]));
    return work;
}

const Primitive unpool_primitive = {
    .name = "unpool",
    .attrs_size = sizeof(UnpoolAttrs),
    .fields = (const Field[]){WINDOW_FIELDS(UnpoolAttrs), {0}},
    .min_inputs = 1,
    .max_inputs = 2,
    .infer = unpool_infer,
    .evaluate = unpool_evaluate,
    .gradient = unpool_gradient,
    .reads = unpool_reads,
    .affects = unpool_affects,
    .localize = unpool_localize,
    .order = ORDER_CHANNELS_LAST,
    .inner_axis = channel_axis,
    .work = unpool_work,
};
