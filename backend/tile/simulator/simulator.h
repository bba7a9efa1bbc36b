// The simulator runs a program for a tiled device. Each tile has a memory of its own, and only exchanges move data.
#pragma once

#include "backend/target.h"

// As machine_new, machine_run and machine_free. Loading verifies the program and runs its setup.
Machine *simulator_load(Program *program, ThreadPool *pool, const MachineOptions *options, GError **error);
bool simulator_run(Machine *machine, void *const *inputs, void *const *outputs, double *step_seconds, GError **error);
void simulator_unload(Machine *machine);
bool simulator_move_state(Machine *machine, int output, void *data, bool inwards);
// The bytes that the last run's exchanges wrote, counted as they were copied.
int64_t simulator_bytes_moved(const Machine *machine);

// ---- A tiled program's work, sorted by tile, so that threads can share out the tiles.

// Copies in a row that fill one buffer, as one of their receivers sees them.
typedef struct {
    Address base;
    uint32_t first_copy, end_copy;
    // If `bytes` is not 0, every receiver gets the same run of that many bytes, `offset` past its base, and leaves it
    // unchanged until the round is over. So a thread gathers it once and then passes it on from tile to tile.
    uint32_t offset, bytes;
    uint32_t multicast; // numbers such runs within the round
} Receipt;

// One tile's part in a round: ranges of the receipts and the vertices.
typedef struct {
    uint32_t first_receipt, end_receipt, first_vertex, end_vertex;
} Share;

// An exchange, a compute set, or the one and then the other. The two are joined only where the compute set writes
// nothing that another tile is sent, so that no tile can tell whether the others have finished receiving.
typedef struct {
    uint32_t first_share, share_count;
    int64_t bytes; // a measure of the work
    bool joined;   // to the next step, which has the same round
} Round;

typedef struct {
    Round *by_step;
    GArray *shares;           // Share
    GArray *receipts;         // Receipt
    GArray *vertices;         // Vertex
    uint32_t most_multicasts; // in one round
} Rounds;

// The program must have been verified.
void rounds_init(Rounds *rounds, const Program *program);
void rounds_clear(Rounds *rounds);

// ---- A copy kernel made ready. An exchange is mostly copies of a few short rows, so these avoid all set-up.

typedef struct {
    const Kernel *kernel;
    int64_t bytes;
    // Up to three loops, outermost first, around a contiguous run. Steps are in bytes. `run` is 0 if that cannot
    // describe the copy.
    int32_t run;
    int32_t counts[3], from_steps[3], to_steps[3];
} Move;

Move move_prepare(const Kernel *copy);
void move_run(const Move *move, char *to, const char *from);

// Asks for the first few cache lines at both ends.
static inline void move_prefetch(const Move *move, char *to, const char *from) {
    enum { LINE = 64, MOST_LINES = 4 };
    int64_t from_step = move->run > LINE ? LINE : move->from_steps[2],
            to_step = move->run > LINE ? LINE : move->to_steps[2];
    int lines = MIN(move->run > LINE ? move->run / LINE : move->counts[2], MOST_LINES);
    for (int64_t i = 0; i < lines; i++) {
        __builtin_prefetch(from + i * from_step);
        __builtin_prefetch(to + i * to_step, 1);
    }
}

// ---- The simulator's checking mode. A shadow of every tile says which bytes have been written. Copies carry that
// knowledge along, and it is an error for a vertex to read, or the host to be sent, a byte that nobody wrote.

typedef struct MemoryCheck MemoryCheck;

// `memories` has the start of each tile's memory, which this poisons. The program must have been verified.
MemoryCheck *memory_check_new(const Program *program, char *const *memories, GError **error);
void memory_check_free(MemoryCheck *check);
// Call it just before each step runs.
bool memory_check_step(MemoryCheck *check, uint32_t step, int64_t slot, GError **error);
