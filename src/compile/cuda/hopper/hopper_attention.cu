// Attention on Hopper's tensor cores, for heads of up to 64, reading q, k and v where they lie.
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
    TILE_BYTES = 128 * BN,
    // A partial result is 64 values, the top score and the total weight. The pitch avoids
    // conflicts.
    PARTIAL_PITCH = 72,
    PARTIALS_BYTES = GROUPS * 64 * PARTIAL_PITCH * 4,

    // Offsets in shared memory. The partial results reuse the tiles' space.
    V_AT = STAGES * TILE_BYTES,
    Q_AT = 2 * V_AT,
    Q_END = Q_AT + QUERY_GROUPS * 8192,
    K_FULL = Q_END > PARTIALS_BYTES ? Q_END : PARTIALS_BYTES,
    V_FULL = K_FULL + 16 * STAGES,
    TO_EMPTY = 8 * STAGES, // from a `full` barrier to its `empty` one
    Q_FULL = V_FULL + 16 * STAGES,
};
static_assert(Q_FULL + 8 <= SHARED_BYTES, "the tactic reserved too little shared memory");
static_assert(STAGES % KEY_SPLITS == 0 && STEPS >= KEY_SPLITS, "each split needs its own tiles");

struct Place {
    int first_query, head, batch;
    __device__ Place() {
        const u32 tiles = (QUERIES + 64 * QUERY_GROUPS - 1) / (64 * QUERY_GROUPS);
        first_query = blockIdx.x % tiles * 64 * QUERY_GROUPS;
        head = blockIdx.x / tiles % HEADS, batch = blockIdx.x / tiles / HEADS;
    }
};

INLINE void load_tiles(const TensorMap &map, u32 tiles, u32 barriers) {
    const Place place;
    Ring<STAGES> ring(0);
#pragma unroll 1
    for (int step = 0; step < STEPS; step++, ring.advance()) {
        const u32 full = barriers + 8 * ring.slot;
        barrier_wait(full + TO_EMPTY, ring.parity ^ 1);
        barrier_expect(full, TILE_BYTES);
        load_tile(tiles + ring.slot * TILE_BYTES, map, full, 0, step * BN, place.head, place.batch);
    }
}

// One thread's share of 64 queries: parts of two rows.
struct Rows {
    const Buffers &buffers;
    u32 base, queries;
    int lane;
    float scores[BN / 2], values[32], top[2], total[2], shrink[2];
    bool has_shrunk;
    u32 weights[BN / 16][4];

    __device__ explicit Rows(const Buffers &buffers) : buffers(buffers) {}

    __device__ void release(u32 full, const Ring<STAGES> &ring) const {
        if (lane == 0) barrier_arrive(base + full + TO_EMPTY + 8 * ring.slot);
    }

    __device__ __forceinline__ void issue_scores(const Ring<STAGES> &ring) {
        barrier_wait(base + K_FULL + 8 * ring.slot, ring.parity);
        mma_begin();
        UNROLL
        for (int k = 0; k < (HEAD_SIZE + 15) / 16; k++)
            mma(scores, tile_descriptor(queries) + 2 * k,
                tile_descriptor(base + ring.slot * TILE_BYTES) + 2 * k, k);
        mma_commit();
    }

    // Turns scores into weights relative to the top score so far, in place.
    __device__ __forceinline__ void exponentiate(int step) {
        pin(scores);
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
        const float growth = fmaxf(highest[0] - top[0], highest[1] - top[1]) * SCALE_LOG2;
        has_shrunk = __any_sync(~0u, !(growth <= 8));
        UNROLL
        for (int r = 0; r < 2; r++) {
            if (!has_shrunk) continue;
            const float new_top = row_max(highest[r]);
            shrink[r] = fast_exp2((top[r] - new_top) * SCALE_LOG2);
            top[r] = new_top, total[r] *= shrink[r];
        }
        UNROLL
        for (int i = 0; i < BN / 2; i++) {
            scores[i] = fast_exp2(fmaf(scores[i], SCALE_LOG2, top[i / 2 % 2] * -SCALE_LOG2));
            sums[i % 4] = i < 4 ? scores[i] : sums[i % 4] + scores[i];
        }
        UNROLL
        for (int r = 0; r < 2; r++) total[r] += sums[2 * r] + sums[2 * r + 1];
    }

