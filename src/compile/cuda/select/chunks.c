// Cuts long rows into chunks of equal length, but for the last.
#include "base/number.h"
#include "compile/cuda/select/select.h"
#include "graph/core/ops.h"

enum { SORTING_BYTES = 32768, LONGEST_UNCUT_TOP = 32768, LEAST_TOP_CHUNK = 8192 };

// The part of `rows` that is chunk `number`, counted through all of them.
static bz_array chunk_of(const bz_array *rows, int64_t chunks, int64_t number) {
    const int64_t columns = rows->shape.dims[1], length = bz_ceil_div(columns, chunks);
    const int64_t start = number % chunks * length;
    return (bz_array){BZ_SHAPE(1, bz_min(length, columns - start)), rows->is_float,
                      rows->elements + number / chunks * columns + start};
}

static void top_of_chunks(const bz_op_params *params, const bz_array *in, int count,
                          bz_array *result) {
    const int64_t *size = result->shape.dims;
    for (int64_t i = 0; i < size[0] * size[1]; i++) {
        const bz_array chunk = chunk_of(in, size[1], i);
        const bz_op_params top = {.combine = params->combine,
                                  .count = bz_min(size[2], chunk.shape.dims[1])};
        bz_array places = {BZ_SHAPE(1, top.count), false, result->elements + i * size[2]};
        bz_op_top.reference(&top, &chunk, count, &places);
    }
}

static void counts_of_chunks(const bz_op_params *params, const bz_array *in, int count,
                             bz_array *result) {
    (void)params, (void)count;
    for (int64_t i = 0; i < bz_elements(result->shape); i++) {
        const bz_array chunk = chunk_of(in, result->shape.dims[1], i);
        for (int64_t k = 0; k < chunk.shape.dims[1]; k++)
            result->elements[i].integer += chunk.elements[k].integer != 0;
    }
}

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    (void)err;
    *shape = node->shape;
    *dtype = BRAZEN_I32;
    return BRAZEN_OK;
}

const bz_op bz_op_top_of_chunks = {
    .name = "TopOfChunks", .infer = infer, .reference = top_of_chunks};
const bz_op bz_op_counts_of_chunks = {
    .name = "CountsOfChunks", .infer = infer, .reference = counts_of_chunks};

int bz_most_sorted_at_once(const bz_node *top) {
    const bool has_short_keys = bz_holds_floats(top->in[0]) && !top->params.in_double;
    return SORTING_BYTES / (has_short_keys ? 8 : 16);
}

// A block that can sort all that is wanted picks that from any length, so rows are cut only to
// keep the multiprocessors busy.
static int64_t count_top_chunks(const bz_node *top, const bz_target *gpu) {
    const int64_t *x = top->in[0].shape.dims, most = bz_most_sorted_at_once(top);
    if (top->params.count > most) return bz_ceil_div(x[1], most);
    if (x[1] <= LONGEST_UNCUT_TOP) return 1;
    const int64_t length = bz_ceil_div(x[1], bz_max(gpu->multiprocessors / x[0], 1));
    const int64_t least = bz_max(LEAST_TOP_CHUNK, 8 * top->params.count);
    return bz_ceil_div(x[1], bz_min(bz_max(length, least), INT32_MAX / 2));
}

static int64_t count_compact_chunks(int64_t columns) {
    const int64_t most = BZ_MOST_COMPACTED_AT_ONCE;
    if (columns <= most) return 1;
    return bz_ceil_div(columns, columns > 128 * most ? most / 2 : most / 8);
}

brazen_status bz_split_long_rows(const bz_node *node, const bz_target *gpu, bz_graph *graph,
                                 bz_kernel_step *step, brazen_error *err) {
    const bool is_top = node->op == &bz_op_top;
    if (!is_top && node->op != &bz_op_compact) return BRAZEN_OK;
    const int64_t *x = node->in[0].shape.dims;
    const int64_t chunks = is_top ? count_top_chunks(node, gpu) : count_compact_chunks(x[1]);
    if (chunks == 1) return BRAZEN_OK;
    const int64_t listed = bz_min(node->params.count, bz_ceil_div(x[1], chunks));
    return bz_give_helper(step, is_top ? &bz_op_top_of_chunks : &bz_op_counts_of_chunks, BRAZEN_I32,
                          is_top ? BZ_SHAPE(x[0], chunks, listed) : BZ_SHAPE(x[0], chunks),
                          &graph->arena, err);
}
