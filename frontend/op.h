// What an ONNX op is written against. An op is a short function that calls the builder, and one row in its file's
// table. Any failure jumps out of the function (see ir/builder.h), and the importer adds the node's name to it.
#pragma once

#include "frontend/files/run_value.h"
#include "ir/ops.h"

typedef struct OnnxOp OnnxOp;

// One node that is being imported.
typedef struct {
    Builder *b;
    const OnnxOp *op;
    int opset; // the version of the op's domain that the model imports
    int input_count;
    int output_count;
    // Tensor operands, NULL where one is omitted. Both arrays have at least ONNX_OPERAND_SLOTS entries, so an
    // optional operand needs no look at the counts. An op may set outputs that the node does not ask for.
    Value **in;
    Value **out;
    struct OnnxNodeState *state; // the importer's own
} OnnxCall;

enum { ONNX_OPERAND_SLOTS = 16, ONNX_LATEST = 0 };

typedef enum {
    // The op computes its outputs from its inputs' contents, in plain C, and returns constants. The session runs it
    // between stages. It is for strings and for sizes that depend on data.
    ONNX_INTERPRETED = 1,
    ONNX_NO_GRADIENT = 2, // its results are not floating, or are built from something with no gradient
    ONNX_RANDOM = 4,      // it may call onnx_random_key, so equal inputs do not give equal results
} OnnxOpFlags;

struct OnnxOp {
    const char *name; // "Conv", or with its domain, "com.microsoft::Attention"
    int first_opset;
    int last_opset; // or ONNX_LATEST
    // The inputs, which the importer checks before the call: a word each, separated by spaces, in the form
    //   name:kind[rank][!, = or ~][? or *]
    // kind  f floating, n floating or integer, i integer, b bool, s string, a any tensor, x any value (sequences
    //       and optionals too). Inputs that share an upper-case kind must share their element type.
    // rank  `2` exactly, `3+` at least, `1-` at most
    // !     the op needs the contents, not just the type
    // =     a setting, such as a limit, a scale, a table or a statistic, which training leaves alone
    // ~     a layer's parameter, which is trained even if it is a lone number
    // ?     optional; * any number, one at least
    // For example, Conv has "X:F3+ W:F3+~ bias:F1~?" and Reshape has "data:a shape:i1!".
    const char *inputs;
    void (*import)(OnnxCall *c);
    int variant; // lets one function serve several rows, such as the ScalarOp of an elementwise op
    OnnxOpFlags flags;
};

// Each file under ops/ ends with its table: ONNX_OPS({"Relu", 1, ONNX_LATEST, "X:n", import_unary, OP_RELU}, ...)
#define ONNX_OPS(...)                                             \
    __attribute__((constructor)) static void register_ops(void) { \
        static const OnnxOp rows[] = {__VA_ARGS__};               \
        onnx_register_ops(rows, G_N_ELEMENTS(rows));              \
    }
// The rows must last as long as the process. Where two cover one version of an op, the later one wins.
void onnx_register_ops(const OnnxOp *rows, size_t count);
// The row for one version of an op, named as in the table; NULL if there is none.
const OnnxOp *onnx_find_op(const char *name, int opset);
// Every row (const OnnxOp *), by name and then by version.
GPtrArray *onnx_list_ops(void);

// What a row says of an input: nothing, `~`, `=` or `!`. They are in rising order of how firmly it is a constant.
typedef enum { USE_ANY, USE_LAYER, USE_SETTING, USE_CONTENTS } InputUse;
InputUse onnx_input_use(const OnnxOp *op, int input);

#define onnx_require(c, condition, ...) build_require((c)->b, condition, __VA_ARGS__)

// A list that lasts as long as the graph.
typedef struct {
    int64_t count;
    const int64_t *at;
} IntList;
typedef struct {
    int64_t count;
    const double *at;
} FloatList;
typedef struct {
    int64_t count;
    const char *const *at;
} TextList;

