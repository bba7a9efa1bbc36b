#include "backend/program/offchip.h"

Spill spill_in(const Program *program, uint32_t memory) {
    uint32_t output = memory - program_output_memory(program, 0);
    return output < program->outputs->len ? g_array_index(program->outputs, Port, output).spill : SPILL_NONE;
}

// A weight takes room once, and whole.
bool fits_offchip(const Program *program) {
    const Device *device = &program->device;
    if (device->offchip_bytes == 0)
        return false;
    g_autofree bool *counted = g_new0(bool, program->weights->len + 1);
    uint32_t first_weight = program_weight_memory(program, 0);
    int64_t bytes = 0;
    for (guint i = 0; i < program->outputs->len; i++)
        if (g_array_index(program->outputs, Port, i).spill)
            bytes += type_bytes(&g_array_index(program->outputs, Port, i).type);
    for (guint i = program->setup_steps; i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        for (uint32_t copy = 0; step->kind == STEP_EXCHANGE && copy < step->count; copy++) {
            uint32_t from = address_memory(program_copy(program, step->first + copy)->from);
            if (from >= first_weight && !counted[from - first_weight]) {
                counted[from - first_weight] = true;
                bytes += type_bytes(&((const Tensor *)program->weights->pdata[from - first_weight])->type);
            }
        }
    }
    return bytes <= device->offchip_bytes * device->chips;
}
