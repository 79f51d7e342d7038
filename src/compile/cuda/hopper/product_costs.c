// A model of a tiling's time. It only has to put the fastest among the first few: timing does the
// rest.
#include "compile/cuda/hopper/product.h"

#include <math.h>

const bz_product_costs bz_h100_costs = {
#define COST(name, value) value,
#include "compile/cuda/hopper/product_costs.def"
#undef COST
};

// Like the larger of two limits, but slower where both are near.
static double blend(double a, double b, double sharpness) {
    return pow(pow(a, sharpness) + pow(b, sharpness), 1 / sharpness);
}

// Clock cycles for one step of one tile.
static double step_cycles(const bz_product *product, const bz_tiling *tiling, double busy,
                          double turns, const bz_product_costs *costs) {
    const double rows = bz_tile_rows(tiling), columns = tiling->bn;
    const double step_share = bz_has_half_steps(product) ? 0.5 : 1;
    const double planes = product->is_split ? 2 : 1;
    const double neighbours = fmin(tiling->warpgroups.occupancy, turns);
    const int ring = tiling->patched ? tiling->stages : tiling->x_stages;
    const bool all_in_flight = tiling->patched && tiling->resident;
    const bool resident = tiling->resident && tiling->tiles > tiling->grid;
    const double weights = resident ? 0 : 128 * planes * columns;
    const double activations = tiling->x_bytes / (tiling->patched ? bz_tap_count(product) : 1.);
    const double tensor_cores = planes * step_share * rows * columns / costs->results_per_cycle;
    const double row_cycles = bz_reads_into_registers(product, tiling) ? costs->register_row_cycles
                                                                       : costs->shared_row_cycles;
    const double shared_memory =
        step_share * rows * (row_cycles + planes * columns / 64 * costs->shared_row_cycles) +
        (weights + activations) / costs->written_bytes;
    // Sharing weights spares the L2 cache in a long run, but each block still receives all of them.
    const double from_l2 = blend((weights + activations) / costs->block_l2_bytes,
                                 (weights / (tiling->paired && turns > 1 ? 2 : 1) + activations) *
                                     busy / costs->chip_l2_bytes,
                                 8);
    const double latency = all_in_flight || ring >= bz_steps_per_tile(product, tiling)
                               ? 0
                               : costs->latency_cycles / fmax(ring - 1, 1) / neighbours;
    // What one warpgroup needs however narrow its products are.
    const double waits = !bz_reads_into_registers(product, tiling) ? costs->shared_step_cycles
                         : tiling->whole_steps                     ? costs->whole_step_cycles
                                                                   : costs->halved_step_cycles;
    const double one_group = waits + costs->own_share * tensor_cores / tiling->groups;
    double compute = blend(fmax(tensor_cores, shared_memory), one_group / neighbours, 4);
    if (product->prologue_work > 0) {
        const double issuing = step_share * rows * 64 * product->prologue_work / 64;
        const double alone = (issuing + tensor_cores) / tiling->groups + costs->turn_cycles;
        compute = blend(blend(compute, issuing, 2), alone / neighbours, 4);
    }
    if (product->is_split) {
        // A warpgroup splits its operands, and adds up its sums between its own products.
        const double splitting = step_share * costs->splitting_cycles * tiling->blocks,
                     adding = costs->adding_cycles * columns * tiling->blocks;
        const double issuing = tiling->groups * (splitting + adding / 2);
        const double alone =
            fmax(tensor_cores / tiling->groups, 2 * splitting) + adding + costs->draining_cycles;
        compute = blend(fmax(compute, issuing), alone / neighbours, 4);
    }
    return blend(compute, fmax(from_l2, latency), costs->load_sharpness);
}

// Of what follows one tile of the first product within the block, apart from an epilogue.
static double next_cycles(const bz_product *product, const bz_tiling *tiling,
                          const bz_product_costs *costs) {
    const double steps = (double)tiling->bn * product->carried_bytes / BZ_STEP_BYTES;
    if (bz_is_pooled(product)) return 4 * steps * bz_tile_rows(tiling) * costs->shared_row_cycles;
    if (!product->second.columns) return 0;
    const double passes = (double)bz_ceil_div(product->second.columns, tiling->second_bn);
    const double from_l2 = BZ_STEP_BYTES / costs->block_l2_bytes;
    return passes * (steps * tiling->second_bn *
                         fmax(bz_tile_rows(tiling) / costs->results_per_cycle, from_l2) +
                     costs->turn_cycles);
}

