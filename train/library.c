// The public calls that train on arrays from the caller.
//
// A Trainer is compiled for one shape of batch. So this keeps the last few, and the weights and the optimiser's state
// move to whichever one a batch needs.
#include "api/library.h"

#include "api/session/internal.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// Enough for an epoch's full batches, its last one, and evaluation on examples of another size.
enum { KEPT_SHAPES = 3 };

typedef struct {
    char *row_types; // see describe_rows
    Trainer *trainer;
} Compiled;

struct TesseraTrainer {
    TesseraSession *session;
    TrainerOptions options;
    Adaptation *adaptation;
    GQueue compiled; // Compiled *; the first has the state
    // Until something is compiled, the state is a checkpoint's or, while that is empty, the model's own.
    GArray *loaded; // NamedTensor
    Position loaded_position;
};

static void compiled_free(void *data) {
    Compiled *compiled = data;
    trainer_free(compiled->trainer);
    g_free(compiled->row_types);
    g_free(compiled);
}

static Trainer *current(const TesseraTrainer *trainer) {
    return trainer->compiled.head ? ((Compiled *)trainer->compiled.head->data)->trainer : NULL;
}

static const GArray *state_of(const TesseraTrainer *trainer) {
    if (current(trainer))
        workspace_fetch(current(trainer)->workspace);
    return current(trainer) ? current(trainer)->state : trainer->loaded;
}

static const Position *position_of(const TesseraTrainer *trainer) {
    return current(trainer) ? &current(trainer)->position : &trainer->loaded_position;
}

static bool ends_at_zero(const RateSchedule *schedule) {
    return schedule->kind == SCHEDULE_LINEAR || schedule->kind == SCHEDULE_COSINE;
}

static bool read_options(TesseraTrainer *trainer, const TesseraSetting *settings, int count, GError **error) {
    TrainerOptions *options = &trainer->options;
    for (int i = 0; i < count; i++)
        if (!trainer_options_set(options, settings[i].name, settings[i].value, error))
            return false;
    return training_check_session(trainer->session->session, error) && trainer_options_settle(options, error) &&
           (!ends_at_zero(&options->schedule) || options->steps >= 0 ||
            usage_error(error, "--schedule %s needs --steps N, to know where it ends", options->schedule.name));
}

static bool adapt(TesseraTrainer *trainer, GError **error) {
    StepOptions *step = &trainer->options.step;
    AdaptationOptions changes = {.lora_rank = step->lora_rank, .train = step->train, .freeze = step->freeze};
    step->adaptation = trainer->adaptation = adaptation_new(trainer->session->session, &changes, error);
    return trainer->adaptation != NULL;
}

TesseraTrainer *tessera_trainer_new(TesseraSession *session, const TesseraSetting *settings, int count) {
    ENTER_LIBRARY;
    TesseraTrainer *trainer = g_new(TesseraTrainer, 1);
    *trainer = (TesseraTrainer){session, trainer_options_new(), .loaded = named_tensors_new(),
                                .loaded_position = first_position(session->session)};
    GError *error = NULL;
    if (read_options(trainer, settings, count, &error) && adapt(trainer, &error))
        return trainer;
    tessera_trainer_free(trainer);
    library_set_error(error);
    return NULL;
}

void tessera_trainer_free(TesseraTrainer *trainer) {
    ENTER_LIBRARY;
    if (!trainer)
        return;
    g_queue_clear_full(&trainer->compiled, compiled_free);
    g_array_unref(trainer->loaded);
    trainer_options_clear(&trainer->options);
    tessera_close(trainer->session);
    g_clear_pointer(&trainer->adaptation, adaptation_free);
    g_free(trainer);
}

