// Attention on tensor cores, with any bias and heads of up to 128. A warp takes 16 x MI queries
// through tiles of BN keys. With STAGED, the block's warps share those tiles in shared memory;
// without, each reads them where they lie, which suits short sequences.
//
// With SCALES_LATE, one step scales a score and subtracts the top one.
//
// No operand is ever transposed. A sum may be taken in any order, so lanes load q and k in whole
// 16-byte pieces. And a lane loads V_RUN neighbouring values, which makes its results neighbours.
constexpr int KEY_CHUNKS = (HEAD_SIZE + 31) / 32, V_RUN = VALUE_SIZE % 64 ? 4 : 8;
constexpr int VALUE_CHUNKS = (VALUE_SIZE + 8 * V_RUN - 1) / (8 * V_RUN);
constexpr int STEPS = (KEYS + BN - 1) / BN, WARPS = THREADS / 32;
constexpr int HALVES = QUERIES > 8 ? 2 : 1; // of a block of 16 queries
constexpr uindex WARP_TILES = (QUERIES + 16 * MI - 1) / (16 * MI);
constexpr uindex HEAD_WARPS = STAGED ? (WARP_TILES + WARPS - 1) / WARPS * WARPS : WARP_TILES;
// In bytes, and such that loads do not conflict.
constexpr int K_PITCH = 64 * KEY_CHUNKS | 64, V_PITCH = 16 * V_RUN * VALUE_CHUNKS + 16;
constexpr int STAGE_BYTES = BN * (K_PITCH + V_PITCH);
constexpr float LOG2_E = 1.44269504f;

// Keys past the end repeat the last one, and get no weight.
INLINE index key_row(index head, index key) {
    return head * KEYS + (KEYS % BN ? min(key, KEYS - 1) : key);
}

template <int n, class T> INLINE void load_or_zero(Run<T, n> &to, const T *from, bool exists) {
    to = {};
    if (exists) load_run(to, from);
}

template <int columns, int pitch, class Locate>
INLINE void stage_rows(u32 to, index head, index first_key, Locate locate) {
    constexpr int pieces = columns / 8;
    UNROLL
    for (int first = 0; first < BN * pieces; first += THREADS) {
        const u32 i = first + threadIdx.x, row = i / pieces, piece = i % pieces;
        if (first + THREADS <= BN * pieces || i < BN * pieces)
            copy_piece(to + row * pitch + 16 * piece,
                       locate(key_row(head, first_key + row), 8 * piece), true);
    }
}

struct Rows {
    const Buffers &buffers;
    index head, first_query; // the head counts on through the images
    int line, part;          // lane / 4 and lane % 4
    Run<In0, 8> queries[MI][2][KEY_CHUNKS];
    Run<In2, V_RUN> held_values[STAGED ? 1 : BN / 16][VALUE_CHUNKS][4];
    float bias[MI][BN / 8][4], scores[MI][BN / 8][4], values[MI][VALUE_CHUNKS][V_RUN][4];
    float top[MI][2], total[MI][2];

    __device__ index query(int m, int half) const { return first_query + 16 * m + 8 * half + line; }
    __device__ index query_row(int m, int half) const {
        return head * QUERIES + min(query(m, half), QUERIES - 1);
    }

    __device__ void stage(int step) const {
        const u32 to = shared_base() + step % 2 * STAGE_BYTES;
        stage_rows<HEAD_SIZE, K_PITCH>(to, head, step * BN,
                                       [&](index r, index c) { return buffers.in1 + k_at(r, c); });
        stage_rows<VALUE_SIZE, V_PITCH>(to + BN * K_PITCH, head, step * BN,
                                        [&](index r, index c) { return buffers.in2 + v_at(r, c); });
        commit_copies();
    }

    __device__ __forceinline__ void load_queries() {
        UNROLL
        for (int r = 0; r < 2 * MI; r++) {
            UNROLL
            for (int c = 0; c < KEY_CHUNKS; c++)
                load_or_zero(queries[r / 2][r % 2][c],
                             buffers.in0 + q_at(query_row(r / 2, r % 2), 32 * c + 8 * part),
                             r % 2 < HALVES &&
                                 (HEAD_SIZE % 32 == 0 || 32 * c + 8 * part < HEAD_SIZE));
            top[r / 2][r % 2] = -infinity(), total[r / 2][r % 2] = 0;
            UNROLL
            for (int i = 0; i < VALUE_CHUNKS * V_RUN * 2; i++)
                values[r / 2][i / 2 / V_RUN][i / 2 % V_RUN][r % 2 * 2 + i % 2] = 0;
        }
    }

