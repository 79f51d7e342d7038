#include "base/number.h"

#include <float.h>
#include <math.h>
#include <string.h>

const bz_number_type bz_number_types[BZ_DTYPE_END] = {
    [0] = {.name = "unknown"},
#define FLOAT_TYPE(id, name, stored, digits, least_normal, largest, widen, narrow, precision,      \
                   cuda)                                                                           \
    [BRAZEN_##id] = {name,    cuda,   sizeof(stored), BZ_KIND_FLOAT,                               \
                     largest, digits, least_normal,   precision},
#define INTEGER_TYPE(id, name, stored, kind, largest)                                              \
    [BRAZEN_##id] = {name, name, sizeof(stored), BZ_KIND_##kind, (double)(largest)},
#include "base/number_types.def"
#undef FLOAT_TYPE
#undef INTEGER_TYPE
};

const char *brazen_dtype_name(brazen_dtype dtype) { return bz_type_row(dtype)->name; }
size_t brazen_dtype_size(brazen_dtype dtype) { return bz_type_row(dtype)->size; }

brazen_dtype bz_dtype_named(const char *name) {
    for (brazen_dtype dtype = 1; (int)dtype < BZ_DTYPE_END; dtype++)
        if (strcmp(bz_number_types[dtype].name, name) == 0) return dtype;
    return 0;
}

brazen_dtype bz_precision_named(const char *name) {
    for (brazen_dtype dtype = 1; name && (int)dtype < BZ_DTYPE_END; dtype++) {
        const char *own = bz_number_types[dtype].precision;
        if (own && strcmp(own, name) == 0) return dtype;
    }
    return 0;
}

const char *bz_precision_name(brazen_dtype precision) {
    const char *name = bz_type_row(precision)->precision;
    return name ? name : bz_number_types[BRAZEN_F32].precision;
}

brazen_dtype bz_digits_of_precision(const char *name) {
    return strcmp(name, BZ_TF32_NAME) == 0 ? BRAZEN_F16 : bz_precision_named(name);
}

typedef union {
    float number;
    uint32_t bits;
} float_bits;

float bz_f16_to_float(uint16_t bits) {
    const uint32_t magnitude = bits & 0x7FFFU;
    float_bits wide;
    if (magnitude < 0x400) wide.number = (float)magnitude * 0x1p-24F;
    else wide.bits = (magnitude << 13) + ((magnitude < 0x7C00 ? 112U : 224U) << 23);
    wide.bits |= (uint32_t)(bits & 0x8000U) << 16;
    return wide.number;
}

static uint32_t choose_bits(bool condition, uint32_t a, uint32_t b) {
    return b ^ ((a ^ b) & -(uint32_t)condition);
}

// Without branches, so that a loop over it runs on vectors.
uint16_t bz_float_to_f16(float number) {
    const int32_t size = (int32_t)((float_bits){number}.bits & 0x7FFFFFFFU);
    const uint32_t sign = (float_bits){number}.bits >> 16 & 0x8000U;
    const uint32_t normal = ((uint32_t)size - (112U << 23) + 0xFFFU + (size >> 13 & 1)) >> 13;
    // The sum's last place is 2^-24, the subnormal step.
    const uint32_t subnormal = (float_bits){fabsf(number) + 0.5F}.bits & 0x7FFU;
    const int32_t least_normal = 113 << 23, overflow = 0x477FF000, infinity = 255 << 23;
    uint32_t bits = choose_bits(size < least_normal, subnormal, normal);
    bits = choose_bits(size >= overflow, 0x7C00U, bits);
    return (uint16_t)choose_bits(size > infinity, 0x7E00U, sign | bits);
}

float bz_bf16_to_float(uint16_t bits) { return (float_bits){.bits = (uint32_t)bits << 16}.number; }

uint16_t bz_float_to_bf16(float number) {
    const uint32_t bits = (float_bits){number}.bits;
    return isnan(number) ? 0x7FC0 : (uint16_t)((bits + 0x7FFFU + (bits >> 16 & 1)) >> 16);
}

float bz_f8_to_float(uint8_t bits) {
    const uint32_t magnitude = bits & 0x7FU;
    const float_bits normal = {.bits = (magnitude << 20) + (120U << 23)};
    const float size = magnitude < 8 ? (float)magnitude * 0x1p-9F : normal.number;
    return magnitude == 0x7F ? NAN : bits & 0x80 ? -size : size;
}

uint8_t bz_float_to_f8(float number) {
    const int32_t size = (int32_t)((float_bits){number}.bits & 0x7FFFFFFFU);
    const uint32_t sign = (float_bits){number}.bits >> 24 & 0x80U;
    const uint32_t normal = ((uint32_t)size - (120U << 23) + 0x7FFFFU + (size >> 20 & 1)) >> 20;
    // The sum's last place is 2^-9, the subnormal step.
    const uint32_t subnormal = (float_bits){fabsf(number) + 0x1p14F}.bits & 0xFU;
    const int32_t least_normal = 121 << 23, largest = 0x43E00000, infinity = 255 << 23;
    uint32_t bits = choose_bits(size < least_normal, subnormal, normal);
    bits = choose_bits(size >= largest, 0x7EU, bits);
    return (uint8_t)choose_bits(size > infinity, 0x7FU, sign | bits);
}

