// What moves into weights, windows and the loads of products.
#include "support/test_passes.h"

#define IMAGE "x = input f32[2,4,7,6]\n w = random f32[8,4,3,3]\n b = random f32[8]\n"
#define ROWS "x = input f32[6,16]\n w = random f32[8,16]\n b = random f32[8]\n"

TEST(batch_norm_moves_into_a_convolution) {
    EXPECT_PLAN(for_cpu,
                IMAGE "g = positive f32[8]\n m = random f32[8]\n v = positive f32[8]\n"
                      "y = Relu(BatchNormalization(Conv(x, w, pads=[1,1,1,1]), g, b, m, v))\n"
                      "output y",
                "Conv relu !mul !add");
}

TEST(bias_and_layer_scale_move_into_a_linear) {
    EXPECT_PLAN(for_cpu,
                ROWS "g = positive f32[8]\n y = Mul(Add(b, MatMul(x, Transpose(w))), g)\n output y",
                "Linear !store");
}

TEST(a_scale_by_row_stays_in_the_epilogue) {
    EXPECT_PLAN(for_cpu,
                "x = input f32[8,16]\n w = random f32[8,16]\n g = positive f32[8,1]\n"
                "y = Mul(Gemm(x, w, transB=1), g)\n output y",
                "Linear mul");
}

TEST(a_scale_that_would_leave_fp16_stays_in_the_epilogue) {
    EXPECT_PLAN(for_gpu, ROWS "y = Mul(Gemm(x, w, b, transB=1), 1e-7)\n output y", "Map",
                "Linear mul");
    EXPECT_PLAN(for_gpu, ROWS "y = Mul(Gemm(x, w, b, transB=1), 1e7)\n output y", "Map",
                "Linear mul");
}

TEST(padding_with_zeros_or_the_edge_moves_into_the_window) {
    EXPECT_PLAN(for_cpu, IMAGE "y = Conv(Pad(x, [0,0,1,2,0,0,0,1]), w, pads=[1,0,0,0])\n output y",
                "Conv pads=2,2,0,1");
    EXPECT_PLAN(for_cpu, IMAGE "y = Conv(Pad(x, [0,0,1,1,0,0,1,1], mode=\"edge\"), w)\n output y",
                "Conv pads=1,1,1,1 edge");
}

TEST(other_padding_stays) {
    EXPECT_PLAN(for_cpu, IMAGE "y = Conv(Pad(x, [0,0,1,1,0,0,1,1], 2.0), w)\n output y", "Pad",
                "Conv");
    EXPECT_PLAN(for_cpu,
                IMAGE "y = Conv(Pad(x, [0,0,1,1,0,0,1,1], mode=\"reflect\"), w)\n output y", "Pad",
                "Conv");
    EXPECT_PLAN(for_cpu,
                IMAGE "p = Pad(x, [0,0,1,1,0,0,1,1], mode=\"edge\")\n"
                      "y = Conv(p, w, pads=[1,1,1,1])\n output y",
                "Pad", "Conv");
}

#define NORMED                                                                                     \
    ROWS "g = positive f32[16]\n h = random f32[16]\n"                                             \
         "n = LayerNormalization(Tanh(x), g, h)\n y = Gemm(n, w, b, transB=1)\n output y\n"

TEST(a_layer_norm_moves_into_the_linear_that_reads_it) {
    EXPECT_PLAN(for_cpu, NORMED, "Map", "Norm !store", "Linear !store");
    EXPECT_PLAN(for_gpu, NORMED, "Map", "Linear normalize_input !keeps_mean");
}

TEST(so_does_an_rms_norm) {
    EXPECT_PLAN(for_gpu,
                ROWS "g = positive f32[16]\n n = RMSNormalization(Exp(x), g)\n"
                     "y = Gemm(n, w, b, transB=1)\n output y",
                "Map", "Linear normalize_input keeps_mean");
}

TEST(a_layer_norm_that_is_stored_anyway_stays) {
    EXPECT_PLAN(for_gpu, NORMED "output n", "Map", "Norm mul add", "Linear !normalize_input");
}

#define UNIT                                                                                       \
    IMAGE "w2 = random f32[8,8,3,3]\n c = Conv(x, w, b)\n"                                         \
          "r = Conv(Relu(c), w2, pads=[1,1,1,1])\n"

TEST(a_relu_is_applied_on_loading_only_if_a_skip_needs_its_operand) {
    EXPECT_PLAN(for_cpu, UNIT "y = Add(r, c)\n output y", "Conv !relu", "Conv relu_input add");
    EXPECT_PLAN(for_cpu, UNIT "output r", "Conv relu", "Conv !relu_input");
}

#define PROJECTIONS                                                                                \
    "x = input f32[1,6,16]\n wq = random f32[16,16]\n wk = random f32[16,16]\n"                    \
    "wv = random f32[16,16]\n q = MatMul(x, wq)\n k = MatMul(x, wk)\n v = MatMul(x, wv)\n"

TEST(queries_keys_and_values_come_from_one_linear) {
    EXPECT_PLAN(for_cpu,
                PROJECTIONS "y = Attention(q, k, v, q_num_heads=2, kv_num_heads=2)\n output y",
                "Linear [6x48]", "Attention");
}

