// Reduce. Each result is combined by one thread in a fixed order.
#include "runtime/cpu/ops/combine.h"

#include "base/extremes.h"
#include "runtime/cpu/noted_range.h"

#include <string.h>

#define COLUMNS 256
#define SUMMED_ROWS 64 // as floats

static bool check(const bz_cpu_step *step) {
    return bz_cpu_shapes_match(step, "ANC -> AC") && step->params.combine != BZ_COMBINE_REPLACE;
}

static bool adds(bz_combine combine) {
    return combine == BZ_COMBINE_SUM || combine == BZ_COMBINE_MEAN;
}

static bool sums_bytes(const bz_cpu_step *step) {
    const brazen_dtype dtype = step->in[0].dtype;
    return (dtype == BRAZEN_U8 || dtype == BRAZEN_I8) && step->params.combine == BZ_COMBINE_SUM &&
           step->width > 1;
}

static brazen_dtype read_as(const bz_cpu_step *step) {
    if (sums_bytes(step)) return step->in[0].dtype;
    const brazen_dtype kind = bz_cpu_kind(step, step->in[0].dtype);
    const bool sums_columns = adds(step->params.combine) && kind == BRAZEN_F32 && step->width > 1;
    return sums_columns && step->in[0].dtype == BRAZEN_BF16 ? BRAZEN_BF16 : kind;
}

static bool wants_feeder(const bz_cpu_step *step, const bz_cpu_step *feeder) {
    return !feeder->op->pack && adds(step->params.combine) && !step->params.in_double &&
           step->width > 1;
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    if (step->feeder) bz_cpu_reserve(&step->thread_floats, SUMMED_ROWS * COLUMNS);
    else bz_cpu_want_array(step, 0, read_as(step));
    return true;
}

// x[length][columns], whose rows lie `stride` apart.
typedef struct {
    const void *x;
    int64_t length, stride, columns;
    brazen_dtype kind;
    bool is_float;
    bool is_line; // the step has a single column, which is dense
    // With a feeder, it lies nowhere and starts at this block's corner.
    const bz_cpu_call *call;
    bz_cpu_thread *thread;
    bz_cpu_block fed;
} slab;

static bz_cpu_matrix fetch_rows(slab in, int64_t first, int64_t count) {
    const bz_cpu_matrix room = bz_cpu_float_rows(in.thread->scratch, in.columns);
    bz_cpu_fetch(in.call, in.thread,
                 (bz_cpu_block){in.fed.row + first, count, in.fed.column, in.columns}, room);
    return room;
}

// Short stretches are summed as floats, in vectors, and the stretches in double.
static void sum_floats(const bz_cpu_step *step, slab in, bz_scalar_value *totals) {
    enum { FOLD = 64 };
    const float *x = in.x;
    float sums[COLUMNS];
    int64_t done = 0;
    const bool folds = in.is_line; // into several columns
    const int64_t width = folds ? FOLD : in.columns, rows = folds ? in.length / FOLD : in.length;
    const int64_t stride = folds ? FOLD : in.stride;
    for (; done < rows; done += SUMMED_ROWS) {
        const int64_t count = bz_min(SUMMED_ROWS, rows - done);
        const bz_cpu_matrix stretch =
            step->feeder
                ? fetch_rows(in, done, count)
                : bz_cpu_shifted((bz_cpu_matrix){read_as(step), (void *)x, stride}, done, 0);
        step->kernels->pool(&(bz_cpu_pool_run){.to = sums,
                                               .from_type = stretch.dtype,
                                               .from = stretch.data,
                                               .counts = {1, count},
                                               .steps = {0, stretch.row_stride},
                                               .channels = width,
                                               .pixels = 1,
                                               .divisor = 1});
        for (int64_t c = 0; c < width; c++) totals[folds ? 0 : c].number += sums[c];
    }
    for (int64_t n = rows * FOLD; folds && n < in.length; n++) totals->number += x[n];
}

