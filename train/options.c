// Training's options as text, the same for the library and the command line.
#include "train/trainer.h"

#include "api/options.h"

#include <math.h>
#include <string.h>

typedef enum { SWITCH, TEXT, LIST, INTEGER, NUMBER, NUMBERS } OptionKind;

typedef struct {
    const char *name;
    OptionKind kind;
    size_t offset;     // in TrainerOptions
    int64_t low, high; // of an integer
} Option;

#define AT(field) offsetof(TrainerOptions, field)

static const Option known_options[] = {
    {"loss", TEXT, AT(step.loss)},
    {"ignore-label", INTEGER, AT(step.labels.ignored), INT32_MIN, INT32_MAX},
    {"class-weights", NUMBERS, AT(step.labels.of_class)},
    {"optimizer", TEXT, AT(step.optimizer.name)},
    {"lr", NUMBER, AT(step.optimizer.rate)},
    {"momentum", NUMBER, AT(step.optimizer.momentum)},
    {"nesterov", SWITCH, AT(step.optimizer.nesterov)},
    {"weight-decay", NUMBER, AT(step.optimizer.weight_decay)},
    {"beta1", NUMBER, AT(step.optimizer.beta1)},
    {"beta2", NUMBER, AT(step.optimizer.beta2)},
    {"epsilon", NUMBER, AT(step.optimizer.epsilon)},
    {"clip-norm", NUMBER, AT(step.clip_norm)},
    {"batch", INTEGER, AT(step.batch), 1, 1 << 24},
    {"accumulate", INTEGER, AT(step.accumulate), 1, 1 << 20},
    {"train", LIST, AT(step.train)},
    {"freeze", LIST, AT(step.freeze)},
    {"lora", INTEGER, AT(step.lora_rank), 1, 1 << 12},
    {"recompute", SWITCH, AT(step.recompute)},
    {"steps", INTEGER, AT(steps), 0, INT32_MAX},
    {"warmup", INTEGER, AT(schedule.warmup), 0, INT32_MAX},
    {"schedule", TEXT, AT(schedule.name)},
    {"decay-every", INTEGER, AT(schedule.decay_every), 1, INT32_MAX},
    {"decay", NUMBER, AT(schedule.decay)},
};

static void *field_of(TrainerOptions *options, const Option *option) {
    return (char *)options + option->offset;
}

// A number that has not been given is NAN.
TrainerOptions trainer_options_new(void) {
    TrainerOptions options = {.step = {.optimizer.name = "adam", .accumulate = 1, .labels.ignored = INT64_MIN},
                              .schedule.name = "constant",
                              .steps = -1,
                              .epochs = -1,
                              .ranks.count = 1};
    for (size_t i = 0; i < G_N_ELEMENTS(known_options); i++)
        if (known_options[i].kind == NUMBER)
            *(double *)field_of(&options, &known_options[i]) = NAN;
    return options;
}

void trainer_options_clear(TrainerOptions *options) {
    g_clear_pointer(&options->step.labels.of_class, g_array_unref);
    for (size_t i = 0; i < G_N_ELEMENTS(known_options); i++)
        if (known_options[i].kind == LIST)
            g_clear_pointer((char ***)field_of(options, &known_options[i]), g_strfreev);
}

const char *tessera_training_option(int index) {
    return (size_t)index < G_N_ELEMENTS(known_options) ? known_options[index].name : NULL;
}

static void append_patterns(char ***list, const char *value) {
    g_auto(GStrv) patterns = g_strsplit(value, ",", -1);
    for (char **pattern = patterns; *pattern; pattern++)
        strv_append(list, *pattern);
}

static bool append_numbers(GArray **list, const char *value, GError **error) {
    g_auto(GStrv) words = g_strsplit(value, ",", -1);
    *list = *list ? *list : g_array_new(false, false, sizeof(double));
    for (char **word = words; *word; word++) {
        double number;
        if (!parse_number(*word, &number, error))
            return false;
        g_array_append_val(*list, number);
    }
    return true;
}

static bool store(const Option *option, const char *value, void *field, GError **error) {
    switch (option->kind) {
    case SWITCH: *(bool *)field = true; break;
    case TEXT: *(const char **)field = g_intern_string(value); break;
    case LIST: append_patterns(field, value); break;
    case INTEGER: return parse_integer(value, option->low, option->high, field, error);
    case NUMBER: return parse_number(value, field, error);
    case NUMBERS: return append_numbers(field, value, error);
    }
    return true;
}

