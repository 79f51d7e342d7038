// Lists the tilings of a product that fit a multiprocessor, and keeps those that promise most.
#include "compile/cuda/hopper/product.h"

#include "base/number.h"

#include <math.h>

static int weight_bytes(const bz_product *product, const bz_tiling *tiling) {
    return BZ_STEP_BYTES * tiling->bn * (bz_is_split(product) ? 2 : 1);
}

static int activation_bytes(const bz_product *product, const bz_tiling *tiling) {
    if (!tiling->patched) return 128 * bz_tile_rows(tiling);
    return 128 * (tiling->tile_w + product->window.size[1] - 1) *
           (tiling->tile_h + product->window.size[0] - 1);
}

bool bz_window_allows_patches(const bz_window *window) {
    for (int axis = 0; axis < 2; axis++)
        if (window->stride[axis] > 1 || window->dilation[axis] > 1 || window->size[axis] > 5 ||
            window->pad_before[axis] >= window->size[axis] ||
            window->pad_after[axis] >= window->size[axis])
            return false;
    return window->size[0] * window->size[1] > 1;
}

// Takes the rectangle that needs the fewest tiles, and then the least input. Returns the tiles.
static int64_t choose_rectangle(const bz_product *product, bz_tiling *tiling) {
    double least = INFINITY;
    int64_t fewest = 0;
    for (int width = 1; width <= bz_min(product->out_w, bz_min(bz_tile_rows(tiling), 128));
         width++) {
        const int64_t tallest = bz_min(bz_tile_rows(tiling) / width, 128);
        const int64_t down = bz_ceil_div(product->out_h, tallest);
        const int64_t tiles = down * bz_ceil_div(product->out_w, width);
        bz_tiling trial = *tiling;
        trial.tile_w = width, trial.tile_h = (int)bz_ceil_div(product->out_h, down);
        // Eight rows are read together, and conflict when they wrap around the rectangle.
        const double cost = (double)tiles * (activation_bytes(product, &trial) +
                                             bz_tile_rows(tiling) * (width % 8 ? 530 : 500));
        if (cost < least) least = cost, fewest = tiles, *tiling = trial;
    }
    return fewest * product->images;
}

static bool fit_registers(const bz_product *product, bz_tiling *tiling, int occupancy) {
    const int operands = !bz_reads_into_registers(product, tiling) ? 0
                         : tiling->patched || product->normalize   ? 24
                                                                   : 18;
    const int for_splitting = bz_is_split(product) ? tiling->bn / 2 + 18 : 0;
    const int needed = tiling->blocks * (tiling->bn / 2 + operands + for_splitting + 2) + 38;
    if (!bz_plan_warpgroups(tiling->groups * tiling->teams, occupancy, needed, &tiling->warpgroups))
        return false;
    // The assembler refuses an instruction that needs more than a thread has at its start.
    if (tiling->bn / 2 + 32 > 65536 / tiling->warpgroups.threads) return false;
    tiling->spare_registers = tiling->warpgroups.registers - needed + 8;
    return true;
}

static void lay_out_shared_memory(const bz_product *product, bz_tiling *tiling) {
    enum { BARRIER_BYTES = 512 };
    const int warps = 4 * tiling->teams * tiling->groups;
    const int partials = bz_tile_rows(tiling) * tiling->bn / 256; // in units of 1024 bytes
    tiling->x_at = tiling->stages * weight_bytes(product, tiling);
    tiling->partials_at = tiling->x_at + tiling->x_stages * (int)bz_round_up(tiling->x_bytes, 1024);
    tiling->bias_at = tiling->partials_at;
    if (tiling->splits > 1) tiling->bias_at += 1024 * (int)bz_round_up(partials, tiling->splits);
    tiling->barriers_at = tiling->bias_at + warps * tiling->bn * (int)sizeof(float);
    tiling->shared_bytes = tiling->barriers_at + BARRIER_BYTES;
}

static void use_stages(const bz_product *product, bz_tiling *tiling, int stages) {
    tiling->stages = stages;
    if (!tiling->patched) tiling->x_stages = stages;
    lay_out_shared_memory(product, tiling);
}

// Takes as many stages as there is room and use for.
static bool fit_stages(const bz_product *product, const bz_target *gpu, bz_tiling *tiling) {
    const int64_t turns = bz_ceil_div(tiling->tiles, tiling->grid);
    const int64_t steps = bz_steps_per_tile(product, tiling);
    tiling->x_bytes = activation_bytes(product, tiling);
    tiling->x_stages = (int)bz_min(turns * steps / bz_tap_count(product), 1 + tiling->teams);
    use_stages(product, tiling, 0);
    const int fixed = tiling->shared_bytes;
    use_stages(product, tiling, 1);
    const int stage = tiling->shared_bytes - fixed;
    const int room = (bz_shared_bytes_at(gpu, tiling->warpgroups.occupancy) - fixed) / stage;
    tiling->resident = tiling->patched && bz_cluster_size(tiling) == 1 &&
                       product->columns <= tiling->bn && steps <= bz_min(room, 24);
    use_stages(product, tiling,
               (int)(tiling->resident ? steps : bz_min(bz_min(room, 12), turns * steps)));
    // A stage is released only once the next step is under way.
    return tiling->stages >= bz_min(steps <= 2 ? 2 : 3, turns * steps);
}

