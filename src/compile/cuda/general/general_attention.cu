// Any attention, in true FP32, with a running softmax so that no scores are stored. A warp takes 8
// queries; its lanes are 32 keys while scoring, and columns of v while summing. A block makes up to
// 32 x RUNS columns of the result.
constexpr int QUERY_TILE = THREADS / 4,
              HEAD_TILE = HEAD_SIZE < 64 ? (HEAD_SIZE ? HEAD_SIZE : 1) : 64;
constexpr int COLUMN_TILE = 32 * RUNS;
constexpr uindex TILES_Q = (QUERIES + QUERY_TILE - 1) / QUERY_TILE;
constexpr uindex TILES_E = (VALUE_SIZE + COLUMN_TILE - 1) / COLUMN_TILE;

struct __align__(16) Eight {
    float at[8];
};

// Calls `store(row, column, number)` for a tile of an operand, with zeros outside it.
template <int rows, int columns, class Read, class Store>
INLINE void load_tile(Read read, index first_row, index rows_left, index first_column,
                      index columns_left, Store store) {
#pragma unroll 8
    for (int i = threadIdx.x; i < rows * columns; i += THREADS) {
        const int row = i / columns, column = i % columns;
        float x[1] = {};
        if (row < rows_left && column < columns_left)
            read(first_row + row, first_column + column, x);
        store(row, column, x[0]);
    }
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    __shared__ Eight q_tile[THREADS / 32][HEAD_TILE], weights[THREADS / 32][32];
    __shared__ float k_tile[HEAD_TILE][33], v_tile[32][COLUMN_TILE];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const index first_column = blockIdx.x % TILES_E * COLUMN_TILE;
    const index first_query = blockIdx.x / TILES_E % TILES_Q * QUERY_TILE;
    const index head = blockIdx.x / TILES_E / TILES_Q; // counting on through the images
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();

    float sums[8][RUNS] = {}, totals[8] = {}, tops[8];
    UNROLL
    for (int i = 0; i < 8; i++) tops[i] = -infinity();
    for (index first_key = 0; first_key < KEYS; first_key += 32) {
        float scores[8] = {};
        __syncthreads();
        load_tile<32, COLUMN_TILE>([&](index r, index c, float(&x)[1]) { read2(buffers, r, c, x); },
                                   head * KEYS + first_key, KEYS - first_key, first_column,
                                   VALUE_SIZE - first_column,
                                   [&](int r, int c, float x) { v_tile[r][c] = x; });
        for (index first_d = 0; first_d == 0 || first_d < HEAD_SIZE; first_d += HEAD_TILE) {
            if (first_d > 0) __syncthreads();
            if (first_key == 0 || HEAD_SIZE > HEAD_TILE)
                load_tile<QUERY_TILE, HEAD_TILE>(
                    [&](index r, index c, float(&x)[1]) { read0(buffers, r, c, x); },
                    head * QUERIES + first_query, QUERIES - first_query, first_d,
                    HEAD_SIZE - first_d,
                    [&](int r, int c, float x) { q_tile[r / 8][c].at[r % 8] = x; });
            load_tile<32, HEAD_TILE>(
                [&](index r, index c, float(&x)[1]) { read1(buffers, r, c, x); },
                head * KEYS + first_key, KEYS - first_key, first_d, HEAD_SIZE - first_d,
                [&](int r, int c, float x) { k_tile[c][r] = x; });
            __syncthreads();
#pragma unroll 8
            for (int d = 0; d < HEAD_TILE; d++) {
                const Eight q = q_tile[warp][d];
                UNROLL
                for (int i = 0; i < 8; i++) scores[i] += q.at[i] * k_tile[d][lane];
            }
        }

        float highest[8];
        UNROLL
        for (int i = 0; i < 8; i++) {
            const index row = head * QUERIES + min(first_query + 8 * warp + i, QUERIES - 1);
            const float bias = bias_of(buffers, row, min(first_key + lane, KEYS - 1));
            scores[i] = first_key + lane < KEYS ? biased(scores[i], SCALE, bias) : -infinity();
            highest[i] = larger(scores[i], tops[i]);
        }
        combine_lanes<MAXIMUM, 1, 32>(highest);
        Eight own;
        UNROLL
        for (int i = 0; i < 8; i++) {
            const float top = highest[i] == -infinity() ? 0 : highest[i],
                        fade = expf(tops[i] - top);
            own.at[i] = expf(scores[i] - top);
            totals[i] = totals[i] * fade + own.at[i];
            tops[i] = highest[i];
            UNROLL
            for (int j = 0; j < RUNS; j++) sums[i][j] *= fade;
        }
        weights[warp][lane] = own;
        __syncwarp();
#pragma unroll 8
        for (int key = 0; key < 32; key++) {
            const Eight weight = weights[warp][key];
            UNROLL
            for (int i = 0; i < 8; i++) {
                UNROLL
                for (int j = 0; j < RUNS; j++)
                    sums[i][j] += weight.at[i] * v_tile[key][lane + 32 * j];
            }
        }
    }

    combine_lanes<SUM, 1, 32>(totals);
    UNROLL
    for (int i = 0; i < 8; i++) {
        const index query = first_query + 8 * warp + i;
        const index row = (head / HEADS * QUERIES + query) * HEADS + head % HEADS;
        UNROLL
        for (int j = 0; j < RUNS; j++) {
            const index column = first_column + lane + 32 * j;
            if (query >= QUERIES || column >= VALUE_SIZE) continue;
            const float result[1] = {totals[i] == 0 ? 0 : sums[i][j] / totals[i]};
            Fetched fetched;
            fetch(buffers, row, column, fetched);
            finish(buffers, row, column, result, fetched);
        }
    }
}
