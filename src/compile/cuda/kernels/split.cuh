// FP32 products on tensor cores. With x = xh + xl and w = wh + wl, where xh and wh are rounded to
// TF32, x w = xh wh + (xl w + xh wl). The first term is a TF32 product, and the bracket one BF16
// product of twice the length, whose pairs lie just where the TF32 numbers do. Every part has
// FP32's range, and the error is under 1e-6.
//
// Tensor cores round their sums towards zero, which adds up. So kernels let them take only a few
// terms, and add those partial sums in registers.

// Tensor cores drop what TF32 lacks, so adding half of its last digit makes them round.
INLINE u32 rounding_to_tf32(u32 number) {
    return __float_as_uint(
        fmaf(__uint_as_float(number & 0xFF800000), 0x1p-11f, __uint_as_float(number)));
}

// Rounds `number` in place, and gives its BF16 pair. An infinity or a NaN gets no correction.
template <bool is_left> INLINE u32 split(u32 &number) {
    const float whole = __uint_as_float(number);
    const bool is_finite = fabsf(whole) < 3.38e38f; // also when rounded to BF16
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(number) : "f"(whole));
#else
    number = number + (is_finite ? 0x1000 : 0) & ~0x1FFF;
#endif
    const float high = __uint_as_float(number), low = whole - high;
    const u32 pair = is_left ? pack<bf16>(low, high) : pack<bf16>(whole, low);
    return is_finite ? pair : 0;
}
