#include "runtime/cpu/ops/product.h"

#include <string.h>

#define MOST_TASK_ROWS 384
#define AMPLE_WEIGHTS                                                                              \
    32768            // floats in a pass; a small cache gives up to a quarter of itself for them
#define BAND_TILES 4 // tiles of rows that go to the epilogue together, or more if they are narrow

static int64_t panel_width(const bz_cpu_kernels *kernels) {
    return kernels->lanes * kernels->tile_vectors;
}

int64_t bz_cpu_even_part(int64_t total, int64_t most, int64_t unit) {
    const int64_t units = bz_max(1, bz_ceil_div(total, unit));
    return bz_ceil_div(units, bz_ceil_div(units, bz_max(1, most / unit))) * unit;
}

// The level 2 cache holds a task's rows, the weights of its pass, and the next pass's weights.
static void choose_blocks(const bz_cpu_step *step, bz_cpu_product *product) {
    const int64_t panel = panel_width(step->kernels);
    const int64_t weights =
        bz_max(step->cache_floats / 8, bz_min(step->cache_floats / 4, AMPLE_WEIGHTS));
    const int64_t k_size = bz_max(1, product->segments * product->k_size);
    // A unit with notes prepares its left side anew in each tile, which many columns must repay.
    const int64_t fewest_columns = product->column_notes ? 128 : panel;
    const int64_t longest_k = weights / fewest_columns;
    product->tile_rows = product->level_unit ? product->level_unit->tile_rows
                                             : bz_cpu_tile_height(step->kernels, product->in_bf16);
    const int64_t k_at_once = product->tile_rows > BZ_TILE_ROWS ? 16 : 1; // in a matrix unit
    product->pass_k_size = bz_cpu_even_part(product->k_size, longest_k, k_at_once);
    product->pass_segments =
        bz_cpu_even_part(product->segments, longest_k / product->pass_k_size, 1);
    if (product->pass_k_size < product->k_size || product->find_segment) product->pass_segments = 1;
    product->task_columns = bz_cpu_even_part(
        product->columns, bz_min(bz_max(weights / k_size, fewest_columns), 512), panel);
    // A task that keeps within one run of a shuffled output can store straight to it.
    const bz_layout *out = &step->out[0].layout;
    const int64_t run = out->digits ? out->sizes[out->digits - 1] : 1;
    if (run < product->columns && run % panel == 0 && run >= 32)
        product->task_columns = bz_gcd(run, bz_cpu_even_part(run, product->task_columns, panel));
    const int64_t rows = bz_min(bz_max(step->cache_floats / 3 / k_size, 96), MOST_TASK_ROWS);
    product->task_rows = bz_cpu_even_part(product->rows, rows, product->tile_rows);
}

void bz_cpu_prepare_product(bz_cpu_step *step, bz_cpu_product *product) {
    static const int64_t no_offset = 0;
    if (!product->offsets) product->offsets = &no_offset;
    const int64_t k_size = product->segments * product->k_size;
    product->padded_columns = bz_round_up(product->columns, step->kernels->lanes);
    if (product->level_unit && product->level_unit->note_panel)
        product->column_notes =
            1 + bz_ceil_div(BZ_WINDOW_WIDTHS * k_size, 4 * step->kernels->lanes);
    product->notes_at = product->padded_columns * (k_size + 1);
    product->group_floats = product->notes_at + product->padded_columns * product->column_notes;
    choose_blocks(step, product);
    step->packing = product->in_bf16;
    bz_cpu_set_width(&step->in[1], k_size << product->in_bf16);
    bz_cpu_reserve(&step->packed_floats, product->groups * product->group_floats);
    bz_cpu_reserve(&step->thread_floats, product->task_rows * product->task_columns);
    if (!product->gather || product->gathered_stride) return;
    product->gathered_stride = k_size;
    product->gathered_at = bz_cpu_reserve(&step->thread_floats, product->task_rows * k_size);
}

