// A function of one byte has 256 values, however many maps it is written in. They are worked out here by the maps' own
// reference arithmetic, so the table gives the very same bytes.
#include "passes/integer/integer.h"

enum { MAX_MAPS = 48 };

typedef struct {
    Value *source;
    const Value *maps[MAX_MAPS]; // operands first
    int count, entered;
} Function;

static int index_in(const Function *f, const Value *value) {
    int i = f->count - 1;
    while (i >= 0 && f->maps[i] != value)
        i--;
    return i;
}

static const Tensor *table_of(const Value *value) {
    return made_by(value, &lookup_primitive) ? value->node->inputs[1]->node->tensor : NULL;
}

// Recurses at most MAX_MAPS deep.
static bool collect(Function *f, Value *value) {
    double number;
    if (value->is_constant) // a double may not hold a 64-bit integer
        return dtype_size(dtype_of(value)) <= 4 && uniform_number(value, &number);
    if (f->entered > 0 && holds_bytes(value)) {
        Value *source = table_of(value) ? value->node->inputs[0] : value;
        f->source = f->source ? f->source : source;
        return f->source == source;
    }
    if (index_in(f, value) >= 0)
        return true;
    if (!made_by(value, &map_primitive) || is_map(value, OP_BITCAST) || ++f->entered > MAX_MAPS)
        return false;
    for (int i = 0; i < value->node->op.input_count; i++)
        if (!collect(f, value->node->inputs[i]))
            return false;
    f->maps[f->count++] = value;
    return true;
}

typedef Scalar Column[TABLE_SIZE];

// False if the map fails for some byte, as a division of integers may.
static bool fill_column(const Function *f, int index, Column *columns) {
    const Node *node = f->maps[index]->node;
    int arity = node->op.input_count, from[MAX_ARITY];
    Scalar operands[MAX_ARITY];
    for (int k = 0; k < arity; k++) {
        double number;
        from[k] = index_in(f, node->inputs[k]);
        if (uniform_number(node->inputs[k], &number))
            operands[k] = scalar_convert(DT_F64, dtype_of(node->inputs[k]), (Scalar){.f = number});
    }
    DType result = dtype_of(node->outputs);
    for (int i = 0; i < TABLE_SIZE; i++) {
        for (int k = 0; k < arity; k++)
            if (from[k] >= 0)
                operands[k] = columns[from[k]][i];
            else if (node->inputs[k] == f->source)
                operands[k] = scalar_load(dtype_of(f->source), &(uint8_t){i});
            else if (!node->inputs[k]->is_constant)
                operands[k].i = tensor_int(table_of(node->inputs[k]), i);
        if (!scalar_op_apply(((const MapAttrs *)node->op.attrs)->op, dtype_of(node->inputs[arity - 1]), result,
                             operands, &columns[index][i], NULL))
            return false;
        columns[index][i] = scalar_round(result, columns[index][i]);
    }
    return true;
}

static bool fill_table(const Function *f, uint8_t *table) {
    g_autofree Column *columns = g_new(Column, f->count);
    for (int i = 0; i < f->count; i++)
        if (!fill_column(f, i, columns))
            return false;
    for (int i = 0; i < TABLE_SIZE; i++)
        table[i] = (uint8_t)columns[f->count - 1][i].i;
    return true;
}

Value *tabulated(Builder *b, Value *value) {
    Function f = {0};
    uint8_t table[TABLE_SIZE];
    if (!holds_bytes(value) || !collect(&f, value) || !f.source || !fill_table(&f, table))
        return NULL;
    return build_lookup(b, f.source, table, dtype_of(value));
}
