// Compact. A block takes one row, THREADS truths at a time, and counts those before each thread's.
extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers) {
    __shared__ int in_warp[THREADS / 32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    let_next_kernel_start();
    wait_for_previous_kernel();

    index count = 0;
    for (index start = 0; start < COLUMNS; start += THREADS) {
        const index place = start + threadIdx.x;
        i64 truth[1] = {};
        if (place < COLUMNS) read0(buffers, blockIdx.x, place, truth);
        const u32 truths = __ballot_sync(~0u, truth[0] != 0);
        if (lane == 0) in_warp[warp] = __popc(truths);
        __syncthreads();
        index before = count + __popc(truths & ((1u << lane) - 1));
        UNROLL
        for (int other = 0; other < THREADS / 32; other++) {
            before += other < warp ? in_warp[other] : 0;
            count += in_warp[other];
        }
        if (truth[0]) store_place(buffers, before, place);
        __syncthreads();
    }
    for (index column = count + threadIdx.x; column < COLUMNS; column += THREADS)
        store_place(buffers, column, 0);
}
