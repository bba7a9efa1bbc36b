// Fourier transforms, against the sum that defines them.
#include "tests/frontend/ops/nodes.h"

#include <math.h>

// By a table, in two rounds, by convolution, and in two rounds of which one is by convolution.
static const int lengths[] = {30, 600, 521, 1042};

REPEATED_TEST(a_transform_of_any_length_is_the_defining_sum, G_N_ELEMENTS(lengths)) {
    int length = lengths[_i];
    g_autoptr(GString) input = g_string_new(NULL), spectrum = g_string_new(NULL);
    g_string_printf(input, "f64[1,%d,2] ", length);
    g_string_assign(spectrum, input->str);
    for (int k = 0; k < length; k++) {
        double real = 0, imaginary = 0;
        for (int n = 0; n < length; n++) {
            double angle = -2 * G_PI * (n * k % length) / length;
            real += (n % 7) * cos(angle) - (n * n % 5) * sin(angle);
            imaginary += (n % 7) * sin(angle) + (n * n % 5) * cos(angle);
        }
        g_string_append_printf(input, "%s%d,%d", k ? "," : "", k % 7, k * k % 5);
        g_string_append_printf(spectrum, "%s%.17g,%.17g", k ? "," : "", real, imaginary);
    }
    assert_node_gives("DFT 20", input->str, spectrum->str);
    assert_node_gives("DFT 20 inverse=1", spectrum->str, input->str);
}

TEST(half_a_spectrum_gives_back_a_real_signal) {
    assert_node_gives("DFT 17 onesided=1", "f32[1,4,1] 1,2,3,4", "f32[1,3,2] 10,0,-2,2,-2,0");
    assert_node_gives("DFT 17 onesided=1 inverse=1", "f32[1,3,2] 10,0,-2,2,-2,0", "f32[1,4,1] 1,2,3,4");
    assert_node_refused("DFT 17", "f32[1,4,1]; i64[] 1099511627776", "dft_length");
}

TEST(frames_are_windowed_and_a_partial_one_is_dropped) {
    assert_node_gives("STFT 17", "f32[1,6,1] 1,2,3,4,5,6; i64[] 3; f32[2] 1,10", "f32[1,2,2,2] 21,0,-19,0,54,0,-46,0");
    assert_node_refused("STFT 17", "f32[1,6,1]; i64[] 0; f32[2]", "apart");
}

TEST(hammings_coefficients_change_with_opset_29) {
    assert_node_gives("HammingWindow 17", "i64[] 2", "f32[2] 0.08695652,1");
    assert_node_gives("HammingWindow 29", "i64[] 2", "f32[2] 0.08,1");
}

TEST(a_periodic_window_leaves_out_its_last_point) {
    assert_node_gives("HannWindow 17", "i64[] 4", "f32[4] 0,0.5,1,0.5");
    assert_node_gives("BlackmanWindow 17 periodic=0", "i64[] 5", "f32[5] 0,0.34,1,0.34,0");
}
