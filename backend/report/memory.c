#include "backend/report/report.h"

json_t *report_string(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text ? text : "", -1);
    return json_string(valid);
}

static json_t *uses_json(const int64_t *bytes, int count) {
    json_t *uses = json_object();
    for (int use = 0; use < count; use++)
        json_object_set_new(uses, memory_use_name(use), json_integer(bytes[use]));
    return uses;
}

static json_t *uses_by_tile(const TileMemory *tiles, int count) {
    json_t *uses = json_object();
    for (int use = 0; use < USE_COUNT; use++) {
        json_t *row = json_array();
        for (int tile = 0; tile < count; tile++)
            json_array_append_new(row, json_integer(tiles[tile].bytes[use]));
        json_object_set_new(uses, memory_use_name(use), row);
    }
    return uses;
}

void report_tiles(json_t *report, const TileMemory *tiles, int count, bool with_maps) {
    json_t *totals = json_array();
    int64_t sums[USE_COUNT] = {0}, total = 0;
    int fullest = 0;
    for (int tile = 0; tile < count; tile++) {
        json_array_append_new(totals, json_integer(tiles[tile].total));
        total += tiles[tile].total;
        fullest = tiles[tile].total > tiles[fullest].total ? tile : fullest;
        for (int use = 0; use < USE_COUNT; use++)
            sums[use] += tiles[tile].bytes[use];
    }
    json_object_set_new(report, "tile_bytes", totals);
    json_object_set_new(report, "memory",
                        json_pack("{sI sf si sI sI so so}", "total", (json_int_t)total, "mean", (double)total / count,
                                  "fullest_tile", fullest, "fullest", (json_int_t)tiles[fullest].total, "fullest_step",
                                  (json_int_t)tiles[fullest].step, "by_use", uses_json(sums, USE_COUNT),
                                  "fullest_by_use", uses_json(tiles[fullest].bytes, USE_COUNT)));
    if (with_maps)
        json_object_set_new(report, "tile_uses", uses_by_tile(tiles, count));
}

// Lists the allocations by a key, with a list for each of `count` keys: first[key] starts it and next[] goes on.
// Entries count from 1, and 0 ends a list.
typedef struct {
    guint *first, *next;
} Lists;

static Lists list_by(const Program *program, size_t count, size_t (*key_of)(const Allocation *)) {
    Lists lists = {g_new0(guint, count + 1), g_new(guint, program->allocations->len + 1)};
    for (guint i = program->allocations->len; i > 0; i--) {
        size_t key = key_of(&g_array_index(program->allocations, Allocation, i - 1));
        lists.next[i] = lists.first[key];
        lists.first[key] = i;
    }
    return lists;
}

static void lists_clear(Lists *lists) {
    g_free(lists->first);
    g_free(lists->next);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Lists, lists_clear)

static const Allocation *entry(const Program *program, guint number) {
    return &g_array_index(program->allocations, Allocation, number - 1);
}

static size_t birth_of(const Allocation *allocation) {
    return allocation->first_step;
}

static size_t death_of(const Allocation *allocation) {
    return allocation->last_step;
}

void report_liveness(json_t *steps, const Program *program) {
    guint count = program->steps->len, tiles = program->tile_bytes->len;
    g_auto(Lists) births = list_by(program, count, birth_of);
    g_auto(Lists) deaths = list_by(program, count, death_of);
    g_autofree int64_t *on_tile = g_new0(int64_t, tiles);
    int64_t live[BUFFER_KIND_COUNT] = {0};
    for (guint step = 0; step < count; step++) {
        for (guint i = births.first[step]; i; i = births.next[i]) {
            live[entry(program, i)->kind] += entry(program, i)->bytes;
            on_tile[entry(program, i)->tile] += entry(program, i)->bytes;
        }
        int64_t fullest = 0;
        for (guint tile = 0; tile < tiles; tile++)
            fullest = MAX(fullest, on_tile[tile]);
        json_t *record = json_array_get(steps, json_array_size(steps) - count + step);
        json_object_set_new(record, "live", uses_json(live, BUFFER_KIND_COUNT));
        json_object_set_new(record, "live_fullest", json_integer(fullest));
        for (guint i = deaths.first[step]; i; i = deaths.next[i]) {
            live[entry(program, i)->kind] -= entry(program, i)->bytes;
            on_tile[entry(program, i)->tile] -= entry(program, i)->bytes;
        }
    }
}

// [bytes, tiles, bytes, tiles, ...]
static json_t *runs_of(const int64_t *on_tile, guint tiles) {
    json_t *runs = json_array();
    for (guint first = 0, end = 0; first < tiles; first = end) {
        while (end < tiles && on_tile[end] == on_tile[first])
            end++;
        json_array_append_new(runs, json_integer(on_tile[first]));
        json_array_append_new(runs, json_integer(end - first));
    }
    return runs;
}

static size_t tensor_of(const Allocation *allocation) {
    return (size_t)allocation->name * BUFFER_KIND_COUNT + allocation->kind;
}

void report_tensors(json_t *tensors, const Program *program, int64_t first_step, bool with_maps) {
    size_t count = (size_t)program->names->len * BUFFER_KIND_COUNT;
    g_auto(Lists) parts = list_by(program, count, tensor_of);
    g_autofree int64_t *on_tile = g_new0(int64_t, program->tile_bytes->len);
    for (size_t key = 0; key < count; key++) {
        int kind = (int)(key % BUFFER_KIND_COUNT), tiles = 0;
        if (!parts.first[key] || (kind != BUFFER_WEIGHT && kind != BUFFER_ACTIVATION))
            continue;
        json_int_t bytes = 0, most = 0, born = UINT32_MAX, dies = 0;
        for (guint i = parts.first[key]; i; i = parts.next[i]) {
            const Allocation *part = entry(program, i);
            tiles += on_tile[part->tile] == 0 && part->bytes > 0;
            on_tile[part->tile] += part->bytes;
            bytes += part->bytes;
            most = MAX(most, on_tile[part->tile]);
            born = MIN(born, part->first_step);
            dies = MAX(dies, part->last_step);
        }
        json_t *tensor =
            json_pack("{so ss sI si sI sI sI}", "name", report_string(program->names->pdata[key / BUFFER_KIND_COUNT]),
                      "use", memory_use_name(kind), "bytes", bytes, "tiles", tiles, "most_on_a_tile", most,
                      "first_step", first_step + born, "last_step", first_step + dies);
        if (with_maps)
            json_object_set_new(tensor, "map", runs_of(on_tile, program->tile_bytes->len));
        json_array_append_new(tensors, tensor);
        for (guint i = parts.first[key]; i; i = parts.next[i])
            on_tile[entry(program, i)->tile] = 0;
    }
}
