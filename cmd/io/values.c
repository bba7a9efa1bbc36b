#include "cmd/io/values.h"

#include "cmd/cli/terminal.h"
#include "ir/text/text.h"

#include <inttypes.h>
#include <math.h>

enum { MAX_SHOWN_WHOLE = 16, SHOWN_AT_EACH_END = 4, MAX_ITEMS_SHOWN = 8 };

char *element_text(const Tensor *tensor, int64_t index) {
    DType dtype = tensor->type.dtype;
    const char *element = (const char *)tensor->data + index * dtype_size(dtype);
    DType part = dtype == DT_C64 ? DT_F32 : DT_F64;
    GString *quoted;
    switch (dtype_kind(dtype)) {
    case KIND_FLOAT: return g_strdup_printf("%.7g", element_to_double(dtype, element));
    case KIND_SIGNED: return g_strdup_printf("%" PRId64, scalar_load(dtype, element).i);
    case KIND_UNSIGNED: return g_strdup_printf("%" PRIu64, scalar_load(dtype, element).u);
    case KIND_BOOL: return g_strdup(*element ? "true" : "false");
    case KIND_COMPLEX:
        return g_strdup_printf("%.7g%+.7gj", element_to_double(part, element),
                               element_to_double(part, element + dtype_size(part)));
    default:
        quoted = g_string_new(NULL);
        append_quoted(quoted, string_text(*(const uint32_t *)element));
        return g_string_free(quoted, FALSE);
    }
}

static void print_summary(const Tensor *tensor) {
    int64_t count = type_count(&tensor->type), nans = 0;
    double low = INFINITY, high = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = tensor_double(tensor, i);
        low = fmin(low, value);
        high = fmax(high, value);
        sum += isnan(value) ? 0 : value;
        nans += isnan(value) != 0;
    }
    if (nans < count)
        printf("  min %.7g, max %.7g, mean %.7g", low, high, sum / (double)(count - nans));
    if (nans)
        printf("  %" PRId64 " NaN", nans);
    putchar('\n');
}

static void print_tensor(const char *name, const Tensor *tensor) {
    printf("%s%s%s: %s\n  [", style(stdout, STYLE_BOLD), printable(name), style(stdout, STYLE_PLAIN),
           type_text(&tensor->type).text);
    int64_t count = type_count(&tensor->type);
    for (int64_t i = 0; i < count; i++) {
        if (count > MAX_SHOWN_WHOLE && i == SHOWN_AT_EACH_END) {
            fputs(", ...", stdout);
            i = count - SHOWN_AT_EACH_END;
        }
        g_autofree char *text = element_text(tensor, i);
        printf("%s%s", i ? ", " : "", text);
    }
    puts("]");
    if (count > MAX_SHOWN_WHOLE && dtype_kind(tensor->type.dtype) & KIND_NUMBER)
        print_summary(tensor);
}

// Row 0 holds the keys.
static char *cell_text(const RunValue *maps, int64_t row, int64_t column) {
    const Tensor *keys = run_value_tensor(maps, MAP_KEYS);
    return row == 0 ? element_text(keys, column)
                    : element_text(run_value_tensor(maps, MAP_VALUES), (row - 1) * keys->type.dims[0] + column);
}

// A column for each key, and a row for each map.
static void print_maps(const char *name, const RunValue *maps) {
    int64_t count = map_count(maps), keys = run_value_tensor(maps, MAP_KEYS)->type.dims[0];
    int64_t rows = 1 + MIN(count, MAX_ITEMS_SHOWN), columns = MIN(keys, MAX_SHOWN_WHOLE), widths[MAX_SHOWN_WHOLE] = {0};
    printf("%s%s%s: %" PRId64 " map%s of %" PRId64 " key%s\n", style(stdout, STYLE_BOLD), printable(name),
           style(stdout, STYLE_PLAIN), count, count == 1 ? "" : "s", keys, keys == 1 ? "" : "s");
    for (int64_t cell = 0; cell < rows * columns; cell++) {
        g_autofree char *text = cell_text(maps, cell / columns, cell % columns);
        widths[cell % columns] = MAX(widths[cell % columns], g_utf8_strlen(text, -1));
    }
    for (int64_t cell = 0; cell < rows * columns; cell++) {
        g_autofree char *text = cell_text(maps, cell / columns, cell % columns);
        printf("  %*s%s", (int)(widths[cell % columns] - g_utf8_strlen(text, -1)), "", text);
        if (cell % columns == columns - 1)
            puts(columns < keys ? "  ..." : "");
    }
    if (count > MAX_ITEMS_SHOWN)
        puts("  ...");
}

void print_value(const char *name, const RunValue *run_value) {
    if (run_value->kind == RUN_VALUE_TENSOR) {
        print_tensor(name, run_value->tensor);
    } else if (run_value->kind == RUN_VALUE_NOTHING) {
        printf("%s: an empty optional\n", printable(name));
    } else if (run_value_has_keys(run_value)) {
        print_maps(name, run_value);
    } else {
        printf("%s: a sequence of %u\n", printable(name), run_value->items->len);
        for (guint i = 0; i < MIN(run_value->items->len, MAX_ITEMS_SHOWN); i++) {
            g_autofree char *item = g_strdup_printf("%s[%u]", name, i);
            print_tensor(item, g_ptr_array_index(run_value->items, i));
        }
    }
}

json_t *text_to_json(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}

// JSON has no NaN, infinity or complex number, and Jansson no integer past INT64_MAX, so those are text.
static json_t *element_to_json(const Tensor *tensor, int64_t index) {
    int kind = dtype_kind(tensor->type.dtype);
    if (kind == KIND_STRING)
        return text_to_json(tensor_string(tensor, index));
    if (kind == KIND_BOOL)
        return json_boolean(tensor_int(tensor, index));
    if (kind == KIND_FLOAT && isfinite(tensor_double(tensor, index)))
        return json_real(tensor_double(tensor, index));
    if (kind == KIND_SIGNED || (kind == KIND_UNSIGNED && tensor_double(tensor, index) < 0x1p63))
        return json_integer(tensor_int(tensor, index));
    g_autofree char *text = element_text(tensor, index);
    return json_string(text);
}

static json_t *tensor_to_json(const Tensor *tensor, bool with_elements) {
    json_t *shape = json_array(), *elements = with_elements ? json_array() : NULL;
    for (int axis = 0; axis < tensor->type.rank; axis++)
        json_array_append_new(shape, json_integer(tensor->type.dims[axis]));
    for (int64_t i = 0, count = type_count(&tensor->type); elements && i < count; i++)
        json_array_append_new(elements, element_to_json(tensor, i));
    return json_pack("{ss so so*}", "type", dtype_name(tensor->type.dtype), "shape", shape, "values", elements);
}

json_t *value_to_json(const RunValue *run_value, bool with_elements) {
    if (run_value->kind == RUN_VALUE_TENSOR)
        return tensor_to_json(run_value->tensor, with_elements);
    if (run_value->kind == RUN_VALUE_NOTHING)
        return json_null();
    json_t *items = json_array();
    for (int i = 0; i < run_value_count(run_value); i++)
        json_array_append_new(items, tensor_to_json(run_value_tensor(run_value, i), with_elements));
    return items;
}
