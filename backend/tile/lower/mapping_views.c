// Views of a mapping, piece by piece. A reshape is taken apart into merges and splits of single axes, each of which
// may break a piece into several.
#include "backend/tile/lower/mapping.h"

#include "ir/builder.h"

static Mapping *mapping_like(const Mapping *mapping, Dims dims, int inner) {
    Type type = type_make(mapping->type.dtype, dims);
    Mapping *result = mapping_new(&type, mapping->name, inner);
    result->constant = mapping->constant;
    return result;
}

Mapping *mapping_copy(const Mapping *mapping) {
    Mapping *result = mapping_like(mapping, type_dims(&mapping->type), mapping->inner);
    g_array_append_vals(result->pieces, mapping->pieces->data, mapping->pieces->len);
    return result;
}

static void set_axis(Piece *piece, int axis, int64_t begin, int64_t end, int64_t stride) {
    piece->box.begin[axis] = begin;
    piece->box.end[axis] = end;
    piece->strides[axis] = stride;
}

static void select_piece_axes(Piece *result, const Piece *piece, const Dims *axes) {
    result->tile = piece->tile;
    result->buffer = piece->buffer;
    result->offset = piece->offset;
    result->box.rank = axes->count;
    for (int i = 0; i < axes->count; i++) {
        int64_t from = axes->at[i];
        if (from < 0)
            set_axis(result, i, 0, 1, 1);
        else
            set_axis(result, i, piece->box.begin[from], piece->box.end[from], piece->strides[from]);
    }
}

Mapping *mapping_select_axes(const Mapping *mapping, Dims axes) {
    Dims dims = {axes.count};
    int inner = MAX(axes.count - 1, 0);
    for (int i = 0; i < axes.count; i++) {
        dims.at[i] = axes.at[i] < 0 ? 1 : mapping->type.dims[axes.at[i]];
        inner = axes.at[i] == mapping->inner ? i : inner;
    }
    Mapping *result = mapping_like(mapping, dims, inner);
    g_array_set_size(result->pieces, mapping->pieces->len);
    for (guint i = 0; i < mapping->pieces->len; i++)
        select_piece_axes(mapping_piece(result, i), mapping_piece(mapping, i), &axes);
    return result;
}

// The axes of a rank, with a new one after `axis`.
static Dims axes_with_gap(int rank, int axis) {
    Dims axes = {rank + 1};
    for (int i = 0; i <= rank; i++)
        axes.at[i] = i == axis + 1 ? -1 : i - (i > axis);
    return axes;
}

Mapping *mapping_split_axis(const Mapping *mapping, int axis, int64_t length) {
    Dims axes = axes_with_gap(mapping->type.rank, axis), dims = axes;
    for (int i = 0; i < axes.count; i++)
        dims.at[i] = axes.at[i] < 0 ? length : mapping->type.dims[axes.at[i]];
    dims.at[axis] = ceil_div(dims.at[axis], length);
    Mapping *result = mapping_like(mapping, dims, mapping->inner + (mapping->inner >= axis));
    int size = dtype_size(mapping->type.dtype);
    for (guint i = 0; i < mapping->pieces->len; i++) {
        const Piece *piece = mapping_piece(mapping, i);
        int64_t begin = piece->box.begin[axis], end = piece->box.end[axis], stride = piece->strides[axis];
        // The end of one run, some whole runs, and the start of another.
        for (int64_t at = begin; at < end;) {
            int64_t within = at % length, width = MIN(length - within, end - at);
            int64_t runs = width == length ? (end - at) / length : 1;
            Piece part;
            select_piece_axes(&part, piece, &axes);
            set_axis(&part, axis, at / length, at / length + runs, stride * length);
            set_axis(&part, axis + 1, within, within + width, stride);
            part.offset += (at - begin) * stride * size;
            g_array_append_val(result->pieces, part);
            at += runs * width;
        }
    }
    return result;
}

// Joins `axis` and the next. A piece stays whole if it is one evenly spaced run along the two.
static Mapping *merge_axes(const Mapping *mapping, int axis, int64_t most_pieces) {
    int64_t length = mapping->type.dims[axis + 1];
    Dims axes = dims_remove(dims_iota(mapping->type.rank), axis + 1);
    Dims dims = dims_remove(type_dims(&mapping->type), axis + 1);
    dims.at[axis] *= length;
    g_autoptr(Mapping) result = mapping_like(mapping, dims, mapping->inner - (mapping->inner > axis));
    int size = dtype_size(mapping->type.dtype);
    for (guint i = 0; i < mapping->pieces->len; i++) {
        const Piece *piece = mapping_piece(mapping, i);
        const int64_t *begin = &piece->box.begin[axis], *end = &piece->box.end[axis], *strides = &piece->strides[axis];
        bool joins = end[1] - begin[1] == length && strides[0] == strides[1] * length;
        int64_t rows = joins ? end[0] - begin[0] : 1;
        if (result->pieces->len + (end[0] - begin[0]) / rows > most_pieces)
            return NULL;
        for (int64_t row = begin[0]; row < end[0]; row += rows) {
            Piece part;
            select_piece_axes(&part, piece, &axes);
            set_axis(&part, axis, row * length + begin[1], (row + rows - 1) * length + end[1], strides[1]);
            part.offset += (row - begin[0]) * strides[0] * size;
            g_array_append_val(result->pieces, part);
        }
    }
    return g_steal_pointer(&result);
}

