#include "cmd/cli/terminal.h"

#include "ir/text/text.h"

#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { PROGRESS_DELAY_US = 500000, PROGRESS_PERIOD_US = 100000, SILENT_SECONDS = 3 };

const char *printable(const char *text) {
    g_autoptr(GString) out = g_string_new(NULL);
    append_printable(out, text ? text : "");
    return g_intern_string(out->str);
}

static const char *scaled_text(double number, double step, const char *const units[5]) {
    int unit = 0;
    for (; number >= step && unit < 4; unit++)
        number /= step;
    g_autofree char *text = g_strdup_printf("%.*f%s", unit ? 1 : 0, number, units[unit]);
    return g_intern_string(text);
}

const char *bytes_text(double bytes) {
    return scaled_text(bytes, 1024, (const char *[]){" B", " KiB", " MiB", " GiB", " TiB"});
}

const char *count_text(double count) {
    return scaled_text(count, 1000, (const char *[]){"", " k", " M", " G", " T"});
}

static bool takes_escapes(FILE *stream) {
    return isatty(fileno(stream)) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

const char *style(FILE *stream, Style style) {
    static const char *const codes[] = {"\033[0m", "\033[1m", "\033[2m", "\033[32m", "\033[1;31m"};
    const char *no_color = g_getenv("NO_COLOR");
    return takes_escapes(stream) && !(no_color && *no_color) ? codes[style] : "";
}

static void print_message(Style emphasis, const char *kind, const char *message) {
    progress_end();
    fflush(stdout);
    fprintf(stderr, "tessera: %s%s:%s %s\n", style(stderr, emphasis), kind, style(stderr, STYLE_PLAIN),
            printable(message));
}

static bool notes_muted;

void mute_notes(bool muted) {
    notes_muted = muted;
}

void note(const char *format, ...) {
    if (notes_muted)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    print_message(STYLE_BOLD, "note", message);
}

static GQueue postscripts;

void add_postscript(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_queue_push_tail(&postscripts, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

void print_error(const char *message) {
    print_message(STYLE_BAD, "error", message);
    for (char *line; (line = g_queue_pop_head(&postscripts)); g_free(line))
        fprintf(stderr, "%s\n", printable(line));
}

// A thread redraws the line, so that it stays alive through one long call.
static struct {
    GThread *thread;
    GMutex lock;
    GCond ended;
    char *text; // NULL once the work has ended
} status;

static void *draw_progress(G_GNUC_UNUSED void *data) {
    int64_t start = g_get_monotonic_time(), next = start + PROGRESS_DELAY_US;
    g_mutex_lock(&status.lock);
    while (status.text) {
        if (g_cond_wait_until(&status.ended, &status.lock, next) || !status.text)
            continue;
        struct winsize window = {0};
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
        int room = window.ws_col > 16 ? window.ws_col - 12 : 68;
        fprintf(stderr, "\r%.*s  %.0f s\033[K", room, status.text, (double)(next - start) / G_USEC_PER_SEC);
        next = g_get_monotonic_time() + PROGRESS_PERIOD_US;
    }
    g_mutex_unlock(&status.lock);
    if (next > start + PROGRESS_DELAY_US)
        fputs("\r\033[K", stderr);
    return NULL;
}

static void set_status(char *text) {
    g_mutex_lock(&status.lock);
    g_free(status.text);
    status.text = text;
    if (!text)
        g_cond_signal(&status.ended);
    g_mutex_unlock(&status.lock);
}

void progress(const char *format, ...) {
    if (!takes_escapes(stderr))
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    GString *line = g_string_new(NULL);
    append_printable(line, text);
    set_status(g_string_free(line, FALSE));
    if (!status.thread)
        status.thread = g_thread_try_new("progress", draw_progress, NULL, NULL);
}

void progress_detail(const char *detail) {
    if (takes_escapes(stderr))
        progress("%s", detail);
    else if (clock() > SILENT_SECONDS * CLOCKS_PER_SEC)
        note("%s", detail);
}

void progress_end(void) {
    set_status(NULL);
    if (status.thread)
        g_thread_join(g_steal_pointer(&status.thread));
}
