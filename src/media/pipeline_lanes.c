// The pipeline's lanes: how many there are, and which of them takes a batch.
#include "base/hash.h"
#include "base/number.h"
#include "media/pipeline_state.h"

#include <stdlib.h>
#include <string.h>

enum { GPU_LANES = 2, TIMED_BATCHES = 3 };
// A narrow lane takes no longer for a photo. A slower model has more working memory to repeat for
// each lane, and gains little, since it keeps all cores busy by itself.
#define LONGEST_NARROW_SECONDS 0.5

// ---- Making them ----

// Stopping the pipeline also stops the making of a plan.
static bool pass_progress(void *user, const char *stage, int64_t done, int64_t total) {
    const bz_pipeline *pipeline = ((const bz_lane *)user)->pipeline;
    return !pipeline->is_stopped &&
           bz_progress(&pipeline->options.context.reporter, stage, done, total, NULL) == BRAZEN_OK;
}

// Each lane would say the same.
static void pass_note(void *user, const char *text) {
    bz_pipeline *pipeline = ((const bz_lane *)user)->pipeline;
    const brazen_reporter *reporter = &pipeline->options.context.reporter;
    const uint64_t hash = bz_hash_bytes(text, strlen(text)).low;
    const bool is_new = atomic_exchange(&pipeline->notes[hash % BZ_KNOWN_NOTES], hash) != hash;
    if (reporter->note && is_new) reporter->note(reporter->user, text);
}

static brazen_status open_lane(bz_pipeline *pipeline, int threads, brazen_error *err) {
    bz_lane *lane = &pipeline->lanes[pipeline->open_lanes];
    const bz_pipeline_options *options = &pipeline->options;
    lane->pipeline = pipeline;
    brazen_context_options settings = options->context;
    settings.threads = threads;
    settings.reporter = (brazen_reporter){pass_progress, pass_note, lane};
    BZ_TRY(brazen_context_create(options->engine, &settings, &lane->context, err));
    BZ_TRY(brazen_predictor_create(lane->context, &options->predictor, &lane->predictor, err));
    const size_t batch = (size_t)brazen_predictor_batch(lane->predictor);
    const size_t frame_count = (size_t)brazen_predictor_frame_count(lane->predictor);
    lane->items = calloc(batch, sizeof(bz_queued_item *));
    lane->frames = calloc(batch * frame_count, sizeof *lane->frames);
    lane->predictions = calloc(batch, sizeof(brazen_prediction *));
    if (!lane->items || !lane->frames || !lane->predictions) return bz_out_of_memory(err);
    pipeline->open_lanes++;
    return BRAZEN_OK;
}

bool bz_start_lanes(bz_pipeline *pipeline) {
    pthread_mutex_lock(&pipeline->lock);
    for (; pipeline->lane_count < pipeline->open_lanes; pipeline->lane_count++) {
        bz_lane *lane = &pipeline->lanes[pipeline->lane_count];
        if (pthread_create(&lane->thread, NULL, bz_predict_batches, lane)) break;
    }
    pthread_mutex_unlock(&pipeline->lock);
    return pipeline->lane_count == pipeline->open_lanes;
}

brazen_status bz_open_lanes(bz_pipeline *pipeline, brazen_error *err) {
    const bz_lane *first = pipeline->lanes;
    BZ_TRY(open_lane(pipeline, pipeline->threads, err));
    pipeline->frame_count = brazen_predictor_frame_count(first->predictor);
    pipeline->takes_pairs = brazen_predictor_takes_pairs(first->predictor);
    pipeline->takes_clips = pipeline->frame_count > 1 && !pipeline->takes_pairs;
    pipeline->batch = brazen_predictor_batch(first->predictor);
    pipeline->is_on_gpu = strcmp(brazen_context_device(first->context), "cpu") != 0;
    while (pipeline->is_on_gpu && pipeline->open_lanes < GPU_LANES)
        BZ_TRY(open_lane(pipeline, pipeline->threads, err));
    return BRAZEN_OK;
}

// More frames will follow, and nobody is waiting for this one as it happens.
static bool has_backlog(const bz_pipeline *pipeline) {
    const bz_queued_input *first = pipeline->inputs;
    return first && !first->input.is_live && (first->next || first->input.is_video);
}

// With batches, which lane took one could decide which plan its photos get, and so their last bits.
void bz_add_narrow_lanes(bz_pipeline *pipeline) {
    if (pipeline->is_on_gpu || pipeline->batch > 1 || pipeline->has_tried_narrow_lanes) return;
    pthread_mutex_lock(&pipeline->lock);
    const bool is_time = pipeline->lanes->batches_run >= TIMED_BATCHES && has_backlog(pipeline);
    const double seconds = pipeline->lanes->least_seconds;
    pthread_mutex_unlock(&pipeline->lock);
    if (!is_time || pipeline->is_stopped) return;
    pipeline->has_tried_narrow_lanes = true;
    const double affordable = LONGEST_NARROW_SECONDS / seconds;
    int count = (int)bz_min(pipeline->threads, BZ_MAX_LANES - 1);
    while (count > 1 && count > affordable) count /= 2;
    if (count < 2) return;
    for (int i = 0; i < count; i++)
        if (open_lane(pipeline, (pipeline->threads + i) / count, NULL) != BRAZEN_OK) return;
    if (!bz_start_lanes(pipeline)) return;
    pthread_mutex_lock(&pipeline->lock);
    pipeline->has_narrow_lanes = true;
    pthread_cond_broadcast(&pipeline->can_predict);
    pthread_mutex_unlock(&pipeline->lock);
}

void bz_close_lanes(bz_pipeline *pipeline) {
    for (int i = BZ_MAX_LANES - 1; i >= 0; i--) {
        const bz_lane *lane = &pipeline->lanes[i];
        brazen_predictor_destroy(lane->predictor);
        brazen_context_destroy(lane->context);
        free(lane->items);
        free(lane->frames);
        free(lane->predictions);
    }
}

// ---- Choosing one ----

bool bz_is_lanes_turn(const bz_lane *lane) {
    const bz_pipeline *pipeline = lane->pipeline;
    if (pipeline->is_on_gpu) return lane == &pipeline->lanes[pipeline->next_lane];
    const bool needs_narrow = pipeline->has_narrow_lanes && has_backlog(pipeline);
    return needs_narrow == (lane != pipeline->lanes);
}
