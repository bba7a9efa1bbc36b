// Verifies a program that may have come from anywhere. Each kernel is checked once, by its primitive's own inference,
// which leaves the reach of each of its operands. A vertex or a copy then costs a few comparisons an operand.
#include "backend/program/program.h"

#include "backend/target.h"
#include "ir/ops/map.h"

#include <inttypes.h>

// The bytes that an operand touches, relative to its address.
typedef struct {
    int64_t low, high;
    int alignment;
} Reach;

typedef struct {
    const Program *program;
    GArray *memory_bytes; // int64_t
    GArray *reaches;      // Reach, for the operands of each kernel in turn
    GArray *first_reach;  // guint, for each kernel
} Verifier;

static bool add_ports(Verifier *v, const GArray *ports, GError **error) {
    for (guint i = 0; i < ports->len; i++) {
        const Port *port = &g_array_index(ports, Port, i);
        if (!type_check(&port->type, error))
            return false;
        int64_t bytes = type_bytes(&port->type);
        g_array_append_val(v->memory_bytes, bytes);
    }
    return true;
}

static bool check_updates(const Program *program, GError **error) {
    for (guint i = 0; i < program->outputs->len; i++) {
        const Port *port = &g_array_index(program->outputs, Port, i);
        if (port->updates == -1)
            continue;
        if ((guint)port->updates >= program->inputs->len ||
            !type_equal(&port->type, &g_array_index(program->inputs, Port, port->updates).type))
            return fail(error, "output %u updates no input of its type", i);
    }
    return true;
}

static bool check_memories(Verifier *v, GError **error) {
    const Program *program = v->program;
    const Device *device = &program->device;
    if (!device_check(device, error))
        return false;
    if (program->tile_bytes->len != (guint)device_tile_count(device))
        return fail(error, "it lays out %u tiles for a device of %d", program->tile_bytes->len,
                    device_tile_count(device));
    int64_t limit = device->target->tiled ? device->bytes_per_tile : (int64_t)1 << ADDRESS_OFFSET_BITS;
    for (guint tile = 0; tile < program->tile_bytes->len; tile++) {
        int64_t bytes = g_array_index(program->tile_bytes, int64_t, tile);
        if (bytes < 0 || bytes > limit)
            return fail(error, "tile %u takes %" PRId64 " bytes of %" PRId64, tile, bytes, limit);
        g_array_append_val(v->memory_bytes, bytes);
    }
    if (!add_ports(v, program->inputs, error) || !add_ports(v, program->outputs, error))
        return false;
    for (guint i = 0; i < program->weights->len; i++) {
        int64_t bytes = type_bytes(&((const Tensor *)program->weights->pdata[i])->type);
        g_array_append_val(v->memory_bytes, bytes);
    }
    return check_updates(program, error);
}

static bool add_reach(Verifier *v, const View *view, bool written, GError **error) {
    if (!type_check(&view->type, error))
        return false;
    Reach reach = {.alignment = dtype_size(view->type.dtype)};
    const int64_t limit = (int64_t)1 << ADDRESS_OFFSET_BITS;
    for (int axis = 0; axis < view->type.rank; axis++)
        if (view->strides[axis] < -limit || view->strides[axis] > limit)
            return fail(error, "a stride is out of range");
    if (type_count(&view->type) > 0 &&
        (!view_reach(view, &reach.low, &reach.high) || reach.low < -limit || reach.high > limit))
        return fail(error, "an operand's strides overflow");
    if (written && reach.high - reach.low < type_bytes(&view->type))
        return fail(error, "an output overlaps itself");
    g_array_append_val(v->reaches, reach);
    return true;
}

