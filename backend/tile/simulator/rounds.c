#include "backend/tile/simulator/simulator.h"

typedef struct {
    int64_t low, high;
} Extent;

// What sorting needs to know of a tile. Between rounds it is all zero.
typedef struct {
    uint32_t receipts, vertices;
    Extent written;
} Tally;

typedef struct {
    const Program *program;
    Rounds *rounds;
    Tally *tallies;
} Sorter;

static Extent extent_of(const View *layout, uint64_t offset) {
    Extent extent;
    view_reach(layout, &extent.low, &extent.high);
    return (Extent){extent.low + (int64_t)offset, extent.high + (int64_t)offset};
}

static Extent joined(Extent a, Extent b) {
    return a.low == a.high ? b : (Extent){MIN(a.low, b.low), MAX(a.high, b.high)};
}

// Notes, for each tile, a range around all that its vertices write.
static void note_writes(const Sorter *s, const Step *compute) {
    const Program *program = s->program;
    for (uint32_t i = compute->first; i < compute->first + compute->count; i++) {
        const Vertex *vertex = program_vertex(program, i);
        const Kernel *kernel = program_kernel(program, vertex->kernel);
        Extent *written = &s->tallies[vertex->tile].written;
        for (int k = kernel->op.input_count; k < kernel_operand_count(kernel); k++)
            *written =
                joined(*written, extent_of(&kernel->operands[k], address_offset(vertex_addresses(program, vertex)[k])));
    }
}

static bool is_written(const Sorter *s, uint32_t memory, Extent extent) {
    return program_is_tile(s->program, memory) && extent.low < s->tallies[memory].written.high &&
           extent.high > s->tallies[memory].written.low;
}

static bool may_join(const Sorter *s, const Step *exchange, const Step *compute) {
    const Program *program = s->program;
    bool clear = true;
    note_writes(s, compute);
    for (uint32_t i = exchange->first; clear && i < exchange->first + exchange->count; i++) {
        const Copy *copy = program_copy(program, i);
        uint32_t source = address_memory(copy->from);
        bool stays = copy->receiver_count == 1 && address_memory(copy_target(program, copy, 0)) == source;
        clear = stays ||
                !is_written(s, source,
                            extent_of(program_kernel(program, copy->kernel)->operands, address_offset(copy->from)));
    }
    for (uint32_t i = compute->first; i < compute->first + compute->count; i++)
        s->tallies[program_vertex(program, i)->tile] = (Tally){0};
    return clear;
}

// A receipt is the work of the tile that gets it, or if it goes to the host, of the tile that sends it.
static uint32_t tile_of(const Program *program, const Receipt *receipt) {
    uint32_t to = address_memory(receipt->base),
             from = address_memory(program_copy(program, receipt->first_copy)->from);
    return program_is_tile(program, to) ? to : program_is_tile(program, from) ? from : 0;
}

static bool have_same_receivers(const Program *program, const Copy *a, const Copy *b) {
    return a->first_receiver == b->first_receiver && a->receiver_count == b->receiver_count &&
           program_is_tile(program, address_memory(copy_target(program, a, 0)));
}

// Whether copies fill `filled` for each receiver, on a tile whose vertices leave it alone.
static bool may_pass_on(const Sorter *s, const Copy *copy, Extent filled, int64_t bytes) {
    bool may = copy->receiver_count > 1 && filled.high - filled.low == bytes && filled.low >= 0;
    for (uint32_t i = copy->first_receiver; may && i < copy->first_receiver + copy->receiver_count; i++) {
        Address base = g_array_index(s->program->addresses, Address, i);
        int64_t offset = (int64_t)address_offset(base);
        may = program_is_tile(s->program, address_memory(base)) &&
              offset + filled.high <= s->program->device.bytes_per_tile &&
              !is_written(s, address_memory(base), (Extent){offset + filled.low, offset + filled.high});
    }
    return may;
}

static GArray *list_receipts(const Sorter *s, const Step *exchange, Round *round) {
    const Program *program = s->program;
    GArray *receipts = g_array_new(false, false, sizeof(Receipt));
    uint32_t last = exchange->first + exchange->count, multicasts = 0;
    for (uint32_t first = exchange->first, end = first; first < last; first = end) {
        const Copy *copy = program_copy(program, first);
        Extent filled = {0};
        int64_t bytes = 0;
        do {
            const View *target = &program_kernel(program, program_copy(program, end)->kernel)->operands[1];
            filled = joined(filled, extent_of(target, program_copy(program, end)->offset));
            bytes += type_bytes(&target->type);
        } while (++end < last && have_same_receivers(program, copy, program_copy(program, end)));
        Receipt receipt = {0, first, end};
        if (may_pass_on(s, copy, filled, bytes))
            receipt = (Receipt){0, first, end, (uint32_t)filled.low, (uint32_t)bytes, multicasts++};
        for (uint32_t i = copy->first_receiver; i < copy->first_receiver + copy->receiver_count; i++) {
            receipt.base = g_array_index(program->addresses, Address, i);
            g_array_append_val(receipts, receipt);
        }
        round->bytes += bytes * copy->receiver_count;
    }
    s->rounds->most_multicasts = MAX(s->rounds->most_multicasts, multicasts);
    return receipts;
}

