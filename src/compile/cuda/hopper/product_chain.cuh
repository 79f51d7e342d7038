// Tiles of hopper_product.cu whose results are the left operand of a second product, straight
// from registers. A block sweeps all tiles of its rows. Either those are one tile, or the second
// product's columns are.
enum {
    CARRIED_WORDS = WIDTH * CARRIED_BYTES / 4, // of a vector
    CARRIED_SLICES = BN * CARRIED_BYTES / 32,  // each the K of one product
};
static_assert(TILES_N == 1 || SECOND_TILES == 1, "only one of them can wait in registers");

struct SecondProduct {
    second::Sum sums[ROW_BLOCKS][SECOND_BN / 2];
    u32 carried[ROW_BLOCKS][CARRIED_SLICES][4];

    // A thread's words stay where they are. The second weights' K is in the order that this gives.
    template <class Number> __device__ __forceinline__ void carry(int v, const Number *numbers) {
        u32 words[4];
        pack_run<WIDTH, second::In0>(numbers, words);
        UNROLL
        for (int i = 0; i < CARRIED_WORDS; i++) {
            const int word = Results::first_of(v) * CARRIED_BYTES / 4 + i;
            carried[Results::block_of(v)][word / 2][word % 2 * 2 + v % 2] = words[i];
        }
    }

    // `number` counts the block's calls.
    __device__ __forceinline__ void multiply(const Share &share, u32 number) {
        const u32 first = number * CARRIED_CHUNKS;
        Ring<SECOND_STAGES> ring(SECOND_RESIDENT ? first % SECOND_STAGES : first), done = ring;
        pin(carried);
        UNROLL
        for (int chunk = 0; chunk < CARRIED_CHUNKS; chunk++, ring.advance()) {
            barrier_wait(share.base + SECOND_FULL + 8 * ring.slot, ring.parity);
            const u64 weights = tile_descriptor(share.base + SECOND_AT + ring.slot * SECOND_BYTES);
            mma_begin();
            UNROLL
            for (int k = 0; k < 4 && 4 * chunk + k < CARRIED_SLICES; k++) {
                UNROLL
                for (int b = 0; b < ROW_BLOCKS; b++)
                    second_mma(sums[b], carried[b][4 * chunk + k], weights + 2 * k, true);
            }
            mma_commit();
        }
        mma_wait<0>();
        pin(sums);
        UNROLL
        for (int chunk = 0; chunk < CARRIED_CHUNKS && !SECOND_RESIDENT; chunk++, done.advance())
            share.release(share.base + SECOND_EMPTY + 8 * done.slot);
    }
};

INLINE void make_results(const Parameters &parameters, Share &share, u32 first_turn,
                         const Hints &hints) {
    const Buffers buffers = buffers_of(parameters);
    SecondProduct next;
    if (SWEEP > 1) clear(next.sums);
#pragma unroll 1
    for (u32 turn = first_turn; turn < first_turn + SWEEP; turn++) {
        const Tile tile(turn, hints);
        FirstProduct product(parameters, buffers, share, tile, turn, hints);
        prefetch_tile(parameters, share, turn + SWEEP, hints);
        product.redo_sums(share, tile);
        product.run(share.sums, product.row_scales, [&](int v, const Finished &finished) {
            store_outputs(product.exists(v), buffers, product.row(v), product.column(v), finished,
                          UNSTORED_OUTPUT);
            next.carry(v, finished.CARRIED_OUTPUT);
        });
        if (SWEEP > 1) next.multiply(share, turn);
    }

    const second::Buffers second_buffers = second::buffers_of(parameters);
    const Tile tile(first_turn, hints);
    float ones[ROW_BLOCKS][2];
    UNROLL
    for (int b = 0; b < ROW_BLOCKS; b++) ones[b][0] = ones[b][1] = 1;
#pragma unroll 1
    for (u32 pass = 0; pass < SECOND_TILES; pass++) {
        Epilogue<second::Buffers, second::Fetched, SECOND_COLUMNS, SECOND_BN, SECOND_WIDTH,
                 SECOND_SPARE_REGISTERS>
            epilogue(second_buffers, share, tile, pass * SECOND_BN,
                     share.factors_at + SECOND_FACTORS);
        if (SECOND_TILES > 1 || first_turn == 0) epilogue.load_factors();
        epilogue.fetch_ahead();
        if (SWEEP == 1) clear(next.sums), next.multiply(share, first_turn * SECOND_TILES + pass);
        epilogue.run(next.sums, ones, [&](int v, const second::Finished &finished) {
            store_outputs(epilogue.exists(v), second_buffers, epilogue.row(v), epilogue.column(v),
                          finished);
        });
    }
}
