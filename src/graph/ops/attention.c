// Attention, and the rotary position embedding that goes with it.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
enum { PRESENT_KEY = 1, PRESENT_VALUE, SCORES };

// [B,N,H*D] as [B,H,N,D]. Rank 4 is that already.
static bz_view split_heads(bz_lowering *op, bz_view x, const char *attribute) {
    const int64_t heads = bz_int_attr(op, attribute, 0), *size = x.shape.dims;
    if (x.shape.rank == 4) {
        BZ_REQUIRE(op, heads == 0 || heads == size[1], "%s contradicts the shapes", attribute);
        return x;
    }
    BZ_REQUIRE(op, x.shape.rank == 3, "its inputs must have rank 3 or 4");
    BZ_REQUIRE(op, heads > 0 && size[2] % heads == 0,
               "inputs of rank 3 need a '%s' that divides their width", attribute);
    x = bz_reshape(op->graph, x, BZ_SHAPE(size[0], size[1], heads, size[2] / heads));
    return bz_move_axis(op->graph, x, 2, 1);
}

static bz_view merge_heads(bz_graph *g, bz_view x, int rank) {
    const int64_t *size = x.shape.dims;
    if (rank == 4) return x;
    return bz_reshape(g, bz_move_axis(g, x, 1, 2), BZ_SHAPE(size[0], size[2], size[1] * size[3]));
}

static bz_view after_past(bz_lowering *op, bz_view past, bz_view x) {
    if (!past.value) return x;
    BZ_REQUIRE(op, past.shape.rank == 4, "past keys and values must have rank 4");
    return bz_concat(op->graph, (bz_view[]){past, x}, 2, 2);
}

static bz_view allow_only(bz_graph *g, bz_view bias, bz_view allowed) {
    return bz_keep_where(g, allowed, bias.value ? bias : bz_float_constant(g, 0), -INFINITY);
}

// What to add to scores of `shape`, or the null view.
static bz_view score_bias(bz_lowering *op, brazen_shape shape) {
    bz_graph *g = op->graph;
    const int64_t keys = shape.dims[3];
    bz_view bias = op->in[MASK];
    if (bias.value) {
        const int last = bias.shape.rank - 1;
        bias = bz_type_of(bias) == BRAZEN_BOOL ? allow_only(g, (bz_view){0}, bias)
                                               : bz_cast(g, bias, BRAZEN_F32);
        // A last size of 1 broadcasts, as PyTorch means by it.
        if (last >= 0 && bias.shape.dims[last] > 1 && bias.shape.dims[last] < keys)
            bias = bz_pad_axis(g, bias, last, 0, keys - bias.shape.dims[last], -INFINITY);
    }
    if (bz_flag_attr(op, "is_causal", false)) {
        const bz_view queries = bz_positions(g, shape.dims[2], 2, 4);
        const bz_view newest =
            bz_with_number(g, BZ_ADD, queries, (double)op->in[PAST_KEY].shape.dims[2]);
        bias = allow_only(g, bias, bz_binary(g, BZ_LESS_EQUAL, bz_iota(g, keys), newest));
    }
    if (op->in[KEY_COUNTS].value) {
        const bz_view counts = bz_along_axis(g, op->in[KEY_COUNTS], 0, 4);
        bias = allow_only(g, bias, bz_binary(g, BZ_LESS, bz_iota(g, keys), counts));
    }
    double uniform;
    if (!bias.value || (bz_is_uniform(bias, &uniform) && uniform == 0)) return (bz_view){0};
    return bz_broadcast(g, bias, shape);
}

// For a soft cap, or to show the scores.
static bz_view attend_in_steps(bz_lowering *op, const bz_view *in, double scale, double cap) {
    bz_graph *g = op->graph;
    const int64_t shown = bz_int_attr(op, "qk_matmul_output_mode", 0);
    BZ_REQUIRE(op, shown >= 0 && shown <= 3, "qk_matmul_output_mode must be 0 to 3");
    bz_view steps[4];
    steps[0] = bz_matmul(op, in[QUERY], bz_move_axis(g, in[KEY], 2, 3));
    steps[0] = bz_with_number(g, BZ_MUL, steps[0], scale);
    steps[1] = steps[2] = bz_scale_and_shift(g, steps[0], (bz_view){0}, in[MASK]);
    if (cap > 0) {
        const bz_view squashed = bz_unary(g, BZ_TANH, bz_with_number(g, BZ_DIV, steps[1], cap));
        steps[2] = bz_with_number(g, BZ_MUL, squashed, cap);
        // The cap must not bring back the keys that the mask hides.
        if (in[MASK].value)
            steps[2] = bz_keep_where(g, bz_with_number(g, BZ_NOT_EQUAL, in[MASK], -INFINITY),
                                     steps[2], -INFINITY);
    }
    steps[3] = bz_softmax(g, steps[2], 1U << 3);
    op->out[SCORES] = steps[shown];
    return bz_matmul(op, steps[3], in[VALUE]);
}

