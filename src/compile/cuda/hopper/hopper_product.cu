// Linear and Conv on Hopper's tensor cores. product.h explains the constants.
//
// One warp loads weights, starting while the previous kernel still runs, and another activations.
// TEAMS teams of GROUPS warpgroups take the block's tiles in turn, so that one team's epilogue
// overlaps the other's products. A step multiplies 64 channels of one tap. PAIRED blocks take
// neighbouring rows, and each loads half of the weights for both.
enum {
    WARPS = 4 * GROUPS,
    BM = 64 * GROUPS * BLOCKS,
    TAPS = KERNEL_H * KERNEL_W,
    CHUNKS = (CHANNELS + 63) / 64,
    // The blocks of a cluster split the sum into parts.
    PARTS = PATCHED ? CHUNKS : CHUNKS * TAPS,
    PART_STEPS = PATCHED ? TAPS : 1,
    HALF_STEP = CHANNELS <= 32 ? 1 : 2, // products of 16 channels
    IN_REGISTERS = PATCHED || RECTIFY || NORMALIZE,

    TILES_N = (COLUMNS + BN - 1) / BN,
    TILES_X = (OUT_W + TILE_W - 1) / TILE_W,
    TILES_Y = (OUT_H + TILE_H - 1) / TILE_H,
    PATCH_W = TILE_W + KERNEL_W - 1,
    X_BYTES = 128 * (PATCHED ? PATCH_W * (TILE_H + KERNEL_H - 1) : BM),
    X_PITCH = (X_BYTES + 1023) / 1024 * 1024,
    W_BYTES = 128 * BN,
    // With room for all the weights, they are loaded once for all tiles.
    RESIDENT = PATCHED && SPLITS == 1 && !PAIRED && TILES_N == 1 && STAGES == CHUNKS * TAPS,

    VECTORS = BLOCKS * BN / 2 / WIDTH, // of a thread's sums
    OWNED = (WARPS * VECTORS + SPLITS - 1) / SPLITS,

    // Offsets in shared memory. Without patches, both operands share the weights' barriers.
    X_AT = STAGES * W_BYTES,
    PARTIALS_AT = X_AT + X_STAGES * X_PITCH,
    BIAS_AT = PARTIALS_AT + (SPLITS > 1 ? OWNED * SPLITS * 1024 : 0),
    W_FULL = BIAS_AT + TEAMS * WARPS * BN * 4,
    W_EMPTY = W_FULL + 8 * STAGES,
    X_FULL = PATCHED ? W_EMPTY + 8 * STAGES : W_FULL,
    X_EMPTY = X_FULL + 8 * X_STAGES,
    TURN = X_EMPTY + 8 * X_STAGES,
    PARTIALS_FULL = TURN + 16,
};
static_assert(PARTIALS_FULL + 8 <= SHARED_BYTES, "the tactic reserved too little shared memory");

INLINE int first_part() { return SPLITS > 1 ? PARTS * blockIdx.z / SPLITS : 0; }
INLINE int end_part() { return SPLITS > 1 ? PARTS * (blockIdx.z + 1) / SPLITS : PARTS; }

