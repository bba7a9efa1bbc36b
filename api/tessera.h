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
// The same, but the device is "host" until another is set. These suit a .tsx file too, whatever it was compiled for.
TesseraOptions *tessera_options_new_host(void);
void tessera_options_free(TesseraOptions *options);
bool tessera_options_set(TesseraOptions *options, const char *name, const char *value);

typedef struct TesseraSession TesseraSession;

// Opens an .onnx or a .tsx file, which must stay unchanged while it is open. `options` may be NULL, and may be freed
// afterwards. A .tsx file takes the run-time options, "threads", "seed", "plugin" and "check-memory", and any other
// that repeats what it was compiled with.
TesseraSession *tessera_open(const char *path, const TesseraOptions *options);
// The same for a file's contents, which are copied. `path` names them in messages, and says where external data lies;
// if it is NULL, a model with external data is refused.
TesseraSession *tessera_open_memory(const void *data, size_t size, const char *path, const TesseraOptions *options);
// Another session with the same options, which shares the weights and the compiled programs but has its own threads,
// working memory and bindings. Either may be closed first. Another thread may be running `session` during the call
// only if tessera_compile has succeeded on it.
// It draws its own random numbers, which follow from the seed and the order of clones and forks.
TesseraSession *tessera_clone(TesseraSession *session);
// The same, with a pool of this many threads.
TesseraSession *tessera_clone_with_threads(TesseraSession *session, int threads);
int tessera_threads(const TesseraSession *session);
void tessera_close(TesseraSession *session);

// Compiles now what the first run would otherwise compile.
bool tessera_compile(TesseraSession *session);
// Compiles, and writes a .tsx file atomically. It refuses to replace a file that the session was made from.
bool tessera_save(TesseraSession *session, const char *path);

// Remarks for the user since the last call, a line each. The caller frees the text with free().
char *tessera_take_notes(TesseraSession *session);

// The model's metadata_props. An index past the last gives false.
bool tessera_metadata(const TesseraSession *session, int index, const char **key, const char **value);
// One of "producer_name", "producer_version", "domain", "model_version", "doc_string", "graph_name" and
// "graph_doc_string". It is "" where the file does not say.
const char *tessera_property(const TesseraSession *session, const char *name);

