// How many processors this process may use.
#pragma once

// The least of the thread's affinity mask, OMP_NUM_THREADS and the cgroup's quota.
int bz_default_threads(void);
// The tightest quota, in processors rounded up, on the cgroups that `membership` lists (as
// /proc/self/cgroup does) or their ancestors under `root`. INT_MAX when there is none.
int bz_cpu_quota(const char *membership, const char *root);
