// A specialisation is a stage compiled for one set of shapes: a program, and what feeds each of its inputs.
#pragma once

#include "api/session/signature.h"
#include "frontend/import/import.h"

typedef struct {
    const char *name;
    Type type;
    Slot slot;              // NO_SLOT for RANDOM_INPUT
    int item;               // within a sequence
    int input;              // the session's input that it is, or -1
    Tensor *fallback;       // for an input that need not be given
    const Tensor *contents; // what the stage is specialised on, or NULL
} StageInput;

typedef struct Specialisation {
    ImportedStage *imported; // NULL for an executable's one program
    Program *program;        // NULL if there is nothing to compute, or if `imported` keeps its graph to be evaluated
    Machine *machine;        // made by the first run
    StageInput *feeds;
    Type *output_types;
    int feed_count, output_count;
    void **addresses; // of the inputs and then the outputs, for one run
    // It is the whole model, over tensors alone: its feeds are the session's inputs and its outputs the session's.
    bool whole;
    bool storable; // it is whole, and means the same in another process

    // For the cache and the session.
    struct StageStart *stage_start, *next;
    GList by_stage, by_age;
    int64_t own_bytes, spare_bytes; // without its weights; and with those that the one after it lacks
    bool obsolete;                  // it is not to be found again
    uint64_t last_run;
} Specialisation;

// Takes a stage whose graph has been through the passes, and its program, which may be NULL. The first
// `imported_inputs` of the graph's inputs are the importer's, and the rest are seeds.
Specialisation *specialisation_new(ImportedStage *imported, Program *program, bool whole, int imported_inputs,
                                   const ModelSignature *signature, GError **error);
// `inputs` (ValueInfo) follow the program's ports, as do `defaults`, which may be NULL or shorter.
Specialisation *specialisation_from_program(Program *program, const GArray *inputs, const GPtrArray *defaults);
void specialisation_free(Specialisation *specialisation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Specialisation, specialisation_free)

// A gradient's seed that is not given: all ones.
Tensor *default_seed(const Type *type, GError **error);
bool stage_has_only_tensors(const ImportedStage *imported);
bool graph_has_strings(const Graph *graph);

// ---- A session's specialisations, filed under the point in a graph at which their stage begins.

typedef struct StageStart {
    const ModelGraph *graph;
    const uint8_t *done;         // the nodes that have run by then; NULL at the start
    GQueue specialisations;      // the most recently used first
    struct Templates *templates; // for the first stage, once it has run: see templates.c
} StageStart;

void templates_free(struct Templates *templates);

typedef struct SpecialisationCache SpecialisationCache;

// Besides the newest specialisation of each stage, it keeps at most so many, holding at most `budget` bytes.
enum { MAX_SPARE_SPECIALISATIONS = 2048 };

SpecialisationCache *specialisation_cache_new(SharedWeights *weights, int64_t budget);
void specialisation_cache_free(SpecialisationCache *cache);

StageStart *specialisation_cache_stage(SpecialisationCache *cache, const ModelGraph *graph, const uint8_t *done);
// One whose assumptions hold, or NULL. It stays valid until another of its stage is found or added.
Specialisation *specialisation_cache_find(SpecialisationCache *cache, StageStart *stage_start, const Environment *env);
void specialisation_cache_add(SpecialisationCache *cache, StageStart *stage_start,
                              Specialisation *specialisation); // takes the stage
