// From photos to predictions: grouping them into batches, feeding, running and finishing.
#include "base/image_layout.h"
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PIXELS ((int64_t)1 << 28)

typedef struct {
    const brazen_tensor *frames;
    bz_size size, wanted; // its own, and the one that it should run at
    brazen_prediction *prediction;
} photo;

static brazen_status check_frames(const bz_recipe *recipe, const brazen_tensor *frames,
                                  brazen_error *err) {
    for (int i = 0; i < recipe->frame_count; i++) {
        const brazen_shape shape = frames[i].shape;
        BZ_TRY(bz_check_shape(shape, err));
        if (frames[i].dtype != BRAZEN_U8 || shape.rank != 3 || shape.dims[2] != 3 ||
            !bz_elements(shape) || !frames[i].data)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "a photo is a u8 tensor HxWx3, and this is %s %s%s",
                           brazen_dtype_name(frames[i].dtype), bz_shape_text(shape).text,
                           frames[i].data ? "" : " without data");
        if (bz_elements(shape) / 3 > MAX_PIXELS)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the photo has more than %d million pixels",
                           (int)(MAX_PIXELS / 1000000));
        if (!bz_same_shape(shape, frames[0].shape))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the %s differ in size",
                           recipe->second_input ? "photos of a pair" : "frames of a clip");
    }
    return BRAZEN_OK;
}

// ---- One run ----

const brazen_tensor *bz_pixel_port(const brazen_predictor *predictor) {
    const bz_plan *plan = bz_context_plan(predictor->context);
    return plan ? bz_find_port(plan->inputs, plan->input_count, predictor->recipe.input) : NULL;
}

int bz_plan_batch(const brazen_predictor *predictor) {
    const int64_t size =
        bz_image_size(predictor->recipe.layout, bz_pixel_port(predictor)->shape, 'n');
    return (int)bz_max(size, 1);
}

brazen_status bz_run_model(brazen_predictor *predictor, bz_size photo_size, bool to_host,
                           brazen_tensor **outputs, brazen_error *err) {
    const bz_plan *plan = bz_context_plan(predictor->context);
    brazen_tensor inputs[2]; // as many as a chosen plan has
    double ratio = 0;        // room for any type
    for (int i = 0; i < plan->input_count; i++) {
        inputs[i] = plan->inputs[i];
        const bool is_first = &plan->inputs[i] == bz_pixel_port(predictor);
        if (is_first || predictor->recipe.second_input) {
            inputs[i].data = (char *)predictor->memory[BZ_INPUT_MEMORY].device +
                             (is_first ? 0 : brazen_tensor_bytes(&inputs[i]));
            inputs[i].memory = bz_worker_memory(&predictor->worker);
        } else {
            bz_store_float(inputs[i].dtype, &ratio, 0,
                           (double)photo_size.width / photo_size.height);
            inputs[i].data = &ratio;
        }
    }
    const int count = plan->output_count;
    bz_arena_free(&predictor->scratch);
    *outputs = bz_copy(&predictor->scratch, plan->outputs, (size_t)count * sizeof **outputs);
    if (!*outputs) return bz_out_of_memory(err);
    BZ_TRY(bz_place_outputs(predictor, *outputs, count, to_host, err));
    return brazen_context_run_and_wait(predictor->context, inputs, plan->input_count, *outputs,
                                       count, predictor->worker.stream, err);
}

brazen_tensor bz_batch_item(brazen_tensor output, int batch, int item) {
    if (!output.shape.rank || output.shape.dims[0] != batch) return output;
    output.shape.dims[0] = 1;
    output.data = (char *)output.data + (size_t)item * brazen_tensor_bytes(&output);
    return output;
}

