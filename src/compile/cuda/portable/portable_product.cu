// Linear, MatMul and Conv on tensor cores. A block makes BM x BN results and each of its warps
// WM x WN. A step multiplies one of STAGES buffers of swizzled 128-byte rows, in slices of 32
// bytes. FP32 operands are split as they are loaded (split.cuh).
constexpr bool SPLIT = same<In0, float>;
constexpr int PIECE = 16 / sizeof(In0), STEP_K = 8 * PIECE;
constexpr int STEPS = (K + STEP_K - 1) / STEP_K, STAGE_BYTES = 128 * (BM + BN);
constexpr int PASS = THREADS / 8, MI = WM / 16, NI = WN / 8;
constexpr int SLICES = K >= STEP_K ? 4 : (K + 2 * PIECE - 1) / (2 * PIECE);
constexpr uindex TILES_N = (N + BN - 1) / BN, TILES_M = (M + BM - 1) / BM;

// A thread copies the same 16-byte piece of every PASS-th row.
struct Copier {
    const Buffers &buffers;
    index batch;
    u32 to;
    LeftRow left[BM / PASS];
    index right[BN / PASS];

    __device__ Copier(const Buffers &buffers, index batch, index first_m, index first_n)
        : buffers(buffers), batch(batch) {
        const int line = threadIdx.x / 8;
        to = shared_base() + 128 * line + 16 * (threadIdx.x % 8 ^ line % 8);
        UNROLL
        for (int i = 0; i < BM / PASS; i++)
            left[i] = left_row(batch, min(first_m + line + i * PASS, M - 1));
        // With output 8q + 2j + e of each 32 in row 8j + 2q + e, a lane's sums are 8 neighbours.
        UNROLL
        for (int i = 0; i < BN / PASS; i++) {
            const int row = line + i * PASS;
            const int e_and_group = row & ~30, twice_j = row >> 2 & 6, eight_q = row << 2 & 24;
            const int n = e_and_group | twice_j | eight_q;
            right[i] = batch * N + min(first_n + n, N - 1);
        }
    }
    __device__ void copy_left(int step, int stage) const {
        UNROLL
        for (int i = 0; i < BM / PASS; i++) {
            const LeftPlace place =
                left_place(batch, left[i], STEP_K * step + threadIdx.x % 8 * PIECE);
            copy_piece(to + stage * STAGE_BYTES + 128 * i * PASS,
                       buffers.in0 + left_at(place.row, place.column), place.exists);
        }
    }
    __device__ void copy_right(int step, int stage) const {
        const index k = STEP_K * step + threadIdx.x % 8 * PIECE;
        const bool exists = k < K;
        UNROLL
        for (int i = 0; i < BN / PASS; i++)
            copy_piece(to + stage * STAGE_BYTES + 128 * (BM + i * PASS),
                       buffers.in1 + right_at(right[i], exists ? k : 0), exists);
    }
};

// A warp's operands for one slice.
struct Slice {
    u32 a[MI][4], b[NI / 2][4];
};

struct Share {
    int first_row, first_column, lane; // within the block's tile
    float sums[MI][NI][4] = {};
    RowStatistics statistics[MI][2];
    NanProbe probe;
    Overflow<OVERFLOW_TEST> overflow;

