// A convolution in narrow groups, where a tiled product would mostly wait for each tap's copy of
// the input. A block loads the patch under a tile of pixels once, for one group, with its weights.
// A tile is strips of ROWS rows. A warp makes all of the group's outputs in 16 of their columns,
// and reads each line of the input once for all the rows whose windows hold it.
constexpr int PIECES = INPUTS / 8, LINE_PIECES = KERNEL_W * PIECES, RUNS = OUTPUTS / 8;
constexpr int STRIP_LINES = (ROWS - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H + 1;
constexpr int PATCH_H = (DOWN - 1) * ROWS * STRIDE_H + STRIP_LINES;
constexpr int PATCH_W = (TILE_W - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1;
constexpr uindex TILES_Y = (OUT_H + DOWN * ROWS - 1) / (DOWN * ROWS);
constexpr uindex TILES_X = (OUT_W + TILE_W - 1) / TILE_W;
constexpr u32 COLUMNS = TILE_IMAGES * DOWN * TILE_W;

struct Tile {
    index group, image, y, x;
    __device__ explicit Tile(uindex number) {
        group = number % GROUPS;
        x = number / GROUPS % TILES_X * TILE_W;
        y = number / GROUPS / TILES_X % TILES_Y * (DOWN * ROWS);
        image = number / GROUPS / TILES_X / TILES_Y * TILE_IMAGES;
    }
};

INLINE void copy_piece(u32 to, const void *from, bool exists) {
    Copy<> copy;
    copy.start(to, from, exists, true);
    copy.hand_over(to, true);
}

INLINE void load_weights(const Buffers &buffers, const Tile &tile, u32 base) {
    constexpr int pieces = KERNEL_H * LINE_PIECES;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < OUTPUTS * pieces; i += THREADS)
        copy_piece(base + i / pieces * WEIGHT_PITCH + i % pieces * 16,
                   buffers.in1 + weight_position(tile.group * OUTPUTS + i / pieces, i % pieces * 8),
                   true);
}

// A thread walks down one piece of one column of the patch.
INLINE void load_patch(const Buffers &buffers, const Tile &tile, u32 base) {
    const index top = tile.y * STRIDE_H - PAD_H;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < TILE_IMAGES * PATCH_W * PIECES; i += THREADS) {
        const u32 own = i / (PATCH_W * PIECES), column = i / PIECES % PATCH_W;
        const index image = tile.image + own, x = tile.x * STRIDE_W - PAD_W + (index)column;
        const bool has_column = image < IMAGES && (uindex)x < (uindex)IN_W;
        const In0 *from = buffers.in0 + (START + image * IMAGE_STEP + top * Y_STEP + x * X_STEP +
                                         tile.group * INPUTS + (index)(i % PIECES * 8));
        const u32 to =
            base + PATCH_AT + (own * PATCH_H * PATCH_W + column) * PIXEL_PITCH + i % PIECES * 16;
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

INLINE void multiply(float (&sums)[ROWS][RUNS][4], u32 base, int warp, int lane) {
    const u32 column = min(16 * warp + lane % 16, COLUMNS - 1);
    const u32 top = column / (DOWN * TILE_W) * PATCH_H + column / TILE_W % DOWN * (ROWS * STRIDE_H);
    const u32 corner = base + PATCH_AT + (top * PATCH_W + column % TILE_W * STRIDE_W) * PIXEL_PITCH;
    UNROLL
    for (int piece = 0; piece < LINE_PIECES; piece += 2) {
        const bool is_whole = piece + 1 < LINE_PIECES;
        u32 weights[KERNEL_H][(RUNS + 1) / 2][4];
        UNROLL
        for (int i = 0; i < KERNEL_H * ((RUNS + 1) / 2); i++) {
            const int tap_row = i % KERNEL_H, pair = i / KERNEL_H;
            const int output = min(2 * pair + lane / 16, RUNS - 1) * 8 + lane % 8;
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
                if (is_whole) mma(sums[top / STRIDE_H][run], pixels, own[0], own[1]);
                else half_mma(sums[top / STRIDE_H][run], pixels[0], pixels[1], own[0]);
            }
        }
    }
}

// The sums cross shared memory, so that a lane has eight neighbours to store. A row of those has
// its two halves apart, which keeps both sides off each other's banks.
INLINE void store_results(const Buffers &buffers, const Tile &tile,
                          const float (&sums)[ROWS][RUNS][4], int warp, int lane) {
    constexpr int vectors = 16 * RUNS, pitch = vectors + 4;
    float4(*staged)[2][pitch] = (float4(*)[2][pitch])shared_memory + ROWS * warp;
    UNROLL
    for (int i = 0; i < ROWS * RUNS * 2; i++) {
        const int row = i / 2 / RUNS, run = i / 2 % RUNS, half = i % 2;
        float4 &to = staged[row][lane / 2 % 2][(8 * half + lane / 4) * RUNS + run];
        ((float2 *)&to)[lane % 2] = {sums[row][run][2 * half], sums[row][run][2 * half + 1]};
    }
    __syncwarp();
#pragma unroll 1
    for (u32 i = lane; i < vectors; i += 32) {
        const u32 column = 16 * warp + i / RUNS;
        const index image = tile.image + column / (DOWN * TILE_W), x = tile.x + column % TILE_W;
        const index y = tile.y + column / TILE_W % DOWN * ROWS;
        const index channel = tile.group * OUTPUTS + i % RUNS * 8;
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
            const float4 low = staged[down][0][i], high = staged[down][1][i];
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
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    let_next_kernel_start();
    prefetch_upcoming(hints);
    load_weights(buffers, tile, base);
    float sums[ROWS][RUNS][4];
    UNROLL
    for (int run = 0; run < RUNS; run++) {
        float bias[2];
        read2(buffers, 0, tile.group * OUTPUTS + 8 * run + lane % 4 * 2, bias);
        UNROLL
        for (int i = 0; i < 4 * ROWS; i++) sums[i / 4][run][i % 4] = bias[i % 2];
    }
    wait_for_previous_kernel();
    load_patch(buffers, tile, base);
    commit_copies();
    await_own_copies<0>();
    __syncthreads();
    multiply(sums, base, warp, lane);
    __syncthreads();
    store_results(buffers, tile, sums, warp, lane);
}
