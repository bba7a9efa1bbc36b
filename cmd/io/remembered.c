// What a model that was trained on images says of them in its metadata.
#include "cmd/io/values.h"

#include "api/options.h"
#include "frontend/files/tensor_file.h"

#include <inttypes.h>

static const char *recall(char *const *metadata, const char *key) {
    for (; metadata && *metadata; metadata += 2)
        if (g_str_equal(metadata[0], key) && *metadata[1])
            return metadata[1];
    return NULL;
}

char **recall_classes(char *const *metadata) {
    const char *text = recall(metadata, CLASSES_KEY);
    return text ? labels_from_json(text, NULL) : NULL;
}

PictureOptions recall_picture_options(char *const *metadata, const char *normalize) {
    PictureOptions options = {normalize ? normalize : recall(metadata, NORMALIZE_KEY)};
    const char *text = recall(metadata, IMAGE_SIZE_KEY);
    g_auto(GStrv) sides = g_strsplit(text ? text : "", "x", -1);
    int64_t height, width;
    if (g_strv_length(sides) == 2 && parse_integer(sides[0], 1, MAX_IMAGE_PIXELS, &height, NULL) &&
        parse_integer(sides[1], 1, MAX_IMAGE_PIXELS / height, &width, NULL)) {
        options.height = height;
        options.width = width;
    }
    return options;
}

char **metadata_to_remember(char **classes, const PictureOptions *options) {
    json_auto_t *names = json_array();
    for (; *classes; classes++)
        json_array_append_new(names, json_string(*classes));
    g_autofree char *list = json_dumps(names, 0);
    g_autofree char *size = g_strdup_printf("%" PRId64 "x%" PRId64, options->height, options->width);
    const char *metadata[] = {CLASSES_KEY,    list, NORMALIZE_KEY, options->normalize ? options->normalize : "",
                              IMAGE_SIZE_KEY, size, NULL};
    return g_strdupv((char **)metadata);
}
