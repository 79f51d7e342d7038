#include "base/true_shape.h"

#include "base/number.h"
#include "base/shape.h"

#include <string.h>

static bool is_shape_of(const brazen_tensor *shape, const brazen_tensor *output) {
    const size_t length = strlen(output->name);
    return shape->dtype == BRAZEN_I64 && bz_elements(shape->shape) == output->shape.rank &&
           strncmp(shape->name, output->name, length) == 0 &&
           strcmp(shape->name + length, BZ_SHAPE_SUFFIX) == 0;
}

int bz_own_output_count(const brazen_tensor *outputs, int count) {
    for (int i = 0; i < count; i++)
        for (int k = 0; k < i; k++)
            if (is_shape_of(&outputs[i], &outputs[k])) return i;
    return count;
}

// Every piece moves towards the start, so none is overwritten before it has moved.
static void trim_axis(brazen_tensor *tensor, int axis, int64_t size) {
    const brazen_shape shape = tensor->shape;
    const size_t step =
        (size_t)bz_elements_between(shape, axis + 1, shape.rank) * brazen_dtype_size(tensor->dtype);
    const size_t padded = step * (size_t)shape.dims[axis], kept = step * (size_t)size;
    const size_t pieces = (size_t)bz_elements_between(shape, 0, axis);
    for (size_t i = 1; kept < padded && i < pieces; i++)
        memmove((char *)tensor->data + i * kept, (char *)tensor->data + i * padded, kept);
    tensor->shape.dims[axis] = size;
}

int bz_trim_outputs(brazen_tensor *outputs, int count) {
    const int own = bz_own_output_count(outputs, count);
    for (const brazen_tensor *shape = outputs + own; shape < outputs + count; shape++) {
        const int64_t *sizes = shape->data;
        for (brazen_tensor *output = outputs; output < outputs + own; output++)
            for (int axis = 0; is_shape_of(shape, output) && axis < output->shape.rank; axis++)
                trim_axis(output, axis, bz_min(bz_max(sizes[axis], 0), output->shape.dims[axis]));
    }
    return own;
}
