// Top, and TopOfChunks. A block picks the best of one chunk, which may be a whole row.
extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    __shared__ bz_ranking<THREADS, ROOM, Key> ranking;
    const index row = blockIdx.x / CHUNKS, start = blockIdx.x % CHUNKS * CHUNK;
    const int length = min(CHUNK, COLUMNS - start);
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();

    const auto each = [&](auto visit) {
        bz_each_loaded<THREADS, AT_ONCE>(
            length, [&](int place) { return key_at(buffers, row, start + place); },
            [&](int place, Key key) {
                visit(Entry{(u32)place, key});
            });
    };
    const int size = CHUNK <= ROOM || length <= ROOM
                         ? ranking.gather(each)
                         : ranking.gather_best(each, COUNT, ROOM, CHUNK);
    ranking.sort(size);
    for (int rank = threadIdx.x; rank < COUNT; rank += THREADS)
        store_place(buffers, blockIdx.x, rank, rank < size ? ranking.best[rank].place : 0);
}
