#include "api/eight_bits.h"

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