// Stretches are summed in 16 bits. `flip` is 128 for I8, which then sums as U8 does.
static void sum_bytes(slab in, uint8_t flip, bz_scalar_value *totals) {
    enum { STRETCH = 256 };
    for (int64_t done = 0; done < in.length; done += STRETCH) {
        const int64_t rows = bz_min(STRETCH, in.length - done);
        uint16_t sums[COLUMNS] = {0};
        for (int64_t row = done; row < done + rows; row++) {
            const uint8_t *const x = (const uint8_t *)in.x + row * in.stride;
#pragma omp simd
            for (int64_t c = 0; c < in.columns; c++) sums[c] += (uint8_t)(x[c] ^ flip);
        }
        for (int64_t c = 0; c < in.columns; c++) totals[c].integer += sums[c] - rows * flip;
    }
}

// Where the first of the largest (direction 1) or smallest (-1) of a line of floats is.
static int64_t best_in_line(const float *x, int32_t count, float direction) {
    const bz_extremes ends = bz_extremes_within(x, count, INFINITY);
    const float best = ends.has_others ? NAN : direction > 0 ? ends.most : ends.least;
    int32_t first = count;
#pragma omp simd reduction(min : first)
    for (int32_t i = 0; i < count; i++) {
        const int32_t place = ((x[i] == best) | (x[i] != x[i])) ? i : count;
        first = place < first ? place : first;
    }
    return first;
}

static void best_in_columns(slab in, float direction, int64_t *places) {
    const float *x = in.x;
    float best[COLUMNS];
    int32_t rows[COLUMNS];
    for (int64_t c = 0; c < in.columns; c++) best[c] = direction * x[c], rows[c] = 0;
    for (int32_t n = 1; n < in.length; n++) {
        x += in.stride;
#pragma omp simd
        for (int64_t c = 0; c < in.columns; c++) {
            const float number = direction * x[c];
            const int32_t beats = -(!(number <= best[c]) & (best[c] == best[c]));
            rows[c] = (n & beats) | (rows[c] & ~beats);
            best[c] = beats ? number : best[c];
        }
    }
    for (int64_t c = 0; c < in.columns; c++) places[c] = rows[c];
}

static bool can_search_floats(slab in) {
    return in.kind == BRAZEN_F32 && in.length > 0 && in.length <= INT32_MAX;
}

static void find_best(bool wants_larger, slab in, int64_t *best) {
    const float direction = wants_larger ? 1 : -1;
    if (can_search_floats(in)) {
        if (in.is_line) *best = best_in_line(in.x, (int32_t)in.length, direction);
        else best_in_columns(in, direction, best);
        return;
    }
    for (int64_t c = 0; c < in.columns; c++) best[c] = 0;
    for (int64_t n = 1; n < in.length; n++)
        for (int64_t c = 0; c < in.columns; c++)
            if (bz_cpu_beats(wants_larger, in.is_float,
                             bz_cpu_load_number(in.kind, in.x, n * in.stride + c),
                             bz_cpu_load_number(in.kind, in.x, best[c] * in.stride + c)))
                best[c] = n;
}

// A line is folded into rows, of which the last overlaps the one before, and then in halves.
static void find_extremes(const bz_cpu_step *step, slab in, bz_scalar_value *totals) {
    bz_cpu_function *const keep =
        step->kernels->functions[step->params.combine == BZ_COMBINE_MAX ? BZ_MAX : BZ_MIN];
    const float *x = in.x;
    int64_t width = in.is_line ? bz_min(in.length, COLUMNS) : in.columns;
    const int64_t stride = in.is_line ? width : in.stride;
    const int64_t rows = in.is_line ? in.length / width : in.length;
    float best[COLUMNS];
    const bz_cpu_floats so_far = {best};
    memcpy(best, in.is_line ? x + in.length - width : x, (size_t)width * sizeof *best);
    keep(best, 0, so_far, (bz_cpu_floats){x, stride}, rows, width);
    for (; in.is_line && width > 1; width -= width / 2)
        keep(best, 0, so_far, (bz_cpu_floats){best + width - width / 2}, 1, width / 2);
    for (int64_t c = 0; c < in.columns; c++) totals[c].number = best[c];
}

