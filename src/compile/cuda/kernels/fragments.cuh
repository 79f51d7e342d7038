// Working on the fragments of tensor-core products, where four lanes share a row.
INLINE float row_sum(float x) {
    x += __shfl_xor_sync(~0u, x, 1);
    return x + __shfl_xor_sync(~0u, x, 2);
}
INLINE float row_max(float x) {
    x = fmaxf(x, __shfl_xor_sync(~0u, x, 1));
    return fmaxf(x, __shfl_xor_sync(~0u, x, 2));
}

template <class T> INLINE u32 rectify_pair(u32 pair) {
    if constexpr (same<T, f16>) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0));
    else asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(0));
    return pair;
}

// Normalising a row on its way through a product. The weights' rows sum to zero, so the mean drops
// out of the product and only the standard deviation is left to apply.
struct RowStatistics {
    float total = 0, squares = 0;
    __device__ void add(float2 pair) {
        total += pair.x + pair.y;
        squares = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares));
    }

    // The factor for the row's sums. `read(column, eight)` gives its numbers once more.
    template <class Read> __device__ float factor(int count, float epsilon, Read read) const {
        const float mean = row_sum(total) * (1.f / count);
        const float variance = row_sum(squares) * (1.f / count) - mean * mean;
        if (__builtin_expect(variance < mean * mean * 0x1p-12f, 0))
            return careful_factor(count, epsilon, read);
        return rsqrtf(variance + epsilon);
    }

    // For a row whose variance has cancelled. Rounded weights sum to zero only nearly, so the sums
    // of a constant row are all error, and get no weight.
    template <class Read>
    static __device__ float careful_factor(int count, float epsilon, Read read) {
        float x[8], first = 0, total = 0, squares = 0;
#pragma unroll 1
        for (int column = 0; column < count; column += 8) {
            read(column, x);
            if (column == 0) first = x[0];
            UNROLL
            for (int i = 0; i < 8; i++)
                total += x[i] - first, squares += (x[i] - first) * (x[i] - first);
        }
        const float mean = total * (1.f / count);
        if (squares == 0 && epsilon > 0) return 0;
        return rsqrtf(fmaxf(squares * (1.f / count) - mean * mean, 0.f) + epsilon);
    }
};
