// The public calls that tell what a model says of itself: its metadata, and its inputs and outputs in full.
#include "api/library.h"
#include "api/session/internal.h"

static TesseraDeclaration declaration_at(const GArray *list, int index) {
    if ((guint)index >= list->len)
        return (TesseraDeclaration){0};
    const ValueInfo *declared = &g_array_index(list, ValueInfo, index);
    TesseraDeclaration declaration = {.name = declared->name,
                                      .kind = (TesseraKind)declared_kind(declared),
                                      .optional = declared->optional,
                                      .has_default = declared->has_default,
                                      .tensor = array_of_type(&declared->type, NULL),
                                      .key_dtype = (TesseraDType)declared->key_dtype};
    if (!declared->ranked)
        declaration.tensor.rank = -1;
    for (int axis = 0; axis < declaration.tensor.rank; axis++)
        declaration.dim_names[axis] = declared->symbols[axis];
    return declaration;
}

TesseraDeclaration tessera_input_declaration(const TesseraSession *session, int index) {
    return declaration_at(session_inputs(session->session), index);
}

// Exporters leave open, or out, what follows from the inputs. A model that is compiled as one program has it all.
TesseraDeclaration tessera_output_declaration(const TesseraSession *session, int index) {
    const Session *inner = session->session;
    TesseraDeclaration declaration = declaration_at(session_outputs(inner), index);
    if (declaration.name && inner->compiled && !inner->stage_break && inner->whole && !inner->states) {
        declaration.tensor = array_of_type(&inner->whole->output_types[index], NULL);
        memset((void *)declaration.dim_names, 0, sizeof declaration.dim_names);
    }
    return declaration;
}

static bool pair_at(char **pairs, int index, const char **key, const char **value) {
    if (!pairs || (guint)index >= g_strv_length(pairs) / 2)
        return false;
    *key = pairs[2 * (size_t)index];
    *value = pairs[2 * (size_t)index + 1];
    return true;
}

bool tessera_metadata(const TesseraSession *session, int index, const char **key, const char **value) {
    return pair_at(session_summary(session->session)->metadata, index, key, value);
}

const char *tessera_property(const TesseraSession *session, const char *name) {
    const char *key, *value;
    for (int i = 0; pair_at(session_summary(session->session)->properties, i, &key, &value); i++)
        if (g_str_equal(key, name))
            return value;
    return "";
}
