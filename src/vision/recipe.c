#include "vision/recipe.h"

#include "base/json.h"
#include "base/words.h"
#include "vision/results/results.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#define LAYOUTS "nchw, nhwc, chw, hwc, ncthw, ntchw, nthwc, tchw"
#define CHANNELS "rgb, bgr, grey"
#define RULES "exact, short_side, cover, least_change, tokens, letterbox, native"
#define FILTERS "bilinear, bicubic, lanczos, nearest"
#define ROUNDINGS "floor, even, ceil"
#define SAMPLINGS "segments, window"

enum { RGB, BGR, GREY };
enum { MAX_TOKENS = 1 << 24, MAX_FRAMES = 4096, WHITE = 255 };

// ---- Reading ----

// The member that jansson was reading at `position` of an object's format, or NULL. Every letter
// there takes one pointer, and a key's is followed by ':' or '?'.
static const char *member_at(const char *format, int position, va_list arguments) {
    const char *member = NULL;
    for (int i = 0; format[i] && i < position; i++) {
        if (!isalpha((unsigned char)format[i])) continue;
        const void *argument = va_arg(arguments, const void *);
        if (format[i + 1] == ':' || format[i + 1] == '?') member = argument;
    }
    return member;
}

brazen_status bz_unpack_recipe(const json_t *json, const char *part, brazen_error *err,
                               const char *format, ...) {
    if (!json || json_is_null(json)) return BRAZEN_OK;
    json_error_t problem;
    va_list arguments;
    va_start(arguments, format);
    const int failed = json_vunpack_ex((json_t *)json, &problem, JSON_STRICT, format, arguments);
    va_end(arguments);
    if (!failed) return BRAZEN_OK;
    va_start(arguments, format);
    const char *member = member_at(format, problem.position, arguments);
    va_end(arguments);
    const char *dot = *part ? "." : "", *names = strstr(problem.text, ": ");
    const enum json_error_code code = json_error_code(&problem);
    if (code == json_error_end_of_input_expected && json_is_object(json) && names)
        return bz_fail(err, BRAZEN_BAD_MODEL, "%s has unknown members%s", *part ? part : "it",
                       names);
    if (!member) return bz_fail(err, BRAZEN_BAD_MODEL, "%s: %s", part, problem.text);
    if (code == json_error_item_not_found)
        return bz_fail(err, BRAZEN_BAD_MODEL, "%s%s%s is missing", part, dot, member);
    return bz_fail(err, BRAZEN_BAD_MODEL, "%s%s%s: %s", part, dot, member, problem.text);
}

brazen_status bz_choose_word(const char *member, const char *word, const char *choices, int *out,
                             brazen_error *err) {
    *out = word ? bz_word_index(choices, word) : 0;
    if (*out >= 0) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL, "%s is '%s', expected one of %s", member, word, choices);
}

static brazen_status narrow(const char *member, json_int_t number, int most, int *out,
                            brazen_error *err) {
    if (number < 1 || number > most)
        return bz_fail(err, BRAZEN_BAD_MODEL, "%s must be given, from 1 to %d", member, most);
    *out = (int)number;
    return BRAZEN_OK;
}

brazen_status bz_parse_filter(const char *word, bz_filter *out, brazen_error *err) {
    int choice = 0;
    BZ_TRY(bz_choose_word("filter", word, FILTERS, &choice, err));
    out->kernel = (bz_filter_kernel)choice;
    return BRAZEN_OK;
}

