#include "runtime/device.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// -1 unless it is "cuda" or "cuda:N".
static int gpu_ordinal(const char *request) {
    if (strcmp(request, "cuda") == 0) return 0;
    if (strncmp(request, "cuda:", 5) != 0 || !isdigit((unsigned char)request[5])) return -1;
    char *end;
    const long ordinal = strtol(request + 5, &end, 10);
    return *end || ordinal > 9999 ? -1 : (int)ordinal;
}

bool bz_is_automatic(const char *request) { return !request || strcmp(request, "auto") == 0; }

brazen_status bz_find_device(const char *request, bz_device *out, brazen_error *err) {
    const bool automatic = bz_is_automatic(request);
    if (automatic && bz_cuda_describe(0, out, NULL) == BRAZEN_OK) return BRAZEN_OK;
    if (automatic || strcmp(request, "cpu") == 0) {
        bz_cpu_describe(out);
        return BRAZEN_OK;
    }
    const int ordinal = gpu_ordinal(request);
    if (ordinal < 0)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "unknown device '%s': expected auto, cpu, cuda or cuda:N", request);
    return bz_cuda_describe(ordinal, out, err);
}

void bz_note_unused_gpu(const char *request, const bz_device *found,
                        const brazen_reporter *reporter) {
    static atomic_bool was_noted;
    if (!bz_is_automatic(request) || bz_is_gpu(&found->target) || !bz_cuda_driver_was_found() ||
        !reporter->note || atomic_exchange(&was_noted, true))
        return;
    bz_device gpu;
    brazen_error cause;
    if (bz_cuda_describe(0, &gpu, &cause) != BRAZEN_OK)
        bz_note(reporter, "the GPU is not used: %s", cause.message);
}

brazen_status brazen_device_find(const char *request, brazen_device *out, brazen_error *err) {
    bz_device device;
    BZ_TRY(bz_find_device(request, &device, err));
    snprintf(out->id, sizeof out->id, "%s", device.id);
    snprintf(out->target, sizeof out->target, "%s", device.target.name);
    snprintf(out->name, sizeof out->name, "%s", device.name);
    return BRAZEN_OK;
}
