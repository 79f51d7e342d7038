// Compiles CUDA source with NVRTC, which is opened at run time, through a cache on disk.
#pragma once

#include "base/file.h"
#include "base/hash.h"
#include "base/target.h"

typedef struct {
    const char *name; // for errors
    const char *source;
    bz_bytes code;   // the result, for bz_cuda_load_module. The caller frees it, on failure too
    double estimate; // of its time to run, in microseconds; may be 0
    char *log;       // with `keeps_logs`: warnings, registers and spills. It is freed with the code
} bz_cuda_unit;

typedef struct {
    const bz_target *target;
    int threads;                     // 0 is all
    bool uncached;                   // neither reads nor writes the cache
    const brazen_reporter *reporter; // may be NULL
    bool keeps_logs;                 // and so compiles every source anew
    // A source that takes long, or NULL. It goes into the cache beside the units, if any is
    // missing.
    const char *wanted_later;
} bz_nvrtc_options;

// Compiles in parallel, and equal sources once. Needs no GPU.
brazen_status bz_cuda_compile(bz_cuda_unit *units, int count, const bz_nvrtc_options *options,
                              brazen_error *err);
void bz_cuda_free_code(bz_cuda_unit *units, int count);

// Stands for the compiler's version and options. Fails if it is missing or does not know the
// target.
brazen_status bz_nvrtc_identity(const bz_target *target, bz_hash *out, brazen_error *err);
// Of the compiler that the target gets, as bz_target has it; 0 when there is none.
int bz_nvrtc_version(const bz_target *target);
