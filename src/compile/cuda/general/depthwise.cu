// A convolution in which each channel is on its own. A thread makes WIDTH channels of PIXELS
// neighbours in a row, which share most of what they read. The weights are stored tap by tap.
constexpr int SPAN = (PIXELS - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1;
constexpr uindex RUNS = CHANNELS / WIDTH, ACROSS = (OUT_W + PIXELS - 1) / PIXELS;
constexpr uindex WORKERS = IMAGES * OUT_H * ACROSS * RUNS;
constexpr int LINES = KERNEL_H * PLANES;               // of the window
constexpr bool HELD = LINES * KERNEL_W * WIDTH <= 100; // loaded before the wait
constexpr int UNROLLED = HELD ? LINES : PLANES <= 3 ? PLANES : 1;

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const uindex wanted = (uindex)blockIdx.x * THREADS + threadIdx.x,
                 own = min(wanted, WORKERS - 1);
    const index channel = own % RUNS * WIDTH, first_x = own / RUNS % ACROSS * PIXELS;
    const index line = own / RUNS / ACROSS, image = (uindex)line / OUT_H;
    const auto row_of = [&](int p) { return line * OUT_W + min(first_x + p, OUT_W - 1); };
    float weights[HELD ? LINES : 1][KERNEL_W][WIDTH], sums[PIXELS][WIDTH];
    Fetched fetched[PIXELS];
    const auto load_weights = [&](int i) {
        UNROLL
        for (int j = 0; j < KERNEL_W; j++)
            read1(buffers, (i / PLANES * KERNEL_W + j) * PLANES + i % PLANES, channel,
                  weights[HELD ? i : 0][j]);
    };
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    UNROLL
    for (int i = 0; i < LINES && HELD; i++) load_weights(i);
    const Channels channels(buffers, channel);
    UNROLL
    for (int p = 0; p < PIXELS; p++) {
        UNROLL
        for (int c = 0; c < WIDTH; c++) sums[p][c] = channels.start[c];
        fetch_constants(buffers, row_of(p), channel, fetched[p]);
    }
    hints.wait_for_previous_kernel();
    UNROLL
    for (int p = 0; p < PIXELS; p++) fetch_computed(buffers, row_of(p), channel, fetched[p]);
    const Rounding rounded(buffers);

#pragma unroll UNROLLED
    for (int i = 0; i < LINES; i++) {
        if (!HELD) load_weights(i);
        const index y = (line - image * OUT_H) * STRIDE_H - PAD_H + i / PLANES * DILATION_H;
        const Plane plane(image, i % PLANES);
        const index near_y = max((index)0, min(y, IN_H - 1));
        UNROLL
        for (int s = 0; s < SPAN; s++) {
            const index x = first_x * STRIDE_W - PAD_W + s,
                        near_x = max((index)0, min(x, IN_W - 1));
            float pixel[WIDTH];
            read0(buffers, (plane.image * IN_H + near_y) * IN_W + near_x, channel, pixel);
            UNROLL
            for (int c = 0; c < WIDTH; c++) {
                pixel[c] = rounded(pixel[c]);
                if (RELU_INPUT) pixel[c] = larger(pixel[c], 0.f);
                if (!plane.exists || (!EDGE && (x != near_x || y != near_y))) pixel[c] = 0;
                UNROLL
                for (int j = 0; j < KERNEL_W; j++) {
                    const int offset = s - j * DILATION_W;
                    if (offset >= 0 && offset % STRIDE_W == 0 && offset / STRIDE_W < PIXELS)
                        sums[offset / STRIDE_W][c] += pixel[c] * weights[HELD ? i : 0][j][c];
                }
            }
        }
    }
    UNROLL
    for (int p = 0; p < PIXELS; p++) {
        channels.make_results(sums[p]);
        if (wanted == own && first_x + p < OUT_W)
            finish_product(buffers, row_of(p), channel, sums[p], fetched[p]);
    }
}
