// Resize, a row at a time: the input's rows are blended into one, and then that row's pixels.
#include "runtime/cpu/step.h"

#include <string.h>

typedef struct {
    int64_t table_at[5]; // of operands 1 to 4, in `packed`
    bool rows_are_dense;
} resize;

static bool check(const bz_cpu_step *step) {
    return bz_cpu_shapes_match(step, "BHWC YS YS XT XT -> BYXC") &&
           bz_elements(step->in[0].shape) &&
           bz_max(step->in[0].shape.dims[1], step->in[0].shape.dims[2]) <= INT32_MAX;
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    resize *self = step->details;
    const bz_cpu_view *x = &step->in[0];
    bz_cpu_want_array(step, 0, BRAZEN_F32);
    self->rows_are_dense = x->strides[2] == x->width;
    for (int i = 1; i < 5; i++)
        self->table_at[i] = bz_cpu_reserve(&step->packed_floats, bz_elements(step->in[i].shape));
    bz_cpu_reserve(&step->thread_floats, x->shape.dims[2] * x->width);
    return true;
}

// Indices are clamped, so that a damaged table reads nothing out of bounds.
static void pack(const bz_cpu_call *call) {
    const resize *self = call->step->details;
    for (int i = 1; i < 5; i++) {
        const bz_cpu_view *table = &call->step->in[i];
        const bool holds_indices = i % 2;
        void *to = call->packed + self->table_at[i];
        bz_cpu_read(call, table, (bz_cpu_block){0, table->shape.dims[0], 0, table->width},
                    (bz_cpu_matrix){holds_indices ? BRAZEN_I32 : BRAZEN_F32, to, table->width, 1});
        if (!holds_indices) continue;
        const int64_t last = call->step->in[0].shape.dims[1 + i / 2] - 1;
        int32_t *indices = to;
        for (int64_t j = bz_elements(table->shape) - 1; j >= 0; j--)
            indices[j] = (int32_t)bz_max(0, bz_min(indices[j], last));
    }
}

static void blend_rows(const bz_cpu_call *call, int64_t image, int64_t row, float *to) {
    const resize *self = call->step->details;
    const bz_cpu_view *x = &call->step->in[0];
    const int64_t taps = call->step->in[1].width, pixels = x->shape.dims[2];
    const float *from = (const float *)bz_cpu_array(call, 0) + image * x->strides[0];
    const int32_t *indices = (const int32_t *)(call->packed + self->table_at[1]) + row * taps;
    const float *weights = call->packed + self->table_at[2] + row * taps;
    const int64_t runs = self->rows_are_dense ? 1 : pixels, length = pixels / runs * x->width;
    for (int64_t i = 0; i < runs; i++)
        call->step->kernels->blend(to + i * length, from + i * x->strides[2], x->strides[1],
                                   indices, weights, taps, 1, length);
}

static void run_row(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                    int64_t index) {
    const resize *self = job;
    const bz_cpu_step *step = call->step;
    const int64_t *out = step->shape.dims, taps = step->in[3].width;
    const int32_t *indices = (const int32_t *)(call->packed + self->table_at[3]);
    const float *weights = call->packed + self->table_at[4];
    blend_rows(call, index / out[1], index % out[1], thread->scratch);
    const int64_t channels = bz_min(out[3], 2 * BZ_CPU_CHUNK), pixels = 2 * BZ_CPU_CHUNK / channels;
    for (int64_t p = 0; p < out[2]; p += pixels) {
        for (int64_t c = 0; c < out[3]; c += channels) {
            const bz_cpu_block block = {index * out[2] + p, bz_min(pixels, out[2] - p), c,
                                        bz_min(channels, out[3] - c)};
            step->kernels->blend(thread->tile, thread->scratch + c, out[3], indices + p * taps,
                                 weights + p * taps, taps, block.rows, block.columns);
            bz_cpu_finish(call, thread, block, bz_cpu_tile_for(thread, BRAZEN_F32, block));
        }
    }
}

static void run(const bz_cpu_call *call) {
    const bz_cpu_step *step = call->step;
    bz_cpu_parallel(call, step->shape.dims[0] * step->shape.dims[1], run_row, step->details);
}

const bz_cpu_op bz_cpu_resize = {.name = "Resize",
                                 .operands = 5,
                                 .details_size = sizeof(resize),
                                 .check = check,
                                 .prepare = prepare,
                                 .pack = pack,
                                 .run = run};
