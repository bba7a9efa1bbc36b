#include "backend/program/accounts.h"

void step_cost_add(StepCost *sum, const StepCost *cost, int64_t times) {
    sum->compute += cost->compute * times;
    sum->exchange += cost->exchange * times;
    sum->sync += cost->sync * times;
    sum->host += cost->host * times;
    sum->link += cost->link * times;
    sum->tiles = MAX(sum->tiles, cost->tiles);
    sum->bytes_moved += cost->bytes_moved * times;
    sum->host_bytes += cost->host_bytes * times;
    sum->streamed_bytes += cost->streamed_bytes * times;
    sum->link_bytes += cost->link_bytes * times;
}

const char *memory_use_name(int use) {
    static const char *const names[USE_COUNT] = {
        "activations", "temporaries", "exchange buffers", "weights", "padding", "vertex state", "code"};
    return names[use];
}
