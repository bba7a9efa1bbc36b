#include "ir/support/error.h"

GQuark error_domain(void) {
    return g_quark_from_static_string("tessera-error");
}

bool fail(GError **error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(TESSERA_ERROR, ERROR_REFUSED, format, arguments));
    va_end(arguments);
    return false;
}
