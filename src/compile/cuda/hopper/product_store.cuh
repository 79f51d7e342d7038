// The end of a tile in hopper_product.cu: from sums in registers, through the epilogue, to memory.

// A thread's sums as vectors of the result.
struct Results : Share {
    // Vector v is WIDTH neighbours in one row. At WIDTH 8 the weights' rows are stored in an order
    // that gives each thread 8 columns together, so that results go straight out in 16 bytes.
    static __device__ int block_of(int v) { return v / (VECTORS / ROW_BLOCKS); }
    static __device__ int first_of(int v) { return v % (VECTORS / ROW_BLOCKS) / 2 * WIDTH; }
    __device__ int column_of(int v) const {
        const int run = WIDTH == 8 ? 8 : 2;
        return first_of(v) / run * 4 * run + lane % 4 * run + first_of(v) % run;
    }
    __device__ bool has_column(const Tile &tile, int v) const {
        return COLUMNS % BN == 0 || tile.column + column_of(v) < COLUMNS;
    }
    __device__ __forceinline__ void copy_vector(int v, float (&to)[WIDTH]) const {
        UNROLL
        for (int i = 0; i < WIDTH; i++)
            to[i] =
                sums[block_of(v)][(first_of(v) + i) / 2 * 4 + v % 2 * 2 + (first_of(v) + i) % 2];
    }

    // With a split sum, each vector of each warp is finished by one block of the cluster.
    __device__ u32 owner_of(int v) const { return (u32)(warp * VECTORS + v) % SPLITS; }
    __device__ bool owns(int v) const { return SPLITS == 1 || owner_of(v) == blockIdx.z; }
    __device__ u32 partial_of(int v, int rank) const {
        return PARTIALS_AT + ((u32)(warp * VECTORS + v) / SPLITS * SPLITS + rank) * 1024 +
               16 * lane;
    }
    __device__ __forceinline__ void exchange_partials() const {
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            float vector[WIDTH];
            copy_vector(v, vector);
            const u32 there = in_block(base, owner_of(v));
            UNROLL
            for (int i = 0; i < WIDTH / 4; i++)
                send(there + partial_of(v, blockIdx.z) + 512 * i, there + PARTIALS_FULL,
                     vector + 4 * i);
        }
        barrier_wait(base + PARTIALS_FULL, 0);
    }
    __device__ __forceinline__ void add_partials(int v, float (&to)[WIDTH]) const {
        UNROLL
        for (int rank = 0; rank < SPLITS; rank++) {
            UNROLL
            for (int i = 0; i < WIDTH / 4; i++) {
                const float4 four =
                    *(const float4 *)(shared_memory + partial_of(v, rank) + 512 * i);
                to[4 * i] += four.x, to[4 * i + 1] += four.y;
                to[4 * i + 2] += four.z, to[4 * i + 3] += four.w;
            }
        }
    }
};

INLINE void copy_bias(u32 to, const float *bias, int first_column, int lane) {
    UNROLL
    for (int i = lane; i < BN; i += 32)
        if (COLUMNS % BN == 0 || first_column + i < COLUMNS)
            asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to + 4 * i),
                         "l"(bias + first_column + i)
                         : "memory");
}

// Bit 2 * block + half of `rows` says which of the thread's rows to redo.
INLINE void redo_tile(const Buffers &buffers, const Results &share, const Tile &tile, u32 rows) {
#pragma unroll 1
    for (int v = 0; v < VECTORS; v++) {
        const int block = Results::block_of(v);
        const int row = tile.row(share.warp_row(block) + v % 2 * 8 + share.lane / 4);
        if (rows >> 2 * block + v % 2 & 1 && row >= 0 && share.owns(v) && share.has_column(tile, v))
            redo_vector(buffers, row, tile.column + share.column_of(v));
    }
}

// Multiplies between fetching the epilogue's operands and using them. Only the stores of a
// vector depend on whether it exists: with no branch between vectors, their latencies overlap.
INLINE void compute_tile(const Buffers &buffers, Results &share, const Tile &tile, u32 turn,
                         u32 bias_at) {
    // As many of the epilogue's operands as there are registers for are on their way already.
    constexpr int room = 4 * SPARE_REGISTERS / (int)sizeof(Fetched);
    constexpr int ahead = room < 1 ? 1 : room < VECTORS ? room : VECTORS;
    Fetched fetched[ahead];
    int rows[ROW_BLOCKS][2];
    UNROLL
    for (int i = 0; i < 2 * ROW_BLOCKS; i++)
        rows[i / 2][i % 2] = tile.row(share.warp_row(i / 2) + i % 2 * 8 + share.lane / 4);
    const auto row_of = [&](int v) { return rows[Results::block_of(v)][v % 2]; };
    const auto exists = [&](int v) { return row_of(v) >= 0 && share.has_column(tile, v); };
    const auto fetch_vector = [&](int v) {
        const int column = share.has_column(tile, v) ? share.column_of(v) : 0;
        if (share.owns(v))
            fetch(buffers, max(row_of(v), 0), tile.column + column, fetched[v % ahead]);
    };

    copy_bias(share.base + bias_at, buffers.in2, tile.column, share.lane);
    if (turn < TEAMS) wait_for_previous_kernel();
    UNROLL
    for (int v = 0; v < ahead; v++) fetch_vector(v);
    share.multiply(tile, turn);
    if (SPLITS > 1) share.exchange_partials();
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();

    float scales[ROW_BLOCKS][2];
    u32 rows_to_redo = 0;
    UNROLL
    for (int i = 0; i < 2 * ROW_BLOCKS; i++) {
        float &scale = scales[i / 2][i % 2];
        scale = NORMALIZE ? share.statistics[i / 2][i % 2].factor(CHANNELS, EPSILON) : 1.f;
        rows_to_redo |= (scale == 0) << i;
    }
    NanProbe probe;
    Overflow<OVERFLOW_TEST> overflow;
    UNROLL
    for (int v = 0; v < VECTORS; v++) {
        if (share.owns(v)) {
            struct __align__(WIDTH == 8 ? 16 : 4 * WIDTH) Bias {
                float at[WIDTH];
            };
            const Bias bias = *(const Bias *)(shared_memory + bias_at + 4 * share.column_of(v));
            float result[WIDTH] = {};
            if (SPLITS > 1) share.add_partials(v, result);
            else share.copy_vector(v, result);
            UNROLL
            for (int i = 0; i < WIDTH; i++)
                result[i] = fmaf(result[i], scales[Results::block_of(v)][v % 2], bias.at[i]);
            probe.add(result);
            finish_if(exists(v), buffers, row_of(v), tile.column + share.column_of(v), result,
                      fetched[v % ahead], overflow);
        }
        if (v + ahead < VECTORS) fetch_vector(v + ahead);
    }
    overflow.report(buffers.faults);
    if (probe.found()) rows_to_redo = ~0u;
    if (rows_to_redo) redo_tile(buffers, share, tile, rows_to_redo);
    __syncwarp();
}