static bool check_kernel(Verifier *v, const Kernel *kernel, GError **error) {
    const Op *op = &kernel->op;
    if (!op->primitive || !op->primitive->infer || op->input_count < 0 || op->output_count < 1)
        return fail(error, "it is not an operation");
    int count = kernel_operand_count(kernel);
    g_autofree Type *types = g_new0(Type, count);
    g_array_append_val(v->first_reach, v->reaches->len);
    for (int i = 0; i < count; i++) {
        if (!add_reach(v, &kernel->operands[i], i >= op->input_count, error))
            return false;
        if (i < op->input_count)
            types[i] = kernel->operands[i].type;
    }
    if (!op_infer(op, types, types + op->input_count, error))
        return false;
    for (int i = op->input_count; i < count; i++)
        if (!type_equal(&types[i], &kernel->operands[i].type))
            return fail(error, "%s gives %s, not %s", op->primitive->name, type_text(&types[i]).text,
                        type_text(&kernel->operands[i].type).text);
    return true;
}

static bool check_exists(const Verifier *v, uint32_t memory, GError **error) {
    return memory < v->memory_bytes->len || fail(error, "there is no memory %u", memory);
}

static bool check_access(const Verifier *v, Address address, const Reach *reach, bool written, GError **error) {
    const Program *program = v->program;
    uint32_t memory = address_memory(address);
    int64_t offset = (int64_t)address_offset(address);
    if (!check_exists(v, memory, error))
        return false;
    int64_t bytes = g_array_index(v->memory_bytes, int64_t, memory);
    if (offset + reach->low < 0 || offset + reach->high > bytes)
        return fail(error, "it reaches bytes %" PRId64 " to %" PRId64 ", outside a memory of %" PRId64,
                    offset + reach->low, offset + reach->high, bytes);
    if (offset & (MIN(reach->alignment, 8) - 1))
        return fail(error, "an operand is misaligned");
    bool is_output = memory >= program_output_memory(program, 0) && memory < program_weight_memory(program, 0);
    if (written && !is_output && !program_is_tile(program, memory))
        return fail(error, "it writes to an input or a weight");
    return true;
}

static const Reach *kernel_reaches(const Verifier *v, uint32_t kernel) {
    return &g_array_index(v->reaches, Reach, g_array_index(v->first_reach, guint, kernel));
}

static bool check_vertex(const Verifier *v, const Vertex *vertex, GError **error) {
    const Program *program = v->program;
    if (vertex->kernel >= program->kernels->len || !program_is_tile(program, vertex->tile))
        return fail(error, "its kernel or its tile does not exist");
    const Kernel *kernel = program_kernel(program, vertex->kernel);
    int count = kernel_operand_count(kernel);
    if ((uint64_t)vertex->first_address + count > program->addresses->len)
        return fail(error, "it lacks operands");
    const Address *addresses = vertex_addresses(program, vertex);
    const Reach *reaches = kernel_reaches(v, vertex->kernel);
    for (int i = 0; i < count; i++) {
        if (program->device.target->tiled && address_memory(addresses[i]) != vertex->tile)
            return fail(error, "operand %d is outside its tile, %u", i, vertex->tile);
        if (!check_access(v, addresses[i], &reaches[i], i >= kernel->op.input_count, error))
            return false;
    }
    return true;
}

static bool check_copy(const Verifier *v, const Copy *copy, GError **error) {
    const Op *op = copy->kernel < v->program->kernels->len ? &program_kernel(v->program, copy->kernel)->op : NULL;
    if (!op || op->primitive != &map_primitive || ((const MapAttrs *)op->attrs)->op != OP_COPY)
        return fail(error, "its kernel is not a copy");
    if (copy->receiver_count == 0 || copy->receiver_count > v->program->tile_bytes->len ||
        (uint64_t)copy->first_receiver + copy->receiver_count > v->program->addresses->len)
        return fail(error, "its receivers do not exist");
    const Reach *reaches = kernel_reaches(v, copy->kernel);
    for (uint32_t receiver = 0; receiver < copy->receiver_count; receiver++)
        if (!check_access(v, copy_target(v->program, copy, receiver), &reaches[1], true, error))
            return false;
    return check_access(v, copy->from, &reaches[0], false, error);
}

static bool check_slot(const Verifier *v, Address address, int64_t shift, const Reach *reach, GError **error) {
    return (address_memory(address + shift) == address_memory(address) || fail(error, "a slot is out of range")) &&
           check_access(v, address + shift, reach, false, error);
}

