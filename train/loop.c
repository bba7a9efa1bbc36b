// One step of training, and validation.
//
// A step takes the next rows of the epoch's order, and deals them out a batch at a time, to the replicas of all ranks
// in turn. So any way of splitting a step into batches, replicas and ranks sees the same examples, and the same random
// numbers. A batch here is one of the model's own, of which a run may take several.
#include "train/trainer.h"

#include "frontend/import/import.h"
#include "ir/constant.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// The loss scale is halved whenever a gradient overflows, and doubled after so many steps in which none did.
enum { STEPS_TO_GROW = 2000 };
#define LOWEST_LOSS_SCALE 0x1p-14
#define HIGHEST_LOSS_SCALE 0x1p40

// The order depends on the seed and the epoch alone, so a resumed run finds it again.
static const int64_t *next_rows(Trainer *t, const Position *at) {
    if (t->order_epoch != at->epoch) {
        g_autoptr(GRand) random = g_rand_new_with_seed_array((guint32[]){at->seed, at->seed >> 32, at->epoch}, 3);
        for (int64_t i = 0, rows = dataset_rows(t->setup->data); i < rows; i++) {
            int64_t other = t->options.shuffle ? g_rand_int_range(random, 0, (gint32)i + 1) : i;
            t->order[i] = other < i ? t->order[other] : i;
            t->order[other] = at->epoch % INT32_MAX * rows + i;
        }
        t->order_epoch = at->epoch;
    }
    return t->order + at->row;
}

static void set_random_keys(const Trainer *t, int64_t copy, uint64_t draw) {
    Tensor *keys = workspace_find(t->workspace, RANDOM_INPUT);
    if (!keys)
        return;
    uint64_t *pair = (uint64_t *)keys->data + 2 * copy;
    pair[0] = key_of_bytes((uint64_t[]){draw, t->position.seed}, 2 * sizeof(uint64_t)).low;
    pair[1] = key_of_bytes(&draw, sizeof draw).low;
}

static int64_t own_batch(const Trainer *t) {
    return t->setup->batch / t->setup->copies;
}

static int64_t runs_in_step(const Trainer *t) {
    return t->step_rows / t->setup->batch;
}

static double rate_at(const Trainer *t, const Position *at) {
    return t->options.step.optimizer.rate * rate_schedule_factor(&t->options.schedule, at->step, t->total_steps);
}

// The weights are summed over the whole step, so that it does not matter how that is split. A step whose labels all
// count for nothing has a loss of 0.
static double weighting(Trainer *t, const Position *at) {
    double mean = dataset_mean_label_weight(t->setup->data, next_rows(t, at), t->step_rows);
    return mean > 0 ? 1 / mean : 0;
}

static void set_scalars(Trainer *t, const Position *at, int lap) {
    const Optimizer *optimizer = &t->options.step.optimizer;
    double step = (double)at->step + 1, scale = t->setup->training.scales_loss ? at->loss_scale : 1;
    int laps = t->setup->laps;
    workspace_set(t->workspace, RATE_INPUT, lap, laps, rate_at(t, at));
    workspace_set(t->workspace, MEAN_GAIN_INPUT, lap, laps, 1 / (1 - pow(optimizer->beta1, step)));
    workspace_set(t->workspace, ROOT_GAIN_INPUT, lap, laps, 1 / sqrt(1 - pow(optimizer->beta2, step)));
    workspace_set(t->workspace, SCALE_INPUT, lap, laps, scale);
    workspace_set(t->workspace, UNSCALE_INPUT, lap, laps, 1 / (scale * (double)runs_in_step(t)));
    if (loss_weighs_labels(&t->setup->training.loss))
        workspace_set(t->workspace, WEIGHTING_INPUT, lap, laps, weighting(t, at));
}

static void advance(const Trainer *t, Position *at) {
    at->step++;
    at->draws += t->step_rows / own_batch(t);
    at->row += t->step_rows;
    if (at->row + t->step_rows > dataset_rows(t->setup->data)) {
        at->epoch++;
        at->row = 0;
    }
    if (++at->steps_at_scale >= STEPS_TO_GROW) {
        at->loss_scale = MIN(2 * at->loss_scale, HIGHEST_LOSS_SCALE);
        at->steps_at_scale = 0;
    }
}

