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

brazen_status bz_hopper_split_weights(const bz_node *node, const bz_target *gpu, bz_arena *arena,
                                      bz_kernel_step *step, brazen_error *err) {
    // Thin products are left to tactics that read FP32 weights, which are half the bytes.
    if (!node->params.splits_factors || (node->op != &bz_op_linear && node->op != &bz_op_conv) ||
        node->in[1].shape.dims[0] <= 4 ||
        bz_elements(node->shape) <= 8 * node->in[1].shape.dims[0] ||
        node->in[1].value->elements != bz_elements(node->in[1].shape) ||
        !bz_hopper_takes_product(node, gpu))
        return BRAZEN_OK;
    const bz_value *weights = node->in[1].value;
    bz_value *value = BZ_NEW(arena, bz_value, 1);
    bz_view *in = BZ_NEW(arena, bz_view, node->in_count);
    splitting job = {weights, BZ_NEW(arena, uint32_t, 2 * weights->elements)};
    if (!value || !in || !job.planes) return bz_out_of_memory(err);
    const int64_t chunks = bz_ceil_div(weights->elements, CHUNK);
    bz_parallel_for(bz_threads_if(chunks > 4), chunks, split_chunk, &job);
    *value = (bz_value){.id = BZ_NEW_VALUE,
                        .dtype = BRAZEN_U32,
                        .elements = 2 * weights->elements,
                        .data = job.planes};
    memcpy(in, node->in, (size_t)node->in_count * sizeof *in);
    in[1].value = value;
    step->node.in = in;
    return BRAZEN_OK;
}
