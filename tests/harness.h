// TEST(name) { ... } defines a Check test and registers it in a suite named after its file, so that
// `CK_RUN_SUITE=ir/test_view` runs one file.
#pragma once

#include "ir/support/error.h"

#include <check.h>

void register_test(const char *file, const TTest *test, int repeats);

// Runs the body `repeats` times, with _i counting from 0.
#define REPEATED_TEST(name, repeats)                                        \
    static void name##_body(int _i);                                        \
    __attribute__((constructor)) static void name##_register(void) {        \
        static const TTest test = {#name, name##_body, __FILE__, __LINE__}; \
        register_test(__FILE__, &test, (repeats));                          \
    }                                                                       \
    static void name##_body(G_GNUC_UNUSED int _i)

#define TEST(name) REPEATED_TEST(name, 1)

#define assert_no_error(error) ck_assert_msg((error) == NULL, "%s", (error) ? (error)->message : "")
#define assert_error_matches(error, pattern)                                                       \
    ck_assert_msg((error) && g_regex_match_simple((pattern), (error)->message, G_REGEX_DOTALL, 0), \
                  "expected /%s/, got: %s", (pattern), (error) ? (error)->message : "no error")
