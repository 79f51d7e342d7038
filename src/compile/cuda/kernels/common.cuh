// What every kernel starts with. It needs no toolkit header, so NVRTC alone compiles it.
#define INLINE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
#ifdef IN_DOUBLE
typedef double real;
INLINE real real_of(u64 scalar) { return __longlong_as_double(scalar); }
#else
typedef float real;
INLINE real real_of(u64 scalar) { return __uint_as_float((u32)scalar); }
#endif
struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};
struct f8 { // E4M3FN
    u8 bits;
};

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool is_level = same<T, i8> || same<T, u8> || same<T, f8>;
template <class T> constexpr bool is_float = is_half<T> || same<T, float> || same<T, double>;

// ---- Arithmetic ----

INLINE float float_of(u64 scalar) { return __uint_as_float((u32)scalar); }
INLINE float infinity() { return __uint_as_float(0x7F800000); }
// NaN wins both.
#if __CUDA_ARCH__ >= 800
INLINE float larger(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
INLINE float smaller(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#else
INLINE float larger(float a, float b) { return a > b || a != a ? a : b; }
INLINE float smaller(float a, float b) { return a < b || a != a ? a : b; }
#endif
INLINE double larger(double a, double b) { return a > b || a != a ? a : b; }
INLINE double smaller(double a, double b) { return a < b || a != a ? a : b; }
INLINE i64 larger(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 smaller(i64 a, i64 b) { return a < b ? a : b; }

INLINE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
INLINE float fast_exp(float x) { return fast_exp2(x * 1.44269504f); }
INLINE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
INLINE float fast_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}
INLINE float gate_by_tanh(float x, float argument) {
    const float half = 0.5f * x;
    return fmaf(half, fast_tanh(argument), half);
}
// A fit of the erf form, within 3e-5 of it before the hardware tanh's own error.
INLINE float fast_gelu(float x) {
    const float square = fminf(x * x, 50.f);
    return gate_by_tanh(x, x * (0.79750788f + square * (0.037005646f - square * 0.00035151679f)));
}

// ---- Elements in memory ----

#if __CUDA_ARCH__ >= 800
template <class T> INLINE u32 pack(float low, float high) {
    u32 pair;
    if constexpr (same<T, f16>)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
// For pairs of FP16 that are not negative. It passes over NaN.
INLINE u32 larger_pair(u32 a, u32 b) {
    asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}
#else
template <class T> INLINE u32 narrow_bits(float x) {
    const u32 whole = __float_as_uint(x);
    u16 bits = x != x ? 0x7FFF : (whole + 0x7FFF + (whole >> 16 & 1)) >> 16; // to nearest even
    if constexpr (same<T, f16>) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
template <class T> INLINE u32 pack(float low, float high) {
    return narrow_bits<T>(high) << 16 | narrow_bits<T>(low);
}
INLINE u32 larger_pair(u32 a, u32 b) { return __vmaxu2(a, b & __vcmpleu2(b, 0x7C007C00)); }
#endif
template <class T> INLINE float2 unpack(u32 pair) {
    float2 both;
    if constexpr (same<T, f16>) {
        asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2;"
            "  cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
            : "=f"(both.x), "=f"(both.y)
            : "r"(pair));
    } else {
        both.x = __uint_as_float(pair << 16);
        both.y = __uint_as_float(pair & 0xFFFF0000);
    }
    return both;
}

// ---- Levels: four to a word ----

template <class T> INLINE float level_in(u32 word, int i) {
    if constexpr (same<T, f8>) {
#if __CUDA_ARCH__ >= 890
        u32 pair;
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((u16)(word >> i / 2 * 16)));
        return i % 2 ? unpack<f16>(pair).y : unpack<f16>(pair).x;
#else
        const u32 bits = word >> 8 * i;
        const float number = 256.f * unpack<f16>((bits & 0x80) << 8 | (bits & 0x7F) << 7).x;
        return (bits & 0x7F) == 0x7F ? __uint_as_float(0x7FC00000) : number;
#endif
    } else {
        // As the last digits of 2^23. Converting a byte would take four times as long.
        const u32 raised = same<T, i8> ? word ^ 0x80808080 : word;
        return __uint_as_float(__byte_perm(raised, 0x4B000000, 0x7650 + i)) -
               (same<T, i8> ? 0x1p23f + 128 : 0x1p23f);
    }
}

INLINE u32 pair_of_f8(float low, float high) {
#if __CUDA_ARCH__ >= 890
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    const auto bits_of = [](float x) -> u32 {
        const float size = fminf(fabsf(x), 448.f);
        const u32 whole = __float_as_uint(size);
        const u32 normal = (whole - (120u << 23) + 0x7FFFF + (whole >> 20 & 1)) >> 20;
        const u32 bits = size < 0.015625f ? __float2int_rn(size * 512.f) : normal;
        return x != x ? 0x7F : bits | __float_as_uint(x) >> 24 & 0x80;
    };
    return bits_of(high) << 8 | bits_of(low);
#endif
}

// The two nearest levels, saturated and with ties to even, below the first two of `earlier`.
template <class T> INLINE u32 shift_in_levels(float low, float high, u32 earlier) {
    if constexpr (same<T, f8>) return __byte_perm(pair_of_f8(low, high), earlier, 0x5410);
    const int a = __float2int_rn(low), b = __float2int_rn(high);
    if constexpr (same<T, i8>)
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(earlier) : "r"(b), "r"(a));
    else asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(earlier) : "r"(b), "r"(a));
    return earlier;
}

