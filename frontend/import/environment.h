// The values of a model's slots outside any stage: its inputs, and what earlier stages have handed on.
#pragma once

#include "frontend/model/model.h"

typedef struct {
    RunValue run_value; // zeroed while the slot has no value
    // It is the same in every run. Such a value is never handed on: each stage that reads it imports it again. The
    // value is set only for an input that has been turned into a constant.
    bool constant;
    bool folded; // it is small, and an earlier stage folded it, so later ones may as well

    // Of an input of the model.
    bool is_state;
    bool halved;     // it is state that is kept in f16, though the model takes f32
    int padded_axis; // or 0: see frontend/import/padding/padding.h
    int64_t room;    // entries at the end of that axis that the model does not see, and that it is to append

    // Of an output.
    bool gives_state; // it is the next value of the input `state`
    Slot state;
    bool last_position; // only the last entry of its second-last axis is wanted
} Binding;

typedef struct {
    OnnxModel *model;
    Binding *at; // by slot
    int count;   // the model's slots, and then any that the caller asked for
    // While inputs are padded: by how much, and the most that a stage imported now must serve. The latter is otherwise
    // 0.
    int64_t slack, most_slack;
    int replicas; // that run the model side by side; 0 is as 1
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
