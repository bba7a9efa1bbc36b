// Meets a new shape without import or passes. Once a model of one stage has been run at two shapes, it is imported and
// optimised for two samples, in which the axes that have varied are large primes. If those graphs make a template (see
// ir/template.h), each smaller shape is an instance of it, and has only to be lowered.
//
// Two samples cannot vouch for the model's own arithmetic on shapes, which may round, clamp or compare. So that is
// computed for every shape. A result that grows with the sizes, such as a table of positions, was an input of the
// samples and is a constant of the instance. Any other must be what the template expects, or the shape is compiled in
// full. So is one that the instance's types refuse, or for which a slice would have been cut short.
#include "api/session/internal.h"
#include "ir/constant.h"
#include "ir/ops/views.h"
#include "ir/template.h"

#include <string.h>

enum {
    FEWEST_NODES = 32, // a smaller model compiles fast enough
    MOST_TEMPLATES = 4,
    LEAST_SAMPLE = 128,
};

typedef struct {
    ImportedStage *stage; // whose graph has been through the passes
    GArray *types;        // Type: of the measured values
    GArray *facts;        // int64_t: the results that are not inputs, as add_facts has them
    GArray *cuts;         // int64_t: as note_cuts has them
} Sample;

typedef struct {
    Sample sample;
    GraphTemplate *graph;
    Dims largest;      // for each symbol
    GArray *inputs;    // Type, with a size of -1 - s for symbol s
    GArray *measured;  // Monomial, for each axis of each measured value
    GArray *facts;     // Monomial
    GArray *cuts;      // Monomial
    GArray *constants; // int: for each of the sample's last inputs, its place among the results
} Template;

typedef struct Templates {
    ShapeValues *shapes; // NULL if the model cannot have a template
    GArray *last_types;  // Type: of the inputs, at the last new shape
    unsigned *varied;    // for each input, a bit for each axis
    GPtrArray *list;     // Template *, the newest last
    int64_t misses, next_attempt;
    GBytes *zeros; // behind every stand-in, and never touched
} Templates;

static Templates *templates_of(Session *session) {
    return session_first_stage(session)->templates;
}

