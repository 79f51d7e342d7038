// Element types, and reading and writing their numbers. No pointer here needs to be aligned.
#pragma once

#include <brazen/runtime.h>

static inline int64_t bz_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t bz_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t bz_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t bz_round_up(int64_t a, int64_t b) { return bz_ceil_div(a, b) * b; }
static inline int64_t bz_gcd(int64_t a, int64_t b) { return b ? bz_gcd(b, a % b) : a; }

typedef enum {
    BZ_KIND_NONE,
    BZ_KIND_FLOAT,
    BZ_KIND_SIGNED,
    BZ_KIND_UNSIGNED,
    BZ_KIND_TRUTH
} bz_number_kind;

// A row of number_types.def.
typedef struct {
    const char *name, *in_cuda;
    size_t size;
    bz_number_kind kind;
    double largest;
    // For floats alone.
    int digits;
    double least_normal;
    const char *precision;
} bz_number_type;

// Types count from 1. This is one more than the last, and sizes arrays by type.
enum {
    BZ_NO_DTYPE,
#define FLOAT_TYPE(id, ...) BZ_ROW_OF_##id,
#define INTEGER_TYPE FLOAT_TYPE
#include "base/number_types.def"
#undef FLOAT_TYPE
#undef INTEGER_TYPE
    BZ_DTYPE_END
};
extern const bz_number_type bz_number_types[BZ_DTYPE_END];

// Whatever is no type has the row named "unknown".
static inline const bz_number_type *bz_type_row(brazen_dtype dtype) {
    return &bz_number_types[(unsigned)dtype < BZ_DTYPE_END ? dtype : 0];
}
static inline bool bz_is_float(brazen_dtype dtype) {
    return bz_type_row(dtype)->kind == BZ_KIND_FLOAT;
}
// The types in which a quantised tensor holds its levels. Storing one saturates.
static inline bool bz_is_level_type(brazen_dtype dtype) {
    return dtype == BRAZEN_I8 || dtype == BRAZEN_U8 || dtype == BRAZEN_F8;
}
// A 16-bit float, with fewer digits than the FP32 in which kernels compute.
static inline bool bz_is_narrow_float(brazen_dtype dtype) {
    return bz_is_float(dtype) && bz_type_row(dtype)->size == 2;
}
// One that lacks much of FP32's range, so that ordinary numbers can overflow it.
static inline bool bz_has_short_range(brazen_dtype dtype) {
    return bz_is_narrow_float(dtype) &&
           bz_type_row(dtype)->largest < bz_type_row(BRAZEN_F32)->largest / 2;
}

// Both give 0 for a word that names nothing.
brazen_dtype bz_dtype_named(const char *name);
brazen_dtype bz_precision_named(const char *name);
// "fp16" and the like. A type that is no plan's precision gives "fp32".
const char *bz_precision_name(brazen_dtype precision);
// The name of FP32 plans whose products round their factors to FP16's digits.
#define BZ_TF32_NAME "tf32"
// The type whose digits a plan of that name keeps.
brazen_dtype bz_digits_of_precision(const char *name);

// Narrowing rounds to nearest even, and overflows to infinity.
float bz_f16_to_float(uint16_t bits);
uint16_t bz_float_to_f16(float number);
float bz_bf16_to_float(uint16_t bits);
uint16_t bz_float_to_bf16(float number);
// F8 has no infinity, so it saturates.
float bz_f8_to_float(uint8_t bits);
uint8_t bz_float_to_f8(float number);

// A float becomes an integer by truncation (NaN gives 0); a narrower integer wraps.
double bz_load_float(brazen_dtype dtype, const void *data, int64_t index);
int64_t bz_load_int(brazen_dtype dtype, const void *data, int64_t index);
void bz_store_float(brazen_dtype dtype, void *data, int64_t index, double number);
void bz_store_int(brazen_dtype dtype, void *data, int64_t index, int64_t number);
void bz_convert(brazen_dtype to_type, void *to, brazen_dtype from_type, const void *from,
                int64_t count);
