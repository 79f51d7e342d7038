// Sharing work between threads.
//
// Each thread that asks for help gets helpers of its own, which inherit its affinity and end with
// it. Helpers that cannot be started, or are late, are done without: only the time depends on them.
// Inside shared work, these functions use the calling thread alone.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// In both functions, `threads` counts the caller, and 0 stands for bz_default_threads().
static inline int bz_threads_if(bool worthwhile) { return worthwhile ? 0 : 1; }

// Calls `task` once for each index below `count`, in no fixed order.
void bz_parallel_for(int threads, int64_t count, void (*task)(void *job, int64_t index), void *job);

// Calls `work` as member 0, and on each helper that is in time as one of the other members.
void bz_work_as_team(int threads, void (*work)(void *job, int member), void *job);

// One turn of a loop that waits for a team mate. `*spins` starts at 0.
void bz_wait_a_little(int *spins);
