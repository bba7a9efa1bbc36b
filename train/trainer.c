// Sets a trainer up: compiles the parts of its step, copies the model's weights, and connects the data.
// train/loop.c then runs it.
#include "train/trainer.h"

#include "api/session/internal.h"
#include "train/linear_layers.h"

#include <inttypes.h>
#include <string.h>

#define FIRST_LOSS_SCALE 65536.0

static BoundProgram *bind_program(Trainer *t, Program *program, GError **error) {
    const Session *session = t->setup->session;
    return program ? workspace_bind(t->workspace, program, session->pool, &session->machine_options, error) : NULL;
}

static BoundProgram *compile_part(Trainer *t, StepPart part, GError **error) {
    g_autoptr(Program) program = training_setup_compile(t->setup, part, error);
    return bind_program(t, program, error);
}

static bool compile(Trainer *t, GError **error) {
    g_autoptr(Program) update = NULL;
    g_autoptr(Program) first = training_setup_compile_step(t->setup, t->options.ranks.count, &update, error);
    return (t->first = bind_program(t, first, error)) && (!update || (t->update = bind_program(t, update, error))) &&
           (!t->validation_data || (t->validation = compile_part(t, PART_VALIDATION, error)));
}

static bool attach(const Trainer *t, Dataset *data, GPtrArray *notes, GError **error) {
    for (char **name = t->setup->inputs; *name; name++)
        if (!dataset_attach(data, &(Column){*name, workspace_find(t->workspace, *name)}, notes, error))
            return false;
    const Loss *loss = &t->setup->training.loss;
    Column target = {TARGET_ARRAY,
                     workspace_find(t->workspace, TARGET_INPUT),
                     true,
                     loss->classes,
                     loss->kind == LOSS_BCE || (loss->kind == LOSS_CROSS_ENTROPY && !loss->classes),
                     loss->weights};
    return loss->kind == LOSS_OUTPUT || dataset_attach(data, &target, notes, error);
}

static bool load_variable(Trainer *t, const char *name, GError **error) {
    OnnxModel *model = t->setup->session->model;
    const Onnx__TensorProto *proto = model_value(model, model_find(model, name))->initializer;
    Tensor *variable = workspace_find(t->workspace, name);
    Type type;
    const Tensor *stored = stored_weight(model, proto, &type, error);
    if (!stored)
        return false;
    if (!type_equal(&type, &variable->type))
        return fail(error, "the initializer '%s' is %s, but the model declares it as %s", name, type_text(&type).text,
                    type_text(&variable->type).text);
    memcpy(variable->data, stored->data, type_bytes(&type));
    Tensor *master = workspace_find_state(t->workspace, name, MASTER_ROLE);
    for (int64_t i = 0, count = type_count(&type); master && i < count; i++)
        tensor_set_double(master, i, tensor_double(variable, i));
    return true;
}

static void add_summand(Trainer *t, const Tensor *tensor) {
    Summand summand = {tensor->data, type_count(&tensor->type), tensor->type.dtype == DT_F64};
    g_array_append_val(t->summands, summand);
}

static bool list_statistics(Trainer *t, GError **error) {
    for (char **name = t->setup->variables.statistics; *name && !training_is_on_tiles(t->setup); name++) {
        Tensor *statistic = workspace_find(t->workspace, *name), *old = tensor_new(&statistic->type, error);
        if (!old)
            return false;
        g_ptr_array_add(t->statistics, statistic);
        g_ptr_array_add(t->old_statistics, old);
        if (t->options.ranks.count > 1 && dtype_size(statistic->type.dtype) < 4)
            return fail(error, "several ranks cannot average '%s', which is %s", *name, type_text(&old->type).text);
        add_summand(t, statistic);
    }
    return true;
}

