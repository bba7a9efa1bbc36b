// What the ops for sequences, optionals and control flow need beyond frontend/op.h.
#pragma once

#include "frontend/datum.h"
#include "frontend/op.h"

// Any ONNX value during import. A sequence is a list of values whose length is fixed for the stage, and an optional
// is either empty or simply what it holds, so the IR needs neither. An operand never changes.
typedef struct {
    DatumKind kind;
    int count;     // 1 for a tensor
    Value **items; // last as long as the graph
} Operand;

const Operand *tensor_operand(Builder *b, Value *value);
Operand *sequence_operand(Builder *b, int64_t count); // for the caller to fill
const Operand *empty_operand(void);

const Operand *input_operand(const OnnxCall *c, int input); // NULL if it is omitted
const Operand *input_sequence(OnnxCall *c, int input);
void set_output(OnnxCall *c, int output, const Operand *operand);

// A graph attribute that an op runs, perhaps many times. Within a stage each run inlines it. Where that cannot be
// done, the op is imported again between stages, over constants, and each run is then handed to the session. An op is
// written once, for both.
typedef struct Body Body;

Body *body_open(OnnxCall *c, const char *attribute, int input_count);
int body_output_count(const Body *body);
// Gives up on inlining, at once, if so many runs would make the stage too large.
void body_expect_runs(Body *body, int64_t runs);
// A number that decides how often to run. Unlike input_int, it does not specialise the stage on an input.
int64_t body_control(Body *body, Value *value);

void body_set(Body *body, int input, const Operand *operand);
Dims body_number_dims(Body *body, int input); // a scalar's, unless the body declares a list of one
void body_set_number(Body *body, int input, DType dtype, int64_t number);
void body_set_row(Body *body, int input, Value *x, int axis, int64_t index); // the slice at `index`, less that axis
void body_run(Body *body);
void body_carry(Body *body, int output, int input); // from the last run to the next
const Operand *body_get(Body *body, int output);
Value *body_get_tensor(Body *body, int output);
bool body_get_truth(Body *body, int output);
// Keeps an output of the last run. body_stack takes all that have been kept, joined along a new first axis.
// If there was no run, the rows have the type that one would have given for the inputs that are set.
void body_keep(Body *body, int output);
Value *body_stack(Body *body, int output);
// Whether the body reads a value that a node of this op makes, outside it.
bool body_captures_from(const Body *body, const OnnxOp *op);
