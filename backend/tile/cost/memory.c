// A tile's total is the extent of its addresses, its state and its code. The split by use comes from the program's
// allocations, at the step when the most bytes are live.
#include "backend/tile/cost/memory.h"

#include <inttypes.h>

enum {
    VERTEX_BYTES = 8,  // the codelet and its shared layouts
    POINTER_BYTES = 4, // for each operand
    TENSORS_NAMED = 4, // in a refusal
};

static int64_t *count_state(const Program *program) {
    int64_t *bytes = g_new0(int64_t, program->tile_bytes->len);
    for (guint i = 0; i < program->vertices->len; i++) {
        const Vertex *vertex = program_vertex(program, i);
        bytes[vertex->tile] +=
            VERTEX_BYTES + POINTER_BYTES * kernel_operand_count(program_kernel(program, vertex->kernel));
    }
    return bytes;
}

typedef struct {
    uint32_t step;
    int64_t bytes; // that become live, or negative, that are freed
} Change;

static int compare_changes(const void *left, const void *right) {
    const Change *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static uint32_t fullest_step(GArray *changes) {
    g_array_sort(changes, compare_changes);
    int64_t live = 0, most = 0;
    uint32_t step = 0;
    for (guint i = 0; i < changes->len; i++) {
        live += g_array_index(changes, Change, i).bytes;
        if (live > most) {
            most = live;
            step = g_array_index(changes, Change, i).step;
        }
    }
    return step;
}

static bool is_live(const Allocation *allocation, uint32_t step) {
    return allocation->first_step <= step && step <= allocation->last_step;
}

TileMemory *account_memory(const Program *program) {
    guint tiles = program->tile_bytes->len;
    TileMemory *memory = g_new0(TileMemory, tiles);
    g_autoptr(GPtrArray) changes = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (guint tile = 0; tile < tiles; tile++)
        g_ptr_array_add(changes, g_array_new(false, false, sizeof(Change)));
    for (guint i = 0; i < program->allocations->len; i++) {
        const Allocation *a = &g_array_index(program->allocations, Allocation, i);
        g_array_append_vals(changes->pdata[a->tile],
                            (Change[]){{a->first_step, a->bytes}, {a->last_step + 1, -a->bytes}}, 2);
    }
    g_autofree int64_t *code = count_code(program), *state = count_state(program);
    for (guint tile = 0; tile < tiles; tile++) {
        TileMemory *m = &memory[tile];
        m->step = fullest_step(changes->pdata[tile]);
        m->bytes[USE_PADDING] = g_array_index(program->tile_bytes, int64_t, tile);
        m->bytes[USE_CODE] = code[tile];
        m->bytes[USE_STATE] = state[tile];
        m->total = m->bytes[USE_PADDING] + code[tile] + state[tile];
    }
    for (guint i = 0; i < program->allocations->len; i++) {
        const Allocation *a = &g_array_index(program->allocations, Allocation, i);
        if (is_live(a, memory[a->tile].step)) {
            memory[a->tile].bytes[a->kind] += a->bytes;
            memory[a->tile].bytes[USE_PADDING] -= a->bytes;
        }
    }
    return memory;
}

static void list_largest_tensors(const Program *program, guint tile, uint32_t step, GString *out) {
    g_autofree int64_t *bytes = g_new0(int64_t, program->names->len + 1);
    for (guint i = 0; i < program->allocations->len; i++) {
        const Allocation *a = &g_array_index(program->allocations, Allocation, i);
        if (a->tile == tile && is_live(a, step))
            bytes[a->name] += a->bytes;
    }
    for (int listed = 0; listed < TENSORS_NAMED; listed++) {
        guint largest = 0;
        for (guint name = 1; name < program->names->len; name++)
            largest = bytes[name] > bytes[largest] ? name : largest;
        if (bytes[largest] == 0)
            return;
        g_string_append_printf(out, "%s%s (%" PRId64 " bytes)", listed ? ", " : "; the largest live tensors there are ",
                               (const char *)program->names->pdata[largest], bytes[largest]);
        bytes[largest] = 0;
    }
}

bool check_tiles_fit(const Program *program, GError **error) {
    g_autofree int64_t *totals = count_code(program), *state = count_state(program);
    guint fullest = 0;
    for (guint tile = 0; tile < program->tile_bytes->len; tile++) {
        totals[tile] += state[tile] + g_array_index(program->tile_bytes, int64_t, tile);
        fullest = totals[tile] > totals[fullest] ? tile : fullest;
    }
    if (totals[fullest] <= program->device.bytes_per_tile)
        return true;

    g_autofree TileMemory *memory = account_memory(program);
    const TileMemory *m = &memory[fullest];
    const Step *step = program_step(program, m->step);
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "out of tile memory on %s: tile %u needs %" PRId64 " bytes of its %" PRId64 " at step %u, %s",
                    program->device.name, fullest, m->total, program->device.bytes_per_tile, m->step, step->name);
    if (step->origin && *step->origin)
        g_string_append_printf(text, " (node %s)", step->origin);
    list_largest_tensors(program, fullest, m->step, text);
    return fail(error, "%s; code and vertex state take %" PRId64 " bytes", text->str,
                m->bytes[USE_CODE] + m->bytes[USE_STATE]);
}
