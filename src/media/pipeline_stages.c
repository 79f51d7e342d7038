// The pipeline's threads: readers, lanes and finishers. Each holds the lock except while it works.
#include "base/shape.h"
#include "media/frames.h"
#include "media/pipeline_state.h"

#include <string.h>

static brazen_status cancelled(brazen_error *err) {
    return bz_fail(err, BRAZEN_CANCELLED, "cancelled");
}

// ---- Queues ----

static void push_item(bz_item_queue *queue, bz_queued_item *item) {
    item->next = NULL;
    if (queue->first) queue->last->next = item;
    else queue->first = item;
    queue->last = item;
    queue->count++;
    queue->bytes += item->bytes;
}

bz_queued_item *bz_pop_item(bz_item_queue *queue) {
    bz_queued_item *item = queue->first;
    queue->first = item->next;
    queue->count--;
    queue->bytes -= item->bytes;
    return item;
}

static bz_queued_item *pop_waiting(bz_pipeline *pipeline, bz_queued_input *input) {
    bz_queued_item *item = bz_pop_item(&input->waiting);
    pipeline->waiting_bytes -= item->bytes;
    return item;
}

void bz_queue_item(bz_pipeline *pipeline, bz_queued_item *item) {
    push_item(&item->input->waiting, item);
    pipeline->waiting_bytes += item->bytes;
    item->input->is_read = item->item.is_last;
    pthread_cond_broadcast(&pipeline->can_predict);
}

// How many items the next batch has, or 0 while more are to come. Except for a live input, timing
// has no say in this, so that a second run gives the same bits.
static int ready_count(const bz_pipeline *pipeline) {
    int count = 0;
    size_t bytes = 0;
    for (const bz_queued_input *input = pipeline->inputs; input; input = input->next) {
        if (input->input.is_video && count) return count;
        for (const bz_queued_item *item = input->waiting.first; item; item = item->next) {
            bytes += item->bytes;
            if (++count == pipeline->batch || bytes >= BZ_BATCH_BYTES) return count;
        }
        if (input->input.is_video) return input->is_read || input->input.is_live ? count : 0;
        if (!input->is_read) return 0;
    }
    return pipeline->is_closed ? count : 0;
}

// ---- Reading ----

static brazen_status decode_frame(const bz_pipeline *pipeline, bz_frames *frames,
                                  bz_queued_item *item, brazen_error *err) {
    const brazen_tensor frame = {.dtype = BRAZEN_U8,
                                 .shape = BZ_SHAPE(frames->info.height, frames->info.width, 3)};
    item->item.index = frames->position - 1;
    item->item.seconds = frames->seconds;
    BZ_TRY(bz_allocate_frames(pipeline, item, &frame, err));
    return bz_copy_frame(frames, item->frames, err);
}

static void queue_frame(bz_pipeline *pipeline, bz_queued_item *item) {
    bz_queued_input *input = item->input;
    bz_queued_item *late = NULL;
    pthread_mutex_lock(&pipeline->lock);
    if (input->input.info.is_real_time && input->waiting.count) {
        late = pop_waiting(pipeline, input);
        input->dropped++;
    }
    bz_queue_item(pipeline, item);
    // Waiting here, with a batch ready, is what keeps a long video's memory flat.
    while (!input->input.info.is_real_time &&
           (input->waiting.count > pipeline->batch || input->waiting.bytes > BZ_BATCH_BYTES))
        pthread_cond_wait(&pipeline->has_room, &pipeline->lock);
    pthread_mutex_unlock(&pipeline->lock);
    bz_free_item(pipeline, late);
}

static brazen_status read_video(bz_pipeline *pipeline, bz_queued_input *input, bz_frames *frames,
                                brazen_error *err) {
    while (!input->stop) {
        bool found = false;
        BZ_TRY(bz_next_frame(frames, &found, err));
        if (!found) return BRAZEN_OK;
        bz_queued_item *item = bz_new_item(pipeline, input);
        if (!item) return bz_out_of_memory(err);
        const brazen_status status = decode_frame(pipeline, frames, item, err);
        if (status == BRAZEN_OK) queue_frame(pipeline, item);
        else bz_free_item(pipeline, item);
        BZ_TRY(status);
    }
    return cancelled(err);
}

static bool goes_on(void *input, const char *stage, int64_t done, int64_t total) {
    (void)stage, (void)done, (void)total;
    return !((bz_queued_input *)input)->stop;
}

