// Top. A thread counts the elements that precede its own, which gives its rank, and stops once that
// is too low. Looking outwards from its own place makes sorted rows stop early too.
extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers) {
    const uindex flat = (uindex)blockIdx.x * THREADS + threadIdx.x;
    const index row = flat / COLUMNS, place = flat % COLUMNS;
    let_next_kernel_start();
    wait_for_previous_kernel();
    if (row >= ROWS) return;

    Number own[1];
    read0(buffers, row, place, own);
    index rank = 0;
    for (index near = 1; near <= max(place, COLUMNS - 1 - place) && rank < COUNT; near += 8) {
        UNROLL
        for (int i = 0; i < 16; i++) {
            index other = i % 2 ? place + (near + i / 2) : place - (near + i / 2);
            if ((uindex)other >= (uindex)COLUMNS) other = place; // which does not precede itself
            Number x[1];
            read0(buffers, row, other, x);
            rank += precedes<COMBINE == MAXIMUM, Number>({x[0], other}, {own[0], place});
        }
    }
    if (rank >= COUNT) return;
    const i64 result[1] = {place};
    Fetched fetched;
    fetch(buffers, row, rank, fetched);
    finish(buffers, row, rank, result, fetched);
}
