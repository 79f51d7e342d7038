// Attention whose scores pass through rounded_score, and whose probabilities through
// rounded_weight. Those are rounded once their row's total is known, so a first pass over the keys
// finds that. A warp with more than one tile of keys makes its scores again in a second.
static_assert(MI == 1 && SCALES_LATE, "`score` must leave the plain products of one block");

struct RoundedRows : Rows {
    // Of a score within the tile, as `scores` holds it.
    static __device__ bool exists(int step, int j, int i) {
        return !is_ragged(step) || key_of_lane(2 * j + i) < KEYS % BN;
    }

    __device__ __forceinline__ void make_scores(int step) {
        score(step);
        UNROLL
        for (int n = 0; n < BN / 2; n++) {
            const int j = n / 4, half = n / 2 % 2, i = n % 2;
            if (half >= HALVES) continue;
            const RowBias &terms = bias[0][half];
            const float operands[] = {terms.first.at(2 * j + i), terms.second.at(2 * j + i)};
            float &x = scores[0][j][n % 4];
            x = exists(step, j, i) ? rounded_score(buffers, x, operands) : -infinity();
        }
    }

    // A mask may be the lowest float, which must not be scaled before the top is subtracted.
    static __device__ float power_of(float score, float top) {
        const float origin = origin_of(top);
        return fast_exp2(BIASED ? (score - origin) * LOG2_E
                                : fmaf(score, LOG2_E, origin * -LOG2_E));
    }
    // What makes powers that are relative to `top` relative to `new_top`.
    static __device__ float shrinkage(float top, float new_top) {
        if (BIASED) return power_of(top, new_top);
        return fast_exp2(__fmul_rn(top, LOG2_E) - __fmul_rn(origin_of(new_top), LOG2_E));
    }

    // Leaves the scores' powers in their place, and gives their sum.
    __device__ __forceinline__ float exponentiate(int half) {
        float sums[2] = {-0.f, -0.f};
        UNROLL
        for (int i = 0; i < BN / 4; i++) {
            float &x = scores[0][i / 2][2 * half + i % 2];
            x = power_of(x, top[0][half]);
            sums[i % 2] += x;
        }
        return sums[0] + sums[1];
    }

    __device__ __forceinline__ void add_to_total(int half) {
        float highest[2] = {top[0][half], top[0][half]};
        UNROLL
        for (int i = 0; i < BN / 4; i++)
            highest[i % 2] = fmaxf(highest[i % 2], scores[0][i / 2][2 * half + i % 2]);
        const float new_top = row_max(fmaxf(highest[0], highest[1]));
        const float earlier = STEPS > 1 ? total[0][half] * shrinkage(top[0][half], new_top) : -0.f;
        top[0][half] = new_top;
        total[0][half] = earlier + exponentiate(half);
    }

    // The factors that make probabilities of the powers. Every thread of the block calls it.
    __device__ __forceinline__ void find_factors(float (&factors)[2]) const {
        float2 *const totals = (float2 *)(shared_memory + TOTALS_AT) + 2 * place_in_team();
        UNROLL
        for (int half = 0; half < HALVES; half++) {
            const float sum = row_sum(total[0][half]);
            if (TEAMS > 1) totals[2 * own_team() * TEAM_THREADS + half] = {top[0][half], sum};
            else factors[half] = 1 / sum;
        }
        if (TEAMS == 1) return;
        __syncthreads();
        UNROLL
        for (int half = 0; half < HALVES; half++) {
            float highest = -infinity(), sum = 0;
            UNROLL
            for (int team = 0; team < TEAMS; team++)
                highest = fmaxf(highest, totals[2 * team * TEAM_THREADS + half].x);
            UNROLL
            for (int team = 0; team < TEAMS; team++) {
                const float2 part = totals[2 * team * TEAM_THREADS + half];
                sum += part.y * shrinkage(part.x, highest);
            }
            factors[half] = shrinkage(top[0][half], highest) / sum;
        }
    }

    __device__ __forceinline__ void mix_values(int step, const float (&factors)[2]) {
        UNROLL
        for (int j = 0; j < BN / 8; j++) {
            UNROLL
            for (int half = 0; half < HALVES; half++) {
                const auto weight = [&](int i) {
                    const float probability = scores[0][j][2 * half + i] * factors[half];
                    return exists(step, j, i) ? rounded_weight(buffers, probability) : 0;
                };
                weights[0][j / 2][j % 2 * 2 + half] = pack<In0>(weight(0), weight(1));
            }
            if (j % 2 == 0) continue;
            if (STAGED) add_staged_values(step, j / 2);
            else add_held_values(j / 2);
        }
    }

    // Calls `visit(step)` for each of the team's tiles, with its scores made.
    template <class Visit> __device__ __forceinline__ void for_each_tile(Visit visit) {
#pragma unroll 1
        for (int step = 0; step < own_steps(); step++) {
            if (STAGED) {
                await_own_copies<0>(), sync_team();
                if (STEPS > 1) stage_keys<false>(buffers, head, step + 1);
            }
            if (only_copies()) continue;
            make_scores(step);
            if (step + 1 < own_steps()) load_bias(step + 1, false);
            visit(step);
        }
    }
};

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void kernel(const Buffers buffers,
                                                                       Hints hints) {
    const uindex warp = own_warp(hints);
    RoundedRows rows = {rows_of_warp(buffers, warp)};
    const Overlap overlap(hints);
    if (!rows.start(warp, hints)) return;
    if (!STAGED) rows.hold_values(0);
    rows.for_each_tile([&](int) {
        UNROLL
        for (int half = 0; half < HALVES; half++) rows.add_to_total(half);
    });
    float factors[2];
    rows.find_factors(factors);
    if constexpr (STEPS > 1) {
        sync_team();
        stage_keys<true>(buffers, rows.head, 0);
        rows.load_bias(0, false);
        rows.for_each_tile([&](int step) {
            UNROLL
            for (int half = 0; half < HALVES; half++) rows.exponentiate(half);
            rows.mix_values(step, factors);
        });
    } else if (!rows.only_copies()) {
        rows.mix_values(0, factors);
    }
    // The teams' values now only have to be added, and the lanes' totals to come to one.
    UNROLL
    for (int half = 0; half < 2; half++) rows.top[0][half] = 0, rows.total[0][half] = 0.25f / TEAMS;
    rows.finish();
}
