// A port is bound to the tensor of its name, and an output that updates an input to that input's. A port for one batch
// takes the start of a tensor that holds several.
#include "train/trainer.h"

#include "backend/program/weights.h"

#include <string.h>

struct BoundProgram {
    Workspace *workspace;
    bool is_loaded, is_ahead; // the state on its tiles is up to date, and newer than the tensors
    Program *program;         // the machine's
    Machine *machine;
    void **inputs, **outputs;
    double *fastest; // each step's shortest time, or NULL
};

struct Workspace {
    WeightStore *slabs;
    GHashTable *tensors; // name -> Tensor *
    GHashTable *updated; // names
    GPtrArray *programs; // BoundProgram *
};

static void bound_program_free(void *data) {
    BoundProgram *bound = data;
    g_clear_pointer(&bound->machine, machine_free);
    g_free(bound->fastest);
    g_free(bound->inputs);
    g_free(bound->outputs);
    g_free(bound);
}

Workspace *workspace_new(void) {
    Workspace *workspace = g_new(Workspace, 1);
    *workspace = (Workspace){weight_store_new(),
                             g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)tensor_unref),
                             g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                             g_ptr_array_new_with_free_func(bound_program_free)};
    return workspace;
}

void workspace_free(Workspace *workspace) {
    g_ptr_array_unref(workspace->programs);
    g_hash_table_unref(workspace->updated);
    g_hash_table_unref(workspace->tensors);
    weight_store_free(workspace->slabs);
    g_free(workspace);
}

static bool starts_with(const Type *whole, const Type *part) {
    Type first = *whole;
    first.dims[0] = first.rank > 0 && part->dims[0] < first.dims[0] ? part->dims[0] : first.dims[0];
    return type_equal(&first, part);
}

// `taken` has the names of the program's earlier ports.
static bool bind_port(Workspace *workspace, const Port *port, GHashTable *taken, void **address, GError **error) {
    Tensor *tensor = workspace_find(workspace, port->name);
    if (!g_hash_table_add(taken, port->name) || (tensor && !starts_with(&tensor->type, &port->type)))
        return fail(error, "training needs the name '%s', which the model has already", port->name);
    if (!tensor) {
        if (!(tensor = weight_store_allocate(workspace->slabs, &port->type, error)))
            return false;
        g_hash_table_insert(workspace->tensors, g_strdup(port->name), tensor);
    }
    *address = tensor->data;
    return true;
}

BoundProgram *workspace_bind(Workspace *workspace, Program *program, ThreadPool *pool, const MachineOptions *options,
                             GError **error) {
    BoundProgram *bound = g_new(BoundProgram, 1);
    *bound = (BoundProgram){workspace, .program = program, NULL, g_new(void *, program->inputs->len),
                            g_new(void *, program->outputs->len)};
    g_ptr_array_add(workspace->programs, bound);
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < program->inputs->len; i++)
        if (!bind_port(workspace, &g_array_index(program->inputs, Port, i), taken, &bound->inputs[i], error))
            return NULL;
    for (guint i = 0; i < program->outputs->len; i++) {
        const Port *port = &g_array_index(program->outputs, Port, i);
        if (port->updates >= 0) {
            bound->outputs[i] = bound->inputs[port->updates];
            g_hash_table_add(workspace->updated, g_strdup(g_array_index(program->inputs, Port, port->updates).name));
        } else if (!bind_port(workspace, port, taken, &bound->outputs[i], error)) {
            return NULL;
        }
    }
    bound->machine = machine_new(program, pool, options, error);
    return bound->machine ? bound : NULL;
}

static void move_state(const BoundProgram *bound, bool inwards) {
    for (int i = 0; i < (int)bound->program->outputs->len; i++)
        machine_move_state(bound->machine, i, bound->outputs[i], inwards);
}

static void fetch_from_others(const Workspace *workspace, const BoundProgram *except) {
    for (guint i = 0; i < workspace->programs->len; i++) {
        BoundProgram *bound = workspace->programs->pdata[i];
        if (bound == except || !bound->is_ahead)
            continue;
        move_state(bound, false);
        bound->is_ahead = false;
    }
}

void workspace_fetch(const Workspace *workspace) {
    fetch_from_others(workspace, NULL);
}

void workspace_change(const Workspace *workspace) {
    for (guint i = 0; i < workspace->programs->len; i++) {
        BoundProgram *bound = workspace->programs->pdata[i];
        bound->is_loaded = bound->is_ahead = false;
    }
}

Machine *bound_program_machine(const BoundProgram *bound) {
    return bound->machine;
}

Tensor *bound_program_output(const BoundProgram *bound, int output) {
    return workspace_find(bound->workspace, g_array_index(bound->program->outputs, Port, output).name);
}

bool bound_program_run(BoundProgram *bound, GError **error) {
    fetch_from_others(bound->workspace, bound);
    if (!bound->is_loaded)
        move_state(bound, true);
    bound->is_loaded = true;
    bound->is_ahead = bound->program->device.target->tiled;
    guint timed = bound->fastest ? bound->program->steps->len : 0;
    g_autofree double *seconds = g_new0(double, timed);
    bool ran = machine_run(bound->machine, bound->inputs, bound->outputs, seconds, error);
    for (guint i = 0; i < timed; i++)
        bound->fastest[i] = bound->fastest[i] > 0 ? MIN(bound->fastest[i], seconds[i]) : seconds[i];
    return ran;
}

void bound_program_profile(BoundProgram *bound) {
    bound->fastest = g_new0(double, bound->program->steps->len);
}

void bound_program_times(const BoundProgram *bound, GArray *times) {
    for (guint i = 0; i < bound->program->steps->len; i++)
        g_array_append_vals(times, &(StepTime){program_step(bound->program, i), bound->fastest[i], bound->program}, 1);
}

Tensor *workspace_find(const Workspace *workspace, const char *name) {
    return g_hash_table_lookup(workspace->tensors, name);
}

Tensor *workspace_find_state(const Workspace *workspace, const char *owner, const char *role) {
    g_autofree char *name = g_strdup_printf("%s$%s", owner, role);
    return workspace_find(workspace, name);
}

void workspace_set(const Workspace *workspace, const char *name, int64_t part, int64_t parts, double number) {
    Tensor *tensor = workspace_find(workspace, name);
    for (int64_t length = tensor ? type_count(&tensor->type) / parts : 0, i = 0; i < length; i++)
        tensor_set_double(tensor, part * length + i, number);
}

GArray *workspace_state(const Workspace *workspace) {
    g_autoptr(GList) names = g_list_sort(g_hash_table_get_keys(workspace->updated), (GCompareFunc)strcmp);
    GArray *state = named_tensors_new();
    for (const GList *name = names; name; name = name->next)
        named_tensors_add(state, name->data, workspace_find(workspace, name->data));
    return state;
}
