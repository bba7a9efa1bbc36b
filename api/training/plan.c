// The model is imported as one stage, with its weights as inputs, and the autodiff pass makes a step of it.
#include "api/training/plan.h"

#include "api/options.h"
#include "api/session_state.h"
#include "frontend/tensor_file.h"

#include <inttypes.h>
#include <string.h>

enum { DEFAULT_BATCH = 32 };

#define add_note(plan, ...) g_ptr_array_add((plan)->session->notes, g_strdup_printf(__VA_ARGS__))

static const Declared *input_at(const TrainingPlan *plan, guint index) {
    return &g_array_index(session_inputs(plan->session), Declared, index);
}

// The size that the model's first input gives its first axis, or 0.
static int64_t fixed_batch(const TrainingPlan *plan) {
    for (guint i = 0; i < session_inputs(plan->session)->len; i++) {
        const Declared *input = input_at(plan, i);
        if (!input->has_default && input->type.rank > 0 && input->type.dims[0] > 0)
            return input->type.dims[0];
    }
    return 0;
}

static bool choose_batch(TrainingPlan *plan, const StepOptions *options, GError **error) {
    int64_t fixed = fixed_batch(plan);
    plan->batch = fixed ? fixed : options->batch;
    plan->accumulate = options->accumulate;
    if (!plan->batch) {
        plan->batch = plan->data ? MIN(DEFAULT_BATCH, dataset_rows(plan->data)) : DEFAULT_BATCH;
        add_note(plan, "the model leaves its batch size open, so it is %" PRId64 "; --batch sets it", plan->batch);
    }
    if (!options->batch || options->batch == plan->batch)
        return true;
    if (options->batch % fixed != 0)
        return fail(error, "--batch %" PRId64 " is not a multiple of the model's fixed batch size, %" PRId64,
                    options->batch, fixed);
    plan->accumulate *= options->batch / fixed;
    add_note(plan, "the model's batch size is fixed at %" PRId64 ", so each step adds up %" PRId64 " such batches",
             fixed, plan->accumulate);
    return true;
}

static bool list_inputs(TrainingPlan *plan, GError **error) {
    for (guint i = 0; i < session_inputs(plan->session)->len; i++) {
        const Declared *input = input_at(plan, i);
        if (input->has_default)
            continue;
        g_autofree char *type = declared_text(input);
        if (input->sequence || input->optional || (input->ranked && input->type.rank == 0))
            return fail(error, "the input '%s' is %s, which has no axis to count examples; --const can fix it",
                        input->name, type);
        strv_append(&plan->inputs, input->name);
        if (plan->data && !dataset_array(plan->data, input->name, error))
            return false;
    }
    return plan->inputs || fail(error, "the model has no input for data to feed");
}

// The first axis is the batch, and the data settles any other that is open.
static bool fix_shape(TrainingPlan *plan, const Declared *input, const char *path, GError **error) {
    const Tensor *array = plan->data ? dataset_array(plan->data, input->name, error) : NULL;
    Dims dims = type_dims(array ? &array->type : &input->type);
    g_autofree char *type = declared_text(input);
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
    dims.at[0] = plan->batch;
    g_hash_table_insert(plan->compile.shapes, g_strdup(input->name), g_memdup2(&dims, sizeof dims));
    return true;
}

static bool fix_shapes(TrainingPlan *plan, const char *path, GError **error) {
    g_clear_pointer(&plan->compile.shapes, g_hash_table_unref);
    plan->compile.shapes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (guint i = 0; i < session_inputs(plan->session)->len; i++)
        if (!input_at(plan, i)->has_default && !fix_shape(plan, input_at(plan, i), path, error))
            return false;
    return true;
}

static void choose_outputs(TrainingPlan *plan, const char *loss) {
    const GArray *outputs = session_outputs(plan->session);
    const char *first = g_array_index(outputs, Declared, 0).name;
    bool is_named = plan->training.loss.kind == LOSS_OUTPUT;
    if (!is_named && outputs->len > 1)
        add_note(plan, "the loss is on '%s', the first of %u outputs; --output chooses another", first, outputs->len);
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    g_strv_builder_add(names, is_named ? strchr(loss, ':') + 1 : first);
    g_strv_builder_addv(names, (const char **)plan->variables.new_statistics);
    g_strfreev(plan->compile.outputs);
    plan->compile.outputs = g_strv_builder_end(names);
}

// The interface makes an input of whatever --grad names.
static void choose_variables(TrainingPlan *plan) {
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    g_strv_builder_addv(names, (const char **)plan->variables.weights);
    g_strv_builder_addv(names, (const char **)plan->variables.statistics);
    plan->compile.passes.grad = g_strv_builder_end(names);
}

