// Lists the tilings of portable_product.cu that fit a GPU, and ranks them by a model of their time.
#include "compile/cuda/portable/product.h"

#include "runtime/cuda/launch.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

static int stage_bytes(const bz_portable_tiling *t) {
    return t->teams * t->row_bytes * (t->bm + t->bn);
}

int bz_tiling_shared_bytes(const bz_node *node, const bz_portable_tiling *t, int stages) {
    const int statistics = node->params.normalize_input ? 8 * t->teams * t->bm : 0;
    const int partials = t->teams > 1 ? 4 * t->teams * t->bm * t->bn : 0;
    return statistics + (int)bz_max(stages * stage_bytes(t), partials);
}

size_t bz_tiling_partial_bytes(const bz_portable_tiling *t) {
    return t->splits > 1 ? (size_t)(t->tiles * t->splits * t->bm * t->bn * 4) : 0;
}

static int register_count(const bz_node *node, const bz_target *gpu, const bz_portable_tiling *t) {
    if (node->params.splits_factors && t->wm > 64) return INT_MAX;
    const int operands =
        t->wm > 64 ? 20 + t->wn / 2 : (t->wm + t->wn) / 2 * (node->params.splits_factors ? 2 : 1);
    const int statistics =
        node->params.normalize_input ? 6 * t->bm / 8 * t->teams / bz_tiling_warps(t) : 0;
    const int copies = stage_bytes(t) / 16 / (32 * bz_tiling_warps(t));
    return t->wm * t->wn / 32 + operands + statistics + copies * (gpu->lacks_async_copies ? 5 : 1) +
           34;
}

static int stages_within(const bz_node *node, const bz_portable_tiling *t, int most, int bytes) {
    int stages = most;
    while (stages > 0 && bz_tiling_shared_bytes(node, t, stages) > bytes) stages--;
    return stages;
}

// Fills in what follows from a tiling's shape. False if the GPU cannot run it.
static bool complete(const bz_node *node, const bz_target *gpu, bz_portable_tiling *t) {
    enum { BLOCK_OVERHEAD = 1024, ENOUGH_IN_FLIGHT = 64 << 10 }; // bytes
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int64_t k_bytes = sizes.k * (int64_t)brazen_dtype_size(node->in[0].value->dtype);
    const int parts = t->teams * t->splits, warps = bz_tiling_warps(t);
    t->tiles = sizes.batches * bz_ceil_div(sizes.m, t->bm) * bz_ceil_div(sizes.n, t->bn);
    t->steps = bz_ceil_div(k_bytes, t->row_bytes * parts);
    if (t->wm / 8 % t->teams || (parts > 1 && (t->is_persistent || t->steps < 2))) return false;
    if (t->splits > 1 &&
        (node->params.normalize_input || t->tiles * warps > BZ_EXCHANGE_COUNTERS ||
         bz_tiling_partial_bytes(t) > BZ_MOST_EXCHANGE_BYTES - BZ_EXCHANGE_COUNTER_BYTES))
        return false;
    const int least_stages = t->is_persistent ? 2 : (int)bz_min(t->steps, 2);
    int most_stages = (int)bz_min(2 + bz_ceil_div(ENOUGH_IN_FLIGHT, stage_bytes(t)), 8);
    if (gpu->lacks_async_copies) most_stages = 2; // a step's copies end within it
    if (!t->is_persistent) most_stages = (int)bz_min(most_stages, t->steps);
    const int64_t turns = bz_ceil_div(t->tiles * t->splits, gpu->multiprocessors);
    t->resident = (int)bz_min(turns, bz_resident_blocks(warps, register_count(node, gpu, t)));
    // More blocks on a multiprocessor are worth more than a fourth stage.
    for (; t->resident > 0; t->resident--) {
        const int bytes = (gpu->own_shared_bytes + BLOCK_OVERHEAD) / t->resident - BLOCK_OVERHEAD;
        t->stages = stages_within(node, t, most_stages, bytes);
        if (t->stages >= (t->resident > 1 ? bz_min(most_stages, 3) : least_stages)) break;
    }
    t->fewest_stages = stages_within(node, t, t->stages, gpu->shared_bytes);
    return t->resident > 0 && t->fewest_stages >= least_stages &&
           !(t->is_persistent && turns <= t->resident);
}

