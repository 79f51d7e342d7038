// The end of a tile in portable_product.cu: the parts of its sums are added in a fixed order, and
// go through the epilogue to memory.

// A lane has 2 * MI rows of sums, and each team finishes OWN_ROWS of them.
constexpr int OWN_ROWS = 2 * MI / TEAMS, ROW_SUMS = 2 * NI, ROW_QUADS = ROW_SUMS / 4;
constexpr int VECTORS = OWN_ROWS * ROW_SUMS / WIDTH;
// The epilogue's operands are fetched before the products if there are registers for that, and
// else as many at a time as there are registers for afterwards.
constexpr int VECTOR_REGISTERS = (sizeof(Fetched) + 3) / 4;
constexpr int COLUMN_REGISTERS = ROW_SUMS / WIDTH * sizeof(Columns) / 4;
constexpr int LOOP_REGISTERS =
    4 * MI * NI + 8 * LEAD + 4 * NI + NORMALIZE * 6 * GROUPS + 2 * COPIES + 32;
constexpr bool FETCHES_EARLY =
    SPLITS == 1 && !SPLIT &&
    LOOP_REGISTERS + COLUMN_REGISTERS + VECTORS * VECTOR_REGISTERS <= REGISTERS;
constexpr int ROOM =
    (REGISTERS - OWN_ROWS * ROW_SUMS - COLUMN_REGISTERS - 48 - PERSISTENT * 2 * COPIES) /
    VECTOR_REGISTERS;
constexpr int AHEAD = FETCHES_EARLY || ROOM > VECTORS ? VECTORS : ROOM < 1 ? 1 : ROOM;

struct __align__(16) Quad {
    Sum at[4];
};

// As runtime/cuda/launch.h describes it.
struct Exchange {
    u32 counters[COUNTERS];
    Quad partials[1];
};

struct Results {
    const Buffers &buffers;
    const Share &share;
    const Tile tile;
    Quad totals[OWN_ROWS * ROW_QUADS];
    Columns columns[ROW_SUMS / WIDTH];
    Fetched fetched[AHEAD];

    __device__ int row_in_tile(int row) const {
        return share.first_row() + 8 * (own_team() * OWN_ROWS + row) + share.lane / 4;
    }
    __device__ index m_of(int row) const { return tile.first_m + row_in_tile(row); }
    // The lane's sums come in runs, between which lie those of three other lanes.
    __device__ index n_of(int sum) const {
        return tile.first_n + share.first_column() + (sum / RUN * 4 + share.lane % 4) * RUN +
               sum % RUN;
    }
    __device__ bool exists(int row, int sum) const {
        return (M % BM == 0 || (M < BM ? m_of(row) < M : m_of(row) >= tile.own_m)) &&
               (N % BN == 0 || (N < BN ? n_of(sum) < N : n_of(sum) >= tile.own_n));
    }
    // For reading, a place past an edge moves inside.
    __device__ index safe_m(int row) const { return M < BM ? min(m_of(row), M - 1) : m_of(row); }
    __device__ index safe_n(int sum) const { return N < BN && n_of(sum) >= N ? 0 : n_of(sum); }

    __device__ __forceinline__ void fetch_vector(int v) {
        fetch(buffers, result_row(tile.batch, safe_m(v % OWN_ROWS)),
              result_column(tile.batch, safe_n(v / OWN_ROWS * WIDTH)), fetched[v % AHEAD]);
    }
    __device__ __forceinline__ void fetch_operands() {
        UNROLL
        for (int i = 0; i < ROW_SUMS / WIDTH; i++)
            columns[i].read(buffers, tile.batch, safe_n(i * WIDTH));
        UNROLL
        for (int v = 0; v < AHEAD; v++) fetch_vector(v);
    }

    // Quads count through the lane's rows.
    __device__ __forceinline__ Quad quad_of_share(int quad) const {
        const int r = quad / ROW_QUADS, n = quad % ROW_QUADS * 2;
        const Sum *low = share.sums[r / 2][n] + r % 2 * 2;
        const Sum *high = share.sums[r / 2][n + 1] + r % 2 * 2;
        return {{low[0], low[1], high[0], high[1]}};
    }
    __device__ __forceinline__ void add_quad(int quad, Quad part, bool is_first) {
        UNROLL
        for (int i = 0; i < 4; i++)
            totals[quad].at[i] = is_first ? part.at[i] : totals[quad].at[i] + part.at[i];
    }

