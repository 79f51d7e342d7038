// Element types, and reading and writing their numbers. No pointer here needs to be aligned.
#pragma once

#include <brazen/runtime.h>

static inline int64_t bz_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t bz_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t bz_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t bz_round_up(int64_t a, int64_t b) { return bz_ceil_div(a, b) * b; }
static inline int64_t bz_gcd(int64_t a, int64_t b) { return b ? bz_gcd(b, a % b) : a; }

static inline bool bz_is_float(brazen_dtype dtype) {
    return dtype >= BRAZEN_F32 && dtype <= BRAZEN_F64;
}
brazen_dtype bz_dtype_named(const char *name); // 0 when there is none

// Narrowing rounds to nearest even, and overflows to infinity.
float bz_f16_to_float(uint16_t bits);
uint16_t bz_float_to_f16(float number);
float bz_bf16_to_float(uint16_t bits);
uint16_t bz_float_to_bf16(float number);

// A float becomes an integer by truncation (NaN gives 0); a narrower integer wraps.
double bz_load_float(brazen_dtype dtype, const void *data, int64_t index);
int64_t bz_load_int(brazen_dtype dtype, const void *data, int64_t index);
void bz_store_float(brazen_dtype dtype, void *data, int64_t index, double number);
void bz_store_int(brazen_dtype dtype, void *data, int64_t index, int64_t number);
void bz_convert(brazen_dtype to_type, void *to, brazen_dtype from_type, const void *from,
                int64_t count);