void bz_cpu_round_weights(const bz_cpu_step *step, float *weights, int64_t count) {
    const brazen_dtype type = step->in[0].dtype;
    if (step->main_count < 3 || (type != BRAZEN_F16 && type != BRAZEN_BF16)) return;
    uint16_t narrow[256];
    for (int64_t done = 0; done < count; done += BZ_COUNT(narrow)) {
        const int64_t run = bz_min(BZ_COUNT(narrow), count - done);
        step->kernels->narrow(type, narrow, weights + done, run);
        step->kernels->widen(weights + done, type, narrow, run);
    }
}

void bz_cpu_scale_weights(const bz_cpu_call *call, int64_t filter, int64_t columns, float *weights,
                          int64_t rows, int64_t width) {
    if (!call->step->has_scales) return;
    float scales[BZ_CPU_FEED_COLUMNS] = {0}; // no panel is wider
    bz_cpu_read(call, &call->step->in[3], (bz_cpu_block){0, 1, filter, columns},
                bz_cpu_float_rows(scales, 0));
    call->step->kernels->functions[BZ_MUL](weights, width, (bz_cpu_floats){weights, width},
                                           (bz_cpu_floats){scales}, rows, columns);
}

void bz_cpu_read_pairs(const bz_cpu_call *call, bz_cpu_thread *thread, const bz_cpu_view *view,
                       bz_cpu_block block, float *to, int64_t width) {
    const int64_t pairs = block.columns / 2;
    if (block.rows < width) memset(to, 0, (size_t)(pairs * width) * sizeof(float));
    bz_cpu_read(call, view, block, (bz_cpu_matrix){BRAZEN_BF16, thread->tile, block.columns, 1});
    bz_cpu_copy(call->step->kernels, (bz_cpu_matrix){BRAZEN_F32, to, 1, width},
                bz_cpu_float_rows(thread->tile, pairs), block.rows, pairs);
}

void bz_cpu_pack_panel(const bz_cpu_call *call, bz_cpu_thread *thread, int64_t filter,
                       int64_t columns, float *bias, float *weights, bool in_bf16) {
    const bz_cpu_step *step = call->step;
    const int64_t panel = panel_width(step->kernels), k_size = step->in[1].width;
    const int64_t width = bz_round_up(columns, step->kernels->lanes);
    memset(bias, 0, (size_t)width * sizeof(float));
    if (step->main_count > 2)
        bz_cpu_read(call, &step->in[2], (bz_cpu_block){0, 1, filter, columns},
                    bz_cpu_float_rows(bias, 0));
    if (columns < width && !in_bf16) memset(weights, 0, (size_t)(width * k_size) * sizeof(float));
    // Converting and transposing are each fast alone, so 16-bit weights pass through the tile.
    const int64_t slice = BZ_CPU_TILE_FLOATS / 2 / panel;
    for (int64_t k = 0; k < k_size; k += slice) {
        const bz_cpu_block block = {filter, columns, k, bz_min(slice, k_size - k)};
        if (in_bf16) {
            bz_cpu_read_pairs(call, thread, &step->in[1], block, weights + k / 2 * width, width);
            continue;
        }
        const bz_cpu_matrix to = {BRAZEN_F32, weights + k * width, 1, width};
        const bz_cpu_matrix tile = bz_cpu_float_rows(thread->tile, slice + BZ_MAX_LANES);
        const bool converts = step->in[1].dtype != BRAZEN_F32;
        bz_cpu_read(call, &step->in[1], block, converts ? tile : to);
        if (converts) bz_cpu_copy(step->kernels, to, tile, block.rows, block.columns);
        bz_cpu_round_weights(step, to.data, block.columns * width);
        bz_cpu_scale_weights(call, filter, columns, to.data, block.columns, width);
    }
}

typedef struct {
    const bz_cpu_product *product;
    bz_cpu_panel_task *task; // NULL for floats
} panel_job;

