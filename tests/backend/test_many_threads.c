// What can be known of many threads without the cores for them: how evenly work is cut, and when a pool narrows.
#include "backend/codelets/parts.h"
#include "backend/crowding.h"
#include "backend/program/machine.h"
#include "backend/projection.h"
#include "ir/support/cores.h"
#include "tests/support/graphs.h"

#include <sched.h>

enum { THREADS = 16 };

TEST(idle_threads_take_parts_from_the_back_of_others) {
    ck_assert_double_eq(critical_path((double[]){1, 1, 1, 1, 1}, 5, 4), 2);
    ck_assert_double_eq(critical_path((double[]){9, 1, 1}, 3, 16), 9);
    ck_assert_double_eq(critical_path((double[]){4, 2, 2, 1, 1, 1}, 6, 2), 6); // 4 + 2, beside 1 + 1 + 1 + 2
}

static void nap(void *naps, G_GNUC_UNUSED int part, G_GNUC_UNUSED int thread) {
    g_usleep(1000);
    ++*(int *)naps;
}

TEST(a_projecting_clock_counts_parts_as_if_they_overlapped) {
    g_autoptr(ThreadPool) pool = thread_pool_new(THREADS, NULL);
    thread_pool_project(pool);
    int naps = 0;
    thread_pool_run(pool, THREADS, nap, &naps);
    ck_assert_int_eq(naps, THREADS);
    double clock = thread_pool_clock(pool);
    ck_assert_double_gt(seconds_now() - clock, (THREADS - 2) * 1e-3); // all but the longest nap are saved
}

// ---- The cutting of layers

static Program *lowered(Graph *graph) {
    g_autoptr(GError) error = NULL;
    apply_passes(graph, "layout inplace schedule", NULL);
    Device host = test_device("host", 0);
    g_autoptr(WeightStore) store = weight_store_new();
    Program *program = lower(graph, &host, &(LowerOptions){.fuse = true}, store, &error);
    assert_no_error(error);
    return program;
}

static char *conv_text(int in, int out, int kernel, int stride, int side, int groups) {
    int pad = kernel / 2;
    return g_strdup_printf("%%x: f32[1,%d,%d,%d] = input  %%w: f32[%d,%d,%d,%d] = constant random(1)\n"
                           "%%y = conv(%%x, %%w) kernel=[%d,%d] strides=[%d,%d] dilations=[1,1] pads_begin=[%d,%d] "
                           "pads_end=[%d,%d] size=[%d,%d] groups=%d\n",
                           in, side * stride, side * stride, out, in / groups, kernel, kernel, kernel, kernel, stride,
                           stride, pad, pad, pad, pad, side, side, groups);
}

// The work of each part is taken to be the number of results that it writes.
static double projected_speed_up(const Kernel *kernel) {
    PreparedKernel prepared;
    ck_assert(prepare_kernel(kernel, THREADS, &prepared, NULL));
    g_autoptr(GPtrArray) operands = g_ptr_array_new_with_free_func(g_aligned_free);
    int64_t low, high = 0;
    for (int i = 0; i < kernel_operand_count(kernel); i++) {
        ck_assert(view_reach(&kernel->operands[i], &low, &high) && low == 0);
        g_ptr_array_add(operands, g_aligned_alloc0(1, high + 64, 64));
    }
    uint32_t *results = memset(operands->pdata[operands->len - 1], 0xff, high);
    Worker worker = {g_aligned_alloc0(1, prepared.scratch_bytes + 1, 64)};
    g_autofree double *work = g_new(double, prepared.parts);
    int64_t written = 0;
    for (int part = 0; part < prepared.parts; part++) {
        prepared.run(&prepared, (char **)operands->pdata, part, &worker);
        int64_t before = written;
        written = 0;
        for (int64_t i = 0; i < high / 4; i++)
            written += results[i] != UINT32_MAX;
        work[part] = (double)(written - before);
    }
    ck_assert_int_eq(written, type_count(&kernel_result(kernel)->type));
    double speed_up = (double)written / critical_path(work, prepared.parts, THREADS);
    g_aligned_free(worker.scratch);
    prepared_kernel_clear(&prepared);
    return speed_up;
}

static void assert_keeps_threads_busy(const char *text) {
    g_autoptr(Graph) graph = parsed("%s output %%y", text);
    g_autoptr(Program) program = lowered(graph);
    const Step *dearest = program_step(program, 0);
    for (guint i = 1; i < program->steps->len; i++)
        dearest = program_step(program, i)->flops > dearest->flops ? program_step(program, i) : dearest;
    double speed_up = projected_speed_up(program_kernel(program, program_vertex(program, dearest->first)->kernel));
    ck_assert_msg(speed_up >= 0.75 * THREADS, "%d threads can be only %.1f times as fast on %s", THREADS, speed_up,
                  text);
}

// Layers of ResNet-50 and MobileNetV2. Those of under a million FLOPs are not worth sixteen parts.
static const struct {
    int in, out, kernel, stride, side, groups;
} convolutions[] = {
    {3, 64, 7, 2, 112, 1},    {64, 64, 3, 1, 56, 1},   {64, 256, 1, 1, 56, 1},    {128, 128, 3, 1, 28, 1},
    {128, 128, 3, 2, 28, 1},  {512, 128, 1, 1, 28, 1}, {256, 256, 3, 1, 14, 1},   {1024, 256, 1, 1, 14, 1},
    {256, 1024, 1, 1, 14, 1}, {512, 512, 3, 1, 7, 1},  {2048, 512, 1, 1, 7, 1},   {144, 144, 3, 1, 56, 144},
    {96, 576, 1, 1, 14, 1},   {576, 96, 1, 1, 14, 1},  {576, 576, 3, 1, 14, 576}, {960, 160, 1, 1, 7, 1},
};

