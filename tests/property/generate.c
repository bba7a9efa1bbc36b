// Grows a graph step by step. Each step picks an earlier result, most often a recent one, and builds on it.
#include "tests/property/generate.h"
#include "ir/tensor/tensor.h"

int64_t draw(Generator *g, int64_t low, int64_t high) {
    build_require(g->b, low <= high, "nothing to draw from");
    return g_rand_int_range(g->random, (gint32)low, (gint32)high + 1);
}

bool chance(Generator *g, double probability) {
    return g_rand_double(g->random) < probability;
}

int64_t draw_size(Generator *g) {
    static const int64_t edges[] = {7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 65};
    if (g->recipe->large && chance(g, 0.6))
        return chance(g, 0.7) ? draw(g, 10, 70) : 16 * draw(g, 1, chance(g, 0.8) ? 8 : 70) + draw(g, -1, 1);
    return chance(g, 0.6) ? draw(g, 1, 6) : edges[draw(g, 0, G_N_ELEMENTS(edges) - 1)];
}

Dims draw_dims(Generator *g, int64_t count, int rank) {
    Dims dims = dims_filled(rank, 1);
    for (int64_t factor = 2; count > 1; factor++)
        for (; count % factor == 0; count /= factor)
            dims.at[draw(g, 0, rank - 1)] *= factor;
    return dims;
}

Dims draw_permutation(Generator *g, int rank) {
    Dims order = dims_iota(rank);
    for (int i = 1; i < rank; i++) {
        int64_t other = draw(g, 0, i);
        order.at[i] = order.at[other];
        order.at[other] = i;
    }
    return order;
}

Value *draw_constant(Generator *g, DType dtype, Dims dims, double low, double high) {
    Type type = type_make(dtype, dims);
    build_require(g->b, type_count(&type) <= 4 * g->most_elements, "too large");
    Tensor *tensor = tensor_random(&type, g_rand_int(g->random), low, high, NULL);
    return build_constant(g->b, graph_own(g->b->graph, tensor, (GDestroyNotify)tensor_unref));
}

Value *draw_input(Generator *g, DType dtype, Dims dims) {
    Type type = type_make(dtype, dims);
    build_require(g->b, type_count(&type) <= g->most_elements, "too large");
    return build_input(g->b, graph_printf(g->b->graph, "x%u", g->b->graph->inputs->len), &type);
}

// `x` as a view of that shape, or NULL if it has too few elements.
static Value *view_as(Generator *g, Value *x, Dims dims) {
    int64_t count = dims_product(dims);
    if (dims_equal(dims_of(x), dims) && chance(g, 0.8))
        return x;
    if (count_of(x) < count)
        return NULL;
    int64_t begin = chance(g, 0.5) ? 0 : draw(g, 0, count_of(x) - count);
    Value *run = build_slice_axis(g->b, build_reshape(g->b, x, DIMS(count_of(x))), 0, begin, begin + count);
    if (chance(g, 0.6))
        return build_reshape(g->b, run, dims);
    Dims order = draw_permutation(g, dims.count), stored = dims;
    for (int i = 0; i < dims.count; i++)
        stored.at[order.at[i]] = dims.at[i];
    return build_transpose(g->b, build_reshape(g->b, run, stored), order);
}

static Value *draw_from_pool(Generator *g, Dims dims, bool only_exact) {
    for (int attempt = 0; attempt < 6; attempt++) {
        int64_t i = draw(g, 0, g->count - 1);
        bool wanted = attempt >= 4 || dims_equal(dims_of(g->pool[i]), dims);
        Value *view = wanted && (g->exact[i] || !only_exact) ? view_as(g, g->pool[i], dims) : NULL;
        if (view) {
            g->result_exact &= g->exact[i];
            return view;
        }
    }
    return chance(g, 0.5) ? draw_input(g, g->recipe->dtype, dims) : draw_constant(g, g->recipe->dtype, dims, -1, 1);
}

Value *draw_operand(Generator *g, Dims dims) {
    return draw_from_pool(g, dims, false);
}

