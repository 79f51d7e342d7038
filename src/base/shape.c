#include "base/shape.h"

#include "base/number.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

brazen_status bz_check_shape(brazen_shape shape, brazen_error *err) {
    if (shape.rank < 0 || shape.rank > BRAZEN_MAX_RANK)
        return bz_fail(err, BRAZEN_UNSUPPORTED, "rank %d is past the limit of %d", shape.rank,
                       BRAZEN_MAX_RANK);
    int64_t elements = 1; // empty axes count as 1, so that no partial product overflows either
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] < 0)
            return bz_fail(err, BRAZEN_BAD_MODEL, "axis %d has the negative size %" PRId64, axis,
                           shape.dims[axis]);
        if (__builtin_mul_overflow(elements, bz_max(shape.dims[axis], 1), &elements) ||
            elements > BZ_MAX_ELEMENTS)
            return bz_fail(err, BRAZEN_UNSUPPORTED, "the shape %s has more than 2^40 elements",
                           bz_shape_text(shape).text);
    }
    return BRAZEN_OK;
}

int64_t bz_elements_between(brazen_shape shape, int first_axis, int end_axis) {
    int64_t elements = 1;
    for (int axis = first_axis; axis < end_axis; axis++) elements *= shape.dims[axis];
    return elements;
}

int64_t bz_elements(brazen_shape shape) { return bz_elements_between(shape, 0, shape.rank); }

size_t brazen_tensor_bytes(const brazen_tensor *tensor) {
    if (bz_check_shape(tensor->shape, NULL) != BRAZEN_OK) return 0;
    return (size_t)bz_elements(tensor->shape) * brazen_dtype_size(tensor->dtype);
}

bool bz_same_shape(brazen_shape a, brazen_shape b) {
    return a.rank == b.rank && memcmp(a.dims, b.dims, (size_t)a.rank * sizeof a.dims[0]) == 0;
}

bool bz_broadcast_shapes(brazen_shape a, brazen_shape b, brazen_shape *out) {
    brazen_shape both = {.rank = a.rank > b.rank ? a.rank : b.rank};
    for (int back = 1; back <= both.rank; back++) {
        const int64_t left = back <= a.rank ? a.dims[a.rank - back] : 1;
        const int64_t right = back <= b.rank ? b.dims[b.rank - back] : 1;
        if (left != right && left != 1 && right != 1) return false;
        both.dims[both.rank - back] = left == 1 ? right : left;
    }
    *out = both;
    return true;
}

bz_shape_string bz_shape_text(brazen_shape shape) {
    bz_shape_string out = {"scalar"};
    char *end = out.text;
    for (int axis = 0; axis < shape.rank && axis < BRAZEN_MAX_RANK; axis++) {
        if (axis) *end++ = 'x';
        end +=
            shape.dims[axis] < 0 ? sprintf(end, "?") : sprintf(end, "%" PRId64, shape.dims[axis]);
    }
    return out;
}
