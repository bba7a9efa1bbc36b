// A batched graph gives what its copies give one at a time.
#include "passes/batch/batch.h"
#include "tests/property/generate.h"
#include "tests/support/graphs.h"

#include <string.h>

enum { COPIES = 3, SEEDS = 40 };

static Tensor *part_of(const Tensor *whole, const Type *type, int copy) {
    Tensor *part = tensor_new(type, NULL);
    memcpy(part->data, (const char *)whole->data + copy * type_bytes(type), type_bytes(type));
    return part;
}

// Bit i of `shared` keeps input i from being batched. Returns whether every node had a rule.
static bool assert_batches(const Graph *one, Graph *many, uint32_t shared, uint32_t seed, double tolerance) {
    g_autofree InputRole *roles = g_new0(InputRole, one->inputs->len);
    for (int i = 0; i < (int)one->inputs->len; i++)
        roles[i] = rank_of(graph_input(one, i)) == 0 || shared >> i % 32 & 1 ? INPUT_SHARED : INPUT_JOINED;
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GError) error = NULL;
    bool built = graph_batch(many, &(Batching){COPIES, 1, roles, .notes = notes}, &error) && graph_verify(many, &error);
    ck_assert_msg(built, "seed %u: %s", seed, error ? error->message : "");
    g_autoptr(GPtrArray) inputs = random_inputs(many, seed), outputs = evaluated(many, inputs);
    for (int copy = 0; copy < COPIES; copy++) {
        g_autoptr(GPtrArray) own = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
        for (int i = 0; i < (int)inputs->len; i++)
            g_ptr_array_add(own, part_of(inputs->pdata[i], &graph_input(one, i)->type, roles[i] ? copy : 0));
        g_autoptr(GPtrArray) expected = evaluated(one, own);
        g_autoptr(GPtrArray) actual = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
        for (int i = 0; i < (int)outputs->len; i++) {
            const Tensor *all = outputs->pdata[i], *wanted = expected->pdata[i];
            ck_assert_int_eq(all->type.dims[0], COPIES);
            ck_assert_int_eq(type_count(&all->type), COPIES * type_count(&wanted->type));
            g_ptr_array_add(actual, part_of(all, &wanted->type, copy));
        }
        g_autofree char *difference = describe_difference(expected, actual, tolerance);
        ck_assert_msg(!difference, "seed %u, copy %d: %s", seed, copy, difference);
    }
    return notes->len == 0;
}

REPEATED_TEST(random_graphs_give_each_copy_its_own_results, 8) {
    for (uint32_t seed = _i * SEEDS; seed < (uint32_t)(_i + 1) * SEEDS; seed++) {
        GraphRecipe recipe = {seed, DT_F32};
        g_autoptr(Graph) one = generate_graph(&recipe), many = generate_graph(&recipe);
        for (int i = 0; i < (int)many->outputs->len; i++)
            graph_output(many, i)->updates = -1; // as in an imported graph
        assert_batches(one, many, seed % 2 ? seed * 2654435761U >> 8 : 0, seed, 1e-5);
    }
}

static const struct {
    const char *text;
    const char *shape; // that the op is given, or NULL if it has no rule
} forms[] = {
    {"%x: f32[1,2,5] = input  %w: f32[4,2,3] = constant random(1)\n"
     "%y = conv(%x, %w) kernel=[3] strides=[1] dilations=[1] pads_begin=[0] pads_end=[0] size=[3] groups=1",
     "f32\\[3,4,3\\] = conv"},
    {"%x: f32[1,4,5] = input  %w: f32[5,2] = constant random(1)  %r = reshape(%x) dims=[4,5]  %y = matmul(%r, %w)",
     "f32\\[12,2\\] = matmul"},
    {"%x: f32[5,1] = input  %w: f32[2,5] = constant random(1)  %y = matmul(%w, %x)", "f32\\[3,2\\] = matmul"},
    {"%x: f32[1,2,4,4] = input  %y = softmax(%x) axis=3", "f32\\[3,2,4,4\\] = softmax"},
    {"%x: f32[1,4,2] = input  %w: f32[1,2,3] = input  %p: f32[1,2,3] = constant [0,1,2,3,4,-1]\n"
     "%y = sample(%x, %p, %w) combine=add",
     "f32\\[3,3,2\\] = sample"},
    {"%x: f32[4,2] = input  %y = reduce(%x) op=add axes=[0]", "f32\\[3,1,2\\] = reduce"},
    {"%x: f32[1,2,5] = input  %w: f32[4,2,3] = input\n"
     "%y = conv(%x, %w) kernel=[3] strides=[1] dilations=[1] pads_begin=[0] pads_end=[0] size=[3] groups=1",
     NULL},
    {"%x: f32[1] = input  %c = less(%x, 0)\n"
     "%y = if(%c, %x) { %a: f32[1] = input  %b = exp(%a)  output %b } else { %a: f32[1] = input  output %a }",
     NULL},
};

REPEATED_TEST(copies_join_an_axis_that_the_op_has, G_N_ELEMENTS(forms)) {
    g_autoptr(Graph) one = parsed("%s  output %%y", forms[_i].text), many = parsed("%s  output %%y", forms[_i].text);
    ck_assert(assert_batches(one, many, 0, 1, 1e-6) == (forms[_i].shape != NULL));
    if (forms[_i].shape)
        assert_text_matches(many, forms[_i].shape);
}
