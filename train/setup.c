// The model is imported as one stage, with its weights as inputs, and the autodiff pass makes a step of it.
#include "train/setup.h"

#include "api/options.h"
#include "api/session/internal.h"
#include "frontend/files/tensor_file.h"
#include "frontend/model/annotations.h"

#include <inttypes.h>
#include <string.h>

enum { DEFAULT_BATCH = 32 };
// The working memory beyond which a run on the host takes fewer batches at once. It is not the machine's, so that the
// rounding is the same on all.
#define HOST_RUN_BYTES ((int64_t)2 << 30)

#define add_note(setup, ...) g_ptr_array_add((setup)->session->notes, g_strdup_printf(__VA_ARGS__))

static const ValueInfo *input_at(const TrainingSetup *setup, guint index) {
    return &g_array_index(session_inputs(setup->session), ValueInfo, index);
}

// The size that the model's first input gives its first axis, or 0.
static int64_t fixed_batch(const TrainingSetup *setup) {
    if (setup->compile.batch)
        return setup->session->signature->own_batch;
    for (guint i = 0; i < session_inputs(setup->session)->len; i++) {
        const ValueInfo *input = input_at(setup, i);
        if (!input->has_default && input->type.rank > 0 && input->type.dims[0] > 0)
            return input->type.dims[0] / setup->session->signature->batches;
    }
    return 0;
}

static bool choose_batch(TrainingSetup *setup, const StepOptions *options, GError **error) {
    int64_t fixed = fixed_batch(setup), asked = options->batch ? options->batch : setup->compile.batch;
    setup->batch = asked ? asked : fixed;
    setup->accumulate = options->accumulate;
    if (!setup->batch) {
        setup->batch = setup->data ? MIN(DEFAULT_BATCH, dataset_rows(setup->data)) : DEFAULT_BATCH;
        add_note(setup, "the model leaves its batch size open, so it is %" PRId64 "; --batch sets it", setup->batch);
    }
    setup->open_batch = !fixed;
    setup->copies = fixed ? setup->batch / fixed : 1;
    return !fixed || check_batch(setup->batch, fixed, error);
}

static bool list_inputs(TrainingSetup *setup, GError **error) {
    for (guint i = 0; i < session_inputs(setup->session)->len; i++) {
        const ValueInfo *input = input_at(setup, i);
        if (input->has_default)
            continue;
        g_autofree char *type = value_info_text(input);
        if (input->sequence || input->optional || (input->ranked && input->type.rank == 0))
            return fail(error, "the input '%s' is %s, which has no axis to count examples; --const can fix it",
                        input->name, type);
        strv_append(&setup->inputs, input->name);
        if (setup->data && !dataset_array(setup->data, input->name, error))
            return false;
    }
    return setup->inputs || fail(error, "the model has no input for data to feed");
}

// The first axis is the batch, and the data settles any other that is open.
static bool fix_shape(TrainingSetup *setup, const ValueInfo *input, const char *path, GError **error) {
    const Tensor *array = setup->data ? dataset_array(setup->data, input->name, error) : NULL;
    Dims dims = type_dims(array ? &array->type : &input->type);
    g_autofree char *type = value_info_text(input);
    bool fits = !input->ranked || dims.count == input->type.rank, open = dims.count == 0;
    for (int axis = 1; fits && axis < dims.count; axis++) {
        fits = !input->ranked || input->type.dims[axis] < 0 || input->type.dims[axis] == dims.at[axis];
        open |= dims.at[axis] < 0;
    }
    if (!fits)
        return fail(error, "%s: the array '%s' has the shape %s, whose rows do not fit the input, %s", path,
                    input->name, dims_text(dims).text, type);
    if (open)
        return fail(error, "the input '%s' is %s; --data, --shape or --dim would fix its shape", input->name, type);
    dims.at[0] = setup->batch / setup->copies;
    g_hash_table_insert(setup->compile.shapes, g_strdup(input->name), g_memdup2(&dims, sizeof dims));
    return true;
}

