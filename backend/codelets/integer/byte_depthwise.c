// The usual depthwise convolutions of bytes: 3x3 or 5x5, with a stride of 1 or 2, and a result of bytes.
//
// A whole vector of channels slides along a row. The bytes of a column of the window are interleaved, so that each
// lane holds several taps of one channel, and then serve every window that has that column. Interleaving puts the
// channels in an order of its own, which packing the results undoes.
#include "backend/codelets/integer/byte_conv.h"

enum { WIDEST = 5, MOST_GROUPS = 3, QUARTERS = 4, BLOCK_BYTES = 16 };

typedef struct {
    Requantizer requantizer;
    int64_t rows, vectors; // of the result in all its images, and of channels
    int row_parts, channel_parts;
    bool has_byte_products;
} DepthwiseState;

// For one vector of channels, in the interleaved order. A group is the rows whose taps share a lane.
typedef struct {
    Vec weights[WIDEST][MOST_GROUPS][QUARTERS];
    Vec start[QUARTERS], scale[QUARTERS], bias[QUARTERS];
    Bytes padding;
} Channels;

typedef struct {
    const Channels *channels;
    const Requantizer *requantizer;
    const char *x[WIDEST]; // at column 0; a row outside the image is the padding, with a step of 0
    int64_t x_steps[WIDEST];
    int64_t first_column, image_width, width, count;
    char *y;
    int64_t y_step;
} Row;

// Within each 16 bytes, interleaves the first or the second halves of a and b, in elements of one byte or two.
INLINE Bytes zip(Bytes a, Bytes b, int size, int half) {
#if defined(X86)
    if (size == 1)
        return (Bytes)(half ? X86(unpackhi_epi8)((Native)a, (Native)b) : X86(unpacklo_epi8)((Native)a, (Native)b));
    return (Bytes)(half ? X86(unpackhi_epi16)((Native)a, (Native)b) : X86(unpacklo_epi16)((Native)a, (Native)b));
#elif defined(USE_NEON)
    if (size == 1)
        return half ? vzip2q_u8(a, b) : vzip1q_u8(a, b);
    return (Bytes)(half ? vzip2q_u16((uint16x8_t)a, (uint16x8_t)b) : vzip1q_u16((uint16x8_t)a, (uint16x8_t)b));
#else
    Bytes both;
    for (int i = 0; i < VECTOR_BYTES; i++)
        both[i] = (i / size % 2 ? b : a)[i / 16 * 16 + half * 8 + i % 16 / (2 * size) * size + i % size];
    return both;
#endif
}

// The words of a quarter of the channels, from as many of `rows` as a lane holds. Any bytes fill up the lane.
INLINE Vec interleaved(bool quads, const Bytes *rows, int count, int quarter) {
    Bytes upper = zip(rows[0], rows[count > 1], 1, quarter / 2);
    if (!quads)
        return (Vec)zip(upper, (Bytes){0}, 1, quarter % 2);
    Bytes lower = count > 2 ? zip(rows[2], rows[2 + (count > 3)], 1, quarter / 2) : upper;
    return (Vec)zip(upper, lower, 2, quarter % 2);
}

INLINE void slide(bool quads, int kernel, int stride, bool whole, const Row *given) {
    enum { MOST_LIVE = WIDEST };
    const Row row = *given;
    const Channels *c = row.channels;
    int live = (kernel + stride - 1) / stride, each = quads ? QUAD : 2;
    int64_t count = whole ? VECTOR_BYTES : row.count, column = row.first_column;
    Vec sums[MOST_LIVE][QUARTERS] = {0}, high = splat(row.requantizer->high); // the newest window's first
    Bytes lowest = row.requantizer->lowest_byte;
    int16_t zero_point = row.requantizer->zero_point;
    for (int64_t done = 1 - live; done < row.width; done++) {
        UNROLL for (int q = 0; q < QUARTERS; q++) {
            UNROLL for (int m = live - 1; m > 0; m--) sums[m][q] = sums[m - 1][q];
            sums[0][q] = c->start[q];
        }
        UNROLL for (int j = 0; j < stride; j++, column++) {
            Bytes bytes[WIDEST];
            if (__builtin_expect((uint64_t)column < (uint64_t)row.image_width, 1))
                UNROLL for (int r = 0; r < kernel; r++) bytes[r] =
                    load_some_bytes(row.x[r] + column * row.x_steps[r], count);
            else
                UNROLL for (int r = 0; r < kernel; r++) bytes[r] = c->padding;
            UNROLL for (int r = 0; r < kernel; r++) bytes[r] -= (uint8_t)(quads ? QUAD_INPUT_OFFSET : 0);
            UNROLL for (int r = 0; r < kernel; r += each) UNROLL for (int q = 0; q < QUARTERS; q++) {
                Vec words = interleaved(quads, bytes + r, kernel - r, q);
                UNROLL for (int m = 0; m < live; m++) if (m * stride + j < kernel) sums[m][q] =
                    (quads ? add_byte_products : mul_add_pairs)(words, c->weights[m * stride + j][r / each][q],
                                                                sums[m][q]);
            }
        }
        if (done < 0)
            continue;
        Vec x[QUARTERS];
        UNROLL for (int q = 0; q < QUARTERS; q++) x[q] =
            at_most(high, mul_add(__builtin_convertvector((IVec)sums[live - 1][q], Vec), c->scale[q], c->bias[q]));
        store_some_bytes(row.y + done * row.y_step, larger_bytes(packed_to_bytes(x, zero_point), lowest), count);
    }
}

