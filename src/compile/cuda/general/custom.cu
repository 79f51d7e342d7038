// A custom op. Its outputs lie one after another in the result, and a thread computes one element.
extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const i64 flat = (i64)blockIdx.x * THREADS + threadIdx.x;
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();
    if (flat >= ELEMENTS) return;

    constexpr i64 sizes[] = {OUTPUT_SIZES};
    int output = 0;
    i64 at = flat;
    UNROLL
    for (int i = 0; i < OUTPUTS - 1; i++)
        if (output == i && at >= sizes[i]) at -= sizes[i], output++;
    const float result[1] = {plugin::compute(Inputs{buffers}, output, at)};
    Fetched fetched;
    fetch(buffers, 0, (index)flat, fetched);
    finish(buffers, 0, (index)flat, result, fetched);
}
