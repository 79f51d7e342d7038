// Top, from the sorted best of each chunk. A block cuts a row's lists into runs of 32. What is
// wanted fills whole runs, and at most a part of one more in each list, so it lies in the runs that
// begin best. An entry's place counts through the lists, which orders equals as their true places
// do.
constexpr int RUNS = (LISTED + 31) / 32, NEEDED_RUNS = COUNT / 32 + CHUNKS;

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    __shared__ bz_ranking<THREADS, ROOM, Key> ranking;
    __shared__ u32 starts[MOST_RUNS];
    const auto true_place = [&](u32 place) {
        return place_listed(buffers, blockIdx.x, place / (32 * RUNS),
                            min(place % (32 * RUNS), (u32)LISTED - 1));
    };
    // Gathers at least the `wanted` best of `count` places.
    const auto gather = [&](int count, auto place_at, int wanted, int most) {
        const auto each = [&](auto visit) {
            bz_each_loaded<THREADS, 4>(
                count, [&](int i) { return key_at(buffers, blockIdx.x, true_place(place_at(i))); },
                [&](int i, Key key) {
                    const u32 place = place_at(i);
                    if (place % (32 * RUNS) < listed_in(place / (32 * RUNS)))
                        visit(Entry{place, key});
                });
        };
        const int size = ranking.gather(each);
        return size <= most ? size : ranking.gather_best(each, wanted, most, CHUNKS * RUNS * 32);
    };
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();

    const int runs = gather(
        CHUNKS * RUNS, [](int run) { return 32u * run; }, NEEDED_RUNS, MOST_RUNS);
    for (int i = threadIdx.x; i < runs; i += THREADS) starts[i] = ranking.best[i].place;
    ranking.sort(gather(
        32 * runs, [&](int i) { return starts[i / 32] + i % 32; }, COUNT, ROOM));
    for (int rank = threadIdx.x; rank < COUNT; rank += THREADS)
        store_place(buffers, blockIdx.x, rank, true_place(ranking.best[rank].place));
}
