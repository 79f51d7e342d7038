// Rewrites that spare copies and small nodes between products.
#include "support/test_passes.h"

#define TABLES(rows)                                                                               \
    "x = input f32[2,9,32]\n w = random f32[32,32]\n h = MatMul(x, w)\n"                           \
    "cos = random f32[" rows ",32]\n sin = random f32[" rows ",32]\n"
#define HALVES_TURNED(x)                                                                           \
    "a, b = Split(" x ", axis=2, num_outputs=2)\n turned = Concat(Neg(b), a, axis=2)\n"
#define PAIRS_TURNED(x, rows)                                                                      \
    "a, b = Split(Reshape(" x ", [2," rows ",16,2]), axis=3, num_outputs=2)\n"                     \
    "turned = Reshape(Concat(Neg(b), a, axis=3), [2," rows ",32])\n"
#define ROTATED(x) "r = Add(Mul(" x ", cos), Mul(turned, sin))\n"
#define PATCHES "first = Slice(h, [0], [1], [1])\n rest = Slice(h, [1], [9], [1])\n"

TEST(rotary_positions_are_one_map) {
    EXPECT_PLAN(for_cpu, TABLES("9") HALVES_TURNED("h") ROTATED("h") "output r", "Linear", "Map");
    EXPECT_PLAN(for_cpu, TABLES("9") PAIRS_TURNED("h", "9") ROTATED("h") "output r", "Linear",
                "Map");
}

TEST(a_class_token_passes_through_that_map) {
    EXPECT_PLAN(for_cpu,
                TABLES("8") PATCHES PAIRS_TURNED("rest", "8")
                    ROTATED("rest") "y = Concat(first, r, axis=1)\n output y",
                "Linear", "Map select");
}

TEST(a_token_from_elsewhere_is_joined) {
    EXPECT_PLAN(for_cpu, TABLES("8") PATCHES "y = Concat(Tanh(rest), first, axis=1)\n output y",
                "Linear", "Map tanh", "Concat");
}

#define ROTARY(attributes, k_sine)                                                                 \
    "x = input f32[2,9,16]\n w = random f32[16,96]\n b = random f32[96]\n"                         \
    "angles = random f32[9,8]\n cos = Expand(Cos(Mul(angles, 9.0)), [2,9,8])\n"                    \
    "sin = Expand(Sin(Mul(angles, 9.0)), [2,9,8])\n"                                               \
    "h = Transpose(Reshape(Add(MatMul(x, w), b), [2,9,6,16]), perm=[0,2,1,3])\n"                   \
    "q, k, v = Split(h, axis=1, num_outputs=3)\n"                                                  \
    "y = Attention(RotaryEmbedding(q, cos, sin" attributes "), "                                   \
    "RotaryEmbedding(k, cos, " k_sine attributes "), v)\n output y\n"

TEST(a_gpu_turns_q_and_k_in_one_map_of_neighbouring_pairs) {
    EXPECT_PLAN(for_gpu, ROTARY("", "sin"), "Map", "Linear", "Map [18x96] index", "Attention",
                "Map");
    EXPECT_PLAN(for_gpu, ROTARY(", interleaved=1", "Neg(sin)"), "Map", "Linear",
                "Map [18x96] index", "Attention", "Map");
}

TEST(channels_keep_their_order_for_another_reader) {
    EXPECT_PLAN(for_gpu, ROTARY("", "sin") "output q", "Map", "Linear", "Map !index", "Map !index",
                "Attention", "Map", "Map");
}

