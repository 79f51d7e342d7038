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

// Of a tile with that width, which shares the image's rows evenly. 0 where none fits.
static int height_for(const bz_product *product, const bz_tiling *tiling, int width) {
    const bz_window *pool = &product->pool.window;
    const int overlap = pool->size[0] - pool->stride[0], unit = (int)bz_max(pool->stride[0], 1);
    const int64_t rows = bz_is_pooled(product) ? product->pool.out_h : product->out_h;
    const int64_t most = (bz_min(bz_tile_rows(tiling) / width, 128) - overlap) / unit;
    return most > 0 ? (int)bz_ceil_div(rows, bz_ceil_div(rows, most)) * unit + overlap : 0;
}

// Takes the rectangle that needs the fewest tiles, and then the least input. Returns the tiles.
static int64_t choose_rectangle(const bz_product *product, bz_tiling *tiling) {
    const bz_window *pool = &product->pool.window;
    const int64_t widest =
        bz_min(product->out_w + pool->size[1], bz_min(bz_tile_rows(tiling), 128));
    double least = INFINITY;
    int64_t fewest = 0;
    for (int width = (int)bz_max(pool->size[1], 1); width <= widest;
         width += (int)bz_max(pool->stride[1], 1)) {
        bz_tiling trial = *tiling;
        trial.tile_w = width, trial.tile_h = height_for(product, tiling, width);
        if (!trial.tile_h) continue;
        const int64_t tiles =
            bz_tiles_along(product, &trial, 0) * bz_tiles_along(product, &trial, 1);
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
    const int first = tiling->bn / 2 + operands + for_splitting, second = tiling->second_bn / 2;
    const int carried = second ? tiling->bn * product->carried_bytes / 8 : 0;
    // A sweep keeps the second sums all along. Otherwise they take the place of the first.
    const bool sweeps = bz_sweep(product, tiling) > 1;
    const int for_first = first + (sweeps ? second + 8 : carried / 2);
    const int for_second = second + (sweeps ? 0 : carried);
    const int fixed = 2 * tiling->blocks + 38 + (product->width == 16 ? 16 : 0);
    const int needed = tiling->blocks * (int)bz_max(for_first, for_second) + fixed;
    if (!bz_plan_warpgroups(tiling->groups * tiling->teams, occupancy, needed, &tiling->warpgroups))
        return false;
    // The assembler refuses an instruction that needs more than a thread has at its start.
    if (bz_max(tiling->bn / 2, second) + 32 > 65536 / tiling->warpgroups.threads) return false;
    const int spare = tiling->warpgroups.registers - fixed + 8;
    tiling->spare_registers = spare - tiling->blocks * for_first;
    tiling->second_spare_registers = spare - tiling->blocks * for_second - 8;
    return true;
}

// The second product's weights, or the results that wait to be pooled.
static int bytes_for_next(const bz_product *product, const bz_tiling *tiling) {
    if (!bz_is_pooled(product)) return tiling->second_stages * BZ_STEP_BYTES * tiling->second_bn;
    return tiling->teams * bz_tile_rows(tiling) * (tiling->bn * product->carried_bytes + 16);
}

static void lay_out_shared_memory(const bz_product *product, bz_tiling *tiling) {
    enum { BARRIER_BYTES = 512 };
    const int warps = 4 * tiling->teams * tiling->groups;
    const int partial_bytes = 128 * product->width;
    const int partials = 4 * bz_tile_rows(tiling) * tiling->bn / partial_bytes;
    tiling->x_at = tiling->stages * weight_bytes(product, tiling);
    tiling->second_at = tiling->x_at + tiling->x_stages * (int)bz_round_up(tiling->x_bytes, 1024);
    tiling->partials_at = tiling->second_at + bytes_for_next(product, tiling);
    tiling->bias_at = tiling->partials_at;
    if (tiling->splits > 1)
        tiling->bias_at += partial_bytes * (int)bz_round_up(partials, tiling->splits);
    tiling->factor_bytes = bz_factor_bytes(tiling->bn, product->element_bytes) +
                           bz_factor_bytes(tiling->second_bn, product->carried_bytes);
    tiling->barriers_at = tiling->bias_at + warps * tiling->factor_bytes;
    tiling->shared_bytes = tiling->barriers_at + BARRIER_BYTES + 16 * tiling->second_stages;
}

// All of the second weights stay if they take little room. Otherwise two calls' worth are buffered,
// or one.
static int second_stages_for(const bz_product *product, const bz_target *gpu,
                             const bz_tiling *tiling) {
    if (!product->second.columns) return 0;
    const int chunks = bz_carried_chunks(product, tiling);
    const int64_t calls =
        bz_sweep(product, tiling) * bz_ceil_div(product->second.columns, tiling->second_bn);
    const int room = bz_shared_bytes_at(gpu, tiling->warpgroups.occupancy) * 3 / 5 /
                     (chunks * BZ_STEP_BYTES * tiling->second_bn);
    return chunks * (int)(calls <= room ? calls : room >= 2 ? 2 : 1);
}

static void use_stages(const bz_product *product, bz_tiling *tiling, int stages) {
    tiling->stages = stages;
    if (!tiling->patched) tiling->x_stages = stages;
    lay_out_shared_memory(product, tiling);
}

// Takes as many stages as there is room and use for.
static bool fit_stages(const bz_product *product, const bz_target *gpu, bz_tiling *tiling) {
    const int64_t turns = bz_ceil_div(tiling->tiles, tiling->grid) * bz_sweep(product, tiling);
    const int64_t steps = bz_steps_per_tile(product, tiling);
    tiling->x_bytes = activation_bytes(product, tiling);
    tiling->second_stages = second_stages_for(product, gpu, tiling);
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
    if (product->carried_bytes && bz_cluster_size(tiling) > 1) return false;
    if (product->second.columns && tiling->teams > 1) return false;
    if (!fit_registers(product, tiling, occupancy)) return false;
    tiling->tiles = bz_ceil_div(tiling->row_tiles, tiling->paired ? 2 : 1) *
                    bz_ceil_div(product->columns, tiling->bn) / bz_sweep(product, tiling);
    const int64_t slots = gpu->multiprocessors * occupancy;
    tiling->grid = (int)bz_min(tiling->tiles, tiling->paired ? slots / 2 : slots);
    if (tiling->paired &&
        (tiling->grid == 0 || tiling->row_tiles < 2 || tiling->bn % 32 || occupancy > 1))
        return false;
    if (tiling->teams > 1 && tiling->tiles <= tiling->grid) return false;
    if (tiling->splits > 1 &&
        (product->width < 8 || product->normalize || tiling->tiles * tiling->splits > slots ||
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

// The narrowest tile that holds all of these columns. Past 32, integers take multiples of 16.
static int tile_for_all(int64_t columns, int element_bytes) {
    return (int)bz_round_up(columns, element_bytes == 1 && columns > 32 ? 16 : 8);
}

static int try_second_tiles(const bz_product *product, const bz_target *gpu, bz_tiling tile,
                            bz_tiling *list, int count) {
    const int64_t columns = product->second.columns;
    if (!columns) return try_schedules(product, gpu, tile, list, count);
    const bool sweeps = tile.bn < product->columns;
    if (product->columns % tile.bn) return count;
    for (int bn = 64; bn <= 256 && bn / 2 < bz_max(columns, 64); bn *= 2) {
        tile.second_bn =
            (int)bz_min(bn, tile_for_all(bz_min(columns, 256), product->carried_bytes));
        if (!sweeps || tile.second_bn >= columns)
            count = try_schedules(product, gpu, tile, list, count);
    }
    return count;
}

int bz_choose_tilings(const bz_product *product, const bz_target *gpu, bz_tiling *out) {
    static const struct {
        int groups, blocks;
    } heights[] = {{1, 1}, {2, 1}, {1, 2}, {3, 1}, {2, 2}, {4, 1}};
    const int unit = product->width == 16 ? 64 : 32;
    const bool allows_patches =
        bz_window_allows_patches(&product->window) && !product->side_channels;
    int count = 0;
    for (int patched = product->edge || bz_is_pooled(product); patched <= allows_patches; patched++)
        for (int h = 0; h < BZ_COUNT(heights); h++) {
            bz_tiling tile = {.groups = heights[h].groups,
                              .blocks = heights[h].blocks,
                              .patched = patched,
                              .tile_w = 1,
                              .tile_h = 1};
            if (tile.groups == 4 && !product->carried_bytes) continue;
            tile.row_tiles = patched ? choose_rectangle(product, &tile)
                                     : bz_ceil_div(product->rows, bz_tile_rows(&tile));
            for (int bn = unit; bn <= 256 && bn < product->columns + unit; bn += unit) {
                tile.bn = (int)bz_min(
                    bn, tile_for_all(bz_min(product->columns, 256), product->element_bytes));
                count = try_second_tiles(product, gpu, tile, out, count);
            }
        }
    return count;
}