// clang-format off
#define DEFINE(quads, kernel, stride) \
    static void slide_##quads##_##kernel##_##stride(const Row *row) { \
        if (LANES < PANEL && row->count >= VECTOR_BYTES) slide(quads, kernel, stride, true, row); \
        else slide(quads, kernel, stride, false, row); \
    }
#define LIST(quads, kernel, stride) [quads][(kernel) == WIDEST][(stride) - 1] = slide_##quads##_##kernel##_##stride,
#define FOR_EACH_SHAPE(X) X(0, 3, 1) X(0, 3, 2) X(0, 5, 1) X(0, 5, 2) X(1, 3, 1) X(1, 3, 2) X(1, 5, 1) X(1, 5, 2)
FOR_EACH_SHAPE(DEFINE)
static void (*const sliders[2][2][2])(const Row *row) = {FOR_EACH_SHAPE(LIST)};
// clang-format on

// Puts vector `v` of the channels in their own order where interleaving has them.
static void scatter(Vec *quarters, int v, Vec own) {
    UNROLL for (int i = 0; i < VECTOR_BYTES / BLOCK_BYTES; i++) {
        int block = v * (VECTOR_BYTES / BLOCK_BYTES) + i;
        memcpy((char *)&quarters[block % QUARTERS] + block / QUARTERS * BLOCK_BYTES, (char *)&own + i * BLOCK_BYTES,
               BLOCK_BYTES);
    }
}

// From a vector of a panel, whose lanes hold taps of a row, to lanes that hold taps of a column, less their zero point.
INLINE void turn_weights(bool quads, int kernel, const char *packed, IVec zero, int v, Channels *c) {
    int each = quads ? QUAD : 2, bits = 32 / each, row_quads = (kernel + QUAD - 1) / QUAD;
    for (int tap = 0; tap < kernel; tap++)
        for (int first = 0; first < kernel; first += each) {
            UVec words = {0};
            for (int r = first; r < MIN(first + each, kernel); r++) {
                UVec quad = (UVec)load_bytes(packed + (r * row_quads + tap / QUAD) * PANEL_ROW_BYTES);
                UVec weight = (UVec)((IVec)(quad << (24 - 8 * (tap % QUAD))) >> 24) - (UVec)zero;
                words |= (weight & ((1U << bits) - 1)) << bits * (r - first);
            }
            scatter(c->weights[tap][first / each], v, (Vec)words);
        }
}

// False if it was to take quads, but a zero point makes the weights wider than bytes.
static bool load_channels(const Call *call, int64_t first, bool quads, Channels *c) {
    const ByteConvAttrs *attrs = call->kernel->op.attrs;
    int64_t panel_bytes = call->kernel->operands[INTEGER_W].type.dims[2] * PANEL_ROW_BYTES;
    for (int64_t at = 0; at < MIN(VECTOR_BYTES, attrs->columns - first); at += PANEL) {
        Columns columns = {first + at, MIN(PANEL, attrs->columns - first - at),
                           call->operands[INTEGER_W] + (first + at) / PANEL * panel_bytes};
        Requantizer terms;
        IVec start[PANEL_VECTORS], zero[PANEL_VECTORS];
        if (begin_strip(call, &columns, quads ? QUAD_INPUT_OFFSET : 0, &terms, start, zero) && quads)
            return false;
        for (int i = 0, v = (int)(at / LANES); i * LANES < columns.count; i++, v++) {
            scatter(c->start, v, (Vec)start[i]);
            scatter(c->scale, v, terms.scale[i]);
            scatter(c->bias, v, terms.bias[i]);
            if (quads && attrs->window.kernel.at[2] == 3)
                turn_weights(true, 3, columns.packed + i * VECTOR_BYTES, zero[i], v, c);
            else
                turn_weights(quads, (int)attrs->window.kernel.at[2], columns.packed + i * VECTOR_BYTES, zero[i], v, c);
        }
    }
    return true;
}

