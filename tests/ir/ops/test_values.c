// The reference evaluations, against worked examples and the defining formulas.
#include "tests/ir/ops/samples.h"

#include <math.h>

#define WINDOW(kernel, stride, begin, end, size)                                                        \
    " kernel=[" #kernel "] strides=[" #stride "] dilations=[1] pads_begin=[" #begin "] pads_end=[" #end \
    "] size=[" #size "]"
#define FIVE "%x: f32[1,1,5] = constant [3,7,7,1,2] "
#define SIX "%x: f32[2,3] = constant [1,2,3,4,5,6] "

// Each text computes %y, and the second string is what that must be.
static const char *const examples[][2] = {
    {FIVE "%y = pool(%x) kind=max" WINDOW(3, 2, 1, 1, 3), "f32[1,1,3] = constant [7,7,2]"},
    {FIVE "%y = pool(%x) kind=argmax" WINDOW(3, 2, 1, 1, 3), "i32[1,1,3] = constant [2,0,1]"},
    {FIVE "%y = pool(%x) kind=average" WINDOW(3, 2, 1, 0, 3), "f32[1,1,3] = constant [5,5,1.5]"},
    {FIVE "%y = pool(%x) kind=average_padded" WINDOW(4, 2, 1, 0, 3), "f32[1,1,3] = constant [4.25,4.25,1.5]"},
    {FIVE "%y = unpool(%x)" WINDOW(2, 1, 0, 0, 6), "f32[1,1,6] = constant [3,10,14,8,3,2]"},
    {FIVE "%t: i32[1,1,5] = constant [1,0,1,1,0] %y = unpool(%x, %t)" WINDOW(2, 1, 0, 0, 6),
     "f32[1,1,6] = constant [0,10,0,7,3,0]"},
    {FIVE "%y = sort(%x) axis=2 count=4 descending=true", "i64[1,1,4] = constant [1,2,0,4]"},
    {"%x: f32[9] = constant [5,nan,4,3,0,8,-1,0,2] %y = sort(%x) count=2", "i64[2] = constant [6,4]"},
    {"%x: f32[4] = constant [inf,nan,4,nan] %y = sort(%x) count=1 descending=true", "i64[1] = constant [1]"},
    {SIX "%y = reduce(%x) op=mul axes=[1]", "f32[2,1] = constant [6,120]"},
    {"%x: f32[2,0] = constant [] %y = reduce(%x) op=max axes=[1]", "f32[2,1] = constant [-inf,-inf]"},
    {"%x: f32[3] = constant [16777216,1,1] %y = reduce(%x) op=add axes=[0]", "f32[1] = constant [16777218]"},
    {SIX "%y = scan(%x) op=add axis=1", "f32[2,3] = constant [1,3,6,4,9,15]"},
    {SIX "%t = transpose(%x) permutation=[1,0] %y = matmul(%x, %t)", "f32[2,2] = constant [14,32,32,77]"},
    {"%x: i16[1,2] = constant [300,-2] %w: i16[2,1] = constant [300,5] %y = matmul(%x, %w) widen=true",
     "i32[1,1] = constant [89990]"},
    {SIX "%y = slice(%x) begin=[1,2] step=[-1,-2] dims=[2,2]", "f32[2,2] = constant [6,4,3,1]"},
    {SIX "%f: f32[] = constant [9] %y = pad(%x, %f) begin=[0,1] step=[1,2] dims=[2,6]",
     "f32[2,6] = constant [9,1,9,2,9,3,9,4,9,5,9,6]"},
    {SIX "%z: f32[2,1] = constant [7,8] %y = concat(%z, %x) axis=1", "f32[2,4] = constant [7,1,2,3,8,4,5,6]"},
    {SIX "%t = reshape(%x) dims=[1,3,2] %i: i64[1,3] = constant [7,4,5] %y = gather(%t, %i) origin=5",
     "f32[1,3,2] = constant [5,6,0,0,1,2]"},
    {"%t: f32[1,3,1] = constant [1,2,3] %i: i64[1,3] = constant [2,2,3] %y = scatter(%t, %i, %t) combine=copy",
     "f32[1,3,1] = constant [1,2,2]"},
    {"%t: f32[1,3,1] = constant [1,2,3] %i: i64[1,3] = constant [2,2,0] %y = scatter(%t, %i, %t) combine=add",
     "f32[1,3,1] = constant [4,2,6]"},
    {SIX "%i: i32[2,2] = constant [0,2,1,-1] %w: f32[2,2] = constant [0.25,0.75,2,5] "
         "%y = resample(%x, %i, %w) axes=[1] origin=[0] weighted=true",
     "f32[2,2] = constant [2.5,4,5.5,10]"},
    {"%x: f32[3] = constant [1000,1000,-inf] %y = softmax(%x)", "f32[3] = constant [0.5,0.5,0]"},
    {"%x: f32[2] = constant [0,-1000] %y = softmax(%x) log=true", "f32[2] = constant [0,-1000]"},
    {"%x: f32[2] = constant [1,7] %s: f32[2] = constant [5,10] %y = normalize(%x, %s, %x) epsilon=16",
     "f32[2] = constant [-2,13]"},
    {"%x: f32[2] = constant [1,7] %y = normalize(%x) rms=true", "f32[2] = constant [0.2,1.4]"},
};

