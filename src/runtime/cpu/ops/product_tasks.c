#include "runtime/cpu/ops/product_tasks.h"

#include "runtime/cpu/ops/product_sparse.h"

#include <math.h>

// Floats in a pass. A small cache gives up to a quarter of itself for them.
#define AMPLE_WEIGHTS 32768

// ---- To fit the cache, when a plan is loaded ----

int64_t bz_cpu_even_part(int64_t total, int64_t most, int64_t unit) {
    const int64_t units = bz_max(1, bz_ceil_div(total, unit));
    return bz_ceil_div(units, bz_ceil_div(units, bz_max(1, most / unit))) * unit;
}

// The level 2 cache holds a task's rows, the weights of its pass, and the next pass's weights.
static void choose_blocks(const bz_cpu_step *step, bz_cpu_product *product) {
    const int64_t panel = bz_cpu_panel_width(step->kernels);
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
    if (!product->row_floats) product->row_floats = k_size;
    const int64_t rows =
        bz_min(bz_max(step->cache_floats / 3 / product->row_floats, 96), BZ_MOST_TASK_ROWS);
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
    bz_cpu_prepare_sparse(step, product);
    if (!product->gather || product->gathered_stride) return;
    product->gathered_stride = k_size;
    product->gathered_at = bz_cpu_reserve(&step->thread_floats, product->task_rows * k_size);
}

// ---- Between the threads of a run ----

typedef struct {
    int64_t rows, columns;
} share_size;

static int64_t largest_part(int64_t total, int64_t unit, int64_t parts) {
    return bz_min(total, bz_ceil_div(bz_ceil_div(total, unit), parts) * unit);
}

static share_size largest_share(const bz_cpu_product *product, const bz_cpu_product_tasks *tasks) {
    return (share_size){largest_part(product->rows, tasks->row_unit, tasks->shares_down),
                        largest_part(product->columns, tasks->column_unit, tasks->shares_across)};
}

// About how many multiplications a core does in the time that it fetches one float.
static double products_in_a_fetch(const bz_cpu_step *step, const bz_cpu_product *product) {
    return product->tile_rows > BZ_TILE_ROWS ? 96 : step->kernels->lanes;
}

// In multiplications. A thread that has whole rows has mostly made them too, in the step before.
static double share_time(const bz_cpu_step *step, const bz_cpu_product *product,
                         const bz_cpu_product_tasks *tasks) {
    const share_size size = largest_share(product, tasks);
    const double weights = (double)(size.columns * product->segments * product->k_size);
    const double left_side =
        (double)(size.rows * product->row_floats) * (tasks->shares_across == 1 ? 0.5 : 1);
    return (double)size.rows * weights + products_in_a_fetch(step, product) * (weights + left_side);
}

static void shape_shares(const bz_cpu_step *step, const bz_cpu_product *product,
                         bz_cpu_product_tasks *best) {
    const int64_t most = bz_min(best->shares, bz_ceil_div(product->columns, best->column_unit));
    double least = INFINITY;
    for (bz_cpu_product_tasks tasks = *best; tasks.shares_across <= most; tasks.shares_across++) {
        tasks.shares_down = tasks.shares / tasks.shares_across;
        const double time = share_time(step, product, &tasks);
        if (time < least) least = time, *best = tasks;
    }
}

// A share is cut to fit the cache. A long one is cut further, so that other threads can help with
// it if its own is held up.
static void cut_shares(const bz_cpu_call *call, const bz_cpu_product *product,
                       bz_cpu_product_tasks *tasks) {
    const bool skips_zeros = tasks->skips_zeros;
    enum { FEWEST_ROWS = 24, TASKS_EACH = 4, SHORT_TASK_FETCHES = 16384 };
    const share_size size = largest_share(product, tasks);
    tasks->down =
        bz_ceil_div(size.rows, skips_zeros ? product->sparse.task_rows : product->task_rows);
    tasks->across = bz_ceil_div(size.columns,
                                skips_zeros ? product->sparse.task_columns : product->task_columns);
    if (call->thread_count == 1 || skips_zeros) return; // whose tasks gain by their size
    const double work = (double)size.rows * (double)size.columns *
                        (double)(product->segments * product->k_size) /
                        products_in_a_fetch(call->step, product);
    const int64_t groups = product->groups * tasks->shares / call->thread_count;
    const double wanted = fmin((double)TASKS_EACH / (double)groups, work / SHORT_TASK_FETCHES);
    while ((double)(tasks->down * tasks->across) < wanted) {
        const bool can_narrow = tasks->across < bz_ceil_div(size.columns, tasks->column_unit);
        const bool can_shorten = tasks->down < size.rows / bz_max(FEWEST_ROWS, tasks->row_unit);
        if (can_narrow && (size.columns > size.rows || !can_shorten)) tasks->across++;
        else if (can_shorten) tasks->down++;
        else return;
    }
}

static bz_cpu_product_tasks share_out(const bz_cpu_call *call, const bz_cpu_product *product,
                                      bool skips_zeros) {
    const bz_cpu_kernels *kernels = call->step->kernels;
    const int64_t threads = call->thread_count;
    bz_cpu_product_tasks tasks = {.skips_zeros = skips_zeros,
                                  .row_unit = product->tile_rows,
                                  .column_unit = bz_cpu_panel_width(kernels),
                                  .shares = threads / bz_gcd(threads, product->groups),
                                  .shares_down = 1,
                                  .shares_across = 1};
    if (product->groups >= 8 * threads) tasks.shares = 1; // they are even enough
    // Few rows are shared out more evenly than in full tiles.
    if (product->rows < 8 * tasks.shares * product->tile_rows)
        tasks.row_unit = product->tile_rows > BZ_TILE_ROWS ? product->tile_rows / 2 : 1;
    if (skips_zeros) tasks.column_unit = BZ_AMPLE_SPARSE_VECTORS * kernels->lanes;
    shape_shares(call->step, product, &tasks);
    return tasks;
}

bz_cpu_product_tasks bz_cpu_cut_product(const bz_cpu_call *call, const bz_cpu_product *product,
                                        bool may_skip_zeros) {
    enum { AMPLE_ROWS = 40 }; // to repay bringing weights into the level 1 cache
    bz_cpu_product_tasks tasks = share_out(call, product, may_skip_zeros);
    if (may_skip_zeros && largest_share(product, &tasks).rows < bz_min(product->rows, AMPLE_ROWS))
        tasks = share_out(call, product, false);
    cut_shares(call, product, &tasks);
    return tasks;
}

bz_cpu_block bz_cpu_task_block(const bz_cpu_product *product, const bz_cpu_product_tasks *tasks,
                               int64_t index) {
    const int64_t share = index / tasks->across / tasks->down;
    const int64_t band = share / tasks->shares_across, strip = share % tasks->shares_across;
    if (band >= tasks->shares_down) return (bz_cpu_block){0};
    const bz_cpu_range own =
        bz_cpu_part_of(product->rows, tasks->row_unit, tasks->shares_down, band);
    if (own.end <= own.first) return (bz_cpu_block){0};
    const bz_cpu_range rows = bz_cpu_part_of(own.end - own.first, product->tile_rows, tasks->down,
                                             index / tasks->across % tasks->down);
    const bz_cpu_range columns =
        bz_cpu_part_of(product->columns, tasks->column_unit, tasks->shares_across * tasks->across,
                       strip * tasks->across + index % tasks->across);
    if (rows.end <= rows.first || columns.end <= columns.first) return (bz_cpu_block){0};
    return (bz_cpu_block){own.first + rows.first, rows.end - rows.first, columns.first,
                          columns.end - columns.first};
}