REPEATED_TEST(a_convolution_has_balanced_parts, G_N_ELEMENTS(convolutions)) {
    __auto_type c = &convolutions[_i];
    g_autofree char *text = conv_text(c->in, c->out, c->kernel, c->stride, c->side, c->groups);
    assert_keeps_threads_busy(text);
}

// Rows, depth and columns: of BERT, MiniLM, ViT, and a decoder's token and short prompt.
static const int products[][3] = {{128, 768, 768}, {128, 768, 3072}, {128, 3072, 768}, {128, 384, 384},
                                  {197, 768, 768}, {1, 2048, 1000},  {16, 576, 1536},  {16, 1536, 576}};

REPEATED_TEST(a_matmul_has_balanced_parts, G_N_ELEMENTS(products)) {
    const int *p = products[_i];
    g_autofree char *text =
        g_strdup_printf("%%x: f32[%d,%d] = input  %%w: f32[%d,%d] = constant random(1)  %%y = matmul(%%x, %%w)", p[0],
                        p[1], p[1], p[2]);
    assert_keeps_threads_busy(text);
}

// ---- Crowding

TEST(a_machine_gives_the_same_bits_as_its_pool_narrows_and_widens) {
    g_autofree char *text = conv_text(32, 96, 3, 1, 40, 1);
    g_autoptr(Graph) graph =
        parsed("%s %%p = pool(%%y) kind=max kernel=[3,3] strides=[1,1] dilations=[1,1] "
               "pads_begin=[1,1] pads_end=[1,1] size=[40,40]  %%z = softmax(%%p) axis=1  output %%z",
               text);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1);
    g_autoptr(Program) program = lowered(graph);
    g_autoptr(ThreadPool) pool = thread_pool_new(THREADS, NULL);
    g_autoptr(Machine) machine = machine_new(program, pool, NULL, NULL);
    g_autoptr(Tensor) first = NULL;
    const int widths[] = {THREADS, 12, THREADS, 1, 3, 1, 9, 2};
    for (size_t i = 0; i < G_N_ELEMENTS(widths); i++) {
        thread_pool_set_width(pool, widths[i]);
        g_autoptr(Tensor) result = tensor_new(&g_array_index(program->outputs, Port, 0).type, NULL);
        ck_assert(machine_run(machine, &((Tensor *)inputs->pdata[0])->data, &result->data, NULL, NULL));
        first = first ? first : tensor_ref(result);
        ck_assert(tensor_equal(first, result));
    }
}

// The share of five seconds that a pool spends at a width, when only some cores are free.
static double time_at_width(Crowding *crowding, int64_t *now, int free_cores, int width) {
    enum { TICKS = 5000, TICK = 1000 };
    int ticks = 0;
    for (int i = 0; i < TICKS; i++, ticks += crowding->width == width) {
        crowding->watched += (int64_t)TICK * crowding->width;
        crowding->lost += (int64_t)TICK * MAX(crowding->width - free_cores, 0);
        crowding_review(crowding, *now += TICK);
    }
    return (double)ticks / TICKS;
}

TEST(a_pool_follows_the_cores_that_are_free) {
    Crowding crowding = {.most = THREADS, .width = THREADS};
    int64_t now = 0;
    ck_assert_double_eq(time_at_width(&crowding, &now, THREADS, THREADS), 1);
    ck_assert_double_gt(time_at_width(&crowding, &now, 4, 4), 0.9);
    ck_assert_double_gt(time_at_width(&crowding, &now, 1, 1), 0.9);
    ck_assert_double_gt(time_at_width(&crowding, &now, THREADS, THREADS), 0.9);
}

static void *keep_busy(void *crowding) {
    for (Watch watch = {0}; ((Crowding *)crowding)->watched < 200000;)
        crowding_watch(crowding, &watch, g_get_monotonic_time());
    return NULL;
}

// Two threads on one core each wait for half of the time, and for more on a busy machine.
TEST(threads_that_share_a_core_notice) {
    if (!g_file_test("/proc/thread-self/schedstat", G_FILE_TEST_EXISTS))
        return;
    cpu_set_t allowed, one = {0};
    CPU_SET(sched_getcpu(), &one);
    ck_assert(sched_getaffinity(0, sizeof allowed, &allowed) == 0 && sched_setaffinity(0, sizeof one, &one) == 0);
    Crowding crowding = {.most = 2, .width = 2};
    GThread *other = g_thread_new("busy", keep_busy, &crowding);
    keep_busy(&crowding);
    g_thread_join(other);
    sched_setaffinity(0, sizeof allowed, &allowed);
    crowding_review(&crowding, g_get_monotonic_time());
    ck_assert_int_eq(crowding.width, 1);
}

TEST(no_more_threads_work_than_there_are_cores) {
    g_unsetenv("TESSERA_FIXED_THREADS");
    g_autoptr(ThreadPool) pool = thread_pool_new(allowed_cores() + 3, NULL);
    g_setenv("TESSERA_FIXED_THREADS", "1", true);
    ck_assert_int_eq(thread_pool_size(pool), allowed_cores() + 3);
    ck_assert_int_eq(thread_pool_most(pool), allowed_cores());
}