    __device__ __forceinline__ void load(Slice &to, u32 step, int slice) const {
        const u32 stage = shared_base() + step % STAGES * STAGE_BYTES;
        const int left_row = first_row + lane % 16, left_piece = 2 * slice + lane / 16;
        const int right_row = BM + first_column + lane % 8 + lane / 16 * 8;
        const int right_piece = 2 * slice + lane / 8 % 2;
        UNROLL
        for (int m = 0; m < MI; m++)
            load_matrices(to.a[m],
                          stage + 128 * (left_row + 16 * m) + 16 * (left_piece ^ lane % 8));
        UNROLL
        for (int n = 0; n < NI / 2; n++)
            load_matrices(to.b[n],
                          stage + 128 * (right_row + 16 * n) + 16 * (right_piece ^ lane % 8));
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
                mma<tf32>(part, slice.a[m], slice.b[n / 2][first], slice.b[n / 2][first + 1]);
                UNROLL
                for (int i = 0; i < 4; i++) sums[m][n][i] += part[i];
            }
        }
    }

    __device__ __forceinline__ void multiply(Slice &slice) {
        if (SPLIT) return multiply_split(slice);
        UNROLL
        for (int m = 0; m < MI; m++) {
            UNROLL
            for (int i = 0; i < 4; i++) {
                if (RELU_INPUT) slice.a[m][i] = relu_word<In0>(slice.a[m][i]);
                if (NORMALIZE) statistics[m][i % 2].add(unpack<In0>(slice.a[m][i]));
            }
            UNROLL
            for (int n = 0; n < NI; n++)
                mma(sums[m][n], slice.a[m], slice.b[n / 2][n % 2 * 2],
                    slice.b[n / 2][n % 2 * 2 + 1]);
        }
    }

    __device__ index row_of(index first_m, int r) const {
        return first_m + first_row + 8 * r + lane / 4;
    }
    // The lane's results count in eights, 32 columns apart.
    __device__ index column_of(index first_n, int first) const {
        return first_n + first_column + first / 8 * 32 + lane % 4 * 8 + first % 8;
    }

    // Bit r of `rows` says which of the lane's rows to redo.
    __device__ void redo(const Buffers &buffers, index batch, index first_m, index first_n,
                         u32 rows) const {
#pragma unroll 1
        for (int i = 0; i < 2 * MI * 2 * NI; i += WIDTH) {
            const index m = row_of(first_m, i / (2 * NI)), n = column_of(first_n, i % (2 * NI));
            if (rows >> i / (2 * NI) & 1 && m < M && n < N)
                redo_vector(buffers, result_row(batch, m), result_column(batch, n));
        }
    }

    // The WIDTH results from the lane's `first`, in each of its rows.
    __device__ __forceinline__ void store(const Buffers &buffers, index batch, index first_m,
                                          index first_n, int first, const float (&scales)[MI][2]) {
        const index n = column_of(first_n, first);
        if (N % BN && n >= N) return;
        const auto m_of = [&](int r) { return row_of(first_m, r); };
        const index column = result_column(batch, n);
        float bias[WIDTH];
        Fetched fetched[2 * MI];
        read_bias(buffers, batch, n, bias);
        UNROLL
        for (int r = 0; r < 2 * MI; r++)
            fetch(buffers, result_row(batch, min(m_of(r), M - 1)), column, fetched[r]);
        UNROLL
        for (int r = 0; r < 2 * MI; r++) {
            float result[WIDTH];
            UNROLL
            for (int i = 0; i < WIDTH; i++)
                result[i] = fmaf(sums[r / 2][(first + i) / 2][r % 2 * 2 + (first + i) % 2],
                                 scales[r / 2][r % 2], bias[i]);
            probe.add(result);
            finish_if(M % BM == 0 || m_of(r) < M, buffers, result_row(batch, m_of(r)), column,
                      result, fetched[r], overflow);
        }
    }
};

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const index first_n = blockIdx.x % TILES_N * BN, first_m = blockIdx.x / TILES_N % TILES_M * BM;
    const index batch = blockIdx.x / TILES_N / TILES_M;
    const int warp = threadIdx.x / 32;
    constexpr int ahead = STAGES >= STEPS ? STEPS : STAGES - 1;
    const Copier copier(buffers, batch, first_m, first_n);
    let_next_kernel_start();
    if (threadIdx.x == 0) hints.prefetch();
    if (!CONSTANT_WEIGHTS) wait_for_previous_kernel();
    UNROLL
    for (int step = 0; step < ahead; step++) copier.copy_right(step, step);
    wait_for_previous_kernel();
    UNROLL
    for (int step = 0; step < ahead; step++) copier.copy_left(step, step), commit_copies();

    Share share = {warp / (BN / WN) * WM, warp % (BN / WN) * WN, (int)threadIdx.x % 32};
    // Each slice is loaded while the one before it is multiplied, across the barrier too.
    Slice slices[2];
    await_copies<ahead - 1>();
    share.load(slices[0], 0, 0);
#pragma unroll 1
    for (u32 step = 0; step < STEPS; step++) {
        UNROLL
        for (int slice = 0; slice < SLICES; slice++) {
            if (slice + 1 < SLICES) {
                share.load(slices[1 - slice % 2], step, slice + 1);
            } else if (STEPS > 1) {
                commit_copies();
                await_copies<ahead - 1>();
                share.load(slices[0], step + 1, 0);
            }
            // Past the last step these write zeros, which spares the loop a branch.
            if (ahead < STEPS && slice == 0)
                copier.copy_left(step + ahead, (step + ahead) % STAGES);
            if (ahead < STEPS && slice == 1)
                copier.copy_right(step + ahead, (step + ahead) % STAGES);
            share.multiply(slices[slice % 2]);
        }
    }
    await_own_copies();

    float scales[MI][2];
    u32 rows_to_redo = 0;
    UNROLL
    for (int r = 0; r < 2 * MI; r++) {
        float &scale = scales[r / 2][r % 2];
        scale = NORMALIZE ? share.statistics[r / 2][r % 2].factor(K, EPSILON) : 1.f;
        rows_to_redo |= (scale == 0) << r;
    }
    UNROLL
    for (int first = 0; first < 2 * NI; first += WIDTH)
        share.store(buffers, batch, first_m, first_n, first, scales);
    share.overflow.report(buffers.faults);
    if (share.probe.found()) rows_to_redo = ~0u;
    if (rows_to_redo) share.redo(buffers, batch, first_m, first_n, rows_to_redo);
}
