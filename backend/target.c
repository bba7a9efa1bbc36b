// The calls that go through a device's target.
#include "backend/target.h"

Program *lower(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store, GError **error) {
    return device->target->lower(graph, device, options, store, error);
}

Machine *machine_new(Program *program, ThreadPool *pool, const MachineOptions *options, GError **error) {
    Machine *machine = program->device.target->load(program, pool, options, error);
    if (machine && options && options->jump_counts) {
        machine->jump_counts = jump_counts_of(options->jump_counts, program);
        machine->run_count = &machine->jump_counts[program->steps->len];
    }
    return machine;
}

bool machine_run(Machine *machine, void *const *inputs, void *const *outputs, double *step_seconds, GError **error) {
    if (machine->jump_counts)
        ++*machine->run_count;
    return machine->target->run(machine, inputs, outputs, step_seconds, error);
}

bool machine_move_state(Machine *machine, int output, void *data, bool inwards) {
    return machine->target->move_state && machine->target->move_state(machine, output, data, inwards);
}

bool check_not_cancelled(const Cancellation *cancellation, GError **error) {
    return !cancellation ||
           !(cancellation->requested || (cancellation->should_stop && cancellation->should_stop(cancellation->data))) ||
           fail(error, "the run was cancelled");
}

void machine_free(Machine *machine) {
    if (machine)
        machine->target->unload(machine);
}

int64_t program_cycles(const Program *program) {
    g_autofree StepCost *costs = program->device.target->account_cycles(program);
    StepCost total = elapsed_cost(program, costs);
    return step_cost_total(&total);
}
