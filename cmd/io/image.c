// A picture is resized one axis at a time, as the file stores it. Only the small result is then turned upright.
#include "cmd/io/values.h"

#include "api/options.h"
#include "frontend/files/tensor_file.h"

#include <libexif/exif-data.h>
#include <math.h>
#include <png.h>

enum { MAX_CHANNELS = 3, WHITE = 255 };
enum { ROWS, COLUMNS, CHANNELS }; // the axes of a decoded picture

// Where a tensor keeps each axis of a picture; -1 for channels that it does not have.
typedef struct {
    int axes[3];
} Layout;

typedef struct {
    double mean[MAX_CHANNELS], deviation[MAX_CHANNELS];
} Normalization;

// What turns a stored picture upright: the axes are swapped first, and then reversed.
typedef struct {
    bool swaps, reverses[2];
} Orientation;

// The part of a stored picture that is used, in shares of its height and of its width.
typedef struct {
    double start[2], length[2];
} Crop;

// A camera stores its sensor's rows, and says in the EXIF data which way up it was held.
static Orientation read_orientation(GBytes *tiff) {
    static const Orientation by_tag[] = {
        [2] = {false, {false, true}}, [3] = {false, {true, true}}, [4] = {false, {true, false}},
        [5] = {true, {false, false}}, [6] = {true, {false, true}}, [7] = {true, {true, true}},
        [8] = {true, {true, false}},
    };
    if (!tiff)
        return by_tag[0];
    g_autoptr(GByteArray) labelled = g_byte_array_append(g_byte_array_new(), (const guint8 *)"Exif\0", 6);
    g_byte_array_append(labelled, g_bytes_get_data(tiff, NULL), g_bytes_get_size(tiff));
    ExifData *exif = exif_data_new_from_data(labelled->data, labelled->len);
    const ExifEntry *entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : NULL;
    ExifLong tag = 0;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort))
        tag = exif_get_short(entry->data, exif_data_get_byte_order(exif));
    else if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= sizeof(ExifLong))
        tag = exif_get_long(entry->data, exif_data_get_byte_order(exif));
    exif_data_unref(exif);
    return by_tag[tag < G_N_ELEMENTS(by_tag) ? tag : 0];
}

static View upright(const Tensor *pixels, const Orientation *orientation) {
    View view = tensor_view(pixels);
    if (orientation->swaps)
        view = view_transposed(&view, DIMS(COLUMNS, ROWS, CHANNELS));
    for (int axis = ROWS; axis <= COLUMNS; axis++) {
        if (orientation->reverses[axis]) {
            view.data += (view.type.dims[axis] - 1) * view.strides[axis] * dtype_size(view.type.dtype);
            view.strides[axis] = -view.strides[axis];
        }
    }
    return view;
}

static bool is_channel_count(int64_t size) {
    return size == 1 || size == MAX_CHANNELS;
}

static bool find_layout(const Type *type, Layout *layout) {
    int rank = type->rank, leading = rank - 3;
    if (rank < 2 || !(dtype_kind(type->dtype) & KIND_NUMBER))
        return false;
    // Of [1, height, width, 3] and [1, 3, height, width], the second is the more common, and so gets the doubt.
    if (rank == 2)
        *layout = (Layout){{0, 1, -1}};
    else if (type->dims[leading] != MAX_CHANNELS && type->dims[rank - 1] == MAX_CHANNELS)
        *layout = (Layout){{leading, leading + 1, leading + 2}};
    else if (is_channel_count(type->dims[leading]) || (type->dims[leading] < 0 && type->dims[rank - 1] != 1))
        *layout = (Layout){{leading + 1, leading + 2, leading}};
    else if (type->dims[rank - 1] == 1)
        *layout = (Layout){{leading, leading + 1, leading + 2}};
    else
        return false;
    for (int axis = 0; axis < leading; axis++)
        if (type->dims[axis] != 1 && type->dims[axis] >= 0)
            return false;
    return true;
}

