// Compact, and CountsOfChunks. A block takes one chunk, which may be a whole row, and each warp
// EACH runs of 32 truths in it. Each element writes one result: its place, or else one of the
// zeros.
extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const index row = blockIdx.x / CHUNKS, chunk = blockIdx.x % CHUNKS;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const index first = chunk * CHUNK + warp * EACH * 32 + lane;
    const index end = chunk * CHUNK + min(CHUNK, COLUMNS - chunk * CHUNK);
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();

    i64 truths[EACH][1];
    UNROLL
    for (int i = 0; i < EACH; i++) read0(buffers, row, min(first + 32 * i, end - 1), truths[i]);
    u32 runs[EACH];
    int in_warp = 0;
    UNROLL
    for (int i = 0; i < EACH; i++) {
        runs[i] = __ballot_sync(~0u, truths[i][0] && first + 32 * i < end);
        in_warp += __popc(runs[i]);
    }

    __shared__ int in_warps[THREADS / 32];
    if (lane == 0) in_warps[warp] = in_warp;
    __syncthreads();
    const int in_other = lane < THREADS / 32 ? in_warps[lane] : 0;
    i64 in_block[2] = {lane < warp ? in_other : 0, in_other}; // before this warp, and in all
    combine_lanes<SUM, 1, 32>(in_block);
#ifdef ONLY_COUNTS
    if (threadIdx.x == 0) store_place(buffers, row, chunk, in_block[1]);
#else
    i64 elsewhere[2] = {}; // before this chunk, and in all others
#ifdef HAS_COUNTS
    for (index other = threadIdx.x; other < CHUNKS; other += THREADS) {
        i64 count[1];
        read1(buffers, row, other, count);
        elsewhere[0] += other < chunk ? count[0] : 0;
        elsewhere[1] += other != chunk ? count[0] : 0;
    }
    combine_threads<SUM, 1, THREADS, 1>(elsewhere);
#endif
    index before_run = elsewhere[0] + in_block[0];
    const index total = elsewhere[1] + in_block[1];
    UNROLL
    for (int i = 0; i < EACH; i++) {
        const index place = first + 32 * i;
        const index before = before_run + __popc(runs[i] & ((1u << lane) - 1));
        const bool holds = runs[i] >> lane & 1;
        const index column = holds ? before : total + (place - before);
        // A step that is timed alone finds any counts.
        if (place < end && (uindex)column < (uindex)COLUMNS)
            store_place(buffers, row, column, holds ? place : 0);
        before_run += __popc(runs[i]);
    }
#endif
}
