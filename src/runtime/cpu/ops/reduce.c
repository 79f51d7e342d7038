// Reduce. Each result is combined by one thread in a fixed order.
#include "runtime/cpu/ops/combine.h"

#define COLUMNS 256

static bool check(const bz_cpu_step *step) {
    return bz_cpu_shapes_match(step, "ANC -> AC") && step->params.combine != BZ_COMBINE_REPLACE;
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_want_array(step, 0, bz_cpu_kind(step, step->in[0].dtype));
    return true;
}

// x[length][columns], whose rows lie `stride` apart.
typedef struct {
    const void *x;
    int64_t length, stride, columns;
    brazen_dtype kind;
    bool is_float;
} slab;

// Short stretches are summed as floats, in vectors, and the stretches in double.
static void sum_floats(const bz_cpu_kernels *kernels, slab in, bz_scalar_value *totals) {
    enum { STRETCH = 64, FOLD = 64 };
    const float *x = in.x;
    float sums[COLUMNS];
    int64_t done = 0;
    // A single dense column is folded into several.
    const bool folds = in.columns == 1 && in.stride == 1;
    const int64_t width = folds ? FOLD : in.columns, rows = folds ? in.length / FOLD : in.length;
    const int64_t stride = folds ? FOLD : in.stride;
    for (; done < rows; done += STRETCH) {
        kernels->pool(sums, x + done * stride, (int64_t[]){1, bz_min(STRETCH, rows - done)},
                      (int64_t[]){0, stride}, width, false, 1);
        for (int64_t c = 0; c < width; c++) totals[folds ? 0 : c].number += sums[c];
    }
    for (int64_t n = rows * FOLD; folds && n < in.length; n++) totals->number += x[n];
}

static void combine_slab(const bz_cpu_step *step, slab in, void *to) {
    const bz_combine combine = step->params.combine;
    bz_scalar_value totals[COLUMNS];
    for (int64_t c = 0; c < in.columns; c++) totals[c] = bz_cpu_identity(combine, in.is_float);
    if (in.kind == BRAZEN_F32 && (combine == BZ_COMBINE_SUM || combine == BZ_COMBINE_MEAN)) {
        sum_floats(step->kernels, in, totals);
    } else {
        for (int64_t n = 0; n < in.length; n++)
            for (int64_t c = 0; c < in.columns; c++)
                totals[c] = bz_cpu_combined(combine, in.is_float, totals[c],
                                            bz_cpu_load_number(in.kind, in.x, n * in.stride + c));
    }
    for (int64_t c = 0; c < in.columns; c++)
        bz_cpu_store_number(in.kind, to, c,
                            combine == BZ_COMBINE_MEAN
                                ? bz_cpu_mean(in.is_float, totals[c], in.length)
                                : totals[c]);
}

static void find_best(bool wants_larger, slab in, int64_t *best) {
    for (int64_t c = 0; c < in.columns; c++) best[c] = 0;
    for (int64_t n = 1; n < in.length; n++)
        for (int64_t c = 0; c < in.columns; c++)
            if (bz_cpu_beats(wants_larger, in.is_float,
                             bz_cpu_load_number(in.kind, in.x, n * in.stride + c),
                             bz_cpu_load_number(in.kind, in.x, best[c] * in.stride + c)))
                best[c] = n;
}

static int64_t rows_in_task(const bz_cpu_step *step) {
    const int64_t work = bz_min(step->width, COLUMNS) * bz_max(1, step->in[0].shape.dims[1]);
    return bz_max(1, BZ_CPU_BLOCK / work);
}

static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                     int64_t index) {
    (void)job;
    const bz_cpu_step *step = call->step;
    const bz_cpu_view *view = &step->in[0];
    const bz_combine combine = step->params.combine;
    const int64_t across = bz_ceil_div(step->width, COLUMNS), rows = rows_in_task(step);
    const int64_t row = index / across * rows, column = index % across * COLUMNS;
    const bz_cpu_block block = {row, bz_min(rows, step->shape.dims[0] - row), column,
                                bz_min(COLUMNS, step->width - column)};
    const bz_cpu_matrix x = {bz_cpu_kind(step, view->dtype), (void *)bz_cpu_array(call, 0),
                             view->strides[0], 1};
    const bz_cpu_matrix result =
        bz_cpu_tile_for(thread, bz_gives_index(combine) ? BRAZEN_I64 : x.dtype, block);
    for (int64_t i = 0; i < block.rows; i++) {
        const slab in = {bz_cpu_shifted(x, row + i, column).data,
                         view->shape.dims[1],
                         view->strides[1],
                         block.columns,
                         x.dtype,
                         x.dtype != BRAZEN_I64};
        void *to = bz_cpu_shifted(result, i, 0).data;
        if (bz_gives_index(combine)) find_best(combine == BZ_COMBINE_ARGMAX, in, to);
        else combine_slab(step, in, to);
    }
    bz_cpu_finish(call, thread, block, result);
}

static void run(const bz_cpu_call *call) {
    const bz_cpu_step *step = call->step;
    bz_cpu_parallel(call,
                    bz_ceil_div(step->shape.dims[0], rows_in_task(step)) *
                        bz_ceil_div(step->width, COLUMNS),
                    run_task, NULL);
}

const bz_cpu_op bz_cpu_reduce = {.name = "Reduce",
                                 .operands = 1,
                                 .check = check,
                                 .takes_doubles = true,
                                 .prepare = prepare,
                                 .run = run};
