// Sessions over models that are written as text (see onnx_text.h). Functions without a GError fail the test themselves.
#pragma once

#include "api/session/session.h"
#include "tests/support/onnx_text.h"
#include "tests/support/shell.h"

// Both return the file's scratch_path.
const char *scratch_file(const char *name, const void *bytes, size_t size);
const char *scratch_model(const char *name, const char *text);

// The defaults, for "host" or for a simulated device of a few tiles, with the verifier on.
CompileOptions test_options(const char *device);
// Opens and configures. NULL options are those for the host.
Session *try_session_at(const char *path, const CompileOptions *options, GError **error);
Session *session_of(const char *text, const CompileOptions *options);
// Saves the session as an executable, and opens that.
Session *saved_and_reopened(Session *session);

// Returns the outputs (RunValue), or NULL. Inputs beyond those in the text are left out.
GArray *try_run(Session *session, const char *inputs, GError **error);
void assert_run_values_are(const GArray *run_values, const char *expected);
void assert_run_gives(Session *session, const char *inputs, const char *outputs);
// On the host and a simulated device, and from an executable.
void assert_model_gives(const char *text, const char *inputs, const char *outputs);
// The error may come from opening, configuring or running.
void assert_model_refused(const char *text, const CompileOptions *options, const char *inputs, const char *pattern);
int program_count(const Session *session);
