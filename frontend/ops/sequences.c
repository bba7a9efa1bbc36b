// Sequences and optionals. Their lengths and presence are known during import, so these ops only rearrange lists.
#include "frontend/op.h"
#include "frontend/ops/common.h"

#include <inttypes.h>

// Counts a negative position from the end. `last` is the highest that is allowed, and the default.
static int position_in(OnnxCall *c, int input, const OnnxValue *sequence, int last) {
    int64_t position = input_int(c, input, last);
    onnx_require(c, position >= -sequence->count && position <= last && last >= 0,
                 "the position %" PRId64 " is out of range for a sequence of %d tensors", position, sequence->count);
    return (int)(position < 0 ? position + sequence->count : position);
}

static void import_construct(OnnxCall *c) {
    OnnxValue *sequence = onnx_sequence(c->b, c->input_count);
    for (int i = 0; i < sequence->count; i++)
        sequence->items[i] = c->in[i];
    set_output_value(c, 0, sequence);
}

static void import_empty(OnnxCall *c) {
    set_output_value(c, 0, onnx_sequence(c->b, 0));
}

static void import_length(OnnxCall *c) {
    c->out[0] = build_scalar(c->b, DT_I64, input_sequence(c, 0)->count);
}

static void import_at(OnnxCall *c) {
    const OnnxValue *sequence = input_sequence(c, 0);
    c->out[0] = sequence_item(c->b, sequence, position_in(c, 1, sequence, sequence->count - 1));
}

static void import_insert(OnnxCall *c) {
    const OnnxValue *old = input_sequence(c, 0);
    DType dtype = dtype_of(old->count > 0 ? sequence_item(c->b, old, 0) : c->in[1]);
    onnx_require(c, dtype == dtype_of(c->in[1]), "the tensor is %s, and the sequence holds %s",
                 type_text(&c->in[1]->type).text, dtype_name(dtype));
    set_output_value(c, 0, sequence_inserted(c->b, old, position_in(c, 2, old, old->count), c->in[1]));
}

static void import_erase(OnnxCall *c) {
    const OnnxValue *old = input_sequence(c, 0);
    int position = position_in(c, 1, old, old->count - 1);
    OnnxValue *sequence = onnx_sequence(c->b, old->count - 1);
    for (int i = 0; i < sequence->count; i++)
        sequence->items[i] = sequence_item(c->b, old, i + (i >= position));
    set_output_value(c, 0, sequence);
}

// The value whose rows the items are, in order, as those are that a counted loop has appended; otherwise NULL.
static Value *source_of_rows(Value *const *items, int count) {
    Value *whole = NULL;
    for (int i = 0; i < count; i++) {
        const Value *row = made_by(items[i], &reshape_primitive) ? items[i]->node->inputs[0] : NULL;
        if (!row || !made_by(row, &slice_primitive) || rank_of(row) == 0)
            return NULL;
        const SliceAttrs *slice = row->node->op.attrs;
        Dims begin = dims_filled(rank_of(row), 0), dims = dims_of(row);
        begin.at[0] = i;
        dims.at[0] *= count;
        whole = whole ? whole : row->node->inputs[0];
        if (row->node->inputs[0] != whole || dim_of(row, 0) != 1 || !dims_equal(slice->begin, begin) ||
            !dims_equal(dims, dims_of(whole)) || !dims_equal(dims_remove(dims, 0), dims_of(items[i])))
            return NULL;
    }
    return whole;
}

