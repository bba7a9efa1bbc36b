// Lives are stretched over loops, the buffers are placed, the setup is put in front, and every address is rewritten.
#include "backend/program/link.h"

#include "backend/target.h"

static Buffer *buffer_at(const GArray *buffers, guint index) {
    return &g_array_index(buffers, Buffer, index);
}

// A loop is named by the step of its backward jump. A buffer that is live both inside and outside a loop is needed in
// every round, so it covers the whole loop, and is born before it.
static void extend_over_loops(const Program *program, GArray *buffers) {
    int count = (int)program->steps->len;
    g_autofree int *innermost = g_new(int, count + 1), *parent = g_new(int, count + 1);
    innermost[count] = -1;
    for (int step = count - 1, loop = -1; step >= 0; step--) {
        while (loop >= 0 && (int)program_step(program, loop)->first > step)
            loop = parent[loop];
        if (program_step(program, step)->kind == STEP_JUMP && (int)program_step(program, step)->first <= step) {
            parent[step] = loop;
            loop = step;
        }
        innermost[step] = loop;
    }
    for (guint i = 0; i < buffers->len; i++) {
        Buffer *buffer = buffer_at(buffers, i);
        int first = buffer->first_step, last = buffer->last_step;
        if (first < 0)
            continue;
        for (int loop = innermost[MIN(last, count)]; loop >= 0 && (int)program_step(program, loop)->first > first;
             loop = parent[loop])
            buffer->last_step = loop;
        for (int loop = innermost[first]; loop >= 0 && loop < last; loop = parent[loop])
            buffer->first_step = MAX((int)program_step(program, loop)->first - 1, 0);
    }
}

static void prepend_setup(Program *program, const GArray *preloads) {
    if (preloads->len == 0)
        return;
    for (guint i = 0; i < program->steps->len; i++)
        if (program_step(program, i)->kind == STEP_JUMP)
            g_array_index(program->steps, Step, i).first++;
    Step setup = {STEP_EXCHANGE, program->copies->len, preloads->len, 0, g_strdup("Load weights"), g_strdup("")};
    g_array_prepend_val(program->steps, setup);
    g_array_append_vals(program->copies, preloads->data, preloads->len);
    program->setup_steps = 1;
}

static void resolve(const GArray *buffers, Address *address) {
    const Buffer *buffer = buffer_at(buffers, address_buffer(*address));
    *address = address_make(buffer->memory, buffer->offset + offset_in_buffer(*address));
}

static void resolve_addresses(Program *program, const GArray *buffers) {
    for (guint i = 0; i < program->addresses->len; i++)
        resolve(buffers, &g_array_index(program->addresses, Address, i));
    for (guint i = 0; i < program->copies->len; i++)
        resolve(buffers, &g_array_index(program->copies, Copy, i).from);
    for (guint i = 0; i < program->steps->len; i++)
        if (program_step(program, i)->kind == STEP_JUMP && program_step(program, i)->count)
            resolve(buffers, &g_array_index(program->steps, Step, i).condition);
}

// An Allocation's offset has 32 bits, so what lies further into the host's arena goes unrecorded.
static void record_allocations(Program *program, const GArray *buffers) {
    uint32_t shift = program->setup_steps, end = program->steps->len - 1;
    for (guint i = 0; i < buffers->len; i++) {
        const Buffer *b = buffer_at(buffers, i);
        if (b->external || b->first_step < 0 || b->offset > UINT32_MAX)
            continue;
        bool stays = b->lasts;
        Allocation allocation = {b->bytes,
                                 b->memory,
                                 (uint32_t)b->offset,
                                 stays ? 0 : b->first_step + shift,
                                 stays ? end : MIN(b->last_step + shift, end),
                                 b->name,
                                 b->kind};
        g_array_append_val(program->allocations, allocation);
    }
}

// The state that each tile will hold for what it receives. Unpinned buffers make room for that.
static int64_t *estimate_reserved(const Program *program, const GArray *buffers) {
    int64_t *bytes = g_new0(int64_t, program->tile_bytes->len);
    for (guint i = 0; i < program->copies->len; i++) {
        const Copy *copy = program_copy(program, i);
        for (uint32_t receiver = 0; receiver < copy->receiver_count; receiver++) {
            const Buffer *to = buffer_at(buffers, address_buffer(copy_target(program, copy, receiver)));
            if (!to->external)
                bytes[to->memory] += INSTRUCTION_BYTES;
        }
    }
    return bytes;
}

bool link_program(Program *program, GArray *buffers, const GArray *preloads, GError **error) {
    int limit = program->device.target->tiled ? MAX_BUFFERS : SHORT_NUMBERS;
    if (buffers->len + program->tile_bytes->len > (guint)limit)
        return fail(error, "the program needs %u buffers, and the limit is %d", buffers->len, limit);
    extend_over_loops(program, buffers);
    const Target *target = program->device.target;
    if (target->before_placing)
        target->before_placing(program, buffers);
    g_autofree int64_t *reserved = estimate_reserved(program, buffers);
    place_buffers(program, buffers, reserved);
    prepend_setup(program, preloads);
    resolve_addresses(program, buffers);
    record_allocations(program, buffers);
    return true;
}
