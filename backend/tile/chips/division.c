// --cut-at decides, or else the file's annotations, or else a search for the runs of layers that take the most equal
// cycles. A run that passes the memory budget is charged what recomputing or spilling would cost it.
#include "backend/tile/chips/division.h"

#include "ir/annotations.h"
#include "ir/ops.h"

#include <math.h>

enum {
    MOST_CUTS_TRIED = 600,
    SPILL_AVERSION = 4, // a transfer there and back, and as much again because memory is only estimated
};

typedef struct {
    Load load;
    int64_t largest_bytes, entering_bytes, leaving_bytes;
} Run;

static void extend(Run *run, const Load *load, int64_t largest_bytes) {
    run->load.cycles += load->cycles;
    run->load.forward_cycles += load->forward_cycles;
    run->load.fixed_bytes += load->fixed_bytes;
    run->load.optimizer_bytes += load->optimizer_bytes;
    run->load.saved_bytes += load->saved_bytes;
    run->largest_bytes = MAX(run->largest_bytes, largest_bytes);
}

// The optimiser's state goes first, and moves only once a step.
static double spill_cycles(const Survey *s, const Run *run, int64_t excess) {
    int64_t seldom = CLAMP(excess, 0, run->load.optimizer_bytes), often = MAX(excess - seldom, 0);
    return SPILL_AVERSION * ((double)seldom / s->batches + (double)often) * s->device->ghz / s->device->host_gb_per_s;
}

// For one batch, if the run has `later` parts after it.
static double run_cycles(const Survey *s, const Run *run, int later, int64_t budget, bool *recomputes) {
    const Load *load = &run->load;
    int64_t in_flight = s->options->chips.pipeline ? 2 * later + 1 : 1;
    int64_t inputs = (load->saved_bytes > 0 ? in_flight : 1) * run->entering_bytes; // stashed in either case
    int64_t room = budget - load->fixed_bytes - inputs - transient_bytes(run->largest_bytes);
    double stashing = spill_cycles(s, run, in_flight * load->saved_bytes - room);
    double recomputing = load->forward_cycles + spill_cycles(s, run, load->saved_bytes - room);
    // What is recomputed is all live at once, so the leanest plan spills instead.
    *recomputes = budget > 0 && in_flight > 1 && load->saved_bytes > 0 &&
                  (recomputing < stashing || (s->options->training && s->options->training->recompute));
    double link = (double)(run->entering_bytes + run->leaving_bytes) * s->device->ghz / s->device->link_gb_per_s;
    return load->cycles + (s->options->backward_outputs ? 2 : 1) * link + (*recomputes ? recomputing : stashing);
}

// A cut before such a layer would part an epilogue or a chain from what it is fused with.
static bool would_fuse(const Survey *s, int index) {
    const Primitive *primitive = survey_layer(s, index)->node->op.primitive;
    return primitive == &map_primitive || primitive == &add_bias_primitive;
}

// The layers that may start a part, from 0, and last their count. Of many, each stretch offers its narrowest place.
static GArray *list_starts(const Survey *s) {
    int count = (int)s->layers->len, unfused = 1, stretch = (int)ceil_div(count, MOST_CUTS_TRIED);
    for (int i = 1; i < count; i++)
        unfused += !would_fuse(s, i);
    GArray *starts = g_array_append_vals(g_array_new(false, false, sizeof(int)), &(int){0}, 1);
    for (int first = 1; first < count; first += stretch) {
        int best = -1;
        for (int i = first; i < MIN(first + stretch, count); i++)
            if ((unfused < s->device->chips || !would_fuse(s, i)) &&
                (best < 0 || survey_layer(s, i)->crossing_bytes < survey_layer(s, best)->crossing_bytes))
                best = i;
        if (best >= 0)
            g_array_append_val(starts, best);
    }
    return g_array_append_val(starts, count);
}

