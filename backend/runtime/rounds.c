#include "backend/runtime/rounds.h"

// What sorting needs to know of a tile. Between rounds it is all zero.
typedef struct {
    uint32_t receipts, vertices;
    int64_t written_low, written_high;
} Tally;

typedef struct {
    const Program *program;
    Rounds *rounds;
    Tally *tallies;
} Sorter;

static void reach_of(const View *layout, Address address, int64_t *low, int64_t *high) {
    view_reach(layout, low, high);
    *low += (int64_t)address_offset(address);
    *high += (int64_t)address_offset(address);
}

static bool may_join(const Sorter *s, const Step *exchange, const Step *compute) {
    const Program *program = s->program;
    int64_t low, high;
    for (uint32_t i = compute->first; i < compute->first + compute->count; i++) {
        const Vertex *vertex = program_vertex(program, i);
        const Kernel *kernel = program_kernel(program, vertex->kernel);
        Tally *tally = &s->tallies[vertex->tile];
        for (int k = kernel->op.input_count; k < kernel_operand_count(kernel); k++) {
            reach_of(&kernel->operands[k], vertex_addresses(program, vertex)[k], &low, &high);
            tally->written_low = tally->written_high ? MIN(tally->written_low, low) : low;
            tally->written_high = MAX(tally->written_high, high);
        }
    }
    bool clear = true;
    for (uint32_t i = exchange->first; clear && i < exchange->first + exchange->count; i++) {
        const Copy *copy = program_copy(program, i);
        uint32_t source = address_memory(copy->from);
        bool stays = copy->receiver_count == 1 && address_memory(copy_target(program, copy, 0)) == source;
        if (!program_is_tile(program, source) || stays)
            continue;
        reach_of(&program_kernel(program, copy->kernel)->operands[0], copy->from, &low, &high);
        clear = high <= s->tallies[source].written_low || low >= s->tallies[source].written_high;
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

static GArray *list_receipts(const Program *program, const Step *exchange, int64_t *bytes) {
    GArray *receipts = g_array_new(false, false, sizeof(Receipt));
    uint32_t last = exchange->first + exchange->count;
    for (uint32_t first = exchange->first, end; first < last; first = end) {
        const Copy *copy = program_copy(program, first);
        for (end = first + 1; end < last && have_same_receivers(program, copy, program_copy(program, end));)
            end++;
        for (uint32_t i = copy->first_receiver; i < copy->first_receiver + copy->receiver_count; i++)
            g_array_append_val(receipts, ((Receipt){g_array_index(program->addresses, Address, i), first, end}));
        *bytes += type_bytes(&program_kernel(program, copy->kernel)->operands[0].type) * copy->receiver_count;
    }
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
    g_autoptr(GArray) receipts = list_receipts(program, exchange, &round.bytes);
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

void rounds_init(Rounds *rounds, const Program *program) {
    *rounds = (Rounds){g_new0(Round, program->steps->len + 1), g_array_new(false, false, sizeof(Share)),
                       g_array_new(false, false, sizeof(Receipt)), g_array_new(false, false, sizeof(Vertex))};
    g_autofree Tally *tallies = g_new0(Tally, program->tile_bytes->len);
    const Sorter s = {program, rounds, tallies};
    const Step none = {0};
    for (guint i = 0; i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        const Step *next = i + 1 < program->steps->len && i + 1 != program->setup_steps ? step + 1 : &none;
        if (step->kind == STEP_EXCHANGE && next->kind == STEP_COMPUTE && next->count > 0 && may_join(&s, step, next)) {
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
