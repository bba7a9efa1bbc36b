// The file is a header, a manifest in text (the run's description, then a line for each tensor), the tensors' bytes,
// and an XXH3 hash of all that. It is written straight from the tensors, so saving takes no memory.
#include "train/trainer.h"

#include "api/session/internal.h"
#include "ir/constant.h"
#include "ir/support/files.h"
#include "ir/text/scanner.h"
#include "ir/text/text.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#define MAGIC "\x89TCK\r\n\x1a\n"
#define ANY_EXAMPLES "any number of examples"
enum { VERSION = 1 };

typedef struct {
    char magic[8];
    uint64_t version;
    Position position;
    uint64_t manifest_bytes;
} Header;

G_DEFINE_AUTOPTR_CLEANUP_FUNC(XXH3_state_t, XXH3_freeState)

static const Tensor *tensor_at(const GArray *state, guint index) {
    return g_array_index(state, NamedTensor, index).tensor;
}

char *describe_run(const Session *session, const StepOptions *options, int64_t examples) {
    size_t size;
    const void *model = g_bytes_get_data(session->model->file, &size);
    g_autofree char *count = examples ? g_strdup_printf("%" PRId64 " examples", examples) : g_strdup(ANY_EXAMPLES);
    return g_strdup_printf("a model with the hash %016" PRIx64 "\n--optimizer %s\n%s", key_of_bytes(model, size).low,
                           options->optimizer.name, count);
}

static char *make_manifest(const char *run, const GArray *state) {
    GString *text = g_string_new(run);
    for (guint i = 0; i < state->len; i++) {
        g_string_append_c(text, '\n');
        append_quoted(text, g_array_index(state, NamedTensor, i).name);
        g_string_append_printf(text, " %s", type_text(&tensor_at(state, i)->type).text);
    }
    return g_string_free(text, false);
}

static bool put(OutputFile *file, XXH3_state_t *hash, const void *bytes, size_t size, GError **error) {
    XXH3_64bits_update(hash, bytes, size);
    return output_file_write(file, bytes, size, error);
}

bool checkpoint_write(const char *path, const char *run, const Position *position, const GArray *state,
                      GError **error) {
    g_autofree char *manifest = make_manifest(run, state);
    Header header = {MAGIC, VERSION, *position, strlen(manifest)};
    g_autoptr(XXH3_state_t) hash = XXH3_createState();
    XXH3_64bits_reset(hash);
    g_autoptr(OutputFile) file = output_file_open(path, error);
    bool written =
        file && put(file, hash, &header, sizeof header, error) && put(file, hash, manifest, strlen(manifest), error);
    for (guint i = 0; written && i < state->len; i++)
        written = put(file, hash, tensor_at(state, i)->data, type_bytes(&tensor_at(state, i)->type), error);
    uint64_t digest = XXH3_64bits_digest(hash);
    return written && output_file_write(file, &digest, sizeof digest, error) && output_file_commit(file, error);
}

static bool position_is_valid(const Position *p) {
    return p->step >= 0 && p->step <= INT64_MAX / 2 && p->epoch >= 0 && p->epoch <= p->step && p->row >= 0 &&
           p->row <= INT32_MAX && p->loss_scale > 0 && p->loss_scale < 1e30 && p->steps_at_scale >= 0 &&
           p->steps_at_scale <= p->step;
}

static bool read_header(const char *bytes, size_t size, Header *header, GError **error) {
    uint64_t digest;
    if (size < sizeof header->magic || memcmp(bytes, MAGIC, sizeof header->magic) != 0)
        return fail(error, "this is not a checkpoint");
    if (size < sizeof *header + sizeof digest)
        return fail(error, "the checkpoint is truncated");
    memcpy(header, bytes, sizeof *header);
    if (header->version != VERSION)
        return fail(error, "the checkpoint has format version %" PRIu64 ", and this Tessera reads version %d",
                    header->version, VERSION);
    memcpy(&digest, bytes + size - sizeof digest, sizeof digest);
    return (XXH3_64bits(bytes, size - sizeof digest) == digest && position_is_valid(&header->position) &&
            header->manifest_bytes <= size - sizeof *header - sizeof digest) ||
           fail(error, "the checkpoint is truncated or damaged");
}