static void replace(Mapping **mapping, Mapping *next) {
    mapping_free(*mapping);
    *mapping = next;
}

// Whether some leading dimensions have this product.
static bool has_prefix_product(Dims dims, int64_t product) {
    int64_t prefix = 1;
    for (int i = 0; i < dims.count && prefix < product; i++)
        prefix *= dims.at[i];
    return prefix == product;
}

Mapping *mapping_reshape(const Mapping *mapping, Dims dims, int64_t most_pieces) {
    if (type_count(&mapping->type) == 0)
        return mapping_like(mapping, dims, MAX(dims.count - 1, 0));
    Dims kept = {0}, wanted = {0}, spread = {dims.count}; // axes of one element are dropped first and put in last
    for (int axis = 0; axis < mapping->type.rank; axis++)
        if (mapping->type.dims[axis] > 1)
            kept.at[kept.count++] = axis;
    for (int axis = 0; axis < dims.count; axis++) {
        spread.at[axis] = dims.at[axis] > 1 ? wanted.count : -1;
        if (dims.at[axis] > 1)
            wanted.at[wanted.count++] = dims.at[axis];
    }
    g_autoptr(Mapping) work = mapping_select_axes(mapping, kept);
    for (int axis = work->type.rank - 2; work && axis >= 0; axis--)
        if (!has_prefix_product(wanted, dims_product(dims_range(type_dims(&work->type), 0, axis + 1))))
            replace(&work, merge_axes(work, axis, most_pieces));
    if (!work)
        return NULL;
    for (int axis = 0; axis < wanted.count; axis++)
        if (work->type.dims[axis] != wanted.at[axis])
            replace(&work, mapping_split_axis(work, axis, work->type.dims[axis] / wanted.at[axis]));
    return mapping_select_axes(work, spread);
}

// Keeps the part of a piece that indices begin + i * step, for i below `count`, fall in. False if there is none.
static bool slice_piece_axis(Piece *piece, int axis, int64_t begin, int64_t step, int64_t count, int size) {
    int64_t low = piece->box.begin[axis] - begin, high = piece->box.end[axis] - 1 - begin;
    if (count == 1)
        step = 1;
    int64_t first = MAX(step > 0 ? ceil_div(low, step) : ceil_div(-high, -step), 0);
    int64_t last = MIN(step > 0 ? floor_div(high, step) : floor_div(-low, -step), count - 1);
    if (first > last)
        return false;
    piece->offset += (first * step - low) * piece->strides[axis] * size;
    set_axis(piece, axis, first, last + 1, piece->strides[axis] * step);
    return true;
}

Mapping *mapping_slice(const Mapping *mapping, Dims begin, Dims step, Dims dims) {
    Mapping *result = mapping_like(mapping, dims, mapping->inner);
    int size = dtype_size(mapping->type.dtype);
    for (guint i = 0; type_count(&result->type) > 0 && i < mapping->pieces->len; i++) {
        Piece piece = *mapping_piece(mapping, i);
        bool remains = true;
        for (int axis = 0; remains && axis < dims.count; axis++)
            remains = slice_piece_axis(&piece, axis, begin.at[axis], step.at[axis], dims.at[axis], size);
        if (remains)
            g_array_append_val(result->pieces, piece);
    }
    return result;
}

Mapping *mapping_part(const Mapping *mapping, int axis, int64_t index, int64_t count) {
    Dims dims = type_dims(&mapping->type), begin = dims_filled(dims.count, 0);
    dims.at[axis] /= count;
    begin.at[axis] = index * dims.at[axis];
    return mapping_slice(mapping, begin, dims_filled(dims.count, 1), dims);
}

Mapping *mapping_broadcast(const Mapping *mapping, Dims dims) {
    Mapping *result = mapping_like(mapping, dims, mapping->inner);
    for (guint i = 0; type_count(&result->type) > 0 && i < mapping->pieces->len; i++) {
        Piece piece = *mapping_piece(mapping, i);
        for (int axis = 0; axis < dims.count; axis++)
            if (dims.at[axis] != mapping->type.dims[axis])
                set_axis(&piece, axis, 0, dims.at[axis], 0);
        g_array_append_val(result->pieces, piece);
    }
    return result;
}

Mapping *mapping_concat(Mapping *const *parts, int count, int axis, const Type *type) {
    Mapping *result = mapping_new(type, parts[0]->name, parts[0]->inner);
    int64_t shift = 0;
    for (int part = 0; part < count; part++) {
        for (guint i = 0; i < parts[part]->pieces->len; i++) {
            Piece piece = *mapping_piece(parts[part], i);
            piece.box.begin[axis] += shift;
            piece.box.end[axis] += shift;
            g_array_append_val(result->pieces, piece);
        }
        shift += parts[part]->type.dims[axis];
    }
    return result;
}