TEST(siblings_with_epilogues_of_their_own_stay_apart) {
    EXPECT_PLAN(for_cpu, PROJECTIONS "a = Relu(q)\n b = Tanh(k)\n output a\n output b",
                "Linear relu", "Linear tanh");
}

TEST(equal_work_is_done_once) {
    EXPECT_PLAN(for_cpu, ROWS "y = Mul(Softmax(x), Softmax(x))\n output y", "Softmax mul");
    EXPECT_PLAN(for_cpu, ROWS "y = Mul(Softmax(x), Softmax(x, axis=0))\n output y", "Softmax",
                "Softmax mul");
}

TEST(arithmetic_that_changes_nothing_goes) {
    EXPECT_PLAN(for_cpu, ROWS "y = Relu(Relu(Div(Add(Pow(x, 1.0), 0.0), 1.0)))\n output y",
                "Map relu($0) !relu(t !add !div !pow");
}

#define PATCHES                                                                                    \
    "x = input f32[2,3,9,9]\n w = random f32[8,3,3,3]\n b = random f32[8]\n"                       \
    "p = Transpose(Reshape(Conv(x, w, b, strides=[3,3]), [2,8,9]), perm=[0,2,1])\n"                \
    "token = random f32[1,1,8]\n tokens = Expand(token, [2,1,8])\n"

TEST(a_class_token_joins_the_table_of_positions) {
    EXPECT_PLAN(for_gpu,
                PATCHES "t = random f32[10,8]\n y = Add(Concat(tokens, p, axis=1), t)\n output y",
                "Pad [2x10x32x2]", "Linear add !$1");
    EXPECT_PLAN(for_cpu,
                PATCHES "t = random f32[9,8]\n u = random f32[2,1,8]\n"
                        "y = Concat(tokens, Add(u, Add(p, t)), axis=1)\n output y",
                "Pad [2x10x27]", "Linear add !$1");
    EXPECT_PLAN(for_cpu, PATCHES "y = Concat(tokens, Relu(p), axis=1)\n output y", "Linear",
                "Concat");
}

#define ROLLED(x)                                                                                  \
    "x = input f32[2,5,4,8]\n g = positive f32[8]\n w = random f32[8,8]\n n = " x "\n"             \
    "a = Concat(Slice(n, [2], [5], [1]), Slice(n, [0], [2], [1]), axis=1)\n"                       \
    "r = Concat(Slice(a, [1], [4], [2]), Slice(a, [0], [1], [2]), axis=2)\n"                       \
    "y = MatMul(r, w)\n output y\n"

TEST(a_roll_along_two_axes_is_one_gather_before_the_norm) {
    EXPECT_PLAN(for_gpu, ROLLED("LayerNormalization(x, g, g)"), "Gather", "Linear normalize_input");
    EXPECT_PLAN(for_gpu_fp32, ROLLED("Softmax(x, axis=1)"), "Softmax", "Concat", "Concat",
                "Linear");
    EXPECT_PLAN(for_gpu_fp32, ROLLED("Softmax(x)"), "Softmax", "Gather", "Linear");
    EXPECT_PLAN(for_gpu_fp32, ROLLED("Softmax(x)") "output a", "Softmax", "Concat", "Concat",
                "Linear");
}

#define CORNER(at) "Slice(t, [" at "], [4,4], [0,1], [2,2]), "
#define MERGED(a, b, c, d)                                                                         \
    "x = input f32[4,4,8]\n t = Softmax(x)\n"                                                      \
    "y = Softmax(Concat(" CORNER(a) CORNER(b) CORNER(c) CORNER(d) "axis=2))\n output y"

TEST(evenly_spaced_slices_need_no_concat) {
    EXPECT_PLAN(for_cpu, MERGED("0,0", "1,0", "0,1", "1,1"), "Softmax", "Softmax");
    EXPECT_PLAN(for_cpu, MERGED("0,0", "1,0", "1,1", "0,1"), "Softmax", "Concat", "Softmax");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batch_norm_moves_into_a_convolution),
        cmocka_unit_test(bias_and_layer_scale_move_into_a_linear),
        cmocka_unit_test(a_scale_by_row_stays_in_the_epilogue),
        cmocka_unit_test(a_scale_that_would_leave_fp16_stays_in_the_epilogue),
        cmocka_unit_test(padding_with_zeros_or_the_edge_moves_into_the_window),
        cmocka_unit_test(other_padding_stays),
        cmocka_unit_test(a_layer_norm_moves_into_the_linear_that_reads_it),
        cmocka_unit_test(so_does_an_rms_norm),
        cmocka_unit_test(a_layer_norm_that_is_stored_anyway_stays),
        cmocka_unit_test(a_relu_is_applied_on_loading_only_if_a_skip_needs_its_operand),
        cmocka_unit_test(queries_keys_and_values_come_from_one_linear),
        cmocka_unit_test(siblings_with_epilogues_of_their_own_stay_apart),
        cmocka_unit_test(equal_work_is_done_once),
        cmocka_unit_test(arithmetic_that_changes_nothing_goes),
        cmocka_unit_test(a_class_token_joins_the_table_of_positions),
        cmocka_unit_test(a_roll_along_two_axes_is_one_gather_before_the_norm),
        cmocka_unit_test(evenly_spaced_slices_need_no_concat),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
