// Fourier transforms, window functions and the mel filter bank.
//
// A short transform is a product with a table of roots of unity. A long one is split, by Cooley and Tukey's method,
// into two rounds of shorter ones, and one of prime length becomes a convolution, by Bluestein's. So the tables grow
// linearly with the length, and the work is still matrix products.
#include "frontend/ops/common.h"

enum { MAX_TABLE_LENGTH = 512, MAX_SIGNAL_LENGTH = 1 << 24 };

// `imaginary` is NULL for real numbers.
typedef struct {
    Value *real, *imaginary;
} Complex;

// cos(2 pi part / whole), with exact zeros: a real signal's transform is then exactly real where it should be.
static double turn_cosine(int64_t part, int64_t whole) {
    part %= whole;
    return 4 * part == whole || 4 * part == 3 * whole ? 0 : cos(2 * G_PI * (double)part / (double)whole);
}

// Sets entry `index` to exp(-2 pi i part / whole).
static void set_root(Tensor *real, Tensor *imaginary, int64_t index, int64_t part, int64_t whole) {
    tensor_set_double(real, index, turn_cosine(part, whole));
    tensor_set_double(imaginary, index, turn_cosine(4 * part + whole, 4 * whole));
}

// [rows, columns]: exp(-2 pi i row column / length)
static Complex roots_table(Builder *b, DType dtype, int64_t rows, int64_t columns, int64_t length) {
    Tensor *real = build_tensor(b, dtype, DIMS(rows, columns)),
           *imaginary = build_tensor(b, dtype, DIMS(rows, columns));
    for (int64_t i = 0; i < rows * columns; i++)
        set_root(real, imaginary, i, (i / columns) * (i % columns), length);
    Value *first = build_constant(b, real);
    return (Complex){first, build_constant(b, imaginary)};
}

// x times y, which is not real, under either the elementwise or the matrix product.
static Complex complex_product(Builder *b, Value *(*multiply)(Builder *, Value *, Value *), Complex x, Complex y) {
    Complex z = {multiply(b, x.real, y.real)};
    z.imaginary = multiply(b, x.real, y.imaginary);
    if (x.imaginary) {
        z.real = build_sub(b, z.real, multiply(b, x.imaginary, y.imaginary));
        z.imaginary = build_add(b, z.imaginary, multiply(b, x.imaginary, y.real));
    }
    return z;
}

static Complex conjugate(Builder *b, Complex x) {
    return (Complex){x.real, x.imaginary ? build_unary(b, OP_NEG, x.imaginary) : NULL};
}

static Complex complex_scaled(Builder *b, Complex x, Value *factor) {
    Value *real = build_mul(b, x.real, factor);
    return (Complex){real, x.imaginary ? build_mul(b, x.imaginary, factor) : NULL};
}

static Complex complex_fitted(Builder *b, Complex x, int64_t length) {
    Value *real = fitted(b, x.real, -1, length, NULL);
    return (Complex){real, x.imaginary ? fitted(b, x.imaginary, -1, length, NULL) : NULL};
}

static Complex complex_reshaped(Builder *b, Complex x, Dims dims) {
    Value *real = build_reshape(b, x.real, dims);
    return (Complex){real, x.imaginary ? build_reshape(b, x.imaginary, dims) : NULL};
}

static Complex complex_swapped(Builder *b, Complex x) {
    Value *real = last_axes_swapped(b, x.real);
    return (Complex){real, x.imaginary ? last_axes_swapped(b, x.imaginary) : NULL};
}

static Complex transformed(Builder *b, Complex x, int64_t bins);

// The inverse transform is the forward one between two conjugations.
static Complex inverse_transformed(Builder *b, Complex x) {
    int64_t length = dim_of(x.real, -1);
    Complex sums = conjugate(b, transformed(b, conjugate(b, x), length));
    return complex_scaled(b, sums, build_number(b, x.real, 1 / (double)length));
}

// Sees each row as a matrix of `height` rows: transforms its columns, turns each entry, and transforms its rows.
static Complex transformed_in_two_rounds(Builder *b, Complex x, int64_t height) {
    int64_t rows = dim_of(x.real, 0), length = dim_of(x.real, 1), width = length / height;
    Complex y = transformed(b, complex_swapped(b, complex_reshaped(b, x, DIMS(rows, height, width))), height);
    y = complex_product(b, build_mul, y, roots_table(b, dtype_of(x.real), width, height, length));
    y = transformed(b, complex_swapped(b, y), width);
    return complex_reshaped(b, complex_swapped(b, y), DIMS(rows, length));
}

// [size]: exp(-pi i n^2 / length), where n is the distance from index 0 round a circle.
static Complex chirp(Builder *b, DType dtype, int64_t size, int64_t length) {
    Tensor *real = build_tensor(b, dtype, DIMS(size)), *imaginary = build_tensor(b, dtype, DIMS(size));
    for (int64_t i = 0; i < size; i++) {
        int64_t n = MIN(i, size - i);
        set_root(real, imaginary, i, n * n, 2 * length);
    }
    Value *first = build_constant(b, real);
    return (Complex){first, build_constant(b, imaginary)};
}

