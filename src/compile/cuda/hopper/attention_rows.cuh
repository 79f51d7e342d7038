// A warpgroup of hopper_attention.cu: scores, their softmax, and the weighted values.

// Scores are kept unscaled, unless a bias is added to them. This takes them to powers of two.
INLINE float to_exponent(const Buffers &buffers) { return BIASED ? 1.44269504f : SCALE_LOG2; }
// What a row's scores are measured from. A mask may hide all of them.
INLINE float origin_of(float top) { return BIASED && top == -infinity() ? 0 : top; }

INLINE float inverse_of(float total) { return BIASED && total == 0 ? 0 : __fdividef(1.f, total); }

// Where 8 values of one query go, and what their epilogue reads.
struct Destination {
    bool exists;
    index row, column;
    Fetched fetched;

    __device__ __forceinline__ void find(const Buffers &buffers, const Place &place, int query,
                                         int first) {
        exists = place.first_query + query < QUERIES && first < COLUMNS &&
                 place.first_column + first < VALUE_SIZE;
        query = min(place.first_query + query, QUERIES - 1);
        column = min(place.first_column + first, VALUE_SIZE - 8);
        row = ((index)place.batch * QUERIES + query) * HEADS + place.head;
        fetch(buffers, row, column, fetched);
    }
    // With no branch between calls, their latencies overlap.
    __device__ __forceinline__ void finish(const Buffers &buffers, float (&result)[8],
                                           float inverse, Overflow<OVERFLOW_TEST> &overflow) const {
        UNROLL
        for (int i = 0; i < 8; i++) result[i] *= inverse;
        finish_if(exists, buffers, row, column, result, fetched, overflow);
    }
};

INLINE void finish_values(const Buffers &buffers, const Place &place, int query, int column,
                          float (&result)[8], float inverse, Overflow<OVERFLOW_TEST> &overflow) {
    Destination to;
    to.find(buffers, place, query, column);
    to.finish(buffers, result, inverse, overflow);
}

// One thread's share of 64 queries: parts of two rows.
struct Rows {
    const Buffers &buffers;
    u32 base, queries;
    int lane;
    index bias_rows[2];
    RowBias bias[2];
    float scores[BN / 2], values[COLUMNS / 2], top[2], total[2], shrink[2];
    bool has_shrunk;
    u32 weights[WEIGHT_SLICES][4];
    // For SPLIT: the weights' BF16 pairs, and the values of one tile.
    u32 corrections[WEIGHT_SLICES][4];
    float tile_values[COLUMNS / 2];

    __device__ explicit Rows(const Buffers &buffers) : buffers(buffers) {}

    __device__ void release(u32 full, const Ring<STAGES> &ring) const {
        if (lane == 0) barrier_arrive(base + full + TO_EMPTY + 8 * ring.slot);
    }

    __device__ __forceinline__ void issue_scores(const Ring<STAGES> &ring) {
        barrier_wait(base + K_FULL + 8 * ring.slot, ring.parity);
        const u64 keys = tile_descriptor(base + ring.slot * KEY_CHUNKS * CHUNK_BYTES);
        mma_begin();
        constexpr int slices = (4 * HEAD_SIZE + CHUNK_K - 1) / CHUNK_K;
        const auto at = [](int k, int chunk_bytes) {
            return k / 4 * (chunk_bytes / 16) + k % 4 * 2;
        };
        UNROLL
        for (int k = 0; CORRECTS && k < slices; k++)
            mma_correction(scores, tile_descriptor(queries) + at(2 * KEY_CHUNKS + k, Q_CHUNK_BYTES),
                           keys + at(2 * KEY_CHUNKS + k, CHUNK_BYTES), k);
        UNROLL
        for (int k = 0; k < slices; k++)
            mma(scores, tile_descriptor(queries) + at(k, Q_CHUNK_BYTES), keys + at(k, CHUNK_BYTES),
                CORRECTS || k);
        mma_commit();
    }

    // It arrives while the scores are multiplied.
    __device__ __forceinline__ void load_bias(int step) {
        UNROLL
        for (int r = 0; r < 2; r++) bias[r].load(buffers, bias_rows[r], step * BN);
    }

