// What every descriptor promises: its region maps, its in-place variants, its decomposition and its work, and that
// inference guards evaluation.
#include "ir/builder.h"
#include "ir/ops/walk.h"
#include "tests/ir/ops/samples.h"

enum { SEEDS = 60 * SAMPLE_KINDS, MAX_OPERANDS = 1 + 2 * MAX_RANK };

static Box pick_region(const Sample *s, const Type *type, Dims grain) {
    Box box = {type->rank};
    for (int axis = 0; axis < type->rank; axis++) {
        int64_t grains = ceil_div(type->dims[axis], grain.at[axis]), first = sample_pick(s, 0, grains - 1);
        int64_t end = sample_pick(s, first + 1, grains) * grain.at[axis];
        box.begin[axis] = first * grain.at[axis];
        box.end[axis] = MIN(end, type->dims[axis]);
    }
    return box;
}

// Memory of just the type's size, with the axes in a random order, and some running backwards.
static View shuffled_view(const Sample *s, const Type *type) {
    Dims order = dims_iota(type->rank);
    for (int axis = 1; axis < type->rank; axis++) {
        int64_t other = sample_pick(s, 0, axis);
        order.at[axis] = order.at[other];
        order.at[other] = axis;
    }
    View view = view_ordered(type, order, graph_own(s->graph, g_malloc0(type_bytes(type) + 1), g_free));
    for (int axis = 0; axis < type->rank && type_count(type) > 0; axis++) {
        if (sample_pick(s, 0, 3) == 0) {
            view.data += (type->dims[axis] - 1) * view.strides[axis] * dtype_size(type->dtype);
            view.strides[axis] *= -1;
        }
    }
    return view;
}

static View copied_part(const Sample *s, const Tensor *tensor, const Box *box) {
    View whole = tensor_view(tensor), part = view_part(&whole, box), copy = shuffled_view(s, &part.type);
    view_copy(&copy, &part);
    return copy;
}

static void assert_holds_part(const Sample *s, const View *view, const Tensor *whole, const Box *box) {
    View all = tensor_view(whole), part = view_part(&all, box);
    g_autoptr(Tensor) expected = tensor_from_view(&part, NULL), actual = tensor_from_view(view, NULL);
    if (!tensor_equal(expected, actual))
        ck_abort_msg("region %s differs in\n%s", box_text(box).text, graph_to_text(s->graph));
}

static void check_region(const Sample *s, const GPtrArray *operands, const GPtrArray *expected) {
    const Node *node = s->node;
    Box region = pick_region(s, &node->outputs[0].type, node_grain(node));
    Op op = node->op;
    g_autofree void *attrs = g_memdup2(op.attrs, op.primitive->attrs_size);
    op.attrs = attrs;
    if (op.primitive->localize)
        op.primitive->localize(node, &region, attrs);
    View inputs[MAX_OPERANDS], outputs[2];
    Type input_types[MAX_OPERANDS], output_types[2];
    for (int i = 0; i < op.input_count; i++) {
        Box read = node_reads(node, i, &region);
        inputs[i] = copied_part(s, operands->pdata[i], &read);
        input_types[i] = inputs[i].type;
    }
    g_autoptr(GError) error = NULL;
    if (!op_infer(&op, input_types, output_types, &error))
        ck_abort_msg("%s, for region %s of\n%s", error->message, box_text(&region).text, graph_to_text(s->graph));
    for (int i = 0; i < op.output_count; i++)
        outputs[i] = shuffled_view(s, &output_types[i]);
    ck_assert(op_evaluate(&op, inputs, outputs, NULL));
    for (int i = 0; i < op.output_count; i++)
        assert_holds_part(s, &outputs[i], expected->pdata[i], &region);
}

TEST(a_region_computed_on_its_own_equals_that_region_of_the_whole) {
    for (int seed = 0; seed < SEEDS; seed++) {
        g_auto(Sample) s = sample_new(seed);
        g_autoptr(GPtrArray) operands = sample_operands(&s), expected = evaluated(s.graph, s.inputs);
        for (int turn = 0; turn < 3; turn++)
            check_region(&s, operands, expected);
    }
}

