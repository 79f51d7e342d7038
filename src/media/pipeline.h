// Photos, videos and live sources through a model, with every stage overlapped:
//
//   added ─> decoded ─────> predicted ──────> finished ─────> taken
//            on all cores   in batches, by    on all cores    in the order of the inputs
//                           a few lanes
//
// Each stage holds a bounded number of frames and bytes. One thread makes all the calls below.
#pragma once

#include "media/formats.h"

#include <brazen/vision.h>

typedef struct bz_pipeline bz_pipeline;

typedef struct {
    void *tag;     // the caller's
    bool is_live;  // a pipe, a camera or a stream, which cannot be read again
    bool is_video; // its frames are predicted one by one
    bz_video_info info;
} bz_input;

// A photo, a clip for a video model, or a frame of a video. A video's end, and an input that has
// failed, is an item with no frames and no prediction.
typedef struct {
    const bz_input *input;
    bool is_last; // of its input; only such an item is taken with a failure
    brazen_status status;
    brazen_error error; // does not name the input

    const brazen_tensor *frames; // only of what the pipeline has decoded
    int64_t index;               // in the video
    double seconds;              // when it is shown
    int64_t dropped;             // how many of the input's earlier frames came too late to be run
    brazen_prediction *prediction;
    bool is_prediction_taken; // `finish` sets this to make it its own
    char precision[16];
    void *attachment; // what `finish` has left for the caller
} bz_item;

typedef struct {
    brazen_engine *engine;
    brazen_context_options context; // its reporter is called from the pipeline's threads
    brazen_predictor_options predictor;
    // May be NULL. Gets each item that will be taken, on any thread, but those of one input one at
    // a time and in order. Its failure ends that input.
    brazen_status (*finish)(void *user, bz_item *item, brazen_error *err);
    void (*discard)(void *attachment); // once its item is over
    void *user;
} bz_pipeline_options;

// `*out` is set even on failure: destroy it whatever happens.
brazen_status bz_create_pipeline(const bz_pipeline_options *options, bz_pipeline **out,
                                 brazen_error *err);
void bz_destroy_pipeline(bz_pipeline *pipeline); // NULL does nothing
// Resting stops it, drops what is left and ends its threads. It keeps its contexts and page-locked
// memory, which take a GPU longer to make than a hundred frames do, for the next start.
void bz_rest_pipeline(bz_pipeline *pipeline);
brazen_status bz_restart_pipeline(bz_pipeline *pipeline, brazen_error *err);
// A forked child has none of its threads, and may only destroy it.
brazen_status bz_check_pipeline_process(const bz_pipeline *pipeline, brazen_error *err);
// For asking what it is, and not for predicting.
const brazen_predictor *bz_pipeline_predictor(const bz_pipeline *pipeline);

// Add inputs for as long as this holds, or close the pipeline; else a batch may wait for ever.
bool bz_wants_input(bz_pipeline *pipeline);
// A file, or anything else that bz_source_kind_of knows. A model for pairs takes a `second`
// photo with a photo, and without one each frame of a video with the next. Otherwise that is NULL.
brazen_status bz_add_path(bz_pipeline *pipeline, const char *path, const char *second, void *tag,
                          brazen_error *err);
// As many frames as one prediction takes. Those on the host are copied, and those on a GPU must
// last until their item is taken.
brazen_status bz_add_frames(bz_pipeline *pipeline, const brazen_frame *frames, int count, void *tag,
                            brazen_error *err);
void bz_close_pipeline(bz_pipeline *pipeline); // no more inputs will come
// Closes it, and ends each input that is not through with BRAZEN_CANCELLED.
void bz_stop_pipeline(bz_pipeline *pipeline);

// The next item, which lasts until the next call. NULL if there is none within the time.
const bz_item *bz_take_item(bz_pipeline *pipeline, int milliseconds);
bool bz_is_drained(bz_pipeline *pipeline); // it is closed, and everything has been taken
