// The assembler is what both lowerings write to. They name buffers and emit steps; it shares equal kernels, works out
// when each buffer is live, and gives it an address.
#pragma once

#include "backend/program/program.h"
#include "ir/graph.h"

typedef struct Assembler Assembler;
typedef int32_t BufferId;

// A strided view of a buffer.
typedef struct {
    View view; // `data` is NULL
    BufferId buffer;
    int64_t offset; // bytes from the buffer's start to the view's first element
} Operand;

// The program's ports are the graph's inputs and outputs.
Assembler *assembler_new(const Device *device, const Graph *graph);
void assembler_free(Assembler *assembler);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Assembler, assembler_free)

// Memory on a tile, live from the first step that names it to the last. On the host it is aligned to 64 bytes.
// Buffers are numbered in the order in which they are made. The name must outlive the assembler.
BufferId assembler_buffer(Assembler *assembler, int tile, int64_t bytes, BufferKind kind, const char *name);
BufferId assembler_input(Assembler *assembler, int input);
BufferId assembler_output(Assembler *assembler, int output);
BufferId assembler_weight(Assembler *assembler, Tensor *tensor); // the same tensor gives the same buffer

// Begins a step, to which later vertices or copies belong. A step that gets none is dropped.
void assembler_step(Assembler *assembler, StepKind kind, const char *name, const char *origin, double flops);
void assembler_vertex(Assembler *assembler, int tile, const Op *op, const Operand *operands);
void assembler_copy(Assembler *assembler, const Operand *from, const Operand *to);

// Jumps go to labels. A backward jump keeps whatever enters or leaves its loop live all the way round; loops must nest.
int assembler_label(Assembler *assembler); // ends the current step
// Jumps always, or if there is a `condition`, when its first byte is zero. Returns the jump, for assembler_retarget.
int assembler_jump(Assembler *assembler, const Operand *condition, int label);
void assembler_retarget(Assembler *assembler, int jump, int label);
// Jumps back until the steps from the label on have run `rounds` times.
void assembler_repeat(Assembler *assembler, int label, int64_t rounds);

// A weight that only exchanges touch. It goes, at the end, to whichever tile of the chip has the most room.
BufferId assembler_unpinned_buffer(Assembler *assembler, int chip, int64_t bytes, const char *name);
// A copy that belongs to the setup, whichever step is current.
void assembler_preload(Assembler *assembler, const Operand *from, const Operand *to);
// Repeats the latest copy, from the same place in another buffer to `further` bytes along its target.
void assembler_copy_alike(Assembler *assembler, BufferId from, int64_t further);
// The latest copies, all those in a row that went into one buffer, also land in this one.
void assembler_add_receiver(Assembler *assembler, BufferId buffer);

// ---- For programs that repeat.

// The program so far, whose repetition and whose ports' types the lowering may set.
Program *assembler_program(Assembler *assembler);
// An output that the graph lacks. It must come before any buffer.
BufferId assembler_add_output(Assembler *assembler, const Port *port);
// Applies to the copies and preloads from now on.
void assembler_route(Assembler *assembler, Route route);
// Applies to the steps that are begun from now on.
void assembler_cadence(Assembler *assembler, const Cadence *cadence);
// Makes a buffer last from beat to beat, as weights do.
void assembler_keep(Assembler *assembler, BufferId buffer);
// As assembler_jump, for the kinds that have no label.
void assembler_leave(Assembler *assembler, JumpKind kind, const Operand *condition, int port);

// Places the buffers, and writes out the other replicas. Fails, with the figures, if a tile overflows.
Program *assembler_finish(Assembler *assembler, GError **error);
