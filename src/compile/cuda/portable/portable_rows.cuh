// A warp of portable_attention.cu or of rounded_attention.cu. It takes 16 x MI queries
// through tiles of BN keys. With STAGED, a team's warps share those tiles in shared memory, and the
// block's TEAMS take turns along the keys. Without, each warp reads them where they lie, which
// suits short sequences.
//
// With SCALES_LATE, one step scales a score and subtracts the top one.
constexpr float LOG2_E = 1.44269504f;
constexpr float LARGEST_TOTAL = 65504; // so that FP16 holds every weight

// The factor that makes weights relative to `top` relative to `new_top`.
INLINE float origin_of(float top) { return top == -infinity() ? 0 : top; }
INLINE float shrinkage(float top, float new_top) {
    return fast_exp2((top - origin_of(new_top)) * (SCALES_LATE ? 1 : LOG2_E));
}

struct Rows {
    const Buffers &buffers;
    index head, first_query; // the head counts on through the images
    int line, part;          // lane / 4 and lane % 4
    Run<In0, 8> queries[MI][2][KEY_CHUNKS];
    Run<In0, V_RUN> held_values[STAGED ? 1 : BN / 16][VALUE_CHUNKS][4];
    RowBias bias[MI][2];
    float scores[MI][BN / 8][4], values[MI][VALUE_CHUNKS][V_RUN][4];
    u32 weights[MI][BN / 16][4];
    float top[MI][2], total[MI][2], next_total[MI][2];
    bool has_tops; // every row has met a key that no mask hides

    __device__ index query(int m, int half) const { return first_query + 16 * m + 8 * half + line; }
    __device__ index safe_query(int m, int half) const { return min(query(m, half), QUERIES - 1); }
    __device__ float &value(int m, int half, int i) {
        return values[m][i / 2 / V_RUN][i / 2 % V_RUN][2 * half + i % 2];
    }

    __device__ __forceinline__ void load_queries() {
        UNROLL
        for (int r = 0; r < 2 * MI; r++) {
            UNROLL
            for (int c = 0; c < KEY_CHUNKS && r % 2 < HALVES; c++)
                load_columns<Queries>(queries[r / 2][r % 2][c], buffers, head,
                                      safe_query(r / 2, r % 2), 32 * c + 8 * part);
            top[r / 2][r % 2] = -infinity();
        }
    }

    __device__ __forceinline__ void load_bias(int step, bool is_first) {
        UNROLL
        for (int r = 0; r < 2 * MI; r++) {
            if (r % 2 >= HALVES) continue;
            const index row = head * QUERIES + safe_query(r / 2, r % 2);
            if (is_first) bias[r / 2][r % 2].load_steady(buffers, row);
            bias[r / 2][r % 2].load(buffers, row, first_key_of(step));
        }
    }

    // For each 16 keys: those numbered 2 * part, one more, and 8 more than each.
    __device__ __forceinline__ void hold_values(int step) {
        UNROLL
        for (int i = 0; i < BN / 4 * VALUE_CHUNKS; i++) {
            const int group = i / 4 / VALUE_CHUNKS, chunk = i / 4 % VALUE_CHUNKS;
            const int first = 16 * group + i / 2 % 2 * 8, column = (8 * chunk + line) * V_RUN;
            const index key = key_at(step, first + 2 * part + i % 2);
            if (has_keys(first / 8))
                load_columns<Values>(held_values[group][chunk][i % 4], buffers, head, key, column);
        }
    }

    __device__ __forceinline__ void score(int step) {
        UNROLL
        for (int j = 0; j < BN / 8; j++) {
            UNROLL
            for (int i = 0; i < 4 * MI; i++) scores[i / 4][j][i % 4] = 0;
            UNROLL
            for (int c = 0; c < KEY_CHUNKS && has_keys(j); c++) {
                const int key = 8 * j + line, column = 32 * c + 8 * part;
                const char *staged = shared_memory + tile_of(step) + key * K_PITCH;
                Run<In0, 8> k = {};
                if (!STAGED) load_columns<Keys>(k, buffers, head, key_at(step, key), column);
                else if (HEAD_SIZE % 32 == 0 || column < HEAD_SIZE)
                    load_run(k, (const In0 *)staged + column);
                UNROLL
                for (int i = 0; i < 2 * MI; i++) {
                    const u32 *low = queries[i / 2][0][c].word + i % 2 * 2;
                    const u32 *high = queries[i / 2][1][c].word + i % 2 * 2;
                    mma(scores[i / 2][j], {low[0], high[0], low[1], high[1]}, k.word[i % 2 * 2],
                        k.word[i % 2 * 2 + 1]);
                }
            }
            UNROLL
            for (int i = 0; i < 4 * MI && !SCALES_LATE; i++) {
                float &x = scores[i / 4][j][i % 4];
                if (i / 2 % 2 < HALVES)
                    x = biased(x, SCALE, bias[i / 4][i / 2 % 2].at(2 * j + i % 2));
            }
        }
    }

