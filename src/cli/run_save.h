// Writing one input's results as the files that `--save` asks for.
#pragma once

#include "cli/run_depth.h"
#include "cli/run_output.h"
#include "media/draw.h"
#include "media/pipeline.h"

// What is to be written, for every input alike.
typedef struct {
    bz_output_folder folder;
    brazen_result_kind kind;
    const char *words; // of --save; NULL for the usual ones
    bool saves_nothing;
    bz_depth_style style;
    bz_words labels;            // the user's, if any
    atomic_bool is_interrupted; // so that a file's held frames are no longer wanted
} bz_save_options;

// Checks `--save`, and sets `words` and `saves_nothing`.
brazen_status bz_choose_formats(const char *words, bool has_folder, bz_save_options *options,
                                brazen_error *err);
// Fails if a result of any input would replace what it may not. `example` shows their names.
brazen_status bz_check_all_results(const bz_save_options *options, const bz_run_inputs *inputs,
                                   const bz_item *example, bool takes_clips, brazen_error *err);

typedef struct {
    const char *key; // what follows the stem, such as "depth.png"
    bz_output output;
} bz_saved;

// Fill in the first two members, and close it whatever happens. It sends no notes, so any one
// thread at a time may use it.
typedef struct bz_saver {
    const bz_save_options *options;
    const bz_run_input *input;

    bz_input source;
    bz_arena arena, scratch; // the second lasts for one file of one prediction
    const char *origin;
    BZ_LIST(bz_saved) files;
    int64_t frame_count;
    bz_typesetter typesetter;
    bz_depth_scale colour_scale, level_scale;
    int64_t unfit_pixels; // that a 16-bit picture could not hold
    int64_t empty_meshes;
} bz_saver;

brazen_status bz_save_item(bz_saver *saver, const bz_item *item, brazen_error *err);
brazen_status bz_finish_saving(bz_saver *saver, brazen_error *err);
void bz_close_saver(bz_saver *saver);

// ---- For the formats ----

typedef struct {
    int64_t index;
    double seconds;
} bz_frame_time;

typedef struct bz_format_row bz_format_row;
// `result` is the file's own where there is one for each, and else the one that the format needs.
typedef brazen_status bz_save_function(bz_saver *saver, const bz_format_row *format,
                                       const bz_item *item, const brazen_tensor *result,
                                       brazen_error *err);

struct bz_format_row {
    const char *word;      // in --save
    const char *name;      // after the stem; NULL gives a file for each result, with its name
    const char *extension; // for a photo
    const char *needs;     // a result that the model may lack, or NULL
    bz_save_function *save;
    unsigned kinds, usual_for, usual_for_video; // bits by brazen_result_kind
    bool is_picture;                            // a video's is a movie
};
// In run_formats.c. It ends with an empty row.
extern const bz_format_row bz_formats[];

// For the file, or this frame's file. The caller then writes it.
brazen_status bz_result_path(bz_saver *saver, const bz_format_row *format, bz_frame_time frame,
                             const char **out, brazen_error *err);
// A picture file, or the next frame of a movie.
brazen_status bz_save_image(bz_saver *saver, const bz_format_row *format, bz_frame_time frame,
                            const brazen_tensor *image, brazen_error *err);
brazen_status bz_save_array(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                            const brazen_tensor *array, brazen_error *err);
// Whether an earlier run left this file for the same input.
bool bz_has_old_result(bz_saver *saver, const bz_format_row *format);
// For a file that this prediction does not give, so that an earlier run's is not taken for it.
brazen_status bz_drop_old_result(bz_saver *saver, const bz_format_row *format, brazen_error *err);
// In the scratch arena.
brazen_status bz_new_image(bz_saver *saver, brazen_dtype dtype, brazen_shape shape,
                           brazen_tensor *out, brazen_error *err);
static inline bz_frame_time bz_time_of(const bz_item *item) {
    return (bz_frame_time){item->index, item->seconds};
}
