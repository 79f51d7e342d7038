// The kernel of ops whose results are independent. A thread computes PIECES groups of WIDTH
// neighbours in the order of `result_at`, each as parts of PART neighbours in the flat result. The
// op's own file, which comes first, has
//     struct Work {
//         void begin(buffers, flat);                       // may read constants alone
//         void compute(buffers, flat, Number (&to)[PART]); // `to` starts zeroed
//     };
extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    constexpr uindex groups = ELEMENTS / WIDTH;
    const uindex first =
        (uindex)hints.order(blockIdx.x, gridDim.x) * (THREADS * PIECES) + threadIdx.x;
    index flat[PIECES];
    Fetched fetched[PIECES];
    Work work[PIECES][WIDTH / PART];
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    UNROLL
    for (int p = 0; p < PIECES; p++) {
        flat[p] = min(first + p * (uindex)THREADS, groups - 1) * WIDTH;
        fetch_constants(buffers, 0, flat[p], fetched[p]);
        UNROLL
        for (int i = 0; i < WIDTH / PART; i++)
            work[p][i].begin(buffers, result_at(0, flat[p] + i * PART));
    }
    hints.wait_for_previous_kernel();

    const Rounding rounded(buffers);
    Number result[PIECES][WIDTH];
    UNROLL
    for (int p = 0; p < PIECES; p++) {
        fetch_computed(buffers, 0, flat[p], fetched[p]);
        UNROLL
        for (int i = 0; i < WIDTH / PART; i++) {
            Number part[PART] = {};
            work[p][i].compute(buffers, result_at(0, flat[p] + i * PART), part);
            UNROLL
            for (int k = 0; k < PART; k++) result[p][i * PART + k] = rounded(part[k]);
        }
    }
    UNROLL
    for (int p = 0; p < PIECES; p++)
        if (first + p * THREADS < groups) finish(buffers, 0, flat[p], result[p], fetched[p]);
}