static brazen_status read_clip(const bz_pipeline *pipeline, bz_queued_input *input,
                               bz_frames *frames, brazen_error *err) {
    const brazen_reporter reporter = {.progress = goes_on, .user = input};
    brazen_tensor *clip = NULL;
    BZ_TRY(bz_read_clip(frames, pipeline->lanes->predictor, &reporter, &clip, err));
    return bz_copy_frames(pipeline, input->end, clip, err);
}

// Videos are read one at a time, since a decoder takes all cores and much memory by itself.
static void wait_as_video(bz_pipeline *pipeline, bz_queued_input *input, bz_frames *frames) {
    pthread_mutex_lock(&pipeline->lock);
    input->input.is_video = true;
    pthread_cond_broadcast(&pipeline->can_predict);
    const bool is_first = pipeline->inputs == input;
    pthread_mutex_unlock(&pipeline->lock);
    if (is_first) return;
    bz_close_frames(frames);
    pthread_mutex_lock(&pipeline->lock);
    while (pipeline->inputs != input) pthread_cond_wait(&pipeline->has_room, &pipeline->lock);
    pthread_mutex_unlock(&pipeline->lock);
}

static brazen_status read_input(bz_pipeline *pipeline, bz_queued_input *input, bz_frames *frames,
                                brazen_error *err) {
    const bz_source source = {input->path, input->kind, &input->stop};
    if (input->stop) return cancelled(err);
    if (!input->input.is_live || pipeline->frame_count > 1) {
        BZ_TRY(bz_open_source(source, frames, err));
        if (pipeline->frame_count > 1) return read_clip(pipeline, input, frames, err);
    }
    if (!input->input.is_live && !frames->is_video) {
        BZ_TRY(bz_next_frame(frames, &(bool){false}, err));
        return decode_frame(pipeline, frames, input->end, err);
    }
    wait_as_video(pipeline, input, frames);
    if (!frames->is_video) BZ_TRY(bz_open_source(source, frames, err));
    pthread_mutex_lock(&pipeline->lock);
    input->input.info = frames->info;
    pthread_mutex_unlock(&pipeline->lock);
    return read_video(pipeline, input, frames, err);
}

// A full queue holds a reader back only if a lane can shorten it.
void *bz_read_inputs(void *argument) {
    bz_pipeline *pipeline = argument;
    pthread_mutex_lock(&pipeline->lock);
    while (!pipeline->is_ending) {
        bz_queued_input *input = pipeline->unread;
        if (!input || (pipeline->waiting_bytes >= BZ_WAITING_BYTES && ready_count(pipeline))) {
            pthread_cond_wait(&pipeline->can_read, &pipeline->lock);
            continue;
        }
        do pipeline->unread = pipeline->unread->next;
        while (pipeline->unread && pipeline->unread->is_read);
        if (pipeline->unread) pthread_cond_signal(&pipeline->can_read);
        pthread_mutex_unlock(&pipeline->lock);
        bz_item *end = &input->end->item;
        bz_frames frames = {0};
        end->status = read_input(pipeline, input, &frames, &end->error);
        if (end->status != BRAZEN_OK) end->frames = NULL;
        bz_close_frames(&frames);
        pthread_mutex_lock(&pipeline->lock);
        bz_queue_item(pipeline, input->end);
    }
    pthread_mutex_unlock(&pipeline->lock);
    return NULL;
}

// ---- Finishing ----

// After an input's first failure, its other items share that, and only the last is shown.
static void finish_item(const bz_pipeline *pipeline, bz_queued_item *queued) {
    bz_queued_input *input = queued->input;
    bz_item *item = &queued->item;
    if (item->prediction) memcpy(input->precision, item->precision, sizeof input->precision);
    else memcpy(item->precision, input->precision, sizeof item->precision);
    if (input->status != BRAZEN_OK) {
        item->status = input->status;
        item->error = input->error;
    }
    if (pipeline->options.finish && (item->status == BRAZEN_OK || item->is_last)) {
        brazen_error err = {""};
        const brazen_status status = pipeline->options.finish(pipeline->options.user, item, &err);
        if (status != BRAZEN_OK) {
            item->status = status;
            item->error = err;
        }
    }
    if (item->status == BRAZEN_OK) return;
    input->status = item->status;
    input->error = item->error;
    input->stop = true;
}

static bz_queued_item *next_to_finish(const bz_pipeline *pipeline) {
    bz_queued_item *item = pipeline->taken.first;
    while (item && (item->stage != BZ_PREDICTED || item->turn != item->input->turns_finished))
        item = item->next;
    return item;
}

static void mark_finished(bz_pipeline *pipeline, bz_queued_item *item) {
    item->stage = BZ_FINISHED;
    item->input->turns_finished++;
    if (item == pipeline->taken.first) pthread_cond_signal(&pipeline->can_take);
}

