// Prints a program for people: its ports, weights, steps and buffers. The host's steps show every kernel and where its
// operands lie. A tiled step has thousands of vertices or copies, so it is summarised.
#include "backend/program/print.h"

#include "backend/fused/contractions.h"
#include "backend/program/offchip.h"
#include "backend/target.h"
#include "ir/text/text.h"

#include <inttypes.h>

enum { KERNELS_OF_A_TILED_STEP = 3 };

#define INDENT "       "

static bool is_tiled(const Program *program) {
    return program->device.target->tiled;
}

static void append_count(GString *out, int64_t count, const char *one, const char *many) {
    g_string_append_printf(out, "%" PRId64 " %s", count, count == 1 ? one : many);
}

// ---- ports and weights

static void print_ports(GString *out, const Program *program, const GArray *ports, const char *role) {
    for (guint i = 0; i < ports->len; i++) {
        const Port *port = &g_array_index(ports, Port, i);
        g_string_append_printf(out, "%s%u: %s ", role, i, type_text(&port->type).text);
        append_quoted(out, port->name);
        if (ports == program->outputs && port->updates >= 0)
            g_string_append_printf(out, " updates input%d", port->updates);
        g_string_append_c(out, '\n');
    }
}

static void print_weights(GString *out, const Program *program) {
    for (guint i = 0; i < program->weights->len; i++) {
        const Type *type = &((const Tensor *)program->weights->pdata[i])->type;
        g_string_append_printf(out, "weight%u: %s, %" PRId64 " bytes\n", i, type_text(type).text, type_bytes(type));
    }
}

static void print_address(GString *out, const Program *program, Address address) {
    uint32_t memory = address_memory(address);
    if (memory >= program_weight_memory(program, 0))
        g_string_append_printf(out, "weight%u", memory - program_weight_memory(program, 0));
    else if (memory >= program_output_memory(program, 0))
        g_string_append_printf(out, "output%u", memory - program_output_memory(program, 0));
    else if (memory >= program_input_memory(program, 0))
        g_string_append_printf(out, "input%u", memory - program_input_memory(program, 0));
    else if (is_tiled(program))
        g_string_append_printf(out, "tile%u", memory);
    else
        g_string_append(out, "arena");
    if (address_offset(address) || program_is_tile(program, memory))
        g_string_append_printf(out, "+%" PRIu64, address_offset(address));
}

// ---- compute steps

// NULL for an operand that is a plain array, and not weights in panels.
static const WeightLayout *layout_of(const Op *op, int operand) {
    if (op->primitive == &gemm_primitive && operand == 1)
        return &((const GemmAttrs *)op->attrs)->layout;
    if (op->primitive == &direct_conv_primitive && operand == 1)
        return &((const PackedConvAttrs *)op->attrs)->layout;
    bool reads_matrix = op->primitive == &unpack_panels_primitive || op->primitive == &gather_packed_primitive;
    return reads_matrix && operand == 0 ? &((const PackedMatrixAttrs *)op->attrs)->layout : NULL;
}

// Panels that are in no narrow format go by their element type.
static const char *format_name(const WeightLayout *layout, DType dtype) {
    if (layout->format != WEIGHTS_F32)
        return weight_format_name(layout->format);
    return dtype == DT_I8 ? "i8-quads" : dtype == DT_I16 ? "i16-pairs" : dtype_name(dtype);
}

static void print_operand(GString *out, const Kernel *kernel, int operand) {
    const View *view = &kernel->operands[operand];
    g_string_append_printf(out, INDENT "    %-5s %s", operand < kernel->op.input_count ? "read" : "write",
                           type_text(&view->type).text);
    if (!view_is_dense(view))
        for (int axis = 0; axis < view->type.rank; axis++)
            g_string_append_printf(out, "%s%" PRId64 "%s", axis ? "," : " strides [", view->strides[axis],
                                   axis + 1 < view->type.rank ? "" : "]");
    const WeightLayout *layout = layout_of(&kernel->op, operand);
    if (layout)
        g_string_append_printf(out, " format %s", format_name(layout, view->type.dtype));
}