// As MViT adds its relative positions, beside a class token.
#define ADDED_IN_PLACE(lines)                                                                      \
    "q = input f32[2,37,8]\n k = input f32[2,8,65]\n v = input f32[2,65,8]\n"                      \
    "up = random f32[8,8]\n across = random f32[8,8]\n s = MatMul(Mul(q, 0.3), k)\n"               \
    "rest = Slice(q, [1], [37], [1])\n lines = " lines "\n"                                        \
    "b = Add(Unsqueeze(lines, [3]), Unsqueeze(MatMul(rest, across), [2]))\n"                       \
    "inner = Add(Slice(s, [1,1], [37,65], [1,2]), Reshape(b, [2,36,64]))\n"                        \
    "rows = Concat(Slice(s, [1,0], [37,1], [1,2]), inner, axis=2)\n"                               \
    "y = MatMul(Softmax(Concat(Slice(s, [0], [1], [1]), rows, axis=1)), v)\n"

TEST(a_bias_that_spares_a_class_token_becomes_channels_of_the_heads) {
    EXPECT_PLAN(for_cpu, ADDED_IN_PLACE("MatMul(rest, up)") "output y", "Linear", "Linear",
                "Concat", "Pad", "Concat", "Map", "Concat", "Attention [1x2x37x24]", "Map");
}

TEST(a_bias_that_may_be_infinite_stays_one) {
    EXPECT_PLAN(for_cpu, ADDED_IN_PLACE("Log(Relu(MatMul(rest, up)))") "output y", "Linear",
                "Linear", "Map", "Pad", "Pad", "Attention [1x2x37x65]", "Map");
}

// Each head's pieces are turned by tables of their own, which here are no true rotations.
#define PIECE(x, n, first, end)                                                                    \
    x n " = Slice(" x ", [" first "], [" end "], [3])\n"                                           \
        "e" x n ", o" x n " = Split(Reshape(" x n ", [2,2,9,3,2]), axis=4, num_outputs=2)\n"       \
        "t" x n " = Reshape(Concat(Neg(o" x n "), e" x n ", axis=4), [2,2,9,6])\n"                 \
        "r" x n " = Add(Mul(" x n ", cos" n "), Mul(t" x n ", sin" n "))\n"
#define IN_PIECES(x, rest)                                                                         \
    PIECE(x, "0", "0", "6")                                                                        \
    PIECE(x, "1", "6", "12")                                                                       \
    "r" x " = Concat(r" x "0, r" x "1, Slice(" rest ", [12], [16], [3]), axis=3)\n"
#define ROTARY_IN_PIECES(rest_of_k)                                                                \
    "x = input f32[2,9,16]\n w = random f32[16,96]\n cos0 = random f32[9,6]\n"                     \
    "sin0 = random f32[9,6]\n cos1 = random f32[9,6]\n sin1 = random f32[9,6]\n"                   \
    "h = Transpose(Reshape(MatMul(x, w), [2,9,6,16]), perm=[0,2,1,3])\n"                           \
    "q, k, v = Split(h, axis=1, num_outputs=3)\n" IN_PIECES("q", "q")                              \
        IN_PIECES("k", rest_of_k) "y = Attention(rq, rk, v)\n output y"

TEST(rotary_positions_in_pieces_are_one_map_too) {
    EXPECT_PLAN(for_gpu, ROTARY_IN_PIECES("k"), "Map", "Linear", "Map [18x96] !index", "Attention",
                "Map");
    EXPECT_PLAN(for_cpu, ROTARY_IN_PIECES("v"), "Linear", "Map select", "Map", "Map", "Concat",
                "Attention", "Map");
}

#define POOLED_SKIP(added)                                                                         \
    "x = input f32[2,9,8]\n w = random f32[8,24]\n z = input f32[2,8,8]\n"                         \
    "q, k, v = Split(MatMul(x, w), axis=2, num_outputs=3)\n p = Softmax(q)\n"                      \
    "a = MatMul(Softmax(MatMul(p, Transpose(k, perm=[0,2,1]))), v)\n"                              \
    "y = Concat(Slice(a, [0], [1], [1]), Add(Slice(a, [1], [9], [1]), " added                      \
    "), axis=1)\n output y"

