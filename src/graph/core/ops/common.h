// What the core ops' shape rules and reference functions share.
#pragma once

#include "base/threads.h"
#include "graph/core/internal.h"

#include <math.h>

// Below this many multiplications, threads cost a reference function more than they save.
#define BZ_WORTH_THREADS 2e8

// A reference function's arguments, for the threads that share its rows.
typedef struct {
    const bz_op_params *params;
    const bz_array *in;
    int count;
    bz_array *result;
} bz_reference_call;

// Checks the main operands against a signature such as "f:MK f:NK f:N". Before each colon is the
// kind: f for floats, i for integers, or s for the same as the first operand. After it is a letter
// for each axis, and axes with one letter must have one size.
brazen_status bz_check_operands(const bz_node *node, const char *signature, brazen_error *err);
// For a Linear or a Conv of levels: their types, and that the rest is as ops.h says.
brazen_status bz_check_levels(const bz_node *node, brazen_error *err);
// `allowed` has bit c set for each bz_combine c that the op takes.
brazen_status bz_check_combine(const bz_node *node, unsigned allowed, brazen_error *err);
// Sets dims[1] and dims[2] of `shape` to the positions that the window takes on x[B,H,W,C].
brazen_status bz_slide_window(const bz_node *node, brazen_shape *shape, brazen_error *err);

// The input row (axis 0) or column (axis 1) under one tap of the window. It may be in the padding.
static inline int64_t bz_tap_position(const bz_window *window, int axis, int64_t output,
                                      int64_t tap) {
    return output * window->stride[axis] + tap * window->dilation[axis] - window->pad_before[axis];
}

static inline int64_t bz_clamp_index(int64_t index, int64_t size) {
    return bz_max(0, bz_min(index < 0 ? index + size : index, size - 1));
}

static inline double bz_dot(const bz_scalar_value *a, const bz_scalar_value *b, int64_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += a[i].number * b[i].number;
    return sum;
}

// What a Linear or a Conv makes of the sum for output channel `n`.
static inline double bz_scale_sum(const bz_reference_call *call, double sum, int64_t n) {
    const double scale = call->count == 4 ? call->in[3].elements[n].number : 1;
    return sum * scale + call->in[2].elements[n].number;
}

// What combining nothing gives; `so_far` combined with `next` (MEAN sums); and a sum over a count.
bz_scalar_value bz_identity(bz_combine combine, bool is_float);
bz_scalar_value bz_combined(bz_combine combine, bool is_float, bz_scalar_value so_far,
                            bz_scalar_value next);
bz_scalar_value bz_mean(bool is_float, bz_scalar_value sum, int64_t count);
// Whether `a` is strictly greater than `b`, with NaN the greatest of all.
bool bz_is_greater(bool is_float, bz_scalar_value a, bz_scalar_value b);
// `to` may be `row`.
void bz_normalize_row(const bz_scalar_value *row, int64_t count, bool centred, double epsilon,
                      bz_scalar_value *to);
