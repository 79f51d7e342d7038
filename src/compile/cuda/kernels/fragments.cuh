// Working on the fragments of tensor-core products, where four lanes share a row.
INLINE float row_sum(float x) {
    x += __shfl_xor_sync(~0u, x, 1);
    return x + __shfl_xor_sync(~0u, x, 2);
}
INLINE float row_max(float x) {
    x = fmaxf(x, __shfl_xor_sync(~0u, x, 1));
    return fmaxf(x, __shfl_xor_sync(~0u, x, 2));
}

// From pair `lane % 4` of each of four blocks of 8 columns, to all of block `lane % 4`.
INLINE void transpose_in_quad(float (&x)[8]) {
    UNROLL
    for (int bit = 1; bit <= 2; bit *= 2) {
        const bool is_upper = threadIdx.x & bit;
        UNROLL
        for (int i = 0; i < 8; i++) {
            if (i / 2 & bit) continue;
            float &low = x[i], &high = x[i + 2 * bit];
            const float given = __shfl_xor_sync(~0u, is_upper ? low : high, bit);
            low = is_upper ? given : low, high = is_upper ? high : given;
        }
    }
}

template <class T> INLINE u32 relu_word(u32 word) {
    if constexpr (same<T, float>) word = __float_as_uint(larger(__uint_as_float(word), 0.f));
#if __CUDA_ARCH__ >= 800
    else if constexpr (same<T, f16>) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(word) : "r"(0));
    else asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(word) : "r"(0));
#else
    else word = pack<T>(larger(unpack<T>(word).x, 0.f), larger(unpack<T>(word).y, 0.f));
#endif
    return word;
}

// Normalising a row on its way through a product. The weights' rows sum to zero, so the mean drops
// out of the product and only the standard deviation is left to apply.
struct RowStatistics {
    float total = 0, squares = 0;
    __device__ void add(float2 pair) {
        total += pair.x + pair.y;
        squares = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares));
    }

    // The factor for the row's sums, or 0 where the variance has cancelled. Rounded weights sum to
    // zero only nearly, so the sums of such a row are mostly error, and it has to be redone.
    __device__ float factor(int count, float epsilon) const {
#if KEEPS_MEAN
        const float mean = 0;
#else
        const float mean = row_sum(total) * (1.f / count);
#endif
        const float variance = row_sum(squares) * (1.f / count) - mean * mean;
        return variance < mean * mean * 0x1p-12f ? 0 : rsqrtf(variance + epsilon);
    }
};
