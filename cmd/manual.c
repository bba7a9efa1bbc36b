// tessera manual: the manual page and the shells' completions, from the same tables as --help.
#include "cmd/cli/command.h"
#include "ir/support/error.h"

// A reference lists each command with its own flags, and then each group that commands share.
typedef struct {
    void (*heading)(const char *title);
    void (*command)(const Command *command);
    void (*paragraph)(const char *text);
    void (*flags)(const Flag *flags);
} Markup;

static int users_of(const Flag *flags, GString *names) {
    int users = 0;
    for (guint i = 0; i < command_count(); i++)
        for (int g = 0; g < MAX_FLAG_GROUPS && command_at(i)->groups[g]; g++)
            if (command_at(i)->groups[g]->flags == flags)
                g_string_append_printf(names, "%s%s", users++ ? ", " : "For ", command_at(i)->name);
    g_string_append_c(names, '.');
    return users;
}

static void print_reference(const Markup *markup) {
    g_autoptr(GPtrArray) shared = g_ptr_array_new();
    for (guint i = 0; i < command_count(); i++) {
        const Command *command = command_at(i);
        markup->heading(command->name);
        markup->command(command);
        markup->paragraph(command->description);
        if (command->flags)
            markup->flags(command->flags);
        for (int g = 0; g < MAX_FLAG_GROUPS && command->groups[g]; g++) {
            g_autoptr(GString) users = g_string_new(NULL);
            if (users_of(command->groups[g]->flags, users) == 1)
                markup->flags(command->groups[g]->flags);
            else if (!g_ptr_array_find(shared, command->groups[g], NULL))
                g_ptr_array_add(shared, (void *)command->groups[g]);
        }
    }
    for (guint i = 0; i < shared->len; i++) {
        const FlagGroup *group = g_ptr_array_index(shared, i);
        g_autoptr(GString) users = g_string_new(NULL);
        users_of(group->flags, users);
        markup->heading(group->title);
        markup->paragraph(users->str);
        markup->flags(group->flags);
    }
}

static const char conventions[] =
    "MODEL is an .onnx or a .tsx file. Given an .onnx file, a command compiles it first and takes the compiler's "
    "flags; a .tsx file takes only those that repeat what it was compiled with. Results go to standard output; "
    "progress, notes and errors go to "
    "standard "
    "error. Every file is written atomically, and no output replaces an input.";
static const char exit_statuses[] =
    "0 for success; 1 for a refused model or input, or a failed check; 2 for wrong usage.";
static const char environment[] =
    "NO_COLOR turns colour off. TESSERA_ISA names the instruction set that codelets use, in "
    "place of the best that the processor has. TESSERA_FIXED_THREADS=1 makes every thread work, even where there "
    "are not enough free cores.";

static void print_manual(const Markup *markup) {
    markup->paragraph(conventions);
    print_reference(markup);
    markup->heading("Exit status");
    markup->paragraph(exit_statuses);
    markup->heading("Environment");
    markup->paragraph(environment);
}

static const char *roff(const char *text) {
    return REPLACED(text, "\\", "\\e", "-", "\\-", "`", "", "\n", "\n\\&");
}

static void man_heading(const char *title) {
    printf(".SS %s\n", roff(title));
}

static void man_command(const Command *command) {
    printf(".B tessera %s\n\\&%s\n", command->name, roff(command->usage));
}

static void man_paragraph(const char *text) {
    printf(".PP\n\\&%s\n", roff(text));
}

static void man_flags(const Flag *flags) {
    for (; flags->name; flags++) {
        g_autofree char *synopsis = flag_synopsis(flags);
        printf(".TP\n\\fB%s\\fR\n\\&%s\n", roff(synopsis), roff(flags->help));
    }
}

static void print_man(void) {
    printf(".TH TESSERA 1 \"\" \"Tessera %s\"\n.SH NAME\ntessera \\- %s\n", tessera_version(), program_summary);
    puts(".SH SYNOPSIS\n.B tessera\nCOMMAND [OPERAND]... [FLAG]...\n.SH DESCRIPTION");
    print_manual(&(Markup){man_heading, man_command, man_paragraph, man_flags});
}

static void markdown_heading(const char *title) {
    printf("\n## %s\n", title);
}

static void markdown_command(const Command *command) {
    printf("\n    tessera %s %s\n", command->name, command->usage);
}

static void markdown_paragraph(const char *text) {
    printf("\n%s\n", text);
}

static void markdown_flags(const Flag *flags) {
    puts("\n| flag | meaning |\n| --- | --- |");
    for (; flags->name; flags++) {
        g_autofree char *synopsis = flag_synopsis(flags);
        printf("| `%s` | %s |\n", REPLACED(synopsis, "|", "\\|"), REPLACED(flags->help, "|", "\\|"));
    }
}

static void print_markdown(void) {
    puts("# The command line\n\n`./dev docs` generates this page from the tables behind `--help`.");
    print_manual(&(Markup){markdown_heading, markdown_command, markdown_paragraph, markdown_flags});
}

static bool manual(char **operands, GError **error) {
    static const char *const forms[] = {"man", "markdown", "bash", "zsh", "fish", NULL};
    static void (*const printers[])(void) = {print_man, print_markdown, print_bash_completions, print_zsh_completions,
                                             print_fish_completions};
    for (int i = 0; forms[i]; i++) {
        if (g_str_equal(operands[0], forms[i])) {
            printers[i]();
            return true;
        }
    }
    return usage_error(error, "there is no form '%s'%s", operands[0], did_you_mean(operands[0], forms));
}

COMMAND(.name = "manual", .usage = "man|markdown|bash|zsh|fish",
        .summary = "print the manual, or a shell's completions",
        .description = "Prints the manual page, the same as Markdown, or the completions for a shell. An installation "
                       "already has them in place.",
        .min_operands = 1, .max_operands = 1, .run = manual)
