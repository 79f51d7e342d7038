// The pipeline's queues, lanes and finishers. A thread holds the lock except while it works.
#include "base/clock.h"
#include "media/pipeline_state.h"

#include <string.h>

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

bz_queued_item *bz_pop_waiting(bz_pipeline *pipeline, bz_queued_input *input) {
    bz_queued_item *item = bz_pop_item(&input->waiting);
    pipeline->waiting_bytes -= item->bytes;
    pipeline->waiting_given -= input->was_given;
    return item;
}

void bz_queue_item(bz_pipeline *pipeline, bz_queued_item *item) {
    push_item(&item->input->waiting, item);
    pipeline->waiting_bytes += item->bytes;
    item->input->is_read = item->item.is_last;
    bz_wake_lanes(pipeline);
}

// How many items the next batch has, or 0 while more are to come. Except for a live input, timing
// has no say in this, so that a second run gives the same bits.
int bz_ready_count(const bz_pipeline *pipeline) {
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

void bz_wake_lanes(bz_pipeline *pipeline) {
    if (has_room_for_batch(pipeline) && bz_ready_count(pipeline))
        pthread_cond_broadcast(&pipeline->can_predict);
}

static void take_batch(bz_lane *lane, int count) {
    bz_pipeline *pipeline = lane->pipeline;
    for (int i = 0; i < count; i++) {
        bz_queued_input *input = pipeline->inputs;
        bz_queued_item *item = lane->items[i] = bz_pop_waiting(pipeline, input);
        item->turn = input->turns_given++;
        item->item.dropped = input->dropped;
        push_item(&pipeline->taken, item);
        if (item->item.is_last) pipeline->inputs = input->next;
    }
    pipeline->next_lane = (pipeline->next_lane + 1) % pipeline->lane_count;
    bz_wake_lanes(pipeline);
    pthread_cond_broadcast(&pipeline->has_room);
    if (pipeline->unread) pthread_cond_signal(&pipeline->can_read);
}

static brazen_status predict(bz_lane *lane, bz_queued_item *const *items, int count) {
    const size_t frame_count = (size_t)lane->pipeline->frame_count;
    for (int i = 0; i < count; i++)
        memcpy(&lane->frames[(size_t)i * frame_count], items[i]->given,
               frame_count * sizeof *lane->frames);
    BZ_TRY(brazen_predict_frames(lane->predictor, lane->frames, count, NULL, lane->predictions,
                                 &items[0]->item.error));
    for (int i = 0; i < count; i++) {
        items[i]->item.prediction = lane->predictions[i];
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
        if (!item->has_frames) continue;
        if (item->input->stop) {
            item->item.status = bz_cancel_item(&item->item.error);
            continue;
        }
        items[i] = items[runnable];
        items[runnable++] = item;
    }
    return runnable;
}

// False if no photo got a result.
static bool predict_batch(bz_lane *lane, int count) {
    count = choose_runnable(lane->items, count);
    if (count > 1 && predict(lane, lane->items, count) == BRAZEN_OK) return true;
    // One at a time, a bad photo fails alone.
    bool has_run = false;
    for (int i = 0; i < count; i++) {
        lane->items[i]->item.status = predict(lane, &lane->items[i], 1);
        has_run |= lane->items[i]->item.status == BRAZEN_OK;
    }
    return has_run;
}

void *bz_predict_batches(void *argument) {
    bz_lane *lane = argument;
    bz_pipeline *pipeline = lane->pipeline;
    pthread_mutex_lock(&pipeline->lock);
    while (!pipeline->is_ending) {
        const bool may_start = bz_is_lanes_turn(lane) && has_room_for_batch(pipeline);
        const int count = may_start ? bz_ready_count(pipeline) : 0;
        if (!count) {
            pthread_cond_wait(&pipeline->can_predict, &pipeline->lock);
            continue;
        }
        take_batch(lane, count);
        pthread_mutex_unlock(&pipeline->lock);
        const double start = bz_seconds();
        const bool has_run = predict_batch(lane, count);
        const double seconds = bz_seconds() - start;
        pthread_mutex_lock(&pipeline->lock);
        if (has_run && (!lane->batches_run++ || seconds < lane->least_seconds))
            lane->least_seconds = seconds;
        for (int i = 0; i < count; i++) lane->items[i]->stage = BZ_PREDICTED;
        pthread_cond_signal(&pipeline->can_finish);
    }
    pthread_mutex_unlock(&pipeline->lock);
    return NULL;
}
