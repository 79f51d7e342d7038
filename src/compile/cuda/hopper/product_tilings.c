// Lists the tilings of a product that fit a multiprocessor, and keeps those that promise most.
#include "compile/cuda/hopper/product.h"

#include "base/number.h"

#include <math.h>

static int weight_bytes(const bz_product *product, const bz_tiling *tiling) {
    return BZ_STEP_BYTES * tiling->bn * (product->is_split ? 2 : 1);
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
    if (tiling->direct && product->window.size[1] > 1) {
        tiling->tile_w = 8, tiling->tile_h = bz_tile_rows(tiling) / 8;
        return bz_tiles_along(product, tiling, 0) * bz_tiles_along(product, tiling, 1) *
               product->images;
    }
    for (int width = (int)bz_max(pool->size[1], 1); width <= widest;
         width += (int)bz_max(pool->stride[1], 1)) {
        bz_tiling trial = *tiling;
        trial.tile_w = width, trial.tile_h = height_for(product, tiling, width);
        if (!trial.tile_h) continue;
        const int64_t tiles =
            bz_tiles_along(product, &trial, 0) * bz_tiles_along(product, &trial, 1);
        // Eight rows are read together, and conflict when they wrap around the rectangle.
        const double cost =
            (double)tiles * (activation_bytes(product, &trial) +
                             bz_tile_rows(tiling) * (width % 8 && !tiling->direct ? 530 : 500));
        if (cost < least) least = cost, fewest = tiles, *tiling = trial;
    }
    return fewest * product->images;
}