// The tensor's elements as [rows, columns, channels].
static View picture_view(const Tensor *tensor, const Layout *layout) {
    View whole = tensor_view(tensor), view = {.type = {tensor->type.dtype, 3}, .data = whole.data};
    for (int i = 0; i < 3; i++) {
        view.type.dims[i] = layout->axes[i] < 0 ? 1 : whole.type.dims[layout->axes[i]];
        view.strides[i] = layout->axes[i] < 0 ? 0 : whole.strides[layout->axes[i]];
    }
    return view;
}

static bool parse_channels(const char *text, double values[MAX_CHANNELS]) {
    g_auto(GStrv) words = g_strsplit(text, ",", -1);
    guint count = g_strv_length(words);
    for (guint i = 0; is_channel_count(count) && i < MAX_CHANNELS; i++)
        if (!parse_number(words[i % count], &values[i], NULL))
            return false;
    return is_channel_count(count);
}

static bool parse_normalization(const char *text, Normalization *n, GError **error) {
    const char *numbers = !text ? "0:1" : g_str_equal(text, "imagenet") ? "0.485,0.456,0.406:0.229,0.224,0.225" : text;
    g_auto(GStrv) halves = g_strsplit_set(numbers, ":/", -1);
    if (g_strv_length(halves) == 2 && parse_channels(halves[0], n->mean) && parse_channels(halves[1], n->deviation) &&
        n->deviation[0] > 0 && n->deviation[1] > 0 && n->deviation[2] > 0)
        return true;
    return usage_error(error,
                       "--normalize: expected imagenet, or a mean and a positive deviation such as 0.5:0.25 or "
                       "0.5,0.4,0.3:0.2,0.2,0.2, and got '%s'",
                       text);
}

// `source` is u8, u16 or f32.
static void add_weighted(float *sums, const Tensor *source, int64_t first, int64_t length, float weight) {
    if (source->type.dtype == DT_U8)
        for (int64_t i = 0; i < length; i++)
            sums[i] += weight * (float)((const uint8_t *)source->data)[first + i];
    else if (source->type.dtype == DT_U16)
        for (int64_t i = 0; i < length; i++)
            sums[i] += weight * (float)((const uint16_t *)source->data)[first + i];
    else
        for (int64_t i = 0; i < length; i++)
            sums[i] += weight * ((const float *)source->data)[first + i];
}

// The source pixels that one result pixel is made of.
typedef struct {
    int64_t first, end;
    const float *weights;
    float total;
} Taps;

// Linear interpolation. When shrinking, the triangle widens to cover every source pixel. Returns all the weights.
static float *find_taps(Taps *taps, int64_t size, int64_t old_size, double start, double length) {
    double scale = length * (double)old_size / (double)size, radius = fmax(scale, 1);
    float *weights = g_new(float, size *(int64_t)(2 * radius + 3)), *weight = weights;
    for (int64_t i = 0; i < size; i++) {
        double centre = start * (double)old_size + ((double)i + 0.5) * scale;
        taps[i] = (Taps){MAX(0, (int64_t)(centre - radius)), MIN(old_size, (int64_t)ceil(centre + radius)), weight};
        for (int64_t at = taps[i].first; at < taps[i].end; at++, weight++)
            taps[i].total += *weight = (float)fmax(0, 1 - fabs((double)at + 0.5 - centre) / radius);
    }
    return weights;
}

static Tensor *resample(const Tensor *source, int axis, int64_t size, const Crop *crop, GError **error) {
    Type type = type_make(DT_F32, type_dims(&source->type));
    type.dims[axis] = size;
    Tensor *result = tensor_new(&type, error);
    if (!result)
        return NULL;
    int64_t old_size = source->type.dims[axis], lines = axis == ROWS ? 1 : type.dims[ROWS];
    int64_t length = tensor_view(source).strides[axis];
    g_autofree Taps *taps = g_new(Taps, size);
    g_autofree float *weights G_GNUC_UNUSED = find_taps(taps, size, old_size, crop->start[axis], crop->length[axis]);
    float *sums = result->data;
    for (int64_t line = 0; line < lines; line++)
        for (const Taps *t = taps; t < taps + size; t++, sums += length) {
            for (int64_t at = t->first; at < t->end; at++)
                add_weighted(sums, source, (line * old_size + at) * length, length, t->weights[at - t->first]);
            for (int64_t k = 0; k < length; k++)
                sums[k] /= t->total;
        }
    return result;
}

