#include "runtime/fit.h"

#include "runtime/cuda/program.h"
#include "runtime/executor.h"

#include <stdio.h>

// A cubin loads on every driver of its compiler's major version. PTX, which other architectures
// get, needs the very version.
static int oldest_cuda_for(const bz_target *code, const bz_target *device) {
    return bz_cubin_may_run_on(code, device) ? code->cuda_version / 1000 * 1000
                                             : code->cuda_version;
}

bool bz_needs_newer_driver(const bz_plan *plan, const bz_device *device) {
    return bz_executor_for(device)->accepts(plan, device) &&
           oldest_cuda_for(&plan->target, &device->target) > device->target.cuda_version;
}

bool bz_plan_runs_on(const bz_plan *plan, const bz_device *device) {
    return bz_executor_for(device)->accepts(plan, device) && !bz_needs_newer_driver(plan, device);
}

// The first release of the Linux driver for a version of CUDA, or 0 where that is not known.
static int driver_release_for(int cuda_version) {
    static const int releases[][2] = {{12000, 525}, {12010, 530}, {12020, 535}, {12030, 545},
                                      {12040, 550}, {12050, 555}, {12060, 560}, {12080, 570},
                                      {12090, 575}, {13000, 580}, {13010, 590}};
    for (int i = 0; i < BZ_COUNT(releases); i++)
        if (releases[i][0] == cuda_version) return releases[i][1];
    return 0;
}

bz_fit_text bz_describe_needed_driver(const bz_plan *plan, const bz_device *device) {
    enum { USUAL_CUDA_OF_0_1 = 13000 }; // its plans do not say
    const int present = device->target.cuda_version;
    const int compiler = plan->target.cuda_version ? plan->target.cuda_version : USUAL_CUDA_OF_0_1;
    const int for_cubin = oldest_cuda_for(&plan->target, &device->target);
    const int needed = for_cubin > present ? for_cubin : compiler;
    bz_fit_text fit = {"has code that the NVIDIA driver does not take"};
    if (needed <= present) return fit;
    char release[32] = "";
    if (driver_release_for(needed))
        snprintf(release, sizeof release, " (version %d or later)", driver_release_for(needed));
    snprintf(fit.text, sizeof fit.text,
             "needs an NVIDIA driver for CUDA %d.%d%s, and the installed one is for CUDA %d.%d",
             needed / 1000, needed % 1000 / 10, release, present / 1000, present % 1000 / 10);
    return fit;
}

bz_fit_text bz_plan_drawback(const bz_plan *plan, const bz_device *device) {
    bz_fit_text fit = {""};
    const bz_target *assumed = &plan->target;
    if (!bz_is_gpu(assumed)) return fit;
    // Kernels with warpgroups start a block for each multiprocessor, and the surplus would be a
    // whole second wave.
    if (assumed->has_warpgroups && assumed->multiprocessors > device->target.multiprocessors)
        snprintf(fit.text, sizeof fit.text,
                 "is for %d multiprocessors, and is slower on the %d of this GPU",
                 assumed->multiprocessors, device->target.multiprocessors);
    else if (plan->version < BZ_CUDA_PLAN_VERSION && bz_guards_against_overflow(plan))
        snprintf(fit.text, sizeof fit.text, "is from Brazen 0.1, and does not notice an overflow");
    return fit;
}
