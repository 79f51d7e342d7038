// What the kinds that use result_kernels.cuh share.
#include "base/image_layout.h"
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

#include <string.h>

bz_grid bz_map_grid(brazen_shape shape, const char *input_layout) {
    if (shape.rank == 3) shape = BZ_SHAPE(1, 1, shape.dims[1], shape.dims[2]);
    else if (shape.rank == 4 && input_layout[strlen(input_layout) - 1] == 'c')
        return (bz_grid){.height = (int)shape.dims[1],
                         .width = (int)shape.dims[2],
                         .channels = (int)shape.dims[3],
                         .channel_stride = 1,
                         .place_stride = shape.dims[3]};
    if (shape.rank != 4) return (bz_grid){0};
    return (bz_grid){.channels = (int)shape.dims[1],
                     .height = (int)shape.dims[2],
                     .width = (int)shape.dims[3],
                     .channel_stride = shape.dims[2] * shape.dims[3],
                     .place_stride = 1};
}

brazen_status bz_attach_grid(const brazen_tensor *output, const char *expected, bz_grid *grid,
                             brazen_error *err) {
    grid->data = output->data;
    grid->type = output->dtype == BRAZEN_I64
                     ? BZ_PIXEL_I64
                     : bz_pixel_type(output->dtype == BRAZEN_BOOL ? BRAZEN_U8 : output->dtype);
    const int64_t count = bz_elements(output->shape);
    if (grid->type >= 0 && grid->channels > 0 && count > 0 && count <= INT32_MAX) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL, "'%s' is %s %s, expected %s", output->name,
                   brazen_dtype_name(output->dtype), bz_shape_text(output->shape).text, expected);
}

brazen_status bz_find_any_output(const bz_finishing *job, const char *name,
                                 const brazen_tensor **out, brazen_error *err) {
    *out = bz_find_port(job->outputs, job->output_count, name);
    if (*out) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL,
                   "the recipe reads '%s', but the model has no output of that name", name);
}

bz_affine bz_stretch_map(const bz_grid *grid, bz_size size) {
    const double across = (double)grid->width / size.width,
                 down = (double)grid->height / size.height;
    return (bz_affine){(float)across, (float)(across - 1) / 2, (float)down, (float)(down - 1) / 2};
}

brazen_status bz_reserve_scratch(const bz_finishing *job, size_t bytes, bz_mirror **out,
                                 brazen_error *err) {
    *out = &job->predictor->memory[BZ_SCRATCH_MEMORY];
    return bz_reserve(&job->predictor->worker, *out, bytes, err);
}
