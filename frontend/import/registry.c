// The table of ONNX ops, which each file under ops/ and each plugin adds its rows to.
#include "frontend/op.h"

#include <string.h>

static GMutex lock;
static GHashTable *rows_by_name; // name -> GSList of OnnxOp *, the latest first

void onnx_register_ops(const OnnxOp *rows, size_t count) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    if (!rows_by_name)
        rows_by_name = g_hash_table_new(g_str_hash, g_str_equal);
    for (const OnnxOp *row = rows; row < rows + count; row++)
        g_hash_table_insert(rows_by_name, (char *)row->name,
                            g_slist_prepend(g_hash_table_lookup(rows_by_name, row->name), (OnnxOp *)row));
}

const OnnxOp *onnx_find_op(const char *name, int opset) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    for (GSList *link = g_hash_table_lookup(rows_by_name, name); link; link = link->next) {
        const OnnxOp *row = link->data;
        if (opset >= row->first_opset && (row->last_opset == ONNX_LATEST || opset <= row->last_opset))
            return row;
    }
    return NULL;
}

static int compare_rows(gconstpointer left, gconstpointer right) {
    const OnnxOp *a = *(const OnnxOp *const *)left, *b = *(const OnnxOp *const *)right;
    int by_name = strcmp(a->name, b->name);
    return by_name ? by_name : a->first_opset - b->first_opset;
}

GPtrArray *onnx_list_ops(void) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    GPtrArray *rows = g_ptr_array_new();
    GHashTableIter names;
    g_hash_table_iter_init(&names, rows_by_name);
    for (void *versions; g_hash_table_iter_next(&names, NULL, &versions);)
        for (GSList *link = versions; link; link = link->next)
            g_ptr_array_add(rows, link->data);
    g_ptr_array_sort(rows, compare_rows);
    return rows;
}