    // Teams meet in the ring's memory.
    __device__ __forceinline__ void add_teams() {
        constexpr int quads = 2 * MI * ROW_QUADS, own_quads = OWN_ROWS * ROW_QUADS;
        if (NORMALIZE) share.publish_statistics();
        if (NORMALIZE || TEAMS > 1) __syncthreads();
        Quad *partials = (Quad *)(shared_memory + RING_AT) + place_in_team();
        UNROLL
        for (int quad = 0; quad < quads; quad++) {
            if (TEAMS == 1) add_quad(quad, quad_of_share(quad), true);
            else partials[(own_team() * quads + quad) * TEAM_THREADS] = quad_of_share(quad);
        }
        if (TEAMS == 1) return;
        __syncthreads();
        partials += own_team() * own_quads * TEAM_THREADS;
        UNROLL
        for (int i = 0; i < TEAMS * own_quads; i++)
            add_quad(i % own_quads,
                     partials[(i / own_quads * quads + i % own_quads) * TEAM_THREADS],
                     i < own_quads);
    }

    // Blocks meet in global memory, and no one waits: of the warps that share some sums, the last
    // to arrive adds them all. Tells whether this one has.
    __device__ __forceinline__ bool add_blocks(Exchange *exchange) {
        constexpr int quads = OWN_ROWS * ROW_QUADS;
        const u32 number = blockIdx.x / SPLITS;
        Quad *partials = exchange->partials + number * SPLITS * quads * THREADS + threadIdx.x;
        UNROLL
        for (int quad = 0; quad < quads; quad++)
            partials[(blockIdx.x % SPLITS * quads + quad) * THREADS] = totals[quad];
        __syncwarp();
        u32 earlier = 0;
        if (share.lane == 0) // The last arrival makes the counter zero again.
            asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                         : "=r"(earlier)
                         : "l"(exchange->counters + (number * THREADS + threadIdx.x) / 32),
                           "n"(SPLITS - 1)
                         : "memory");
        __syncwarp();
        if (__shfl_sync(~0u, earlier, 0) != SPLITS - 1) return false;
        UNROLL
        for (int i = 0; i < SPLITS * quads; i++) {
            const uint4 words = __ldcg((const uint4 *)(partials + i * THREADS));
            add_quad(i % quads, (const Quad &)words, i < quads);
        }
        return true;
    }

    __device__ float scale_of(int row) const {
        if (!NORMALIZE) return 1;
        RowStatistics statistics; // The four lanes of a row each take some teams'.
        for (int team = share.lane % 4; team < TEAMS; team += 4) {
            const float2 both = ((const float2 *)shared_memory)[team * BM + row_in_tile(row)];
            statistics.total += both.x, statistics.squares += both.y;
        }
        __syncwarp();
        return statistics.factor(K, EPSILON);
    }

    // Bit r of `rows` says which of the lane's rows to redo.
    __device__ void redo(u32 rows) const {
#pragma unroll 1
        for (int v = 0; v < VECTORS; v++) {
            const int row = v % OWN_ROWS, sum = v / OWN_ROWS * WIDTH;
            if (rows >> row & 1 && exists(row, sum))
                redo_vector(buffers, result_row(tile.batch, m_of(row)),
                            result_column(tile.batch, n_of(sum)));
        }
    }

    __device__ __forceinline__ void store() {
        float scales[OWN_ROWS];
        u32 rows_to_redo = 0;
        UNROLL
        for (int row = 0; row < OWN_ROWS; row++) {
            scales[row] = scale_of(row);
            rows_to_redo |= (scales[row] == 0) << row;
        }
        NanProbe probe;
        Overflow<OVERFLOW_TEST> overflow;
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            const int row = v % OWN_ROWS, sum = v / OWN_ROWS * WIDTH;
            float result[WIDTH];
            UNROLL
            for (int i = 0; i < WIDTH; i++) {
                const Sum total = totals[row * ROW_QUADS + (sum + i) / 4].at[(sum + i) % 4];
                result[i] =
                    columns[sum / WIDTH].result_of(NORMALIZE ? Sum(total * scales[row]) : total, i);
            }
            probe.add(result);
            finish_if(exists(row, sum), buffers, result_row(tile.batch, m_of(row)),
                      result_column(tile.batch, n_of(sum)), result, fetched[v % AHEAD], overflow);
            if (v + AHEAD < VECTORS) fetch_vector(v + AHEAD);
        }
        overflow.report(buffers.faults);
        if (probe.found()) rows_to_redo = ~0u;
        if (rows_to_redo) redo(rows_to_redo);
    }
};