static void sample_clear(Sample *sample) {
    g_clear_pointer(&sample->stage, imported_stage_free);
    g_clear_pointer(&sample->types, g_array_unref);
    g_clear_pointer(&sample->facts, g_array_unref);
    g_clear_pointer(&sample->cuts, g_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Sample, sample_clear)

static void template_free(Template *template) {
    g_clear_pointer(&template->graph, graph_template_free);
    sample_clear(&template->sample);
    g_array_unref(template->inputs);
    g_array_unref(template->measured);
    g_array_unref(template->facts);
    g_array_unref(template->cuts);
    g_array_unref(template->constants);
    g_free(template);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Template, template_free)

void templates_free(Templates *templates) {
    g_clear_pointer(&templates->shapes, shape_values_free);
    g_clear_pointer(&templates->last_types, g_array_unref);
    g_free(templates->varied);
    g_ptr_array_unref(templates->list);
    g_bytes_unref(templates->zeros);
    g_free(templates);
}

static bool bind_stand_in(Session *session, Slot slot, const Type *type) {
    GBytes **zeros = &templates_of(session)->zeros;
    if (!type_check(type, NULL))
        return false;
    if (!*zeros || (int64_t)g_bytes_get_size(*zeros) < type_bytes(type)) {
        g_bytes_unref(*zeros);
        *zeros = bytes_allocate(MAX(type_bytes(type), 1 << 20), NULL);
    }
    g_autoptr(GBytes) bytes = *zeros ? g_bytes_new_from_bytes(*zeros, 0, type_bytes(type)) : NULL;
    Tensor *tensor = bytes ? tensor_from_bytes(type, bytes, NULL) : NULL;
    if (tensor)
        environment_set(session->signature->env, slot, run_value_of_tensor(tensor), false);
    return tensor != NULL;
}

// A shape is spelt out, since its numbers may follow the sizes. Anything else must stay as it is.
static bool add_facts(GArray *facts, const Value *value) {
    if (!value->is_constant)
        return false;
    g_array_append_vals(facts, &(int64_t){rank_of(value)}, 1);
    g_array_append_vals(facts, value->type.dims, rank_of(value));
    if (dtype_of(value) != DT_I64 || count_of(value) > LONGEST_SHAPE) {
        g_array_append_vals(facts, &value->key, 2);
        return true;
    }
    g_autoptr(Tensor) tensor = constant_tensor(value, NULL);
    if (tensor)
        g_array_append_vals(facts, tensor->data, count_of(value));
    return tensor != NULL;
}

static bool is_listed(const GArray *numbers, int number) {
    for (guint i = 0; i < numbers->len; i++)
        if (g_array_index(numbers, int, i) == number)
            return true;
    return false;
}

// ---- making a template

typedef struct {
    Session *session;
    Template *template;
    Dims primes;
    Sample *sample;
} SampleSource;

static void find_constants(const SampleSource *source, const Graph *graph) {
    Session *session = source->session;
    const GArray *results = templates_of(session)->shapes->results;
    g_array_set_size(source->template->constants, 0);
    for (int input = (int)session->signature->variables->len; input < (int)graph->inputs->len; input++)
        for (int i = 0; i < (int)results->len; i++)
            if (g_str_equal(model_value(session->model, slot_at(results, i))->name, graph_input(graph, input)->name))
                g_array_append_val(source->template->constants, i);
}

enum { CUT_SIZE, CUT_BEGIN, CUT_END, CUT_NUMBERS };

// ONNX clamps a slice to its operand. The passes may remove the slice, and with it the type check that would tell.
static void note_cuts(GArray *cuts, const Graph *imported) {
    FOR_EACH_NODE (node, imported) {
        const SliceAttrs *slice = node->op.primitive == &slice_primitive ? node->op.attrs : NULL;
        for (int axis = 0; slice && axis < slice->dims.count; axis++) {
            int64_t first = slice->begin.at[axis], last = first + (slice->dims.at[axis] - 1) * slice->step.at[axis];
            int64_t cut[CUT_NUMBERS] = {dim_of(node->inputs[0], axis), MIN(first, last), MAX(first, last) + 1};
            g_array_append_vals(cuts, cut, CUT_NUMBERS);
        }
    }
}

// The measured values and the results are imported as further outputs, to be noted and then dropped.
static bool note_shape_values(const SampleSource *source, Graph *graph) {
    const ShapeValues *shapes = templates_of(source->session)->shapes;
    int outputs = (int)source->session->signature->output_slots->len, next = outputs;
    find_constants(source, graph);
    note_cuts(source->sample->cuts, graph);
    for (guint i = 0; i < shapes->measured->len; i++)
        g_array_append_val(source->sample->types, graph_output(graph, next++)->value->type);
    for (int i = 0; i < (int)shapes->results->len; i++, next++)
        if (!is_listed(source->template->constants, i) &&
            !add_facts(source->sample->facts, graph_output(graph, next)->value))
            return false;
    g_array_set_size(graph->outputs, outputs);
    g_array_set_size(source->sample->stage->results, outputs);
    g_array_set_size(source->sample->stage->sources, outputs);
    graph_remove_dead(graph);
    return graph->inputs->len == source->session->signature->variables->len + source->template->constants->len;
}

static bool import_sample(Compilation *c, G_GNUC_UNUSED GError **error) {
    const SampleSource *source = c->source;
    const ModelSignature *signature = source->session->signature;
    const ShapeValues *shapes = templates_of(source->session)->shapes;
    for (int i = 0; i < (int)signature->variables->len; i++) {
        Type type = g_array_index(source->template->inputs, Type, i);
        for (int axis = 0; axis < type.rank; axis++)
            type.dims[axis] = type.dims[axis] < 0 ? source->primes.at[-1 - type.dims[axis]] : type.dims[axis];
        if (!bind_stand_in(source->session, slot_at(signature->variables, i), &type))
            return false;
    }
    g_autoptr(GArray) outputs = g_array_copy(signature->output_slots);
    g_array_append_vals(outputs, shapes->measured->data, shapes->measured->len);
    g_array_append_vals(outputs, shapes->results->data, shapes->results->len);
    ImportRequest request = {
        signature->env,   source->session->model->graph, outputs, .inputs = signature->variables, .types_only = true,
        .shapes = shapes, .primes = source->primes};
    ImportedStage *stage = source->sample->stage = import_stage(&request, NULL);
    c->graph = stage ? stage->graph : NULL;
    return stage && stage->last && !stage->needs_values && stage_has_only_tensors(stage) &&
           !graph_has_strings(stage->graph) && note_shape_values(source, stage->graph);
}

static bool take_sample(Session *session, Template *template, Dims primes, Sample *sample) {
    *sample = (Sample){NULL, g_array_new(false, false, sizeof(Type)), g_array_new(false, false, sizeof(int64_t)),
                       g_array_new(false, false, sizeof(int64_t))};
    Compilation c = {import_sample, &(SampleSource){session, template, primes, sample}, session->options};
    c.options.passes.notes = NULL;
    return compile_model(&c, NULL);
}

static bool relate(const int64_t *first, const int64_t *second, guint count, const Dims primes[2], GArray *monomials) {
    for (guint i = 0; i < count; i++) {
        Monomial monomial;
        if (!monomial_through(first[i], second[i], primes, &monomial))
            return false;
        g_array_append_val(monomials, monomial);
    }
    return true;
}

static bool relate_lists(const GArray *first, const GArray *second, const Dims primes[2], GArray *monomials) {
    return first->len == second->len &&
           relate((const int64_t *)first->data, (const int64_t *)second->data, first->len, primes, monomials);
}

// A constant with a size squared in it, as a mask has, is better left to a full compilation, which computes it in the
// run.
static bool has_linear_constants(const Template *template, const Dims *primes) {
    const Graph *graph = template->sample.stage->graph;
    for (guint i = graph->inputs->len - template->constants->len; i < graph->inputs->len; i++)
        for (int symbol = 0; symbol < primes->count; symbol++)
            if (count_of(graph_input(graph, (int)i)) % (primes->at[symbol] * primes->at[symbol]) == 0)
                return false;
    return true;
}

static bool draw_through_samples(Session *session, Template *template, const Dims primes[2]) {
    g_auto(Sample) second = {0};
    const Sample *first = &template->sample;
    if (!take_sample(session, template, primes[0], &template->sample) || !has_linear_constants(template, primes) ||
        !take_sample(session, template, primes[1], &second) ||
        !relate_lists(first->facts, second.facts, primes, template->facts) ||
        !relate_lists(first->cuts, second.cuts, primes, template->cuts))
        return false;
    for (guint i = 0; i < first->types->len; i++) {
        const Type *a = &g_array_index(first->types, Type, i), *b = &g_array_index(second.types, Type, i);
        if (a->rank != b->rank || !relate(a->dims, b->dims, a->rank, primes, template->measured))
            return false;
    }
    return (template->graph = graph_template_new(first->stage->graph, second.stage->graph, primes)) != NULL;
}

static bool is_new_prime(int64_t number, const Dims primes[2]) {
    for (int64_t divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            return false;
    for (int i = 0; i < MAX_SYMBOLS; i++)
        if (primes[0].at[i] == number || primes[1].at[i] == number)
            return false;
    return true;
}

// It lies just under a power of two, where models' own limits are, and leaves the size some room to grow.
static int64_t prime_for(int64_t size, const Dims primes[2]) {
    int64_t number = LEAST_SAMPLE;
    while (number - number / 4 < size)
        number *= 4;
    while (!is_new_prime(number, primes))
        number--;
    return number;
}

// Similar sizes rank the other way round in the second sample, so that neither their difference nor the lesser of them
// can pass for a monomial.
static void choose_primes(Dims sizes, Dims primes[2]) {
    primes[0].count = primes[1].count = sizes.count;
    for (int symbol = 0; symbol < sizes.count; symbol++)
        primes[0].at[symbol] = prime_for(sizes.at[symbol], primes);
    for (int symbol = sizes.count; symbol-- > 0;)
        primes[1].at[symbol] = prime_for(sizes.at[symbol], primes);
}

// Axes that have varied are symbols, the same one where they are equal now. A size of 0 or 1 is a case of its own.
static bool choose_symbols(const Templates *templates, GArray *inputs, Dims primes[2]) {
    Dims sizes = NO_DIMS;
    for (guint i = 0; i < inputs->len; i++) {
        Type *type = &g_array_index(inputs, Type, i);
        for (int axis = 0; axis < type->rank; axis++) {
            if (!(templates->varied[i] >> axis & 1) || type->dims[axis] < 2)
                continue;
            int symbol = 0;
            while (symbol < sizes.count && sizes.at[symbol] != type->dims[axis])
                symbol++;
            if (symbol == MAX_SYMBOLS)
                return false;
            if (symbol == sizes.count)
                sizes.at[sizes.count++] = type->dims[axis];
            type->dims[axis] = -1 - symbol;
        }
    }
    choose_primes(sizes, primes);
    return sizes.count > 0;
}

static Template *template_new(Session *session, GArray *types) {
    g_autoptr(Template) template = g_new(Template, 1);
    *template = (Template){.inputs = g_array_copy(types),
                           .measured = g_array_new(false, false, sizeof(Monomial)),
                           .facts = g_array_new(false, false, sizeof(Monomial)),
                           .cuts = g_array_new(false, false, sizeof(Monomial)),
                           .constants = g_array_new(false, false, sizeof(int))};
    Dims primes[2] = {0};
    if (!choose_symbols(templates_of(session), template->inputs, primes))
        return NULL;
    template->largest = primes[1];
    const GArray *variables = session->signature->variables;
    Environment *env = session->signature->env;
    g_autoptr(GArray) given = run_value_array_new(variables->len);
    for (int i = 0; i < (int)variables->len; i++)
        g_array_index(given, RunValue, i) = run_value_copy(&env->at[slot_at(variables, i)].run_value);
    bool drawn = draw_through_samples(session, template, primes);
    for (int i = 0; i < (int)variables->len; i++)
        environment_set(env, slot_at(variables, i), run_value_copy(&g_array_index(given, RunValue, i)), false);
    return drawn ? g_steal_pointer(&template) : NULL;
}

// ---- using one

// The sizes at which the template has these inputs.
static bool find_sizes(const Template *template, const GArray *types, Dims *sizes) {
    *sizes = dims_filled(template->largest.count, 0);
    for (guint i = 0; i < types->len; i++) {
        const Type *given = &g_array_index(types, Type, i), *open = &g_array_index(template->inputs, Type, i);
        if (given->dtype != open->dtype || given->rank != open->rank)
            return false;
        for (int axis = 0; axis < given->rank; axis++) {
            int64_t size = given->dims[axis], symbol = -1 - open->dims[axis];
            if (symbol < 0 ? size != open->dims[axis]
                           : size < 2 || size > template->largest.at[symbol] ||
                                 (sizes->at[symbol] && sizes->at[symbol] != size))
                return false;
            if (symbol >= 0)
                sizes->at[symbol] = size;
        }
    }
    return true;
}

// Imports only the arithmetic on shapes. The graph's outputs are its results.
static ImportedStage *compute_shape_values(Session *session, const Template *template, const Dims *sizes) {
    const ShapeValues *shapes = templates_of(session)->shapes;
    const Monomial *monomial = (const Monomial *)template->measured->data;
    bool bound = true;
    for (int i = 0; i < (int)shapes->measured->len; i++) {
        Type type = g_array_index(template->sample.types, Type, i);
        for (int axis = 0; axis < type.rank; axis++)
            type.dims[axis] = monomial_at(monomial++, sizes);
        if (model_value(session->model, slot_at(shapes->measured, i))->producer)
            bound &= bind_stand_in(session, slot_at(shapes->measured, i), &type);
    }
    g_autoptr(GArray) no_inputs = g_array_new(false, false, sizeof(Slot));
    ImportRequest request = {session->signature->env, session->model->graph, shapes->results, shapes->others, no_inputs,
                             .types_only = true};
    ImportedStage *stage = bound ? import_stage(&request, NULL) : NULL;
    for (int i = 0; i < (int)shapes->measured->len; i++)
        if (model_value(session->model, slot_at(shapes->measured, i))->producer)
            environment_set(session->signature->env, slot_at(shapes->measured, i), (RunValue){0}, false);
    return stage;
}

static bool are_as_expected(const Template *template, const Graph *results, const Dims *sizes) {
    g_autoptr(GArray) facts = g_array_sized_new(false, false, sizeof(int64_t), template->facts->len);
    for (int i = 0; i < (int)results->outputs->len; i++)
        if (!graph_output(results, i)->value->is_constant ||
            (!is_listed(template->constants, i) && !add_facts(facts, graph_output(results, i)->value)))
            return false;
    bool same = facts->len == template->facts->len;
    for (guint i = 0; same && i < facts->len; i++)
        same = g_array_index(facts, int64_t, i) == monomial_at(&g_array_index(template->facts, Monomial, i), sizes);
    return same;
}

static bool cuts_fit(const Template *template, const Dims *sizes) {
    for (guint i = 0; i < template->cuts->len; i += CUT_NUMBERS) {
        const Monomial *cut = &g_array_index(template->cuts, Monomial, i);
        if (monomial_at(&cut[CUT_END], sizes) > monomial_at(&cut[CUT_SIZE], sizes))
            return false;
    }
    return true;
}

static Graph *instance_at(Session *session, const Template *template, const Dims *sizes) {
    g_autoptr(ImportedStage) results =
        cuts_fit(template, sizes) ? compute_shape_values(session, template, sizes) : NULL;
    if (!results || !results->last || !stage_has_only_tensors(results) ||
        !are_as_expected(template, results->graph, sizes))
        return NULL;
    g_autoptr(GPtrArray) constants = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    for (guint i = 0; i < template->constants->len; i++) {
        const Value *value = graph_output(results->graph, g_array_index(template->constants, int, i))->value;
        Tensor *tensor = constant_tensor(value, NULL);
        if (!tensor)
            return NULL;
        g_ptr_array_add(constants, tensor);
    }
    return graph_template_instance(template->graph, sizes, (Tensor *const *)constants->pdata, (int)constants->len);
}

static Specialisation *specialise_at(Session *session, const Template *template, const Dims *sizes) {
    Graph *graph = instance_at(session, template, sizes);
    g_autoptr(ImportedStage) stage = graph ? imported_stage_like(template->sample.stage, graph) : NULL;
    Compilation c = {.options = session->options, .weights = session->weights, .pool = session->pool, .graph = graph};
    if (!stage || !compile_lower(&c, NULL))
        return NULL;
    int inputs = (int)graph->inputs->len;
    return specialisation_new(g_steal_pointer(&stage), c.program, true, inputs, session->signature, NULL);
}

// NULL unless all the inputs are tensors.
static GArray *input_types(const ModelSignature *signature) {
    g_autoptr(GArray) types = g_array_new(false, false, sizeof(Type));
    for (int i = 0; i < (int)signature->variables->len; i++) {
        const Tensor *tensor = signature->env->at[slot_at(signature->variables, i)].run_value.tensor;
        if (!tensor || tensor->type.dtype == DT_STRING)
            return NULL;
        g_array_append_val(types, tensor->type);
    }
    return g_steal_pointer(&types);
}

static void note_variation(Templates *templates, GArray *types) {
    for (guint i = 0; templates->last_types && i < types->len; i++) {
        const Type *now = &g_array_index(types, Type, i), *before = &g_array_index(templates->last_types, Type, i);
        for (int axis = 0; axis < MIN(now->rank, before->rank); axis++)
            templates->varied[i] |= (unsigned)(now->dims[axis] != before->dims[axis]) << axis;
    }
    g_clear_pointer(&templates->last_types, g_array_unref);
    templates->last_types = g_array_ref(types);
}

static Templates *templates_new(const Session *session) {
    const CompileOptions *options = &session->options;
    bool may = !options->device.target->tiled && !options->passes.grad && !options->static_only && !session->states &&
               !session->reference && session->signature->copies == 1 &&
               session->model->graph->nodes->len >= FEWEST_NODES;
    Templates *templates = g_new(Templates, 1);
    *templates = (Templates){may ? shape_values_find(session->signature->env, session->signature->output_slots) : NULL,
                             .varied = g_new0(unsigned, session->signature->variables->len + 1),
                             .list = g_ptr_array_new_with_free_func((GDestroyNotify)template_free), .next_attempt = 2};
    return templates;
}

// Making a template costs two compilations, so attempts grow rarer: the more so after a failure.
static const Template *template_for(Session *session, GArray *types, Dims *sizes) {
    Templates *templates = templates_of(session);
    for (guint i = templates->list->len; i-- > 0;)
        if (find_sizes(templates->list->pdata[i], types, sizes))
            return templates->list->pdata[i];
    if (++templates->misses < templates->next_attempt || !session->ops_checked)
        return NULL;
    Template *template = template_new(session, types);
    templates->next_attempt = template ? templates->misses + 1 + templates->misses / 2 : 8 * templates->misses;
    if (!template)
        return NULL;
    if (templates->list->len == MOST_TEMPLATES)
        g_ptr_array_remove_index(templates->list, 0);
    g_ptr_array_add(templates->list, template);
    return find_sizes(template, types, sizes) ? template : NULL;
}

Specialisation *session_instantiate(Session *session) {
    if (!templates_of(session))
        session_first_stage(session)->templates = templates_new(session);
    g_autoptr(GArray) types = templates_of(session)->shapes ? input_types(session->signature) : NULL;
    if (!types)
        return NULL;
    note_variation(templates_of(session), types);
    Dims sizes;
    const Template *template = template_for(session, types, &sizes);
    Specialisation *specialisation = template ? specialise_at(session, template, &sizes) : NULL;
    if (specialisation)
        specialisation_cache_add(session->cache, session_first_stage(session), specialisation);
    session->instances += specialisation != NULL;
    return specialisation;
}
