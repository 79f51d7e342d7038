// The end of a tile in hopper_product.cu: from sums in registers through a node's epilogue.

// A thread's sums of a tile of `bn` columns, as vectors of `width` neighbours in one row. From
// width 4 on, the weights' rows are stored in an order that gives a thread that many columns
// together, so that results go straight out in 16 bytes.
template <int bn, int width> struct Vectors {
    static constexpr int count = ROW_BLOCKS * bn / 2 / width;
    static __device__ int block_of(int v) { return v / (count / ROW_BLOCKS); }
    static __device__ int first_of(int v) { return v % (count / ROW_BLOCKS) / 2 * width; }
    static __device__ int row_of(const Share &share, int v) {
        return share.warp_row(block_of(v)) + v % 2 * 8 + share.lane / 4;
    }
    static __device__ int column_of(const Share &share, int v) {
        const int run = width >= 4 ? width : 2;
        return first_of(v) / run * 4 * run + share.lane % 4 * run + first_of(v) % run;
    }
    template <class Number>
    static __device__ __forceinline__ void copy(const Number (&sums)[ROW_BLOCKS][bn / 2], int v,
                                                float (&to)[width]) {
        UNROLL
        for (int i = 0; i < width; i++)
            to[i] =
                sums[block_of(v)][(first_of(v) + i) / 2 * 4 + v % 2 * 2 + (first_of(v) + i) % 2];
    }
};
typedef Vectors<BN, WIDTH> Results;

// With a split sum, each vector of each warp is finished by one block of the cluster.
struct Partials {
    const Share &share;
    __device__ u32 owner_of(int v) const { return (u32)(share.warp * VECTORS + v) % SPLITS; }
    __device__ bool owns(int v) const { return SPLITS == 1 || owner_of(v) == blockIdx.z; }
    // Where the owner finds the sums of the block that comes `later` places after it.
    __device__ u32 place_of(int v, u32 later) const {
        const u32 number = (u32)(share.warp * VECTORS + v) / SPLITS * (SPLITS - 1) + later - 1;
        return PARTIALS_AT + number * PARTIAL_BYTES;
    }

    __device__ __forceinline__ void exchange() const {
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            const u32 there = in_block(share.base, owner_of(v));
            const u32 later = (blockIdx.z + SPLITS - owner_of(v)) % SPLITS;
            float vector[WIDTH];
            Results::copy(share.sums, v, vector);
            UNROLL
            for (int i = 0; i < WIDTH / 4 && !owns(v); i++)
                send(there + place_of(v, later) + 512 * i + 16 * share.lane, there + PARTIALS_FULL,
                     vector + 4 * i);
        }
        barrier_wait(share.base + PARTIALS_FULL, 0);
    }

    template <int width> __device__ __forceinline__ void add(int v, float (&to)[width]) const {
        UNROLL
        for (int later = 1; later < SPLITS; later++) {
            const char *sums = shared_memory + place_of(v, later) + 16 * share.lane;
            UNROLL
            for (int i = 0; i < width / 4; i++) {
                const float4 four = *(const float4 *)(sums + 512 * i);
                to[4 * i] += four.x, to[4 * i + 1] += four.y;
                to[4 * i + 2] += four.z, to[4 * i + 3] += four.w;
            }
        }
    }
};

// A product of levels has a scale for each column, as its fourth operand.
template <class Node> constexpr bool has_scales = sizeof(*Node::in0) == 1;

// It starts before the products, so that the bias and as many of its operands as fit in
// `registers` are on their way meanwhile. Only the stores of a vector depend on whether it exists:
// with no branch between vectors, their latencies overlap.
template <class Node, class Operands, int columns, int bn, int width, int registers>
struct Epilogue : Vectors<bn, width> {
    typedef Vectors<bn, width> Shape;
    static constexpr int room = 4 * registers / (int)sizeof(Operands);
    static constexpr int ahead = room < 1 ? 1 : room < Shape::count ? room : Shape::count;
    const Node &buffers;
    const Share &share;
    const int first_column;
    const u32 factors_at;
    int rows[ROW_BLOCKS][2];
    Operands fetched[ahead];
    NanProbe probe;

