// The main loop of hopper_product.cu, which turns a tile's stages into sums in registers.

// One thread's share of a tile: two rows in each of its warpgroup's ROW_BLOCKS blocks of 64.
struct Share {
    u32 base;
    int warp, lane; // within the team
    bool has_weights;
    u32 factors_at; // the warp's own copy of the bias and the scales
    Sum sums[ROW_BLOCKS][BN / 2];
    Sum side_sums[ROW_BLOCKS][BN / 2];       // for SIDE_APART
    RowStatistics statistics[ROW_BLOCKS][2]; // of the input's rows, for NORMALIZE
    Prologue prologue;
    int first_row, first_channel; // of the step, for the prologue
    u32 operands[2][ROW_BLOCKS][BATCH][4];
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

    __device__ __forceinline__ void load_batch(int buffer, int first_k,
                                               const u32 (&addresses)[ROW_BLOCKS]) {
        UNROLL
        for (int b = 0; b < ROW_BLOCKS; b++) {
            UNROLL
            for (int k = 0; k < BATCH; k++) {
                u32(&operand)[4] = operands[buffer][b][k];
                load_operand(operand, addresses[b] ^ 32 * (first_k + k));
                UNROLL
                for (int i = 0; i < 4; i++) {
                    operand[i] = prologue.apply(
                        operand[i], first_row + warp_row(b) + lane / 4 + i % 2 * 8,
                        first_channel + 16 * (first_k + k) + i / 2 * 8 + lane % 4 * 2);
                    if constexpr (RELU_INPUT) operand[i] = relu_word<In0>(operand[i]);
                    if constexpr (NORMALIZE) statistics[b][i % 2].add(unpack<In0>(operand[i]));
                    if constexpr (SPLIT) corrections[buffer][b][k][i] = split<true>(operand[i]);
                }
            }
        }
        pin(operands[buffer]);
        if (SPLIT) pin(corrections[buffer]);
    }
    __device__ __forceinline__ void issue_batch(int buffer, int first_k, u64 weights, bool add) {
        mma_begin();
        UNROLL
        for (int k = 0; k < BATCH; k++) {
            UNROLL
            for (int b = 0; b < ROW_BLOCKS; b++)
                mma(sums[b], operands[buffer][b][k], weights + 2 * (first_k + k), add || k);
        }
        mma_commit();
    }

