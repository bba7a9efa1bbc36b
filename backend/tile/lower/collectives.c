// A collective is one exchange, whose copies are routed from replica to replica. A sum over ranks goes by the host.
#include "backend/tile/lower/ends.h"

#include "ir/ops/collectives.h"

bool is_collective(const Node *node) {
    return node_collective(node) || node->op.primitive == &rank_sum_primitive;
}

void add_rank_ports(Mapper *m) {
    const Survey *s = m->ends->plan->survey;
    for (int i = 0; i < (int)m->ends->plan->sections->len; i++)
        FOR_EACH_NODE (node, plan_section(m->ends->plan, i)->graph) {
            if (node->op.primitive != &rank_sum_primitive)
                continue;
            g_autofree char *name = g_strdup_printf("$ranks%u", g_hash_table_size(m->ends->rank_ports));
            Port port = {name, type_make(dtype_of(node->outputs), DIMS(s->replicas, count_of(node->outputs))), -1};
            g_hash_table_insert(m->ends->rank_ports, node, GINT_TO_POINTER(assembler_add_output(m->assembler, &port)));
        }
}

static void sum_over_ranks(Mapper *m, Node *node, Mapping *x, Mapping *y) {
    BufferId port = GPOINTER_TO_INT(g_hash_table_lookup(m->ends->rank_ports, node));
    copy_with_port(m, x, port, type_bytes(&x->type), NO_DIMS, false);
    assembler_leave(m->assembler, JUMP_TO_HOST, NULL, port - assembler_output(m->assembler, 0));
    assembler_step(m->assembler, STEP_EXCHANGE, node->op.primitive->name, node->origin, 0);
    copy_with_port(m, y, port, type_bytes(&x->type), NO_DIMS, true);
}

static void gather_parts(Mapper *m, const CollectiveAttrs *attrs, Mapping *x, const Mapping *y) {
    for (int sender = 0; sender < attrs->replicas; sender++) {
        g_autoptr(Mapping) part = mapping_part(y, (int)attrs->axis, sender, attrs->replicas);
        assembler_route(m->assembler, (Route){sender, EACH_REPLICA});
        copy_mapping(m, x, part);
    }
}

// With `from_all`, y has a first axis, for the senders.
static void take_own_parts(Mapper *m, const CollectiveAttrs *attrs, const Mapping *x, const Mapping *y, bool from_all) {
    Dims inner_axes = dims_range(dims_iota(y->type.rank), from_all, y->type.rank);
    for (int receiver = 0; receiver < attrs->replicas; receiver++) {
        g_autoptr(Mapping) part = mapping_part(x, (int)attrs->axis, receiver, attrs->replicas);
        for (int sender = 0; sender < (from_all ? attrs->replicas : 1); sender++) {
            g_autoptr(Mapping) row = from_all ? mapping_part(y, 0, sender, attrs->replicas) : mapping_copy(y);
            g_autoptr(Mapping) target = mapping_select_axes(row, inner_axes);
            assembler_route(m->assembler, (Route){from_all ? sender : receiver, receiver});
            copy_mapping(m, part, target);
        }
    }
}

void lower_collective(Mapper *m, Node *node) {
    const Primitive *primitive = node->op.primitive;
    const Type *type = &node->outputs->type;
    Mapping *x = on_chip(m, node->inputs[0]);
    Layout layout = {tensor_name(node->outputs), BUFFER_ACTIVATION, m->chip, last_axis(type),
                     .whole_first_axis = primitive == &all_to_all_primitive};
    Mapping *y = lay_out(m, type, &layout);
    mapper_define(m, node->outputs, y);
    if (m->results) {
        if (!m->error)
            fail(&m->error, "node %s: replicas cannot meet inside a branch or a loop", node->origin);
        return;
    }
    assembler_step(m->assembler, STEP_EXCHANGE, primitive->name, node->origin, 0);
    if (primitive == &rank_sum_primitive)
        sum_over_ranks(m, node, x, y);
    else if (primitive == &all_gather_primitive)
        gather_parts(m, node->op.attrs, x, y);
    else
        take_own_parts(m, node->op.attrs, x, y, primitive == &all_to_all_primitive);
    assembler_route(m->assembler, WITHIN_EACH);
}
