// Sample. A block is some points, with channels across the vector.
#include "base/bilinear.cuh"
#include "runtime/cpu/step.h"

#include <string.h>

static bool check(const bz_cpu_step *step) {
    const int64_t *x = step->in[0].shape.dims;
    return bz_cpu_shapes_match(step, "BHWC BP BP F -> BPC") && step->in[3].width == 4 &&
           bz_elements(step->in[0].shape) && bz_max(x[1], x[2]) <= BZ_LONGEST_SAMPLED_SIDE;
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    for (int i = 0; i < 4; i++) bz_cpu_want_array(step, i, BRAZEN_F32);
    return true;
}

static void run_block(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                      bz_cpu_block block) {
    (void)job;
    const bz_cpu_step *step = call->step;
    const bz_cpu_view *x = &step->in[0];
    const float *pixels = bz_cpu_array(call, 0), *frame = bz_cpu_array(call, 3);
    const float *positions[] = {bz_cpu_array(call, 1), bz_cpu_array(call, 2)};
    const int64_t points = step->shape.dims[1];
    memset(thread->tile, 0, (size_t)(block.rows * block.columns) * sizeof(float));
    for (int64_t row = 0; row < block.rows; row++) {
        const int64_t image = (block.row + row) / points, point = (block.row + row) % points;
        bz_bilinear_taps taps[2];
        for (int axis = 0; axis < 2; axis++) {
            const double given = positions[axis][image * step->in[1 + axis].strides[0] + point];
            taps[axis] =
                bz_taps_around((float)(given * frame[2 * axis] + frame[2 * axis + 1]),
                               (int)x->shape.dims[1 + axis], step->params.pad_mode == BZ_PAD_EDGE);
        }
        float *sums = thread->tile + row * block.columns;
        for (int corner = 0; corner < 4; corner++) {
            const int i = corner / 2, j = corner % 2;
            if (!taps[0].is_inside[i] || !taps[1].is_inside[j]) continue;
            const float weight = taps[0].weights[i] * taps[1].weights[j];
            const float *pixel = pixels + image * x->strides[0] +
                                 taps[0].places[i] * x->strides[1] +
                                 taps[1].places[j] * x->strides[2] + block.column;
#pragma omp simd
            for (int64_t c = 0; c < block.columns; c++) sums[c] += weight * pixel[c];
        }
    }
    bz_cpu_finish(call, thread, block, bz_cpu_float_rows(thread->tile, block.columns));
}

static void run(const bz_cpu_call *call) { bz_cpu_each_result_block(call, run_block); }

const bz_cpu_op bz_cpu_sample = {
    .name = "Sample", .operands = 4, .check = check, .prepare = prepare, .run = run};
