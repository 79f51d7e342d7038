// A Reduce of many short rows that lie one after another, too short or too odd for wide loads. A
// block copies its rows to shared memory in whole pieces, and each thread then walks one of them.
constexpr bool GIVES_PLACE = COMBINE == ARGMAX || COMBINE == ARGMIN;
constexpr int PIECE = 16 / sizeof(In0), PIECES = THREADS * LENGTH / PIECE;

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    __shared__ Run<In0, PIECE> __align__(16) pieces[PIECES];
    const index first = (index)hints.order(blockIdx.x, gridDim.x) * THREADS;
    const index row = min(first + (index)threadIdx.x, LINES - 1);
    let_next_kernel_start();
    if (threadIdx.x == 0) hints.prefetch();
    wait_for_previous_kernel();
    Run<In0, PIECE> own[(PIECES + THREADS - 1) / THREADS];
    UNROLL
    for (int i = 0; i * THREADS < PIECES; i++) {
        const index piece = min(i * THREADS + (int)threadIdx.x, PIECES - 1);
        load_run(own[i],
                 buffers.in0 + START + min(first * LENGTH + piece * PIECE, LINES * LENGTH - PIECE));
    }
    Fetched fetched;
    fetch(buffers, row, 0, fetched);
    UNROLL
    for (int i = 0; i * THREADS < PIECES; i++)
        if (i * THREADS + threadIdx.x < PIECES) pieces[i * THREADS + threadIdx.x] = own[i];
    __syncthreads();

    Number total = neutral<COMBINE, Number>();
    int best = 0;
#pragma unroll 8
    for (int place = 0; place < LENGTH; place += READ) {
        Run<In0, READ> run;
        load_run(run, (const In0 *)pieces + threadIdx.x * LENGTH + place);
        UNROLL
        for (int i = 0; i < READ; i++) {
            const Number x = element_of(run, i);
            if constexpr (GIVES_PLACE) {
                const bool is_better =
                    total == total && !(COMBINE == ARGMAX ? x <= total : x >= total);
                total = is_better ? x : total;
                best = is_better ? place + i : best;
            } else {
                total = combine<COMBINE>(total, x);
            }
        }
    }
    if (first + threadIdx.x >= LINES) return;
    if constexpr (GIVES_PLACE) finish(buffers, row, 0, {(i64)best}, fetched);
    else finish(buffers, row, 0, {COMBINE == MEAN ? total / LENGTH : total}, fetched);
}