static void pack_panel(const bz_cpu_call *call, bz_cpu_thread *thread, const void *opaque,
                       int64_t index) {
    const panel_job *job = opaque;
    const bz_cpu_product *product = job->product;
    const int64_t panel = panel_width(call->step->kernels),
                  panels = bz_ceil_div(product->columns, panel);
    const int64_t group = index / panels, first = index % panels * panel;
    float *const bias = call->packed + group * product->group_floats;
    const bz_cpu_panel at = {group * product->columns + first,
                             bz_min(panel, product->columns - first),
                             bz_min(panel, product->padded_columns - first),
                             bias + first,
                             bias + product->padded_columns +
                                 first * product->segments * product->k_size,
                             bias + product->notes_at + first * product->column_notes};
    if (job->task) job->task(call, thread, at);
    else
        bz_cpu_pack_panel(call, thread, at.filter, at.columns, at.bias, at.weights,
                          product->in_bf16);
}

void bz_cpu_each_panel(const bz_cpu_call *call, const bz_cpu_product *product,
                       bz_cpu_panel_task *task) {
    const int64_t panels = bz_ceil_div(product->columns, panel_width(call->step->kernels));
    bz_cpu_parallel(call, product->groups * panels, pack_panel, &(panel_job){product, task});
}

void bz_cpu_pack_product(const bz_cpu_call *call, const bz_cpu_product *product) {
    bz_cpu_each_panel(call, product, NULL);
}

typedef struct {
    const bz_cpu_product *product;
    const float *a;
    int64_t down, across; // one group's tasks
} product_job;

// One task: a block of one group's result, summed in passes over parts of K.
typedef struct {
    const bz_cpu_product *product;
    const float *a[MOST_TASK_ROWS], *bias;
    const float *zeros;    // if some of `a` may be these
    bz_cpu_block result;   // where the block lies in the step's result
    int64_t column, width; // its first column in the group, and its columns in whole vectors
    bz_cpu_tiling tiling;
    bz_cpu_tile tile; // holds what is the same throughout a pass
    int64_t done;     // how much of K earlier passes summed
} product_task;

static void find_rows(const bz_layout *layout, const float *a, int64_t first, int64_t count,
                      const float **rows) {
    const int last = layout->digits - 1;
    const int64_t size = last < 0 ? 1 : layout->sizes[last];
    const int64_t stride = last < 0 ? 0 : layout->strides[last];
    for (int64_t i = 0, digit = first % size; i < count; digit = 0) {
        const float *row = a + bz_layout_at(layout, first + i);
        for (int64_t step = 0; digit + step < size && i < count; step++)
            rows[i++] = row + step * stride;
    }
}

// Computes tiles [first, end) of the rows, which start at row 0 of `sums` and `addend`. `partial`
// holds the sums of earlier passes.
static void multiply_band(const bz_cpu_kernels *kernels, product_task *task, int64_t first,
                          int64_t end, bz_cpu_matrix partial, bz_cpu_matrix sums,
                          bz_cpu_matrix addend) {
    const bz_cpu_product *product = task->product;
    const int64_t panel = panel_width(kernels), k_size = product->segments * product->k_size;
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
            (product->level_unit ? product->level_unit->multiply
                                 : kernels->multiply)(tile, rows, width >> lane_bits);
            tile->prefetch += (uintptr_t)(tile->prefetch_step * tile->segments * tile->k_size *
                                          (1 + tile->more_panels));
        }
    }
    tile->k_size = pass_k_size;
}

static void finish_lines(const bz_cpu_call *call, bz_cpu_thread *thread,
                         const bz_cpu_product *product, bz_cpu_block band, bz_cpu_matrix sums) {
    int64_t line = band.row / product->line_rows;
    for (int64_t start = line * product->line_rows; start < band.row + band.rows;
         start += product->line_rows, line++) {
        const int64_t first = bz_max(start, band.row);
        const int64_t end = bz_min(start + product->kept_rows, band.row + band.rows);
        const int64_t image = product->image_lines ? line / product->image_lines : 0;
        const int64_t in_image = line - image * product->image_lines;
        const int64_t kept = image * product->kept_lines + in_image;
        if (first < end && (!product->image_lines || in_image < product->kept_lines))
            bz_cpu_finish(call, thread,
                          (bz_cpu_block){kept * product->kept_rows + first - start, end - first,
                                         band.column, band.columns},
                          bz_cpu_shifted(sums, first - band.row, 0));
    }
}

