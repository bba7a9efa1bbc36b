#include "backend/lower.h"

Program *lower(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store, GError **error) {
    return (device->kind == DEVICE_HOST ? lower_for_host : lower_for_tiles)(graph, device, options, store, error);
}