    __device__ __forceinline__ void hide_missing_keys() {
        UNROLL
        for (int i = 0; i < MI * BN / 2; i++) {
            const int m = i / (BN / 2), j = i / 4 % (BN / 8);
            if (key_of_lane(2 * j + i % 2) >= KEYS % BN) scores[m][j][i % 4] = -infinity();
        }
    }

    __device__ __forceinline__ void raise_top(int m, int half) {
        float highest = -infinity();
        UNROLL
        for (int i = 0; i < BN / 4; i++)
            highest = fmaxf(highest, scores[m][i / 2][2 * half + i % 2]);
        highest = fmaxf(top[m][half], row_max(highest) * (SCALES_LATE ? SCALE_LOG2 : 1));
        const float shrink = shrinkage(top[m][half], highest);
        top[m][half] = highest;
        if (STEPS == 1) return;
        total[m][half] *= shrink;
        UNROLL
        for (int i = 0; i < ROW_VALUES; i++) value(m, half, i) *= shrink;
    }

    // A mask may be the lowest float, which must not be scaled before `origin` is subtracted.
    __device__ __forceinline__ void exponentiate(int m, int half, float origin) {
        const auto weight_of = [&](float x) {
            return fast_exp2(SCALES_LATE ? fmaf(x, SCALE_LOG2, -origin) : (x - origin) * LOG2_E);
        };
        UNROLL
        for (int j = 0; j < BN / 8; j++) {
            const float first = has_keys(j) ? weight_of(scores[m][j][2 * half]) : 0;
            const float second = has_keys(j) ? weight_of(scores[m][j][2 * half + 1]) : 0;
            weights[m][j / 2][j % 2 * 2 + half] = pack<In0>(first, second);
            next_total[m][half] = (j ? next_total[m][half] : total[m][half]) + (first + second);
        }
    }

    // Most tiles hold no score far above the top of those before. Their weights may then be
    // relative to that, which spares seeking their own top and shrinking the values so far.
    __device__ __forceinline__ bool weigh_by_earlier_top(int step) {
        bool all_fit = true;
        score(step);
        UNROLL
        for (int r = 0; r < 2 * MI; r++) {
            if (r % 2 >= HALVES) continue;
            exponentiate(r / 2, r % 2, top[r / 2][r % 2]);
            all_fit &= next_total[r / 2][r % 2] <= LARGEST_TOTAL;
        }
        return __all_sync(~0u, all_fit);
    }

    __device__ __forceinline__ void weigh_by_new_top(int step) {
        asm volatile("" ::
                         : "memory"); // The scores are made again, as keeping them takes registers.
        score(step);
        if (is_ragged(step)) hide_missing_keys();
        bool is_masked = false;
        UNROLL
        for (int r = 0; r < 2 * MI; r++) {
            if (r % 2 >= HALVES) continue;
            raise_top(r / 2, r % 2);
            exponentiate(r / 2, r % 2, origin_of(top[r / 2][r % 2]));
            is_masked |= top[r / 2][r % 2] < -1e4f;
        }
        has_tops = !BIASED || !__any_sync(~0u, is_masked);
    }

    __device__ __forceinline__ void add_staged_values(int step, int group) {
        const int lane = threadIdx.x % 32;
        const u32 rows = shared_base() + tile_of(step) + BN * K_PITCH +
                         (16 * group + lane % 16) * V_PITCH + lane / 16 * 16;
        UNROLL
        for (int n = 0; n < (VALUE_SIZE + 15) / 16; n++) {
            u32 v[4];
            load_transposed_matrices(v, rows + 32 * n);
            UNROLL
            for (int i = 0; i < 2 * MI; i++)
                mma(values[i / 2][n / 2][n % 2 * 2 + i % 2], weights[i / 2][group], v[i % 2 * 2],
                    v[i % 2 * 2 + 1]);
        }
    }

    __device__ __forceinline__ void add_held_values(int group) {
        UNROLL
        for (int n = 0; n < VALUE_CHUNKS * V_RUN; n++) {
            const int c = n / V_RUN, i = n % V_RUN;
            const Run<In0, V_RUN>(&v)[4] = held_values[STAGED ? 0 : group][c];
            const u32 halves = i % 2 ? 0x7632 : 0x5410;
            const u32 low = __byte_perm(v[0].word[i / 2], v[1].word[i / 2], halves);
            const u32 high = __byte_perm(v[2].word[i / 2], v[3].word[i / 2], halves);
            UNROLL
            for (int m = 0; m < MI; m++) mma(values[m][c][i], weights[m][group], low, high);
        }
    }

    __device__ __forceinline__ void attend(int step) {
        if (!STAGED) hold_values(step);
        if (!(STAGED && STEPS > 2 && has_tops) || !weigh_by_earlier_top(step))
            weigh_by_new_top(step);
        UNROLL
        for (int r = 0; r < 2 * MI; r++) total[r / 2][r % 2] = next_total[r / 2][r % 2];
        UNROLL
        for (int group = 0; group < BN / 16; group++) {
            if (STAGED) add_staged_values(step, group);
            else add_held_values(group);
        }
    }