static void check_affects(const Sample *s, int input, const GPtrArray *before) {
    g_autoptr(GPtrArray) operands = sample_operands(s);
    View original = tensor_view(operands->pdata[input]);
    g_autoptr(Tensor) changed = tensor_from_view(&original, NULL);
    Box region = pick_region(s, &changed->type, dims_filled(changed->type.rank, 1));
    View whole = tensor_view(changed), part = view_part(&whole, &region);
    FOR_EACH_INDEX (index, part.type.dims, part.type.rank)
        element_from_double(part.type.dtype, view_at(&part, index), (double)sample_pick(s, -2, 4));
    tensor_unref(operands->pdata[input]);
    operands->pdata[input] = tensor_ref(changed);

    Tensor *after[2] = {0};
    ck_assert(node_evaluate(s->node, (Tensor *const *)operands->pdata, after, NULL));
    Box affected = node_affects(s->node, input, &region);
    for (int i = 0; i < s->node->op.output_count; i++) {
        View old = tensor_view(before->pdata[i]), new = tensor_view(after[i]);
        FOR_EACH_INDEX (index, old.type.dims, old.type.rank) {
            bool inside = true;
            for (int axis = 0; axis < old.type.rank; axis++)
                inside &= index[axis] >= affected.begin[axis] && index[axis] < affected.end[axis];
            if (!inside && view_load(&old, index).u != view_load(&new, index).u)
                ck_abort_msg("%s of input %d reaches past %s in\n%s", box_text(&region).text, input,
                             box_text(&affected).text, graph_to_text(s->graph));
        }
        tensor_unref(after[i]);
    }
}

TEST(a_region_of_an_input_changes_nothing_outside_what_it_affects) {
    for (int seed = 0; seed < SEEDS; seed++) {
        g_auto(Sample) s = sample_new(seed);
        g_autoptr(GPtrArray) before = evaluated(s.graph, s.inputs);
        for (int input = 0; input < s.node->op.input_count; input++)
            if (count_of(s.node->inputs[input]) > 0)
                check_affects(&s, input, before);
    }
}

TEST(an_in_place_variant_gives_the_same_result) {
    int tried = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
        g_auto(Sample) s = sample_new(seed);
        g_autoptr(GPtrArray) operands = sample_operands(&s), expected = evaluated(s.graph, s.inputs);
        const Op *op = &s.node->op;
        InplaceVariant variants[MAX_INPLACE_VARIANTS];
        int count = op->primitive->inplace ? op->primitive->inplace(s.node, variants) : 0;
        for (const InplaceVariant *variant = variants; variant < variants + count; variant++, tried++) {
            View inputs[MAX_OPERANDS], outputs[2];
            for (int i = 0; i < op->input_count; i++) {
                Box all = box_whole(&s.node->inputs[i]->type);
                inputs[i] = copied_part(&s, operands->pdata[i], &all);
            }
            for (int i = 0; i < op->output_count; i++)
                outputs[i] =
                    i == variant->output ? inputs[variant->input] : shuffled_view(&s, &s.node->outputs[i].type);
            ck_assert(op_evaluate(op, inputs, outputs, NULL));
            Box all = box_whole(&outputs[0].type);
            for (int i = 0; i < op->output_count; i++)
                assert_holds_part(&s, &outputs[i], expected->pdata[i], &all);
        }
    }
    ck_assert_int_gt(tried, 300);
}

static int64_t pick_extreme(const Sample *s) {
    static const int64_t numbers[] = {
        INT64_MIN, -((int64_t)1 << 60), -MAX_ELEMENTS,    -7,       -1, 0, 1, 2, 9, 1 << 24,
        INT32_MAX, MAX_ELEMENTS,        (int64_t)1 << 60, INT64_MAX};
    return numbers[sample_pick(s, 0, G_N_ELEMENTS(numbers) - 1)];
}

