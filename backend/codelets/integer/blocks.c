// Cuts a convolution's result into blocks of pixels, and stages each block's input: a copy in the thread's scratch that
// holds its own padding. Every window then lies at fixed offsets from its first byte, and no patches are built.
#include "backend/codelets/integer/byte_conv.h"

static int64_t staged_length(const StagedAxis *a, int64_t windows) {
    return a->by_window ? windows * a->kernel : (windows - 1) * a->stride + (a->kernel - 1) * a->dilation + 1;
}

static int64_t image_position(const StagedAxis *a, int64_t first_window, int64_t staged) {
    int64_t from_first = a->by_window ? staged / a->kernel * a->stride + staged % a->kernel * a->dilation : staged;
    return first_window * a->stride - a->pad + from_first;
}

static void lay_out(Blocks *b, int cut_axis, int64_t cuts) {
    b->cut_axis = cut_axis;
    b->count = b->cuts = cuts;
    b->pixels = b->staged_pixels = 1;
    for (int axis = 3; axis >= 0; axis--) {
        StagedAxis *a = &b->axes[axis];
        a->windows = axis > cut_axis ? b->size[axis] : axis == cut_axis ? ceil_div(b->size[axis], cuts) : 1;
        a->by_window = false;
        a->by_window = a->windows * a->kernel < staged_length(a, a->windows);
        a->step = b->staged_pixels;
        int64_t length = staged_length(a, a->windows);
        b->staged_pixels *= axis == 3 && window_step(a) % 2 == 0 ? round_up(length, 2) : length; // keeps windows even
        b->pixels *= a->windows;
        b->count *= axis < cut_axis ? b->size[axis] : 1;
    }
}

Blocks choose_blocks(const Window *window, const View *x, int64_t fewest, int64_t most_staged) {
    Blocks b = {.size = {x->type.dims[0]}, .axes = {{x->type.dims[0], .kernel = 1, .stride = 1, .dilation = 1}}};
    for (int i = 0; i < 3; i++) {
        b.size[1 + i] = window->size.at[i];
        b.axes[1 + i] = (StagedAxis){x->type.dims[1 + i], window->kernel.at[i], window->strides.at[i],
                                     window->dilations.at[i], window->pads_begin.at[i]};
    }
    int64_t inner = b.size[0] * b.size[1] * b.size[2] * b.size[3];
    for (int axis = 0; axis < 4; axis++) {
        inner /= b.size[axis];
        if (inner > MOST_BLOCK_PIXELS)
            continue;
        for (int64_t cuts = ceil_div(b.size[axis], MOST_BLOCK_PIXELS / inner); cuts <= b.size[axis];
             cuts += cuts / 64 + 1) {
            lay_out(&b, axis, cuts);
            bool is_even = b.count % fewest == 0 || b.count > 8 * fewest;
            if (is_even && b.staged_pixels <= most_staged)
                return b;
        }
    }
    lay_out(&b, 3, b.size[3]);
    return b;
}

Block block_at(const Blocks *b, int64_t index) {
    Block block = {.pixels = 1, .staged_pixels = 1};
    index_of(index / b->cuts, b->size, b->cut_axis, block.first);
    Range cut = range_of_part(b->size[b->cut_axis], b->cuts, index % b->cuts);
    block.first[b->cut_axis] = cut.begin;
    for (int axis = 0; axis < 4; axis++) {
        const StagedAxis *a = &b->axes[axis];
        block.windows[axis] = axis == b->cut_axis ? cut.end - cut.begin : a->windows;
        block.pixels *= block.windows[axis];
        block.staged_pixels += (staged_length(a, block.windows[axis]) - 1) * a->step;
    }
    return block;
}

INLINE void stage_byte(Staging staging, char *to, int64_t i, uint8_t byte) {
    if (staging == STAGE_SHORTS)
        ((int16_t *)to)[i] = byte;
    else
        ((uint8_t *)to)[i] = byte - (staging == STAGE_OFFSET_BYTES ? QUAD_INPUT_OFFSET : 0);
}

