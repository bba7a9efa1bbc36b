// Fuzzes the formats that are too small for a target each: checkpoints, device files, lists of labels, and what a
// model's metadata remembers.
#include "cmd/io/values.h"
#include "tests/fuzz/fuzz.h"
#include "train/trainer.h"

#include <string.h>
#include <xxhash.h>

// The checksum is first made right.
static void check_checkpoint(const uint8_t *data, size_t size) {
    g_autofree uint8_t *file = g_memdup2(data, size);
    uint64_t hash = XXH3_64bits(file, size - sizeof hash);
    memcpy(file + size - sizeof hash, &hash, sizeof hash);
    const char *path = memory_file(file, size);
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) listed = checkpoint_new_state(path, &error), expected = checkpoint_state();
    check_outcome(listed, error);
    g_clear_error(&error);
    Position position;
    bool read = checkpoint_read(path, CHECKPOINT_RUN, &position, listed && size % 2 ? listed : expected, &error);
    check_outcome(read, error);
}

// The planner and the cycle model must cope with any rates that a file may state.
static bool report_on(const Device *device, GError **error) {
    static const char model[] = "%x: f16[4,24] = input  %w: f16[24,20] = constant random(1)  %m = matmul(%x, %w)"
                                "%e = exp(%m)  %y = reduce(%e) op=add axes=[1]  output %y";
    CompileOptions options;
    compile_options_init(&options);
    options.device = *device;
    options.device.tiles = MIN(device->tiles, 4);
    options.device.chips = MIN(device->chips, 2);
    g_autoptr(Session) session = session_open(memory_file(model, strlen(model)), &(RunOptions){.threads = 1}, error);
    if (!session || !session_configure(session, &options, error) || !session_compile(session, error))
        return false;
    build_report(session);
    return true;
}

static void check_device(const char *path) {
    g_autoptr(GError) error = NULL;
    Device device;
    bool reported = device_find(path, &device, &error) && report_on(&device, &error);
    check_outcome(reported, error);
}

static void check_labels(const char *path) {
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) labels = read_labels(path, &error);
    check_outcome(labels, error);
    for (char **label = labels; label && *label; label++)
        json_decref(text_to_json(*label));
}

static void check_metadata(const uint8_t *data, size_t size) {
    g_autofree char *text = g_strndup((const char *)data, size);
    char *metadata[] = {CLASSES_KEY, text, NORMALIZE_KEY, text, IMAGE_SIZE_KEY, text, NULL};
    g_strfreev(recall_classes(metadata));
    PictureOptions options = recall_picture_options(metadata, NULL);
    Type type;
    picture_type(&(ValueInfo){"x", .type.dtype = DT_F32}, &options, &type, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autoptr(GRand) choices = choices_for(data, size);
    budget_reset(choices);
    if (size > sizeof(uint64_t) && data[0] == 0x89) {
        check_checkpoint(data, size);
    } else {
        check_metadata(data, size);
        check_labels(memory_file(data, size));
        check_device(memory_file(data, size));
    }
    return 0;
}
