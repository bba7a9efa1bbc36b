// The sequential part of a recurrent layer: all but the input's share of the gates, which is one matmul before it.
//
// The primitive is a name for a counted loop in each direction over one of the usual cells. The host has a codelet for
// the whole of it; tiles, gradients and the reference evaluation take the counted loops.
#pragma once

#include "ir/builder.h"

// A GRU's reset gate applies to the state before its matmul, or late, to the result and a bias.
typedef enum { CELL_TANH, CELL_RELU, CELL_GRU, CELL_LATE_RESET_GRU, CELL_LSTM } CellKind;

// Gates are in ONNX's order.
enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE, GRU_GATES };
enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE, LSTM_GATES };

static inline int cell_gates(CellKind cell) {
    return cell == CELL_LSTM ? LSTM_GATES : cell >= CELL_GRU ? GRU_GATES : 1;
}

typedef struct {
    CellKind cell;
    bool backwards;    // the first direction; a second always is
    double hard_slope; // if not 0, a GRU's or an LSTM's gates are clamp(hard_slope x + 1/2, 0, 1) and not sigmoids
    double clip;       // if positive, it bounds the size of each gate's and candidate's argument
    bool peepholes;    // an LSTM's gates also see its memory
} RecurrenceAttrs;

// For T steps, B examples, D directions, G gates and H units, in f32 or f64.
enum {
    RECURRENCE_SHARES,  // [T, B, D, G * H]: the input's share of each gate, with the biases
    RECURRENCE_WEIGHTS, // [D, H, G * H]
    RECURRENCE_HIDDEN,  // [D, B, H]
    RECURRENCE_MEMORY,  // [D, B, H], which only an LSTM changes
    RECURRENCE_BY_UNIT, // [D, H], the bias of a GRU with a late reset; or [D, 3 * H], peepholes; otherwise unread
    RECURRENCE_LENGTHS, // i64[B]. From that step on, an example keeps its state and gives zeros
    // An LSTM's weights may be u8 or i8, with these two, each [D, G * H]. Every step then quantises its hidden state.
    RECURRENCE_SCALES,
    RECURRENCE_ZERO_POINTS,
    RECURRENCE_OPERANDS,
};
// The results: each step's hidden state [T, D, B, H], and the last hidden state and memory.
enum { RECURRENCE_STEPS, RECURRENCE_LAST_HIDDEN, RECURRENCE_LAST_MEMORY, RECURRENCE_RESULTS };

extern const Primitive recurrence_primitive;
extern const Field recurrence_fields[];

// How a cell departs from the usual one.
typedef struct {
    bool couples_gates;
    // Applies function 0 (of the gates), 1 (of the candidate) or 2 (of an LSTM's memory). NULL for the usual ones.
    Value *(*activate)(void *data, int direction, int function, Value *x);
    void *data;
} CellVariation;

// The primitive if `variation` is NULL, and otherwise counted loops. The last two operands may be NULL.
void build_recurrence(Builder *b, const RecurrenceAttrs *attrs, const CellVariation *variation, Value *const *operands,
                      Value **results);
// The counted loops that the primitive stands for.
void expand_recurrence(Builder *b, const Op *op, Value *const *inputs, Value **outputs);
