// A Resize that adds rows. A thread makes WIDTH neighbours, in parts of PART channels, in each of
// ROWS rows. It keeps the input's rows that it has resized across for as long as they are needed.
// Where MINGLED images are the channels of one input, a warp takes a few runs of several of them,
// which lie in the same lines of the cache.
constexpr int PARTS = WIDTH / PART;
constexpr uindex RUNS = OUT_W * CHANNELS / WIDTH, DOWN = (OUT_H + ROWS - 1) / ROWS;
constexpr uindex ACROSS = (RUNS + TOGETHER - 1) / TOGETHER;

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const uindex own = (uindex)hints.order(blockIdx.x, gridDim.x) * THREADS + threadIdx.x;
    const uindex block = own / (TOGETHER * MINGLED), strip = block / ACROSS;
    const uindex run = block % ACROSS * TOGETHER + own % TOGETHER;
    const uindex column = min(run, RUNS - 1) * WIDTH;
    const uindex image = strip / DOWN * MINGLED + own / TOGETHER % MINGLED;
    const index first_y = strip % DOWN * ROWS;
    Tap columns[PARTS][COLUMN_TAPS];
    let_next_kernel_start();
    if (threadIdx.x == 0) hints.prefetch();
    UNROLL
    for (int i = 0; i < PARTS * COLUMN_TAPS; i++)
        columns[i / COLUMN_TAPS][i % COLUMN_TAPS] =
            Work::column_tap(buffers, column + i / COLUMN_TAPS * PART, i % COLUMN_TAPS);
    wait_for_previous_kernel();
    if (image >= IMAGES || run >= RUNS) return;

    const auto resize_across = [&](int y, float(&line)[WIDTH]) {
        UNROLL
        for (int i = 0; i < PARTS * COLUMN_TAPS; i++) {
            const int first = i / COLUMN_TAPS * PART, j = i % COLUMN_TAPS;
            const Tap tap = columns[i / COLUMN_TAPS][j];
            float pixel[PART];
            read0(buffers, (image * IN_H + y) * IN_W + tap.place, (column + first) % CHANNELS,
                  pixel);
            UNROLL
            for (int k = 0; k < PART; k++)
                line[first + k] = fmaf(tap.weight, pixel[k], j ? line[first + k] : 0.f);
        }
    };
    float lines[ROW_TAPS][WIDTH] = {};
    int held[ROW_TAPS];
    UNROLL
    for (int i = 0; i < ROW_TAPS; i++) held[i] = -1;
    for (index y = first_y; y < min(first_y + ROWS, OUT_H); y++) {
        Fetched fetched;
        fetch(buffers, image * OUT_H + y, column, fetched);
        float result[WIDTH] = {};
        UNROLL
        for (int i = 0; i < ROW_TAPS; i++) {
            const Tap row = read_tap(buffers.in1, buffers.in2, y * ROW_TAPS + i);
            const int next = min(i + 1, (int)ROW_TAPS - 1);
            if (row.place != held[i] && row.place == held[next]) {
                UNROLL
                for (int k = 0; k < WIDTH; k++) lines[i][k] = lines[next][k];
            } else if (row.place != held[i]) {
                resize_across(row.place, lines[i]);
            }
            held[i] = row.place;
            UNROLL
            for (int k = 0; k < WIDTH; k++) result[k] = fmaf(row.weight, lines[i][k], result[k]);
        }
        finish(buffers, image * OUT_H + y, column, result, fetched);
    }
}