// Attributes. One of the wrong kind is a failure; a list that is absent is empty.
bool attr_given(const OnnxCall *c, const char *name);
void attr_require(OnnxCall *c, const char *name);
int64_t attr_int(OnnxCall *c, const char *name, int64_t fallback);
int64_t attr_int_within(OnnxCall *c, const char *name, int64_t fallback, int64_t low, int64_t high);
double attr_float(OnnxCall *c, const char *name, double fallback);
const char *attr_text(OnnxCall *c, const char *name, const char *fallback);
// The index of the attribute's text among `choices`, such as "nearest|linear|cubic". The first is the default.
int attr_choice(OnnxCall *c, const char *name, const char *choices);
int attr_axis(OnnxCall *c, const char *name, int64_t fallback, int rank); // checked, and counted from the start
DType attr_dtype(OnnxCall *c, const char *name, DType fallback);
IntList attr_ints(OnnxCall *c, const char *name);
FloatList attr_floats(OnnxCall *c, const char *name);
TextList attr_texts(OnnxCall *c, const char *name);
Dims attr_dims(OnnxCall *c, const char *name, Dims fallback); // a list of at most MAX_RANK integers
Value *attr_tensor(OnnxCall *c, const char *name);            // dense or sparse; NULL if absent
// Applies a graph attribute to tensors. False if the attribute is absent.
bool attr_graph_call(OnnxCall *c, const char *name, Value *const *inputs, int input_count, Value **outputs,
                     int output_count);

// For an op that takes whatever attributes a node has: their names and kinds, to choose an accessor by.
typedef enum { ATTR_OTHER, ATTR_INT, ATTR_FLOAT, ATTR_TEXT, ATTR_TENSOR, ATTR_INTS, ATTR_FLOATS, ATTR_TEXTS } AttrKind;
int attr_count(const OnnxCall *c);
const char *attr_name_at(const OnnxCall *c, int index);
AttrKind attr_kind_at(const OnnxCall *c, int index);

// The contents of an input. If they are known only at run time the stage ends before this node, and the node is
// imported again once they are. An omitted input gives NULL, the fallback, or an empty list.
Tensor *input_contents(OnnxCall *c, int input);
int64_t input_int(OnnxCall *c, int input, int64_t fallback); // of an input with one element
double input_float(OnnxCall *c, int input, double fallback);
IntList input_ints(OnnxCall *c, int input);
FloatList input_floats(OnnxCall *c, int input);
Dims input_dims(OnnxCall *c, int input, Dims fallback);

// If the input is state, whose memory is its next value's too, the input as it is stored. Otherwise NULL.
Value *input_state(const OnnxCall *c, int input);

// How many copies of the model run side by side.
int onnx_replicas(const OnnxCall *c);

// Whether the node gives output `output` a name.
bool output_wanted(const OnnxCall *c, int output);
// A u64 scalar for a random op to hash with element numbers. It differs by node, by run, and by --seed, or by the
// node's `seed` attribute if it has one.
Value *onnx_random_key(OnnxCall *c);

// ---- What the ops for sequences, optionals and control flow need besides.

// Any ONNX value during import. A sequence is a list of values whose length is fixed for the stage, and an optional
// is either empty or simply what it holds, so the IR needs neither. An operand never changes.
typedef struct {
    RunValueKind kind;
    int count;     // 1 for a tensor
    Value **items; // last as long as the graph
    // In place of `items`, for a sequence that the session holds: handing that on takes no time, however long it is.
    const RunValue *held;
    const struct Padding *padding; // NULL unless it follows the length of a state: see frontend/import/padding/
} OnnxValue;

const OnnxValue *onnx_tensor(Builder *b, Value *value);
OnnxValue *onnx_sequence(Builder *b, int64_t count); // for the caller to fill
const OnnxValue *onnx_nothing(void);
Value *sequence_item(Builder *b, const OnnxValue *sequence, int index);
const OnnxValue *sequence_inserted(Builder *b, const OnnxValue *old, int position, Value *item);

const OnnxValue *input_onnx_value(const OnnxCall *c, int input); // NULL if it is omitted
const OnnxValue *input_sequence(OnnxCall *c, int input);
void set_output_value(OnnxCall *c, int output, const OnnxValue *operand);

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

void body_set(Body *body, int input, const OnnxValue *operand);
Dims body_number_dims(Body *body, int input); // a scalar's, unless the body declares a list of one
void body_set_number(Body *body, int input, DType dtype, int64_t number);
void body_set_row(Body *body, int input, Value *x, int axis, int64_t index); // the slice at `index`, less that axis
void body_run(Body *body);
void body_carry(Body *body, int output, int input); // from the last run to the next
const OnnxValue *body_get(Body *body, int output);
Value *body_get_tensor(Body *body, int output);
bool body_get_truth(Body *body, int output);
// Keeps an output of the last run. body_stack takes all that have been kept, joined along a new first axis.
// If there was no run, the rows have the type that one would have given for the inputs that are set.
void body_keep(Body *body, int output);
Value *body_stack(Body *body, int output);
// Whether the body reads a value that a node of this op makes, outside it.
bool body_captures_from(const Body *body, const OnnxOp *op);
