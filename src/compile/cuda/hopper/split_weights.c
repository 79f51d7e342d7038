// Hopper's tensor cores read weights from shared memory, so those of an FP32 product are split
// ahead, as kernels/split.cuh splits the activations.
#include "compile/cuda/hopper/hopper.h"

#include "base/threads.h"

#include <string.h>

enum { CHUNK = 1 << 14 };

typedef struct {
    const bz_value *weights;
    uint32_t *planes;
} splitting;

static void split_chunk(void *opaque, int64_t chunk) {
    const splitting *job = opaque;
    const int64_t count = job->weights->elements;
    for (int64_t i = chunk * CHUNK; i < bz_min((chunk + 1) * CHUNK, count); i++) {
        float whole;
        memcpy(&whole, (const char *)job->weights->data + i * sizeof whole, sizeof whole);
        const bz_split_float words = bz_split(whole, false);
        job->planes[i] = words.high;
        job->planes[count + i] = words.correction;
    }
}

brazen_status bz_hopper_split_weights(const bz_node *node, const bz_target *gpu, bz_graph *graph,
                                      bz_kernel_step *step, brazen_error *err) {
    // Thin products are left to tactics that read FP32 weights, which are half the bytes.
    if (!node->params.splits_factors || (node->op != &bz_op_linear && node->op != &bz_op_conv) ||
        node->in[1].shape.dims[0] <= 4 ||
        bz_elements(node->shape) <= 8 * node->in[1].shape.dims[0] ||
        node->in[1].value->elements != bz_elements(node->in[1].shape) ||
        !bz_hopper_takes_product(node, gpu))
        return BRAZEN_OK;
    const bz_value *weights = node->in[1].value;
    bz_value *planes = bz_new_step_constant(&graph->arena, BRAZEN_U32, 2 * weights->elements);
    if (!planes || !bz_own_operands(&step->node, &graph->arena)) return bz_out_of_memory(err);
    splitting job = {weights, (uint32_t *)planes->data};
    const int64_t chunks = bz_ceil_div(weights->elements, CHUNK);
    bz_parallel_for(bz_threads_if(chunks > 4), chunks, split_chunk, &job);
    step->node.in[1].value = planes;
    return BRAZEN_OK;
}
