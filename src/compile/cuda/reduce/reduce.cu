// Reduce, and the totals of chunks. The blocks of a cluster share their runs.
constexpr bool GIVES_PLACE = COMBINE == ARGMAX || COMBINE == ARGMIN;

template <class T> INLINE auto entry(T number, index place) {
    if constexpr (GIVES_PLACE) return Placed<T>{number, place};
    else return number;
}

template <class T> INLINE auto outcome(T total) {
    if constexpr (GIVES_PLACE) return (i64)(LENGTH ? total.place : 0);
    else if constexpr (COMBINE != MEAN) return total;
    else if constexpr (is_float<T>) return total / LENGTH;
    else return total / (LENGTH ? LENGTH : 1);
}

// For any number of lanes. It leaves the result with the first slice of the cluster's first block.
template <class T> INLINE void combine_slices(T (&totals)[WIDTH], int slice) {
    __shared__ T by_slice[SLICES][WIDTH][LANES], by_block[CLUSTER][WIDTH][LANES];
    const int lane = threadIdx.x % LANES;
    UNROLL
    for (int i = 0; i < WIDTH && slice < SLICES; i++) by_slice[slice][i][lane] = totals[i];
    if constexpr (CLUSTER > 1) sync_cluster();
    else __syncthreads();
    for (int at = threadIdx.x; at < WIDTH * LANES; at += THREADS) {
        T total = by_slice[0][at / LANES][at % LANES];
#pragma unroll 8
        for (int s = 1; s < SLICES; s++)
            total = combine<COMBINE>(total, by_slice[s][at / LANES][at % LANES]);
        T *to = &by_block[blockIdx.z][at / LANES][at % LANES];
        if constexpr (CLUSTER > 1) to = in_block(to, 0);
        *to = total;
    }
    if constexpr (CLUSTER > 1) sync_cluster();
    else __syncthreads();
    if (slice > 0 || blockIdx.z > 0) return;
    UNROLL
    for (int i = 0; i < WIDTH; i++) {
        totals[i] = by_block[0][i][lane];
        UNROLL
        for (int b = 1; b < CLUSTER; b++)
            totals[i] = combine<COMBINE>(totals[i], by_block[b][i][lane]);
    }
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const Share share(hints.order(blockIdx.x, gridDim.x));
    const int slice = share.slice + blockIdx.z * SLICES;
    Fetched fetched;
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    fetch_constants(buffers, share.row, share.channel, fetched);
    hints.wait_for_previous_kernel();
    fetch_computed(buffers, share.row, share.channel, fetched);

    decltype(entry(Number(), 0)) totals[WIDTH];
    UNROLL
    for (int i = 0; i < WIDTH; i++) totals[i] = entry(neutral<COMBINE, Number>(), LENGTH);
#pragma unroll 8
    for (index start = 0; start < CHUNK; start += SLICES * CLUSTER * SPAN) {
        const index place = share.first + start + slice * SPAN;
        Number x[READ];
        read_input(buffers, share.row_of(place), share.column_of(place), x);
        UNROLL
        for (int i = 0; i < READ; i++) {
            auto &total = totals[ALONG ? 0 : i];
            if (place < share.end)
                total = combine<COMBINE>(total, entry(x[i], place + (ALONG ? i : 0)));
        }
    }
#ifdef WHOLE_ROWS
    combine_slices(totals, share.slice);
#else
    combine_threads<COMBINE, SLICE_STRIDE, SLICES, CLUSTER>(totals);
#endif

    decltype(outcome(totals[0])) result[WIDTH];
    UNROLL
    for (int i = 0; i < WIDTH; i++) result[i] = outcome(totals[i]);
    if (slice == 0 && share.exists) finish(buffers, share.row, share.channel, result, fetched);
}
