// The mean and the variance of each group in each chunk.
extern "C" __global__ __launch_bounds__(THREADS, 2) void kernel(const Buffers buffers,
                                                                Hints hints) {
    constexpr int TOGETHER = 4;
    // So many of a thread's channels are of one group, and share their moments.
    constexpr int KIN = (GROUP_SIZE | WIDTH) & -(GROUP_SIZE | WIDTH), PARTS = GROUP_SIZE / KIN;
    __shared__ float2 parts[SLICES][CHANNELS / KIN];
    const Share share(hints);
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();

    float origin[WIDTH];
    Moments moments[WIDTH / KIN];
    read0(buffers, share.row(share.slice), share.channel, origin);
    for (index pixel = share.slice; pixel < share.pixels; pixel += TOGETHER * SLICES) {
        float x[TOGETHER][WIDTH];
        UNROLL
        for (int p = 0; p < TOGETHER; p++)
            read0(buffers, share.row(pixel + p * SLICES), share.channel, x[p]);
        UNROLL
        for (int i = 0; i < TOGETHER * WIDTH; i++) {
            const int p = i / WIDTH, c = i % WIDTH;
            if (pixel + p * SLICES < share.pixels)
                moments[c / KIN].add(x[p][c] - origin[c / KIN * KIN], 0, 1);
        }
    }
    const auto count_of = [&](int slice) { return (share.pixels + SLICES - 1 - slice) / SLICES; };
    const float each = 1.f / (KIN * max(count_of(share.slice), (index)1));
    UNROLL
    for (int i = 0; i < WIDTH / KIN && share.slice < SLICES; i++)
        parts[share.slice][share.channel / KIN + i] =
            Moments{moments[i].total * each, moments[i].squares * each}.about(origin[i * KIN]);
    __syncthreads();

    const float of_whole = 1.f / (share.pixels * PARTS);
    join_moments<SLICES * PARTS>(
        [&](int group, int i) {
            const float2 own = parts[i / PARTS][group * PARTS + i % PARTS];
            return float3{own.x, own.y, count_of(i / PARTS) * of_whole};
        },
        [&](int group, float2 both) {
            ((float2 *)buffers.out0)[(share.image * CHUNKS + share.chunk) * GROUPS + group] = both;
        });
}
