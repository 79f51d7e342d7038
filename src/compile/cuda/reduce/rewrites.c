#include "compile/cuda/reduce/reduce.h"

#include "graph/core/ops/common.h"
#include "passes/tools/reduced_map.h"

enum { BLOCK_CHANNELS = 64, LEAST_CHUNK_ELEMENTS = 1 << 13, LARGEST_CLUSTER = 8 };

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t *x = in->shape.dims, chunks = result->shape.dims[1];
    for (int64_t i = 0; i < bz_elements(result->shape); i++) {
        const int64_t line = i / x[2] / chunks, first = i / x[2] % chunks * params->count;
        bz_scalar_value total = bz_identity(params->combine, in->is_float);
        for (int64_t n = first; n < bz_min(first + params->count, x[1]); n++)
            total = bz_combined(params->combine, in->is_float, total,
                                in->elements[(line * x[1] + n) * x[2] + i % x[2]]);
        const bool is_mean = params->combine == BZ_COMBINE_MEAN;
        result->elements[i] = is_mean ? bz_mean(true, total, x[1]) : total;
    }
}

const bz_op bz_op_chunk_totals = {
    .name = "ChunkTotals", .infer = bz_infer_helper, .reference = reference};

// The places in a chunk, or 0 if the lines had better stay whole.
static int64_t choose_chunk(const bz_node *node, const bz_target *gpu) {
    const int64_t *x = node->in[0].shape.dims;
    const bz_combine combine = node->params.combine;
    if (bz_elements(node->in[0].shape) == 0 || bz_gives_index(combine) ||
        (combine == BZ_COMBINE_MEAN && !bz_holds_floats(node->in[0])))
        return 0;
    const int64_t blocks = x[0] * bz_ceil_div(x[2], BLOCK_CHANNELS);
    const int sharing = node->op == &bz_op_reduce && gpu->has_clusters ? LARGEST_CLUSTER : 1;
    const int64_t least = LEAST_CHUNK_ELEMENTS / bz_min(x[2], BLOCK_CHANNELS);
    if (blocks * sharing >= gpu->multiprocessors || x[1] < 8 * sharing * least) return 0;
    const int64_t chunks = bz_ceil_div(4 * (int64_t)gpu->multiprocessors, blocks);
    return bz_round_up(bz_max(bz_ceil_div(x[1], chunks), least), 8);
}

brazen_status bz_split_long_lines(const bz_node *node, const bz_target *gpu, bz_graph *graph,
                                  bz_kernel_step *step, brazen_error *err) {
    if (node->op != &bz_op_reduce && node->op != &bz_op_scan) return BRAZEN_OK;
    const int64_t *x = node->in[0].shape.dims, chunk = choose_chunk(node, gpu);
    if (chunk == 0) return BRAZEN_OK;
    const brazen_dtype dtype = !bz_holds_floats(node->in[0]) ? BRAZEN_I64
                               : node->params.in_double      ? BRAZEN_F64
                                                             : BRAZEN_F32;
    bz_node *own = &step->node;
    own->params.count = chunk;
    BZ_TRY(bz_give_helper(step, &bz_op_chunk_totals, dtype,
                          BZ_SHAPE(x[0], bz_ceil_div(x[1], chunk), x[2]), &graph->arena, err));
    if (node->op == &bz_op_scan) return BRAZEN_OK;
    own->params.count = 0;
    if (own->params.combine == BZ_COMBINE_MEAN) own->params.combine = BZ_COMBINE_SUM;
    own->in++;
    own->in_count--;
    own->main_count--;
    return BRAZEN_OK;
}

brazen_status bz_take_map_into_reduce(const bz_node *reduce, const bz_target *gpu, bz_graph *graph,
                                      bz_kernel_step *step, brazen_error *err) {
    (void)gpu;
    bz_view operands[BZ_MOST_REDUCED_OPERANDS];
    const bz_node *map = step->helper ? NULL : bz_find_reduced_map(reduce, operands);
    if (!map) return BRAZEN_OK;
    bz_node *own = &step->node;
    own->main_count = map->in_count;
    own->in_count = map->in_count + reduce->in_count - 1;
    own->in = BZ_NEW(&graph->arena, bz_view, own->in_count);
    if (!own->in) return bz_out_of_memory(err);
    for (int i = 0; i < own->in_count; i++)
        own->in[i] = i < map->in_count ? operands[i] : reduce->in[1 + i - map->in_count];
    step->members[0] = map;
    step->members[step->member_count++] = reduce;
    return BRAZEN_OK;
}
