#include "ir/tensor/tensor.h"

#include "ir/tensor/strings.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 64, INLINE_BYTES = 128, MAPPED_FROM = 256 << 10, HUGE_PAGE = 2 << 20 };

typedef struct {
    void *start;
    size_t size;
} Mapping;

static void unmap(void *data) {
    Mapping *mapping = data;
    munmap(mapping->start, mapping->size);
    g_free(mapping);
}

static GBytes *map_zeros(int64_t size, bool huge) {
    Mapping mapping = {NULL, size + (huge ? HUGE_PAGE : 0)};
    mapping.start = mmap(NULL, mapping.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping.start == MAP_FAILED)
        return NULL;
    char *data = mapping.start;
    if (huge) {
        data += -(uintptr_t)data % HUGE_PAGE;
        madvise(data, size, MADV_HUGEPAGE); // a last, partial huge page stays in small ones, so none is wasted
    }
    return g_bytes_new_with_free_func(data, size, unmap, g_memdup2(&mapping, sizeof mapping));
}

// Fresh pages cost a fault each, so memory that will all be used comes from the heap until it can have huge ones.
static GBytes *allocate(int64_t size, bool dense_use, GError **error) {
    GBytes *bytes = NULL;
    if (size >= (dense_use ? HUGE_PAGE : MAPPED_FROM)) {
        bytes = map_zeros(size, dense_use);
    } else if (size >= 0) {
        void *data = aligned_alloc(ALIGNMENT, round_up(MAX(size, 1), ALIGNMENT));
        if (data)
            bytes = g_bytes_new_with_free_func(memset(data, 0, size), size, free, data);
    }
    if (!bytes) {
        g_autofree char *formatted = g_format_size(size);
        g_autoptr(GString) amount = g_string_new(formatted);
        g_string_replace(amount, "\u00a0", " ", 0); // a terminal is shown that space as an escape
        fail(error, "out of memory: %s more could not be allocated", amount->str);
    }
    return bytes;
}

GBytes *bytes_allocate(int64_t size, GError **error) {
    return allocate(size, false, error);
}

GBytes *bytes_allocate_dense(int64_t size, GError **error) {
    return allocate(size, true, error);
}

typedef struct {
    Tensor tensor;
    StringHold *strings; // NULL for other elements. It is counted along with the tensor.
} Header;

static StringHold *strings_of(const Tensor *tensor) {
    return ((const Header *)tensor)->strings;
}

static Tensor *new_header(const Type *type, size_t room) {
    static _Atomic uint64_t serials;
    Tensor *tensor = g_atomic_rc_box_alloc0(sizeof(Header) + room);
    tensor->type = type_make(type->dtype, type_dims(type));
    tensor->serial = ++serials;
    return tensor;
}

static Tensor *adopt(const Type *type, GBytes *bytes) {
    Tensor *tensor = new_header(type, 0);
    tensor->bytes = bytes;
    tensor->data = (void *)g_bytes_get_data(bytes, NULL);
    if (type->dtype == DT_STRING)
        ((Header *)tensor)->strings = string_hold_new(bytes);
    return tensor;
}

// Shape arithmetic makes tiny tensors by the thousand, so each takes one allocation.
static Tensor *new_inline(const Type *type) {
    Tensor *tensor = new_header(type, ALIGNMENT + round_up(MAX(type_bytes(type), 1), ALIGNMENT));
    char *room = (char *)tensor + sizeof(Header);
    tensor->data = room + -(uintptr_t)room % ALIGNMENT;
    return tensor;
}

Tensor *tensor_new(const Type *type, GError **error) {
    if (!type_check(type, error))
        return NULL;
    if (type_bytes(type) <= INLINE_BYTES && type->dtype != DT_STRING)
        return new_inline(type);
    GBytes *bytes = bytes_allocate_dense(type_bytes(type), error);
    return bytes ? adopt(type, bytes) : NULL;
}

Tensor *tensor_from_bytes(const Type *type, GBytes *bytes, GError **error) {
    if (!type_check(type, error))
        return NULL;
    size_t size;
    const void *data = g_bytes_get_data(bytes, &size);
    if (size != (size_t)type_bytes(type)) {
        fail(error, "%s takes %zu bytes, but there are %zu", type_text(type).text, (size_t)type_bytes(type), size);
        return NULL;
    }
    if (size > 0 && (uintptr_t)data % MIN(dtype_size(type->dtype), 8) == 0)
        return adopt(type, g_bytes_ref(bytes));
    Tensor *tensor = tensor_new(type, error);
    if (tensor && size > 0)
        memcpy(tensor->data, data, size);
    return tensor;
}

Tensor *tensor_from_view(const View *view, GError **error) {
    Tensor *tensor = tensor_new(&view->type, error);
    if (tensor) {
        View dense = tensor_view(tensor);
        view_copy(&dense, view);
    }
    return tensor;
}

Tensor *tensor_reshaped(Tensor *tensor, const Type *type, GError **error) {
    if (type_equal(type, &tensor->type))
        return tensor_ref(tensor);
    if (tensor->bytes)
        return tensor_from_bytes(type, tensor->bytes, error);
    Tensor *copy = new_inline(type);
    memcpy(copy->data, tensor->data, type_bytes(type));
    return copy;
}

Tensor *tensor_ref(Tensor *tensor) {
    if (strings_of(tensor))
        string_hold_ref(strings_of(tensor));
    return g_atomic_rc_box_acquire(tensor);
}

static void tensor_clear(void *tensor) {
    g_bytes_unref(((Tensor *)tensor)->bytes);
}

void tensor_unref(Tensor *tensor) {
    if (!tensor)
        return;
    if (strings_of(tensor))
        string_hold_unref(strings_of(tensor));
    g_atomic_rc_box_release_full(tensor, tensor_clear);
}

View tensor_view(const Tensor *tensor) {
    return view_dense(&tensor->type, tensor->data);
}

bool tensor_overlaps(const Tensor *tensor, const void *data, int64_t size) {
    uintptr_t mine = (uintptr_t)tensor->data, other = (uintptr_t)data;
    return MAX(mine, other) < MIN(mine + type_bytes(&tensor->type), other + size);
}

bool tensor_equal(const Tensor *a, const Tensor *b) {
    return type_equal(&a->type, &b->type) && memcmp(a->data, b->data, type_bytes(&a->type)) == 0;
}

static char *element_at(const Tensor *tensor, int64_t index) {
    return (char *)tensor->data + index * dtype_size(tensor->type.dtype);
}

double tensor_double(const Tensor *tensor, int64_t index) {
    return element_to_double(tensor->type.dtype, element_at(tensor, index));
}

int64_t tensor_int(const Tensor *tensor, int64_t index) {
    return scalar_convert(tensor->type.dtype, DT_I64, scalar_load(tensor->type.dtype, element_at(tensor, index))).i;
}

const char *tensor_string(const Tensor *tensor, int64_t index) {
    return string_text(((const uint32_t *)tensor->data)[index]);
}

void tensor_set_string(Tensor *tensor, int64_t index, const char *text) {
    ((uint32_t *)tensor->data)[index] = string_element(text);
    string_hold_renew(strings_of(tensor));
}

void tensor_set_double(Tensor *tensor, int64_t index, double value) {
    element_from_double(tensor->type.dtype, element_at(tensor, index), value);
}

void tensor_set_int(Tensor *tensor, int64_t index, int64_t value) {
    DType dtype = tensor->type.dtype;
    scalar_store(dtype, element_at(tensor, index), scalar_convert(DT_I64, dtype, (Scalar){.i = value}));
}