TEST(a_skip_that_spares_a_class_token_is_the_epilogue_of_a_gpus_attention) {
    EXPECT_PLAN(for_gpu_fp32, POOLED_SKIP("Slice(p, [1], [9], [1])"), "Linear", "Softmax",
                "Attention add select");
    EXPECT_PLAN(for_cpu, POOLED_SKIP("Slice(p, [1], [9], [1])"), "Linear", "Softmax",
                "Attention !add", "Map");
    EXPECT_PLAN(for_gpu_fp32, POOLED_SKIP("z"), "Linear", "Softmax", "Attention !add", "Pad add");
}

#define FIRST_ROWS(count) "first = Slice(y, [0], [" count "], [1])\n output first"

TEST(a_class_tokens_row_alone_needs_no_bias) {
    EXPECT_PLAN(for_cpu, ADDED_IN_PLACE("Log(Relu(MatMul(rest, up)))") FIRST_ROWS("1"),
                "Attention");
    EXPECT_PLAN(for_cpu, ADDED_IN_PLACE("Log(Relu(MatMul(rest, up)))") FIRST_ROWS("2"), "Linear",
                "Linear", "Map", "Pad", "Pad", "Attention", "Map");
}

#define SHIFTED(top, left, bottom, right)                                                          \
    "ReduceMean(Mul(a, Slice(b, [" #top "," #left "], [" #bottom "," #right "], [1,2])), [3])"
#define LINE_OF_SHIFTS(top, bottom)                                                                \
    SHIFTED(top, 4, bottom, 16) ", " SHIFTED(top, 2, bottom, 14) ", " SHIFTED(top, 0, bottom, 12)
#define COSTS(parts)                                                                               \
    "a = input f32[2,10,12,8]\n b = input f32[2,12,16,8]\n y = Concat(" parts ", axis=3)\n "       \
    "output y"

TEST(a_cost_volume_is_one_product_on_a_gpu) {
    EXPECT_PLAN(for_gpu_fp32,
                COSTS(LINE_OF_SHIFTS(0, 10) ", " LINE_OF_SHIFTS(1, 11) ", " LINE_OF_SHIFTS(2, 12)),
                "MatMul [8x30x70]", "Map");
    EXPECT_PLAN(for_gpu_fp32,
                COSTS(SHIFTED(1, 0, 11, 12) ", " SHIFTED(1, 1, 11, 13) ", " SHIFTED(
                    1, 2, 11, 14) ", " SHIFTED(1, 3, 11, 15) ", " SHIFTED(1, 4, 11, 16)),
                "MatMul [20x12x16]", "Map");
}

TEST(shifts_that_are_no_grid_stay_sums) {
    EXPECT_PLAN(for_gpu_fp32,
                COSTS(LINE_OF_SHIFTS(0, 10) ", " SHIFTED(1, 4, 11, 16) ", " SHIFTED(
                    1, 2, 11, 14) ", " SHIFTED(1, 1, 11, 13)),
                "Map", "Reduce", "Map", "Reduce", "Map", "Reduce", "Map", "Reduce", "Map", "Reduce",
                "Map", "Reduce", "Concat");
}

#define RECURRENT(second_context)                                                                  \
    "i = input f32[1,12,12,64]\n c = Transpose(i, perm=[0,3,1,2])\n"                               \
    "j = input f32[1,12,12,8]\n h = Transpose(j, perm=[0,3,1,2])\n"                                \
    "w = random f32[8,72,3,3]\n b = random f32[8]\n"                                               \
    "g = Tanh(Conv(Concat(h, c, axis=1), w, b, pads=[1,1,1,1]))\n"                                 \
    "y = Conv(Concat(g, " second_context ", axis=1), w, b, pads=[1,1,1,1])\n output y"

TEST(the_share_of_a_part_that_each_step_reads_is_computed_once) {
    EXPECT_PLAN(for_cpu, RECURRENT("c"), "Conv [8x3x3x64]", "Conv [8x3x3x8] add tanh",
                "Conv [8x3x3x8] add");
    EXPECT_PLAN(for_cpu, RECURRENT("Relu(c)"), "Concat", "Conv [8x3x3x72]", "Map", "Concat",
                "Conv [8x3x3x72]");
}

