// Scalar programs: what a Map computes, and what any other op does to its result before storing it.
// Numbers are of two kinds, floats (FP32 in kernels) and integers (64 bits; a truth is 0 or 1).
#pragma once

#include "base/error.h"
#include "base/fault_kind.h"
#include "base/number.h"

#define BZ_MAX_TERMS 64
#define BZ_MAX_OUTPUTS 3

typedef enum {
    BZ_RESULT,  // the op's own result; absent from a Map
    BZ_OPERAND, // epilogue operand number `integer`. One of I8 or U8 may be read as a float
    BZ_LITERAL, // `number` or `integer`
    BZ_INDEX,   // the element's row-major index in the result
#define SCALAR(id, ...) BZ_##id,
#include "base/scalars.def"
#undef SCALAR
    BZ_SCALAR_COUNT,
    BZ_LOOKUP = BZ_SCALAR_COUNT, // for a GPU's steps alone: compile/cuda/lookups.h
    BZ_TERM_KIND_COUNT
} bz_scalar;

typedef enum { BZ_YIELDS_SAME, BZ_YIELDS_TRUTH, BZ_YIELDS_FLOAT, BZ_YIELDS_INTEGER } bz_yield;

typedef struct {
    const char *name;
    int arity;
    bz_yield yields;
    const char *on_floats, *on_integers; // source text, or "NONE"
} bz_scalar_info;
extern const bz_scalar_info bz_scalars[BZ_TERM_KIND_COUNT];

typedef struct {
    bz_scalar function;
    bool is_float;    // the kind of this term's own value
    int arguments[3]; // earlier terms
    double number;
    int64_t integer;
} bz_term;

typedef struct {
    int count;
    bz_term terms[BZ_MAX_TERMS];
    int outputs[BZ_MAX_OUTPUTS]; // the term stored in each of the node's outputs
} bz_expr;

// Each returns the term's index, reusing an equal term. They return -1 when the program is full,
// an argument is -1, or the function does not take that kind of number. Unused arguments are 0.
int bz_expr_leaf(bz_expr *expr, bz_scalar leaf, bool is_float, int64_t operand);
int bz_expr_float(bz_expr *expr, double number);
int bz_expr_integer(bz_expr *expr, int64_t integer);
// Of another program: a literal, an operand, the result or the index.
int bz_expr_copy_leaf(bz_expr *expr, const bz_term *leaf);
int bz_expr_call(bz_expr *expr, bz_scalar function, int a, int b, int c);
// Copies `term` of `from` with all it needs. Its BZ_RESULT becomes the term `result`, and its
// operand i the term `operands[i]`, read as the kind of number that `from` reads.
int bz_expr_inline(bz_expr *expr, const bz_expr *from, int term, int result, const int *operands);
// By later terms, and by the first `out_count` outputs.
int bz_term_uses(const bz_expr *expr, int out_count, int term);
bool bz_uses_function(const bz_expr *expr, bz_scalar function);

typedef union {
    double number;
    int64_t integer;
} bz_scalar_value;

// For scalars.def.
static inline float bz_round_to_f16(double x) { return bz_f16_to_float(bz_float_to_f16((float)x)); }
static inline float bz_round_to_bf16(double x) {
    return bz_bf16_to_float(bz_float_to_bf16((float)x));
}
static inline float bz_round_to_f8(double x) { return bz_f8_to_float(bz_float_to_f8((float)x)); }
// NaN gives the lowest.
static inline float bz_nearest_level(double x, int lowest, int highest) {
    return x > lowest ? (float)(x < highest ? __builtin_rint(x) : highest) : (float)lowest;
}
// The function that gives the levels of I8, U8 or F8.
static inline bz_scalar bz_quantizer_of(brazen_dtype dtype) {
    return dtype == BRAZEN_I8 ? BZ_TO_I8 : dtype == BRAZEN_U8 ? BZ_TO_U8 : BZ_TO_F8;
}
static inline bool bz_is_quantizer(bz_scalar function) {
    return function == BZ_TO_I8 || function == BZ_TO_U8 || function == BZ_TO_F8;
}
// The fault that BZ_GUARD's last operand names. A plan from a file may hold any number there.
static inline bz_fault_kind bz_guarded_fault(int64_t kind) {
    const bool is_known = kind >= BZ_FAULT_BAD_INDEX && kind <= BZ_FAULT_PAST_BOUND;
    return is_known ? (bz_fault_kind)kind : BZ_FAULT_ASSERTION;
}

// A term that is not BZ_RESULT or BZ_OPERAND, from the values of the earlier ones.
bz_scalar_value bz_evaluate_term(const bz_expr *expr, int term, int64_t index,
                                 const bz_scalar_value *earlier);
// Defines the meaning, in double precision: fills `terms` with the value of every term. A term
// that would raise a fault is 0.
void bz_expr_evaluate(const bz_expr *expr, bz_scalar_value result, const bz_scalar_value *operands,
                      int64_t index, bz_scalar_value *terms);
