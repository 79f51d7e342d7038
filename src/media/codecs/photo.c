// Photos, through libvips.
#include "base/shape.h"
#include "media/codecs/module.h"

#include <string.h>
#include <vips/vips.h>

static brazen_status fail_with_vips(brazen_status status, const char *what, brazen_error *err) {
    const char *reason = vips_error_buffer();
    bz_write_error(err, "%s (%.*s)", what, (int)strcspn(reason, "\n"), reason);
    vips_error_clear();
    return status;
}

static void ignore_log(const gchar *domain, GLogLevelFlags level, const gchar *text, void *user) {
    (void)domain, (void)level, (void)text, (void)user;
}

brazen_status bz_start_vips(brazen_error *err) {
    // What matters also arrives as an error.
    g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, ignore_log, NULL);
    if (VIPS_INIT("brazen"))
        return fail_with_vips(BRAZEN_SYSTEM_ERROR, "cannot start libvips", err);
    vips_cache_set_max(0);
    // Photos come from anywhere, and ImageMagick's reader would also claim videos.
    vips_block_untrusted_set(TRUE);
    vips_operation_block_set("VipsForeignLoadPpm", FALSE);
    return BRAZEN_OK;
}

bool bz_is_photo(bz_bytes file) {
    VipsSource *source = vips_source_new_from_memory(file.data, file.size);
    const bool found = source && vips_foreign_find_load_source(source);
    VIPS_UNREF(source);
    vips_error_clear();
    return found;
}

// Without a profile, inks are the plain complements of light, as PIL and OpenCV take them.
static int plain_cmyk_to_rgb(VipsObject *scope, VipsImage *in, VipsImage **out) {
    VipsImage **step = (VipsImage **)vips_object_local_array(scope, 5);
    const double full = in->BandFmt == VIPS_FORMAT_USHORT ? 65535 : 255;
    return vips_linear1(in, &step[0], -1 / full, 1, NULL) ||
           vips_extract_band(step[0], &step[1], 0, "n", 3, NULL) ||
           vips_extract_band(step[0], &step[2], 3, NULL) ||
           vips_multiply(step[1], step[2], &step[3], NULL) ||
           vips_linear1(step[3], out, 255, 0.5, "uchar", TRUE, NULL);
}

// libvips leaves a PNM file's numbers as they are, although the file says which of them is white.
static int to_full_range(VipsImage *in, VipsImage **out, VipsObject *scope) {
    double white = 0;
    const double full = in->BandFmt == VIPS_FORMAT_USHORT ? 65535 : 255;
    if (!vips_image_get_typeof(in, "ppm-max-value") ||
        vips_image_get_double(in, "ppm-max-value", &white) || white < 1 || white == full)
        return vips_copy(in, out, NULL);
    VipsImage **step = (VipsImage **)vips_object_local_array(scope, 1);
    return vips_linear1(in, &step[0], full / white, 0.5, NULL) ||
           vips_cast(step[0], out, in->BandFmt, NULL);
}

static int to_rgb(VipsObject *scope, VipsImage *in, VipsImage **out) {
    if (vips_image_guess_interpretation(in) != VIPS_INTERPRETATION_CMYK)
        return vips_colourspace(in, out, VIPS_INTERPRETATION_sRGB, NULL);
    if (!vips_image_get_typeof(in, VIPS_META_ICC_NAME)) return plain_cmyk_to_rgb(scope, in, out);
    return vips_icc_transform(in, out, "srgb", "embedded", TRUE, "depth", 8, NULL);
}

