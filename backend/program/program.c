// A program's lifetime.
#include "backend/program/program.h"

static void clear_port(void *element) {
    g_free(((Port *)element)->name);
}

static void clear_kernel(void *element) {
    Kernel *kernel = element;
    g_free((void *)kernel->op.attrs);
    g_free(kernel->operands);
}

static void clear_step(void *element) {
    Step *step = element;
    g_free(step->name);
    g_free(step->origin);
}

static GArray *array_of(guint element_size, GDestroyNotify clear) {
    GArray *array = g_array_new(false, true, element_size);
    g_array_set_clear_func(array, clear);
    return array;
}

Program *program_new(const Device *device) {
    Program *program = g_atomic_rc_box_new0(Program);
    program->device = *device;
    program->inputs = array_of(sizeof(Port), clear_port);
    program->outputs = array_of(sizeof(Port), clear_port);
    program->weights = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    program->tile_bytes = array_of(sizeof(int64_t), NULL);
    program->kernels = array_of(sizeof(Kernel), clear_kernel);
    program->vertices = array_of(sizeof(Vertex), NULL);
    program->addresses = array_of(sizeof(Address), NULL);
    program->copies = array_of(sizeof(Copy), NULL);
    program->steps = array_of(sizeof(Step), clear_step);
    program->allocations = array_of(sizeof(Allocation), NULL);
    program->names = g_ptr_array_new_with_free_func(g_free);
    return program;
}

Program *program_ref(Program *program) {
    return g_atomic_rc_box_acquire(program);
}

static void clear_program(void *data) {
    Program *program = data;
    GArray *arrays[] = {program->inputs,  program->outputs,  program->tile_bytes,
                        program->kernels, program->vertices, program->addresses,
                        program->copies,  program->steps,    program->allocations};
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        g_array_unref(arrays[i]);
    g_ptr_array_unref(program->weights);
    g_ptr_array_unref(program->names);
}

void program_unref(Program *program) {
    if (program)
        g_atomic_rc_box_release_full(program, clear_program);
}
