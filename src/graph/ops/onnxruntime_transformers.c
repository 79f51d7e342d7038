// The ops in which ONNX Runtime's optimiser fuses a transformer's attention and its embeddings, and
// their quantised twins.
#include "graph/ops/quantize.h"
#include "graph/ops/table.h"

#include <float.h>
#include <math.h>

// ---- Attention ----

typedef struct {
    bz_view x, weights, bias, mask, past, added; // as floats, but for the mask
} attention_inputs;

// Which keys of [B,1,Q,K] count: the mask has each one's truth, or the end of each sequence and
// then perhaps its start.
static bz_view unmasked_keys(bz_lowering *op, bz_view mask, brazen_shape scores) {
    bz_graph *g = op->graph;
    const int64_t batch = scores.dims[0], keys = scores.dims[3], *size = mask.shape.dims;
    const int rank = mask.shape.rank;
    BZ_REQUIRE(op, !bz_holds_floats(mask), "its mask must hold integers");
    if (rank == 2 || rank == 3) {
        const brazen_shape shape = BZ_SHAPE(size[0], 1, rank == 3 ? size[1] : 1, size[rank - 1]);
        return bz_binary(g, BZ_LESS, bz_number_like(g, mask, 0), bz_reshape(g, mask, shape));
    }
    if (rank != 1 || (size[0] != batch && size[0] != 2 * batch))
        return bz_unsupported(op, "it cannot take a mask of the shape %s",
                              bz_shape_text(mask.shape).text);
    const bz_view key = bz_iota(g, keys);
    const bz_view ends = bz_along_axis(g, bz_slice(g, mask, 0, 0, batch, 1), 0, 4);
    const bz_view before_end = bz_binary(g, BZ_LESS, key, ends);
    if (size[0] == batch) return before_end;
    const bz_view starts = bz_along_axis(g, bz_slice(g, mask, 0, batch, batch, 1), 0, 4);
    return bz_binary(g, BZ_AND, before_end, bz_binary(g, BZ_LESS_EQUAL, starts, key));
}

// A masked key only loses `mask_filter_value`, so a row that is all masked attends to all of them.
static bz_view score_bias(bz_lowering *op, const attention_inputs *in, brazen_shape scores) {
    bz_graph *g = op->graph;
    const bz_view zero = bz_float_constant(g, 0);
    bz_view bias = in->added;
    if (in->mask.value) {
        const double filter = bz_float_attr(op, "mask_filter_value", -10000);
        const bz_view masked = bz_keep_where(g, unmasked_keys(op, in->mask, scores), zero, filter);
        bias = bz_scale_and_shift(g, masked, (bz_view){0}, bias);
    }
    if (bz_flag_attr(op, "unidirectional", false)) {
        const bz_view newest = bz_with_number(g, BZ_ADD, bz_positions(g, scores.dims[2], 2, 4),
                                              (double)(scores.dims[3] - scores.dims[2]));
        const bz_view is_earlier = bz_binary(g, BZ_LESS_EQUAL, bz_iota(g, scores.dims[3]), newest);
        bias = bz_keep_where(g, is_earlier, bias.value ? bias : zero, -FLT_MAX);
    }
    return bias.value ? bz_broadcast(g, bias, scores) : bias;
}

