// What the readers share: libvips' errors as ours, and computing an image.
#include "media/codecs/photo/module.h"

#include <string.h>

enum { STRIP_ROWS = 16 };

brazen_status bz_fail_with_vips(brazen_status status, const char *what, brazen_error *err) {
    char *reason = vips_error_buffer_copy();
    bz_write_error(err, "%s (%.*s)", what, (int)strcspn(reason, "\n"), reason);
    g_free(reason);
    return status;
}

brazen_status bz_fail_to_decode(const char *reason, brazen_error *err) {
    static const char *const signs[] = {"support", "not configured", "not implemented",
                                        "No decoding plugin"};
    const char *what = "the photo is damaged or cut short";
    for (int i = 0; i < BZ_COUNT(signs); i++)
        if (strcasestr(reason, signs[i]))
            what = "the photo is coded in a way that cannot be read here; save it as PNG or JPEG";
    return bz_fail(err, BRAZEN_BAD_FILE, "%s (%.*s)", what, (int)strcspn(reason, "\n"), reason);
}

brazen_status bz_fail_to_load(brazen_error *err) {
    char *reason = vips_error_buffer_copy();
    const brazen_status status = bz_fail_to_decode(reason, err);
    g_free(reason);
    return status;
}

int bz_compute_image(VipsImage *image, void *out) {
    VipsRegion *region = vips_region_new(image);
    const size_t row_bytes = VIPS_IMAGE_SIZEOF_LINE(image);
    int failed = region ? 0 : -1;
    for (int top = 0; !failed && top < image->Ysize; top += STRIP_ROWS) {
        const VipsRect strip = {0, top, image->Xsize, VIPS_MIN(STRIP_ROWS, image->Ysize - top)};
        failed = vips_region_prepare(region, &strip);
        for (int y = top; !failed && y < top + strip.height; y++)
            memcpy((char *)out + (size_t)y * row_bytes, VIPS_REGION_ADDR(region, 0, y), row_bytes);
    }
    VIPS_UNREF(region);
    return failed;
}
