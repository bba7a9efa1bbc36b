// The flags that describe a training step, for `train` to run it and for `dump` and `report` to show it.
#include "cmd/cli/terminal.h"
#include "cmd/train/train.h"

#include <math.h>

static StepOptions given = {.accumulate = 1};
static char *optimizer_name = "adam";

const FlagGroup training_flags = {
    "The training step",
    (const Flag[]){
        {"data", 0, FLAG_TEXT, &given.data, "FILE|DIR",
         "an .npz, or a folder of .npy files: an array for each input, by name, and `target`"},
        {"loss", 0, FLAG_TEXT, &given.loss, "NAME", "cross-entropy, nll, bce, mse, l1, or output:NAME; always a mean"},
        {"optimizer", 0, FLAG_TEXT, &optimizer_name, "sgd|adam|adamw|lamb|adagrad|rmsprop|adadelta",
         "(default: adam) its settings have PyTorch's defaults"},
        {"lr", 0, FLAG_NUMBER, &given.optimizer.rate, "X", "the learning rate"},
        {"momentum", 0, FLAG_NUMBER, &given.optimizer.momentum, "X", "for sgd and rmsprop"},
        {"nesterov", 0, FLAG_SWITCH, &given.optimizer.nesterov, NULL, "sgd's momentum looks ahead"},
        {"weight-decay", 0, FLAG_NUMBER, &given.optimizer.weight_decay, "X",
         "added to the gradient or, by adamw and lamb, to the update"},
        {"beta1", 0, FLAG_NUMBER, &given.optimizer.beta1, "X", "what a step keeps of the gradient's running mean"},
        {"beta2", 0, FLAG_NUMBER, &given.optimizer.beta2, "X",
         "the same for its square; rmsprop's alpha, and adadelta's rho"},
        {"epsilon", 0, FLAG_NUMBER, &given.optimizer.epsilon, "X", "keeps the optimiser's divisor from zero"},
        {"clip-norm", 0, FLAG_NUMBER, &given.clip_norm, "X", "shorten the whole gradient to this length at most"},
        {"batch", 0, FLAG_INTEGER, &given.batch, "N", "the examples in a batch (default: the model's, or 32)", 1,
         1 << 24},
        {"accumulate", 0, FLAG_INTEGER, &given.accumulate, "N", "the batches in a step", 1, 1 << 20},
        {"train", 0, FLAG_LIST, &given.train, "PATTERN,...", "train only these weights; * and ? are wildcards"},
        {"freeze", 0, FLAG_LIST, &given.freeze, "PATTERN,...", "leave these weights as they are"},
        {"recompute", 0, FLAG_SWITCH, &given.recompute, NULL, "save memory by computing most activations twice"},
        {NULL},
    },
};

bool training_requested(void) {
    for (const Flag *flag = training_flags.flags; flag->name; flag++)
        if (flag_given(flag->name))
            return true;
    return false;
}

static bool override(const char *flag, double value, double limit, double *setting, GError **error) {
    if (!flag_given(flag))
        return true;
    if (isnan(*setting))
        return usage_error(error, "--%s does not apply to --optimizer %s", flag, optimizer_name);
    *setting = value;
    return (value >= 0 && value < limit) || usage_error(error, "--%s: %g is out of range; it must be at least 0%s",
                                                        flag, value, limit == 1 ? " and below 1" : "");
}

static bool choose_optimizer(Optimizer *optimizer, GError **error) {
    const Optimizer *set = &given.optimizer;
    *optimizer = *optimizer_named(optimizer_name);
    optimizer->nesterov = set->nesterov;
    if (set->nesterov && !(g_str_equal(optimizer_name, "sgd") && set->momentum > 0))
        return usage_error(error, "--nesterov needs --optimizer sgd and --momentum");
    return override("lr", set->rate, INFINITY, &optimizer->rate, error) &&
           override("momentum", set->momentum, INFINITY, &optimizer->momentum, error) &&
           override("weight-decay", set->weight_decay, INFINITY, &optimizer->weight_decay, error) &&
           override("beta1", set->beta1, 1, &optimizer->beta1, error) &&
           override("beta2", set->beta2, 1, &optimizer->beta2, error) &&
           override("epsilon", set->epsilon, INFINITY, &optimizer->epsilon, error);
}

static void split_at_commas(char ***list) {
    if (!*list)
        return;
    g_autofree char *joined = g_strjoinv(",", *list);
    g_strfreev(*list);
    *list = g_strsplit(joined, ",", -1);
}

bool training_step_options(StepOptions *options, GError **error) {
    split_at_commas(&given.train);
    split_at_commas(&given.freeze);
    *options = given;
    if (!given.loss)
        return usage_error(error, "say what to minimise, with --loss cross-entropy|nll|bce|mse|l1|output:NAME");
    if (flag_given("clip-norm") && given.clip_norm <= 0)
        return usage_error(error, "--clip-norm must be above 0");
    LossKind kind;
    return loss_named(given.loss, &kind, error) && choose_optimizer(&options->optimizer, error);
}

static TrainingSetup *plan_step(const Runner *runner, GError **error) {
    StepOptions options;
    return training_step_options(&options, error) ? training_setup_new(runner->session, &options, error) : NULL;
}

bool training_observe(Runner *runner, PassObserver observe, void *data, GError **error) {
    g_autoptr(TrainingSetup) setup = plan_step(runner, error);
    if (setup && setup->accumulate > 1)
        note("this is what runs for each batch; a second graph updates the weights from the sums");
    return setup &&
           training_setup_observe(setup, setup->accumulate > 1 ? PART_GRADIENTS : PART_WHOLE, observe, data, error);
}

static bool add_program(GPtrArray *programs, TrainingSetup *setup, StepPart part, GError **error) {
    Program *program = training_setup_compile(setup, part, error);
    if (program)
        g_ptr_array_add(programs, program);
    return program != NULL;
}

GPtrArray *training_programs(Runner *runner, GError **error) {
    g_autoptr(GPtrArray) programs = g_ptr_array_new_with_free_func((GDestroyNotify)program_unref);
    progress("compiling %s", runner->path);
    g_autoptr(TrainingSetup) setup = plan_step(runner, error);
    bool split = setup && setup->accumulate > 1;
    if (split)
        note("this counts one batch, and the update");
    bool compiled = setup && add_program(programs, setup, split ? PART_GRADIENTS : PART_WHOLE, error) &&
                    (!split || add_program(programs, setup, PART_UPDATE, error));
    return runner_finish_step(runner, compiled, error) ? g_steal_pointer(&programs) : NULL;
}
