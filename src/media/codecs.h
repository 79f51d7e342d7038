// What the two codec modules offer. Their libraries are large and slow to load, so each is opened
// when it is first needed: libbrazen-media.so has libvips, and libbrazen-video.so has FFmpeg.
#pragma once

#include "base/arena.h"
#include "base/file.h"

#include <stdatomic.h>

#define BZ_MAX_PHOTO_PIXELS ((int64_t)1 << 28)

// Both modules give pixels as a viewer shows them: 8-bit sRGB [H,W,3], upright, square, and over
// white where they were transparent.
typedef struct {
    int width, height; // of the current frame
    double frames_per_second;
    int64_t length;    // in frames, as the header has it; 0 when unknown
    bool is_paged;     // its frames are a document's pages
    bool sizes_differ; // between pages
    bool is_real_time; // a camera or a stream, which does not wait for its reader
} bz_video_info;

// ---- Videos ----

typedef struct bz_video bz_video; // being read
typedef struct bz_movie bz_movie; // being written

typedef enum { BZ_FILE, BZ_PIPE, BZ_CAMERA, BZ_STREAM } bz_source_kind;
typedef struct {
    const char *path; // "-" is the standard input, and a stream's is its URL
    bz_source_kind kind;
    const atomic_bool *stop; // may be NULL; setting it ends any wait with BRAZEN_CANCELLED
} bz_source;

// Colours named by the numbers of ITU-T H.273, as videos, HEIF and PNG name them.
typedef struct {
    int primaries, transfer;
} bz_colour_space;
enum { BZ_BT2020 = 9, BZ_DCI_P3 = 11, BZ_DISPLAY_P3 = 12, BZ_PQ = 16, BZ_HLG = 18 };
static inline bool bz_is_hdr(bz_colour_space space) {
    return space.transfer == BZ_PQ || space.transfer == BZ_HLG;
}
static inline bool bz_exceeds_srgb(bz_colour_space space) {
    return bz_is_hdr(space) || space.primaries == BZ_BT2020 || space.primaries == BZ_DCI_P3 ||
           space.primaries == BZ_DISPLAY_P3;
}

// Tone-maps u16 RGB or RGBA [H,W,3 or 4] to 8-bit sRGB with as many channels.
typedef brazen_status bz_colour_mapper(const brazen_tensor *wide, bz_colour_space space,
                                       uint8_t *out, brazen_error *err);

typedef struct {
    bool found; // false at the end, when the last frame stays the current one
    double seconds;
    bz_bytes photo; // in a pipe of photos, the frame's whole file, which is left undecoded
} bz_video_frame;

typedef struct {
    const char *version;
    brazen_status (*start)(brazen_error *err);
} bz_module;

typedef struct {
    bz_module module;

    // `*out` is set even on failure: close it whatever happens.
    brazen_status (*open)(bz_source source, bz_video **out, bz_video_info *info, brazen_error *err);
    // Reads to the end without decoding, so the video is of no further use.
    brazen_status (*count_frames)(bz_video *video, int64_t *count, brazen_error *err);
    brazen_status (*next_frame)(bz_video *video, bz_video_frame *out, brazen_error *err);
    brazen_status (*pixels)(bz_video *video, uint8_t *rgb, brazen_error *err);
    void (*close)(bz_video *video);
    bz_colour_mapper *map_colours;

    // H.264 in MP4. The file takes its name in `finish_movie`. Close it whatever happens.
    brazen_status (*create_movie)(const char *path, const bz_video_info *info, bz_movie **out,
                                  brazen_error *err);
    brazen_status (*add_frame)(bz_movie *movie, const uint8_t *rgb, double seconds,
                               brazen_error *err);
    brazen_status (*finish_movie)(bz_movie *movie, brazen_error *err);
    void (*close_movie)(bz_movie *movie);

    // f32 [H,W] or [H,W,3].
    brazen_status (*encode_exr)(const brazen_tensor *image, bz_arena *arena, bz_bytes *out,
                                brazen_error *err);
} bz_video_codecs;

// ---- Photos, with their pages or their frames of animation ----

typedef struct bz_photo bz_photo;
typedef enum { BZ_JPEG, BZ_PNG, BZ_WEBP, BZ_GIF, BZ_TIFF, BZ_HEIF, BZ_PNM } bz_photo_format;

typedef struct {
    bz_module module;

    // Borrows `file`. `*out` is set even on failure: close it whatever happens.
    brazen_status (*open)(bz_bytes file, bz_photo_format format, bz_photo **out,
                          bz_video_info *info, brazen_error *err);
    // Goes to the next frame, which must exist, and updates the size in `info`.
    brazen_status (*next_frame)(bz_photo *photo, bz_video_info *info, double *seconds,
                                brazen_error *err);
    // Once for each frame at most. `map_colours` is called only for HDR or wide-gamut pixels that
    // have no ICC profile.
    brazen_status (*pixels)(bz_photo *photo, bz_colour_mapper *map_colours, uint8_t *rgb,
                            brazen_error *err);
    void (*close)(bz_photo *photo);

    // [H,W] or [H,W,3]. `suffix` is ".png" (u8 or u16) or ".jpg" (u8).
    brazen_status (*encode)(const brazen_tensor *image, const char *suffix, bz_arena *arena,
                            bz_bytes *out, brazen_error *err);
    // One line, `pixels` to the em, as u8 [H,W] that says how much ink each pixel has.
    brazen_status (*render_text)(const char *text, int pixels, bz_arena *arena, brazen_tensor *out,
                                 brazen_error *err);
} bz_photo_codecs;

// ---- Loading (codecs.c) ----

const char *bz_library_path(void); // of the libbrazen in use
// The modules stay loaded.
brazen_status bz_load_photo_codecs(const bz_photo_codecs **out, brazen_error *err);
brazen_status bz_load_video_codecs(const bz_video_codecs **out, brazen_error *err);

// Writes a PNG, a JPEG or an OpenEXR file, as the path's extension says, atomically.
brazen_status bz_write_image(const char *path, const brazen_tensor *image, brazen_error *err);
