// tessera._core: libtessera's public calls as Python objects. It uses CPython's stable ABI, and reaches NumPy only
// through the buffer protocol and by calling it, so that one build suits every version of both.
#pragma once

#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include "api/tessera.h"

#include <glib.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PyObject, Py_DecRef)

// module.c

extern PyObject *error_type, *usage_error_type;
// Raises the library's last error, unless an exception is pending. Returns NULL.
PyObject *raise_last_error(void);
// A model's names need not be UTF-8. NULL becomes None.
PyObject *text_to_python(const char *text);
// The same for a text that the library has allocated, which is freed. NULL raises the last error.
PyObject *take_text(char *text);
// Gives `set` each of a list of pairs, a name and a text or None.
bool set_each(PyObject *pairs, bool (*set)(void *options, const char *name, const char *value), void *options);
// The last step of freeing an instance of one of this module's types.
void free_instance(PyObject *object);

// values.c

bool values_init(void);
// Converts whatever a caller may give for an input. The value borrows memory from `*keep`, a new reference.
TesseraValue *value_from_python(PyObject *object, const TesseraDeclaration *declaration, PyObject **keep);
// Takes the value. Arrays own its memory from then on.
PyObject *value_to_python(TesseraValue *value);

// One call's values, each with the object that holds its memory.
typedef struct {
    int count;
    TesseraValue **values;
    PyObject **objects;
} Slots;

Slots slots_new(int count);
void slots_clear(Slots *slots);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Slots, slots_clear)

// session.c

extern PyType_Spec session_spec;
// Opens a path, or any buffer of contents with a path or None. `pairs` holds its options, as for set_each.
TesseraSession *open_model(PyObject *path, PyObject *contents, PyObject *pairs);
// Each is (name, kind, optional, has_default, element type, shape or None), where a dimension is a size, a name or
// None.
PyObject *list_declarations(const TesseraSession *session,
                            TesseraDeclaration (*declaration_at)(const TesseraSession *, int));
// Keeps runs and os.fork() from waiting for each other.
bool watch_forks(void);

// trainer.c

extern PyType_Spec trainer_spec;
