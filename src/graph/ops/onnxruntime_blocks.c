// ONNX Runtime's ops on weights of a few bits, with a scale for each block. The weights become
// floats when a plan is made.
#include "base/packed_integers.h"
#include "graph/ops/quantize.h"
#include "graph/ops/table.h"

static bool is_size(int64_t size) { return size > 0 && size <= INT32_MAX; }

// The constant input as U8 of `shape`. Each of its rows starts on a byte, and may end in padding.
static bz_view unpacked(bz_lowering *op, int input, brazen_shape shape, int64_t bits) {
    BZ_REQUIRE(op, bits == 2 || bits == 4 || bits == 8, "'bits' must be 2, 4 or 8");
    if (!bz_need_constant(op, input) || !bz_valid_shape(op, shape)) return (bz_view){0};
    const bz_view packed = op->in[input];
    const int64_t width = shape.dims[shape.rank - 1],
                  rows = bz_elements_between(shape, 0, shape.rank - 1);
    const int64_t size = bz_elements(packed.shape), row_bytes = rows ? size / rows : 0;
    BZ_REQUIRE(op,
               bz_type_of(packed) == BRAZEN_U8 && rows * row_bytes == size &&
                   8 * row_bytes >= width * bits,
               "its input number %d must be u8 that holds %s numbers of %d bits", input + 1,
               bz_shape_text(shape).text, (int)bits);
    const bz_view bytes =
        bz_is_dense(packed) ? packed : bz_materialize(op->graph, packed, BRAZEN_U8);
    void *data;
    const bz_view levels = bz_new_constant(op->graph, BRAZEN_U8, shape, &data);
    for (int64_t row = 0; data && bytes.value && row < rows; row++)
        bz_unpack_integers((uint8_t *)data + row * width,
                           (const uint8_t *)bytes.value->data + row * row_bytes, width, (int)bits,
                           false);
    return levels;
}

// One for each of `blocks`. Packed ones are in the middle of the levels, unless they are given.
static bz_view zero_points(bz_lowering *op, int input, brazen_shape blocks, int64_t bits) {
    const bz_view given = op->in[input];
    BZ_STOP_IF_FAILED(op);
    if (!given.value) return bz_float_constant(op->graph, 1 << (bits - 1));
    return bz_holds_floats(given) ? bz_reshape(op->graph, given, blocks)
                                  : unpacked(op, input, blocks, bits);
}

static bz_view from_blocks(bz_lowering *op, bz_view levels, bz_view scales, bz_view zeros, int axis,
                           int64_t block) {
    BZ_STOP_IF_FAILED(op);
    scales = bz_broadcast_blocks(op, scales, levels.shape, axis, block);
    zeros = bz_broadcast_blocks(op, zeros, levels.shape, axis, block);
    return bz_from_levels(op->graph, levels, scales, zeros);
}

// `groups` names the block whose scale and zero point each column has. It may go on to a whole
// block.
static bz_view from_groups(bz_lowering *op, bz_view levels, bz_view scales, bz_view zeros,
                           bz_view groups) {
    const int64_t columns = levels.shape.dims[1];
    BZ_REQUIRE(
        op, !bz_holds_floats(groups) && groups.shape.rank == 1 && groups.shape.dims[0] >= columns,
        "'g_idx' must have an integer for each of the %" PRId64 " inputs", columns);
    groups = bz_slice(op->graph, groups, 0, 0, columns, 1);
    scales = bz_take(op, scales, groups, 1);
    if (zeros.shape.rank > 0) zeros = bz_take(op, zeros, groups, 1);
    return bz_from_levels(op->graph, levels, scales, zeros);
}

static bz_view times_transposed(bz_lowering *op, bz_view weights) {
    return bz_matmul(op, op->in[0], bz_move_axis(op->graph, weights, 0, 1));
}

// `accuracy_level` only allows less than FP32.
static bz_view matmul_n_bits(bz_lowering *op) {
    enum { WEIGHTS = 1, SCALES, ZERO_POINTS, GROUPS, BIAS };
    const int64_t k_size = bz_int_attr(op, "K", 0), columns = bz_int_attr(op, "N", 0);
    const int64_t block = bz_int_attr(op, "block_size", 0), bits = bz_int_attr(op, "bits", 4);
    BZ_REQUIRE(op, is_size(k_size) && is_size(columns) && is_size(block),
               "'K', 'N' or 'block_size' is out of range");
    const brazen_shape blocks = BZ_SHAPE(columns, bz_ceil_div(k_size, block));
    const bz_view levels = unpacked(op, WEIGHTS, BZ_SHAPE(columns, k_size), bits);
    const bz_view scales = bz_reshape(op->graph, op->in[SCALES], blocks);
    const bz_view zeros = zero_points(op, ZERO_POINTS, blocks, bits);
    const bz_view weights = op->in[GROUPS].value
                                ? from_groups(op, levels, scales, zeros, op->in[GROUPS])
                                : from_blocks(op, levels, scales, zeros, 1, block);
    return bz_scale_and_shift(op->graph, times_transposed(op, weights), (bz_view){0}, op->in[BIAS]);
}

