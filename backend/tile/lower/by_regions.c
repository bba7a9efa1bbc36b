// Lowers any primitive, and chains: chooses the order of the axes in memory, and makes a job of the planned tasks.
#include "backend/tile/lower/by_regions.h"

static void region_emit(const Job *job, Assembler *assembler, int tile, const Box *task, Operand *operands) {
    Op op = region_task_op((const RegionSplit *)job, task);
    assembler_vertex(assembler, tile, &op, operands);
}

static void region_combine(const Job *job, Assembler *assembler, int tile, Operand *operands) {
    emit_reduction(assembler, tile, job->combine, operands);
}

// The axis that an op runs along, if it has one; otherwise the innermost axis of its largest input of that rank. Images
// are left in the order that they come in.
static int choose_inner(const RegionSplit *g, Mapping *const *inputs) {
    const Op *op = &g->op;
    const Type *type = g->type;
    OutputOrder order = op->primitive->order;
    if (op->primitive->inner_axis && order != ORDER_CHANNELS_LAST)
        return node_inner_axis(g->node, op->input_count);
    int inner = last_axis(type);
    if (order == ORDER_MATRICES)
        return inner;
    int64_t most = 0;
    for (int i = 0; i < op->input_count; i++) {
        const Mapping *input = inputs[i];
        Box whole = box_whole(&input->type);
        int64_t elements = distinct_elements(&whole, mapping_repeats(input));
        if (input->type.rank == type->rank && elements > most && input->type.dims[input->inner] > 1) {
            most = elements;
            inner = input->inner;
        }
    }
    return inner;
}

// Completes and lowers a job of which the op, the names and the outputs are set.
static void lower_split(RegionSplit *g, Mapping **inputs) {
    Job *job = &g->job;
    int count = g->op.input_count;
    bool any_output = false;
    g->type = &job->outputs[0]->type;
    int inner = choose_inner(g, inputs);
    for (int i = 0; i < job->output_count; i++) {
        const Type *type = &job->outputs[i]->type;
        job->outputs[i]->inner = type->rank == g->type->rank ? inner : last_axis(type);
        any_output |= type_count(type) > 0;
    }
    if (!any_output)
        return;
    job->order = order_with_inner(g->type->rank, inner);
    g_autofree Feed *feeds = g_new(Feed, count + 1);
    for (int i = 0; i < count; i++) {
        int rank = inputs[i]->type.rank;
        feeds[i] = (Feed){inputs[i], rank == g->type->rank ? job->order : dims_iota(rank), true};
        job->pins_weights |= inputs[i]->constant && g->op.primitive->is_lookup && i == 0;
    }
    g_autofree View *views = g_new0(View, count + job->output_count);
    g_autofree void *attrs = g_malloc(g->op.primitive->attrs_size);
    g->views = views;
    g->attrs = attrs;
    job->feeds = feeds;
    job->feed_count = count;
    job->flops = g->node ? node_flops(g->node) : 0;
    job->parts = 1;
    job->reads = region_task_reads;
    job->emit = region_emit;
    job->emit_combine = region_combine;

    plan_by_regions(g);
    lower_job(g->m, job);
    g_array_unref(job->tasks);
    g_clear_pointer(&job->tiles, g_array_unref);
}

static Mapping *chain_input(Mapper *m, const ChainInput *input, const Value *result) {
    Mapping *mapping = mapping_of(m, input->value);
    if (!input->is_bias)
        return mapping;
    Dims axes = dims_filled(rank_of(result), -1);
    axes.at[1] = 0;
    return mapper_keep(m, mapping_broadcast(mapper_keep(m, mapping_select_axes(mapping, axes)), dims_of(result)));
}

void lower_by_regions(Mapper *m, const Group *group) {
    const Node *last = group->last;
    bool is_chain = group->kind == GROUP_CHAIN;
    ChainAttrs chain = is_chain ? chain_encode(&group->chain) : (ChainAttrs){0};
    Op op = is_chain ? (Op){&chain_primitive, &chain, group->input_count, 1} : last->op;
    g_autofree Mapping **inputs = g_new0(Mapping *, op.input_count + 1);
    g_autofree Mapping **outputs = g_new0(Mapping *, op.output_count);
    RegionSplit g = {
        {group->name, group->origin, .overwrites = -1, .outputs = outputs, .output_count = op.output_count},
        m,
        is_chain ? NULL : last,
        op};
    for (int i = 0; i < op.input_count; i++) {
        Value *value = is_chain ? group->inputs[i].value : last->inputs[i];
        inputs[i] = is_chain ? chain_input(m, &group->inputs[i], last->outputs) : mapping_of(m, value);
        if (value == group->overwrites && (is_chain || (last->inplace.input == i && last->inplace.output == 0)))
            g.job.overwrites = i;
    }
    for (int i = 0; i < op.output_count; i++) {
        outputs[i] = mapping_new(&last->outputs[i].type, tensor_name(&last->outputs[i]), 0);
        mapper_define(m, &last->outputs[i], outputs[i]);
    }
    lower_split(&g, inputs);
}

Mapping *lower_loose_node(Mapper *m, const Node *node, Mapping **inputs, const char *name, const char *origin) {
    Mapping *output = mapper_keep(m, mapping_new(&node->outputs->type, inputs[0]->name, 0));
    RegionSplit g = {{name, origin, .overwrites = -1, .outputs = &output, .output_count = 1}, m, node, node->op};
    lower_split(&g, inputs);
    return output;
}
