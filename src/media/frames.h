// A photo, a video, a .npy array of either, or a live source, read frame by frame.
#pragma once

#include "media/formats.h"

#include <brazen/vision.h>

typedef struct {
    bz_source source;
    bool is_video; // or anything else with several frames
    bz_video_info info;
    int64_t position; // how many frames have been reached
    double seconds;   // when the current one is shown

    bz_arena arena;
    bz_bytes file;
    void *heap;           // that holds the file, unless it is mapped
    const uint8_t *array; // all frames of a .npy file
    const bz_photo_codecs *photo_codecs;
    bz_photo *photo;
    const bz_video_codecs *video_codecs;
    bz_video *video;
} bz_frames;

// Errors do not name the path. Close `out` whatever happens.
brazen_status bz_open_frames(const char *path, bz_frames *out, brazen_error *err);
brazen_status bz_open_source(bz_source source, bz_frames *out, brazen_error *err);
void bz_close_frames(bz_frames *frames);

// At the end `*found` is false, and the last frame stays the current one. Having none is an error.
brazen_status bz_next_frame(bz_frames *frames, bool *found, brazen_error *err);
// A u8 tensor [H,W,3] with room for the current frame. Its data is NULL when memory runs out.
brazen_tensor bz_new_frame(const bz_frames *frames, bz_arena *arena);
// Once for each frame at most.
brazen_status bz_copy_frame(bz_frames *frames, const brazen_tensor *to, brazen_error *err);

// The pixels of a file in memory that holds one photo. They last until `frames` is closed, which
// it must be whatever happens.
brazen_status bz_decode_photo(bz_bytes file, bz_frames *frames, brazen_tensor *out,
                              brazen_error *err);

// What one prediction takes: the first frame, or those that a video model picks. They last until
// `frames` is closed.
brazen_status bz_read_clip(bz_frames *frames, const brazen_predictor *predictor,
                           const brazen_reporter *reporter, brazen_tensor **out, brazen_error *err);
