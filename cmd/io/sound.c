// Sound files, through libsndfile, which works here on bytes in memory.
#include "cmd/io/values.h"

#include "ir/support/error.h"

#include <inttypes.h>
#include <math.h>
#include <sndfile.h>
#include <string.h>

enum { MAX_CHANNELS = 8, MAX_SAMPLES = 1 << 28, BLOCK_FRAMES = 4096, FULL_SCALE = 1 << 15 };

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SNDFILE, sf_close)

typedef struct {
    char *data;
    sf_count_t size, position;
    sf_count_t room; // what the size may grow to
} Memory;

static sf_count_t memory_size(void *memory) {
    return ((Memory *)memory)->size;
}

static sf_count_t memory_tell(void *memory) {
    return ((Memory *)memory)->position;
}

static sf_count_t memory_seek(sf_count_t offset, int whence, void *memory) {
    Memory *m = memory;
    sf_count_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? m->position : m->size;
    return m->position = base + CLAMP(offset, -base, m->room - base);
}

static sf_count_t memory_read(void *to, sf_count_t count, void *memory) {
    Memory *m = memory;
    count = MAX(MIN(count, m->size - m->position), 0);
    memcpy(to, m->data + m->position, count);
    m->position += count;
    return count;
}

static sf_count_t memory_write(const void *from, sf_count_t count, void *memory) {
    Memory *m = memory;
    count = MIN(count, m->room - m->position);
    memcpy(m->data + m->position, from, count);
    m->position += count;
    m->size = MAX(m->size, m->position);
    return count;
}

static SF_VIRTUAL_IO in_memory = {memory_size, memory_seek, memory_read, memory_write, memory_tell};

// Where a tensor keeps a sound. Channels that it does not have get the axis -1.
typedef struct {
    int time_axis, channel_axis;
} Layout;

static bool is_channel_count(int64_t size) {
    return size >= 1 && size <= MAX_CHANNELS;
}

static bool find_layout(const Type *type, Layout *layout) {
    int last = type->rank - 1;
    if (last < 0 || !(dtype_is_float(type->dtype) || type->dtype == DT_I16))
        return false;
    bool channels_before = last > 0 && is_channel_count(type->dims[last - 1]);
    if (last > 0 && !channels_before && is_channel_count(type->dims[last]))
        *layout = (Layout){last - 1, last};
    else
        *layout = (Layout){last, channels_before ? last - 1 : -1};
    for (int axis = 0; axis < last; axis++)
        if (axis != layout->time_axis && axis != layout->channel_axis && type->dims[axis] != 1 && type->dims[axis] >= 0)
            return false;
    return true;
}

static int channels_of(const Type *type, const Layout *layout) {
    return layout->channel_axis < 0 ? 1 : (int)type->dims[layout->channel_axis];
}

static int64_t sample_index(const Type *type, const Layout *layout, int64_t frame, int channel) {
    return layout->channel_axis > layout->time_axis ? frame * channels_of(type, layout) + channel
                                                    : channel * type->dims[layout->time_axis] + frame;
}

bool sound_recognise(GBytes *file) {
    enum { SIGNATURE_BYTES = 12 };
    size_t size;
    const char *data = g_bytes_get_data(file, &size);
    g_autoptr(GRegex) signature = g_regex_new(
        "(RIF[FX]|RF64)....WAVE|FORM....AIF[FC]|fLaC|OggS|caff|\\.snd|ID3|\\xff[\\xe2\\xe3\\xf2\\xf3\\xfa\\xfb]",
        G_REGEX_RAW | G_REGEX_DOTALL | G_REGEX_ANCHORED, 0, NULL);
    return size && g_regex_match_full(signature, data, (gssize)MIN(size, SIGNATURE_BYTES), 0, 0, NULL, NULL);
}

// libsndfile takes the samples that are there, and says only in its log that the file promised more. A program that
// writes to a pipe cannot go back to its header, and leaves a size of about 2 or 4 GiB there, which promises nothing.
static bool is_cut_short(SNDFILE *sound) {
    enum { LOG_BYTES = 1 << 14, LEAST_OPEN_SIZE = 0x7F000000 };
    char log[LOG_BYTES] = "";
    sf_command(sound, SFC_GET_LOG_INFO, log, sizeof log);
    g_autoptr(GRegex) sizes = g_regex_new("^ *(?:data|SSND|Data Size|Riff size) *: (\\d+) \\(should be (\\d+)\\)",
                                          G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(sizes, log, 0, &match))
        return strstr(log, "without an End-Of-Stream flag");
    g_autofree char *stated = g_match_info_fetch(match, 1), *present = g_match_info_fetch(match, 2);
    uint64_t size = g_ascii_strtoull(stated, NULL, 10);
    return size > g_ascii_strtoull(present, NULL, 10) && size < LEAST_OPEN_SIZE;
}