// Deals one run of a step to each replica, as the ports' run number `slot`.
static void deal(Trainer *t, const Position *at, int64_t run, int64_t slot, int64_t *dealt) {
    const int64_t *rows = next_rows(t, at);
    int64_t size = own_batch(t), copies = t->setup->copies, replicas = t->setup->replicas;
    for (int64_t replica = 0; replica < replicas; replica++)
        for (int64_t copy = 0; copy < copies; copy++) {
            int64_t batch =
                ((run * copies + copy) * t->options.ranks.count + t->options.ranks.rank) * replicas + replica;
            int64_t place = (slot * replicas + replica) * copies + copy;
            memcpy(dealt + place * size, rows + batch * size, size * sizeof *rows);
            set_random_keys(t, place, at->draws + batch);
        }
}

static void copy_tensors(const GPtrArray *to, const GPtrArray *from) {
    for (guint i = 0; i < to->len; i++) {
        const Tensor *source = from->pdata[i];
        memcpy(((Tensor *)to->pdata[i])->data, source->data, type_bytes(&source->type));
    }
}

static bool sum_over_ranks(const Trainer *t, const Summand *summands, int count, GError **error) {
    return t->options.ranks.count == 1 || t->options.ranks.sum(summands, count, t->options.stop) ||
           fail(error, "a rank was lost, or the job was stopped");
}

static void average_statistics(const Trainer *t) {
    for (guint i = 0; t->options.ranks.count > 1 && i < t->statistics->len; i++) {
        Tensor *statistic = t->statistics->pdata[i];
        for (int64_t k = 0; k < type_count(&statistic->type); k++)
            tensor_set_double(statistic, k, tensor_double(statistic, k) / t->options.ranks.count);
    }
}

static bool sum_summands(const Trainer *t, GError **error) {
    return sum_over_ranks(t, (const Summand *)t->summands->data, (int)t->summands->len, error);
}

// A source of rows works on the run after this one meanwhile. Dealing sets random keys, so it comes before this run's.
static void expect_next_run(Trainer *t, int64_t run, int64_t *dealt) {
    Position at = t->position;
    if (++run == t->setup->accumulate)
        advance(t, &at);
    if (at.step >= t->total_steps)
        return;
    deal(t, &at, run % t->setup->accumulate, 0, dealt);
    dataset_expect(t->setup->data, dealt, t->setup->batch);
}

static bool run_on_host(Trainer *t, GError **error) {
    g_autofree int64_t *dealt = g_new(int64_t, t->setup->batch);
    set_scalars(t, &t->position, 0);
    *t->losses = 0;
    for (int64_t run = 0; run < t->setup->accumulate; run++) {
        if (t->options.step.source)
            expect_next_run(t, run, dealt);
        deal(t, &t->position, run, 0, dealt);
        workspace_set(t->workspace, ADDS_INPUT, 0, 1, run > 0);
        if (!dataset_fill(t->setup->data, dealt, t->setup->batch, error) || !bound_program_run(t->first, error))
            return false;
        *t->losses += tensor_double(workspace_find(t->workspace, LOSS_OUTPUT_NAME), 0);
    }
    if (!sum_summands(t, error))
        return false;
    average_statistics(t);
    t->laps_run = !t->update || !isfinite(*t->losses) || bound_program_run(t->update, error);
    return t->laps_run;
}

static bool meet_ranks(void *trainer, int output, GError **error) {
    const Tensor *tensor = bound_program_output(((Trainer *)trainer)->first, output);
    return sum_over_ranks(trainer, &(Summand){tensor->data, type_count(&tensor->type), tensor->type.dtype == DT_F64}, 1,
                          error);
}

static bool feed_tiles(Trainer *t, int laps, GError **error) {
    int64_t runs = t->setup->accumulate, rows = laps * runs * t->setup->replicas * t->setup->batch;
    g_autofree int64_t *dealt = g_new(int64_t, rows);
    Position at = t->position;
    for (int lap = 0; lap < laps; lap++, advance(t, &at)) {
        set_scalars(t, &at, lap);
        for (int64_t run = 0; run < runs; run++) {
            deal(t, &at, run, lap * runs + run, dealt);
            workspace_set(t->workspace, ADDS_INPUT, lap * runs + run, t->setup->laps * runs, run > 0);
        }
    }
    return dataset_fill(t->setup->data, dealt, rows, error);
}

