// How far --weights, and activations that are rounded to bytes, move a model's outputs. Each layer's share is measured
// and not estimated: the model runs again with that layer alone changed.
#include "cmd/check/check.h"

#include "api/session/internal.h"
#include "backend/target.h"

#include <math.h>

void movement_clear(Movement *movement) {
    g_clear_pointer(&movement->outputs, g_array_unref);
    g_clear_pointer(&movement->layers, g_array_unref);
}

static void distance_clear(void *distance) {
    g_free(((Distance *)distance)->name);
}

static GArray *distances_new(void) {
    GArray *distances = g_array_new(false, false, sizeof(Distance));
    g_array_set_clear_func(distances, distance_clear);
    return distances;
}

// Elements that are the same infinity or both NaN, as masked scores are, are left out.
static Distance distance_between(const RunValue *got, const RunValue *want) {
    double errors = 0, squares[2] = {0}, products = 0, largest = 0;
    bool alike = run_value_count(got) == run_value_count(want);
    for (int item = 0; alike && item < run_value_count(want); item++) {
        const Tensor *a = run_value_tensor(got, item), *b = run_value_tensor(want, item);
        bool are_numbers = dtype_kind(b->type.dtype) & (KIND_NUMBER | KIND_BOOL);
        alike = are_numbers ? type_equal(&a->type, &b->type) : tensor_equal(a, b);
        for (int64_t i = 0, count = alike && are_numbers ? type_count(&b->type) : 0; i < count; i++) {
            double x = tensor_double(a, i), y = tensor_double(b, i);
            if (!isfinite(x) || !isfinite(y)) {
                alike &= x == y || (isnan(x) && isnan(y));
                continue;
            }
            errors += (x - y) * (x - y);
            squares[0] += x * x;
            squares[1] += y * y;
            products += x * y;
            largest = MAX(largest, fabs(x - y));
        }
    }
    if (!alike)
        return (Distance){.relative = INFINITY, .largest = INFINITY};
    return errors == 0 ? (Distance){.cosine = 1}
                       : (Distance){.relative = sqrt(errors / squares[1]),
                                    .cosine = products == 0 ? 0 : products / sqrt(squares[0] * squares[1]),
                                    .largest = largest};
}

// On the host, whatever the session's device, since there are many runs and the weights are the same on any.
static GArray *run_with(Session *session, const RunValue *const *inputs, LossyOptions lossy, GError **error) {
    g_autoptr(Session) clone = clone_to_check(session, error);
    if (!clone || !device_find("host", &clone->options.device, error))
        return NULL;
    clone->options.passes.stores_halves = false;
    clone->options.passes.lossy = lossy;
    g_clear_pointer(&clone->options.lowering.cuts, g_strfreev);
    return outputs_of_run(clone, inputs, error);
}

static int by_distance(const void *a, const void *b) {
    double x = ((const Distance *)a)->relative, y = ((const Distance *)b)->relative;
    return (x < y) - (x > y);
}

bool measure_movement(Session *session, const RunValue *const *inputs, Movement *movement, GError **error) {
    *movement = (Movement){distances_new(), distances_new()};
    g_autoptr(GPtrArray) layers = g_ptr_array_new_with_free_func(g_free);
    LossyOptions lossy = session->options.passes.lossy;
    if (session->options.device.target->tiled) // tiles multiply floats
        lossy.activations = DT_F32;
    lossy.nodes = layers;
    g_autoptr(GArray) moved = run_with(session, inputs, lossy, error);
    if (!moved || layers->len == 0)
        return moved != NULL;
    g_autoptr(GArray) exact = run_with(session, inputs, (LossyOptions){.activations = DT_F32}, error);
    for (guint i = 0; exact && i < exact->len; i++) {
        Distance distance = distance_between(&g_array_index(moved, RunValue, i), &g_array_index(exact, RunValue, i));
        distance.name = g_strdup(g_array_index(session->outputs, ValueInfo, i).name);
        g_array_append_val(movement->outputs, distance);
    }
    lossy.nodes = NULL;
    for (guint layer = 0; exact && layer < layers->len; layer++) {
        lossy.only = layers->pdata[layer];
        g_autoptr(GArray) got = run_with(session, inputs, lossy, error);
        if (!got)
            return false;
        Distance furthest = {.cosine = 1};
        for (guint i = 0; i < got->len; i++) {
            Distance distance = distance_between(&g_array_index(got, RunValue, i), &g_array_index(exact, RunValue, i));
            furthest = distance.relative > furthest.relative ? distance : furthest;
        }
        furthest.name = g_strdup(lossy.only);
        g_array_append_val(movement->layers, furthest);
    }
    g_array_sort(movement->layers, by_distance);
    return exact != NULL;
}
