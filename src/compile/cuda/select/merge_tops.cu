// Top of more than a block can sort, from the sorted chunks. LANES threads find the rank of one of
// those: they count what precedes it in every chunk's list by bisection, and stop once that is too
// much.
extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const u64 flat = ((u64)blockIdx.x * THREADS + threadIdx.x) / LANES;
    const index row = flat / (CHUNKS * LISTED), own_chunk = flat / LISTED % CHUNKS;
    const index position = flat % LISTED;
    const int lane = threadIdx.x % LANES;
    const u32 team = (u32)((1ull << LANES) - 1) << (threadIdx.x % 32 - lane);
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();
    if (row >= ROWS || position >= listed_in(own_chunk)) return;

    const index place = place_listed(buffers, row, own_chunk, position);
    const Key own = key_at(buffers, row, place);
    index rank = position;
    for (index first = 0; first < CHUNKS && rank < COUNT; first += LANES) {
        const index chunk = first + lane;
        index low = 0, high = chunk < CHUNKS && chunk != own_chunk ? listed_in(chunk) : 0;
        high = min(high, COUNT - rank);
        while (low < high) {
            const index middle = (low + high) / 2;
            const Key other = key_at(buffers, row, place_listed(buffers, row, chunk, middle));
            if (other < own || (other == own && chunk < own_chunk)) low = middle + 1;
            else high = middle;
        }
        UNROLL
        for (int distance = 1; distance < LANES; distance *= 2)
            low += __shfl_xor_sync(team, low, distance);
        rank += low;
    }
    if (rank < COUNT && lane == 0) store_place(buffers, row, rank, place);
}
