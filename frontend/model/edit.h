// Changes to a model's main graph and metadata. One editor serves twice: on the skeleton, to make a model that shares
// the weights of the first, and on the whole file, as that is written.
#pragma once

#include "frontend/model/model.h"

typedef struct {
    Tessera__Model *proto; // it owns all that is put into it
    GPtrArray *payloads;   // Tensor *, of a skeleton; NULL for a whole file
} ModelEdit;

typedef void (*ModelEditor)(ModelEdit *edit, const void *data);

// A new model, whose `file` is still the first one's, and keeps that alive.
OnnxModel *model_edited(OnnxModel *model, ModelEditor editor, const void *data, GError **error);
// Writes the model's own file again, edited, and with new values for some initializers. `values` holds NamedTensor,
// each of its initializer's type. External data is brought into the file; if that would pass protobuf's limit of 2 GB,
// large tensors go to PATH.data.
bool model_write(OnnxModel *model, ModelEditor editor, const void *data, const GArray *values, const char *path,
                 GError **error);

// Replaces an initializer, or adds one. The tensor holds numbers of 8 bits or more, and must not change afterwards.
void edit_set_initializer(ModelEdit *edit, const char *name, Tensor *tensor);
// Where the graph declares a value with a fixed size along an axis, gives it another.
void edit_resize_axis(ModelEdit *edit, const char *name, int axis, int64_t size);
// The node's place in the file does not matter to a model, which sorts them.
void edit_add_binary_node(ModelEdit *edit, const char *op, const char *first, const char *second, const char *output);
// Renames a value where a node makes it, but not where others read it.
void edit_rename_result(ModelEdit *edit, const char *name, const char *new_name);
// The node of the file whose first output has this name, or NULL.
Onnx__NodeProto *node_making(const Onnx__GraphProto *graph, const char *result);
// Gives that node, which must exist, another input at a position.
void edit_replace_input(ModelEdit *edit, const char *result, int position, const char *input);
// An empty value removes the key.
void edit_set_metadata(ModelEdit *edit, const char *key, const char *value);
