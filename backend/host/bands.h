// A banded run is a series of steps over images, each of which feeds only the next. The runtime may take it a band of
// rows at a time, so that what passes between the steps never leaves the cache.
#pragma once

#include "backend/codelets/codelet.h"
#include "backend/program/link.h"
#include "backend/program/program.h"
#include "ir/ops/window.h"

enum { MOST_BANDED_STEPS = 16 };

// Whether each pixel of a kernel's result depends only on nearby pixels: a convolution, a pooling or a chain.
bool kernel_is_local(const Kernel *kernel);

// The rest are for local kernels.

// Which axis of its images is N, D, H or W (0 to 3); negative if they have no such axis.
int local_axis(const Kernel *kernel, int pixel_axis);
// The window that slides over operand 0, in the kernel's attributes; NULL for a chain.
Window *local_window(const Kernel *kernel);
// False for weights and biases.
bool operand_is_image(const Kernel *kernel, int operand);
// The operand through which the vertex of step `index` reads the result of the step before, or -1.
int operand_fed(const Program *program, uint32_t index);

// Sets `feeds_next` where a banded run should pay, and keeps each one's result from sharing memory with its inputs.
// The program's addresses still name `buffers`.
void mark_banded_runs(Program *program, GArray *buffers);

// ---- Takes a banded run a band of rows at a time.

typedef struct Bands Bands;

// For steps [first, end). NULL if they are better run one after another, or are not really a banded run.
Bands *bands_new(const Program *program, uint32_t first, uint32_t end, int threads);
void bands_free(Bands *bands);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bands, bands_free)

int bands_parts(const Bands *bands);
int64_t bands_scratch_bytes(const Bands *bands);
// `pointers` are the program's addresses, resolved. Unless `seconds` is NULL, each step's time is added to its entry,
// counting from the banded run's first.
void bands_run(const Bands *bands, char *const *pointers, int part, Worker *worker, double *seconds);