static bool fix_shapes(TrainingSetup *setup, const char *path, GError **error) {
    g_clear_pointer(&setup->compile.shapes, g_hash_table_unref);
    setup->compile.shapes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (guint i = 0; i < session_inputs(setup->session)->len; i++)
        if (!input_at(setup, i)->has_default && !fix_shape(setup, input_at(setup, i), path, error))
            return false;
    return true;
}

static void choose_outputs(TrainingSetup *setup, const char *loss) {
    const GArray *outputs = session_outputs(setup->session);
    const char *first = g_array_index(outputs, ValueInfo, 0).name;
    bool is_named = setup->training.loss.kind == LOSS_OUTPUT;
    if (!is_named && outputs->len > 1)
        add_note(setup, "the loss is on '%s', the first of %u outputs; --output chooses another", first, outputs->len);
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    g_strv_builder_add(names, is_named ? strchr(loss, ':') + 1 : first);
    g_strv_builder_addv(names, (const char **)setup->variables.new_statistics);
    g_strfreev(setup->compile.outputs);
    setup->compile.outputs = g_strv_builder_end(names);
}

// The interface makes an input of whatever --grad names.
static void choose_variables(TrainingSetup *setup) {
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    g_strv_builder_addv(names, (const char **)setup->variables.weights);
    g_strv_builder_addv(names, (const char **)setup->variables.statistics);
    setup->compile.passes.grad = g_strv_builder_end(names);
}

static ImportedStage *import_model(TrainingSetup *setup, GPtrArray *notes, GError **error) {
    OnnxModel *model = setup->session->model;
    setup->compile.batch = setup->copies > 1 || setup->open_batch ? setup->batch : 0;
    g_autoptr(ModelSignature) signature = signature_new(model, &setup->compile, error);
    g_autofree char *open = NULL;
    if (!signature || !model_check_ops(model, signature->output_slots, error) ||
        !signature_bind_declared(signature, &open, error))
        return NULL;
    signature->env->replicas = setup->replicas;
    ImportRequest request = {signature->env,          model->graph,
                             signature->output_slots, .inputs = signature->variables,
                             .types_only = true,      .one_stage = true};
    PassOptions options = {.training = &setup->training, .notes = notes};
    g_autoptr(ImportedStage) stage = open ? NULL : signature_import(signature, &request, &options, error);
    if (open || (stage && !stage->last)) {
        fail(error, "training needs the model to be one stage, but %s", open ? open : stage->stage_break);
        return NULL;
    }
    return g_steal_pointer(&stage);
}

static bool computes_in_half_precision(const Graph *graph) {
    FOR_EACH_NODE (node, graph)
        if (node->op.output_count > 0 && !node->outputs->is_constant && node->op.input_count > 0 &&
            dtype_of(node->outputs) == DT_F16)
            return true;
    return false;
}

// Keeps the examples in a step.
static void set_copies(TrainingSetup *setup, int64_t copies) {
    setup->accumulate = setup->accumulate * setup->copies / copies;
    setup->batch = setup->batch / setup->copies * copies;
    setup->copies = copies;
}

static bool fit_loss(TrainingSetup *setup, const Graph *graph, GError **error) {
    setup->training.scales_loss = setup->training.half_precision || computes_in_half_precision(graph);
    const Type *prediction = &graph_output(graph, 0)->value->type;
    if (!setup->data || setup->training.loss.kind == LOSS_OUTPUT)
        return loss_fit(&setup->training.loss, prediction, NULL, error);
    const Tensor *target = dataset_array(setup->data, TARGET_ARRAY, error);
    if (!target)
        return false;
    Type batch = target->type;
    batch.dims[0] = setup->batch;
    return loss_fit(&setup->training.loss, prediction, &batch, error);
}