// Mostly the time that the L2 cache takes to accept a result.
static double result_cycles(double bytes, double work, const bz_tiling *tiling,
                            const bz_product_costs *costs) {
    return costs->store_cycles * bytes / 2 +
           work / (tiling->groups == 1 ? costs->lone_epilogue_work : costs->epilogue_work);
}

static double exchange_cycles(const bz_tiling *tiling, const bz_product_costs *costs) {
    if (tiling->splits == 1) return tiling->paired ? costs->pairing_cycles : 0;
    const double sent = bz_tile_rows(tiling) * tiling->bn * (1 - 1. / tiling->splits);
    return costs->exchange_block_cycles * tiling->splits + costs->exchange_cycles +
           costs->exchange_result_cycles * sent;
}

double bz_estimate_tiling(const bz_product *product, const bz_target *gpu, const bz_tiling *tiling,
                          const bz_product_costs *costs) {
    // Large clusters do not reach every multiprocessor.
    const int usable = tiling->splits > 2 ? gpu->multiprocessors * 8 / 9 : gpu->multiprocessors;
    const int64_t blocks = tiling->tiles * bz_cluster_size(tiling);
    // With resident weights, the grid is a multiple of the tiles in a row.
    const double turns = (double)bz_max(bz_ceil_div(blocks, bz_max(usable, 1)),
                                        bz_ceil_div(tiling->tiles, tiling->grid));
    const double busy = fmin((double)blocks / gpu->multiprocessors, 1); // the share of the GPU
    const double results = (double)bz_tile_rows(tiling) * tiling->bn;
    const bool shares = tiling->warpgroups.occupancy > 1;
    // Blocks that can share a multiprocessor often do, even while others are idle.
    const double crowding = shares && turns == 1 ? 1 + costs->crowding * busy : 1;
    const double sweep = bz_sweep(product, tiling);
    const double products =
        sweep * crowding *
        ((double)bz_steps_per_tile(product, tiling) *
             step_cycles(product, tiling, busy, turns, costs) +
         costs->tile_cycles / fmin(tiling->warpgroups.occupancy * tiling->teams, turns) +
         next_cycles(product, tiling, costs));
    const double exchange = exchange_cycles(tiling, costs);
    const double epilogue =
        sweep * results / tiling->splits *
            result_cycles(product->stored_bytes, product->epilogue_work, tiling, costs) +
        (double)(bz_tile_rows(tiling) * product->second.columns) *
            result_cycles(product->second.stored_bytes, product->second.epilogue_work, tiling,
                          costs);
    const double exposed = tiling->teams > 1        ? costs->exposed_in_turns
                           : shares || tiling->skew ? costs->exposed_in_company
                                                    : costs->exposed_alone;
    const double last_epilogue = epilogue * (tiling->skew ? costs->exposed_with_skew : 1);
    const bool has_waves = tiling->splits > 1 && turns > tiling->warpgroups.occupancy;
    const double later_turn = has_waves
                                  ? costs->start_cycles + products + exchange + epilogue
                                  : fmax(products, epilogue) + exposed * fmin(products, epilogue);
    const double first_weights =
        tiling->resident && tiling->tiles > tiling->grid
            ? costs->exposed_weights * (tiling->x_at * fmin(tiling->warpgroups.occupancy, turns)) /
                  costs->block_l2_bytes
            : 0;
    const double cycles = first_weights + costs->start_cycles + products + exchange +
                          last_epilogue + (turns - 1) * later_turn;
    const double cycles_per_microsecond = 1700, cache_bytes = 40e6;
    // Tiles that end within a line of the cache write it twice.
    const bool splits_lines = tiling->bn < product->columns &&
                              fmod((double)product->columns * product->stored_bytes, 64) != 0;
    const double bytes = product->bytes * (splits_lines ? costs->split_line_factor : 1);
    return blend(cycles / cycles_per_microsecond,
                 product->bytes > cache_bytes ? bytes / costs->memory_bytes : 0,
                 costs->memory_sharpness);
}
