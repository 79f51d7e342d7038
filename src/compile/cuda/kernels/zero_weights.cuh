// In some convolutions a weight of zero stands for a tap that does not exist, so no NaN may come
// through it. Kernels multiply as always, and then redo the results that are NaN, slowly.

// Becomes NaN if a result is, at half an instruction for each.
struct NanProbe {
    float total = 0;
    template <class Number, int n> __device__ void add(const Number (&result)[n]) {
#ifdef SKIPS_ZERO_WEIGHTS
        UNROLL
        for (int i = 0; i < n; i += 2) total = fmaf(result[i], result[n > 1 ? i + 1 : i], total);
#endif
    }
    __device__ bool found() const { return total != total; }
};

#ifdef SKIPS_ZERO_WEIGHTS
namespace slow { // which has its own window, and readers of single numbers
INLINE float sum_of(const Buffers &buffers, uindex row, index column) {
    const index top = (index)(row / OUT_W % OUT_H) * STRIDE_H - PAD_H;
    const index left = (index)(row % OUT_W) * STRIDE_W - PAD_W;
    const index first_line = row / (OUT_W * OUT_H) * IN_H;
    float sum[1];
    read2(buffers, 0, column, sum);
#pragma unroll 1
    for (index k = 0; k < KERNEL_H * KERNEL_W * DEPTH && sum[0] == sum[0]; k++) {
        index y = top + k / DEPTH / KERNEL_W * DILATION_H;
        index x = left + k / DEPTH % KERNEL_W * DILATION_W;
        if (EDGE) y = max((index)0, min(y, IN_H - 1)), x = max((index)0, min(x, IN_W - 1));
        float weight[1], number[1];
        read1(buffers, column, k, weight);
        if (weight[0] == 0 || (uindex)y >= (uindex)IN_H || (uindex)x >= (uindex)IN_W) continue;
        read0(buffers, (first_line + y) * IN_W + x, column / FILTERS * DEPTH + k % DEPTH, number);
        sum[0] += (RECTIFY ? larger(number[0], 0.f) : number[0]) * weight[0];
    }
    return sum[0];
}
} // namespace slow
#endif

// Computes and stores WIDTH results again.
INLINE void redo_without_zero_weights(const Buffers &buffers, index row, index column) {
#ifdef SKIPS_ZERO_WEIGHTS
    float result[WIDTH] = {};
#pragma unroll 1
    for (int i = 0; i < WIDTH; i++) {
        const float sum = slow::sum_of(buffers, row, column + i);
        UNROLL
        for (int k = 0; k < WIDTH; k++) result[k] = k == i ? sum : result[k];
    }
    Fetched fetched;
    fetch(buffers, row, column, fetched);
    finish(buffers, row, column, result, fetched);
#endif
}

// For kernels whose threads have few results. The others probe all of theirs at once.
template <class Number>
INLINE void finish_product(const Buffers &buffers, index row, index column,
                           const Number (&result)[WIDTH], const Fetched &fetched) {
    finish(buffers, row, column, result, fetched);
    NanProbe probe;
    probe.add(result);
    if (probe.found()) redo_without_zero_weights(buffers, row, column);
}
