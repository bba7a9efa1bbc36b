#include "cmd/values.h"

#include "cmd/terminal.h"
#include "frontend/files.h"
#include "ir/labels.h"

#include <inttypes.h>
#include <jansson.h>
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

void print_value(const char *name, const Datum *datum) {
    if (datum->kind == DATUM_TENSOR) {
        print_tensor(name, datum->tensor);
    } else if (datum->kind == DATUM_NOTHING) {
        printf("%s: an empty optional\n", printable(name));
    } else {
        printf("%s: a sequence of %u\n", printable(name), datum->items->len);
        for (guint i = 0; i < MIN(datum->items->len, MAX_ITEMS_SHOWN); i++) {
            g_autofree char *item = g_strdup_printf("%s[%u]", name, i);
            print_tensor(item, g_ptr_array_index(datum->items, i));
        }
    }
}

static char **labels_from_json(json_t *root) {
    json_t *names = json_object_get(root, "id2label") ? json_object_get(root, "id2label") : root;
    g_autoptr(GStrvBuilder) labels = g_strv_builder_new();
    for (size_t i = 0;; i++) {
        g_autofree char *key = g_strdup_printf("%zu", i);
        json_t *name = json_is_array(names) ? json_array_get(names, i) : json_object_get(names, key);
        if (json_is_array(name)) // ["n01440764", "tench"]
            name = json_array_get(name, json_array_size(name) - 1);
        if (!json_is_string(name))
            return g_strv_builder_end(labels);
        g_strv_builder_add(labels, json_string_value(name));
    }
}

char **read_labels(const char *path, GError **error) {
    g_autoptr(GBytes) file = read_file(path, error);
    if (!file)
        return NULL;
    size_t size = g_bytes_get_size(file);
    g_autofree char *text = g_strndup(size ? g_bytes_get_data(file, NULL) : "", size);
    char *start = g_strchomp(text) + (g_str_has_prefix(text, "\uFEFF") ? strlen("\uFEFF") : 0);
    json_auto_t *root = json_loads(start, 0, NULL);
    char **labels = root ? labels_from_json(root) : g_strsplit(start, "\n", -1);
    for (char **label = labels; *label; label++)
        g_strchomp(*label);
    return labels;
}

typedef struct {
    double score;
    int64_t index;
} Candidate;

// Best first, NaN last, and equal scores in order.
static int compare_candidates(const void *first, const void *second) {
    const Candidate *a = first, *b = second;
    int order = isnan(a->score) || isnan(b->score) ? !isnan(b->score) - !isnan(a->score)
                                                   : (a->score < b->score) - (a->score > b->score);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

// Scores that are already probabilities are shown as they are, and all others through a softmax.
static void print_row(Candidate *row, int64_t classes, int64_t count, char **labels) {
    qsort(row, classes, sizeof *row, compare_candidates);
    double sum = 0, exp_sum = 0;
    for (int64_t i = 0; i < classes; i++) {
        sum += row[i].score;
        exp_sum += exp(row[i].score - row[0].score);
    }
    bool probabilities = row[classes - 1].score >= 0 && fabs(sum - 1) < 0.01;
    for (int64_t i = 0; i < MIN(count, classes); i++) {
        double share = probabilities ? row[i].score : exp(row[i].score - row[0].score) / exp_sum;
        printf("  %5.1f%%  %10.5g  %5" PRId64 "%s%s\n", 100 * share, row[i].score, row[i].index, labels ? "  " : "",
               labels ? printable(labels[row[i].index]) : "");
    }
}

bool print_top(const char *name, const Tensor *scores, int64_t count, char **labels, GError **error) {
    // Some classifiers end in [batch, classes, 1, 1].
    int axis = scores->type.rank - 1;
    while (axis > 1 && scores->type.dims[axis] == 1)
        axis--;
    int64_t classes = axis < 0 ? 1 : scores->type.dims[axis], total = type_count(&scores->type);
    if (labels && g_strv_length(labels) != classes)
        return fail(error, "--labels has %u names, and output '%s' has %" PRId64 " classes", g_strv_length(labels),
                    name, classes);
    g_autoptr(GBytes) room = bytes_allocate(classes * (int64_t)sizeof(Candidate), error);
    if (!room)
        return false;
    Candidate *row = (Candidate *)g_bytes_get_data(room, NULL);
    for (int64_t start = 0; start < total; start += classes) {
        printf("%s%s%s", style(stdout, STYLE_BOLD), printable(name), style(stdout, STYLE_PLAIN));
        if (total > classes)
            printf("[%" PRId64 "]", start / classes);
        puts(":");
        for (int64_t i = 0; i < classes; i++)
            row[i] = (Candidate){tensor_double(scores, start + i), i};
        print_row(row, classes, count, labels);
    }
    return true;
}
