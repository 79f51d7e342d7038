#include "base/frame.h"
#include "base/lock.h"
#include "base/number.h"
#include "base/processors.h"
#include "base/shape.h"
#include "media/pipeline_state.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_CLIP_READERS = 4 }; // each has a video decoder, with threads of its own

// ---- Creating ----

static bool start_thread(bz_pipeline *pipeline, void *(*work)(void *)) {
    if (pthread_create(&pipeline->workers[pipeline->thread_count], NULL, work, pipeline))
        return false;
    pipeline->thread_count++;
    return true;
}

// A reader and a finisher. Beyond the first pair, those that cannot start are done without.
static bool add_workers(bz_pipeline *pipeline) {
    pipeline->worker_count++;
    return start_thread(pipeline, bz_read_inputs) && start_thread(pipeline, bz_finish_items);
}

brazen_status bz_create_pipeline(const bz_pipeline_options *options, bz_pipeline **out,
                                 brazen_error *err) {
    bz_pipeline *pipeline = *out = malloc(sizeof *pipeline);
    if (!pipeline) return bz_out_of_memory(err);
    *pipeline = (bz_pipeline){.options = *options,
                              .fork_generation = bz_fork_generation(),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_cond_t *const conditions[] = {&pipeline->can_read, &pipeline->has_room,
                                          &pipeline->can_predict, &pipeline->can_finish,
                                          &pipeline->can_take};
    for (int i = 0; i < BZ_COUNT(conditions); i++) pthread_cond_init(conditions[i], NULL);
    pipeline->threads = options->context.threads ? options->context.threads : bz_default_threads();
    BZ_TRY(bz_open_lanes(pipeline, err));
    pipeline->most_workers =
        (int)bz_min(pipeline->threads, pipeline->takes_clips ? MAX_CLIP_READERS : BZ_MAX_WORKERS);
    return bz_restart_pipeline(pipeline, err);
}

brazen_status bz_restart_pipeline(bz_pipeline *pipeline, brazen_error *err) {
    pipeline->is_stopped = pipeline->is_closed = pipeline->is_ending = false;
    pipeline->next_lane = 0;
    return bz_start_lanes(pipeline) && add_workers(pipeline)
               ? BRAZEN_OK
               : bz_fail(err, BRAZEN_SYSTEM_ERROR, "cannot start a thread");
}

brazen_status bz_check_pipeline_process(const bz_pipeline *pipeline, brazen_error *err) {
    if (pipeline->fork_generation == bz_fork_generation()) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                   "these predictions were begun before this process was forked; begin its own");
}

const brazen_predictor *bz_pipeline_predictor(const bz_pipeline *pipeline) {
    return pipeline->lanes->predictor;
}

// ---- Items ----

bz_queued_item *bz_new_item(const bz_pipeline *pipeline, bz_queued_input *input) {
    const size_t count = (size_t)pipeline->frame_count;
    bz_queued_item *item =
        calloc(1, sizeof *item + count * (sizeof *item->frames + sizeof *item->given));
    if (!item) return NULL;
    item->given = (brazen_frame *)(item->frames + count);
    item->input = input;
    item->item.input = &input->input;
    return item;
}

void bz_free_item(const bz_pipeline *pipeline, bz_queued_item *item) {
    if (!item) return;
    if (item->item.is_last) free(item->input);
    if (!item->item.is_prediction_taken) brazen_prediction_destroy(item->item.prediction);
    brazen_predictor_free(pipeline->lanes->predictor, item->pixels);
    if (item->item.attachment) pipeline->options.discard(item->item.attachment);
    free(item);
}

static brazen_status allocate_pixels(const bz_pipeline *pipeline, bz_queued_item *item,
                                     brazen_error *err) {
    item->pixels = brazen_predictor_allocate(pipeline->lanes->predictor, item->bytes);
    item->has_frames = item->pixels;
    return item->pixels ? BRAZEN_OK : bz_out_of_memory(err);
}