// A tile is BM consecutive rows of the result or, with patches, TILE_H x TILE_W pixels.
struct Tile {
    int column, first_row, image, y, x;
    bool is_spare; // the second of a pair whose first is the last tile; it only keeps company
    __device__ Tile(u32 number, const Hints &hints) {
        number = hints.order(number, TILES);
        column = number % TILES_N * BN;
        number = PAIRED ? number / TILES_N * 2 + blockIdx.z : number / TILES_N;
        is_spare = PAIRED && ROW_TILES % 2 && number == ROW_TILES;
        number -= is_spare;
        first_row = number * BM;
        if (PATCHED) {
            x = number % TILES_X * TILE_W, y = number / TILES_X % TILES_Y * TILE_H;
            image = number / (TILES_X * TILES_Y);
        } else {
            x = number * BM % OUT_W, y = number * BM / OUT_W % OUT_H;
            image = number * BM / (OUT_W * OUT_H);
        }
    }
    // The result's row, or -1 past an edge.
    __device__ int row(u32 within) const {
        const int flat = first_row + within;
        if (is_spare) return -1;
        if (!PATCHED) return ROWS % BM == 0 || flat < ROWS ? flat : -1;
        const int row_y = y + within / TILE_W, row_x = x + within % TILE_W;
        const bool inside = within < TILE_H * TILE_W && row_y < OUT_H && row_x < OUT_W;
        return inside ? (image * OUT_H + row_y) * OUT_W + row_x : -1;
    }
    // The pixel of the patch that a row reads for a tap.
    __device__ int pixel(u32 within, int tap) const {
        within = min(within, TILE_H * TILE_W - 1);
        int patch_y = within / TILE_W + tap / KERNEL_W, patch_x = within % TILE_W + tap % KERNEL_W;
        if (EDGE) {
            patch_y = max(min(patch_y, IN_H - 1 + PAD_H - y), PAD_H - y);
            patch_x = max(min(patch_x, IN_W - 1 + PAD_W - x), PAD_W - x);
        }
        return patch_y * PATCH_W + patch_x;
    }
};

INLINE void load_weights(const TensorMap &map, u32 base, const Hints &hints) {
    Ring<STAGES> ring(0);
    for (int number = blockIdx.x; number < TILES; number += GRID) {
        const int column = Tile(number, hints).column;
#pragma unroll 1
        for (u32 step = first_part() * PART_STEPS; step < end_part() * PART_STEPS; step++) {
            const u32 full = base + W_FULL + 8 * ring.slot;
            barrier_wait(base + W_EMPTY + 8 * ring.slot, ring.parity ^ 1);
            barrier_expect(full, W_BYTES);
            // A last chunk may run into the next tap's weights, where it meets zeros.
            const int depth = step % TAPS * CHANNELS + step / TAPS * 64;
            const u32 to = base + ring.slot * W_BYTES, half = blockIdx.z * (BN / 2);
            if (PAIRED) load_tile_for_pair(to + 128 * half, map, full, depth, column + half);
            else load_tile(to, map, full, depth, column);
            ring.advance();
        }
        if (RESIDENT) break;
    }
    hints.prefetch();
    // A block must outlive its partner's last word to it.
    for (int s = 0; PAIRED && s < STAGES; s++, ring.advance())
        barrier_wait(base + W_EMPTY + 8 * ring.slot, ring.parity ^ 1);
}

INLINE void load_activations(const TensorMap &map, u32 base, const Hints &hints) {
    Ring<X_STAGES> ring(0);
    prefetch_map(map);
    wait_for_previous_kernel();
    for (int number = blockIdx.x; number < TILES; number += GRID) {
        const Tile tile(number, hints);
        const int x = tile.x * STRIDE_W - PAD_W, y = tile.y * STRIDE_H - PAD_H;
#pragma unroll 1
        for (u32 part = first_part(); part < end_part(); part++) {
            const u32 to = base + X_AT + ring.slot * X_PITCH, full = base + X_FULL + 8 * ring.slot;
            barrier_wait(base + X_EMPTY + 8 * ring.slot, ring.parity ^ 1);
            barrier_expect(full, X_BYTES);
            if (PATCHED) load_tile(to, map, full, 64 * part, x, y, tile.image);
            else if (WINDOWED)
                load_windows(to, map, full, part / TAPS * 64, x, y, tile.image,
                             part % KERNEL_W * DILATION_W, part % TAPS / KERNEL_W * DILATION_H);
            else load_tile(to, map, full, 64 * part, tile.first_row);
            ring.advance();
        }
    }
}

// One thread's share of a tile: two rows in each of its warpgroup's BLOCKS blocks of 64.
struct Share {
    u32 base;
    int warp, lane; // within the team
    float sums[BLOCKS][BN / 2];
    RowSpread spreads[BLOCKS][2]; // of the input's rows, for NORMALIZE
    u32 operands[2][BLOCKS][HALF_STEP][4];