    __device__ __forceinline__ void load_bias(int step) {
#ifdef HAS_BIAS
        UNROLL
        for (int i = 0; i < MI * BN / 2; i++) {
            const int m = i / (BN / 2), j = i / 4 % (BN / 8);
            float one[1] = {};
            if (8 * j < KEYS && i / 2 % 2 < HALVES)
                read3(buffers, query_row(m, i / 2 % 2),
                      min(step * BN + 8 * j + 2 * part + i % 2, (int)KEYS - 1), one);
            bias[m][j][i % 4] = one[0];
        }
#endif
    }

    // For 16 keys: those numbered 2 * part, one more, and 8 more than each.
    __device__ __forceinline__ void load_values(int step, int group, int chunk,
                                                Run<In2, V_RUN> (&to)[4]) const {
        const int column = (8 * chunk + line) * V_RUN;
        UNROLL
        for (int i = 0; i < 4; i++) {
            const int key = 16 * group + i / 2 * 8 + 2 * part + i % 2;
            const char *staged = shared_memory + step % 2 * STAGE_BYTES + BN * K_PITCH;
            load_or_zero(to[i],
                         STAGED ? (const In2 *)(staged + key * V_PITCH) + column
                                : buffers.in2 + v_at(key_row(head, step * BN + key), column),
                         16 * group + i / 2 * 8 < KEYS &&
                             (VALUE_SIZE % 32 == 0 || column < VALUE_SIZE));
        }
    }

    __device__ __forceinline__ void score(int step) {
        UNROLL
        for (int j = 0; j < BN / 8; j++) {
            UNROLL
            for (int i = 0; i < 4 * MI; i++) scores[i / 4][j][i % 4] = 0;
            UNROLL
            for (int c = 0; c < KEY_CHUNKS && 8 * j < KEYS; c++) {
                const int key = 8 * j + line, column = 32 * c + 8 * part;
                const char *staged = shared_memory + step % 2 * STAGE_BYTES;
                Run<In1, 8> k;
                load_or_zero(k,
                             STAGED ? (const In1 *)(staged + key * K_PITCH) + column
                                    : buffers.in1 + k_at(key_row(head, step * BN + key), column),
                             HEAD_SIZE % 32 == 0 || column < HEAD_SIZE);
                UNROLL
                for (int i = 0; i < 2 * MI; i++) {
                    const u32 *low = queries[i / 2][0][c].word + i % 2 * 2;
                    const u32 *high = queries[i / 2][1][c].word + i % 2 * 2;
                    mma(scores[i / 2][j], {low[0], high[0], low[1], high[1]}, k.word[i % 2 * 2],
                        k.word[i % 2 * 2 + 1]);
                }
            }
        }
    }

    __device__ __forceinline__ void scale_and_add_bias() {
        UNROLL
        for (int i = 0; i < MI * BN / 2; i++) {
            const int m = i / (BN / 2), j = i / 4 % (BN / 8);
            scores[m][j][i % 4] =
                biased(scores[m][j][i % 4], SCALE, BIASED ? bias[m][j][i % 4] : 0);
        }
    }

    __device__ __forceinline__ void hide_missing_keys() {
        UNROLL
        for (int i = 0; i < MI * BN / 2; i++) {
            const int m = i / (BN / 2), j = i / 4 % (BN / 8);
            if (8 * j + 8 > KEYS % BN && 8 * j + 2 * part + i % 2 >= KEYS % BN)
                scores[m][j][i % 4] = -infinity();
        }
    }

    // Turns one row's scores into weights relative to the top score so far, in place.
    __device__ __forceinline__ void exponentiate(int m, int half) {
        float highest = -infinity(), sum = 0;
        UNROLL
        for (int i = 0; i < BN / 4; i++)
            highest = fmaxf(highest, scores[m][i / 2][2 * half + i % 2]);
        highest = fmaxf(top[m][half], row_max(highest) * (SCALES_LATE ? SCALE_LOG2 : 1));
        // A mask may be the lowest float, which must not be scaled before it is subtracted.
        const float origin = highest == -infinity() ? 0 : highest;
        const float shrink = fast_exp2((top[m][half] - origin) * (SCALES_LATE ? 1 : LOG2_E));
        UNROLL
        for (int i = 0; i < BN / 4; i++) {
            float &x = scores[m][i / 2][2 * half + i % 2];
            x = fast_exp2(SCALES_LATE ? fmaf(x, SCALE_LOG2, -origin) : (x - origin) * LOG2_E);
            sum += x;
        }
        top[m][half] = highest, total[m][half] = fmaf(total[m][half], shrink, sum);
        UNROLL
        for (int i = 0; i < VALUE_CHUNKS * V_RUN * 2 && STEPS > 1; i++)
            values[m][i / 2 / V_RUN][i / 2 % V_RUN][2 * half + i % 2] *= shrink;
    }