    __device__ __forceinline__ Epilogue(const Node &buffers, const Share &share, const Tile &tile,
                                        int first_column, u32 factors_at)
        : buffers(buffers), share(share), first_column(first_column), factors_at(factors_at) {
        UNROLL
        for (int i = 0; i < 2 * ROW_BLOCKS; i++)
            rows[i / 2][i % 2] = tile.row(share.warp_row(i / 2) + i % 2 * 8 + share.lane / 4);
    }

    __device__ int row(int v) const { return rows[Shape::block_of(v)][v % 2]; }
    __device__ int column(int v) const { return first_column + Shape::column_of(share, v); }
    __device__ bool has_column(int v) const { return columns % bn == 0 || column(v) < columns; }
    __device__ bool exists(int v) const { return row(v) >= 0 && has_column(v); }

    // `more` is null, or is added.
    __device__ __forceinline__ void copy_factors(u32 to, const float *from,
                                                 const float *more = nullptr) const {
        UNROLL
        for (int i = share.lane; i < bn; i += 32) {
            const int at = first_column + i;
            if (columns % bn && at >= columns) continue;
            if (SIDE_CHANNELS && more) ((float *)(shared_memory + to))[i] = from[at] + more[at];
            else
                asm volatile(
                    "cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(share.base + to + 4 * i),
                    "l"(from + at)
                    : "memory");
        }
    }
    __device__ __forceinline__ void load_factors(const float *more_bias = nullptr) const {
        copy_factors(factors_at, buffers.in2, more_bias);
        if constexpr (has_scales<Node>) copy_factors(factors_at + 4 * bn, buffers.in3);
    }
    __device__ __forceinline__ void fetch_vector(int v) {
        if (Partials{share}.owns(v))
            fetch(buffers, max(row(v), 0), has_column(v) ? column(v) : first_column,
                  fetched[v % ahead]);
    }
    __device__ __forceinline__ void fetch_ahead() {
        UNROLL
        for (int v = 0; v < ahead; v++) fetch_vector(v);
    }

    // Calls `take(v, result, overflow)` for each vector, with its numbers before the epilogue.
    template <class Number, class Take>
    __device__ __forceinline__ void for_each_result(const Number (&sums)[ROW_BLOCKS][bn / 2],
                                                    const float (&row_scales)[ROW_BLOCKS][2],
                                                    Take take) {
        struct __align__(width >= 4 ? 16 : 4 * width) Factors {
            float at[width];
        };
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncwarp();
        Overflow<OVERFLOW_TEST> overflow;
        UNROLL
        for (int v = 0; v < Shape::count; v++) {
            if (Partials{share}.owns(v)) {
                const char *factors = shared_memory + factors_at + 4 * Shape::column_of(share, v);
                const Factors bias = *(const Factors *)factors;
                const Factors scales = *(const Factors *)(factors + 4 * bn * has_scales<Node>);
                float result[width];
                Shape::copy(sums, v, result);
                Partials{share}.add(v, result);
                UNROLL
                for (int i = 0; i < width; i++) {
                    const float scale =
                        has_scales<Node> ? scales.at[i] : row_scales[Shape::block_of(v)][v % 2];
                    result[i] = fmaf(result[i], scale, bias.at[i]);
                }
                if constexpr (SIDE_APART && same<Node, Buffers>) {
                    const Factors side_scales = *(const Factors *)(factors + 8 * bn);
                    float side[width];
                    Shape::copy(share.side_sums, v, side);
                    UNROLL
                    for (int i = 0; i < width; i++)
                        result[i] = fmaf(side[i], side_scales.at[i], result[i]);
                }
                probe.add(result, exists(v));
                take(v, result, overflow);
            }
            if (v + ahead < Shape::count) fetch_vector(v + ahead);
        }
        overflow.report(buffers.faults);
        __syncwarp();
    }

    // Calls `deliver(v, finished)` for each vector, with its outputs' numbers.
    template <class Number, class Deliver>
    __device__ __forceinline__ void run(const Number (&sums)[ROW_BLOCKS][bn / 2],
                                        const float (&row_scales)[ROW_BLOCKS][2], Deliver deliver) {
        for_each_result(sums, row_scales, [&](int v, const float(&result)[width], auto &overflow) {
            deliver(v, evaluate(exists(v), buffers, row(v), column(v), result, fetched[v % ahead],
                                overflow));
        });
    }
};