static brazen_status run_crop(brazen_predictor *predictor, const photo *photos, int count,
                              int crop_index, brazen_error *err) {
    const bz_recipe *recipe = &predictor->recipe;
    const bz_feeder feeder = {recipe, &predictor->worker, predictor->memory};
    const brazen_tensor *port = bz_pixel_port(predictor);
    const bz_size input = bz_size_in(recipe, port->shape);
    for (int i = 0; i < count; i++)
        BZ_TRY(bz_feed_frames(&feeder, port, photos[i].frames,
                              bz_place_photo(recipe, photos[i].size, input, crop_index), i,
                              i == count - 1, err));
    brazen_tensor *outputs = NULL;
    BZ_TRY(bz_run_model(predictor, photos->size, false, &outputs, err));
    for (int i = 0; i < count; i++) {
        bz_finishing job = {.predictor = predictor,
                            .prediction = photos[i].prediction,
                            .recipe = &recipe->result,
                            .photo = photos[i].size,
                            .input = input,
                            .placement = bz_place_photo(recipe, photos[i].size, input, crop_index),
                            .crop_index = recipe->result.kind->reads_every_crop ? crop_index : 0};
        BZ_TRY(bz_finish_item(&job, outputs, i, err));
    }
    return BRAZEN_OK;
}

static brazen_status run_batch(brazen_predictor *predictor, const photo *photos, int count,
                               brazen_error *err) {
    const bz_recipe *recipe = &predictor->recipe;
    if (!recipe->result.kind->reads_every_crop)
        return run_crop(predictor, photos, count, BZ_MIDDLE_CROP, err);
    for (int crop = 0; crop < recipe->crop_count; crop++)
        BZ_TRY(run_crop(predictor, photos, count, crop, err));
    return BRAZEN_OK;
}

// ---- Photos that share a plan ----

static bool share_plan(const bz_recipe *recipe, const photo *a, const photo *b) {
    const bool same_ratio =
        (int64_t)a->size.width * b->size.height == (int64_t)b->size.width * a->size.height;
    return bz_same_size(a->wanted, b->wanted) && (same_ratio || !recipe->aspect_ratio);
}

// A batch that is half empty wastes more than it saves, unless single photos would need a new plan.
static int batch_for(const brazen_predictor *predictor, const photo *photos, int count) {
    if (predictor->items == BZ_MIXED || predictor->batch_delay > 0) return 1;
    const brazen_tensor *port = bz_pixel_port(predictor);
    const bool is_chosen =
        port && bz_plan_batch(predictor) == predictor->batch &&
        bz_same_size(bz_size_in(&predictor->recipe, port->shape), photos->wanted);
    const int least = predictor->was_batch_asked ? 2 : predictor->batch / 2 + 1;
    return is_chosen || count >= least ? predictor->batch : 1;
}

brazen_status bz_start_plan(brazen_predictor *predictor, bz_size photo_size, int batch,
                            brazen_error *err) {
    BZ_TRY(bz_choose_photo_plan(predictor, photo_size, batch, err));
    if (!predictor->has_worker)
        BZ_TRY(bz_start_worker(predictor->context, &predictor->worker, err));
    predictor->has_worker = true;
    return BRAZEN_OK;
}

static brazen_status run_group(brazen_predictor *predictor, const photo *photos, int count,
                               bool may_batch, brazen_error *err) {
    const bz_result_recipe *result = &predictor->recipe.result;
    for (int i = 0; result->kind->predict && i < count; i++) {
        const bz_finishing job = {predictor, photos[i].prediction, result, .photo = photos[i].size};
        BZ_TRY(result->kind->predict(&job, photos[i].frames, err));
    }
    if (result->kind->predict) return BRAZEN_OK;
    const int batch = may_batch ? batch_for(predictor, photos, count) : 1;
    BZ_TRY(bz_start_plan(predictor, photos->size, batch, err));
    if (predictor->items == BZ_UNTESTED && bz_plan_batch(predictor) > 1 &&
        (count > 1 || batch > 1)) {
        BZ_TRY(bz_test_independence(predictor, photos->size, err));
        if (predictor->items == BZ_MIXED) BZ_TRY(bz_start_plan(predictor, photos->size, 1, err));
    }
    const int step = predictor->items == BZ_INDEPENDENT ? bz_plan_batch(predictor) : 1;
    for (int done = 0; done < count; done += step)
        BZ_TRY(run_batch(predictor, photos + done, (int)bz_min(step, count - done), err));
    predictor->batch_delay -= count;
    return BRAZEN_OK;
}

