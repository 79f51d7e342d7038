// Reduce. A block makes LANES runs of WIDTH results, and SLICES threads in each of a cluster's
// CLUSTER share the work of one. With one channel, a thread reads READ neighbours along the axis.
constexpr bool ALONG = CHANNELS == 1, GIVES_PLACE = COMBINE == ARGMAX || COMBINE == ARGMIN;
constexpr index SPAN = ALONG ? READ : 1, RUNS = LINES * CHANNELS / WIDTH;

template <class T> INLINE auto entry(T number, index place) {
    if constexpr (GIVES_PLACE) return Placed<T>{number, place};
    else return number;
}

template <class T> INLINE auto outcome(T total) {
    if constexpr (GIVES_PLACE) return (i64)(LENGTH ? total.place : 0);
    else if constexpr (COMBINE != MEAN) return total;
    else if constexpr (is_float<T>) return total / LENGTH;
    else return total / (LENGTH ? LENGTH : 1);
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const int lane = ALONG ? threadIdx.x / SLICES : threadIdx.x % LANES;
    const int slice = (ALONG ? threadIdx.x % SLICES : threadIdx.x / LANES) + blockIdx.z * SLICES;
    const index run = (index)blockIdx.x * LANES + lane;
    const uindex flat = min(run, RUNS - 1) * WIDTH;
    const index line = flat / CHANNELS, channel = flat % CHANNELS;
    Fetched fetched;
    let_next_kernel_start();
    if (threadIdx.x == 0) hints.prefetch();
    fetch_constants(buffers, line, channel, fetched);
    wait_for_previous_kernel();
    fetch_computed(buffers, line, channel, fetched);

    decltype(entry(Number(), 0)) totals[WIDTH];
    UNROLL
    for (int i = 0; i < WIDTH; i++) totals[i] = entry(neutral<COMBINE, Number>(), LENGTH);
#pragma unroll 8
    for (index start = 0; start < LENGTH; start += SLICES * CLUSTER * SPAN) {
        const index place = start + slice * SPAN, safe = min(place, LENGTH - SPAN);
        Number x[READ];
        if (ALONG) read0(buffers, line, safe, x);
        else read0(buffers, line * LENGTH + safe, channel, x);
        UNROLL
        for (int i = 0; i < READ; i++) {
            auto &total = totals[ALONG ? 0 : i];
            if (place < LENGTH)
                total = combine<COMBINE>(total, entry(x[i], place + (ALONG ? i : 0)));
        }
    }
    combine_threads<COMBINE, (ALONG ? 1 : LANES), SLICES, CLUSTER>(totals);

    decltype(outcome(totals[0])) result[WIDTH];
    UNROLL
    for (int i = 0; i < WIDTH; i++) result[i] = outcome(totals[i]);
    if (slice == 0 && run < RUNS) finish(buffers, line, channel, result, fetched);
}