brazen_status bz_allocate_frames(const bz_pipeline *pipeline, bz_queued_item *item,
                                 const brazen_tensor *like, brazen_error *err) {
    for (int i = 0; i < pipeline->frame_count; i++) item->bytes += brazen_tensor_bytes(&like[i]);
    BZ_TRY(allocate_pixels(pipeline, item, err));
    char *next = item->pixels;
    for (int i = 0; i < pipeline->frame_count; i++) {
        item->frames[i] = (brazen_tensor){NULL, like[i].dtype, like[i].shape, next};
        item->given[i] = bz_rgb_frame(&item->frames[i]);
        next += brazen_tensor_bytes(&like[i]);
    }
    item->item.frames = item->frames;
    return BRAZEN_OK;
}

brazen_status bz_copy_frames(const bz_pipeline *pipeline, bz_queued_item *item,
                             const brazen_tensor *frames, brazen_error *err) {
    BZ_TRY(bz_allocate_frames(pipeline, item, frames, err));
    for (int i = 0; i < pipeline->frame_count; i++)
        memcpy(item->frames[i].data, frames[i].data, brazen_tensor_bytes(&frames[i]));
    return BRAZEN_OK;
}

// On a CPU the model needs the cores more than the copy does.
static brazen_status take_frames(const bz_pipeline *pipeline, bz_queued_item *item,
                                 const brazen_frame *frames, brazen_error *err) {
    const int threads = pipeline->is_on_gpu ? pipeline->threads : 1;
    for (int i = 0; i < pipeline->frame_count; i++) {
        BZ_TRY(bz_check_frame(&frames[i], err));
        if (frames[i].memory == BRAZEN_HOST) item->bytes += bz_packed_bytes(&frames[i]);
    }
    if (item->bytes) BZ_TRY(allocate_pixels(pipeline, item, err));
    item->has_frames = true;
    char *next = item->pixels;
    for (int i = 0; i < pipeline->frame_count; i++) {
        item->given[i] = frames[i];
        if (frames[i].memory != BRAZEN_HOST) continue;
        item->given[i] = bz_pack_frame(&frames[i], next, threads);
        next += bz_packed_bytes(&frames[i]);
    }
    return BRAZEN_OK;
}

// ---- Adding inputs ----

bool bz_wants_input(bz_pipeline *pipeline) {
    const int window = (pipeline->lane_count + 2) * pipeline->batch + 2 * pipeline->most_workers;
    pthread_mutex_lock(&pipeline->lock);
    const bool wants = !pipeline->is_closed && pipeline->open_inputs < window &&
                       pipeline->waiting_bytes < BZ_WAITING_BYTES &&
                       pipeline->waiting_given < (pipeline->lane_count + 1) * pipeline->batch;
    pthread_mutex_unlock(&pipeline->lock);
    return wants;
}

static bz_queued_input *new_input(const bz_pipeline *pipeline, const char *path, const char *second,
                                  void *tag) {
    const size_t size = strlen(path) + 1, second_size = second ? strlen(second) + 1 : 0;
    bz_queued_input *input = calloc(1, sizeof *input + size + second_size);
    if (!input) return NULL;
    memcpy(input->path, path, size);
    if (second) input->second = memcpy(input->path + size, second, second_size);
    input->input.tag = tag;
    input->end = bz_new_item(pipeline, input);
    if (!input->end) {
        free(input);
        return NULL;
    }
    input->end->item.is_last = true;
    return input;
}

static void add_input(bz_pipeline *pipeline, bz_queued_input *input, bool is_decoded) {
    pthread_mutex_lock(&pipeline->lock);
    if (pipeline->inputs) pipeline->last_input->next = input;
    else pipeline->inputs = input;
    pipeline->last_input = input;
    const bool needs_workers = ++pipeline->open_inputs > pipeline->worker_count;
    if (is_decoded) {
        input->was_given = true;
        pipeline->waiting_given++;
        bz_queue_item(pipeline, input->end);
    } else {
        bz_wake_lanes(pipeline); // it may have become another lane's turn
        if (!pipeline->unread) pipeline->unread = input;
        pthread_cond_signal(&pipeline->can_read);
    }
    pthread_mutex_unlock(&pipeline->lock);
    if (needs_workers && pipeline->worker_count < pipeline->most_workers) add_workers(pipeline);
}

brazen_status bz_add_path(bz_pipeline *pipeline, const char *path, const char *second, void *tag,
                          brazen_error *err) {
    bz_queued_input *input = new_input(pipeline, path, second, tag);
    if (!input) return bz_out_of_memory(err);
    input->kind = second ? BZ_FILE : bz_source_kind_of(path);
    input->input.is_live = input->kind != BZ_FILE;
    add_input(pipeline, input, false);
    return BRAZEN_OK;
}

