// A band of a step is a smaller problem of the same kind, with other pads, so any codelet runs it. Between two steps
// the rows pass through a queue in the thread's scratch, which keeps those that the next band's windows still need.
//
// Each part takes some rows of the last result through all the steps, and waits for no other part. Rows that two
// parts need are computed by both. The "rows" of a batch of small images are whole images.
#include "backend/host/bands.h"

#include "backend/codelets/parts.h"
#include "backend/fused/chain.h"
#include "backend/fused/contractions.h"
#include "backend/threads.h"
#include "ir/ops/window.h"

#include <string.h>

enum {
    BAND_BYTES = 128 << 10,  // of the largest result
    QUEUE_BYTES = 320 << 10, // a queue fills up to this before the rows that it keeps are moved to its front
    FEWEST_PIXELS = 48,      // in a band
    FEWEST_WINOGRAD_PIXELS = 512,
    MAX_OPERANDS = MAX_CHAIN_INPUTS + 1,
};

typedef struct {
    const Kernel *kernel;
    uint32_t first_address;
    int fed;  // the operand that comes from the queue before, or -1
    int axis; // of its images, along which the rows lie

    // Row r of the result reads `span` rows of the input from r * stride - pad.
    int64_t rows, input_rows, stride, pad, span;
    int64_t fewest_rows;
    double row_cost;

    int64_t row_bytes, queue_rows, queue_at; // of the queue after it
    GPtrArray *shapes;                       // Shape
} Specialisation;

// A kernel for the bands of one size and padding.
typedef struct {
    int64_t rows, input_rows, pad;
    bool at_end;
    Kernel kernel;
    PreparedKernel prepared;
} Shape;

typedef struct {
    const Specialisation *stage;
    const PreparedKernel *prepared;
    int64_t row, input_row;       // where it starts in the whole result and input
    int64_t queued, input_queued; // and in the queues
    int64_t dropped;              // before it runs, its queue drops this many rows, and `queued` are left
} Band;

struct Bands {
    Specialisation *stages;
    int stage_count;
    int64_t images;       // that are cut into rows; 1 if the rows are images
    GPtrArray *schedules; // a GArray of Band for each part of an image
    int64_t scratch_bytes;
};

static const View *result_of(const Specialisation *stage) {
    return kernel_result(stage->kernel);
}

static int64_t stride_bytes(const View *view, int axis) {
    return view->strides[axis] * dtype_size(view->type.dtype);
}

static View with_rows(View view, int axis, int64_t rows) {
    view.type.dims[0] = 1;
    view.type.dims[axis] = rows;
    return view;
}

// Whether each row keeps to its own stretch of memory, and so can lie in a queue.
static bool rows_are_apart(const View *view, int axis, int64_t row_bytes) {
    View row = with_rows(*view, axis, 1);
    int64_t low, high;
    return view->type.dims[axis] > 1 && stride_bytes(view, axis) == row_bytes && view_reach(&row, &low, &high) &&
           low == 0 && high <= row_bytes;
}

static int window_axis(const Specialisation *stage) {
    return stage->axis == 0 ? -1 : stage->axis - (stage->kernel->op.primitive == &pool_primitive ? 2 : 1);
}

