// How operands reach portable_product.cu: a ring of stages in shared memory, each with a swizzled
// row of ROW_BYTES for every row of both operands' tiles.
constexpr int PIECE = 16 / sizeof(In0), ROW_PIECES = ROW_BYTES / 16, STEP_K = ROW_PIECES * PIECE;
// The teams of all blocks that share a tile take turns along K, each for STEPS steps.
constexpr int PARTS = TEAMS * SPLITS, STEPS = (K + PARTS * STEP_K - 1) / (PARTS * STEP_K);
constexpr int TEAM_BYTES = ROW_BYTES * (BM + BN), STAGE_BYTES = TEAMS * TEAM_BYTES;
constexpr int RING_AT = NORMALIZE ? TEAMS * BM * sizeof(float2) : 0; // after the rows' statistics
constexpr bool REFILLS = PERSISTENT || STEPS > FEWEST_STAGES;
constexpr uindex GROUP_INPUTS = K / (KERNEL_H * KERNEL_W);
constexpr int PASS = TEAM_THREADS / ROW_PIECES;
constexpr int LEFT_COPIES = (BM + PASS - 1) / PASS, RIGHT_COPIES = (BN + PASS - 1) / PASS;
constexpr int COPIES = LEFT_COPIES + RIGHT_COPIES;
constexpr uindex TILES_N = (N + BN - 1) / BN, TILES_M = (M + BM - 1) / BM;
constexpr u32 TILES = BATCHES * TILES_M * TILES_N;

// A tile that would reach past an edge moves back where it can, so that loads need no test. It then
// stores only the rows and columns from `own_m` and `own_n` on.
struct Tile {
    index batch, own_m, own_n, first_m, first_n;
    __device__ Tile(u32 number, const Hints &hints) {
        number = hints.order(number, TILES);
        batch = BATCHES > 1 ? number / TILES_N / TILES_M : 0;
        own_m = number / TILES_N % TILES_M * BM, own_n = number % TILES_N * BN;
        first_m = M > BM && M % BM ? min(own_m, M - BM) : own_m;
        first_n = N > BN && N % BN ? min(own_n, N - BN) : own_n;
    }
};

INLINE u32 swizzled(u32 row, u32 piece) {
    return ROW_BYTES * row + 16 * (piece ^ row * ROW_PIECES / 8 % ROW_PIECES);
}

// A GPU with less shared memory than the target's gives the kernel only FEWEST_STAGES.
struct Ring {
    const int stages = STAGES == FEWEST_STAGES || shared_size() >= RING_AT + STAGES * STAGE_BYTES
                           ? STAGES
                           : FEWEST_STAGES;
    const u32 start = shared_base() + RING_AT + own_team() * TEAM_BYTES;
    u32 read_at = 0, write_at = (stages - 1) * STAGE_BYTES;

    __device__ int steps_ahead() const { return REFILLS ? stages - 1 : STEPS; }
    __device__ void await_step() const {
        await_own_copies<REFILLS ? STAGES - 2 : STEPS - 1>();
        if (stages < STAGES) await_own_copies<REFILLS ? FEWEST_STAGES - 2 : 0>();
        sync_team();
    }
    __device__ void turn() {
        write_at = read_at;
        read_at = read_at == (stages - 1) * STAGE_BYTES ? 0 : read_at + STAGE_BYTES;
    }
};

// A thread copies the same piece of every PASS-th row.
INLINE int first_line() { return place_in_team() / ROW_PIECES; }

INLINE bool is_within_k(uindex k) { return K % (PARTS * STEP_K) == 0 || k < (uindex)K; }

// The address of a piece that does not exist may be any.
struct Source {
    const void *address;
    bool exists;
};

// Where its pieces of the left operand come from. Every instruction here takes time from the
// products, so addresses are the sum of a row's part and a step's wherever the layout allows,
// and rows that lie at one pitch share a pointer.
struct LeftRows {
    static constexpr bool EVEN = LEFT_PITCH && M >= BM;
    index batch;
    LeftRow rows[LEFT_COPIES];
    const In0 *starts[LEFT_COPIES];
    bool
        has_row[LEFT_COPIES]; // Many copies of one address would take turns, so the rest are zeros.
    u32 taps_inside[LEFT_COPIES]; // a bit for each

    __device__ __forceinline__ void aim(const Buffers &buffers, const Tile &tile) {
        batch = tile.batch;
        UNROLL
        for (int i = 0; i < LEFT_COPIES; i++) {
            const index m = tile.first_m + first_line() + i * PASS;
            has_row[i] = M >= BM || m < M;
            const LeftRow row = rows[i] = left_row(batch, M < BM || BM % PASS ? min(m, M - 1) : m);
            starts[i] = buffers.in0 + left_at(row.row, CONVOLVES ? batch * GROUP_INPUTS : 0) +
                        (i64)(row.top * Y_STRIDE + row.left * X_STRIDE);
            u32 columns = 0;
            UNROLL
            for (int x = 0; x < KERNEL_W && LEFT_IS_SEPARABLE && PADDED; x++)
                columns |= ((uindex)(row.left + x * DILATION_W) < (uindex)IN_W) << x;
            taps_inside[i] = 0;
            UNROLL
            for (int y = 0; y < KERNEL_H && LEFT_IS_SEPARABLE && PADDED; y++)
                if ((uindex)(row.top + y * DILATION_H) < (uindex)IN_H)
                    taps_inside[i] |= columns << y * KERNEL_W;
        }
    }