// To the size that `target` has once it is upright.
static Tensor *resize(const Tensor *pixels, const View *target, const Orientation *orientation, const Crop *crop,
                      GError **error) {
    const int64_t *dims = target->type.dims;
    g_autoptr(Tensor) shorter = resample(pixels, ROWS, dims[orientation->swaps ? COLUMNS : ROWS], crop, error);
    return shorter ? resample(shorter, COLUMNS, dims[orientation->swaps ? ROWS : COLUMNS], crop, error) : NULL;
}

static bool fill(View target, const Tensor *pixels, const Orientation *orientation, const Crop *crop,
                 const Normalization *n, GError **error) {
    if (type_count(&target.type) == 0)
        return true;
    g_autoptr(Tensor) resized = resize(pixels, &target, orientation, crop, error);
    if (!resized)
        return false;
    View levels = upright(resized, orientation);
    DType dtype = target.type.dtype;
    bool is_float = dtype_is_float(dtype);
    double white = (double)dtype_highest(pixels->type.dtype).u;
    int64_t step = target.strides[COLUMNS] * dtype_size(dtype);
    for (int64_t row = 0; row < target.type.dims[ROWS]; row++)
        for (int64_t channel = 0; channel < target.type.dims[CHANNELS]; channel++) {
            const int64_t first[] = {row, 0, channel};
            const float *from = (const float *)view_at(&levels, first);
            char *to = view_at(&target, first);
            for (int64_t column = 0; column < target.type.dims[COLUMNS]; column++, to += step) {
                double level = from[column * levels.strides[COLUMNS]];
                double value = is_float ? (level / white - n->mean[channel]) / n->deviation[channel] : round(level);
                if (dtype == DT_F32)
                    *(float *)to = (float)value;
                else
                    element_from_double(dtype, to, value);
            }
        }
    return true;
}

// Keeps from three quarters to all of each side, and mirrors half of the pictures.
static void vary(uint64_t seed, Crop *crop, Orientation *orientation) {
    g_autoptr(GRand) random = g_rand_new_with_seed_array((guint32[]){seed, seed >> 32}, 2);
    for (int axis = ROWS; axis <= COLUMNS; axis++) {
        crop->length[axis] = g_rand_double_range(random, 0.75, 1);
        crop->start[axis] = g_rand_double(random) * (1 - crop->length[axis]);
    }
    orientation->reverses[COLUMNS] ^= g_rand_boolean(random);
}

// An open height, width or number of channels is the picture's, and any other open axis is 1.
static Type settled_type(Type type, const Layout *layout, const Type *picture) {
    for (int i = 0; i < 3; i++)
        if (layout->axes[i] >= 0 && type.dims[layout->axes[i]] < 0)
            type.dims[layout->axes[i]] = picture->dims[i];
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = type.dims[axis] < 0 ? 1 : type.dims[axis];
    return type;
}

// The input's type as it may still be open, and where a picture goes in it.
static bool check_input(const ValueInfo *input, const char *normalize, Type *type, Layout *layout, GError **error) {
    *type = input->ranked ? input->type : type_make(input->type.dtype, DIMS(1, MAX_CHANNELS, -1, -1));
    g_autofree char *wanted = value_info_text(input);
    if (input->sequence || !find_layout(type, layout) ||
        (!dtype_is_float(type->dtype) && dtype_highest(type->dtype).u < WHITE))
        return fail(error, "a picture cannot fill %s: it gives one image of 1 or 3 channels, from 0 to 255", wanted);
    return !normalize || dtype_is_float(type->dtype) ||
           fail(error, "--normalize needs a floating input, and this is %s", wanted);
}

