// The mean and the variance of each group in each chunk.
extern "C" __global__ __launch_bounds__(THREADS, 2) void kernel(const Buffers buffers,
                                                                Hints hints) {
    constexpr int TOGETHER = 4;
    __shared__ float2 parts[SLICES][CHANNELS];
    const Share share(hints);
    let_next_kernel_start();
    wait_for_previous_kernel();

    float origin[WIDTH];
    Moments moments[WIDTH];
    read0(buffers, share.row(share.slice), share.channel, origin);
    for (index pixel = share.slice; pixel < share.pixels; pixel += TOGETHER * SLICES) {
        float x[TOGETHER][WIDTH];
        UNROLL
        for (int p = 0; p < TOGETHER; p++) // past the end, the origin once more, which adds nothing
            read0(buffers,
                  share.row(pixel + p * SLICES < share.pixels ? pixel + p * SLICES : share.slice),
                  share.channel, x[p]);
        UNROLL
        for (int i = 0; i < TOGETHER * WIDTH; i++)
            moments[i % WIDTH].add(x[i / WIDTH][i % WIDTH] - origin[i % WIDTH], 0, 1);
    }
    const auto count_of = [&](int slice) { return (share.pixels + SLICES - 1 - slice) / SLICES; };
    const float each = 1.f / max(count_of(share.slice), (index)1);
    UNROLL
    for (int i = 0; i < WIDTH && share.slice < SLICES; i++)
        parts[share.slice][share.channel + i] =
            Moments{moments[i].total * each, moments[i].squares * each}.about(origin[i]);
    __syncthreads();

    const float of_whole = 1.f / (share.pixels * GROUP_SIZE);
    join_moments<SLICES * GROUP_SIZE>(
        [&](int group, int i) {
            const float2 own = parts[i / GROUP_SIZE][group * GROUP_SIZE + i % GROUP_SIZE];
            return float3{own.x, own.y, count_of(i / GROUP_SIZE) * of_whole};
        },
        [&](int group, float2 both) {
            ((float2 *)buffers.out0)[(share.image * CHUNKS + share.chunk) * GROUPS + group] = both;
        });
}