// What is wrong with the model or the data is said of one of the model's own batches.
static bool check_model(TrainingSetup *setup, GError **error) {
    int64_t copies = setup->copies;
    set_copies(setup, 1);
    g_autoptr(ImportedStage) stage = import_model(setup, NULL, error);
    bool sound = stage && fit_loss(setup, stage->graph, error);
    set_copies(setup, copies);
    return sound;
}

bool training_check_session(const Session *session, GError **error) {
    if (session->is_executable || session->text)
        return usage_error(error, "training needs the .onnx file, and this is %s",
                           session->text ? "IR text" : "an executable");
    if (session->states)
        return usage_error(error, "--state does not go with training");
    return !session->options.passes.grad ||
           usage_error(error, "--grad does not go with training; --train names the weights");
}

static Dataset *open_data(const StepOptions *options, GError **error) {
    if (options->source)
        return dataset_of_source(options->data, options->source);
    return options->arrays ? dataset_of_arrays(options->data, options->arrays) : dataset_open(options->data, error);
}

TrainingSetup *training_setup_new(Session *session, const StepOptions *options, GError **error) {
    if (!training_check_session(session, error))
        return NULL;
    g_autoptr(TrainingSetup) setup = g_new(TrainingSetup, 1);
    *setup = (TrainingSetup){session, .compile = compile_options_copy(&session->options)};
    setup->training = (TrainingOptions){.loss.weights = options->labels,
                                        .optimizer = options->optimizer,
                                        .clip_norm = options->clip_norm,
                                        .half_precision = setup->compile.passes.half_precision,
                                        .recompute = options->recompute};
    setup->replicas = MAX(setup->compile.lowering.chips.replicas, 1);
    setup->laps = MAX(setup->compile.lowering.chips.batches_per_step, 1);
    setup->compile.lowering.chips = (ChipOptions){0}; // they are for the step alone, and not for the model's signature
    if (!loss_named(options->loss, &setup->training.loss.kind, error) ||
        (options->data && !(setup->data = open_data(options, error))) || !list_inputs(setup, error) ||
        !choose_batch(setup, options, error) || !fix_shapes(setup, options->data, error) ||
        !variables_choose(&setup->variables, session->model, options->train, options->freeze, options->adaptation,
                          session->notes, error))
        return NULL;
    setup->training.statistics = setup->variables.statistics;
    choose_outputs(setup, options->loss);
    choose_variables(setup);
    return check_model(setup, error) ? g_steal_pointer(&setup) : NULL;
}

void training_setup_free(TrainingSetup *setup) {
    g_clear_pointer(&setup->data, dataset_free);
    variables_clear(&setup->variables);
    compile_options_clear(&setup->compile);
    g_strfreev(setup->inputs);
    g_free(setup);
}

typedef struct {
    TrainingSetup *setup;
    StepPart part;
    ImportedStage *stage;
} StepSource;

static void describe_for_tiles(TrainingSetup *setup, LowerOptions *lowering) {
    DeviceStep *device = &setup->training.device;
    lowering->chips = setup->session->options.lowering.chips;
    *device =
        (DeviceStep){(int)setup->accumulate, setup->replicas, device->ranks, setup->laps > 1, lowering->chips.pipeline};
    setup->on_tiles =
        (TrainingStep){device->batches, setup->training.recompute, setup->on_tiles.may_shrink, STEPPED_OUTPUT};
    lowering->training = &setup->on_tiles;
    lowering->shared_inputs = setup->compile.passes.grad;
}

static bool import_step(Compilation *c, GError **error) {
    StepSource *source = c->source;
    TrainingSetup *setup = source->setup;
    c->options.passes.notes = setup->noted ? NULL : setup->session->notes;
    if (!(source->stage = import_model(setup, c->options.passes.notes, error)) ||
        !fit_loss(setup, source->stage->graph, error) ||
        !model_annotations(setup->session->model, source->stage->graph, &c->options.passes.annotations, error))
        return false;
    c->graph = source->stage->graph;
    setup->training.part = source->part;
    c->options.batch = setup->compile.batch;
    c->options.passes.training = &setup->training;
    c->options.passes.grad = setup->variables.weights;
    c->options.passes.half_precision = false; // see TrainingOptions
    if (training_is_on_tiles(setup) && source->part == PART_WHOLE)
        describe_for_tiles(setup, &c->options.lowering);
    setup->noted = true;
    return true;
}

