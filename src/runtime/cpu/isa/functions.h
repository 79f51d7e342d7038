// Scalar functions on vectors. The polynomials are minimax fits; every function keeps NaN.
#pragma once

#include "runtime/cpu/isa/bytes.h"

#define LOG2_E 1.44269504F

// A long function waits on each of its steps. Those that models use most therefore take several
// vectors `abreast`, in place, since the processor does not look far enough ahead to mix them
// itself.
#define MOST_ABREAST 4
#define EACH_ABREAST UNROLLED(int v = 0; v < abreast; v++)

// The highest power comes first.
INLINE void polynomials(vec *x, const int abreast, const float *coefficients, const int count) {
    vec sums[MOST_ABREAST];
    EACH_ABREAST sums[v] = splat(coefficients[0]);
    UNROLLED(int i = 1; i < count; i++)
    EACH_ABREAST sums[v] = multiply_add(sums[v], x[v], splat(coefficients[i]));
    EACH_ABREAST x[v] = sums[v];
}

INLINE vec polynomial(vec x, const float *coefficients, const int count) {
    polynomials(&x, 1, coefficients, count);
    return x;
}

// Adding this leaves a small number's nearest integer in the low bits of the sum.
#define ROUNDER 0x1.8p23F
INLINE vec nearest_integer(vec x) { return x + ROUNDER - ROUNDER; }

// `n` is an integer from -127, which gives zero, to 127.
INLINE vec power_of_two(vec n) { return (vec)((vec_bits)(n + (ROUNDER + 127)) << 23); }

// Times `factor`, a constant power of two. For |x| <= 1/2; the relative error is under 1e-7.
INLINE void exp2s_near_zero(vec *x, const int abreast, const float factor) {
    const float fit[] = {factor * 0.00132645097F, factor * 0.00967149093F, factor * 0.0555073408F,
                         factor * 0.240222425F,   factor * 0.693146978F,   factor};
    polynomials(x, abreast, fit, BZ_COUNT(fit));
}

INLINE vec exp2_near_zero(vec x, const float factor) {
    exp2s_near_zero(&x, 1, factor);
    return x;
}

// For -127 <= x <= 0.
INLINE void exp2s_in_range(vec *x, const int abreast) {
    vec whole[MOST_ABREAST];
#ifdef TIMES_POWER_OF_TWO
    EACH_ABREAST whole[v] = rounded(x[v]), x[v] -= whole[v];
    exp2s_near_zero(x, abreast, 1);
    EACH_ABREAST x[v] = TIMES_POWER_OF_TWO(x[v], whole[v]);
#else
    EACH_ABREAST whole[v] = x[v] + (ROUNDER + 127), x[v] -= whole[v] - (ROUNDER + 127);
    exp2s_near_zero(x, abreast, 1);
    EACH_ABREAST x[v] *= (vec)((vec_bits)whole[v] << 23);
#endif
}

// A softmax's weight, for x <= 0, to within 2e-7 or, when rough, 1e-4. What is too small to count
// is zero, since subnormal numbers would slow whatever multiplies by it a hundredfold.
#ifdef PART_ABOVE_FLOOR
INLINE vec exp2_weight(vec x, const bool is_rough) {
    static const float fine[] = {0.0018775767F, 0.0089893405F, 0.0558263172F,
                                 0.240153618F,  0.693153073F,  0.999999925F};
    static const float rough[] = {0.0780245245F, 0.226067182F, 0.695833515F, 0.999925223F};
    const vec part = PART_ABOVE_FLOOR(x);
    const vec fraction = is_rough ? polynomial(part, rough, BZ_COUNT(rough))
                                  : polynomial(part, fine, BZ_COUNT(fine));
    return times_power_or_zero(fraction, x, -100);
}
#else
INLINE vec exp2_weight(vec x, const bool is_rough __attribute__((unused))) {
    // An exponent field of n + 100 is zero for the smallest n, and the fraction makes up the bias.
    x = at_least(x, splat(-100));
    const vec field = x + (ROUNDER + 100);
    return exp2_near_zero(x - (field - (ROUNDER + 100)), 0x1p27F) * (vec)((vec_bits)field << 23);
}
#endif

INLINE vec exponential(vec x) {
    x = at_most(at_least(x, splat(-104)), splat(89));
    const vec n = nearest_integer(x * LOG2_E);
    // ln 2 is taken in two parts, of which the first multiplies exactly.
    const vec rest =
        multiply_add(n, splat(2.12194440e-4F), multiply_add(n, splat(-0.693359375F), x));
    const vec fraction = exp2_near_zero(rest * LOG2_E, 1);
#ifdef TIMES_POWER_OF_TWO
    return TIMES_POWER_OF_TWO(fraction, n);
#else
    const vec half = nearest_integer(n * 0.5F);
    return fraction * power_of_two(half) * power_of_two(n - half);
#endif
}

