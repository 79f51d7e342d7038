// A CPU plan made ready to run, and the memory that it runs in.
#pragma once

#include "runtime/cpu/step.h"
#include "runtime/executor.h"

typedef struct {
    const bz_plan *plan;
    bz_arena arena;
    bz_cpu_step *steps;
    void **constants;                     // by buffer: where runs read a blob
    int64_t shared_floats, thread_floats; // the most that any step needs
} bz_cpu_program;

static inline void *bz_cpu_pointer(uint64_t address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the store holds the addresses of every device
    return (void *)(uintptr_t)address;
}

// ---- program.c ----

// The executor loads for the fastest kernels that the processor supports. Choosing them lets every
// instruction set be tested on one machine.
brazen_status bz_cpu_load(const bz_plan *plan, const bz_cpu_kernels *kernels,
                          bz_weight_lease *weights, void **program, brazen_error *err);
void bz_cpu_unload(void *program);

// ---- workspace.c ----

// Aligned to BZ_BUFFER_ALIGNMENT, and freed with free(). NULL when memory runs out.
void *bz_cpu_allocate(int64_t count, size_t size);

typedef struct {
    void *data;
    int64_t bytes;
} bz_cpu_region;

// Zeroed but for `thread_count`, it is empty. No run leaves anything in it for the next.
typedef struct {
    int thread_count;
    bz_cpu_thread *threads;
    bz_cpu_region arena, shared, private;
} bz_cpu_workspace;

// Grows it where it is too small. False when memory runs out; it may then have shrunk.
bool bz_cpu_fit_workspace(bz_cpu_workspace *workspace, int64_t arena_bytes, int64_t shared_floats,
                          int64_t thread_floats);
void bz_cpu_empty_workspace(bz_cpu_workspace *workspace);
bz_cpu_call bz_cpu_call_in(const bz_cpu_workspace *workspace, const bz_cpu_step *step,
                           void *const *buffers, bz_cpu_team *team);