// `softmax_precision` asks for no more than the FP32 that softmax always has.
static bz_view attention(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view q = split_heads(op, op->in[QUERY], "q_num_heads");
    const bz_view k =
        after_past(op, op->in[PAST_KEY], split_heads(op, op->in[KEY], "kv_num_heads"));
    const bz_view v =
        after_past(op, op->in[PAST_VALUE], split_heads(op, op->in[VALUE], "kv_num_heads"));
    const int64_t *size = q.shape.dims, key_heads = k.shape.dims[1];
    BZ_REQUIRE(op, key_heads > 0 && size[1] % key_heads == 0,
               "the key heads do not divide the query heads");
    op->out[PRESENT_KEY] = k;
    op->out[PRESENT_VALUE] = v;
    bz_view in[4] = {q};
    in[KEY] = bz_repeat_each(g, k, 1, size[1] / key_heads);
    in[VALUE] = bz_repeat_each(g, v, 1, size[1] / key_heads);
    in[MASK] = score_bias(op, BZ_SHAPE(size[0], size[1], size[2], k.shape.dims[2]));

    // A mask is added, as in PyTorch, but keys that are later or not counted are never read.
    const bool hides_keys = bz_flag_attr(op, "is_causal", false) || op->in[KEY_COUNTS].value;
    const bz_op_params params = {.scale = bz_float_attr(op, "scale", 1 / sqrt((double)size[3])),
                                 .bias_masks = hides_keys && in[MASK].value};
    const double cap = bz_float_attr(op, "softcap", 0);
    const bz_view y =
        cap > 0 || op->wanted[SCORES]
            ? attend_in_steps(op, in, params.scale, cap)
            : bz_move_axis(g, bz_emit(g, &bz_op_attention, &params, in, in[MASK].value ? 4 : 3), 2,
                           1);
    return merge_heads(g, y, op->in[QUERY].shape.rank);
}

// The cosines or sines of each position, as [B,1,N,pairs].
static bz_view angle_table(bz_lowering *op, int input, int64_t pairs) {
    bz_view table = op->in[input];
    if (op->in[3].value) table = bz_take(op, table, op->in[3], 0);
    const int64_t *size = table.shape.dims;
    BZ_REQUIRE(op, table.shape.rank == 3 && size[2] >= pairs,
               "its tables must give %" PRId64 " numbers for each position", pairs);
    return bz_reshape(op->graph, bz_slice(op->graph, table, 2, 0, pairs, 1),
                      BZ_SHAPE(size[0], 1, size[1], pairs));
}

static bz_view rotary_embedding(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = split_heads(op, op->in[0], "num_heads");
    const bool interleaved = bz_flag_attr(op, "interleaved", false);
    const int64_t *size = x.shape.dims, asked = bz_int_attr(op, "rotary_embedding_dim", 0);
    const int64_t rotated = asked ? asked : size[3], pairs = rotated / 2;
    BZ_REQUIRE(op, rotated > 0 && rotated <= size[3] && rotated % 2 == 0,
               "it must rotate an even number of each head's channels");
    const bz_view cos = angle_table(op, 1, pairs), sin = angle_table(op, 2, pairs);
    const bz_view real = bz_slice(g, x, 3, 0, pairs, 1 + interleaved);
    const bz_view imaginary = bz_slice(g, x, 3, interleaved ? 1 : pairs, pairs, 1 + interleaved);
    const brazen_shape paired =
        interleaved ? BZ_SHAPE(size[0], size[1], size[2], pairs, 1) : real.shape;
    bz_view parts[2];
    for (int i = 0; i < 2; i++) {
        const bz_view first = bz_binary(g, BZ_MUL, real, i ? sin : cos);
        const bz_view second = bz_binary(g, BZ_MUL, imaginary, i ? cos : sin);
        parts[i] = bz_reshape(g, bz_binary(g, i ? BZ_ADD : BZ_SUB, first, second), paired);
    }
    bz_view y = bz_reshape(g, bz_concat(g, parts, 2, paired.rank - 1),
                           BZ_SHAPE(size[0], size[1], size[2], rotated));
    if (rotated < size[3])
        y = bz_concat(g, (bz_view[]){y, bz_slice(g, x, 3, rotated, size[3] - rotated, 1)}, 2, 3);
    return merge_heads(g, y, op->in[0].shape.rank);
}

static const bz_source_op ops[] = {
    {"Attention", 3, 7, BZ_TAKES_FLOATS,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
     attention, 0, "With `softcap` or the fourth output, the scores are stored whole"},
    {"RotaryEmbedding", 3, 4, BZ_TAKES_FLOATS, "interleaved num_heads rotary_embedding_dim",
     rotary_embedding},
};
const bz_op_group bz_attention_ops = {"Attention", ops, BZ_COUNT(ops)};
