// What a model takes and gives at run time: a tensor, a sequence of them, an optional that is empty, or maps.
#pragma once

#include "frontend/model/value_info.h"
#include "ir/tensor/tensor.h"

typedef enum {
    RUN_VALUE_TENSOR,
    RUN_VALUE_SEQUENCE,
    RUN_VALUE_NOTHING,
    RUN_VALUE_MAP,
    RUN_VALUE_MAP_SEQUENCE,
} RunValueKind;

typedef struct {
    RunValueKind kind;
    Tensor *tensor;
    GPtrArray *items; // Tensor *, for a sequence or for maps
    int length;       // if not 0, only so many of the items are its own: see run_value_appended
} RunValue;

RunValue run_value_of_tensor(Tensor *tensor); // takes the reference
RunValue run_value_new(RunValueKind kind);    // with no tensor yet
RunValue run_value_new_sequence(void);
RunValue run_value_copy(const RunValue *run_value); // shares the tensors
// The sequence with one more tensor, in constant time when it is the last that this function returned. The two then
// share their array, so neither may leave its thread.
RunValue run_value_appended(const RunValue *sequence, Tensor *tensor);
void run_value_clear(RunValue *run_value);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RunValue, run_value_clear)

// The tensors in a value of any kind.
int run_value_count(const RunValue *run_value);
Tensor *run_value_tensor(const RunValue *run_value, int index);
const char *run_value_kind_text(RunValueKind kind); // "a sequence"
RunValueKind declared_kind(const ValueInfo *declared);

// ---- A map is two tensors: its keys, which are i64 or strings, and a value for each. The maps of a sequence share
// their keys, as ZipMap's do, and their values are the rows of a matrix.

enum { MAP_KEYS, MAP_VALUES, MAP_TENSORS };

static inline bool run_value_has_keys(const RunValue *run_value) {
    return run_value->kind == RUN_VALUE_MAP || run_value->kind == RUN_VALUE_MAP_SEQUENCE;
}
// A vector of values makes a map, and a matrix makes a sequence of them. It shares the tensors.
bool run_value_of_maps(Tensor *keys, Tensor *values, RunValue *run_value, GError **error);
int64_t map_count(const RunValue *maps);
bool map_at(const RunValue *maps, int64_t index, RunValue *map, GError **error);

// ---- pb.c

// A serialised TensorProto, SequenceProto, MapProto or OptionalProto, as `declared` calls for (a tensor if it is NULL).
// `name`, if not NULL, receives the name in the message.
bool run_value_from_proto(GBytes *bytes, const ValueInfo *declared, RunValue *run_value, char **name, GError **error);
GBytes *run_value_to_proto(const RunValue *run_value, const ValueInfo *declared, GError **error);