// The vertices of one step that share a kernel.
typedef struct {
    const Vertex *first;
    int64_t count;
} KernelUse;

static void print_kernel(GString *out, const Program *program, const KernelUse *use) {
    const Kernel *kernel = program_kernel(program, use->first->kernel);
    const Primitive *primitive = kernel->op.primitive;
    g_string_append_printf(out, INDENT "%" PRId64 " x kernel%u: %s", use->count, use->first->kernel, primitive->name);
    if (primitive->fields)
        fields_print(primitive->fields, kernel->op.attrs, out);
    g_string_append_c(out, '\n');
    for (int i = 0; i < kernel_operand_count(kernel); i++) {
        print_operand(out, kernel, i);
        g_string_append(out, use->count > 1 ? " first at " : " at ");
        print_address(out, program, vertex_addresses(program, use->first)[i]);
        g_string_append_c(out, '\n');
    }
}

static int commonest_first(const void *a, const void *b) {
    int64_t left = ((const KernelUse *)a)->count, right = ((const KernelUse *)b)->count;
    return (left < right) - (left > right);
}

static GArray *list_kernels(const Program *program, const Step *step) {
    GArray *uses = g_array_new(false, false, sizeof(KernelUse));
    g_autoptr(GHashTable) positions = g_hash_table_new(NULL, NULL); // kernel -> its index in `uses`, plus 1
    for (uint32_t i = 0; i < step->count; i++) {
        const Vertex *vertex = program_vertex(program, step->first + i);
        guint position = GPOINTER_TO_UINT(g_hash_table_lookup(positions, GUINT_TO_POINTER(vertex->kernel)));
        if (!position) {
            position = g_array_append_vals(uses, &(KernelUse){.first = vertex}, 1)->len;
            g_hash_table_insert(positions, GUINT_TO_POINTER(vertex->kernel), GUINT_TO_POINTER(position));
        }
        g_array_index(uses, KernelUse, position - 1).count++;
    }
    g_array_sort(uses, commonest_first);
    return uses;
}

// Prints how some amount is spread over the tiles, given each tile's share.
static void print_spread(GString *out, const Program *program, const int64_t *shares) {
    int64_t tiles = 0, most = 0;
    guint first = 0, last = 0;
    for (guint tile = 0; tile < program->tile_bytes->len; tile++) {
        if (!shares[tile])
            continue;
        first = tiles++ ? first : tile;
        last = tile;
        most = MAX(most, shares[tile]);
    }
    if (tiles == 0)
        g_string_append(out, "no tile");
    else if (tiles == 1)
        g_string_append_printf(out, "tile %u", first);
    else
        g_string_append_printf(out, "%" PRId64 " tiles in %u..%u, at most %" PRId64 " a tile", tiles, first, last,
                               most);
}

static void print_mapping(GString *out, const Program *program, const Step *step) {
    g_autofree int64_t *vertices = g_new0(int64_t, program->tile_bytes->len);
    for (uint32_t i = 0; i < step->count; i++)
        vertices[program_vertex(program, step->first + i)->tile]++;
    g_string_append(out, INDENT "mapped to ");
    print_spread(out, program, vertices);
    g_string_append_c(out, '\n');
}

static void print_compute(GString *out, const Program *program, const Step *step) {
    g_autoptr(GArray) uses = list_kernels(program, step);
    guint shown = uses->len;
    if (is_tiled(program)) {
        print_mapping(out, program, step);
        shown = MIN(shown, KERNELS_OF_A_TILED_STEP);
    }
    for (guint i = 0; i < shown; i++)
        print_kernel(out, program, &g_array_index(uses, KernelUse, i));
    if (shown < uses->len) {
        g_string_append(out, INDENT "and ");
        append_count(out, uses->len - shown, "rarer kernel\n", "rarer kernels\n");
    }
}

