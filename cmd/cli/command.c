// The list of commands, and the parsing of their flags, which GLib does from the same tables that help is made of.
#include "cmd/cli/command.h"

#include "api/library.h"
#include "ir/support/error.h"

#include <string.h>

typedef struct {
    const Flag *flag;
    char *value; // NULL for a switch
} Setting;

typedef struct {
    GPtrArray *flags; // const Flag *: those that are allowed
    GArray *settings; // Setting, in the order given
} Parse;

static GPtrArray *commands;
static GArray *command_line; // Setting

static int compare_commands(const void *a, const void *b) {
    return strcmp((*(const Command *const *)a)->name, (*(const Command *const *)b)->name);
}

void command_register(const Command *command) {
    if (!commands)
        commands = g_ptr_array_new();
    g_ptr_array_add(commands, (void *)command);
    g_ptr_array_sort(commands, compare_commands);
}

guint command_count(void) {
    return commands->len;
}

const Command *command_at(guint index) {
    return g_ptr_array_index(commands, index);
}

GArray *command_groups(const Command *command) {
    GArray *groups = g_array_new(FALSE, FALSE, sizeof(FlagGroup));
    if (command->flags)
        g_array_append_vals(groups, &(FlagGroup){"Flags", command->flags}, 1);
    for (int i = 0; i < MAX_FLAG_GROUPS && command->groups[i]; i++)
        g_array_append_vals(groups, command->groups[i], 1);
    return groups;
}

const char *flag_spelling(const Flag *flag) {
    g_autofree char *spelling = g_strconcat(g_ascii_isupper(flag->name[0]) ? "-" : "--", flag->name, NULL);
    return g_intern_string(spelling);
}

char **flag_choices(const Flag *flag) {
    bool listed = flag->value && strchr(flag->value, '|') && !strpbrk(flag->value, G_CSET_A_2_Z);
    return listed ? g_strsplit(flag->value, "|", -1) : NULL;
}

static void setting_clear(void *setting) {
    g_free(((Setting *)setting)->value);
}

static GArray *settings_new(void) {
    GArray *settings = g_array_new(FALSE, FALSE, sizeof(Setting));
    g_array_set_clear_func(settings, setting_clear);
    return settings;
}

static gboolean record_setting(const char *spelling, const char *value, void *data, G_GNUC_UNUSED GError **error) {
    Parse *parse = data;
    for (guint i = 0; i < parse->flags->len; i++) {
        const Flag *flag = g_ptr_array_index(parse->flags, i);
        if (spelling[1] == '-' ? g_str_equal(spelling + 2, flag->name) : spelling[1] == flag->letter)
            g_array_append_vals(parse->settings, &(Setting){flag, g_strdup(value)}, 1);
    }
    return TRUE;
}

static GOptionContext *make_context(Parse *parse) {
    GOptionGroup *group = g_option_group_new(NULL, NULL, NULL, parse, NULL);
    for (guint i = 0; i < parse->flags->len; i++) {
        const Flag *flag = g_ptr_array_index(parse->flags, i);
        // As a file name, a value keeps its bytes whatever the locale.
        int kind = flag->value ? G_OPTION_FLAG_FILENAME : G_OPTION_FLAG_NO_ARG;
        GOptionEntry entries[] = {{flag->name, flag->letter, kind, G_OPTION_ARG_CALLBACK, record_setting}, {NULL}};
        g_option_group_add_entries(group, entries);
    }
    GOptionContext *context = g_option_context_new(NULL);
    g_option_context_set_main_group(context, group);
    g_option_context_set_help_enabled(context, FALSE);
    g_option_context_set_ignore_unknown_options(context, TRUE);
    return context;
}

static bool unknown_flag(const Parse *parse, const char *word, GError **error) {
    g_autofree const char **spellings = g_new0(const char *, parse->flags->len + 1);
    for (guint i = 0; i < parse->flags->len; i++)
        spellings[i] = flag_spelling(g_ptr_array_index(parse->flags, i));
    g_autofree char *name = g_strndup(word, strcspn(word, "="));
    return usage_error(error, "unknown flag %s%s", name, strlen(name) > 2 ? did_you_mean(name, spellings) : "");
}

