#include "vision/recipe.h"

#include <math.h>
#include <string.h>

static brazen_status unpack(const json_t *json, const char *part, brazen_error *err,
                            const char *format, ...) {
    if (!json || json_is_null(json)) return BRAZEN_OK;
    json_error_t problem;
    va_list arguments;
    va_start(arguments, format);
    const int failed = json_vunpack_ex((json_t *)json, &problem, JSON_STRICT, format, arguments);
    va_end(arguments);
    return failed ? bz_fail(err, BRAZEN_BAD_MODEL, "%s: %s", part, problem.text) : BRAZEN_OK;
}

// The place of `word` in `choices`, which are separated by ", ". An absent word is the first.
static brazen_status choose(const char *member, const char *word, const char *choices, int *out,
                            brazen_error *err) {
    *out = 0;
    for (const char *choice = choices; word; choice += 2, ++*out) {
        const size_t length = strcspn(choice, ",");
        if (length == strlen(word) && memcmp(choice, word, length) == 0) break;
        choice += length;
        if (!*choice)
            return bz_fail(err, BRAZEN_BAD_MODEL, "%s is '%s', expected one of %s", member, word,
                           choices);
    }
    return BRAZEN_OK;
}

static brazen_status narrow(const char *member, json_int_t number, int most, int *out,
                            brazen_error *err) {
    if (number < 1 || number > most)
        return bz_fail(err, BRAZEN_BAD_MODEL, "%s must be given, from 1 to %d", member, most);
    *out = (int)number;
    return BRAZEN_OK;
}

static brazen_status parse_filter(const char *word, bz_filter *out, brazen_error *err) {
    int choice = 0;
    BZ_TRY(choose("filter", word, "bilinear, bicubic", &choice, err));
    out->cubic = choice;
    return BRAZEN_OK;
}

static brazen_status parse_resize(const json_t *json, bz_recipe *out, brazen_error *err) {
    const char *rule = "", *filter = NULL;
    json_int_t width = 0, height = 0, size = 0, tokens = 0, multiple = 1;
    int antialias = 0, uint8 = 0, choice = 0;
    BZ_TRY(unpack(json, "resize", err, "{s:s, s?I, s?I, s?I, s?I, s?I, s?s, s?b, s?b}", "rule",
                  &rule, "width", &width, "height", &height, "size", &size, "tokens", &tokens,
                  "multiple", &multiple, "filter", &filter, "antialias", &antialias, "uint8",
                  &uint8));
    BZ_TRY(choose("resize.rule", rule, "exact, short_side, cover, least_change, tokens", &choice,
                  err));
    out->rule = (bz_size_rule)choice;
    out->filter = (bz_filter){.antialias = antialias, .uint8 = uint8};
    BZ_TRY(parse_filter(filter, &out->filter, err));
    BZ_TRY(narrow("resize.multiple", multiple, BZ_MAX_SIDE, &out->multiple, err));
    if (out->rule == BZ_TOKENS) return narrow("resize.tokens", tokens, 1 << 24, &out->tokens, err);
    if (out->rule == BZ_SHORT_SIDE)
        return narrow("resize.size", size, BZ_MAX_SIDE, &out->short_side, err);
    BZ_TRY(narrow("resize.width", width, BZ_MAX_SIDE, &out->size.width, err));
    return narrow("resize.height", height, BZ_MAX_SIDE, &out->size.height, err);
}

static brazen_status parse_crop(const json_t *json, bz_recipe *out, brazen_error *err) {
    out->crop_count = 1;
    if (!json || json_is_null(json)) return BRAZEN_OK;
    json_int_t width = 0, height = 0, count = 1;
    const char *rounding = NULL;
    int choice = 0;
    BZ_TRY(unpack(json, "crop", err, "{s:I, s:I, s?s, s?I}", "width", &width, "height", &height,
                  "rounding", &rounding, "count", &count));
    BZ_TRY(narrow("crop.width", width, BZ_MAX_SIDE, &out->crop.width, err));
    BZ_TRY(narrow("crop.height", height, BZ_MAX_SIDE, &out->crop.height, err));
    BZ_TRY(choose("crop.rounding", rounding, "floor, even, ceil", &choice, err));
    out->crop_rounding = (bz_crop_rounding)choice;
    if (count != 1 && count != 3) return bz_fail(err, BRAZEN_BAD_MODEL, "crop.count is not 1 or 3");
    out->crop_count = (int)count;
    if (out->rule != BZ_SHORT_SIDE && out->rule != BZ_EXACT)
        return bz_fail(err, BRAZEN_BAD_MODEL, "a crop needs the rule exact or short_side");
    const bz_size least =
        out->rule == BZ_EXACT ? out->size : (bz_size){out->short_side, out->short_side};
    if (width > least.width || height > least.height)
        return bz_fail(err, BRAZEN_BAD_MODEL, "the crop is larger than the resized photo");
    return BRAZEN_OK;
}

