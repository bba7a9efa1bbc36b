// Chooses how a kernel runs: by a codelet of the instruction set in use, by one after widening its f16 operands, or by
// the reference evaluation.
#include "backend/codelets/codelet.h"

#include <stdatomic.h>
#include <string.h>

static const InstructionSet *supported[5];
static const char *supported_names[G_N_ELEMENTS(supported) + 1];
static const InstructionSet *_Atomic selected;

static void find_supported(void) {
    static gsize found;
    if (!g_once_init_enter(&found))
        return;
    int count = 0;
#if defined(__x86_64__)
    __builtin_cpu_init();
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
        // AMD's cores add and multiply in separate units. Intel's would run pairwise matmuls more slowly.
        const InstructionSet *best = !__builtin_cpu_is("amd")        ? &instruction_set_avx512
                                     : __builtin_cpu_is("amdfam19h") ? &instruction_set_avx512_pairwise // Zen 4
                                                                     : &instruction_set_avx512_wide_pairwise;
        const InstructionSet *forms[] = {&instruction_set_avx512, &instruction_set_avx512_pairwise,
                                         &instruction_set_avx512_wide_pairwise};
        supported[count++] = best;
        for (size_t i = 0; i < G_N_ELEMENTS(forms); i++)
            if (forms[i] != best)
                supported[count++] = forms[i];
    }
    if (avx2)
        supported[count++] = &instruction_set_avx2;
#elif defined(__aarch64__)
    supported[count++] = &instruction_set_neon;
#endif
    supported[count++] = &instruction_set_baseline;
    for (int i = 0; i < count; i++)
        supported_names[i] = supported[i]->name;
    g_once_init_leave(&found, 1);
}

const char *const *isa_supported(void) {
    find_supported();
    return supported_names;
}

bool isa_select(const char *name, GError **error) {
    for (int i = 0; isa_supported()[i]; i++)
        if (strcmp(supported_names[i], name) == 0) {
            selected = supported[i];
            return true;
        }
    g_autofree char *choices = g_strjoinv(", ", (char **)supported_names);
    return fail(error, "TESSERA_ISA is '%s', but this processor runs only: %s", name, choices);
}

// NULL if TESSERA_ISA names one that cannot run.
static const InstructionSet *instruction_set(GError **error) {
    if (!selected) {
        const char *name = g_getenv("TESSERA_ISA");
        isa_select(name && *name ? name : isa_supported()[0], error);
    }
    return selected;
}

const char *isa_name(void) {
    return instruction_set(NULL) ? selected->name : "none";
}

double isa_peak_gflops(void) {
    enum { ROUNDS = 200000, TRIES = 20 };
    double best = 0;
    for (int i = 0; i < TRIES && instruction_set(NULL); i++) {
        int64_t start = g_get_monotonic_time();
        double flops = selected->multiply_add_loop(ROUNDS);
        double microseconds = (double)(g_get_monotonic_time() - start);
        best = MAX(best, flops / MAX(microseconds, 1) / 1e3);
    }
    return best;
}

bool prepare_with_codelet(const InstructionSet *set, const Kernel *kernel, int threads, PreparedKernel *prepared) {
    for (const Codelet *const *codelet = set->codelets; *codelet; codelet++) {
        *prepared = (PreparedKernel){.kernel = kernel, .codelet = (*codelet)->name, .parts = 1};
        if ((*codelet)->primitive == kernel->op.primitive && (*codelet)->prepare(kernel, threads, prepared))
            return true;
    }
    return false;
}

static void run_reference(const PreparedKernel *prepared, char *const *operands, G_GNUC_UNUSED int part,
                          Worker *worker) {
    const Kernel *kernel = prepared->kernel;
    View *views = worker->scratch;
    for (int i = 0; i < kernel_operand_count(kernel); i++) {
        views[i] = kernel->operands[i];
        views[i].data = operands[i];
    }
    op_evaluate(&kernel->op, views, views + kernel->op.input_count, worker->error ? NULL : &worker->error);
}

static bool writes_nothing(const Kernel *kernel) {
    for (int i = kernel->op.input_count; i < kernel_operand_count(kernel); i++)
        if (type_count(&kernel->operands[i].type) > 0)
            return false;
    return true;
}

bool prepare_kernel(const Kernel *kernel, int threads, PreparedKernel *prepared, GError **error) {
    const InstructionSet *set = instruction_set(error);
    if (!set)
        return false;
    bool empty = writes_nothing(kernel);
    if (!empty && (prepare_with_codelet(set, kernel, threads, prepared) || prepare_via_f32(set, kernel, prepared)))
        return true;
    *prepared = (PreparedKernel){kernel, run_reference, "reference", 1, kernel_operand_count(kernel) * sizeof(View)};
    const Primitive *primitive = kernel->op.primitive;
    return empty || primitive->evaluate || primitive->restride ||
           fail(error, "no codelet runs %s on operands with these types and strides", primitive->name);
}

void prepared_kernel_clear(PreparedKernel *prepared) {
    if (prepared->state)
        (prepared->free_state ? prepared->free_state : g_free)(g_steal_pointer(&prepared->state));
}