// Since 2nk = n^2 + k^2 - (k - n)^2, the transform is a convolution with a chirp, between two products with one.
static Complex transformed_by_convolution(Builder *b, Complex x) {
    int64_t length = dim_of(x.real, 1), size = (int64_t)1 << g_bit_storage(2 * length);
    Complex circle = chirp(b, dtype_of(x.real), size, length), turns = complex_fitted(b, circle, length);
    Complex spectrum = transformed(b, complex_fitted(b, complex_product(b, build_mul, x, turns), size), size);
    spectrum = complex_product(b, build_mul, spectrum, transformed(b, conjugate(b, circle), size));
    return complex_product(b, build_mul, complex_fitted(b, inverse_transformed(b, spectrum), length), turns);
}

// The first `bins` frequencies along the last axis.
static Complex transformed(Builder *b, Complex x, int64_t bins) {
    Dims dims = dims_of(x.real);
    int64_t length = dims.at[dims.count - 1], factor = (int64_t)sqrt((double)length);
    if (length <= MAX_TABLE_LENGTH)
        return complex_product(b, build_matmul, x, roots_table(b, dtype_of(x.real), length, bins, length));
    while (length % factor)
        factor--;
    Complex rows = complex_reshaped(b, x, DIMS(count_of(x.real) / length, length));
    Complex y = factor > 1 ? transformed_in_two_rounds(b, rows, factor) : transformed_by_convolution(b, rows);
    return complex_fitted(b, complex_reshaped(b, y, dims), bins);
}

// A real signal from the first half of its spectrum. Each bin with a mirror image in the other half counts twice.
static Value *real_inverse(Builder *b, Complex half, int64_t length) {
    Tensor *weights = build_tensor(b, dtype_of(half.real), DIMS(length));
    for (int64_t k = 0; 2 * k <= length; k++)
        tensor_set_double(weights, k, k == 0 || 2 * k == length ? 1 : 2);
    Complex whole = complex_fitted(b, complex_fitted(b, half, length / 2 + 1), length);
    return inverse_transformed(b, complex_scaled(b, whole, build_constant(b, weights))).real;
}

static int64_t checked_length(OnnxCall *c, int64_t length, int64_t least, const char *what) {
    onnx_require(c, length >= least && length <= MAX_SIGNAL_LENGTH, "%s is %" PRId64 ", but must be from %d to %d",
                 what, length, (int)least, MAX_SIGNAL_LENGTH);
    return length;
}

// The last axis holds a real part and, if it has two elements, an imaginary one.
static Complex unpacked(Builder *b, Value *x) {
    int64_t parts = dim_of(x, -1);
    build_require(b, parts == 1 || parts == 2, "the last axis has %" PRId64 " elements, but must have 1 or 2", parts);
    Value *real = entry_at(b, build_widened(b, x), -1, 0);
    return (Complex){real, parts == 2 ? entry_at(b, build_widened(b, x), -1, 1) : NULL};
}

static Value *packed(Builder *b, Complex x, DType dtype) {
    return build_cast(b, stacked(b, (Value *[]){x.real, x.imaginary}, x.imaginary ? 2 : 1, -1), dtype);
}

static void import_dft(OnnxCall *c) {
    Builder *b = c->b;
    int rank = rank_of(c->in[0]);
    int axis = checked_axis(b, c->opset < 20 ? attr_int(c, "axis", 1) : input_int(c, 2, -2), rank);
    onnx_require(c, axis < rank - 1, "the last axis holds real and imaginary parts, and cannot be transformed");
    bool inverse = attr_int(c, "inverse", 0), onesided = attr_int(c, "onesided", 0);
    int64_t given = dim_of(c->in[0], axis);
    int64_t length = checked_length(c, input_int(c, 1, inverse && onesided ? 2 * (given - 1) : given), 1, "dft_length");
    Complex x = unpacked(b, build_move_axis(b, c->in[0], axis, rank - 2)), y = {0};
    if (inverse && onesided)
        y.real = real_inverse(b, x, length);
    else if (inverse)
        y = inverse_transformed(b, complex_fitted(b, x, length));
    else
        y = transformed(b, complex_fitted(b, x, length), onesided ? length / 2 + 1 : length);
    c->out[0] = build_move_axis(b, packed(b, y, dtype_of(c->in[0])), rank - 2, axis);
}