    // Of score i, within its tile.
    __device__ int key_of(int i) const { return i / 4 * 8 + lane % 4 * 2 + i % 2; }

    __device__ __forceinline__ void hide_absent_keys(int step) {
        if (KEYS % BN == 0 || step < STEPS - 1) return;
        UNROLL
        for (int i = KEYS % BN / 8 * 4; i < BN / 2; i++)
            if (key_of(i) >= KEYS % BN) scores[i] = -infinity();
    }

    // Turns scores into weights relative to `top`, in place, and gives each row's sum.
    __device__ __forceinline__ void exponentiate(float (&row_sums)[2]) {
        const float unit = to_exponent(buffers);
        float sums[4];
        UNROLL
        for (int i = 0; i < BN / 2; i++) {
            // A mask may be the lowest float, which must not be scaled before it is subtracted.
            // That is also the more accurate order.
            const float origin = origin_of(top[i / 2 % 2]);
            scores[i] = fast_exp2(BIASED || SPLIT ? (scores[i] - origin) * unit
                                                  : fmaf(scores[i], unit, origin * -unit));
            sums[i % 4] = i < 4 ? scores[i] : sums[i % 4] + scores[i];
        }
        row_sums[0] = sums[0] + sums[1], row_sums[1] = sums[2] + sums[3];
    }

    __device__ __forceinline__ void move_top(int r, float new_top) {
        shrink[r] = fast_exp2((top[r] - origin_of(new_top)) * to_exponent(buffers));
        top[r] = new_top, total[r] *= shrink[r];
    }

    __device__ __forceinline__ void find_top_and_exponentiate() {
        float next[4] = {top[0], top[0], top[1], top[1]}, sums[2];
        UNROLL
        for (int i = 0; i < BN / 2; i++) next[i % 4] = fmaxf(next[i % 4], scores[i]);
        // Weights may grow to 256 before the top is moved, which after the first tile is rare.
        const float highest[2] = {fmaxf(next[0], next[1]), fmaxf(next[2], next[3])};
        const float growth = fmaxf(highest[0] - top[0], highest[1] - top[1]) * to_exponent(buffers);
        has_shrunk = __any_sync(~0u, !(growth <= 8));
        UNROLL
        for (int r = 0; r < 2; r++)
            if (has_shrunk) move_top(r, row_max(highest[r]));
        exponentiate(sums);
        total[0] += sums[0], total[1] += sums[1];
    }

    // Slowly, without the tensor cores, which only a whole warpgroup could ask.
    __device__ __forceinline__ void score_again(const Ring<STAGES> &ring) {
        const auto piece = [&](u32 tile, u32 chunk_bytes, u32 row, u32 k) {
            const u32 at = tile + k / 8 * chunk_bytes + 128 * row + 16 * (k % 8 ^ row % 8);
            return *(const uint4 *)(shared_memory + at);
        };
        const auto dot = [](u32 a, u32 b) {
            return unpack<In0>(a).x * unpack<In0>(b).x + unpack<In0>(a).y * unpack<In0>(b).y;
        };
#pragma unroll 1
        for (int i = 0; i < BN / 2; i++) {
            const u32 query = threadIdx.x / 32 % 4 * 16 + i / 2 % 2 * 8 + lane / 4;
            float score = 0;
#pragma unroll 1
            for (u32 k = 0; k < HEAD_SIZE / 8; k++) {
                const uint4 a = piece(queries - base, Q_CHUNK_BYTES, query, k);
                const uint4 b =
                    piece(ring.slot * KEY_CHUNKS * CHUNK_BYTES, CHUNK_BYTES, key_of(i), k);
                score += dot(a.x, b.x) + dot(a.y, b.y) + dot(a.z, b.z) + dot(a.w, b.w);
            }
            UNROLL
            for (int other = 0; other < BN / 2; other++)
                if (other == i) scores[other] = score;
        }
    }

