// A tile of hopper_product.cu whose results are max-pooled on their way through shared memory.
typedef second::In0 Pooled;
enum {
    PIECE = 16 / sizeof(Pooled),    // elements
    PIECES = BN / PIECE,            // of a pixel
    PIXEL_PITCH = 16 * PIECES + 16, // bytes; this avoids conflicts
    POOLED_H = TILE_PITCH_H / POOL_STRIDE_H,
    POOLED_W = TILE_PITCH_W / POOL_STRIDE_W,
};

// For every element of two words. NaN wins.
INLINE u32 larger_elements(u32 a, u32 b) {
    if constexpr (same<Pooled, f16>) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else if constexpr (same<Pooled, bf16>) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else if constexpr (same<Pooled, float>)
        a = __float_as_uint(larger(__uint_as_float(a), __uint_as_float(b)));
    // Of levels, only the upper byte of each half is right.
    else if constexpr (same<Pooled, u8>) asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else asm("max.s16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

// A tap outside the image reads the nearest pixel inside, which the window covers too.
INLINE void pool_piece(const char *pixels, int top, int left, const Tile &tile,
                       Run<Pooled, PIECE> &most) {
    u32 lower[4];
    UNROLL
    for (int tap = 0; tap < POOL_H * POOL_W; tap++) {
        const int y = max(min(top + tap / POOL_W, OUT_H - 1 - tile.y), -tile.y);
        const int x = max(min(left + tap % POOL_W, OUT_W - 1 - tile.x), -tile.x);
        const uint4 piece = *(const uint4 *)(pixels + (y * TILE_W + x) * PIXEL_PITCH);
        const u32 words[4] = {piece.x, piece.y, piece.z, piece.w};
        UNROLL
        for (int i = 0; i < 4; i++) {
            most.word[i] = tap ? larger_elements(most.word[i], words[i]) : words[i];
            lower[i] = tap ? larger_elements(lower[i], words[i] << 8) : words[i] << 8;
        }
    }
    UNROLL
    for (int i = 0; i < 4 && sizeof(Pooled) == 1; i++)
        most.word[i] = __byte_perm(most.word[i], lower[i], 0x3715);
}

INLINE void pool_tile(const second::Buffers &buffers, const Share &share, const Tile &tile,
                      const char *pixels) {
    UNROLL
    for (u32 i = 32 * share.warp + share.lane; i < POOLED_H * POOLED_W * PIECES; i += 32 * WARPS) {
        const int down = i / PIECES / POOLED_W, across = i / PIECES % POOLED_W;
        const int y = (u32)(tile.y + POOL_PAD_H) / POOL_STRIDE_H + down;
        const int x = (u32)(tile.x + POOL_PAD_W) / POOL_STRIDE_W + across;
        const int column = tile.column + i % PIECES * PIECE;
        if (y >= POOL_OUT_H || x >= POOL_OUT_W || column >= COLUMNS) continue;
        const index row = (tile.image * POOL_OUT_H + y) * POOL_OUT_W + x;
        second::Fetched fetched;
        fetch(buffers, row, column, fetched);
        Run<Pooled, PIECE> most;
        pool_piece(pixels + i % PIECES * 16, down * POOL_STRIDE_H, across * POOL_STRIDE_W, tile,
                   most);
        decltype(element_of(most, 0)) result[PIECE];
        UNROLL
        for (int k = 0; k < PIECE; k++) result[k] = element_of(most, k);
        finish(buffers, row, column, result, fetched);
    }
}

INLINE void make_results(const Parameters &parameters, Share &share, u32 turn, const Hints &hints) {
    constexpr int run = WIDTH < PIECE ? (int)WIDTH : PIECE;
    const Buffers buffers = buffers_of(parameters);
    const Tile tile(turn, hints);
    const int team = turn % TEAMS;
    char *pixels = shared_memory + SECOND_AT + team * BM * PIXEL_PITCH;
    FirstProduct product(parameters, buffers, share, tile, turn, hints);
    product.redo_sums(share, tile);
    sync_threads(32 * WARPS, team); // the last tile has been read
    product.run(share.sums, product.row_scales, [&](int v, const Finished &finished) {
        Pooled *to = (Pooled *)(pixels + Results::row_of(share, v) * PIXEL_PITCH) +
                     Results::column_of(share, v);
        UNROLL
        for (int first = 0; first < WIDTH; first += run) {
            u32 words[4];
            pack_run<run, Pooled>(finished.out0 + first, words);
            if constexpr (run == PIECE)
                *(uint4 *)(to + first) = {words[0], words[1], words[2], words[3]};
            else *(uint2 *)(to + first) = {words[0], words[1]};
        }
    });
    sync_threads(32 * WARPS, team);
    pool_tile(second::buffers_of(parameters), share, tile, pixels);
}
