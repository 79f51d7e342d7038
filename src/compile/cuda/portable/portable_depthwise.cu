// A depthwise convolution on the tensor cores. Along a line it is a product with a band matrix: one
// mma makes a quad of 4 neighbouring results of a pair of channels from two quads of the input, at
// 16 places. Each pair has a plane of shared memory, which holds its patch and later its sums.
//
// A tile is 8 units, each of 2 quads in ROWS rows, and a block takes PIECES x 8 channels of it.
constexpr int PLANES = 4 * PIECES, TAPS = KERNEL_H * KERNEL_W;
constexpr int UNIT_LINES = (ROWS - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H + 1;
constexpr uindex SLABS = (CHANNELS / 8 + PIECES - 1) / PIECES;
constexpr uindex TILES_X = (OUT_W + 8 * ACROSS - 1) / (8 * ACROSS);
constexpr uindex TILES_Y = (OUT_H + ROWS * DOWN - 1) / (ROWS * DOWN);

// The pieces' planes start in different banks.
INLINE u32 *plane_of(int piece, int pair) {
    return (u32 *)shared_memory + (4 * piece + pair) * PLANE_PITCH + piece * (32 / PIECES);
}
INLINE u32 *weights_of(int plane) { return (u32 *)shared_memory + WEIGHTS_AT + plane * TAPS; }
INLINE float *bias_of(int plane) { return (float *)weights_of(PLANES) + 2 * plane; }

// A thread keeps to one piece of the channels when it loads and when it stores.
struct Tile {
    index image, y, x, channel;
    int piece;
    bool has_channels;
    __device__ explicit Tile(uindex number) {
        piece = threadIdx.x % PIECES;
        channel = (number % SLABS * PIECES + piece) * 8;
        has_channels = CHANNELS / 8 % PIECES == 0 || channel < CHANNELS;
        channel = min(channel, CHANNELS - 8);
        x = number / SLABS % TILES_X * (8 * ACROSS);
        y = number / SLABS / TILES_X % TILES_Y * (ROWS * DOWN);
        image = number / SLABS / TILES_X / TILES_Y * TILE_IMAGES;
    }
};

INLINE void load_weights(const Buffers &buffers, const Tile &tile) {
    if (threadIdx.x < 8 * PIECES) {
        float bias[1];
        read2(buffers, 0, tile.channel + threadIdx.x / PIECES, bias);
        bias_of(4 * tile.piece)[threadIdx.x / PIECES] = bias[0];
    }
    for (int tap = threadIdx.x / PIECES; tap < TAPS; tap += THREADS / PIECES) {
        Run<In1, 8> run;
        load_run(run, buffers.in1 + weight_position(tap, tile.channel));
        UNROLL
        for (int pair = 0; pair < 4; pair++)
            weights_of(4 * tile.piece + pair)[tap] = run.word[pair];
    }
}

// Warps take the patch's lines in turn, so that what differs between a thread's loads is constant.
// These are a thread's share of the lines from `first` on, as many as its registers hold.
struct Lines {
    static constexpr int warps = THREADS / 32, step = 32 / PIECES,
                         parts = (PATCH_W + step - 1) / step;
    static constexpr int all = TILE_IMAGES * PATCH_H, each = (all + warps - 1) / warps;
    static constexpr int turns = (each * parts + 14) / 15, together = (each + turns - 1) / turns;
    Run<In0, 8> runs[together][parts];

    INLINE int column_of(int part) { return threadIdx.x % 32 / PIECES + part * step; }

    __device__ __forceinline__ void load(const Buffers &buffers, const Tile &tile, u32 first) {
        const index left = tile.x * STRIDE_W - PAD_W + column_of(0);
        UNROLL
        for (int i = 0; i < together; i++) {
            const u32 line = first + i * warps, own = TILE_IMAGES > 1 ? line / PATCH_H : 0;
            const index image = tile.image + own;
            const index y = tile.y * STRIDE_H - PAD_H + (index)(line - own * PATCH_H);
            const bool is_inside = line < all && image < IMAGES && (uindex)y < (uindex)IN_H;
            const In0 *from = buffers.in0 + (START + image * IMAGE_STEP + y * Y_STEP +
                                             left * X_STEP + tile.channel);
            UNROLL
            for (int part = 0; part < parts; part++) {
                runs[i][part] = {};
                if (is_inside && (uindex)(left + part * step) < (uindex)IN_W &&
                    column_of(part) < PATCH_W)
                    load_run(runs[i][part], from + part * step * X_STEP);
            }
        }
    }
    __device__ __forceinline__ void store(const Tile &tile, u32 first,
                                          const Rounding &rounding) const {
        UNROLL
        for (int i = 0; i < together; i++) {
            const u32 line = first + i * warps, own = TILE_IMAGES > 1 ? line / PATCH_H : 0;
            u32 *to = plane_of(tile.piece, 0) + line * LINE_PITCH + column_of(0) +
                      own * (IMAGE_PITCH - PATCH_H * LINE_PITCH);
            UNROLL
            for (int k = 0; k < 4 * parts; k++) {
                const u32 word = rounding.of_pair<In0>(runs[i][k / 4].word[k % 4]);
                if (line < all && (PATCH_W % step == 0 || column_of(k / 4) < PATCH_W))
                    to[k % 4 * PLANE_PITCH + k / 4 * step] =
                        RELU_INPUT ? relu_word<In0>(word) : word;
            }
        }
    }
};

// Asks the L2 cache for the pixels of the block that will take this one's place.
INLINE void prefetch_next_wave(const Buffers &buffers, const Hints &hints) {
    constexpr int width = 8 * ACROSS * STRIDE_W, height = ROWS * DOWN * STRIDE_H;
    if (blockIdx.x + WAVE >= gridDim.x) return;
    const Tile later(hints.order(blockIdx.x + WAVE, gridDim.x));
    for (u32 i = threadIdx.x; i < TILE_IMAGES * height * width; i += THREADS) {
        const index x = later.x * STRIDE_W + i % width, y = later.y * STRIDE_H + i / width % height;
        const index image = later.image + i / (width * height);
        if (x < IN_W && y < IN_H && image < IMAGES)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(
                buffers.in0 +
                (START + image * IMAGE_STEP + y * Y_STEP + x * X_STEP + later.channel)));
    }
}