// The first slot has been checked. The second shows that all are aligned, and the last that all are in range.
static bool check_slots(const Verifier *v, const Step *step, GError **error) {
    const Cadence *cadence = &step->cadence;
    const int64_t limit = ((int64_t)1 << ADDRESS_OFFSET_BITS) / cadence->slots;
    if (step->kind != STEP_EXCHANGE || cadence->from_stride < 0 || cadence->from_stride > limit ||
        cadence->to_stride < 0 || cadence->to_stride > limit)
        return fail(error, "its slots are not those of an exchange");
    int64_t slots[] = {MIN(1, cadence->slots - 1), cadence->slots - 1};
    for (uint32_t i = step->first; i < step->first + step->count; i++)
        for (int k = 0; k < 2; k++) {
            const Copy *copy = program_copy(v->program, i);
            const Reach *reaches = kernel_reaches(v, copy->kernel);
            bool sound = check_slot(v, copy->from, slots[k] * cadence->from_stride, &reaches[0], error);
            for (uint32_t receiver = 0; sound && receiver < copy->receiver_count; receiver++)
                sound = check_slot(v, copy_target(v->program, copy, receiver), slots[k] * cadence->to_stride,
                                   &reaches[1], error);
            if (!sound)
                return false;
        }
    return true;
}

static bool check_cadence(const Verifier *v, guint index, GError **error) {
    const Program *program = v->program;
    const Step *step = program_step(program, index);
    const Cadence *c = &step->cadence;
    int64_t period = index < program->setup_steps ? 0 : program->repetition.period;
    if (period == 0)
        return !(c->first_beat || c->beats || c->slots || c->stream || c->stage || step->jump) ||
               fail(error, "it has beats, and does not repeat");
    if (c->first_beat < 0 || c->beats < 1 || c->beats > period || (int64_t)c->first_beat + c->beats > period + 1 ||
        c->slots < 0 || c->stream < 0 || c->stream > (int64_t)program->steps->len || c->stage < 0 ||
        c->stage > period || step->jump > JUMP_TO_HOST ||
        (step->jump == JUMP_TO_HOST && step->port >= program->outputs->len))
        return fail(error, "its beats are out of range");
    return c->slots == 0 || check_slots(v, step, error);
}

static bool check_repetition(const Program *program, GError **error) {
    const Repetition *r = &program->repetition;
    if (r->period == 0)
        return !(r->laps || r->batches || r->replicas) || fail(error, "it has laps, and does not repeat");
    return (program->device.target->tiled && r->period > 0 && r->laps > 0 &&
            (int64_t)r->period * r->laps <= MAX_BEATS && r->batches > 0 && r->batches <= r->period && r->replicas > 0 &&
            program->device.chips % r->replicas == 0) ||
           fail(error, "its beats, batches or replicas are out of range");
}

static bool is_state(const Program *program, uint32_t memory) {
    uint32_t output = memory - program_output_memory(program, 0);
    return output < program->outputs->len && g_array_index(program->outputs, Port, output).updates >= 0;
}

// The setup runs before there are any inputs or outputs, apart from state.
static bool check_setup_step(const Program *program, const Step *step, GError **error) {
    if (step->kind != STEP_EXCHANGE)
        return fail(error, "the setup holds only exchanges");
    for (uint32_t i = step->first; i < step->first + step->count; i++) {
        const Copy *copy = program_copy(program, i);
        uint32_t from = address_memory(copy->from);
        bool is_right = from >= program_weight_memory(program, 0) || is_state(program, from);
        for (uint32_t receiver = 0; receiver < copy->receiver_count; receiver++)
            is_right &= program_is_tile(program, address_memory(copy_target(program, copy, receiver)));
        if (!is_right)
            return fail(error, "the setup copies only from weights to tiles");
    }
    return true;
}

