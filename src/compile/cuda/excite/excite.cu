// Squeeze-and-excite. A cluster takes one image, and each of its blocks RUNS runs of 8 channels at
// every pixel. The blocks meet once, to add up the hidden layer.
constexpr int OWN = 8 * RUNS, SLICES = THREADS / RUNS, WARPS = THREADS / 32;
constexpr int PIECES = (HIDDEN + SLICES - 1) / SLICES; // of the first layer, for each thread
constexpr int GATES = (OWN + WARPS - 1) / WARPS, TERMS = (HIDDEN + 31) / 32; // of the second

INLINE float warp_sum(float x) {
    UNROLL
    for (int distance = 16; distance; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
    return x;
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    __shared__ float sums[OWN][SLICES | 1], by_run[RUNS][HIDDEN], by_block[CLUSTER][HIDDEN];
    __shared__ float own[OWN], hidden[HIDDEN]; // `own` is the means, and then the gates
    const int t = threadIdx.x, run = t % RUNS, slice = t / RUNS, warp = t / 32, lane = t % 32;
    const index first_row = (index)blockIdx.x * PIXELS, first_channel = blockIdx.z * OWN;
    const bool works = slice < SLICES && first_channel + 8 * run < CHANNELS;
    const index channel = works ? first_channel + 8 * run : 0;
    let_next_kernel_start();
    if (t == 0) hints.prefetch();

    float first[PIECES][8], first_bias[1], second[GATES][TERMS][1], second_bias[GATES][1];
    UNROLL
    for (int p = 0; p < PIECES; p++)
        read1(buffers, min((index)(slice + p * SLICES), HIDDEN - 1), channel, first[p]);
    read2(buffers, 0, min((index)t, HIDDEN - 1), first_bias);
    UNROLL
    for (int g = 0; g < GATES; g++) {
        const index row = min(first_channel + warp + g * WARPS, CHANNELS - 1);
        UNROLL
        for (int i = 0; i < TERMS; i++)
            read3(buffers, row, min((index)(lane + 32 * i), HIDDEN - 1), second[g][i]);
        read4(buffers, 0, row, second_bias[g]);
    }
    sync_cluster(); // every block has started, so its shared memory may be written
    wait_for_previous_kernel();

    float total[8] = {};
#pragma unroll 4
    for (index start = 0; start < PIXELS; start += SLICES) {
        float x[8];
        read0(buffers, first_row + min(start + slice, PIXELS - 1), channel, x);
        UNROLL
        for (int i = 0; i < 8; i++) total[i] += start + slice < PIXELS ? x[i] : 0;
    }
    UNROLL
    for (int i = 0; i < 8; i++)
        if (slice < SLICES) sums[8 * run + i][slice] = total[i];
    __syncthreads();
    UNROLL
    for (int g = 0; g < GATES; g++) {
        const int c = min(warp + g * WARPS, OWN - 1);
        float sum = 0;
        for (int s = lane; s < SLICES; s += 32) sum += sums[c][s];
        sum = warp_sum(sum);
        if (lane == 0 && warp + g * WARPS < OWN) own[c] = of_mean(buffers, sum * (1.f / PIXELS));
    }
    __syncthreads();

    UNROLL
    for (int p = 0; p < PIECES; p++) {
        float sum = 0;
        UNROLL
        for (int i = 0; i < 8; i++) sum += first[p][i] * own[8 * run + i];
        if (slice < SLICES && slice + p * SLICES < HIDDEN)
            by_run[run][slice + p * SLICES] = works ? sum : 0;
    }
    __syncthreads();
    if (t < HIDDEN) {
        float sum = 0;
        UNROLL
        for (int r = 0; r < RUNS; r++) sum += by_run[r][t];
        UNROLL
        for (int b = 0; b < CLUSTER; b++) *in_block(&by_block[blockIdx.z][t], b) = sum;
    }
    sync_cluster();
    if (t < HIDDEN) {
        UNROLL
        for (int b = 0; b < CLUSTER; b++) first_bias[0] += by_block[b][t];
        hidden[t] = inner(buffers, first_bias[0]);
    }
    __syncthreads();

    UNROLL
    for (int g = 0; g < GATES; g++) {
        float sum = 0;
        UNROLL
        for (int i = 0; i < TERMS; i++)
            if (lane + 32 * i < HIDDEN) sum += second[g][i][0] * hidden[lane + 32 * i];
        sum = warp_sum(sum);
        if (lane == 0 && warp + g * WARPS < OWN)
            own[warp + g * WARPS] = outer(buffers, sum + second_bias[g][0]);
    }
    __syncthreads();

    float gates[8];
    UNROLL
    for (int i = 0; i < 8; i++) gates[i] = own[8 * run + i];
    constexpr int together = PIXELS > 2 * SLICES ? 4 : 2;
    for (index start = slice; works && start < PIXELS; start += together * SLICES) {
        Fetched fetched[together];
        UNROLL
        for (int i = 0; i < together; i++)
            fetch(buffers, first_row + min(start + i * SLICES, PIXELS - 1), channel, fetched[i]);
        UNROLL
        for (int i = 0; i < together; i++)
            if (start + i * SLICES < PIXELS)
                finish(buffers, first_row + start + i * SLICES, channel, gates, fetched[i]);
    }
}
