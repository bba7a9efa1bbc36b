// Which of a model's initializers training changes.
#pragma once

#include "frontend/model.h"

// Lists of names, which may be empty.
typedef struct {
    char **weights;
    char **statistics, **new_statistics; // of BatchNorms in training mode, and the values that follow them
} Variables;

// `train` and `freeze` are lists of patterns with * and ?, or NULL. `notes` receives char *.
bool variables_choose(Variables *variables, OnnxModel *model, char **train, char **freeze, GPtrArray *notes,
                      GError **error);
void variables_clear(Variables *variables);