static bool count_registers(const bz_product *product, bz_tiling *tiling, int occupancy) {
    const int operands = !bz_reads_into_registers(product, tiling)            ? 0
                         : tiling->whole_steps && !bz_has_half_steps(product) ? 40
                         : tiling->patched || product->normalize              ? 24
                                                                              : 18;
    const int for_preparing = product->is_split            ? tiling->bn / 2 + 18
                              : product->prologue_work > 0 ? 20
                                                           : 0;
    const int first = tiling->bn / 2 * (1 + bz_has_side_sums(product)) + operands + for_preparing,
              second = tiling->second_bn / 2;
    const int carried = second ? tiling->bn * product->carried_bytes / 8 : 0;
    // A sweep keeps the second sums all along. Otherwise they take the place of the first.
    const bool sweeps = bz_sweep(product, tiling) > 1;
    const int for_row_sums =
        (tiling->teams > 1 ? 0 : product->given_slots) + (product->left_slots ? 8 : 0);
    const int for_first = first + for_row_sums + (sweeps ? second + 8 : carried / 2);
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

// Half a step is too short to hide the loads of a narrow tile's next operands, or a row's
// statistics.
static bool fit_registers(const bz_product *product, bz_tiling *tiling, int occupancy) {
    const bool is_narrow_patch =
        tiling->patched && !tiling->direct && tiling->blocks * tiling->bn <= 128;
    tiling->whole_steps = !product->is_split && (is_narrow_patch || product->normalize);
    if (count_registers(product, tiling, occupancy)) return true;
    tiling->whole_steps = false;
    return product->normalize && count_registers(product, tiling, occupancy);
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
    tiling->bias_at +=
        partial_bytes * (int)bz_ceil_div(partials, tiling->splits) * (tiling->splits - 1);
    tiling->factor_bytes = bz_factor_bytes(tiling->bn, product->element_bytes) +
                           bz_has_side_sums(product) * tiling->bn * (int)sizeof(float) +
                           bz_factor_bytes(tiling->second_bn, product->carried_bytes);
    tiling->barriers_at = tiling->bias_at + warps * tiling->factor_bytes;
    // A tile's last rows may not exist, but the tensor cores read them.
    const int overrun =
        tiling->direct ? 128 * (bz_tile_rows(tiling) - tiling->tile_w * tiling->tile_h) : 0;
    tiling->shared_bytes =
        (int)bz_max(tiling->barriers_at + BARRIER_BYTES + 16 * tiling->second_stages,
                    tiling->second_at + overrun);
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

// How many of what `*count` counts fit into shared memory.
static int room_for(const bz_product *product, const bz_target *gpu, bz_tiling *tiling,
                    int *count) {
    int bytes[2];
    for (int i = 0; i < 2; i++) {
        *count = i;
        if (!tiling->patched && !tiling->resident) tiling->x_stages = tiling->stages;
        lay_out_shared_memory(product, tiling);
        bytes[i] = tiling->shared_bytes;
    }
    return (bz_shared_bytes_at(gpu, tiling->warpgroups.occupancy) - bytes[0]) /
           (bytes[1] - bytes[0]);
}

// Takes as many stages as there is room and use for.
static bool fit_stages(const bz_product *product, const bz_target *gpu, bz_tiling *tiling) {
    enum { MOST_STAGES = 12, MOST_RESIDENT_STEPS = 18 };
    const int sweep = bz_sweep(product, tiling);
    const int64_t turns = bz_ceil_div(tiling->tiles, tiling->grid) * sweep;
    const int64_t steps = bz_steps_per_tile(product, tiling);
    const int64_t parts = turns * steps / (tiling->patched ? bz_tap_count(product) : 1);
    const int patches = (int)bz_min(parts, 1 + tiling->teams);
    tiling->x_bytes = activation_bytes(product, tiling);
    tiling->second_stages = second_stages_for(product, gpu, tiling);
    // A stage is released only once the next step is under way.
    const int64_t least = bz_min(steps <= 2 ? 2 : 3, turns * steps);
    bool fits;
    if (tiling->resident) {
        tiling->stages = (int)bz_min(sweep * steps, MOST_RESIDENT_STEPS);
        const int room = room_for(product, gpu, tiling, &tiling->x_stages);
        tiling->x_stages = (int)bz_min(bz_min(room, parts), tiling->patched ? patches + 1 : 8);
        fits = tiling->stages == sweep * steps &&
               tiling->x_stages >= (tiling->patched ? patches : least);
    } else {
        tiling->x_stages = patches;
        const int room = room_for(product, gpu, tiling, &tiling->stages);
        tiling->stages = (int)bz_min(bz_min(room, MOST_STAGES), turns * steps);
        if (!tiling->patched) tiling->x_stages = tiling->stages;
        fits = tiling->stages >= least;
    }
    lay_out_shared_memory(product, tiling);
    return fits;
}

// Whether streaming the weights loses to keeping them in every respect.
static bool could_keep_weights(const bz_product *product, const bz_target *gpu,
                               const bz_tiling *tiling) {
    bz_tiling kept = *tiling;
    kept.resident = true;
    return !tiling->resident && !tiling->skew && bz_cluster_size(tiling) == 1 &&
           bz_complete_tiling(product, gpu, tiling->warpgroups.occupancy, &kept) &&
           kept.grid == tiling->grid && kept.x_stages >= bz_min(tiling->x_stages, 6);
}

bool bz_complete_tiling(const bz_product *product, const bz_target *gpu, int occupancy,
                        bz_tiling *tiling) {
    if (product->carried_bytes && bz_cluster_size(tiling) > 1) return false;
    if (product->second.columns && tiling->teams > 1) return false;
    if (product->left_slots &&
        (tiling->splits > 1 || product->left_slots * (int64_t)tiling->bn < product->columns))
        return false;
    if (!fit_registers(product, tiling, occupancy)) return false;
    tiling->tiles = bz_ceil_div(tiling->row_tiles, tiling->paired ? 2 : 1) *
                    bz_ceil_div(product->columns, tiling->bn) / bz_sweep(product, tiling);
    const int64_t slots = gpu->multiprocessors * occupancy;
    tiling->grid = (int)bz_min(tiling->tiles, tiling->paired ? slots / 2 : slots);
    // A cluster that splits a sum takes one tile. Several waves of them even out few, long tiles.
    enum { MOST_WAVES = 3 };
    if (tiling->splits > 1) tiling->grid = (int)bz_min(tiling->tiles, MOST_WAVES * slots);
    if (tiling->resident) {
        // Each block keeps to one tile of columns.
        tiling->grid -= tiling->grid % (int)(tiling->tiles / tiling->row_tiles);
        if (tiling->grid == 0 || (tiling->tiles <= tiling->grid && !tiling->patched)) return false;
    }
    if (tiling->paired && (tiling->grid == 0 || tiling->row_tiles < 2 || tiling->bn % 32 ||
                           occupancy > 1 || bz_gathers_weights(product->columns, product->width)))
        return false;
    if (tiling->teams > 1 && tiling->tiles <= tiling->grid) return false;
    if (tiling->splits > 1 &&
        (product->width < 4 || product->normalize ||
         tiling->tiles * tiling->splits > MOST_WAVES * slots ||
         tiling->splits > bz_part_count(product, tiling) || bz_steps_per_tile(product, tiling) < 2))
        return false;
    if (tiling->splits > 1 && (bz_has_side_sums(product) || product->is_glu)) return false;
    if (!fit_stages(product, gpu, tiling)) return false;
    const int results = bz_tile_rows(tiling) * tiling->bn;
    if (tiling->skew) {
        tiling->skew = (int)bz_min(tiling->stages - 1, 4);
        if (tiling->groups < 2 || tiling->patched || product->carried_bytes || product->is_split ||
            results < 128 * 128 || bz_part_count(product, tiling) <= tiling->stages ||
            tiling->skew < 2 || product->prologue_work > 0)
            return false;
    }
    if (could_keep_weights(product, gpu, tiling)) return false;
    // Nothing is gained by claiming a whole multiprocessor for a block that fits in half of one.
    bz_tiling shared = *tiling;
    if (occupancy == 1 && !tiling->paired && tiling->shared_bytes <= bz_shared_bytes_at(gpu, 2) &&
        fit_registers(product, &shared, 2))
        return false;
    tiling->estimate = bz_estimate_tiling(product, gpu, tiling, &bz_h100_costs);
    return true;
}

static bool are_alike(const bz_tiling *a, const bz_tiling *b) {
    return bz_tile_rows(a) == bz_tile_rows(b) && a->bn == b->bn && a->splits == b->splits &&
           a->paired == b->paired && a->patched == b->patched && a->direct == b->direct;
}

// Keeps the list in order, with at most two of one kind of tile so that it stays varied.
static int keep_if_promising(bz_tiling *list, int count, const bz_tiling *tiling) {
    int alike = 0, displaced = count;
    for (int i = 0; i < count; i++)
        if (are_alike(&list[i], tiling) && ++alike == 2) displaced = i;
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
        bool paired, skew, resident;
    } schedules[] = {{1, 1},
                     {2, 1},
                     {1, 1, .resident = true},
                     {2, 1, .resident = true},
                     {1, 1, .skew = true},
                     {1, 1, .paired = true},
                     {2, 1, .paired = true},
                     {1, 2},
                     {1, 3},
                     {1, 4},
                     {1, 8}};
    for (int i = 0; i < BZ_COUNT(schedules); i++)
        for (int occupancy = 1; occupancy <= 2; occupancy++) {
            bz_tiling tiling = tile;
            tiling.teams = schedules[i].teams, tiling.splits = schedules[i].splits;
            tiling.paired = schedules[i].paired;
            tiling.skew = schedules[i].skew, tiling.resident = schedules[i].resident;
            if (tiling.groups * tiling.teams <= 4 &&
                bz_complete_tiling(product, gpu, occupancy, &tiling))
                count = keep_if_promising(list, count, &tiling);
        }
    return count;
}

// The narrowest tile that holds all of these columns. Past 32, integers take multiples of 16.
static int tile_for_all(int64_t columns, int width, int element_bytes) {
    const int unit = width >= 4 ? 4 * width : element_bytes == 1 && columns > 32 ? 16 : 8;
    return (int)bz_round_up(bz_min(columns, 256), unit);
}

static int try_second_tiles(const bz_product *product, const bz_target *gpu, bz_tiling tile,
                            bz_tiling *list, int count) {
    const int64_t columns = product->second.columns;
    if (!columns) return try_schedules(product, gpu, tile, list, count);
    const bool sweeps = tile.bn < product->columns;
    if (product->columns % tile.bn) return count;
    for (int bn = 64; bn <= 256 && bn / 2 < bz_max(columns, 64); bn *= 2) {
        tile.second_bn =
            (int)bz_min(bn, tile_for_all(columns, product->second.width, product->carried_bytes));
        if (!sweeps || tile.second_bn >= columns)
            count = try_schedules(product, gpu, tile, list, count);
    }
    return count;
}

static int try_tiles(const bz_product *product, const bz_target *gpu, bz_tiling kind,
                     bz_tiling *list, int count) {
    static const struct {
        int groups, blocks;
    } heights[] = {{1, 1}, {2, 1}, {1, 2}, {3, 1}, {2, 2}, {4, 1}};
    const int unit = product->width == 16 || product->is_glu ? 64 : 32;
    const int widest = tile_for_all(product->columns, product->width, product->element_bytes);
    for (int h = 0; h < BZ_COUNT(heights); h++) {
        bz_tiling tile = kind;
        tile.groups = heights[h].groups, tile.blocks = heights[h].blocks;
        if (tile.groups == 4 && !product->carried_bytes) continue;
        tile.row_tiles = tile.patched ? choose_rectangle(product, &tile)
                                      : bz_ceil_div(product->rows, bz_tile_rows(&tile));
        for (int bn = unit; bn < widest + unit; bn += unit) {
            tile.bn = (int)bz_min(bn, widest);
            count = try_second_tiles(product, gpu, tile, list, count);
        }
    }
    return count;
}

int bz_choose_tilings(const bz_product *product, const bz_target *gpu, bz_tiling *out) {
    int count = 0;
    if (!product->edge && !bz_is_pooled(product))
        count = try_tiles(product, gpu, (bz_tiling){.tile_w = 1, .tile_h = 1}, out, count);
    if (!bz_window_allows_patches(&product->window) || product->side_channels) return count;
    count = try_tiles(product, gpu, (bz_tiling){.patched = true}, out, count);
    if (product->is_split || product->edge || product->relu_input || product->prologue_work > 0 ||
        (bz_is_pooled(product) && product->window.size[1] > 1))
        return count;
    return try_tiles(product, gpu, (bz_tiling){.patched = true, .direct = true}, out, count);
}
