// A tiled program's work, sorted by tile, so that threads can share out the tiles.
#pragma once

#include "backend/program.h"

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
