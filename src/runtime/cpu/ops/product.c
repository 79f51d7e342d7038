#include "runtime/cpu/ops/product.h"

#include "runtime/cpu/ops/level_drain.h"
#include "runtime/cpu/ops/product_drain.h"
#include "runtime/cpu/ops/product_sparse.h"
#include "runtime/cpu/ops/product_tasks.h"

#define BAND_TILES 4 // tiles of rows that go to the epilogue together, or more if they are narrow

typedef struct {
    const bz_cpu_product *product;
    const float *a;
    bool has_many_zeros;
    bz_cpu_product_tasks tasks;
} product_job;

// One task: a block of one group's result, summed in passes over parts of K.
typedef struct {
    const bz_cpu_product *product;
    const float *a[BZ_MOST_TASK_ROWS], *bias;
    const float *zeros;    // if some of `a` may be these
    bz_cpu_block result;   // where the block lies in the step's result
    int64_t column, width; // its first column in the group, and its columns in whole vectors
    bz_cpu_tiling tiling;
    bz_cpu_tile tile;       // holds what is the same throughout a pass
    int64_t done;           // how much of K earlier passes summed
    bz_cpu_span afterwards; // what the last pass fetches
    bz_cpu_drain_rows drained;
} product_task;

void bz_cpu_find_rows(const bz_layout *layout, const float *a, int64_t shift, int64_t first,
                      int64_t count, const float **rows) {
    for (int64_t i = 0; i < count;) {
        const bz_cpu_run run = bz_cpu_run_at(layout, first + i, count - i);
        for (int64_t j = 0; j < run.count; j++)
            rows[i++] = a + (shift + run.position + j * run.stride);
    }
}

static void aim_drain(product_task *task, int64_t row, int64_t column) {
    task->tile.drain->rows = task->drained.output + row;
    task->tile.drain->addend_rows = task->drained.addend + row;
    task->tile.drain->column = task->drained.column + column;
}

// Computes tiles [first, end) of the rows, which start at row 0 of `sums` and `addend`. `partial`
// holds the sums of earlier passes.
static void multiply_band(const bz_cpu_kernels *kernels, product_task *task, int64_t first,
                          int64_t end, bz_cpu_matrix partial, bz_cpu_matrix sums,
                          bz_cpu_matrix addend) {
    const bz_cpu_product *product = task->product;
    const int64_t panel = bz_cpu_panel_width(kernels), k_size = product->segments * product->k_size;
    const int64_t top = bz_cpu_tile_start(task->tiling, first);
    const int lane_bits = __builtin_ctz((unsigned)kernels->lanes);
    bz_cpu_tile *tile = &task->tile;
    tile->start_stride = task->done ? partial.row_stride : 0;
    tile->addend_stride = addend.row_stride;
    tile->c_stride = sums.row_stride;
    tile->b_step = panel * k_size;
    tile->notes_step = panel * product->column_notes;
    tile->first_k = task->done;
    tile->window = product->window;
    const int64_t pass_k_size = tile->k_size;
    const int64_t whole_panels = task->width / panel, whole = whole_panels * panel;
    for (int64_t index = first; index < end; index++) {
        const int64_t row = bz_cpu_tile_start(task->tiling, index), i = row - top;
        const int64_t rows = bz_cpu_tile_start(task->tiling, index + 1) - row;
        tile->a = task->a + row;
        bool is_padding = task->zeros != NULL;
        for (int64_t r = 0; is_padding && r < rows; r++) is_padding = tile->a[r] == task->zeros;
        if (is_padding && task->done && sums.data == partial.data) continue;
        tile->k_size = is_padding ? 0 : pass_k_size;
        for (int64_t j = 0; j < task->width; j += j < whole ? whole : panel) {
            const int64_t width = bz_min(panel, task->width - j);
            tile->more_panels = j < whole ? whole_panels - 1 : 0;
            tile->b = task->bias + product->padded_columns + (task->column + j) * k_size +
                      task->done * width;
            tile->start = task->done ? (float *)partial.data + i * partial.row_stride + j
                                     : task->bias + task->column + j;
            tile->notes =
                task->bias + product->notes_at + (task->column + j) * product->column_notes;
            tile->addend = addend.data ? (float *)addend.data + i * addend.row_stride + j : NULL;
            tile->c = (float *)sums.data + i * sums.row_stride + j;
            if (tile->drain) aim_drain(task, row, j);
            const bz_cpu_level_unit *unit = product->level_unit;
            if (tile->drain && product->tile_rows == BZ_TILE_ROWS)
                bz_cpu_multiply_and_drain(kernels, unit, tile, rows, width >> lane_bits);
            else (unit ? unit->multiply : kernels->multiply)(tile, rows, width >> lane_bits);
            tile->prefetch += (uintptr_t)(tile->prefetch_step * tile->segments * tile->k_size *
                                          (1 + tile->more_panels));
        }
    }
    tile->k_size = pass_k_size;
}

