// Loading plugins. A plugin stays loaded, for every session, until the process ends.
#pragma once

#include "api/tessera_plugin.h"
#include "ir/builder.h"
#include "ir/primitive.h"

// Loads each library of a NULL-terminated list, which may itself be NULL. Loading one again changes nothing.
bool plugins_load(char *const *paths, GError **error);
// Checks a plugin's description, which must last as long as the process, and makes its ops known to the importer.
bool plugin_register(const TesseraPlugin *plugin, GError **error);

// A loaded or built-in plugin. The error says whether there is none of that name, or only another version.
const TesseraPlugin *plugin_find(const char *name, const char *version, GError **error);

// What an executable records, as "name@version": the plugin that defines a version of an ONNX op ("com.acme::Cube").
// The text is interned. NULL if no plugin does.
const char *plugin_needed_for(const char *onnx_op, int opset);
// Fails unless every plugin in a NULL-terminated list of such records is loaded.
bool plugins_require(char *const *records, GError **error);

// ---- Tessera's side of a call into a plugin: the services that tessera_plugin.h promises.

typedef struct {
    TesseraCall public; // first, so that the plugin's pointer to it leads here
    const TesseraPlugin *plugin;
    const TesseraOp *op;
    const char *attributes; // or NULL
    Builder *b;             // only while a gradient is built
    GError *error;          // the first failure
} PluginCall;

extern const TesseraServices plugin_services;

// Hands over the call's failure, if there was one.
bool plugin_call_succeeded(PluginCall *call, GError **error);

// A node's attributes travel as one text, so that dumps and executables need know nothing of them:
// `lambda=0.5;axes=0,2;mode='linear;`, with names and strings escaped as in a URI.
void attributes_add_ints(GString *text, const char *name, const int64_t *numbers, int64_t count);
void attributes_add_floats(GString *text, const char *name, const double *numbers, int64_t count);
void attributes_add_text(GString *text, const char *name, const char *string);

// ---- The primitive that stands for every op from a plugin.

// The op is named, not pointed to, so that a kernel in an executable finds it again, or says what is missing.
typedef struct {
    const char *op;
    int64_t since; // the op's first version
    const char *plugin, *version;
    const char *attributes; // see attributes_add_ints
    // Set for a region of a larger problem: the shapes of the whole inputs ("[2,3][3]"), and the box of the outputs.
    const char *shapes;
    Dims begin, end;
} CustomAttrs;

extern const Primitive custom_primitive;

// NULL if the plugin has no such op.
const TesseraOp *plugin_op(const TesseraPlugin *plugin, const char *name, int64_t first_version);
// `attributes` is interned or NULL.
void build_custom(Builder *b, const TesseraPlugin *plugin, const TesseraOp *op, const char *attributes,
                  Value *const *inputs, int input_count, Value **outputs);
