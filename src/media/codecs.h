// What the media module offers. libvips and FFmpeg are large and slow to load, so they sit in
// libbrazen-media.so, which the command opens when it first needs a codec.
#pragma once

#include "base/arena.h"
#include "base/file.h"

#define BZ_MAX_PHOTO_PIXELS ((int64_t)1 << 28)

typedef struct bz_video bz_video; // being read
typedef struct bz_movie bz_movie; // being written

typedef struct {
    int width, height; // upright
    double frames_per_second;
    double pixel_ratio; // width / height; 0 when unknown
    int64_t length;     // in frames, as the file's header has it; 0 when unknown
} bz_video_info;

// Images are tensors [H,W] or [H,W,3] in RGB order.
typedef struct {
    const char *version;
    brazen_status (*start)(brazen_error *err);

    bool (*is_photo)(bz_bytes file);
    // Upright u8 RGB, whatever the file holds.
    brazen_status (*decode_photo)(bz_bytes file, bz_arena *arena, brazen_tensor *out,
                                  brazen_error *err);
    // `suffix` is ".png" (u8 or u16) or ".jpg" (u8).
    brazen_status (*encode_photo)(const brazen_tensor *image, const char *suffix, bz_arena *arena,
                                  bz_bytes *out, brazen_error *err);
    brazen_status (*encode_exr)(const brazen_tensor *image, bz_arena *arena, bz_bytes *out,
                                brazen_error *err);

    // `*out` is set even on failure: close it whatever happens.
    brazen_status (*open_video)(const char *path, bz_video **out, bz_video_info *info,
                                brazen_error *err);
    // Reads to the end without decoding, so the video is of no further use.
    brazen_status (*count_frames)(bz_video *video, int64_t *count, brazen_error *err);
    // At the end `*found` is false, and the last frame stays the current one.
    brazen_status (*next_frame)(bz_video *video, bool *found, double *seconds, brazen_error *err);
    brazen_status (*frame_pixels)(bz_video *video, uint8_t *rgb, brazen_error *err);
    void (*close_video)(bz_video *video);

    // H.264 in MP4. The file takes its name in `finish_movie`. Close it whatever happens.
    brazen_status (*create_movie)(const char *path, const bz_video_info *info, bz_movie **out,
                                  brazen_error *err);
    brazen_status (*add_frame)(bz_movie *movie, const uint8_t *rgb, double seconds,
                               brazen_error *err);
    brazen_status (*finish_movie)(bz_movie *movie, brazen_error *err);
    void (*close_movie)(bz_movie *movie);
} bz_codecs;

const char *bz_library_path(void); // of the libbrazen in use
// The module stays loaded.
brazen_status bz_load_codecs(const bz_codecs **out, brazen_error *err);

// Writes u8 or u16 as PNG and f32 as OpenEXR, atomically.
brazen_status bz_write_image(const char *path, const brazen_tensor *image, brazen_error *err);