    __device__ int block_row(int block) const { return 64 * (warp / 4 * BLOCKS + block); }
    __device__ int warp_row(int block) const { return block_row(block) + 16 * (warp % 4); }
    __device__ void release(u32 barrier) const {
        if (lane == 0) barrier_arrive(barrier);
    }
    __device__ void release_weights(u32 barrier) const {
        if (!PAIRED) release(barrier);
        else if (lane < 2) barrier_arrive_in_cluster(in_block(barrier, lane));
    }

    __device__ __forceinline__ void load_half(int half, const u32 (&addresses)[BLOCKS]) {
        UNROLL
        for (int b = 0; b < BLOCKS; b++) {
            UNROLL
            for (int k = 0; k < HALF_STEP; k++) {
                u32(&operand)[4] = operands[half][b][k];
                load_operand(operand, addresses[b] ^ 32 * (half * HALF_STEP + k));
                UNROLL
                for (int i = 0; i < 4; i++) {
                    if (RECTIFY) operand[i] = rectify_pair<In0>(operand[i]);
                    if (NORMALIZE) spreads[b][i % 2].add(unpack<In0>(operand[i]));
                }
            }
        }
        pin(operands[half]);
    }

    // Each of these issues one step. On return, every earlier step has finished.
    __device__ __forceinline__ void step_from_registers(const u32 (&addresses)[BLOCKS], u64 weights,
                                                        bool add) {
        UNROLL
        for (int half = 0; half < 2; half++) {
            mma_wait<1>();
            load_half(half, addresses);
            mma_begin();
            UNROLL
            for (int k = 0; k < HALF_STEP; k++) {
                UNROLL
                for (int b = 0; b < BLOCKS; b++)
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
            for (int b = 0; b < BLOCKS; b++)
                mma(sums[b], tile_descriptor(x + 128 * block_row(b)) + 2 * k, weights + 2 * k,
                    add || k);
        }
        mma_commit();
        mma_wait<1>();
    }

    // `turn` counts the block's tiles.
    __device__ __forceinline__ void multiply(const Tile &tile, u32 turn) {
        Ring<STAGES> weights(RESIDENT ? 0 : turn * PARTS * PART_STEPS);
        Ring<X_STAGES> patches(turn * PARTS);
        u32 previous = 0; // the `empty` barrier of the step in flight
        UNROLL
        for (int b = 0; b < BLOCKS; b++) spreads[b][0] = spreads[b][1] = {};
        if (TEAMS > 1 && turn) barrier_wait(base + TURN + 8 * (turn % 2), (turn - 1) / 2 & 1);
#pragma unroll 1
        for (int part = first_part(); part < end_part(); part++) {
            const u32 x = base + X_AT + (PATCHED ? patches.slot : weights.slot) * X_PITCH;
            if (PATCHED) barrier_wait(base + X_FULL + 8 * patches.slot, patches.parity);
            UNROLL
            for (int tap = 0; tap < PART_STEPS; tap++) {
                const u64 descriptor = tile_descriptor(base + weights.slot * W_BYTES);
                barrier_wait(base + W_FULL + 8 * weights.slot, weights.parity);
                u32 addresses[BLOCKS];
                UNROLL
                for (int b = 0; b < BLOCKS; b++) {
                    const int row = warp_row(b) + lane % 16;
                    addresses[b] = operand_address(x, PATCHED ? tile.pixel(row, tap) : row, lane);
                }
                if (IN_REGISTERS) step_from_registers(addresses, descriptor, previous);
                else step_from_shared(x, descriptor, previous);
                if (previous && !RESIDENT) release_weights(previous);
                previous = base + W_EMPTY + 8 * weights.slot;
                weights.advance();
            }
            if (PATCHED) release(base + X_EMPTY + 8 * patches.slot), patches.advance();
        }
        if (TEAMS > 1) release(base + TURN + 8 * (~turn % 2));
        mma_wait<0>();
        pin(sums);
        if (!RESIDENT) release_weights(previous);
    }

    // Vector v is WIDTH neighbours in one row. At WIDTH 8 the weights' rows are stored in an order
    // that gives each thread 8 columns together, so that results go straight out in 16 bytes.
    static __device__ int block_of(int v) { return v / (VECTORS / BLOCKS); }
    static __device__ int first_of(int v) { return v % (VECTORS / BLOCKS) / 2 * WIDTH; }
    __device__ int column_of(int v) const {
        const int run = WIDTH == 8 ? 8 : 2;
        return first_of(v) / run * 4 * run + lane % 4 * run + first_of(v) % run;
    }
    __device__ __forceinline__ void copy_vector(int v, float (&to)[WIDTH]) const {
        UNROLL
        for (int i = 0; i < WIDTH; i++)
            to[i] =
                sums[block_of(v)][(first_of(v) + i) / 2 * 4 + v % 2 * 2 + (first_of(v) + i) % 2];
    }

    // With a split sum, each vector of each warp is finished by one block of the cluster.
    __device__ u32 owner_of(int v) const { return (u32)(warp * VECTORS + v) % SPLITS; }
    __device__ u32 partial_of(int v, int rank) const {
        return PARTIALS_AT + ((u32)(warp * VECTORS + v) / SPLITS * SPLITS + rank) * 1024 +
               16 * lane;
    }
    __device__ __forceinline__ void exchange_partials() const {
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            float vector[WIDTH];
            copy_vector(v, vector);
            const u32 there = in_block(base, owner_of(v));
            UNROLL
            for (int i = 0; i < WIDTH / 4; i++)
                send(there + partial_of(v, blockIdx.z) + 512 * i, there + PARTIALS_FULL,
                     vector + 4 * i);
        }
        barrier_wait(base + PARTIALS_FULL, 0);
    }
    __device__ __forceinline__ void add_partials(int v, float (&to)[WIDTH]) const {
        UNROLL
        for (int rank = 0; rank < SPLITS; rank++) {
            UNROLL
            for (int i = 0; i < WIDTH / 4; i++) {
                const float4 four =
                    *(const float4 *)(shared_memory + partial_of(v, rank) + 512 * i);
                to[4 * i] += four.x, to[4 * i + 1] += four.y;
                to[4 * i + 2] += four.z, to[4 * i + 3] += four.w;
            }
        }
    }
};

