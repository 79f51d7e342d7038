// Greedy non-maximum suppression by one GPU block, after ranking.cuh. It sorts a batch of the best
// candidates that are left, settles those 32 at a time, and drops what the batch's winners suppress
// among the rest. `Candidates` has:
//     Box; bool suppresses(const Box &winner, const Box &other); Box box_at(place);
//     void each(visit);      calls visit(entry) for the thread's own that are left
//     void drop_where(test); drops those of them for which test(entry) holds
//     void keep(int position, place, const Box &);
template <int threads, int room, class Candidates> struct bz_suppression {
    typedef typename Candidates::Box Box;
    typedef bz_ranked<unsigned> Entry;
    static constexpr int WARPS = threads / 32;

    // The batch's winners move to the front of its entries and its boxes.
    bz_ranking<threads, room, unsigned> ranking;
    Box boxes[room];
    unsigned rivals[32]; // for each of a tile, the better ones in it that would suppress it
    unsigned beaten;     // those of a tile that an earlier tile's winner suppresses
    int winners;

    // For the first warp. A box wins if none of its rivals does, which one round after another
    // makes true from the first lane on.
    __device__ __forceinline__ void settle_tile(int first, int size, const Box &own) {
        const int lane = threadIdx.x, earlier = winners;
        const bool may_win = first + lane < size && !(beaten >> lane & 1);
        const Entry entry = ranking.best[min(first + lane, size - 1)];
        const unsigned own_rivals = rivals[lane];
        unsigned winning = __ballot_sync(~0u, may_win);
        for (unsigned guess = 0; guess != winning;) {
            guess = winning;
            winning = __ballot_sync(~0u, may_win && !(own_rivals & guess));
        }
        __syncwarp();
        if (winning >> lane & 1) {
            const int position = earlier + __popc(winning & ((1u << lane) - 1));
            ranking.best[position] = entry;
            boxes[position] = own;
        }
        if (lane == 0) winners = earlier + __popc(winning), beaten = 0;
    }

    // Returns the number of winners, and stops when there are enough.
    __device__ __forceinline__ int settle_batch(const Candidates &candidates, int size,
                                                int enough) {
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
        for (int i = threadIdx.x; i < size; i += threads)
            boxes[i] = candidates.box_at(ranking.best[i].place);
        if (threadIdx.x == 0) winners = beaten = 0;
        __syncthreads();
        for (int first = 0; first < size && winners < enough; first += 32) {
            const Box own = boxes[min(first + lane, size - 1)];
            bool is_beaten = false;
#pragma unroll 4
            for (int i = warp; i < winners; i += WARPS)
                is_beaten |= candidates.suppresses(boxes[i], own);
            const unsigned beaten_here = __ballot_sync(~0u, is_beaten);
            if (lane == 0 && beaten_here) atomicOr(&beaten, beaten_here);
#pragma unroll 4
            for (int i = warp; i < 32; i += WARPS) {
                const bool is_rival = candidates.suppresses(own, boxes[min(first + i, size - 1)]);
                const unsigned found = __ballot_sync(~0u, is_rival && lane < i);
                if (lane == 0) rivals[i] = found;
            }
            __syncthreads();
            if (warp == 0) settle_tile(first, size, own);
            __syncthreads();
        }
        return min(winners, enough);
    }

    // Keeps at most `most` of the candidates, whose places are below `places`. Returns how many.
    __device__ __forceinline__ int run(Candidates &candidates, int places, int most) {
        const auto each = [&](auto visit) { candidates.each(visit); };
        for (int count = 0;;) {
            int size = ranking.gather(each);
            const bool is_last = size <= room;
            if (!is_last) size = ranking.gather_best(each, room / 2, places);
            ranking.sort(size);
            const Entry worst = ranking.best[max(size - 1, 0)];
            const int won = settle_batch(candidates, size, most - count);
            for (int i = threadIdx.x; i < won; i += threads)
                candidates.keep(count + i, ranking.best[i].place, boxes[i]);
            count += won;
            if (is_last || count == most) return count;
            candidates.drop_where([&](Entry entry) {
                bool is_done = !(worst < entry);
                const Box own = candidates.box_at(entry.place);
                for (int i = 0; i < won && !is_done; i += 4) {
#pragma unroll
                    for (int k = i; k < i + 4; k++)
                        is_done |= candidates.suppresses(boxes[min(k, won - 1)], own);
                }
                return is_done;
            });
        }
    }
};
