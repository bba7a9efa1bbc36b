// What a model is made of, found without importing it.
#pragma once

#include "frontend/model.h"

typedef struct {
    char *producer;
    char *opsets; // "ai.onnx 17, com.acme 1"
    int64_t nodes, parameters, parameter_bytes;
} ModelSummary;

typedef struct {
    const char *name; // borrowed from the model
    int opset;
    int count;
    const OnnxOp *op; // NULL if it is not supported
} UsedOp;

ModelSummary model_summarise(const OnnxModel *model);
ModelSummary model_summary_copy(const ModelSummary *summary);
void model_summary_clear(ModelSummary *summary);
// The version of the default domain that the model imports, or 0.
int64_t model_opset(const OnnxModel *model);

// A new array of UsedOp, by name: the ops that `outputs` depend on, those in subgraphs included. If `outputs` is NULL,
// all of the model's.
GArray *model_used_ops(const OnnxModel *model, const GArray *outputs);
// Fails, listing them all, if the outputs depend on ops that are not supported.
bool model_check_ops(const OnnxModel *model, const GArray *outputs, GError **error);