    // Team t finishes every TEAMS-th row of a lane, and adds the others' sums in a fixed order.
    __device__ bool finishes(int r) const { return r % TEAMS == own_team(); }
    __device__ float2 *partial_of(int r, int team) const {
        const int slot = r * (TEAMS - 1) + team - (team > r % TEAMS);
        return (float2 *)shared_memory + slot * (1 + ROW_VALUES / 2) * TEAM_THREADS +
               place_in_team();
    }
    __device__ __forceinline__ void hand_over_rows() {
        __syncthreads();
        UNROLL
        for (int r = 0; r < 2 * MI; r++) {
            if (finishes(r)) continue;
            float2 *to = partial_of(r, own_team());
            to[0] = {top[r / 2][r % 2], total[r / 2][r % 2]};
            UNROLL
            for (int i = 0; i < ROW_VALUES; i += 2)
                to[(1 + i / 2) * TEAM_THREADS] = {value(r / 2, r % 2, i),
                                                  value(r / 2, r % 2, i + 1)};
        }
        __syncthreads();
    }
    __device__ __forceinline__ void add_other_teams(int m, int half) {
        UNROLL
        for (int team = 0; team < TEAMS; team++) {
            if (team == (2 * m + half) % TEAMS) continue;
            const float2 *from = partial_of(2 * m + half, team);
            const float highest = fmaxf(top[m][half], from->x);
            const float ours = shrinkage(top[m][half], highest),
                        theirs = shrinkage(from->x, highest);
            top[m][half] = highest, total[m][half] = total[m][half] * ours + from->y * theirs;
            UNROLL
            for (int i = 0; i < ROW_VALUES; i += 2) {
                const float2 pair = from[(1 + i / 2) * TEAM_THREADS];
                value(m, half, i) = value(m, half, i) * ours + pair.x * theirs;
                value(m, half, i + 1) = value(m, half, i + 1) * ours + pair.y * theirs;
            }
        }
    }

    __device__ __forceinline__ void store(int m, int half,
                                          Overflow<OVERFLOW_TEST> &overflow) const {
        const float sum = row_sum(total[m][half]);
        const float inverse = sum == 0 ? 0 : fast_reciprocal(sum);
        const index row = (head / HEADS * QUERIES + safe_query(m, half)) * HEADS + head % HEADS;
        UNROLL
        for (int first = 0; first < ROW_VALUES; first += 8) {
            const int c = first / (2 * V_RUN), within = first % (2 * V_RUN);
            const int column = (4 * c + part) * 2 * V_RUN + within;
            float result[8];
            UNROLL
            for (int i = 0; i < 8; i++) {
                const int block = STAGED ? i / 2 : (within + i) % V_RUN;
                const int of_pair = STAGED ? i % 2 : (within + i) / V_RUN;
                result[i] = inverse * values[m][c][block][2 * half + of_pair];
            }
            if (STAGED) transpose_in_quad(result);
            UNROLL
            for (int i = 0; i < 8; i += WIDTH) {
                const bool has_column = VALUE_SIZE % 32 == 0 || column + i < VALUE_SIZE;
                Fetched fetched;
                fetch(buffers, row, has_column ? column + i : 0, fetched);
                finish_if(has_column && query(m, half) < QUERIES, buffers, row, column + i,
                          (const float(&)[WIDTH])result[i], fetched, overflow);
            }
        }
    }

    // Sends for the first operands. False for a warp past the last query of all.
    __device__ __forceinline__ bool start(uindex warp, const Hints &hints) {
        const bool exists = STAGED || warp < BATCH * HEADS * HEAD_WARPS;
        if (!CONSTANT_BIAS || !exists) hints.wait_for_previous_kernel();
        if (!exists) return false;
        load_bias(0, true);
        hints.wait_for_previous_kernel();
        if (STAGED) stage_keys<true>(buffers, head, 0);
        load_queries();
        prefetch_upcoming(hints);
        return true;
    }
    __device__ bool only_copies() const {
        return HEAD_WARPS > WARP_TILES && first_query >= QUERIES;
    }

    __device__ __forceinline__ void finish() {
        if (TEAMS > 1) hand_over_rows();
        Overflow<OVERFLOW_TEST> overflow;
        UNROLL
        for (int r = 0; r < 2 * MI; r++) {
            if (r % 2 >= HALVES || !finishes(r)) continue;
            add_other_teams(r / 2, r % 2);
            store(r / 2, r % 2, overflow);
        }
        overflow.report(buffers.faults);
    }
};

INLINE uindex own_warp(const Hints &hints) {
    return (uindex)hints.order(blockIdx.x, gridDim.x) * WARPS + place_in_team() / 32;
}
INLINE Rows rows_of_warp(const Buffers &buffers, uindex warp) {
    const int lane = threadIdx.x % 32;
    return {buffers, (index)(warp / HEAD_WARPS), (index)(warp % HEAD_WARPS) * 16 * MI, lane / 4,
            lane % 4};
}
