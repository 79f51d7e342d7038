// From photos to predictions: grouping them into batches, feeding, running and finishing.
#include "base/hash.h"
#include "base/image_layout.h"
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const brazen_frame *frames;
    bz_size size, wanted; // its own, and the one that it should run at
    brazen_prediction *prediction;
} photo;

static brazen_status check_frames(const bz_recipe *recipe, const brazen_frame *frames,
                                  brazen_error *err) {
    for (int i = 0; i < recipe->frame_count; i++) {
        BZ_TRY(bz_check_frame(&frames[i], err));
        if (!bz_same_size(bz_photo_size(&frames[i]), bz_photo_size(frames)))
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

static brazen_status send_ratio(brazen_predictor *predictor, bz_size size, brazen_tensor *input,
                                brazen_error *err) {
    bz_mirror *memory = &predictor->memory[BZ_RATIO_MEMORY];
    const double key[] = {(double)size.width / size.height, input->dtype};
    const uint64_t hash = bz_hash_bytes(key, sizeof key).low;
    if (memory->holds != hash) {
        const size_t bytes = brazen_tensor_bytes(input);
        BZ_TRY(bz_start_table(&predictor->worker, memory, bytes, err));
        bz_store_float(input->dtype, memory->host, 0, key[0]);
        BZ_TRY(bz_send_table(&predictor->worker, memory, bytes, hash, err));
    }
    input->data = memory->device;
    return BRAZEN_OK;
}

brazen_status bz_run_model(brazen_predictor *predictor, bz_size photo_size, bool to_host,
                           brazen_tensor **outputs, brazen_error *err) {
    const bz_plan *plan = bz_context_plan(predictor->context);
    brazen_tensor inputs[2]; // as many as a chosen plan has
    for (int i = 0; i < plan->input_count; i++) {
        inputs[i] = plan->inputs[i];
        inputs[i].memory = bz_worker_memory(&predictor->worker);
        const bool is_first = &plan->inputs[i] == bz_pixel_port(predictor);
        if (is_first || predictor->recipe.second_input)
            inputs[i].data = (char *)predictor->memory[BZ_INPUT_MEMORY].device +
                             (is_first ? 0 : brazen_tensor_bytes(&inputs[i]));
        else BZ_TRY(send_ratio(predictor, photo_size, &inputs[i], err));
    }
    const int count = plan->output_count;
    bz_arena_free(&predictor->scratch);
    *outputs = bz_copy(&predictor->scratch, plan->outputs, (size_t)count * sizeof **outputs);
    if (!*outputs) return bz_out_of_memory(err);
    BZ_TRY(bz_place_outputs(predictor, *outputs, count, to_host, err));
    return bz_launch_model(&predictor->worker, predictor->context, inputs, *outputs, err);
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
    return bz_submit(&predictor->worker, err);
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
    const brazen_predict_options *call = &predictor->call;
    if (call->keep_on_device && predictor->context->device.ordinal >= 0 && !predictor->worker.gpu)
        return bz_fail(
            err, BRAZEN_UNSUPPORTED,
            "this plan has no kernels for photos, so its results cannot stay on the GPU");
    return bz_begin_work(&predictor->worker, call->stream, call->keep_on_device, err);
}

static brazen_status run_group(brazen_predictor *predictor, const photo *photos, int count,
                               bool may_batch, brazen_error *err) {
    const bz_result_recipe *result = &predictor->recipe.result;
    for (int i = 0; result->kind->predict && i < count; i++) {
        const bz_finishing job = {predictor, &predictor->worker, photos[i].prediction, result,
                                  .photo = photos[i].size};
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

static brazen_status list_photos(const brazen_predictor *predictor, const brazen_frame *frames,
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

static brazen_status run_photos(brazen_predictor *predictor, photo *photos, int count,
                                bool may_batch, brazen_error *err) {
    bz_worker *worker = &predictor->worker;
    BZ_TRY(bz_report_earlier_oddities(predictor, err));
    predictor->results_in_use = 0;
    brazen_status status = run_groups(predictor, photos, count, may_batch, err);
    for (int i = 0; status == BRAZEN_OK && i < count; i++)
        status = bz_drop_unwanted_results(predictor, photos[i].prediction, err);
    if (status == BRAZEN_OK && bz_is_captured(worker)) status = bz_release_memory(predictor, err);
    const bool is_queued = worker->gpu && predictor->call.keep_on_device;
    status = bz_end_work(worker, status, err);
    if (status == BRAZEN_OK) return is_queued ? status : bz_report_oddities(predictor, err);
    bz_report_oddities(predictor, NULL); // they follow from the failure
    return status;
}

static brazen_status predict(brazen_predictor *predictor, const brazen_frame *frames, int count,
                             bool may_batch, brazen_prediction **out, brazen_error *err) {
    photo *photos = calloc((unsigned)count, sizeof *photos);
    if (!photos) return bz_out_of_memory(err);
    brazen_status status = list_photos(predictor, frames, count, photos, out, err);
    if (status == BRAZEN_OK) status = run_photos(predictor, photos, count, may_batch, err);
    free(photos);
    for (int i = 0; status != BRAZEN_OK && i < count; i++) {
        brazen_prediction_destroy(out[i]);
        out[i] = NULL;
    }
    return status;
}

static brazen_status start_call(brazen_predictor *predictor, const brazen_predict_options *options,
                                int count, brazen_prediction **out, brazen_error *err) {
    if (count < 0) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the number of photos is %d", count);
    for (int i = 0; i < count; i++) out[i] = NULL;
    predictor->call = options ? *options : (brazen_predict_options){0};
    return BRAZEN_OK;
}

brazen_status brazen_predict_frames(brazen_predictor *predictor, const brazen_frame *frames,
                                    int count, const brazen_predict_options *options,
                                    brazen_prediction **out, brazen_error *err) {
    BZ_TRY(start_call(predictor, options, count, out, err));
    return count ? predict(predictor, frames, count, true, out, err) : BRAZEN_OK;
}

static brazen_status predict_tensors(brazen_predictor *predictor, const brazen_tensor *tensors,
                                     int count, bool may_batch, brazen_prediction **out,
                                     brazen_error *err) {
    BZ_TRY(start_call(predictor, NULL, count, out, err));
    if (!count) return BRAZEN_OK;
    const size_t frame_count = (size_t)count * (size_t)predictor->recipe.frame_count;
    brazen_frame *frames = calloc(frame_count, sizeof *frames);
    brazen_status status = frames ? BRAZEN_OK : bz_out_of_memory(err);
    for (size_t i = 0; status == BRAZEN_OK && i < frame_count; i++) {
        status = bz_check_photo(&tensors[i], err);
        frames[i] = bz_rgb_frame(&tensors[i]);
    }
    if (status == BRAZEN_OK) status = predict(predictor, frames, count, may_batch, out, err);
    free(frames);
    return status;
}

brazen_status brazen_predict_many(brazen_predictor *predictor, const brazen_tensor *frames,
                                  int count, brazen_prediction **out, brazen_error *err) {
    return predict_tensors(predictor, frames, count, true, out, err);
}

brazen_status brazen_predict(brazen_predictor *predictor, const brazen_tensor *frames,
                             int frame_count, brazen_error *err) {
    brazen_prediction *old = predictor->last; // the frames may be its picture
    const int wanted = predictor->recipe.frame_count;
    predictor->last = NULL;
    const brazen_status status =
        frame_count == wanted
            ? predict_tensors(predictor, frames, 1, false, &predictor->last, err)
            : bz_fail(err, BRAZEN_BAD_ARGUMENT, "the model takes %d frame%s at a time, and got %d",
                      wanted, wanted == 1 ? "" : "s", frame_count);
    brazen_prediction_destroy(old);
    return status;
}