// Floats from -1 to 1, with the channels interleaved. The header's length is not trusted with an allocation.
static GArray *decode(GBytes *file, SF_INFO *info, GError **error) {
    sf_count_t size = (sf_count_t)g_bytes_get_size(file), frames = 0;
    Memory memory = {(char *)g_bytes_get_data(file, NULL), size, .room = size};
    g_autoptr(SNDFILE) sound = sf_open_virtual(&in_memory, SFM_READ, info, &memory);
    g_autoptr(GArray) samples = g_array_new(false, false, sizeof(float));
    for (sf_count_t got = BLOCK_FRAMES; sound && got == BLOCK_FRAMES && samples->len <= MAX_SAMPLES; frames += got) {
        g_array_set_size(samples, (frames + BLOCK_FRAMES) * info->channels);
        got = sf_readf_float(sound, (float *)samples->data + frames * info->channels, BLOCK_FRAMES);
    }
    bool knows_length = (info->format & SF_FORMAT_TYPEMASK) != SF_FORMAT_MPEG && info->frames != SF_COUNT_MAX;
    if (!sound || sf_error(sound))
        fail(error, "damaged sound file: %s", sf_strerror(sound));
    else if (samples->len > MAX_SAMPLES)
        fail(error, "the sound has more than the limit of %d samples", MAX_SAMPLES);
    else if (frames == 0 || (knows_length && frames < info->frames) || is_cut_short(sound))
        fail(error, "damaged sound file: it %s", frames ? "ends early" : "has no samples");
    else
        return g_array_set_size(g_steal_pointer(&samples), frames * info->channels);
    return NULL;
}

static void fill(Tensor *tensor, const Layout *layout, const float *samples, int file_channels) {
    int channels = channels_of(&tensor->type, layout), mixed = channels == 1 ? file_channels : 1;
    for (int64_t frame = 0; frame < tensor->type.dims[layout->time_axis]; frame++)
        for (int channel = 0; channel < channels; channel++) {
            double level = 0;
            for (int i = 0; i < mixed; i++)
                level += (double)samples[frame * file_channels + channel % file_channels + i] / mixed;
            if (tensor->type.dtype == DT_I16)
                level = fmin(fmax(round(level * FULL_SCALE), INT16_MIN), INT16_MAX);
            tensor_set_double(tensor, sample_index(&tensor->type, layout, frame, channel), level);
        }
}

bool sound_read(GBytes *file, const ValueInfo *input, int64_t *rate, RunValue *run_value, GError **error) {
    Type type = input->ranked ? input->type : type_make(input->type.dtype, DIMS(1, -1));
    Layout layout;
    g_autofree char *wanted = value_info_text(input);
    if (input->sequence || !find_layout(&type, &layout))
        return fail(error, "a sound cannot fill %s: it gives floating or 16-bit samples, in up to %d channels", wanted,
                    MAX_CHANNELS);
    SF_INFO info = {0};
    g_autoptr(GArray) samples = decode(file, &info, error);
    if (!samples)
        return false;
    int64_t frames = samples->len / info.channels, length = type.dims[layout.time_axis];
    int channels = channels_of(&type, &layout);
    if (*rate && *rate != info.samplerate)
        return fail(error, "the sound is sampled at %d Hz, and %" PRId64 " Hz is expected; resample it first",
                    info.samplerate, *rate);
    if ((length >= 0 && length != frames) || (channels > 1 && info.channels > 1 && channels != info.channels))
        return fail(error, "a sound of %" PRId64 " samples in %d channel%s cannot fill %s", frames, info.channels,
                    info.channels == 1 ? "" : "s", wanted);
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = axis == layout.time_axis ? frames : MAX(type.dims[axis], 1);
    Tensor *tensor = tensor_new(&type, error);
    if (!tensor)
        return false;
    fill(tensor, &layout, (const float *)samples->data, info.channels);
    *run_value = run_value_of_tensor(tensor);
    *rate = info.samplerate;
    return true;
}

static GBytes *encode_wav(const int16_t *samples, int64_t count, SF_INFO *info, GError **error) {
    enum { HEADER_ROOM = 4096 };
    Memory memory = {.room = HEADER_ROOM + count * (int64_t)sizeof *samples};
    g_autoptr(GBytes) room = bytes_allocate(memory.room, error);
    if (!room)
        return NULL;
    memory.data = (char *)g_bytes_get_data(room, NULL);
    SNDFILE *sound = sf_open_virtual(&in_memory, SFM_WRITE, info, &memory);
    bool written = (sound && sf_write_short(sound, samples, count) == count) ||
                   fail(error, "cannot encode the sound: %s", sf_strerror(sound));
    g_clear_pointer(&sound, sf_close);
    return written ? g_bytes_new_from_bytes(room, 0, memory.size) : NULL;
}

GBytes *sound_write(const Tensor *tensor, int64_t rate, int64_t *clamped, GError **error) {
    const Type *type = &tensor->type;
    int64_t count = type_count(type);
    Layout layout;
    if (!find_layout(type, &layout) || count > MAX_SAMPLES) {
        fail(error, "%s is not one sound of floating or 16-bit samples, in up to %d channels", type_text(type).text,
             MAX_CHANNELS);
        return NULL;
    }
    SF_INFO info = {
        .samplerate = (int)rate, .channels = channels_of(type, &layout), .format = SF_FORMAT_WAV | SF_FORMAT_PCM_16};
    g_autofree int16_t *samples = g_new(int16_t, count);
    *clamped = 0;
    for (int64_t i = 0; i < count; i++) {
        double level = tensor_double(tensor, sample_index(type, &layout, i / info.channels, (int)(i % info.channels)));
        level = round(level * (type->dtype == DT_I16 ? 1 : FULL_SCALE));
        *clamped += !(fabs(level) <= FULL_SCALE);
        samples[i] = (int16_t)(isnan(level) ? 0 : CLAMP(level, INT16_MIN, INT16_MAX));
    }
    return encode_wav(samples, count, &info, error);
}