static void run_depthwise(const PreparedKernel *prepared, char *const *operands, int part,
                          G_GNUC_UNUSED Worker *worker) {
    const DepthwiseState *s = prepared->state;
    const View *x = &prepared->kernel->operands[INTEGER_X], *y = kernel_result(prepared->kernel);
    const Window *window = &((const ByteConvAttrs *)prepared->kernel->op.attrs)->window;
    Call call = {prepared->kernel, operands};
    Range rows = range_of_part(s->rows, s->row_parts, part / s->channel_parts);
    Range vectors = range_of_part(s->vectors, s->channel_parts, part % s->channel_parts);
    Channels c = {.padding = (Bytes){0} + *(const uint8_t *)operands[INTEGER_X_ZERO]};
    Row row = {&c,
               &s->requantizer,
               .first_column = -window->pads_begin.at[2],
               .image_width = x->type.dims[3],
               .width = y->type.dims[3],
               .y_step = y->strides[3]};
    for (int64_t first = vectors.begin * VECTOR_BYTES; first < vectors.end * VECTOR_BYTES; first += VECTOR_BYTES) {
        bool quads = s->has_byte_products && load_channels(&call, first, true, &c);
        if (!quads)
            load_channels(&call, first, false, &c);
        row.count = y->type.dims[4] - first;
        for (int64_t i = rows.begin; i < rows.end; i++) {
            int64_t image = i / y->type.dims[2], h = i % y->type.dims[2];
            for (int64_t r = 0, at = h * window->strides.at[1] - window->pads_begin.at[1]; r < window->kernel.at[1];
                 r++, at++) {
                bool inside = at >= 0 && at < x->type.dims[2];
                row.x[r] = inside ? operands[INTEGER_X] + image * x->strides[0] + at * x->strides[2] + first
                                  : (char *)&c.padding;
                row.x_steps[r] = inside ? x->strides[3] : 0;
            }
            row.y = operands[prepared->kernel->op.input_count] + image * y->strides[0] + h * y->strides[2] + first;
            sliders[quads][window->kernel.at[2] == WIDEST][window->strides.at[2] - 1](&row);
        }
    }
}

bool prepare_byte_depthwise(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    enum { PIXELS_A_PART = 96, CYCLES_A_TAP = 3 };
    const ByteConvAttrs *attrs = kernel->op.attrs;
    const Window *window = &attrs->window;
    const View *x = &kernel->operands[INTEGER_X], *y = kernel_result(kernel);
    int64_t side = window->kernel.at[2], pixels = type_count(&y->type) / attrs->columns;
    DepthwiseState s = {requantizer_for(kernel), y->type.dims[0] * y->type.dims[2],
                        ceil_div(attrs->columns, VECTOR_BYTES), .has_byte_products = has_byte_products()};
    if (!quad_layout(attrs, x->type.dims[4]).depthwise || s.requantizer.form != FORM_BYTES || !is_contiguous(x, -1) ||
        (side != 3 && side != WIDEST) || !dims_equal(window->kernel, DIMS(1, side, side)) ||
        window->strides.at[2] > 2 || !dims_equal(window->dilations, DIMS(1, 1, 1)) || x->type.dims[1] != 1 ||
        y->type.dims[1] != 1 || window->pads_begin.at[0] != 0)
        return false;
    int wanted = parts_for(s.rows * s.vectors, (double)(pixels * s.vectors * side * side * CYCLES_A_TAP), threads);
    s.row_parts = (int)CLAMP(pixels / PIXELS_A_PART, 1, MIN(wanted, s.rows));
    s.row_parts -= s.row_parts > threads ? s.row_parts % threads : 0;
    s.channel_parts = s.row_parts < threads ? (int)MIN(wanted / s.row_parts, s.vectors) : 1;
    prepared->state = copy_with_vectors(&s, sizeof s);
    prepared->free_state = g_aligned_free;
    prepared->codelet = "byte_depthwise";
    prepared->parts = s.row_parts * s.channel_parts;
    prepared->run = run_depthwise;
    return true;
}
