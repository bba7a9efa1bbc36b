// Custom ONNX ops for Tessera. A plugin is a shared library that includes this header, links against nothing, and
// defines `tessera_plugin`. docs/plugins.md is the guide, and examples/softshrink.c a whole plugin.
//
// An op's results must depend on its inputs and attributes alone. Its functions may be called on several threads at
// once, and must keep no pointer that they were given.
#ifndef TESSERA_PLUGIN_H
#define TESSERA_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Changes whenever anything in this header changes its layout or meaning.
#define TESSERA_PLUGIN_INTERFACE 1

enum { TESSERA_OP_MAX_RANK = 10, TESSERA_OP_MAX_OPERANDS = 16, TESSERA_OP_MAX_INPLACE = 4 };

// Element types have ONNX's numbers. These are the common ones.
enum {
    TESSERA_OP_F32 = 1,
    TESSERA_OP_I32 = 6,
    TESSERA_OP_I64 = 7,
    TESSERA_OP_BOOL = 9,
    TESSERA_OP_F16 = 10,
    TESSERA_OP_F64 = 11,
    TESSERA_OP_BF16 = 16,
};

typedef struct {
    int element;
    int rank;
    int64_t dims[TESSERA_OP_MAX_RANK];
} TesseraOpType;

// A region of a tensor: a half-open range on each axis.
typedef struct {
    int rank;
    int64_t begin[TESSERA_OP_MAX_RANK];
    int64_t end[TESSERA_OP_MAX_RANK];
} TesseraBox;

// The part of a tensor that is within a codelet's reach. Indices always count from the start of the whole tensor.
typedef struct {
    TesseraOpType type; // of the whole tensor
    TesseraBox box;
    char *data;                         // the element at box.begin
    int64_t steps[TESSERA_OP_MAX_RANK]; // bytes between neighbours; zero and negative steps occur
} TesseraView;

typedef struct TesseraValue TesseraValue; // a tensor of the graph, while a gradient is built
typedef struct TesseraCall TesseraCall;

// What Tessera does for a plugin. After a failure here or in `fail`, the plugin's function may simply carry on or
// return: the first failure is reported, with the node's name, and the results are dropped.
typedef struct {
    void (*fail)(TesseraCall *call, const char *format, ...) __attribute__((format(printf, 2, 3)));

    // The node's attributes, or the fallback if there is none of that name.
    int64_t (*attr_int)(TesseraCall *call, const char *name, int64_t fallback);
    double (*attr_float)(TesseraCall *call, const char *name, double fallback);
    const char *(*attr_text)(TesseraCall *call, const char *name, const char *fallback);
    // Reads a list of numbers, and returns its length. One longer than `capacity` is a failure.
    int (*attr_numbers)(TesseraCall *call, const char *name, double *numbers, int capacity);

    // One element of any numeric type. An index outside the view's box is a failure.
    double (*load)(TesseraCall *call, const TesseraView *view, const int64_t *index);
    void (*store)(TesseraCall *call, const TesseraView *view, const int64_t *index, double number);

    // For gradients. Applies an op, and returns its first result. `op` is a scalar op ("mul"), which broadcasts; a
    // primitive as dumps spell it ("reduce op=add axes=[1]"); or the name of one of this plugin's ops, which gets this
    // node's attributes. TESSERA_APPLY is shorter.
    TesseraValue *(*apply)(TesseraCall *call, const char *op, TesseraValue *const *operands, int count);
    // A scalar of `like`'s element type.
    TesseraValue *(*number)(TesseraCall *call, const TesseraValue *like, double number);
} TesseraServices;

#define TESSERA_APPLY(call, op, ...)                                      \
    (call)->tessera->apply((call), (op), (TesseraValue *[]){__VA_ARGS__}, \
                           sizeof((TesseraValue *[]){__VA_ARGS__}) / sizeof(TesseraValue *))

// One node.
struct TesseraCall {
    const TesseraServices *tessera;
    int input_count;
    TesseraOpType inputs[TESSERA_OP_MAX_OPERANDS];
    TesseraOpType outputs[TESSERA_OP_MAX_OPERANDS]; // set by `infer`
};

// What a gradient is built from. The gradient of an output that nothing uses is a tensor of zeros.
typedef struct {
    TesseraValue *inputs[TESSERA_OP_MAX_OPERANDS];
    TesseraValue *outputs[TESSERA_OP_MAX_OPERANDS];
    TesseraValue *output_grads[TESSERA_OP_MAX_OPERANDS];
} TesseraBackward;