static bool describe_stage(Specialisation *s, const Step *step, int pixel_axis) {
    const View *y = result_of(s);
    if ((s->axis = local_axis(s->kernel, pixel_axis)) < 0 || type_count(&y->type) == 0 ||
        type_count(&s->kernel->operands->type) == 0)
        return false;
    const Window *window = s->axis > 0 ? local_window(s->kernel) : NULL;
    int at = window_axis(s);
    const PackedConvAttrs *conv = s->kernel->op.primitive == &direct_conv_primitive ? s->kernel->op.attrs : NULL;
    bool winograd = conv && (conv->winograd || conv->winograd_1d);
    s->rows = y->type.dims[s->axis];
    s->input_rows = s->kernel->operands[0].type.dims[s->axis];
    s->stride = window ? window->strides.at[at] : 1;
    s->pad = window ? window->pads_begin.at[at] : 0;
    s->span = window ? (window->kernel.at[at] - 1) * window->dilations.at[at] + 1 : 1;
    if (winograd && pixel_axis > 1) // its rounding depends on where its tiles start
        return false;
    int64_t row_pixels = 1;
    for (int inner = pixel_axis + 1; inner < 4; inner++)
        row_pixels *= local_axis(s->kernel, inner) < 0 ? 1 : y->type.dims[local_axis(s->kernel, inner)];
    s->fewest_rows = ceil_div(winograd ? FEWEST_WINOGRAD_PIXELS : FEWEST_PIXELS, row_pixels);
    s->row_cost = (step->flops + 2 * (double)type_bytes(&y->type)) / (double)s->rows;
    s->row_bytes = stride_bytes(y, s->axis);
    return s->pad < s->span && (s->rows - 1) * s->stride - s->pad < s->input_rows; // every window meets the image
}

static Range rows_read(const Specialisation *s, Range rows) {
    return (Range){MAX(rows.begin * s->stride - s->pad, 0),
                   MIN((rows.end - 1) * s->stride - s->pad + s->span, s->input_rows)};
}

// Fills in the rows of every stage's result that one of `parts` computes, and returns their cost.
static double rows_of_part(const Bands *b, int parts, int part, Range *rows) {
    Range wanted = range_of_part(b->stages[b->stage_count - 1].rows, parts, part);
    double cost = 0;
    for (int i = b->stage_count - 1; i >= 0; i--) {
        const Specialisation *s = &b->stages[i];
        rows[i] = wanted;
        cost += s->row_cost * (double)(rows[i].end - rows[i].begin);
        wanted = rows_read(s, rows[i]);
    }
    return cost;
}

// How many parts to make of each image: as many as allow threads to help one another, without much more work for
// the busiest than if no rows were computed twice. 0 if there is no such number.
static int choose_parts(const Bands *b, int threads) {
    const Specialisation *last = &b->stages[b->stage_count - 1];
    Range rows[MOST_BANDED_STEPS];
    double whole = rows_of_part(b, 1, 0, rows) * (double)b->images;
    for (int each = threads > 1 ? 8 : 1; each > 0; each /= 2) {
        int64_t parts = ceil_div((int64_t)each * threads, b->images);
        double most = 0;
        for (int part = 0; part < parts && parts <= last->rows / last->fewest_rows; part++)
            most = MAX(most, rows_of_part(b, (int)parts, part, rows));
        double busiest = most * (double)ceil_div(parts * b->images, threads);
        if (most > 0 && busiest * threads <= whole * (each > 1 ? 1.05 : 1.15))
            return (int)parts;
    }
    return 0;
}

static void shape_free(void *data) {
    Shape *shape = data;
    prepared_kernel_clear(&shape->prepared);
    g_free((void *)shape->kernel.op.attrs);
    g_free(shape->kernel.operands);
    g_free(shape);
}

// NULL if no codelet takes the band.
static const PreparedKernel *prepare_band(const Specialisation *s, Range rows) {
    Range input = rows_read(s, rows);
    Shape wanted = {rows.end - rows.begin, input.end - input.begin, s->pad + input.begin - rows.begin * s->stride,
                    s->span > 1 && input.end == s->input_rows};
    for (guint i = 0; i < s->shapes->len; i++) {
        const Shape *known = s->shapes->pdata[i];
        if (known->rows == wanted.rows && known->input_rows == wanted.input_rows && known->pad == wanted.pad &&
            known->at_end == wanted.at_end)
            return &known->prepared;
    }
    Shape *shape = g_memdup2(&wanted, sizeof wanted);
    g_ptr_array_add(s->shapes, shape);
    Kernel *kernel = &shape->kernel;
    int count = kernel_operand_count(s->kernel);
    *kernel = (Kernel){s->kernel->op, g_memdup2(s->kernel->operands, count * sizeof(View))};
    kernel->op.attrs = g_memdup2(kernel->op.attrs, kernel->op.primitive->attrs_size);
    for (int i = 0; i < count; i++)
        if (operand_is_image(kernel, i))
            kernel->operands[i] = with_rows(kernel->operands[i], s->axis, i == 0 ? shape->input_rows : shape->rows);
    Window *window = local_window(kernel);
    if (window && s->axis > 0) {
        window->size.at[window_axis(s)] = shape->rows;
        window->pads_begin.at[window_axis(s)] = shape->pad;
        window->pads_end.at[window_axis(s)] *= shape->at_end;
    }
    return prepare_kernel(kernel, 1, &shape->prepared, NULL) ? &shape->prepared : NULL;
}

