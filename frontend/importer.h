// The importer's state, shared by its files. Functions here that return no error fail as the builder does.
#pragma once

#include "frontend/control.h"
#include "frontend/import.h"

enum { OPERAND_PAGE = 256 };

typedef struct {
    const Environment *env;
    Builder *b;
    const Operand ***operands; // by slot, in pages, since an import of one node binds only a few
    GHashTable *memo;          // see frontend/memo.h
    const ModelNode *node;     // the innermost one that is being imported; after a failure, the one that failed

    // When importing a stage:
    const ImportRequest *request;
    ImportedStage *stage;
    GHashTable *assumed; // an input's Value -> the index of its Assumption
    const char *reason;  // for the last deferral
    bool waits;          // that deferral is for contents that the next stage will have
    int64_t unrolled;    // nodes inlined for the current outermost node
    bool differentiates; // so `if` and `loop`, which have no gradient, must not be built
    Value *random;
    uint64_t random_calls;

    // When running a node over constants:
    GraphRunner run_graph;
    void *runner_data;
} Importer;

typedef struct OnnxNodeState {
    Importer *importer;
    const ModelNode *node;
    const Operand **inputs, **outputs;
} OnnxNodeState;

void importer_init(Importer *importer, const Environment *env, Graph *graph);
void importer_clear(Importer *importer);
// Calls `build` under a guard, and says in any error which node failed.
bool importer_guard(Importer *importer, void (*build)(Builder *b, void *data), void *data, GError **error);
G_NORETURN void importer_defer(Importer *importer, bool waits, const char *format, ...) G_GNUC_PRINTF(3, 4);

void import_node(Importer *importer, const ModelNode *node);
void check_signature(OnnxCall *c);
void require_contents(OnnxCall *c);                                        // of the inputs that the signature marks
const ModelAttribute *find_attribute(const OnnxCall *c, const char *name); // NULL if it is absent

// From operands.c: the value of a slot, fetched from the model or the environment if this is its first use.
const Operand *operand_of(Importer *importer, Slot slot);
const Operand *bound_operand(const Importer *importer, Slot slot); // NULL until that first use
void bind_operand(Importer *importer, Slot slot, const Operand *operand);
void unbind_operand(Importer *importer, Slot slot);
const Operand *operand_from_datum(Builder *b, const Datum *datum);
void datum_from_operand(Builder *b, const Operand *operand, Datum *datum); // which must be known
// The index of the assumption behind a value that is an input of the stage, or -1.
int assumption_behind(const Importer *importer, const Value *value);
// A known value equal to `value`, at the price of specialising the stage on an input; NULL if there is none.
Value *specialised(Importer *importer, Value *value);
