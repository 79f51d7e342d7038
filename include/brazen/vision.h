// Pixels in, results out. A predictor prepares photos as the model's authors do, runs the model and
// finishes its outputs, all on the context's device. It is in libbrazen-runtime as well as
// libbrazen. See docs/vision.md.
#ifndef BRAZEN_VISION_H
#define BRAZEN_VISION_H

#include <brazen/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct brazen_predictor brazen_predictor; // For one thread at a time, like its context.

// The names of a predictor's results. H and W are the photo's. All are f32 unless stated.
typedef enum {
    BRAZEN_RESULT_TENSORS = 1, // the model's own outputs, in their own types
    BRAZEN_RESULT_CLASSES,     // "logits" and "probabilities" [classes]
    BRAZEN_RESULT_DEPTH,       // "depth" [H,W]
    // "depth" [H,W] and "points" [H,W,3], infinite outside "mask" (bool [H,W]); "intrinsics" [3,3],
    // in units of the photo's width and height; "normal" [H,W,3] if the model has it.
    BRAZEN_RESULT_GEOMETRY,
    // "boxes" [n,4] (x0, y0, x1, y1 in the photo's pixels), "scores" [n] and "classes" (i32 [n]),
    // best first; "masks" (bool [n,H,W]) and "keypoints" [n,points,3] (x, y, score) if the model
    // has them. Of oriented boxes, "oriented" [n,5] has the centre, the size and the clockwise
    // angle in radians, and "boxes" the upright ones around them.
    BRAZEN_RESULT_BOXES,
    // "segments" (u8 or u16 [H,W]); the "classes" (i32 [n]) in it and their "shares" [n], largest
    // first.
    BRAZEN_RESULT_SEGMENTS,
    BRAZEN_RESULT_PICTURE, // "image": u8 [h,w,3] or [h,w], the photo's size times the model's scale
    BRAZEN_RESULT_EMBEDDING, // "embedding" [width]
} brazen_result_kind;

typedef struct {
    // A name such as "imagenet", or JSON (docs/recipes.md). A name, or JSON with a "base" or an
    // "input", replaces the engine's recipe; other JSON changes the members that it names.
    const char *recipe;
    int width, height; // the size to run the model at, in place of the one that the recipe picks
    bool stretch;      // resize the whole photo to that size, where the recipe would crop it
    double fov_x;      // geometry: the horizontal field of view in degrees, where it is known
    int64_t batch;     // photos in one run of brazen_predict_many; 0 suits the device
    const double *score, *iou; // boxes: the least score kept, and the overlap that suppresses
    const char *results;       // the only ones to make, such as "depth, mask"; NULL is all
    void *reserved[4];
} brazen_predictor_options;

// Borrows `context`, chooses its plans, and sends notes to its reporter. `options` may be NULL.
// The caller owns `*out`, which is NULL on failure.
BRAZEN_API brazen_status brazen_predictor_create(brazen_context *context,
                                                 const brazen_predictor_options *options,
                                                 brazen_predictor **out, brazen_error *err);
BRAZEN_API void brazen_predictor_destroy(brazen_predictor *predictor); // NULL does nothing

BRAZEN_API brazen_result_kind brazen_predictor_kind(const brazen_predictor *predictor);
// The recipe in use, as JSON. It lives as long as the predictor.
BRAZEN_API const char *brazen_predictor_recipe(const brazen_predictor *predictor);
// For depth: whether it is in metres, and its authors' colours, "spectral" or "inferno".
BRAZEN_API bool brazen_predictor_is_metric(const brazen_predictor *predictor);
BRAZEN_API const char *brazen_predictor_colours(const brazen_predictor *predictor);
// The name of a class, or NULL if the engine has none for it. It lives as long as the engine.
BRAZEN_API const char *brazen_predictor_label(const brazen_predictor *predictor, int64_t index);

// How many frames one prediction takes: 1 unless the model is for video or for pairs.
BRAZEN_API int brazen_predictor_frame_count(const brazen_predictor *predictor);
// Whether those are two photos for two inputs, as optical flow and stereo take.
BRAZEN_API bool brazen_predictor_takes_pairs(const brazen_predictor *predictor);
// Which frame of a video of `length` frames goes in place `index`. The numbers never decrease.
BRAZEN_API int64_t brazen_predictor_pick_frame(const brazen_predictor *predictor, int index,
                                               int64_t length, double frames_per_second);

// Each frame is a u8 tensor [H,W,3] in RGB order, on the host or the context's GPU. The work has
// finished on return.
BRAZEN_API brazen_status brazen_predict(brazen_predictor *predictor, const brazen_tensor *frames,
                                        int frame_count, brazen_error *err);

// The last prediction's results. They are in host memory, and hold until the next prediction.
BRAZEN_API int brazen_predictor_result_count(const brazen_predictor *predictor);
BRAZEN_API const brazen_tensor *brazen_predictor_result(const brazen_predictor *predictor,
                                                        int index);
