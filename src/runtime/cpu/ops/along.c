// Scan and Scatter. Both start from a copy of x[A,N,C] and change it in order along N, so a task
// takes all of N for one `a` and a few columns.
#include "runtime/cpu/ops/combine.h"

#define COLUMNS 64

typedef struct {
    int64_t a, column, columns;
    brazen_dtype kind;
    bool is_float;
    void *x; // [N][columns]
} slab;

typedef struct {
    void (*change)(const bz_cpu_call *call, slab part);
} change_job;

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    if (step->main_count == 3) {
        bz_cpu_want_array(step, 1, BRAZEN_I64);
        bz_cpu_want_array(step, 2, bz_cpu_kind(step, step->in[0].dtype));
    }
    bz_cpu_reserve(&step->thread_floats, 2 * step->shape.dims[1] * bz_min(step->width, COLUMNS));
    return true;
}

static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                     int64_t index) {
    const bz_cpu_step *step = call->step;
    const int64_t across = bz_ceil_div(step->width, COLUMNS), length = step->shape.dims[1];
    const int64_t a = index / across, column = index % across * COLUMNS;
    const bz_cpu_block block = {a * length, length, column, bz_min(COLUMNS, step->width - column)};
    const bz_cpu_matrix x = {bz_cpu_kind(step, step->in[0].dtype), thread->scratch, block.columns,
                             1};
    bz_cpu_read(call, &step->in[0], block, x);
    ((const change_job *)job)
        ->change(call, (slab){a, column, block.columns, x.dtype, x.dtype != BRAZEN_I64, x.data});
    bz_cpu_finish(call, thread, block, x);
}

static void run(const bz_cpu_call *call, change_job job) {
    const bz_cpu_step *step = call->step;
    bz_cpu_parallel(call, step->shape.dims[0] * bz_ceil_div(step->width, COLUMNS), run_task, &job);
}

static bool check_scan(const bz_cpu_step *step) {
    return bz_cpu_shapes_match(step, "ANC -> ANC") &&
           (step->params.combine == BZ_COMBINE_SUM || step->params.combine == BZ_COMBINE_PRODUCT);
}

static void scan(const bz_cpu_call *call, slab part) {
    const bz_combine combine = call->step->params.combine;
    bz_scalar_value totals[COLUMNS];
    for (int64_t c = 0; c < part.columns; c++) totals[c] = bz_cpu_identity(combine, part.is_float);
    for (int64_t n = 0, i = 0; n < call->step->shape.dims[1]; n++) {
        for (int64_t c = 0; c < part.columns; c++, i++) {
            totals[c] = bz_cpu_combined(combine, part.is_float, totals[c],
                                        bz_cpu_load_number(part.kind, part.x, i));
            bz_cpu_store_number(part.kind, part.x, i, totals[c]);
        }
    }
}

static void run_scan(const bz_cpu_call *call) { run(call, (change_job){scan}); }

const bz_cpu_op bz_cpu_scan = {.name = "Scan",
                               .operands = 1,
                               .check = check_scan,
                               .takes_doubles = true,
                               .prepare = prepare,
                               .run = run_scan};

static bool check_scatter(const bz_cpu_step *step) {
    return bz_cpu_shapes_match(step, "ANC AMC AMC -> ANC") &&
           step->params.combine <= BZ_COMBINE_MIN;
}

static void scatter(const bz_cpu_call *call, slab part) {
    const bz_cpu_step *step = call->step;
    const int64_t *index_strides = step->in[1].strides, *update_strides = step->in[2].strides;
    const int64_t *indices = bz_cpu_array(call, 1);
    const void *updates = bz_cpu_array(call, 2);
    for (int64_t m = 0; m < step->in[1].shape.dims[1]; m++) {
        const int64_t index_at = part.a * index_strides[0] + m * index_strides[1] + part.column;
        const int64_t update_at = part.a * update_strides[0] + m * update_strides[1] + part.column;
        for (int64_t c = 0; c < part.columns; c++) {
            const int64_t i =
                bz_cpu_clamp_index(indices[index_at + c], step->shape.dims[1]) * part.columns + c;
            bz_cpu_store_number(
                part.kind, part.x, i,
                bz_cpu_combined(step->params.combine, part.is_float,
                                bz_cpu_load_number(part.kind, part.x, i),
                                bz_cpu_load_number(part.kind, updates, update_at + c)));
        }
    }
}

static void run_scatter(const bz_cpu_call *call) { run(call, (change_job){scatter}); }

const bz_cpu_op bz_cpu_scatter = {.name = "Scatter",
                                  .operands = 3,
                                  .check = check_scatter,
                                  .takes_doubles = true,
                                  .prepare = prepare,
                                  .run = run_scatter};