// The run ends by itself after a step that does not hold. Any other failure waits until the steps before it are taken.
static bool run_on_tiles(Trainer *t, GError **error) {
    Machine *machine = bound_program_machine(t->first);
    machine->laps = (int)CLAMP(t->horizon, 1, t->setup->laps);
    machine->meet = meet_ranks;
    machine->meet_data = t;
    if (!t->failure && feed_tiles(t, machine->laps, &t->failure)) {
        bool ran = bound_program_run(t->first, &t->failure);
        const Tensor *losses = workspace_find(t->workspace, LOSS_OUTPUT_NAME);
        int64_t each = type_count(&losses->type) / t->setup->laps;
        memset(t->losses, 0, t->setup->laps * sizeof *t->losses);
        for (int64_t i = 0; i < machine->laps_done * each; i++)
            t->losses[i / each] += tensor_double(losses, i);
        if (!ran || !sum_summands(t, &t->failure)) // this rank's losses stand for all
            for (int lap = 0; lap < machine->laps_done; lap++)
                t->losses[lap] *= t->options.ranks.count;
        t->laps_run = machine->laps_done;
    }
    if (t->laps_run == 0)
        g_propagate_error(error, g_steal_pointer(&t->failure));
    return t->laps_run > 0;
}

// The last weight whose gradient is not finite, since a fault spreads backwards from there; or NULL.
static const char *find_overflow(const Trainer *t) {
    double total = 0;
    for (guint i = t->probes->len; i-- > 0;) {
        const NamedTensor *probe = &g_array_index(t->probes, NamedTensor, i);
        total += tensor_double(probe->tensor, t->lap * type_count(&probe->tensor->type) / t->setup->laps);
        if (!isfinite((float)total))
            return probe->name;
    }
    return NULL;
}

static bool report_divergence(Trainer *t, GError **error) {
    g_autofree char *cause = dataset_find_non_finite(t->setup->data, next_rows(t, &t->position), t->step_rows);
    const char *advice = cause ? cause : "a lower --lr, --warmup or --clip-norm may help";
    t->diverged = true;
    t->partly_updated = isfinite(t->loss) && !t->update && !step_is_all_or_nothing(&t->setup->training);
    if (!isfinite(t->loss))
        return fail(error, "the loss is %s (%s)", isnan(t->loss) ? "NaN" : "infinite, and so its update NaN", advice);
    return fail(error, "the gradient of '%s' is NaN or infinite (%s)", find_overflow(t), advice);
}

// Moves the position past the last run's next step, unless that met a number which is not finite.
static bool take_next_lap(Trainer *t) {
    t->rate = rate_at(t, &t->position);
    t->loss = t->losses[t->lap] / (double)runs_in_step(t);
    if (!isfinite(t->loss) || find_overflow(t)) {
        t->laps_run = t->lap;
        return false;
    }
    t->lap++;
    advance(t, &t->position);
    return true;
}

void trainer_catch_up(Trainer *t) {
    while (trainer_is_ahead(t))
        take_next_lap(t);
}

// A step that overflows has changed nothing, so it is taken again at a lower scale, and no batch goes unused.
bool trainer_step(Trainer *t, GError **error) {
    Position *at = &t->position, before = *at;
    copy_tensors(t->old_statistics, t->statistics);
    for (;; at->loss_scale /= 2, at->steps_at_scale = 0) {
        if (!trainer_is_ahead(t))
            t->lap = t->laps_run = 0;
        bool ran = trainer_is_ahead(t) || (training_is_on_tiles(t->setup) ? run_on_tiles : run_on_host)(t, error);
        if (ran && take_next_lap(t))
            return true;
        copy_tensors(t->statistics, t->old_statistics);
        if (ran && isfinite(t->loss) && t->setup->training.scales_loss && at->loss_scale > LOWEST_LOSS_SCALE)
            continue;
        if (ran)
            report_divergence(t, error);
        *at = before;
        g_prefix_error(error, "step %" PRId64 ": ", at->step + 1);
        return false;
    }
}

