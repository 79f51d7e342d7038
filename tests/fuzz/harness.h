// What the fuzz targets share. They run on one thread, and see no file but those they write.
#pragma once

#include "base/file.h"

#include <brazen/graph.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Writes a file into the process's own folder. The path lasts until the next call.
const char *fuzz_write(const char *name, bz_bytes content);
// Takes from the front of `*rest` what comes before the next "\n--part--\n", or else all of it.
bz_bytes fuzz_next_part(bz_bytes *rest);
// Reads every byte, for the sanitizer to check.
void fuzz_touch(const void *data, size_t size);
// Prints a graph as text, which must read back, and then specialises and optimises it.
void fuzz_use_graph(const brazen_graph *graph);
// Counts an input that got through its parser. The count is printed at the end.
void fuzz_count_accepted(void);
