// Max pooling of bytes, with channels innermost.
#include "backend/codelets/integer/bytes.h"
#include "backend/codelets/taps.h"

typedef struct {
    const Taps *taps;
    View y; // as [N, D, H, W, C]
} BytePoolState;

// Lists the offsets, from the window's origin, of the taps that lie inside the image, and returns how many do.
static int64_t list_inside(const Taps *t, const int64_t *pixel, int64_t *offsets) {
    int64_t count = 0;
    const int64_t *offset = t->offsets;
    for (int64_t kd = 0, d = pixel[1] * t->strides[0] - t->pads[0]; kd < t->kernel[0]; kd++, d += t->dilations[0])
        for (int64_t kh = 0, h = pixel[2] * t->strides[1] - t->pads[1]; kh < t->kernel[1]; kh++, h += t->dilations[1])
            for (int64_t kw = 0, w = pixel[3] * t->strides[2] - t->pads[2]; kw < t->kernel[2];
                 kw++, w += t->dilations[2], offset++)
                if (d >= 0 && d < t->image[0] && h >= 0 && h < t->image[1] && w >= 0 && w < t->image[2])
                    offsets[count++] = *offset;
    return count;
}

static void run_byte_pool(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const BytePoolState *s = prepared->state;
    const Taps *t = s->taps;
    int64_t channels = s->y.type.dims[4], pixel[4];
    uint8_t sign = s->y.type.dtype == DT_I8 ? 0x80 : 0; // flipped, it gives signed bytes the unsigned order
    Range range = range_of_part(type_count(&s->y.type) / channels, prepared->parts, part);
    index_of(range.begin, t->pixels, 4, pixel);
    for (int64_t i = range.begin; i < range.end; i++, next_pixel(t->pixels, pixel)) {
        bool inside = taps_all_inside(t, pixel);
        int64_t count = inside ? t->count : list_inside(t, pixel, worker->scratch);
        const int64_t *offsets = inside ? t->offsets : worker->scratch;
        uint64_t origin = taps_origin(t, pixel);
        char *y = operands[1] + pixel_offset(&s->y, pixel);
        for (int64_t c = 0; c < channels; c += VECTOR_BYTES) {
            Bytes largest = {0};
            for (int64_t tap = 0; tap < count; tap++)
                largest = larger_bytes(
                    largest, load_some_bytes(operands[0] + (int64_t)(origin + offsets[tap]) + c, channels - c) ^ sign);
            store_some_bytes(y + c, largest ^ sign, channels - c);
        }
    }
}

static bool prepare_byte_pool(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const PoolAttrs *pool = kernel->op.attrs;
    View x, y;
    if (pool->kind != POOL_MAX || !view_as_pixels(&kernel->operands[0], &x) ||
        !view_as_pixels(kernel_result(kernel), &y) || (x.type.dtype != DT_U8 && x.type.dtype != DT_I8) ||
        !is_contiguous(&x, -1) || !is_contiguous(&y, -1))
        return false;
    Window window = window_in_3d(&pool->window);
    const Taps *taps;
    BytePoolState *s = prepared->state = state_with_taps(sizeof *s, &window, &x, &taps);
    if (!s)
        return false;
    *s = (BytePoolState){taps, y};
    int64_t pixels = type_count(&y.type) / y.type.dims[4];
    double vectors = (double)pixels * (double)ceil_div(y.type.dims[4], VECTOR_BYTES);
    prepared->parts = parts_for(pixels, vectors * (double)(2 * taps->count + 10), threads);
    prepared->scratch_bytes = taps->count * sizeof(int64_t);
    prepared->run = run_byte_pool;
    return true;
}

const Codelet ISA(byte_pool_codelet) = {"byte_pool", &pool_primitive, prepare_byte_pool};