// What the codes of bitsandbytes stand for: its FP4, and its NF4, which are quantiles of a normal
// distribution.
static const float code_books[2][16] = {
    {0, 1.F / 192, 2.F / 3, 1, 1.F / 3, 1.F / 2, 1.F / 6, 1.F / 4, -0.F, -1.F / 192, -2.F / 3, -1,
     -1.F / 3, -1.F / 2, -1.F / 6, -1.F / 4},
    {-1, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
     0.079580300F, 0.16093020F, 0.24611230F, 0.33791524F, 0.44070983F, 0.56261700F, 0.72295684F,
     1}};

// Its blocks run on from row to row, and the high bits of a byte come first.
static bz_view matmul_bnb4(bz_lowering *op) {
    bz_graph *g = op->graph;
    const int64_t k_size = bz_int_attr(op, "K", 0), columns = bz_int_attr(op, "N", 0);
    const int64_t block = bz_int_attr(op, "block_size", 0);
    const float *const numbers = code_books[bz_flag_attr(op, "quant_type", false)];
    BZ_REQUIRE(op, is_size(k_size) && is_size(columns) && is_size(block),
               "'K', 'N' or 'block_size' is out of range");
    const int64_t count = k_size * columns;
    const bz_view codes = unpacked(op, 1, BZ_SHAPE(bz_round_up(count, 2)), 4);
    BZ_STOP_IF_FAILED(op);
    void *data;
    const bz_view decoded = bz_new_constant(g, BRAZEN_F32, BZ_SHAPE(count), &data);
    for (int64_t i = 0; data && i < count; i++)
        ((float *)data)[i] = numbers[((const uint8_t *)codes.value->data)[i ^ 1]];
    const bz_view weights = bz_reshape(
        g, from_blocks(op, decoded, op->in[2], (bz_view){0}, 0, block), BZ_SHAPE(columns, k_size));
    return bz_flag_attr(op, "transB", true) ? times_transposed(op, weights)
                                            : bz_matmul(op, op->in[0], weights);
}

// ONNX's own small integers come with `unpacked_bits`, and have no zero point but the one given.
static bz_view gather_blocks(bz_lowering *op) {
    enum { DATA, INDICES, SCALES, ZERO_POINTS };
    bz_view levels = op->in[DATA], zeros = op->in[ZERO_POINTS];
    const int axis = bz_axis_attr(op, "quantize_axis", 1, levels.shape.rank);
    const int gathered = bz_axis_attr(op, "gather_axis", 0, levels.shape.rank);
    const int64_t bits = bz_int_attr(op, "bits", 4), block = bz_int_attr(op, "block_size", 128);
    BZ_REQUIRE(op, bits > 0 && is_size(block) && op->in[SCALES].shape.rank == levels.shape.rank,
               "'bits', 'block_size' or the rank of its scales is out of range");
    if (!bz_has_attr(op, "unpacked_bits")) {
        levels.shape.dims[levels.shape.rank - 1] *= 8 / bits;
        levels = unpacked(op, DATA, levels.shape, bits);
        zeros = zero_points(op, ZERO_POINTS, op->in[SCALES].shape, bits);
    }
    op->out_types[0] = op->in_types[SCALES];
    return bz_take(op, from_blocks(op, levels, op->in[SCALES], zeros, axis, block), op->in[INDICES],
                   gathered);
}

static const bz_source_op ops[] = {
    {"com.microsoft.GatherBlockQuantized", 3, 4, BZ_TAKES_INTEGERS,
     "bits block_size gather_axis quantize_axis unpacked_bits", gather_blocks},
    {"com.microsoft.MatMulBnb4", 3, 3, BZ_TAKES_FLOATS,
     "K N block_size quant_type training_mode transB", matmul_bnb4},
    {"com.microsoft.MatMulNBits", 3, 6, BZ_TAKES_FLOATS, "K N accuracy_level bits block_size",
     matmul_n_bits},
};
const bz_op_group bz_onnxruntime_blocks_ops = {NULL, ops, BZ_COUNT(ops)};