// Element types are numbered as in ONNX's TensorProto.DataType, and the numbers not named here are accepted too.
// A 4- or 2-bit element takes a whole byte. Strings, sequences, maps and optionals are passed as TesseraValue, below.
typedef enum {
    TESSERA_FLOAT32 = 1,
    TESSERA_UINT8 = 2,
    TESSERA_INT8 = 3,
    TESSERA_UINT16 = 4,
    TESSERA_INT16 = 5,
    TESSERA_INT32 = 6,
    TESSERA_INT64 = 7,
    TESSERA_STRING = 8,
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

typedef enum {
    TESSERA_TENSOR,
    TESSERA_SEQUENCE,
    TESSERA_NOTHING, // an optional that is empty
    TESSERA_MAP,
    TESSERA_MAP_SEQUENCE, // of maps with the same keys, such as a classifier's probabilities
} TesseraKind;

// All that the model declares of an input or an output. Its texts last as long as the session.
typedef struct {
    const char *name; // NULL for an index out of range
    TesseraKind kind;
    bool optional;
    bool has_default;                               // an input with an initializer, or a gradient's seed
    TesseraArray tensor;                            // for a sequence, each of its tensors; for maps, their values
    const char *dim_names[TESSERA_TENSOR_MAX_RANK]; // of the open dimensions that have one, and otherwise NULL
    TesseraDType key_dtype;                         // of maps: TESSERA_INT64 or TESSERA_STRING
} TesseraDeclaration;

TesseraDeclaration tessera_input_declaration(const TesseraSession *session, int index);
TesseraDeclaration tessera_output_declaration(const TesseraSession *session, int index);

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

// A value of any kind. It belongs to the caller, and to no session or thread.
typedef struct TesseraValue TesseraValue;

// The array's memory is not copied. It must be aligned to its element's size, and outlive the value.
TesseraValue *tessera_value_of_array(const TesseraArray *array);
// The texts, in row-major order, are copied.
TesseraValue *tessera_value_of_strings(int rank, const int64_t *dims, const char *const *texts);
// An empty sequence, to append tensors to. It shares their memory, and they may be freed.
TesseraValue *tessera_value_of_sequence(void);
bool tessera_value_append(TesseraValue *sequence, const TesseraValue *tensor);
// A map, from a vector of int64 or string keys and a vector of values; or with a matrix of values, a sequence with a
// map for each row. It shares their memory, and they may be freed.
TesseraValue *tessera_value_of_map(const TesseraValue *keys, const TesseraValue *values);
TesseraValue *tessera_value_of_nothing(void);
void tessera_value_free(TesseraValue *value);

TesseraKind tessera_value_kind(const TesseraValue *value);
// A tensor's shape and, unless it holds strings, its data. Any other kind gives a dtype of 0.
TesseraArray tessera_value_array(const TesseraValue *value);
// An element of a tensor of strings, which lasts as long as the value; NULL if there is none.
const char *tessera_value_string(const TesseraValue *value, int64_t index);
// A sequence's length, and a new value for one of its tensors or maps, or NULL.
int tessera_value_length(const TesseraValue *sequence);
TesseraValue *tessera_value_item(const TesseraValue *sequence, int index);
// New values for the two tensors of a map, or of a whole sequence of maps, as above. Any other kind gives NULL.
TesseraValue *tessera_value_map_keys(const TesseraValue *maps);
TesseraValue *tessera_value_map_values(const TesseraValue *maps);

// Runs without bindings. `inputs` has an entry for each of the session's inputs, NULL for one that is not given. On
// success `outputs` receives a new value for each output, which the caller may write to and must free.
bool tessera_run_values(TesseraSession *session, const TesseraValue *const *inputs, TesseraValue **outputs);

// The option ("state", "IN=OUT") keeps an output in the session, as the next run's input. Neither is then among the
// session's inputs and outputs. State starts as zeros, or empty along an open axis, and so does a clone's. A failed run
// leaves it as it was, or else lost: then runs fail until it is reset or set.
//
// A state goes by the name of its input or of its output. A pattern may have * for any text, and NULL matches all.
int tessera_state_count(const TesseraSession *session);
const char *tessera_state_name(const TesseraSession *session, int index); // the input's; NULL past the last
// Both copy. The caller frees the value.
TesseraValue *tessera_state_get(TesseraSession *session, const char *name);
bool tessera_state_set(TesseraSession *session, const char *name, const TesseraValue *value);
bool tessera_state_reset(TesseraSession *session, const char *pattern);
// How many positions a state holds along the axis that it grows by: 0 if it has none, and -1 on an error.
int64_t tessera_state_length(const TesseraSession *session, const char *name);
// Forgets the last `count` positions of each matching state that grows along an axis. It copies nothing.
bool tessera_state_rewind(TesseraSession *session, const char *pattern, int64_t count);

// Makes the run in progress, if there is one, fail after its current step. Any thread or signal handler may call it.
void tessera_cancel(TesseraSession *session);
// Has every run call `should_stop` between steps, on the caller's thread, and fail if it returns true. NULL ends that.
void tessera_cancel_when(TesseraSession *session, bool (*should_stop)(void *data), void *data);

// A trainer takes steps on arrays that the caller supplies. It is for one thread at a time.
typedef struct TesseraTrainer TesseraTrainer;

// One of `tessera train`'s flags, as for tessera_options_set: {"loss", "mse"}, {"lr", "0.01"}, {"nesterov", NULL}.
typedef struct {
    const char *name, *value;
} TesseraSetting;
// The names that there are. An index past the last gives NULL.
const char *tessera_training_option(int index);

// A tensor whose first axis counts examples. It is named for one of the model's inputs, or is the "target".
typedef struct {
    const char *name;
    const TesseraValue *value;
} TesseraNamedValue;

// Takes the session, even if it fails. While the trainer lasts, the session may be asked about the model and for notes.
TesseraTrainer *tessera_trainer_new(TesseraSession *session, const TesseraSetting *settings, int count);
void tessera_trainer_free(TesseraTrainer *trainer);
// Updates the weights once from all of the batch, and gives the loss from before that. A new shape is compiled first.
bool tessera_trainer_step(TesseraTrainer *trainer, const TesseraNamedValue *batch, int count, double *loss);
// Scores any number of examples. The accuracy is NaN unless the target holds labels.
bool tessera_trainer_evaluate(TesseraTrainer *trainer, const TesseraNamedValue *data, int count, double *loss,
                              double *accuracy);
// How many have been taken, a checkpoint's included.
int64_t tessera_trainer_steps(const TesseraTrainer *trainer);
bool tessera_trainer_set_rate(TesseraTrainer *trainer, double rate);
// Checkpoints are those of `tessera train`. Files are written atomically, and never over the model's own.
bool tessera_trainer_save_checkpoint(TesseraTrainer *trainer, const char *path);
bool tessera_trainer_load_checkpoint(TesseraTrainer *trainer, const char *path);
// The .onnx file, with the weights as they are now.
bool tessera_trainer_save_model(TesseraTrainer *trainer, const char *path);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
