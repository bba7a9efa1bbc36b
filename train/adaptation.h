// What is done to a model before it is fine-tuned: a new head, low-rank updates (LoRA), and new metadata. The session
// trains the changed model, and the file that is written has the updates merged into its own weights.
#pragma once

#include "api/session/session.h"
#include "frontend/model/edit.h"

// ---- A new last layer.

typedef struct {
    GArray *tensors; // NamedTensor: the weight, and perhaps a bias
    GArray *axes;    // of the values whose declared shapes have the classes
    GArray *shapes;  // constants that give a Reshape their number
    int64_t classes;
} Head;

// Plans to replace the layer that `output` comes from. `notes` receives char *.
Head *head_new(OnnxModel *model, const char *output, int64_t classes, uint64_t seed, GPtrArray *notes, GError **error);
void head_free(Head *head);
void head_apply(const Head *head, ModelEdit *edit);

// ---- Low-rank updates: x W becomes x W + (x A) B, where W is frozen and B starts as zeros.

typedef struct Lora Lora;

// For the matmuls whose weights `train` and `freeze` choose. `head`, which may be NULL, is left out.
Lora *lora_new(const OnnxModel *model, int64_t rank, char **train, char **freeze, const Head *head, uint64_t seed,
               GPtrArray *notes, GError **error);
void lora_free(Lora *lora);
void lora_apply(const Lora *lora, ModelEdit *edit);
void lora_list_factors(const Lora *lora, char ***names);
// Adds W + A B to `values` (NamedTensor) for each pair of factors that is among them.
bool lora_merge(const Lora *lora, OnnxModel *model, GArray *values, GError **error);

// ---- All of it together.

typedef struct {
    int64_t classes;   // of a new head, or 0 for none
    int64_t lora_rank; // or 0
    char **train, **freeze;
    char **metadata; // keys and values in turn, or NULL; an empty value removes its key
} AdaptationOptions;

typedef struct {
    OnnxModel *original;
    Head *head; // these three may be NULL
    Lora *lora;
    char **metadata;
    char **new_weights; // or NULL
} Adaptation;

// Gives the session, which has compiled nothing yet, the changed model.
Adaptation *adaptation_new(Session *session, const AdaptationOptions *options, GError **error);
void adaptation_free(Adaptation *adaptation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Adaptation, adaptation_free)
// `values` holds NamedTensor: the initializers of the session's model that have changed.
bool adaptation_write(const Adaptation *adaptation, const GArray *values, const char *path, GError **error);