// ---- exchanges

// Counts of bytes have an entry for each tile, and then these.
enum { PLACE_HOST, PLACE_OFFCHIP, OTHER_PLACES };

static guint place_of(const Program *program, uint32_t memory, bool uses_offchip) {
    guint tiles = program->tile_bytes->len;
    if (memory < tiles)
        return memory;
    bool is_kept = memory >= program_weight_memory(program, 0) || spill_in(program, memory);
    return tiles + (uses_offchip && is_kept ? PLACE_OFFCHIP : PLACE_HOST);
}

static void print_traffic(GString *out, const Program *program, const int64_t *bytes, const char *verb,
                          const char *preposition) {
    static const char *const places[] = {[PLACE_HOST] = "the host", [PLACE_OFFCHIP] = "off-chip memory"};
    const int64_t *elsewhere = bytes + program->tile_bytes->len;
    int64_t on_tiles = 0;
    for (guint tile = 0; tile < program->tile_bytes->len; tile++)
        on_tiles += bytes[tile];
    for (int i = 0; i < OTHER_PLACES; i++)
        if (elsewhere[i])
            g_string_append_printf(out, INDENT "%s %" PRId64 " bytes %s %s\n", verb, elsewhere[i], preposition,
                                   places[i]);
    if (on_tiles) {
        g_string_append_printf(out, INDENT "%s %" PRId64 " bytes %s ", verb, on_tiles, preposition);
        print_spread(out, program, bytes);
        g_string_append_c(out, '\n');
    }
}

static void print_exchange(GString *out, const Program *program, const Step *step, bool uses_offchip) {
    guint places = program->tile_bytes->len + OTHER_PLACES;
    g_autofree int64_t *sent = g_new0(int64_t, places), *received = g_new0(int64_t, places);
    for (uint32_t i = 0; i < step->count; i++) {
        const Copy *copy = program_copy(program, step->first + i);
        int64_t bytes = type_bytes(&program_kernel(program, copy->kernel)->operands[1].type);
        sent[place_of(program, address_memory(copy->from), uses_offchip)] += bytes;
        for (uint32_t receiver = 0; receiver < copy->receiver_count; receiver++)
            received[place_of(program, address_memory(copy_target(program, copy, receiver)), uses_offchip)] += bytes;
    }
    print_traffic(out, program, sent, "sends", "from");
    print_traffic(out, program, received, "delivers", "to");
}

// ---- steps

static void print_heading(GString *out, const Program *program, guint index) {
    const Step *step = program_step(program, index);
    g_string_append_printf(out, "%4u %s", index, index < program->setup_steps ? "setup " : "");
    if (step->kind == STEP_COMPUTE) {
        append_count(g_string_append(out, "compute "), step->count, "vertex", "vertices");
    } else if (step->kind == STEP_EXCHANGE) {
        append_count(g_string_append(out, "exchange "), step->count, "copy", "copies");
    } else {
        g_string_append_printf(out, "jump to %u", step->first);
        if (step->count)
            print_address(g_string_append(out, " if false at "), program, step->condition);
        if (step->rounds)
            g_string_append_printf(out, " for %" G_GINT64_FORMAT " rounds", step->rounds);
    }
    if (step->jump)
        g_string_append(out, step->jump == JUMP_ENDS_RUN ? " ending the run" : " by way of the host");
    if (step->cadence.beats)
        g_string_append_printf(out, " in beats %d..%d", step->cadence.first_beat,
                               step->cadence.first_beat + step->cadence.beats - 1);
    if (step->cadence.slots > 1)
        g_string_append_printf(out, " through %d slots", step->cadence.slots);
    append_printable(g_string_append(out, ": "), step->name ? step->name : "");
    if (step->feeds_next)
        g_string_append(out, ", in bands with the next");
    if (step->origin && *step->origin)
        append_printable(g_string_append(out, "  # "), step->origin);
    g_string_append_c(out, '\n');
}

