// Scan. The slices of a run take VECTORS neighbouring reads each, scan their own, and then add what
// comes before them.
constexpr int IN_WARP = SLICES * SLICE_STRIDE > 32 && SLICES > 1 ? 32 / SLICE_STRIDE : SLICES;
constexpr int WARPS = SLICES / IN_WARP; // that share a run

// Replaces each slice's total with that of all before it, from `so_far` on, which moves past them.
INLINE void scan_slices(Number (&own)[WIDTH], Number (&so_far)[WIDTH], int slice) {
    __shared__ Number by_warp[THREADS / 32][WIDTH][WARPS > 1 ? SLICE_STRIDE : 1];
    const int place = slice % IN_WARP, lane = threadIdx.x % SLICE_STRIDE, warp = threadIdx.x / 32;
    Number totals[WIDTH];
    if (WARPS > 1) __syncthreads();
    UNROLL
    for (int i = 0; i < WIDTH; i++) {
        UNROLL
        for (int distance = 1; distance < IN_WARP; distance *= 2) {
            const Number earlier = __shfl_up_sync(~0u, own[i], distance * SLICE_STRIDE);
            if (place >= distance) own[i] = combine<COMBINE>(earlier, own[i]);
        }
        const int last = threadIdx.x + (IN_WARP - 1 - place) * SLICE_STRIDE;
        totals[i] = IN_WARP > 1 ? __shfl_sync(~0u, own[i], last % 32) : own[i];
        if (IN_WARP > 1) own[i] = __shfl_up_sync(~0u, own[i], SLICE_STRIDE);
        if (place == 0) own[i] = neutral<COMBINE, Number>();
        if (WARPS > 1 && place == 0) by_warp[warp][i][lane] = totals[i];
    }
    if (WARPS > 1) __syncthreads();
    UNROLL
    for (int k = 0; k < WARPS; k++) {
        UNROLL
        for (int i = 0; i < WIDTH; i++) {
            if (k == warp % WARPS) own[i] = combine<COMBINE>(so_far[i], own[i]);
            const Number total = WARPS > 1 ? by_warp[warp / WARPS * WARPS + k][i][lane] : totals[i];
            so_far[i] = combine<COMBINE>(so_far[i], total);
        }
    }
}

// The total of the chunks before this one.
INLINE void start_chunk(const Buffers &buffers, const Share &share, Number (&so_far)[WIDTH]) {
    UNROLL
    for (int i = 0; i < WIDTH; i++) so_far[i] = neutral<COMBINE, Number>();
#ifdef HAS_TOTALS
    for (index row = share.line * CHUNKS + share.slice; row < share.row; row += SLICES) {
        Number total[WIDTH];
        read1(buffers, row, share.channel, total);
        UNROLL
        for (int i = 0; i < WIDTH; i++) so_far[i] = combine<COMBINE>(so_far[i], total[i]);
    }
    combine_threads<COMBINE, SLICE_STRIDE, SLICES, 1>(so_far);
#endif
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const Share share(hints.order(blockIdx.x, gridDim.x));
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    hints.wait_for_previous_kernel();
    Number so_far[WIDTH];
    start_chunk(buffers, share, so_far);

    for (index start = 0; start < CHUNK; start += SLICES * VECTORS * SPAN) {
        const index first = share.first + start + share.slice * (VECTORS * SPAN);
        Number x[VECTORS][READ], own[WIDTH];
        UNROLL
        for (int v = 0; v < VECTORS; v++)
            read0(buffers, share.row_of(first + v * SPAN), share.column_of(first + v * SPAN), x[v]);
        // What lies past the end comes after all that is stored, and so does no harm.
        UNROLL
        for (int n = 0; n < VECTORS * READ; n++) {
            Number &total = own[n % WIDTH], &next = x[n / READ][n % READ];
            total = next = n < WIDTH ? next : combine<COMBINE>(total, next);
        }
        scan_slices(own, so_far, share.slice);
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            const index place = first + v * SPAN;
            UNROLL
            for (int i = 0; i < READ; i++) x[v][i] = combine<COMBINE>(own[i % WIDTH], x[v][i]);
            Fetched fetched;
            fetch(buffers, share.row_of(place), share.column_of(place), fetched);
            if (share.exists && place < share.end)
                finish(buffers, share.row_of(place), share.column_of(place), x[v], fetched);
        }
    }
}
