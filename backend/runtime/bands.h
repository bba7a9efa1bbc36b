// Runs a pipeline (see pipeline.h) a band of rows at a time.
#pragma once

#include "backend/codelets/codelet.h"
#include "backend/program.h"

typedef struct Bands Bands;

// For steps [first, end). NULL if they are better run one after another, or are not really a pipeline.
Bands *bands_new(const Program *program, uint32_t first, uint32_t end, int threads);
void bands_free(Bands *bands);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bands, bands_free)

int bands_parts(const Bands *bands);
int64_t bands_scratch_bytes(const Bands *bands);
// `pointers` are the program's addresses, resolved. Unless `seconds` is NULL, each step's time is added to its entry,
// counting from the pipeline's first.
void bands_run(const Bands *bands, char *const *pointers, int part, Worker *worker, double *seconds);
