// The log of `tessera train`: a line of JSON for each step, written as soon as the step ends.
#include "cmd/train/train.h"

#include "ir/support/files.h"

#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

static double number_at(const json_t *row, const char *key) {
    return json_is_number(json_object_get(row, key)) ? json_number_value(json_object_get(row, key)) : NAN;
}

// The bytes of the whole lines for steps up to `kept`. A run that was killed has logged later ones, which come again.
static off_t kept_bytes(FILE *log, int64_t kept, const Curves *curves) {
    g_autofree char *line = NULL;
    size_t room;
    off_t bytes = 0;
    for (ssize_t length; (length = getline(&line, &room, log)) > 0 && line[length - 1] == '\n'; bytes += length) {
        json_auto_t *row = json_loads(line, 0, NULL);
        if (!row || json_integer_value(json_object_get(row, "step")) > kept)
            break;
        curves_add(curves, json_integer_value(json_object_get(row, "step")), number_at(row, "loss"),
                   &(Metrics){number_at(row, "validation_loss"), number_at(row, "validation_accuracy")});
    }
    return bytes;
}

FILE *log_open(const char *path, int64_t kept, const Curves *curves, GError **error) {
    if (!check_not_input(path, error))
        return NULL;
    bool continues = kept > 0 && g_file_test(path, G_FILE_TEST_IS_REGULAR);
    FILE *log = fopen(path, continues ? "r+e" : "we");
    if (log &&
        (!continues || (ftruncate(fileno(log), kept_bytes(log, kept, curves)) == 0 && fseek(log, 0, SEEK_END) == 0)))
        return log;
    fail(error, "cannot write %s: %s", path, g_strerror(errno));
    if (log)
        fclose(log);
    return NULL;
}

// JSON has no NaN, so such a figure is left out.
static void add_number(json_t *row, const char *key, double number) {
    if (isfinite(number))
        json_object_set_new(row, key, json_real(number));
}

bool log_step(FILE *log, const char *path, const Trainer *trainer, int64_t epoch, double seconds,
              const Metrics *metrics, GError **error) {
    json_auto_t *row = json_pack("{sI}", "step", (json_int_t)trainer->position.step);
    add_number(row, "loss", trainer->loss);
    add_number(row, "ms", seconds * 1e3);
    json_object_set_new(row, "epoch", json_integer(epoch));
    add_number(row, "lr", trainer->rate);
    add_number(row, "loss_scale", trainer->setup->training.scales_loss ? trainer->position.loss_scale : NAN);
    add_number(row, "validation_loss", metrics->loss);
    add_number(row, "validation_accuracy", metrics->accuracy);
    return (json_dumpf(row, log, 0) == 0 && fputc('\n', log) != EOF && fflush(log) == 0) ||
           fail(error, "cannot write %s: %s", path, g_strerror(errno));
}