    // Each of these issues one step. On return, every earlier step has finished.
    __device__ __forceinline__ void step_in_halves(const u32 (&addresses)[ROW_BLOCKS], u64 weights,
                                                   bool add) {
        UNROLL
        for (int half = 0; half < 2; half++) {
            mma_wait<1>();
            load_batch(half, half * BATCH, addresses);
            issue_batch(half, half * BATCH, weights, add || half);
        }
    }
    // Neighbouring steps take the two buffers in turn, but each patch starts with the first.
    __device__ __forceinline__ void step_whole(const u32 (&addresses)[ROW_BLOCKS], u64 weights,
                                               int number, bool add) {
        if (PATCHED && number == 0 && PART_STEPS % 2) mma_wait<0>();
        load_batch(number % 2, 0, addresses);
        issue_batch(number % 2, 0, weights, add);
        mma_wait<1>();
    }
    __device__ __forceinline__ void step_from_shared(Sum (&to)[ROW_BLOCKS][BN / 2], u32 x,
                                                     u64 weights, bool add) {
        mma_begin();
        UNROLL
        for (int k = 0; k < 2 * HALF_STEP; k++) {
            UNROLL
            for (int b = 0; b < ROW_BLOCKS; b++)
                mma(to[b],
                    tile_descriptor(x + block_row(b) / 8 * RUN_PITCH, 1024, RUN_PITCH) + 2 * k,
                    weights + 2 * k, add || k);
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
            load_batch(half, half * HALF_STEP, addresses);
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

    // With SKEW, each warpgroup does its last steps only after the one before it has issued all of
    // its own. That one's epilogue then overlaps these.
    __device__ void await_earlier_group(int part) const {
        if (SKEW && part == PARTS - SKEW && warp >= 4)
            asm volatile("bar.sync %0, 256;" ::"r"(3 + warp / 4) : "memory");
    }
    __device__ void release_later_group() const {
        if (SKEW && warp < WARPS - 4)
            asm volatile("bar.arrive %0, 256;" ::"r"(4 + warp / 4) : "memory");
    }

    struct Progress {
        Ring<STAGES> weights;
        Ring<X_STAGES> activations;
        u32 first_resident; // the part of the tile's first weights
        u32 previous;       // the `empty` barrier of the step in flight, or 0
        u32 previous_part;
    };

    __device__ __forceinline__ void multiply_part(Sum (&to)[ROW_BLOCKS][BN / 2], const Tile &tile,
                                                  int part, bool adds, int buffer, Progress &at) {
        const u32 x = base + X_AT + (OWN_RINGS ? at.activations.slot : at.weights.slot) * X_PITCH;
        first_row = tile.first_row, first_channel = part * STEP_K;
        await_earlier_group(part);
        if (OWN_RINGS) barrier_wait(base + X_FULL + 8 * at.activations.slot, at.activations.parity);
        UNROLL
        for (int tap = 0; tap < PART_STEPS; tap++) {
            // Resident weights are all there after the first tile.
            const int slot =
                RESIDENT ? (at.first_resident + part) * PART_STEPS + tap : at.weights.slot;
            const u64 descriptor = tile_descriptor(base + slot * W_BYTES);
            const u32 full = base + W_FULL + 8 * slot;
            if (!RESIDENT || !has_weights) barrier_wait(full, RESIDENT ? 0 : at.weights.parity);
            u32 addresses[ROW_BLOCKS];
            UNROLL
            for (int b = 0; b < ROW_BLOCKS; b++) {
                const int row = warp_row(b) + lane % 16;
                addresses[b] = operand_address(x, PATCHED ? tile.pixel(row, tap) : row, lane);
            }
            const u32 corner = 128 * (tap / KERNEL_W * PATCH_W + tap % KERNEL_W);
            const bool add = tap || adds;
            if (SPLIT) step_split(addresses, descriptor, full, RESIDENT ? 0 : at.weights.parity);
            else if (!IN_REGISTERS) step_from_shared(to, x + corner, descriptor, add);
            else if (BATCH > HALF_STEP)
                step_whole(addresses, descriptor, PATCHED ? tap : buffer, add);
            else step_in_halves(addresses, descriptor, add);
            if (at.previous && !RESIDENT) release_weights(at.previous);
            if (READS_LATE && tap == 0 && at.previous_part) release(at.previous_part);
            at.previous = base + W_EMPTY + 8 * slot;
            at.weights.advance();
        }
        at.previous_part = base + X_EMPTY + 8 * at.activations.slot;
        if (OWN_RINGS && !READS_LATE) release(at.previous_part);
        at.activations.advance();
    }

    __device__ __forceinline__ void multiply_parts(Sum (&to)[ROW_BLOCKS][BN / 2], const Tile &tile,
                                                   int first, int end, Progress &at) {
        constexpr int buffers = WHOLE_STEPS && !PATCHED ? 2 : 1;
        int part = first;
#pragma unroll 1
        for (; part + buffers <= end; part += buffers) {
            UNROLL
            for (int i = 0; i < buffers; i++)
                multiply_part(to, tile, part + i, part + i > first, i, at);
        }
        if (buffers > 1 && part < end) multiply_part(to, tile, part, part > first, 0, at);
    }

    __device__ __forceinline__ void multiply(const Tile &tile, u32 turn) {
        Progress at = {Ring<STAGES>(turn * PARTS * PART_STEPS), Ring<X_STAGES>(turn * PARTS),
                       turn % SWEEP * PARTS};
        if (turn < TEAMS) prologue.after_wait();
        has_weights = turn >= TEAMS * SWEEP;
        UNROLL
        for (int b = 0; b < ROW_BLOCKS; b++) statistics[b][0] = statistics[b][1] = {};
        if (SPLIT || SECOND_COLUMNS) clear(sums);
        if (SPLIT) clear(step_sums);
        if (SIDE_APART && SECOND_COLUMNS) clear(side_sums);
        if (TEAMS > 1 && turn) barrier_wait(base + TURN + 8 * (turn % 2), (turn - 1) / 2 & 1);
        multiply_parts(sums, tile, first_part(), SIDE_APART ? MAIN_PARTS : end_part(), at);
        if (SIDE_APART) multiply_parts(side_sums, tile, MAIN_PARTS, PARTS, at);
        release_later_group();
        if (TEAMS > 1) release(base + TURN + 8 * (~turn % 2));
        mma_wait<0>();
        if (SPLIT) add_step_sums();
        pin(sums);
        if (SIDE_APART) pin(side_sums);
        if (!RESIDENT) release_weights(at.previous);
        if (READS_LATE) release(at.previous_part);
    }
};
