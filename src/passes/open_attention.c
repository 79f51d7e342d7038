#include "base/key_pattern.h"
#include "passes/rules.h"
#include "passes/tools/cost.h"
#include "passes/tools/views.h"

enum { MOST_CHANNELS = 128, MOST_SCORES = 1 << 27 };

// In attention between channels, a head's length is the number of pixels, which lie apart.
static bool is_between_channels(const bz_node *attention) {
    const bz_view v = attention->in[2];
    const int64_t queries = attention->in[0].shape.dims[2], keys = v.shape.dims[2];
    return bz_max(queries, keys) <= MOST_CHANNELS && v.shape.dims[3] >= keys &&
           v.layout.digits > 0 && v.layout.strides[v.layout.digits - 1] != 1;
}

static bz_view as_matrices(bz_graph *graph, bz_view x) {
    const int64_t *dims = x.shape.dims;
    return bz_reshape(graph, x, BZ_SHAPE(dims[0] * dims[1], dims[2], dims[3]));
}

// Where a GPU's fast kernels cannot hold a head, or would need transposed copies, an Attention
// becomes two MatMuls and a Softmax. The scores stay FP32, as they would in registers.
bool bz_open_attention(bz_graph *graph, bz_node *attention, const bz_pass_options *options) {
    const bz_view *in = attention->in;
    const int64_t *q = in[0].shape.dims, *v = in[2].shape.dims;
    if (!bz_is_gpu(bz_target_of(options)) || options->keeps_weights || !bz_is_plain(attention) ||
        attention->main_count > BZ_FIRST_BIAS || bz_elements(in[1].shape) == 0 ||
        bz_is_constant(in[0]) || bz_is_constant(in[1]) || bz_is_constant(in[2]) ||
        (double)bz_elements_between(in[0].shape, 0, 3) * (double)v[2] > MOST_SCORES ||
        (bz_max(q[3], v[3]) <= bz_widest_head(options) && !is_between_channels(attention)))
        return false;
    const bz_op_params params = {.splits_factors = attention->params.splits_factors,
                                 .rounds_factors = attention->params.rounds_factors};
    const bz_view factors[] = {as_matrices(graph, in[0]), as_matrices(graph, in[1])};
    const bz_view scores =
        bz_binary(graph, BZ_MUL, bz_emit(graph, &bz_op_matmul, &params, factors, 2),
                  bz_float_constant(graph, attention->params.scale));
    const bz_view mixing[] = {bz_softmax(graph, scores, 1U << 2),
                              bz_transpose(graph, as_matrices(graph, in[2]), (int[]){0, 2, 1})};
    const bz_view mixed = bz_emit(graph, &bz_op_matmul, &params, mixing, 2);
    if (!mixed.value) return false;
    mixing[0].value->dtype = bz_type_of(in[2]);
    const bz_layout by_query =
        bz_layout_strided(4, (int64_t[]){q[0], q[1], q[2], v[3]},
                          (int64_t[]){q[2] * q[1] * v[3], v[3], q[1] * v[3], 1}, 0);
    bz_node *last = mixed.value->producer;
    bz_set_output(graph, last, 0, (bz_view){attention->out[0].value, mixed.shape, by_query},
                  last->epilogue.outputs[0]);
    return true;
}
