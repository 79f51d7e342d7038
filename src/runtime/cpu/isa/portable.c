// Any processor: the compiler's own vectors of four floats.
#define LANES 4
#define TILE_VECTORS 2
#include "runtime/cpu/isa/bytes.h"

INLINE vec multiply_add(vec a, vec b, vec c) { return a * b + c; }
INLINE vec at_least(vec x, vec bound) { return choose(x < bound, bound, x); }
INLINE vec at_most(vec x, vec bound) { return choose(x > bound, bound, x); }
INLINE vec square_root(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE vec load_first(const float *from, int64_t count) {
    return (vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0};
}
INLINE void store_first(float *to, vec x, int64_t count) {
    UNROLLED(int lane = 0; lane < LANES - 1; lane++) if (lane < count) to[lane] = x[lane];
}
INLINE vec from_f16(vec_halves x) {
    return (vec){bz_f16_to_float(x[0]), bz_f16_to_float(x[1]), bz_f16_to_float(x[2]),
                 bz_f16_to_float(x[3])};
}
INLINE vec_halves to_f16(vec x) {
    return (vec_halves){bz_float_to_f16(x[0]), bz_float_to_f16(x[1]), bz_float_to_f16(x[2]),
                        bz_float_to_f16(x[3])};
}

INLINE vec rounded(vec x) {
    const vec size = magnitude(x);
    return choose(size < 0x1p23F, with_sign_of(size + 0x1p23F - 0x1p23F, x), x);
}
INLINE vec_mask higher(vec_mask a, vec_mask b) { return (vec_mask)choose(a > b, (vec)a, (vec)b); }
INLINE vec_mask load_bytes(const void *from, brazen_dtype dtype) {
    const uint8_t *bytes = from;
    const int flip = dtype == BRAZEN_I8 ? 128 : 0;
    return ((vec_mask){bytes[0], bytes[1], bytes[2], bytes[3]} ^ flip) - flip;
}
INLINE vec_bytes small_to_bytes(const vec x[4], int zero) {
    vec_bytes bytes = {0};
    UNROLLED(int i = 0; i < 4; i++) {
        const vec level = rounded(x[i]) + (float)zero;
        const vec kept = choose(level > 0, at_most(level, splat(255)), splat(0));
        UNROLLED(int lane = 0; lane < LANES; lane++) bytes[i * LANES + lane] = (uint8_t)kept[lane];
    }
    return bytes;
}
INLINE vec_bytes look_up(const uint8_t *table, vec_bytes x) {
    for (int i = 0; i < 4 * LANES; i++) x[i] = table[x[i]];
    return x;
}
INLINE vec add_short_products(vec a, vec b, vec sum) {
    const vec_mask low =
        ((vec_mask)((vec_bits)a << 16) >> 16) * ((vec_mask)((vec_bits)b << 16) >> 16);
    const vec_mask high = ((vec_mask)a >> 16) * ((vec_mask)b >> 16);
    return (vec)((vec_bits)sum + (vec_bits)low + (vec_bits)high);
}

#include "runtime/cpu/isa/table.h"

const bz_cpu_kernels bz_cpu_portable = {
    .name = "portable", .multiply = multiply, .level_unit = &short_unit, KERNELS};
