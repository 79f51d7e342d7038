// A Reduce of short rows (short_rows.cuh).
constexpr bool GIVES_PLACE = COMBINE == ARGMAX || COMBINE == ARGMIN;

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const index first = (index)hints.order(blockIdx.x, gridDim.x) * THREADS;
    const index row = min(first + (index)threadIdx.x, LINES - 1);
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    hints.wait_for_previous_kernel();
    Fetched fetched;
    fetch(buffers, row, 0, fetched);
    Number total = neutral<COMBINE, Number>();
    int best = 0;
    walk_row(stage_rows(buffers, first), [&](int place, Number x) {
        if constexpr (GIVES_PLACE) {
            const bool is_better = total == total && !(COMBINE == ARGMAX ? x <= total : x >= total);
            total = is_better ? x : total;
            best = is_better ? place : best;
        } else {
            total = combine<COMBINE>(total, x);
        }
    });
    if (first + threadIdx.x >= LINES) return;
    if constexpr (GIVES_PLACE) finish(buffers, row, 0, {(i64)best}, fetched);
    else finish(buffers, row, 0, {COMBINE == MEAN ? total / LENGTH : total}, fetched);
}