// To the nearest whole number, with ties to even, for sizes up to 2^22. The instruction for that
// takes as long as eight additions. A product must not fuse with the sum, which would move its
// ties.
INLINE float quick_round(float x) { return __fadd_rn(x, 0x1.8p23f) - 0x1.8p23f; }

// As lookups.h has it.
template <class Number> INLINE Number look_up(const u8 *table, float place) {
    const u32 entry = __ldg(table + (__float_as_uint(place) & 255));
    if constexpr (is_float<Number>) return __uint_as_float(0x4B000000 | entry);
    else return entry;
}

// For base/scalars.def.
INLINE float bz_round_to_f8(float x) { return level_in<f8>(pair_of_f8(x, x), 0); }
INLINE float bz_nearest_level(float x, int lowest, int highest) {
    return rintf(fminf(fmaxf(x, (float)lowest), (float)highest));
}
#define WATCH(a, b) (is_out_of_range |= !(fabs(a) <= (b)))
INLINE float bz_round_to_f16(float x) { return unpack<f16>(pack<f16>(x, 0.f)).x; }
INLINE float bz_round_to_bf16(float x) { return unpack<bf16>(pack<bf16>(x, 0.f)).x; }
#define FAULT(kind) (exists ? buffers.faults[kind] = 1 : 0, (i64)0)

// A range as ranges.h lays it out. Each slot is its upper and its lower end, as the bits of floats.
enum { RANGE_SLOTS = 8, RANGE_PITCH = 1056 };

// Gathers the range of what a thread stores, with 0. As integers, the bits of floats that are not
// negative are in the floats' order, and so are those of negative ones without their sign.
struct NotedRange {
    u32 *slots = nullptr;
    i32 most = 0;
    u32 least = 0x80000000;

    template <bool notes_least, int n>
    __device__ void add(bool exists, const float *range, const float (&x)[n]) {
        i32 next_most = most;
        u32 next_least = least;
        UNROLL
        for (int i = 0; i < n; i++) {
            next_most = max(next_most, __float_as_int(x[i]));
            if (notes_least) next_least = max(next_least, __float_as_uint(x[i]));
        }
        slots = (u32 *)range;
        most = exists ? next_most : most, least = exists ? next_least : least;
    }
    // In a kernel with a fence, atomicMax waits for an answer that nothing reads.
    static __device__ void raise(u32 *end, u32 bits) {
        asm volatile("red.global.max.u32 [%0], %1;" ::"l"(end), "r"(bits));
    }
    __device__ void report() const {
        if (!slots) return;
        u32 *slot = slots + (blockIdx.x + threadIdx.x / 32) % RANGE_SLOTS * RANGE_PITCH;
#if __CUDA_ARCH__ >= 800
        // Two lanes' atomics on neighbouring words take the time of one.
        const u32 lanes = __activemask(), rank = __popc(lanes << 1 << (31 - threadIdx.x % 32));
        const u32 upper = __reduce_max_sync(lanes, most), lower = __reduce_max_sync(lanes, least);
        if (rank < 2) raise(slot + rank, rank ? lower : upper);
        if (__popc(lanes) == 1) raise(slot + 1, lower);
#else
        if ((u32)most > __ldcg(slot)) raise(slot, most);
        if (least > __ldcg(slot + 1)) raise(slot + 1, least);
#endif
    }
};

enum { NO_TEST, ANY_INFINITY_TEST, EXACT_OVERFLOW_TEST }; // as bz_overflow_test
// Watches numbers that are about to be stored as FP16, or as levels.
template <int test> struct Overflow {
    u32 pair_peak = 0;
    float peak = 0;
    bool is_out_of_range = false;
    NotedRange range;

    template <class Number, int n> __device__ void watch(bool exists, const Number (&x)[n]) {
        u32 next_pair = pair_peak;
        float next = peak;
        UNROLL
        for (int i = 0; i < n; i++) {
            // x * 0 + x turns an infinity into NaN, which both maxima pass over.
            if (test == EXACT_OVERFLOW_TEST)
                next = fmaxf(next, fabsf(fmaf((float)x[i], 0.f, (float)x[i])));
            if (test == ANY_INFINITY_TEST && i % 2 == 0) {
                u32 sizes = pack<f16>((float)x[i], n > 1 ? (float)x[i + 1] : 0.f);
                asm("abs.f16x2 %0, %0;" : "+r"(sizes));
                next_pair = larger_pair(next_pair, sizes);
            }
        }
        pair_peak = exists ? next_pair : pair_peak;
        peak = exists ? next : peak;
    }
    __device__ void report(u8 *faults) const {
        constexpr int overflow = 1; // as bz_fault_kind
        const bool has_infinity = (pair_peak + 0x04000400) & 0x80008000;
        if (has_infinity || peak >= 65520.f || is_out_of_range) faults[overflow] = 1;
        range.report();
    }
};

