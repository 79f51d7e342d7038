// Writing one input's results as the files that `--save` asks for.
#pragma once

#include "cli/run_files.h"
#include "media/frames.h"
#include "media/pictures.h"

#include <brazen/vision.h>

typedef struct {
    const brazen_tensor *photo, *results;
    int count;
    double seconds; // into the video
} bz_prediction;
const brazen_tensor *bz_result_named(const bz_prediction *prediction, const char *name); // or NULL

// The horizontal (axis 0) or vertical field of view of "intrinsics", in degrees.
double bz_field_of_view(const brazen_tensor *intrinsics, int axis);

// What is to be written, for every input alike.
typedef struct {
    const char *folder;
    brazen_result_kind kind;
    unsigned formats;
    bz_depth_style style;
    bz_file_set inputs; // never overwritten
} bz_save_options;

// Sets `formats` from `--save`, or to the usual ones for `kind` when `words` is NULL.
brazen_status bz_choose_formats(const char *words, bool has_folder, bz_save_options *options,
                                brazen_error *err);

// A file, or for a video a folder with a file for each frame.
typedef struct {
    const char *name, *path; // the name is what follows the stem, such as "depth.png"
    bz_movie *movie;
    bz_new_file *stack; // a .npy array that grows by a frame at a time
    brazen_tensor layout;
} bz_saved;

// Fill in the first three members, and close it whatever happens. It sends no notes, so any one
// thread may use it.
typedef struct {
    const bz_save_options *options;
    const char *stem;
    const bz_video_info *video; // NULL for a single prediction

    bz_arena arena, scratch; // the second lasts for one prediction
    BZ_LIST(bz_saved) files;
    const bz_video_codecs *codecs;
    int64_t frame_count;
    int64_t too_far; // pixels that a 16-bit picture could not hold
    int64_t empty_meshes;
} bz_saver;

brazen_status bz_save_prediction(bz_saver *saver, const bz_prediction *prediction,
                                 brazen_error *err);
brazen_status bz_finish_saving(bz_saver *saver, brazen_error *err);
void bz_close_saver(bz_saver *saver);