// Sums and running statistics last for one step only, so a checkpoint suits any number of batches and ranks.
static bool list_state(Trainer *t, GError **error) {
    g_autoptr(GHashTable) sums = g_hash_table_new(NULL, NULL), variables = g_hash_table_new(NULL, NULL);
    for (char **name = t->setup->compile.passes.grad; *name; name++) {
        if (!load_variable(t, *name, error))
            return false;
        g_hash_table_add(variables, workspace_find(t->workspace, *name));
        Tensor *probe = workspace_find_state(t->workspace, *name, PROBE_ROLE);
        if (probe)
            named_tensors_add(t->probes, *name, probe);
        g_hash_table_add(sums, workspace_find_state(t->workspace, *name, SUM_ROLE));
        g_hash_table_add(sums, workspace_find_state(t->workspace, *name, RUNNING_ROLE));
    }
    g_hash_table_add(sums, workspace_find_state(t->workspace, LOSS_OUTPUT_NAME, SUM_ROLE));
    g_autoptr(GArray) updated = workspace_state(t->workspace);
    for (guint i = 0; i < updated->len; i++) {
        const NamedTensor *state = &g_array_index(updated, NamedTensor, i);
        if (!g_hash_table_contains(sums, state->tensor))
            named_tensors_add(t->state, state->name, state->tensor);
        else if (t->update)
            add_summand(t, state->tensor);
        if (g_hash_table_contains(variables, state->tensor))
            named_tensors_add(t->trained, state->name, state->tensor);
    }
    t->losses = g_new0(double, t->setup->laps);
    g_array_append_vals(t->summands, &(Summand){t->losses, t->setup->laps, true}, 1);
    return list_statistics(t, error);
}

static bool count_rows(Trainer *t, GError **error) {
    int64_t rows = dataset_rows(t->setup->data),
            batches = t->setup->accumulate * t->options.ranks.count * t->setup->replicas;
    if (t->options.step.arrays)
        rows = batches * t->setup->batch * t->setup->laps; // each run brings its own
    if (batches > rows / t->setup->batch)
        return fail(error, "%s has %" PRId64 " examples, and one step takes %" PRId64 " x %" PRId64,
                    t->options.step.data, rows, batches, t->setup->batch);
    t->step_rows = batches * t->setup->batch;
    if (rows % t->step_rows != 0)
        g_ptr_array_add(t->setup->session->notes,
                        g_strdup_printf("each epoch leaves out the %" PRId64 " examples that do not fill a step",
                                        rows % t->step_rows));
    t->order = g_try_new(int64_t, rows);
    return t->order || fail(error, "there is no memory to shuffle %" PRId64 " examples", rows);
}

static bool open_validation_data(Trainer *t, GError **error) {
    const TrainerOptions *o = &t->options;
    if (o->validation_share > 0)
        t->validation_data = dataset_hold_out(t->setup->data, o->validation_share, error);
    else if (o->validation_source)
        t->validation_data = dataset_of_source(o->validation, o->validation_source);
    else if (o->validation)
        t->validation_data = dataset_open(o->validation, error);
    return t->validation_data || !o->validation;
}

Position first_position(const Session *session) {
    return (Position){.seed = session->seed, .loss_scale = FIRST_LOSS_SCALE};
}

Trainer *trainer_new(Session *session, const TrainerOptions *options, GError **error) {
    g_autoptr(Trainer) t = g_new(Trainer, 1);
    *t = (Trainer){.options = *options,
                   .workspace = workspace_new(),
                   .state = named_tensors_new(),
                   .trained = named_tensors_new(),
                   .probes = named_tensors_new(),
                   .statistics = g_ptr_array_new(),
                   .old_statistics = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref),
                   .summands = g_array_new(false, false, sizeof(Summand)),
                   .position = first_position(session),
                   .order_epoch = -1};
    bool ready = (t->setup = training_setup_new(session, &options->step, error)) && open_validation_data(t, error) &&
                 count_rows(t, error) && compile(t, error) && attach(t, t->setup->data, session->notes, error) &&
                 (!t->validation_data || attach(t, t->validation_data, session->notes, error)) && list_state(t, error);
    if (!ready)
        return NULL;
    t->description = describe_run(session, &options->step, options->step.arrays ? 0 : dataset_rows(t->setup->data));
    return g_steal_pointer(&t);
}

