// Photos, videos and files of tensors, or folders of them, as samples that are read one at a time.
#pragma once

#include "media/frames.h"

#include <brazen/builder.h>

typedef struct {
    const char *path;
    int64_t length; // in frames: more than 1 only for a video
    double frames_per_second;
} bz_sample_file;

typedef struct {
    const bz_sample_file *file;
    int64_t first, last; // the same frame, but for a clip
} bz_sample_place;

// Zeroed, it is empty. It must not move once it has files.
typedef struct {
    // From one folder and from all the videos together, spread evenly. 0 is all of a folder.
    int most_files, most_frames;
    const brazen_reporter *reporter;

    brazen_sample_reader reader;
    BZ_LIST(bz_sample_file) all;
    BZ_LIST(bz_sample_place) places;
    int clip_frames; // 0 for single frames
    double clip_seconds;
    const char *open_path; // of `frames`, which stays open so that a video is decoded once
    bz_frames frames;
    bz_arena arena, last_sample;
} bz_sample_files;

// What calibration takes from videos.
#define BZ_CALIBRATION_FRAMES 256

// Borrows `path`.
brazen_status bz_add_sample_files(bz_sample_files *files, const char *path, brazen_error *err);
// Fills in `places` and `reader`, once all files have been added.
brazen_status bz_list_sample_places(bz_sample_files *files, brazen_error *err);
// The result lives in `arena`. Files of tensors are left for the library to read.
brazen_status bz_read_sample_file(bz_sample_files *files, int index, bz_arena *arena,
                                  brazen_sample *out, brazen_error *err);
void bz_close_sample_files(bz_sample_files *files);