bool bz_complete_tiling(const bz_product *product, const bz_target *gpu, int occupancy,
                        bz_tiling *tiling) {
    if (!fit_registers(product, tiling, occupancy)) return false;
    tiling->tiles = bz_ceil_div(tiling->row_tiles, tiling->paired ? 2 : 1) *
                    bz_ceil_div(product->columns, tiling->bn);
    const int64_t slots = gpu->multiprocessors * occupancy;
    tiling->grid = (int)bz_min(tiling->tiles, tiling->paired ? slots / 2 : slots);
    if (tiling->paired &&
        (tiling->grid == 0 || tiling->row_tiles < 2 || tiling->bn % 32 || occupancy > 1))
        return false;
    if (tiling->teams > 1 && tiling->tiles <= tiling->grid) return false;
    if (tiling->splits > 1 &&
        (product->width != 8 || product->normalize || tiling->tiles * tiling->splits > slots ||
         tiling->splits > bz_part_count(product, tiling) || bz_steps_per_tile(product, tiling) < 2))
        return false;
    if (!fit_stages(product, gpu, tiling)) return false;
    // Nothing is gained by claiming a whole multiprocessor for a block that fits in half of one.
    bz_tiling shared = *tiling;
    if (occupancy == 1 && !tiling->paired && tiling->shared_bytes <= bz_shared_bytes_at(gpu, 2) &&
        fit_registers(product, &shared, 2))
        return false;
    tiling->estimate = bz_estimate_tiling(product, gpu, tiling, &bz_h100_costs);
    return true;
}

// Keeps the list in order, with at most two of one kind of tile so that it stays varied.
static int keep_if_promising(bz_tiling *list, int count, const bz_tiling *tiling) {
    int alike = 0, displaced = count;
    for (int i = 0; i < count; i++)
        if (bz_tile_rows(&list[i]) == bz_tile_rows(tiling) && list[i].bn == tiling->bn &&
            list[i].splits == tiling->splits && list[i].paired == tiling->paired &&
            list[i].patched == tiling->patched && ++alike == 2)
            displaced = i;
    if (displaced == BZ_MAX_TILINGS) displaced--;
    if (displaced < count && list[displaced].estimate <= tiling->estimate) return count;
    int at = displaced;
    for (; at > 0 && list[at - 1].estimate > tiling->estimate; at--) list[at] = list[at - 1];
    list[at] = *tiling;
    return count + (displaced == count);
}

static int try_schedules(const bz_product *product, const bz_target *gpu, bz_tiling tile,
                         bz_tiling *list, int count) {
    static const struct {
        int teams, splits;
        bool paired;
    } schedules[] = {{1, 1}, {2, 1}, {1, 1, true}, {2, 1, true}, {1, 2}, {1, 3}, {1, 4}, {1, 8}};
    for (int i = 0; i < BZ_COUNT(schedules); i++)
        for (int occupancy = 1; occupancy <= 2; occupancy++) {
            bz_tiling tiling = tile;
            tiling.teams = schedules[i].teams, tiling.splits = schedules[i].splits;
            tiling.paired = schedules[i].paired;
            if (tiling.groups * tiling.teams <= 4 &&
                bz_complete_tiling(product, gpu, occupancy, &tiling))
                count = keep_if_promising(list, count, &tiling);
        }
    return count;
}

int bz_choose_tilings(const bz_product *product, const bz_target *gpu, bz_tiling *out) {
    static const struct {
        int groups, blocks;
    } heights[] = {{1, 1}, {2, 1}, {1, 2}, {3, 1}, {2, 2}};
    int count = 0;
    for (int patched = product->edge; patched <= bz_window_allows_patches(&product->window);
         patched++)
        for (int h = 0; h < BZ_COUNT(heights); h++) {
            bz_tiling tile = {.groups = heights[h].groups,
                              .blocks = heights[h].blocks,
                              .patched = patched,
                              .tile_w = 1,
                              .tile_h = 1};
            tile.row_tiles = patched ? choose_rectangle(product, &tile)
                                     : bz_ceil_div(product->rows, bz_tile_rows(&tile));
            for (int bn = 32; bn <= 256 && bn < product->columns + 32; bn += 32) {
                tile.bn = (int)bz_min(bn, bz_round_up(product->columns, 8));
                count = try_schedules(product, gpu, tile, out, count);
            }
        }
    return count;
}
