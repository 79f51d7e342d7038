// Rounds what a step reads to a noted range, as passes/tools/range_rounding.h defines it. Zeros
// stay zeros. It is made after the wait for the kernel before.
struct Rounding {
    static constexpr bool changes_numbers = true;
    static constexpr float whole = 0x1.8p23f; // a sum with it has no fraction
    float inverse, step, highest;
    u8 *faults = nullptr; // if the range is not finite

    Rounding() = default;
    // With no branch and no store, so that the kernel's own loads need not wait for the range.
    __device__ __forceinline__ explicit Rounding(const Buffers &buffers) {
        uint2 ends = {};
        UNROLL
        for (int i = 0; i < RANGE_SLOTS; i++) {
            const uint2 slot = *(const uint2 *)(range_to_round_to(buffers) + i * RANGE_PITCH);
            ends = {max(ends.x, slot.x), max(ends.y, slot.y)};
        }
        const float least = ROUNDS_SIGNS ? __uint_as_float(ends.y) : 0;
        const float span = __uint_as_float(ends.x) - least;
        faults = span < infinity() ? nullptr : buffers.faults;
        const float scale = quotient(fmaxf(span, 0x1p-100f), 255, 1.f / 255);
        inverse = quotient(1, scale, fast_reciprocal(scale));
        // Without its last two bits, its product with `whole` is exact.
        step = __uint_as_float(__float_as_uint(scale) & ~3u);
        highest = (255 + (fmaf(least, inverse, whole) - whole)) * step;
    }
    __device__ ~Rounding() {
        constexpr int overflow = 1; // as bz_fault_kind
        if (faults) faults[overflow] = 1;
    }

    // To the last bit, which decides the ends of a symmetric range: they are ties.
    static __device__ float quotient(float a, float b, float about_inverse) {
        const float first = a * about_inverse;
        return fmaf(fmaf(-first, b, a), about_inverse, first);
    }

    __device__ float unsaturated(float x) const {
        return fmaf(fmaf(x, inverse, whole), step, -whole * step);
    }
    // Only a zero point that was rounded up can leave the upper end without a level.
    __device__ float operator()(float x) const {
        return ROUNDS_SIGNS ? fminf(unsaturated(x), highest) : unsaturated(x);
    }

    template <class T> __device__ u32 of_pair(u32 pair) const {
        const float2 both = unpack<T>(pair);
#if __CUDA_ARCH__ >= 800
        pair = pack<T>(unsaturated(both.x), unsaturated(both.y));
        if (!ROUNDS_SIGNS) return pair;
        if constexpr (same<T, f16>)
            asm("min.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(pack<T>(highest, highest)));
        else asm("min.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(pack<T>(highest, highest)));
        return pair;
#else
        return pack<T>((*this)(both.x), (*this)(both.y));
#endif
    }
};
