// tessera train: an .onnx file and data in, the same file with better weights out.
#include "cmd/train/train.h"

#include "cmd/cli/terminal.h"
#include "cmd/io/runner.h"
#include "ir/support/files.h"

#include <inttypes.h>
#include <math.h>

static TrainerOptions options;
static char *out_path, *log_path, *checkpoint_path, *validation_path, *plot_path;
static int64_t epochs = -1, checkpoint_every = 1000, validate_every;
static bool resume, in_order, augment;

static const Flag flags[] = {
    {"out", 'o', FLAG_TEXT, &out_path, "FILE", "the model with its new weights"},
    TRAINING_OPTION("steps", "N", "how many updates to make"),
    {"epochs", 0, FLAG_INTEGER, &epochs, "N", "or how often to go through the data (default: 1)", 0, INT32_MAX},
    {"no-shuffle", 0, FLAG_SWITCH, &in_order, NULL, "take the examples in order; otherwise --seed shuffles each epoch"},
    {"normalize", 0, FLAG_TEXT, &fit_flags.normalize, "imagenet|MEAN:DEV",
     "for a folder of images, as in `run`; the written model remembers it"},
    {"augment", 0, FLAG_SWITCH, &augment, NULL, "flip and crop the images at random, from --seed"},
    TRAINING_OPTION("warmup", "N", "raise the rate from zero over N steps"),
    TRAINING_OPTION("schedule", "constant|linear|cosine|step", "how the rate falls after that"),
    TRAINING_OPTION("decay-every", "N", "the steps between falls of --schedule step"),
    TRAINING_OPTION("decay", "X", "what each fall multiplies the rate by (default: 0.1)"),
    {"validate", 0, FLAG_TEXT, &validation_path, "FILE|DIR|SHARE",
     "data to score after each epoch, and at the end; or a share of --data to hold out, as in 0.2 or 20%"},
    {"validate-every", 0, FLAG_INTEGER, &validate_every, "N", "score it after every N steps instead", 1, INT32_MAX},
    {"log", 0, FLAG_TEXT, &log_path, "FILE", "write a line of JSON for each step"},
    {"plot", 0, FLAG_TEXT, &plot_path, "FILE.svg", "draw the loss and the validation scores"},
    {"checkpoint", 0, FLAG_TEXT, &checkpoint_path, "FILE", "save the run here as it goes, and whenever it ends"},
    {"checkpoint-every", 0, FLAG_INTEGER, &checkpoint_every, "N", "the steps between checkpoints (default: 1000)", 1,
     INT32_MAX},
    {"resume", 0, FLAG_SWITCH, &resume, NULL, "go on from the checkpoint, if there is one; give the other flags again"},
    {NULL},
};

typedef struct {
    Runner *runner;
    Fit fit;
    Trainer *trainer;
    Curves curves;
    bool leads; // it is the rank that prints and writes
    FILE *log;
    char *checkpoint; // the flag's or, for a run that is interrupted without one, a name beside the output
    double start, smooth_loss, shown_at;
    int64_t first_step;
    int64_t saved_step; // of this run's last checkpoint, or 0
} Run;

static volatile sig_atomic_t stop;

static void request_stop(G_GNUC_UNUSED int number) {
    stop = 1;
}

