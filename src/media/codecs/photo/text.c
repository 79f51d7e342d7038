// Labels, through libvips and Pango, which find a font for any script.
#include "base/shape.h"
#include "media/codecs/photo/module.h"

#include <string.h>

// Pango reads markup. The wheel's libvips does not export GLib's function for this.
static char *as_markup(const char *text, bz_arena *arena) {
    char *valid = g_utf8_make_valid(text, -1);
    char *markup = bz_alloc(arena, strlen(valid) + 1, strlen("&amp;")), *end = markup;
    for (const char *at = valid; markup && *at; at++)
        end = stpcpy(end, *at == '&' ? "&amp;" : *at == '<' ? "&lt;" : (char[]){*at, 0});
    g_free(valid);
    return markup;
}

brazen_status bz_render_text(const char *text, int pixels, bz_arena *arena, brazen_tensor *out,
                             brazen_error *err) {
    char font[32];
    snprintf(font, sizeof font, "sans bold %d", pixels);
    const char *plain = as_markup(text, arena);
    if (!plain) return bz_out_of_memory(err);
    VipsImage *image = NULL;
    int failed = vips_text(&image, plain, "font", font, "dpi", 72, NULL);
    if (!failed) {
        *out = (brazen_tensor){.dtype = BRAZEN_U8, .shape = BZ_SHAPE(image->Ysize, image->Xsize)};
        out->data = bz_alloc(arena, brazen_tensor_bytes(out), 1);
        failed = out->data && bz_compute_image(image, out->data);
    }
    VIPS_UNREF(image);
    if (failed)
        return bz_fail_with_vips(BRAZEN_SYSTEM_ERROR, "cannot draw a label; is a font installed?",
                                 err);
    return out->data ? BRAZEN_OK : bz_out_of_memory(err);
}