static bool admits(const char *line, const char *other) {
    return line && other && g_str_equal(line, ANY_EXAMPLES) && g_str_has_suffix(other, " examples");
}

static bool compare_manifests(const char *stored, const char *wanted, GError **error) {
    g_auto(GStrv) theirs = g_strsplit(stored, "\n", -1), ours = g_strsplit(wanted, "\n", -1);
    for (int i = 0; theirs[i] || ours[i]; i++)
        if (g_strcmp0(theirs[i], ours[i]) != 0 && !admits(theirs[i], ours[i]) && !admits(ours[i], theirs[i]))
            return fail(error, "the checkpoint is from another run: it has %s where this one has %s",
                        theirs[i] ? theirs[i] : "nothing", ours[i] ? ours[i] : "nothing");
    return true;
}

static bool read_contents(GBytes *file, const char *run, Position *position, const GArray *state, GError **error) {
    size_t size;
    const char *bytes = g_bytes_get_data(file, &size);
    Header header = {0};
    if (!read_header(bytes, size, &header, error))
        return false;
    g_autofree char *stored = g_strndup(bytes + sizeof header, header.manifest_bytes);
    g_autofree char *wanted = make_manifest(run, state);
    if (!compare_manifests(stored, wanted, error))
        return false;
    size_t offset = sizeof header + header.manifest_bytes;
    for (guint i = 0; i < state->len; i++) {
        size_t length = type_bytes(&tensor_at(state, i)->type);
        if (length > size - sizeof(uint64_t) - offset)
            return fail(error, "the checkpoint is truncated");
        memcpy(tensor_at(state, i)->data, bytes + offset, length);
        offset += length;
    }
    *position = header.position;
    return true;
}

bool checkpoint_read(const char *path, const char *run, Position *position, const GArray *state, GError **error) {
    bool mapped;
    g_autoptr(GBytes) file = read_file_mapped(path, &mapped, error); // no input, since the run goes on to replace it
    if (file && read_contents(file, run, position, state, error))
        return true;
    if (file)
        g_prefix_error(error, "%s: ", path);
    return false;
}

typedef struct {
    const char *lines; // the manifest's, from the first tensor on
    int64_t bytes_left;
    GArray *state;
} Listing;

static void list_tensors(Builder *b, void *data) {
    Listing *listing = data;
    for (Scanner s = {b, listing->lines}; scan_peek(&s);) {
        const char *name = scan_name(&s);
        Type type = scan_type(&s);
        listing->bytes_left -= type_bytes(&type);
        build_require(b, listing->bytes_left >= 0 && type.dtype != DT_STRING, "the checkpoint is damaged");
        named_tensors_add(listing->state, name, build_tensor(b, type.dtype, type_dims(&type)));
    }
}

static GArray *new_state(GBytes *file, GError **error) {
    size_t size;
    const char *bytes = g_bytes_get_data(file, &size);
    Header header = {0};
    if (!read_header(bytes, size, &header, error))
        return NULL;
    g_autofree char *manifest = g_strndup(bytes + sizeof header, header.manifest_bytes);
    const char *first = strstr(manifest, "\n\"");
    g_autoptr(GArray) state = named_tensors_new();
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    Listing listing = {first ? first : "", (int64_t)size, state};
    return build_guarded(b, list_tensors, &listing, error) ? g_steal_pointer(&state) : NULL;
}

GArray *checkpoint_new_state(const char *path, GError **error) {
    bool mapped;
    g_autoptr(GBytes) file = read_file_mapped(path, &mapped, error);
    GArray *state = file ? new_state(file, error) : NULL;
    if (file && !state)
        g_prefix_error(error, "%s: ", path);
    return state;
}

bool state_copy(const GArray *to, const GArray *from, GError **error) {
    g_autofree char *theirs = make_manifest("", from), *ours = make_manifest("", to);
    if (!compare_manifests(theirs, ours, error))
        return false;
    for (guint i = 0; i < to->len; i++)
        memcpy(tensor_at(to, i)->data, tensor_at(from, i)->data, type_bytes(&tensor_at(to, i)->type));
    return true;
}
