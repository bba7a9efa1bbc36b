#include "tests/fuzz/fuzz.h"

#include "api/session/signature.h"
#include "backend/report/report.h"
#include "frontend/files/tensor_file.h"
#include "ir/constant.h"
#include "ir/tensor/tensor.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

GRand *choices_for(const uint8_t *data, size_t size) {
    return g_rand_new_with_seed((guint32)key_of_bytes(data, size).low);
}

bool one_in(GRand *choices, int odds) {
    return g_rand_int_range(choices, 0, odds) == 0;
}

Device choose_device(GRand *choices) {
    Device device;
    bool host = !one_in(choices, 3);
    device_find(host ? "host" : "mk2", &device, NULL);
    if (!host) {
        device.tiles = g_rand_int_range(choices, 1, 7);
        device.chips = one_in(choices, 8) ? 2 : 1;
        device.bytes_per_tile = 4096 << g_rand_int_range(choices, 0, 6);
    }
    return device;
}

const char *memory_file(const void *data, size_t size) {
    static int file = -1;
    static char path[32];
    if (file < 0) {
        file = memfd_create("input", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    }
    if (ftruncate(file, (off_t)size) != 0 || pwrite(file, data, size, 0) != (ssize_t)size)
        g_error("the input could not be written");
    return path;
}

static Tensor *random_tensor(const ValueInfo *declared, GRand *choices, int open_size) {
    Type type = declared->ranked ? declared->type : type_make(declared->type.dtype, DIMS(open_size));
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = type.dims[axis] < 0 ? open_size : type.dims[axis];
    return tensor_random_small(&type, g_rand_int(choices), NULL);
}

// An initializer is given as an input, most of the time, so that mutated contents reach the program and not only the
// folding of constants. A zeroed result leaves the input out.
static RunValue make_input(Session *session, int index, GRand *choices, int open_size) {
    const ValueInfo *declared = &g_array_index(session_inputs(session), ValueInfo, index);
    if (declared->has_default) {
        Tensor *stored = one_in(choices, 4) ? NULL : session_default(session, index, NULL);
        return stored ? run_value_of_tensor(tensor_ref(stored)) : (RunValue){0};
    }
    if (declared->optional && one_in(choices, 2))
        return (RunValue){.kind = RUN_VALUE_NOTHING};
    Tensor *tensor = random_tensor(declared, choices, open_size);
    if (!tensor || !declared->sequence)
        return (RunValue){.tensor = tensor};
    RunValue sequence = run_value_new_sequence();
    g_ptr_array_add(sequence.items, tensor);
    g_ptr_array_add(sequence.items, tensor_ref(tensor));
    return sequence;
}

bool run_session(Session *session, GRand *choices, GError **error) {
    g_autoptr(GArray) inputs = run_value_array_new(session_inputs(session)->len);
    g_autoptr(GArray) outputs = run_value_array_new(session_outputs(session)->len);
    g_autofree const RunValue **given = g_new0(const RunValue *, inputs->len + 1);
    int open_size = g_rand_int_range(choices, 0, 5);
    for (int i = 0; i < (int)inputs->len; i++) {
        RunValue *input = &g_array_index(inputs, RunValue, i);
        *input = make_input(session, i, choices, open_size);
        given[i] = input->tensor || input->kind != RUN_VALUE_TENSOR ? input : NULL;
    }
    bool ran = true;
    for (int run = 0; ran && run < 2; run++)
        ran = session_run(session, given, (RunValue *)outputs->data, error);
    return ran;
}

void build_report(const Session *session) {
    g_autoptr(GPtrArray) programs = session_programs(session);
    const Program *program = programs->len ? programs->pdata[0] : NULL;
    if (program)
        json_decref(report_build(&(ReportRequest){"input", &program->device, programs, .with_maps = true}));
}

void check_outcome(bool succeeded, const GError *error) {
    if (succeeded != !error)
        g_error("%s", error ? error->message : "a failure came without an error");
    if (error && g_getenv("FUZZ_SHOW_ERRORS"))
        g_printerr("refused: %s\n", error->message);
}

GArray *checkpoint_state(void) {
    GArray *state = named_tensors_new();
    Type matrix = type_make(DT_F32, DIMS(2, 3)), scalar = type_make(DT_I64, NO_DIMS);
    g_autoptr(Tensor) weight = tensor_random_small(&matrix, 1, NULL), count = tensor_random_small(&scalar, 2, NULL);
    named_tensors_add(state, "weight", weight);
    named_tensors_add(state, "count", count);
    return state;
}
