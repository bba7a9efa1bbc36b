// Remembers what nodes over known values gave. An exported transformer repeats the same shape arithmetic in every
// layer, and that is most of its nodes. The builder would merge the repeats too, but only after folding each again.
#pragma once

#include "frontend/model.h"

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