static void import_stft(OnnxCall *c) {
    Builder *b = c->b;
    // PyTorch's exporter leaves out the axis of a real signal's single part.
    Value *signal = rank_of(c->in[0]) == 2 ? build_unsqueeze(b, c->in[0], 2) : c->in[0], *window = c->in[2];
    int64_t samples = dim_of(signal, 1), step = input_int(c, 1, 0);
    int64_t length = checked_length(c, input_int(c, 3, window ? count_of(window) : samples), 1, "frame_length");
    onnx_require(c, rank_of(signal) == 3 && step > 0 && length <= samples,
                 "frames of %" PRId64 " samples, %" PRId64 " apart, cannot be cut from %s", length, step,
                 type_text(&signal->type).text);
    Value *starts =
        times(b, build_iota(b, DT_I64, DIMS((samples - length) / step + 1, 1), 0), (double)MIN(step, samples));
    Complex frames =
        unpacked(b, build_take(b, signal, build_add(b, starts, build_iota(b, DT_I64, DIMS(length), 0)), 1));
    if (window)
        frames = complex_scaled(b, frames, build_widened(b, with_dims(b, window, DIMS(length), "the window")));
    int64_t bins = attr_int(c, "onesided", 1) ? length / 2 + 1 : length;
    c->out[0] = packed(b, transformed(b, frames, bins), dtype_of(signal));
}

enum { HANN, HAMMING_17, HAMMING, BLACKMAN };

// Each window is a sum of cosines that make 0, 1 and 2 turns over its period.
static void import_window(OnnxCall *c) {
    static const double weights[][3] = {[HANN] = {0.5, -0.5},
                                        [HAMMING_17] = {25.0 / 46, -21.0 / 46},
                                        [HAMMING] = {0.54, -0.46},
                                        [BLACKMAN] = {0.42, -0.5, 0.08}};
    int64_t size = checked_length(c, input_int(c, 0, 0), 0, "size");
    int64_t period = MAX(attr_int(c, "periodic", 1) ? size : size - 1, 1);
    Tensor *window = build_tensor(c->b, DT_F64, DIMS(size));
    for (int64_t n = 0; n < size; n++)
        for (int turns = 0; turns < 3; turns++)
            ((double *)window->data)[n] += weights[c->op->variant][turns] * turn_cosine(turns * n, period);
    c->out[0] = build_cast(c->b, build_constant(c->b, window), attr_dtype(c, "output_datatype", DT_F32));
}

// Band i is a triangle over the bins, from corner i up to corner i + 1 and down to corner i + 2. The corners are evenly
// spaced in mels, which are proportional to log(1 + hertz / 700).
static void import_mel_weights(OnnxCall *c) {
    int64_t bands = checked_length(c, input_int(c, 0, 0), 0, "num_mel_bins");
    int64_t length = checked_length(c, input_int(c, 1, 0), 1, "dft_length"), bins = length / 2 + 1;
    double rate = input_float(c, 2, 0), low = input_float(c, 3, 0), high = input_float(c, 4, 0);
    onnx_require(c, rate > 0 && low >= 0 && low <= high, "there is no band from %g to %g Hz at a sample rate of %g",
                 low, high, rate);
    int64_t *corners = build_alloc(c->b, bands + 2, sizeof(int64_t));
    double first = log1p(low / 700), step = (log1p(high / 700) - first) / (double)(bands + 2);
    for (int64_t i = 0; i < bands + 2; i++) {
        double bin = floor((double)(length + 1) * 700 * expm1(first + (double)i * step) / rate);
        onnx_require(c, bin <= (double)bins, "upper_edge_hertz is %g, above half the sample rate of %g", high, rate);
        corners[i] = (int64_t)bin;
    }
    Tensor *weights = build_tensor(c->b, DT_F64, DIMS(bins, bands));
    for (int64_t band = 0; band < bands; band++) {
        int64_t left = corners[band], peak = corners[band + 1], right = corners[band + 2];
        for (int64_t bin = left; bin <= right && bin < bins; bin++) {
            int64_t foot = bin < peak ? left : right;
            tensor_set_double(weights, bin * bands + band,
                              bin == peak ? 1 : fabs((double)(bin - foot) / (double)(peak - foot)));
        }
    }
    c->out[0] = build_cast(c->b, build_constant(c->b, weights), attr_dtype(c, "output_datatype", DT_F32));
}

ONNX_OPS({"DFT", 17, 19, "input:f2+ dft_length:i!?", import_dft},
         {"DFT", 20, ONNX_LATEST, "input:f2+ dft_length:i!? axis:i!?", import_dft},
         {"STFT", 17, ONNX_LATEST, "signal:F2+ frame_step:i! window:F1? frame_length:i!?", import_stft},
         {"HannWindow", 17, ONNX_LATEST, "size:i!", import_window, HANN, ONNX_NO_GRADIENT},
         {"HammingWindow", 17, 28, "size:i!", import_window, HAMMING_17, ONNX_NO_GRADIENT},
         {"HammingWindow", 29, ONNX_LATEST, "size:i!", import_window, HAMMING, ONNX_NO_GRADIENT},
         {"BlackmanWindow", 17, ONNX_LATEST, "size:i!", import_window, BLACKMAN, ONNX_NO_GRADIENT},
         {"MelWeightMatrix", 17, ONNX_LATEST,
          "num_mel_bins:i! dft_length:i! sample_rate:i! lower_edge_hertz:f! upper_edge_hertz:f!", import_mel_weights, 0,
          ONNX_NO_GRADIENT})
