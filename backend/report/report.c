// Gathers the accounts of a model's programs. They take turns on the device, so their cycles add up and each tile's
// memory is the largest that any of them needs. Neighbouring steps that come from the same nodes make one op.
#include "backend/report/report.h"

#include "backend/report/chips.h"
#include "backend/target.h"

typedef struct {
    const ReportRequest *request;
    json_t *steps, *ops, *tensors, *chips; // the last holds what chips.h adds
    TileMemory *tiles;
    StepCost total, setup;
    double flops, half_flops, single_flops; // all of them, and those in f16 and in f32
    int64_t vertices, copies, weight_bytes;
    double streamed_cycles;
    bool has_uncounted_jumps;
} Collector;

const json_t *report_member(const json_t *object, const char *path) {
    g_auto(GStrv) keys = g_strsplit(path, ".", -1);
    for (char **key = keys; *key; key++)
        object = json_object_get(object, *key);
    return object;
}

static json_t *cycles_json(const StepCost *cost) {
    return json_pack("{sI sI sI sI sI sI}", "total", (json_int_t)step_cost_total(cost), "compute",
                     (json_int_t)cost->compute, "exchange", (json_int_t)cost->exchange, "sync", (json_int_t)cost->sync,
                     "host", (json_int_t)cost->host, "link", (json_int_t)cost->link);
}

static bool same_op(const Step *a, const Step *b) {
    return g_strcmp0(a->name, b->name) == 0 && g_strcmp0(a->origin, b->origin) == 0;
}

static const Vertex *first_vertex(const Program *program, const Step *step) {
    return step->kind == STEP_COMPUTE && step->count > 0 ? program_vertex(program, step->first) : NULL;
}

static void add_step(Collector *c, const Program *program, guint index, const StepCost *cost, int64_t runs) {
    static const char *const kinds[] = {"compute", "exchange", "jump"};
    const Step *step = program_step(program, index);
    bool is_setup = index < program->setup_steps;
    step_cost_add(is_setup ? &c->setup : &c->total, cost, is_setup ? 1 : runs);
    const Vertex *vertex = first_vertex(program, step);
    if (!is_setup && cost->streamed_bytes > 0)
        c->streamed_cycles += (double)(cost->host * runs) * (double)cost->streamed_bytes / (double)cost->host_bytes;
    c->flops += step->flops * (double)runs;
    DType dtype = vertex ? program_kernel(program, vertex->kernel)->operands[0].type.dtype : DT_NONE;
    c->half_flops += dtype == DT_F16 ? step->flops * (double)runs : 0;
    c->single_flops += dtype == DT_F32 ? step->flops * (double)runs : 0;
    json_array_append_new(c->steps, json_pack("{ss sI sI so sI}", "kind", is_setup ? "setup" : kinds[step->kind],
                                              "count", (json_int_t)step->count, "op",
                                              is_setup ? (json_int_t)-1 : (json_int_t)json_array_size(c->ops), "cycles",
                                              cycles_json(cost), "runs", (json_int_t)runs));
}

// Adds the op that begins at step `first`, and returns the step after it.
static guint add_op(Collector *c, const Program *program, guint first, const StepCost *costs, const int64_t *runs) {
    const Step *head = program_step(program, first);
    json_int_t first_step = (json_int_t)json_array_size(c->steps);
    StepCost sum = {0};
    double flops = 0;
    int chip = 0;
    guint end = first;
    for (; end < program->steps->len && same_op(head, program_step(program, end)); end++) {
        const Step *step = program_step(program, end);
        add_step(c, program, end, &costs[end], runs[end]);
        step_cost_add(&sum, &costs[end], runs[end]);
        flops += step->flops * (double)runs[end];
        if (first_vertex(program, step))
            chip = (int)first_vertex(program, step)->tile / program->device.tiles;
    }
    json_array_append_new(c->ops,
                          json_pack("{so so so so* si si sI sI sI}", "name", report_string(head->name), "nodes",
                                    report_string(head->origin), "cycles", cycles_json(&sum), "flops", json_real(flops),
                                    "tiles", sum.tiles, "chip", chip, "bytes_moved", (json_int_t)sum.bytes_moved,
                                    "first_step", first_step, "last_step", first_step + (end - first) - 1));
    return end;
}

