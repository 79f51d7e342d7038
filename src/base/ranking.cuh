// A GPU block picks the best of many entries and sorts them. Entries differ at least in their
// places, so the result does not depend on the order in which threads reach them.

// The lowest key is the best, and then the earliest place.
template <class Key> struct alignas(2 * sizeof(Key)) bz_ranked {
    unsigned place;
    Key key;

    __device__ unsigned long long as_one() const { return (unsigned long long)key << 32 | place; }
    __device__ bool operator<(const bz_ranked &other) const {
        if constexpr (sizeof(Key) == 4) return as_one() < other.as_one();
        else return (key < other.key) | ((key == other.key) & (place < other.place));
    }
    __device__ bz_ranked operator&(const bz_ranked &mask) const {
        return {place & mask.place, key & mask.key};
    }
};

// Keys of numbers that are sorted from the largest or from the smallest. NaN is the largest.
template <bool largest, class Key> __device__ Key bz_key_of_bits(Key bits, bool is_nan) {
    constexpr Key sign = (Key)1 << (8 * sizeof(Key) - 1);
    const Key rising = bits > sign ? ~bits : bits | sign; // which makes -0 equal to 0
    const Key ranked = is_nan ? ~(Key)1 : rising;
    return largest ? ~ranked : ranked;
}
template <bool largest> __device__ unsigned bz_key_of(float number) {
    return bz_key_of_bits<largest>(__float_as_uint(number), number != number);
}
template <bool largest> __device__ unsigned long long bz_key_of(double number) {
    return bz_key_of_bits<largest>((unsigned long long)__double_as_longlong(number),
                                   number != number);
}
template <bool largest> __device__ unsigned long long bz_key_of(long long number) {
    const unsigned long long rising = (unsigned long long)number ^ 1ull << 63;
    return largest ? ~rising : rising;
}

// Calls `visit(place, load(place))` for this thread's share of `count` places, with several loads
// in flight.
template <int threads, int at_once, class Load, class Visit>
__device__ __forceinline__ void bz_each_loaded(int count, Load load, Visit visit) {
    for (int first = threadIdx.x; first < count; first += at_once * threads) {
        decltype(load(0)) loaded[at_once];
#pragma unroll
        for (int i = 0; i < at_once; i++) loaded[i] = load(min(first + i * threads, count - 1));
#pragma unroll
        for (int i = 0; i < at_once; i++)
            if (first + i * threads < count) visit(first + i * threads, loaded[i]);
    }
}

// It lies in shared memory, and all of the block's `threads` call its functions together. `each`
// takes a function, and calls it with each entry that the thread has. `room` is a power of two.
template <int threads, int room, class Key> struct bz_ranking {
    typedef bz_ranked<Key> Entry;
    static constexpr int DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS;

    Entry best[room];
    int histogram[DIGITS], in_warp[threads / 32];
    int gathered;
    struct {
        int digit, before, count;
    } crossing;

    // Returns how many entries there are. `best` has them all, in any order, if it has room.
    template <class Each> __device__ __forceinline__ int gather(Each each) {
        __syncthreads();
        if (threadIdx.x == 0) gathered = 0;
        __syncthreads();
        each([&](Entry entry) {
            const int slot = atomicAdd(&gathered, 1);
            if (slot < room) best[slot] = entry;
        });
        __syncthreads();
        return gathered;
    }

    // Finds the digit that the `wanted`th of the histogram's entries has.
    __device__ __forceinline__ void find_crossing(int wanted) {
        constexpr int OWN = DIGITS / threads;
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, first = threadIdx.x * OWN;
        int own = 0;
        for (int i = 0; i < OWN; i++) own += histogram[first + (i + lane) % OWN];
        int through = own;
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            const int earlier = __shfl_up_sync(~0u, through, distance);
            through += lane >= distance ? earlier : 0;
        }
        if (lane == 31) in_warp[warp] = through;
        __syncthreads();
        int in_earlier_warps = lane < warp ? in_warp[lane] : 0;
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2)
            in_earlier_warps += __shfl_xor_sync(~0u, in_earlier_warps, distance);
        through += in_earlier_warps;
        if (through - own < wanted && wanted <= through) {
            int before = through - own, digit = first;
            while (before + histogram[digit] < wanted) before += histogram[digit++];
            crossing = {digit, before, histogram[digit]};
        }
        __syncthreads();
    }

    // Of more than `most` entries, gathers the best `wanted` and perhaps some of the next, up to
    // `most`, and returns how many. It settles the digits of the last one's key, and then of its
    // place, until those that may precede it fit. All places are below `places`.
    template <class Each>
    __device__ __forceinline__ int gather_best(Each each, int wanted, int most, int places) {
        Entry settled = {}, last = {}; // the bits that are settled, and their values
        int shift = 8 * sizeof(Key), before = 0;
        bool is_in_key = true;
        do {
            if (shift == 0) {
                is_in_key = false;
                shift = 32 - __clz(places);
            }
            shift = max(shift - DIGIT_BITS, 0);
#pragma unroll
            for (int i = 0; i < DIGITS / threads; i++) histogram[i * threads + threadIdx.x] = 0;
            __syncthreads();
            each([&](Entry entry) {
                const Entry known = entry & settled;
                const unsigned digits = is_in_key ? entry.key >> shift : entry.place >> shift;
                if (known.key == last.key && known.place == last.place)
                    atomicAdd(&histogram[digits % DIGITS], 1);
            });
            __syncthreads();
            find_crossing(wanted - before);
            before += crossing.before;
            if (is_in_key) {
                settled.key |= (Key)(DIGITS - 1) << shift;
                last.key |= (Key)crossing.digit << shift;
            } else {
                settled.place |= (DIGITS - 1u) << shift;
                last.place |= (unsigned)crossing.digit << shift;
            }
        } while (before + crossing.count > most);
        return gather([&](auto visit) {
            each([&](Entry entry) {
                if (!(last < (entry & settled))) visit(entry);
            });
        });
    }

    // Moves each of the first `count` to `position(index, entry)`.
    template <class Position> __device__ __forceinline__ void move(int count, Position position) {
        constexpr int OWN = (room + threads - 1) / threads;
        Entry own[OWN];
        int to[OWN];
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const int index = i * threads + threadIdx.x;
            if (index < count) to[i] = position(index, own[i] = best[index]);
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < OWN; i++)
            if (i * threads + threadIdx.x < count) best[to[i]] = own[i];
        __syncthreads();
    }

    // A merge sort of the first `count`. An entry counts the better ones in its run of 16, and then
    // finds by bisection those in the run that its own joins.
    __device__ __forceinline__ void sort(int count) {
        constexpr int FIRST_RUN = 16;
        move(count, [&](int index, Entry entry) {
            const int start = index & -FIRST_RUN;
            int position = start;
#pragma unroll
            for (int i = 0; i < FIRST_RUN; i++)
                position += (start + i < count) & (best[start + i] < entry);
            return position;
        });
#pragma unroll 1
        for (int run = FIRST_RUN; run < count; run *= 2) {
            move(count, [&](int index, Entry entry) {
                const int start = (index ^ run) & -run, end = min(start + run, count);
                int passed = start;
#pragma unroll 1
                for (int step = run; step > 0; step /= 2) {
                    const bool is_better = best[min(passed + step, end) - 1] < entry;
                    passed += (passed + step <= end) & is_better ? step : 0;
                }
                return (index & ~run) + (passed - start);
            });
        }
    }
};
