// Makes the seeds of every target, in the current folder. The models are those in models.txt, and those of the cases
// that cases.txt lists: folders with a model.onnx, as in the ONNX suite. Each is also compiled, for seeds of the
// executables and of the IR's text.
#include "frontend/files/tensor_file.h"
#include "ir/support/files.h"
#include "ir/tensor/tensor.h"
#include "ir/text/text.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutator.h"
#include "tests/harness.h"
#include "tests/support/onnx_text.h"
#include "train/trainer.h"

#include <math.h>
#include <sndfile.h>
#include <string.h>

enum { MOST_CASE_BYTES = 6000, MOST_SEED_BYTES = 60000 };

// Valid until the next call.
static const char *new_seed_path(const char *target) {
    static char *path;
    static int count;
    g_free(path);
    return path = g_strdup_printf("%s/%d", target, count++);
}

static void write_seed(const char *target, const void *bytes, size_t size) {
    if (size <= MOST_SEED_BYTES)
        g_file_set_contents_full(new_seed_path(target), bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0644, NULL);
}

static void take_seed(const char *target, GBytes *bytes) {
    if (bytes)
        write_seed(target, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    g_bytes_unref(bytes);
}

static bool write_graph(G_GNUC_UNUSED const Pass *pass, const Graph *graph, G_GNUC_UNUSED void *data) {
    g_autofree char *text = graph_to_text(graph);
    write_seed("ir_text", text, strlen(text));
    return false;
}

static bool add_gradient(Session *session, CompileOptions options) {
    g_autofree char *name = g_strdup(g_array_index(session_inputs(session), ValueInfo, 0).name);
    options.passes.grad = (char *[]){name, NULL};
    return session_configure(session, &options, NULL);
}

static void compile_seed(const void *model, size_t size, const char *device, bool gradient) {
    g_autoptr(GRand) choices = choices_for(model, size);
    budget_reset(choices);
    CompileOptions options;
    compile_options_init(&options);
    device_find(device, &options.device, NULL);
    options.device.tiles = MIN(options.device.tiles, 3);
    g_autoptr(Session) session = session_open(memory_file(model, size), &(RunOptions){.threads = 1}, NULL);
    options.device.half_partials = options.device.target->tiled && one_in(choices, 2);
    if (session && session_configure(session, &options, NULL) && (!gradient || add_gradient(session, options)) &&
        session_save(session, new_seed_path("tsx"), NULL))
        session_observe(session, write_graph, NULL, NULL);
}

// A case's inputs become initializers, where the mutator can reach their contents.
static void add_case(const char *path, const char *device) {
    g_auto(Mutator) m = mutator_new(0);
    g_autofree char *model_path = g_build_filename(path, "model.onnx", NULL);
    g_autoptr(GBytes) file = read_file(model_path, NULL);
    size_t size = 0;
    const void *bytes = file ? g_bytes_get_data(file, &size) : NULL;
    Onnx__ModelProto *model =
        size && size <= MOST_CASE_BYTES ? mutator_unpack(&m, &onnx__model_proto__descriptor, bytes, size) : NULL;
    if (!model || !model->graph)
        return;
    Onnx__GraphProto *graph = model->graph;
    for (size_t i = 0; i < graph->n_input; i++) {
        g_autofree char *input_path = g_strdup_printf("%s/test_data_set_0/input_%zu.pb", path, i);
        g_autoptr(GBytes) input = read_file(input_path, NULL);
        Onnx__TensorProto *tensor = input && g_bytes_get_size(input) <= MOST_CASE_BYTES
                                        ? mutator_unpack(&m, &onnx__tensor_proto__descriptor,
                                                         g_bytes_get_data(input, NULL), g_bytes_get_size(input))
                                        : NULL;
        const Onnx__TypeProto *type = graph->input[i]->type;
        if (!tensor || !type || type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
            continue;
        tensor->name = graph->input[i]->name;
        graph->initializer = mutator_grow(&m, graph->initializer, &graph->n_initializer, sizeof tensor);
        graph->initializer[graph->n_initializer - 1] = tensor;
    }
    uint8_t packed[MOST_CASE_BYTES];
    size_t packed_size = pack_within(model, packed, sizeof packed);
    write_seed("onnx", packed_size ? packed : bytes, packed_size ? packed_size : size);
    compile_seed(bytes, size, device, false);
}

// A target's options follow from a hash of its input, so copies with another model_version meet other options.
static void add_model(const char *text) {
    enum { COPIES = 10, MODEL_VERSION_FIELD = 5 };
    g_autoptr(GByteArray) model = g_bytes_unref_to_array(onnx_from_text(text));
    compile_seed(model->data, model->len, "mk2", false);
    compile_seed(model->data, model->len, "host", false);
    compile_seed(model->data, model->len, "host", true);
    for (int copy = 0; copy < COPIES; copy++) {
        put_number(model, MODEL_VERSION_FIELD, copy);
        write_seed("onnx", model->data, model->len);
    }
}

static void add_tensors(void) {
    g_autoptr(GArray) arrays = named_tensors_new();
    for (DType dtype = 1; dtype < DT_COUNT; dtype++) {
        Type type = type_make(dtype, DIMS(2, 3));
        g_auto(RunValue) run_value = {.tensor = tensor_random_small(&type, dtype, NULL)};
        if (!run_value.tensor)
            continue;
        take_seed("tensors", npy_write(run_value.tensor, NULL));
        take_seed("tensors", run_value_to_proto(&run_value, &(ValueInfo){"x"}, NULL));
        if (arrays->len < 2) {
            named_tensors_add(arrays, type_text(&type).text, run_value.tensor);
            take_seed("tensors", npz_write(arrays, NULL));
        }
    }
}

static void add_text(const char *target, const char *text) {
    write_seed(target, text, strlen(text));
}

static void add_sound(int format) {
    enum { FRAMES = 300 };
    SF_INFO info = {.samplerate = 16000, .channels = 2, .format = format};
    info.channels = sf_format_check(&info) ? 2 : 1;
    SNDFILE *sound = sf_format_check(&info) ? sf_open(new_seed_path("media"), SFM_WRITE, &info) : NULL;
    for (int frame = 0; sound && frame < FRAMES; frame++)
        sf_writef_float(sound, (float[]){sinf((float)frame / 9) / 2, 0.25F}, 1);
    g_clear_pointer(&sound, sf_close);
}

// Each container that Tessera takes, with each encoding that libsndfile can put in it.
static void add_sounds(void) {
    static const int containers[] = {SF_FORMAT_WAV, SF_FORMAT_WAVEX, SF_FORMAT_RF64, SF_FORMAT_AIFF, SF_FORMAT_AU,
                                     SF_FORMAT_CAF, SF_FORMAT_FLAC,  SF_FORMAT_OGG,  SF_FORMAT_MPEG};
    for (int i = 0;; i++) {
        SF_FORMAT_INFO encoding = {.format = i};
        if (sf_command(NULL, SFC_GET_FORMAT_SUBTYPE, &encoding, sizeof encoding) != 0)
            return;
        for (size_t j = 0; j < G_N_ELEMENTS(containers); j++)
            add_sound(containers[j] | encoding.format);
    }
}

static void add_small_files(void) {
    static const char *const texts[] = {"cat\r\ndog\n", "[\"cat\", \"dog\"]",
                                        "{\"id2label\": {\"0\": [\"n1\", \"cat\"]}}", "224x224", "0.5,0.4,0.3:0.2"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        add_text("small_files", texts[i]);
    Device device;
    device_find("mk2", &device, NULL);
    g_autofree char *description = device_describe(&device);
    add_text("small_files", description);
    g_autoptr(GArray) state = checkpoint_state();
    ck_assert(
        checkpoint_write(new_seed_path("small_files"), CHECKPOINT_RUN, &(Position){.loss_scale = 1}, state, NULL));
}

// It is a test because the writer of models asserts with Check.
TEST(make_seeds) {
    g_autofree char *text = NULL, *list = NULL;
    ck_assert(g_file_get_contents("models.txt", &text, NULL, NULL) &&
              g_file_get_contents("cases.txt", &list, NULL, NULL));
    g_auto(GStrv) models = g_strsplit(text, "\n\n", -1), cases = g_strsplit(list, "\n", -1);
    for (char **model = models; *model; model++)
        add_model(*model);
    for (int i = 0; cases[i] && *cases[i]; i++)
        add_case(cases[i], i % 3 ? "host" : "mk2");
    add_tensors();
    add_text("tensors", "1, -2.5e3,true,nan");
    add_sounds();
    add_small_files();
}