static void import_concat(OnnxCall *c) {
    Builder *b = c->b;
    const OnnxValue *sequence = input_sequence(c, 0);
    onnx_require(c, sequence->count > 0, "the sequence is empty");
    attr_require(c, "axis");
    bool stacks = attr_int_within(c, "new_axis", 0, 0, 1);
    Value **items = build_alloc(b, sequence->count, sizeof(Value *));
    for (int i = 0; i < sequence->count; i++)
        items[i] = sequence_item(b, sequence, i);
    int axis = attr_axis(c, "axis", 0, rank_of(items[0]) + stacks);
    Value *whole = source_of_rows(items, sequence->count);
    if (!whole) {
        c->out[0] = (stacks ? stacked(b, items, sequence->count, axis) : build_concat(b, items, sequence->count, axis));
        return;
    }
    Dims joined_dims = dims_of(items[0]);
    if (!stacks)
        joined_dims.at[axis] *= sequence->count;
    whole = build_move_axis(b, whole, 0, axis);
    c->out[0] = stacks ? whole : build_reshape(b, whole, joined_dims);
}

// `split` is a list of lengths, or one length for every part but perhaps the last.
static void import_split(OnnxCall *c) {
    Value *x = c->in[0];
    int axis = attr_axis(c, "axis", 0, rank_of(x));
    bool listed = c->in[1] && rank_of(c->in[1]) == 1, squeezes = !c->in[1] && !attr_int(c, "keepdims", 1);
    IntList lengths = input_ints(c, 1);
    int64_t size = dim_of(x, axis), each = listed ? 1 : input_int(c, 1, 1), begin = 0;
    onnx_require(c, each > 0, "split is %" PRId64 ", expected a positive length", each);
    OnnxValue *sequence = onnx_sequence(c->b, listed ? lengths.count : ceil_div(size, each));
    for (int i = 0; i < sequence->count; i++) {
        int64_t length = listed ? lengths.at[i] : MIN(each, size - begin);
        onnx_require(c, length >= 0 && length <= size - begin,
                     "split has the length %" PRId64 " where %" PRId64 " elements are left", length, size - begin);
        Value *part = build_slice_axis(c->b, x, axis, begin, begin + length);
        sequence->items[i] = squeezes ? build_squeeze(c->b, part, axis) : part;
        begin += length;
    }
    onnx_require(c, begin == size, "split adds up to %" PRId64 ", and the axis has %" PRId64 " elements", begin, size);
    set_output_value(c, 0, sequence);
}

static void import_optional(OnnxCall *c) {
    set_output_value(c, 0, input_onnx_value(c, 0) ? input_onnx_value(c, 0) : onnx_nothing());
}

static void import_has_element(OnnxCall *c) {
    c->out[0] =
        build_scalar(c->b, DT_BOOL, input_onnx_value(c, 0) && input_onnx_value(c, 0)->kind != RUN_VALUE_NOTHING);
}

static void import_get_element(OnnxCall *c) {
    onnx_require(c, input_onnx_value(c, 0)->kind != RUN_VALUE_NOTHING, "the optional is empty");
    set_output_value(c, 0, input_onnx_value(c, 0));
}

ONNX_OPS({"SequenceConstruct", 11, ONNX_LATEST, "inputs:A*", import_construct},
         {"SequenceEmpty", 11, ONNX_LATEST, "", import_empty},
         {"SequenceLength", 11, ONNX_LATEST, "input_sequence:x", import_length, 0, ONNX_NO_GRADIENT},
         {"SequenceAt", 11, ONNX_LATEST, "input_sequence:x position:i!", import_at},
         {"SequenceInsert", 11, ONNX_LATEST, "input_sequence:x tensor:a position:i!?", import_insert},
         {"SequenceErase", 11, ONNX_LATEST, "input_sequence:x position:i!?", import_erase},
         {"ConcatFromSequence", 11, ONNX_LATEST, "input_sequence:x", import_concat},
         {"SplitToSequence", 11, ONNX_LATEST, "input:a1+ split:i1-!?", import_split},
         {"Optional", 15, ONNX_LATEST, "input:x?", import_optional},
         {"OptionalHasElement", 15, ONNX_LATEST, "input:x?", import_has_element, 0, ONNX_NO_GRADIENT},
         {"OptionalGetElement", 15, ONNX_LATEST, "input:x", import_get_element})
