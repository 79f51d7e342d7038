// Linear, MatMul and Conv on tensor cores. A tile is BM x BN results, of which a warp makes
// WM x WN. Its sums may be split among the TEAMS of a block, and among SPLITS blocks. Or else a
// block may be PERSISTENT, and take tile after tile.
static_assert(!PERSISTENT || PARTS == 1, "partial sums take the place of the next tile's operands");
static_assert(!NORMALIZE || SPLITS == 1, "only a block's own teams share statistics");

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void kernel(const Buffers buffers,
                                                                       Hints hints,
                                                                       Exchange *exchange) {
    Ring ring;
    Copier copier = {buffers, hints};
    const Overlap overlap(hints);
    copier.fill(ring);
    prefetch_upcoming(hints);
    u32 number = blockIdx.x / SPLITS;
    do {
        Share share;
        Results results = {buffers, share, Tile(number, hints)};
        if (FETCHES_EARLY) results.fetch_operands();
        share.multiply_tile(ring, copier);
        if (!FETCHES_EARLY && SPLITS == 1) results.fetch_operands();
        results.add_teams();
        if (SPLITS > 1 && !results.add_blocks(exchange)) return;
        if (SPLITS > 1) results.fetch_operands();
        results.store();
    } while (PERSISTENT && (number += gridDim.x) < TILES);
}
