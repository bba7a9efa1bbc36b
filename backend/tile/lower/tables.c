// Every tile of a table works in every round, so tables take as few as their size allows. They are cut between columns
// first: a cut between rounds has the tiles that lack the row send zeros, to be joined with it.
#include "backend/tile/lower/tables.h"

#include "backend/fused/control.h"
#include "backend/tile/lower/job.h"
#include "ir/ops/indexing.h"

enum {
    TABLES_A_TILE = 12, // a block takes at most this share of a tile's memory, if there are tiles enough
    NARROWEST_BYTES = 16,
    ROUNDS = 1,
    COLUMNS = 2,
};

static Dims table_block(const Device *device, const Type *type) {
    int64_t size = dtype_size(type->dtype), columns = type->dims[COLUMNS];
    int64_t parts = MIN(ceil_div(type_bytes(type) * TABLES_A_TILE, device->bytes_per_tile), device->tiles);
    int64_t width = block_length(columns, MAX(parts, worthwhile_parts(columns * size, device->tiles)),
                                 ceil_div(NARROWEST_BYTES, size));
    int64_t across = ceil_div(columns, width), down = MIN(ceil_div(parts, across), device->tiles / across);
    return DIMS(1, block_length(type->dims[ROUNDS], size > 8 ? 1 : down, 1), width); // parts are joined as integers
}

// The pieces go down each run of columns in turn.
static void add_pieces(Mapper *m, Mapping *table) {
    Dims extents = type_dims(&table->type), block = table_block(m->device, &table->type);
    g_autofree int *tiles = g_new(int, block_count(extents, block));
    choose_tiles(m, (int)block_count(extents, block), false, tiles);
    for (int64_t column = 0, i = 0; column < extents.at[COLUMNS]; column += block.at[COLUMNS])
        for (int64_t round = 0; round < extents.at[ROUNDS]; round += block.at[ROUNDS], i++) {
            Box box = {3,
                       {0, round, column},
                       {1, MIN(round + block.at[ROUNDS], extents.at[ROUNDS]),
                        MIN(column + block.at[COLUMNS], extents.at[COLUMNS])}};
            Operand memory =
                allocate_box(m, tiles[i], table->type.dtype, &box, NO_DIMS, BUFFER_ACTIVATION, table->name);
            mapping_add(table, &box, tiles[i], &memory);
        }
}

Mapping *table_of(Mapper *m, const Value *value, Mapping *contents, const char *origin) {
    Type type = type_make(dtype_of(value), DIMS(1, dim_of(value, 0), count_of(value) / dim_of(value, 0)));
    Mapping *table = mapper_keep(m, mapping_new(&type, tensor_name(value), COLUMNS));
    if (count_of(value) > 0)
        add_pieces(m, table);
    if (contents) {
        contents = reshaped(m, contents, type_dims(&type));
        assembler_step(m->assembler, STEP_EXCHANGE, "Sequence", origin, 0);
        copy_mapping(m, contents, table);
    }
    return table;
}

// A job has a task for each piece of the table, on its tile. The task's box is the piece's part of a row, and then its
// rounds.
enum { TASK_ROUNDS = 3 };

static Box row_part(const Box *box) {
    return (Box){3, {0, 0, box->begin[COLUMNS]}, {1, 1, box->end[COLUMNS]}};
}

static Box gather_reads(G_GNUC_UNUSED const Job *job, int feed, const Box *task) {
    Box piece = row_part(task);
    piece.begin[ROUNDS] = task->begin[TASK_ROUNDS];
    piece.end[ROUNDS] = task->end[TASK_ROUNDS];
    return feed == 0 ? piece : (Box){2, {0}, {1, 1}};
}

static void emit_gather(G_GNUC_UNUSED const Job *job, Assembler *assembler, int tile, const Box *task,
                        Operand *operands) {
    assembler_vertex(assembler, tile, &(Op){&gather_primitive, &(GatherAttrs){task->begin[TASK_ROUNDS]}, 2, 1},
                     operands);
}

static void emit_join(G_GNUC_UNUSED const Job *job, Assembler *assembler, int tile, Operand *operands) {
    emit_reduction(assembler, tile, OP_OR, operands);
}

static Feed index_feed(Mapper *m, const Mapping *index) {
    return (Feed){mapper_keep(m, mapping_select_axes(index, DIMS(-1, -1))), dims_iota(2), true};
}

Mapping *table_row(Mapper *m, Mapping *table, const Mapping *index, const Value *like, const char *origin) {
    if (count_of(like) == 0)
        return mapper_keep(m, blank_mapping(m, like));
    Type type = type_make(dtype_of(like), DIMS(1, 1, count_of(like)));
    Mapping *row = mapper_keep(m, mapping_new(&type, table->name, COLUMNS));
    g_autoptr(GArray) tasks = g_array_new(false, false, sizeof(Box)), tiles = g_array_new(false, false, sizeof(int));
    for (guint i = 0; i < table->pieces->len; i++) {
        const Piece *piece = mapping_piece(table, i);
        Box task = row_part(&piece->box);
        task.begin[task.rank] = piece->box.begin[ROUNDS];
        task.end[task.rank++] = piece->box.end[ROUNDS];
        g_array_append_val(tasks, task);
        g_array_append_val(tiles, piece->tile);
    }
    lower_job(m, &(Job){.name = "Row",
                        .origin = origin,
                        .tasks = tasks,
                        .parts = (int)ceil_div(table->type.dims[ROUNDS], mapping_piece(table, 0)->box.end[ROUNDS]),
                        .tiles = tiles,
                        .feeds = (Feed[]){{table, dims_iota(3), true}, index_feed(m, index)},
                        .feed_count = 2,
                        .overwrites = -1,
                        .outputs = &row,
                        .output_count = 1,
                        .order = dims_iota(3),
                        .partial_dtype = type.dtype,
                        .reads = gather_reads,
                        .emit = emit_gather,
                        .emit_combine = emit_join});
    return reshaped(m, row, dims_of(like));
}

void table_put_row(Mapper *m, const Mapping *table, const Mapping *index, Mapping *row, const char *origin) {
    int count = (int)table->pieces->len;
    if (count == 0)
        return;
    Feed feeds[] = {index_feed(m, index), {reshaped(m, row, DIMS(1, 1, table->type.dims[COLUMNS])), dims_iota(3)}};
    g_autofree Need *indices = g_new(Need, count), *parts = g_new(Need, count);
    for (int i = 0; i < count; i++) {
        indices[i] = (Need){mapping_piece(table, i)->tile, {2, {0}, {1, 1}}};
        parts[i] = (Need){indices[i].tile, row_part(&mapping_piece(table, i)->box)};
    }
    assembler_step(m->assembler, STEP_EXCHANGE, "Stack", origin, 0);
    deliver(m, &feeds[0], indices, count, BUFFER_EXCHANGE);
    deliver(m, &feeds[1], parts, count, BUFFER_EXCHANGE);
    assembler_step(m->assembler, STEP_COMPUTE, "Stack", origin, 0);
    for (int i = 0; i < count; i++) {
        const Piece *piece = mapping_piece(table, i);
        PutRowAttrs attrs = {piece->box.begin[ROUNDS], piece->box.end[ROUNDS] - piece->box.begin[ROUNDS]};
        assembler_vertex(
            m->assembler, piece->tile, &(Op){&put_row_primitive, &attrs, 2, 1},
            (Operand[]){indices[i].operand, parts[i].operand, piece_operand(piece, table->type.dtype, &piece->box)});
    }
}
