// A compute set takes as long as its slowest tile. An exchange takes a sync, a latency, and then as long as its busiest
// sender, receiver or link. A copy is one send, however many tiles receive it.
#include "backend/tile/cost/cycles.h"

#include "backend/program/offchip.h"

#include <math.h>

// The ways on and off a chip, other than to another.
typedef enum { FROM_HOST, TO_HOST, FROM_OFFCHIP, TO_OFFCHIP, TRANSFER_KINDS } Transfer;

// What a step asks of one tile, in cycles.
typedef struct {
    double computing, sending, receiving, host_transfers;
    bool listed;
} TileLoad;

typedef struct {
    const Program *program;
    double *kernel_cycles; // negative until needed
    TileLoad *loads;
    GArray *loaded;        // uint32_t: the tiles that have any
    bool streams_offchip;  // streamed weights and all that is spilled fit in the memory beside the chips
    unsigned transferring; // a bit for each Transfer that the step before made, if it did nothing else
} Account;

static TileLoad *load_of(Account *a, uint32_t tile) {
    if (!a->loads[tile].listed)
        g_array_append_val(a->loaded, tile);
    a->loads[tile].listed = true;
    return &a->loads[tile];
}

// The largest of each load; clears them all.
static TileLoad take_heaviest(Account *a) {
    TileLoad most = {0};
    for (guint i = 0; i < a->loaded->len; i++) {
        TileLoad *load = &a->loads[g_array_index(a->loaded, uint32_t, i)];
        most = (TileLoad){MAX(most.computing, load->computing), MAX(most.sending, load->sending),
                          MAX(most.receiving, load->receiving), MAX(most.host_transfers, load->host_transfers)};
        *load = (TileLoad){0};
    }
    g_array_set_size(a->loaded, 0);
    return most;
}

static int64_t whole_cycles(double cycles) {
    return (int64_t)ceil(MIN(cycles, 1e15));
}

static StepCost compute_cost(Account *a, const Step *step) {
    for (uint32_t i = step->first; i < step->first + step->count; i++) {
        const Vertex *vertex = program_vertex(a->program, i);
        double *cycles = &a->kernel_cycles[vertex->kernel];
        if (*cycles < 0)
            *cycles = vertex_cycles(&a->program->device, program_kernel(a->program, vertex->kernel));
        load_of(a, vertex->tile)->computing += *cycles;
    }
    StepCost cost = {.tiles = (int)a->loaded->len};
    cost.compute = COMPUTE_SET_CYCLES + whole_cycles(take_heaviest(a).computing);
    return cost;
}

// The exchange carries whole words, so each contiguous run is rounded up.
static int64_t wire_bytes(const Device *device, const Kernel *copy) {
    const View *from = &copy->operands[0], *to = &copy->operands[1];
    int last = from->type.rank - 1;
    int64_t bytes = type_bytes(&from->type), run = dtype_size(from->type.dtype);
    if (last >= 0 && from->strides[last] == 1 && to->strides[last] == 1)
        run *= from->type.dims[last];
    return run ? bytes / run * round_up(run, device->exchange_bytes) : 0;
}

typedef struct {
    StepCost cost;
    int64_t leaving[MAX_CHIPS], arriving[MAX_CHIPS];
    int64_t transferred[MAX_CHIPS][TRANSFER_KINDS];
    bool between_tiles;
    bool gathers, scatters; // some tile rearranges data before it sends, or after it receives
} Exchange;

// Between a chip and a memory that is no tile's.
static void add_transfer(const Account *a, Exchange *e, uint32_t memory, int chip, int64_t bytes, bool inwards) {
    Spill spill = spill_in(a->program, memory);
    bool is_weight = memory >= program_weight_memory(a->program, 0),
         offchip = (is_weight || spill) && a->streams_offchip;
    e->cost.host_bytes += bytes;
    e->cost.spilled_bytes += spill ? bytes : 0;
    e->cost.streamed_bytes += inwards && (is_weight || spill == SPILL_WEIGHT) ? bytes : 0;
    e->transferred[chip][(offchip ? FROM_OFFCHIP : FROM_HOST) + !inwards] += bytes;
}

// Data from the host or from another chip crosses once to each chip that it reaches.
static void add_chip_link_traffic(const Account *a, Exchange *e, uint32_t from, int to_chip, int64_t bytes) {
    const Program *program = a->program;
    int from_chip = (int)from / program->device.tiles;
    if (!program_is_tile(program, from)) {
        add_transfer(a, e, from, to_chip, bytes, true);
    } else if (from_chip != to_chip) {
        e->cost.link_bytes += bytes;
        e->leaving[from_chip] += bytes;
        e->arriving[to_chip] += bytes;
    }
}