static ImportedStage *import_model(const TrainingPlan *plan, GError **error) {
    OnnxModel *model = plan->session->model;
    g_autoptr(Interface) interface = interface_new(model, &plan->compile, error);
    g_autofree char *open = NULL;
    if (!interface || !model_check_ops(model, interface->output_slots, error) ||
        !interface_bind_declared(interface, &open, error))
        return NULL;
    ImportRequest request = {interface->env,          model->graph,
                             interface->output_slots, .inputs = interface->variables,
                             .types_only = true,      .one_stage = true};
    g_autoptr(ImportedStage) stage = open ? NULL : import_stage(&request, error);
    if (open || (stage && !stage->last)) {
        fail(error, "training needs the model to be one stage, but %s", open ? open : stage->deferral);
        return NULL;
    }
    return g_steal_pointer(&stage);
}

static bool computes_in_half_precision(const Graph *graph) {
    FOR_EACH_NODE (node, graph)
        if (node->op.output_count > 0 && !node->outputs->known && node->op.input_count > 0 &&
            dtype_of(node->outputs) == DT_F16)
            return true;
    return false;
}

static bool fit_loss(TrainingPlan *plan, GError **error) {
    g_autoptr(ImportedStage) stage = import_model(plan, error);
    if (!stage)
        return false;
    plan->training.scales_loss = plan->training.half_precision || computes_in_half_precision(stage->graph);
    const Type *prediction = &graph_output(stage->graph, 0)->value->type;
    if (!plan->data || plan->training.loss.kind == LOSS_OUTPUT)
        return loss_fit(&plan->training.loss, prediction, NULL, error);
    const Tensor *target = dataset_array(plan->data, TARGET_ARRAY, error);
    if (!target)
        return false;
    Type batch = target->type;
    batch.dims[0] = plan->batch;
    return loss_fit(&plan->training.loss, prediction, &batch, error);
}

TrainingPlan *plan_new(Session *session, const StepOptions *options, GError **error) {
    if (session->is_executable || session->options.passes.grad) {
        usage_error(error, session->is_executable ? "training needs the .onnx file, and this is an executable"
                                                  : "--grad does not go with training; --train names the weights");
        return NULL;
    }
    g_autoptr(TrainingPlan) plan = g_new(TrainingPlan, 1);
    *plan = (TrainingPlan){session, .compile = compile_options_copy(&session->options)};
    plan->training = (TrainingOptions){.optimizer = options->optimizer,
                                       .clip_norm = options->clip_norm,
                                       .half_precision = plan->compile.passes.half_precision,
                                       .recompute = options->recompute};
    if (!loss_named(options->loss, &plan->training.loss.kind, error) ||
        (options->data && !(plan->data = dataset_open(options->data, error))) || !list_inputs(plan, error) ||
        !choose_batch(plan, options, error) || !fix_shapes(plan, options->data, error) ||
        !variables_choose(&plan->variables, session->model, options->train, options->freeze, session->notes, error))
        return NULL;
    plan->training.statistics = plan->variables.statistics;
    choose_outputs(plan, options->loss);
    choose_variables(plan);
    return fit_loss(plan, error) ? g_steal_pointer(&plan) : NULL;
}

void plan_free(TrainingPlan *plan) {
    g_clear_pointer(&plan->data, dataset_free);
    variables_clear(&plan->variables);
    compile_options_clear(&plan->compile);
    g_strfreev(plan->inputs);
    g_free(plan);
}

static bool make_step(TrainingPlan *plan, StepPart part, Graph *graph, PassObserver observe, void *data,
                      GError **error) {
    plan->training.part = part;
    PassOptions passes = plan->compile.passes;
    passes.training = &plan->training;
    passes.grad = plan->variables.weights;
    passes.half_precision = false; // see TrainingOptions
    passes.notes = plan->noted ? NULL : plan->session->notes;
    plan->noted = true;
    return run_passes(graph, &passes, observe, data, error);
}

bool plan_observe(TrainingPlan *plan, StepPart part, PassObserver observe, void *data, GError **error) {
    g_autoptr(ImportedStage) stage = import_model(plan, error);
    return stage && (!observe(&(Pass){"import"}, stage->graph, data) ||
                     make_step(plan, part, stage->graph, observe, data, error));
}

Program *plan_compile(TrainingPlan *plan, StepPart part, GError **error) {
    g_autoptr(ImportedStage) stage = import_model(plan, error);
    if (!stage || !make_step(plan, part, stage->graph, NULL, NULL, error))
        return NULL;
    return lower(stage->graph, &plan->compile.device, &plan->compile.lowering, plan->session->weights->store, error);
}