static brazen_status parse_resize(const json_t *json, bz_recipe *out, brazen_error *err) {
    const char *rule = "", *filter = NULL;
    json_int_t width = 0, height = 0, size = 0, longest = 0, tokens = 0, multiple = 0, pad = 0;
    int antialias = 0, uint8 = 0, choice = 0;
    BZ_TRY(bz_unpack_recipe(json, "resize", err,
                            "{s:s, s?I, s?I, s?I, s?I, s?I, s?I, s?I, s?s, s?b, s?b}", "rule",
                            &rule, "width", &width, "height", &height, "size", &size, "longest",
                            &longest, "tokens", &tokens, "multiple", &multiple, "pad", &pad,
                            "filter", &filter, "antialias", &antialias, "uint8", &uint8));
    BZ_TRY(bz_choose_word("resize.rule", rule, RULES, &choice, err));
    out->rule = (bz_size_rule)choice;
    out->filter = (bz_filter){.antialias = antialias, .uint8 = uint8};
    BZ_TRY(bz_parse_filter(filter, &out->filter, err));
    if (json_object_get(json, "multiple"))
        BZ_TRY(narrow("resize.multiple", multiple, BZ_MAX_SIDE, &out->multiple, err));
    if (pad < 0 || pad > WHITE)
        return bz_fail(err, BRAZEN_BAD_MODEL, "resize.pad must be from 0 to %d", WHITE);
    out->pad = (int)pad;
    switch (out->rule) {
    case BZ_NATIVE: return BRAZEN_OK;
    case BZ_TOKENS: return narrow("resize.tokens", tokens, MAX_TOKENS, &out->tokens, err);
    case BZ_SHORT_SIDE:
        if (longest) BZ_TRY(narrow("resize.longest", longest, BZ_MAX_SIDE, &out->longest, err));
        return narrow("resize.size", size, BZ_MAX_SIDE, &out->short_side, err);
    default:
        BZ_TRY(narrow("resize.width", width, BZ_MAX_SIDE, &out->size.width, err));
        return narrow("resize.height", height, BZ_MAX_SIDE, &out->size.height, err);
    }
}

static brazen_status parse_crop(const json_t *json, bz_recipe *out, brazen_error *err) {
    out->crop_count = 1;
    if (!json || json_is_null(json)) return BRAZEN_OK;
    json_int_t width = 0, height = 0, count = 1;
    const char *rounding = NULL;
    int choice = 0;
    BZ_TRY(bz_unpack_recipe(json, "crop", err, "{s:I, s:I, s?s, s?I}", "width", &width, "height",
                            &height, "rounding", &rounding, "count", &count));
    BZ_TRY(narrow("crop.width", width, BZ_MAX_SIDE, &out->crop.width, err));
    BZ_TRY(narrow("crop.height", height, BZ_MAX_SIDE, &out->crop.height, err));
    BZ_TRY(bz_choose_word("crop.rounding", rounding, ROUNDINGS, &choice, err));
    out->crop_rounding = (bz_crop_rounding)choice;
    if (count != 1 && count != 3) return bz_fail(err, BRAZEN_BAD_MODEL, "crop.count is not 1 or 3");
    out->crop_count = (int)count;
    if ((out->rule != BZ_SHORT_SIDE && out->rule != BZ_EXACT) || out->longest)
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "a crop needs the rule exact, or short_side with no longest side");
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
    BZ_TRY(bz_unpack_recipe(json, "frames", err, "{s:I, s?s, s?I}", "count", &count, "sampling",
                            &sampling, "step", &step));
    BZ_TRY(narrow("frames.count", count, MAX_FRAMES, &out->frame_count, err));
    BZ_TRY(bz_choose_word("frames.sampling", sampling, SAMPLINGS, &by_window, err));
    if (count > 1 && !strchr(out->layout, 't'))
        return bz_fail(err, BRAZEN_BAD_MODEL, "several frames need a layout for clips");
    return by_window ? narrow("frames.step", step, MAX_FRAMES, &out->frame_step, err) : BRAZEN_OK;
}

static brazen_status parse_channels(const json_t *json, const char *member, double fallback,
                                    double out[3], brazen_error *err) {
    out[0] = out[1] = out[2] = fallback;
    BZ_TRY(bz_unpack_recipe(json, member, err, "[FFF]", &out[0], &out[1], &out[2]));
    for (int i = 0; i < 3; i++)
        if (fabs(out[i]) > 1e30 || (fallback != 0 && fabs(out[i]) < 1e-30))
            return bz_fail(err, BRAZEN_BAD_MODEL, "%s cannot be %g", member, out[i]);
    return BRAZEN_OK;
}

