// PopART's annotations: attributes of any node, whose names start with two underscores.
#pragma once

#include "frontend/model/model.h"
#include "ir/annotations.h"

// Sets a table for node_annotation, which `owner` frees; or NULL if the model has none.
bool model_annotations(const OnnxModel *model, Graph *owner, GHashTable **annotations, GError **error);
