// External data: the files beside a model that hold its weights.
#pragma once

#include "frontend/onnx.pb-c.h"
#include "ir/error.h"

typedef struct ExternalFiles ExternalFiles;

ExternalFiles *external_files_new(const char *model_path);
void external_files_free(ExternalFiles *files);

// A new list of the files (GBytes *) that have been mapped so far.
GList *external_mappings(const ExternalFiles *files);
// Where a tensor says that its external data is, unchecked; NULL if it has none.
char *external_path(const ExternalFiles *files, const Onnx__TensorProto *proto);
// A tensor's raw data, as a slice of a mapped file. `size` is what its type needs.
GBytes *external_data(ExternalFiles *files, const Onnx__TensorProto *proto, int64_t size, GError **error);
