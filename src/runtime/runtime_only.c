// Stands in for the compiler in libbrazen-runtime.
#include "runtime/program.h"

const bool bz_has_compiler = false;

brazen_status bz_make_missing_plan(brazen_engine *engine, const bz_device *device,
                                   const bz_plan_request *request, const brazen_reporter *reporter,
                                   bz_plan_file *out, brazen_error *err) {
    (void)reporter;
    *out = (bz_plan_file){0};
    return bz_fail_without_plan(engine, device, request, err);
}
