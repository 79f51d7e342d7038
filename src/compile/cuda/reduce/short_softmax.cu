// A Softmax of short rows (short_rows.cuh). A thread sums one row, and then makes runs of WIDTH of
// the flat result, whichever rows those lie in.
INLINE float exponential(float x) { return NARROW ? fast_exp(x) : expf(x); }

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    __shared__ float2 peaks_and_factors[THREADS];
    const index first = (index)hints.order(blockIdx.x, gridDim.x) * THREADS;
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    hints.wait_for_previous_kernel();
    const In0 *rows = stage_rows(buffers, first);
    float peak = neutral<MAXIMUM, float>(), sum = 0;
    walk_row(rows, [&](int, float x) { peak = combine<MAXIMUM>(peak, x); });
    walk_row(rows, [&](int, float x) { sum += exponential(x - peak); });
    peaks_and_factors[threadIdx.x] = {peak, 1 / sum};
    __syncthreads();

    const unsigned end = min(LINES - first, (index)THREADS) * LENGTH;
    for (unsigned at = threadIdx.x * WIDTH; at < end; at += THREADS * WIDTH) {
        Fetched fetched;
        fetch(buffers, 0, first * LENGTH + at, fetched);
        Run<In0, WIDTH> run;
        load_run(run, rows + at);
        float result[WIDTH];
        UNROLL
        for (int i = 0; i < WIDTH; i++) {
            const float2 row = peaks_and_factors[(at + i) / LENGTH];
            result[i] = exponential(element_of(run, i) - row.x) * row.y;
        }
        finish(buffers, 0, first * LENGTH + at, result, fetched);
    }
}