// NamedTensor. Each has a first axis.
static GArray *gather_arrays(const TesseraNamedValue *batch, int count, GError **error) {
    g_autoptr(GArray) arrays = named_tensors_new();
    for (int i = 0; i < count; i++) {
        Tensor *tensor = batch[i].value->run_value.tensor;
        if (!tensor || tensor->type.rank == 0 || tensor->type.dims[0] == 0) {
            usage_error(error, "'%s' must be a tensor whose first axis counts one example or more", batch[i].name);
            return NULL;
        }
        named_tensors_add(arrays, batch[i].name, tensor);
    }
    return count > 0 || usage_error(error, "the batch has no arrays") ? g_steal_pointer(&arrays) : NULL;
}

// All that a compiled step depends on, but for the number of examples.
static char *describe_rows(const GArray *arrays) {
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < arrays->len; i++) {
        const NamedTensor *array = &g_array_index(arrays, NamedTensor, i);
        Type row = array->tensor->type;
        row.dims[0] = 1;
        g_string_append_printf(text, "%s %s\n", array->name, type_text(&row).text);
    }
    return g_string_free(text, false);
}

static int64_t steps_in_call(const TesseraTrainer *trainer) {
    return MAX(trainer->session->session->options.lowering.chips.batches_per_step, 1);
}

static int64_t rows_in_call(const Trainer *t) {
    return t->step_rows * t->setup->laps;
}

static Trainer *compile_for(const TesseraTrainer *trainer, GArray *arrays, int64_t step_rows, GError **error) {
    TrainerOptions options = trainer->options;
    options.step.data = "the data";
    options.step.arrays = arrays;
    int64_t replicas = MAX(trainer->session->session->options.lowering.chips.replicas, 1);
    if (step_rows && !options.step.batch)
        options.step.batch = MAX(step_rows / options.step.accumulate / replicas / steps_in_call(trainer), 1);
    g_autoptr(Trainer) t = trainer_new(trainer->session->session, &options, error);
    if (t && step_rows && rows_in_call(t) != step_rows) {
        usage_error(error, "a step takes %" PRId64 " examples, and the batch has %" PRId64, rows_in_call(t), step_rows);
        return NULL;
    }
    return t && trainer_start(t, NULL, error) ? g_steal_pointer(&t) : NULL;
}

static bool hand_state_to(const TesseraTrainer *trainer, Trainer *t, GError **error) {
    if (t == current(trainer))
        return true;
    t->position = *position_of(trainer);
    workspace_change(t->workspace);
    return state_of(trainer)->len == 0 || state_copy(t->state, state_of(trainer), error);
}

// Makes current a trainer that suits the arrays. `step_rows` is 0 where any will do.
static Trainer *trainer_for(TesseraTrainer *trainer, GArray *arrays, int64_t step_rows, GError **error) {
    g_autofree char *row_types = describe_rows(arrays);
    for (GList *link = trainer->compiled.head; link; link = link->next) {
        Compiled *compiled = link->data;
        if (!g_str_equal(compiled->row_types, row_types) || (step_rows && rows_in_call(compiled->trainer) != step_rows))
            continue;
        if (!hand_state_to(trainer, compiled->trainer, error))
            return NULL;
        g_queue_unlink(&trainer->compiled, link);
        g_queue_push_head_link(&trainer->compiled, link);
        return current(trainer);
    }
    if (trainer->compiled.length == KEPT_SHAPES)
        compiled_free(g_queue_pop_tail(&trainer->compiled));
    g_autoptr(Trainer) t = compile_for(trainer, arrays, step_rows, error);
    if (!t || !hand_state_to(trainer, t, error))
        return NULL;
    Compiled compiled = {g_steal_pointer(&row_types), g_steal_pointer(&t)};
    g_queue_push_head(&trainer->compiled, g_memdup2(&compiled, sizeof compiled));
    g_array_set_size(trainer->loaded, 0);
    return current(trainer);
}

