// The command framework. A subcommand is one file that ends with its COMMAND(...), which registers it. Flags are rows
// in tables, from which the parser, --help, the manual page and the shells' completions all come.
#pragma once

#include "api/options.h"

#include <stdio.h>

typedef enum {
    FLAG_SWITCH,   // bool
    FLAG_TEXT,     // char *: the last one given
    FLAG_LIST,     // char **: every one given, or NULL
    FLAG_INTEGER,  // int64_t, from `low` to `high`
    FLAG_NUMBER,   // double, finite
    FLAG_OPTION,   // no target: it goes to the library's option of the same name
    FLAG_TRAINING, // the same, for an option of training
} FlagKind;

typedef struct {
    const char *name; // NULL ends a table; one that begins with a capital is written with one dash
    char letter;      // or 0
    FlagKind kind;
    void *target; // a static variable, which holds the default
    // What help calls the value. FILE or DIR in it makes shells complete a path; "a|b|c" lists the only choices.
    const char *value;
    const char *help;
    int64_t low, high;
} Flag;

typedef struct {
    const char *title;
    const Flag *flags;
    char *(*footnote)(void); // more help, or NULL
} FlagGroup;

enum { MAX_FLAG_GROUPS = 6 };

typedef struct {
    const char *name;
    const char *usage; // what follows the name
    const char *summary;
    const char *description;
    const Flag *flags;                        // its own, or NULL
    const FlagGroup *groups[MAX_FLAG_GROUPS]; // those that it shares with other commands
    int min_operands, max_operands;           // negative for any number
    // `operands` ends with NULL. An ERROR_USAGE gives exit status 2, and any other error 1.
    bool (*run)(char **operands, GError **error);
} Command;

#define COMMAND(...)                                                  \
    __attribute__((constructor)) static void register_command(void) { \
        static const Command command = {__VA_ARGS__};                 \
        command_register(&command);                                   \
    }
void command_register(const Command *command);
// The commands, in the order of their names.
guint command_count(void);
const Command *command_at(guint index);
// The command's own flags as a group, and then the shared groups: FlagGroup.
GArray *command_groups(const Command *command);

// Stores each flag's value in its target. Returns the operands, or NULL. `argv` begins with the command's name.
char **command_parse(const Command *command, char **argv, GError **error);
bool flag_given(const char *name);
// New options, as the command line has set them.
TesseraOptions *command_options(GError **error);
// Gives `set` the name and the value of each flag of a kind, in the order given.
bool each_flag_given(FlagKind kind, bool (*set)(void *data, const char *name, const char *value, GError **error),
                     void *data, GError **error);
// Sets options from `words`, which may hold only flags of `group`, all of them FLAG_OPTION.
bool options_from_words(TesseraOptions *options, const FlagGroup *group, char **words, GError **error);

// "--device", "-O0". Interned.
const char *flag_spelling(const Flag *flag);
// The only values that the flag takes, or NULL.
char **flag_choices(const Flag *flag);

// ---- --help, made from the tables of commands and flags.

extern const char program_summary[];

void print_overview(FILE *stream);
void print_command_help(const Command *command);
// "-o, --out FILE"
char *flag_synopsis(const Flag *flag);

// For quoting help in other languages. `pairs` holds each text to replace and then its replacement, and ends with NULL.
// Interned.
const char *replaced(const char *text, const char *const *pairs);
#define REPLACED(text, ...) replaced((text), (const char *const[]){__VA_ARGS__, NULL})

// ---- Scripts that complete commands, flags and their values in a shell, from the same tables as --help.

void print_bash_completions(void);
void print_zsh_completions(void);
void print_fish_completions(void);
