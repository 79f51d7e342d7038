// A pipeline from the inside. pipeline.c has the caller's side, pipeline_lanes.c the making of
// lanes, and the other two files the threads' side.
#pragma once

#include "media/pipeline.h"

#include <pthread.h>

enum { BZ_MAX_LANES = 17, BZ_MAX_WORKERS = 64, BZ_KNOWN_NOTES = 1024 };
// Bounds on decoded pixels. A batch ends once it has the first; the others are for what waits for
// a lane, and for what the lanes have taken and the caller has not.
enum { BZ_BATCH_BYTES = 128 << 20, BZ_WAITING_BYTES = 512 << 20, BZ_TAKEN_BYTES = 256 << 20 };

typedef struct bz_queued_item {
    bz_item item;
    struct bz_queued_item *next;
    struct bz_queued_input *input;
    enum { BZ_PREDICTING, BZ_PREDICTED, BZ_FINISHING, BZ_FINISHED } stage; // once a lane has it
    int64_t turn;                                                          // among its input's
    void *pixels; // of all its frames, from the predictor's pool
    size_t bytes;
    bool has_frames;
    brazen_frame *given; // the same frames as the predictor takes them, in memory after the next
    brazen_tensor frames[];
} bz_queued_item;

typedef struct {
    bz_queued_item *first, *last;
    int count;
    size_t bytes;
} bz_item_queue;

typedef struct bz_queued_input {
    bz_input input;
    struct bz_queued_input *next;
    atomic_bool stop;
    bz_item_queue waiting; // decoded, and not yet with a lane
    bz_queued_item *end;   // made beforehand, so that ending cannot fail
    bool is_read;          // its last item is among those waiting
    bool was_given;        // as frames
    int64_t dropped, turns_given, turns_finished;
    char precision[sizeof((bz_item){0}.precision)]; // of its last frame, which its end is given
    brazen_status status;                           // of the first item that failed
    brazen_error error;
    bz_source_kind kind;
    const char *second; // NULL, or the path that follows the first
    char path[];
} bz_queued_input;

// On a GPU they take turns, so that one's copies overlap another's kernels. On a CPU the first has
// all threads. Narrow ones, which share those out, take over while inputs are waiting: threads that
// work on one photo wait for each other, most of all for one that has lost its core to a reader.
typedef struct {
    bz_pipeline *pipeline;
    brazen_context *context;
    brazen_predictor *predictor;
    bz_queued_item **items; // these three have room for a batch
    brazen_frame *frames;
    brazen_prediction **predictions;
    pthread_t thread;
    int64_t batches_run; // the lock guards these two
    double least_seconds;
} bz_lane;

struct bz_pipeline {
    bz_pipeline_options options;
    int frame_count, batch, threads, most_workers;
    bool takes_pairs, takes_clips, is_on_gpu;
    bz_lane lanes[BZ_MAX_LANES];
    int open_lanes; // `lane_count` of them have a thread
    bool has_tried_narrow_lanes;
    _Atomic uint64_t notes[BZ_KNOWN_NOTES]; // hashes of those that were passed on
    int fork_generation;
    pthread_t workers[2 * BZ_MAX_WORKERS];
    int thread_count, worker_count;
    atomic_bool is_stopped;
    bz_queued_item *lent; // to the caller

    pthread_mutex_t lock; // guards the rest, and what is queued
    pthread_cond_t can_read, has_room, can_predict, can_finish, can_take;
    bz_queued_input *inputs, *last_input; // that the lanes are not through with, in order
    bz_queued_input *unread;              // the first of them that no reader has
    int open_inputs;                      // whose last item is yet to be taken
    size_t waiting_bytes;
    int waiting_given;   // these need no decoding, so few are enough
    bz_item_queue taken; // by the lanes, in order
    int lane_count, next_lane;
    bool has_narrow_lanes, is_closed, is_ending;
};

bz_queued_item *bz_new_item(const bz_pipeline *pipeline, bz_queued_input *input);
void bz_free_item(const bz_pipeline *pipeline, bz_queued_item *item);
// Gives the item's frames these shapes, and memory of its own.
brazen_status bz_allocate_frames(const bz_pipeline *pipeline, bz_queued_item *item,
                                 const brazen_tensor *like, brazen_error *err);
brazen_status bz_copy_frames(const bz_pipeline *pipeline, bz_queued_item *item,
                             const brazen_tensor *frames, brazen_error *err);

static inline brazen_status bz_cancel_item(brazen_error *err) {
    return bz_fail(err, BRAZEN_CANCELLED, "cancelled");
}

// For the caller's thread. Starting gives each open lane a thread, and is false if it cannot.
brazen_status bz_open_lanes(bz_pipeline *pipeline, brazen_error *err);
bool bz_start_lanes(bz_pipeline *pipeline);
void bz_add_narrow_lanes(bz_pipeline *pipeline); // once that has become worth it
void bz_close_lanes(bz_pipeline *pipeline);

// These need the lock.
bool bz_is_lanes_turn(const bz_lane *lane);
int bz_ready_count(const bz_pipeline *pipeline);
void bz_wake_lanes(bz_pipeline *pipeline); // if there is a batch for one
bz_queued_item *bz_pop_waiting(bz_pipeline *pipeline, bz_queued_input *input);
void bz_queue_item(bz_pipeline *pipeline, bz_queued_item *item);
bz_queued_item *bz_pop_item(bz_item_queue *queue);

// The threads. The second takes a bz_lane, and the others the pipeline.
void *bz_read_inputs(void *pipeline);
void *bz_predict_batches(void *lane);
void *bz_finish_items(void *pipeline);
