// The primitives on bytes, for vectors of either width. WIDE(name) is an intrinsic of that width.
#pragma once

#include "runtime/cpu/isa/bytes.h"

#include <immintrin.h>

typedef long long wide_integers __attribute__((vector_size(4 * LANES)));

INLINE wide_integers repeated(__m128i x);
INLINE wide_integers choose_by_bit(wide_integers bytes, int bit, wide_integers set,
                                   wide_integers clear);
INLINE wide_integers permute_words(wide_integers x, vec_mask from);
INLINE uint64_t differing_bytes(wide_integers a, wide_integers b); // a bit for each

INLINE vec_mask higher(vec_mask a, vec_mask b) {
    return (vec_mask)WIDE(max_epi32)((wide_integers)a, (wide_integers)b);
}

INLINE vec_mask load_bytes(const void *from, const brazen_dtype dtype) {
    const __m128i bytes = LANES == 8 ? _mm_loadl_epi64(from) : _mm_loadu_si128(from);
    return (vec_mask)(dtype == BRAZEN_I8 ? WIDE(cvtepi8_epi32)(bytes) : WIDE(cvtepu8_epi32)(bytes));
}

INLINE wide_integers extend_bytes(const void *from, const brazen_dtype dtype) {
    long long bytes __attribute__((vector_size(2 * LANES)));
    memcpy(&bytes, from, sizeof bytes);
    return dtype == BRAZEN_I8 ? WIDE(cvtepi8_epi16)(bytes) : WIDE(cvtepu8_epi16)(bytes);
}
#define EXTEND_BYTES extend_bytes

// Packing works within each 16 bytes, which leaves the vectors' words interleaved.
INLINE vec_bytes small_to_bytes(const vec x[4], int zero) {
    wide_integers words[4], halves[2];
    vec_mask order = {0};
    UNROLLED(int i = 0; i < 4; i++) words[i] = WIDE(cvtps_epi32)(x[i]);
    UNROLLED(int i = 0; i < 2; i++) halves[i] = WIDE(packs_epi32)(words[2 * i], words[2 * i + 1]);
    if (zero) UNROLLED(int i = 0; i < 2; i++)
    halves[i] = WIDE(adds_epi16)(halves[i], WIDE(set1_epi16)((short)zero));
    UNROLLED(int i = 0; i < LANES; i++) order[i] = i % (LANES / 4) * 4 + i / (LANES / 4);
    return (vec_bytes)permute_words(WIDE(packus_epi16)(halves[0], halves[1]), order);
}

// A shuffle takes a table of 16, so the high bits choose among as many shuffles.
INLINE vec_bytes look_up(const uint8_t *table, vec_bytes x) {
#if LANES == 16
    if (__builtin_cpu_supports("avx512vbmi")) { // whose permutations take a table of 128
        wide_integers halves[] = {(wide_integers)x, (wide_integers)x};
        const loose_vec *const parts = (const loose_vec *)table;
        UNROLLED(int i = 0; i < 2; i++)
        __asm__ volatile("vpermi2b %2, %1, %0"
                         : "+v"(halves[i])
                         : "v"(parts[2 * i]), "m"(parts[2 * i + 1]));
        return (vec_bytes)choose_by_bit((wide_integers)x, 7, halves[1], halves[0]);
    }
#endif
    wide_integers found[16];
    UNROLLED(int i = 0; i < 16; i++) {
        const __m128i part = _mm_loadu_si128((const __m128i *)table + i);
        found[i] = WIDE(shuffle_epi8)(repeated(part), (wide_integers)(x & 15));
        UNROLLED(int bit = 0; bit < 4; bit++) {
            if ((i + 1) % (2 << bit) == 0)
                found[i] =
                    choose_by_bit((wide_integers)x, 4 + bit, found[i], found[i - (1 << bit)]);
        }
    }
    return (vec_bytes)found[15];
}

// As assembly, so that the compiler cannot use the extension anywhere else.
#if LANES == 8
#define VNNI "%{vex%} "
#else
#define VNNI ""
#endif
INLINE vec add_byte_products(vec a, vec b, vec sum) {
    __asm__(VNNI "vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#define BYTE_FACTORS BRAZEN_U8

INLINE vec add_fused_short_products(vec a, vec b, vec sum) {
    __asm__(VNNI "vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#define ADD_FUSED_SHORT_PRODUCTS add_fused_short_products

// Assembly too, or the compiler would start all of a tile's products at once and spill its sums.
INLINE vec add_short_products(vec a, vec b, vec sum) {
    vec products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sum), "=&v"(products)
            : "v"(a), "v"(b));
    return sum;
}
