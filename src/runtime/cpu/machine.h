// What the processor offers this process.
#pragma once

#include "runtime/cpu/kernels.h"

// The kernels that this processor can run, fastest first; NULL past the last.
const bz_cpu_kernels *bz_cpu_supported_kernels(int index);

int64_t bz_cpu_cache_floats(void); // how many fit in one core's level 2 cache

// The processors that this process may use, by its affinity, OMP_NUM_THREADS and cgroup quotas.
int bz_cpu_default_threads(void);
// The tightest quota, in processors rounded up, on the cgroups that `membership` lists (as
// /proc/self/cgroup does) or their ancestors under `root`. INT_MAX when there is none.
int bz_cpu_quota(const char *membership, const char *root);
