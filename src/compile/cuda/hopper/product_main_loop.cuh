// The main loop of hopper_product.cu, which turns a tile's stages into sums in registers.

// One thread's share of a tile: two rows in each of its warpgroup's ROW_BLOCKS blocks of 64.
struct Share {
    u32 base;
    int warp, lane; // within the team
    u32 factors_at; // the warp's own copy of the bias and the scales
    Sum sums[ROW_BLOCKS][BN / 2];
    RowStatistics statistics[ROW_BLOCKS][2]; // of the input's rows, for NORMALIZE
    u32 operands[2][ROW_BLOCKS][HALF_STEP][4];
    // For SPLIT: the operands' BF16 pairs, and the sums of one step.
    u32 corrections[2][ROW_BLOCKS][HALF_STEP][4];
    Sum step_sums[ROW_BLOCKS][BN / 2];

    __device__ int block_row(int block) const { return 64 * (warp / 4 * ROW_BLOCKS + block); }
    __device__ int warp_row(int block) const { return block_row(block) + 16 * (warp % 4); }
    __device__ void release(u32 barrier) const {
        if (lane == 0) barrier_arrive(barrier);
    }
    __device__ void release_weights(u32 barrier) const {
        if (!PAIRED) release(barrier);
        else if (lane < 2) barrier_arrive_in_cluster(in_block(barrier, lane));
    }

    __device__ __forceinline__ void load_half(int half, const u32 (&addresses)[ROW_BLOCKS]) {
        UNROLL
        for (int b = 0; b < ROW_BLOCKS; b++) {
            UNROLL
            for (int k = 0; k < HALF_STEP; k++) {
                u32(&operand)[4] = operands[half][b][k];
                load_operand(operand, addresses[b] ^ 32 * (half * HALF_STEP + k));
                UNROLL
                for (int i = 0; i < 4; i++) {
                    if constexpr (RELU_INPUT) operand[i] = relu_word<In0>(operand[i]);
                    if constexpr (NORMALIZE) statistics[b][i % 2].add(unpack<In0>(operand[i]));
                    if (SPLIT) corrections[half][b][k][i] = split<true>(operand[i]);
                }
            }
        }
        pin(operands[half]);
        if (SPLIT) pin(corrections[half]);
    }

    // Each of these issues one step. On return, every earlier step has finished.
    __device__ __forceinline__ void step_from_registers(const u32 (&addresses)[ROW_BLOCKS],
                                                        u64 weights, bool add) {
        UNROLL
        for (int half = 0; half < 2; half++) {
            mma_wait<1>();
            load_half(half, addresses);
            mma_begin();
            UNROLL
            for (int k = 0; k < HALF_STEP; k++) {
                UNROLL
                for (int b = 0; b < ROW_BLOCKS; b++)
                    mma(sums[b], operands[half][b][k], weights + 2 * (half * HALF_STEP + k),
                        add || half || k);
            }
            mma_commit();
        }
    }
    __device__ __forceinline__ void step_from_shared(u32 x, u64 weights, bool add) {
        mma_begin();
        UNROLL
        for (int k = 0; k < 2 * HALF_STEP; k++) {
            UNROLL
            for (int b = 0; b < ROW_BLOCKS; b++)
                mma(sums[b], tile_descriptor(x + 128 * block_row(b)) + 2 * k, weights + 2 * k,
                    add || k);
        }
        mma_commit();
        mma_wait<1>();
    }

    __device__ __forceinline__ void add_step_sums() {
        pin(step_sums);
        UNROLL
        for (int i = 0; i < ROW_BLOCKS * BN / 2; i++)
            sums[i / (BN / 2)][i % (BN / 2)] += step_sums[i / (BN / 2)][i % (BN / 2)];
        pin(sums);
    }
    // A step's sums join the others while the next step's operands wait in registers.
    __device__ __forceinline__ void step_split(const u32 (&addresses)[ROW_BLOCKS], u64 weights,
                                               u32 full, int parity) {
        UNROLL
        for (int half = 0; half < 2; half++) {
            mma_wait<1>();
            load_half(half, addresses);
            if (half == 0) {
                // This passes at once. As a loop, it keeps the assembler from putting off the
                // splitting until the products that should hide it have finished.
                barrier_wait(full, parity);
                mma_wait<0>();
                add_step_sums();
            }
            mma_begin();
            UNROLL
            for (int i = 0; i < 2 * HALF_STEP * ROW_BLOCKS; i++) {
                const int b = i % ROW_BLOCKS, k = i / ROW_BLOCKS % HALF_STEP;
                const u64 at = weights + 2 * (half * HALF_STEP + k);
                if (i < HALF_STEP * ROW_BLOCKS)
                    mma_correction((float(&)[BN / 2]) step_sums[b], corrections[half][b][k],
                                   at + PLANE_BYTES / 16, half || k);
                else mma(step_sums[b], operands[half][b][k], at, true);
            }
            mma_commit();
        }
    }

    __device__ __forceinline__ void multiply(const Tile &tile, u32 turn) {
        Ring<STAGES> weights(RESIDENT ? 0 : turn * PARTS * PART_STEPS);
        Ring<X_STAGES> patches(turn * PARTS);
        u32 previous = 0; // the `empty` barrier of the step in flight
        UNROLL
        for (int b = 0; b < ROW_BLOCKS; b++) statistics[b][0] = statistics[b][1] = {};
        if (SPLIT || SECOND_COLUMNS) clear(sums);
        if (SPLIT) clear(step_sums);
        if (TEAMS > 1 && turn) barrier_wait(base + TURN + 8 * (turn % 2), (turn - 1) / 2 & 1);
#pragma unroll 1
        for (int part = first_part(); part < end_part(); part++) {
            const u32 x = base + X_AT + (PATCHED ? patches.slot : weights.slot) * X_PITCH;
            if (PATCHED) barrier_wait(base + X_FULL + 8 * patches.slot, patches.parity);
            UNROLL
            for (int tap = 0; tap < PART_STEPS; tap++) {
                const u64 descriptor = tile_descriptor(base + weights.slot * W_BYTES);
                const u32 full = base + W_FULL + 8 * weights.slot;
                barrier_wait(full, weights.parity);
                u32 addresses[ROW_BLOCKS];
                UNROLL
                for (int b = 0; b < ROW_BLOCKS; b++) {
                    const int row = warp_row(b) + lane % 16;
                    addresses[b] = operand_address(x, PATCHED ? tile.pixel(row, tap) : row, lane);
                }
                if (SPLIT) step_split(addresses, descriptor, full, weights.parity);
                else if (IN_REGISTERS) step_from_registers(addresses, descriptor, previous);
                else step_from_shared(x, descriptor, previous);
                if (previous && !RESIDENT) release_weights(previous);
                previous = base + W_EMPTY + 8 * weights.slot;
                weights.advance();
            }
            if (PATCHED) release(base + X_EMPTY + 8 * patches.slot), patches.advance();
        }
        if (TEAMS > 1) release(base + TURN + 8 * (~turn % 2));
        mma_wait<0>();
        if (SPLIT) add_step_sums();
        pin(sums);
        if (!RESIDENT) release_weights(previous);
    }
};