// How far a stage can go, of the rows that are `left` to it, once its input has got to row `ready`.
static int64_t reachable_row(const Specialisation *s, Range left, int64_t ready) {
    if (rows_read(s, left).end <= ready)
        return left.end;
    int64_t end = (ready + s->pad - s->span + s->stride) / s->stride;
    return end - left.begin >= s->fewest_rows ? end : left.begin;
}

// The first stage makes `pace` rows at a time, and each of the others takes what it can of them.
static bool schedule_part(Bands *b, int parts, int part, int64_t pace) {
    GArray *schedule = g_array_new(false, false, sizeof(Band));
    g_ptr_array_add(b->schedules, schedule);
    int last = b->stage_count - 1;
    Range left[MOST_BANDED_STEPS];
    int64_t oldest[MOST_BANDED_STEPS]; // the first row in each queue
    rows_of_part(b, parts, part, left);
    for (int i = 0; i <= last; i++)
        oldest[i] = left[i].begin;
    while (left[last].begin < left[last].end)
        for (int i = 0; i <= last; i++) {
            Specialisation *s = &b->stages[i];
            Range rows = {left[i].begin, i == 0 ? MIN(left[i].begin + pace, left[i].end)
                                                : reachable_row(s, left[i], left[i - 1].begin)};
            if (rows.begin == rows.end)
                continue;
            Band band = {s, prepare_band(s, rows), rows.begin, rows_read(s, rows).begin};
            if (!band.prepared)
                return false;
            if (i > 0)
                band.input_queued = band.input_row - oldest[i - 1];
            if (i < last) {
                int64_t needed = MIN(rows_read(s + 1, left[i + 1]).begin, rows.begin);
                if (needed == rows.begin || (rows.end - oldest[i]) * s->row_bytes > QUEUE_BYTES)
                    band.dropped = needed - oldest[i];
                oldest[i] += band.dropped;
                band.queued = rows.begin - oldest[i];
                s->queue_rows = MAX(s->queue_rows, rows.end - oldest[i]);
            }
            b->scratch_bytes = MAX(b->scratch_bytes, round_up((int64_t)band.prepared->scratch_bytes, 64));
            g_array_append_val(schedule, band);
            left[i].begin = rows.end;
        }
    return true;
}

// Whole images if they are small, and otherwise their outermost axis.
static int choose_axis(const Bands *b) {
    int64_t largest = 0;
    for (int i = 0; i < b->stage_count - 1; i++)
        largest = MAX(largest, type_bytes(&result_of(&b->stages[i])->type));
    int pixel_axis = largest <= QUEUE_BYTES * result_of(b->stages)->type.dims[0] ? 0 : 1;
    for (; pixel_axis < 3; pixel_axis++) {
        int axis = local_axis(b->stages->kernel, pixel_axis);
        if (axis >= 0 && result_of(b->stages)->type.dims[axis] > 1)
            break;
    }
    return pixel_axis;
}

static int64_t choose_pace(const Bands *b) {
    double bytes = 0; // for each row of the first result
    for (int i = 0; i < b->stage_count - 1; i++)
        bytes = MAX(bytes, (double)b->stages[i].row_bytes * (double)b->stages[i].rows / (double)b->stages->rows);
    return MAX((int64_t)(BAND_BYTES / bytes), b->stages->fewest_rows);
}

