// A block adds its share of an image's slots, and gives them as the moments of one chunk: whichever
// pixels they came from, all chunks together then have the right moments.
extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    constexpr int slices = THREADS / RUNS, runs_each = RUNS / GROUPS;
    __shared__ float2 parts[slices][RUNS];
    const u32 image = blockIdx.x / CHUNKS, chunk = blockIdx.x % CHUNKS;
    const u32 run = threadIdx.x % RUNS, slice = threadIdx.x / RUNS;
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();

    const u32 slots = min(*(const u32 *)buffers.in0 / (u32)IMAGES, (u32)CAPACITY);
    const auto slots_before = [&](u32 number) {
        return (u32)(min((u64)number * CHUNK_PIXELS, (u64)PIXELS) * slots / PIXELS);
    };
    const u32 end = slice < slices ? slots_before(chunk + 1) : 0;
    const float2 *from =
        (const float2 *)(buffers.in0 + SUMS_HEADER) + (u64)image * slots * RUNS + run;
    double total = 0, squares = 0;
#pragma unroll 8
    for (u32 slot = slots_before(chunk) + slice; slot < end; slot += slices) {
        const float2 own = from[(u64)slot * RUNS];
        total += own.x, squares += own.y;
    }
    if (slice < slices) parts[slice][run] = {(float)total, (float)squares};
    __syncthreads();
    if (threadIdx.x >= GROUPS) return;

    total = squares = 0;
#pragma unroll 4
    for (int i = 0; i < slices * runs_each; i++) {
        const float2 own = parts[i / runs_each][threadIdx.x * runs_each + i % runs_each];
        total += own.x, squares += own.y;
    }
    const double count =
        (double)GROUP_SIZE * min(CHUNK_PIXELS, PIXELS - (index)chunk * CHUNK_PIXELS);
    const float mean = total / count;
    ((float2 *)buffers.out0)[blockIdx.x * GROUPS + threadIdx.x] = {
        mean, (float)(squares / count - (double)mean * mean)};
}
