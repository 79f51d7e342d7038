// libbrazen-media.so: starting libvips, and writing pictures.
#include "media/codecs/photo/module.h"

#include <pthread.h>
#include <string.h>
#include <tiffio.h>

static brazen_status encode(const brazen_tensor *image, const char *suffix, bz_arena *arena,
                            bz_bytes *out, brazen_error *err) {
    const bool is_wide = image->dtype == BRAZEN_U16, is_grey = image->shape.rank == 2;
    VipsImage *plain = vips_image_new_from_memory(image->data, brazen_tensor_bytes(image),
                                                  (int)image->shape.dims[1],
                                                  (int)image->shape.dims[0], is_grey ? 1 : 3,
                                                  is_wide ? VIPS_FORMAT_USHORT : VIPS_FORMAT_UCHAR);
    if (!plain) return bz_fail_with_vips(BRAZEN_SYSTEM_ERROR, "cannot make the picture", err);
    plain->Type = is_grey ? (is_wide ? VIPS_INTERPRETATION_GREY16 : VIPS_INTERPRETATION_B_W)
                          : (is_wide ? VIPS_INTERPRETATION_RGB16 : VIPS_INTERPRETATION_sRGB);
    void *bytes = NULL;
    const int failed =
        strcmp(suffix, ".jpg") == 0
            ? vips_jpegsave_buffer(plain, &bytes, &out->size, "Q", 95, "strip", TRUE, NULL)
            : vips_pngsave_buffer(plain, &bytes, &out->size, "compression", 3, "filter",
                                  VIPS_FOREIGN_PNG_FILTER_UP, "strip", TRUE, NULL);
    g_object_unref(plain);
    if (failed) return bz_fail_with_vips(BRAZEN_SYSTEM_ERROR, "cannot encode the picture", err);
    out->data = bz_copy(arena, bytes, out->size);
    g_free(bytes);
    return out->data ? BRAZEN_OK : bz_out_of_memory(err);
}

// ---- Forks ----

// libvips and GLib have locks of their own, which a child must not inherit while another thread
// holds them. So each step of reading a photo shares this lock, and a fork takes it alone.
static pthread_rwlock_t reading = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void begin_step(void) { pthread_rwlock_rdlock(&reading); }
static brazen_status end_step(brazen_status status) {
    pthread_rwlock_unlock(&reading);
    return status;
}

static void before_fork(void) { pthread_rwlock_wrlock(&reading); }
static void in_parent(void) { pthread_rwlock_unlock(&reading); }
static void in_child(void) {
    reading = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

static brazen_status open_photo(bz_bytes file, bz_photo_format format, bz_photo **out,
                                bz_video_info *info, brazen_error *err) {
    begin_step();
    return end_step(bz_open_photo(file, format, out, info, err));
}

static brazen_status next_frame(bz_photo *photo, bz_video_info *info, double *seconds,
                                brazen_error *err) {
    begin_step();
    return end_step(bz_next_photo_frame(photo, info, seconds, err));
}

static brazen_status pixels(bz_photo *photo, bz_colour_mapper *map_colours, uint8_t *rgb,
                            brazen_error *err) {
    begin_step();
    return end_step(bz_photo_pixels(photo, map_colours, rgb, err));
}

static void close_photo(bz_photo *photo) {
    begin_step();
    bz_close_photo(photo);
    end_step(BRAZEN_OK);
}

// ---- Starting ----

static void ignore_log(const gchar *domain, GLogLevelFlags level, const gchar *text, void *user) {
    (void)domain, (void)level, (void)text, (void)user;
}

static brazen_status start(brazen_error *err) {
    // The libraries would print. What matters also arrives as an error.
    g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, ignore_log, NULL);
    TIFFSetWarningHandler(NULL);
    TIFFSetErrorHandler(NULL);
    if (VIPS_INIT("brazen"))
        return bz_fail_with_vips(BRAZEN_SYSTEM_ERROR, "cannot start libvips", err);
    vips_cache_set_max(0);
    return pthread_atfork(before_fork, in_parent, in_child) ? bz_out_of_memory(err) : BRAZEN_OK;
}

BRAZEN_API const bz_photo_codecs brazen_photo_codecs = {
    .module = {BRAZEN_VERSION, start},
    .open = open_photo,
    .next_frame = next_frame,
    .pixels = pixels,
    .close = close_photo,
    .encode = encode,
    .render_text = bz_render_text,
};