INLINE void copy_bias(u32 to, const float *bias, int first_column, int lane) {
    UNROLL
    for (int i = lane; i < BN; i += 32)
        if (COLUMNS % BN == 0 || first_column + i < COLUMNS)
            asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to + 4 * i),
                         "l"(bias + first_column + i)
                         : "memory");
}

INLINE void compute_tile(const Buffers &buffers, Share &share, const Tile &tile, u32 turn,
                         u32 bias_at) {
    // As many of the epilogue's operands as there are registers for are on their way already.
    constexpr int room = 4 * SPARE_REGISTERS / (int)sizeof(Fetched);
    constexpr int ahead = room < 1 ? 1 : room < VECTORS ? room : VECTORS;
    Fetched fetched[ahead];
    int rows[BLOCKS][2];
    UNROLL
    for (int i = 0; i < 2 * BLOCKS; i++)
        rows[i / 2][i % 2] = tile.row(share.warp_row(i / 2) + i % 2 * 8 + share.lane / 4);
    const auto row_of = [&](int v) { return rows[Share::block_of(v)][v % 2]; };
    const auto is_mine = [&](int v) {
        return row_of(v) >= 0 &&
               (COLUMNS % BN == 0 || tile.column + share.column_of(v) < COLUMNS) &&
               (SPLITS == 1 || share.owner_of(v) == blockIdx.z);
    };
    const auto fetch_vector = [&](int v) {
        if (is_mine(v))
            fetch(buffers, row_of(v), tile.column + share.column_of(v), fetched[v % ahead]);
    };

    copy_bias(share.base + bias_at, buffers.in2, tile.column, share.lane);
    if (turn < TEAMS) wait_for_previous_kernel();
    UNROLL
    for (int v = 0; v < ahead; v++) fetch_vector(v);
    share.multiply(tile, turn);
    if (SPLITS > 1) share.exchange_partials();
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();

    float scales[BLOCKS][2];
    UNROLL
    for (int i = 0; i < 2 * BLOCKS; i++)
        scales[i / 2][i % 2] =
            NORMALIZE ? share.spreads[i / 2][i % 2].inverse(CHANNELS, EPSILON) : 1.f;
    UNROLL
    for (int v = 0; v < VECTORS; v++) {
        if (is_mine(v)) {
            struct __align__(WIDTH == 8 ? 16 : 4 * WIDTH) Bias {
                float at[WIDTH];
            };
            const Bias bias = *(const Bias *)(shared_memory + bias_at + 4 * share.column_of(v));
            float result[WIDTH] = {};
            if (SPLITS > 1) share.add_partials(v, result);
            else share.copy_vector(v, result);
            UNROLL
            for (int i = 0; i < WIDTH; i++)
                result[i] = fmaf(result[i], scales[Share::block_of(v)][v % 2], bias.at[i]);
            finish(buffers, row_of(v), tile.column + share.column_of(v), result,
                   fetched[v % ahead]);
        }
        if (v + ahead < VECTORS) fetch_vector(v + ahead);
    }
    __syncwarp();
}

