// x86-64-v3: sixteen registers of eight floats.
#define LANES 8
#define TILE_VECTORS 2
#define WIDE(name) _mm256_##name
#include "runtime/cpu/isa/x86_bytes.h"

INLINE vec multiply_add(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec at_least(vec x, vec bound) { return _mm256_max_ps(bound, x); }
INLINE vec at_most(vec x, vec bound) { return _mm256_min_ps(bound, x); }
INLINE vec square_root(vec x) { return _mm256_sqrt_ps(x); }
INLINE vec load_first(const float *from, int64_t count) {
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
}
INLINE void store_first(float *to, vec x, int64_t count) {
    // A masked store takes AMD's processors several times as long.
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 4) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps(x, 1), to += 4;
    if (count & 2)
        _mm_storeu_si64(to, _mm_castps_si128(rest)), rest = _mm_movehl_ps(rest, rest), to += 2;
    if (count & 1) _mm_storeu_si32(to, _mm_castps_si128(rest));
}
INLINE vec from_f16(vec_halves x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE vec_halves to_f16(vec x) {
    return (vec_halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE vec load_fours(const float *from, int64_t step) {
    return _mm256_loadu2_m128(from + step, from);
}
INLINE vec zip_low(vec a, vec b) { return _mm256_unpacklo_ps(a, b); }
INLINE vec zip_high(vec a, vec b) { return _mm256_unpackhi_ps(a, b); }
INLINE vec pick_lanes(vec x, vec_mask lanes) { return _mm256_permutevar_ps(x, (__m256i)lanes); }

#define EXTEND_HALVES(x) (vec_bits) _mm256_cvtepu16_epi32((__m128i)(x))
INLINE vec rounded(vec x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE wide_integers repeated(__m128i x) { return _mm256_broadcastsi128_si256(x); }
INLINE wide_integers choose_by_bit(wide_integers bytes, int bit, wide_integers set,
                                   wide_integers clear) {
    return _mm256_blendv_epi8(clear, set, _mm256_slli_epi16(bytes, 7 - bit));
}
INLINE wide_integers permute_words(wide_integers x, vec_mask from) {
    return _mm256_permutevar8x32_epi32(x, (wide_integers)from);
}

INLINE uint64_t differing_bytes(wide_integers a, wide_integers b) {
    return ~(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(a, b));
}

// For each mask, the numbers of its set bits, a byte each.
#define BIT_NUMBER(mask, bit)                                                                      \
    ((uint64_t)((mask) >> (bit)&1) * (bit) << 8 * __builtin_popcount((mask) & ((1 << (bit)) - 1)))
#define MASKS_1(m)                                                                                 \
    BIT_NUMBER(m, 1) | BIT_NUMBER(m, 2) | BIT_NUMBER(m, 3) | BIT_NUMBER(m, 4) | BIT_NUMBER(m, 5) | \
        BIT_NUMBER(m, 6) | BIT_NUMBER(m, 7)
#define MASKS_4(m) MASKS_1(m), MASKS_1((m) + 1), MASKS_1((m) + 2), MASKS_1((m) + 3)
#define MASKS_16(m) MASKS_4(m), MASKS_4((m) + 4), MASKS_4((m) + 8), MASKS_4((m) + 12)
#define MASKS_64(m) MASKS_16(m), MASKS_16((m) + 16), MASKS_16((m) + 32), MASKS_16((m) + 48)
static const uint64_t set_bits[] = {MASKS_64(0), MASKS_64(64), MASKS_64(128), MASKS_64(192)};

#define SPARSE_STRETCH 64
INLINE int64_t keep_nonzero(vec x, int64_t first, float *values, uint8_t *places) {
    const unsigned mask = (unsigned)_mm256_movemask_ps((vec)(x != 0));
    const __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadu_si64(&set_bits[mask]));
    const uint64_t numbers = set_bits[mask] + (uint64_t)first * 0x0101010101010101U;
    store(values, _mm256_permutevar8x32_ps(x, lanes));
    memcpy(places, &numbers, sizeof numbers);
    return __builtin_popcount(mask);
}

// Four then share one load.
INLINE vec splat_one_of_four(const float *from, const int i) {
    const vec twice = _mm256_broadcast_ps((const __m128 *)from);
    return i == 0   ? _mm256_permute_ps(twice, 0x00)
           : i == 1 ? _mm256_permute_ps(twice, 0x55)
           : i == 2 ? _mm256_permute_ps(twice, 0xAA)
                    : _mm256_permute_ps(twice, 0xFF);
}

#include "runtime/cpu/isa/table.h"
#include "runtime/cpu/isa/x86_runs.h"

const bz_cpu_kernels bz_cpu_avx2 = {
    .name = "avx2", .multiply = multiply, .level_unit = &run_unit, KERNELS};
const bz_cpu_kernels bz_cpu_avx_vnni = {
    .name = "avx-vnni", .multiply = multiply, .level_unit = &byte_unit, KERNELS};