bool trainer_options_set(TrainerOptions *options, const char *name, const char *value, GError **error) {
    const char *names[G_N_ELEMENTS(known_options) + 1] = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(known_options); i++) {
        const Option *option = &known_options[i];
        if (!g_str_equal(name, names[i] = option->name))
            continue;
        if (!value != (option->kind == SWITCH))
            return usage_error(error, "--%s takes %s value", name, value ? "no" : "a");
        if (store(option, value, field_of(options, option), error))
            return true;
        g_prefix_error(error, "--%s: ", name);
        return false;
    }
    return usage_error(error, "there is no training option '%s'%s", name, did_you_mean(name, names));
}

static bool override(const Optimizer *optimizer, const char *flag, double value, double limit, double *setting,
                     GError **error) {
    if (isnan(value))
        return true;
    if (isnan(*setting))
        return usage_error(error, "--%s does not apply to --optimizer %s", flag, optimizer->name);
    *setting = value;
    return (value >= 0 && value < limit) || usage_error(error, "--%s: %g is out of range; it must be at least 0%s",
                                                        flag, value, limit == 1 ? " and below 1" : "");
}

static bool settle_optimizer(Optimizer *o, GError **error) {
    const Optimizer given = *o, *defaults = optimizer_named(given.name);
    if (!defaults)
        return usage_error(error, "there is no optimizer '%s'; `tessera train --help` lists them", given.name);
    *o = *defaults;
    o->nesterov = given.nesterov;
    if (given.nesterov && !(g_str_equal(given.name, "sgd") && given.momentum > 0))
        return usage_error(error, "--nesterov needs --optimizer sgd and --momentum");
    return override(o, "lr", given.rate, INFINITY, &o->rate, error) &&
           override(o, "momentum", given.momentum, INFINITY, &o->momentum, error) &&
           override(o, "weight-decay", given.weight_decay, INFINITY, &o->weight_decay, error) &&
           override(o, "beta1", given.beta1, 1, &o->beta1, error) &&
           override(o, "beta2", given.beta2, 1, &o->beta2, error) &&
           override(o, "epsilon", given.epsilon, INFINITY, &o->epsilon, error);
}

static bool settle_schedule(RateSchedule *schedule, GError **error) {
    static const char *const names[] = {"constant", "linear", "cosine", "step", NULL};
    if (!g_strv_contains(names, schedule->name))
        return usage_error(error, "--schedule: expected constant|linear|cosine|step, and got '%s'", schedule->name);
    while (!g_str_equal(names[schedule->kind], schedule->name))
        schedule->kind++;
    bool by_steps = schedule->kind == SCHEDULE_STEP;
    if (by_steps != (schedule->decay_every > 0))
        return usage_error(error, by_steps ? "--schedule needs --decay-every N for `step`"
                                           : "--decay-every needs --schedule step");
    if (!isnan(schedule->decay))
        return (by_steps && schedule->decay > 0) ||
               usage_error(error, "--decay needs --schedule step, and a factor above 0");
    schedule->decay = 0.1;
    return true;
}

static bool settle_labels(LabelWeights *labels, LossKind kind, GError **error) {
    labels->ignores = labels->ignored != INT64_MIN;
    if ((labels->ignores || labels->of_class) && kind != LOSS_CROSS_ENTROPY && kind != LOSS_NLL)
        return usage_error(error, "--%s needs --loss cross-entropy or nll",
                           labels->ignores ? "ignore-label" : "class-weights");
    for (guint i = 0; labels->of_class && i < labels->of_class->len; i++)
        if (g_array_index(labels->of_class, double, i) < 0)
            return usage_error(error, "--class-weights: %g is below 0", g_array_index(labels->of_class, double, i));
    return true;
}

bool trainer_options_settle(TrainerOptions *options, GError **error) {
    StepOptions *step = &options->step;
    if (!step->loss)
        return usage_error(error, "say what to minimise, with --loss cross-entropy|nll|bce|mse|l1|output:NAME");
    if (step->clip_norm <= 0)
        return usage_error(error, "--clip-norm must be above 0");
    if (isnan(step->clip_norm))
        step->clip_norm = 0;
    LossKind kind;
    return loss_named(step->loss, &kind, error) && settle_labels(&step->labels, kind, error) &&
           settle_optimizer(&step->optimizer, error) && settle_schedule(&options->schedule, error);
}
