// Attention on Hopper's tensor cores, with any bias, reading q, k and v where they lie. A head
// comes in chunks of 64, and a block makes COLUMNS of its values. With SPLIT, the operands are
// FP32 as split_heads.h lays them out; unless it CORRECTS, only their TF32 parts are multiplied.
//
// A block has QUERY_GROUPS x KEY_SPLITS warpgroups. Each takes 64 queries and every KEY_SPLITS-th
// tile of BN keys; splitting the keys fills the chip at batch 1. With PIPELINED, a warpgroup's
// softmax runs while its previous weights are multiplied by their values, and the warpgroups issue
// their products in turn, so that each one's softmax also falls under the others' products.
enum {
    GROUPS = QUERY_GROUPS * KEY_SPLITS,
    STEPS = (KEYS + BN - 1) / BN,
    ROUNDS = (STEPS + KEY_SPLITS - 1) / KEY_SPLITS,
    TAKES_TURNS = PIPELINED && GROUPS > 1,
    CHUNK_K = SPLIT ? 32 : 64,
    VALUE_CHUNKS = ((SPLIT ? BN : COLUMNS) + CHUNK_K - 1) / CHUNK_K,
    WEIGHT_SLICES = 4 * BN / CHUNK_K, // each the K of one product
    COLUMN_TILES = (VALUE_SIZE + COLUMNS - 1) / COLUMNS,
    CHUNK_BYTES = 128 * BN,
    Q_CHUNK_BYTES = 8192 * QUERY_GROUPS,
    PARTIALS_BYTES = GROUPS * 64 * PARTIAL_PITCH * 4,

    // Offsets in shared memory. The partial results reuse the tiles' space.
    V_AT = STAGES * KEY_CHUNKS * CHUNK_BYTES,
    Q_AT = V_AT + STAGES * V_BYTES,
    Q_END = Q_AT + KEY_CHUNKS * Q_CHUNK_BYTES,
    K_FULL = Q_END > PARTIALS_BYTES ? Q_END : PARTIALS_BYTES,
    V_FULL = K_FULL + 16 * STAGES,
    TO_EMPTY = 8 * STAGES, // from a `full` barrier to its `empty` one
    Q_FULL = V_FULL + 16 * STAGES,
};
static_assert(Q_FULL + 8 <= SHARED_BYTES, "the tactic reserved too little shared memory");
static_assert(!SPLIT || !PIPELINED, "a tile's values are added before the next one shrinks them");
static_assert(STAGES % KEY_SPLITS == 0 && STEPS >= KEY_SPLITS, "each split needs its own tiles");

struct Place {
    int first_column, first_query, head, batch;
    __device__ Place() {
        const u32 tiles = (QUERIES + 64 * QUERY_GROUPS - 1) / (64 * QUERY_GROUPS);
        const u32 number = blockIdx.x / COLUMN_TILES;
        first_column = blockIdx.x % COLUMN_TILES * COLUMNS;
        first_query = number % tiles * 64 * QUERY_GROUPS;
        head = number / tiles % HEADS, batch = number / tiles / HEADS;
    }
};

template <bool is_values> INLINE void load_tiles(const TensorMap &map, u32 tiles, u32 barriers) {
    constexpr int chunks = is_values ? VALUE_CHUNKS : KEY_CHUNKS;
    constexpr int chunk_bytes = is_values ? V_BYTES / VALUE_CHUNKS : CHUNK_BYTES;
    constexpr int needed = SPLIT && !CORRECTS && !is_values ? chunks / 2 : chunks;
    const Place place;
    Ring<STAGES> ring(0);
#pragma unroll 1
    for (int step = 0; step < STEPS; step++, ring.advance()) {
        const u32 full = barriers + 8 * ring.slot;
        barrier_wait(full + TO_EMPTY, ring.parity ^ 1);
        barrier_expect(full, needed * chunk_bytes);
        UNROLL
        for (int c = 0; c < needed; c++) {
            const u32 to = tiles + (ring.slot * chunks + c) * chunk_bytes;
            const int column = CHUNK_K * c + (is_values ? place.first_column : 0);
            if (SPLIT && is_values)
                load_tile(to, map, full, step * BN + column, 0, place.head, place.batch);
            else load_tile(to, map, full, column, step * BN, place.head, place.batch);
        }
    }
}