// The kernel's own product, up to its sums.
struct FirstProduct : Epilogue<Buffers, Fetched, COLUMNS, BN, WIDTH, SPARE_REGISTERS> {
    float row_scales[ROW_BLOCKS][2];
    u32 rows_to_redo = 0; // bit 2 * block + half

    __device__ __forceinline__ FirstProduct(const Parameters &parameters, const Buffers &buffers,
                                            Share &share, const Tile &tile, u32 turn,
                                            const Hints &hints)
        : Epilogue(buffers, share, tile, tile.column, share.factors_at) {
        // A block whose tiles all have the same columns needs them once.
        if (turn < TEAMS || (SECOND_COLUMNS ? TILES_N > 1 : GRID % TILES_N)) {
            load_factors(side_factors(parameters, 0));
            if (SIDE_APART) copy_factors(factors_at + 8 * BN, side_factors(parameters, 1));
        }
        if (turn < TEAMS) hints.wait_for_previous_kernel();
        GivenSums given;
        given.fetch(buffers, rows);
        fetch_ahead();
        // A team that waits for its turn has time, and few registers.
        constexpr bool scales_first = TEAMS > 1 && !NORMALIZE;
        if (scales_first) find_row_scales(given);
        share.multiply(tile, turn);
        if (SPLITS > 1) Partials{share}.exchange();
        if (!scales_first) find_row_scales(given);
    }

    __device__ __forceinline__ void find_row_scales(const GivenSums &given) {
        UNROLL
        for (int i = 0; i < 2 * ROW_BLOCKS; i++) {
            float &scale = row_scales[i / 2][i % 2];
            scale = NORMALIZE ? share.statistics[i / 2][i % 2].factor(CHANNELS, EPSILON)
                              : given.factor(i / 2, i % 2);
            rows_to_redo |= (scale == 0) << i;
        }
    }

    // For results that stay in the block, and so cannot be mended in memory: computes again the
    // sums of rows that have no variance, and those that a weight of zero may have made NaN.
    __device__ __forceinline__ void redo_sums(Share &share, const Tile &tile) {
#ifdef REDOES
        NanProbe sums_probe;
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            float sums[WIDTH];
            copy(share.sums, v, sums);
            sums_probe.add(sums, exists(v));
        }
        if (sums_probe.found()) rows_to_redo = ~0u;
        if (!rows_to_redo) return;
#pragma unroll 1
        for (int k = 0; k < ROW_BLOCKS * BN / 2; k++) {
            const int v = k / WIDTH, block = block_of(v), within = first_of(v) + k % WIDTH;
            const int row = tile.row(row_of(share, v));
            if (!(rows_to_redo >> 2 * block + v % 2 & 1) || row < 0 || !has_column(v)) continue;
            const float sum =
                slow::sum_of(buffers, row, column(v) + k % WIDTH, {buffers, (index)row});
            const int place = block * (BN / 2) + within / 2 * 4 + v % 2 * 2 + within % 2;
            UNROLL
            for (int i = 0; i < ROW_BLOCKS * BN / 2; i++)
                if (i == place) share.sums[i / (BN / 2)][i % (BN / 2)] = sum;
        }
        UNROLL
        for (int i = 0; i < 2 * ROW_BLOCKS; i++)
            if (rows_to_redo >> i & 1) row_scales[i / 2][i % 2] = 1;
#endif
    }
};

// Asks for the epilogues' operands of a later tile, which memory then has time to deliver. The
// tiles of one row share that work.
INLINE void prefetch_tile(const Parameters &parameters, const Share &share, u32 turn,
                          const Hints &hints) {
    if (!PREFETCHES || share.warp || !has_turn(turn)) return;
    const Tile tile(turn, hints);
    constexpr int lines = PATCHED ? TILE_H : BM, share_of = (lines + TILES_N - 1) / TILES_N;
    const int first = tile.column / BN * share_of, end = min(first + share_of, lines);
    const int line = first + (PATCHED ? share.lane : 0);
    const int row = tile.row(PATCHED ? line * TILE_W : line);
    if (line >= end || row < 0 || (!PATCHED && share.lane)) return;
    prefetch_rows(parameters, row,
                  PATCHED ? min(TILE_W, OUT_W - tile.x) : min(end - first, ROWS - row));
}