// `n` neighbours as they are stored: at most 16 bytes, which move in one aligned access.
template <class T, int n> struct Run { u32 word[(sizeof(T) * n + 3) / 4]; };

template <class T, int n> INLINE void load_run(Run<T, n> &run, const T *from) {
    if constexpr (sizeof(T) * n == 16) {
        const uint4 all = *(const uint4 *)from;
        run = {{all.x, all.y, all.z, all.w}};
    } else if constexpr (sizeof(T) * n == 8) {
        const uint2 all = *(const uint2 *)from;
        run = {{all.x, all.y}};
    } else if constexpr (sizeof(T) * n == 4) run.word[0] = *(const u32 *)from;
    else if constexpr (sizeof(T) * n == 2) run.word[0] = *(const u16 *)from;
    else run.word[0] = *(const u8 *)from;
}

// Yields a floating-point number or an i64.
template <class T, int n> INLINE auto element_of(const Run<T, n> &run, int i) {
    if constexpr (sizeof(T) == 8) {
        const i64 bits = (i64)((u64)run.word[2 * i + 1] << 32 | run.word[2 * i]);
        if constexpr (same<T, double>) return (real)__longlong_as_double(bits);
        else return bits;
    } else if constexpr (same<T, float>) return __uint_as_float(run.word[i]);
    else if constexpr (is_half<T>)
        return i % 2 ? unpack<T>(run.word[i / 2]).y : unpack<T>(run.word[i / 2]).x;
    else if constexpr (same<T, f8>) return level_in<f8>(run.word[i / 4], i % 4);
    else if constexpr (same<T, bool>) return (i64)((u8)(run.word[i / 4] >> i % 4 * 8) != 0);
    else return (i64)(T)(run.word[i * sizeof(T) / 4] >> i * sizeof(T) % 4 * 8);
}

template <class T, int n> INLINE auto float_in(const Run<T, n> &run, int i) {
    if constexpr (is_level<T>) return level_in<T>(run.word[i / 4], i % 4);
    else return element_of(run, i);
}

template <class T, class Number> INLINE u64 stored_bits(Number x) {
    if constexpr (same<T, float>) return __float_as_uint((float)x);
    else if constexpr (same<T, double>) return (u64)__double_as_longlong((double)x);
    else if constexpr (same<T, bool>) return x != 0;
    else if constexpr (is_float<Number>)
        return stored_bits<T>(x > -9.2e18f && x < 9.2e18f ? (i64)x : 0);
    else return (u64)x & ~0ull >> (64 - 8 * sizeof(T));
}

// Predicated by hand: the compiler would branch around the store and all that leads up to it.
#define STORE_IF(type, registers)                                                                  \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global." type " [%1], " registers    \
                 "; }" ::"r"((int)exists),                                                         \
                 "l"(to), "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3]))
template <int bytes> INLINE void store_words(bool exists, void *to, const u32 (&word)[4]) {
    if constexpr (bytes == 16) STORE_IF("v4.b32", "{%2, %3, %4, %5}");
    else if constexpr (bytes == 8) STORE_IF("v2.b32", "{%2, %3}");
    else if constexpr (bytes == 4) STORE_IF("b32", "%2");
    else if constexpr (bytes == 2) STORE_IF("b16", "%2");
    else STORE_IF("b8", "%2");
}

// A float that is stored as a level is rounded and saturated.
template <int n, class T, class Number> INLINE void pack_run(const Number *from, u32 (&word)[4]) {
    const auto pair_at = [&](int i) {
        return float2{(float)from[i], n > 1 ? (float)from[i + 1] : 0.f};
    };
    word[0] = word[1] = word[2] = word[3] = 0;
    UNROLL
    for (int i = n - 1; i >= 0; i--) {
        if constexpr (is_half<T>) {
            if (i % 2 == 0) word[i / 2] = pack<T>(pair_at(i).x, pair_at(i).y);
        } else if constexpr (same<T, f8> || (is_level<T> && is_float<Number>)) {
            if (i % 2 == 0)
                word[i / 4] = shift_in_levels<T>(pair_at(i).x, pair_at(i).y, word[i / 4]);
        } else {
            const u64 bits = stored_bits<T>(from[i]);
            word[i * sizeof(T) / 4] |= (u32)bits << i * sizeof(T) % 4 * 8;
            if constexpr (sizeof(T) == 8) word[2 * i + 1] = (u32)(bits >> 32);
        }
    }
}

template <int n, class T, class Number>
INLINE void store_run(bool exists, T *to, const Number *from) {
    u32 word[4];
    pack_run<n, T>(from, word);
    store_words<sizeof(T) * n>(exists, to, word);
}