// Gives each listed tile a share of the size that it has counted, and sets its counts to where that begins.
static void open_shares(const Sorter *s, const GArray *tiles) {
    uint32_t receipts = s->rounds->receipts->len, vertices = s->rounds->vertices->len;
    for (guint i = 0; i < tiles->len; i++) {
        Tally *tally = &s->tallies[g_array_index(tiles, uint32_t, i)];
        Share share = {receipts, receipts + tally->receipts, vertices, vertices + tally->vertices};
        g_array_append_val(s->rounds->shares, share);
        *tally = (Tally){receipts, vertices};
        receipts = share.end_receipt;
        vertices = share.end_vertex;
    }
    g_array_set_size(s->rounds->receipts, receipts);
    g_array_set_size(s->rounds->vertices, vertices);
}

// A counting sort. Either step may be empty.
static Round sort_round(const Sorter *s, const Step *exchange, const Step *compute) {
    const Program *program = s->program;
    Round round = {s->rounds->shares->len};
    note_writes(s, compute);
    g_autoptr(GArray) receipts = list_receipts(s, exchange, &round);
    g_autoptr(GArray) tiles = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t i = compute->first; i < compute->first + compute->count; i++) {
        const Vertex *vertex = program_vertex(program, i);
        if (s->tallies[vertex->tile].vertices++ == 0)
            g_array_append_val(tiles, vertex->tile);
        round.bytes += type_bytes(&program_kernel(program, vertex->kernel)->operands[0].type);
    }
    for (guint i = 0; i < receipts->len; i++) {
        uint32_t tile = tile_of(program, &g_array_index(receipts, Receipt, i));
        if (s->tallies[tile].receipts++ == 0 && s->tallies[tile].vertices == 0)
            g_array_append_val(tiles, tile);
    }
    open_shares(s, tiles);
    for (guint i = 0; i < receipts->len; i++) {
        const Receipt *receipt = &g_array_index(receipts, Receipt, i);
        g_array_index(s->rounds->receipts, Receipt, s->tallies[tile_of(program, receipt)].receipts++) = *receipt;
    }
    for (uint32_t i = compute->first; i < compute->first + compute->count; i++) {
        const Vertex *vertex = program_vertex(program, i);
        g_array_index(s->rounds->vertices, Vertex, s->tallies[vertex->tile].vertices++) = *vertex;
    }
    for (guint i = 0; i < tiles->len; i++)
        s->tallies[g_array_index(tiles, uint32_t, i)] = (Tally){0};
    round.share_count = tiles->len;
    return round;
}

static bool run_together(const Step *exchange, const Step *compute) {
    const Cadence *a = &exchange->cadence, *b = &compute->cadence;
    return a->slots == 0 && a->first_beat == b->first_beat && a->beats == b->beats;
}

void rounds_init(Rounds *rounds, const Program *program) {
    *rounds = (Rounds){g_new0(Round, program->steps->len + 1), g_array_new(false, false, sizeof(Share)),
                       g_array_new(false, false, sizeof(Receipt)), g_array_new(false, false, sizeof(Vertex))};
    g_autofree Tally *tallies = g_new0(Tally, program->tile_bytes->len);
    const Sorter s = {program, rounds, tallies};
    const Step none = {0};
    for (guint i = 0; i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        const Step *next = i + 1 < program->steps->len && i + 1 != program->setup_steps ? step + 1 : &none;
        if (step->kind == STEP_EXCHANGE && next->kind == STEP_COMPUTE && next->count > 0 && run_together(step, next) &&
            may_join(&s, step, next)) {
            rounds->by_step[i] = rounds->by_step[i + 1] = sort_round(&s, step, next);
            rounds->by_step[i++].joined = true;
        } else if (step->kind != STEP_JUMP) {
            bool is_exchange = step->kind == STEP_EXCHANGE;
            rounds->by_step[i] = sort_round(&s, is_exchange ? step : &none, is_exchange ? &none : step);
        }
    }
}

void rounds_clear(Rounds *rounds) {
    g_clear_pointer(&rounds->by_step, g_free);
    g_clear_pointer(&rounds->shares, g_array_unref);
    g_clear_pointer(&rounds->receipts, g_array_unref);
    g_clear_pointer(&rounds->vertices, g_array_unref);
}
