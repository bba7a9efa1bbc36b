// The importer's state, shared by its files. Functions here that return no error fail as the builder does.
#pragma once

#include "frontend/import/import.h"
#include "frontend/model/model.h"
#include "frontend/op.h"

// ---- Remembers what nodes over known values gave. An exported transformer repeats the same shape arithmetic in every
// layer, and that is most of its nodes. The builder would merge the repeats too, but only after folding each again.

// Sets `meaning` for each node of the model that may be remembered. Of nodes with one meaning and the same operands,
// only the first keeps its readers, so no import visits the others.
void memo_prepare(OnnxModel *model);

enum { MEMO_INPUTS = 6 };

typedef struct {
    Key meaning;
    const Value *inputs[MEMO_INPUTS];
} MemoKey;

// False if the node is not one to remember.
bool memo_key(const ModelNode *node, Value *const *inputs, MemoKey *key);
// A table from MemoKey * to the node's one output. It owns neither.
GHashTable *memo_table_new(void);

// ---- Importer

enum { OPERAND_PAGE = 256 };

typedef struct {
    const Environment *env;
    Builder *b;
    const OnnxValue ***operands; // by slot, in pages, since an import of one node binds only a few
    GHashTable *memo;            // see frontend/import/importer.h
    const ModelNode *node;       // the innermost one that is being imported; after a failure, the one that failed

    // When importing a stage:
    const ImportRequest *request;
    ImportedStage *stage;
    GHashTable *assumed; // an input's Value -> the index of its Assumption
    const char *reason;  // for the last deferral
    bool waits;          // that deferral is for contents that the next stage will have
    int64_t unrolled;    // nodes inlined for the current outermost node
    Value *random;
    uint64_t random_calls;
    Value *slack; // an i64 scalar, if any input is padded

    // When running a node over constants:
    GraphRunner run_graph;
    void *runner_data;
} Importer;

typedef struct OnnxNodeState {
    Importer *importer;
    const ModelNode *node;
    const OnnxValue **inputs, **outputs;
} OnnxNodeState;

void importer_init(Importer *importer, const Environment *env, Graph *graph);
void importer_clear(Importer *importer);
// Calls `build` under a guard, and says in any error which node failed.
bool importer_guard(Importer *importer, void (*build)(Builder *b, void *data), void *data, GError **error);
G_NORETURN void importer_defer(Importer *importer, bool waits, const char *format, ...) G_GNUC_PRINTF(3, 4);

void import_node(Importer *importer, const ModelNode *node);
void import_node_of_sample(Importer *importer, const ModelNode *node); // see ImportRequest
void check_call_of_sample(OnnxCall *c); // fails if a smaller shape could make it act otherwise, unnoticed
void apply_op(OnnxCall *c);             // checks the call, and sets its outputs
void check_signature(OnnxCall *c);
void check_attribute_versions(OnnxCall *c); // fails on an attribute of another version of the op
void require_contents(OnnxCall *c);         // of the inputs that the signature marks
const ModelAttribute *find_attribute(const OnnxCall *c, const char *name); // NULL if it is absent

// From onnx_values.c: the value of a slot, fetched from the model or the environment if this is its first use.
const OnnxValue *operand_of(Importer *importer, Slot slot);
const OnnxValue *bound_operand(const Importer *importer, Slot slot); // NULL until that first use
void bind_operand(Importer *importer, Slot slot, const OnnxValue *operand);
void unbind_operand(Importer *importer, Slot slot);
const OnnxValue *onnx_value_from_run_value(Builder *b, const RunValue *run_value);
void run_value_from_onnx_value(Builder *b, const OnnxValue *operand, RunValue *run_value); // which must be known
// Whether a slot holds a sequence that is too long to compile a stage for. The session interprets what reads it.
bool holds_long_sequence(const Importer *importer, Slot slot);
// The index of the assumption behind a value that is an input of the stage, or -1.
int assumption_behind(const Importer *importer, const Value *value);
// A known value equal to `value`, at the price of specialising the stage on an input; NULL if there is none.
Value *specialised(Importer *importer, Value *value);

// ---- Brings a model's tensors into the IR.

// A constant for a dense tensor or, if that is NULL, a sparse one. Its key is the same in every stage.
Value *initializer_constant(Builder *b, OnnxModel *model, const Onnx__TensorProto *dense,
                            const Onnx__SparseTensorProto *sparse);

// ---- If, Loop and Scan as control flow within a stage.

// False, with the importer as it was, if `import` fails or there is no stage.
bool import_attempt(OnnxCall *c, void (*import)(OnnxCall *c, void *data), void *data);
// Runs an inlined body on values that stand for any round's. Fails if rounds should differ in their random numbers.
void body_run_for_every_round(OnnxCall *c, Body *body);

// Each calls `inlined`. If the node then defers, it becomes an `if` or a `loop` primitive where it can: all that its
// bodies hand on must be tensors whose types do not change. Otherwise the deferral stands. A long Loop whose rounds are
// known is first tried as a counted loop.
void import_if_as_control_flow(OnnxCall *c, void (*inlined)(OnnxCall *c));
void import_loop_as_control_flow(OnnxCall *c, void (*inlined)(OnnxCall *c));