Bands *bands_new(const Program *program, uint32_t first, uint32_t end, int threads) {
    if (end - first > MOST_BANDED_STEPS)
        return NULL;
    g_autoptr(Bands) b = g_new0(Bands, 1);
    b->stage_count = (int)(end - first);
    b->stages = g_new0(Specialisation, b->stage_count);
    b->schedules = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (int i = 0; i < b->stage_count; i++) {
        int fed = operand_fed(program, first + MAX(i, 1));
        if (fed < 0)
            return NULL;
        const Vertex *vertex = program_vertex(program, program_step(program, first + i)->first);
        b->stages[i] = (Specialisation){program_kernel(program, vertex->kernel), vertex->first_address,
                                        i > 0 ? fed : -1, .shapes = g_ptr_array_new_with_free_func(shape_free)};
    }
    int pixel_axis = choose_axis(b);
    b->images = pixel_axis == 0 ? 1 : result_of(b->stages)->type.dims[0];
    for (int i = 0; i < b->stage_count; i++) {
        Specialisation *s = &b->stages[i];
        if (!describe_stage(s, program_step(program, first + i), pixel_axis) ||
            (i > 0 && !(rows_are_apart(result_of(s - 1), s[-1].axis, s[-1].row_bytes) &&
                        rows_are_apart(&s->kernel->operands[s->fed], s->axis, s[-1].row_bytes))))
            return NULL;
    }
    int parts = b->images <= 1 << 16 ? choose_parts(b, threads) : 0;
    for (int part = 0; part < parts; part++)
        if (!schedule_part(b, parts, part, choose_pace(b)))
            return NULL;
    for (Specialisation *s = b->stages; s < b->stages + b->stage_count; s++) {
        s->queue_at = b->scratch_bytes;
        b->scratch_bytes += round_up(s->queue_rows * s->row_bytes, 64);
    }
    return parts ? g_steal_pointer(&b) : NULL;
}

void bands_free(Bands *b) {
    if (!b)
        return;
    for (int i = 0; i < b->stage_count; i++)
        g_clear_pointer(&b->stages[i].shapes, g_ptr_array_unref);
    g_free(b->stages);
    g_ptr_array_unref(b->schedules);
    g_free(b);
}

int bands_parts(const Bands *b) {
    return (int)(b->images * b->schedules->len);
}

int64_t bands_scratch_bytes(const Bands *b) {
    return b->scratch_bytes;
}

static void run_band(const Band *band, bool is_last, char *const *pointers, int64_t image, Worker *worker) {
    const Specialisation *s = band->stage;
    int result = s->kernel->op.input_count;
    char *operands[MAX_OPERANDS], *scratch = worker->scratch, *queue = scratch + s->queue_at;
    for (int i = 0; i <= result; i++) {
        const View *view = &s->kernel->operands[i];
        operands[i] = pointers[s->first_address + i];
        if (operand_is_image(s->kernel, i))
            operands[i] +=
                image * stride_bytes(view, 0) + (i == 0 ? band->input_row : band->row) * stride_bytes(view, s->axis);
    }
    if (s->fed >= 0)
        operands[s->fed] = scratch + s[-1].queue_at + band->input_queued * s[-1].row_bytes;
    if (!is_last) {
        if (band->dropped)
            memmove(queue, queue + band->dropped * s->row_bytes, band->queued * s->row_bytes);
        operands[result] = queue + band->queued * s->row_bytes;
    }
    for (int part = 0; part < band->prepared->parts; part++)
        band->prepared->run(band->prepared, operands, part, worker);
}

void bands_run(const Bands *b, char *const *pointers, int part, Worker *worker, double *seconds) {
    const GArray *schedule = b->schedules->pdata[part % b->schedules->len];
    for (guint i = 0; i < schedule->len; i++) {
        const Band *band = &g_array_index(schedule, Band, i);
        int64_t index = band->stage - b->stages;
        double start = seconds ? seconds_now() : 0;
        run_band(band, index == b->stage_count - 1, pointers, part / b->schedules->len, worker);
        if (seconds)
            seconds[index] += seconds_now() - start;
    }
}