    __device__ __forceinline__ Source at(const Buffers &buffers, int i, uindex k) const {
        if (!LEFT_IS_SEPARABLE) {
            const LeftPlace place = left_place(batch, rows[i], k);
            return {buffers.in0 + left_at(place.row, place.column), place.exists && has_row[i]};
        }
        const uindex tap = KERNEL_H * KERNEL_W > 1 ? k / GROUP_INPUTS : 0;
        const index offset = tap / KERNEL_W * (DILATION_H * Y_STRIDE) +
                             tap % KERNEL_W * (DILATION_W * X_STRIDE) + k - tap * GROUP_INPUTS;
        return {EVEN ? starts[0] + offset + (i64)i * PASS * LEFT_PITCH : starts[i] + offset,
                is_within_k(k) && has_row[i] && (!PADDED || taps_inside[i] & 1u << tap % 32)};
    }
};

struct RightRows {
    static constexpr bool EVEN = RIGHT_PITCH && N >= BN;
    index rows[RIGHT_COPIES];
    bool has_row[RIGHT_COPIES];
    const In1 *start;

    __device__ __forceinline__ void aim(const Buffers &buffers, const Tile &tile) {
        UNROLL
        for (int i = 0; i < RIGHT_COPIES; i++) {
            const index n = tile.first_n + column_in_row<RUN>(first_line() + i * PASS);
            has_row[i] = N >= BN || n < N;
            rows[i] = tile.batch * N + (N < BN || BN % PASS ? min(n, N - 1) : n);
        }
        start = buffers.in1 + right_at(rows[0], 0);
    }

    __device__ __forceinline__ Source at(const Buffers &buffers, int i, uindex k) const {
        static_assert((PASS & PASS - 1) == 0, "a row's bits are moved one by one");
        return {EVEN ? start + (index)k + (i64)column_in_row<RUN>(i * PASS) * RIGHT_PITCH
                     : buffers.in1 + right_at(rows[i], is_within_k(k) ? k : 0),
                is_within_k(k) && has_row[i]};
    }
};

// In a persistent block, it goes on to the next tile while the present one is being multiplied.
struct Copier {
    const Buffers &buffers;
    const Hints &hints;
    u32 tile_number = blockIdx.x / SPLITS;
    int step = 0;
    LeftRows left;
    RightRows right;
    Copy<> copies[COPIES];

    static __device__ u32 piece() { return threadIdx.x % ROW_PIECES; }

    __device__ __forceinline__ void aim() {
        const Tile tile(min(tile_number, TILES - 1), hints);
        left.aim(buffers, tile), right.aim(buffers, tile);
    }

    static __device__ int first_row_of(int copy) {
        return copy < LEFT_COPIES ? copy * PASS : BM + (copy - LEFT_COPIES) * PASS;
    }
    __device__ bool is_wanted(int copy) const {
        const int rows_left = (copy < LEFT_COPIES ? BM : BM + BN) - first_row_of(copy);
        return (PERSISTENT ? tile_number < TILES : step < STEPS) &&
               (rows_left >= PASS || first_line() < rows_left);
    }
    static __device__ u32 place_of(u32 stage, int copy) {
        if (PASS % 8) return stage + swizzled(first_line() + first_row_of(copy), piece());
        return stage + swizzled(first_line(), piece()) + ROW_BYTES * first_row_of(copy);
    }

    __device__ __forceinline__ void start(u32 stage, int first, int end) {
        const int part = blockIdx.x % SPLITS * TEAMS + own_team();
        const uindex k = (step * PARTS + part) * STEP_K + piece() * PIECE;
        UNROLL
        for (int i = 0; i < COPIES; i++) {
            if (i < first || i >= end) continue;
            const Source from =
                i < LEFT_COPIES ? left.at(buffers, i, k) : right.at(buffers, i - LEFT_COPIES, k);
            copies[i].start(place_of(stage, i), from.address, from.exists, is_wanted(i));
        }
    }

    __device__ __forceinline__ void end_step(u32 stage) {
        UNROLL
        for (int i = 0; i < COPIES; i++) copies[i].hand_over(place_of(stage, i), is_wanted(i));
        commit_copies();
        step++;
    }
    __device__ __forceinline__ void follow_tiles() {
        // As a loop, or the assembler would issue all of it at every step, under a predicate.
#pragma unroll 1
        while (PERSISTENT && step >= STEPS) {
            step -= STEPS, tile_number += gridDim.x;
            asm volatile("" : "+r"(step), "+r"(tile_number));
            aim();
        }
    }

    // Weights may be copied while the previous kernel still runs.
    __device__ __forceinline__ void fill(const Ring &ring) {
        constexpr bool weights_first = OVERLAPS && CONSTANT_WEIGHTS && !PERSISTENT;
        aim();
        for (; weights_first && step < ring.steps_ahead(); step++)
            start(ring.start + step * STAGE_BYTES, LEFT_COPIES, COPIES);
        step = 0;
        hints.wait_for_previous_kernel();
#pragma unroll 1
        for (int stage = 0; stage < ring.steps_ahead(); stage++) {
            start(ring.start + stage * STAGE_BYTES, 0, weights_first ? LEFT_COPIES : COPIES);
            end_step(ring.start + stage * STAGE_BYTES);
            follow_tiles();
        }
    }
};
