// The flags that describe a training step, for `train` to run it and for `dump` and `report` to show it.
#include "cmd/cli/terminal.h"
#include "cmd/train/train.h"

static char *data_path;
FitFlags fit_flags;

const FlagGroup training_flags = {
    "The training step",
    (const Flag[]){
        {"data", 0, FLAG_TEXT, &data_path, "FILE|DIR",
         "a folder with a subfolder of images for each class; or an .npz, or a folder of .npy files, with an array for "
         "each input, by name, and `target`"},
        {"new-head", 0, FLAG_SWITCH, &fit_flags.new_head, NULL,
         "replace the last linear layer with one that has an output for each of the data's classes"},
        TRAINING_OPTION("loss", "NAME", "cross-entropy, nll, bce, mse, l1, or output:NAME; always a mean"),
        TRAINING_OPTION("ignore-label", "N", "a label that counts for nothing, such as -100 for padding"),
        TRAINING_OPTION("class-weights", "X,...", "how much the labels of each class count"),
        TRAINING_OPTION("optimizer", "sgd|adam|adamw|lamb|adagrad|rmsprop|adadelta",
                        "(default: adam) its settings have PyTorch's defaults"),
        TRAINING_OPTION("lr", "X", "the learning rate"),
        TRAINING_OPTION("momentum", "X", "for sgd and rmsprop"),
        TRAINING_OPTION("nesterov", NULL, "sgd's momentum looks ahead"),
        TRAINING_OPTION("weight-decay", "X", "added to the gradient or, by adamw and lamb, to the update"),
        TRAINING_OPTION("beta1", "X", "what a step keeps of the gradient's running mean"),
        TRAINING_OPTION("beta2", "X", "the same for its square; rmsprop's alpha, and adadelta's rho"),
        TRAINING_OPTION("epsilon", "X", "keeps the optimiser's divisor from zero"),
        TRAINING_OPTION("clip-norm", "X", "shorten the whole gradient to this length at most"),
        TRAINING_OPTION("accumulate", "N", "the batches in a step"),
        TRAINING_OPTION("train", "PATTERN,...", "train only these weights; * and ? are wildcards"),
        TRAINING_OPTION("freeze", "PATTERN,...", "leave these weights as they are"),
        TRAINING_OPTION("lora", "RANK",
                        "train low-rank updates of those weights' matmuls instead, and merge them in at the end"),
        TRAINING_OPTION("recompute", NULL, "save memory by computing most activations twice"),
        {NULL},
    },
};

bool training_requested(void) {
    for (const Flag *flag = training_flags.flags; flag->name; flag++)
        if (flag_given(flag->name))
            return true;
    return false;
}

static bool set_option(void *options, const char *name, const char *value, GError **error) {
    return trainer_options_set(options, name, value, error);
}

bool training_options(TrainerOptions *options, GError **error) {
    *options = trainer_options_new();
    options->step.data = data_path;
    return each_flag_given(FLAG_TRAINING, set_option, options, error) && trainer_options_settle(options, error);
}

// A step that is only to be shown, with what it borrows.
typedef struct {
    TrainerOptions options;
    Fit fit;
    TrainingSetup *setup;
} Plan;

static void plan_clear(Plan *plan) {
    g_clear_pointer(&plan->setup, training_setup_free);
    fit_clear(&plan->fit);
    trainer_options_clear(&plan->options);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Plan, plan_clear)

static TrainingSetup *plan_step(Plan *plan, const Runner *runner, int accumulate, GError **error) {
    StepOptions *step = &plan->options.step;
    if (!training_options(&plan->options, error) || !fit_prepare(&plan->fit, runner, &plan->options, error))
        return NULL;
    step->accumulate = accumulate ? accumulate : step->accumulate;
    return plan->setup = training_setup_new(runner->session, step, error);
}

bool training_observe(Runner *runner, PassObserver observe, void *data, GError **error) {
    g_auto(Plan) plan = {0};
    TrainingSetup *setup = plan_step(&plan, runner, 0, error);
    bool in_halves = setup && setup->accumulate > 1 && !training_is_on_tiles(setup);
    if (in_halves)
        note("this is what runs for each batch; a second graph updates the weights from the sums");
    return setup && training_setup_observe(setup, in_halves ? PART_GRADIENTS : PART_WHOLE, observe, data, error);
}

GPtrArray *training_programs(Runner *runner, int accumulate, int64_t *examples, int64_t *batch, GError **error) {
    progress("compiling %s", runner->path);
    g_auto(Plan) plan = {0};
    TrainingSetup *setup = plan_step(&plan, runner, accumulate, error);
    Program *update = NULL;
    g_autoptr(Program) first = setup ? training_setup_compile_step(setup, 1, &update, error) : NULL;
    if (!runner_finish_step(runner, first, error))
        return NULL;
    GPtrArray *programs = g_ptr_array_new_with_free_func((GDestroyNotify)program_unref);
    for (int64_t run = 0; run < (update ? setup->accumulate : 1); run++)
        g_ptr_array_add(programs, program_ref(first));
    if (update)
        g_ptr_array_add(programs, update);
    *batch = setup->batch;
    *examples = setup->batch * setup->accumulate * setup->replicas * setup->laps;
    return programs;
}