// Scores are kept unscaled, unless a bias is added to them. This takes them to powers of two.
INLINE float to_exponent(const Buffers &buffers) { return BIASED ? 1.44269504f : SCALE_LOG2; }
// What a row's scores are measured from. A mask may hide all of them.
INLINE float origin_of(float top) { return BIASED && top == -infinity() ? 0 : top; }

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

    // Turns scores into weights relative to the top score so far, in place.
    __device__ __forceinline__ void exponentiate(int step) {
        const float unit = to_exponent(buffers);
        pin(scores);
        UNROLL
        for (int i = 0; BIASED && i < BN / 2; i++)
            scores[i] = biased(scores[i], SCALE, bias[i / 2 % 2].at(i / 4 * 2 + i % 2));
        if (KEYS % BN && step == STEPS - 1) {
            UNROLL
            for (int i = KEYS % BN / 8 * 4; i < BN / 2; i++)
                if (i / 4 * 8 + lane % 4 * 2 + i % 2 >= KEYS % BN) scores[i] = -infinity();
        }
        float next[4] = {top[0], top[0], top[1], top[1]}, sums[4] = {};
        UNROLL
        for (int i = 0; i < BN / 2; i++) next[i % 4] = fmaxf(next[i % 4], scores[i]);
        // Weights may grow to 256 before the top is moved, which after the first tile is rare.
        const float highest[2] = {fmaxf(next[0], next[1]), fmaxf(next[2], next[3])};
        const float growth = fmaxf(highest[0] - top[0], highest[1] - top[1]) * unit;
        has_shrunk = __any_sync(~0u, !(growth <= 8));
        UNROLL
        for (int r = 0; r < 2; r++) {
            if (!has_shrunk) continue;
            const float new_top = row_max(highest[r]);
            shrink[r] = fast_exp2((top[r] - origin_of(new_top)) * unit);
            top[r] = new_top, total[r] *= shrink[r];
        }
        UNROLL
        for (int i = 0; i < BN / 2; i++) {
            // A mask may be the lowest float, which must not be scaled before it is subtracted.
            // That is also the more accurate order.
            const float origin = origin_of(top[i / 2 % 2]);
            scores[i] = fast_exp2(BIASED || SPLIT ? (scores[i] - origin) * unit
                                                  : fmaf(scores[i], unit, origin * -unit));
            sums[i % 4] = i < 4 ? scores[i] : sums[i % 4] + scores[i];
        }
        UNROLL
        for (int r = 0; r < 2; r++) total[r] += sums[2 * r] + sums[2 * r + 1];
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

    __device__ __forceinline__ void weigh(const Ring<STAGES> &ring, int step) {
        load_bias(step);
        issue_scores(ring);
        mma_wait<0>();
        release(K_FULL, ring);
        exponentiate(step);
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

    __device__ __forceinline__ void attend(int group) {
        const int split = group / QUERY_GROUPS;
        UNROLL
        for (int i = 0; i < COLUMNS / 2; i++) values[i] = 0;
        top[0] = top[1] = -infinity(), total[0] = total[1] = 0;
        Ring<STAGES> ring(split);
        barrier_wait(base + Q_FULL, 0);
        if (group == GROUPS - 1) pass_turn(group, 0);
        if (PIPELINED) weigh(ring, split);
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
                release(K_FULL, ring);
                exponentiate(step);
                pin(scores);
                await_values(earlier);
                narrow_weights();
                shrink_values();
            } else {
                weigh(earlier, step);
                issue_values(earlier);
                await_values(earlier);
            }
        }
        if ((ROUNDS - 1) * KEY_SPLITS + split >= STEPS)
            await_turn(group), pass_turn(group, ROUNDS - 1);
        if (PIPELINED) issue_values(ring), await_values(ring);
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

// Joins the splits' partial results for 8 values of one query.
INLINE void finish_vector(const Buffers &buffers, const Place &place, int query, int column) {
    if (place.first_query + query >= QUERIES || place.first_column + column >= VALUE_SIZE) return;
    const float *partial = (const float *)shared_memory + query * PARTIAL_PITCH;
    const int next_split = 64 * QUERY_GROUPS * PARTIAL_PITCH;
    float top = -infinity(), total = 0, result[8] = {};
    UNROLL
    for (int s = 0; s < KEY_SPLITS; s++) top = fmaxf(top, partial[s * next_split + COLUMNS]);
    UNROLL
    for (int s = 0; s < KEY_SPLITS; s++, partial += next_split) {
        const float share =
            KEY_SPLITS > 1 ? fast_exp2((partial[COLUMNS] - origin_of(top)) * to_exponent(buffers))
                           : 1.f;
        const float4 low = *(const float4 *)(partial + column);
        const float4 high = *(const float4 *)(partial + column + 4);
        const float values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        total += share * partial[COLUMNS + 1];
        UNROLL
        for (int i = 0; i < 8; i++) result[i] += share * values[i];
    }
    const float inverse = BIASED && total == 0 ? 0 : __fdividef(1.f, total);
    UNROLL
    for (int i = 0; i < 8; i++) result[i] *= inverse;
    const index row =
        ((index)place.batch * QUERIES + place.first_query + query) * HEADS + place.head;
    Fetched fetched;
    fetch(buffers, row, place.first_column + column, fetched);
    finish(buffers, row, place.first_column + column, result, fetched);
}

extern "C" __global__ __launch_bounds__(THREADS,
                                        OCCUPANCY) void kernel(const __grid_constant__ TensorMap q,
                                                               const __grid_constant__ TensorMap k,
                                                               const __grid_constant__ TensorMap v,
                                                               Buffers buffers, Hints hints) {
    const u32 base = shared_base();
    const int warp = warp_number(), lane = threadIdx.x % 32;
    const Place place;
    let_next_kernel_start();
    if (threadIdx.x == 0) {
        for (int s = 0; s < 2 * STAGES; s++) {
            const u32 full = base + (s < STAGES ? K_FULL : V_FULL) + 8 * (s % STAGES);
            barrier_init(full, 1), barrier_init(full + TO_EMPTY, 4 * QUERY_GROUPS);
        }
        barrier_init(base + Q_FULL, 1);
        barrier_publish();
    }
    if (threadIdx.x == 32) prefetch_map(q), prefetch_map(k), prefetch_map(v);
    __syncthreads();

    if (warp >= 4 * GROUPS) {
        if constexpr (TAKEN_REGISTERS > 0) give_registers<GIVEN_REGISTERS>();
        wait_for_previous_kernel();
        if (warp == 4 * GROUPS && lane == 0)
            load_tiles<false>(k, base, base + K_FULL), hints.prefetch();
        if (warp == 4 * GROUPS + 1 && lane == 0) {
            barrier_expect(base + Q_FULL, KEY_CHUNKS * Q_CHUNK_BYTES);
            UNROLL
            for (int c = 0; c < KEY_CHUNKS; c++)
                load_tile(base + Q_AT + c * Q_CHUNK_BYTES, q, base + Q_FULL, CHUNK_K * c,
                          place.first_query, place.head, place.batch);
            // The first scores come sooner when the values do not compete with their keys.
            barrier_wait(base + Q_FULL, 0);
            load_tiles<true>(v, base + V_AT, base + V_FULL);
        }
    } else {
        if constexpr (TAKEN_REGISTERS > 0) take_registers<TAKEN_REGISTERS>();
        wait_for_previous_kernel();
        Rows rows(buffers);
        rows.base = base, rows.queries = base + Q_AT + warp / 4 % QUERY_GROUPS * 8192,
        rows.lane = lane;
        UNROLL
        for (int r = 0; r < 2; r++) {
            const int query = place.first_query + warp % (4 * QUERY_GROUPS) * 16 + 8 * r + lane / 4;
            rows.bias_rows[r] =
                ((index)place.batch * HEADS + place.head) * QUERIES + min(query, QUERIES - 1);
            rows.bias[r].load_steady(buffers, rows.bias_rows[r]);
        }
        rows.attend(warp / 4);
        sync_threads(128 * GROUPS);
        rows.store_partial(warp);
        sync_threads(128 * GROUPS);
        constexpr u32 across = COLUMNS / 8, vectors = 64 * QUERY_GROUPS * across;
#pragma unroll 4
        for (u32 first = 0; first < vectors; first += 128 * GROUPS) {
            const u32 i = first + threadIdx.x;
            if (i < vectors) finish_vector(buffers, place, i / across, i % across * 8);
        }
    }
}