#define RESPONSE(x)                                                                                \
    "i = input f16[4,4096,256]\n n = input f16[4,1,256]\n g = random f16[256]\n b = random "       \
    "f16[256]\n"                                                                                   \
    "w = random f16[256,2]\n m = Mul(i, Div(n, 3.0))\n"                                            \
    "y = MatMul(Add(" x ", Add(b, Mul(g, m))), w)\n output y"

TEST(hoppers_product_gets_a_gate_in_the_place_of_a_response_norm) {
    const bz_target hopper = bz_cuda_target(90);
    const bz_pass_options options = {.precision = BRAZEN_F16, .target = &hopper};
    EXPECT_PLAN(options, RESPONSE("i"), "Map f32[4x1x256]", "Map !add", "Linear");
    EXPECT_PLAN(options, RESPONSE("Relu(i)"), "Map relu add", "Linear");
}

#define PLANES_JOINED(reader)                                                                      \
    "x = input f32[2,9,4,5]\n z = input f32[2,7,4,5]\n w = random f32[8,16,3,3]\n"                 \
    "j = Concat(Tanh(x), Relu(z), axis=1)\n y = " reader "\n output y"

TEST(planes_that_a_gpu_reads_channels_last_are_joined_so) {
    EXPECT_PLAN(for_gpu_fp32, PLANES_JOINED("Conv(j, w)"), "Map", "Map", "Concat [40x16x1] !{",
                "Conv");
    EXPECT_PLAN(for_gpu_fp32, PLANES_JOINED("CumSum(j, 3)"), "Map", "Map", "Concat [2x16x20]",
                "Scan");
}

#define BEST_BOXES(count, outputs)                                                                 \
    "x = input f32[2,40,8]\n w = random f32[8,16]\n u = random f32[16,4]\n anchors = random "      \
    "f32[40,4]\n"                                                                                  \
    "best, at = TopK(ReduceMax(x, [2]), [" count                                                   \
    "], axis=1)\n boxes = Add(MatMul(Relu(MatMul(x, w)), u), anchors)\n"                           \
    "y = GatherElements(boxes, Expand(at, [2," count ",4]), axis=1)\n" outputs

TEST(a_few_rows_are_picked_before_the_products_that_make_them) {
    EXPECT_PLAN(for_cpu, BEST_BOXES("5", "output y"), "Reduce", "Top", "Gather [2x5x8]",
                "Linear [10x16]", "Linear [10x4]", "Gather add");
    EXPECT_PLAN(for_cpu, BEST_BOXES("20", "output y"), "Reduce", "Top", "Linear [80x16]", "Linear",
                "Gather");
    EXPECT_PLAN(for_cpu, BEST_BOXES("5", "output y\n output boxes"), "Reduce", "Top",
                "Linear [80x16]", "Linear", "Gather");
}

#define BETWEEN_CHANNELS                                                                           \
    "x = input f32[2,40,24]\n q, k, v = Split(Transpose(Tanh(x), perm=[0,2,1]), axis=1, "          \
    "num_outputs=3)\n y = MatMul(Softmax(MatMul(q, Transpose(k, perm=[0,2,1]))), v)\n output y"

TEST(a_gpu_multiplies_attention_between_channels_where_it_lies) {
    EXPECT_PLAN(for_gpu_fp32, BETWEEN_CHANNELS, "Map", "MatMul", "Softmax", "MatMul");
    EXPECT_PLAN(for_gpu, BETWEEN_CHANNELS, "Map", "MatMul f32[2x8x8]", "Softmax f16[16x8]",
                "MatMul");
    EXPECT_PLAN(for_cpu, BETWEEN_CHANNELS, "Map", "Attention", "Map");
}

