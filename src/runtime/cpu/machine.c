#include "runtime/cpu/machine.h"

#include "base/number.h"
#include "runtime/executor.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>

// Linux is asked, since it must save the registers. Every processor that has them multiplies BF16.
static bool has_matrix_unit(void) {
    enum { GET_SUPPORTED = 0x1021, TILE_DATA = 18 };
    uint64_t features = 0;
    return syscall(SYS_arch_prctl, GET_SUPPORTED, &features) == 0 && features >> TILE_DATA & 1;
}

// Clang 14 has no name for it.
static bool has_avx_vnni(void) {
    unsigned features = 0, unused;
    return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features >> 4 & 1;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

const bz_cpu_kernels *bz_cpu_supported_kernels(int index) {
    const bz_cpu_kernels *supported[7];
    int count = 0;
#ifdef __x86_64__
    const bool v3 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
    const bool v4 = v3 && __builtin_cpu_supports("avx512vl") &&
                    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    if (v4 && has_matrix_unit()) supported[count++] = &bz_cpu_amx;
    if (v4 && __builtin_cpu_supports("avx512bf16")) supported[count++] = &bz_cpu_avx512_bf16;
    if (v4 && __builtin_cpu_supports("avx512vnni")) supported[count++] = &bz_cpu_avx512_vnni;
    if (v4) supported[count++] = &bz_cpu_avx512;
    if (v3 && has_avx_vnni()) supported[count++] = &bz_cpu_avx_vnni;
    if (v3) supported[count++] = &bz_cpu_avx2;
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) supported[count++] = &bz_cpu_neon_dot;
    supported[count++] = &bz_cpu_neon;
#endif
    supported[count++] = &bz_cpu_portable;
    return index < count ? supported[index] : NULL;
}

// Blocks that fill a larger cache make too few tasks to share evenly.
int64_t bz_cpu_cache_floats(void) {
    const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); // 0 where the C library cannot tell
    const int64_t least = 256 << 10, most = 1 << 20;
    const int64_t used = bytes > 0 ? bz_min(bz_max(bytes, least), most) : most;
    return used / (int64_t)sizeof(float);
}

void bz_cpu_describe(bz_device *out) {
    *out = (bz_device){.ordinal = -1, .id = "cpu", .target = bz_cpu_target};
    char model[96] = "CPU", line[256];
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, "model name : %95[^\n]", model) == 1) break;
    if (file) fclose(file);
    snprintf(out->name, sizeof out->name, "%s (%s)", model, bz_cpu_supported_kernels(0)->name);
}
