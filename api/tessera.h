// libtessera: compiles and runs ONNX models. Build with `pkg-config --cflags --libs tessera`.
//
//     TesseraSession *session = tessera_open("model.onnx", NULL);
//     tessera_bind_input(session, "image", &image);
//     tessera_run(session);
//     const float *scores = tessera_result(session, 0).data;
//
// The library never prints or exits. A call that fails returns false or NULL, and tessera_error() says why.
// A session is for one thread at a time; different sessions, clones among them, may run at once. A child
// process may use, clone and close the sessions that it inherits: fork() waits for other threads' calls to return.
#ifndef TESSERA_H
#define TESSERA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

const char *tessera_version(void);

// Why this thread's last failed call failed. The text is one line, and lasts until the thread's next failure.
const char *tessera_error(void);
// Whether that failure was in how the call was made, and not in a model or an input.
bool tessera_error_is_usage(void);

// Options have the names and values of the command line's flags, without the dashes: ("device", "host"),
// ("dim", "batch=8"), ("threads", "4"). A switch, such as "static" or "O0", takes NULL. An option that may be repeated
// on the command line adds up here too.
typedef struct TesseraOptions TesseraOptions;

TesseraOptions *tessera_options_new(void);
void tessera_options_free(TesseraOptions *options);
bool tessera_options_set(TesseraOptions *options, const char *name, const char *value);

typedef struct TesseraSession TesseraSession;

// Opens an .onnx or a .tsx file, which must stay unchanged while it is open. `options` may be NULL, and may be freed
// afterwards. A .tsx file takes only the run-time options: "threads", "seed", "plugin" and "check-memory".
TesseraSession *tessera_open(const char *path, const TesseraOptions *options);
// Another session with the same options, which shares the weights and the compiled programs but has its own threads,
// working memory and bindings. Either may be closed first. No other thread may be using `session` during the call.
// It draws its own random numbers, which follow from the seed and the order of clones and forks.
TesseraSession *tessera_clone(TesseraSession *session);
void tessera_close(TesseraSession *session);

// Compiles now what the first run would otherwise compile.
bool tessera_compile(TesseraSession *session);
// Compiles, and writes a .tsx file atomically. It refuses to replace a file that the session was made from.
bool tessera_save(TesseraSession *session, const char *path);

// Element types are numbered as in ONNX's TensorProto.DataType, and the numbers not named here are accepted too.
// A 4- or 2-bit element takes a whole byte. Strings, sequences and optionals cannot be bound or read.
typedef enum {
    TESSERA_FLOAT32 = 1,
    TESSERA_UINT8 = 2,
    TESSERA_INT8 = 3,
    TESSERA_UINT16 = 4,
    TESSERA_INT16 = 5,
    TESSERA_INT32 = 6,
    TESSERA_INT64 = 7,
    TESSERA_BOOL = 9,
    TESSERA_FLOAT16 = 10,
    TESSERA_FLOAT64 = 11,
    TESSERA_UINT32 = 12,
    TESSERA_UINT64 = 13,
    TESSERA_BFLOAT16 = 16,
} TesseraDType;

#define TESSERA_TENSOR_MAX_RANK 10

// A dense row-major array, or a description of one.
typedef struct {
    TesseraDType dtype;                    // 0 where there is no such tensor
    int rank;                              // -1 where the model does not say
    int64_t dims[TESSERA_TENSOR_MAX_RANK]; // -1 for an open dimension
    const void *data;
} TesseraArray;

// The array's size, or 0 if it is not known.
size_t tessera_array_bytes(const TesseraArray *array);

// Inputs and outputs as the model declares them, with no data. An index out of range gives NULL or a dtype of 0.
int tessera_input_count(const TesseraSession *session);
int tessera_output_count(const TesseraSession *session);
const char *tessera_input_name(const TesseraSession *session, int index);
const char *tessera_output_name(const TesseraSession *session, int index);
TesseraArray tessera_input(const TesseraSession *session, int index);
TesseraArray tessera_output(const TesseraSession *session, int index);

// Every run reads the input from `array->data`, which is not copied and must be aligned to its element's size.
// Bind again to change the address or the shape.
bool tessera_bind_input(TesseraSession *session, const char *name, const TesseraArray *array);
// Every run writes the output to `data`, which is aligned likewise and overlaps no other bound memory. A run fails if
// the output needs more than `capacity` bytes. An output that is not bound goes to the session's own memory.
bool tessera_bind_output(TesseraSession *session, const char *name, void *data, size_t capacity);

bool tessera_run(TesseraSession *session);
// An output of the last run, with its actual shape and its data, which last until the next run or binding. They may
// be bound as an input of that run, as a decoder does with its cache.
TesseraArray tessera_result(const TesseraSession *session, int index);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