// The last pass stores straight to the output if it can, and else runs the epilogue on each band.
static void finish_band(const bz_cpu_call *call, bz_cpu_thread *thread, product_task *task,
                        int64_t first, int64_t end) {
    const bz_cpu_short_epilogue *epilogue = &call->step->short_epilogue;
    const int64_t top = bz_cpu_tile_start(task->tiling, first);
    bz_cpu_block band = task->result;
    band.row += top;
    band.rows = bz_cpu_tile_start(task->tiling, end) - top;
    const bz_cpu_matrix partial = {call->step->gives_sums ? BRAZEN_I32 : BRAZEN_F32,
                                   thread->scratch + (task->done ? top * task->width : 0),
                                   task->width, 1};

    bz_cpu_matrix output = {0}, addend = {0};
    const bool has_gaps = task->product->line_rows > task->product->kept_rows ||
                          task->product->image_lines > task->product->kept_lines;
    if (epilogue->holds && !has_gaps && partial.dtype == BRAZEN_F32 &&
        band.columns == task->width) {
        output = bz_cpu_in_place(call, &call->step->out[0], band);
        if (epilogue->addend) addend = bz_cpu_in_place(call, epilogue->addend, band);
    }
    const bool is_direct = output.data && (addend.data || !epilogue->addend);
    task->tile.c_is_cold = is_direct;
    task->tile.up_to_six =
        is_direct && !task->tile.in_bf16 && epilogue->activation == call->step->kernels->relu6;
    task->tile.with_relu =
        is_direct &&
        (task->tile.up_to_six || epilogue->activation == call->step->kernels->functions[BZ_RELU]);
    multiply_band(call->step->kernels, task, first, end, partial, is_direct ? output : partial,
                  is_direct ? addend : (bz_cpu_matrix){0});
    const bz_cpu_floats sums = {output.data, output.row_stride};
    if (has_gaps) finish_lines(call, thread, task->product, band, partial);
    else if (!is_direct) bz_cpu_finish(call, thread, band, partial);
    else if (epilogue->activation && !task->tile.with_relu)
        epilogue->activation(output.data, sums.stride, sums, sums, band.rows, band.columns);
}

static void run_pass(const bz_cpu_call *call, bz_cpu_thread *thread, product_task *task) {
    const bz_cpu_product *product = task->product;
    bz_cpu_tile *tile = &task->tile;
    const int64_t k_size = product->segments * product->k_size, tiles = task->tiling.count;
    const int64_t end = task->done + tile->segments * tile->k_size;

    // Weights are used in the order in which they lie, so a pass fetches those that follow its own.
    const float *const panels = task->bias + product->padded_columns;
    const bool wraps = end == k_size && task->column + task->width == product->padded_columns &&
                       product->groups == 1;
    tile->prefetch =
        (uintptr_t)(wraps ? panels : panels + task->column * k_size + end * task->width);
    tile->prefetch_step = bz_min(64, bz_ceil_div(4 * panel_width(call->step->kernels), tiles));

    if (end < k_size) {
        const bz_cpu_matrix sums = bz_cpu_float_rows(thread->scratch, task->width);
        multiply_band(call->step->kernels, task, 0, tiles, sums, sums, (bz_cpu_matrix){0});
    } else {
        const int64_t rows = BZ_TILE_ROWS * bz_max(BAND_TILES, 64 * BAND_TILES / task->width);
        const int64_t band =
            product->tile_rows > BZ_TILE_ROWS ? bz_max(1, 128 / task->width) : rows / BZ_TILE_ROWS;
        for (int64_t first = 0; first < tiles; first += band)
            finish_band(call, thread, task, first, bz_min(tiles, first + band));
    }
    task->done = end;
}

