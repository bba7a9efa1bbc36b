// Tessera's side of a call into a plugin: the services that tessera_plugin.h promises.
#pragma once

#include "api/tessera_plugin.h"
#include "ir/builder.h"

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