TEST(convex_upsampling_keeps_its_weights_where_they_are_made) {
    EXPECT_PLAN(
        for_gpu_fp32,
        "x = input f32[6,5,8]\n w = random f32[8,576]\n flow = input f32[2,6,5,9,1,1]\n"
        "p = Softmax(Reshape(MatMul(x, w), [6,5,9,8,8]), axis=2)\n"
        "y = Transpose(ReduceSum(Mul(p, flow), [3], keepdims=0), perm=[0,1,3,2,4])\n output y",
        "Linear !store", "Softmax", "Map", "Reduce [1x3840]");
}

#define GATED(first, second)                                                                       \
    "x = input f32[512,16]\n w = random f32[16,64]\n h = MatMul(x, w)\n"                           \
    "a, b = Split(h, axis=1, num_outputs=2)\n y = Mul(" first ", " second ")\n output y"

TEST(each_half_of_a_gated_unit_gets_its_own_product) {
    EXPECT_PLAN(for_cpu, GATED("a", "Gelu(b)"), "Linear [512x32]", "Linear [512x32] mul");
    EXPECT_PLAN(for_cpu, GATED("a", "Softmax(b)"), "Linear [512x64]", "Softmax mul");
}

TEST(a_few_columns_that_are_read_apart_come_last_on_a_gpu) {
    const char *text = "x = input f32[20,8]\n w = random f32[8,65]\n b = random f32[65]\n"
                       "q, k, v = Split(Add(MatMul(x, w), b), [1,32,32], axis=1)\n"
                       "y = Mul(Relu(v), ReduceSum(Mul(k, Softmax(q, axis=0)), [0]))\n output y";
    EXPECT_PLAN(for_gpu_fp32, text, "Linear !store", "Softmax {64+20*65}", "Map", "Reduce", "Map");
}

TEST(a_gpu_normalises_a_whole_picture_as_it_lies) {
    const char *text = "x = input f32[3,6,5,8]\n w = random f32[8,16]\n v = random f32[16,8]\n"
                       "one = positive f32[1]\n g = positive f32[16,1,1]\n"
                       "h = Reshape(Transpose(MatMul(x, w), perm=[0,3,2,1]), [3,1,-1])\n"
                       "n = Mul(Reshape(InstanceNormalization(h, one, one), [3,16,5,6]), g)\n"
                       "y = MatMul(Transpose(Relu(n), perm=[0,3,2,1]), v)\n output y";
    EXPECT_PLAN(for_gpu_fp32, text, "Linear !store", "Norm ![3x480]{0+3*480", "Linear !store");
}

#define BRANCHES(small, attributes)                                                                \
    "x = input f32[2,8,7,6]\n w = random f32[8,8,3,3]\n v = random f32[8,8," small "]\n"           \
    "b = random f32[8]\n y = Relu(Add(Conv(x, v, b" attributes "), Conv(x, w, b, "                 \
    "pads=[1,1,1,1])))\n output y"

TEST(parallel_convolutions_become_one_where_a_window_holds_the_other) {
    EXPECT_PLAN(for_cpu, BRANCHES("1,1", ""), "Conv relu");
    EXPECT_PLAN(for_cpu, BRANCHES("2,3", ", pads=[0,1,1,1]"), "Conv relu");
    EXPECT_PLAN(for_cpu, BRANCHES("1,5", ", pads=[0,2,0,2]"), "Conv", "Conv add relu");
}

#define BESIDE(weights, attributes, branch)                                                        \
    "i = input f32[2,7,6,8]\n x = Transpose(i, perm=[0,3,1,2])\n w = random f32[" weights "]\n"    \
    "s = random f32[8,1,1]\n t = random f32[1,6]\n"                                                \
    "z = Relu(Add(" branch ", Conv(x, w" attributes                                                \
    ")))\n y = Transpose(z, perm=[0,2,3,1])\n output y"

