// The result files of `brazen run`: what may be replaced, and how each takes its name only when it
// is whole.
#pragma once

#include "cli/run_files.h"
#include "media/codecs.h"

typedef struct {
    const char *path;
    bool overwrites;
    bool is_new; // this run made it, so nothing in it can clash
    bz_provenance provenance;
    bz_file_set inputs; // never replaced
} bz_output_folder;

// Fails if something has `name` that a result made from `origin` may not replace. That is NULL for
// a pipe, a camera or a stream, which can never be shown to be the same again.
brazen_status bz_check_replaceable(const bz_output_folder *folder, const char *name,
                                   const char *origin, brazen_error *err);

// One file, or a folder with a file for each frame.
typedef struct {
    const bz_output_folder *folder;
    const char *name, *path, *origin; // the name is within the folder

    // At most one of these three is in use.
    const bz_video_codecs *codecs;
    bz_movie *movie;

    bz_new_file *array; // a .npy file that grows by a row at a time
    brazen_tensor layout;

    char *frames; // the folder that they go to for now
    int frames_descriptor;
} bz_output;

// Checks that it may be written, and makes its parent folders. Close it whatever happens.
brazen_status bz_open_output(const bz_output_folder *folder, const char *name, const char *origin,
                             bz_arena *arena, bz_output *out, brazen_error *err);
// Gives it its name, unless it was written straight to `path`, and records where it came from.
brazen_status bz_commit_output(bz_output *output, brazen_error *err);
void bz_close_output(bz_output *output); // drops what was not committed

brazen_status bz_add_movie_frame_to(bz_output *output, const brazen_tensor *rgb,
                                    double frames_per_second, double seconds, brazen_error *err);
brazen_status bz_add_row(bz_output *output, const brazen_tensor *row, brazen_error *err);
// Takes back the last rows.
brazen_status bz_keep_rows(bz_output *output, int64_t count, brazen_error *err);
// The folder to write frames to. With `in_place` they replace the old ones at once and show as they
// come; otherwise only on committing.
brazen_status bz_frames_folder(bz_output *output, bool in_place, const char **out,
                               brazen_error *err);
