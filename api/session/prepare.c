// Lets an executable with open shapes start without packing or compiling. The model is compiled for some samples: the
// shapes that --prepare names, or else a guess. The weights that those pack are stored by key, so any later shape finds
// them. A shape may still want another form of a weight, so the model's own stay in the file, as spares.
#include "api/session/internal.h"
#include "frontend/files/tensor_file.h"
#include "frontend/model/spares.h"

#include <string.h>

enum { GUESSED_SIZE = 64 };

typedef struct {
    Session *session;
    SharedWeights *weights; // the samples' own, so that the file does not depend on what the session has run
    GPtrArray *sessions;    // whose caches keep the weights in the store
    GHashTable *in_use;     // the addresses of the weights that their programs read
    bool complete;          // one of them has come to the model's last stage
} Samples;

void preparation_clear(Preparation *preparation) {
    g_clear_pointer(&preparation->programs, g_ptr_array_unref);
    g_clear_pointer(&preparation->weights, g_array_unref);
    g_clear_pointer(&preparation->tensors, g_ptr_array_unref);
    g_clear_pointer(&preparation->checksums, g_array_unref);
}

// ---- A sample's options

static void set_entry(GHashTable **table, const char *name, const void *value, size_t size) {
    if (!*table)
        *table = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_hash_table_insert(*table, g_strdup(name), g_memdup2(value, size));
}

// "INPUT=1x16", or "DIMENSION=16".
static bool apply_size(CompileOptions *options, const GArray *inputs, const char *assignment, GError **error) {
    const char *equals = strrchr(assignment, '=');
    g_autofree char *name = g_strndup(assignment, equals ? equals - assignment : 0);
    g_auto(GStrv) sizes = g_strsplit(equals ? equals + 1 : "", "x", MAX_RANK);
    Dims dims = {(int)g_strv_length(sizes)};
    bool sound = dims.count > 0;
    for (int axis = 0; sound && axis < dims.count; axis++)
        sound = g_ascii_string_to_signed(sizes[axis], 10, 0, MAX_ELEMENTS, &dims.at[axis], NULL);
    if (!sound) {
        g_set_error(error, TESSERA_ERROR, ERROR_USAGE, "expected DIMENSION=16 or INPUT=1x16, and got '%s'", assignment);
        return false;
    }
    if (dims.count > 1 || value_info_position(inputs, name) >= 0)
        set_entry(&options->shapes, name, &dims, sizeof dims);
    else
        set_entry(&options->dims, name, dims.at, sizeof *dims.at);
    return true;
}

typedef enum { LONG_AXES, EMPTY_CACHES, SINGLE_ELEMENTS, GUESSES } Guess;

// An open first axis is a batch, of one. A decoder takes only lengths that add up, as they do if its caches are empty.
static void apply_guess(CompileOptions *options, const GArray *inputs, Guess guess) {
    enum { CACHE_RANK = 4 };
    for (guint i = 0; i < inputs->len; i++) {
        const ValueInfo *input = &g_array_index(inputs, ValueInfo, i);
        if (!input->ranked || input->sequence || input->has_default || value_info_is_static(input))
            continue;
        Dims dims = type_dims(&input->type);
        int64_t size = guess == EMPTY_CACHES && dims.count >= CACHE_RANK ? 0 : GUESSED_SIZE;
        for (int axis = 0; axis < dims.count; axis++)
            if (dims.at[axis] < 0)
                dims.at[axis] = axis == 0 || guess == SINGLE_ELEMENTS ? 1 : size;
        set_entry(&options->shapes, input->name, &dims, sizeof dims);
    }
}

static CompileOptions sample_options(const Session *session) {
    CompileOptions options = compile_options_copy(&session->options);
    g_clear_pointer(&options.state, g_strfreev);
    options.half_state = false;
    return options;
}

// ---- Taking a sample

static bool has_loop(const Session *session) {
    g_autoptr(GArray) uses = session_used_ops(session);
    for (guint i = 0; i < uses->len; i++)
        if (g_str_equal(g_array_index(uses, UsedOp, i).name, "Loop"))
            return true;
    return false;
}