// Makes q, k and v, as [B,H,N,D].
static bz_view project(bz_lowering *op, const attention_inputs *in, bz_view *parts) {
    bz_graph *g = op->graph;
    const int64_t heads = bz_int_attr(op, "num_heads", 0), *size = in->x.shape.dims;
    const bz_ints widths = bz_ints_attr(op, "qkv_hidden_sizes");
    BZ_REQUIRE(op, in->x.shape.rank == 3 && in->weights.shape.rank == 2,
               "its input must have rank 3, and its weights rank 2");
    BZ_REQUIRE(op, widths.count == 0 || widths.count == 3, "'qkv_hidden_sizes' needs 3 numbers");
    const bz_view all =
        bz_scale_and_shift(g, bz_matmul(op, in->x, in->weights), (bz_view){0}, in->bias);
    int64_t first = 0;
    const int64_t columns = in->weights.shape.dims[1];
    for (int i = 0; i < 3; i++) {
        const int64_t width = widths.count ? widths.items[i] : columns / 3;
        BZ_REQUIRE(op, heads > 0 && width > 0 && width % heads == 0 && width <= columns - first,
                   "its weights' columns are not those of q, k and v in %" PRId64 " heads", heads);
        const bz_view part = bz_slice(g, all, 2, first, width, 1);
        parts[i] = bz_move_axis(
            g, bz_reshape(g, part, BZ_SHAPE(size[0], size[1], heads, width / heads)), 2, 1);
        first += width;
    }
    BZ_REQUIRE(op, first == columns, "its weights have more columns than q, k and v");
    return all;
}

static bz_view attend(bz_lowering *op, const attention_inputs *in) {
    bz_graph *g = op->graph;
    if (bz_flag_attr(op, "do_rotary", false) ||
        bz_flag_attr(op, "past_present_share_buffer", false))
        return bz_unsupported(op, "it cannot take 'do_rotary' or 'past_present_share_buffer'");
    bz_view operands[4] = {0};
    project(op, in, operands);
    BZ_REQUIRE(op, !in->past.value || (in->past.shape.rank == 5 && in->past.shape.dims[0] == 2),
               "its past must be keys and values of rank 4");
    for (int i = 1; i < 3 && in->past.value; i++)
        operands[i] = bz_concat(g, (bz_view[]){bz_pick(g, in->past, 0, i - 1), operands[i]}, 2, 2);
    BZ_STOP_IF_FAILED(op);
    const int64_t *q = operands[0].shape.dims, *v = operands[2].shape.dims;
    if (op->wanted[1])
        op->out[1] =
            bz_reshape(g, bz_concat(g, operands + 1, 2, 0), BZ_SHAPE(2, v[0], v[1], v[2], v[3]));
    operands[3] = score_bias(op, in, BZ_SHAPE(q[0], q[1], q[2], v[2]));
    const double scale = bz_float_attr(op, "scale", 0);
    const bz_op_params params = {.scale = scale != 0 ? scale : 1 / sqrt((double)q[3])};
    const bz_view y = bz_emit(g, &bz_op_attention, &params, operands, operands[3].value ? 4 : 3);
    return bz_reshape(g, y, BZ_SHAPE(q[0], q[2], q[1] * v[3]));
}

static bz_view attention(bz_lowering *op) {
    const bz_view *in = op->in;
    return attend(op, &(attention_inputs){in[0], in[1], in[2], in[3], in[4], in[5]});
}

static bz_view quantized_attention(bz_lowering *op) {
    enum { X, W, BIAS, X_SCALE, W_SCALE, MASK, X_ZERO, W_ZERO, PAST };
    bz_graph *g = op->graph;
    const bz_view *in = op->in;
    const bz_view x =
        bz_from_levels(g, in[X], bz_one_number(op, X_SCALE), bz_one_number(op, X_ZERO));
    const bz_view w = bz_from_levels(g, in[W], bz_broadcast_along(op, in[W_SCALE], in[W].shape, 1),
                                     bz_broadcast_along(op, in[W_ZERO], in[W].shape, 1));
    return attend(op, &(attention_inputs){x, w, in[BIAS], in[MASK], in[PAST]});
}

// ---- Embeddings ----

enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
enum { TO_SCALE = 8 - WORDS, TO_ZERO_POINT = 13 - WORDS }; // from a quantised input

// The variant says whether the inputs are quantised.
static bz_view as_floats(bz_lowering *op, bz_view numbers, int input) {
    if (!op->variant) return numbers;
    BZ_REQUIRE(op, op->in[input + TO_SCALE].value, "its input number %d has no scale", input + 1);
    return bz_from_levels(op->graph, numbers, bz_one_number(op, input + TO_SCALE),
                          bz_one_number(op, input + TO_ZERO_POINT));
}

