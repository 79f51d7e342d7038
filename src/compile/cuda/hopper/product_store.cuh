// A tile of hopper_product.cu whose results go to memory.

INLINE void redo_tile(const FirstProduct &product, const Tile &tile, u32 rows) {
#pragma unroll 1
    for (int v = 0; v < VECTORS; v++) {
        const int row = tile.row(Results::row_of(product.share, v));
        if (rows >> 2 * Results::block_of(v) + v % 2 & 1 && row >= 0 &&
            Partials{product.share}.owns(v) && product.has_column(v))
            redo_vector(product.buffers, row, product.column(v));
    }
}

INLINE void make_results(const Parameters &parameters, Share &share, u32 turn, const Hints &hints) {
    const Buffers buffers = buffers_of(parameters);
    const Tile tile(turn, hints);
    FirstProduct product(parameters, buffers, share, tile, turn, hints);
    prefetch_tile(parameters, share, turn + 2 * TEAMS, hints);
    LeftSums left;
    product.run(share.sums, product.row_scales, [&](int v, const Finished &finished) {
        store_outputs(product.exists(v), buffers, product.row(v), product.column(v), finished);
        left.add(Results::block_of(v), v % 2, product.has_column(v), finished.out0);
    });
    const u32 rows = product.probe.found() ? ~0u : product.rows_to_redo;
    left.store(buffers, product.rows, tile.column, rows);
    if (rows) redo_tile(product, tile, rows);
    __syncwarp();
}
