// --plot: the loss and, below it, the validation accuracy, by step, as SVG.
#include "cmd/train/train.h"

#include "ir/support/files.h"

#include <math.h>

enum {
    WIDTH = 720,
    PANEL_HEIGHT = 280,
    LEFT = 64,
    RIGHT = 24,
    TOP = 36,
    BOTTOM = 44,
    MOST_POINTS = 600,
    MOST_DOTS = 50
};

typedef struct {
    double low, high, tick;
} Axis;

typedef struct {
    GString *svg;
    Axis x, y;
    int offset; // from the top of the picture
} Panel;

// Widens a range to about five ticks of 1, 2 or 5 times a power of ten.
static Axis axis_for(double low, double high) {
    double span = fmax(high - low, fmax(fabs(high) * 1e-3, 1e-30)), power = pow(10, floor(log10(span / 5)));
    double tick = power * (span <= 6 * power ? 1 : span <= 12 * power ? 2 : span <= 30 * power ? 5 : 10);
    double first = floor(low / tick);
    return (Axis){first * tick, fmax(ceil(high / tick), first + 1) * tick, tick};
}

static Axis axis_over(const GArray *first, const GArray *second) {
    double low = INFINITY, high = -INFINITY;
    const GArray *curves[] = {first, second};
    for (size_t c = 0; c < G_N_ELEMENTS(curves); c++)
        for (guint i = 0; i < curves[c]->len; i++) {
            low = fmin(low, g_array_index(curves[c], Point, i).value);
            high = fmax(high, g_array_index(curves[c], Point, i).value);
        }
    return low <= high ? axis_for(low, high) : axis_for(0, 1);
}

static double x_of(const Panel *p, double step) {
    return LEFT + (step - p->x.low) / (p->x.high - p->x.low) * (WIDTH - LEFT - RIGHT);
}

static double y_of(const Panel *p, double value) {
    return p->offset + TOP + (p->y.high - value) / (p->y.high - p->y.low) * (PANEL_HEIGHT - TOP - BOTTOM);
}

static void draw_text(GString *svg, double x, double y, const char *anchor, const char *colour, const char *text) {
    g_string_append_printf(svg, "<text x='%.1f' y='%.1f' text-anchor='%s' fill='%s'>%s</text>\n", x, y, anchor, colour,
                           text);
}

static void draw_axes(const Panel *p) {
    char number[32];
    for (int64_t i = llround(p->y.low / p->y.tick); i <= llround(p->y.high / p->y.tick); i++) {
        double y = y_of(p, (double)i * p->y.tick);
        g_string_append_printf(p->svg, "<path d='M%d %.1fH%d' stroke='#ddd'/>\n", LEFT, y, WIDTH - RIGHT);
        g_snprintf(number, sizeof number, "%g", (double)i * p->y.tick);
        draw_text(p->svg, LEFT - 8, y + 4, "end", "#555", number);
    }
    double base = y_of(p, p->y.low);
    for (int64_t i = 0; (double)i * p->x.tick <= p->x.high; i++) {
        g_snprintf(number, sizeof number, "%.0f", (double)i * p->x.tick);
        draw_text(p->svg, x_of(p, (double)i * p->x.tick), base + 18, "middle", "#555", number);
    }
    draw_text(p->svg, (LEFT + WIDTH - RIGHT) / 2., base + 36, "middle", "#555", "step");
}

// `place` is the curve's in the legend.
static void draw_curve(const Panel *p, const GArray *points, int place, const char *name, const char *colour) {
    if (points->len == 0)
        return;
    draw_text(p->svg, LEFT + 110 * place, p->offset + TOP - 14, "start", colour, name);
    g_string_append_printf(p->svg, "<polyline fill='none' stroke='%s' stroke-width='1.5' points='", colour);
    const Point *first = (const Point *)points->data, *end = first + points->len;
    for (const Point *point = first; point < end; point++)
        g_string_append_printf(p->svg, "%.1f,%.1f ", x_of(p, point->step), y_of(p, point->value));
    g_string_append(p->svg, "'/>\n");
    for (const Point *point = first; points->len <= MOST_DOTS && point < end; point++)
        g_string_append_printf(p->svg, "<circle cx='%.1f' cy='%.1f' r='2.5' fill='%s'/>\n", x_of(p, point->step),
                               y_of(p, point->value), colour);
}

// The means of runs of neighbours, so that a long curve stays a small file and a legible line.
static GArray *thinned(const GArray *points) {
    GArray *means = g_array_new(false, false, sizeof(Point));
    for (guint run = points->len / (MOST_POINTS + 1) + 1, first = 0; first < points->len; first += run) {
        guint count = MIN(run, points->len - first);
        Point mean = {0};
        for (guint i = first; i < first + count; i++) {
            mean.step += g_array_index(points, Point, i).step / count;
            mean.value += g_array_index(points, Point, i).value / count;
        }
        g_array_append_val(means, mean);
    }
    return means;
}

Curves curves_new(void) {
    return (Curves){g_array_new(false, false, sizeof(Point)), g_array_new(false, false, sizeof(Point)),
                    g_array_new(false, false, sizeof(Point))};
}

void curves_clear(Curves *curves) {
    g_clear_pointer(&curves->loss, g_array_unref);
    g_clear_pointer(&curves->validation_loss, g_array_unref);
    g_clear_pointer(&curves->accuracy, g_array_unref);
}

static void add_point(GArray *curve, int64_t step, double value) {
    if (curve && isfinite(value))
        g_array_append_vals(curve, &(Point){(double)step, value}, 1);
}

void curves_add(const Curves *curves, int64_t step, double loss, const Metrics *metrics) {
    add_point(curves->loss, step, loss);
    add_point(curves->validation_loss, step, metrics->loss);
    add_point(curves->accuracy, step, 100 * metrics->accuracy);
}

bool curves_plot(const Curves *curves, int64_t steps, const char *path, GError **error) {
    g_autoptr(GArray) loss = thinned(curves->loss), validation = thinned(curves->validation_loss);
    g_autoptr(GArray) accuracy = thinned(curves->accuracy);
    int height = (accuracy->len > 0 ? 2 : 1) * PANEL_HEIGHT;
    g_autoptr(GString) svg = g_string_new(NULL);
    g_string_append_printf(
        svg,
        "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
        "font-family='sans-serif' font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
        WIDTH, height, WIDTH, height);
    Axis by_step = {0, (double)MAX(steps, 1), axis_for(0, (double)MAX(steps, 5)).tick};
    Panel panel = {svg, by_step, axis_over(loss, validation)};
    draw_axes(&panel);
    draw_curve(&panel, loss, 0, "training loss", "#1f6fb5");
    draw_curve(&panel, validation, 1, "validation loss", "#c75b00");
    if (accuracy->len > 0) {
        panel = (Panel){svg, by_step, axis_over(accuracy, accuracy), PANEL_HEIGHT};
        draw_axes(&panel);
        draw_curve(&panel, accuracy, 0, "validation accuracy, %", "#c75b00");
    }
    g_string_append(svg, "</svg>\n");
    return write_file(path, svg->str, svg->len, error);
}