static void add_memory(Collector *c, const Program *program, int64_t first_step) {
    g_autofree TileMemory *tiles = program->device.target->account_memory(program);
    guint count = MIN(program->tile_bytes->len, (guint)device_tile_count(c->request->device));
    for (guint tile = 0; tile < count; tile++)
        if (tiles[tile].total > c->tiles[tile].total) {
            c->tiles[tile] = tiles[tile];
            c->tiles[tile].step += first_step;
        }
    report_liveness(c->steps, program);
    if (program->device.target->tiled) // the host names its buffers after steps, not tensors
        report_tensors(c->tensors, program, first_step, c->request->with_maps);
}

bool has_conditional_jumps(const Program *program) {
    for (guint i = 0; i < program->steps->len; i++)
        if (program_step(program, i)->kind == STEP_JUMP && program_step(program, i)->rounds == 0 &&
            !program_step(program, i)->jump)
            return true;
    return false;
}

// Transfers in the background cost only what the chips wait for them, which is shared out by their lengths.
static void discount_overlap(const Program *program, StepCost *costs, const int64_t *runs, double waited) {
    double background = 0;
    for (guint i = program->setup_steps; i < program->steps->len; i++) {
        double cycles = (double)costs[i].host * (double)runs[i];
        if (program_step(program, i)->cadence.stream)
            background += cycles;
        else
            waited -= cycles;
    }
    for (guint i = program->setup_steps; waited < background && i < program->steps->len; i++)
        if (program_step(program, i)->cadence.stream)
            costs[i].host = waited > 0 ? (int64_t)((double)costs[i].host * waited / background) : 0;
}

static void add_program(Collector *c, const Program *program, int64_t listings) {
    const int64_t *counted = c->request->jump_counts ? g_hash_table_lookup(c->request->jump_counts, program) : NULL;
    g_autofree int64_t *runs = count_step_runs(program, counted);
    for (guint i = 0; !counted && i < program->steps->len; i++)
        runs[i] *= listings;
    c->has_uncounted_jumps |= !counted && has_conditional_jumps(program);
    g_autofree StepCost *costs = program->device.target->account_cycles(program);
    int64_t first_step = (int64_t)json_array_size(c->steps);
    for (guint i = 0; i < program->setup_steps; i++)
        add_step(c, program, i, &costs[i], 1);
    bool overlaps = program->repetition.period > 0;
    StepCost total = c->total;
    if (overlaps) {
        StepCost elapsed = elapsed_cost(program, costs);
        step_cost_add(&total, &elapsed, listings);
        discount_overlap(program, costs, runs, (double)elapsed.host * (double)listings);
    }
    for (guint i = program->setup_steps; i < program->steps->len;)
        i = add_op(c, program, i, costs, runs);
    if (overlaps)
        c->total = total;
    report_chip_work(c->chips, program, costs, runs);
    add_memory(c, program, first_step);
    c->vertices += program->vertices->len;
    c->copies += program->copies->len;
    for (guint i = 0; i < program->weights->len; i++)
        c->weight_bytes += type_bytes(&((const Tensor *)program->weights->pdata[i])->type);
}

// Returns how many different programs there are.
static int add_programs(Collector *c) {
    const GPtrArray *programs = c->request->programs;
    g_autoptr(GHashTable) runs = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < programs->len; i++) {
        guint before = GPOINTER_TO_UINT(g_hash_table_lookup(runs, programs->pdata[i]));
        g_hash_table_insert(runs, programs->pdata[i], GUINT_TO_POINTER(before + 1));
    }
    int stages = (int)g_hash_table_size(runs);
    void *count;
    for (guint i = 0; i < programs->len; i++)
        if (g_hash_table_steal_extended(runs, programs->pdata[i], NULL, &count))
            add_program(c, programs->pdata[i], GPOINTER_TO_UINT(count));
    return stages;
}