TEST(a_branch_that_only_scales_joins_the_convolution_beside_it) {
    EXPECT_PLAN(for_cpu, BESIDE("8,8,3,3", ", pads=[1,2,1,0]", "Mul(Sub(x, s), s)"), "Conv relu");
    EXPECT_PLAN(for_cpu, BESIDE("8,4,3,3", ", pads=[1,1,1,1], group=2", "Mul(x, s)"), "Conv relu");
    EXPECT_PLAN(for_cpu, BESIDE("8,8,1,1", "", "Add(x, s)"), "Linear relu");
    EXPECT_PLAN(for_cpu, BESIDE("8,1,3,3", ", pads=[1,1,1,1], group=8", "x"), "Conv relu");
    EXPECT_PLAN(for_cpu, BESIDE("8,8,3,3", ", pads=[1,1,1,1]", "x"), "Conv add relu");
    EXPECT_PLAN(for_cpu, BESIDE("8,8,3,3", ", pads=[1,1,1,1]", "Mul(x, t)"), "Conv mul add relu");
    EXPECT_PLAN(for_cpu, BESIDE("8,8,2,2", ", pads=[1,1,1,1], dilations=[2,2]", "Mul(x, s)"),
                "Conv mul add relu");
}

TEST(a_linear_over_upsampled_parts_runs_before_they_grow) {
    EXPECT_PLAN(for_cpu,
                "fine = input f32[1,32,32,64]\n x = Transpose(fine, perm=[0,3,1,2])\n"
                "coarse = input f32[1,8,8,64]\n z = Transpose(coarse, perm=[0,3,1,2])\n"
                "w = random f32[48,128,1,1]\n"
                "b = random f32[48]\n up = Resize(z, _, _, [1,64,32,32], mode=\"linear\")\n"
                "y = Conv(Concat(x, up, axis=1), w, b)\n output y",
                "Linear", "Linear", "Resize add");
}

#define VOLUME(kernel, pads)                                                                       \
    "x = input f32[2,4,5,6,7]\n w = random f32[8,4," kernel "]\n"                                  \
    "y = Conv(x, w, pads=[" pads "," pads "])\n output y"

TEST(a_convolution_of_volumes_is_one_product) {
    EXPECT_PLAN(for_cpu, VOLUME("3,1,1", "1,0,0"), "Conv window=3x1");
    EXPECT_PLAN(for_cpu, VOLUME("3,3,3", "1,1,1"), "Pad", "Conv [8x3x3x12]");
}

#define DEPTHWISE(attributes)                                                                      \
    "x = input f32[2,4,7,6,5]\n w = random f32[4,1,3,2,3]\n b = random f32[4]\n"                   \
    "y = Conv(x, w, b, group=4, " attributes ")\n output y"

TEST(on_a_gpu_so_is_a_depthwise_one) {
    EXPECT_PLAN(for_gpu_fp32, DEPTHWISE("pads=[1,1,1,1,0,1]"), "Pad", "Conv [4x2x3x3]");
    EXPECT_PLAN(for_gpu_fp32, DEPTHWISE("strides=[2,1,2], dilations=[2,1,1]"), "Conv [4x2x3x3]");
    EXPECT_PLAN(for_cpu, DEPTHWISE("pads=[1,1,1,1,0,1]"), "Pad", "Conv", "Conv", "Conv");
}

TEST(padding_after_an_instance_norm_keeps_channels_last) {
    EXPECT_PLAN(for_cpu,
                "x = input f32[1,3,9,9]\n w = random f32[8,3,3,3]\n v = random f32[8,8,3,3]\n"
                "g = positive f32[8]\n n = Relu(InstanceNormalization(Conv(x, w), g, g))\n"
                "y = Conv(Pad(n, [0,0,1,1,0,0,1,1], mode=\"reflect\"), v)\n output y",
                "Conv", "Norm", "Pad [1x9x9x8]", "Conv");
}

