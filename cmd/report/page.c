// The page is fixed markup, style and script from report_page/, with the reports inside it as JSON. The script puts
// names from the model only into text nodes.
#include "cmd/report/report.h"

#include <glib.h>
#include <stdbool.h>
#include <stdlib.h>

static const unsigned char markup[] = {
#include "cmd/report/page/page.html.inc"
    0};
static const unsigned char stylesheet[] = {
#include "cmd/report/page/page.css.inc"
    0};
static const unsigned char script[] = {
#include "cmd/report/page/charts.js.inc"
#include "cmd/report/page/page.js.inc"
    0};

char *report_page(const json_t *reports) {
    GString *page = g_string_new((const char *)markup);
    g_string_append_printf(page, "<style>\n%s</style>\n<script id=\"reports\" type=\"application/json\">", stylesheet);
    char *data = json_dumps(reports, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(8));
    // A '<' occurs only within a string, where it could end the element.
    for (const char *c = data; *c; c++)
        if (*c == '<')
            g_string_append(page, "\\u003c");
        else
            g_string_append_c(page, *c);
    free(data);
    g_string_append_printf(page, "</script>\n<script>\n%s</script>\n", script);
    return g_string_free(page, false);
}
