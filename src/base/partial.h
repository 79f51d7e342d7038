// Files and folders that are still being written. Their names end in ".brazen-PID-N.part", and
// their writer holds a lock on them, so that those of a killed writer can be told and cleared.
#pragma once

#include <limits.h>
#include <stdbool.h>

enum { BZ_PARTIAL_PATH_SIZE = PATH_MAX + 32 };

// A new name beside `path`. Also clears that folder of what dead writers left.
void bz_name_partial(const char *path, char out[BZ_PARTIAL_PATH_SIZE]);
// Marks the open file or folder as in use, until it is closed.
void bz_hold_partial(int descriptor);
// Removes a file, or a folder with the files in it.
void bz_remove_partial(const char *path);