static uint8_t double_to_f8(double number) { return bz_float_to_f8((float)number); }
static uint16_t double_to_f16(double number) { return bz_float_to_f16((float)number); }
static uint16_t double_to_bf16(double number) { return bz_float_to_bf16((float)number); }

#define LOAD(type)                                                                                 \
    (*(type *)memcpy(&(type){0}, (const char *)data + index * (int64_t)sizeof(type), sizeof(type)))
#define STORE(type, number)                                                                        \
    memcpy((char *)data + index * (int64_t)sizeof(type), &(type){(type)(number)}, sizeof(type))

static int64_t truncate_to_int(double number) {
    if (isnan(number)) return 0;
    return number >= 0x1p63 ? INT64_MAX : number < -0x1p63 ? INT64_MIN : (int64_t)number;
}

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-branch-clone): tables, whose rows name types
#define FLOAT_TYPE(...)
static int64_t load_integer(brazen_dtype dtype, const void *data, int64_t index) {
    switch (dtype) {
#define INTEGER_TYPE(id, name, stored, kind, largest)                                              \
    case BRAZEN_##id:                                                                              \
        return BZ_KIND_##kind == BZ_KIND_TRUTH ? LOAD(stored) != 0 : (int64_t)LOAD(stored);
#include "base/number_types.def"
#undef INTEGER_TYPE
    default: return 0;
    }
}

static void store_integer(brazen_dtype dtype, void *data, int64_t index, int64_t number) {
    switch (dtype) {
#define INTEGER_TYPE(id, name, stored, kind, largest)                                              \
    case BRAZEN_##id:                                                                              \
        STORE(stored, BZ_KIND_##kind == BZ_KIND_TRUTH ? number != 0 : number);                     \
        break;
#include "base/number_types.def"
#undef INTEGER_TYPE
    default: break;
    }
}
#undef FLOAT_TYPE

#define INTEGER_TYPE(...)
double bz_load_float(brazen_dtype dtype, const void *data, int64_t index) {
    switch (dtype) {
#define FLOAT_TYPE(id, name, stored, digits, least_normal, largest, widen, ...)                    \
    case BRAZEN_##id:                                                                              \
        return widen(LOAD(stored));
#include "base/number_types.def"
#undef FLOAT_TYPE
    case BRAZEN_U64: return (double)LOAD(uint64_t);
    default: return (double)load_integer(dtype, data, index);
    }
}

void bz_store_float(brazen_dtype dtype, void *data, int64_t index, double number) {
    switch (dtype) {
#define FLOAT_TYPE(id, name, stored, digits, least_normal, largest, widen, narrow, ...)            \
    case BRAZEN_##id:                                                                              \
        STORE(stored, narrow(number));                                                             \
        break;
#include "base/number_types.def"
#undef FLOAT_TYPE
    case BRAZEN_BOOL: STORE(uint8_t, number != 0); break;
    default: store_integer(dtype, data, index, truncate_to_int(number));
    }
}
#undef INTEGER_TYPE
// NOLINTEND(bugprone-macro-parentheses, bugprone-branch-clone)

int64_t bz_load_int(brazen_dtype dtype, const void *data, int64_t index) {
    return bz_is_float(dtype) ? truncate_to_int(bz_load_float(dtype, data, index))
                              : load_integer(dtype, data, index);
}

void bz_store_int(brazen_dtype dtype, void *data, int64_t index, int64_t number) {
    if (bz_is_float(dtype)) bz_store_float(dtype, data, index, (double)number);
    else store_integer(dtype, data, index, number);
}

static void narrow_to_f16(void *to, const void *from, int64_t index) {
    float number;
    memcpy(&number, (const char *)from + 4 * index, sizeof number);
    const uint16_t bits = bz_float_to_f16(number);
    memcpy((char *)to + 2 * index, &bits, sizeof bits);
}

__attribute__((flatten)) void bz_convert(brazen_dtype to_type, void *to, brazen_dtype from_type,
                                         const void *from, int64_t count) {
    if (to_type == from_type) {
        if (count) memcpy(to, from, (size_t)count * brazen_dtype_size(to_type));
    } else if (to_type == BRAZEN_F16 && from_type == BRAZEN_F32) { // weights take these two ways
#pragma omp simd
        for (int64_t i = 0; i < count; i++) narrow_to_f16(to, from, i);
    } else if (to_type == BRAZEN_F32 && from_type == BRAZEN_F16) {
        for (int64_t i = 0; i < count; i++)
            bz_store_float(BRAZEN_F32, to, i, bz_load_float(BRAZEN_F16, from, i));
    } else if (bz_is_float(to_type) || bz_is_float(from_type)) {
        for (int64_t i = 0; i < count; i++)
            bz_store_float(to_type, to, i, bz_load_float(from_type, from, i));
    } else {
        for (int64_t i = 0; i < count; i++)
            store_integer(to_type, to, i, load_integer(from_type, from, i));
    }
}