    // Keeps the top of earlier tiles, and mends weights that turn out too large for 16 bits. False
    // when they were too large even for a float, and so are lost.
    __device__ __forceinline__ bool exponentiate_by_guess() {
        float sums[2];
        exponentiate(sums);
        const float largest = fmaxf(sums[0], sums[1]);
        has_shrunk = __any_sync(~0u, largest > 0x1p13f);
        if (has_shrunk) {
            if (__any_sync(~0u, largest > 0x1p100f)) return false;
            UNROLL
            for (int r = 0; r < 2; r++) {
                const float growth = __log2f(fmaxf(row_max(sums[r]), 1.f));
                move_top(r, top[r] + __fdividef(growth, to_exponent(buffers)));
                sums[r] *= shrink[r];
            }
            UNROLL
            for (int i = 0; i < BN / 2; i++) scores[i] *= shrink[i / 2 % 2];
        }
        total[0] += sums[0], total[1] += sums[1];
        return true;
    }

    // Turns the scores into weights, and releases their keys.
    __device__ __forceinline__ void soften(const Ring<STAGES> &ring, int step, bool is_first) {
        const bool guesses = GUESSES_TOP && !is_first;
        if (!guesses) release(K_FULL, ring);
        pin(scores);
        UNROLL
        for (int i = 0; BIASED && i < BN / 2; i++)
            scores[i] = biased(scores[i], SCALE, bias[i / 2 % 2].at(i / 4 * 2 + i % 2));
        hide_absent_keys(step);
        bool is_done = false;
        if constexpr (GUESSES_TOP)
            if (guesses) {
                is_done = exponentiate_by_guess();
                if (!is_done) score_again(ring), hide_absent_keys(step), __syncwarp();
                release(K_FULL, ring);
            }
        if (!is_done) find_top_and_exponentiate();
    }

    // The layout of sums is already that of an operand in registers.
    __device__ __forceinline__ void narrow_weights() {
        UNROLL
        for (int i = 0; i < 4 * WEIGHT_SLICES; i++) {
            u32 &word = weights[i / 4][i % 4];
            if constexpr (SPLIT) {
                word = __float_as_uint(scores[i / 4 * 4 + i % 2 * 2 + i / 2 % 2]);
                corrections[i / 4][i % 4] = split<true>(word);
            } else {
                word = pack<In0>(scores[2 * i], scores[2 * i + 1]);
            }
        }
        pin(weights);
        if (CORRECTS) pin(corrections);
    }

    __device__ __forceinline__ void shrink_values() {
        if (has_shrunk) {
            UNROLL
            for (int i = 0; i < COLUMNS / 2; i++) values[i] *= shrink[i / 2 % 2];
        }
        pin(values);
    }

    __device__ __forceinline__ void issue_values(const Ring<STAGES> &ring) {
        barrier_wait(base + V_FULL + 8 * ring.slot, ring.parity);
        const u32 tile = base + V_AT + ring.slot * V_BYTES;
        const auto at = [&](int k) {
            return tile_descriptor(tile) + k / 4 * 16 * COLUMNS + k % 4 * 2;
        };
        mma_begin();
        UNROLL
        for (int k = 0; CORRECTS && k < WEIGHT_SLICES; k++)
            mma_correction(tile_values, corrections[k], at(k) + 8 * COLUMNS, k);
        UNROLL
        for (int k = 0; k < WEIGHT_SLICES; k++) {
            if (SPLIT) mma(tile_values, weights[k], at(k), CORRECTS || k);
            else mma(values, weights[k], tile_descriptor(tile, CHUNK_BYTES) + 128 * k, 1);
        }
        mma_commit();
    }

    __device__ __forceinline__ void await_values(const Ring<STAGES> &ring) {
        mma_wait<0>();
        if (SPLIT) pin(tile_values);
        UNROLL
        for (int i = 0; SPLIT && i < COLUMNS / 2; i++) values[i] += tile_values[i];
        pin(values);
        release(V_FULL, ring);
    }

    __device__ __forceinline__ void weigh(const Ring<STAGES> &ring, int step, bool is_first) {
        load_bias(step);
        issue_scores(ring);
        mma_wait<0>();
        soften(ring, step, is_first);
        narrow_weights();
        shrink_values();
    }