Value *draw_exact_operand(Generator *g, Dims dims) {
    return draw_from_pool(g, dims, true);
}

const StepKindRow *draw_kind(Generator *g) {
    int total = 0;
    for (const StepKindRow *kind = step_kinds; kind->build; kind++)
        total += kind->weight;
    const StepKindRow *kind = step_kinds;
    for (int64_t ticket = draw(g, 0, total - 1); ticket >= kind->weight; kind++)
        ticket -= kind->weight;
    return kind;
}

static void first_step(Builder *b, void *data) {
    Generator *g = data;
    Dims dims = dims_filled((int)draw(g, 1, 4), 1);
    for (int axis = dims.count - 1; axis >= 0; axis--)
        dims.at[axis] = axis == 0 && dims.count > 2 ? draw(g, 1, 3) : draw_size(g);
    build_require(b, dims_product(dims) > (g->recipe->large ? 4000 : 1), "too small");
    g->pool[0] = draw_input(g, g->recipe->dtype, dims);
    g->exact[g->count++] = true;
}

static void next_step(Builder *b, void *data) {
    Generator *g = data;
    int64_t source = chance(g, 0.6) ? g->count - 1 : draw(g, MAX(0, g->count - 6), g->count - 1);
    const StepKindRow *kind = draw_kind(g);
    g->result_exact = g->exact[source];
    Value *result = kind->build(g, g->pool[source]);
    build_require(b, count_of(result) > 0 && count_of(result) <= g->most_elements && rank_of(result) <= 5, "unfit");
    build_require(b, count_of(result) > 3 || chance(g, 0.2), "small results lead to dull graphs");
    g_assert(dtype_of(result) == g->recipe->dtype);
    if (g->recipe->cut >> g->count & 1)
        result = draw_input(g, dtype_of(result), dims_of(result));
    g->pool[g->count] = result;
    g->exact[g->count++] = g->result_exact && !kind->rounds;
}

static void choose_outputs(Generator *g) {
    Graph *graph = g->b->graph;
    for (int i = 1; i < g->count; i++) {
        bool drawn = chance(g, 0.2) || i == g->count - 1;
        if ((drawn || g->recipe->shown >> i & 1) && !(g->recipe->hidden >> i & 1))
            graph_add_output(graph, graph_printf(graph, "y%d", i), g->pool[i]);
    }
    // Like an optimiser's state, the first input may receive an output.
    for (guint i = 0; i < graph->outputs->len && !g->recipe->differentiable; i++)
        if (type_equal(&graph_output(graph, (int)i)->value->type, &g->pool[0]->type) && g->recipe->seed % 4 == 0) {
            graph_output(graph, (int)i)->updates = 0;
            break;
        }
}

// Steps that were drawn again, and shrinking, leave inputs that nothing reads. One is kept, to test that too.
static void drop_unread_inputs(Graph *graph) {
    graph_remove_dead(graph);
    g_autoptr(GPtrArray) nodes = g_steal_pointer(&graph->nodes);
    graph->nodes = g_ptr_array_new();
    g_ptr_array_set_size(graph->inputs, 0);
    for (guint i = 0; i < nodes->len; i++) {
        Node *node = nodes->pdata[i];
        bool is_input = node->op.primitive == &input_primitive;
        if (is_input && node->outputs->readers == 0 && i > 0)
            continue;
        if (is_input)
            g_ptr_array_add(graph->inputs, node->outputs);
        graph_append(graph, node);
    }
}

Graph *generate_graph(const GraphRecipe *recipe) {
    Graph *graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    b->folds = b->merges = false;
    g_autoptr(GRand) random = g_rand_new_with_seed(recipe->seed);
    Generator g = {b, random, recipe, recipe->large ? 50000 : 6000};
    for (int64_t steps = draw(&g, 4, recipe->large ? MAX_STEPS / 3 : MAX_STEPS); g.count < steps;)
        build_guarded(b, g.count ? next_step : first_step, &g, NULL);
    choose_outputs(&g);
    drop_unread_inputs(graph);
    return graph;
}
