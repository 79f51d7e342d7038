#include "runtime/cpu/ops/window.h"

#include <string.h>

bool bz_cpu_window_fits(const bz_cpu_step *step, const int64_t extra[2]) {
    const bz_window *window = &step->params.window;
    for (int axis = 0; axis < 2; axis++) {
        if (window->size[axis] < 1 || window->stride[axis] < 1 || window->dilation[axis] < 1)
            return false;
        const int64_t slack = step->in[0].shape.dims[1 + axis] + window->pad_before[axis] +
                              window->pad_after[axis] + extra[axis] -
                              bz_cpu_window_span(window, axis, 1);
        if (slack < 0 || slack / window->stride[axis] + 1 != step->shape.dims[1 + axis])
            return false;
    }
    return true;
}

bool bz_cpu_check_conv(const bz_cpu_step *step) {
    const bz_op_params *params = &step->params;
    if (!bz_cpu_shapes_match(step, "BHWC OYXG O -> BPQO") ||
        !bz_cpu_window_fits(step, (int64_t[]){0, 0}))
        return false;
    const int64_t *x = step->in[0].shape.dims, *w = step->in[1].shape.dims;
    const brazen_shape padded =
        BZ_SHAPE(x[0], bz_cpu_window_span(&params->window, 0, step->shape.dims[1]),
                 bz_cpu_window_span(&params->window, 1, step->shape.dims[2]), x[3]);
    return params->groups > 0 && x[3] % params->groups == 0 && x[3] / params->groups == w[3] &&
           w[0] % params->groups == 0 && w[1] == params->window.size[0] &&
           w[2] == params->window.size[1] && bz_check_shape(padded, NULL) == BRAZEN_OK &&
           (params->pad_mode == BZ_PAD_CONSTANT ||
            (params->pad_mode == BZ_PAD_EDGE && x[1] && x[2]));
}

static int64_t clamp(int64_t x, int64_t low, int64_t high) { return bz_max(low, bz_min(x, high)); }

static double share_inside(const bz_cpu_step *step, int axis) {
    const bz_window *window = &step->params.window;
    const int64_t outputs = step->shape.dims[1 + axis], stride = window->stride[axis];
    double inside = 0;
    for (int64_t tap = 0; tap < window->size[axis]; tap++) {
        const int64_t start = tap * window->dilation[axis] - window->pad_before[axis];
        const int64_t end =
            bz_ceil_div(bz_max(0, step->in[0].shape.dims[1 + axis] - start), stride);
        inside += (double)(bz_min(end, outputs) -
                           bz_min(bz_ceil_div(bz_max(0, -start), stride), outputs));
    }
    return inside / (double)(outputs * window->size[axis]);
}

double bz_cpu_share_multiplied(const bz_cpu_step *step) {
    const bz_op_params *params = &step->params;
    if (params->relu_input || params->pad_mode != BZ_PAD_CONSTANT || step->has_scales ||
        step->in[1].shape.dims[3] < 64)
        return 1;
    // Only whole tiles of neighbouring outputs are skipped.
    const double across = share_inside(step, 1) + BZ_TILE_ROWS / 2.0 / (double)step->shape.dims[2];
    const double share = share_inside(step, 0) * (across < 1 ? across : 1);
    return share < 0.9 ? share : 1;
}

static void read_pixels(const bz_cpu_call *call, bz_cpu_block block, float *to, int64_t stride) {
    const bz_cpu_step *step = call->step;
    if (block.rows == 0) return;
    bz_cpu_matrix from = bz_cpu_in_place(call, &step->in[0], block);
    if (!from.data) {
        from = bz_cpu_float_rows(to, stride);
        bz_cpu_read(call, &step->in[0], block, from);
        if (!step->params.relu_input) return;
    }
    const bz_cpu_floats x = {from.data, from.row_stride};
    const bool is_one_run = stride == block.columns && x.stride == stride;
    (step->params.relu_input ? step->kernels->functions[BZ_RELU] : step->kernels->copy)(
        to, stride, x, x, is_one_run ? 1 : block.rows,
        is_one_run ? block.rows * stride : block.columns);
}

void bz_cpu_read_patch(const bz_cpu_call *call, bz_cpu_patch patch, float *to,
                       int64_t pixel_floats) {
    const bz_op_params *params = &call->step->params;
    const int64_t height = call->step->in[0].shape.dims[1], width = call->step->in[0].shape.dims[2];
    const int64_t left = patch.column - params->window.pad_before[1];
    const int64_t first = clamp(-left, 0, patch.columns),
                  end = clamp(width - left, first, patch.columns);
    const size_t pixel_bytes = (size_t)pixel_floats * sizeof(float);
    const bool repeats_edge = params->pad_mode == BZ_PAD_EDGE;
    for (int64_t i = 0; i < patch.rows; i++, to += patch.columns * pixel_floats) {
        const int64_t y = patch.row + i - params->window.pad_before[0];
        const bool is_zero = !repeats_edge && (y < 0 || y >= height);
        if (is_zero || patch.channels < pixel_floats)
            memset(to, 0, (size_t)patch.columns * pixel_bytes);
        if (is_zero) continue;
        const int64_t line = (patch.image * height + clamp(y, 0, height - 1)) * width;
        read_pixels(call,
                    (bz_cpu_block){line + left + first, end - first, patch.channel, patch.channels},
                    to + first * pixel_floats, pixel_floats);
        for (int64_t j = first ? 0 : end; j < patch.columns; j = j + 1 == first ? end : j + 1) {
            const bz_cpu_block edge = {line + clamp(left + j, 0, width - 1), 1, patch.channel,
                                       patch.channels};
            if (repeats_edge) read_pixels(call, edge, to + j * pixel_floats, pixel_floats);
            else memset(to + j * pixel_floats, 0, pixel_bytes);
        }
    }
}
