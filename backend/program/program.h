// A program: the one form that the simulator and the host both run, and that an executable stores.
#pragma once

#include "backend/device.h"
#include "backend/program/kernel.h"
#include "ir/tensor/tensor.h"

// A program's memories are numbered: the tiles of every chip, then the inputs, the outputs and the weights.
// An address is a memory and a byte offset, fixed at compile time.
typedef uint64_t Address;
enum { ADDRESS_OFFSET_BITS = 40 };

static inline Address address_make(uint32_t memory, uint64_t offset) {
    return (uint64_t)memory << ADDRESS_OFFSET_BITS | offset;
}
static inline uint32_t address_memory(Address address) {
    return address >> ADDRESS_OFFSET_BITS;
}
static inline uint64_t address_offset(Address address) {
    return address & (((uint64_t)1 << ADDRESS_OFFSET_BITS) - 1);
}

// On a tiled device every operand is in the vertex's own tile. On the host it may be in any memory.
typedef struct {
    uint32_t kernel;
    uint32_t tile;
    uint32_t first_address; // of its operands, in program->addresses
} Vertex;

// A strided copy, sent once to any number of receivers. It lands `offset` bytes past each of their addresses, so the
// copies that fill one buffer share a list. Its kernel is a map of OP_COPY, which gives the layouts of both ends.
typedef struct {
    Address from;
    uint32_t first_receiver, receiver_count; // in program->addresses
    uint32_t offset;
    uint32_t kernel;
} Copy;

typedef enum {
    STEP_COMPUTE,  // vertices [first, first + count), in any order or at once
    STEP_EXCHANGE, // copies [first, first + count), likewise
    STEP_JUMP,     // goes on at step `first`: always, or, if `count` is 1, when the byte at `condition` is zero
} StepKind;

// A program that works on many batches goes through its steps again and again. Each time is a beat, in which the
// stages of a pipeline work on different batches. A lap is `period` beats: it takes `batches` batches on each replica
// and, in training, makes one update.
typedef struct {
    int32_t period; // 0 if the steps run once, and then all else is 0 too
    int32_t laps, batches, replicas;
} Repetition;

// While only the first replica's program is written: which replicas make a copy, and from whose memory.
enum { EACH_REPLICA = -1 }; // as a sender, the receiver itself
typedef struct {
    int8_t sender, receiver;
} Route;
#define WITHIN_EACH ((Route){EACH_REPLICA, EACH_REPLICA})

enum { MAX_BEATS = 1 << 22 }; // in a run

// When a step of such a program runs: in `beats` beats of each lap, from `first_beat` on.
typedef struct {
    int32_t first_beat, beats;
    // If not 0, the nth run of an exchange is for slot n % slots, and both ends of its copies lie so many strides
    // further on. That is how a port streams its batches, and how a stash is a ring.
    int32_t slots;
    int64_t from_stride, to_stride; // bytes
    // If not 0, a transfer to or from the host goes on in the background. Any other step of that stream waits for it.
    int32_t stream;
    int32_t stage; // for the report: counted from 1, and 0 for the update and for what joins the stages
} Cadence;

typedef enum {
    JUMP_WITHIN,   // to step `first`
    JUMP_ENDS_RUN, // no further lap runs
    JUMP_TO_HOST,  // the host works on an output port, and then the run goes on: see Machine
} JumpKind;

typedef struct {
    StepKind kind;
    uint32_t first, count;
    Address condition;
    char *name;      // what it does, such as "Conv+AddBias+Relu"
    char *origin;    // the ONNX nodes that it comes from
    double flops;    // of the op as the model states it, whatever the algorithm
    bool feeds_next; // only the next step reads its result, and they are in one banded run: see backend/host/bands.h
    int64_t rounds;  // if not 0, a backward jump is taken until its loop has run so many times
    JumpKind jump;
    uint32_t port; // of a JUMP_TO_HOST
    Cadence cadence;
} Step;

#define SERIAL_SUFFIX " serial phases" // ends the names of steps that run an op a part at a time

