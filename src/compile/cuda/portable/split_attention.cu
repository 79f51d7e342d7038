// FP32 attention on tensor cores, from split operands (split.cuh), with any bias. A warp takes 16
// queries through tiles of BN keys, which the block splits once into shared memory. Unless it
// CORRECTS, only their TF32 parts are multiplied.
//
// A sum may be taken in any order, so lanes load four neighbours at a time, of q, k and v alike.
constexpr int KEY_CHUNKS = (HEAD_SIZE + 15) / 16, VALUE_CHUNKS = (VALUE_SIZE + 31) / 32;
constexpr int STEPS = (KEYS + BN - 1) / BN, BLOCK_QUERIES = THREADS / 2;
constexpr uindex HEAD_BLOCKS = (QUERIES + BLOCK_QUERIES - 1) / BLOCK_QUERIES;
// Pitches are in pieces of 16 bytes, and such that loads do not conflict. A tile has two planes.
constexpr int K_PLANE = BN * K_PITCH, V_PLANE = BN * V_PITCH, V_AT = 2 * K_PLANE;
constexpr float LOG2_E = 1.44269504f;

INLINE uint4 *pieces() { return (uint4 *)shared_memory; }

// A thread's part of a tile, on its way from memory. Past the last key or column it is zero.
template <int columns, int row_pieces> struct Staged {
    static constexpr int count = (BN * row_pieces + THREADS - 1) / THREADS;
    float held[count][4];

    static __device__ int row(int i) { return (threadIdx.x + i * THREADS) / row_pieces; }
    static __device__ int piece(int i) { return (threadIdx.x + i * THREADS) % row_pieces; }

    template <class Read> __device__ void load(index head, int step, Read read) {
        UNROLL
        for (int i = 0; i < count; i++) {
            const index key = step * BN + row(i);
            held[i][0] = held[i][1] = held[i][2] = held[i][3] = 0;
            if (row(i) < BN && key < KEYS && 4 * piece(i) < columns)
                read(head * KEYS + key, 4 * piece(i), held[i]);
        }
    }
    __device__ void store(uint4 *to, int pitch) const {
        UNROLL
        for (int i = 0; i < count; i++) {
            u32 high[4], pairs[4];
            UNROLL
            for (int k = 0; k < 4; k++)
                high[k] = __float_as_uint(held[i][k]), pairs[k] = split<false>(high[k]);
            if (BN * row_pieces % THREADS && row(i) >= BN) continue;
            to[row(i) * pitch + piece(i)] = {high[0], high[1], high[2], high[3]};
            if (CORRECTS)
                to[(BN + row(i)) * pitch + piece(i)] = {pairs[0], pairs[1], pairs[2], pairs[3]};
        }
    }
};

// A left operand of 16 rows by 8 along the sum.
struct Left {
    u32 high[4], pairs[4];
    // Two numbers of each of the lane's rows.
    __device__ void set(float upper0, float upper1, float lower0, float lower1) {
        const float in_order[4] = {upper0, lower0, upper1, lower1};
        UNROLL
        for (int i = 0; i < 4; i++)
            high[i] = __float_as_uint(in_order[i]), pairs[i] = split<true>(high[i]);
    }
};

struct Rows {
    const Buffers &buffers;
    index head, first_query; // the head counts on through the images
    int line, part;          // lane / 4 and lane % 4
    Left queries[KEY_CHUNKS][2];
    float scores[BN / 8][4], values[VALUE_CHUNKS][4][4], top[2], total[2], shrink[2];

    __device__ index query(int half) const { return first_query + 8 * half + line; }
    __device__ index query_row(int half) const {
        return head * QUERIES + min(query(half), QUERIES - 1);
    }

    __device__ __forceinline__ void load_queries() {
        UNROLL
        for (int c = 0; c < KEY_CHUNKS; c++) {
            float q[2][4] = {};
            UNROLL
            for (int half = 0; half < 2; half++)
                if (16 * c + 4 * part < HEAD_SIZE)
                    read0(buffers, query_row(half), 16 * c + 4 * part, q[half]);
            queries[c][0].set(q[0][0], q[0][1], q[1][0], q[1][1]);
            queries[c][1].set(q[0][2], q[0][3], q[1][2], q[1][3]);
        }
        top[0] = top[1] = -infinity();
    }

    __device__ __forceinline__ void score(int step) {
        float corrections[BN / 8][4] = {};
        UNROLL
        for (int i = 0; i < BN / 2; i++) scores[i / 4][i % 4] = 0;
        UNROLL
        for (int i = 0; i < KEY_CHUNKS * (BN / 8); i++) {
            const int c = i / (BN / 8), j = i % (BN / 8);
            const uint4 *at = pieces() + (8 * j + line) * K_PITCH + 4 * c + part;
            const uint4 high = at[0], pairs = at[K_PLANE];
            mma<float>(scores[j], queries[c][0].high, high.x, high.y);
            if (CORRECTS) mma<bf16>(corrections[j], queries[c][0].pairs, pairs.x, pairs.y);
            mma<float>(scores[j], queries[c][1].high, high.z, high.w);
            if (CORRECTS) mma<bf16>(corrections[j], queries[c][1].pairs, pairs.z, pairs.w);
        }
        UNROLL
        for (int i = 0; i < BN / 2; i++) {
            const index key = step * BN + i / 4 * 8 + 2 * part + i % 2;
            const float bias = bias_of(buffers, query_row(i / 2 % 2), min(key, KEYS - 1));
            float &x = scores[i / 4][i % 4];
            x = biased(x + corrections[i / 4][i % 4], SCALE, bias);
            if (KEYS % BN && key >= KEYS) x = -infinity();
        }
    }

