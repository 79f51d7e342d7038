// Ways to combine numbers, and combining across threads. The order is fixed, so results repeat.
enum { REPLACE, SUM, PRODUCT, MAXIMUM, MINIMUM, MEAN, ARGMAX, ARGMIN }; // as bz_combine

template <int how, class T> INLINE T neutral() {
    constexpr bool wants_largest = how == MAXIMUM || how == ARGMAX;
    if constexpr (!wants_largest && how != MINIMUM && how != ARGMIN) return how == PRODUCT;
    else if constexpr (is_float<T>) return wants_largest ? -infinity() : infinity();
    else return (i64)((1ull << 63) - !wants_largest);
}

// A number and its place.
template <class T> struct Placed {
    T number;
    index place;
};

// Whether `a` comes before `b`: NaN first, then the largest or the smallest, then the earliest.
template <bool largest, class T> INLINE bool precedes(Placed<T> a, Placed<T> b) {
    const bool a_is_nan = a.number != a.number, b_is_nan = b.number != b.number;
    if (a.number == b.number || (a_is_nan && b_is_nan)) return a.place < b.place;
    return a_is_nan || (largest ? a.number > b.number : a.number < b.number);
}

template <int how, class T> INLINE T combine(T so_far, T next) {
    if constexpr (how == ARGMAX || how == ARGMIN)
        return precedes<how == ARGMAX>(next, so_far) ? next : so_far;
    else if constexpr (how == MAXIMUM) return larger(so_far, next);
    else if constexpr (how == MINIMUM) return smaller(so_far, next);
    else if constexpr (how == REPLACE) return next;
    else if constexpr (is_float<T>) return how == PRODUCT ? so_far * next : so_far + next;
    else return (i64)(how == PRODUCT ? (u64)so_far * (u64)next : (u64)so_far + (u64)next);
}

template <class T> INLINE T from_partner(T x, int distance) {
    return __shfl_xor_sync(~0u, x, distance);
}
template <class T> INLINE Placed<T> from_partner(Placed<T> x, int distance) {
    return {from_partner(x.number, distance), from_partner(x.place, distance)};
}

template <int how, int stride, int count, class T, int n>
INLINE void combine_lanes(T (&values)[n]) {
    UNROLL
    for (int distance = stride; distance < stride * count; distance *= 2) {
        UNROLL
        for (int i = 0; i < n; i++)
            values[i] = combine<how>(values[i], from_partner(values[i], distance));
    }
}

// Each warp combines `count` partial results in shared memory.
template <int how, int stride, int count, class T, int n>
INLINE void combine_partials(const T (*partials)[n][stride], T (&values)[n]) {
    constexpr int helpers = count < 32 / stride ? count : 32 / stride;
    const int lane = threadIdx.x % stride, first = threadIdx.x % 32 / stride % helpers;
    UNROLL
    for (int i = 0; i < n; i++) {
        values[i] = partials[first][i][lane];
        UNROLL
        for (int k = helpers; k < count; k += helpers)
            values[i] = combine<how>(values[i], partials[first + k][i][lane]);
    }
    combine_lanes<how, stride, helpers>(values);
}

// Combines the values of `count` threads that lie `stride` apart, in each of a cluster's `blocks`,
// and leaves the result with them all. All three are powers of two, and every thread must call it.
template <int how, int stride, int count, int blocks, class T, int n>
INLINE void combine_threads(T (&values)[n]) {
    static_assert(count == 1 || stride <= 32, "partners are first sought within a warp");
    constexpr int warps = count > 1 ? stride * count / 32 : 1;
    combine_lanes<how, stride, (warps > 1 ? 32 / stride : count)>(values);
    if constexpr (warps > 1) {
        __shared__ T partials[THREADS / 32][n][stride];
        const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
        __syncthreads();
        UNROLL
        for (int i = 0; i < n; i++)
            if (lane < stride) partials[warp][i][lane] = values[i];
        __syncthreads();
        combine_partials<how, stride, warps>(partials + warp / warps * warps, values);
    }
    if constexpr (blocks > 1) {
        static_assert(stride * count == THREADS && blocks <= count);
        __shared__ T partials[blocks][n][stride];
        sync_cluster();
        if (threadIdx.x < stride * blocks) {
            auto *theirs = in_block(partials + blockIdx.z, threadIdx.x / stride);
            UNROLL
            for (int i = 0; i < n; i++) (*theirs)[i][threadIdx.x % stride] = values[i];
        }
        sync_cluster();
        combine_partials<how, stride, blocks>(partials, values);
    }
}
