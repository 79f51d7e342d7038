// A convolution in narrow groups, where a tiled product would mostly wait for each tap's copy of
// the input. A block loads the patch under a tile of pixels once, for a few groups, with their
// weights. A tile is strips of ROWS rows. A warp makes the outputs of OWN_GROUPS groups in 16 of
// their columns, and reads each line of the input once for all the rows whose windows hold it. SETS
// warps share those columns, since the L2 cache serves wide pixels faster.
constexpr int PIECES = INPUTS / 8, LINE_PIECES = KERNEL_W * PIECES, RUNS = OUTPUTS / 8;
constexpr int TILE_GROUPS = SETS * OWN_GROUPS, SLABS = GROUPS / TILE_GROUPS;
constexpr int OWN_RUNS = OWN_GROUPS * RUNS, TILE_RUNS = SETS * OWN_RUNS;
constexpr int STRIP_LINES = (ROWS - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H + 1;
constexpr int PATCH_H = (DOWN - 1) * ROWS * STRIDE_H + STRIP_LINES;
constexpr int PATCH_W = (TILE_W - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1;
constexpr uindex TILES_Y = (OUT_H + DOWN * ROWS - 1) / (DOWN * ROWS);
constexpr uindex TILES_X = (OUT_W + TILE_W - 1) / TILE_W;
constexpr u32 COLUMNS = TILE_IMAGES * DOWN * TILE_W;

struct Tile {
    index group, image, y, x;
    __device__ explicit Tile(uindex number) {
        group = number % SLABS * TILE_GROUPS;
        x = number / SLABS % TILES_X * TILE_W;
        y = number / SLABS / TILES_X % TILES_Y * (DOWN * ROWS);
        image = number / SLABS / TILES_X / TILES_Y * TILE_IMAGES;
    }
};

struct Worker {
    int lane = threadIdx.x % 32, set = threadIdx.x / 32 % SETS,
        first_column = threadIdx.x / 32 / SETS * 16;
};

INLINE void copy_piece(u32 to, const void *from, bool exists) {
    Copy<> copy;
    copy.start(to, from, exists, true);
    copy.hand_over(to, true);
}

INLINE void load_weights(const Buffers &buffers, const Tile &tile, u32 base) {
    constexpr int pieces = KERNEL_H * LINE_PIECES;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < TILE_GROUPS * OUTPUTS * pieces; i += THREADS)
        copy_piece(base + i / pieces * WEIGHT_PITCH + i % pieces * 16,
                   buffers.in1 + weight_position(tile.group * OUTPUTS + i / pieces, i % pieces * 8),
                   true);
}

// A thread walks down one piece of one column of the patch.
INLINE void load_patch(const Buffers &buffers, const Tile &tile, u32 base) {
    constexpr int pieces = TILE_GROUPS * PIECES;
    const index top = tile.y * STRIDE_H - PAD_H;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < TILE_IMAGES * PATCH_W * pieces; i += THREADS) {
        const u32 own = i / (PATCH_W * pieces), column = i / pieces % PATCH_W;
        const index image = tile.image + own, x = tile.x * STRIDE_W - PAD_W + (index)column;
        const bool has_column = image < IMAGES && (uindex)x < (uindex)IN_W;
        const In0 *from = buffers.in0 + (START + image * IMAGE_STEP + top * Y_STEP + x * X_STEP +
                                         tile.group * INPUTS + (index)(i % pieces * 8));
        const u32 to =
            base + PATCH_AT + (own * PATCH_H * PATCH_W + column) * PIXEL_PITCH + i % pieces * 16;
#pragma unroll 16
        for (int line = 0; line < PATCH_H; line++) {
            const bool exists = has_column && (uindex)(top + line) < (uindex)IN_H;
            copy_piece(to + line * (PATCH_W * PIXEL_PITCH),
                       exists ? from + line * Y_STEP : buffers.in0, exists);
        }
    }
}

// Where a piece of one line of the window lies, from that line's start.
INLINE constexpr int piece_offset(int piece) {
    return piece / PIECES * DILATION_W * PIXEL_PITCH + piece % PIECES * 16;
}

// For one of the warp's groups, whose sums are those from `first_run` on.
INLINE void multiply(float (&sums)[ROWS][OWN_RUNS][4], int first_run, u32 base,
                     const Worker &worker) {
    const int lane = worker.lane, group = worker.set * OWN_GROUPS + first_run / RUNS;
    const u32 column = min(worker.first_column + lane % 16, COLUMNS - 1);
    const u32 top = column / (DOWN * TILE_W) * PATCH_H + column / TILE_W % DOWN * (ROWS * STRIDE_H);
    const u32 corner = base + PATCH_AT +
                       (top * PATCH_W + column % TILE_W * STRIDE_W) * PIXEL_PITCH +
                       group * PIECES * 16;
    UNROLL
    for (int piece = 0; piece < LINE_PIECES; piece += 2) {
        const bool is_whole = piece + 1 < LINE_PIECES;
        u32 weights[KERNEL_H][(RUNS + 1) / 2][4];
        UNROLL
        for (int i = 0; i < KERNEL_H * ((RUNS + 1) / 2); i++) {
            const int tap_row = i % KERNEL_H, pair = i / KERNEL_H;
            const int output = group * OUTPUTS + min(2 * pair + lane / 16, RUNS - 1) * 8 + lane % 8;
            load_matrices(weights[tap_row][pair],
                          base + output * WEIGHT_PITCH +
                              (tap_row * LINE_PIECES + piece + lane / 8 % 2 * is_whole) * 16);
        }
        const int offset = lane < 16 ? piece_offset(piece) : piece_offset(piece + is_whole);
        UNROLL
        for (int line = 0; line < STRIP_LINES; line++) {
            u32 pixels[4];
            load_matrices(pixels, corner + offset + line * (PATCH_W * PIXEL_PITCH));
            UNROLL
            for (int i = 0; i < KERNEL_H * RUNS; i++) {
                const int tap_row = i / RUNS, run = i % RUNS, top = line - tap_row * DILATION_H;
                if (top < 0 || top % STRIDE_H || top / STRIDE_H >= ROWS) continue;
                const u32 *own = weights[tap_row][run / 2] + run % 2 * 2;
                if (is_whole) mma(sums[top / STRIDE_H][first_run + run], pixels, own[0], own[1]);
                else half_mma(sums[top / STRIDE_H][first_run + run], pixels[0], pixels[1], own[0]);
            }
        }
    }
}

