// PopART's collectives, which combine a tensor over the replicas that --replicas gives.
#include "frontend/ops/graphcore/graphcore.h"

#include "ir/ops/collectives.h"

// As PopART numbers them.
typedef enum { JOIN_ADD, JOIN_MEAN, JOIN_MUL, JOIN_MIN, JOIN_MAX, JOIN_AND, JOIN_OR, JOIN_SQUARES, JOIN_LOCAL } Join;
enum { GROUP_ALL = 0, GROUP_NONE = 3 };

// How many replicas take part: all of them, or each alone.
static int group_size(OnnxCall *c) {
    IntList group = attr_ints(c, "__collectiveCommGroup");
    int replicas = onnx_replicas(c);
    onnx_require(c, group.count == 0 || group.count == 2, "__collectiveCommGroup must be a kind and a size");
    int64_t size = group.count == 0 || group.at[0] == GROUP_ALL ? replicas
                   : group.at[0] == GROUP_NONE                  ? 1
                                                                : group.at[1];
    onnx_require(c, size == 1 || size == replicas,
                 "it joins groups of %" G_GINT64_FORMAT " replicas, and --replicas is %d; "
                 "only one group of them all is supported",
                 size, replicas);
    return (int)size;
}

static Value *join_replicas(OnnxCall *c, Value *x, int replicas, bool scatters) {
    static const ScalarOp ops[] = {OP_ADD, OP_ADD, OP_MUL, OP_MIN, OP_MAX, OP_AND, OP_OR, OP_ADD};
    Builder *b = c->b;
    Join join = attr_int_within(c, "__collectiveOperator", JOIN_ADD, JOIN_ADD, JOIN_LOCAL);
    // Folding would give every replica the first one's part.
    onnx_require(c, !scatters || replicas == 1 || !x->is_constant, "its input is a constant");
    if (join == JOIN_LOCAL)
        return scatters ? build_own_part(b, x, replicas, 0) : x;
    x = join == JOIN_SQUARES ? build_mul(b, x, x) : x;
    x = scatters ? build_reduce_scatter(b, ops[join], x, replicas, 0) : build_all_reduce(b, ops[join], x, replicas);
    return join == JOIN_MEAN ? build_binary_number(b, OP_DIV, x, replicas) : x;
}

static void import_all_reduce(OnnxCall *c) {
    Value *flat = build_reshape(c->b, c->in[0], DIMS(count_of(c->in[0])));
    c->out[0] = build_reshape(c->b, join_replicas(c, flat, group_size(c), false), dims_of(c->in[0]));
}

// Each replica gets an equal run of the elements, and zeros fill the last.
static void import_reduce_scatter(OnnxCall *c) {
    int replicas = group_size(c);
    int64_t count = count_of(c->in[0]);
    Value *flat = build_reshape(c->b, c->in[0], DIMS(count));
    c->out[0] =
        join_replicas(c, build_pad(c->b, flat, DIMS(0), DIMS(round_up(count, replicas) - count), NULL), replicas, true);
}

ONNX_OPS({GRAPHCORE("ReplicatedAllReduce"), "X:a", import_all_reduce},
         {GRAPHCORE("ReplicatedReduceScatter"), "X:a", import_reduce_scatter})
