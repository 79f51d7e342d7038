// The text files that `brazen run` reads: class names and recipes.
#pragma once

#include "cli/cli.h"

// The file as UTF-8 without a byte order mark, whether it is that, UTF-16 or Windows-1252.
brazen_status bz_read_text(const char *path, bz_arena *arena, char **out, brazen_error *err);

// A name on each line, or JSON: a list, an object keyed by index, or a config with `id2label`.
brazen_status bz_read_labels(const char *path, bz_arena *arena, bz_words *out, brazen_error *err);
