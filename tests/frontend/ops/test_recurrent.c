// RNN, GRU and LSTM, with activations chosen so that the recurrences can be worked out by hand.
#include "tests/frontend/ops/nodes.h"
#include "tests/support/sessions.h"

// Two examples of three steps, where each step adds its input to ten times the state.
#define DIGITS "f32[3,2,1] 1,4,2,5,3,6; f32[1,1,1] 1; f32[1,1,1] 10"

TEST(a_reverse_layer_starts_from_the_end_of_each_sequence) {
    assert_node_gives("RNN 14 activations={Relu}", DIGITS "; none; i32[2] 3,2",
                      "f32[3,1,2,1] 1,4,12,45,123,0; f32[1,2,1] 123,45");
    assert_node_gives("RNN 14 activations={Relu} direction=reverse", DIGITS "; none; i32[2] 3,2",
                      "f32[3,1,2,1] 321,54,32,5,3,0; f32[1,2,1] 321,54");
    assert_node_refused("RNN 14", DIGITS "; none; i32[2] 4,2", "range");
}

TEST(each_activation_takes_its_own_parameters) {
    assert_node_gives("RNN 14 layout=1 direction=bidirectional activations={Affine,Affine} activation_alpha=[2.,3.]",
                      "f32[1,2,1] 1,10; f32[2,1,1] 1,1; f32[2,1,1] 1,1", "f32[1,2,2,1] 2,93,24,30; f32[1,2,1] 24,93");
}

TEST(gradients_flow_back_through_time) {
    assert_node_gradient("RNN 14 activations={Relu}", DIGITS, "f32[3,1,2,1] 0,0,0,1,1,0", "f32[3,2,1] 100,10,10,1,1,0");
}

TEST(the_reset_gate_scales_the_recurrent_bias_only_if_it_comes_after_the_product) {
    // Both gates are 1/2 and the state is 4, so the candidate is 3 * 2 + 8, or (3 * 4 + 8) / 2.
#define ONE_STEP "f32[1,1,1]; f32[1,3,1]; f32[1,3,1] 0,0,3; f32[1,6] 0,0,0,0,0,8; none; f32[1,1,1] 4"
    assert_node_gives("GRU 14 activations={Sigmoid,Relu}", ONE_STEP, "f32[1,1,1,1] 9");
    assert_node_gives("GRU 14 activations={Sigmoid,Relu} linear_before_reset=1", ONE_STEP, "f32[1,1,1,1] 7");
}

TEST(the_output_gate_peeps_at_the_new_memory) {
    // i = 2 + 1, f = 5 + 2, c = 7, so the memory is 7 * 1 + 3 * 7; then o = 3 + 0.5 * 28.
    assert_node_gives("LSTM 14 activations={Relu,Relu,Relu}",
                      "f32[1,1,1] 1; f32[1,4,1] 2,3,5,7; f32[1,4,1]; none; none; none; f32[1,1,1] 1; f32[1,3] 1,0.5,2",
                      "f32[1,1,1,1] 476; f32[1,1,1] 476; f32[1,1,1] 28");
}

// Every gate is the input. Over a range of 10,000 that would round to 0.
TEST(unused_steps_do_not_widen_a_quantised_range) {
    assert_node_gives("com.microsoft::DynamicQuantizeLSTM 1 hidden_size=1 activations={Relu,Relu,Relu}",
                      "f32[2,1,1] 1,10000; i8[1,1,4] 1,1,1,1; i8[1,1,4]; none; i32[1] 1; none; none; none; "
                      "f32[1] 1; i8[1]; f32[1] 1; i8[1]",
                      "f32[2,1,1,1] 1,0");
}

TEST(an_empty_sequence_keeps_its_state) {
    assert_node_gives("RNN 14", "f32[0,1,1]; f32[1,1,1]; f32[1,1,1]; none; none; f32[1,1,1] 5",
                      "f32[0,1,1,1]; f32[1,1,1] 5");
    assert_node_gives("RNN 14", "f32[1000000000,0,1]; f32[1,1,1]; f32[1,1,1]", "f32[1000000000,1,0,1]");
    assert_node_refused("LSTM 14 hidden_size=2", "f32[1,1,1]; f32[1,4,1]; f32[1,4,1]", "shape must be");
}

// Each step adds 1 to the state of its direction. The shares are too many to compute at once.
TEST(a_very_long_sequence_is_taken_in_blocks) {
    g_autoptr(Session) session = session_of(
        "(x: f32[1,1,1], lengths: i32[500]) -> (picked, last) { dims = i64[3] {17000, 500, 1}; long = Expand(x, dims);"
        "w = f32[2,1,1] {1, 1}; y, h = RNN(long, w, w, _, lengths) direction=\"bidirectional\""
        " activations=[\"Relu\", \"Relu\"]; at = i64[4] {0, 5000, 16899, 16900}; zero = i64[] {0};"
        "steps = Gather(y, at); picked = Gather(steps, zero) axis=2; last = Gather(h, zero) axis=1; }",
        NULL);
    g_autoptr(GString) inputs = g_string_new("f32[1,1,1] {1}; i32[500] {16900");
    for (int i = 1; i < 500; i++)
        g_string_append(inputs, ", 0");
    assert_run_gives(session, g_string_append(inputs, "}")->str,
                     "f32[4,2,1] {1, 16900, 5001, 11900, 16900, 1, 0, 0}; f32[2,1] {16900, 16900}");
}
