// AArch64: thirty-two registers of four floats.
#ifndef __clang__
// GCC would load all of a tile's factors ahead, and spill its sums to make room.
#pragma GCC optimize("no-schedule-insns")
#endif

#define LANES 4
#define TILE_VECTORS 4
#include "runtime/cpu/isa/bytes.h"

#include <arm_neon.h>

INLINE vec multiply_add(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec at_least(vec x, vec bound) { return vmaxq_f32(x, bound); }
INLINE vec at_most(vec x, vec bound) { return vminq_f32(x, bound); }
INLINE vec square_root(vec x) { return vsqrtq_f32(x); }
INLINE vec load_first(const float *from, int64_t count) {
    return (vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0};
}
INLINE void store_first(float *to, vec x, int64_t count) {
    UNROLLED(int lane = 0; lane < LANES - 1; lane++) if (lane < count) to[lane] = x[lane];
}
INLINE vec from_f16(vec_halves x) { return vcvt_f32_f16((float16x4_t)x); }
INLINE vec_halves to_f16(vec x) { return (vec_halves)vcvt_f16_f32(x); }

INLINE vec rounded(vec x) { return vrndnq_f32(x); }
INLINE vec_mask higher(vec_mask a, vec_mask b) { return vmaxq_s32(a, b); }
INLINE vec_mask load_bytes(const void *from, brazen_dtype dtype) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    const uint32x2_t bytes = vdup_n_u32(word);
    const int16x8_t shorts =
        dtype == BRAZEN_I8 ? vmovl_s8((int8x8_t)bytes) : (int16x8_t)vmovl_u8((uint8x8_t)bytes);
    return vmovl_s16(vget_low_s16(shorts));
}
INLINE uint8x8_t two_to_bytes(vec a, vec b, int zero) {
    const int16x8_t shorts = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(a)), vcvtnq_s32_f32(b));
    return vqmovun_s16(vqaddq_s16(shorts, vdupq_n_s16((int16_t)zero)));
}
INLINE vec_bytes small_to_bytes(const vec x[4], int zero) {
    return vcombine_u8(two_to_bytes(x[0], x[1], zero), two_to_bytes(x[2], x[3], zero));
}
INLINE vec_bytes look_up(const uint8_t *table, vec_bytes x) {
    vec_bytes found = {0};
    UNROLLED(int i = 0; i < 256; i += 64)
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + i), x - (uint8_t)i);
    return found;
}

// Every lane of `a` is the same, and all of a tile's rows share the parting of `b`.
INLINE vec add_short_products(vec a, vec b, vec sum) {
    const int32x4_t words = (int32x4_t)b;
    const int32x4_t half = vmlal_laneq_s16((int32x4_t)sum, vmovn_s32(words), (int16x8_t)a, 0);
    return (vec)vmlal_laneq_s16(half, vshrn_n_s32(words, 16), (int16x8_t)a, 1);
}

// As assembly, so that the compiler cannot use the extension anywhere else.
INLINE vec add_byte_products(vec a, vec b, vec sum) {
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}
#define BYTE_FACTORS BRAZEN_I8

#include "runtime/cpu/isa/table.h"

const bz_cpu_kernels bz_cpu_neon = {
    .name = "neon", .multiply = multiply, .level_unit = &short_unit, KERNELS};
const bz_cpu_kernels bz_cpu_neon_dot = {
    .name = "neon-dot", .multiply = multiply, .level_unit = &byte_unit, KERNELS};