bz_cpu_kept_rows bz_cpu_next_kept_rows(const bz_cpu_product *product, int64_t first,
                                       int64_t count) {
    if (!product->line_rows) return (bz_cpu_kept_rows){0, first, count};
    for (int64_t line = first / product->line_rows;; line++) {
        const int64_t start = line * product->line_rows, from = bz_max(start, first);
        if (from >= first + count) return (bz_cpu_kept_rows){count};
        const int64_t end = bz_min(start + product->kept_rows, first + count);
        const int64_t image = product->image_lines ? line / product->image_lines : 0;
        const int64_t in_image = line - image * product->image_lines;
        const int64_t kept = image * product->kept_lines + in_image;
        if (from < end && (!product->image_lines || in_image < product->kept_lines))
            return (bz_cpu_kept_rows){from - first, kept * product->kept_rows + from - start,
                                      end - from};
    }
}

static bool has_gaps(const bz_cpu_product *product) {
    return product->line_rows > product->kept_rows || product->image_lines > product->kept_lines;
}

static void finish_lines(const bz_cpu_call *call, bz_cpu_thread *thread,
                         const bz_cpu_product *product, bz_cpu_block band, bz_cpu_matrix sums) {
    for (int64_t done = 0; done < band.rows;) {
        const bz_cpu_kept_rows kept =
            bz_cpu_next_kept_rows(product, band.row + done, band.rows - done);
        if (kept.rows)
            bz_cpu_finish(call, thread,
                          (bz_cpu_block){kept.row, kept.rows, band.column, band.columns},
                          bz_cpu_shifted(sums, done + kept.skipped, 0));
        done += kept.skipped + kept.rows;
    }
}

// Where the last pass stores a band. `output.data` is NULL unless the kernel can do that.
typedef struct {
    bz_cpu_matrix output, addend;
    bool with_relu, up_to_six;
} direct_store;

static direct_store find_direct_store(const bz_cpu_call *call, const bz_cpu_product *product,
                                      bz_cpu_block band) {
    const bz_cpu_step *step = call->step;
    const bz_cpu_short_epilogue *epilogue = &step->short_epilogue;
    if (!epilogue->holds || product->tile_rows > BZ_TILE_ROWS || has_gaps(product) ||
        step->gives_sums || band.columns % step->kernels->lanes)
        return (direct_store){0};
    direct_store store = {bz_cpu_in_place(call, &step->out[0], band)};
    if (epilogue->addend) store.addend = bz_cpu_in_place(call, epilogue->addend, band);
    if (!store.output.data || (epilogue->addend && !store.addend.data)) return (direct_store){0};
    store.with_relu = bz_cpu_ceiling(step) != 0;
    store.up_to_six = bz_cpu_ceiling(step) == 6;
    return store;
}

// Runs whatever of the epilogue the kernel has not.
static void finish_sums(const bz_cpu_call *call, bz_cpu_thread *thread,
                        const bz_cpu_product *product, bz_cpu_block band, direct_store store,
                        bz_cpu_matrix sums) {
    bz_cpu_function *const activation = call->step->short_epilogue.activation;
    const bz_cpu_floats stored = {store.output.data, store.output.row_stride};
    if (has_gaps(product)) finish_lines(call, thread, product, band, sums);
    else if (!stored.data) bz_cpu_finish(call, thread, band, sums);
    else if (activation && !store.with_relu)
        activation(store.output.data, stored.stride, stored, stored, band.rows, band.columns);
}

