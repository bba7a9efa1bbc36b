// What to change, where the report's figures point to something. A flag that is already given is never advised. Where
// the caller can compile again, a flag is tried: the advice then has the rate that it reaches, or is dropped.
#include "backend/report/report.h"

#include <inttypes.h>
#include <math.h>

// The share of a chip's memory that weights can fill and still leave room to work in.
#define WEIGHTS_SHARE 0.7
// A flag that gains less is not worth a line.
#define LEAST_GAIN 1.05
// Below this share of the peak, fixed costs rule a run.
#define IDLE_SHARE 0.05

typedef struct {
    const json_t *report;
    const ReportRequest *request;
    const Arithmetic *arithmetic;
    json_t *lines;
    double total; // cycles
} Adviser;

static double figure(const Adviser *a, const char *path) {
    return report_number(a->report, path);
}

static double percent(const Adviser *a, double cycles) {
    return 100 * cycles / a->total;
}

static G_GNUC_PRINTF(2, 3) void say(const Adviser *a, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(a->lines, json_vsprintf(format, arguments));
    va_end(arguments);
}

// `saved` is the most cycles that the flag can save, or 0 if that is not known. Returns whether the flag is advised.
static bool suggest(const Adviser *a, const char *reason, const char *flag, const char *value, double saved) {
    const ReportRequest *request = a->request;
    double rate = figure(a, "examples_per_s");
    if (request->try_flag) {
        double reached = request->try_flag(request->model, flag, value);
        if (reached < LEAST_GAIN * rate)
            return false;
        say(a, "%s. --%s %s reaches %.0f examples/s, %.2f times as many.", reason, flag, value, reached,
            reached / rate);
    } else if (saved > 0) {
        say(a, "%s. --%s %s would save up to %.0f%% of the cycles, for %.0f examples/s.", reason, flag, value,
            percent(a, saved), rate * a->total / (a->total - saved));
    } else {
        say(a, "%s. Try --%s %s.", reason, flag, value);
    }
    return true;
}

static bool suggest_number(const Adviser *a, const char *reason, const char *flag, int64_t number, double saved) {
    g_autofree char *value = g_strdup_printf("%" PRId64, number);
    return suggest(a, reason, flag, value, saved);
}

static void advise_on_streaming(const Adviser *a) {
    const Device *device = a->request->device;
    double cycles = figure(a, "streamed_cycles"), room = WEIGHTS_SHARE * device->tiles * (double)device->bytes_per_tile;
    int64_t chips = MAX((int64_t)ceil(figure(a, "weight_bytes") / room), device->chips + 1);
    // Cutting a model between chips may leave one of them as full as before.
    int64_t tiles = (int64_t)ceil(MAX(figure(a, "weight_bytes") / room / device->chips, 1.25) * device->tiles);
    g_autofree char *reason = g_strdup_printf("Streaming weights takes %.0f%% of the cycles", percent(a, cycles));
    if (chips > MAX_CHIPS || !suggest_number(a, reason, "chips", chips, cycles))
        suggest_number(a, reason, "tiles", tiles, cycles);
}

static void advise_on_precision(const Adviser *a) {
    const Device *device = a->request->device;
    const Arithmetic *arithmetic = a->arithmetic;
    double compute = figure(a, "cycles.compute"), flops = figure(a, "flops");
    double moving = figure(a, "cycles.exchange") + figure(a, "streamed_cycles");
    double gain = (double)arithmetic->half_macs / device->fp32_macs;
    if (!a->request->given.half_precision && arithmetic->single_flops * 2 > flops && compute + moving > a->total / 2)
        suggest(a, "Most arithmetic is in float32", "precision", "fp16", compute * (1 - 1 / MAX(gain, 2)) + moving / 2);
    if (arithmetic->half_flops * 2 > flops && arithmetic->half_macs < device->fp16_macs && compute > a->total / 4)
        suggest(a, "Partial sums are float32; float16 ones are faster, and round more", "partials", "fp16",
                compute * (1 - (double)arithmetic->half_macs / device->fp16_macs));
}