void trainer_free(Trainer *t) {
    g_array_unref(t->summands);
    g_ptr_array_unref(t->old_statistics);
    g_ptr_array_unref(t->statistics);
    g_array_unref(t->probes);
    g_array_unref(t->trained);
    g_array_unref(t->state);
    g_clear_pointer(&t->validation_data, dataset_free);
    g_clear_pointer(&t->setup, training_setup_free);
    workspace_free(t->workspace);
    g_free(t->description);
    g_free(t->order);
    g_free(t->tallies);
    g_free(t->losses);
    g_clear_error(&t->failure);
    g_free(t);
}

bool trainer_save(const Trainer *t, const char *path, GError **error) {
    workspace_fetch(t->workspace);
    return checkpoint_write(path, t->description, &t->position, t->state, error);
}

bool trainer_write_model(const Trainer *t, const char *path, GError **error) {
    workspace_fetch(t->workspace);
    return adaptation_write(t->options.step.adaptation, t->trained, path, error);
}

// Ranks that read different files would go wrong silently, or wait for each other for ever.
static bool check_ranks_agree(const Trainer *t, GError **error) {
    g_autofree char *text = g_strdup_printf("%s %" PRId64 " %" PRId64 " %" PRId64 " %" PRIu64, t->description,
                                            t->step_rows, t->total_steps, t->position.step, t->position.seed);
    double own = g_str_hash(text), sum = own;
    const Ranks *ranks = &t->options.ranks;
    return ranks->count == 1 ||
           (ranks->sum(&(Summand){&sum, 1, true}, 1, t->options.stop) && sum == own * ranks->count) ||
           fail(error, "the ranks do not all have the same model, data, flags and checkpoint");
}

bool trainer_start(Trainer *t, const char *path, GError **error) {
    Position *at = &t->position;
    if (path && !checkpoint_read(path, t->description, at, t->state, error))
        return false;
    if (t->options.augment)
        dataset_augment(t->setup->data, at->seed);
    int64_t rows = dataset_rows(t->setup->data);
    if (at->row + t->step_rows > rows) { // steps have grown since the checkpoint
        at->epoch++;
        at->row = 0;
    }
    t->total_steps = t->options.steps >= 0 ? t->options.steps : at->step;
    if (t->options.epochs > at->epoch)
        t->total_steps += (rows - at->row) / t->step_rows + (t->options.epochs - at->epoch - 1) * (rows / t->step_rows);
    return check_ranks_agree(t, error);
}

// Any notes were given for the arrays that the trainer was made from.
static bool replace_data(const Trainer *t, Dataset **data, GArray *arrays, GError **error) {
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    g_clear_pointer(data, dataset_free);
    *data = dataset_of_arrays(t->options.step.data, arrays);
    return attach(t, *data, notes, error);
}

// The caller chooses the order, so there are no epochs.
bool trainer_step_on(Trainer *t, GArray *arrays, GError **error) {
    t->position.epoch = t->position.row = 0;
    bool stepped = replace_data(t, &t->setup->data, arrays, error);
    double sum = 0;
    for (int left = t->setup->laps; stepped && left > 0; left--) {
        t->horizon = left;
        stepped = trainer_step(t, error);
        sum += t->loss;
    }
    t->loss = sum / t->setup->laps;
    t->position.epoch = 0;
    return stepped;
}

bool trainer_validate_on(Trainer *t, GArray *arrays, Metrics *metrics, GError **error) {
    t->options.validation = t->options.step.data;
    return (t->validation || (t->validation = compile_part(t, PART_VALIDATION, error))) &&
           replace_data(t, &t->validation_data, arrays, error) && trainer_validate(t, metrics, error);
}
