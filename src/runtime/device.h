// The devices that plans run on.
#pragma once

#include "base/error.h"
#include "base/target.h"

typedef struct {
    int ordinal; // of the GPU, or -1 for the CPU
    char id[16]; // "cpu" or "cuda:N"
    bz_target target;
    char name[128]; // as its vendor calls it
    int threads;    // of the host, for work on this device; 0 means all
} bz_device;

// `request` is as in brazen_context_options.
brazen_status bz_find_device(const char *request, bz_device *out, brazen_error *err);
bool bz_is_automatic(const char *request);
// Where `request` is automatic and gave the CPU, says why the GPU would not do: once in a process,
// and only on a machine that has NVIDIA's driver.
void bz_note_unused_gpu(const char *request, const bz_device *found,
                        const brazen_reporter *reporter);

// Each fills in a device of its kind. The second fails with the reason when there is no such GPU.
void bz_cpu_describe(bz_device *out);
brazen_status bz_cuda_describe(int ordinal, bz_device *out, brazen_error *err);
bool bz_cuda_driver_was_found(void); // by such a call, even if it failed
