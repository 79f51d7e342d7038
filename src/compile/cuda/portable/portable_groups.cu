// A convolution in narrow groups, where a tiled product would mostly wait for each tap's copy of
// the input. A block loads the patch under a tile of pixels once, for one group, with its weights.
// A warp makes all of the group's outputs at ROW_BLOCKS x 16 pixels.
constexpr int PIECES = INPUTS / 8, K_PIECES = KERNEL_H * KERNEL_W * PIECES, RUNS = OUTPUTS / 8;
constexpr int PATCH_H = (TILE_H - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H + 1;
constexpr int PATCH_W = (TILE_W - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1;
constexpr uindex TILES_Y = (OUT_H + TILE_H - 1) / TILE_H, TILES_X = (OUT_W + TILE_W - 1) / TILE_W;
constexpr int TILE_PIXELS = TILE_IMAGES * TILE_H * TILE_W;

struct Tile {
    index group, image, y, x;
    __device__ explicit Tile(uindex number) {
        group = number % GROUPS;
        x = number / GROUPS % TILES_X * TILE_W;
        y = number / GROUPS / TILES_X % TILES_Y * TILE_H;
        image = number / GROUPS / TILES_X / TILES_Y * TILE_IMAGES;
    }
    // The result's row, or -1 past an edge.
    __device__ index row(u32 pixel) const {
        const index own = image + pixel / (TILE_H * TILE_W);
        const index row_y = y + pixel / TILE_W % TILE_H, row_x = x + pixel % TILE_W;
        const bool exists = pixel < TILE_PIXELS && own < IMAGES && row_y < OUT_H && row_x < OUT_W;
        return exists ? (own * OUT_H + row_y) * OUT_W + row_x : -1;
    }
};

INLINE void copy_piece(u32 to, const void *from, bool exists) {
    Copy<> copy;
    copy.start(to, from, exists, true);
    copy.hand_over(to, true);
}

INLINE void load_weights(const Buffers &buffers, const Tile &tile, u32 base) {
#pragma unroll 4
    for (u32 i = threadIdx.x; i < OUTPUTS * K_PIECES; i += THREADS)
        copy_piece(base + i / K_PIECES * WEIGHT_PITCH + i % K_PIECES * 16,
                   buffers.in1 +
                       weight_position(tile.group * OUTPUTS + i / K_PIECES, i % K_PIECES * 8),
                   true);
}

INLINE void load_patch(const Buffers &buffers, const Tile &tile, u32 base) {
#pragma unroll 4
    for (u32 i = threadIdx.x; i < TILE_IMAGES * PATCH_H * PATCH_W * PIECES; i += THREADS) {
        const u32 pixel = i / PIECES;
        const index image = tile.image + pixel / (PATCH_H * PATCH_W);
        const index y = tile.y * STRIDE_H - PAD_H + (index)(pixel / PATCH_W % PATCH_H);
        const index x = tile.x * STRIDE_W - PAD_W + (index)(pixel % PATCH_W);
        const bool exists = image < IMAGES && (uindex)y < (uindex)IN_H && (uindex)x < (uindex)IN_W;
        const index row = exists ? (image * IN_H + y) * IN_W + x : 0;
        copy_piece(base + PATCH_AT + pixel * PIXEL_PITCH + i % PIECES * 16,
                   buffers.in0 + input_position(row, tile.group * INPUTS + i % PIECES * 8), exists);
    }
}

// Where a piece of K lies, from the corner of a pixel's window.
INLINE constexpr int piece_offset(int piece) {
    const int tap = piece / PIECES;
    const int pixel = tap / KERNEL_W * DILATION_H * PATCH_W + tap % KERNEL_W * DILATION_W;
    return pixel * PIXEL_PITCH + piece % PIECES * 16;
}

INLINE void multiply(float (&sums)[ROW_BLOCKS][RUNS][4], u32 base, int warp, int lane) {
    u32 corners[ROW_BLOCKS];
    UNROLL
    for (int b = 0; b < ROW_BLOCKS; b++) {
        const u32 pixel = min(16 * (warp * ROW_BLOCKS + b) + lane % 16, TILE_PIXELS - 1);
        const u32 line = pixel / (TILE_H * TILE_W) * PATCH_H + pixel / TILE_W % TILE_H * STRIDE_H;
        corners[b] = base + PATCH_AT + (line * PATCH_W + pixel % TILE_W * STRIDE_W) * PIXEL_PITCH;
    }
    UNROLL
    for (int piece = 0; piece < K_PIECES; piece += 2) {
        const bool is_whole = piece + 1 < K_PIECES; // else the second half is zeros
        u32 weights[(RUNS + 1) / 2][4];
        UNROLL
        for (int pair = 0; pair < (RUNS + 1) / 2; pair++) {
            const int output = min(2 * pair + lane / 16, RUNS - 1) * 8 + lane % 8;
            load_matrices(weights[pair],
                          base + output * WEIGHT_PITCH + (piece + lane / 8 % 2 * is_whole) * 16);
        }
        const int offset = lane < 16 ? piece_offset(piece) : piece_offset(piece + is_whole);
        UNROLL
        for (int b = 0; b < ROW_BLOCKS; b++) {
            u32 pixels[4];
            load_matrices(pixels, corners[b] + offset);
            if (!is_whole) pixels[2] = pixels[3] = 0;
            UNROLL
            for (int run = 0; run < RUNS; run++)
                mma(sums[b][run], pixels, weights[run / 2][run % 2 * 2],
                    is_whole ? weights[run / 2][run % 2 * 2 + 1] : 0);
        }
    }
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const Tile tile(hints.order(blockIdx.x, gridDim.x));
    const u32 base = shared_base();
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    let_next_kernel_start();
    prefetch_upcoming(hints);
    load_weights(buffers, tile, base);
    float sums[ROW_BLOCKS][RUNS][4];
    UNROLL
    for (int run = 0; run < RUNS; run++) {
        float bias[2];
        read2(buffers, 0, tile.group * OUTPUTS + 8 * run + lane % 4 * 2, bias);
        UNROLL
        for (int i = 0; i < 4 * ROW_BLOCKS; i++) sums[i / 4][run][i % 4] = bias[i % 2];
    }
    wait_for_previous_kernel();
    load_patch(buffers, tile, base);
    commit_copies();
    await_own_copies<0>();
    __syncthreads();
    multiply(sums, base, warp, lane);
    __syncthreads();

    // The sums cross shared memory, so that a lane has eight neighbours to store.
    float(*staged)[STAGED_PITCH] = (float(*)[STAGED_PITCH])shared_memory + 16 * ROW_BLOCKS * warp;
    UNROLL
    for (int i = 0; i < ROW_BLOCKS * RUNS * 2; i++) {
        const int b = i / 2 / RUNS, run = i / 2 % RUNS, half = i % 2;
        *(float2 *)&staged[16 * b + 8 * half + lane / 4][8 * run + lane % 4 * 2] = {
            sums[b][run][2 * half], sums[b][run][2 * half + 1]};
    }
    __syncwarp();
#pragma unroll 2
    for (u32 i = lane; i < 16 * ROW_BLOCKS * RUNS; i += 32) {
        const index row = tile.row(16 * ROW_BLOCKS * warp + i / RUNS);
        const index column = tile.group * OUTPUTS + i % RUNS * 8;
        if (row < 0) continue;
        Fetched fetched;
        fetch(buffers, row, column, fetched);
        const float4 *own = (const float4 *)&staged[i / RUNS][i % RUNS * 8];
        const float4 low = own[0], high = own[1];
        const float result[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        finish_product(buffers, row, column, result, fetched);
    }
}
