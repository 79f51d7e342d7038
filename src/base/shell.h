// Commands that a message shows for pasting into a shell.
#pragma once

#include <stdio.h>

void bz_print_shell_word(FILE *stream, const char *word); // quoted where it needs to be
