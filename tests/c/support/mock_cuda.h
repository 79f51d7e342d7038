// An H100's driver that runs no kernel, for a program linked with dlopen and dlsym wrapped. Its
// memory and handles are on the heap, so the sanitizers see a leak or a copy out of bounds.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    atomic_long held;       // allocations, handles and entered contexts
    atomic_long calls_left; // before the one that fails; negative when none is to
    atomic_bool has_failed;
    atomic_long memory_bytes; // on the device
    atomic_bool is_busy;      // a graph was launched, and nothing has been waited for since
    atomic_long freed_while_busy, stream_waits, downloads;
    atomic_long graph_launches, graphs_made, kernel_launches, host_waits;
    atomic_long most_shared_bytes; // of a launch
    bool is_capturing;             // every stream; the test sets it

    // The machine, which a process can change until it first looks for a GPU.
    int sm, multiprocessors, cuda_version;
    int init_error; // what cuInit returns
    // A test's own judgement of a cubin or of PTX, as the driver's error or 0. May be NULL.
    int (*judge_code)(bool is_cubin);
    // Set before the first kernel is compiled: NVRTC then gives empty code at once.
    bool compiles_nothing;
} mock_cuda_state;

extern mock_cuda_state mock_cuda;