// Dynamic programming from the last layer back. It minimises the sum of the parts' cycles to a high power, which is
// nearly their maximum and still cares for the others.
static void balance(Division *d, const Survey *s, int64_t budget) {
    enum { POWER = 8 };
    g_autoptr(GArray) list = list_starts(s);
    const int *starts = (int *)list->data;
    size_t end = list->len - 1, parts = MIN((size_t)s->device->chips, end);
    g_autofree Run *pieces = g_new0(Run, end);
    for (size_t i = 0; i < end; i++)
        for (int k = starts[i]; k < starts[i + 1]; k++)
            extend(&pieces[i], &survey_layer(s, k)->load, survey_layer(s, k)->largest_bytes);
    // For each start, with so many parts after the one that it begins: the least sum, and where that part ends.
    g_autofree double *sums = g_new0(double, parts *end);
    g_autofree size_t *ends = g_new0(size_t, parts * end);
    for (size_t later = 0; later < parts; later++)
        for (size_t first = 0; first + later < end; first++) {
            Run run = {.entering_bytes = survey_layer(s, starts[first])->crossing_bytes};
            size_t at = later * end + first;
            for (size_t next = first + 1; next + later <= end; next++) {
                extend(&run, &pieces[next - 1].load, pieces[next - 1].largest_bytes);
                if (later == 0 && next < end)
                    continue;
                run.leaving_bytes = next < end ? survey_layer(s, starts[next])->crossing_bytes : 0;
                double sum = pow(run_cycles(s, &run, (int)later, budget, &(bool){0}), POWER) +
                             (later ? sums[(later - 1) * end + next] : 0);
                if (!ends[at] || sum < sums[at]) {
                    sums[at] = sum;
                    ends[at] = next;
                }
            }
        }
    d->count = (int)parts;
    for (size_t part = 0, first = 0; part < parts; part++) {
        size_t next = ends[(parts - 1 - part) * end + first];
        for (int k = starts[first]; k < starts[next]; k++)
            d->parts[k] = (int)part;
        first = next;
    }
}

static bool cut_at_names(Division *d, const Survey *s, char **cuts, GError **error) {
    d->count = (int)g_strv_length(cuts) + 1;
    if (d->count > s->device->chips)
        return fail(error, "--cut-at makes %d parts, which needs --chips %d", d->count, d->count);
    g_autoptr(GHashTable) values = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH_NODE (node, s->graph)
        for (Value *value = node->outputs; value < node->outputs + node->op.output_count; value++)
            if (value->name && view_root(value)->node->op.input_count > 0)
                g_hash_table_insert(values, (void *)value->name, view_root(value));
    for (char **name = cuts; *name; name++) {
        const Value *value = g_hash_table_lookup(values, *name);
        if (!value) {
            g_autofree const char **names = (const char **)g_hash_table_get_keys_as_array(values, NULL);
            return fail(error,
                        "--cut-at: no layer computes a value named \"%s\"%s; `tessera dump` lists those that remain "
                        "after optimising",
                        *name, did_you_mean(*name, names));
        }
        for (int i = facts_of(s, value)->layer + 1; i < (int)s->layers->len; i++)
            d->parts[i]++;
    }
    return true;
}

// ---- Annotations

static const Annotation *layer_annotation(const Survey *s, int layer) {
    const Node *node = survey_layer(s, layer)->node;
    const Annotation *annotation = node ? node_annotation(s->options->annotations, node) : NULL;
    return annotation && (annotation->chip >= 0 || annotation->pipeline_stage >= 0) ? annotation : NULL;
}

static bool has_annotations(const Survey *s, bool stages) {
    for (int i = 0; i < (int)s->layers->len; i++)
        if (layer_annotation(s, i) && (!stages || layer_annotation(s, i)->pipeline_stage >= 0))
            return true;
    return false;
}