static void combine_slab(const bz_cpu_step *step, slab in, void *to) {
    const bz_combine combine = step->params.combine;
    bz_scalar_value totals[COLUMNS];
    for (int64_t c = 0; c < in.columns; c++) totals[c] = bz_cpu_identity(combine, in.is_float);
    if (in.kind == BRAZEN_F32 && adds(combine)) {
        sum_floats(step, in, totals);
    } else if (sums_bytes(step)) {
        sum_bytes(in, step->in[0].dtype == BRAZEN_I8 ? 128 : 0, totals);
    } else if (can_search_floats(in) && (combine == BZ_COMBINE_MAX || combine == BZ_COMBINE_MIN)) {
        find_extremes(step, in, totals);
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

typedef struct {
    int64_t rows, columns;
} task_size;

// Starting a slab would take longer than adding these.
static bool adds_short_line(const bz_cpu_step *step, slab in, float *to) {
    if (!in.is_line || in.kind != BRAZEN_F32 || read_as(step) != BRAZEN_F32 || in.length >= 64 ||
        !adds(step->params.combine))
        return false;
    double sum = 0;
    for (int64_t n = 0; n < in.length; n++) sum += ((const float *)in.x)[n];
    *to = (float)(step->params.combine == BZ_COMBINE_MEAN ? sum / (double)in.length : sum);
    return true;
}

static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                     int64_t index) {
    const task_size *size = job;
    const bz_cpu_step *step = call->step;
    const bz_cpu_view *view = &step->in[0];
    const bz_combine combine = step->params.combine;
    const int64_t across = bz_ceil_div(step->width, size->columns), rows = size->rows;
    const int64_t row = index / across * rows, column = index % across * size->columns;
    const bz_cpu_block block = {row, bz_min(rows, step->shape.dims[0] - row), column,
                                bz_min(size->columns, step->width - column)};
    const bz_cpu_matrix x = {read_as(step), (void *)bz_cpu_array(call, 0), view->strides[0], 1};
    const brazen_dtype kind = bz_cpu_kind(step, view->dtype);
    const bz_cpu_matrix result =
        bz_cpu_tile_for(thread, bz_gives_index(combine) ? BRAZEN_I64 : kind, block);
    for (int64_t i = 0; i < block.rows; i++) {
        const slab in = {bz_cpu_shifted(x, row + i, column).data,
                         view->shape.dims[1],
                         view->strides[1],
                         block.columns,
                         kind,
                         kind != BRAZEN_I64,
                         step->width == 1 && view->strides[1] == 1,
                         call,
                         thread,
                         {.row = (row + i) * view->shape.dims[1], .column = column}};
        void *to = bz_cpu_shifted(result, i, 0).data;
        if (bz_gives_index(combine)) find_best(combine == BZ_COMBINE_ARGMAX, in, to);
        else if (!adds_short_line(step, in, to)) combine_slab(step, in, to);
    }
    bz_cpu_finish(call, thread, block, result);
}

static void run(const bz_cpu_call *call) {
    const bz_cpu_step *step = call->step;
    float extreme;
    if (bz_cpu_noted_extreme(call, &extreme)) {
        bz_cpu_finish(call, call->threads, (bz_cpu_block){0, 1, 0, 1},
                      bz_cpu_float_rows(&extreme, 1));
        return;
    }
    const int64_t rows = step->shape.dims[0], length = bz_max(1, step->in[0].shape.dims[1]);
    // Narrower tasks, where there would be fewer than threads.
    const int64_t share = bz_ceil_div(step->width, bz_ceil_div(call->thread_count, rows));
    task_size size = {.columns = bz_min(bz_round_up(share, BZ_MAX_LANES), COLUMNS)};
    size.rows = bz_max(1, BZ_CPU_BLOCK / (bz_min(step->width, size.columns) * length));
    bz_cpu_parallel(call, bz_ceil_div(rows, size.rows) * bz_ceil_div(step->width, size.columns),
                    run_task, &size);
}

const bz_cpu_op bz_cpu_reduce = {.name = "Reduce",
                                 .operands = 1,
                                 .check = check,
                                 .takes_doubles = true,
                                 .prepare = prepare,
                                 .run = run,
                                 .wants_feeder = wants_feeder};
