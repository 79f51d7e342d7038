// x86-64-v4: thirty-two registers of sixteen floats.
#define LANES 16
#define TILE_VECTORS 4
#define WIDE(name) _mm512_##name
#include "runtime/cpu/isa/x86_bytes.h"

INLINE vec multiply_add(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec at_least(vec x, vec bound) { return _mm512_max_ps(bound, x); }
INLINE vec at_most(vec x, vec bound) { return _mm512_min_ps(bound, x); }
INLINE vec square_root(vec x) { return _mm512_sqrt_ps(x); }
INLINE vec load_first(const float *from, int64_t count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}
INLINE void store_first(float *to, vec x, int64_t count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), x);
}
INLINE vec from_f16(vec_halves x) { return _mm512_cvtph_ps((__m256i)x); }
INLINE vec_halves to_f16(vec x) {
    return (vec_halves)_mm512_maskz_cvtps_ph(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE vec rounded(vec x) {
    return _mm512_maskz_roundscale_ps(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT);
}
INLINE wide_integers repeated(__m128i x) { return _mm512_broadcast_i32x4(x); }
INLINE wide_integers choose_by_bit(wide_integers bytes, int bit, wide_integers set,
                                   wide_integers clear) {
    const __mmask64 mask = _mm512_test_epi8_mask(bytes, _mm512_set1_epi8((char)(1 << bit)));
    return _mm512_mask_mov_epi8(clear, mask, set);
}
INLINE wide_integers permute_words(wide_integers x, vec_mask from) {
    return _mm512_permutexvar_epi32((wide_integers)from, x);
}

INLINE vec load_fours(const float *from, int64_t step) {
    vec x = _mm512_broadcast_f32x4(_mm_loadu_ps(from));
    UNROLLED(int i = 1; i < 4; i++)
    x = _mm512_mask_broadcast_f32x4(x, (__mmask16)(15 << 4 * i), _mm_loadu_ps(from + i * step));
    return x;
}
INLINE vec zip_low(vec a, vec b) { return _mm512_unpacklo_ps(a, b); }
INLINE vec zip_high(vec a, vec b) { return _mm512_unpackhi_ps(a, b); }
INLINE vec pick_lanes(vec x, vec_mask lanes) { return _mm512_permutexvar_ps((__m512i)lanes, x); }

#define EXTEND_HALVES(x) (vec_bits) _mm512_cvtepu16_epi32((__m256i)(x))
INLINE uint64_t differing_bytes(wide_integers a, wide_integers b) {
    return _mm512_cmpneq_epi8_mask(a, b);
}

#define TIMES_POWER_OF_TWO _mm512_scalef_ps
#define PART_ABOVE_FLOOR(x) _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)
// x times two to the floor of `power`, or zero where that is below `least`.
INLINE vec times_power_or_zero(vec x, vec power, float least) {
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(power, splat(least), _CMP_NLT_UQ), x, power);
}

// As assembly, so that the compiler cannot use the extension anywhere else in this file.
INLINE vec add_pair_products(vec a, vec b, vec sum) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#define ADD_PAIR_PRODUCTS add_pair_products

#define SPARSE_STRETCH 48
INLINE int64_t keep_nonzero(vec x, int64_t first, float *values, uint8_t *places) {
    const __mmask16 mask = _mm512_cmp_ps_mask(x, splat(0), _CMP_NEQ_UQ);
    const __m512i numbers = (__m512i)(lane_numbers() + (int32_t)first);
    store(values, _mm512_mask_compress_ps(x, mask, x));
    _mm_storeu_si128((__m128i *)places,
                     _mm512_cvtepi32_epi8(_mm512_mask_compress_epi32(numbers, mask, numbers)));
    return __builtin_popcount(mask);
}

// A shuffle would take a multiplier's turn.
INLINE vec splat_one_of_four(const float *from, const int i) { return splat(from[i]); }

#include "runtime/cpu/isa/amx.h"
#include "runtime/cpu/isa/table.h"
#include "runtime/cpu/isa/x86_runs.h"

const bz_cpu_kernels bz_cpu_avx512 = {
    .name = "avx512", .multiply = multiply, .level_unit = &run_unit, KERNELS};
const bz_cpu_kernels bz_cpu_avx512_vnni = {
    .name = "avx512-vnni", .multiply = multiply, .level_unit = &byte_unit, KERNELS};
const bz_cpu_kernels bz_cpu_avx512_bf16 = {.name = "avx512-bf16",
                                           .pair_rows_at_once = BZ_TILE_ROWS,
                                           .multiply = multiply,
                                           .level_unit = &byte_unit,
                                           KERNELS};
const bz_cpu_kernels bz_cpu_amx = {.name = "amx-bf16",
                                   .pair_rows_at_once = BZ_MAX_PAIR_ROWS,
                                   .ask_for_pairs = is_matrix_unit_granted,
                                   .multiply = multiply_with_matrix_unit,
                                   .empty_drain = empty_drain,
                                   .level_unit = &matrix_level_unit,
                                   KERNELS};
