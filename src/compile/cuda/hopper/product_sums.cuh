// A tile of hopper_product.cu whose results go to memory, and whose warps also leave their sums and
// sums of squares, for a GroupNorm. group_norm/sums.h has their layout.
constexpr int SUMS_EACH = WIDTH / SUMMED,
              SUMS = BN / 32 * SUMS_EACH * 2; // of a vector; of a thread

// Adds `count` numbers across the eight lanes that share columns. At each distance, two lanes swap
// halves of their numbers where they can, so that each goes on with fewer.
template <int count, int distance>
INLINE void add_across_rows(float (&sums)[SUMS], int first, bool is_owner, float *to, int column) {
    const bool is_upper = threadIdx.x & distance;
    if constexpr (distance == 32) {
        UNROLL
        for (int i = 0; i < count; i++) {
            const u32 own = first + i, run = own / 2;
            const int at = column + run / SUMS_EACH * 32 + run % SUMS_EACH * SUMMED;
            if (is_owner && (COLUMNS % BN == 0 || at < COLUMNS))
                to[(u32)at / SUMMED * 2 + own % 2] = sums[i];
        }
    } else if constexpr (count % 2) {
        UNROLL
        for (int i = 0; i < count; i++) sums[i] += __shfl_xor_sync(~0u, sums[i], distance);
        add_across_rows<count, 2 * distance>(sums, first, is_owner && !is_upper, to, column);
    } else {
        UNROLL
        for (int i = 0; i < count / 2; i++) {
            const float low = sums[i], high = sums[count / 2 + i];
            sums[i] =
                (is_upper ? high : low) + __shfl_xor_sync(~0u, is_upper ? low : high, distance);
        }
        add_across_rows<count / 2, 2 * distance>(sums, first + is_upper * (count / 2), is_owner, to,
                                                 column);
    }
}

INLINE void make_results(const Parameters &parameters, Share &share, u32 turn, const Hints &hints) {
    const Buffers buffers = buffers_of(parameters);
    const Tile tile(turn, hints);
    FirstProduct product(parameters, buffers, share, tile, turn, hints);
    prefetch_tile(parameters, share, turn + 2 * TEAMS, hints);
    float sums[SUMS] = {};
    product.run(share.sums, product.row_scales, [&](int v, const Finished &finished) {
        store_outputs(product.exists(v), buffers, product.row(v), product.column(v), finished, 1);
        UNROLL
        for (int i = 0; i < WIDTH; i += 2) {
            // As they are stored, so that a constant channel has exactly its mean.
            const u32 pair = pack<Out0>(finished.out0[i], finished.out0[i + 1]);
            const float2 both = unpack<Out0>(product.exists(v) ? pair : 0);
            UNROLL
            for (int k = 0; k < 2; k++) {
                float *own = sums + 2 * ((Results::first_of(v) + i + k) / SUMMED);
                const float x = k ? both.y : both.x;
                own[0] += x, own[1] = fmaf(x, x, own[1]);
            }
        }
    });
    const u32 slot = (u32)tile.first_row / BM * WARPS + share.warp;
    if (slot == 0 && tile.column == 0 && share.lane == 0) *(u32 *)buffers.out1 = ROW_TILES * WARPS;
    add_across_rows<SUMS, 4>(sums, 0, !tile.is_spare,
                             buffers.out1 + SUMS_HEADER + (u64)slot * (COLUMNS / SUMMED * 2),
                             tile.column + share.lane % 4 * WIDTH);
    __syncwarp();
}
