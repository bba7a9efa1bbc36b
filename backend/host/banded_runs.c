#include "backend/host/bands.h"

#include "backend/fused/chain.h"
#include "backend/fused/contractions.h"
#include "ir/ops/window.h"

enum {
    CACHED_BYTES = 128 << 10,      // a smaller result stays in the cache anyway
    MOST_WEIGHT_BYTES = 512 << 10, // of a banded run, which reads them all again for each band
};

static bool is_convolution(const Kernel *kernel) {
    return kernel->op.primitive == &direct_conv_primitive || kernel->op.primitive == &depthwise_conv_primitive;
}

bool kernel_is_local(const Kernel *kernel) {
    const View *y = &kernel->operands[kernel->op.input_count];
    return is_convolution(kernel) ||
           ((kernel->op.primitive == &pool_primitive || kernel->op.primitive == &chain_primitive) &&
            y->type.rank >= 3 && y->type.rank <= 5 && y->strides[1] == 1);
}

int local_axis(const Kernel *kernel, int pixel_axis) {
    if (pixel_axis == 0 || is_convolution(kernel))
        return pixel_axis;
    int axis = pixel_axis + kernel->operands[0].type.rank - 4;
    return axis >= 2 ? axis : -1;
}

Window *local_window(const Kernel *kernel) {
    return is_convolution(kernel)                    ? &((PackedConvAttrs *)kernel->op.attrs)->window
           : kernel->op.primitive == &pool_primitive ? &((PoolAttrs *)kernel->op.attrs)->window
                                                     : NULL;
}

bool operand_is_image(const Kernel *kernel, int operand) {
    return !is_convolution(kernel) || (operand != 1 && kernel->operands[operand].type.rank == 5);
}

// NULL unless the step is one vertex of a local kernel.
static const Vertex *local_vertex(const Program *program, uint32_t index) {
    const Step *step = program_step(program, index);
    const Vertex *vertex = step->kind == STEP_COMPUTE && step->count == 1 ? program_vertex(program, step->first) : NULL;
    return vertex && kernel_is_local(program_kernel(program, vertex->kernel)) ? vertex : NULL;
}

static Address result_of(const Program *program, const Vertex *vertex) {
    return vertex_addresses(program, vertex)[program_kernel(program, vertex->kernel)->op.input_count];
}

static bool same_pixels(const Kernel *a, const View *in_a, const Kernel *b, const View *in_b) {
    for (int pixel_axis = 0; pixel_axis < 4; pixel_axis++) {
        int i = local_axis(a, pixel_axis), j = local_axis(b, pixel_axis);
        int64_t size = i < 0 ? 1 : in_a->type.dims[i];
        if (size != (j < 0 ? 1 : in_b->type.dims[j]) || (size > 1 && in_a->strides[i] != in_b->strides[j]))
            return false;
    }
    return in_a->type.dtype == in_b->type.dtype && type_count(&in_a->type) == type_count(&in_b->type);
}

int operand_fed(const Program *program, uint32_t index) {
    const Vertex *from = local_vertex(program, index - 1), *to = local_vertex(program, index);
    if (!from || !to)
        return -1;
    const Kernel *producer = program_kernel(program, from->kernel), *consumer = program_kernel(program, to->kernel);
    for (int i = 0; i < (local_window(consumer) ? 1 : consumer->op.input_count); i++)
        if (vertex_addresses(program, to)[i] == result_of(program, from) &&
            same_pixels(producer, &producer->operands[producer->op.input_count], consumer, &consumer->operands[i]))
            return i;
    return -1;
}

// Counts the inputs of a step that lie in a buffer.
static int reads_of(const Program *program, uint32_t index, uint32_t buffer) {
    const Vertex *vertex = local_vertex(program, index);
    int reads = 0;
    for (int i = 0; i < program_kernel(program, vertex->kernel)->op.input_count; i++)
        reads += address_memory(vertex_addresses(program, vertex)[i]) == buffer;
    return reads;
}

static int64_t weight_bytes(const Program *program, uint32_t index) {
    const Kernel *kernel = program_kernel(program, local_vertex(program, index)->kernel);
    return is_convolution(kernel) ? type_bytes(&kernel->operands[1].type) : 0;
}

// Whether the banded run [first, next) can take in step `next`.
static bool can_grow(const Program *program, const GArray *buffers, uint32_t first, uint32_t next) {
    if (next - first == MOST_BANDED_STEPS || operand_fed(program, next) < 0)
        return false;
    Address fed = result_of(program, local_vertex(program, next - 1)),
            result = result_of(program, local_vertex(program, next));
    const Buffer *buffer = &g_array_index(buffers, Buffer, address_memory(fed));
    // A chain may overwrite its input, and then the buffer lives on with another value.
    bool private = !buffer->external && (buffer->last_step == (int)next || result == fed) &&
                   reads_of(program, next, address_memory(fed)) == 1;
    int64_t weights = weight_bytes(program, next);
    for (uint32_t index = first; index < next; index++) {
        weights += weight_bytes(program, index);
        private &= result == fed || reads_of(program, index, address_memory(result)) == 0;
    }
    return private && buffer->bytes > CACHED_BYTES && weights <= MOST_WEIGHT_BYTES;
}

void mark_banded_runs(Program *program, GArray *buffers) {
    for (uint32_t first = 0, next = 1; next < program->steps->len; next++) {
        if (!can_grow(program, buffers, first, next)) {
            first = next;
            continue;
        }
        g_array_index(program->steps, Step, next - 1).feeds_next = true;
        if (next + 1 == program->steps->len || !can_grow(program, buffers, first, next + 1)) {
            Buffer *result =
                &g_array_index(buffers, Buffer, address_memory(result_of(program, local_vertex(program, next))));
            result->first_step = MIN(result->first_step, (int)first);
        }
    }
}
