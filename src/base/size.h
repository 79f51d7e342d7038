// Sizes in bytes, as people write and read them.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Reads "512M", "1.5GiB" or "4g"; units are powers of 1024. A bare number counts in `unit` bytes.
bool bz_parse_size(const char *text, size_t unit, size_t *out);

typedef struct {
    char text[24];
} bz_size_string;
bz_size_string bz_size_text(double bytes); // "97.5 MiB"
