// Fuzzes an ONNX model from import to a run, on the host or a small simulated device, with options that vary.
#include "tests/fuzz/fuzz.h"
#include "train/adaptation.h"

// These come from the compiler's checks on itself, so no model may cause them.
static void check_fault(const GError *error) {
    static const char faults[] = "invalid program|after the \\w+ pass: |nobody wrote|no codelet runs";
    if (error && g_regex_match_simple(faults, error->message, G_REGEX_RAW, 0))
        g_error("%s", error->message);
}

static bool configure(Session *session, GRand *choices, GError **error) {
    CompileOptions options;
    compile_options_init(&options);
    options.device = choose_device(choices);
    options.passes.optimize = options.lowering.fuse = !one_in(choices, 6);
    options.passes.half_precision = one_in(choices, 8);
    if (one_in(choices, 8))
        options.passes.lossy.weights = (DType[]){DT_F16, DT_BF16, DT_I8, DT_I4}[g_rand_int_range(choices, 0, 4)];
    options.passes.lossy.activations = one_in(choices, 8) ? DT_I8 : DT_NONE;
    options.batch = one_in(choices, 16) ? g_rand_int_range(choices, 1, 5) : 0;
    options.passes.verify = true;
    if (!session_configure(session, &options, error))
        return false;
    const GArray *inputs = session_inputs(session);
    if (inputs->len == 0 || !one_in(choices, 6))
        return true;
    g_autofree char *name = g_strdup(g_array_index(inputs, ValueInfo, 0).name);
    options.passes.grad = (char *[]){name, NULL};
    return session_configure(session, &options, error);
}

// A new head or low-rank updates, as fine-tuning gives them.
static bool adapt(Session *session, GRand *choices, Adaptation **adaptation, GError **error) {
    if (!one_in(choices, 12) || session_is_text(session) || session_is_executable(session) ||
        session_outputs(session)->len == 0)
        return true;
    AdaptationOptions options = {.classes = g_rand_int_range(choices, 0, 4),
                                 .lora_rank = g_rand_int_range(choices, 0, 3)};
    *adaptation = adaptation_new(session, &options, error);
    return *adaptation != NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autoptr(GRand) choices = choices_for(data, size);
    budget_reset(choices);
    g_autoptr(GError) error = NULL;
    RunOptions options = {.threads = 1, .machine.check_memory = one_in(choices, 2)};
    g_autoptr(Session) session = session_open(memory_file(data, size), &options, &error);
    g_autoptr(Adaptation) adaptation = NULL;
    bool ran = session && configure(session, choices, &error) && adapt(session, choices, &adaptation, &error) &&
               (!one_in(choices, 8) || session_compile(session, &error)) && run_session(session, choices, &error);
    check_outcome(ran, error);
    check_fault(error);
    return 0;
}
