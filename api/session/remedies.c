// What to try when a model does not fit its device: only flags that are not yet given, and that bear on the cause.
#include "api/session/compile.h"

#include "passes/training/step.h"

#include <math.h>

// Live tensors can fill about this share of a chip. Code, exchange buffers and uneven shares take the rest.
#define TENSORS_SHARE 0.7

static bool computes_in_float32(const Graph *graph) {
    FOR_EACH_NODE (node, graph)
        if (node->op.output_count > 0 && dtype_of(node->outputs) == DT_F32)
            return true;
    return false;
}

void add_remedies(const CompileOptions *options, const Graph *graph, const Shortfall *shortfall, GError **error) {
    const Device *device = &options->device;
    const TrainingOptions *training = options->passes.training;
    double room = TENSORS_SHARE * device->tiles * (double)device->bytes_per_tile;
    g_autoptr(GString) text = g_string_new(NULL);
    if (!(training ? training->half_precision : options->passes.half_precision) && computes_in_float32(graph))
        g_string_append(text, "--precision fp16, ");
    if (training && !training->recompute && training->part != PART_UPDATE)
        g_string_append(text, "--recompute, ");
    // Outside training, all that must be live grows with the batch.
    double need = (double)MAX(shortfall->live_bytes, shortfall->largest_tensor);
    double most = fmin(floor((double)options->batch * room / need), (double)options->batch - 1);
    if (options->batch > 1 && training)
        g_string_append(text, "a smaller --batch with --accumulate, ");
    else if (options->batch > 1 && most >= 1)
        g_string_append_printf(text, "--batch %.0f%s, ", most, most > 1 ? " or less" : "");
    else if (!training && (options->dims || options->shapes))
        g_string_append(text, "smaller sizes in --dim or --shape, ");
    // A tensor stays on one chip, so only a larger chip helps one that fills it.
    if ((double)shortfall->largest_tensor > room)
        g_string_append_printf(text, "--tiles %.0f or more, ", ceil(need / room * device->tiles));
    else if (device->chips < MAX_CHIPS)
        g_string_append_printf(text, "--chips %.0f or more, ",
                               fmax(ceil((double)shortfall->live_bytes / room * device->chips), device->chips + 1));
    g_autoptr(GError) cause = g_steal_pointer(error);
    fail(error, "%s. Try %s%s--device host", cause->message, text->str, text->len ? "or " : "");
}
