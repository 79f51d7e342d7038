// Vectors of LANES floats, and what needs nothing from the instruction set.
//
// A file for an instruction set defines LANES and TILE_VECTORS, includes this,
// defines the primitives that are declared at the end, and includes table.h.
#pragma once

#include "base/number.h"
#include "runtime/cpu/kernels.h"

#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32") for

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t vec_mask __attribute__((vector_size(4 * LANES))); // what comparisons give
typedef uint32_t vec_bits __attribute__((vector_size(4 * LANES)));
typedef uint16_t vec_halves __attribute__((vector_size(2 * LANES)));
typedef float loose_vec __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

INLINE vec load(const float *from) { return *(const loose_vec *)from; }
INLINE void store(float *to, vec x) { *(loose_vec *)to = x; }
// A plain fetch would leave other cores their copies, which the store must then wait to revoke.
INLINE void fetch_to_write(const void *line) {
#ifdef __AVX2__ // whose level leaves the instruction out, though none of its processors refuses it
    __asm__("prefetchw %0" ::"m"(*(const char *)line));
#else
    __builtin_prefetch(line, 1);
#endif
}
INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec choose(vec_mask mask, vec a, vec b) {
    return (vec)((mask & (vec_mask)a) | (~mask & (vec_mask)b));
}
INLINE vec magnitude(vec x) { return (vec)((vec_bits)x & 0x7FFFFFFFU); }
INLINE vec with_sign_of(vec x, vec sign) {
    return (vec)((vec_bits)x | ((vec_bits)sign & 0x80000000U));
}
INLINE vec_mask is_nan(vec x) { return x != x; }
INLINE vec maximum(vec a, vec b) { return choose((a > b) | is_nan(a), a, b); }
INLINE vec minimum(vec a, vec b) { return choose((a < b) | is_nan(a), a, b); }

INLINE vec_mask lane_numbers(void) {
    vec_mask lanes = {0};
    UNROLLED(int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
    return lanes;
}
INLINE vec_mask first_lanes(int64_t count) { return lane_numbers() < (int32_t)count; }

INLINE float sum_of_lanes(vec x) {
    float pairs[LANES / 2];
    UNROLLED(int lane = 0; lane < LANES / 2; lane++) pairs[lane] = x[lane] + x[lane + LANES / 2];
    float sum = 0;
    UNROLLED(int lane = 0; lane < LANES / 2; lane++) sum += pairs[lane];
    return sum;
}

INLINE vec multiply_add(vec a, vec b, vec c);
INLINE vec at_least(vec x, vec bound); // these two keep a NaN in `x`
INLINE vec at_most(vec x, vec bound);
INLINE vec square_root(vec x);
INLINE vec load_first(const float *from, int64_t count); // fewer than LANES; the rest are zero
INLINE void store_first(float *to, vec x, int64_t count);
INLINE vec from_f16(vec_halves x);
INLINE vec_halves to_f16(vec x);
INLINE vec load_fours(const float *from, int64_t step); // each four lanes lie `step` after the last
INLINE vec zip_low(vec a, vec b);                       // a0 b0 a1 b1, in each four lanes
INLINE vec zip_high(vec a, vec b);                      // a2 b2 a3 b3
INLINE vec pick_lanes(vec x, vec_mask lanes);           // each from its own half of the vector

#if LANES == 4
INLINE vec load_fours(const float *from, int64_t step __attribute__((unused))) {
    return load(from);
}
INLINE vec zip_low(vec a, vec b) { return (vec){a[0], b[0], a[1], b[1]}; }
INLINE vec zip_high(vec a, vec b) { return (vec){a[2], b[2], a[3], b[3]}; }
INLINE vec pick_lanes(vec x, vec_mask lanes) {
    return (vec){x[lanes[0]], x[lanes[1]], x[lanes[2]], x[lanes[3]]};
}
#endif

INLINE vec load_up_to(const float *from, int64_t count) {
    return count >= LANES ? load(from) : load_first(from, count);
}
INLINE void store_up_to(float *to, vec x, int64_t count) {
    if (count >= LANES) store(to, x);
    else store_first(to, x, count);
}
