// From a photo's own bands and colours to sRGB.
#include "base/hash.h"
#include "media/codecs/photo/module.h"

static int apply_profile(VipsObject *scope, VipsImage *in, bz_bytes profile, VipsImage **out) {
    VipsImage **tagged = (VipsImage **)vips_object_local_array(scope, 1);
    if (vips_copy(in, tagged, NULL)) return -1;
    vips_image_set_blob_copy(*tagged, VIPS_META_ICC_NAME, profile.data, profile.size);
    return vips_icc_transform(*tagged, out, "srgb", "embedded", TRUE, "intent",
                              VIPS_INTENT_PERCEPTUAL, "depth", 8, NULL);
}

// Whether the profile moves no colour of a grid by more than rounding does.
static bool is_srgb(bz_bytes profile) {
    enum { STEPS = 6, COUNT = STEPS * STEPS * STEPS };
    uint8_t grid[3 * COUNT], converted[3 * COUNT];
    for (int i = 0; i < COUNT; i++)
        for (int channel = 0, rest = i; channel < 3; channel++, rest /= STEPS)
            grid[3 * i + channel] = (uint8_t)(rest % STEPS * 255 / (STEPS - 1));
    VipsImage *in = vips_image_new_from_memory(grid, sizeof grid, COUNT, 1, 3, VIPS_FORMAT_UCHAR);
    if (!in) return false;
    VipsImage *scope = vips_image_new(), *out = NULL;
    bool is_same = !apply_profile(VIPS_OBJECT(scope), in, profile, &out) && out->Bands == 3 &&
                   !bz_compute_image(out, converted);
    for (int i = 0; is_same && i < 3 * COUNT; i++) is_same = abs(converted[i] - grid[i]) <= 1;
    VIPS_UNREF(out);
    g_object_unref(scope);
    g_object_unref(in);
    return is_same;
}

// Most profiles are sRGB's, and converting by them would take longer than decoding.
bz_bytes bz_profile_to_apply(VipsImage *header) {
    static _Thread_local uint64_t last_srgb_hash;
    const void *data = NULL;
    size_t size = 0;
    // Viewers ignore a profile that is broken, or that is for another number of channels.
    if (!vips_image_get_typeof(header, VIPS_META_ICC_NAME) ||
        vips_image_get_blob(header, VIPS_META_ICC_NAME, &data, &size) ||
        !vips_icc_is_compatible_profile(header, data, size))
        return (bz_bytes){0};
    const bz_bytes profile = {data, size};
    const uint64_t hash = bz_hash_bytes(data, size).low;
    const bool is_rgb = header->Bands >= 3 && header->Type != VIPS_INTERPRETATION_CMYK;
    if (hash != last_srgb_hash && !(is_rgb && is_srgb(profile))) return profile;
    last_srgb_hash = hash;
    return (bz_bytes){0};
}

static double white_of(const VipsImage *image) {
    return image->BandFmt == VIPS_FORMAT_USHORT ? 65535 : 255;
}

// Without a profile, inks are the plain complements of light, as PIL and OpenCV take them.
static int plain_cmyk_to_rgb(VipsObject *scope, VipsImage *in, VipsImage **out) {
    VipsImage **step = (VipsImage **)vips_object_local_array(scope, 4);
    return vips_linear1(in, &step[0], -1 / white_of(in), 1, NULL) ||
           vips_extract_band(step[0], &step[1], 0, "n", 3, NULL) ||
           vips_extract_band(step[0], &step[2], 3, NULL) ||
           vips_multiply(step[1], step[2], &step[3], NULL) ||
           vips_linear1(step[3], out, 255, 0.5, "uchar", TRUE, NULL);
}

// libvips leaves a PNM file's numbers as they are, although the file says which of them is white.
static int to_full_range(VipsObject *scope, VipsImage *in, VipsImage **out) {
    double white = 0;
    if (!vips_image_get_typeof(in, "ppm-max-value") ||
        vips_image_get_double(in, "ppm-max-value", &white) || white < 1 || white == white_of(in))
        return vips_copy(in, out, NULL);
    VipsImage **scaled = (VipsImage **)vips_object_local_array(scope, 1);
    return vips_linear1(in, scaled, white_of(in) / white, 0.5, NULL) ||
           vips_cast(*scaled, out, in->BandFmt, NULL);
}

static int convert_colours(VipsObject *scope, VipsImage *in, bz_conversion conversion,
                           VipsImage **out) {
    if (conversion.profile.size) return apply_profile(scope, in, conversion.profile, out);
    if (in->Bands == 4) return plain_cmyk_to_rgb(scope, in, out);
    const bool stays_wide = conversion.is_wide && in->BandFmt == VIPS_FORMAT_USHORT;
    return vips_colourspace(
        in, out, stays_wide ? VIPS_INTERPRETATION_RGB16 : VIPS_INTERPRETATION_sRGB, NULL);
}

// libvips would widen by a shift, which is up to half a level off.
static int set_depth(VipsObject *scope, VipsImage *in, bool is_wide, VipsImage **out) {
    if (!is_wide) return vips_cast_uchar(in, out, "shift", TRUE, NULL);
    VipsImage **scaled = (VipsImage **)vips_object_local_array(scope, 1);
    return vips_linear1(in, scaled, 65535 / white_of(in), 0, NULL) ||
           vips_cast_ushort(*scaled, out, NULL);
}

VipsImage *bz_convert_to_rgb(VipsObject *scope, VipsImage *in, bz_conversion conversion) {
    VipsImage **step = (VipsImage **)vips_object_local_array(scope, 7);
    const bool is_ink = vips_image_guess_interpretation(in) == VIPS_INTERPRETATION_CMYK;
    const int colour_bands = is_ink ? 4 : in->Bands < 3 ? 1 : 3;
    if (to_full_range(scope, in, &step[0]) ||
        vips_extract_band(step[0], &step[1], 0, "n", colour_bands, NULL) ||
        convert_colours(scope, step[1], conversion, &step[2]) ||
        set_depth(scope, step[2], conversion.is_wide, &step[3]))
        return NULL;
    if (!conversion.keeps_alpha || in->Bands == colour_bands) return step[3];
    if (vips_extract_band(step[0], &step[4], colour_bands, NULL) ||
        set_depth(scope, step[4], conversion.is_wide, &step[5]) ||
        vips_bandjoin2(step[3], step[5], &step[6], NULL))
        return NULL;
    return step[6];
}