// NULL when there is no result of that name.
BRAZEN_API const brazen_tensor *brazen_predictor_find(const brazen_predictor *predictor,
                                                      const char *name);

// ---- Many photos ----

// One photo's results, in host memory unless they were kept on the device. Any thread may read and
// destroy it, also once its predictor is gone.
typedef struct brazen_prediction brazen_prediction;

// How many photos to give brazen_predict_many at a time.
BRAZEN_API int brazen_predictor_batch(const brazen_predictor *predictor);
// Predicts `count` photos of any sizes, or clips one after another, and runs those that share a
// plan as a batch. Each gets the result that it has alone, within the precision's tolerance. The
// caller owns `out[0]` to `out[count - 1]`, which are all NULL on failure.
BRAZEN_API brazen_status brazen_predict_many(brazen_predictor *predictor,
                                             const brazen_tensor *frames, int count,
                                             brazen_prediction **out, brazen_error *err);
BRAZEN_API void brazen_prediction_destroy(brazen_prediction *prediction); // NULL does nothing
BRAZEN_API const brazen_tensor *brazen_prediction_results(const brazen_prediction *prediction,
                                                          int *count);
// NULL when there is no result of that name.
BRAZEN_API const brazen_tensor *brazen_prediction_find(const brazen_prediction *prediction,
                                                       const char *name);

// How many classes the model tells apart; 0 where it has none, or its outputs do not show it.
BRAZEN_API int brazen_prediction_class_count(const brazen_prediction *prediction);
// As brazen_predictor_label, but NULL if the engine's names are for another number of classes.
BRAZEN_API const char *brazen_prediction_label(const brazen_prediction *prediction, int64_t index);

// Host memory for frames, which a GPU copies fastest from. NULL when memory runs out. Any thread
// may call these two. Free it before the predictor is destroyed; NULL does nothing.
BRAZEN_API void *brazen_predictor_allocate(const brazen_predictor *predictor, size_t bytes);
BRAZEN_API void brazen_predictor_free(const brazen_predictor *predictor, void *memory);

// ---- Frames as cameras and decoders give them ----

// Each has 8 bits a sample. Alpha is ignored.
typedef enum { BRAZEN_RGB = 0, BRAZEN_BGR, BRAZEN_RGBA, BRAZEN_BGRA, BRAZEN_NV12 } brazen_format;
typedef enum { BRAZEN_BT601 = 0, BRAZEN_BT709, BRAZEN_BT2020 } brazen_yuv_matrix;

typedef struct {
    const void *data; // the top row; of NV12, its luma
    int width, height;
    brazen_format format;
    brazen_memory memory;
    int64_t pitch; // bytes from one row to the next; 0 where there is no gap

    // NV12 has a pair U, V for each 2x2 pixels. By default those rows follow the luma's, at its
    // pitch, and the levels are BT.601's from 16 to 235, as OpenCV and FFmpeg assume.
    const void *chroma;
    int64_t chroma_pitch;
    brazen_yuv_matrix matrix;
    bool full_range; // from 0 to 255
    void *reserved[4];
} brazen_frame;

typedef struct {
    void *stream; // the CUstream that the work goes into; NULL is the default stream
    // Leaves the results on the context's device, and on a GPU only queues the work. Since their
    // sizes cannot then depend on data, "boxes", "scores", "classes" and "keypoints" have a row for
    // as many boxes as the recipe may keep, and "count" (i32 []) says how many are not just zeros.
    // Segments lack "classes" and "shares". Only a detector's "masks" make the call wait.
    bool keep_on_device;
    // Gives dense memory on that device for each result that is not empty, or NULL for want of it.
    // Without this function, results are in memory that holds until the next prediction.
    void *(*allocate)(void *user, const brazen_tensor *result);
    void *user;
    void *reserved[6];
} brazen_predict_options;

// brazen_predict_many, for frames of any format. `options` may be NULL.
//
// Frames on the host may change on return, and those on the GPU once the stream has passed the
// work. Queued work is not repeated in FP32 after an overflow: see brazen_predictor_status.
// A CUDA graph that captures it may be launched for as long as the predictor lives.
BRAZEN_API brazen_status brazen_predict_frames(brazen_predictor *predictor,
                                               const brazen_frame *frames, int count,
                                               const brazen_predict_options *options,
                                               brazen_prediction **out, brazen_error *err);
// Waits for the queued predictions, and returns BRAZEN_RUN_FAULT for the first that went wrong.
// Unless this is called, the first prediction that follows its end returns that, and runs nothing.
BRAZEN_API brazen_status brazen_predictor_status(brazen_predictor *predictor, brazen_error *err);

// ---- Classes ----

// Fills `top` with the indices of the highest logits, best first: equal ones in their own order,
// and NaN last. Returns how many, which is the smaller of the two counts.
BRAZEN_API int brazen_top_classes(const float *logits, int class_count, int *top, int top_count);

#ifdef __cplusplus
}
#endif
#endif