// The block is one of the group's own result, and no larger than a task.
static void multiply_block(const bz_cpu_call *call, bz_cpu_thread *thread,
                           const bz_cpu_product *product, const float *a, int64_t group,
                           bz_cpu_block block) {
    product_task task;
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
    if (product->gather) {
        float *const rows = thread->scratch + product->gathered_at;
        // Tasks that lie side by side have the same rows.
        const int64_t first = group * product->rows + block.row;
        if (thread->holds != first)
            product->gather(call, thread, group, block.row, block.rows, rows);
        thread->holds = first;
        for (int64_t i = 0; i < block.rows; i++) task.a[i] = rows + i * product->gathered_stride;
    } else if (!product->find_segment) {
        find_rows(&product->a_rows, a + group * product->a_group_stride, block.row, block.rows,
                  task.a);
    }

    for (int64_t segment = 0; segment < product->segments; segment += product->pass_segments) {
        if (product->find_segment)
            product->find_segment(call, group, block.row, block.rows, segment, task.a);
        for (int64_t k = 0; k == 0 || k < product->k_size; k += product->pass_k_size) {
            const int64_t offset = product->offsets[segment] + k;
            task.tile = (bz_cpu_tile){
                .offsets = k ? &offset : product->offsets + segment,
                .segments = bz_min(product->pass_segments, product->segments - segment),
                .k_size = bz_min(product->pass_k_size, product->k_size - k),
                .in_bf16 = product->in_bf16};
            run_pass(call, thread, &task);
        }
    }
}

static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *opaque,
                     int64_t index) {
    const product_job *job = opaque;
    const bz_cpu_product *product = job->product;
    const bz_cpu_range rows = bz_cpu_part_of(product->rows, product->tile_rows, job->down,
                                             index / job->across % job->down);
    const bz_cpu_range columns = bz_cpu_part_of(product->columns, panel_width(call->step->kernels),
                                                job->across, index % job->across);
    multiply_block(call, thread, product, job->a, index / job->across / job->down,
                   (bz_cpu_block){rows.first, rows.end - rows.first, columns.first,
                                  columns.end - columns.first});
}

void bz_cpu_feed_product(const bz_cpu_call *call, const bz_cpu_product *product, const float *a,
                         bz_cpu_thread *thread, bz_cpu_block block) {
    const int64_t rows = bz_cpu_even_part(block.rows, product->task_rows, product->tile_rows);
    for (int64_t i = 0; i < block.rows; i += rows)
        for (int64_t j = 0; j < block.columns; j += product->task_columns)
            multiply_block(call, thread, product, a, 0,
                           (bz_cpu_block){block.row + i, bz_min(rows, block.rows - i),
                                          block.column + j,
                                          bz_min(product->task_columns, block.columns - j)});
}

// Cuts further, until each thread has a few tasks and all have as many. Threads that share out the
// columns each read all of the left side, so those go first only where the weights are larger.
static void share_out(const bz_cpu_call *call, product_job *job) {
    enum { FEWEST_ROWS = 24, TASKS_EACH = 4, PLENTY_EACH = 16 };
    const bz_cpu_product *product = job->product;
    const int64_t threads = call->thread_count;
    const int64_t most_across = bz_ceil_div(product->columns, panel_width(call->step->kernels));
    const int64_t most_down = product->rows / bz_max(FEWEST_ROWS, product->tile_rows);
    for (;;) {
        const int64_t tasks = product->groups * job->down * job->across;
        if (tasks >= (tasks % threads ? PLENTY_EACH : TASKS_EACH) * threads) return;
        const bool can_narrow = job->across < most_across, can_shorten = job->down < most_down;
        if (can_narrow && (product->columns > product->rows || !can_shorten)) job->across++;
        else if (can_shorten) job->down++;
        else return;
    }
}

void bz_cpu_run_product(const bz_cpu_call *call, const bz_cpu_product *product, const float *a) {
    product_job job = {product, a, bz_ceil_div(product->rows, product->task_rows),
                       bz_ceil_div(product->columns, product->task_columns)};
    if (call->thread_count > 1) share_out(call, &job);
    bz_cpu_parallel(call, product->groups * job.down * job.across, run_task, &job);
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