static int count_serial_ops(const Adviser *a) {
    const json_t *ops = report_member(a->report, "ops");
    int count = 0;
    for (size_t i = 0; i < json_array_size(ops); i++)
        count += g_str_has_suffix(json_string_value(report_member(json_array_get(ops, i), "name")), SERIAL_SUFFIX);
    return count;
}

// The factor, of 4 at most, by which all that grows with the batch can grow and leave a third of a tile free.
static int room_to_grow(const Adviser *a) {
    double fixed = figure(a, "memory.fullest_by_use.weights") + figure(a, "memory.fullest_by_use.code");
    double room = figure(a, "bytes_per_tile") * 2 / 3 - fixed, growing = figure(a, "memory.fullest") - fixed;
    return room > 4 * growing ? 4 : room > 2 * growing ? 2 : 1;
}

static void advise_on_batch(const Adviser *a) {
    const GivenFlags *given = &a->request->given;
    int serial = count_serial_ops(a), factor = room_to_grow(a);
    double host = figure(a, "cycles.host"), waiting = figure(a, "cycles.exchange") + figure(a, "cycles.sync");
    if (serial > 0) {
        g_autofree char *reason =
            g_strdup_printf("%d %s in serial phases to save memory", serial, serial == 1 ? "op runs" : "ops run");
        if (!given->batch_can_halve || !suggest_number(a, reason, "batch", given->batch / 2, 0))
            say(a, "%s.", reason);
        return;
    }
    // What crosses the host link once a run is shared by more examples.
    double shared = given->training ? host : figure(a, "streamed_cycles");
    if (given->batch == 0 || factor == 1)
        return;
    if (shared > a->total / 4)
        suggest_number(a, "A larger batch shares the weights' transfers", "batch", given->batch * factor, 0);
    else if (waiting > figure(a, "cycles.compute"))
        suggest_number(a, "Tiles spend longer exchanging than computing", "batch", given->batch * factor, 0);
    else if (figure(a, "flops") > 0 && figure(a, "share_of_peak") < IDLE_SHARE)
        suggest_number(a, "A run has too little work to fill the tiles", "batch", given->batch * factor, 0);
}

static void advise_on_links(const Adviser *a) {
    const GivenFlags *given = &a->request->given;
    double host = figure(a, "cycles.host") - figure(a, "streamed_cycles"), link = figure(a, "cycles.link");
    double bytes = figure(a, "host_bytes") - figure(a, "streamed_bytes");
    const Device *device = a->request->device;
    bool is_latency = figure(a, "spilled_bytes") == 0 && bytes / device->host_gb_per_s * device->ghz < host / 2;
    if (host > a->total / 4)
        say(a, "Host transfers take %.0f%% of the cycles, for %.1f MB.%s", percent(a, host), bytes / 1e6,
            is_latency        ? " Most of that is latency, which a larger batch would share."
            : given->training ? ""
                              : " Smaller inputs and outputs (--output, --const) would save most.");
    if (link > a->total / 10)
        say(a, "Links between chips take %.0f%% of the cycles.%s", percent(a, link),
            given->cuts ? "" : " Cut where tensors are small, with --cut-at.");
}

json_t *report_advice(const json_t *report, const ReportRequest *request, const Arithmetic *arithmetic) {
    Adviser a = {report, request, arithmetic, json_array()};
    if ((a.total = figure(&a, "cycles.total")) == 0)
        return a.lines;
    if (figure(&a, "streamed_bytes") > 0)
        advise_on_streaming(&a);
    advise_on_links(&a);
    advise_on_precision(&a);
    advise_on_batch(&a);
    if (arithmetic->has_uncounted_jumps)
        say(&a, "Data decides which branches run, or how long loops do, so each is counted once. With -i, they are "
                "counted as they run.");
    if (request->interpreted_ops > 0)
        say(&a, "%d %s on the host, whose time is not counted. Fixing shapes (--shape, --const) may help.",
            request->interpreted_ops, request->interpreted_ops == 1 ? "step runs" : "steps run");
    return a.lines;
}