// Only a run comes to the later stages. On made-up inputs, a Loop might go on for very long.
static bool run_on_ones(Session *sample) {
    g_autoptr(GArray) inputs = run_value_array_new(sample->inputs->len),
                      outputs = run_value_array_new(sample->outputs->len);
    g_autofree const RunValue **given = g_new0(const RunValue *, inputs->len + 1);
    for (guint i = 0; i < inputs->len; i++) {
        const ValueInfo *input = &g_array_index(sample->inputs, ValueInfo, i);
        if (input->has_default || input->optional)
            continue;
        bool is_numeric = value_info_is_static(input) && dtype_kind(input->type.dtype) & (KIND_NUMBER | KIND_BOOL);
        Tensor *ones = is_numeric ? tensor_new(&input->type, NULL) : NULL;
        if (!ones)
            return false;
        for (int64_t at = 0, count = type_count(&ones->type); at < count; at++)
            tensor_set_int(ones, at, 1);
        g_array_index(inputs, RunValue, i) = run_value_of_tensor(ones);
        given[i] = &g_array_index(inputs, RunValue, i);
    }
    return !has_loop(sample) && session_run(sample, given, (RunValue *)outputs->data, NULL);
}

// Clears the options. The result is borrowed.
static Session *take_sample(Samples *samples, CompileOptions *options, GError **error) {
    g_autoptr(Session) sample = session_sibling(samples->session, options, samples->weights, error);
    compile_options_clear(options);
    if (!sample || !session_compile(sample, error))
        return NULL;
    samples->complete |= !sample->stage_break || (!sample->options.device.target->tiled && run_on_ones(sample));
    g_autoptr(GPtrArray) programs = session_programs(sample);
    for (guint i = 0; i < programs->len; i++) {
        const GPtrArray *weights = ((const Program *)programs->pdata[i])->weights;
        for (guint j = 0; j < weights->len; j++)
            g_hash_table_add(samples->in_use, ((Tensor *)weights->pdata[j])->data);
    }
    g_ptr_array_add(samples->sessions, sample);
    return g_steal_pointer(&sample);
}

static bool check_settled(const Session *sample, GError **error) {
    for (guint i = 0; i < sample->inputs->len; i++) {
        const ValueInfo *input = &g_array_index(sample->inputs, ValueInfo, i);
        g_autofree char *type = value_info_text(input);
        if (!input->has_default && !value_info_is_static(input))
            return fail(error, "it leaves the input \"%s\" open, as %s", input->name, type);
    }
    return true;
}

// A stored program is given all of its inputs, and knows nothing of state.
static bool has_program_to_store(const Session *session, const Session *sample) {
    bool storable = !session->states && !sample->stage_break && sample->whole && sample->whole->storable;
    for (int i = 0; storable && i < sample->whole->feed_count; i++)
        storable = !sample->whole->feeds[i].fallback;
    return storable;
}

static bool prepare_shape(Samples *samples, const char *shape, GPtrArray *programs, GError **error) {
    Session *session = samples->session;
    CompileOptions options = sample_options(session);
    g_auto(GStrv) assignments = g_strsplit(shape, ",", -1);
    bool sound = true;
    for (char **assignment = assignments; sound && *assignment; assignment++)
        sound = apply_size(&options, session->inputs, g_strstrip(*assignment), error);
    Session *sample = sound ? take_sample(samples, &options, error) : NULL;
    compile_options_clear(&options);
    if (!sample || !check_settled(sample, error)) {
        g_prefix_error(error, "--prepare %s: ", shape);
        return false;
    }
    if (has_program_to_store(session, sample))
        g_ptr_array_add(programs, program_ref(sample->whole->program));
    else
        g_ptr_array_add(session->notes,
                        g_strdup_printf("--prepare %s stores weights but no program: that needs a model of one stage, "
                                        "without state, gradients, strings or random ops",
                                        shape));
    return true;
}

