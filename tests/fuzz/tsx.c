// Fuzzes an executable from loading to a run and a report. The mutator changes the description or the data and then
// writes valid checksums, as someone who crafts a file would.
#include "api/executable.pb-c.h"
#include "api/executable/executable.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutator.h"

#include <string.h>
#include <xxhash.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autoptr(GRand) choices = choices_for(data, size);
    budget_reset(choices);
    g_autoptr(GError) error = NULL;
    RunOptions options = {.threads = 1, .machine.check_memory = one_in(choices, 4)};
    g_autoptr(Session) session = session_open(memory_file(data, size), &options, &error);
    bool ran = session && (!session_is_executable(session) || run_session(session, choices, &error));
    check_outcome(ran, error);
    if (session && one_in(choices, 3))
        build_report(session);
    return 0;
}

// The container, as docs/formats.md gives it. An input is less than a chunk long, so it has one checksum.
typedef struct {
    uint64_t magic, version, description_bytes, body_bytes;
} Header;

typedef struct {
    Header header;
    Tsx__Executable *description;
    uint8_t *data;
    size_t data_bytes;
} Parts;

static size_t data_offset(const Header *header) {
    return round_up((int64_t)(sizeof *header + header->description_bytes), CONTAINER_ALIGNMENT);
}

static bool take_apart(Mutator *m, const uint8_t *file, size_t size, Parts *parts) {
    Header *header = &parts->header;
    if (size < sizeof *header)
        return false;
    memcpy(header, file, sizeof *header);
    if (header->body_bytes > size || header->description_bytes > size || data_offset(header) > header->body_bytes)
        return false;
    parts->data_bytes = header->body_bytes - data_offset(header);
    parts->data = memcpy(mutator_alloc(m, parts->data_bytes), file + data_offset(header), parts->data_bytes);
    parts->description =
        mutator_unpack(m, &tsx__executable__descriptor, file + sizeof *header, header->description_bytes);
    return parts->description;
}

static size_t put_together(Parts *parts, uint8_t *out, size_t max_size) {
    Header *header = &parts->header;
    header->description_bytes = tsx__executable__get_packed_size(parts->description);
    header->body_bytes = data_offset(header) + parts->data_bytes;
    if (header->body_bytes + sizeof(uint64_t) > max_size)
        return 0;
    memset(out, 0, data_offset(header));
    memcpy(out, header, sizeof *header);
    tsx__executable__pack(parts->description, out + sizeof *header);
    memcpy(out + data_offset(header), parts->data, parts->data_bytes);
    uint64_t hash = XXH3_64bits(out, header->body_bytes);
    memcpy(out + header->body_bytes, &hash, sizeof hash);
    return header->body_bytes + sizeof hash;
}

// Changes one of the arrays in the data section: a field of a record, or any of its bytes.
static void mutate_array(Mutator *m, Parts *parts) {
    const Tsx__Extent *extent = pick_message(m, parts->description, &tsx__extent__descriptor);
    uint32_t word;
    if (!extent || extent->size < sizeof word || extent->offset > parts->data_bytes ||
        extent->size > parts->data_bytes - extent->offset)
        return;
    uint8_t *array = parts->data + extent->offset, *at = array + pick(m, extent->size / sizeof word) * sizeof word;
    memcpy(&word, at, sizeof word);
    word = pick(m, 4) ? (uint32_t)pick_number(m, word) : word + (pick(m, 2) ? 256 : -256); // the next memory
    if (pick(m, 4))
        memcpy(at, &word, sizeof word);
    else
        LLVMFuzzerMutate(array, extent->size, extent->size);
}

// Kernels get most of the attention, since each codelet trusts whatever its primitive's inference lets through.
static void mutate_parts(Mutator *m, Parts *parts, Tsx__Executable *donor) {
    Tsx__Kernel *kernel = pick_message(m, parts->description, &tsx__kernel__descriptor);
    void *part = kernel && pick(m, 3) ? (void *)kernel : parts->description;
    int action = pick(m, 8);
    if (action < 2)
        mutate_array(m, parts);
    else if (action < 4)
        mutate_dimension(m, part);
    else
        mutate_field(m, action == 4 ? part : pick_message(m, part, NULL), donor);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    g_auto(Mutator) m = mutator_new(seed);
    Parts parts;
    if (pick(&m, 64) == 0 || !take_apart(&m, data, size, &parts))
        return LLVMFuzzerMutate(data, size, max_size);
    mutate_parts(&m, &parts, parts.description);
    size_t written = put_together(&parts, data, max_size);
    return written ? written : size;
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *out, size_t max_size, unsigned seed) {
    g_auto(Mutator) m = mutator_new(seed);
    Parts parts, donor;
    if (!take_apart(&m, data, size, &parts) || !take_apart(&m, other, other_size, &donor))
        return 0;
    mutate_parts(&m, &parts, donor.description);
    return put_together(&parts, out, max_size);
}