// Reorders `photos`.
static brazen_status run_groups(brazen_predictor *predictor, photo *photos, int count,
                                bool may_batch, brazen_error *err) {
    for (int first = 0, end = 1; first < count; first = end++) {
        for (int i = end; i < count; i++) {
            if (!share_plan(&predictor->recipe, &photos[first], &photos[i])) continue;
            const photo joining = photos[i];
            photos[i] = photos[end];
            photos[end++] = joining;
        }
        BZ_TRY(run_group(predictor, photos + first, end - first, may_batch, err));
    }
    return BRAZEN_OK;
}

// ---- The calls ----

static brazen_status list_photos(const brazen_predictor *predictor, const brazen_tensor *frames,
                                 int count, photo *photos, brazen_prediction **out,
                                 brazen_error *err) {
    for (int i = 0; i < count; i++, frames += predictor->recipe.frame_count) {
        BZ_TRY(check_frames(&predictor->recipe, frames, err));
        out[i] = calloc(1, sizeof *out[i]);
        if (!out[i]) return bz_out_of_memory(err);
        out[i]->pool = predictor->pool;
        out[i]->labels = bz_engine_annotation(predictor->context->engine, "labels");
        photos[i] = (photo){frames, bz_photo_size(frames), .prediction = out[i]};
        if (predictor->recipe.result.kind->predict) continue;
        BZ_TRY(bz_wanted_size(predictor, photos[i].size, &photos[i].wanted, err));
    }
    return BRAZEN_OK;
}

static brazen_status predict(brazen_predictor *predictor, const brazen_tensor *frames, int count,
                             bool may_batch, brazen_prediction **out, brazen_error *err) {
    for (int i = 0; i < count; i++) out[i] = NULL;
    photo *photos = calloc((unsigned)count, sizeof *photos);
    if (!photos) return bz_out_of_memory(err);
    brazen_status status = list_photos(predictor, frames, count, photos, out, err);
    if (status == BRAZEN_OK) status = run_groups(predictor, photos, count, may_batch, err);
    free(photos);
    // Also after a failure, since copies from the frames and to the results may be under way.
    const brazen_status waited =
        bz_wait_for_worker(&predictor->worker, status == BRAZEN_OK ? err : NULL);
    if (status == BRAZEN_OK) status = waited;
    for (int i = 0; status != BRAZEN_OK && i < count; i++) {
        brazen_prediction_destroy(out[i]);
        out[i] = NULL;
    }
    return status;
}

brazen_status brazen_predict_many(brazen_predictor *predictor, const brazen_tensor *frames,
                                  int count, brazen_prediction **out, brazen_error *err) {
    if (count < 0) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the number of photos is %d", count);
    return count ? predict(predictor, frames, count, true, out, err) : BRAZEN_OK;
}

brazen_status brazen_predict(brazen_predictor *predictor, const brazen_tensor *frames,
                             int frame_count, brazen_error *err) {
    brazen_prediction *old = predictor->last; // the frames may be its picture
    const int wanted = predictor->recipe.frame_count;
    predictor->last = NULL;
    const brazen_status status =
        frame_count == wanted
            ? predict(predictor, frames, 1, false, &predictor->last, err)
            : bz_fail(err, BRAZEN_BAD_ARGUMENT, "the model takes %d frame%s at a time, and got %d",
                      wanted, wanted == 1 ? "" : "s", frame_count);
    brazen_prediction_destroy(old);
    return status;
}