// log(1 + x) for x from sqrt(1/2) - 1 to sqrt(2) - 1, as twice an inverse hyperbolic tangent.
INLINE vec log1p_near_zero(vec x) {
    static const float series[] = {2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3, 2};
    const vec ratio = x / (x + 2);
    return ratio * polynomial(ratio * ratio, series, BZ_COUNT(series));
}

INLINE vec logarithm(vec x) {
    const int32_t root_of_half = 0x3F3504F3;
    const vec_mask is_tiny = x < 0x1p-126F;
    const vec_bits bits = (vec_bits)choose(is_tiny, x * 0x1p24F, x);
    const vec_mask exponent = (vec_mask)(bits - root_of_half) >> 23;
    const vec fraction = (vec)(bits - ((vec_bits)exponent << 23));
    const vec power = __builtin_convertvector(exponent - (is_tiny & 24), vec);
    const vec result = multiply_add(power, splat(0.693147181F), log1p_near_zero(fraction - 1));
    const vec special = choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), x));
    return choose((x > 0) & (x < INFINITY), result, special);
}

INLINE vec log_one_plus(vec x) {
    const vec size = magnitude(x);
    return choose(size < 0x1p-24F, x, choose(size < 0.29F, log1p_near_zero(x), logarithm(x + 1)));
}

INLINE vec exp_minus_one(vec x) {
    static const float series[] = {1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1};
    return choose(magnitude(x) < 0.45F, x * polynomial(x, series, BZ_COUNT(series)),
                  exponential(x) - 1);
}

// The chance that a standard normal variable exceeds x, for 0 <= x <= 10, to within 1e-7.
INLINE void normal_tails(vec *x, const int abreast) {
    static const float log2_fit[] = {-2.33446539e-6F,  3.37317902e-5F, -0.000161264315F,
                                     -0.000191776213F, 0.00712696041F, -0.0525336779F,
                                     -0.459198261F,    -1.15110604F,   -1};
    polynomials(x, abreast, log2_fit, BZ_COUNT(log2_fit));
    exp2s_in_range(x, abreast);
}

INLINE void abreast_GELU(vec *x, const int abreast) {
    vec sizes[MOST_ABREAST], tails[MOST_ABREAST];
    EACH_ABREAST tails[v] = sizes[v] = at_most(magnitude(x[v]), splat(10));
    normal_tails(tails, abreast);
    EACH_ABREAST x[v] = multiply_add(-sizes[v], tails[v], at_least(x[v], splat(0)));
}

// Near zero, these two take Taylor's series, which keeps the relative error small.
INLINE vec error_function(vec x) {
    static const float series[] = {-0.000854832702F, 0.00522397763F, -0.0268661706F,
                                   0.112837917F,     -0.376126389F,  1.12837917F};
    const vec size = magnitude(x);
    vec tail = at_most(size * 1.41421356F, splat(10));
    normal_tails(&tail, 1);
    return choose(size < 0.5F, x * polynomial(x * x, series, BZ_COUNT(series)),
                  with_sign_of(multiply_add(tail, splat(-2), splat(1)), x));
}

INLINE vec hyperbolic_tangent(vec x) {
    static const float series[] = {62.F / 2835, -17.F / 315, 2.F / 15, -1.F / 3, 1};
    const vec size = magnitude(x);
    return choose(size < 0.3F, x * polynomial(x * x, series, BZ_COUNT(series)),
                  with_sign_of(1 - 2 / (exponential(size + size) + 1), x));
}

// Written so that it stays accurate down to the smallest floats.
INLINE vec sigmoid(vec x) {
    const vec small = exponential(-magnitude(x));
    return choose(x < 0, small, splat(1)) / (1 + small);
}

// x / (1 + 2^power), in half the time of a product with `sigmoid`. The divisor becomes infinite
// where it would pass 2^127.
INLINE void gate(vec *x, vec *powers, const int abreast) {
    vec fields[MOST_ABREAST];
    EACH_ABREAST powers[v] = at_most(at_least(powers[v], splat(-127)), splat(128));
    EACH_ABREAST fields[v] = powers[v] + (ROUNDER + 127);
    EACH_ABREAST powers[v] -= fields[v] - (ROUNDER + 127);
    exp2s_near_zero(powers, abreast, 1);
    EACH_ABREAST x[v] /= multiply_add(powers[v], (vec)((vec_bits)fields[v] << 23), splat(1));
}

