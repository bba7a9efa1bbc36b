// Loading plugins. A plugin stays loaded, for every session, until the process ends.
#pragma once

#include "api/tessera_plugin.h"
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
