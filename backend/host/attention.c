// Finds softmax(scale q k' + mask) v among the primitives, and lowers it as one step.
#include "backend/fused/contractions.h"

#include "backend/host/lowering.h"
#include "ir/graph.h"
#include "ir/ops.h"

enum { MAX_MEMBERS = 16 };

struct AttentionMatch {
    Node *members[MAX_MEMBERS]; // last first
    int count;
    Value *q, *transposed_k, *v, *mask;
    AttentionAttrs attrs;
};

// Takes the node that makes `value` into the attention, if it is a `primitive` that nobody else reads.
static bool take(AttentionMatch *a, const Value *value, const Primitive *primitive) {
    if (!made_by(value, primitive) || value->readers != 1 || a->count == MAX_MEMBERS)
        return false;
    a->members[a->count++] = value->node;
    return true;
}

// Looks through a reshape that only regroups the batch, as between [B, H, S, T] and [B * H, S, T].
static Value *take_regrouping(AttentionMatch *a, Value *value) {
    if (!made_by(value, &reshape_primitive))
        return value;
    Value *source = value->node->inputs[0];
    bool same_matrices = MIN(rank_of(source), rank_of(value)) >= 2 && MAX(rank_of(source), rank_of(value)) <= 4 &&
                         dim_of(source, -1) == dim_of(value, -1) && dim_of(source, -2) == dim_of(value, -2);
    return same_matrices && take(a, value, &reshape_primitive) ? source : value;
}

// What `value` is a constant multiple of, or the value itself.
static Value *take_scale(AttentionMatch *a, Value *value) {
    bool divides = is_map(value, OP_DIV);
    if (!divides && !is_map(value, OP_MUL))
        return value;
    Value **in = value->node->inputs;
    double number;
    int side = constant_scalar(in[1], &number) ? 0 : !divides && constant_scalar(in[0], &number) ? 1 : -1;
    if (side < 0 || !(number > 1e-6 && number < 1e6) || !take(a, value, &map_primitive))
        return value;
    a->attrs.scale *= divides ? 1 / number : number;
    return in[side];
}

static bool take_scores(AttentionMatch *a, Value *scores) {
    scores = take_regrouping(a, take_scale(a, take_regrouping(a, scores)));
    if (!take(a, scores, &matmul_primitive))
        return false;
    a->q = take_scale(a, scores->node->inputs[0]);
    a->transposed_k = take_scale(a, scores->node->inputs[1]);
    return true;
}

static bool take_masked_scores(AttentionMatch *a, Value *scores) {
    if (!is_map(scores, OP_ADD))
        return take_scores(a, scores);
    if (!take(a, scores, &map_primitive))
        return false;
    for (int side = 0; side < 2; side++) {
        AttentionMatch tried = *a;
        tried.mask = scores->node->inputs[1 - side];
        if (take_scores(&tried, scores->node->inputs[side])) {
            *a = tried;
            return true;
        }
    }
    return false;
}

// select(is_nan(p), 0, p), where those are p's only readers, gives p.
static Value *take_nan_guard(AttentionMatch *a, Value *value) {
    if (!is_map(value, OP_SELECT) || value->readers != 1)
        return NULL;
    Value **in = value->node->inputs;
    double number;
    if (!is_map(in[0], OP_IS_NAN) || in[0]->node->inputs[0] != in[2] || in[2]->readers != 2 ||
        !constant_scalar(in[1], &number) || number != 0)
        return NULL;
    a->attrs.nan_to_zero = take(a, value, &map_primitive) && take(a, in[0], &map_primitive);
    return a->attrs.nan_to_zero ? in[2] : NULL;
}

static bool match(AttentionMatch *a, Node *last) {
    if (last->op.primitive != &matmul_primitive || dtype_of(last->outputs) != DT_F32 || rank_of(last->outputs) > 4)
        return false;
    *a = (AttentionMatch){{last}, 1, .v = last->inputs[1], .attrs.scale = 1};
    Value *read = take_regrouping(a, last->inputs[0]), *guarded = take_nan_guard(a, read),
          *weights = guarded ? guarded : read;
    if (!made_by(weights, &softmax_primitive) || (!guarded && weights->readers != 1) || count_of(weights) == 0)
        return false;
    const SoftmaxAttrs *softmax = weights->node->op.attrs;
    a->members[a->count++] = weights->node;
    return !softmax->log && softmax->axis == rank_of(weights) - 1 &&
           take_masked_scores(a, take_regrouping(a, weights->node->inputs[0])) && !a->transposed_k->is_constant &&
           !a->v->is_constant; // weights are better packed once, by gemm
}

AttentionMatch **find_attentions(Graph *graph) {
    graph_count_readers(graph);
    AttentionMatch **found = graph_alloc(graph, graph->nodes->len * sizeof(AttentionMatch *));
    FOR_EACH_NODE (node, graph) {
        AttentionMatch a;
        bool matches = match(&a, node);
        for (int i = 0; matches && i < a.count; i++)
            matches = !found[a.members[i]->position];
        if (!matches)
            continue;
        AttentionMatch *kept = graph_alloc(graph, sizeof a);
        *kept = a;
        for (int i = 0; i < a.count; i++)
            found[a.members[i]->position] = kept;
    }
    return found;
}

const Node *attention_last_node(const AttentionMatch *attention) {
    return attention->members[0];
}

// The shape of `value` with the batch that `batched` has, in two axes.
static Dims with_heads(const Value *value, const Value *batched) {
    return DIMS(dim_of(batched, -4), dim_of(batched, -3), dim_of(value, -2), dim_of(value, -1));
}

void lower_attention(Lowering *l, const AttentionMatch *a) {
    Node *members[MAX_MEMBERS];
    double flops = 0;
    for (int i = 0; i < a->count; i++) {
        members[a->count - 1 - i] = a->members[i];
        flops += node_flops(a->members[i]);
    }
    describe_nodes(l->graph, members, a->count, &l->name, &l->origin);
    l->name = "Attention";
    const Value *y = a->members[0]->outputs, *batched = a->mask ? a->mask : y; // a mask's repeats may not regroup
    Value *inputs[] = {a->q, a->transposed_k, a->v, a->mask};
    Operand operands[5];
    int count = a->mask ? 4 : 3;
    for (int i = 0; i < count; i++) {
        operands[i] = reshaped_operand(l, operand_for(l, inputs[i]), with_heads(inputs[i], batched));
        if (i == 1)
            operands[i].view = view_transposed(&operands[i].view, DIMS(0, 1, 3, 2));
        else
            operands[i] = contiguous_along(l, operands[i], -1);
    }
    Operand result = operands[count] = place_value(l, y, order_with_innermost(y->order, rank_of(y), -1));
    if (!view_reshape(&operands[count].view, with_heads(y, batched))) {
        result = operands[count] = new_operand(l, &y->type, NO_DIMS);
        view_reshape(&operands[count].view, with_heads(y, batched));
    }
    begin_step(l, flops);
    add_vertex(l, &attention_primitive, &a->attrs, count, operands);
    set_operand(l, l->operands, y, result);
}
