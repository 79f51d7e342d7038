// A Resize that adds rows. A thread makes WIDTH neighbours in each of ROWS rows.
// Where MINGLED images are the channels of one input, a warp takes a few runs of several of them,
// which lie in the same lines of the cache.
// With PHASES of 2, a thread takes every other row, and a warp goes on from one row into the next.
constexpr uindex RUNS = OUT_W * CHANNELS / WIDTH, DOWN = (OUT_H + ROWS - 1) / ROWS;
constexpr uindex ACROSS = (PHASES * RUNS + TOGETHER - 1) / TOGETHER;

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const uindex own = (uindex)hints.order(blockIdx.x, gridDim.x) * THREADS + threadIdx.x;
    const uindex block = own / (TOGETHER * MINGLED), strip = block / ACROSS;
    const uindex run = block % ACROSS * TOGETHER + own % TOGETHER, column = run % RUNS * WIDTH;
    const uindex image = strip / DOWN * MINGLED + own / TOGETHER % MINGLED;
    const index first_y = strip % DOWN * ROWS;
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    Lines<1> lines;
    lines.columns[0].find(buffers, column);
    hints.wait_for_previous_kernel();
    if (image >= IMAGES || run >= PHASES * RUNS) return;

    for (index y = first_y + run / RUNS; y < min(first_y + ROWS, OUT_H); y += PHASES) {
        Fetched fetched;
        float result[1][WIDTH];
        fetch(buffers, image * OUT_H + y, column, fetched);
        lines.make_row(buffers, image, y, result);
        finish(buffers, image * OUT_H + y, column, result[0], fetched);
    }
}