    // The last warpgroup gives the first its turn before each round, but not after the last.
    static __device__ void await_turn(int group) {
        if (TAKES_TURNS) asm volatile("bar.sync %0, 256;" ::"r"(2 + group) : "memory");
    }
    static __device__ void pass_turn(int group, int round) {
        if (TAKES_TURNS && (group < GROUPS - 1 || round < ROUNDS - 1))
            asm volatile("bar.arrive %0, 256;" ::"r"(2 + (group + 1) % GROUPS) : "memory");
    }

    __device__ __forceinline__ void attend(int group, u32 turn) {
        const int split = group / QUERY_GROUPS;
        UNROLL
        for (int i = 0; i < COLUMNS / 2; i++) values[i] = 0;
        top[0] = top[1] = -infinity(), total[0] = total[1] = 0;
        Ring<STAGES> ring(turn * STEPS + split);
        const Ring<Q_STAGES> query_ring(turn);
        queries = base + Q_AT + query_ring.slot * Q_BYTES + group % QUERY_GROUPS * 8192;
        barrier_wait(base + Q_FULL + 8 * query_ring.slot, query_ring.parity);
        if (group == GROUPS - 1) pass_turn(group, 0);
        if (PIPELINED) weigh(ring, split, true);
#pragma unroll 1
        for (int step = split + PIPELINED * KEY_SPLITS; step < STEPS; step += KEY_SPLITS) {
            const Ring<STAGES> earlier = ring;
            ring.advance(KEY_SPLITS);
            if (PIPELINED) {
                load_bias(step);
                await_turn(group);
                issue_scores(ring);
                issue_values(earlier);
                pass_turn(group, step / KEY_SPLITS);
                mma_wait<1>();
                soften(ring, step, false);
                pin(scores);
                await_values(earlier);
                narrow_weights();
                shrink_values();
            } else {
                weigh(earlier, step, step == split);
                issue_values(earlier);
                await_values(earlier);
            }
        }
        if (PLACES > GRID && lane == 0) barrier_arrive(base + Q_EMPTY + 8 * query_ring.slot);
        if ((ROUNDS - 1) * KEY_SPLITS + split >= STEPS)
            await_turn(group), pass_turn(group, ROUNDS - 1);
        if (PIPELINED) issue_values(ring), await_values(ring);
    }

    // Each of a row's four lanes has a pair of each 8 columns. They trade until each has 8 of 32.
    __device__ __forceinline__ void gather_vector(int r, int first, float (&to)[8]) const {
        UNROLL
        for (int i = 0; i < 8; i++)
            to[i] =
                first + i / 2 * 8 < COLUMNS ? values[(first / 8 + i / 2) * 4 + 2 * r + i % 2] : 0;
        transpose_in_quad(to);
    }

    __device__ __forceinline__ void store(const Place &place, int warp) const {
        if (place.first_query + 16 * warp >= QUERIES) return;
        Overflow<OVERFLOW_TEST> overflow;
        constexpr int vectors = (COLUMNS + 31) / 32;
        Destination to[2][vectors]; // no load can pass a store, so all come first
        UNROLL
        for (int i = 0; i < 2 * vectors; i++)
            to[i / vectors][i % vectors].find(buffers, place,
                                              16 * warp + i / vectors * 8 + lane / 4,
                                              i % vectors * 32 + lane % 4 * 8);
        UNROLL
        for (int r = 0; r < 2; r++) {
            const float inverse = inverse_of(row_sum(total[r]));
            UNROLL
            for (int first = 0; first < COLUMNS; first += 32) {
                float result[8];
                gather_vector(r, first, result);
                to[r][first / 32].finish(buffers, result, inverse, overflow);
            }
        }
        overflow.report(buffers.faults);
    }

    __device__ __forceinline__ void store_partial(int warp) const {
        UNROLL
        for (int r = 0; r < 2; r++) {
            float *row = (float *)shared_memory + (16 * warp + 8 * r + lane / 4) * PARTIAL_PITCH;
            UNROLL
            for (int j = 0; j < COLUMNS / 8; j++)
                ((float2 *)row)[4 * j + lane % 4] = {values[4 * j + 2 * r],
                                                     values[4 * j + 2 * r + 1]};
            const float2 statistics = {top[r], row_sum(total[r])};
            if (lane % 4 == 0) ((float2 *)row)[COLUMNS / 2] = statistics;
        }
    }
};