INLINE void abreast_SILU(vec *x, const int abreast) {
    vec powers[MOST_ABREAST];
    EACH_ABREAST powers[v] = x[v] * -LOG2_E;
    gate(x, powers, abreast);
}

INLINE void abreast_GELU_TANH(vec *x, const int abreast) {
    vec powers[MOST_ABREAST];
    EACH_ABREAST powers[v] = x[v] * multiply_add(x[v] * x[v], splat(-0.0713548163F * LOG2_E),
                                                 splat(-1.59576912F * LOG2_E));
    gate(x, powers, abreast);
}

INLINE vec clamped(vec x, float top) { return at_most(at_least(x, splat(0)), splat(top)); }

// Runs `function`, which is inlined, over a matrix. `several` is NULL or the same for vectors
// abreast.
INLINE void apply(vec (*function)(vec, vec), void (*several)(vec *, int), float *to, int64_t stride,
                  bz_cpu_floats a, bz_cpu_floats b, int64_t rows, int64_t columns) {
    const int64_t a_step = a.is_uniform ? 0 : LANES, b_step = b.is_uniform ? 0 : LANES;
    if (several && a_step && stride == columns && a.stride == columns) columns *= rows, rows = 1;
    for (int64_t row = 0; row < rows; row++) {
        const float *x = a.data + row * a.stride, *y = b.data + row * b.stride;
        float *z = to + row * stride;
        int64_t left = columns;
        for (const int abreast = MOST_ABREAST; several && left >= abreast * LANES;
             left -= abreast * LANES, x += abreast * a_step, z += abreast * LANES) {
            vec numbers[MOST_ABREAST];
            EACH_ABREAST numbers[v] = load(x + v * a_step);
            several(numbers, abreast);
            EACH_ABREAST store(z + v * LANES, numbers[v]);
        }
        for (; left >= LANES; left -= LANES, x += a_step, y += b_step, z += LANES)
            store(z, function(load(x), load(y)));
        if (left) store_first(z, function(load_first(x, left), load_first(y, left)), left);
    }
}

#define VECTOR_FUNCTIONS(F)                                                                        \
    F(ADD, a + b)                                                                                  \
    F(SUB, a - b)                                                                                  \
    F(MUL, a *b)                                                                                   \
    F(DIV, a / b)                                                                                  \
    F(MIN, minimum(a, b))                                                                          \
    F(MAX, maximum(a, b))                                                                          \
    F(NEG, -a)                                                                                     \
    F(ABS, magnitude(a))                                                                           \
    F(RELU, at_least(a, splat(0)))                                                                 \
    F(ROUND, rounded(a))                                                                           \
    F(SQRT, square_root(a))                                                                        \
    F(EXP, exponential(a))                                                                         \
    F(EXPM1, exp_minus_one(a))                                                                     \
    F(LOG, logarithm(a))                                                                           \
    F(LOG1P, log_one_plus(a))                                                                      \
    F(ERF, error_function(a))                                                                      \
    F(TANH, hyperbolic_tangent(a))                                                                 \
    F(SIGMOID, sigmoid(a))                                                                         \
    F(ROUND_F16, from_f16(to_f16(a)))                                                              \
    F(TO_FLOAT, a)

#define DEFINE_FORMS(id, formula, several)                                                         \
    INLINE vec vector_##id(vec a, vec b __attribute__((unused))) { return formula; }               \
    static void matrix_##id(float *to, int64_t stride, bz_cpu_floats a, bz_cpu_floats b,           \
                            int64_t rows, int64_t columns) {                                       \
        apply(vector_##id, several, to, stride, a, b, rows, columns);                              \
    }
#define DEFINE_FUNCTION(id, formula) DEFINE_FORMS(id, formula, NULL)
#define DEFINE_ABREAST(id) DEFINE_FORMS(id, (abreast_##id(&a, 1), a), abreast_##id)
VECTOR_FUNCTIONS(DEFINE_FUNCTION)
DEFINE_ABREAST(GELU)
DEFINE_ABREAST(GELU_TANH)
DEFINE_ABREAST(SILU)
DEFINE_FUNCTION(HARD_SWISH, a *clamped(multiply_add(a, splat(1.0F / 6), splat(0.5F)), 1))
DEFINE_FUNCTION(RELU6, clamped(a, 6))