// Unlike Gather's, an index may not count from the end.
static bz_view embed(bz_lowering *op, int table, bz_view ids) {
    bz_graph *g = op->graph;
    BZ_REQUIRE(op, op->in[table].shape.rank == 2 && !bz_holds_floats(ids),
               "its input number %d must be a table, for indices that are integers", table + 1);
    const bz_view counts_forward = bz_binary(g, BZ_LESS_EQUAL, bz_number_like(g, ids, 0), ids);
    ids = bz_guarded(g, ids, counts_forward, BZ_FAULT_BAD_INDEX);
    return as_floats(op, bz_take(op, op->in[table], ids, 0), table);
}

// How many tokens of each sequence the mask keeps.
static bz_view count_tokens(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view mask = op->in[MASK];
    const brazen_shape sequences = BZ_SHAPE(op->in[IDS].shape.dims[0]);
    if (!mask.value) return bz_filled(g, BRAZEN_I32, sequences, 0);
    BZ_REQUIRE(op, bz_same_shape(mask.shape, op->in[IDS].shape), "its mask needs the ids' shape");
    const bz_view ones = bz_cast(g, bz_with_number(g, BZ_EQUAL, mask, 1), BRAZEN_I32);
    return bz_reshape(g, bz_reduce_any(op, ones, 1U << 1, BZ_COMBINE_SUM), sequences);
}

static bz_view embed_and_normalize(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view *in = op->in;
    BZ_REQUIRE(op, !op->variant || op->in_count > BETA + TO_ZERO_POINT, "it needs 18 inputs");
    BZ_REQUIRE(op, in[IDS].shape.rank == 2, "its ids must have rank 2");
    BZ_REQUIRE(op, in[WORDS].value && in[POSITIONS].value && in[GAMMA].value && in[BETA].value,
               "its words, positions, gamma or beta are missing");
    const bool has_positions = !op->variant && in[POSITION_IDS].value;
    const bz_view positions = has_positions ? in[POSITION_IDS] : bz_iota(g, in[IDS].shape.dims[1]);
    bz_view sum = embed(op, WORDS, in[IDS]);
    sum = bz_binary(g, BZ_ADD, sum, embed(op, POSITIONS, positions));
    if (in[SEGMENT_IDS].value)
        sum = bz_binary(g, BZ_ADD, sum, embed(op, SEGMENTS, in[SEGMENT_IDS]));
    BZ_REQUIRE(op, sum.shape.rank == 3, "its indices must have rank 2");
    if (op->wanted[1]) op->out[1] = count_tokens(op);
    op->out[2] = sum;
    const bz_view y = bz_norm(g, sum, 1U << 2, true, bz_float_attr(op, "epsilon", 1e-12));
    const bz_view gamma = as_floats(op, in[GAMMA], GAMMA);
    return bz_scale_and_shift(g, y, gamma, as_floats(op, in[BETA], BETA));
}

#define ATTENTION_ATTRS                                                                            \
    "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"
#define PLAIN_ATTENTION "Without `do_rotary`, `past_present_share_buffer` or a mask of rank 4"

static const bz_source_op ops[] = {
    {"com.microsoft.Attention", 2, 6, BZ_TAKES_FLOATS, ATTENTION_ATTRS " qkv_hidden_sizes",
     attention, 0, PLAIN_ATTENTION},
    {"com.microsoft.EmbedLayerNormalization", 1, 9, BZ_TAKES_INTEGERS, "epsilon mask_index_type",
     embed_and_normalize, false},
    {"com.microsoft.QAttention", 5, 9, BZ_TAKES_INTEGERS, ATTENTION_ATTRS, quantized_attention, 0,
     PLAIN_ATTENTION},
    {"com.microsoft.QEmbedLayerNormalization", 1, 18, BZ_TAKES_INTEGERS, "epsilon mask_index_type",
     embed_and_normalize, true},
};
const bz_op_group bz_onnxruntime_transformers_ops = {NULL, ops, BZ_COUNT(ops)};