static brazen_status parse_frames(const json_t *json, bz_recipe *out, brazen_error *err) {
    json_int_t count = 1, step = 0;
    const char *sampling = NULL;
    int by_window = 0;
    BZ_TRY(unpack(json, "frames", err, "{s:I, s?s, s?I}", "count", &count, "sampling", &sampling,
                  "step", &step));
    BZ_TRY(narrow("frames.count", count, 4096, &out->frame_count, err));
    BZ_TRY(choose("frames.sampling", sampling, "segments, window", &by_window, err));
    if (count > 1 && out->layout == BZ_NCHW_IN)
        return bz_fail(err, BRAZEN_BAD_MODEL, "several frames need a layout for clips");
    return by_window ? narrow("frames.step", step, 4096, &out->frame_step, err) : BRAZEN_OK;
}

static brazen_status parse_channels(const json_t *json, const char *member, double fallback,
                                    float out[3], brazen_error *err) {
    double numbers[3] = {fallback, fallback, fallback};
    BZ_TRY(unpack(json, member, err, "[FFF]", &numbers[0], &numbers[1], &numbers[2]));
    for (int i = 0; i < 3; i++) {
        if (fabs(numbers[i]) > 1e30 || (fallback != 0 && fabs(numbers[i]) < 1e-30))
            return bz_fail(err, BRAZEN_BAD_MODEL, "%s cannot be %g", member, numbers[i]);
        out[i] = (float)numbers[i];
    }
    return BRAZEN_OK;
}

static brazen_status parse_result(const json_t *json, bz_recipe *out, brazen_error *err) {
    enum { LINEAR, EXP, SINH, SINH_EXP };
    const char *kind = NULL, *filter = NULL, *colours = NULL, *remap = NULL, **heads = out->heads;
    int metric = 0, align_corners = 0, choice = 0;
    BZ_TRY(unpack(json, "result", err, "{s?s, s?s, s?b, s?s, s?b, s?s, s?s, s?s, s?s, s?s, s?s}",
                  "kind", &kind, "output", &out->output, "metric", &metric, "filter", &filter,
                  "align_corners", &align_corners, "colours", &colours, "remap", &remap, "points",
                  &heads[BZ_POINTS], "normal", &heads[BZ_NORMAL], "mask", &heads[BZ_MASK],
                  "metric_scale", &heads[BZ_METRIC_SCALE]));
    BZ_TRY(choose("result.kind", kind, "tensors, classes, depth, geometry", &choice, err));
    out->kind = (brazen_result_kind)(BRAZEN_RESULT_TENSORS + choice);
    out->result_filter.align_corners = align_corners;
    BZ_TRY(parse_filter(filter, &out->result_filter, err));
    BZ_TRY(choose("result.colours", colours, "spectral, inferno", &choice, err));
    BZ_TRY(choose("result.remap", remap, "linear, exp, sinh, sinh_exp", &choice, err));
    out->sinh_xy = choice == SINH || choice == SINH_EXP;
    out->sinh_z = choice == SINH;
    out->exp_z = choice == EXP || choice == SINH_EXP;
    out->xy_times_z = choice == EXP;
    const bool is_geometry = out->kind == BRAZEN_RESULT_GEOMETRY;
    if (out->kind != BRAZEN_RESULT_TENSORS && !(is_geometry ? heads[BZ_POINTS] : out->output))
        return bz_fail(err, BRAZEN_BAD_MODEL, "result.%s is missing",
                       is_geometry ? "points" : "output");
    if ((is_geometry || out->kind == BRAZEN_RESULT_DEPTH) && out->crop.width)
        return bz_fail(err, BRAZEN_BAD_MODEL, "a map of the whole photo cannot come from a crop");
    return BRAZEN_OK;
}

static brazen_status parse(const json_t *json, bz_recipe *out, brazen_error *err) {
    const char *layout = NULL, *channels = NULL;
    json_t *mean = NULL, *std = NULL, *resize = NULL, *crop = NULL, *frames = NULL, *result = NULL;
    int choice = 0;
    if (!json_is_object(json)) return bz_fail(err, BRAZEN_BAD_MODEL, "it is not a JSON object");
    BZ_TRY(unpack(json, "its members", err, "{s:s, s?s, s?s, s?s, s?o, s?o, s:o, s?o, s?o, s?o}",
                  "input", &out->input, "aspect_ratio", &out->aspect_ratio, "layout", &layout,
                  "channels", &channels, "mean", &mean, "std", &std, "resize", &resize, "crop",
                  &crop, "frames", &frames, "result", &result));
    BZ_TRY(choose("layout", layout, "nchw, ncthw, ntchw, tchw", &choice, err));
    out->layout = (bz_input_layout)choice;
    BZ_TRY(choose("channels", channels, "rgb, bgr", &choice, err));
    out->bgr = choice;
    BZ_TRY(parse_channels(mean, "mean", 0, out->mean, err));
    BZ_TRY(parse_channels(std, "std", 1, out->std, err));
    BZ_TRY(parse_resize(resize, out, err));
    BZ_TRY(parse_crop(crop, out, err));
    BZ_TRY(parse_frames(frames, out, err));
    return parse_result(result, out, err);
}

brazen_status bz_parse_recipe(const json_t *json, bz_recipe *out, brazen_error *err) {
    *out = (bz_recipe){0};
    const brazen_status status = parse(json, out, err);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the recipe");
}
