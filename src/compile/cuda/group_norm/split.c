// Finds a Norm over groups of channels, and makes its two steps.
#include "compile/cuda/group_norm/group_norm.h"

#include "compile/cuda/candidate.h"
#include "compile/cuda/tensor_cores.h"

enum { LEAST_CHUNK_ELEMENTS = 1 << 14 };

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t *x = in->shape.dims, chunks = result->shape.dims[1], size = x[2] / params->groups;
    for (int64_t i = 0; i < bz_elements(result->shape) / 2; i++) {
        const int64_t first = i / params->groups % chunks * params->count;
        const int64_t numbers = bz_min(params->count, x[1] - first) * size;
        const bz_scalar_value *start = in->elements +
                                       (i / params->groups / chunks * x[1] + first) * x[2] +
                                       i % params->groups * size;
        double mean = 0, variance = 0;
        for (int64_t k = 0; k < numbers; k++)
            mean += start[k / size * x[2] + k % size].number / (double)numbers;
        for (int64_t k = 0; k < numbers; k++) {
            const double deviation = start[k / size * x[2] + k % size].number - mean;
            variance += deviation * deviation / (double)numbers;
        }
        result->elements[2 * i].number = mean;
        result->elements[2 * i + 1].number = variance;
    }
}

const bz_op bz_op_moments = {.name = "Moments", .infer = bz_infer_helper, .reference = reference};
const bz_op bz_op_group_norm = {.name = "GroupNorm"};

int bz_group_norm_width(bz_view x) {
    return bz_width_dividing(x.shape.dims[2], bz_piece_elements(x.value->dtype));
}

brazen_status bz_split_group_norm(const bz_node *norm, const bz_target *gpu, bz_graph *graph,
                                  bz_kernel_step *step, brazen_error *err) {
    bz_channel_groups found;
    if (!bz_find_channel_groups(norm, gpu, &found)) return BRAZEN_OK;
    bz_node node;
    bz_view *in = BZ_NEW(&graph->arena, bz_view, norm->in_count);
    if (!in) return bz_out_of_memory(err);
    if (!bz_reorder_node(norm, &found.order, in, &node)) return BRAZEN_OK;
    node.shape = in[0].shape = found.shape;
    const int64_t *x = found.shape.dims;
    const int width = bz_group_norm_width(in[0]);
    if (x[2] / width > BZ_GROUP_NORM_THREADS || bz_cuda_run_length(&in[0], width) < width)
        return BRAZEN_OK;
    // About two blocks for each multiprocessor.
    const int64_t chunks = bz_max(2 * gpu->multiprocessors / x[0], 1);
    node.op = &bz_op_group_norm;
    node.params.groups = found.groups;
    node.params.count = bz_max(bz_ceil_div(x[1], chunks), bz_ceil_div(LEAST_CHUNK_ELEMENTS, x[2]));
    step->node = node;
    const brazen_shape moments =
        BZ_SHAPE(x[0], bz_ceil_div(x[1], node.params.count), found.groups, 2);
    return bz_give_helper(step, &bz_op_moments, BRAZEN_F32, moments, &graph->arena, err);
}
