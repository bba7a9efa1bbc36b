// Writes a model's own file again, with new values for some initializers.
#pragma once

#include "frontend/model.h"

// `values` holds NamedTensor, each of its initializer's type. External data is brought into the file; if that would
// pass protobuf's limit of 2 GB, large tensors go to PATH.data.
bool model_write(OnnxModel *model, const GArray *values, const char *path, GError **error);
