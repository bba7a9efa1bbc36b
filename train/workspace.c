// A port is bound to the tensor of its name, and an output that updates an input to that input's.
#include "train/trainer.h"

#include "backend/program/weights.h"

#include <string.h>

struct BoundProgram {
    Program *program; // the machine's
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

// `taken` has the names of the program's earlier ports.
static bool bind_port(Workspace *workspace, const Port *port, GHashTable *taken, void **address, GError **error) {
    Tensor *tensor = workspace_find(workspace, port->name);
    if (!g_hash_table_add(taken, port->name) || (tensor && !type_equal(&tensor->type, &port->type)))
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
    *bound = (BoundProgram){program, NULL, g_new(void *, program->inputs->len), g_new(void *, program->outputs->len)};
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

bool bound_program_run(const BoundProgram *bound, GError **error) {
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

void workspace_set(const Workspace *workspace, const char *name, double number) {
    Tensor *tensor = workspace_find(workspace, name);
    if (tensor)
        tensor_set_double(tensor, 0, number);
}

GArray *workspace_state(const Workspace *workspace) {
    g_autoptr(GList) names = g_list_sort(g_hash_table_get_keys(workspace->updated), (GCompareFunc)strcmp);
    GArray *state = named_tensors_new();
    for (const GList *name = names; name; name = name->next)
        named_tensors_add(state, name->data, workspace_find(workspace, name->data));
    return state;
}
