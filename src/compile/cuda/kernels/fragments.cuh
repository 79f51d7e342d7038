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
// out of the product and only the spread is left to apply.
struct RowSpread {
    float total = 0, squares = 0;
    __device__ void add(float2 pair) {
        total += pair.x + pair.y;
        squares = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares));
    }
    __device__ float inverse(int count, float epsilon) const {
        const float mean = row_sum(total) * (1.f / count);
        const float variance = row_sum(squares) * (1.f / count) - mean * mean;
        return rsqrtf(larger(variance, 0.f) + epsilon);
    }
};