static void spoil_attributes(const Sample *s, const Field *fields, char *attrs) {
    for (const Field *field = fields; field && field->name; field++) {
        Dims *list = (Dims *)(attrs + field->offset);
        if (sample_pick(s, 0, 3) > 0)
            continue;
        if (field->kind == FIELD_INT)
            *(int64_t *)(attrs + field->offset) = pick_extreme(s);
        else if (field->kind == FIELD_DIMS && list->count > 0 && sample_pick(s, 0, 7) > 0)
            list->at[sample_pick(s, 0, list->count - 1)] = pick_extreme(s);
        else if (field->kind == FIELD_DIMS)
            list->count = (int)sample_pick(s, 0, 4);
    }
}

static Type spoiled_type(const Sample *s, Type type) {
    int64_t fault = sample_pick(s, 0, 15);
    if (fault == 0)
        type.dtype = sample_pick(s, 1, DT_COUNT - 1);
    else if (fault == 1)
        type = type_make(type.dtype, dims_filled((int)sample_pick(s, 0, 4), 2));
    else if (fault == 2 && type.rank > 0)
        type.dims[sample_pick(s, 0, type.rank - 1)] = sample_pick(s, 0, 1) * 8;
    return type;
}

// The operands have no room to spare, so the sanitizers see any step outside them.
TEST(what_inference_accepts_can_be_evaluated) {
    int accepted = 0, refused = 0;
    for (int seed = 0; seed < 8 * SEEDS; seed++) {
        g_auto(Sample) s = sample_new(seed);
        Op op = s.node->op;
        g_autofree char *attrs = g_memdup2(op.attrs, op.primitive->attrs_size);
        spoil_attributes(&s, op.primitive->fields, attrs);
        op.attrs = attrs;
        View inputs[MAX_OPERANDS], outputs[2];
        Type input_types[MAX_OPERANDS], output_types[2];
        for (int i = 0; i < op.input_count; i++) {
            input_types[i] = spoiled_type(&s, s.node->inputs[i]->type);
            inputs[i] = shuffled_view(&s, &input_types[i]);
        }
        g_autoptr(GError) error = NULL;
        if (!op_infer(&op, input_types, output_types, &error)) {
            refused += error != NULL;
        } else if (type_count(&output_types[0]) < 10000) {
            for (int i = 0; i < op.output_count; i++)
                outputs[i] = shuffled_view(&s, &output_types[i]);
            op_evaluate(&op, inputs, outputs, &error);
            assert_no_error(error);
            accepted++;
        }
    }
    ck_assert_int_gt(accepted, SEEDS);
    ck_assert_int_gt(refused, SEEDS);
}

#define WINDOW_3X3 "kernel=[3,3] strides=[2,1] dilations=[1,2] pads_begin=[1,2] pads_end=[1,2] "

static const struct {
    const char *text;
    int input;
    Box output;
    const char *read;
} halos[] = {
    {"%x: f32[2,8,20,20] = input %w: f32[12,2,3,3] = input %y = conv(%x, %w) " WINDOW_3X3 "size=[10,20] groups=4",
     0,
     {4, {1, 3, 2, 0}, {2, 9, 4, 5}},
     "[1:2,2:6,3:8,0:7]"},
    {"%g: f32[2,12,10,20] = input %w: f32[12,2,3,3] = input %y = conv_transpose(%g, %w) " WINDOW_3X3
     "size=[20,20] groups=4",
     0,
     {4, {0, 2, 4, 5}, {1, 4, 8, 6}},
     "[0:1,3:6,2:5,3:8]"},
    {"%x: f32[2,8,20,20] = input %g: f32[2,12,10,20] = input %y = conv_weight_grad(%x, %g) " WINDOW_3X3 "groups=1",
     0,
     {4, {0, 5, 0, 0}, {4, 7, 1, 1}},
     "[0:2,5:7,0:18,0:18]"},
    {"%x: f32[1,4,20,20] = input %y = pool(%x) kind=max " WINDOW_3X3 "size=[10,20]",
     0,
     {4, {0, 1, 9, 10}, {1, 2, 10, 12}},
     "[0:1,1:2,17:20,8:14]"},
    {"%x: f32[2,3] = input %i: i32[6,1] = constant [0,0,1,1,2,2] %y = resample(%x, %i) axes=[1] origin=[0]",
     0,
     {2, {1, 3}, {2, 5}},
     "[1:2,1:3]"},
    {"%x: f32[4,6,5] = input %y = reshape(%x) dims=[24,5]", 0, {2, {7, 1}, {10, 3}}, "[1:2,1:4,1:3]"},
    {"%x: f32[2,8,3] = input %b: f32[8] = input %y = add_bias(%x, %b)", 1, {3, {0, 2, 0}, {1, 5, 3}}, "[2:5]"},
};

