#include "cmd/io/values.h"

#include "cmd/cli/terminal.h"
#include "ir/support/files.h"

#include <inttypes.h>
#include <math.h>

char **labels_from_json(const char *text, GError **error) {
    json_error_t problem;
    json_auto_t *root = json_loads(text, 0, &problem);
    if (!root) {
        fail(error, "not valid JSON at line %d: %s", problem.line, problem.text);
        return NULL;
    }
    json_t *names = json_object_get(root, "id2label") ? json_object_get(root, "id2label") : root;
    g_autoptr(GStrvBuilder) labels = g_strv_builder_new();
    for (size_t i = 0; i < json_array_size(names) + json_object_size(names); i++) {
        g_autofree char *key = g_strdup_printf("%zu", i);
        json_t *name = json_is_array(names) ? json_array_get(names, i) : json_object_get(names, key);
        if (json_is_array(name)) // ["n01440764", "tench"]
            name = json_array_get(name, json_array_size(name) - 1);
        if (!json_is_string(name)) {
            fail(error, "class %zu has no name; expected a list of names, or names by their numbers from 0", i);
            return NULL;
        }
        g_strv_builder_add(labels, json_string_value(name));
    }
    return g_strv_builder_end(labels);
}

// Windows programs may save text as UTF-16, or put a byte order mark before UTF-8.
static char *file_text(GBytes *file) {
    size_t size = g_bytes_get_size(file);
    const char *bytes = size ? g_bytes_get_data(file, NULL) : "";
    bool is_wide = size >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0);
    char *converted = is_wide ? g_convert(bytes, (gssize)size, "UTF-8", "UTF-16", NULL, NULL, NULL) : NULL;
    size_t mark = size >= 3 && memcmp(bytes, "\uFEFF", 3) == 0 ? 3 : 0;
    return converted ? converted : g_strndup(bytes + mark, size - mark);
}

char **read_labels(const char *path, GError **error) {
    g_autoptr(GBytes) file = read_file(path, error);
    if (!file)
        return NULL;
    g_autofree char *text = g_strchomp(file_text(file));
    // A bracket alone says little, since a vocabulary starts with a line such as [PAD].
    bool is_json = g_regex_match_simple("^\\s*([[{]\\s*)+\"", text, G_REGEX_RAW, 0);
    char **labels = is_json ? labels_from_json(text, error) : g_regex_split_simple("\r\n?|\n", text, G_REGEX_RAW, 0);
    if (!labels)
        g_prefix_error(error, "%s: ", path);
    for (char **label = labels; label && *label; label++)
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

static json_t *candidate_to_json(const Candidate *candidate, double share, char **labels) {
    return json_pack("{sI so* so? so?}", "class", (json_int_t)candidate->index, "label",
                     labels ? text_to_json(labels[candidate->index]) : NULL, "probability", json_real(share), "score",
                     json_real(candidate->score));
}

// Scores that are already probabilities are shown as they are, and all others through a softmax.
static void print_row(Candidate *row, int64_t classes, int64_t count, char **labels, json_t *list) {
    qsort(row, classes, sizeof *row, compare_candidates);
    double sum = 0, exp_sum = 0;
    for (int64_t i = 0; i < classes; i++) {
        sum += row[i].score;
        exp_sum += exp(row[i].score - row[0].score);
    }
    bool probabilities = row[classes - 1].score >= 0 && fabs(sum - 1) < 0.01;
    for (int64_t i = 0; i < MIN(count, classes); i++) {
        double share = probabilities ? row[i].score : exp(row[i].score - row[0].score) / exp_sum;
        if (list)
            json_array_append_new(list, candidate_to_json(&row[i], share, labels));
        else
            printf("  %5.1f%%  %10.5g  %5" PRId64 "%s%s\n", 100 * share, row[i].score, row[i].index, labels ? "  " : "",
                   labels ? printable(labels[row[i].index]) : "");
    }
}

int64_t class_count(const Tensor *scores) {
    // Some classifiers end in [batch, classes, 1, 1].
    int axis = scores->type.rank - 1;
    while (axis > 1 && scores->type.dims[axis] == 1)
        axis--;
    return axis < 0 ? 1 : scores->type.dims[axis];
}

static void print_heading(const char *name, int64_t row, int64_t rows) {
    printf("%s%s%s", style(stdout, STYLE_BOLD), printable(name), style(stdout, STYLE_PLAIN));
    if (rows > 1)
        printf("[%" PRId64 "]", row);
    puts(":");
}

bool print_top(const char *name, const Tensor *scores, int64_t count, char **labels, json_t *rows, GError **error) {
    int64_t classes = class_count(scores), total = type_count(&scores->type);
    if (labels && g_strv_length(labels) != classes)
        return fail(error, "--labels has %u names, and output '%s' has %" PRId64 " classes", g_strv_length(labels),
                    name, classes);
    g_autoptr(GBytes) room = bytes_allocate(classes * (int64_t)sizeof(Candidate), error);
    if (!room)
        return false;
    Candidate *row = (Candidate *)g_bytes_get_data(room, NULL);
    for (int64_t start = 0; start < total; start += classes) {
        json_t *list = rows ? json_array() : NULL;
        if (rows)
            json_array_append_new(rows, list);
        else
            print_heading(name, start / classes, total / classes);
        for (int64_t i = 0; i < classes; i++)
            row[i] = (Candidate){tensor_double(scores, start + i), i};
        print_row(row, classes, count, labels, list);
    }
    return true;
}
