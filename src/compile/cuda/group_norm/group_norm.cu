// Joins the moments of an image's chunks, and normalises one chunk.
extern "C" __global__ __launch_bounds__(THREADS, 2) void kernel(const Buffers buffers,
                                                                Hints hints) {
    __shared__ float2 by_group[GROUPS]; // what to subtract, and then the factor
    const Share share(hints);
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    hints.wait_for_previous_kernel();
    join_moments<CHUNKS>(
        [&](int group, int chunk) {
            const float2 own =
                ((const float2 *)buffers.in1)[(share.image * CHUNKS + chunk) * GROUPS + group];
            return float3{own.x, own.y, pixels_of(chunk) * (1.f / PIXELS)};
        },
        [&](int group, float2 both) {
            const float mean_square = CENTRED ? both.y : fmaf(both.x, both.x, both.y);
            by_group[group] = {CENTRED ? both.x : 0, rsqrtf(mean_square + EPSILON)};
        });
    __syncthreads();
    if (share.slice == SLICES) return;

    constexpr int TOGETHER = 2;
    Overflow<OVERFLOW_TEST> overflow;
    for (index first = share.slice; first < share.pixels; first += TOGETHER * SLICES) {
        float x[TOGETHER][WIDTH];
        UNROLL
        for (int p = 0; p < TOGETHER; p++)
            read0(buffers, share.row(first + p * SLICES), share.channel, x[p]);
        UNROLL
        for (int p = 0; p < TOGETHER; p++) {
            const index pixel = first + p * SLICES;
            Fetched fetched;
            fetch(buffers, share.row(pixel), share.channel, fetched);
            UNROLL
            for (int i = 0; i < WIDTH; i++) {
                const int within = GROUP_SIZE % WIDTH ? i : 0;
                const float2 own = by_group[(uindex)(share.channel + within) / GROUP_SIZE];
                x[p][i] = (x[p][i] - own.x) * own.y;
            }
            finish_if(pixel < share.pixels, buffers, share.row(pixel), share.channel, x[p], fetched,
                      overflow);
        }
    }
    overflow.report(buffers.faults);
}
