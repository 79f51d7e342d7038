#include "runtime/cpu/ops/combine.h"

static bool check(const bz_cpu_step *step) {
    return bz_cpu_shapes_match(step, "ANC AMC -> AMC") && step->in[0].shape.dims[1] > 0;
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_want_array(step, 0, bz_cpu_kind(step, step->in[0].dtype));
    bz_cpu_reserve(&step->thread_floats, 2 * BZ_CPU_BLOCK);
    return true;
}

static void run_block(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                      bz_cpu_block block) {
    (void)job;
    const bz_cpu_step *step = call->step;
    const bz_cpu_view *view = &step->in[0];
    const void *x = bz_cpu_array(call, 0);
    const int64_t *indices = (const int64_t *)thread->scratch, picks = step->shape.dims[1];
    bz_cpu_read(call, &step->in[1], block,
                (bz_cpu_matrix){BRAZEN_I64, thread->scratch, block.columns, 1});
    const bz_cpu_matrix result = bz_cpu_tile_for(thread, bz_cpu_kind(step, view->dtype), block);
    int64_t a = block.row / picks, m = block.row % picks;
    for (int64_t row = 0, i = 0; row < block.rows; row++) {
        for (int64_t c = block.column; c < block.column + block.columns; c++, i++) {
            const int64_t n = bz_cpu_clamp_index(indices[i], view->shape.dims[1]);
            const int64_t from = a * view->strides[0] + n * view->strides[1] + c;
            if (result.dtype == BRAZEN_F32) ((float *)result.data)[i] = ((const float *)x)[from];
            else ((bz_scalar_value *)result.data)[i] = ((const bz_scalar_value *)x)[from];
        }
        if (++m == picks) m = 0, a++;
    }
    bz_cpu_finish(call, thread, block, result);
}

static void run(const bz_cpu_call *call) { bz_cpu_each_result_block(call, run_block); }

const bz_cpu_op bz_cpu_gather = {.name = "Gather",
                                 .operands = 2,
                                 .check = check,
                                 .takes_doubles = true,
                                 .prepare = prepare,
                                 .run = run};
