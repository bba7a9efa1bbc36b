// Fits a model and its data to each other before a step is planned: the classes, the images' size, and a new head.
#include "cmd/train/train.h"

#include "cmd/cli/terminal.h"
#include "cmd/train/images.h"

#include <inttypes.h>

enum { USUAL_IMAGE_SIDE = 224, MOST_CLASSES = 1 << 24 };

// The first input that data must feed, or NULL.
static const ValueInfo *fed_input(const Runner *runner, int *count) {
    const ValueInfo *first = NULL;
    *count = 0;
    for (int i = 0; i < runner_input_count(runner); i++)
        if (!runner_input(runner, i)->has_default && (*count)++ == 0)
            first = runner_input(runner, i);
    return first;
}

// The first of `names` that is not among `classes`, or NULL.
static const char *find_unknown(char **names, char **classes) {
    while (*names && g_strv_contains((const char *const *)classes, *names))
        names++;
    return *names;
}

// Without a new head, a model that names its classes keeps their numbers, even if the folder has only some.
static bool choose_classes(Fit *fit, const ImageList *list, const char *folder, GError **error) {
    const char *unknown = fit->classes ? find_unknown(list->classes, fit->classes) : NULL;
    if (!fit->classes)
        fit->classes = g_strdupv(list->classes);
    if (unknown)
        return fail(error, "%s has the class '%s', which the model does not; --new-head gives it the folder's classes",
                    folder, unknown);
    return fit->classes[1] || fail(error, "%s has only the class '%s'; it needs a subfolder for each of two or more",
                                   folder, fit->classes[0]);
}

static bool choose_image_type(const Runner *runner, PictureOptions *options, Type *type, GError **error) {
    int inputs;
    ValueInfo one = *fed_input(runner, &inputs);
    if (inputs > 1 || (one.ranked && one.type.rank < 3))
        return fail(error, "a folder of images needs a model with one input, a batch of images");
    one.type.dims[0] = 1;
    *options = recall_picture_options(session_summary(runner->session)->metadata, fit_flags.normalize);
    bool guesses = !options->height;
    if (guesses)
        options->height = options->width = USUAL_IMAGE_SIDE;
    if (!picture_type(&one, options, type, error))
        return false;
    if (guesses && !value_info_is_static(&one))
        note("the model leaves its images' shape open, so it is %s; --shape sets it", type_text(type).text);
    return true;
}

static bool open_images(Fit *fit, const Runner *runner, const char *input, TrainerOptions *options, GError **error) {
    const char *folder = options->step.data, *other = options->validation;
    PictureOptions picture;
    Type type;
    g_auto(ImageList) list = {0}, other_list = {0};
    if (!choose_image_type(runner, &picture, &type, error) || !image_list_read(&list, folder, error) ||
        !choose_classes(fit, &list, folder, error) ||
        !(options->step.source = fit->images = image_source_new(&list, fit->classes, input, &type, &picture, error)))
        return false;
    fit->metadata = metadata_to_remember(fit->classes, &picture);
    if (!other || options->validation_share > 0 || !is_image_folder(other, input))
        return true;
    if (!image_list_read(&other_list, other, error))
        return false;
    const char *unknown = find_unknown(other_list.classes, fit->classes);
    if (unknown)
        return fail(error, "%s has the class '%s', which %s does not", other, unknown, folder);
    fit->validation_images = image_source_new(&other_list, fit->classes, input, &type, &picture, error);
    return (options->validation_source = fit->validation_images) != NULL;
}

// One more than the highest label. Those that are no labels at all are named later, with their rows.
static bool count_classes(const StepOptions *options, int64_t *classes, GError **error) {
    if (!options->data)
        return usage_error(error, "--new-head needs --data, to count the classes");
    g_autoptr(Dataset) data = dataset_open(options->data, error);
    const Tensor *labels = data ? dataset_array(data, TARGET_ARRAY, error) : NULL;
    if (!labels)
        return false;
    if (!(dtype_kind(labels->type.dtype) & (KIND_SIGNED | KIND_UNSIGNED)))
        return fail(error, "--new-head counts classes from integer labels, and the array 'target' is %s",
                    type_text(&labels->type).text);
    *classes = 2;
    for (int64_t i = 0, count = type_count(&labels->type); i < count; i++) {
        int64_t label = tensor_int(labels, i);
        if (label >= *classes && label < MOST_CLASSES && !label_is_ignored(&options->labels, label))
            *classes = label + 1;
    }
    return true;
}

static bool check_no_image_flags(GError **error) {
    const char *flag = flag_given("normalize") ? "normalize" : flag_given("augment") ? "augment" : NULL;
    return !flag ||
           usage_error(error, "--%s needs --data to be a folder with a subfolder of images for each class", flag);
}

static bool open_data(Fit *fit, const Runner *runner, TrainerOptions *options, int64_t *classes, GError **error) {
    int inputs;
    const ValueInfo *input = fed_input(runner, &inputs);
    LossKind loss;
    if (!loss_named(options->step.loss, &loss, error))
        return false;
    bool has_images = input && options->step.data && is_image_folder(options->step.data, input->name);
    if ((has_images || fit_flags.new_head) && loss != LOSS_CROSS_ENTROPY && loss != LOSS_NLL)
        return usage_error(error, "%s needs --loss cross-entropy or nll",
                           has_images ? "a folder of images" : "--new-head");
    if (!fit_flags.new_head)
        fit->classes = recall_classes(session_summary(runner->session)->metadata);
    if (has_images) {
        bool opened = open_images(fit, runner, input->name, options, error);
        *classes = opened ? g_strv_length(fit->classes) : 0;
        return opened;
    }
    if (fit_flags.new_head) // the old classes' names go with the old head
        fit->metadata = g_strdupv((char *[]){CLASSES_KEY, "", NULL});
    return check_no_image_flags(error) && (!fit_flags.new_head || count_classes(&options->step, classes, error));
}

bool fit_prepare(Fit *fit, const Runner *runner, TrainerOptions *options, GError **error) {
    int64_t classes = 0;
    if (!training_check_session(runner->session, error) || !open_data(fit, runner, options, &classes, error))
        return false;
    AdaptationOptions changes = {fit_flags.new_head ? classes : 0, options->step.lora_rank, options->step.train,
                                 options->step.freeze, fit->metadata};
    options->step.adaptation = fit->adaptation = adaptation_new(runner->session, &changes, error);
    return fit->adaptation != NULL;
}

bool fit_check(const Fit *fit, const TrainingSetup *setup, GError **error) {
    int64_t scores = setup->training.loss.classes;
    const Head *head = fit->adaptation->head;
    if (head && scores && scores != head->classes)
        return fail(error,
                    "--new-head: the new layer has %" PRId64 " outputs, and the nodes after it make %" PRId64
                    " scores of them; --output can name an earlier value",
                    head->classes, scores);
    return !fit->images || scores == g_strv_length(fit->classes) ||
           fail(error, "the data has %u classes, and the model scores %" PRId64 "; --new-head replaces its last layer",
                g_strv_length(fit->classes), scores);
}

void fit_clear(Fit *fit) {
    g_clear_pointer(&fit->adaptation, adaptation_free);
    g_clear_pointer(&fit->images, image_source_free);
    g_clear_pointer(&fit->validation_images, image_source_free);
    g_strfreev(fit->metadata);
    g_strfreev(fit->classes);
}