    // Turns one row's scores into weights relative to the top score so far, in place.
    __device__ __forceinline__ void exponentiate(int half) {
        float highest = top[half], sum = 0;
        UNROLL
        for (int i = 0; i < BN / 4; i++) highest = fmaxf(highest, scores[i / 2][2 * half + i % 2]);
        highest = row_max(highest);
        const float origin = highest == -infinity() ? 0 : highest;
        shrink[half] = fast_exp2((top[half] - origin) * LOG2_E);
        UNROLL
        for (int i = 0; i < BN / 4; i++) {
            float &x = scores[i / 2][2 * half + i % 2];
            x = fast_exp2((x - origin) * LOG2_E);
            sum += x;
        }
        top[half] = highest, total[half] = fmaf(total[half], shrink[half], sum);
    }

    // Column 4 * line + i of a chunk goes into its i-th product, so a lane's sums are 8 neighbours.
    __device__ __forceinline__ void add_values() {
        Left weights[BN / 8];
        UNROLL
        for (int j = 0; j < BN / 8; j++)
            weights[j].set(scores[j][0], scores[j][1], scores[j][2], scores[j][3]);
        UNROLL
        for (int c = 0; c < VALUE_CHUNKS; c++) {
            float sums[4][4] = {};
            UNROLL
            for (int i = CORRECTS ? 0 : BN / 8; i < BN / 4; i++) {
                const int j = i % (BN / 8);
                const bool is_correction = i < BN / 8; // first, while the sums are small
                const uint4 *at = pieces() + V_AT + is_correction * V_PLANE +
                                  (8 * j + 2 * part) * V_PITCH + 8 * c + line;
                const uint4 even = at[0], odd = at[V_PITCH];
                const u32 b0[] = {even.x, even.y, even.z, even.w},
                          b1[] = {odd.x, odd.y, odd.z, odd.w};
                UNROLL
                for (int n = 0; n < 4; n++) {
                    if (is_correction) mma<bf16>(sums[n], weights[j].pairs, b0[n], b1[n]);
                    else mma<float>(sums[n], weights[j].high, b0[n], b1[n]);
                }
            }
            UNROLL
            for (int i = 0; i < 16; i++)
                values[c][i / 4][i % 4] =
                    fmaf(values[c][i / 4][i % 4], shrink[i / 2 % 2], sums[i / 4][i % 4]);
        }
    }

    __device__ __forceinline__ void store(int half) const {
        const float sum = row_sum(total[half]);
        const index row = (head / HEADS * QUERIES + query(half)) * HEADS + head % HEADS;
        UNROLL
        for (int v = 0; v < 2 * VALUE_CHUNKS; v++) {
            const int column = v / 2 * 32 + 8 * part + v % 2 * 4;
            if (query(half) >= QUERIES || column >= VALUE_SIZE) continue;
            float result[4];
            UNROLL
            for (int i = 0; i < 4; i++)
                result[i] = sum == 0 ? 0 : values[v / 2][i][2 * half + v % 2] / sum;
            Fetched fetched;
            fetch(buffers, row, column, fetched);
            finish(buffers, row, column, result, fetched);
        }
    }
};

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const int lane = threadIdx.x % 32;
    const index first_query = blockIdx.x % HEAD_BLOCKS * BLOCK_QUERIES + threadIdx.x / 32 * 16;
    Rows rows = {buffers, (index)(blockIdx.x / HEAD_BLOCKS), first_query, lane / 4, lane % 4};
    Staged<HEAD_SIZE, 4 * KEY_CHUNKS> keys;
    Staged<VALUE_SIZE, 8 * VALUE_CHUNKS> values;
    const auto load = [&](int step) {
        keys.load(rows.head, step,
                  [&](index r, index c, float(&x)[4]) { read1(buffers, r, c, x); });
        values.load(rows.head, step,
                    [&](index r, index c, float(&x)[4]) { read2(buffers, r, c, x); });
    };
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();
    load(0);
    rows.load_queries();
    prefetch_upcoming(hints);
#pragma unroll 1
    for (int step = 0; step < STEPS; step++) {
        __syncthreads();
        keys.store(pieces(), K_PITCH);
        values.store(pieces() + V_AT, V_PITCH);
        __syncthreads();
        load(step + 1);
        rows.score(step);
        rows.exponentiate(0);
        rows.exponentiate(1);
        rows.add_values();
    }
    rows.store(0);
    rows.store(1);
}