    // The layout of sums is already that of an operand in registers.
    __device__ __forceinline__ void narrow_weights() {
        UNROLL
        for (int i = 0; i < BN / 4; i++)
            weights[i / 4][i % 4] = pack<In0>(scores[2 * i], scores[2 * i + 1]);
        pin(weights);
    }

    __device__ __forceinline__ void shrink_values() {
        if (has_shrunk) {
            UNROLL
            for (int i = 0; i < 32; i++) values[i] *= shrink[i / 2 % 2];
        }
        pin(values);
    }

    __device__ __forceinline__ void issue_values(const Ring<STAGES> &ring) {
        barrier_wait(base + V_FULL + 8 * ring.slot, ring.parity);
        mma_begin();
        UNROLL
        for (int k = 0; k < BN / 16; k++)
            mma_transposed(values, weights[k],
                           tile_descriptor(base + V_AT + ring.slot * TILE_BYTES) + 128 * k, 1);
        mma_commit();
    }

    __device__ __forceinline__ void await_values(const Ring<STAGES> &ring) {
        mma_wait<0>();
        pin(values);
        release(V_FULL, ring);
    }

    __device__ __forceinline__ void weigh(const Ring<STAGES> &ring, int step) {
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
        for (int i = 0; i < 32; i++) values[i] = 0;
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
            for (int j = 0; j < 8; j++)
                ((float2 *)row)[4 * j + lane % 4] = {values[4 * j + 2 * r],
                                                     values[4 * j + 2 * r + 1]};
            const float2 statistics = {top[r], row_sum(total[r])};
            if (lane % 4 == 0) ((float2 *)row)[32] = statistics;
        }
    }
};

// Joins the splits' partial results for 8 values of one query.
INLINE void finish_vector(const Buffers &buffers, const Place &place, int query, int column) {
    if (place.first_query + query >= QUERIES || column >= VALUE_SIZE) return;
    const float *partial = (const float *)shared_memory + query * PARTIAL_PITCH;
    const int next_split = 64 * QUERY_GROUPS * PARTIAL_PITCH;
    float top = -infinity(), total = 0, result[8] = {};
    UNROLL
    for (int s = 0; s < KEY_SPLITS; s++) top = fmaxf(top, partial[s * next_split + 64]);
    UNROLL
    for (int s = 0; s < KEY_SPLITS; s++, partial += next_split) {
        const float share = KEY_SPLITS > 1 ? fast_exp2((partial[64] - top) * SCALE_LOG2) : 1.f;
        const float4 low = *(const float4 *)(partial + column);
        const float4 high = *(const float4 *)(partial + column + 4);
        const float values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        total += share * partial[65];
        UNROLL
        for (int i = 0; i < 8; i++) result[i] += share * values[i];
    }
    const float inverse = __fdividef(1.f, total);
    UNROLL
    for (int i = 0; i < 8; i++) result[i] *= inverse;
    const index row =
        ((index)place.batch * QUERIES + place.first_query + query) * HEADS + place.head;
    Fetched fetched;
    fetch(buffers, row, column, fetched);
    finish(buffers, row, column, result, fetched);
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
        if (warp == 4 * GROUPS && lane == 0) load_tiles(k, base, base + K_FULL), hints.prefetch();
        if (warp == 4 * GROUPS + 1 && lane == 0) {
            barrier_expect(base + Q_FULL, QUERY_GROUPS * 8192);
            load_tile(base + Q_AT, q, base + Q_FULL, 0, place.first_query, place.head, place.batch);
            // The first scores come sooner when the values do not compete with their keys.
            barrier_wait(base + Q_FULL, 0);
            load_tiles(v, base + V_AT, base + V_FULL);
        }
    } else {
        if constexpr (TAKEN_REGISTERS > 0) take_registers<TAKEN_REGISTERS>();
        wait_for_previous_kernel();
        Rows rows(buffers);
        rows.base = base, rows.queries = base + Q_AT + warp / 4 % QUERY_GROUPS * 8192,
        rows.lane = lane;
        rows.attend(warp / 4);
        sync_threads(128 * GROUPS);
        rows.store_partial(warp);
        sync_threads(128 * GROUPS);
        UNROLL
        for (int i = 0; i < 512 * QUERY_GROUPS; i += 128 * GROUPS)
            if (i + threadIdx.x < 512 * QUERY_GROUPS)
                finish_vector(buffers, place, (i + threadIdx.x) / 8, threadIdx.x % 8 * 8);
    }
}
