#include "base/processors.h"

#include "base/number.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Up to two numbers from a small file; 0 for one that is absent.
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
    char path[PATH_MAX], line[64], *rest = line;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, sizeof line, file)) line[0] = 0;
    if (file) fclose(file);
    for (int i = 0; i < 2; i++) numbers[i] = strtoll(rest, &rest, 10);
}

static int64_t quota_of_group(const char *folder) {
    int64_t limit[2], period[2];
    read_numbers(folder, "cpu.max", limit);
    if (limit[0] > 0 && limit[1] > 0) return bz_ceil_div(limit[0], limit[1]);
    read_numbers(folder, "cpu.cfs_quota_us", limit);
    read_numbers(folder, "cpu.cfs_period_us", period);
    return limit[0] > 0 && period[0] > 0 ? bz_ceil_div(limit[0], period[0]) : INT_MAX;
}

int bz_cpu_quota(const char *membership, const char *root) {
    FILE *file = fopen(membership, "re");
    if (!file) return INT_MAX;
    int64_t quota = INT_MAX;
    // Each line is "number:controllers:/path", with no controllers in version 2.
    for (char line[PATH_MAX], folder[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        if (!group || (*controllers && !strstr(controllers, "cpu"))) continue;
        for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
            *end = 0;
            snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, group);
            quota = bz_min(quota, quota_of_group(folder));
        }
    }
    fclose(file);
    return (int)quota;
}

int bz_default_threads(void) {
    static atomic_int quota; // read once, as it takes several files
    if (!quota) quota = bz_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    cpu_set_t mask[8]; // Linux wants room for every processor, and allows 8,192
    const int allowed =
        sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask) : 1;
    const char *variable = getenv("OMP_NUM_THREADS");
    const long asked = variable ? strtol(variable, NULL, 10) : 0;
    return (int)bz_min(bz_min(allowed, quota), asked > 0 ? asked : INT_MAX);
}
