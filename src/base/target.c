#include "base/target.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GPU(number, count, shared_kib, own_kib)                                                    \
    .name = "sm_" #number, .kind = BZ_CUDA, .has_tensor_cores = true, .has_costly_steps = true,    \
    .normalizes_in_products = true, .k_multiple = 8, .least_grouped_norm = 1 << 19,                \
    .sm = (number), .multiprocessors = (count), .shared_bytes = (shared_kib) << 10,                \
    .own_shared_bytes = (own_kib) << 10

const bz_target bz_cpu_target = {
    .name = "cpu", .kind = BZ_CPU, .k_multiple = 1, .least_grouped_norm = 1};
const bz_target bz_common_gpu_target = {GPU(80, 108, 99, 163)};

// Oldest first. A GPU with no row is like the last before it whose code it runs. Code that may meet
// any later GPU must be able to do with the least shared memory that one has.
static const bz_target gpus[] = {
    {GPU(75, 40, 64, 64), .lacks_bf16_products = true, .lacks_async_copies = true},
    {GPU(80, 108, 99, 163), .has_fast_tf32 = true},
    {GPU(86, 82, 99, 99)},
    {GPU(87, 16, 99, 163), .has_fast_tf32 = true},
    {GPU(89, 128, 99, 99)},
    {GPU(90, 132, 227, 227), .has_fast_tf32 = true, .overlaps_kernels = true, .has_clusters = true,
     .has_warpgroups = true, .is_exclusive = true},
    {GPU(100, 132, 99, 227), .has_fast_tf32 = true, .overlaps_kernels = true, .has_clusters = true},
    {GPU(120, 132, 99, 99), .overlaps_kernels = true, .has_clusters = true},
};

bz_target bz_cuda_target(int sm) {
    bz_target target = {0};
    for (int i = 0; i < BZ_COUNT(gpus); i++)
        if (gpus[i].sm == sm || (gpus[i].sm < sm && !gpus[i].is_exclusive)) target = gpus[i];
    target.sm = sm;
    target.has_fp8 = sm >= 89;
    snprintf(target.name, sizeof target.name, "sm_%d", sm);
    return target;
}

bz_target bz_target_named(const char *name) {
    if (strcmp(name, bz_cpu_target.name) == 0) return bz_cpu_target;
    if (strncmp(name, "sm_", 3) == 0) {
        const size_t digits = strspn(name + 3, "0123456789");
        if (digits >= 1 && digits <= 3 && !name[3 + digits])
            return bz_cuda_target((int)strtol(name + 3, NULL, 10));
    }
    bz_target unknown = {0};
    snprintf(unknown.name, sizeof unknown.name, "%s", name);
    return unknown;
}

bool bz_same_target(const bz_target *a, const bz_target *b) {
    return strcmp(a->name, b->name) == 0;
}

bool bz_code_runs_on(const bz_target *target, const bz_target *device) {
    if (target->kind == BZ_UNKNOWN_TARGET || target->kind != device->kind) return false;
    return target->sm == device->sm || (target->sm < device->sm && !target->is_exclusive);
}

bz_target bz_target_on(const bz_target *target, const bz_target *device) {
    bz_target assumed = bz_target_named(target->name);
    assumed.multiprocessors = device->multiprocessors;
    if (bz_same_target(target, device)) assumed.cuda_version = device->cuda_version;
    return assumed;
}
