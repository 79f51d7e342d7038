#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"
#include "vision/taps.h"

static bool has_proportions(const int64_t *height_and_width, bz_size input) {
    const double down = (double)height_and_width[0] / input.height;
    const double across = (double)height_and_width[1] / input.width;
    return across >= 1.0 / 32 && across <= 8 && fabs(across - down) <= 0.1 * across;
}

bool bz_is_map_of(brazen_shape shape, bz_size input) {
    if (shape.rank != 3 && shape.rank != 4) return false;
    return has_proportions(&shape.dims[shape.rank - 2], input) ||
           (shape.rank == 4 && has_proportions(&shape.dims[1], input));
}

brazen_status bz_find_planes(const bz_finishing *job, const char *name, int channels,
                             const bz_planes *like, bz_planes *out, brazen_error *err) {
    const brazen_tensor *output = NULL;
    BZ_TRY(bz_find_output(job, name, &output, err));
    brazen_shape shape = output->shape;
    if (shape.rank == 4 && shape.dims[1] > 1 && shape.dims[3] == 1 && channels == 1)
        shape.rank--; // [N,H,W,1] is one plane too
    const bool is_map = shape.rank >= 3 && bz_elements(shape) <= INT32_MAX &&
                        bz_elements_between(shape, 1, shape.rank - 2) == channels &&
                        (output->dtype == BRAZEN_F32 || output->dtype == BRAZEN_F16);
    const int width = is_map ? (int)shape.dims[shape.rank - 1] : 0;
    const int height = is_map ? (int)shape.dims[shape.rank - 2] : 0;
    if (!is_map || (like && (width != like->width || height != like->height)))
        return bz_fail(err, BRAZEN_BAD_MODEL, "'%s' is %s %s, expected an f32 or f16 map 1x%dxHxW",
                       name, brazen_dtype_name(output->dtype), bz_shape_text(output->shape).text,
                       channels);
    *out = like ? *like : (bz_planes){.width = width, .height = height};
    out->data = output->data;
    out->is_f16 = output->dtype == BRAZEN_F16;
    if (like) return BRAZEN_OK;
    bz_worker *worker = job->worker;
    bz_mirror *memory = job->predictor->memory;
    const bz_filter filter = job->recipe->filter;
    const bz_axis across = {width, job->photo.width, 0, job->photo.width};
    const bz_axis down = {height, job->photo.height, 0, job->photo.height};
    BZ_TRY(
        bz_make_taps(worker, filter, across, &memory[BZ_RESULT_ACROSS_MEMORY], &out->across, err));
    return bz_make_taps(worker, filter, down, &memory[BZ_RESULT_DOWN_MEMORY], &out->down, err);
}

brazen_status bz_reserve_map(const bz_finishing *job, bz_map map, void **written,
                             brazen_error *err) {
    brazen_shape shape = BZ_SHAPE(job->photo.height, job->photo.width, map.channels);
    if (map.channels == 1) shape = BZ_SHAPE(job->photo.height, job->photo.width);
    return bz_reserve_result(job, (brazen_tensor){map.name, map.dtype, shape}, written, err);
}
