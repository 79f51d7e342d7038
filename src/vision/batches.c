// How many photos go into one run, and whether the model keeps them apart.
#include "base/hash.h"
#include "base/shape.h"
#include "base/true_shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

// A GPU is filled by about this many input pixels. A CPU is filled by one photo.
enum { GPU_BATCH_PIXELS = 32 * 224 * 224, MAX_GPU_BATCH = 32 };
// A plan that the engine lacks takes seconds to make, which a few photos would not win back.
enum { PHOTOS_BEFORE_NEW_PLAN = 64 };

static int gpu_batch(const brazen_predictor *predictor) {
    static const bz_size usual_photo = {1440, 1080};
    bz_size size;
    if (bz_wanted_size(predictor, usual_photo, &size, NULL) != BRAZEN_OK) return 1;
    const int64_t pixels = (int64_t)size.width * size.height * predictor->recipe.frame_count;
    int batch = 1;
    while (batch < MAX_GPU_BATCH && pixels * batch * 2 <= GPU_BATCH_PIXELS) batch *= 2;
    return batch;
}

void bz_choose_batch(brazen_predictor *predictor, int asked) {
    const int64_t fixed = bz_min(bz_fixed_batch(predictor), BZ_MAX_SIDE);
    const int64_t stored = bz_largest_stored_batch(predictor);
    predictor->was_batch_asked = asked;
    if (fixed && asked > fixed)
        bz_note(&predictor->context->reporter, "the model's batch is fixed at %d", (int)fixed);
    if (predictor->recipe.result.kind->predict) {
        predictor->batch = 1;
    } else if (asked) {
        predictor->batch = fixed ? (int)bz_min(asked, fixed) : asked;
    } else if (fixed || stored > 1) {
        predictor->batch = (int)(fixed ? fixed : stored);
    } else {
        predictor->batch = predictor->context->device.ordinal < 0 ? 1 : gpu_batch(predictor);
        predictor->batch_delay = PHOTOS_BEFORE_NEW_PLAN;
    }
}

// ---- Independence ----

// Some exports scale their result by its least and greatest value over all axes, or reshape a batch
// into one item. So two made-up photos, A and B, run as AAA..., BBB... and ABB...: each must give
// the same bits in its place, whatever its neighbours are.
enum { TEST_SIDE = 8, TEST_BYTES = TEST_SIDE * TEST_SIDE * 3 };

typedef struct {
    brazen_predictor *predictor;
    bz_size photo;
    bz_arena arena;
    brazen_frame *clips[2];
} independence_test;

// Their ranges differ, and neither is faint enough to meet a guard.
static bool make_clips(independence_test *test) {
    const int frame_count = test->predictor->recipe.frame_count;
    for (int which = 0; which < 2; which++) {
        uint8_t *pixels = bz_alloc(&test->arena, TEST_BYTES, 1);
        const brazen_frame frame = {pixels, TEST_SIDE, TEST_SIDE};
        test->clips[which] = BZ_NEW(&test->arena, brazen_frame, frame_count);
        if (!pixels || !test->clips[which]) return false;
        for (size_t i = 0; i < TEST_BYTES; i++)
            pixels[i] = (uint8_t)(which ? i * i * 37 % 251 : 24 + i * i * 29 % 199);
        for (int i = 0; i < frame_count; i++) test->clips[which][i] = frame;
    }
    return true;
}

// Hashes the outputs of the first two places. `*has_items` is false if one has no batch axis.
static brazen_status run_pair(const independence_test *test, int first, int others, bz_hash out[2],
                              bool *has_items, brazen_error *err) {
    brazen_predictor *predictor = test->predictor;
    const bz_feeder feeder = {&predictor->recipe, &predictor->worker, predictor->memory};
    const brazen_tensor *port = bz_pixel_port(predictor);
    const bz_size input = bz_size_in(&predictor->recipe, port->shape);
    const bz_placement whole = {input.width, input.height};
    const int batch = bz_plan_batch(predictor);
    brazen_tensor *outputs = NULL;
    BZ_TRY(bz_feed_frames(&feeder, port, test->clips[first], whole, 0, false, err));
    BZ_TRY(bz_feed_frames(&feeder, port, test->clips[others], whole, 1, true, err));
    BZ_TRY(bz_run_model(predictor, test->photo, true, &outputs, err));
    BZ_TRY(bz_wait_for_worker(&predictor->worker, err));
    for (int i = 0; i < bz_context_plan(predictor->context)->output_count; i++) {
        *has_items &= outputs[i].shape.rank && outputs[i].shape.dims[0] == batch;
        for (int place = 0; place < 2; place++) {
            const brazen_tensor item = bz_batch_item(outputs[i], batch, place);
            out[place] = bz_hash_more(out[place], item.data, brazen_tensor_bytes(&item));
        }
    }
    return BRAZEN_OK;
}

static brazen_status run_test(independence_test *test, bool *passed, brazen_error *err) {
    bz_hash all_a[2] = {0}, all_b[2] = {0}, mixed[2] = {0};
    const bz_plan *plan = bz_context_plan(test->predictor->context);
    // A size that depends on data is one for the whole batch.
    *passed = bz_own_output_count(plan->outputs, plan->output_count) == plan->output_count;
    if (!*passed) return BRAZEN_OK;
    if (!make_clips(test)) return bz_out_of_memory(err);
    BZ_TRY(run_pair(test, 0, 0, all_a, passed, err));
    BZ_TRY(run_pair(test, 1, 1, all_b, passed, err));
    BZ_TRY(run_pair(test, 0, 1, mixed, passed, err));
    *passed &= mixed[0].low == all_a[0].low && mixed[1].low == all_b[1].low;
    return BRAZEN_OK;
}

brazen_status bz_test_independence(brazen_predictor *predictor, bz_size photo, brazen_error *err) {
    independence_test test = {predictor, photo};
    bool passed = false;
    if (bz_is_captured(&predictor->worker)) return BRAZEN_OK; // it has to wait for its results
    // The test's own failures are passed over, and no earlier one may count among them.
    BZ_TRY(bz_wait_for_worker(&predictor->worker, err));
    if (predictor->call.keep_on_device) BZ_TRY(brazen_predictor_status(predictor, err));
    const brazen_status status = run_test(&test, &passed, err);
    bz_wait_for_worker(&predictor->worker, NULL);
    bz_arena_free(&test.arena);
    if (status == BRAZEN_CANCELLED || status == BRAZEN_SYSTEM_ERROR) return status;
    predictor->items = status == BRAZEN_OK && passed ? BZ_INDEPENDENT : BZ_MIXED;
    if (predictor->items == BZ_MIXED && predictor->was_batch_asked)
        bz_note(&predictor->context->reporter,
                "the model mixes the photos of a batch, so they run one at a time");
    return BRAZEN_OK;
}
