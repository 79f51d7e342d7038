// The photo module from the inside. bz_photo_codecs describes the functions that it exports.
#pragma once

#include "media/codecs.h"

#include <vips/vips.h>

// ---- photo.c ----

brazen_status bz_open_photo(bz_bytes file, bz_photo_format format, bz_photo **out,
                            bz_video_info *info, brazen_error *err);
brazen_status bz_next_photo_frame(bz_photo *photo, bz_video_info *info, double *seconds,
                                  brazen_error *err);
brazen_status bz_photo_pixels(bz_photo *photo, bz_colour_mapper *map_colours, uint8_t *rgb,
                              brazen_error *err);
void bz_close_photo(bz_photo *photo);

// ---- vips_calls.c ----

// `status`, with `what` and libvips' reason.
brazen_status bz_fail_with_vips(brazen_status status, const char *what, brazen_error *err);
// Tells a variant that a decoder lacks from a damaged file, by the decoder's `reason`.
brazen_status bz_fail_to_decode(const char *reason, brazen_error *err);
brazen_status bz_fail_to_load(brazen_error *err); // the same, with libvips' reason
// Computes `image` into dense rows, on this thread. libvips' own writers use a pool of threads,
// which a forked child waits for in vain. Gives 0, or -1 as libvips does.
int bz_compute_image(VipsImage *image, void *out);

// ---- text.c ----

brazen_status bz_render_text(const char *text, int pixels, bz_arena *arena, brazen_tensor *out,
                             brazen_error *err);

// ---- jpeg.c ----

// Dense rows of 1 (grey), 3 (RGB) or 4 (ink) bands, as `header` has them.
brazen_status bz_decode_jpeg(bz_bytes file, const VipsImage *header, uint8_t *out,
                             brazen_error *err);

// ---- webp.c ----

typedef struct bz_webp bz_webp;
// A frame as RGBA, whose pixels last until the next call. `*state` starts as NULL, and `index`
// never falls.
brazen_status bz_decode_webp(bz_bytes file, VipsImage *header, int index, bz_webp **state,
                             VipsImage **out, brazen_error *err);
void bz_close_webp(bz_webp *webp);

// ---- tiff.c ----

typedef struct {
    int directory, width, height, orientation;
    bool has_alpha;
} bz_tiff_page;
typedef BZ_LIST(bz_tiff_page) bz_tiff_pages;
// Leaves out thumbnails, the levels of a pyramid, and masks.
brazen_status bz_list_tiff_pages(bz_bytes file, bz_arena *arena, bz_tiff_pages *out,
                                 brazen_error *err);

// ---- tags.c ----

bool bz_is_gif_cut_short(bz_bytes file);
// EXIF's number for it, from 1 to 8.
int bz_read_orientation(bz_bytes file, bz_photo_format format, VipsImage *header);
// The colour space that a PNG or HEIF file names by number. Zeroes where it names none.
bz_colour_space bz_named_colour_space(bz_bytes file, bz_photo_format format);

// ---- colours.c ----

// The ICC profile that `header`'s pixels need. Empty where it has none, or one for sRGB.
bz_bytes bz_profile_to_apply(VipsImage *header);

typedef struct {
    bz_bytes profile;
    bool keeps_alpha;
    bool is_wide; // 16 bits a channel in place of 8
} bz_conversion;
// RGB or RGBA. `scope` owns it, and NULL means that libvips failed.
VipsImage *bz_convert_to_rgb(VipsObject *scope, VipsImage *in, bz_conversion conversion);
