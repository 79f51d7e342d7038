// Packs a product's weights into panels.
#include "runtime/cpu/ops/product_sparse.h"

#include <string.h>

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
    const int64_t panel = bz_cpu_panel_width(step->kernels), k_size = step->in[1].width;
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
    const int64_t panel = bz_cpu_panel_width(call->step->kernels),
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
    bz_cpu_vet_panel(call, product, index, at);
}

void bz_cpu_each_panel(const bz_cpu_call *call, const bz_cpu_product *product,
                       bz_cpu_panel_task *task) {
    const int64_t panels = bz_ceil_div(product->columns, bz_cpu_panel_width(call->step->kernels));
    bz_cpu_parallel(call, product->groups * panels, pack_panel, &(panel_job){product, task});
}

void bz_cpu_pack_product(const bz_cpu_call *call, const bz_cpu_product *product) {
    bz_cpu_each_panel(call, product, NULL);
}