INLINE void stage_run(Staging staging, char *restrict to, const uint8_t *restrict from, int64_t count) {
    if (staging == STAGE_BYTES)
        for (int64_t i = 0; i < count; i += VECTOR_BYTES)
            store_some_bytes(to + i, load_some_bytes(from + i, count - i), count - i);
    else
        for (int64_t i = 0; i < count; i++)
            stage_byte(staging, to, i, from[i]);
}

INLINE void stage_padding(Staging staging, char *to, uint8_t padding, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        stage_byte(staging, to, i, padding);
}

// Adjacent pixels of the image. A picture's three planes have a loop of their own, which the compiler vectorises.
INLINE void stage_pixels(Staging staging, char *restrict to, const uint8_t *restrict from, const View *x,
                         int64_t count) {
    int64_t channels = x->type.dims[4], step = x->strides[3], plane = channels > 1 ? x->strides[4] : 1;
    if (plane == 1 && (step == channels || count == 1)) {
        stage_run(staging, to, from, count * channels);
    } else if (plane == 1) {
        for (int64_t i = 0; i < count; i++)
            stage_run(staging, to + (i * channels << (staging == STAGE_SHORTS)), from + i * step, channels);
    } else if (channels == 3 && step == 1) {
        for (int64_t i = 0; i < count; i++)
            UNROLL for (int c = 0; c < 3; c++) stage_byte(staging, to, 3 * i + c, from[c * plane + i]);
    } else {
        for (int64_t c = 0; c < channels; c++)
            for (int64_t i = 0; i < count; i++)
                stage_byte(staging, to, i * channels + c, from[c * plane + i * step]);
    }
}

// `row` is NULL if it lies outside the image.
INLINE void stage_row(Staging staging, const StagedAxis *a, const Block *block, const View *x, const uint8_t *row,
                      uint8_t padding, char *to) {
    int64_t channels = x->type.dims[4], size = channels << (staging == STAGE_SHORTS);
    int64_t length = staged_length(a, block->windows[3]), run = a->by_window ? 1 : length;
    for (int64_t staged = 0; staged < length; staged += run, to += run * size) {
        int64_t first = image_position(a, block->first[3], staged);
        int64_t begin = row ? CLAMP(-first, 0, run) : run, end = CLAMP(a->image - first, begin, run);
        stage_padding(staging, to, padding, begin * channels);
        if (begin < end)
            stage_pixels(staging, to + begin * size, row + (first + begin) * x->strides[3], x, end - begin);
        stage_padding(staging, to + end * size, padding, (run - end) * channels);
    }
}

INLINE void stage_rows(Staging staging, const Blocks *b, const Block *block, const View *x, uint8_t padding, char *to) {
    int64_t lengths[3], size = x->type.dims[4] << (staging == STAGE_SHORTS);
    for (int axis = 0; axis < 3; axis++)
        lengths[axis] = staged_length(&b->axes[axis], block->windows[axis]);
    FOR_EACH_INDEX (index, lengths, 3) {
        const uint8_t *row = (const uint8_t *)x->data;
        int64_t staged = 0;
        for (int axis = 0; axis < 3; axis++) {
            int64_t position = image_position(&b->axes[axis], block->first[axis], index[axis]);
            row = row && position >= 0 && position < b->axes[axis].image ? row + position * x->strides[axis] : NULL;
            staged += index[axis] * b->axes[axis].step;
        }
        stage_row(staging, &b->axes[3], block, x, row, padding, to + staged * size);
    }
}

void stage_block(const Blocks *blocks, const Block *block, const View *x, uint8_t padding, Staging staging, char *to) {
    if (staging == STAGE_SHORTS)
        stage_rows(STAGE_SHORTS, blocks, block, x, padding, to);
    else if (staging == STAGE_OFFSET_BYTES && QUAD_INPUT_OFFSET != 0)
        stage_rows(STAGE_OFFSET_BYTES, blocks, block, x, padding, to);
    else
        stage_rows(STAGE_BYTES, blocks, block, x, padding, to);
}
