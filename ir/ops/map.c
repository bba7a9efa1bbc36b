// The map primitive: one scalar op, applied to each element. Its gradients are in map_gradient.c.
#include "ir/ops/map.h"
#include "ir/ops/common.h"
#include "ir/ops/views.h"
#include "ir/ops/walk.h"

static bool map_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const MapAttrs *map = op->attrs;
    if ((unsigned)map->op >= SCALAR_OP_COUNT)
        return fail(error, "there is no scalar op %d", map->op);
    if (op->input_count != scalar_op_arity(map->op))
        return fail(error, "%s takes %d operands, not %d", scalar_op_name(map->op), scalar_op_arity(map->op),
                    op->input_count);
    DType dtypes[MAX_ARITY] = {0};
    for (int i = 0; i < op->input_count; i++) {
        if (!type_same_shape(&inputs[i], &inputs[0]))
            return fail(error, "operands %s and %s differ in shape", type_text(&inputs[0]).text,
                        type_text(&inputs[i]).text);
        dtypes[i] = inputs[i].dtype;
    }
    outputs[0] = inputs[0];
    return scalar_op_infer(map->op, dtypes, map->to, &outputs[0].dtype, error);
}

// One row of a map: y[i] = op(x[0][i], x[1][i], ...).
typedef struct {
    ScalarOp op;
    int arity;
    int64_t count;
    Row y, x[MAX_ARITY];
} MapRow;

// Float32 arithmetic rounds exactly as arithmetic in double followed by a store does.
static bool map_f32_arithmetic(const MapRow *row) {
    if (row->arity != 2 || row->y.dtype != DT_F32)
        return false;
    Row y = row->y, left = row->x[0], right = row->x[1];
    int64_t count = row->count;
#define APPLY(operator)                 \
    for (int64_t i = 0; i < count; i++) \
    store_f32(y.data + i * y.step, load_f32(left.data + i * left.step) operator load_f32(right.data + i * right.step))
    switch (row->op) {
    case OP_ADD: APPLY(+); return true;
    case OP_SUB: APPLY(-); return true;
    case OP_MUL: APPLY(*); return true;
    case OP_DIV: APPLY(/); return true;
    default: return false;
    }
#undef APPLY
}

// Ops that only move elements do so as bytes, which serves every type and keeps a NaN's payload.
static bool map_moves(const MapRow *row) {
    bool same_bytes = row->op == OP_BITCAST && dtype_bits(row->y.dtype) >= 8 && row->y.dtype != DT_BOOL;
    if (row->op != OP_COPY && row->op != OP_SELECT && !same_bytes)
        return false;
    size_t size = dtype_size(row->y.dtype);
    for (int64_t i = 0; i < row->count; i++) {
        int chosen = 0;
        if (row->op == OP_SELECT)
            chosen = *row_from(row->x[0], i).data ? 1 : 2;
        memmove(row_from(row->y, i).data, row_from(row->x[chosen], i).data, size);
    }
    return true;
}

static bool map_scalars(const MapRow *row, GError **error) {
    Scalar values[MAX_ARITY][CHUNK], results[CHUNK], operands[MAX_ARITY] = {0};
    for (int64_t first = 0; first < row->count; first += CHUNK) {
        int64_t count = MIN(row->count - first, CHUNK);
        for (int k = 0; k < row->arity; k++)
            row_load(row_from(row->x[k], first), count, values[k]);
        for (int64_t i = 0; i < count; i++) {
            for (int k = 0; k < row->arity; k++)
                operands[k] = values[k][i];
            if (!scalar_op_apply(row->op, row->x[row->arity - 1].dtype, row->y.dtype, operands, &results[i], error))
                return false;
        }
        row_store(row_from(row->y, first), count, results);
    }
    return true;
}

