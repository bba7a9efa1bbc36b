#include "backend/program/accounts.h"

// A file may state any number of rounds, so sums stop at a size of which several still add up.
static void add_times(int64_t *sum, int64_t amount, int64_t times) {
    const int64_t most = INT64_MAX / 8;
    *sum = times > 0 && amount > (most - *sum) / times ? most : *sum + amount * times;
}

void step_cost_add(StepCost *sum, const StepCost *cost, int64_t times) {
    add_times(&sum->compute, cost->compute, times);
    add_times(&sum->exchange, cost->exchange, times);
    add_times(&sum->sync, cost->sync, times);
    add_times(&sum->host, cost->host, times);
    add_times(&sum->link, cost->link, times);
    sum->tiles = MAX(sum->tiles, cost->tiles);
    add_times(&sum->bytes_moved, cost->bytes_moved, times);
    add_times(&sum->host_bytes, cost->host_bytes, times);
    add_times(&sum->streamed_bytes, cost->streamed_bytes, times);
    add_times(&sum->link_bytes, cost->link_bytes, times);
    add_times(&sum->spilled_bytes, cost->spilled_bytes, times);
}

const char *memory_use_name(int use) {
    static const char *const names[USE_COUNT] = {
        "activations", "temporaries", "exchange buffers", "weights", "padding", "vertex state", "code"};
    return names[use];
}