bool picture_type(const ValueInfo *input, PictureOptions *options, Type *type, GError **error) {
    Normalization normalization;
    Layout layout = {0};
    if (!parse_normalization(options->normalize, &normalization, error) ||
        !check_input(input, options->normalize, type, &layout, error))
        return false;
    *type = settled_type(*type, &layout, &(Type){DT_U8, 3, {options->height, options->width, MAX_CHANNELS}});
    options->height = type->dims[layout.axes[ROWS]];
    options->width = type->dims[layout.axes[COLUMNS]];
    return true;
}

bool picture_read(GBytes *file, const ValueInfo *input, const PictureOptions *options, RunValue *run_value,
                  GError **error) {
    Normalization normalization;
    Type type;
    Layout layout = {0};
    if (!parse_normalization(options->normalize, &normalization, error) ||
        !check_input(input, options->normalize, &type, &layout, error))
        return false;
    bool gray = layout.axes[CHANNELS] < 0 || type.dims[layout.axes[CHANNELS]] == 1;
    g_autoptr(GBytes) exif = NULL;
    g_autoptr(Tensor) pixels =
        image_decode_with(file, gray ? PIXELS_GRAY : PIXELS_RGB, dtype_is_float(type.dtype), &exif, error);
    if (!pixels)
        return false;
    Orientation orientation = read_orientation(exif);
    Crop crop = {.length = {1, 1}};
    if (options->variation)
        vary(options->variation, &crop, &orientation);
    Type seen = upright(pixels, &orientation).type;
    if (options->height) {
        seen.dims[ROWS] = options->height;
        seen.dims[COLUMNS] = options->width;
    }
    type = settled_type(type, &layout, &seen);
    g_autoptr(Tensor) tensor = tensor_new(&type, error);
    if (!tensor || !fill(picture_view(tensor, &layout), pixels, &orientation, &crop, &normalization, error))
        return false;
    *run_value = run_value_of_tensor(g_steal_pointer(&tensor));
    return true;
}

static GBytes *encode_png(const Tensor *pixels, GError **error) {
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = pixels->type.dims[COLUMNS],
                       .height = pixels->type.dims[ROWS],
                       .format = pixels->type.dims[CHANNELS] == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    g_autoptr(GBytes) room = bytes_allocate((int64_t)size, error);
    if (room &&
        png_image_write_to_memory(&image, (void *)g_bytes_get_data(room, NULL), &size, 0, pixels->data, 0, NULL))
        return g_bytes_new_from_bytes(room, 0, size);
    if (room)
        fail(error, "cannot encode the picture: %s", image.message);
    return NULL;
}

GBytes *picture_write(const Tensor *tensor, int64_t *clamped, GError **error) {
    Layout layout;
    int64_t count = type_count(&tensor->type);
    if (!find_layout(&tensor->type, &layout) || !count || count > MAX_IMAGE_PIXELS) {
        fail(error, "%s is not one image of 1 or 3 channels", type_text(&tensor->type).text);
        return NULL;
    }
    View view = picture_view(tensor, &layout);
    Type type = type_make(DT_U8, type_dims(&view.type));
    g_autoptr(Tensor) pixels = tensor_new(&type, error);
    if (!pixels)
        return NULL;
    uint8_t *out = pixels->data;
    *clamped = 0;
    FOR_EACH_INDEX (index, type.dims, 3) {
        DType dtype = view.type.dtype;
        double level = round(element_to_double(dtype, view_at(&view, index)) * (dtype_is_float(dtype) ? WHITE : 1));
        *clamped += !(level >= 0 && level <= WHITE);
        *out++ = (uint8_t)fmin(fmax(level, 0), WHITE);
    }
    return encode_png(pixels, error);
}
