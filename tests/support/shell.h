// What end-to-end tests share: a scratch folder, small models, and a shell that finds the built `tessera`.
#pragma once

#include "ir/tensor/tensor.h"
#include "tests/harness.h"

// Makes a new folder the current one. It is removed when the test ends.
void enter_scratch_folder(void);
// A path in that folder, which is entered if none has been. Folders on the way are made. Interned.
const char *scratch_path(const char *name);

typedef struct {
    int status;
    const char *out, *err; // interned
} Outcome;

// Runs a command in bash.
Outcome shell(const char *format, ...) G_GNUC_PRINTF(1, 2);
// Checks the exit status, and matches a regular expression against standard output if that is 0, and otherwise against
// standard error.
#define assert_shell(status, pattern, ...) assert_outcome(shell(__VA_ARGS__), (status), (pattern), __FILE__, __LINE__)
Outcome assert_outcome(Outcome outcome, int status, const char *pattern, const char *file, int line);
#define assert_matches(text, pattern) \
    ck_assert_msg(g_regex_match_simple((pattern), (text), G_REGEX_DOTALL, 0), "expected /%s/ in: %s", (pattern), (text))

// The text is as in onnx_text.h.
void write_model(const char *path, const char *text);

// `values` has an entry for each element.
Tensor *tensor_of(DType dtype, Dims dims, const double *values);
#define VALUES(...) ((const double[]){__VA_ARGS__})
void save_npy(const char *path, DType dtype, Dims dims, const double *values);
void save_pb(const char *path, const char *name, DType dtype, Dims dims, const double *values);
// Reads an .npy or .pb file, or an .npz with one array, and compares it exactly.
void assert_saved(const char *path, DType dtype, Dims dims, const double *values);