// A loop is a conditional jump past its end, the body, and a jump back to the first; or a body, and a jump
// back that counts its rounds. No other jump goes back.
static bool check_jump(const Verifier *v, guint index, GError **error) {
    const Program *program = v->program;
    const Step *step = program_step(program, index);
    if (index < program->setup_steps || step->first < program->setup_steps || step->first > program->steps->len ||
        step->count > 1)
        return fail(error, "it jumps out of the program");
    if (step->rounds != 0 && (step->rounds < 0 || step->rounds > MAX_ELEMENTS || step->count || step->first > index))
        return fail(error, "it counts rounds, and is not the end of a loop");
    const Step *test = step->first <= index && !step->rounds ? program_step(program, step->first) : NULL;
    if (test && (test->kind != STEP_JUMP || test->count != 1 || test->first != index + 1))
        return fail(error, "it jumps back, and not to the test of a loop");
    return step->count == 0 || check_access(v, step->condition, &(Reach){0, 1, 1}, false, error);
}

// `claimed` counts the vertices and the copies that earlier steps have named: none is run by two steps.
static bool check_step(const Verifier *v, guint index, uint64_t claimed[2], GError **error) {
    const Program *program = v->program;
    const Step *step = program_step(program, index);
    if (step->kind == STEP_JUMP)
        return check_jump(v, index, error);
    if (step->kind != STEP_COMPUTE && step->kind != STEP_EXCHANGE)
        return fail(error, "it is of no known kind");
    guint available = step->kind == STEP_COMPUTE ? program->vertices->len : program->copies->len;
    claimed[step->kind] += step->count;
    if ((uint64_t)step->first + step->count > available || claimed[step->kind] > available)
        return fail(error, "it names work that the program lacks");
    return index >= program->setup_steps || check_setup_step(program, step, error);
}

static bool check_allocation(const Program *program, const Allocation *a, GError **error) {
    if (!program_is_tile(program, a->tile) || a->name >= program->names->len || a->kind >= BUFFER_KIND_COUNT ||
        a->first_step > a->last_step || a->last_step >= program->steps->len || a->bytes < 0 ||
        a->bytes > g_array_index(program->tile_bytes, int64_t, a->tile) - a->offset)
        return fail(error, "it is out of range");
    return true;
}

static bool fail_at(const char *what, guint index, GError **error) {
    g_prefix_error(error, "%s %u: ", what, index);
    return false;
}

static bool check_program(Verifier *v, GError **error) {
    const Program *program = v->program;
    if (!check_memories(v, error) || !check_repetition(program, error))
        return false;
    if (program->setup_steps > program->steps->len)
        return fail(error, "its setup is longer than it is");
    // Loading resolves every address, whether or not anything uses it.
    for (guint i = 0; i < program->addresses->len; i++)
        if (!check_exists(v, address_memory(g_array_index(program->addresses, Address, i)), error))
            return fail_at("address", i, error);
    for (guint i = 0; i < program->kernels->len; i++)
        if (!check_kernel(v, program_kernel(program, i), error))
            return fail_at("kernel", i, error);
    for (guint i = 0; i < program->vertices->len; i++)
        if (!check_vertex(v, program_vertex(program, i), error))
            return fail_at("vertex", i, error);
    for (guint i = 0; i < program->copies->len; i++)
        if (!check_copy(v, program_copy(program, i), error))
            return fail_at("copy", i, error);
    uint64_t claimed[2] = {0};
    for (guint i = 0; i < program->steps->len; i++)
        if (!check_step(v, i, claimed, error) || !check_cadence(v, i, error))
            return fail_at("step", i, error);
    for (guint i = 0; i < program->allocations->len; i++)
        if (!check_allocation(program, &g_array_index(program->allocations, Allocation, i), error))
            return fail_at("allocation", i, error);
    return true;
}

bool program_verify(const Program *program, GError **error) {
    g_autoptr(GArray) memory_bytes = g_array_new(false, false, sizeof(int64_t));
    g_autoptr(GArray) reaches = g_array_new(false, false, sizeof(Reach));
    g_autoptr(GArray) first_reach = g_array_new(false, false, sizeof(guint));
    if (check_program(&(Verifier){program, memory_bytes, reaches, first_reach}, error))
        return true;
    g_prefix_error(error, "invalid program: ");
    return false;
}
