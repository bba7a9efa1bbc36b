// tessera manual: the manual page and the shells' completions, from the same tables as --help.
#include "cmd/help.h"
#include "ir/suggest.h"

#include <string.h>

static const Command *command_at(guint index) {
    return g_ptr_array_index(command_list(), index);
}

// `pairs` holds each text to replace and then its replacement, and ends with NULL. Interned.
static const char *replaced(const char *text, const char *const *pairs) {
    g_autoptr(GString) result = g_string_new(text);
    for (; *pairs; pairs += 2)
        g_string_replace(result, pairs[0], pairs[1], 0);
    return g_intern_string(result->str);
}
#define REPLACED(text, ...) replaced((text), (const char *const[]){__VA_ARGS__, NULL})

// A reference lists each command with its own flags, and then each group that commands share.
typedef struct {
    void (*heading)(const char *title);
    void (*command)(const Command *command);
    void (*paragraph)(const char *text);
    void (*flags)(const Flag *flags);
} Markup;

static int users_of(const Flag *flags, GString *names) {
    int users = 0;
    for (guint i = 0; i < command_list()->len; i++)
        for (int g = 0; g < MAX_FLAG_GROUPS && command_at(i)->groups[g]; g++)
            if (command_at(i)->groups[g]->flags == flags)
                g_string_append_printf(names, "%s%s", users++ ? ", " : "For ", command_at(i)->name);
    g_string_append_c(names, '.');
    return users;
}

static void print_reference(const Markup *markup) {
    g_autoptr(GPtrArray) shared = g_ptr_array_new();
    for (guint i = 0; i < command_list()->len; i++) {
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
    "flags; "
    "with a .tsx file they are a usage error. Results go to standard output; progress, notes and errors go to standard "
    "error. Every file is written atomically, and -o never replaces the model that is being read.";
static const char exit_statuses[] =
    "0 for success; 1 for a refused model or input, or a failed check; 2 for wrong usage.";
static const char environment[] =
    "NO_COLOR turns colour off. TESSERA_ISA names the instruction set that codelets use, in "
    "place of the best that the processor has.";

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

static void for_each_flag(const Command *command, void (*print)(const Command *command, const Flag *flag)) {
    g_autoptr(GArray) groups = command_groups(command);
    for (guint i = 0; i < groups->len; i++)
        for (const Flag *flag = g_array_index(groups, FlagGroup, i).flags; flag->name; flag++)
            print(command, flag);
}

static bool takes_path(const Flag *flag) {
    return strstr(flag->value, "FILE") || strstr(flag->value, "DIR");
}

// The literal words among a flag's alternatives, separated by spaces. Interned.
static const char *value_words(const Flag *flag) {
    g_auto(GStrv) alternatives = g_strsplit(flag->value, "|", -1);
    g_autoptr(GString) words = g_string_new(NULL);
    for (char **word = alternatives; *word; word++) {
        if (!strpbrk(*word, G_CSET_A_2_Z))
            g_string_append_printf(words, " %s", *word);
        for (const Pass *pass = passes; g_str_equal(*word, "PASS") && pass->name; pass++)
            if (pass_named(pass->name) == pass)
                g_string_append_printf(words, " %s", pass->name);
    }
    return g_intern_string(g_strchug(words->str));
}

static void bash_value(const Command *command, const Flag *flag) {
    if (flag->value && *value_words(flag))
        printf("        \"%s %s\") words='%s' ;;\n", command->name, flag_spelling(flag), value_words(flag));
}

static void bash_name(G_GNUC_UNUSED const Command *command, const Flag *flag) {
    printf(" %s", flag_spelling(flag));
}

// Where nothing is offered, bash completes a path.
static void print_bash(void) {
    puts("_tessera() {\n    local typed=${COMP_WORDS[COMP_CWORD]} words=\n    if ((COMP_CWORD == 1)); then");
    fputs("        words='--help --version", stdout);
    for (guint i = 0; i < command_list()->len; i++)
        printf(" %s", command_at(i)->name);
    puts("'\n    elif [[ $typed == -* ]]; then\n        case ${COMP_WORDS[1]} in");
    for (guint i = 0; i < command_list()->len; i++) {
        printf("        %s) words='--help", command_at(i)->name);
        for_each_flag(command_at(i), bash_name);
        puts("' ;;");
    }
    puts("        esac\n    else\n        case \"${COMP_WORDS[1]} ${COMP_WORDS[COMP_CWORD - 1]}\" in");
    for (guint i = 0; i < command_list()->len; i++)
        for_each_flag(command_at(i), bash_value);
    puts("        esac\n    fi\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$typed\")\n}");
    puts("complete -o default -F _tessera tessera");
}

static const char *zsh_quoted(const char *text) {
    return REPLACED(text, "'", "'\\''", "[", "\\[", "]", "\\]", ":", "\\:", "`", "");
}

static void zsh_flag(G_GNUC_UNUSED const Command *command, const Flag *flag) {
    fputs(" \\\n        '*'", stdout);
    if (flag->letter)
        printf("{-%c,%s}", flag->letter, flag_spelling(flag));
    else
        fputs(flag_spelling(flag), stdout);
    printf("'[%s]", zsh_quoted(flag->help));
    if (flag->value && *value_words(flag))
        printf(":value:(%s)", value_words(flag));
    else if (flag->value)
        printf(":%s:%s", zsh_quoted(flag->value), takes_path(flag) ? "_files" : "");
    putchar('\'');
}

static void print_zsh(void) {
    puts("#compdef tessera\nif ((CURRENT == 2)); then\n    local -a subcommands=(");
    for (guint i = 0; i < command_list()->len; i++)
        printf("        '%s:%s'\n", command_at(i)->name, zsh_quoted(command_at(i)->summary));
    puts("    )\n    _describe command subcommands\n    return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in");
    for (guint i = 0; i < command_list()->len; i++) {
        printf("%s)\n    _arguments '--help[list the flags]' '*:file:_files'", command_at(i)->name);
        for_each_flag(command_at(i), zsh_flag);
        puts(" ;;");
    }
    puts("esac");
}

static const char *fish_quoted(const char *text) {
    return REPLACED(text, "\\", "\\\\", "'", "\\'");
}

static void fish_flag(const Command *command, const Flag *flag) {
    printf("complete -c tessera -n '__fish_seen_subcommand_from %s' -%c %s", command->name,
           flag_spelling(flag)[1] == '-' ? 'l' : 'o', flag->name);
    if (flag->letter)
        printf(" -s %c", flag->letter);
    if (flag->value)
        printf(" %s -a '%s'", takes_path(flag) ? "-r" : "-x", value_words(flag));
    printf(" -d '%s'\n", fish_quoted(flag->help));
}

static void print_fish(void) {
    for (guint i = 0; i < command_list()->len; i++) {
        printf("complete -c tessera -n __fish_use_subcommand -f -a %s -d '%s'\n", command_at(i)->name,
               fish_quoted(command_at(i)->summary));
        for_each_flag(command_at(i), fish_flag);
    }
}

static bool manual(char **operands, GError **error) {
    static const char *const forms[] = {"man", "markdown", "bash", "zsh", "fish", NULL};
    static void (*const printers[])(void) = {print_man, print_markdown, print_bash, print_zsh, print_fish};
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