INLINE void init_barriers(u32 base) {
    for (int s = 0; s < STAGES; s++) {
        barrier_init(base + W_FULL + 8 * s, PATCHED ? 1 : 2);
        barrier_init(base + W_EMPTY + 8 * s, PAIRED ? 2 * WARPS : WARPS);
    }
    for (int s = 0; PATCHED && s < X_STAGES; s++) {
        barrier_init(base + X_FULL + 8 * s, 1);
        barrier_init(base + X_EMPTY + 8 * s, WARPS);
    }
    for (int team = 0; TEAMS > 1 && team < TEAMS; team++)
        barrier_init(base + TURN + 8 * team, WARPS);
    if (SPLITS > 1) {
        const int owned = (WARPS * VECTORS + SPLITS - 1 - blockIdx.z) / SPLITS;
        barrier_init(base + PARTIALS_FULL, 1);
        barrier_expect(base + PARTIALS_FULL, owned * SPLITS * 1024);
    }
    barrier_publish();
}

extern "C" __global__ __launch_bounds__(THREADS,
                                        OCCUPANCY) void kernel(const __grid_constant__ TensorMap x,
                                                               const __grid_constant__ TensorMap w,
                                                               Buffers buffers, Hints hints) {
    const u32 base = shared_base();
    const int warp = warp_number(), lane = threadIdx.x % 32;
    let_next_kernel_start();
    if (threadIdx.x == 0) init_barriers(base);
    if (threadIdx.x == 32) prefetch_map(w);
    if (SPLITS > 1 || PAIRED) sync_cluster();
    else __syncthreads();

    if (warp >= TEAMS * WARPS) {
        if constexpr (TAKEN_REGISTERS > 0) give_registers<GIVEN_REGISTERS>();
        if (warp == TEAMS * WARPS && lane == 0) load_weights(w, base, hints);
        if (warp == TEAMS * WARPS + 1 && lane == 0) load_activations(x, base, hints);
    } else {
        if constexpr (TAKEN_REGISTERS > 0) take_registers<TAKEN_REGISTERS>();
        Share share;
        share.base = base, share.warp = warp % WARPS, share.lane = lane;
#pragma unroll 1
        for (u32 turn = TEAMS > 1 ? warp / WARPS : 0; blockIdx.x + turn * GRID < TILES;
             turn += TEAMS) {
            compute_tile(buffers, share, Tile(blockIdx.x + turn * GRID, hints), turn,
                         BIAS_AT + warp * BN * 4);
            if (TILES <= TEAMS * GRID) break;
        }
    }
}