void *bz_finish_items(void *argument) {
    bz_pipeline *pipeline = argument;
    pthread_mutex_lock(&pipeline->lock);
    while (!pipeline->is_ending) {
        bz_queued_item *item = next_to_finish(pipeline);
        if (!item) {
            pthread_cond_wait(&pipeline->can_finish, &pipeline->lock);
            continue;
        }
        item->stage = BZ_FINISHING;
        if (next_to_finish(pipeline)) pthread_cond_signal(&pipeline->can_finish);
        pthread_mutex_unlock(&pipeline->lock);
        finish_item(pipeline, item);
        pthread_mutex_lock(&pipeline->lock);
        mark_finished(pipeline, item);
    }
    pthread_mutex_unlock(&pipeline->lock);
    return NULL;
}

// ---- Predicting ----

static bool has_room_for_batch(const bz_pipeline *pipeline) {
    // A camera's frame would only grow old behind others.
    if (pipeline->inputs && pipeline->inputs->input.info.is_real_time)
        return pipeline->taken.count <= 1;
    return pipeline->taken.bytes < BZ_TAKEN_BYTES &&
           pipeline->taken.count <= pipeline->lane_count * pipeline->batch + pipeline->most_workers;
}

static void take_batch(bz_lane *lane, int count) {
    bz_pipeline *pipeline = lane->pipeline;
    for (int i = 0; i < count; i++) {
        bz_queued_input *input = pipeline->inputs;
        bz_queued_item *item = lane->items[i] = pop_waiting(pipeline, input);
        item->turn = input->turns_given++;
        item->item.dropped = input->dropped;
        push_item(&pipeline->taken, item);
        if (item->item.is_last) pipeline->inputs = input->next;
    }
    pipeline->next_lane = (pipeline->next_lane + 1) % pipeline->lane_count;
    pthread_cond_broadcast(&pipeline->can_predict);
    pthread_cond_broadcast(&pipeline->has_room);
    if (pipeline->unread) pthread_cond_signal(&pipeline->can_read);
}

static brazen_status predict(bz_lane *lane, bz_queued_item *const *items, int count) {
    const size_t frame_count = (size_t)lane->pipeline->frame_count;
    for (int i = 0; i < count; i++)
        memcpy(&lane->frames[(size_t)i * frame_count], items[i]->frames,
               frame_count * sizeof *lane->frames);
    BZ_TRY(brazen_predict_many(lane->predictor, lane->frames, count, lane->predictions,
                               &items[0]->item.error));
    for (int i = 0; i < count; i++) {
        items[i]->item.prediction = items[i]->prediction = lane->predictions[i];
        snprintf(items[i]->item.precision, sizeof items[i]->item.precision, "%s",
                 brazen_context_precision(lane->context));
    }
    return BRAZEN_OK;
}

// Moves the items that are to be run to the front, and counts them.
static int choose_runnable(bz_queued_item **items, int count) {
    int runnable = 0;
    for (int i = 0; i < count; i++) {
        bz_queued_item *item = items[i];
        if (!item->item.frames) continue;
        if (item->input->stop) {
            item->item.status = cancelled(&item->item.error);
            continue;
        }
        items[i] = items[runnable];
        items[runnable++] = item;
    }
    return runnable;
}

static void predict_batch(bz_lane *lane, int count) {
    count = choose_runnable(lane->items, count);
    if (count > 1 && predict(lane, lane->items, count) == BRAZEN_OK) return;
    // One at a time, a bad photo fails alone.
    for (int i = 0; i < count; i++) lane->items[i]->item.status = predict(lane, &lane->items[i], 1);
}

void *bz_predict_batches(void *argument) {
    bz_lane *lane = argument;
    bz_pipeline *pipeline = lane->pipeline;
    pthread_mutex_lock(&pipeline->lock);
    while (!pipeline->is_ending) {
        const bool may_start =
            lane == &pipeline->lanes[pipeline->next_lane] && has_room_for_batch(pipeline);
        const int count = may_start ? ready_count(pipeline) : 0;
        if (!count) {
            pthread_cond_wait(&pipeline->can_predict, &pipeline->lock);
            continue;
        }
        take_batch(lane, count);
        pthread_mutex_unlock(&pipeline->lock);
        predict_batch(lane, count);
        pthread_mutex_lock(&pipeline->lock);
        for (int i = 0; i < count; i++) lane->items[i]->stage = BZ_PREDICTED;
        pthread_cond_signal(&pipeline->can_finish);
    }
    pthread_mutex_unlock(&pipeline->lock);
    return NULL;
}
