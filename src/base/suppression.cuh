// Greedy non-maximum suppression by one GPU block, after boxes.cuh and ranking.cuh. It sorts a
// batch of the best candidates that are left, one for each thread. The warps then take turns to
// settle their own, and those after test theirs against the winners. `Candidates` has:
//     float most_iou;
//     float4 corners_at(place); int group_at(place); only boxes of one group suppress each other
//     void each(visit);      calls visit(entry) for the thread's own that are left
//     void drop_where(test); drops those of them for which test(entry) holds
//     void keep(int position, place);
template <int threads> struct bz_suppression {
    typedef bz_ranked<unsigned> Entry;
    static constexpr int STORED = threads + threads / 2, UNROLLED = 8;

    bz_ranking<threads, threads, unsigned> ranking;
    // The winners that some candidates have yet to meet, and after those the batch.
    float4 boxes[STORED + UNROLLED];
    int groups[STORED];
    int winners_after[threads / 32]; // each warp's turn

    struct Contender {
        float4 box;
        int group;
        float most_iou;
    };

    // A bit for each of up to 32 stored boxes that would suppress the contender; with `any`, only
    // for the first. A test with no division or branch leaves few for the exact one.
    template <bool any>
    __device__ __forceinline__ unsigned rivals(const Contender &own, int first, int count) const {
        const float own_part = own.most_iou * (own.box.z - own.box.x) * (own.box.w - own.box.y);
        const float weight = (1 + own.most_iou) * 1.00001f;
        unsigned likely = 0;
        int tested = 0;
#pragma unroll 1
        for (; tested < count; tested += UNROLLED) {
#pragma unroll
            for (int i = 0; i < UNROLLED; i++) {
                const float4 box = boxes[first + tested + i];
                const float height = fminf(box.z, own.box.z) - fmaxf(box.x, own.box.x);
                const float width = fminf(box.w, own.box.w) - fmaxf(box.y, own.box.y);
                const float allowed = own.most_iou * (box.z - box.x) * (box.w - box.y) + own_part;
                const float slack = allowed - weight * fmaxf(height, 0) * width;
                likely = __funnelshift_l(__float_as_uint(slack), likely, 1); // takes its sign
            }
        }
        unsigned found = 0;
        likely = count ? __brev(likely) >> (32 - tested) & ~0u >> (32 - count) : 0;
        for (; likely && !(any && found); likely &= likely - 1) {
            const int other = first + __ffs(likely) - 1;
            const float4 box = boxes[other];
            if (groups[other] == own.group && bz_boxes_overlap(&box.x, &own.box.x, own.most_iou))
                found |= likely & -likely;
        }
        return found;
    }

    __device__ __forceinline__ bool survives(const Contender &own, int first, int end) const {
        for (; first < end; first += 32)
            if (rivals<true>(own, first, min(end - first, 32))) return false;
        return true;
    }

    // Adds the batch's winners to the `stored` ones, until there are `enough`, and returns the new
    // number. A winner's position among all is `earlier` plus that among the stored.
    template <class Candidates>
    __device__ __forceinline__ int settle(const Candidates &candidates, int size, int stored,
                                          int enough, int earlier) {
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
        const unsigned place = ranking.best[min((int)threadIdx.x, size - 1)].place;
        const Contender own = {candidates.corners_at(place), candidates.group_at(place),
                               candidates.most_iou};
        if (threadIdx.x < size) {
            boxes[stored + threadIdx.x] = own.box;
            groups[stored + threadIdx.x] = own.group;
        }
        __syncwarp();
        bool is_alive = threadIdx.x < size && survives(own, 0, stored);
        const unsigned before_own = (1u << lane) - 1;
        const unsigned in_warp = is_alive ? rivals<false>(own, stored + 32 * warp, lane) : 0;
        int position = enough;
        __syncthreads();
#pragma unroll 1
        for (int turn = 0; 32 * turn < size && stored < enough; turn++) {
            if (warp == turn) {
                // A box wins if none of its rivals does. Each round makes that true of more lanes.
                unsigned winning = __ballot_sync(~0u, is_alive);
                for (unsigned guess = 0; guess != winning;) {
                    guess = winning;
                    winning = __ballot_sync(~0u, is_alive && !(in_warp & guess));
                }
                if (winning >> lane & 1) {
                    position = stored + __popc(winning & before_own);
                    boxes[position] = own.box;
                    groups[position] = own.group;
                }
                if (lane == 0) winners_after[turn] = stored + __popc(winning);
            }
            __syncthreads();
            const int now = winners_after[turn];
            if (warp > turn && is_alive) is_alive = survives(own, stored, now);
            stored = now;
        }
        if (position < enough) candidates.keep(earlier + position, place);
        return min(stored, enough);
    }

    // Keeps at most `most` of the candidates, whose places are below `places`. Returns how many.
    template <class Candidates>
    __device__ __forceinline__ int run(Candidates &candidates, int places, int most) {
        unsigned long long first_unseen = 0;
        const auto each = [&](auto visit) {
            candidates.each([&](Entry entry) {
                if (entry.as_one() >= first_unseen) visit(entry);
            });
        };
        for (int earlier = 0, stored = 0;;) {
            const int fitting = min(threads, STORED - stored);
            int size = ranking.gather(each);
            if (size == 0) return earlier + stored;
            const bool is_last = size <= fitting;
            if (!is_last) size = ranking.gather_best(each, fitting * 3 / 4, fitting, places);
            ranking.sort(size);
            first_unseen = ranking.best[size - 1].as_one() + 1;
            const int before = stored;
            stored = settle(candidates, size, stored, most - earlier, earlier);
            if (is_last || earlier + stored == most) return earlier + stored;
            // Where few win, most of the rest will lose too, and are not worth sorting.
            if (stored <= threads && 4 * (stored - before) > size) continue;
            candidates.drop_where([&](Entry entry) {
                if (entry.as_one() < first_unseen) return true;
                const Contender own = {candidates.corners_at(entry.place),
                                       candidates.group_at(entry.place), candidates.most_iou};
                return !survives(own, 0, stored);
            });
            earlier += stored;
            stored = 0;
        }
    }
};
