// Top of short rows. A thread counts the elements that precede its own, which gives its rank.
extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const uindex flat = (uindex)blockIdx.x * THREADS + threadIdx.x;
    const index row = flat / COLUMNS, place = flat % COLUMNS;
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();
    if (row >= ROWS) return;

    const Entry own = {(u32)place, key_at(buffers, row, place)};
    index rank = 0;
#pragma unroll 16
    for (index other = 0; other < COLUMNS; other++)
        rank += Entry{(u32)other, key_at(buffers, row, other)} < own;
    if (rank < COUNT) store_place(buffers, row, rank, place);
}
