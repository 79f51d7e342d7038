// Attention on Hopper's tensor cores, with any bias, reading q, k and v where they lie. A head
// comes in chunks of 64, and a block makes COLUMNS of its values. With SPLIT, the operands are
// FP32 as split_heads.h lays them out; unless it CORRECTS, only their TF32 parts are multiplied.
//
// A block has QUERY_GROUPS x KEY_SPLITS warpgroups. Each takes 64 queries and every KEY_SPLITS-th
// tile of BN keys; splitting the keys fills the chip at batch 1. Without that, a block takes every
// GRID-th of the PLACES, and loads the next one's operands meanwhile. With PIPELINED, a warpgroup's
// softmax runs while its previous weights are multiplied by their values, and the warpgroups issue
// their products in turn, so that each one's softmax also falls under the others' products.

// Joins the splits' partial results for 8 values of one query.
INLINE void join_vector(const Buffers &buffers, const Place &place, int query, int column) {
    const float *partial = (const float *)shared_memory + query * PARTIAL_PITCH;
    const int next_split = 64 * QUERY_GROUPS * PARTIAL_PITCH;
    float top = -infinity(), total = 0, result[8] = {};
    UNROLL
    for (int s = 0; s < KEY_SPLITS; s++) top = fmaxf(top, partial[s * next_split + COLUMNS]);
    UNROLL
    for (int s = 0; s < KEY_SPLITS; s++, partial += next_split) {
        const float share = fast_exp2((partial[COLUMNS] - origin_of(top)) * to_exponent(buffers));
        const float4 low = *(const float4 *)(partial + column);
        const float4 high = *(const float4 *)(partial + column + 4);
        const float values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        total += share * partial[COLUMNS + 1];
        UNROLL
        for (int i = 0; i < 8; i++) result[i] += share * values[i];
    }
    Overflow<OVERFLOW_TEST> overflow;
    finish_values(buffers, place, query, column, result, inverse_of(total), overflow);
    overflow.report(buffers.faults);
}

INLINE void compute_place(const Buffers &buffers, u32 base, int warp, u32 turn,
                          const Hints &hints) {
    const Place place(turn, hints);
    Rows rows(buffers);
    rows.base = base, rows.lane = threadIdx.x % 32;
    UNROLL
    for (int r = 0; r < 2; r++) {
        const int query =
            place.first_query + warp % (4 * QUERY_GROUPS) * 16 + 8 * r + rows.lane / 4;
        rows.bias_rows[r] =
            ((index)place.batch * HEADS + place.head) * QUERIES + min(query, QUERIES - 1);
        rows.bias[r].load_steady(buffers, rows.bias_rows[r]);
    }
    rows.attend(warp / 4, turn);
    if (KEY_SPLITS == 1) return rows.store(place, warp);
    sync_threads(128 * GROUPS);
    rows.store_partial(warp);
    sync_threads(128 * GROUPS);
    constexpr u32 across = COLUMNS / 8, vectors = 64 * QUERY_GROUPS * across;
#pragma unroll 4
    for (u32 first = 0; first < vectors; first += 128 * GROUPS) {
        const u32 i = first + threadIdx.x;
        if (i < vectors) join_vector(buffers, place, i / across, i % across * 8);
    }
}

INLINE void init_barriers(u32 base) {
    for (int s = 0; s < 2 * STAGES; s++) {
        const u32 full = base + (s < STAGES ? K_FULL : V_FULL) + 8 * (s % STAGES);
        barrier_init(full, 1), barrier_init(full + TO_EMPTY, 4 * QUERY_GROUPS);
    }
    for (int s = 0; s < Q_STAGES; s++)
        barrier_init(base + Q_FULL + 8 * s, 1), barrier_init(base + Q_EMPTY + 8 * s, 4 * GROUPS);
    barrier_publish();
}

extern "C" __global__ __launch_bounds__(THREADS,
                                        OCCUPANCY) void kernel(const __grid_constant__ TensorMap q,
                                                               const __grid_constant__ TensorMap k,
                                                               const __grid_constant__ TensorMap v,
                                                               Buffers buffers, Hints hints) {
    const u32 base = shared_base();
    const int warp = warp_number(), lane = threadIdx.x % 32;
    const Overlap overlap(hints);
    if (threadIdx.x == 0) init_barriers(base);
    if (threadIdx.x == 32) prefetch_map(q), prefetch_map(k), prefetch_map(v);
    __syncthreads();

    if (warp >= 4 * GROUPS) {
        if constexpr (TAKEN_REGISTERS > 0) give_registers<GIVEN_REGISTERS>();
        hints.wait_before_tensor_loads();
        if (warp == 4 * GROUPS && lane == 0) {
            for (u32 turn = 0; has_turn(turn); turn++) {
                if (turn) load_queries(q, base, turn, hints);
                load_tiles<false>(k, base, base + K_FULL, turn, hints);
            }
            hints.prefetch();
        }
        if (warp == 4 * GROUPS + 1 && lane == 0) {
            load_queries(q, base, 0, hints);
            // The first scores come sooner when the values do not compete with their keys.
            barrier_wait(base + Q_FULL, 0);
            for (u32 turn = 0; has_turn(turn); turn++)
                load_tiles<true>(v, base + V_AT, base + V_FULL, turn, hints);
        }
    } else {
        if constexpr (TAKEN_REGISTERS > 0) take_registers<TAKEN_REGISTERS>();
        hints.wait_for_previous_kernel();
#pragma unroll 1
        for (u32 turn = 0; has_turn(turn); turn++) compute_place(buffers, base, warp, turn, hints);
    }
}