TEST(a_costly_layer_of_constants_runs_with_the_plan) {
    EXPECT_PLAN(for_cpu,
                "x = input f32[1,64,40,40]\n start = random f32[1,64,40,40]\n"
                "w = random f32[64,64,3,3]\n y = Mul(x, Conv(start, w, pads=[1,1,1,1]))\n output y",
                "Map", "Conv mul");
}

#define POOLED(call) "x = input f32[2,8,19,22]\n y = " call "\n output y"

TEST(large_overlapping_windows_are_pooled_one_axis_at_a_time) {
    EXPECT_PLAN(for_cpu, POOLED("MaxPool(x, kernel_shape=[9,9], pads=[4,4,4,4])"),
                "Pool window=1x9", "Pool window=9x1");
    EXPECT_PLAN(for_cpu, POOLED("AveragePool(x, kernel_shape=[9,7], pads=[4,1,3,5])"),
                "Pool window=1x7", "Pool window=9x1");
    EXPECT_PLAN(for_cpu,
                POOLED("AveragePool(x, kernel_shape=[13,12], pads=[6,5,5,4], strides=[2,2], "
                       "ceil_mode=1, count_include_pad=1)"),
                "Pool window=1x12", "Pool window=13x1");
    EXPECT_PLAN(for_cpu, POOLED("MaxPool(x, kernel_shape=[7,7], strides=[7,7])"),
                "Pool window=7x7");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rotary_positions_are_one_map),
        cmocka_unit_test(a_class_token_passes_through_that_map),
        cmocka_unit_test(a_token_from_elsewhere_is_joined),
        cmocka_unit_test(a_gpu_turns_q_and_k_in_one_map_of_neighbouring_pairs),
        cmocka_unit_test(channels_keep_their_order_for_another_reader),
        cmocka_unit_test(a_bias_that_spares_a_class_token_becomes_channels_of_the_heads),
        cmocka_unit_test(a_bias_that_may_be_infinite_stays_one),
        cmocka_unit_test(rotary_positions_in_pieces_are_one_map_too),
        cmocka_unit_test(a_skip_that_spares_a_class_token_is_the_epilogue_of_a_gpus_attention),
        cmocka_unit_test(a_class_tokens_row_alone_needs_no_bias),
        cmocka_unit_test(a_cost_volume_is_one_product_on_a_gpu),
        cmocka_unit_test(shifts_that_are_no_grid_stay_sums),
        cmocka_unit_test(the_share_of_a_part_that_each_step_reads_is_computed_once),
        cmocka_unit_test(hoppers_product_gets_a_gate_in_the_place_of_a_response_norm),
        cmocka_unit_test(planes_that_a_gpu_reads_channels_last_are_joined_so),
        cmocka_unit_test(a_few_rows_are_picked_before_the_products_that_make_them),
        cmocka_unit_test(a_gpu_multiplies_attention_between_channels_where_it_lies),
        cmocka_unit_test(convex_upsampling_keeps_its_weights_where_they_are_made),
        cmocka_unit_test(each_half_of_a_gated_unit_gets_its_own_product),
        cmocka_unit_test(a_few_columns_that_are_read_apart_come_last_on_a_gpu),
        cmocka_unit_test(a_gpu_normalises_a_whole_picture_as_it_lies),
        cmocka_unit_test(parallel_convolutions_become_one_where_a_window_holds_the_other),
        cmocka_unit_test(a_branch_that_only_scales_joins_the_convolution_beside_it),
        cmocka_unit_test(a_linear_over_upsampled_parts_runs_before_they_grow),
        cmocka_unit_test(a_convolution_of_volumes_is_one_product),
        cmocka_unit_test(on_a_gpu_so_is_a_depthwise_one),
        cmocka_unit_test(padding_after_an_instance_norm_keeps_channels_last),
        cmocka_unit_test(a_costly_layer_of_constants_runs_with_the_plan),
        cmocka_unit_test(large_overlapping_windows_are_pooled_one_axis_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
