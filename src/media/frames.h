// A photo, a video or a .npy array of either, told apart by content and read frame by frame.
#pragma once

#include "media/codecs.h"

#include <brazen/vision.h>

typedef struct {
    const char *path;
    bool is_video;
    bz_video_info info;
    double seconds; // when the current frame is shown

    bz_arena arena;
    bz_bytes file;
    const uint8_t *pixels; // of all frames, unless `video` has them
    int64_t position;      // how many frames have been passed
    const bz_codecs *codecs;
    bz_video *video;
} bz_frames;

// Errors do not name the path. Close `out` whatever happens.
brazen_status bz_open_frames(const char *path, bz_frames *out, brazen_error *err);
void bz_close_frames(bz_frames *frames);

// At the end `*found` is false, and the last frame stays the current one. Having none is an error.
brazen_status bz_next_frame(bz_frames *frames, bool *found, brazen_error *err);
// A u8 tensor [H,W,3] with room for a frame. Its data is NULL when memory runs out.
brazen_tensor bz_new_frame(const bz_frames *frames, bz_arena *arena);
brazen_status bz_copy_frame(bz_frames *frames, const brazen_tensor *to, brazen_error *err);

// What one prediction takes: the first frame, or those that a video model picks. They last until
// `frames` is closed.
brazen_status bz_read_clip(bz_frames *frames, const brazen_predictor *predictor,
                           const brazen_reporter *reporter, brazen_tensor **out, brazen_error *err);

// For picking a folder's files. What a file holds is told by its content.
bool bz_has_media_extension(const char *name);