REPEATED_TEST(a_worked_example_comes_out_right, G_N_ELEMENTS(examples)) {
    g_autoptr(Graph) graph = parsed("%s %%expected: %s output %%y output %%expected", examples[_i][0], examples[_i][1]);
    g_autoptr(GPtrArray) none = g_ptr_array_new(), outputs = evaluated(graph, none);
    ck_assert_msg(tensor_equal(outputs->pdata[0], outputs->pdata[1]), "%s", examples[_i][0]);
}

// Few distinct numbers make many ties, which go in the order of their indices either way.
REPEATED_TEST(a_long_sort_gives_the_first_indices_in_order, 2) {
    g_autoptr(Graph) graph =
        parsed("%%x: i32[1000] = input  %%y = sort(%%x) count=700 descending=%s  output %%y", _i ? "true" : "false");
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0), outputs = evaluated(graph, inputs);
    int64_t place = 0;
    for (int turn = -4; turn <= 4; turn++)
        for (int64_t i = 0; i < 1000 && place < 700; i++)
            if (tensor_int(inputs->pdata[0], i) == (_i ? -turn : turn))
                ck_assert_int_eq(tensor_int(outputs->pdata[0], place++), i);
    ck_assert_int_eq(place, 700);
}

// y[n, m, o] = the sum over c and t of w[m, c, t] * x[n, group * C + c, o * stride - pad + t * dilation]
static double convolve_by_formula(const ConvAttrs *conv, const View *x, const View *w, const int64_t *output) {
    const Window *window = &conv->window;
    int64_t group = output[1] / (w->type.dims[0] / conv->groups);
    double sum = 0;
    FOR_EACH_INDEX (tap, w->type.dims, w->type.rank) {
        int64_t at[MAX_RANK] = {output[0], group * w->type.dims[1] + tap[1]};
        bool inside = tap[0] == output[1];
        for (int i = 0; i < window->kernel.count; i++) {
            at[2 + i] =
                output[2 + i] * window->strides.at[i] - window->pads_begin.at[i] + tap[2 + i] * window->dilations.at[i];
            inside &= at[2 + i] >= 0 && at[2 + i] < x->type.dims[2 + i];
        }
        if (inside)
            sum += view_load(w, tap).f * view_load(x, at).f;
    }
    return sum;
}

// Its two transposes are tested as its gradients.
TEST(convolution_follows_its_formula) {
    double worst = 0, largest = 0;
    for (int seed = 0; seed < 60 * SAMPLE_KINDS; seed++) {
        g_auto(Sample) s = sample_new(seed);
        if (s.node->op.primitive != &conv_primitive)
            continue;
        g_autoptr(GPtrArray) outputs = evaluated(s.graph, s.inputs);
        View x = tensor_view(s.inputs->pdata[0]), w = tensor_view(s.inputs->pdata[1]),
             y = tensor_view(outputs->pdata[0]);
        FOR_EACH_INDEX (index, y.type.dims, y.type.rank) {
            double expected = convolve_by_formula(s.node->op.attrs, &x, &w, index);
            worst = fmax(worst, fabs(view_load(&y, index).f - expected));
            largest = fmax(largest, fabs(expected));
        }
    }
    ck_assert_double_lt(worst, 1e-12);
    ck_assert_double_gt(largest, 1);
}