// An offer to write an output over an input, which is taken up only where their types are equal.
typedef struct {
    const char *name; // as dumps and --inplace-priority spell it; NULL ends the list
    int input, output;
    int priority; // built-in ops have 10
} TesseraInplace;

typedef struct {
    const char *domain, *name;
    // The versions of the domain that this covers. With `first_version` 0, models cannot name the op, and it serves
    // gradients only. With `last_version` 0 there is no end.
    int first_version, last_version;
    int input_count, optional_inputs; // the optional ones come after the others, and are not in `input_count`
    int output_count;

    // Checks the input types and attributes, and sets call->outputs.
    void (*infer)(TesseraCall *call);
    // The codelet. It writes every element in each output's box.
    void (*compute)(TesseraCall *call, const TesseraView *inputs, const TesseraView *outputs);

    // The rest is optional.

    // A box around what a region of the outputs reads from an input. With this an op whose outputs have one shape is
    // split over tiles and threads. The box may overhang the tensor.
    TesseraBox (*reads)(TesseraCall *call, int input, const TesseraBox *region);
    // A box around the outputs that a region of an input affects.
    TesseraBox (*affects)(TesseraCall *call, int input, const TesseraBox *region);
    // The gradient of one floating input, or NULL for zero. One with a broadcast shape is summed to the input's.
    TesseraValue *(*gradient)(TesseraCall *call, const TesseraBackward *values, int input);
    TesseraInplace inplace[TESSERA_OP_MAX_INPLACE];
    // The modelled cycles for one worker of a tile to compute a region of the outputs.
    int64_t (*cycles)(TesseraCall *call, const TesseraBox *region);
} TesseraOp;

typedef struct {
    int interface_version; // TESSERA_PLUGIN_INTERFACE
    // An executable records both, and runs only with a plugin that has the same.
    const char *name, *version;
    const TesseraOp *ops;
    int op_count;
} TesseraPlugin;

__attribute__((visibility("default"))) extern const TesseraPlugin tessera_plugin;

static inline int64_t tessera_box_count(const TesseraBox *box) {
    int64_t count = 1;
    for (int axis = 0; axis < box->rank; axis++)
        count *= box->end[axis] - box->begin[axis];
    return count;
}

// These two step `index` through a box in row-major order, and return false when there is no such element.
static inline bool tessera_first(const TesseraBox *box, int64_t *index) {
    for (int axis = 0; axis < box->rank; axis++)
        index[axis] = box->begin[axis];
    return tessera_box_count(box) > 0;
}

static inline bool tessera_next(const TesseraBox *box, int64_t *index) {
    for (int axis = box->rank - 1; axis >= 0; axis--) {
        if (++index[axis] < box->end[axis])
            return true;
        index[axis] = box->begin[axis];
    }
    return false;
}

// An element's address, unchecked, for codelets that read memory themselves.
static inline char *tessera_element(const TesseraView *view, const int64_t *index) {
    char *element = view->data;
    for (int axis = 0; axis < view->box.rank; axis++)
        element += (index[axis] - view->box.begin[axis]) * view->steps[axis];
    return element;
}

// The region maps of an elementwise op, whose inputs broadcast to its outputs as in NumPy.
static inline TesseraBox tessera_elementwise_reads(TesseraCall *call, int input, const TesseraBox *region) {
    const TesseraOpType *type = &call->inputs[input];
    TesseraBox box = {type->rank, {0}, {0}};
    for (int axis = 0, added = region->rank - type->rank; axis < type->rank; axis++) {
        box.begin[axis] = type->dims[axis] == 1 ? 0 : region->begin[added + axis];
        box.end[axis] = type->dims[axis] == 1 ? 1 : region->end[added + axis];
    }
    return box;
}

static inline TesseraBox tessera_elementwise_affects(TesseraCall *call, int input, const TesseraBox *region) {
    const TesseraOpType *type = &call->outputs[0];
    TesseraBox box = {type->rank, {0}, {0}};
    for (int axis = 0, added = type->rank - region->rank; axis < type->rank; axis++) {
        bool repeats = axis < added || call->inputs[input].dims[axis - added] == 1;
        box.begin[axis] = repeats ? 0 : region->begin[axis - added];
        box.end[axis] = repeats ? type->dims[axis] : region->end[axis - added];
    }
    return box;
}

#ifdef __cplusplus
}
#endif

#endif