static void finish_band(const bz_cpu_call *call, bz_cpu_thread *thread, product_task *task,
                        int64_t first, int64_t end) {
    const int64_t top = bz_cpu_tile_start(task->tiling, first);
    bz_cpu_block band = task->result;
    band.row += top;
    band.rows = bz_cpu_tile_start(task->tiling, end) - top;
    const bz_cpu_matrix partial = {call->step->gives_sums ? BRAZEN_I32 : BRAZEN_F32,
                                   thread->scratch + (task->done ? top * task->width : 0),
                                   task->width, 1};
    const direct_store store = find_direct_store(call, task->product, band);
    task->tile.c_is_cold = store.output.data != NULL;
    task->tile.with_relu = store.with_relu;
    task->tile.up_to_six = store.up_to_six;
    multiply_band(call->step->kernels, task, first, end, partial,
                  store.output.data ? store.output : partial, store.addend);
    finish_sums(call, thread, task->product, band, store, partial);
}

static bz_cpu_span span_of(const float *start, int64_t floats) {
    return (bz_cpu_span){(uintptr_t)start, floats * (int64_t)sizeof(float)};
}

// `group` is the start of one group's packed weights.
static const float *weights_from(const bz_cpu_product *product, const float *group,
                                 int64_t column) {
    return group + product->padded_columns + column * product->segments * product->k_size;
}

// Those of a block's first pass.
static bz_cpu_span first_weights(const bz_cpu_call *call, const bz_cpu_product *product,
                                 int64_t group, bz_cpu_block block) {
    return span_of(
        weights_from(product, call->packed + group * product->group_floats, block.column),
        block.columns * product->pass_segments * product->pass_k_size);
}

static void run_pass(const bz_cpu_call *call, bz_cpu_thread *thread, product_task *task) {
    const bz_cpu_product *product = task->product;
    bz_cpu_tile *tile = &task->tile;
    const int64_t k_size = product->segments * product->k_size, tiles = task->tiling.count;
    const int64_t end = task->done + tile->segments * tile->k_size;

    const float *const weights = weights_from(product, task->bias, task->column);
    const int64_t floats = (end - task->done) * task->width;
    if (!task->done) bz_cpu_note_weights(call, thread, weights, floats);
    const bz_cpu_span next_pass =
        span_of(weights + end * task->width, bz_min(floats, (k_size - end) * task->width));
    const int64_t panels = bz_ceil_div(task->width, bz_cpu_panel_width(call->step->kernels));
    bz_cpu_fetch_during(tile, end < k_size ? next_pass : task->afterwards,
                        tiles * panels * (end - task->done), product->tile_rows > BZ_TILE_ROWS);

    const bz_cpu_matrix sums = bz_cpu_float_rows(thread->scratch, task->width);
    bz_cpu_drain drain;
    if (end < k_size) {
        multiply_band(call->step->kernels, task, 0, tiles, sums, sums, (bz_cpu_matrix){0});
    } else if (bz_cpu_open_drain(call, product, task->result, &drain, &task->drained)) {
        tile->drain = &drain;
        multiply_band(call->step->kernels, task, 0, tiles, sums, sums, (bz_cpu_matrix){0});
        tile->drain = NULL;
        bz_cpu_close_drain(call, &drain);
    } else {
        const int64_t rows = BZ_TILE_ROWS * bz_max(BAND_TILES, 64 * BAND_TILES / task->width);
        const int64_t band =
            product->tile_rows > BZ_TILE_ROWS ? bz_max(1, 128 / task->width) : rows / BZ_TILE_ROWS;
        for (int64_t first = 0; first < tiles; first += band)
            finish_band(call, thread, task, first, bz_min(tiles, first + band));
    }
    task->done = end;
}