static void add_copy(Account *a, Exchange *e, const Copy *copy) {
    const Program *program = a->program;
    const Kernel *kernel = program_kernel(program, copy->kernel);
    uint32_t from = address_memory(copy->from);
    bool from_tile = program_is_tile(program, from);
    int64_t bytes = type_bytes(&kernel->operands[0].type), on_wire = wire_bytes(&program->device, kernel);
    double cycles = receive_cycles(&program->device, on_wire, 1);
    uint64_t chips_reached = 0;
    e->cost.bytes_moved += bytes * copy->receiver_count;
    for (uint32_t receiver = 0; receiver < copy->receiver_count; receiver++) {
        uint32_t to = address_memory(copy_target(program, copy, receiver));
        if (!program_is_tile(program, to)) {
            add_transfer(a, e, to, from_tile ? (int)from / program->device.tiles : 0, bytes, false);
            if (from_tile)
                load_of(a, from)->host_transfers += cycles;
        } else if (to == from) {
            load_of(a, to)->receiving += MESSAGE_CYCLES + local_copy_cycles(on_wire);
            e->scatters = true;
        } else {
            *(from_tile ? &load_of(a, to)->receiving : &load_of(a, to)->host_transfers) += cycles;
            int chip = (int)to / program->device.tiles;
            if (!(chips_reached >> chip & 1))
                add_chip_link_traffic(a, e, from, chip, bytes);
            chips_reached |= (uint64_t)1 << chip;
        }
    }
    if (from_tile && chips_reached) {
        load_of(a, from)->sending += cycles;
        e->between_tiles = true;
        e->gathers |= !view_is_dense(&kernel->operands[0]);
        e->scatters |= !view_is_dense(&kernel->operands[1]);
    }
}

// The busiest chip's time on its ways to the host and to its own memory. Transfers of one kind in successive steps
// are requested together, and wait once.
static double transfer_cycles(Account *a, const Exchange *e, double busiest_tile) {
    const Device *device = &a->program->device;
    double moving_ns = 0, waiting_ns = 0;
    unsigned kinds = 0;
    for (int chip = 0; chip < device->chips; chip++) {
        const int64_t *bytes = e->transferred[chip];
        moving_ns = MAX(moving_ns, (double)(bytes[FROM_HOST] + bytes[TO_HOST]) / device->host_gb_per_s +
                                       (double)(bytes[FROM_OFFCHIP] + bytes[TO_OFFCHIP]) / device->offchip_gb_per_s);
        for (int kind = 0; kind < TRANSFER_KINDS; kind++)
            kinds |= (unsigned)(bytes[kind] > 0) << kind;
    }
    for (int kind = 0; kind < TRANSFER_KINDS; kind++)
        if ((kinds & ~a->transferring) >> kind & 1)
            waiting_ns = MAX(waiting_ns, kind >= FROM_OFFCHIP ? device->offchip_latency_ns : device->host_latency_ns);
    a->transferring = e->between_tiles ? 0 : kinds;
    return waiting_ns * device->ghz + MAX(moving_ns * device->ghz, busiest_tile);
}

static StepCost exchange_cost(Account *a, const Step *step) {
    const Device *device = &a->program->device;
    Exchange e = {{.sync = device->sync_cycles}};
    for (uint32_t i = step->first; i < step->first + step->count; i++)
        add_copy(a, &e, program_copy(a->program, i));
    double link = 0, link_latency = e.cost.link_bytes > 0 ? device->link_latency_ns * device->ghz : 0;
    for (int chip = 0; chip < device->chips; chip++)
        link = MAX(link, (double)MAX(e.leaving[chip], e.arriving[chip]) * device->ghz / device->link_gb_per_s);
    TileLoad most = take_heaviest(a);
    double busiest = MAX(most.sending, most.receiving);
    double latency = MAX(link_latency, e.between_tiles ? device->exchange_latency_cycles : 0);
    e.cost.link = whole_cycles(link_latency + link);
    e.cost.exchange = whole_cycles(latency + (e.gathers + e.scatters) * REARRANGE_CYCLES + MAX(busiest, link));
    e.cost.host = whole_cycles(transfer_cycles(a, &e, most.host_transfers));
    return e.cost;
}

StepCost *account_cycles(const Program *program) {
    g_autofree double *kernel_cycles = g_new(double, program->kernels->len + 1);
    g_autofree TileLoad *loads = g_new0(TileLoad, program->tile_bytes->len);
    g_autoptr(GArray) loaded = g_array_new(false, false, sizeof(uint32_t));
    for (guint i = 0; i < program->kernels->len; i++)
        kernel_cycles[i] = -1;
    Account account = {program, kernel_cycles, loads, loaded};
    StepCost *costs = g_new0(StepCost, program->steps->len + 1);
    for (guint i = 0; i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        if (i == program->setup_steps)
            account.streams_offchip = fits_offchip(program);
        if (i == program->setup_steps || step->kind != STEP_EXCHANGE)
            account.transferring = 0;
        if (step->kind == STEP_JUMP)
            costs[i].sync = program->device.sync_cycles;
        else
            costs[i] = (step->kind == STEP_COMPUTE ? compute_cost : exchange_cost)(&account, step);
    }
    return costs;
}
