// Addresses are reused, so a buffer is poisoned again at the step where its life begins. That catches a read of what
// an earlier buffer, or an earlier run, left there.
#include "backend/tile/simulator/simulator.h"

#include "backend/fused/half_partials.h"

#include <string.h>

enum { POISON = 0xFF, WRITTEN = 1 }; // poison is a NaN in the floating types, and -1 in the others

struct MemoryCheck {
    const Program *program;
    char *const *memories;
    char **shadows; // by tile
    GBytes *storage;
    GPtrArray **births; // by step: const Allocation *, or NULL
};

MemoryCheck *memory_check_new(const Program *program, char *const *memories, GError **error) {
    const int64_t *extents = &g_array_index(program->tile_bytes, int64_t, 0);
    int64_t total = 0;
    for (guint tile = 0; tile < program->tile_bytes->len; tile++)
        total += extents[tile];
    GBytes *storage = bytes_allocate(total + 1, error);
    if (!storage)
        return NULL;
    MemoryCheck *check = g_new(MemoryCheck, 1);
    *check = (MemoryCheck){program, memories, g_new(char *, program->tile_bytes->len), storage,
                           g_new0(GPtrArray *, program->steps->len + 1)};
    char *next = (char *)g_bytes_get_data(storage, NULL);
    for (guint tile = 0; tile < program->tile_bytes->len; next += extents[tile++]) {
        check->shadows[tile] = next;
        memset(memories[tile], POISON, extents[tile]);
    }
    for (guint i = 0; i < program->steps->len; i++)
        // A buffer that is carried round a loop is not born again.
        if (program_step(program, i)->kind == STEP_JUMP && program_step(program, i)->jump == JUMP_WITHIN)
            return check;
    for (guint i = 0; i < program->allocations->len; i++) {
        Allocation *allocation = &g_array_index(program->allocations, Allocation, i);
        if (program->repetition.period && allocation->first_step == 0 &&
            allocation->last_step == program->steps->len - 1)
            continue;
        GPtrArray **born = &check->births[allocation->first_step];
        *born = *born ? *born : g_ptr_array_new();
        g_ptr_array_add(*born, allocation);
    }
    return check;
}

void memory_check_free(MemoryCheck *check) {
    for (guint i = 0; i < check->program->steps->len; i++)
        g_clear_pointer(&check->births[i], g_ptr_array_unref);
    g_free((void *)check->births);
    g_free((void *)check->shadows);
    g_bytes_unref(check->storage);
    g_free(check);
}

static View shadow_view(const MemoryCheck *check, const View *layout, Address address) {
    View view = *layout;
    view.data = check->shadows[address_memory(address)] + address_offset(address);
    return view;
}

static void mark_written(const View *shadow) {
    char marks[16];
    memset(marks, WRITTEN, sizeof marks);
    view_copy(shadow, &(View){shadow->type, {0}, marks});
}

static bool is_written(View shadow) {
    if (type_count(&shadow.type) == 0)
        return true;
    for (int axis = 0; axis < shadow.type.rank; axis++)
        shadow.type.dims[axis] = shadow.strides[axis] ? shadow.type.dims[axis] : 1;
    views_simplify(&shadow, 1);
    int rank = shadow.type.rank;
    int64_t run = dtype_size(shadow.type.dtype);
    if (shadow.strides[rank - 1] == 1)
        run *= shadow.type.dims[--rank];
    FOR_EACH_INDEX (index, shadow.type.dims, rank)
        if (memchr(view_at(&shadow, index), 0, run))
            return false;
    return true;
}

// Of one group, for a kernel whose second operand is weights in panels; or else -1.
static int64_t panel_columns(const Kernel *kernel) {
    const Op *op = &kernel->op;
    if (op->primitive == &gemm_primitive)
        return ((const GemmAttrs *)op->attrs)->columns;
    if (op->primitive == &half_partials_primitive)
        return ((const HalfPartialsAttrs *)op->attrs)->columns;
    if (op->primitive == &direct_conv_primitive)
        return ((const PackedConvAttrs *)op->attrs)->columns / kernel->operands[1].type.dims[0];
    return -1;
}

// The columns that fill up the last panel of a product's weights affect nothing, so they may be unwritten.
static bool are_panels_written(const Kernel *kernel, View shadow) {
    int64_t panels = shadow.type.dims[1], columns = panel_columns(kernel);
    if (type_count(&shadow.type) == 0)
        return is_written(shadow);
    View last = shadow;
    last.data += (panels - 1) * shadow.strides[1] * dtype_size(shadow.type.dtype);
    last.type.dims[1] = 1;
    last.type.dims[3] = (columns - (panels - 1) * PANEL) * (shadow.type.dims[3] / PANEL); // or pairs
    shadow.type.dims[1]--;
    return is_written(shadow) && is_written(last);
}

static bool check_vertex(const MemoryCheck *check, const Vertex *vertex, GError **error) {
    const Kernel *kernel = program_kernel(check->program, vertex->kernel);
    const Address *addresses = vertex_addresses(check->program, vertex);
    bool has_panels = panel_columns(kernel) >= 0;
    for (int i = 0; i < kernel_operand_count(kernel); i++) {
        View shadow = shadow_view(check, &kernel->operands[i], addresses[i]);
        if (i >= kernel->op.input_count)
            mark_written(&shadow);
        else if (!(has_panels && i == 1 ? are_panels_written(kernel, shadow) : is_written(shadow)))
            return fail(error, "a vertex of %s on tile %u reads bytes that nobody wrote, in operand %d",
                        kernel->op.primitive->name, vertex->tile, i);
    }
    return true;
}

static bool check_copy(const MemoryCheck *check, const Copy *copy, const Cadence *cadence, int64_t slot,
                       GError **error) {
    const View *layouts = program_kernel(check->program, copy->kernel)->operands;
    bool from_tile = program_is_tile(check->program, address_memory(copy->from));
    View from = from_tile ? shadow_view(check, &layouts[0], copy->from + slot * cadence->from_stride) : layouts[0];
    for (uint32_t receiver = 0; receiver < copy->receiver_count; receiver++) {
        Address target = copy_target(check->program, copy, receiver) + slot * cadence->to_stride;
        if (!program_is_tile(check->program, address_memory(target))) {
            if (from_tile && !is_written(from))
                return fail(error, "tile %u sends the host bytes that nobody wrote", address_memory(copy->from));
            continue;
        }
        View to = shadow_view(check, &layouts[1], target);
        if (from_tile)
            view_copy(&to, &from);
        else
            mark_written(&to);
    }
    return true;
}

bool memory_check_step(MemoryCheck *check, uint32_t index, int64_t slot, GError **error) {
    const Program *program = check->program;
    const Step *step = program_step(program, index);
    for (guint i = 0; check->births[index] && i < check->births[index]->len; i++) {
        const Allocation *born = check->births[index]->pdata[i];
        memset(check->memories[born->tile] + born->offset, POISON, born->bytes);
        memset(check->shadows[born->tile] + born->offset, 0, born->bytes);
    }
    for (uint32_t i = step->first; step->kind != STEP_JUMP && i < step->first + step->count; i++)
        if (!(step->kind == STEP_COMPUTE ? check_vertex(check, program_vertex(program, i), error)
                                         : check_copy(check, program_copy(program, i), &step->cadence, slot, error))) {
            g_prefix_error(error, "memory check: step %u, %s: ", index, step->name);
            return false;
        }
    return true;
}
