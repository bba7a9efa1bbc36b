// Finds the command, runs it, and turns its error into a message and an exit status.
#include "cmd/cli/command.h"
#include "cmd/cli/terminal.h"
#include "ir/support/files.h"

#include <errno.h>
#include <signal.h>

enum { STATUS_OK, STATUS_REFUSED, STATUS_USAGE };

static const Command *find_command(const char *name, GError **error) {
    g_autofree const char **names = g_new0(const char *, command_count() + 3);
    names[0] = "--help";
    names[1] = "--version";
    for (guint i = 0; i < command_count(); i++) {
        const Command *command = command_at(i);
        if (g_str_equal(command->name, name))
            return command;
        names[i + 2] = command->name;
    }
    usage_error(error, "unknown command '%s'%s", name, did_you_mean(name, names));
    return NULL;
}

static bool is_help_flag(const char *word) {
    return g_str_equal(word, "--help") || g_str_equal(word, "-h");
}

static bool asks_for_help(char **words) {
    for (; *words && !g_str_equal(*words, "--"); words++)
        if (is_help_flag(*words))
            return true;
    return false;
}

static bool dispatch(char **words, const Command **command, GError **error) {
    bool help = g_str_equal(words[0], "help") || is_help_flag(words[0]);
    if (g_str_equal(words[0], "--version")) {
        printf("tessera %s\n", tessera_version());
        return true;
    }
    if (help && !words[1]) {
        print_overview(stdout);
        return true;
    }
    *command = find_command(words[help], error);
    if (!*command)
        return false;
    if (help || asks_for_help(words)) {
        print_command_help(*command);
        return true;
    }
    g_auto(GStrv) operands = command_parse(*command, words, error);
    return operands && (*command)->run(operands, error);
}

static bool flush_results(GError **error) {
    progress_end();
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail(error, "cannot write to standard output: %s", g_strerror(errno));
    return true;
}

int main(int argc, char **argv) {
    // A closed pipe ends the program quietly, whatever its parent did about that signal. A limit on file size becomes
    // an error like a full disk.
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_IGN);
    protect_inputs();
    if (argc < 2) {
        print_overview(stderr);
        return STATUS_USAGE;
    }
    g_autoptr(GError) error = NULL;
    const Command *command = NULL;
    if (dispatch(argv + 1, &command, &error) && flush_results(&error))
        return STATUS_OK;
    print_error(error->message);
    if (!g_error_matches(error, TESSERA_ERROR, ERROR_USAGE))
        return STATUS_REFUSED;
    fprintf(stderr, "Try 'tessera %s%s--help'.\n", command ? command->name : "", command ? " " : "");
    return STATUS_USAGE;
}