static Trainer *take_step(TesseraTrainer *trainer, GArray *arrays, GError **error) {
    if (ends_at_zero(&trainer->options.schedule) &&
        position_of(trainer)->step + steps_in_call(trainer) > trainer->options.steps) {
        usage_error(error, "the schedule has ended, after %" PRId64 " steps", trainer->options.steps);
        return NULL;
    }
    Trainer *t = trainer_for(trainer, arrays, g_array_index(arrays, NamedTensor, 0).tensor->type.dims[0], error);
    if (t)
        t->options.step.optimizer.rate = trainer->options.step.optimizer.rate;
    return t && trainer_step_on(t, arrays, error) ? t : NULL;
}

bool tessera_trainer_step(TesseraTrainer *trainer, const TesseraNamedValue *batch, int count, double *loss) {
    ENTER_LIBRARY;
    GError *error = NULL;
    g_autoptr(GArray) arrays = gather_arrays(batch, count, &error);
    const Trainer *t = arrays ? take_step(trainer, arrays, &error) : NULL;
    if (t)
        *loss = t->loss;
    return t || library_set_error(error);
}

bool tessera_trainer_evaluate(TesseraTrainer *trainer, const TesseraNamedValue *data, int count, double *loss,
                              double *accuracy) {
    ENTER_LIBRARY;
    GError *error = NULL;
    g_autoptr(GArray) arrays = gather_arrays(data, count, &error);
    Trainer *t = arrays ? trainer_for(trainer, arrays, 0, &error) : NULL;
    Metrics metrics;
    if (!t || !trainer_validate_on(t, arrays, &metrics, &error))
        return library_set_error(error);
    *loss = metrics.loss;
    *accuracy = metrics.accuracy;
    return true;
}

int64_t tessera_trainer_steps(const TesseraTrainer *trainer) {
    return position_of(trainer)->step;
}

bool tessera_trainer_set_rate(TesseraTrainer *trainer, double rate) {
    ENTER_LIBRARY;
    GError *error = NULL;
    if (!(rate >= 0 && isfinite(rate))) {
        usage_error(&error, "the learning rate must be finite and at least 0, and is %g", rate);
        return library_set_error(error);
    }
    trainer->options.step.optimizer.rate = rate;
    return true;
}

bool tessera_trainer_save_checkpoint(TesseraTrainer *trainer, const char *path) {
    ENTER_LIBRARY;
    GError *error = NULL;
    g_autofree char *run = describe_run(trainer->session->session, &trainer->options.step, 0);
    return (library_check_output_path(trainer->session, path, &error) &&
            checkpoint_write(path, run, position_of(trainer), state_of(trainer), &error)) ||
           library_set_error(error);
}

bool tessera_trainer_load_checkpoint(TesseraTrainer *trainer, const char *path) {
    ENTER_LIBRARY;
    GError *error = NULL;
    Position position;
    g_autofree char *run = describe_run(trainer->session->session, &trainer->options.step, 0);
    g_autoptr(GArray) state = checkpoint_new_state(path, &error);
    if (!state || !checkpoint_read(path, run, &position, state, &error))
        return library_set_error(error);
    if (current(trainer) && state->len > 0) {
        if (!state_copy(current(trainer)->state, state, &error))
            return library_set_error(error);
        current(trainer)->position = position;
        workspace_change(current(trainer)->workspace);
        return true;
    }
    g_queue_clear_full(&trainer->compiled, compiled_free);
    g_array_unref(trainer->loaded);
    trainer->loaded = g_steal_pointer(&state);
    trainer->loaded_position = position;
    return true;
}

bool tessera_trainer_save_model(TesseraTrainer *trainer, const char *path) {
    ENTER_LIBRARY;
    GError *error = NULL;
    // Of a checkpoint's tensors, only the weights have the names of initializers.
    const GArray *state = state_of(trainer), *weights = current(trainer) ? current(trainer)->trained : state;
    return (library_check_output_path(trainer->session, path, &error) &&
            adaptation_write(trainer->adaptation, weights, path, &error)) ||
           library_set_error(error);
}
