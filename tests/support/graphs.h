// What tests of graphs share: parsing a text, making inputs, and comparing a device with the reference evaluation.
// Functions without a GError fail the test themselves. Arrays hold Tensor * and own them.
#pragma once

#include "backend/target.h"
#include "ir/text/text.h"
#include "passes/passes.h"
#include "tests/harness.h"

// Parses and verifies.
Graph *parsed(const char *format, ...) G_GNUC_PRINTF(1, 2);
// A tensor for each input, from tensor_random_small.
GPtrArray *random_inputs(const Graph *graph, uint32_t seed);
GPtrArray *evaluated(const Graph *graph, const GPtrArray *inputs);

// "host", "mk2" and so on; `tiles` replaces the device's own count unless it is 0.
Device test_device(const char *name, int tiles);
// Lowers the graph as it stands, verifies the program, and runs it on two threads with memory checking on.
GPtrArray *run_on_device(Graph *graph, const Device *device, bool fuse, const GPtrArray *inputs, GError **error);

// Describes the first difference, or returns NULL. Floats may differ by `tolerance` times the larger of 1 and their
// tensor's largest finite magnitude; all other elements must be equal.
char *describe_difference(const GPtrArray *expected, const GPtrArray *actual, double tolerance);
void assert_tensors_close(const GPtrArray *expected, const GPtrArray *actual, double tolerance);

// Runs the text on random inputs at -O0 and optimised, and compares both with the reference evaluation.
void assert_runs_like_reference(const char *text, const char *device, int tiles, double tolerance);

// Applies the named passes ("fold simplify") in that order, verifying after each. `options` may be NULL.
void apply_passes(Graph *graph, const char *names, const PassOptions *options);
// Parses the text, applies the passes, and checks that the outputs on random inputs have not changed.
Graph *transformed(const char *text, const char *names, double tolerance);

// The names of the operations that depend on inputs, in order: "matmul add relu".
char *graph_operations(const Graph *graph);
void assert_operations(const Graph *graph, const char *expected);
// Matches a regular expression against the text form.
void assert_text_matches(const Graph *graph, const char *pattern);

// One row of a table of rewrites: `text` comes out as `operations`, and computes what it did.
typedef struct {
    const char *text, *operations;
} RewriteCase;
// `preamble` goes before the text, and "output %y" after it.
void assert_rewrites(const char *preamble, const RewriteCase *rewrite, const char *names, double tolerance);