// --precision fp16 casts every weight. Within f16's normal range that only changes the exponent's bias, and rounds off
// the mantissa's last bits, ties to even.
static bool map_f32_to_f16(const MapRow *row) {
    enum { DROPPED = 13, BIAS_CHANGE = (127 - 15) << 23, LOWEST = 0x38800000, HIGHEST = 0x477FE000 };
    if ((row->op != OP_CAST && row->op != OP_CAST_SATURATE) || row->x[0].dtype != DT_F32 || row->y.dtype != DT_F16)
        return false;
    for (int64_t i = 0; i < row->count; i++) {
        Row x = row_from(row->x[0], i), y = row_from(row->y, i);
        uint32_t bits;
        memcpy(&bits, x.data, sizeof bits);
        uint32_t magnitude = bits & INT32_MAX, half_step = (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1);
        uint16_t half = (bits >> 16 & 0x8000) | (magnitude - BIAS_CHANGE + half_step) >> DROPPED;
        if (magnitude >= LOWEST && magnitude <= HIGHEST)
            memcpy(y.data, &half, sizeof half);
        else if (magnitude == 0)
            memcpy(y.data, &(uint16_t){bits >> 16}, sizeof half);
        else
            map_scalars(&(MapRow){row->op, 1, 1, y, {x}}, NULL);
    }
    return true;
}

static bool map_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error) {
    const MapAttrs *map = op->attrs;
    View views[1 + MAX_ARITY] = {outputs[0]};
    Dims steps[1 + MAX_ARITY];
    memcpy(&views[1], inputs, op->input_count * sizeof(View));
    views_simplify(views, 1 + op->input_count);
    for (int k = 0; k <= op->input_count; k++)
        steps[k] = view_steps(&views[k]);

    int last = views[0].type.rank - 1;
    MapRow row = {map->op, op->input_count, views[0].type.dims[last]};
    FOR_EACH_INDEX (index, views[0].type.dims, last) {
        for (int k = 0; k <= op->input_count; k++)
            *(k == 0 ? &row.y : &row.x[k - 1]) =
                (Row){views[k].type.dtype, views[k].data + steps_offset(&steps[k], index, last), steps[k].at[last]};
        if (!map_f32_arithmetic(&row) && !map_f32_to_f16(&row) && !map_moves(&row) && !map_scalars(&row, error))
            return false;
    }
    return true;
}

// hard_swish gives HardSwishInplace, and add with the side "Lhs" gives AddLhsInplace.
static const char *spell_variant(ScalarOp op, const char *side) {
    g_autoptr(GString) name = g_string_new(NULL);
    const char *spelling = scalar_op_name(op);
    for (const char *c = spelling; *c; c++)
        if (*c != '_')
            g_string_append_c(name, c == spelling || c[-1] == '_' ? g_ascii_toupper(*c) : *c);
    g_string_append_printf(name, "%sInplace", side);
    return g_intern_string(name->str);
}

// The pass asks often, so each name is spelled once.
static const char *variant_name(ScalarOp op, int side, int sides) {
    static const char *_Atomic names[SCALAR_OP_COUNT][2];
    if (!names[op][side])
        names[op][side] = spell_variant(op, sides == 1 ? "" : side == 0 ? "Lhs" : "Rhs");
    return names[op][side];
}

static int map_inplace(const Node *node, InplaceVariant *variants) {
    ScalarOp op = ((const MapAttrs *)node->op.attrs)->op;
    int first = op == OP_SELECT ? 1 : 0;
    int sides = node->op.input_count == 1 || op == OP_CLAMP ? 1 : 2;
    int count = 0;
    for (int side = 0; side < sides; side++)
        if (dtype_of(node->inputs[first + side]) == dtype_of(&node->outputs[0]))
            variants[count++] =
                (InplaceVariant){variant_name(op, side, sides), first + side, 0, INPLACE_PRIORITY - side};
    return count;
}

static OpWork map_work(const Op *op, G_GNUC_UNUSED const View *inputs, G_GNUC_UNUSED const View *outputs) {
    return (OpWork){.operations = 1, .dearest = ((const MapAttrs *)op->attrs)->op};
}