static void print_steps(GString *out, const Program *program) {
    bool uses_offchip = fits_offchip(program);
    for (guint i = 0; i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        print_heading(out, program, i);
        if (step->kind == STEP_COMPUTE)
            print_compute(out, program, step);
        else if (step->kind == STEP_EXCHANGE)
            print_exchange(out, program, step, uses_offchip && i >= program->setup_steps);
    }
}

// ---- buffers

static void print_buffer(GString *out, const Program *program, const Allocation *buffer) {
    static const char *const kinds[BUFFER_KIND_COUNT] = {[BUFFER_ACTIVATION] = "activation",
                                                         [BUFFER_TEMPORARY] = "temporary",
                                                         [BUFFER_EXCHANGE] = "exchange",
                                                         [BUFFER_WEIGHT] = "weight"};
    g_string_append_printf(out, "%s ", kinds[buffer->kind]);
    append_quoted(out, program->names->pdata[buffer->name]);
    g_string_append_printf(out, ": live in steps %u..%u, %" PRId64 " bytes ", buffer->first_step, buffer->last_step,
                           buffer->bytes);
}

static void print_arena(GString *out, const Program *program) {
    for (guint i = 0; i < program->allocations->len; i++) {
        const Allocation *buffer = &g_array_index(program->allocations, Allocation, i);
        print_buffer(out, program, buffer);
        g_string_append_printf(out, "at arena+%u\n", buffer->offset);
    }
}

static int by_tensor(const void *left, const void *right) {
    const Allocation *a = left, *b = right;
    return a->name != b->name ? (a->name > b->name) - (a->name < b->name) : (int)a->kind - (int)b->kind;
}

// One line for all the pieces of a tensor that are of one kind.
static void print_tensors(GString *out, const Program *program) {
    g_autoptr(GArray) pieces = g_array_copy(program->allocations);
    g_array_sort(pieces, by_tensor);
    for (guint i = 0; i < pieces->len;) {
        g_autofree int64_t *bytes = g_new0(int64_t, program->tile_bytes->len);
        Allocation whole = g_array_index(pieces, Allocation, i);
        for (whole.bytes = 0; i < pieces->len && by_tensor(&whole, &g_array_index(pieces, Allocation, i)) == 0; i++) {
            const Allocation *piece = &g_array_index(pieces, Allocation, i);
            bytes[piece->tile] += piece->bytes;
            whole.bytes += piece->bytes;
            whole.first_step = MIN(whole.first_step, piece->first_step);
            whole.last_step = MAX(whole.last_step, piece->last_step);
        }
        print_buffer(out, program, &whole);
        print_spread(g_string_append(out, "on "), program, bytes);
        g_string_append_c(out, '\n');
    }
}

static void print_buffers(GString *out, const Program *program) {
    const int64_t *extents = &g_array_index(program->tile_bytes, int64_t, 0);
    if (is_tiled(program)) {
        print_spread(g_string_append(out, "\nbuffers, on "), program, extents);
        print_tensors(g_string_append(out, ":\n"), program);
    } else {
        g_string_append_printf(out, "\nbuffers, in an arena of %" PRId64 " bytes:\n", extents[0]);
        print_arena(out, program);
    }
}

char *program_to_text(const Program *program) {
    GString *out = g_string_new("program for ");
    append_printable(out, program->device.name);
    append_count(g_string_append(out, ": "), program->steps->len, "step, ", "steps, ");
    append_count(out, program->kernels->len, "kernel\n\n", "kernels\n\n");
    print_ports(out, program, program->inputs, "input");
    print_ports(out, program, program->outputs, "output");
    print_weights(out, program);
    print_steps(g_string_append(out, "\nsteps:\n"), program);
    print_buffers(out, program);
    return g_string_free(out, false);
}