// A pass that skips zeros. It takes all the rows through one group of columns after another.
static void run_sparse_pass(const bz_cpu_call *call, bz_cpu_thread *thread, product_task *task) {
    const bz_cpu_product *product = task->product;
    const bz_cpu_kernels *kernels = call->step->kernels;
    const int64_t k_size = product->segments * product->k_size, panel = bz_cpu_panel_width(kernels);
    const int64_t end = task->done + task->tile.k_size;
    int32_t ends[BZ_MOST_TASK_ROWS];
    const bz_cpu_sparse_rows a = {thread->scratch + product->sparse.values_at,
                                  (uint8_t *)(thread->scratch + product->sparse.places_at), ends,
                                  task->result.rows};
    kernels->sparse_unit->drop_zeros(&a, task->a, task->tile.offsets[0], task->tile.k_size);
    const float *const weights = weights_from(product, task->bias, task->column);
    if (!task->done) bz_cpu_note_weights(call, thread, weights, end * panel);
    for (int64_t j = 0, width; j < task->width; j += width) {
        width = bz_cpu_sparse_columns(kernels, task->width - j);
        bz_cpu_block part = task->result;
        part.column += j;
        part.columns = bz_min(width, part.columns - j);
        float *const sums = thread->scratch + product->sparse.sums_at + j * a.rows;
        const direct_store store =
            end == k_size ? find_direct_store(call, product, part) : (direct_store){0};
        const float *const next = j + width < task->width
                                      ? weights + (j + width) * k_size + task->done * panel
                                  : end < k_size ? weights + end * panel
                                                 : weights + task->width * k_size;
        const bz_cpu_tile tile = {.b = weights + j * k_size,
                                  .b_step = panel * k_size,
                                  .first_k = task->done,
                                  .start = task->done ? sums : task->bias + task->column + j,
                                  .start_stride = task->done ? width : 0,
                                  .addend = store.addend.data,
                                  .addend_stride = store.addend.row_stride,
                                  .c = store.output.data ? store.output.data : sums,
                                  .c_stride = store.output.data ? store.output.row_stride : width,
                                  .with_relu = store.with_relu,
                                  .up_to_six = store.up_to_six,
                                  .unsigns_zeros = end == k_size,
                                  .prefetch = (uintptr_t)next};
        kernels->sparse_unit->multiply(&tile, &a, width / kernels->lanes);
        if (end == k_size)
            finish_sums(call, thread, product, part, store, bz_cpu_float_rows(sums, width));
    }
    task->done = end;
}

// The block is one of the group's own result, and no larger than a task.
static void multiply_block(const bz_cpu_call *call, bz_cpu_thread *thread, const product_job *job,
                           int64_t group, bz_cpu_block block, bz_cpu_span afterwards) {
    const bz_cpu_product *product = job->product;
    product_task task;
    task.afterwards = afterwards;
    task.product = product;
    task.bias = call->packed + group * product->group_floats;
    task.column = block.column;
    task.width = bz_round_up(block.columns, call->step->kernels->lanes);
    task.result = block;
    if (product->groups_stack) task.result.row += group * product->rows;
    else task.result.column += group * product->columns;
    task.tiling = bz_cpu_tile_rows(block.rows, product->tile_rows);
    task.done = 0;
    task.zeros = product->find_segment ? call->shared + product->zeros_at : NULL;
    // Tasks that lie side by side have the same rows.
    const int64_t key = bz_cpu_rows_key(product, group, block.row);
    if (product->gather) {
        float *const rows = thread->scratch + product->gathered_at;
        if (thread->holds != key) product->gather(call, thread, group, block.row, block.rows, rows);
        for (int64_t i = 0; i < block.rows; i++) task.a[i] = rows + i * product->gathered_stride;
    } else if (product->find_rows) {
        product->find_rows(call, thread, group, block.row, block.rows, task.a);
    } else if (!product->find_segment) {
        bz_cpu_find_rows(&product->a_rows, job->a, group * product->a_group_stride, block.row,
                         block.rows, task.a);
    }
    thread->holds = key;

    const int64_t pass_segments = job->tasks.skips_zeros ? 1 : product->pass_segments;
    const int64_t pass_k_size =
        job->tasks.skips_zeros ? product->sparse.stretch : product->pass_k_size;
    for (int64_t segment = 0; segment < product->segments; segment += pass_segments) {
        if (product->find_segment)
            product->find_segment(call, group, block.row, block.rows, segment, task.a);
        for (int64_t k = 0; k == 0 || k < product->k_size; k += pass_k_size) {
            const int64_t offset = product->offsets[segment] + k;
            task.tile =
                (bz_cpu_tile){.offsets = k ? &offset : product->offsets + segment,
                              .segments = bz_min(pass_segments, product->segments - segment),
                              .k_size = bz_min(pass_k_size, product->k_size - k),
                              .unsigns_zeros = job->has_many_zeros,
                              .in_bf16 = product->in_bf16};
            (job->tasks.skips_zeros ? run_sparse_pass : run_pass)(call, thread, &task);
        }
    }
}

// About where the block's rows come from, if the first operand is dense.
static bz_cpu_span left_side_of(const bz_cpu_call *call, const bz_cpu_product *product,
                                bz_cpu_block block) {
    const bz_cpu_view *x = &call->step->in[0];
    if (call->feeder || product->groups > 1 || !bz_layout_is_contiguous(&x->layout))
        return (bz_cpu_span){0};
    const double row_bytes =
        (double)bz_elements(x->shape) * (double)brazen_dtype_size(x->dtype) / (double)product->rows;
    // The lines above the window's middle came with the block before.
    const int64_t ahead = product->line_rows * (call->step->params.window.size[0] / 2);
    return (bz_cpu_span){(uintptr_t)bz_cpu_array(call, 0) +
                             (uintptr_t)(row_bytes * (double)(block.row + ahead)),
                         (int64_t)(row_bytes * (double)block.rows)};
}