// Returns the words that are not flags.
static char **parse_words(const GArray *groups, char **words, GArray *settings, GError **error) {
    g_autoptr(GPtrArray) flags = g_ptr_array_new();
    for (guint i = 0; i < groups->len; i++)
        for (const Flag *flag = g_array_index(groups, FlagGroup, i).flags; flag->name; flag++)
            g_ptr_array_add(flags, (void *)flag);
    Parse parse = {flags, settings};

    g_auto(GStrv) argv = NULL;
    strv_append(&argv, "tessera");
    for (; *words && !g_str_equal(*words, "--"); words++)
        strv_append(&argv, g_str_equal(*words, "-O0") ? "--O0" : *words); // GLib would read two letters
    g_autoptr(GOptionContext) context = make_context(&parse);
    g_autoptr(GError) cause = NULL;
    if (!g_option_context_parse_strv(context, &argv, &cause)) {
        usage_error(error, "%c%s", g_ascii_tolower(cause->message[0]), cause->message + 1);
        return NULL;
    }
    for (char **word = argv + 1; *word; word++)
        if ((*word)[0] == '-' && !unknown_flag(&parse, *word, error))
            return NULL;
    while (*words && *++words)
        strv_append(&argv, *words);
    return g_strdupv(argv + 1);
}

static bool check_choice(const Flag *flag, const char *value, GError **error) {
    g_auto(GStrv) choices = flag_choices(flag);
    return !choices || g_strv_contains((const char *const *)choices, value) ||
           usage_error(error, "expected %s, and got '%s'%s", flag->value, value,
                       did_you_mean(value, (const char *const *)choices));
}

static bool store_setting(const Setting *setting, GError **error) {
    const Flag *flag = setting->flag;
    switch (flag->kind) {
    case FLAG_SWITCH: *(bool *)flag->target = true; break;
    case FLAG_TEXT: *(char **)flag->target = setting->value; break;
    case FLAG_LIST: strv_append(flag->target, setting->value); break;
    case FLAG_INTEGER: return parse_integer(setting->value, flag->low, flag->high, flag->target, error);
    case FLAG_NUMBER: return parse_number(setting->value, flag->target, error);
    case FLAG_OPTION:
    case FLAG_TRAINING: break;
    }
    return check_choice(flag, setting->value, error);
}

char **command_parse(const Command *command, char **argv, GError **error) {
    g_autoptr(GArray) groups = command_groups(command);
    command_line = settings_new();
    g_auto(GStrv) operands = parse_words(groups, argv + 1, command_line, error);
    for (guint i = 0; operands && i < command_line->len; i++) {
        const Setting *setting = &g_array_index(command_line, Setting, i);
        if (!store_setting(setting, error)) {
            g_prefix_error(error, "%s: ", flag_spelling(setting->flag));
            return NULL;
        }
    }
    int count = operands ? (int)g_strv_length(operands) : 0;
    if (operands && count < command->min_operands)
        usage_error(error, "an operand is missing: tessera %s %s", command->name, command->usage);
    else if (command->max_operands >= 0 && count > command->max_operands)
        usage_error(error, "unexpected operand '%s'", operands[command->max_operands]);
    else
        return g_steal_pointer(&operands);
    return NULL;
}

bool flag_given(const char *name) {
    for (guint i = 0; i < command_line->len; i++)
        if (g_str_equal(g_array_index(command_line, Setting, i).flag->name, name))
            return true;
    return false;
}

bool each_flag_given(FlagKind kind, bool (*set)(void *data, const char *name, const char *value, GError **error),
                     void *data, GError **error) {
    for (guint i = 0; i < command_line->len; i++) {
        const Setting *setting = &g_array_index(command_line, Setting, i);
        if (setting->flag->kind == kind && !set(data, setting->flag->name, setting->value, error))
            return false;
    }
    return true;
}

static bool apply_settings(const GArray *settings, TesseraOptions *options, GError **error) {
    for (guint i = 0; i < settings->len; i++) {
        const Setting *setting = &g_array_index(settings, Setting, i);
        if (setting->flag->kind == FLAG_OPTION && !tessera_options_set(options, setting->flag->name, setting->value))
            return library_get_error(error);
    }
    return true;
}

TesseraOptions *command_options(GError **error) {
    g_autoptr(TesseraOptions) options = tessera_options_new();
    return apply_settings(command_line, options, error) ? g_steal_pointer(&options) : NULL;
}

bool options_from_words(TesseraOptions *options, const FlagGroup *group, char **words, GError **error) {
    g_autoptr(GArray) groups = command_groups(&(Command){.groups = {group}});
    g_autoptr(GArray) settings = settings_new();
    g_auto(GStrv) operands = parse_words(groups, words, settings, error);
    if (operands && operands[0])
        return usage_error(error, "unexpected operand '%s'", operands[0]);
    return operands && apply_settings(settings, options, error);
}