static bool compile_step(TrainingSetup *setup, StepPart part, Compilation *c, GError **error) {
    StepSource source = {setup, part};
    c->import = import_step;
    c->source = &source;
    c->options = setup->compile;
    c->options.lowering.shortfall = &setup->shortfall;
    bool compiled = compile_model(c, error);
    c->source = NULL;
    g_clear_pointer(&source.stage, imported_stage_free);
    return compiled;
}

bool training_setup_observe(TrainingSetup *setup, StepPart part, PassObserver observe, void *data, GError **error) {
    return compile_step(setup, part, &(Compilation){.observe = observe, .observer_data = data}, error);
}

Program *training_setup_compile(TrainingSetup *setup, StepPart part, GError **error) {
    Compilation c = {.weights = setup->session->weights, .pool = setup->session->pool};
    setup->shortfall = (Shortfall){0};
    return compile_step(setup, part, &c, error) ? c.program : NULL;
}

// For one of the model's own batches that is too large: its activations are computed twice, and if need be spilled.
static Program *compile_frugally(TrainingSetup *setup, GError **error) {
    bool recomputes = !setup->training.recompute && !setup->training.device.pipeline;
    setup->training.recompute |= recomputes;
    Program *program = recomputes ? training_setup_compile(setup, PART_WHOLE, NULL) : NULL;
    setup->on_tiles.may_shrink = false;
    if (!program)
        program = training_setup_compile(setup, PART_WHOLE, error);
    if (program && recomputes)
        add_note(setup, "the activations do not fit, so most are computed twice, as with --recompute");
    return program;
}

// Gives NULL and no error if a run had better take fewer of the model's own batches.
static Program *try_copies(TrainingSetup *setup, StepPart part, GError **error) {
    g_autoptr(GError) failure = NULL;
    g_autoptr(Program) program = training_setup_compile(setup, part, &failure);
    bool tiled = training_is_on_tiles(setup);
    if (program && (tiled || setup->copies == 1 || g_array_index(program->tile_bytes, int64_t, 0) <= HOST_RUN_BYTES))
        return g_steal_pointer(&program);
    if (tiled && setup->shortfall.no_room && setup->copies == 1)
        return compile_frugally(setup, error);
    if (setup->copies == 1 || (tiled && !setup->shortfall.no_room && setup->training.device.pipeline))
        g_propagate_error(error, g_steal_pointer(&failure));
    return NULL;
}

Program *training_setup_compile_step(TrainingSetup *setup, int ranks, Program **update, GError **error) {
    int64_t asked = setup->copies;
    bool in_halves = false;
    g_autoptr(Program) program = NULL;
    g_autoptr(GError) failure = NULL;
    setup->training.device.ranks = training_is_on_tiles(setup) ? ranks : 0;
    setup->on_tiles.may_shrink = true;
    for (int64_t copies = asked; !program && !failure; copies /= 2) {
        while (asked % copies != 0)
            copies--;
        set_copies(setup, copies);
        in_halves = !training_is_on_tiles(setup) && (ranks > 1 || setup->accumulate > 1);
        program = try_copies(setup, in_halves ? PART_GRADIENTS : PART_WHOLE, &failure);
    }
    if (!program) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
    if (setup->copies < asked)
        add_note(setup, "a batch of %" PRId64 " does not fit at once, so each step adds up %" PRId64 " of %" PRId64,
                 setup->batch / setup->copies * asked, setup->accumulate, setup->batch);
    *update = NULL;
    if (in_halves && !(*update = training_setup_compile(setup, PART_UPDATE, error)))
        return NULL;
    return g_steal_pointer(&program);
}
