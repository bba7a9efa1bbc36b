#include "frontend/model/value_info.h"

#include "ir/support/error.h"

#include <inttypes.h>
#include <string.h>

bool value_info_check_shape(const ValueInfo *declared, const Type *type, GError **error) {
    if (declared->sequence || !declared->ranked)
        return true;
    bool fits = type->rank == declared->type.rank;
    for (int axis = 0; fits && axis < type->rank; axis++)
        fits = declared->type.dims[axis] < 0 || declared->type.dims[axis] == type->dims[axis];
    g_autofree char *wanted = fits ? NULL : value_info_text(declared);
    return fits ||
           fail(error, "it has the shape %s, and the model expects %s", dims_text(type_dims(type)).text, wanted);
}

char *value_info_text(const ValueInfo *declared) {
    const Type *type = &declared->type;
    GString *text = g_string_new(declared->optional ? "optional " : "");
    const char *element = type->dtype == DT_NONE ? "?" : dtype_name(type->dtype);
    g_string_append(text, declared->sequence ? "sequence of " : "");
    if (declared->key_dtype != DT_NONE) {
        g_string_append_printf(text, "map%s from %s to %s", declared->sequence ? "s" : "",
                               dtype_name(declared->key_dtype), element);
        return g_string_free(text, FALSE);
    }
    g_string_append_printf(text, "%s[%s", element, declared->ranked ? "" : "...");
    for (int axis = 0; declared->ranked && axis < type->rank; axis++) {
        g_string_append(text, axis ? "," : "");
        if (type->dims[axis] >= 0)
            g_string_append_printf(text, "%" PRId64, type->dims[axis]);
        else
            g_string_append(text, declared->symbols[axis] ? declared->symbols[axis] : "?");
    }
    return g_string_free(g_string_append_c(text, ']'), FALSE);
}

bool value_info_is_static(const ValueInfo *declared) {
    for (int axis = 0; axis < declared->type.rank; axis++)
        if (declared->type.dims[axis] < 0)
            return false;
    return declared->ranked;
}

int value_info_position(const GArray *declared, const char *name) {
    for (guint i = 0; i < declared->len; i++)
        if (strcmp(g_array_index(declared, ValueInfo, i).name, name) == 0)
            return (int)i;
    return -1;
}

int value_info_find(const GArray *declared, const char *name, const char *role, GError **error) {
    enum { MAX_LISTED = 8 };
    int position = value_info_position(declared, name);
    if (position >= 0)
        return position;
    g_autofree const char **names = g_new0(const char *, declared->len + 1);
    g_autoptr(GString) list = g_string_new(declared->len ? "" : "none");
    for (guint i = 0; i < declared->len; i++) {
        names[i] = g_array_index(declared, ValueInfo, i).name;
        if (i <= MAX_LISTED)
            g_string_append_printf(list, "%s%s", i ? ", " : "", i < MAX_LISTED ? names[i] : "...");
    }
    fail(error, "the model has no %s '%s'%s; its %ss: %s", role, name, did_you_mean(name, names), role, list->str);
    return -1;
}