    __device__ __forceinline__ void add_values(int step, int group) {
        u32 weights[MI][4];
        UNROLL
        for (int i = 0; i < 4 * MI; i++) {
            const float *pair = scores[i / 4][2 * group + i / 2 % 2] + i % 2 * 2;
            weights[i / 4][i % 4] = pack<In0>(pair[0], pair[1]);
        }
        UNROLL
        for (int c = 0; c < VALUE_CHUNKS; c++) {
            Run<In2, V_RUN>(&v)[4] = held_values[STAGED ? 0 : group][c];
            if (STAGED) load_values(step, group, c, v);
            UNROLL
            for (int i = 0; i < V_RUN; i++) {
                const u32 halves = i % 2 ? 0x7632 : 0x5410;
                const u32 low = __byte_perm(v[0].word[i / 2], v[1].word[i / 2], halves);
                const u32 high = __byte_perm(v[2].word[i / 2], v[3].word[i / 2], halves);
                UNROLL
                for (int m = 0; m < MI; m++) mma(values[m][c][i], weights[m], low, high);
            }
        }
    }

    __device__ __forceinline__ void attend(int step, bool is_last) {
        UNROLL
        for (int i = 0; i < BN / 16 * VALUE_CHUNKS && !STAGED; i++)
            load_values(step, i / VALUE_CHUNKS, i % VALUE_CHUNKS,
                        held_values[i / VALUE_CHUNKS][i % VALUE_CHUNKS]);
        score(step);
        if (!SCALES_LATE) scale_and_add_bias();
        if (KEYS % BN && is_last) hide_missing_keys();
        UNROLL
        for (int r = 0; r < 2 * MI; r++)
            if (r % 2 < HALVES) exponentiate(r / 2, r % 2);
        UNROLL
        for (int group = 0; group < BN / 16; group++) add_values(step, group);
    }

    __device__ __forceinline__ void store(int m, int half) const {
        const float sum = row_sum(total[m][half]), inverse = sum == 0 ? 0 : 1 / sum;
        const index row = (head / HEADS * QUERIES + query(m, half)) * HEADS + head % HEADS;
        UNROLL
        for (int first = 0; first < VALUE_CHUNKS * 2 * V_RUN; first += 8) {
            const int c = first / (2 * V_RUN), within = first % (2 * V_RUN);
            const int column = (4 * c + part) * 2 * V_RUN + within;
            if (query(m, half) >= QUERIES || column >= VALUE_SIZE) continue;
            float result[8];
            UNROLL
            for (int i = 0; i < 8; i++)
                result[i] =
                    inverse * values[m][c][(within + i) % V_RUN][2 * half + (within + i) / V_RUN];
            Fetched fetched;
            fetch(buffers, row, column, fetched);
            finish(buffers, row, column, result, fetched);
        }
    }
};

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const uindex warp = (uindex)blockIdx.x * WARPS + threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    const bool exists = warp < BATCH * HEADS * HEAD_WARPS;
    Rows rows = {buffers, (index)(warp / HEAD_WARPS), (index)(warp % HEAD_WARPS) * 16 * MI,
                 lane / 4, lane % 4};
    let_next_kernel_start();
    if (threadIdx.x == 0) hints.prefetch();
    if (!CONSTANT_BIAS || !exists) wait_for_previous_kernel();
    if (!exists) return;
    rows.load_bias(0);
    wait_for_previous_kernel();
    if (STAGED) rows.stage(0);
    rows.load_queries();
#pragma unroll 1
    for (int step = 0; step + 1 < STEPS; step++) {
        if (STAGED) await_copies<0>(), rows.stage(step + 1);
        rows.attend(step, false);
        rows.load_bias(step + 1);
    }
    if (STAGED) await_copies<0>();
    rows.attend(STEPS - 1, true);
    UNROLL
    for (int r = 0; r < 2 * MI; r++)
        if (r % 2 < HALVES) rows.store(r / 2, r % 2);
}
