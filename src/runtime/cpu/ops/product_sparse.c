#include "runtime/cpu/ops/product_sparse.h"

static int64_t panel_count(const bz_cpu_kernels *kernels, const bz_cpu_product *product) {
    return product->groups * bz_ceil_div(product->columns, bz_cpu_panel_width(kernels));
}

static bool has_constant_floats(const bz_cpu_step *step, const bz_cpu_product *product) {
    return step->kernels->sparse_unit && step->in[1].constant && !product->in_bf16 &&
           !product->level_unit && !step->has_scales;
}

void bz_cpu_prepare_sparse(bz_cpu_step *step, bz_cpu_product *product) {
    enum { FEWEST_ROWS = 24, SHORTEST_RUN = 32, MOST_ROWS = 200, MOST_COLUMNS = 768 };
    const bz_cpu_kernels *kernels = step->kernels;
    if (!has_constant_floats(step, product)) return;
    product->sparse.flags_at = bz_cpu_reserve(&step->packed_floats, panel_count(kernels, product));
    if (product->rows < FEWEST_ROWS || product->k_size < SHORTEST_RUN ||
        product->padded_columns < BZ_AMPLE_SPARSE_VECTORS * kernels->lanes ||
        step->params.normalize_input)
        return;
    // The sums stay in the level 2 cache. Weights come from further, so rows count for more.
    const int64_t rows = bz_cpu_even_part(
        product->rows, product->gather ? product->task_rows : MOST_ROWS, product->tile_rows);
    const int64_t columns =
        bz_cpu_even_part(product->columns, bz_min(step->cache_floats / 2 / rows, MOST_COLUMNS),
                         BZ_AMPLE_SPARSE_VECTORS * kernels->lanes);
    product->sparse.stretch =
        bz_cpu_even_part(product->k_size, kernels->sparse_unit->stretch, kernels->lanes);
    product->sparse.task_rows = rows;
    product->sparse.task_columns = columns;
    const int64_t room = rows * product->sparse.stretch + BZ_MAX_LANES;
    product->sparse.sums_at = bz_cpu_reserve(&step->thread_floats, rows * columns);
    product->sparse.values_at = bz_cpu_reserve(&step->thread_floats, room);
    product->sparse.places_at = bz_cpu_reserve(&step->thread_floats, bz_ceil_div(room, 4));
}

void bz_cpu_vet_panel(const bz_cpu_call *call, const bz_cpu_product *product, int64_t index,
                      bz_cpu_panel panel) {
    if (!has_constant_floats(call->step, product)) return;
    float zero_or_nan = 0;
#pragma omp simd reduction(+ : zero_or_nan)
    for (int64_t i = 0; i < panel.width * product->segments * product->k_size; i++)
        zero_or_nan += 0 * panel.weights[i];
    call->packed[product->sparse.flags_at + index] = zero_or_nan;
}

static bool has_finite_weights(const bz_cpu_call *call, const bz_cpu_product *product) {
    for (int64_t i = 0; i < panel_count(call->step->kernels, product); i++)
        if (call->packed[product->sparse.flags_at + i] != 0) return false;
    return true;
}

// The share of the first operand that is not zero, in blocks down its diagonal.
static double sampled_density(const bz_cpu_call *call) {
    enum { BLOCKS = 6 };
    const bz_cpu_view *x = &call->step->in[0];
    const int64_t rows = bz_elements(x->shape) / x->width;
    const int64_t across = bz_max(1, x->width / BZ_CPU_FEED_COLUMNS);
    const int64_t columns = bz_min(x->width, BZ_CPU_FEED_COLUMNS);
    float sample[BLOCKS * BZ_CPU_FEED_COLUMNS];
    if (!rows) return 1;
    for (int64_t i = 0; i < BLOCKS; i++)
        bz_cpu_fetch(call, call->threads,
                     (bz_cpu_block){rows * (3 * i + 2) / (3 * BLOCKS + 1), 1,
                                    across * i / BLOCKS * BZ_CPU_FEED_COLUMNS, columns},
                     bz_cpu_float_rows(sample + i * columns, columns));
    const bool keeps_negatives = !call->step->params.relu_input;
    int kept = 0;
#pragma omp simd reduction(+ : kept)
    for (int64_t i = 0; i < BLOCKS * columns; i++)
        kept += (sample[i] > 0) | ((sample[i] < 0) & keeps_negatives);
    return kept / (double)(BLOCKS * columns);
}

int64_t bz_cpu_sparse_columns(const bz_cpu_kernels *kernels, int64_t left) {
    const int64_t ample = BZ_AMPLE_SPARSE_VECTORS * kernels->lanes, spare = left % ample;
    if (left <= BZ_MOST_SPARSE_VECTORS * kernels->lanes) return left;
    // What is over is better spread than left alone.
    const int64_t panel = bz_cpu_panel_width(kernels);
    const int64_t more = bz_round_up(bz_ceil_div(spare, left / ample), panel);
    return more + ample <= BZ_MOST_SPARSE_VECTORS * kernels->lanes && left >= 2 * ample &&
                   spare >= panel
               ? ample + more
               : ample;
}

// Times are in cycles for one number of the left side, as measured on AMD's Zen 3 and Intel's
// Emerald Rapids.
bool bz_cpu_goes_sparse(const bz_cpu_call *call, const bz_cpu_product *product) {
    const double each_call = 0.35, dropping = 0.6, each_dense_vector = 0.52;
    const bz_cpu_kernels *kernels = call->step->kernels;
    const double each_load = kernels->lanes < BZ_MAX_LANES ? 0.58 : 0.69;
    if (!product->sparse.task_rows) return false;
    const double density = sampled_density(call);
    const int64_t width = bz_min(product->padded_columns, product->sparse.task_columns);
    double time = dropping;
    for (int64_t left = width, columns; left; left -= columns) {
        columns = bz_cpu_sparse_columns(kernels, left);
        const int64_t loads = 1 + bz_max(BZ_AMPLE_SPARSE_VECTORS, columns / kernels->lanes);
        time += density * (double)loads * each_load + each_call;
    }
    return time < each_dense_vector * (double)width / kernels->lanes &&
           has_finite_weights(call, product);
}
