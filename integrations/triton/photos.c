// Requests that hold one encoded photo each, and get the results of brazen/vision.h.
#include "backend.h"

#include "base/shape.h"
#include "base/threads.h"
#include "media/frames.h"

#include <string.h>

typedef struct {
    bz_bytes file;
    bz_frames frames;
    brazen_status status;
    brazen_error error;
} photo;

typedef struct {
    photo *photos;
    brazen_tensor *pixels;
} decoding;

// Triton sends a string as its length in four bytes, low first, and then its bytes.
static brazen_status read_photo(bz_batch *batch, int request, bz_bytes *out, brazen_error *err) {
    bz_sent_input sent;
    BZ_TRY(bz_find_sent_input(batch->requests[request], BZ_PHOTO_INPUT, "BYTES", &sent, err));
    if (bz_elements(sent.shape) != 1)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "'%s' has the shape %s, but results differ in size, so send one photo in "
                       "each request",
                       sent.name, bz_shape_text(sent.shape).text);
    char *string = bz_alloc(&batch->arena, sent.bytes, 1);
    if (!string) return bz_out_of_memory(err);
    BZ_TRY(bz_gather_input(&batch->served->gpu, &sent, (bz_place){string}, err));
    uint32_t length = 0;
    if (sent.bytes >= sizeof length) memcpy(&length, string, sizeof length);
    if (sent.bytes != sizeof length + length)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' is not as long as it says", sent.name);
    *out = (bz_bytes){(const uint8_t *)string + sizeof length, length};
    return BRAZEN_OK;
}

static void decode(void *job, int64_t index) {
    const decoding *all = job;
    photo *own = &all->photos[index];
    own->status = bz_decode_photo(own->file, &own->frames, &all->pixels[index], &own->error);
}

static brazen_status predict(bz_batch *batch, decoding *all, brazen_prediction **predictions,
                             brazen_error *err) {
    for (int i = 0; i < batch->count; i++) BZ_TRY(read_photo(batch, i, &all->photos[i].file, err));
    bz_parallel_for(batch->served->model->threads, batch->count, decode, all);
    for (const photo *own = all->photos; own < all->photos + batch->count; own++)
        if (own->status != BRAZEN_OK)
            return bz_fail(err, own->status, "'%s': %s", BZ_PHOTO_INPUT, own->error.message);
    batch->compute_start = bz_triton_now();
    BZ_TRY(
        brazen_predict_many(batch->served->predictor, all->pixels, batch->count, predictions, err));
    batch->compute_end = bz_triton_now();
    return BRAZEN_OK;
}

// Triton wants a request's batch, of 1, before the axes of each result.
static brazen_status list_results(bz_arena *arena, bz_answer *answer, brazen_error *err) {
    const brazen_tensor *results =
        brazen_prediction_results(answer->prediction, &answer->output_count);
    brazen_tensor *outputs =
        bz_copy(arena, results, (size_t)answer->output_count * sizeof *outputs);
    if (!outputs) return bz_out_of_memory(err);
    for (int i = 0; i < answer->output_count; i++) {
        const brazen_shape shape = results[i].shape;
        if (shape.rank == BRAZEN_MAX_RANK)
            return bz_fail(err, BRAZEN_UNSUPPORTED, "'%s' has too many axes", results[i].name);
        outputs[i].shape = (brazen_shape){shape.rank + 1, {1}};
        memcpy(&outputs[i].shape.dims[1], shape.dims, (size_t)shape.rank * sizeof *shape.dims);
    }
    answer->outputs = outputs;
    return BRAZEN_OK;
}

brazen_status bz_run_photos(bz_batch *batch, bz_answer *answers, brazen_error *err) {
    const int count = batch->count;
    decoding all = {BZ_NEW(&batch->arena, photo, count),
                    BZ_NEW(&batch->arena, brazen_tensor, count)};
    brazen_prediction **predictions = BZ_NEW(&batch->arena, brazen_prediction *, count);
    if (!all.photos || !all.pixels || !predictions) return bz_out_of_memory(err);
    const brazen_status status = predict(batch, &all, predictions, err);
    for (int i = 0; i < count; i++) {
        bz_close_frames(&all.photos[i].frames);
        answers[i].prediction = predictions[i];
    }
    BZ_TRY(status);
    batch->rows = count;
    for (int i = 0; i < count; i++) BZ_TRY(list_results(&batch->arena, &answers[i], err));
    return BRAZEN_OK;
}
