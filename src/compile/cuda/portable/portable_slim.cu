// A MatMul with a short side, which mostly waits for memory: linear attention, or attention between
// channels. Its operands are read as they lie, along either axis and in runs of any length. A
// tile's rows are split among WARPS_M warps, and each step's part of the sum among WARPS_K.
constexpr int BM = 16 * MI * WARPS_M, BN = 16 * NI, BK = 16 * KI * WARPS_K;
constexpr uindex TILES_M = (M + BM - 1) / BM, TILES_N = (N + BN - 1) / BN;

// One step's tile of an operand of `size` x K, on its way through registers to shared memory.
// With Source::ACROSS, its lines there and in memory run along `size`, and else along K.
template <class Source, index size, int rows> struct Operand {
    static constexpr bool across = Source::ACROSS;
    static constexpr int run = Source::RUN, lines = across ? BK : rows, length = across ? rows : BK;
    static constexpr int pitch = 2 * length + 16, bytes = lines * pitch;
    static constexpr int runs = lines * length / run, each = (runs + THREADS - 1) / THREADS;
    Run<In0, run> held[each];

    __device__ __forceinline__ void load(const Buffers &buffers, index batch, index row, index k) {
        constexpr index all_lines = across ? K : size, whole = across ? size : K;
        UNROLL
        for (int i = 0; i < each; i++) {
            const u32 own = i * THREADS + threadIdx.x;
            const index line = (across ? k : row) + own / (length / run);
            const index column = (across ? row : k) + own % (length / run) * run;
            held[i] = {};
            if (own < runs && line < all_lines && column < whole)
                load_run(held[i], Source::at(buffers, batch * all_lines + line, column));
        }
    }
    __device__ __forceinline__ void store(char *tile) const {
        struct __align__(2 * run) Stored {
            Run<In0, run> numbers;
        };
        UNROLL
        for (int i = 0; i < each; i++) {
            const u32 own = i * THREADS + threadIdx.x;
            char *to = tile + own / (length / run) * pitch + own % (length / run) * (2 * run);
            if (own >= runs) continue;
            if constexpr (run == 1) *(u16 *)to = held[i].word[0];
            else *(Stored *)to = {held[i]};
        }
    }
    // Sixteen rows by sixteen of K, as mma's left operand.
    INLINE void read(u32 (&to)[4], u32 tile, int row, int k) {
        const int lane = threadIdx.x % 32;
        row += lane / 8 % 2 * 8, k += lane / 16 * 8;
        if constexpr (across) load_transposed_matrices(to, tile + (k + lane % 8) * pitch + 2 * row);
        else load_matrices(to, tile + (row + lane % 8) * pitch + 2 * k);
    }
};
typedef Operand<LeftSource, M, BM> Left;
typedef Operand<RightSource, N, BN> Right;

INLINE void multiply(float (&sums)[MI][2 * NI][4], int first_row, int first_k) {
    UNROLL
    for (int k = 0; k < 16 * KI; k += 16) {
        u32 right[NI][4];
        UNROLL
        for (int n = 0; n < NI; n++)
            Right::read(right[n], shared_base() + Left::bytes, 16 * n, first_k + k);
        UNROLL
        for (int m = 0; m < MI; m++) {
            u32 left[4];
            Left::read(left, shared_base(), first_row + 16 * m, first_k + k);
            UNROLL
            for (int n = 0; n < 2 * NI; n++)
                mma(sums[m][n], left, right[n / 2][n % 2], right[n / 2][n % 2 + 2]);
        }
    }
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const uindex number = hints.order(blockIdx.x, gridDim.x);
    const index batch =
        number / TILES_N % TOGETHER + number / (TILES_N * TOGETHER * TILES_M) * TOGETHER;
    const index first_m = number / (TILES_N * TOGETHER) % TILES_M * BM,
                first_n = number % TILES_N * BN;
    const int lane = threadIdx.x % 32, team = threadIdx.x / 32 / WARPS_M;
    const int first_row = threadIdx.x / 32 % WARPS_M * (16 * MI);
    const Overlap overlap(hints);
    prefetch_upcoming(hints);
    hints.wait_for_previous_kernel();

    float sums[MI][2 * NI][4] = {};
    Left left;
    Right right;
#pragma unroll 1
    for (index k = -BK; k < K; k += BK) {
        if (k >= 0) left.store(shared_memory), right.store(shared_memory + Left::bytes);
        if (k + BK < K)
            left.load(buffers, batch, first_m, k + BK), right.load(buffers, batch, first_n, k + BK);
        if (k < 0) continue;
        __syncthreads();
        multiply(sums, first_row, team * (16 * KI));
        __syncthreads();
    }

    // The teams add their sums in turn.
    float(*staged)[BN + 8] = (float(*)[BN + 8]) shared_memory;
#pragma unroll 1
    for (int turn = 0; turn < WARPS_K; turn++) {
        UNROLL
        for (int i = 0; i < MI * NI * 4 && team == turn; i++) {
            const int m = i / (4 * NI), n = i / 2 % (2 * NI), half = i % 2;
            float2 &to =
                (float2 &)staged[first_row + 16 * m + 8 * half + lane / 4][8 * n + lane % 4 * 2];
            const float2 before = turn ? to : float2{};
            to = {before.x + sums[m][n][2 * half], before.y + sums[m][n][2 * half + 1]};
        }
        __syncthreads();
    }
    constexpr int vectors = (N < BN ? N : BN) / WIDTH;
#pragma unroll 2
    for (u32 i = threadIdx.x; i < (M < BM ? M : BM) * vectors; i += THREADS) {
        const index m = first_m + i / vectors, n = first_n + i % vectors * WIDTH;
        if (m >= M || n >= N) continue;
        struct __align__(WIDTH < 4 ? 4 * WIDTH : 16) Vector {
            float sums[WIDTH];
        };
        const Vector own = (const Vector &)staged[i / vectors][i % vectors * WIDTH];
        Fetched fetched;
        fetch(buffers, batch * M + m, n, fetched);
        finish(buffers, batch * M + m, n, own.sums, fetched);
    }
}