static brazen_status decode(VipsSource *source, bz_arena *arena, brazen_tensor *out,
                            VipsObject *scope, brazen_error *err) {
    static const char damaged[] = "the photo is damaged or cut short";
    VipsImage **step = (VipsImage **)vips_object_local_array(scope, 7);
    step[0] =
        vips_image_new_from_source(source, "", "fail_on", VIPS_FAIL_ON_ERROR, "memory", TRUE, NULL);
    if (!step[0]) return fail_with_vips(BRAZEN_BAD_FILE, damaged, err);
    if ((int64_t)step[0]->Xsize * step[0]->Ysize > BZ_MAX_PHOTO_PIXELS)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "the photo is %dx%d, and the limit is %d million pixels", step[0]->Xsize,
                       step[0]->Ysize, (int)(BZ_MAX_PHOTO_PIXELS / 1000000));
    if (step[0]->BandFmt != VIPS_FORMAT_UCHAR && step[0]->BandFmt != VIPS_FORMAT_USHORT)
        return bz_fail(
            err, BRAZEN_BAD_FILE,
            "the photo's pixels are floating-point, signed or 32 bits wide, so nothing "
            "says which is white: save it with 8 or 16 bits, or give a tensor with `inputs`");
    if (to_full_range(step[0], &step[6], scope) || vips_autorot(step[6], &step[1], NULL) ||
        to_rgb(scope, step[1], &step[2]) || vips_extract_band(step[2], &step[3], 0, "n", 3, NULL) ||
        vips_cast_uchar(step[3], &step[4], NULL))
        return fail_with_vips(BRAZEN_BAD_FILE, "cannot convert the photo to RGB", err);
    *out =
        (brazen_tensor){.dtype = BRAZEN_U8, .shape = BZ_SHAPE(step[4]->Ysize, step[4]->Xsize, 3)};
    out->data = bz_alloc(arena, brazen_tensor_bytes(out), 1);
    if (!out->data) return bz_out_of_memory(err);
    step[5] = vips_image_new_from_memory(out->data, brazen_tensor_bytes(out), step[4]->Xsize,
                                         step[4]->Ysize, 3, VIPS_FORMAT_UCHAR);
    if (!step[5] || vips_image_write(step[4], step[5]))
        return fail_with_vips(BRAZEN_BAD_FILE, damaged, err);
    return BRAZEN_OK;
}

brazen_status bz_decode_photo(bz_bytes file, bz_arena *arena, brazen_tensor *out,
                              brazen_error *err) {
    VipsSource *source = vips_source_new_from_memory(file.data, file.size);
    if (!source) return bz_out_of_memory(err);
    VipsImage *scope = vips_image_new();
    const brazen_status status = decode(source, arena, out, VIPS_OBJECT(scope), err);
    g_object_unref(scope);
    g_object_unref(source);
    return status;
}

brazen_status bz_encode_photo(const brazen_tensor *image, const char *suffix, bz_arena *arena,
                              bz_bytes *out, brazen_error *err) {
    const bool is_wide = image->dtype == BRAZEN_U16, is_grey = image->shape.rank == 2;
    VipsImage *plain = vips_image_new_from_memory(image->data, brazen_tensor_bytes(image),
                                                  (int)image->shape.dims[1],
                                                  (int)image->shape.dims[0], is_grey ? 1 : 3,
                                                  is_wide ? VIPS_FORMAT_USHORT : VIPS_FORMAT_UCHAR);
    if (!plain) return fail_with_vips(BRAZEN_SYSTEM_ERROR, "cannot make the picture", err);
    plain->Type = is_grey ? (is_wide ? VIPS_INTERPRETATION_GREY16 : VIPS_INTERPRETATION_B_W)
                          : (is_wide ? VIPS_INTERPRETATION_RGB16 : VIPS_INTERPRETATION_sRGB);
    void *bytes = NULL;
    const int failed =
        strcmp(suffix, ".jpg") == 0
            ? vips_jpegsave_buffer(plain, &bytes, &out->size, "Q", 95, "strip", TRUE, NULL)
            : vips_pngsave_buffer(plain, &bytes, &out->size, "compression", 3, "filter",
                                  VIPS_FOREIGN_PNG_FILTER_UP, "strip", TRUE, NULL);
    g_object_unref(plain);
    if (failed) return fail_with_vips(BRAZEN_SYSTEM_ERROR, "cannot encode the picture", err);
    out->data = bz_copy(arena, bytes, out->size);
    g_free(bytes);
    return out->data ? BRAZEN_OK : bz_out_of_memory(err);
}
