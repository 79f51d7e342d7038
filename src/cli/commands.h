// The commands and their options, as tables that parsing and help both read.
#pragma once

#include "cli/cli.h"

enum {
    BZ_BUILD = 1 << 0,
    BZ_RUN = 1 << 1,
    BZ_BENCH = 1 << 2,
    BZ_COMPARE = 1 << 3,
    BZ_INSPECT = 1 << 4,
    BZ_EXPORT = 1 << 5,
    BZ_CACHE = 1 << 6,
};

typedef struct {
    const char *name, *arguments, *summary;
    int bit;        // which options it takes; 0 gives it all its arguments as `paths`, unread
    int most_paths; // after the model
    brazen_status (*run)(bz_cli *cli, brazen_error *err);
} bz_command;

// `words` are those after the command's name, and end with NULL.
brazen_status bz_parse_arguments(const bz_command *command, char **words, bz_cli *cli,
                                 brazen_error *err);
void bz_print_options(const bz_command *command);
// How many letters must change to turn one word into the other, for suggesting a spelling.
int bz_edit_distance(const char *a, const char *b);
