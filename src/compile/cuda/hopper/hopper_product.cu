// Linear and Conv on Hopper's tensor cores. product.h explains the constants.
//
// One warp loads weights, starting while the previous kernel still runs, and another activations.
// TEAMS teams of GROUPS warpgroups take the block's tiles in turn, so that one team's epilogue
// overlaps the other's products. A step multiplies 128 bytes of one tap. PAIRED blocks take
// neighbouring rows, and each loads half of the weights for both.
//
// make_results is from product_store.cuh or, in a fusion, product_{chain,glu,pool}.cuh.
INLINE void init_barriers(u32 base) {
    for (int s = 0; s < STAGES; s++) {
        barrier_init(base + W_FULL + 8 * s, OWN_RINGS ? 1 : 2);
        barrier_init(base + W_EMPTY + 8 * s, PAIRED ? 2 * WARPS : WARPS);
    }
    for (int s = 0; OWN_RINGS && s < X_STAGES; s++) {
        barrier_init(base + X_FULL + 8 * s, 1);
        barrier_init(base + X_EMPTY + 8 * s, WARPS);
    }
    for (int s = 0; s < SECOND_STAGES; s++) {
        barrier_init(base + SECOND_FULL + 8 * s, 1);
        barrier_init(base + SECOND_EMPTY + 8 * s, WARPS);
    }
    for (int team = 0; TEAMS > 1 && team < TEAMS; team++)
        barrier_init(base + TURN + 8 * team, WARPS);
    if (SPLITS > 1) {
        const int owned = (WARPS * VECTORS + SPLITS - 1 - blockIdx.z) / SPLITS;
        barrier_init(base + PARTIALS_FULL, 1);
        barrier_expect(base + PARTIALS_FULL, owned * (SPLITS - 1) * PARTIAL_BYTES);
    }
    barrier_publish();
}

extern "C" __global__ __launch_bounds__(THREADS, OCCUPANCY) void kernel(MAP_PARAMETERS,
                                                                        Parameters parameters,
                                                                        Hints hints) {
    const Maps maps = {MAP_ADDRESSES};
    const u32 base = shared_base();
    const int warp = warp_number(), lane = threadIdx.x % 32;
    const Overlap overlap(hints);
    if (threadIdx.x == 0) init_barriers(base);
    if (threadIdx.x == 32) prefetch_map(*maps.at[W_MAP]);
    if (SPLITS > 1 || PAIRED) sync_cluster();
    else __syncthreads();

    if (warp >= TEAMS * WARPS) {
        if constexpr (TAKEN_REGISTERS > 0) give_registers<GIVEN_REGISTERS>();
        if (warp == TEAMS * WARPS && lane == 0) load_weights(maps, base, hints);
        if (warp == TEAMS * WARPS + 1 && lane == 0) load_activations(maps, base, hints);
    } else {
        if constexpr (TAKEN_REGISTERS > 0) take_registers<TAKEN_REGISTERS>();
        Share share;
        share.base = base, share.warp = warp % WARPS, share.lane = lane;
        share.factors_at = BIAS_AT + warp * FACTOR_BYTES;
        share.prologue.start(parameters);
#pragma unroll 1
        for (u32 turn = TEAMS > 1 ? warp / WARPS : 0; has_turn(turn); turn += TEAMS * SWEEP) {
            make_results(parameters, share, turn, hints);
            if (TILES <= TEAMS * GRID) break;
        }
        share.prologue.end();
    }
}
