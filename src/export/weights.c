// The elements of constants, in the type that they are stored as.
#include "export/model.h"

#include "base/number.h"

#include <math.h>
#include <stdlib.h>

#define FEWEST_QUANTIZED 2049 // elements; as in coremltools

void bz_out_quantize(bz_out_model *m) {
    for (int i = 0; i < m->ops.count; i++) {
        const bz_out_op *op = m->ops.items[i];
        if ((op->kind != BZ_OUT_CONV && op->kind != BZ_OUT_DECONV && op->kind != BZ_OUT_LINEAR) ||
            bz_elements(op->in[1]->shape) < FEWEST_QUANTIZED)
            continue;
        op->in[1]->is_quantized = true;
        op->in[1]->axis = op->kind == BZ_OUT_DECONV;
    }
}

static void *read_as(bz_out_model *m, const bz_out_op *constant, brazen_dtype dtype) {
    const size_t size = (size_t)bz_elements(constant->shape) * brazen_dtype_size(dtype);
    void *data = bz_out_failed(m) ? NULL : bz_out_checked(m, malloc(size + 1));
    if (data && size) bz_read_constant(constant->constant, dtype, data);
    return data;
}

// Replaces each number by the whole one that stands for it. A channel of zeros gets the scale 1.
static float *round_to_steps(bz_out_model *m, const bz_out_op *constant, float *scales) {
    const brazen_shape shape = constant->shape;
    const int64_t channels = shape.dims[constant->axis];
    const int64_t inner = bz_elements_between(shape, constant->axis + 1, shape.rank);
    const int64_t runs = bz_elements(shape) / inner;
    float *numbers = read_as(m, constant, BRAZEN_F32);
    if (!numbers) return NULL;
    for (int64_t channel = 0; channel < channels; channel++) {
        float peak = 0;
        for (int64_t run = channel; run < runs; run += channels)
            for (int64_t i = run * inner; i < (run + 1) * inner; i++)
                if (!(fabsf(numbers[i]) <= peak))
                    peak = isnan(numbers[i]) ? INFINITY : fabsf(numbers[i]);
        if (!isfinite(peak))
            bz_graph_fail(m->graph, BRAZEN_BAD_MODEL,
                          "'%s' holds NaN or infinity, which int8 cannot", constant->name);
        const float scale = scales[channel] = peak / 127 > 0 ? peak / 127 : 1;
        for (int64_t run = channel; run < runs; run += channels)
            for (int64_t i = run * inner; i < (run + 1) * inner; i++)
                numbers[i] = isfinite(peak) ? rintf(numbers[i] / scale) : 0;
    }
    return numbers;
}

int8_t *bz_out_integers(bz_out_model *m, const bz_out_op *constant, float *scales) {
    const int64_t count = bz_elements(constant->shape);
    float *steps = round_to_steps(m, constant, scales);
    int8_t *integers = steps ? bz_out_checked(m, malloc((size_t)count)) : NULL;
    for (int64_t i = 0; integers && i < count; i++)
        integers[i] = (int8_t)bz_min(bz_max((int64_t)steps[i], -127), 127);
    free(steps);
    return integers;
}

void *bz_out_elements(bz_out_model *m, const bz_out_op *constant) {
    if (!constant->is_quantized) return read_as(m, constant, constant->dtype);
    const brazen_shape shape = constant->shape;
    const int64_t channels = shape.dims[constant->axis], count = bz_elements(shape);
    const int64_t inner = bz_elements_between(shape, constant->axis + 1, shape.rank);
    float *scales = bz_out_checked(m, BZ_NEW(&m->graph->arena, float, channels));
    float *numbers = scales ? round_to_steps(m, constant, scales) : NULL;
    if (!numbers) return NULL;
    for (int64_t run = 0; run < count / inner; run++)
        for (int64_t i = run * inner; i < (run + 1) * inner; i++)
            numbers[i] *= scales[run % channels];
    void *data = bz_out_checked(m, malloc((size_t)count * brazen_dtype_size(constant->dtype)));
    if (data) bz_convert(constant->dtype, data, BRAZEN_F32, numbers, count);
    free(numbers);
    return data;
}
