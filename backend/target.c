// The calls that go through a device's target.
#include "backend/target.h"

Program *lower(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store, GError **error) {
    return device->target->lower(graph, device, options, store, error);
}

Machine *machine_new(Program *program, ThreadPool *pool, const MachineOptions *options, GError **error) {
    return program->device.target->load(program, pool, options, error);
}

bool machine_run(Machine *machine, void *const *inputs, void *const *outputs, double *step_seconds, GError **error) {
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
    int64_t total = 0;
    for (guint i = program->setup_steps; i < program->steps->len; i++)
        total += step_cost_total(&costs[i]);
    return total;
}