// A second Ctrl-C ends the process at once. The others would each end it with nothing saved, unless they are ignored,
// as under nohup, or are a library's to handle.
static void catch_signals(void) {
    static const int others[] = {SIGHUP, SIGPIPE, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU, SIGPWR};
    struct sigaction stopping = {.sa_handler = request_stop, .sa_flags = SA_RESTART}, old;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = request_stop, .sa_flags = SA_RESTART | SA_RESETHAND}, NULL);
    sigaction(SIGTERM, &stopping, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        if (sigaction(others[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(others[i], &stopping, NULL);
}

static bool needs(const char *flag, bool present, const char *what, GError **error) {
    return !flag_given(flag) || present || usage_error(error, "--%s needs %s", flag, what);
}

// A file of that name comes first.
static bool read_validation_share(GError **error) {
    if (!validation_path || g_file_test(validation_path, G_FILE_TEST_EXISTS))
        return true;
    char *end;
    double number = g_ascii_strtod(validation_path, &end);
    if (end == validation_path || (*end && !g_str_equal(end, "%")))
        return true;
    options.validation_share = *end ? number / 100 : number;
    return (options.validation_share > 0 && options.validation_share < 1) ||
           usage_error(error, "--validate %s is no file, and no share between 0 and 1, or 0%% and 100%%",
                       validation_path);
}

static bool read_flags(GError **error) {
    if (!flag_given("data") || !out_path)
        return usage_error(error, "training needs %s", out_path ? "--data FILE" : "-o TRAINED.onnx");
    if (!training_options(&options, error))
        return false;
    options.epochs = epochs;
    options.validation = validation_path;
    options.shuffle = !in_order;
    options.augment = augment;
    options.stop = &stop;
    if (plot_path && !g_regex_match_simple("\\.svg$", plot_path, G_REGEX_RAW | G_REGEX_CASELESS, 0))
        return usage_error(error, "--plot %s: expected an .svg file", plot_path);
    if (options.steps >= 0 && options.epochs >= 0)
        return usage_error(error, "give --steps or --epochs, not both");
    if (options.steps < 0 && options.epochs < 0)
        options.epochs = 1;
    return read_validation_share(error) && needs("validate-every", options.validation, "--validate FILE", error) &&
           needs("checkpoint-every", checkpoint_path, "--checkpoint FILE", error);
}

static bool check_writable(const char *path, GError **error) {
    if (g_file_test(path, G_FILE_TEST_EXISTS) && !g_file_test(path, G_FILE_TEST_IS_REGULAR | G_FILE_TEST_IS_DIR))
        return true;
    g_autoptr(OutputFile) trial = output_file_open(path, error);
    return trial != NULL;
}

// Finds out now, and not after hours of training, that a file cannot be written or would replace another.
static bool check_paths(const Run *run, GError **error) {
    g_autofree char *large_tensors = g_strconcat(out_path, ".data", NULL);
    const char *outputs[] = {out_path, run->checkpoint, log_path, plot_path, large_tensors, profile_trace_path()};
    for (size_t i = 0; i < G_N_ELEMENTS(outputs); i++) {
        const char *path = outputs[i];
        if (!path)
            continue;
        for (size_t k = 0; k < i; k++)
            if (!check_separate(path, outputs[k], error))
                return false;
        bool is_certain = path != large_tensors && (path != run->checkpoint || checkpoint_path);
        if (!check_separate(path, options.step.data, error) || !check_separate(path, options.validation, error) ||
            !check_not_input(path, error) || (is_certain && !check_writable(path, error)))
            return false;
    }
    return true;
}

static void print_start(const Run *run) {
    const Trainer *t = run->trainer;
    double numbers = 0;
    for (guint i = 0; i < t->trained->len; i++)
        numbers += (double)type_count(&g_array_index(t->trained, NamedTensor, i).tensor->type);
    if (t->position.step > 0)
        note("resuming from %s, after step %" PRId64, run->checkpoint, t->position.step);
    else if (resume)
        note("there is nothing to resume in %s, so this starts from the beginning", run->checkpoint);
    else if (checkpoint_path && g_file_test(checkpoint_path, G_FILE_TEST_IS_REGULAR))
        note("%s will be replaced; --resume would go on from it", checkpoint_path);
    if (t->setup->compile.device.target->tiled && !flag_given("device"))
        note("this trains on a simulated %s; --device host is much faster", t->setup->compile.device.name);
    printf("training %s numbers in %u tensor%s, for %" PRId64 " steps of %" PRId64 " examples\n", count_text(numbers),
           t->trained->len, t->trained->len == 1 ? "" : "s", t->total_steps, t->step_rows);
    fflush(stdout);
}

static bool start(Run *run, GError **error) {
    mute_notes(!run->leads);
    bool fits = fit_prepare(&run->fit, run->runner, &options, error);
    mute_notes(false);
    progress("compiling %s", run->runner->path);
    run->trainer = fits ? trainer_new(run->runner->session, &options, error) : NULL;
    fits = run->trainer && fit_check(&run->fit, run->trainer->setup, error);
    if (!run->leads)
        g_ptr_array_unref(session_take_notes(run->runner->session));
    bool resumes = resume && g_file_test(run->checkpoint, G_FILE_TEST_EXISTS);
    // Only now are the files in a folder of data known.
    if (!runner_finish_step(run->runner, fits, error) || !check_paths(run, error) ||
        !trainer_start(run->trainer, resumes ? run->checkpoint : NULL, error))
        return false;
    catch_signals();
    run->first_step = run->saved_step = run->trainer->position.step;
    if (!run->leads)
        return true;
    print_start(run);
    if (plot_path)
        run->curves = curves_new();
    if (profile_requested())
        bound_program_profile(run->trainer->first);
    if (profile_requested() && run->trainer->update)
        bound_program_profile(run->trainer->update);
    // A launcher may not leave the others time to save once a rank is lost.
    bool saves = checkpoint_path && options.ranks.count > 1 && !resumes;
    return (!log_path || (run->log = log_open(log_path, run->first_step, &run->curves, error))) &&
           (!saves || trainer_save(run->trainer, checkpoint_path, error));
}

static void show_progress(Run *run) {
    enum { BAR_WIDTH = 12 };
    const Trainer *t = run->trainer;
    int64_t step = t->position.step;
    run->smooth_loss += (t->loss - run->smooth_loss) / (double)MIN(step - run->first_step, 20);
    double now = seconds_now(), rate = (double)(step - run->first_step) / (now - run->start);
    if (now - run->shown_at < 0.1)
        return;
    run->shown_at = now;
    int filled = (int)(BAR_WIDTH * step / t->total_steps);
    int64_t left = llround((double)(t->total_steps - step) / rate);
    progress("[%.*s%*s] %d%%  loss %.4g  %.4g steps/s  %" PRId64 ":%02" PRId64 " left", filled, "############",
             BAR_WIDTH - filled, "", (int)(100 * step / t->total_steps), run->smooth_loss, rate, left / 60, left % 60);
}

static bool validate(const Run *run, Metrics *metrics, GError **error) {
    if (!trainer_validate(run->trainer, metrics, error))
        return false;
    if (!run->leads)
        return true;
    progress_end();
    printf("step %" PRId64 ": validation loss %.6g", run->trainer->position.step, metrics->loss);
    if (!isnan(metrics->accuracy))
        printf(", accuracy %.2f%%", 100 * metrics->accuracy);
    putchar('\n');
    fflush(stdout);
    return true;
}

static bool save_checkpoint(Run *run, GError **error) {
    if (!trainer_save(run->trainer, run->checkpoint, error))
        return false;
    run->saved_step = run->trainer->position.step;
    return true;
}

// How many steps may be taken before the weights are wanted.
static int64_t steps_to_next_look(const Trainer *t) {
    int64_t step = t->position.step, steps = t->total_steps - step;
    if (checkpoint_path)
        steps = MIN(steps, checkpoint_every - step % checkpoint_every);
    if (options.validation)
        steps = MIN(steps, validate_every ? validate_every - step % validate_every
                                          : (dataset_rows(t->setup->data) - t->position.row) / t->step_rows);
    return steps;
}

// The log is written before the checkpoint, so that it never lacks a step that a resumed run will not take again.
static bool take_step(Run *run, GError **error) {
    Trainer *t = run->trainer;
    int64_t epoch = t->position.epoch;
    double before = seconds_now();
    t->horizon = steps_to_next_look(t);
    if (!trainer_step(t, error))
        return false;
    double seconds = seconds_now() - before;
    int64_t step = t->position.step;
    bool due = step == t->total_steps || (validate_every ? step % validate_every == 0 : t->position.epoch > epoch);
    Metrics metrics = {NAN, NAN};
    bool scored = !options.validation || !due || validate(run, &metrics, error);
    if (!run->leads)
        return scored;
    show_progress(run);
    curves_add(&run->curves, step, t->loss, &metrics);
    bool saves = checkpoint_path && (step % checkpoint_every == 0 || step == t->total_steps);
    return (!run->log || log_step(run->log, log_path, t, epoch + 1, seconds, &metrics, scored ? error : NULL)) &&
           scored && (!saves || save_checkpoint(run, error));
}

static bool write_model(const Run *run, GError **error) {
    progress("writing %s", out_path);
    return trainer_write_model(run->trainer, out_path, error);
}

// The name of a tensor that holds a NaN or an infinity, or NULL. An update may overflow though its gradient is finite.
static const char *find_non_finite(const GArray *tensors) {
    for (guint i = 0; i < tensors->len; i++) {
        const NamedTensor *named = &g_array_index(tensors, NamedTensor, i);
        for (int64_t k = 0, count = type_count(&named->tensor->type); k < count; k++)
            if (!isfinite(tensor_double(named->tensor, k)))
                return named->name;
    }
    return NULL;
}

static void salvage_weights(const Run *run) {
    const char *overflowed = find_non_finite(run->trainer->trained);
    g_autoptr(GError) failure = NULL;
    if (overflowed)
        add_postscript("the weights were not saved, since '%s' is not finite", overflowed);
    else if (!write_model(run, &failure))
        add_postscript("the weights were not saved: %s", failure->message);
    else
        add_postscript("the last good weights are in %s%s", out_path,
                       run->trainer->partly_updated ? "; those with finite gradients have taken this step" : "");
}

// A state that is not finite, or is between two steps, never replaces one that the run saved while it was sound.
static void salvage_checkpoint(Run *run) {
    const Trainer *t = run->trainer;
    bool keeps = t->diverged && run->saved_step > 0 && (t->partly_updated || find_non_finite(t->state));
    g_autoptr(GError) failure = NULL;
    if (keeps || save_checkpoint(run, &failure))
        add_postscript("--resume goes on from %s, after step %" PRId64, run->checkpoint, run->saved_step);
    else
        add_postscript("no checkpoint was saved: %s", failure->message);
}

// Saves what a failed run has, and says where. Any rank may be the last one alive, so each writes the checkpoint.
static void salvage(Run *run) {
    trainer_catch_up(run->trainer);
    workspace_fetch(run->trainer->workspace);
    bool diverged = run->trainer->diverged;
    if (diverged && !run->leads)
        return;
    if (diverged)
        salvage_weights(run);
    if (checkpoint_path || (!diverged && run->trainer->position.step > 0))
        salvage_checkpoint(run);
}

static bool run_steps(Run *run, GError **error) {
    const Trainer *t = run->trainer;
    Metrics metrics;
    if (options.validation && t->position.step >= t->total_steps)
        return validate(run, &metrics, error);
    run->start = seconds_now();
    while (t->position.step < t->total_steps) {
        if (stop && !trainer_is_ahead(t))
            return fail(error, "interrupted after step %" PRId64, t->position.step);
        if (!take_step(run, error))
            return false;
    }
    return true;
}

static bool print_profile(const Run *run, GError **error) {
    g_autoptr(GArray) times = g_array_new(false, false, sizeof(StepTime));
    bound_program_times(run->trainer->first, times);
    if (run->trainer->update)
        bound_program_times(run->trainer->update, times);
    return profile_report(run->runner, times, NULL, error);
}

static bool finish(const Run *run, GError **error) {
    if (!write_model(run, error))
        return false;
    progress_end();
    const Trainer *t = run->trainer;
    if (t->tallies)
        print_accuracy_by_class(t->tallies, t->setup->training.loss.classes, run->fit.classes);
    printf("wrote %s after %" PRId64 " steps", printable(out_path), run->trainer->position.step);
    if (run->trainer->position.step > run->first_step)
        printf("; the last loss was %.6g", run->trainer->loss);
    putchar('\n');
    return (!plot_path || curves_plot(&run->curves, t->position.step, plot_path, error)) &&
           (!profile_requested() || print_profile(run, error));
}

static bool train_model(Run *run, GError **error) {
    if (!check_paths(run, error) || !start(run, error))
        return false;
    bool trained = run_steps(run, error);
    if (!trained)
        salvage(run);
    bool written = trained && (!run->leads || finish(run, error));
    if (options.ranks.count > 1 && (trained || run->trainer->diverged))
        options.ranks.finish();
    return written;
}

static bool train(char **operands, GError **error) {
    if (!read_flags(error) || !ranks_join(&options.ranks, error))
        return false;
    g_autoptr(Runner) runner = runner_open_with(operands[0], command_options(error), error);
    g_autofree char *checkpoint = checkpoint_path ? g_strdup(checkpoint_path) : g_strconcat(out_path, ".ckpt", NULL);
    Run run = {runner, .leads = options.ranks.rank == 0, .checkpoint = checkpoint};
    bool trained = runner && train_model(&run, error);
    if (run.log)
        fclose(run.log);
    g_clear_pointer(&run.trainer, trainer_free);
    curves_clear(&run.curves);
    fit_clear(&run.fit);
    return trained;
}

COMMAND(.name = "train", .usage = "MODEL.onnx --data FILE|DIR --loss NAME -o TRAINED.onnx",
        .summary = "train a model's weights on data",
        .description = "Compiles the model, its loss, their gradients and the optimiser's update into one step, and "
                       "runs it over the data. The result is the same file with new weights. Ctrl-C saves a "
                       "checkpoint. Under mpirun, the ranks share each step's batches.",
        .flags = flags, .groups = {&training_flags, &compiler_flags, &run_time_flags, &profile_flags},
        .min_operands = 1, .max_operands = 1, .run = train)