// The sum over the first `used` examples of one batch in a run. An output that is not by example counts its mean for
// each.
static double sum_of_examples(const Trainer *t, const Tensor *values, int64_t copy, int64_t used) {
    int64_t length = type_count(&values->type) / t->setup->copies, count = length == own_batch(t) ? used : length;
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += tensor_double(values, copy * length + i);
    return sum * (double)used / (double)count;
}

static void tally_guesses(const Trainer *t, int64_t copy, int64_t used) {
    const Tensor *guesses = workspace_find(t->workspace, GUESSES_OUTPUT),
                 *labels = workspace_find(t->workspace, TARGET_INPUT);
    int64_t each = type_count(&guesses->type) / t->setup->batch, first = copy * own_batch(t) * each;
    for (int64_t i = first; i < first + used * each; i++) {
        int64_t label = tensor_int(labels, i);
        if (label_is_ignored(&t->setup->training.loss.weights, label))
            continue;
        t->tallies[label].labels++;
        t->tallies[label].right += tensor_int(guesses, i) == label;
    }
}

// Where a batch of the run that begins with the example `first` starts.
static int64_t batch_start(const Trainer *t, int64_t first, int64_t copy) {
    int64_t start = first + copy * own_batch(t);
    return start < dataset_rows(t->validation_data) ? start : first;
}

// The last batch is filled up by repeating its examples, and the last run by repeating its first batch.
static void deal_validation(const Trainer *t, int64_t first, int64_t *rows) {
    int64_t count = dataset_rows(t->validation_data), size = own_batch(t);
    for (int64_t copy = 0; copy < t->setup->copies; copy++)
        for (int64_t i = 0, start = batch_start(t, first, copy); i < size; i++)
            rows[copy * size + i] = start + i % MIN(size, count - start);
}

// Adds up the losses, and tallies the guesses. Repeated examples do not count again.
static bool score_examples(const Trainer *t, double *sum, GError **error) {
    int64_t count = dataset_rows(t->validation_data), size = own_batch(t), run = t->setup->batch;
    int64_t stride = t->options.ranks.count * run;
    g_autofree int64_t *rows = g_new(int64_t, run);
    for (int64_t first = t->options.ranks.rank * run; first < count; first += stride) {
        deal_validation(t, first, rows);
        if (!dataset_fill(t->validation_data, rows, run, error))
            return false;
        if (first + stride < count) {
            deal_validation(t, first + stride, rows);
            dataset_expect(t->validation_data, rows, run);
        }
        for (int64_t copy = 0; copy < t->setup->copies; copy++)
            set_random_keys(t, copy, ~(uint64_t)batch_start(t, first, copy));
        if (!bound_program_run(t->validation, error))
            return false;
        for (int64_t copy = 0; copy < t->setup->copies && first + copy * size < count; copy++) {
            int64_t used = MIN(size, count - first - copy * size);
            *sum += sum_of_examples(t, workspace_find(t->workspace, LOSSES_OUTPUT), copy, used);
            if (t->tallies)
                tally_guesses(t, copy, used);
        }
    }
    return true;
}

bool trainer_validate(Trainer *t, Metrics *metrics, GError **error) {
    const Loss *loss = &t->setup->training.loss;
    g_free(t->tallies);
    t->tallies = g_new0(ClassTally, loss->classes);
    double sum = 0, labels = 0, right = 0, weight = 0;
    if (!score_examples(t, &sum, error)) {
        g_prefix_error(error, "%s: ", t->options.validation);
        return false;
    }
    if (!sum_over_ranks(t, (Summand[]){{&sum, 1, true}, {t->tallies, 2 * loss->classes, true}}, t->tallies ? 2 : 1,
                        error))
        return false;
    for (int64_t i = 0; i < loss->classes; i++) {
        labels += t->tallies[i].labels;
        right += t->tallies[i].right;
        weight += t->tallies[i].labels * label_weight(&loss->weights, i);
    }
    double examples = (double)dataset_rows(t->validation_data);
    if (loss_weighs_labels(loss)) // so many examples' labels would weigh as much
        examples = weight / (double)type_count(&loss->target) * (double)loss->target.dims[0];
    *metrics = (Metrics){examples > 0 ? sum / examples : 0, labels > 0 ? right / labels : NAN};
    return true;
}
