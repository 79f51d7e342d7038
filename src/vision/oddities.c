// What kernels met that would otherwise pass for a result, as errors.
#include "runtime/cuda/driver.h"
#include "vision/predictor.h"

#include <string.h>

#define FIND_LAYER "; `brazen compare --layers` finds the layer"

// A forked child lacks the page-locked memory that holds them.
static bool has_oddities(brazen_predictor *predictor) {
    static const bz_oddities none;
    return predictor->has_worker &&
           (!predictor->worker.gpu || bz_cuda_check_process(NULL) == BRAZEN_OK) &&
           memcmp(bz_worker_oddities(&predictor->worker), &none, sizeof none) != 0;
}

brazen_status bz_report_oddities(brazen_predictor *predictor, brazen_error *err) {
    if (!has_oddities(predictor)) return BRAZEN_OK;
    bz_oddities *noted = bz_worker_oddities(&predictor->worker);
    const bz_oddities met = *noted;
    *noted = (bz_oddities){0};
    if (met.is_not_finite)
        return bz_fail(err, BRAZEN_RUN_FAULT, "the model's output is not finite" FIND_LAYER);
    if (met.is_not_probability)
        return bz_fail(
            err, BRAZEN_BAD_MODEL,
            "'%s' has scores above 1, so it is not laid out as the recipe's result says; "
            "a pose model needs result.keypoints, such as [17, 3]",
            predictor->recipe.result.outputs[0]);
    if (met.has_bad_scale)
        return bz_fail(err, BRAZEN_BAD_MODEL, "the model's scale is not finite" FIND_LAYER);
    if (met.has_bad_points)
        return bz_fail(err, BRAZEN_BAD_MODEL, "the model's points are not finite" FIND_LAYER);
    return bz_fail(err, BRAZEN_BAD_MODEL, "no camera fits the model's points; try `fov_x`");
}

brazen_status brazen_predictor_status(brazen_predictor *predictor, brazen_error *err) {
    BZ_TRY(bz_finish_queued_work(&predictor->worker, err));
    const brazen_status fault = brazen_context_status(predictor->context, err);
    const brazen_status status = bz_report_oddities(predictor, fault == BRAZEN_OK ? err : NULL);
    if (fault != BRAZEN_OK || status == BRAZEN_OK) return fault;
    return bz_prefix(err, BRAZEN_RUN_FAULT, "in an earlier prediction, which was only queued");
}

brazen_status bz_report_earlier_oddities(brazen_predictor *predictor, brazen_error *err) {
    // Earlier work finishes first, or what it meets could be laid to a call that waits.
    if (!predictor->call.keep_on_device) BZ_TRY(bz_finish_queued_work(&predictor->worker, err));
    return has_oddities(predictor) ? brazen_predictor_status(predictor, err) : BRAZEN_OK;
}
