// Random ops, by the statistics of many draws. The bounds are several standard errors wide, and the seed is fixed.
#include "tests/frontend/ops/nodes.h"

#include <math.h>

// The mean of the product of each element and the one `lag` before it, or of the elements if `lag` is negative.
static double mean_at_lag(const Tensor *x, int64_t lag) {
    int64_t count = type_count(&x->type);
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += tensor_double(x, i) * (lag < 0 ? 1 : tensor_double(x, (i + count - lag) % count));
    return sum / (double)count;
}

static void assert_draws(const char *node, const char *inputs, double mean, double variance) {
    g_autoptr(Tensor) x = node_result(node, inputs, "host");
    g_autoptr(Tensor) on_tiles = node_result(node, inputs, "mk2");
    double error = 5 / sqrt((double)type_count(&x->type));
    ck_assert_double_eq_tol(mean_at_lag(x, -1), mean, error * sqrt(variance));
    mean = mean_at_lag(x, -1);
    ck_assert_double_eq_tol(mean_at_lag(x, 0) - mean * mean, variance, 2 * error * variance);
    // Neighbours in a row and in a column are uncorrelated.
    ck_assert_double_eq_tol(mean_at_lag(x, 1), mean * mean, error * variance);
    ck_assert_double_eq_tol(mean_at_lag(x, x->type.dims[1]), mean * mean, error * variance);
    for (int64_t i = 0; i < type_count(&x->type); i += 97)
        ck_assert_double_eq_tol(tensor_double(on_tiles, i), tensor_double(x, i), 1e-4);
}

TEST(draws_have_the_mean_and_the_variance_of_their_distribution) {
    assert_draws("RandomUniform 1 shape=[100,100] low=-1. high=5.", "", 2, 3);
    assert_draws("RandomNormalLike 1 mean=1. scale=2.", "f32[100,100]", 1, 4);
    // A logit of log(3) has three times the chance of a logit of 0.
    assert_draws("Multinomial 7 sample_size=5000", "f32[2,3] 0,-inf,1.0986123,0,-inf,1.0986123", 1.5, 0.75);
}

TEST(certain_chances_are_certain) {
    assert_node_gives("Bernoulli 15 dtype=9", "f32[4] 0,1,1,0", "bool[4] 0,1,1,0");
}

TEST(a_seed_attribute_chooses_the_draws) {
    g_autoptr(Tensor) first = node_result("RandomUniform 1 shape=[8] seed=1.", "", "host");
    g_autoptr(Tensor) again = node_result("RandomUniform 1 shape=[8] seed=1.", "", "mk2");
    g_autoptr(Tensor) other = node_result("RandomUniform 1 shape=[8] seed=2.", "", "host");
    ck_assert(tensor_equal(first, again));
    ck_assert(!tensor_equal(first, other));
}

TEST(dropout_keeps_the_mean_in_training_and_everything_otherwise) {
    g_autoptr(GString) ones = g_string_new("f32[50,100] 1");
    for (int i = 1; i < 5000; i++)
        g_string_append(ones, ",1");
    assert_draws("Dropout 13", g_string_append(ones, "; f32[] 0.75; bool[] 1")->str, 1, 3);
    assert_node_gives("Dropout 13", "f32[2] 1,2; f32[] 0.75; bool[] 0", "f32[2] 1,2; bool[2] 1,1");
    assert_node_refused("Dropout 13", "f32[2]; const f32[] 1; const bool[] 1", "ratio");
}