// What the task after this one is likeliest to wait for.
static bz_cpu_span needs_after(const bz_cpu_call *call, const bz_cpu_thread *thread,
                               const product_job *job, int64_t index) {
    if (thread->is_at_last_task) return bz_cpu_next_weights(call, thread);
    const bz_cpu_product *product = job->product;
    const bz_cpu_product_tasks *tasks = &job->tasks;
    const int64_t count = bz_cpu_tasks_in_group(tasks), next = index + 1;
    const bz_cpu_block block = bz_cpu_task_block(product, tasks, next % count);
    const bool has_met_weights = next / tasks->across % tasks->down > 0;
    const bool keeps_weights =
        product->group_floats / tasks->shares_across <= call->step->cache_floats / 2;
    if (!has_met_weights || !keeps_weights)
        return first_weights(call, product, next / count, block);
    return next % tasks->across ? (bz_cpu_span){0} : left_side_of(call, product, block);
}

static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *opaque,
                     int64_t index) {
    const product_job *job = opaque;
    const int64_t count = bz_cpu_tasks_in_group(&job->tasks);
    const bz_cpu_block block = bz_cpu_task_block(job->product, &job->tasks, index % count);
    if (block.rows)
        multiply_block(call, thread, job, index / count, block,
                       needs_after(call, thread, job, index));
}

void bz_cpu_feed_product(const bz_cpu_call *call, const bz_cpu_product *product, const float *a,
                         bz_cpu_thread *thread, bz_cpu_block block) {
    const int64_t rows = bz_cpu_even_part(block.rows, product->task_rows, product->tile_rows);
    for (int64_t i = 0; i < block.rows; i += rows) {
        for (int64_t j = 0; j < block.columns; j += product->task_columns) {
            const bz_cpu_block part = {block.row + i, bz_min(rows, block.rows - i),
                                       block.column + j,
                                       bz_min(product->task_columns, block.columns - j)};
            const bz_cpu_block next = {.column = (part.column + part.columns) % product->columns,
                                       .columns = part.columns};
            const bool is_last = thread->is_at_last_task && j + part.columns == block.columns;
            multiply_block(call, thread, &(product_job){product, a}, 0, part,
                           is_last ? bz_cpu_next_weights(call, thread)
                                   : first_weights(call, product, 0, next));
        }
    }
}

void bz_cpu_run_product(const bz_cpu_call *call, const bz_cpu_product *product, const float *a) {
    if (!product->rows || !product->columns || !product->groups) return;
    const bool has_many_zeros = bz_cpu_goes_sparse(call, product);
    const product_job job = {product, a, has_many_zeros,
                             bz_cpu_cut_product(call, product, has_many_zeros)};
    bz_cpu_parallel(call, product->groups * bz_cpu_tasks_in_group(&job.tasks), run_task, &job);
}

void bz_cpu_multiply_rows(const bz_cpu_kernels *kernels, bz_cpu_tile tile, const float *a,
                          int64_t a_stride, int64_t rows) {
    static const int64_t no_offset = 0;
    const bz_cpu_tiling tiling = bz_cpu_tile_rows(rows, bz_cpu_tile_height(kernels, tile.in_bf16));
    const int64_t vectors = tile.c_stride >> __builtin_ctz((unsigned)kernels->lanes);
    const float *starts[BZ_MAX_PAIR_ROWS];
    tile.a = starts;
    tile.offsets = &no_offset;
    tile.segments = 1;
    tile.start_stride = tile.c_stride;
    for (int64_t index = 0; index < tiling.count; index++) {
        const int64_t height =
            bz_cpu_tile_start(tiling, index + 1) - bz_cpu_tile_start(tiling, index);
        for (int64_t i = 0; i < height; i++, a += a_stride) starts[i] = a;
        kernels->multiply(&tile, height, vectors);
        tile.c += height * tile.c_stride;
        if (tile.start) tile.start = tile.c;
        tile.prefetch += (uintptr_t)(tile.prefetch_step * tile.k_size);
    }
}
