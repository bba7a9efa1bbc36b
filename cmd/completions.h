// Scripts that complete commands, flags and their values in a shell, from the same tables as --help.
#pragma once

void print_bash_completions(void);
void print_zsh_completions(void);
void print_fish_completions(void);
