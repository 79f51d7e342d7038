// The pipeline's readers, which turn inputs into items.
#include "base/shape.h"
#include "media/frames.h"
#include "media/pipeline_state.h"

// ---- Photos and frames ----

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
        late = bz_pop_waiting(pipeline, input);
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

// Passes on `status`, which says whether the item got its frames.
static brazen_status queue_or_drop(bz_pipeline *pipeline, bz_queued_item *item,
                                   brazen_status status) {
    if (status == BRAZEN_OK) queue_frame(pipeline, item);
    else bz_free_item(pipeline, item);
    return status;
}

static brazen_status read_video(bz_pipeline *pipeline, bz_queued_input *input, bz_frames *frames,
                                brazen_error *err) {
    while (!input->stop) {
        bool found = false;
        BZ_TRY(bz_next_frame(frames, &found, err));
        if (!found) return BRAZEN_OK;
        bz_queued_item *item = bz_new_item(pipeline, input);
        if (!item) return bz_out_of_memory(err);
        BZ_TRY(queue_or_drop(pipeline, item, decode_frame(pipeline, frames, item, err)));
    }
    return bz_cancel_item(err);
}

// ---- Reading for a model of pairs ----

typedef struct {
    bz_arena arenas[2];
    brazen_tensor frames[2];
} frame_pair;

static void free_pair(frame_pair *pair) {
    for (int i = 0; i < 2; i++) bz_arena_free(&pair->arenas[i]);
}

// The second becomes the first, and the current frame the second.
static brazen_status shift_pair(frame_pair *pair, bz_frames *frames, brazen_error *err) {
    bz_arena_free(&pair->arenas[0]);
    *pair = (frame_pair){{pair->arenas[1]}, {pair->frames[1]}};
    pair->frames[1] = bz_new_frame(frames, &pair->arenas[1]);
    return pair->frames[1].data ? bz_copy_frame(frames, &pair->frames[1], err)
                                : bz_out_of_memory(err);
}

static brazen_status read_half(const char *path, frame_pair *pair, brazen_error *err) {
    bz_frames frames;
    brazen_status status = bz_open_frames(path, &frames, err);
    if (status == BRAZEN_OK && frames.is_video)
        status = bz_fail(err, BRAZEN_BAD_FILE,
                         "it is a video, which a model of pairs takes only by itself");
    if (status == BRAZEN_OK) status = bz_next_frame(&frames, &(bool){false}, err);
    if (status == BRAZEN_OK) status = shift_pair(pair, &frames, err);
    bz_close_frames(&frames);
    return status;
}

static brazen_status read_pair(const bz_pipeline *pipeline, bz_queued_input *input,
                               brazen_error *err) {
    frame_pair pair = {0};
    brazen_status status = read_half(input->path, &pair, err);
    if (status == BRAZEN_OK) {
        status = read_half(input->second, &pair, err);
        if (status != BRAZEN_OK) bz_write_error_prefix(err, "its partner '%s'", input->second);
    }
    if (status == BRAZEN_OK) status = bz_copy_frames(pipeline, input->end, pair.frames, err);
    free_pair(&pair);
    return status;
}

// A pair has the number and the time of its first frame.
static brazen_status read_video_in_pairs(bz_pipeline *pipeline, bz_queued_input *input,
                                         bz_frames *frames, frame_pair *pair, brazen_error *err) {
    while (!input->stop) {
        const double seconds = frames->seconds;
        bool found = false;
        BZ_TRY(bz_next_frame(frames, &found, err));
        if (!found)
            return frames->position > 1
                       ? BRAZEN_OK
                       : bz_fail(err, BRAZEN_BAD_FILE, "it has one frame, but the model takes two");
        BZ_TRY(shift_pair(pair, frames, err));
        if (frames->position == 1) continue;
        bz_queued_item *item = bz_new_item(pipeline, input);
        if (!item) return bz_out_of_memory(err);
        item->item.index = frames->position - 2;
        item->item.seconds = seconds;
        BZ_TRY(queue_or_drop(pipeline, item, bz_copy_frames(pipeline, item, pair->frames, err)));
    }
    return bz_cancel_item(err);
}

// ---- Reading an input of any kind ----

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
    if (input->stop) return bz_cancel_item(err);
    if (input->second) return read_pair(pipeline, input, err);
    if (!input->input.is_live || pipeline->takes_clips) {
        BZ_TRY(bz_open_source(source, frames, err));
        if (pipeline->takes_clips) return read_clip(pipeline, input, frames, err);
    }
    if (!input->input.is_live && !frames->is_video) {
        if (pipeline->takes_pairs)
            return bz_fail(err, BRAZEN_BAD_FILE,
                           "it is one photo, but the model takes two, or a video");
        BZ_TRY(bz_next_frame(frames, &(bool){false}, err));
        return decode_frame(pipeline, frames, input->end, err);
    }
    wait_as_video(pipeline, input, frames);
    if (!frames->is_video) BZ_TRY(bz_open_source(source, frames, err));
    pthread_mutex_lock(&pipeline->lock);
    input->input.info = frames->info;
    pthread_mutex_unlock(&pipeline->lock);
    if (!pipeline->takes_pairs) return read_video(pipeline, input, frames, err);
    frame_pair pair = {0};
    const brazen_status status = read_video_in_pairs(pipeline, input, frames, &pair, err);
    free_pair(&pair);
    return status;
}

// A full queue holds a reader back only if a lane can shorten it.
void *bz_read_inputs(void *argument) {
    bz_pipeline *pipeline = argument;
    pthread_mutex_lock(&pipeline->lock);
    while (!pipeline->is_ending) {
        bz_queued_input *input = pipeline->unread;
        if (!input || (pipeline->waiting_bytes >= BZ_WAITING_BYTES && bz_ready_count(pipeline))) {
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
        input->end->has_frames &= end->status == BRAZEN_OK;
        if (!input->end->has_frames) end->frames = NULL;
        bz_close_frames(&frames);
        pthread_mutex_lock(&pipeline->lock);
        bz_queue_item(pipeline, input->end);
    }
    pthread_mutex_unlock(&pipeline->lock);
    return NULL;
}
