// A Norm of x[images, pixels, channels] over each image's pixels and each of `groups` runs of
// channels, as in GroupNorm and InstanceNorm. It walks the picture in the order in which it lies.
//
// Each chunk of pixels gives every channel's mean and sum of squared deviations, which are then
// merged in double. The chunks do not depend on the threads, so neither does the result.
#include "runtime/cpu/step.h"

#include <math.h>

#define FEWEST_PIXELS 32 // in a chunk

typedef struct {
    int64_t chunk_pixels, chunks; // of one image
    // In shared memory: [images][chunks][2][channels], and [images][2][channels] for each channel's
    // mean and scale.
    int64_t moments_at, factors_at;
} group_norm;

static bool suits(const bz_cpu_step *step) { return step->params.groups > 0; }

static bool check(const bz_cpu_step *step) {
    return !suits(step) || (bz_cpu_shapes_match(step, "BPC -> BPC") &&
                            step->shape.dims[2] % step->params.groups == 0);
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    group_norm *self = step->details;
    const int64_t *x = step->shape.dims;
    self->chunk_pixels = bz_max(FEWEST_PIXELS, BZ_CPU_BLOCK / x[2]);
    self->chunks = bz_ceil_div(x[1], self->chunk_pixels);
    self->moments_at = bz_cpu_reserve(&step->shared_floats, x[0] * self->chunks * 2 * x[2]);
    self->factors_at = bz_cpu_reserve(&step->shared_floats, x[0] * 2 * x[2]);
    bz_cpu_reserve(&step->thread_floats, self->chunk_pixels * x[2]);
    return true;
}

static bz_cpu_block chunk_at(const bz_cpu_step *step, int64_t index) {
    const group_norm *self = step->details;
    const int64_t pixels = step->shape.dims[1], first = index % self->chunks * self->chunk_pixels;
    return (bz_cpu_block){index / self->chunks * pixels + first,
                          bz_min(self->chunk_pixels, pixels - first), 0, step->width};
}

static void measure_chunk(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                          int64_t index) {
    const group_norm *self = job;
    const bz_cpu_block block = chunk_at(call->step, index);
    const bz_cpu_matrix x = bz_cpu_read_floats(call, &call->step->in[0], block, thread->scratch);
    float *const means = call->shared + self->moments_at + index * 2 * block.columns;
    call->step->kernels->moments(means, means + block.columns, x.data, x.row_stride, block.rows,
                                 block.columns);
}

// Sums are about the group's first mean, so that a constant group has exactly that mean.
static void merge_group(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                        int64_t index) {
    (void)thread;
    const group_norm *self = job;
    const bz_cpu_step *step = call->step;
    const int64_t channels = step->width, pixels = step->shape.dims[1];
    const int64_t size = channels / step->params.groups, image = index / step->params.groups;
    const int64_t first = index % step->params.groups * size;
    const float *means =
        call->shared + self->moments_at + image * self->chunks * 2 * channels + first;
    const double origin = step->params.centred ? means[0] : 0;
    double sum = 0, squares = 0;
    for (int64_t done = 0; done < pixels; done += self->chunk_pixels, means += 2 * channels) {
        const double count = (double)bz_min(self->chunk_pixels, pixels - done);
        for (int64_t c = 0; c < size; c++) {
            const double distance = means[c] - origin;
            sum += count * distance;
            squares += count * distance * distance + means[channels + c];
        }
    }
    const double count = (double)(pixels * size), shift = step->params.centred ? sum / count : 0;
    const float scale = (float)(1 / sqrt(squares / count - shift * shift + step->params.epsilon));
    float *const factors = call->shared + self->factors_at + image * 2 * channels + first;
    for (int64_t c = 0; c < size; c++) {
        factors[c] = (float)(origin + shift);
        factors[channels + c] = scale;
    }
}

static void normalize_chunk(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                            int64_t index) {
    const group_norm *self = job;
    const bz_cpu_step *step = call->step;
    bz_cpu_function *const *functions = step->kernels->functions;
    const bz_cpu_block block = chunk_at(step, index);
    const int64_t channels = block.columns;
    const float *const means =
        call->shared + self->factors_at + index / self->chunks * 2 * channels;
    float *const y = thread->scratch;
    const bz_cpu_matrix x = bz_cpu_read_floats(call, &step->in[0], block, y);
    functions[BZ_SUB](y, channels, (bz_cpu_floats){x.data, x.row_stride}, (bz_cpu_floats){means},
                      block.rows, channels);
    functions[BZ_MUL](y, channels, (bz_cpu_floats){y, channels}, (bz_cpu_floats){means + channels},
                      block.rows, channels);
    bz_cpu_finish(call, thread, block, bz_cpu_float_rows(y, channels));
}

static void run(const bz_cpu_call *call) {
    const group_norm *self = call->step->details;
    const int64_t images = call->step->shape.dims[0];
    bz_cpu_parallel(call, images * self->chunks, measure_chunk, self);
    bz_cpu_parallel(call, images * call->step->params.groups, merge_group, self);
    bz_cpu_parallel(call, images * self->chunks, normalize_chunk, self);
}

const bz_cpu_op bz_cpu_group_norm = {.name = "Norm",
                                     .operands = 1,
                                     .details_size = sizeof(group_norm),
                                     .check = check,
                                     .suits = suits,
                                     .prepare = prepare,
                                     .run = run};
