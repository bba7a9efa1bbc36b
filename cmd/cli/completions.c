#include "cmd/cli/command.h"

#include <string.h>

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
void print_bash_completions(void) {
    puts("_tessera() {\n    local typed=${COMP_WORDS[COMP_CWORD]} words=\n    if ((COMP_CWORD == 1)); then");
    fputs("        words='--help --version", stdout);
    for (guint i = 0; i < command_count(); i++)
        printf(" %s", command_at(i)->name);
    puts("'\n    elif [[ $typed == -* ]]; then\n        case ${COMP_WORDS[1]} in");
    for (guint i = 0; i < command_count(); i++) {
        printf("        %s) words='--help", command_at(i)->name);
        for_each_flag(command_at(i), bash_name);
        puts("' ;;");
    }
    puts("        esac\n    else\n        case \"${COMP_WORDS[1]} ${COMP_WORDS[COMP_CWORD - 1]}\" in");
    for (guint i = 0; i < command_count(); i++)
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

void print_zsh_completions(void) {
    puts("#compdef tessera\nif ((CURRENT == 2)); then\n    local -a subcommands=(");
    for (guint i = 0; i < command_count(); i++)
        printf("        '%s:%s'\n", command_at(i)->name, zsh_quoted(command_at(i)->summary));
    puts("    )\n    _describe command subcommands\n    return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in");
    for (guint i = 0; i < command_count(); i++) {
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

void print_fish_completions(void) {
    for (guint i = 0; i < command_count(); i++) {
        printf("complete -c tessera -n __fish_use_subcommand -f -a %s -d '%s'\n", command_at(i)->name,
               fish_quoted(command_at(i)->summary));
        for_each_flag(command_at(i), fish_flag);
    }
}
