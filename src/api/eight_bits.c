#include "api/eight_bits.h"

#include <math.h>
#include <string.h>

brazen_status bz_inherit_calibration(const brazen_graph *source, const bz_settings *settings,
                                     bz_calibration *out, brazen_error *err) {
    const json_t *stored = json_object_get(source->annotations, "calibration");
    BZ_TRY(bz_parse_calibration(settings->levels ? stored : NULL, out, err));
    const bool is_good_enough =
        settings->no_check ||
        (out->metric && (!settings->tolerance || out->loss <= settings->tolerance));
    if (out->levels == settings->levels && is_good_enough) return BRAZEN_OK;
    bz_arena_free(&out->arena);
    *out = (bz_calibration){0};
    return BRAZEN_OK;
}

bool bz_is_quantized(const brazen_graph *source) {
    for (int i = 0; i < source->nodes.count; i++) {
        const char *op = source->nodes.items[i]->op;
        if (strcasestr(op, "quantize") || strstr(op, "QLinear") || strstr(op, "Integer"))
            return true;
    }
    return false;
}

brazen_status bz_ask_for_samples(brazen_dtype levels, brazen_error *err) {
    return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                   "%s is calibrated and checked on real inputs: give `samples`, a hundred or more "
                   "photos, frames of video or tensors like those that the model will meet",
                   bz_levels_name(levels));
}

brazen_status bz_store_calibration(bz_engine_writer *writer, const bz_calibration *calibration,
                                   bool with_scales, brazen_error *err) {
    if (!calibration->levels) return BRAZEN_OK;
    json_t *summary = bz_calibration_summary(calibration);
    if (json_object_set_new(writer->manifest, "calibration", summary) != 0)
        return bz_out_of_memory(err);
    if (!with_scales) return BRAZEN_OK;
    json_t *scales = bz_calibration_scales(calibration);
    const char *name;
    const brazen_status status =
        scales ? bz_write_json_blob(writer, scales, &name, err) : bz_out_of_memory(err);
    json_decref(scales);
    BZ_TRY(status);
    return json_object_set_new(summary, "scales", json_string(name)) == 0 ? BRAZEN_OK
                                                                          : bz_out_of_memory(err);
}

bool bz_target_multiplies(const bz_target *target, brazen_dtype levels) {
    return levels != BRAZEN_F8 || target->has_fp8;
}

// ---- Timing ----

// Other programs can only slow a run down, so the fastest counts.
static brazen_status time_turn(const bz_probe *probe, double *best, brazen_error *err) {
    enum { MOST_RUNS = 200, TURN_MILLISECONDS = 100 };
    double times[MOST_RUNS];
    const int count = (int)fmax(1, fmin(MOST_RUNS, TURN_MILLISECONDS / *best));
    const brazen_context *context = probe->context;
    BZ_TRY(context->executor->time(context->chosen->state, &probe->run, false, count, times, err));
    for (int i = 0; i < count; i++) *best = fmin(*best, times[i]);
    return BRAZEN_OK;
}

// A GPU's clocks depend on the numbers that it multiplies, so the inputs are a real sample.
static brazen_status load_sample(bz_probe *probes[2], const bz_sample_sources *samples,
                                 brazen_error *err) {
    bz_arena arena = {0};
    bz_sample_sources first = *samples;
    first.given_count = (int)bz_min(first.given_count, 1);
    bz_samples made;
    const brazen_status status = bz_make_samples(probes[0]->plan, &first, &arena, &made, err);
    for (int i = 0; i < 2 && status == BRAZEN_OK; i++)
        bz_start_probe(probes[i], made.items[0].inputs);
    bz_arena_free(&arena);
    return status;
}

brazen_status bz_time_plans(bz_probe *probes[2], const bz_sample_sources *samples,
                            const brazen_reporter *reporter, double milliseconds[2],
                            brazen_error *err) {
    enum { TURNS = 6, FEWEST_TURNS = 2, SLOW_MILLISECONDS = 1000 };
    BZ_TRY(load_sample(probes, samples, err));
    milliseconds[0] = milliseconds[1] = INFINITY;
    for (int turn = 0; turn < TURNS; turn++) {
        if (turn >= FEWEST_TURNS && milliseconds[0] + milliseconds[1] > SLOW_MILLISECONDS) break;
        BZ_TRY(bz_progress(reporter, "timing 8 bits against floats", turn, TURNS, err));
        for (int i = 0; i < 2; i++) BZ_TRY(time_turn(probes[i], &milliseconds[i], err));
    }
    return BRAZEN_OK;
}
