#include "tests/harness.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { TIMEOUT_SECONDS = 300 }; // only to end a hang: no test is about time

static SRunner *runner;
static TCase *current_case;
static const char *current_file;

// TEST_SHARE=1/4 takes every fourth test, starting from the second, so that several processes can share them.
static bool takes_next_test(void) {
    static uint64_t count;
    const char *share = g_getenv("TEST_SHARE");
    char *slash = NULL;
    uint64_t first = share ? g_ascii_strtoull(share, &slash, 10) : 0;
    uint64_t stride = slash && *slash ? g_ascii_strtoull(slash + 1, NULL, 10) : 1;
    return count++ % MAX(stride, 1) == first;
}

// A file's constructors run one after another, so a new file name begins a new suite.
void register_test(const char *file, const TTest *test, int repeats) {
    if (!runner)
        runner = srunner_create(NULL);
    if (!takes_next_test())
        return;
    if (g_strcmp0(file, current_file) != 0) {
        const char *path = g_strrstr(file, "tests/") + strlen("tests/");
        g_autofree char *name = g_strndup(path, strlen(path) - strlen(".c"));
        Suite *suite = suite_create(g_intern_string(name));
        current_case = tcase_create("all");
        tcase_set_timeout(current_case, TIMEOUT_SECONDS);
        suite_add_tcase(suite, current_case);
        srunner_add_suite(runner, suite);
        current_file = file;
    }
    // TEST_MOST_REPEATS=6 takes only that many of a test's repeats, evenly spread.
    const char *most = g_getenv("TEST_MOST_REPEATS");
    int taken = most ? (int)CLAMP(g_ascii_strtoll(most, NULL, 10), 1, repeats) : repeats;
    for (int i = 0; i < taken; i++) {
        int repeat = (int)((int64_t)i * repeats / taken);
        tcase_add_loop_test(current_case, test, repeat, repeat + 1);
    }
}

int main(void) {
    g_setenv("TESSERA_FIXED_THREADS", "1", true); // a test gets the threads that it asks for, on any machine
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
