// A warp's WM x WN sums in portable_product.cu. A step is multiplied in slices of 32 bytes. FP32
// operands are split or rounded as they are loaded (split.cuh).
constexpr bool ROUNDS = same<In0, float> && !SPLIT;
constexpr int MI = WM / 16, NI = WN / 8, WARP_COLUMNS = BN / WN;
constexpr int SLICES = K >= STEP_K ? ROW_BYTES / 32 : (K + 2 * PIECE - 1) / (2 * PIECE);
// Blocks of 16 rows are loaded so far ahead of their products. Tall warps have no room for more.
constexpr int LEAD = MI < 4 ? MI : 4;

// With NORMALIZE, a team's warps each take the statistics of GROUPS groups of 8 rows.
constexpr int TEAM_WARPS = TEAM_THREADS / 32;
constexpr int GROUPS = NORMALIZE ? (BM / 8 + TEAM_WARPS - 1) / TEAM_WARPS : 1;

// A warp's operands for one slice, and its pairs of groups.
struct Slice {
    u32 a[MI][4], b[NI / 2][4], groups[(GROUPS + 1) / 2][4];
};

struct Share {
    const int lane = threadIdx.x % 32, warp = place_in_team() / 32;
    Sum sums[MI][NI][4] = {};
    RowStatistics statistics[GROUPS];

    // These count within the block's tile.
    __device__ int first_column() const { return warp % WARP_COLUMNS * WN; }
    __device__ int first_row() const { return warp / WARP_COLUMNS * WM; }
    __device__ int first_row_of(int group) const {
        const int row = 8 * (warp * GROUPS + group);
        return BM / 8 % TEAM_WARPS || GROUPS % 2 ? min(row, BM - 8) : row;
    }

    __device__ __forceinline__ void load_block(Slice &to, u32 stage, int slice, int m) const {
        const u32 left = swizzled(first_row() + lane % 16, lane / 16) ^ 32 * slice;
        load_matrices(to.a[m], stage + left + 16 * ROW_BYTES * m);
    }

    // All but the blocks from LEAD on.
    __device__ __forceinline__ void load(Slice &to, u32 stage, int slice) const {
        const u32 right =
            swizzled(BM + first_column() + lane % 8 + lane / 16 * 8, lane / 8 % 2) ^ 32 * slice;
        UNROLL
        for (int n = 0; n < NI / 2; n++) load_matrices(to.b[n], stage + right + 16 * ROW_BYTES * n);
        UNROLL
        for (int m = 0; m < LEAD; m++) load_block(to, stage, slice, m);
        UNROLL
        for (int group = 0; NORMALIZE && group < GROUPS; group += 2) {
            const int row = first_row_of(group + lane / 16) + lane % 8;
            load_matrices(to.groups[group / 2], stage + (swizzled(row, lane / 8 % 2) ^ 32 * slice));
        }
    }

    __device__ __forceinline__ void multiply_split(Slice &slice) {
        Slice pairs;
        UNROLL
        for (int i = 0; i < 2 * NI; i++)
            pairs.b[i / 4][i % 4] = split<false>(slice.b[i / 4][i % 4]);
        UNROLL
        for (int m = 0; m < MI; m++) {
            UNROLL
            for (int i = 0; i < 4; i++) {
                if (RELU_INPUT) slice.a[m][i] = relu_word<In0>(slice.a[m][i]);
                pairs.a[m][i] = split<true>(slice.a[m][i]);
            }
            UNROLL
            for (int n = 0; n < NI; n++) {
                const int first = n % 2 * 2;
                float part[4] = {};
                mma<bf16>(part, pairs.a[m], pairs.b[n / 2][first], pairs.b[n / 2][first + 1]);
                mma<float>(part, slice.a[m], slice.b[n / 2][first], slice.b[n / 2][first + 1]);
                UNROLL
                for (int i = 0; i < 4; i++) sums[m][n][i] += part[i];
            }
        }
    }

    __device__ __forceinline__ void multiply_block(Slice &slice, int m) {
        UNROLL
        for (int i = 0; m == 0 && NORMALIZE && i < 2 * GROUPS; i++)
            statistics[i / 2].add(unpack<In0>(slice.groups[i / 4][i % 4]));
        UNROLL
        for (int i = 0; m == 0 && ROUNDS && i < 2 * NI; i++)
            slice.b[i / 4][i % 4] = rounding_to_tf32(slice.b[i / 4][i % 4]);
        UNROLL
        for (int i = 0; i < 4; i++) {
            if (RELU_INPUT) slice.a[m][i] = relu_word<In0>(slice.a[m][i]);
            if (ROUNDS) slice.a[m][i] = rounding_to_tf32(slice.a[m][i]);
        }
        UNROLL
        for (int i = 0; i < NI; i++) {
            const int n = m % 2 ? NI - 1 - i : i; // to and fro, so that an operand is reused
            mma(sums[m][n], slice.a[m], slice.b[n / 2][n % 2 * 2], slice.b[n / 2][n % 2 * 2 + 1]);
        }
    }

    // Loads the rest of a slice, and multiplies all but its last LEAD blocks.
    __device__ __forceinline__ void go_through(Slice &own, u32 stage, int slice) {
        UNROLL
        for (int m = LEAD; m < MI; m++) {
            load_block(own, stage, slice, m);
            multiply_block(own, m - LEAD);
        }
    }

    __device__ __forceinline__ void multiply(Slice &slice) {
        static_assert(!SPLIT || LEAD == MI);
        if (SPLIT) return multiply_split(slice);
        UNROLL
        for (int m = MI - LEAD; m < MI; m++) multiply_block(slice, m);
    }

    // Each slice is loaded while the one before it is multiplied, across the barrier too. The loop
    // ends just there, since only a branch keeps the compiler from moving those products ahead.
    __device__ __forceinline__ void multiply_tile(Ring &ring, Copier &copier) {
        // The slices over which a step's copies are spread. With two stages, all are urgent.
        constexpr int spread = STAGES > 2 && SLICES > 1 ? SLICES - 1 : 1;
        Slice slices[2];
        ring.await_step();
        load(slices[0], ring.start + ring.read_at, 0);
#pragma unroll 1
        for (int step = 1;; step++) {
            UNROLL
            for (int slice = 0; slice < SLICES; slice++) {
                const bool is_last = slice + 1 == SLICES;
                go_through(slices[slice % 2], ring.start + ring.read_at, slice);
                if (!is_last) load(slices[1 - slice % 2], ring.start + ring.read_at, slice + 1);
                if (REFILLS && slice < spread)
                    copier.start(ring.start + ring.write_at, COPIES * slice / spread,
                                 COPIES * (slice + 1) / spread);
                if (!is_last) multiply(slices[slice % 2]);
            }
            if (REFILLS) copier.end_step(ring.start + ring.write_at);
            else commit_copies();
            ring.turn();
            if (step == STEPS) break;
            ring.await_step();
            load(slices[0], ring.start + ring.read_at, 0);
            multiply(slices[1]);
            copier.follow_tiles();
        }
        multiply(slices[1 - SLICES % 2]);
        copier.follow_tiles();
    }

    __device__ __forceinline__ void publish_statistics() const {
        UNROLL
        for (int group = 0; group < GROUPS; group++) {
            const float2 both = {row_sum(statistics[group].total),
                                 row_sum(statistics[group].squares)};
            if (lane % 4 == 0 && warp * GROUPS + group < BM / 8)
                ((float2 *)shared_memory)[own_team() * BM + first_row_of(group) + lane / 4] = both;
        }
    }
};
