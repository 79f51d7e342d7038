#include "graph/core/ops/common.h"

#include <string.h>

typedef struct {
    bool is_known[26];
    int64_t sizes[26];
} axis_sizes;

static bool matches_axes(brazen_shape shape, const char *letters, int rank, axis_sizes *axes) {
    if (shape.rank != rank) return false;
    for (int axis = 0; axis < rank; axis++) {
        const int letter = letters[axis] - 'A';
        if (axes->is_known[letter] && axes->sizes[letter] != shape.dims[axis]) return false;
        axes->is_known[letter] = true;
        axes->sizes[letter] = shape.dims[axis];
    }
    return true;
}

static bool matches(const bz_node *node, const char *signature) {
    axis_sizes axes = {0};
    for (int i = 0; i < node->main_count; i++) {
        if (!*signature) return false;
        const char kind = signature[0], *letters = signature + 2;
        const bool floats = kind == 's' ? bz_holds_floats(node->in[0]) : kind == 'f';
        const int rank = (int)strcspn(letters, " ");
        if (bz_holds_floats(node->in[i]) != floats ||
            !matches_axes(node->in[i].shape, letters, rank, &axes))
            return false;
        signature = letters + rank + (letters[rank] == ' ');
    }
    return !*signature;
}

brazen_status bz_check_operands(const bz_node *node, const char *signature, brazen_error *err) {
    if (matches(node, signature)) return BRAZEN_OK;
    char operands[1024] = "";
    for (int i = 0; i < node->main_count; i++) {
        const size_t used = strlen(operands);
        snprintf(operands + used, sizeof operands - used, "%s%s %s", i ? ", " : "",
                 brazen_dtype_name(node->in[i].value->dtype),
                 bz_shape_text(node->in[i].shape).text);
    }
    return bz_fail(err, BRAZEN_BAD_MODEL, "the operands of %s do not fit together: %s",
                   node->op->name, operands);
}

brazen_status bz_check_levels(const bz_node *node, brazen_error *err) {
    const bz_view *in = node->in;
    const brazen_dtype weights = bz_holds_floats(in[0])            ? BRAZEN_F8
                                 : bz_type_of(in[1]) == BRAZEN_I16 ? BRAZEN_I16
                                                                   : BRAZEN_I8;
    const int most_terms = BZ_MOST_LEVEL_TERMS >> (weights == BRAZEN_I16);
    if (weights != BRAZEN_F8 && bz_elements_between(in[1].shape, 1, in[1].shape.rank) > most_terms)
        return bz_fail(err, BRAZEN_BAD_MODEL, "%s sums at most %d products of levels",
                       node->op->name, most_terms);
    if (bz_holds_levels(in[0]) && bz_type_of(in[1]) == weights && bz_type_of(in[3]) == BRAZEN_F32 &&
        bz_is_constant(in[1]) && bz_is_constant(in[2]) && bz_is_constant(in[3]) &&
        !node->params.relu_input && !node->params.normalize_input)
        return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL,
                   "%s with scales takes 8-bit levels, constant weights of their kind, and no "
                   "prologue",
                   node->op->name);
}

brazen_status bz_check_combine(const bz_node *node, unsigned allowed, brazen_error *err) {
    const bz_combine combine = node->params.combine;
    if (combine <= BZ_COMBINE_ARGMIN && allowed >> combine & 1) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL, "%s cannot combine in way %d", node->op->name, combine);
}

brazen_status bz_slide_window(const bz_node *node, brazen_shape *shape, brazen_error *err) {
    const bz_window *window = &node->params.window;
    for (int axis = 0; axis < 2; axis++) {
        const int64_t further = node->params.pad_after[axis];
        if (window->size[axis] < 1 || window->stride[axis] < 1 || window->dilation[axis] < 1 ||
            window->pad_before[axis] < 0 || window->pad_after[axis] < 0 || further < 0 ||
            further > BZ_MAX_ELEMENTS)
            return bz_fail(err, BRAZEN_BAD_MODEL,
                           "a window needs positive sizes, strides and dilations, and padding "
                           "that is not negative");
        const int64_t reach = (int64_t)(window->size[axis] - 1) * window->dilation[axis] + 1;
        const int64_t padded = node->in[0].shape.dims[1 + axis] + window->pad_before[axis] +
                               window->pad_after[axis] + further;
        if (padded < reach)
            return bz_fail(err, BRAZEN_BAD_MODEL,
                           "the window spans %lld elements, but the padded input has only %lld",
                           (long long)reach, (long long)padded);
        shape->dims[1 + axis] = (padded - reach) / window->stride[axis] + 1;
    }
    return BRAZEN_OK;
}

bz_scalar_value bz_identity(bz_combine combine, bool is_float) {
    const int one = combine == BZ_COMBINE_PRODUCT;
    const bool is_max = combine == BZ_COMBINE_MAX, is_min = combine == BZ_COMBINE_MIN;
    if (is_float) return (bz_scalar_value){.number = is_max ? -HUGE_VAL : is_min ? HUGE_VAL : one};
    return (bz_scalar_value){.integer = is_max ? INT64_MIN : is_min ? INT64_MAX : one};
}

bool bz_is_greater(bool is_float, bz_scalar_value a, bz_scalar_value b) {
    if (!is_float) return a.integer > b.integer;
    return a.number > b.number || (isnan(a.number) && !isnan(b.number));
}

bz_scalar_value bz_combined(bz_combine combine, bool is_float, bz_scalar_value so_far,
                            bz_scalar_value next) {
    const uint64_t a = (uint64_t)so_far.integer, b = (uint64_t)next.integer;
    switch (combine) {
    case BZ_COMBINE_SUM:
    case BZ_COMBINE_MEAN:
        return is_float ? (bz_scalar_value){.number = so_far.number + next.number}
                        : (bz_scalar_value){.integer = (int64_t)(a + b)};
    case BZ_COMBINE_PRODUCT:
        return is_float ? (bz_scalar_value){.number = so_far.number * next.number}
                        : (bz_scalar_value){.integer = (int64_t)(a * b)};
    case BZ_COMBINE_MAX: return bz_is_greater(is_float, next, so_far) ? next : so_far;
    case BZ_COMBINE_MIN:
        if (is_float) return next.number < so_far.number || isnan(next.number) ? next : so_far;
        return next.integer < so_far.integer ? next : so_far;
    default: return next;
    }
}

bz_scalar_value bz_mean(bool is_float, bz_scalar_value sum, int64_t count) {
    if (is_float) return (bz_scalar_value){.number = sum.number / (double)count};
    return (bz_scalar_value){.integer = count ? sum.integer / count : 0};
}

void bz_normalize_row(const bz_scalar_value *row, int64_t count, bool centred, double epsilon,
                      bz_scalar_value *to) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; centred && i < count; i++) sum += row[i].number;
    const double mean = sum / (double)count;
    for (int64_t i = 0; i < count; i++) squares += (row[i].number - mean) * (row[i].number - mean);
    const double deviation = sqrt(squares / (double)count + epsilon);
    for (int64_t i = 0; i < count; i++) to[i].number = (row[i].number - mean) / deviation;
}
