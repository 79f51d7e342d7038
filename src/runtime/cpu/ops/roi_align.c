// RoiAlign. A task is one row of a box's bins, with channels across the vector.
#include "base/boxes.cuh"
#include "runtime/cpu/ops/combine.h"

static bool check(const bz_cpu_step *step) {
    const int64_t *x = step->in[0].shape.dims, *out = step->shape.dims;
    return bz_cpu_shapes_match(step, "BHWC RF R -> RYXC") && step->in[1].width == 4 &&
           bz_elements(step->in[0].shape) && step->params.count <= BZ_MOST_ROI_SAMPLES &&
           bz_max(bz_max(x[1], x[2]), bz_max(out[1], out[2])) <= INT32_MAX / 4;
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_want_array(step, 0, BRAZEN_F32);
    bz_cpu_want_array(step, 1, BRAZEN_F32);
    bz_cpu_want_array(step, 2, BRAZEN_I64);
    bz_cpu_reserve(&step->thread_floats, step->shape.dims[2] * step->width);
    return true;
}

typedef struct {
    const float *image;
    const int64_t *strides;
    int64_t channels;
    float *sums;
} bin;

static void add_pixel(void *user, int row, int column, float weight) {
    const bin *to = user;
    const float *pixel = to->image + row * to->strides[1] + column * to->strides[2];
#pragma omp simd
    for (int64_t c = 0; c < to->channels; c++) to->sums[c] += weight * pixel[c];
}

static void compare_pixel(void *user, int row, int column, float weight) {
    const bin *to = user;
    const float *pixel = to->image + row * to->strides[1] + column * to->strides[2];
    for (int64_t c = 0; c < to->channels; c++) {
        const float weighted = weight * pixel[c];
        if (weighted > to->sums[c] || isnan(weighted)) to->sums[c] = weighted;
    }
}

static void run_row(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                    int64_t index) {
    (void)job;
    const bz_cpu_step *step = call->step;
    const bz_cpu_view *x = &step->in[0];
    const int64_t *out = step->shape.dims, box = index / out[1];
    const int64_t image = ((const int64_t *)bz_cpu_array(call, 2))[box];
    const bz_pooled_box pooled = {(const float *)bz_cpu_array(call, 1) +
                                      box * step->in[1].strides[0],
                                  {(int)out[1], (int)out[2]},
                                  {(int)x->shape.dims[1], (int)x->shape.dims[2]},
                                  (int)step->params.count,
                                  step->params.combine == BZ_COMBINE_MAX};
    bin to = {(const float *)bz_cpu_array(call, 0) +
                  bz_cpu_clamp_index(image, x->shape.dims[0]) * x->strides[0],
              x->strides, out[3], thread->scratch};
    const float neutral = pooled.takes_largest ? -INFINITY : 0;
    for (int64_t i = 0; i < out[2] * out[3]; i++) to.sums[i] = neutral;
    for (int column = 0; column < out[2]; column++, to.sums += out[3])
        bz_each_tap_of_bin(&pooled, (int)(index % out[1]), column,
                           pooled.takes_largest ? compare_pixel : add_pixel, &to);
    bz_cpu_finish(call, thread, (bz_cpu_block){index * out[2], out[2], 0, out[3]},
                  bz_cpu_float_rows(thread->scratch, out[3]));
}

static void run(const bz_cpu_call *call) {
    bz_cpu_parallel(call, call->step->shape.dims[0] * call->step->shape.dims[1], run_row, NULL);
}

const bz_cpu_op bz_cpu_roi_align = {
    .name = "RoiAlign", .operands = 3, .check = check, .prepare = prepare, .run = run};