INLINE void load_patch(const Buffers &buffers, const Tile &tile, const Hints &hints) {
    const u32 warp = threadIdx.x / 32;
    Lines lines;
    lines.load(buffers, tile, warp);
    const Rounding rounding(buffers);
    prefetch_next_wave(buffers, hints);
    lines.store(tile, warp, rounding);
#pragma unroll 1
    for (int turn = 1; turn < Lines::turns; turn++) {
        lines.load(buffers, tile, warp + turn * Lines::together * Lines::warps);
        lines.store(tile, warp + turn * Lines::together * Lines::warps, rounding);
    }
}

// Adds what `count` quads of the input, from `first` on, give each quad of results. `corner` is the
// address of the unit whose row this lane names to ldmatrix.
template <int count>
INLINE void add_quads(float (&sums)[ROWS][4], u32 corner, const u32 *weights, int first) {
    // A lane's part of the band leads from one input pixel to one channel of one result.
    const int lane = threadIdx.x % 32, matrix = lane / 8;
    u32 bands[KERNEL_H][count];
    UNROLL
    for (int q = 0; q < count; q++) {
        const u32 offset = 4 * (first + q) + lane % 4 - lane / 8 * STRIDE_W;
        const bool is_tap = offset % DILATION_W == 0 && offset / DILATION_W < KERNEL_W;
        const u32 mask = is_tap ? 0xFFFFu << lane / 4 % 2 * 16 : 0;
        UNROLL
        for (int i = 0; i < KERNEL_H; i++)
            bands[i][q] = weights[i * KERNEL_W + (is_tap ? offset / DILATION_W : 0)] & mask;
    }
    // With a stride of 1, four quads in a row are three for each of the unit's two.
    const int quad = count == 3 ? matrix : matrix % 2 * STRIDE_W + matrix / 2 * (count - 1);
    // Where registers are plenty, the middle quads of two lines make one product.
    constexpr bool pairs_lines = RESIDENT == 1 && DILATION_H == 1;
    u32 above[2];
    UNROLL
    for (int line = 0; line < UNIT_LINES; line++) {
        u32 x[4];
        load_matrices(x, corner + 16 * (first + quad) + 4 * line * LINE_PITCH);
        UNROLL
        for (int row = 0; row < ROWS; row++) {
            const int below = line - row * STRIDE_H, i = below / DILATION_H;
            if (below < 0 || below % DILATION_H || i >= KERNEL_H) continue;
            if (count > 1) mma(sums[row], x, bands[i][0], bands[i][count - 1]);
            if (count == 1) half_mma(sums[row], x[0], x[1], bands[i][0]);
            if (count != 3) continue;
            if (pairs_lines && i % 2)
                mma(sums[row], {above[0], above[1], x[1], x[2]}, bands[i - 1][count / 2],
                    bands[i][count / 2]);
            else if (!pairs_lines || i == KERNEL_H - 1)
                half_mma(sums[row], x[1], x[2], bands[i][count / 2]);
        }
        above[0] = x[1], above[1] = x[2];
    }
}

