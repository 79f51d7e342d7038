// Any product, in true FP32 or in integers. A block makes BM x BN sums, and a thread TM x TN of
// them, in squares of 4 x 4. The next tiles wait in registers while the present ones are used.
// Where there are few sums, each of TEAMS teams of threads takes every TEAMS-th step along K.
constexpr int BK = 16, ACROSS = BN / TN, DOWN = BM / TM, MEMBERS = ACROSS * DOWN;
constexpr int SIDES = TEAMS > 1 ? 1 : 2;
constexpr uindex TILES_N = (N + BN - 1) / BN, TILES_M = (M + BM - 1) / BM;

INLINE int member() { return TEAMS > 1 ? threadIdx.x % MEMBERS : threadIdx.x; }
INLINE int team() { return TEAMS > 1 ? threadIdx.x / MEMBERS : 0; }

// A thread's part in loading a tile of `rows` x BK, which is stored transposed.
template <int rows> struct Loader {
    static constexpr int per_row = BK / READ, count = (rows * per_row + MEMBERS - 1) / MEMBERS;
    Sum held[count][READ];

    static __device__ int row(int i) { return (member() + i * MEMBERS) / per_row % rows; }
    static __device__ int first_k() { return member() % per_row * READ; }
    __device__ void store(Sum (*tile)[rows + 4]) {
        if (member() >= rows * per_row) return;
        UNROLL
        for (int i = 0; i < count; i++) {
            UNROLL
            for (int j = 0; j < READ; j++) tile[first_k() + j][row(i)] = held[i][j];
        }
    }
};

// The mean of each of the block's rows, and the factor that normalises it.
INLINE void measure_rows(const Buffers &buffers, index first, float2 *statistics) {
    for (int r = threadIdx.x / 32; r < BM; r += THREADS / 32) {
        const LeftRow start = left_row(0, min(first + r, M - 1));
        float mean = KEEPS_MEAN ? 0 : first_of_row(buffers, start), total[1];
        for (int pass = KEEPS_MEAN; pass < 2; pass++) {
            total[0] = 0;
            for (index k = threadIdx.x % 32 * READ; k < K; k += 32 * READ) {
                Sum x[READ];
                read_left(buffers, 0, start, k, x);
                UNROLL
                for (int i = 0; i < READ; i++)
                    total[0] += pass ? (x[i] - mean) * (x[i] - mean) : x[i] - mean;
            }
            combine_lanes<SUM, 1, 32>(total);
            if (pass == 0) mean += total[0] / K;
        }
        if (threadIdx.x % 32 == 0) statistics[r] = {mean, rsqrtf(total[0] / K + EPSILON)};
    }
    __syncthreads();
}

struct __align__(16) Four {
    Sum at[4];
};

struct __align__(16) Tiles {
    Sum left[BK][BM + 4], right[BK][BN + 4];
    Sum gap[8]; // keeps the teams of one warp off each other's banks
};

// Team i gets the totals of row i of each square, in the place of row 0.
INLINE void add_up_teams(void *shared, Sum (&sums)[TM][TN]) {
    static_assert(TEAMS == 1 ||
                  (TM == 4 && TN == 4 && TEAMS >= 4 && BM * BN * sizeof(Sum) <= sizeof(Tiles)));
    const auto parts = (Four(*)[4][MEMBERS])shared;
    UNROLL
    for (int i = 0; i < 4; i++)
        parts[team()][i][member()] = {{sums[i][0], sums[i][1], sums[i][2], sums[i][3]}};
    __syncthreads();
    UNROLL
    for (int t = 0; t < TEAMS && team() < 4; t++) {
        const Four part = parts[t][team()][member()];
        UNROLL
        for (int j = 0; j < 4; j++) sums[0][j] = t ? sums[0][j] + part.at[j] : part.at[j];
    }
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    __shared__ Tiles all_tiles[SIDES][TEAMS];
    __shared__ float2 statistics[BM];
    const index first_n = blockIdx.x % TILES_N * BN, first_m = blockIdx.x / TILES_N % TILES_M * BM;
    const index batch = BATCHES > 1 ? blockIdx.x / TILES_N / TILES_M : 0;
    const int across = member() % ACROSS, down = member() / ACROSS;
    Loader<BM> left;
    Loader<BN> right;
    LeftRow starts[left.count];
    UNROLL
    for (int i = 0; i < left.count; i++)
        starts[i] = left_row(batch, min(first_m + left.row(i), M - 1));
    const auto load_left = [&](index k) {
        UNROLL
        for (int i = 0; i < left.count; i++) {
            read_left(buffers, batch, starts[i], k + team() * BK + left.first_k(), left.held[i]);
            if (!NORMALIZE) continue;
            const float2 row = statistics[left.row(i)];
            UNROLL
            for (int j = 0; j < READ; j++) left.held[i][j] = (left.held[i][j] - row.x) * row.y;
        }
    };
    const auto load_right = [&](index k) {
        UNROLL
        for (int i = 0; i < right.count; i++)
            read_right(buffers, batch, min(first_n + right.row(i), N - 1),
                       k + team() * BK + right.first_k(), right.held[i]);
    };
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    if (!CONSTANT_WEIGHTS) hints.wait_for_previous_kernel();
    load_right(0);
    hints.wait_for_previous_kernel();
    if (NORMALIZE) measure_rows(buffers, first_m, statistics);
    load_left(0);

    Sum sums[TM][TN] = {};
#pragma unroll 1
    for (index k = 0, side = 0; k < K; k += TEAMS * BK, side ^= SIDES - 1) {
        Tiles &tiles = all_tiles[side][team()];
        left.store(tiles.left);
        right.store(tiles.right);
        __syncthreads();
        if (k + TEAMS * BK < K) load_left(k + TEAMS * BK), load_right(k + TEAMS * BK);
#pragma unroll 8
        for (int d = 0; d < BK; d++) {
            Four a[TM / 4], b[TN / 4];
            UNROLL
            for (int i = 0; i < TM / 4; i++) a[i] = ((Four *)tiles.left[d])[down + i * DOWN];
            UNROLL
            for (int j = 0; j < TN / 4; j++) b[j] = ((Four *)tiles.right[d])[across + j * ACROSS];
            UNROLL
            for (int i = 0; i < TM; i++) {
                UNROLL
                for (int j = 0; j < TN; j++) sums[i][j] += a[i / 4].at[i % 4] * b[j / 4].at[j % 4];
            }
        }
        if (SIDES == 1) __syncthreads();
    }
    if (TEAMS > 1) add_up_teams(all_tiles, sums);

    UNROLL
    for (int j = 0; j < TN && team() < 4; j += WIDTH) {
        const index n = first_n + (across + j / 4 * ACROSS) * 4 + j % 4;
        if (n >= N) continue;
        Result result[WIDTH];
        Columns columns;
        columns.read(buffers, batch, n);
        UNROLL
        for (int i = 0; i < (TEAMS > 1 ? 1 : TM); i++) {
            const index m = first_m + (down + i / 4 * DOWN) * 4 + i % 4 + team();
            if (m >= M) continue;
            Fetched fetched;
            fetch(buffers, result_row(batch, m), result_column(batch, n), fetched);
            UNROLL
            for (int w = 0; w < WIDTH; w++) result[w] = columns.result_of(sums[i][j + w], w);
            finish_product(buffers, result_row(batch, m), result_column(batch, n), result, fetched);
        }
    }
}
