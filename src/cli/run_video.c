// Frames go round a ring of slots through three stages, each on a thread of its own.
#include "cli/run_video.h"

#include <pthread.h>
#include <string.h>

enum { DECODE, INFER, SAVE, STAGE_COUNT };
enum { SLOT_COUNT = STAGE_COUNT + 1 };

typedef struct {
    bz_arena arena;
    brazen_tensor photo, *copies;
    bz_prediction prediction;
} slot;

typedef struct {
    bz_frames *frames;
    bz_frame_work *work;
    void *user;
    bz_saver *saver;
    slot slots[SLOT_COUNT];

    pthread_mutex_t lock; // guards the rest
    pthread_cond_t changed;
    int64_t done[STAGE_COUNT], length; // the length is INT64_MAX until the end is seen
    brazen_status status;
    brazen_error error;
} ring;

static brazen_status decode(ring *r, slot *s, bool *found, brazen_error *err) {
    BZ_TRY(bz_next_frame(r->frames, found, err));
    if (!*found) return BRAZEN_OK;
    if (r->frames->info.sizes_differ)
        return bz_fail(err, BRAZEN_BAD_FILE, "its pages differ in size; give them as files");
    if (!s->photo.data) s->photo = bz_new_frame(r->frames, &s->arena);
    if (!s->photo.data) return bz_out_of_memory(err);
    s->prediction = (bz_prediction){.photo = &s->photo, .seconds = r->frames->seconds};
    return bz_copy_frame(r->frames, &s->photo, err);
}

// Frames are all of one size, so their results are too.
static brazen_status infer(ring *r, slot *s, int64_t index, brazen_error *err) {
    bz_prediction *prediction = &s->prediction;
    BZ_TRY(r->work(r->user, index, prediction, err));
    if (!s->copies) s->copies = BZ_NEW(&s->arena, brazen_tensor, prediction->count);
    if (!s->copies) return bz_out_of_memory(err);
    for (int i = 0; i < prediction->count; i++) {
        const brazen_tensor *result = &prediction->results[i];
        brazen_tensor *copy = &s->copies[i];
        if (!copy->data)
            *copy =
                (brazen_tensor){bz_strdup(&s->arena, result->name), result->dtype, result->shape,
                                bz_alloc(&s->arena, brazen_tensor_bytes(result), 1)};
        if (!copy->name || !copy->data) return bz_out_of_memory(err);
        memcpy(copy->data, result->data, brazen_tensor_bytes(copy));
    }
    prediction->results = s->copies;
    return BRAZEN_OK;
}

static bool is_over(const ring *r, int stage) {
    return r->status != BRAZEN_OK || r->done[stage] >= r->length;
}

static bool wait_for_slot(ring *r, int stage) {
    pthread_mutex_lock(&r->lock);
    while (!is_over(r, stage) &&
           r->done[stage] >= (stage == DECODE ? r->done[SAVE] + SLOT_COUNT : r->done[stage - 1]))
        pthread_cond_wait(&r->changed, &r->lock);
    const bool has_slot = !is_over(r, stage);
    pthread_mutex_unlock(&r->lock);
    return has_slot;
}

static void pass_on(ring *r, int stage, bool found, brazen_status status, const brazen_error *err) {
    pthread_mutex_lock(&r->lock);
    if (status != BRAZEN_OK && r->status == BRAZEN_OK) r->status = status, r->error = *err;
    if (found) r->done[stage]++;
    else r->length = r->done[stage];
    pthread_cond_broadcast(&r->changed);
    pthread_mutex_unlock(&r->lock);
}

static void run_stage(ring *r, int stage) {
    brazen_error err = {""};
    for (int64_t index = 0; wait_for_slot(r, stage); index++) {
        slot *s = &r->slots[index % SLOT_COUNT];
        bool found = true;
        const brazen_status status = stage == DECODE ? decode(r, s, &found, &err)
                                     : stage == INFER
                                         ? infer(r, s, index, &err)
                                         : bz_save_prediction(r->saver, &s->prediction, &err);
        pass_on(r, stage, found, status, &err);
    }
}

static void *decode_all(void *r) { return run_stage(r, DECODE), NULL; }
static void *save_all(void *r) { return run_stage(r, SAVE), NULL; }

brazen_status bz_run_video(bz_frames *frames, bz_frame_work *work, void *user, bz_saver *saver,
                           brazen_error *err) {
    ring r = {frames,
              work,
              user,
              saver,
              .lock = PTHREAD_MUTEX_INITIALIZER,
              .changed = PTHREAD_COND_INITIALIZER,
              .length = INT64_MAX};
    pthread_t decoder, writer;
    const bool has_decoder = pthread_create(&decoder, NULL, decode_all, &r) == 0;
    const bool has_writer = pthread_create(&writer, NULL, save_all, &r) == 0;
    if (has_decoder && has_writer) run_stage(&r, INFER);
    else pass_on(&r, INFER, false, BRAZEN_SYSTEM_ERROR, &(brazen_error){"cannot start a thread"});
    if (has_decoder) pthread_join(decoder, NULL);
    if (has_writer) pthread_join(writer, NULL);
    for (int i = 0; i < SLOT_COUNT; i++) bz_arena_free(&r.slots[i].arena);
    return r.status == BRAZEN_OK ? BRAZEN_OK : bz_fail(err, r.status, "%s", r.error.message);
}