INLINE void convolve_plane(int number) {
    constexpr int together = STRIDE_W == 1 && QUADS % 3 == 0 ? 3 : 2;
    const u32 lane = threadIdx.x % 32, unit = min(lane % 8, (u32)(TILE_IMAGES * DOWN * ACROSS - 1));
    u32 *plane = plane_of(number / 4, number % 4);
    const u32 corner = (u32)__cvta_generic_to_shared(
        plane + unit / (ACROSS * DOWN) * IMAGE_PITCH +
        unit / ACROSS % DOWN * (ROWS * STRIDE_H * LINE_PITCH) + unit % ACROSS * 8 * STRIDE_W);
    float sums[ROWS][4];
    UNROLL
    for (int i = 0; i < 4 * ROWS; i++) sums[i / 4][i % 4] = bias_of(number)[i % 2];
#pragma unroll 1
    for (int first = 0; first + together <= QUADS; first += together)
        add_quads<together>(sums, corner, weights_of(number), first);
    if constexpr (QUADS % together) add_quads<1>(sums, corner, weights_of(number), QUADS - 1);
    __syncwarp();
    UNROLL
    for (int row = 0; row < ROWS; row++)
        ((float4 *)plane)[32 * row + lane] = {sums[row][0], sums[row][1], sums[row][2],
                                              sums[row][3]};
}

// A thread takes what one lane made of a piece's four planes: a pixel in each of two quads.
INLINE void store_results(const Buffers &buffers, const Tile &tile) {
    constexpr int step = THREADS / PIECES / 32;
    const u32 lane = threadIdx.x / PIECES % 32, unit = lane / 4, first = threadIdx.x / PIECES / 32;
    const index image = tile.image + unit / (ACROSS * DOWN);
    const index y = tile.y + unit / ACROSS % DOWN * ROWS, x = tile.x + unit % ACROSS * 8 + lane % 4;
    if (!tile.has_channels || unit >= TILE_IMAGES * DOWN * ACROSS || image >= IMAGES || x >= OUT_W)
        return;
    const index first_row = (image * OUT_H + y) * OUT_W + x, rows = min((index)ROWS, OUT_H - y);
    const int quads = x + 4 < OUT_W ? 2 : 1;
    Overflow<OVERFLOW_TEST> overflow;
    NanProbe probe; // the band's zeros spread a NaN, and make one of an infinity
#pragma unroll 2
    for (int down = first; down < rows; down += step) {
        const index row = first_row + down * OUT_W;
        Fetched fetched[2];
        float results[2][8];
        fetch(buffers, row, tile.channel, fetched[0]);
        fetch(buffers, row + 4 * (quads - 1), tile.channel, fetched[1]);
        UNROLL
        for (int c = 0; c < 8; c += 2) {
            const float4 sums = ((const float4 *)plane_of(tile.piece, c / 2))[32 * down + lane];
            results[0][c] = sums.x, results[0][c + 1] = sums.y;
            results[1][c] = sums.z, results[1][c + 1] = sums.w;
        }
        UNROLL
        for (int quad = 0; quad < 2; quad++) {
            probe.add(results[quad]);
            finish_if(quad < quads, buffers, row + 4 * quad, tile.channel, results[quad],
                      fetched[quad], overflow);
        }
    }
    overflow.report(buffers.faults);
    if (!probe.found()) return;
#pragma unroll 1
    for (int i = 0; first + i / quads * step < rows; i++)
        redo_vector(buffers, first_row + (first + i / quads * step) * OUT_W + i % quads * 4,
                    tile.channel);
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void kernel(const Buffers buffers,
                                                                       Hints hints) {
    const Tile tile(hints.order(blockIdx.x, gridDim.x));
    const Overlap overlap(hints);
    prefetch_upcoming(hints);
    load_weights(buffers, tile);
    hints.wait_for_previous_kernel();
    load_patch(buffers, tile, hints);
    __syncthreads();
#pragma unroll 1
    for (int plane = threadIdx.x / 32; plane < PLANES; plane += THREADS / 32) convolve_plane(plane);
    __syncthreads();
    store_results(buffers, tile);
}
