// A Resize whose rows end within a 32-byte sector, or whose results take too many taps for a thread
// to make a run of them. Writing part of a sector takes many times as long as writing all of it, so
// the results cross shared memory, BATCH rows at a time, and are stored in aligned runs of WIDE. A
// block makes ROWS rows of a segment of the columns, of which a thread takes every THREADSth. Where
// a row has several segments, BATCH is 1.
constexpr index COLUMNS = OUT_W * CHANNELS, SECTOR = 2 * WIDE;
constexpr uindex SEGMENTS = (COLUMNS + SEGMENT - 1) / SEGMENT, DOWN = (OUT_H + ROWS - 1) / ROWS;
constexpr int PIECES = (SEGMENT + THREADS - 1) / THREADS;
constexpr int STAGE = (BATCH * SEGMENT + 2 * SECTOR) / 4 * 4;

// The results from `first` to `end` lie in `staged`, which starts with their first sector.
INLINE void store_range(const Buffers &buffers, const float *staged, index first, index end) {
    const index origin = first / SECTOR * SECTOR, last = end / WIDE * WIDE;
    const index aligned = min((first + WIDE - 1) / WIDE * WIDE, end);
    for (index at = origin + threadIdx.x * WIDE; at < last; at += THREADS * WIDE) {
        if (at < first) continue;
        wide::Fetched fetched;
        __align__(16) float result[WIDE];
        wide::fetch(buffers, 0, at, fetched);
        UNROLL
        for (int i = 0; i < WIDE; i += 4)
            *(float4 *)(result + i) = *(const float4 *)(staged + (at - origin) + i);
        wide::finish(buffers, 0, at, result, fetched);
    }
    const bool is_head = threadIdx.x < WIDE;
    const index at = is_head ? first + threadIdx.x : max(last, aligned) + threadIdx.x - WIDE;
    if (at >= (is_head ? aligned : end)) return;
    single::Fetched fetched;
    const float result[1] = {staged[at - origin]};
    single::fetch(buffers, 0, at, fetched);
    single::finish(buffers, 0, at, result, fetched);
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    __shared__ __align__(16) float stages[2][STAGE];
    const uindex block = hints.order(blockIdx.x, gridDim.x);
    const index left = block % SEGMENTS * SEGMENT, image = block / SEGMENTS / DOWN;
    const index top = block / SEGMENTS % DOWN * ROWS, bottom = min(top + ROWS, OUT_H);
    const index width = min(SEGMENT, COLUMNS - left);
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    Lines<PIECES> lines;
    UNROLL
    for (int p = 0; p < PIECES; p++)
        lines.columns[p].find(buffers, left + min((index)(p * THREADS + threadIdx.x), width - 1));
    hints.wait_for_previous_kernel();

    for (index y = top, turn = 0; y < bottom; y += BATCH, turn ^= 1) {
        const index rows = min(BATCH, bottom - y), first = (image * OUT_H + y) * COLUMNS + left;
        float *own = stages[turn] + first % SECTOR + threadIdx.x;
#pragma unroll 1
        for (index row = 0; row < rows; row++, own += SEGMENT) {
            float result[PIECES][1];
            lines.make_row(buffers, image, y + row, result);
            UNROLL
            for (int p = 0; p < PIECES; p++)
                if (p * THREADS + threadIdx.x < width) own[p * THREADS] = result[p][0];
        }
        __syncthreads();
        store_range(buffers, stages[turn], first, first + rows * width);
    }
}