// The sums cross shared memory, so that a lane has eight neighbours to store. A row of those has
// its two halves apart, and an even number of runs is shuffled, which keeps lanes off each other's
// banks.
constexpr int EVEN_RUNS = (TILE_RUNS | 8) & -(TILE_RUNS | 8);
INLINE int staged_place(int column, int run) {
    return column * TILE_RUNS + (run ^ column % 4 * EVEN_RUNS / 8);
}

INLINE void store_results(const Buffers &buffers, const Tile &tile,
                          const float (&sums)[ROWS][OWN_RUNS][4], const Worker &worker) {
    constexpr int vectors = 16 * TILE_RUNS, pitch = vectors + (EVEN_RUNS > 1 ? EVEN_RUNS / 2 : 4);
    const int lane = worker.lane;
    float4(*staged)[2][pitch] =
        (float4(*)[2][pitch])shared_memory + worker.first_column / 16 * ROWS;
    UNROLL
    for (int i = 0; i < ROWS * OWN_RUNS * 2; i++) {
        const int row = i / 2 / OWN_RUNS, run = i / 2 % OWN_RUNS, half = i % 2;
        float4 &to = staged[row][lane / 2 % 2]
                           [staged_place(8 * half + lane / 4, worker.set * OWN_RUNS + run)];
        ((float2 *)&to)[lane % 2] = {sums[row][run][2 * half], sums[row][run][2 * half + 1]};
    }
    if (SETS > 1) __syncthreads();
    else __syncwarp();
#pragma unroll 1
    for (u32 i = 32 * worker.set + lane; i < vectors; i += 32 * SETS) {
        const u32 column = worker.first_column + i / TILE_RUNS,
                  at = staged_place(i / TILE_RUNS, i % TILE_RUNS);
        const index image = tile.image + column / (DOWN * TILE_W), x = tile.x + column % TILE_W;
        const index y = tile.y + column / TILE_W % DOWN * ROWS;
        const index channel = tile.group * OUTPUTS + i % TILE_RUNS * 8;
        if (column >= COLUMNS || image >= IMAGES || x >= OUT_W || y >= OUT_H) continue;
        const index first_row = (image * OUT_H + y) * OUT_W + x;
        const index rows = OUT_H % ROWS ? min((index)ROWS, OUT_H - y) : ROWS;
        Overflow<OVERFLOW_TEST> overflow;
        NanProbe probe;
        UNROLL
        for (int down = 0; down < ROWS; down++) {
            const index row = first_row + min((index)down, rows - 1) * OUT_W;
            Fetched fetched;
            fetch(buffers, row, channel, fetched);
            const float4 low = staged[down][0][at], high = staged[down][1][at];
            const float result[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
            probe.add(result);
            finish_if(down < rows, buffers, row, channel, result, fetched, overflow);
        }
        overflow.report(buffers.faults);
#pragma unroll 1
        for (int down = 0; down < rows && probe.found(); down++)
            redo_vector(buffers, first_row + down * OUT_W, channel);
    }
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void kernel(const Buffers buffers,
                                                                       Hints hints) {
    const Tile tile(hints.order(blockIdx.x, gridDim.x));
    const u32 base = shared_base();
    const Worker worker;
    const Overlap overlap(hints);
    prefetch_upcoming(hints);
    load_weights(buffers, tile, base);
    float sums[ROWS][OWN_RUNS][4];
    UNROLL
    for (int run = 0; run < OWN_RUNS; run++) {
        float bias[2];
        read2(buffers, 0,
              tile.group * OUTPUTS + 8 * (worker.set * OWN_RUNS + run) + worker.lane % 4 * 2, bias);
        UNROLL
        for (int i = 0; i < 4 * ROWS; i++) sums[i / 4][run][i % 4] = bias[i % 2];
    }
    hints.wait_for_previous_kernel();
    load_patch(buffers, tile, base);
    commit_copies();
    await_own_copies<0>();
    __syncthreads();
    UNROLL
    for (int first = 0; first < OWN_RUNS; first += RUNS) multiply(sums, first, base, worker);
    __syncthreads();
    store_results(buffers, tile, sums, worker);
}
