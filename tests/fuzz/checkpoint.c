// Fuzzes the reading of a checkpoint, whose checksum is first made right.
#include "tests/fuzz/fuzz.h"
#include "train/trainer.h"

#include <string.h>
#include <xxhash.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autofree uint8_t *file = g_memdup2(data, size);
    if (size > sizeof(uint64_t)) {
        uint64_t hash = XXH3_64bits(file, size - sizeof hash);
        memcpy(file + size - sizeof hash, &hash, sizeof hash);
    }
    g_autoptr(GArray) state = checkpoint_state();
    g_autoptr(GError) error = NULL;
    Position position;
    bool read = checkpoint_read(memory_file(file, size), CHECKPOINT_RUN, &position, state, &error);
    check_outcome(read, error);
    return 0;
}
