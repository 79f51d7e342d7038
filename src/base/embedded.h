// The CUDA sources (every .cu and .cuh file under src/), which the build embeds in libbrazen.
#pragma once

typedef struct {
    const char *name; // without its folder
    const char *text;
} bz_embedded_file;

extern const bz_embedded_file bz_embedded_files[]; // ends with a NULL name