// `stated` has, for each part, the node that put it on its chip.
static bool follow_annotation(Division *d, const Survey *s, int layer, bool by_stage, const char **stated,
                              GError **error) {
    const Annotation *a = layer_annotation(s, layer);
    const char *name = survey_layer(s, layer)->node->origin;
    int part = a->pipeline_stage >= 0 && (by_stage || a->chip < 0) ? a->pipeline_stage : a->chip;
    int chip = a->chip >= 0 ? a->chip : part;
    if (part >= MAX_CHIPS)
        return fail(error, "node %s is annotated for stage or chip %d, and the limit is %d", name, part, MAX_CHIPS - 1);
    if (chip >= s->device->chips)
        return fail(error,
                    "node %s is annotated for chip %d, which needs --chips %d, not %d; --cut-at would override "
                    "the annotations",
                    name, chip, chip + 1, s->device->chips);
    if (by_stage && a->pipeline_stage < 0) // it stays with its operands, if their stage is on its chip
        part = d->chips[d->parts[layer]] == chip ? d->parts[layer] : MAX(part, d->parts[layer] + 1) % MAX_CHIPS;
    if (stated[part] && d->chips[part] != chip)
        return fail(error, "pipeline stage %d is annotated for chip %d at node %s, and for chip %d at node %s", part,
                    d->chips[part], stated[part], chip, name);
    stated[part] = name;
    d->chips[part] = chip;
    d->parts[layer] = part;
    return true;
}

// A layer with no annotation goes with its latest operand.
static bool follow_annotations(Division *d, const Survey *s, GError **error) {
    bool pipeline = s->options->chips.pipeline, by_stage = pipeline && has_annotations(s, true);
    const char *stated[MAX_CHIPS] = {0};
    for (int i = 0; i < (int)s->layers->len; i++) {
        const Node *node = survey_layer(s, i)->node, *latest = NULL;
        for (int k = 0; k < node->op.input_count; k++) {
            const Value *root = view_root(node->inputs[k]);
            if (is_placed(s, root->node) && d->parts[facts_of(s, root)->layer] >= d->parts[i]) {
                d->parts[i] = d->parts[facts_of(s, root)->layer];
                latest = root->node;
            }
        }
        int earliest = d->parts[i];
        if (layer_annotation(s, i) && !follow_annotation(d, s, i, by_stage, stated, error))
            return false;
        if (pipeline && latest && d->parts[i] < earliest)
            return fail(
                error, "the annotations run backwards: node %s is in pipeline stage %d, and reads node %s, in stage %d",
                node->origin, d->parts[i], latest->origin, earliest);
        d->count = MAX(d->count, d->parts[i] + 1);
    }
    return true;
}

static void choose_recomputation(Division *d, const Survey *s, int64_t budget) {
    Run runs[MAX_CHIPS] = {0};
    for (int i = (int)s->layers->len - 1; i >= 0; i--) {
        const Layer *layer = survey_layer(s, i);
        extend(&runs[d->parts[i]], &layer->load, layer->largest_bytes);
        runs[d->parts[i]].entering_bytes = layer->crossing_bytes;
    }
    for (int part = 0; part < d->count; part++)
        run_cycles(s, &runs[part], d->count - 1 - part, budget, &d->recomputes[part]);
}

static bool check_pipeline(const Survey *s, int stages, GError **error) {
    const char *flag = s->options->training ? "--accumulate" : "--batches-per-step";
    return !s->options->chips.pipeline || s->batches >= stages ||
           fail(error,
                "a pipeline of %d stages needs at least %d micro-batches in a step, and has %d: give %s %d or more",
                stages, stages, s->batches, flag, stages);
}

bool division_init(Division *d, const Survey *s, int64_t budget, GError **error) {
    *d = (Division){g_new0(int, s->layers->len), 1};
    for (int part = 0; part < MAX_CHIPS; part++)
        d->chips[part] = MIN(part, s->device->chips - 1);
    char **cuts = s->options->cuts;
    bool is_given = (cuts && *cuts) || (s->device->chips > 1 && has_annotations(s, false));
    if (is_given && !(cuts && *cuts ? cut_at_names(d, s, cuts, error) : follow_annotations(d, s, error)))
        return false;
    if (!is_given && s->device->chips > 1)
        balance(d, s, budget);
    choose_recomputation(d, s, budget);
    return check_pipeline(s, is_given ? d->count : s->device->chips, error);
}

void division_clear(Division *division) {
    g_clear_pointer(&division->parts, g_free);
}