const Primitive map_primitive = {
    .name = "map",
    .attrs_size = sizeof(MapAttrs),
    .fields = (const Field[]){ENUM_FIELD(MapAttrs, op, scalar_op_name), ENUM_FIELD(MapAttrs, to, dtype_enum_name), {0}},
    .min_inputs = 1,
    .max_inputs = MAX_ARITY,
    .infer = map_infer,
    .evaluate = map_evaluate,
    .gradient = map_gradient,
    .reads = same_region,
    .affects = same_region,
    .inplace = map_inplace,
    .work = map_work,
};

bool is_map(const Value *value, ScalarOp op) {
    return made_by(value, &map_primitive) && ((const MapAttrs *)value->node->op.attrs)->op == op;
}

// Axes along which every operand repeats are computed once, and broadcast afterwards.
static Value *build_broadcasting(Builder *b, MapAttrs map, Value *const *operands, int count) {
    Dims dims = NO_DIMS, distinct = NO_DIMS;
    for (int i = 0; i < count; i++)
        dims = broadcast_dims(b, dims, dims_of(operands[i]));
    Value *sources[MAX_ARITY];
    for (int i = 0; i < count; i++) {
        bool repeats = made_by(operands[i], &broadcast_primitive) && dims_product(dims) > 0;
        sources[i] = repeats ? operands[i]->node->inputs[0] : operands[i];
        distinct = broadcast_dims(b, distinct, dims_of(sources[i]));
    }
    for (int i = 0; i < count; i++)
        sources[i] = build_broadcast(b, sources[i], distinct);
    return build_broadcast(b, build_one(b, &map_primitive, &map, count, sources), dims);
}

Value *build_map(Builder *b, ScalarOp op, Value *const *operands) {
    return build_broadcasting(b, (MapAttrs){op}, operands, scalar_op_arity(op));
}

Value *build_unary(Builder *b, ScalarOp op, Value *x) {
    return build_broadcasting(b, (MapAttrs){op}, &x, 1);
}

Value *build_binary(Builder *b, ScalarOp op, Value *x, Value *y) {
    return build_broadcasting(b, (MapAttrs){op}, (Value *[]){x, y}, 2);
}

Value *build_binary_number(Builder *b, ScalarOp op, Value *x, double number) {
    return build_binary(b, op, x, build_number(b, x, number));
}

Value *build_add(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_ADD, x, y);
}

Value *build_sub(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_SUB, x, y);
}

Value *build_mul(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_MUL, x, y);
}

Value *build_div(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_DIV, x, y);
}

Value *build_select(Builder *b, Value *condition, Value *if_true, Value *if_false) {
    return build_broadcasting(b, (MapAttrs){OP_SELECT}, (Value *[]){condition, if_true, if_false}, 3);
}

Value *build_clamp(Builder *b, Value *x, Value *low, Value *high) {
    return build_broadcasting(b, (MapAttrs){OP_CLAMP}, (Value *[]){x, low, high}, 3);
}

Value *build_cast(Builder *b, Value *x, DType to) {
    return build_convert(b, OP_CAST, x, to);
}

Value *build_convert(Builder *b, ScalarOp cast, Value *x, DType to) {
    // Saturation changes an infinity even where the type stays the same.
    bool changes = dtype_of(x) != to || (cast == OP_CAST_SATURATE && dtype_is_float(to));
    return changes ? build_broadcasting(b, (MapAttrs){cast, to}, &x, 1) : x;
}

Value *build_number(Builder *b, const Value *like, double number) {
    return build_scalar(b, dtype_of(like), number);
}

Value *build_widened(Builder *b, Value *x) {
    return x && dtype_is_float(dtype_of(x)) && dtype_size(dtype_of(x)) < 4 ? build_cast(b, x, DT_F32) : x;
}

Value *build_zeros(Builder *b, DType dtype, Dims dims) {
    return build_broadcast(b, build_constant(b, build_tensor(b, dtype, NO_DIMS)), dims);
}

Value *build_indicator(Builder *b, Value *condition, const Value *like) {
    return build_select(b, condition, build_number(b, like, 1), build_number(b, like, 0));
}
