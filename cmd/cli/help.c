#include "cmd/cli/command.h"

#include "cmd/cli/terminal.h"

#include <string.h>

enum { LINE_WIDTH = 100, HELP_COLUMN = 32 };

const char program_summary[] = "compile ONNX models for the host or a simulated tile machine, and run them";

// Continues from `column`, and begins further lines at `indent`.
static void print_wrapped(const char *text, int column, int indent) {
    while (*text) {
        int length = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + length > LINE_WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        column += printf("%s%.*s", column > indent ? " " : "", length, text);
        text += length;
        if (*text && *text++ == '\n')
            column = printf("\n%*s", indent, "") - 1;
    }
    putchar('\n');
}

char *flag_synopsis(const Flag *flag) {
    char letter[] = {'-', flag->letter, ',', ' ', 0};
    return g_strconcat(flag->letter ? letter : "", flag_spelling(flag), flag->value ? " " : "", flag->value, NULL);
}

static void print_group(const FlagGroup *group) {
    printf("\n%s%s:%s\n", style(stdout, STYLE_BOLD), group->title, style(stdout, STYLE_PLAIN));
    for (const Flag *flag = group->flags; flag->name; flag++) {
        g_autofree char *synopsis = flag_synopsis(flag);
        if (strlen(synopsis) > HELP_COLUMN - 4)
            printf("  %s\n%*s", synopsis, HELP_COLUMN, "");
        else
            printf("  %-*s", HELP_COLUMN - 2, synopsis);
        print_wrapped(flag->help, HELP_COLUMN, HELP_COLUMN);
    }
    g_autofree char *footnote = group->footnote ? group->footnote() : NULL;
    if (footnote)
        printf("\n%s", footnote);
}

void print_command_help(const Command *command) {
    printf("Usage: tessera %s %s\n\n", command->name, command->usage);
    print_wrapped(command->description, 0, 0);
    g_autoptr(GArray) groups = command_groups(command);
    for (guint i = 0; i < groups->len; i++)
        print_group(&g_array_index(groups, FlagGroup, i));
}

void print_overview(FILE *stream) {
    fprintf(stream, "tessera: %s\n\nUsage: tessera COMMAND [OPERAND]... [FLAG]...\n\n", program_summary);
    for (guint i = 0; i < command_count(); i++) {
        const Command *command = command_at(i);
        fprintf(stream, "  %s%-10s%s%s\n", style(stream, STYLE_BOLD), command->name, style(stream, STYLE_PLAIN),
                command->summary);
    }
    fputs("\n`tessera COMMAND --help` lists a command's flags, and `tessera --version` prints the version.\n", stream);
}

const char *replaced(const char *text, const char *const *pairs) {
    g_autoptr(GString) result = g_string_new(text);
    for (; *pairs; pairs += 2)
        g_string_replace(result, pairs[0], pairs[1], 0);
    return g_intern_string(result->str);
}