brazen_status bz_add_frames(bz_pipeline *pipeline, const brazen_frame *frames, int count, void *tag,
                            brazen_error *err) {
    if (count != pipeline->frame_count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "got %d frames, expected %d", count,
                       pipeline->frame_count);
    bz_queued_input *input = new_input(pipeline, "", NULL, tag);
    if (!input) return bz_out_of_memory(err);
    const brazen_status status = take_frames(pipeline, input->end, frames, err);
    if (status == BRAZEN_OK) add_input(pipeline, input, true);
    else bz_free_item(pipeline, input->end);
    return status;
}

void bz_close_pipeline(bz_pipeline *pipeline) {
    pthread_mutex_lock(&pipeline->lock);
    pipeline->is_closed = true;
    pthread_cond_broadcast(&pipeline->can_predict);
    pthread_mutex_unlock(&pipeline->lock);
}

void bz_stop_pipeline(bz_pipeline *pipeline) {
    pipeline->is_stopped = true;
    pthread_mutex_lock(&pipeline->lock);
    for (bz_queued_input *input = pipeline->inputs; input; input = input->next) input->stop = true;
    pthread_mutex_unlock(&pipeline->lock);
    bz_close_pipeline(pipeline);
}

// ---- Taking results ----

static bz_queued_item *wait_for_item(bz_pipeline *pipeline, const struct timespec *deadline) {
    bz_queued_item *item = NULL;
    pthread_mutex_lock(&pipeline->lock);
    do {
        if (pipeline->taken.first && pipeline->taken.first->stage == BZ_FINISHED)
            item = bz_pop_item(&pipeline->taken);
    } while (!item && pipeline->open_inputs &&
             pthread_cond_timedwait(&pipeline->can_take, &pipeline->lock, deadline) == 0);
    if (item) {
        pipeline->open_inputs -= item->item.is_last;
        bz_wake_lanes(pipeline);
    }
    pthread_mutex_unlock(&pipeline->lock);
    return item;
}

const bz_item *bz_take_item(bz_pipeline *pipeline, int milliseconds) {
    bz_add_narrow_lanes(pipeline);
    struct timespec deadline = {0};
    if (milliseconds) clock_gettime(CLOCK_REALTIME, &deadline);
    const int64_t nanoseconds = deadline.tv_nsec + milliseconds * 1000000LL;
    deadline =
        (struct timespec){deadline.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    for (;;) {
        bz_free_item(pipeline, pipeline->lent);
        pipeline->lent = wait_for_item(pipeline, &deadline);
        if (!pipeline->lent) return NULL;
        const bz_item *item = &pipeline->lent->item;
        if (item->status == BRAZEN_OK || item->is_last) return item;
    }
}

bool bz_is_drained(bz_pipeline *pipeline) { return pipeline->is_closed && !pipeline->open_inputs; }

void bz_rest_pipeline(bz_pipeline *pipeline) {
    bz_stop_pipeline(pipeline);
    while (!bz_is_drained(pipeline)) bz_take_item(pipeline, 1000);
    bz_free_item(pipeline, pipeline->lent);
    pipeline->lent = NULL;
    pthread_mutex_lock(&pipeline->lock);
    pipeline->is_ending = true;
    pthread_cond_broadcast(&pipeline->can_read);
    pthread_cond_broadcast(&pipeline->can_predict);
    pthread_cond_broadcast(&pipeline->can_finish);
    pthread_mutex_unlock(&pipeline->lock);
    for (int i = 0; i < pipeline->thread_count; i++) pthread_join(pipeline->workers[i], NULL);
    for (int i = 0; i < pipeline->lane_count; i++) pthread_join(pipeline->lanes[i].thread, NULL);
    pipeline->thread_count = pipeline->worker_count = pipeline->lane_count = 0;
}

void bz_destroy_pipeline(bz_pipeline *pipeline) {
    if (!pipeline || bz_check_pipeline_process(pipeline, NULL) != BRAZEN_OK) return;
    bz_rest_pipeline(pipeline);
    bz_close_lanes(pipeline);
    free(pipeline);
}