REPEATED_TEST(a_region_reads_only_its_halo, G_N_ELEMENTS(halos)) {
    g_autoptr(Graph) graph = parsed("%s output %%y", halos[_i].text);
    Box read = node_reads(graph_output(graph, 0)->value->node, halos[_i].input, &halos[_i].output);
    Label text = box_text(&read);
    ck_assert_str_eq(text.text, halos[_i].read);
}

static Value *decomposed(Builder *b, Node *node, void *wanted) {
    return node == wanted ? node->op.primitive->decompose(b, node) : NULL;
}

static const char *const long_rows[] = {
    "softmax(%x) axis=1",
    "softmax(%x) axis=0 log=true",
    "normalize(%x) epsilon=0.01 rms=true",
    "normalize(%x, %s, %s) epsilon=0.01",
    "scan(%x) op=add axis=1",
    "sort(%x) axis=1 count=3 descending=true",
};

REPEATED_TEST(a_decomposition_computes_what_its_node_does, G_N_ELEMENTS(long_rows)) {
    g_autoptr(Graph) graph = parsed("%%x: f64[2,23,3] = input %%s: f64[3] = input %%y = %s output %%y", long_rows[_i]);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1), expected = evaluated(graph, inputs);
    Node *node = graph_output(graph, 0)->value->node;
    ck_assert_int_ge(node->op.primitive->row_axis(node), 0);
    ck_assert(graph_rewrite(graph, decomposed, node, 0, NULL));
    ck_assert_ptr_ne(graph_output(graph, 0)->value->node, node);
    g_autoptr(GPtrArray) actual = evaluated(graph, inputs);
    assert_tensors_close(expected, actual, 1e-12);
}

static const struct {
    const char *text;
    double flops;
} arithmetic[] = {
    {"%x: f32[2,3,5] = input %w: f32[2,5,7] = input %y = matmul(%x, %w)", 2 * (2 * 3 * 7) * 5},
    {"%x: f32[2,8,20,20] = input %w: f32[12,2,3,3] = input %y = conv(%x, %w) " WINDOW_3X3 "size=[10,20] groups=4",
     2 * (2 * 12 * 10 * 20) * (2 * 3 * 3)},
    {"%g: f32[2,12,10,20] = input %w: f32[12,2,3,3] = input %y = conv_transpose(%g, %w) " WINDOW_3X3
     "size=[20,20] groups=4",
     2 * (2 * 12 * 10 * 20) * (2 * 3 * 3)},
    {"%x: f32[2,8,20,20] = input %g: f32[2,12,10,20] = input %y = conv_weight_grad(%x, %g) " WINDOW_3X3 "groups=4",
     2 * (2 * 12 * 10 * 20) * (2 * 3 * 3)},
    {"%x: f32[2,8] = input %y = softmax(%x) axis=1", 0},
};

REPEATED_TEST(flops_count_each_multiply_add_twice, G_N_ELEMENTS(arithmetic)) {
    g_autoptr(Graph) graph = parsed("%s output %%y", arithmetic[_i].text);
    ck_assert_double_eq(node_flops(graph_output(graph, 0)->value->node), arithmetic[_i].flops);
}