// What a port holds that the tiles have no room for. That lies in off-chip memory, if the device has enough.
typedef enum { SPILL_NONE, SPILL_STATE, SPILL_WEIGHT } Spill;

// An input or output: a dense row-major array in the caller's memory.
typedef struct {
    char *name;
    Type type;
    int updates; // for an output, the input that the caller binds to the same memory, or -1
    Spill spill;
} Port;

typedef enum {
    BUFFER_ACTIVATION,
    BUFFER_TEMPORARY,
    BUFFER_EXCHANGE, // receives an operand that lives elsewhere
    BUFFER_WEIGHT,   // written during setup, and live from then on
    BUFFER_KIND_COUNT,
} BufferKind;

// What a stretch of a tile's memory holds, and when. The report reads these; running a program does not.
typedef struct {
    int64_t bytes;
    uint32_t tile, offset;
    uint32_t first_step, last_step;
    uint32_t name; // of the tensor that it is part of, in program->names
    uint32_t kind; // BufferKind
} Allocation;

typedef struct {
    Device device;
    GArray *inputs, *outputs; // Port
    GPtrArray *weights;       // Tensor *: read-only, and perhaps shared with other programs
    GArray *tile_bytes;       // int64_t: the extent of each tile's addresses; on the host, the arena's size
    GArray *kernels;          // Kernel
    GArray *vertices;         // Vertex
    GArray *addresses;        // Address
    GArray *copies;           // Copy
    GArray *steps;            // Step
    uint32_t setup_steps;     // the first steps, which run once: they put weights on their tiles
    GArray *allocations;      // Allocation
    GPtrArray *names;         // char *
    // On tiles, a run fails where f16 arithmetic or a checked cast would store a finite number as an infinity. Training
    // goes without, since it finds its loss scale by overflowing.
    bool traps_overflow;
    Repetition repetition;
} Program;

// The arrays own what their elements point to (names, attributes, operand lists), and free it with g_free.
Program *program_new(const Device *device);
Program *program_ref(Program *program);
void program_unref(Program *program);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Program, program_unref)

static inline uint32_t program_input_memory(const Program *program, int input) {
    return program->tile_bytes->len + input;
}
static inline uint32_t program_output_memory(const Program *program, int output) {
    return program_input_memory(program, (int)program->inputs->len) + output;
}
static inline uint32_t program_weight_memory(const Program *program, int weight) {
    return program_output_memory(program, (int)program->outputs->len) + weight;
}

static inline bool program_is_tile(const Program *program, uint32_t memory) {
    return memory < program->tile_bytes->len;
}
static inline const Kernel *program_kernel(const Program *program, uint32_t index) {
    return &g_array_index(program->kernels, Kernel, index);
}
static inline const Step *program_step(const Program *program, uint32_t index) {
    return &g_array_index(program->steps, Step, index);
}
static inline const Vertex *program_vertex(const Program *program, uint32_t index) {
    return &g_array_index(program->vertices, Vertex, index);
}
static inline const Copy *program_copy(const Program *program, uint32_t index) {
    return &g_array_index(program->copies, Copy, index);
}
static inline const Address *vertex_addresses(const Program *program, const Vertex *vertex) {
    return &g_array_index(program->addresses, Address, vertex->first_address);
}

static inline Address copy_target(const Program *program, const Copy *copy, uint32_t receiver) {
    return g_array_index(program->addresses, Address, copy->first_receiver + receiver) + copy->offset;
}

// How many times a step has run before this beat of a run of `laps` laps; -1 if it does not run in this beat.
static inline int64_t cadence_count(const Cadence *cadence, int64_t period, int64_t laps, int64_t beat) {
    if (period == 0)
        return 0;
    int64_t since = beat - cadence->first_beat, lap = since / period, within = since % period;
    return since >= 0 && within < cadence->beats && lap < laps ? lap * cadence->beats + within : -1;
}

// Checks that running the program cannot touch anything outside its memories, write to an input or a weight, or
// reach from a vertex into another tile.
bool program_verify(const Program *program, GError **error);