static json_t *device_json(const Device *device) {
    g_autofree char *description = device_describe(device);
    json_t *json = json_loads(description, 0, NULL);
    json_object_set_new(json, "name", report_string(device->name));
    return json;
}

static int half_macs(const Device *device) {
    return device->half_partials ? device->fp16_macs : device->mixed_macs;
}

// The cycles that the arithmetic alone would take, over those on the device.
static double share_of_peak(const Collector *c) {
    const Device *device = c->request->device;
    int64_t cycles = step_cost_total(&c->total) - c->total.host;
    if (cycles == 0)
        return 0;
    double ideal = ((c->flops - c->half_flops) / device->fp32_macs + c->half_flops / half_macs(device)) / 2;
    return ideal / device_tile_count(device) / (double)cycles;
}

static json_t *summary(const Collector *c, int stages) {
    const Device *device = c->request->device;
    bool tiled = device->target->tiled;
    json_t *report = json_pack("{so so si sI si si sb so sI}", "model", report_string(c->request->model), "device",
                               device_json(device), "tiles", device_tile_count(device), "bytes_per_tile",
                               (json_int_t)device->bytes_per_tile, "stages", stages, "host_steps",
                               c->request->interpreted_ops, "modelled", tiled, "cycles", cycles_json(&c->total),
                               "setup_cycles", (json_int_t)step_cost_total(&c->setup));
    json_object_update_new(
        report,
        json_pack("{so* so* so* sI sI sI sI sI sI sI}", "modelled_ms",
                  json_real(tiled ? (double)step_cost_total(&c->total) / device->ghz / 1e6 : 0), "flops",
                  json_real(c->flops), "share_of_peak", json_real(share_of_peak(c)), "bytes_moved",
                  (json_int_t)c->total.bytes_moved, "host_bytes", (json_int_t)c->total.host_bytes, "streamed_bytes",
                  (json_int_t)c->total.streamed_bytes, "link_bytes", (json_int_t)c->total.link_bytes, "weight_bytes",
                  (json_int_t)c->weight_bytes, "vertices", (json_int_t)c->vertices, "copies", (json_int_t)c->copies));
    double seconds = tiled ? (double)step_cost_total(&c->total) / device->ghz / 1e9 : 0;
    json_object_set_new(report, "streamed_cycles",
                        json_integer((json_int_t)MIN(c->streamed_cycles, (double)c->total.host)));
    json_object_set_new(report, "spilled_bytes", json_integer(c->total.spilled_bytes));
    json_object_set_new(report, "examples", json_integer(c->request->examples));
    json_object_set_new(report, "examples_per_s", json_real(seconds > 0 ? (double)c->request->examples / seconds : 0));
    json_object_set_new(report, "partials", json_string(device->half_partials ? "fp16" : "fp32"));
    return report;
}

json_t *report_build(const ReportRequest *request) {
    int tile_count = device_tile_count(request->device);
    g_autofree TileMemory *tiles = g_new0(TileMemory, tile_count);
    Collector c = {request, json_array(), json_array(), json_array(), json_object(), tiles};
    int stages = add_programs(&c);
    json_t *report = summary(&c, stages);
    report_tiles(report, tiles, tile_count, request->with_maps);
    report_chip_memory(c.chips, request->device, tiles);
    json_object_update_new(report, c.chips);
    json_object_set_new(report, "ops", c.ops);
    json_object_set_new(report, "steps", c.steps);
    json_object_set_new(report, "tensors", c.tensors);
    report_totals(report);
    Arithmetic arithmetic = {c.half_flops, c.single_flops, half_macs(request->device), c.has_uncounted_jumps};
    json_object_set_new(report, "advice", report_advice(report, request, &arithmetic));
    return report;
}
