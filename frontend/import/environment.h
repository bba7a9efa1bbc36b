// The values of a model's slots outside any stage: its inputs, and what earlier stages have handed on.
#pragma once

#include "frontend/model/model.h"

typedef struct {
    RunValue run_value; // zeroed while the slot has no value
    // It is the same in every run. Such a value is never handed on: each stage that reads it imports it again. The
    // value is set only for an input that has been turned into a constant.
    bool constant;
    bool folded; // it is small, and an earlier stage folded it, so later ones may as well
} Binding;

typedef struct {
    OnnxModel *model;
    Binding *at; // by slot
    int count;   // the model's slots, and then any that the caller asked for
} Environment;

// At first the initializers are the only constants.
Environment *environment_new(OnnxModel *model, int extra_slots);
void environment_free(Environment *env);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Environment, environment_free)

// Once the caller has said which inputs and initializers are constant, works out which other values are.
void environment_settle(Environment *env);
// Takes the value, which may be zeroed.
void environment_set(Environment *env, Slot slot, RunValue run_value, bool folded);
// Forgets the values of a graph's inputs and nodes.
void environment_forget(Environment *env, const ModelGraph *graph);
bool node_is_constant(const Environment *env, const ModelNode *node);
