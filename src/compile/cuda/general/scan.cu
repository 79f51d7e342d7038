// Scan. LANES threads (one, or a warp) walk along one line of one channel.
extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers) {
    const uindex walker = ((uindex)blockIdx.x * THREADS + threadIdx.x) / LANES;
    const index first_row = walker / CHANNELS * LENGTH, channel = walker % CHANNELS;
    const int lane = threadIdx.x % LANES;
    let_next_kernel_start();
    wait_for_previous_kernel();
    if (walker >= LINES * CHANNELS) return;

    Number so_far = neutral<COMBINE, Number>();
    for (index start = 0; start < LENGTH; start += LANES) {
        const index row = first_row + min(start + lane, LENGTH - 1);
        Number x[1];
        Fetched fetched;
        read0(buffers, row, channel, x);
        fetch(buffers, row, channel, fetched);
        UNROLL
        for (int distance = 1; distance < LANES; distance *= 2) {
            const Number earlier = __shfl_up_sync(~0u, x[0], distance);
            if (lane >= distance) x[0] = combine<COMBINE>(earlier, x[0]);
        }
        x[0] = combine<COMBINE>(so_far, x[0]);
        so_far = LANES > 1 ? __shfl_sync(~0u, x[0], LANES - 1) : x[0];
        if (start + lane < LENGTH) finish(buffers, row, channel, x, fetched);
    }
}