static brazen_status parse(const json_t *json, bz_recipe *out, brazen_error *err) {
    const char *channels = NULL;
    json_t *mean = NULL, *std = NULL, *resize = NULL, *crop = NULL, *frames = NULL, *result = NULL;
    int choice = 0;
    if (!json_is_object(json)) return bz_fail(err, BRAZEN_BAD_MODEL, "it is not a JSON object");
    BZ_TRY(bz_unpack_recipe(
        json, "", err, "{s:s, s?s, s?s, s?s, s?s, s?o, s?o, s:o, s?o, s?o, s?o}", "input",
        &out->input, "second_input", &out->second_input, "aspect_ratio", &out->aspect_ratio,
        "layout", &out->layout, "channels", &channels, "mean", &mean, "std", &std, "resize",
        &resize, "crop", &crop, "frames", &frames, "result", &result));
    BZ_TRY(bz_choose_word("layout", out->layout, LAYOUTS, &choice, err));
    BZ_TRY(bz_choose_word("channels", channels, CHANNELS, &choice, err));
    out->bgr = choice == BGR;
    out->grey = choice == GREY;
    BZ_TRY(parse_channels(mean, "mean", 0, out->mean, err));
    BZ_TRY(parse_channels(std, "std", 1, out->std, err));
    BZ_TRY(parse_resize(resize, out, err));
    BZ_TRY(parse_crop(crop, out, err));
    BZ_TRY(parse_frames(frames, out, err));
    if (out->second_input && (out->aspect_ratio || strchr(out->layout, 't')))
        return bz_fail(err, BRAZEN_BAD_MODEL,
                       "second_input goes with neither clips nor aspect_ratio");
    if (out->second_input) out->frame_count = 2;
    return bz_parse_result(result, out, err);
}

brazen_status bz_parse_recipe(const json_t *json, bz_recipe *out, brazen_error *err) {
    *out = (bz_recipe){.layout = "nchw"};
    const brazen_status status = parse(json, out, err);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the recipe");
}

// ---- Writing ----

static json_t *word_json(const char *choices, int index) {
    size_t length = 0;
    const char *word = bz_word_at(choices, index, &length);
    return json_stringn(word, length);
}

static json_t *set_unless_zero(json_t *object, const char *key, int number) {
    return number ? bz_json_set(object, key, json_integer(number)) : object;
}

static json_t *resize_json(const bz_recipe *recipe) {
    const bz_size_rule rule = recipe->rule;
    json_t *json = json_pack("{s:o}", "rule", word_json(RULES, rule));
    if (rule == BZ_SHORT_SIDE) {
        json = set_unless_zero(json, "size", recipe->short_side);
        json = set_unless_zero(json, "longest", recipe->longest);
    } else if (rule == BZ_TOKENS) {
        json = set_unless_zero(json, "tokens", recipe->tokens);
    } else if (rule != BZ_NATIVE) {
        json = set_unless_zero(json, "width", recipe->size.width);
        json = set_unless_zero(json, "height", recipe->size.height);
    }
    json = set_unless_zero(json, "multiple", recipe->multiple);
    json = set_unless_zero(json, "pad", recipe->pad);
    json = bz_json_set(json, "filter", word_json(FILTERS, recipe->filter.kernel));
    json = bz_json_set(json, "antialias", json_boolean(recipe->filter.antialias));
    return bz_json_set(json, "uint8", json_boolean(recipe->filter.uint8));
}

static json_t *crop_json(const bz_recipe *recipe) {
    json_t *json =
        json_pack("{s:i, s:i, s:o}", "width", recipe->crop.width, "height", recipe->crop.height,
                  "rounding", word_json(ROUNDINGS, recipe->crop_rounding));
    return set_unless_zero(json, "count", recipe->crop_count);
}

static json_t *frames_json(const bz_recipe *recipe) {
    json_t *json = json_pack("{s:i, s:o}", "count", recipe->frame_count, "sampling",
                             word_json(SAMPLINGS, recipe->frame_step > 0));
    return set_unless_zero(json, "step", recipe->frame_step);
}

static json_t *channels_json(const double numbers[3]) {
    return json_pack("[fff]", numbers[0], numbers[1], numbers[2]);
}

json_t *bz_recipe_json(const bz_recipe *recipe, json_t *result) {
    json_t *json = json_pack("{s:s, s:s*, s:s*, s:s}", "input", recipe->input, "second_input",
                             recipe->second_input, "aspect_ratio", recipe->aspect_ratio, "layout",
                             recipe->layout);
    if (strchr(recipe->layout, 't')) json = bz_json_set(json, "frames", frames_json(recipe));
    json = bz_json_set(json, "resize", resize_json(recipe));
    if (recipe->crop.width) json = bz_json_set(json, "crop", crop_json(recipe));
    json = bz_json_set(json, "channels",
                       word_json(CHANNELS, recipe->grey  ? GREY
                                           : recipe->bgr ? BGR
                                                         : RGB));
    json = bz_json_set(json, "mean", channels_json(recipe->mean));
    json = bz_json_set(json, "std", channels_json(recipe->std));
    return bz_json_set(json, "result", result);
}