static void guess_shape(Samples *samples) {
    for (Guess guess = 0; guess < GUESSES && !samples->complete; guess++) {
        CompileOptions options = sample_options(samples->session);
        apply_guess(&options, samples->session->inputs, guess);
        take_sample(samples, &options, NULL);
    }
    if (samples->sessions->len == 0)
        g_ptr_array_add(
            samples->session->notes,
            g_strdup("its weights are not stored packed, for want of a shape that it takes; --prepare would give one"));
}

// ---- The model's own data

// A weight that programs read as it is was copied, if the model's file has it misaligned. One of the two will do.
static void share_with_copies(const Samples *samples, const GArray *weights, GPtrArray *tensors) {
    for (guint i = 0; i < tensors->len; i++) {
        Tensor *own = tensors->pdata[i];
        int64_t size = type_bytes(&own->type);
        for (guint j = 0; size > EAGER_LIMIT && j < weights->len && !g_hash_table_contains(samples->in_use, own->data);
             j++) {
            Tensor *copy = g_array_index(weights, StoredWeight, j).tensor;
            if (type_bytes(&copy->type) == size && memcmp(copy->data, own->data, size) == 0) {
                tensors->pdata[i] = tensor_ref(copy);
                tensor_unref(own);
                break;
            }
        }
    }
}

static GArray *spare_checksums(const Samples *samples, const GPtrArray *tensors) {
    GArray *checksums = g_array_set_size(g_array_new(false, true, sizeof(uint64_t)), tensors->len);
    g_autofree bool *possible = model_possible_spares(samples->session->model);
    // The session itself reads the weights that --grad names.
    for (guint i = 0; samples->complete && !samples->session->options.passes.grad && i < tensors->len; i++) {
        const Tensor *tensor = tensors->pdata[i];
        if (possible[i] && !g_hash_table_contains(samples->in_use, tensor->data))
            g_array_index(checksums, uint64_t, i) = weight_checksum(tensor->data, type_bytes(&tensor->type));
    }
    return checksums;
}

bool session_prepare(Session *session, Preparation *preparation, GError **error) {
    g_autoptr(SharedWeights) weights = shared_weights_new();
    g_autoptr(GPtrArray) sessions = g_ptr_array_new_with_free_func((GDestroyNotify)session_free);
    g_autoptr(GHashTable) in_use = g_hash_table_new(NULL, NULL);
    Samples samples = {session, weights, sessions, in_use};
    preparation->programs = g_ptr_array_new_with_free_func((GDestroyNotify)program_unref);
    if (!(preparation->tensors = model_stored_data(session->model, error)))
        return false;
    for (char **shape = session->options.prepare; shape && *shape; shape++)
        if (!prepare_shape(&samples, *shape, preparation->programs, error))
            return false;
    if (session->options.device.target->tiled) // where nothing is packed
        return true;
    if (!session->options.prepare)
        guess_shape(&samples);
    preparation->weights = weight_store_list(weights->store);
    share_with_copies(&samples, preparation->weights, preparation->tensors);
    preparation->checksums = spare_checksums(&samples, preparation->tensors);
    return check_not_cancelled(session->machine_options.cancellation, error);
}

// ---- Loading

bool session_add_prepared(Session *session, Program *program, GError **error) {
    g_autoptr(GArray) inputs = g_array_new(false, false, sizeof(ValueInfo));
    g_autofree bool *fed = g_new0(bool, session->inputs->len + 1);
    bool fits = program->outputs->len == session->outputs->len;
    for (guint i = 0; fits && i < program->inputs->len; i++) {
        int input = value_info_position(session->inputs, g_array_index(program->inputs, Port, i).name);
        if ((fits = input >= 0 && !fed[input])) {
            fed[input] = true;
            g_array_append_val(inputs, g_array_index(session->inputs, ValueInfo, input));
        }
    }
    if (!fits)
        return fail(error, "the executable is not valid: a program's ports are not the model's");
    Specialisation *specialisation = specialisation_from_program(program, inputs, NULL);
    for (int i = 0; i < specialisation->feed_count; i++)
        specialisation->feeds[i].input = value_info_position(session->inputs, specialisation->feeds[i].name);
    g_ptr_array_add(session->prepared, specialisation);
    return true;
}