// For `together` blocks on a multiprocessor. A step is bound by the tensor cores and shared memory,
// by the L2 cache, or by the latencies of its own chain of instructions.
static double step_cycles(const bz_node *node, const bz_target *gpu, const bz_portable_tiling *t,
                          double together) {
    const double warps = together * bz_tiling_warps(t), slices = t->row_bytes / 32.;
    // Split operands take two products, and the instructions that split them.
    const double splitting = node->params.splits_factors ? 2 + 24. / t->wm + 24. / t->wn : 1;
    const double statistics = node->params.normalize_input ? 1 + 36. / t->bn : 1;
    const double products =
        splitting * slices * t->wm * t->wn / 128 * bz_mma_cycles(gpu) * fmax(warps / 4, 1);
    const double bytes = together * stage_bytes(t);
    const double shared = warps * slices * (t->wm + t->wn) / 4 + bytes / 128;
    const double busy = bz_overlapped(products, shared) * statistics * (warps < 8 ? 1 : 0.93);
    const double in_use = fmin((double)(t->tiles * t->splits) / gpu->multiprocessors, 1);
    // Such a group's channels straddle the cache's lines, and use little of each.
    const bool straddles = node->params.groups > 1 && bz_product_sizes_of(node).k_run % 32;
    const double cache = (straddles ? 3 : 1) * bytes / fmin(60, 40 / in_use);
    const double chain = fmax(60 + 65 * slices, 900. / (double)bz_max(t->stages - 1, 1));
    return fmax(fmax(busy, cache), chain) + 40 / together;
}

static double estimate(const bz_node *node, const bz_target *gpu, const bz_portable_tiling *t) {
    const double turns = (double)bz_ceil_div(t->tiles * t->splits, gpu->multiprocessors);
    const double waves = ceil(turns / t->resident), together = turns / waves;
    const double results = together * t->bm * t->bn;
    const double among_teams = t->teams > 1 ? 200 + 0.04 * t->teams * results : 0;
    const double among_blocks = t->splits > 1 ? 1900 + (0.36 + 0.03 * t->splits) * results : 0;
    const double steps = (double)t->steps * step_cycles(node, gpu, t, together);
    const double later_start = t->is_persistent ? 700 / together : 2100 / together;
    const double work =
        waves * (steps + 0.09 * results + among_teams + among_blocks) + (waves - 1) * later_start;
    // Nothing is loaded while a short-lived block starts and ends.
    const double idle =
        t->is_persistent ? 0 : 1 / together / (1 + (double)t->steps * t->row_bytes / 128);
    const double memory = bz_memory_cycles(node, gpu) * (1 + idle);
    return bz_launch_estimate(gpu, 1700 + bz_overlapped(work, memory));
}

typedef struct {
    int bm, bn, wm, wn, most_teams;
} tile_shape;

static const tile_shape shapes[] = {
    {176, 256, 176, 32, 1}, {160, 256, 160, 32, 1}, {144, 256, 144, 32, 1}, {112, 256, 112, 32, 1},
    {80, 128, 80, 32, 2},   {224, 128, 112, 32, 1}, {128, 256, 64, 64, 1},  {256, 128, 64, 64, 1},
    {192, 128, 48, 64, 1},  {128, 192, 32, 96, 1},  {96, 256, 48, 64, 1},   {128, 128, 64, 64, 1},
    {128, 128, 64, 32, 1},  {256, 64, 64, 64, 1},   {96, 128, 48, 64, 2},   {128, 96, 32, 96, 2},
    {128, 64, 64, 32, 2},   {64, 128, 32, 64, 2},   {256, 32, 64, 32, 1},   {128, 32, 32, 32, 2},
    {64, 64, 32, 32, 4},    {64, 32, 32, 32, 4},    {32, 64, 32, 32, 4},    {32, 32, 16, 32, 2}};

// The best tiling of a shape among those that split their sums among blocks, or that do not.
static bz_portable_tiling best_of(const bz_node *node, const bz_target *gpu, tile_shape shape,
                                  bool among_blocks) {
    bz_portable_tiling best = {INFINITY};
    for (int splits = 1 + among_blocks; splits <= (among_blocks ? 16 : 1); splits += 1 + splits / 4)
        for (int teams = 1; teams <= shape.most_teams; teams *= 2)
            for (int kind = 0; kind < 4; kind++) {
                bz_portable_tiling t = {0,        shape.bm, shape.bn,
                                        shape.wm, shape.wn, 128 >> kind / 2,
                                        teams,    splits,   kind % 2};
                if (!complete(node, gpu, &t)) continue;
                t.estimate = estimate(node, gpu, &t);
                if (t.estimate < best.estimate) best = t;
            }
    return best;
}

int bz_list_portable_tilings(const bz_node *node, const bz_target *gpu,
                             bz_portable_tiling out[BZ_MOST_PORTABLE_TILINGS]) {
    bz_portable_tiling all[2 * BZ_COUNT(shapes)];
    for (int i = 0; i < BZ_COUNT(all); i++) all[i] = best_of(node, gpu, shapes[i / 2], i % 2);
    qsort(all, BZ_COUNT(all), sizeof *all, bz_by_estimate);
    int count = 0;
    for (; count < BZ_MOST_PORTABLE_TILINGS && isfinite(all[count].estimate); count++)
        out[count] = all[count];
    return count;
}
