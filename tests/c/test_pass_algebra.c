// Merging and reordering linear maps. Sizes are small, so most pixels lie at a border.
#include "support/test_passes.h"

#define ROWS "x = input f32[256,64]\n"
#define TWO_LINEARS(middle)                                                                        \
    ROWS "w1 = random f32[" middle ",64]\n b1 = random f32[" middle "]\n"                          \
         "w2 = random f32[64," middle "]\n b2 = random f32[64]\n"                                  \
         "h = Gemm(x, w1, b1, transB=1)\n y = Gemm(h, w2, b2, transB=1)\n output y\n"

TEST(two_linears_become_one) { EXPECT_PLAN(for_cpu, TWO_LINEARS("64"), "Linear"); }

TEST(a_bottleneck_or_a_value_that_is_needed_keeps_them_apart) {
    EXPECT_PLAN(for_cpu, TWO_LINEARS("8"), "Linear", "Linear");
    EXPECT_PLAN(for_cpu, TWO_LINEARS("64") "output h", "Linear", "Linear");
}

#define IMAGE "image = input f32[2,5,4,16]\n x = Transpose(image, perm=[0,3,1,2])\n"
#define POINT "p = random f32[16,16,1,1]\n pb = random f32[16]\n"
#define WINDOW "w = random f32[16,16,3,3]\n b = random f32[16]\n"
#define OUTPUT "out = Transpose(y, perm=[0,2,3,1])\n output out"
#define ZEROS(x) "Conv(" x ", w, b, pads=[1,1,1,1])"
#define EDGE(x) "Conv(Pad(" x ", [0,0,1,1,0,0,1,1], mode=\"edge\"), w, b)"

TEST(a_pointwise_convolution_merges_with_the_one_before) {
    EXPECT_PLAN(for_cpu, IMAGE POINT WINDOW "y = Conv(" ZEROS("x") ", p, pb)\n" OUTPUT, "Conv");
}

TEST(a_pointwise_bias_does_not_reach_zero_padding) {
    EXPECT_PLAN(for_cpu, IMAGE POINT WINDOW "y = " ZEROS("Conv(x, p, pb)") "\n" OUTPUT, "Conv add");
    EXPECT_PLAN(for_cpu, IMAGE POINT WINDOW "y = " EDGE("Conv(x, p, pb)") "\n" OUTPUT,
                "Conv edge !add");
}

TEST(an_activation_keeps_convolutions_apart) {
    EXPECT_PLAN(for_cpu, IMAGE POINT WINDOW "y = " ZEROS("Relu(Conv(x, p, pb))") "\n" OUTPUT,
                "Linear relu", "Conv");
}

TEST(a_narrow_linear_moves_into_both_sides_of_a_sum) {
    EXPECT_PLAN(for_cpu,
                IMAGE POINT WINDOW "last = random f32[3,16,1,1]\n lb = random f32[3]\n"
                                   "s = Add(" ZEROS("x") ", Conv(Tanh(x), p, pb))\n"
                                                         "y = Conv(s, last, lb)\n" OUTPUT,
                "Map", "Conv [2x5x4x3]", "Linear [40x3] add");
}

#define TRANSPOSED(stride)                                                                         \
    "t = random f32[16,16," stride "]\n tb = random f32[16]\n"                                     \
    "up = ConvTranspose(x, t, tb, strides=[" stride "])\n"

TEST(a_transposed_convolution_merges_with_a_zero_padded_one) {
    EXPECT_PLAN(for_cpu, IMAGE WINDOW TRANSPOSED("4,4") "y = " ZEROS("up") "\n" OUTPUT,
                "Conv window=2x2", "Map");
    EXPECT_PLAN(for_cpu, IMAGE WINDOW TRANSPOSED("2,2") "y = " ZEROS("up") "\n" OUTPUT,
                "Conv window=2x2", "Map");
}

TEST(a_transposed_convolution_stores_shuffled_pixels_for_an_edge_padded_one) {
    EXPECT_PLAN(for_cpu, IMAGE WINDOW TRANSPOSED("2,2") "y = " EDGE("up") "\n" OUTPUT, "Linear {",
                "Conv edge :f32[2x10x8x16],");
}

#define RESIZE(scales, how) "up = Resize(x, _, [1.0,1," scales "], " how ")\n"
#define BILINEAR "mode=\"linear\""
#define CORNERS BILINEAR ", coordinate_transformation_mode=\"align_corners\""

TEST(a_pointwise_convolution_moves_before_an_upsampling_only) {
    EXPECT_PLAN(for_cpu, IMAGE POINT RESIZE("3,3", CORNERS) "y = Conv(up, p, pb)\n" OUTPUT,
                "Linear [40x16]", "Resize");
    EXPECT_PLAN(for_cpu, IMAGE POINT RESIZE("0.5,0.5", BILINEAR) "y = Conv(up, p, pb)\n" OUTPUT,
                "Resize", "Linear");
}

TEST(an_upsampling_merges_with_a_convolution_where_the_borders_agree) {
    EXPECT_PLAN(for_cpu, IMAGE WINDOW RESIZE("2,2", BILINEAR) "y = " EDGE("up") "\n" OUTPUT,
                "Conv [2x5x4x64] edge");
    EXPECT_PLAN(for_cpu,
                IMAGE WINDOW RESIZE("2,2", "mode=\"nearest\"") "y = " ZEROS("up") "\n" OUTPUT,
                "Conv [2x5x4x64]");
}

TEST(an_upsampling_stays_where_they_do_not) {
    EXPECT_PLAN(for_cpu, IMAGE WINDOW RESIZE("2,2", BILINEAR) "y = " ZEROS("up") "\n" OUTPUT,
                "Resize", "Conv");
    EXPECT_PLAN(for_cpu, IMAGE WINDOW RESIZE("2,2", CORNERS) "y = " EDGE("up") "\n" OUTPUT,
                "Resize", "Conv");
}

#define DEEP                                                                                       \
    "image = input f32[1,5,4,256]\n x = Transpose(image, perm=[0,3,1,2])\n"                        \
    "w = random f32[16,256,3,3]\n b = random f32[16]\n" RESIZE("2,2", CORNERS)

TEST(a_deep_convolution_multiplies_before_an_upsampling) {
    EXPECT_PLAN(for_cpu, DEEP "y = " ZEROS("up") "\n" OUTPUT, "Linear [20x144]", "Resize");
    EXPECT_PLAN(for_cpu, DEEP "y = " EDGE("up") "\n" OUTPUT, "Linear [20x144]", "Resize");
}

#define JOINED(other) IMAGE other "j = Concat(x, uv, axis=1)\n b = random f32[8]\n"

TEST(constant_channels_become_a_table) {
    EXPECT_PLAN(for_cpu,
                JOINED("uv = random f32[2,2,5,4]\n") "w = random f32[8,18,1,1]\n"
                                                     "y = Conv(j, w, b)\n" OUTPUT,
                "Linear [8x16] add");
    EXPECT_PLAN(for_cpu,
                JOINED("uv = random f32[2,2,5,4]\n") "w = random f32[8,18,3,3]\n"
                                                     "y = " EDGE("j") "\n" OUTPUT,
                "Conv [8x3x3x16] add");
}

TEST(computed_channels_stay_joined) {
    EXPECT_PLAN(for_cpu,
                JOINED("uv = input f32[2,2,5,4]\n") "w = random f32[8,18,1,1]\n"
                                                    "y = Conv(j, w, b)\n" OUTPUT,
                "Concat", "Linear");
}

#define PLANES                                                                                     \
    "x = input f32[1,4,48,48]\n w = random f32[32,4,1,1]\n"                                        \
    "u = random f32[1,32,48,1]\n v = random f32[1,32,1,48]\n"

TEST(a_table_of_rows_plus_columns_becomes_two_small_ones) {
    EXPECT_PLAN(for_cpu, PLANES "y = Add(Conv(x, w), Add(u, v))\n" OUTPUT, "Linear $1");
    EXPECT_PLAN(for_cpu, PLANES "y = Add(Conv(x, w), Mul(u, v))\n" OUTPUT, "Linear !$1");
}

#define BLOCK                                                                                      \
    "x = input f32[2,9,16]\n w = random f32[16,16]\n"                                              \
    "a = Attention(x, x, x, q_num_heads=2, kv_num_heads=2)\n"                                      \
    "z = LayerNormalization(Add(x, MatMul(a, w)), f32[16] {1})\n"

TEST(rows_that_nothing_reads_are_not_computed) {
    EXPECT_PLAN(for_cpu, BLOCK "y = Gather(z, 3, axis=1)\n output y", "Attention [2x1x2x8]",
                "Linear [2x16]", "Norm [2x16]");
    EXPECT_PLAN(for_cpu, BLOCK "y = Gather(z, 3, axis=2)\n output y", "Attention [2x9x2x8]",
                "Linear [18x16]", "Norm [18x16]", "Map");
}

#define PARTS "a = input f32[2,3,4]\n b = input f32[2,5,4]\n j = Concat(a, b, axis=1)\n"

TEST(a_slice_of_one_part_needs_no_concat) {
    EXPECT_PLAN(for_cpu, PARTS "y = Softmax(Slice(j, [4], [8], [1]))\n output y", "Softmax");
    EXPECT_PLAN(for_cpu, PARTS "y = Softmax(Slice(j, [2], [8], [1]))\n output y", "Concat",
                "Softmax");
}

TEST(heads_narrow_before_they_join) {
    EXPECT_PLAN(for_gpu_fp32,
                IMAGE POINT WINDOW
                "q = random f32[16,16,1,1]\n l = random f32[3,16,1,1]\n"
                "m = random f32[1,16,1,1]\n u = random f32[16,16,3,3]\n n = " EDGE(
                    "x") "\n"
                         "a = Conv(Add(Conv(n, p, pb), Conv(Tanh(x), u, pads=[1,1,1,1])), l)\n"
                         "c = Conv(Add(Conv(n, q, pb), Conv(Relu(x), u, pads=[1,1,1,1])), m)\n "
                         "output a\n output c",
                "Map", "Conv [4x3x3x16]", "Conv [3x3x3x16]", "Conv [1x3x3x16]");
}

#define REPEATED(scales, conv)                                                                     \
    "image = input f32[1,9,10,64]\n x = Transpose(image, perm=[0,3,1,2])\n"                        \
    "w = random f32[32,64,3,3]\n b = random f32[32]\n" RESIZE(                                     \
        scales, "mode=\"nearest\"") "y = " conv("up") "\n" OUTPUT

#define ACTIVATED(x) "Conv(Tanh(" ZEROS(x) "), Slice(w, [0], [32], [1]))"

TEST(repeated_pixels_need_only_a_window_of_two) {
    EXPECT_PLAN(for_gpu_fp32, REPEATED("2,2", ZEROS), "Conv window=2x2", "Map");
    EXPECT_PLAN(for_gpu_fp32, REPEATED("3,2", EDGE), "Conv window=2x2", "Map");
    EXPECT_PLAN(for_gpu_fp32, REPEATED("2,2", ACTIVATED), "Conv window=2x2 tanh", "Conv");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_linears_become_one),
        cmocka_unit_test(a_bottleneck_or_a_value_that_is_needed_keeps_them_apart),
        cmocka_unit_test(a_pointwise_convolution_merges_with_the_one_before),
        cmocka_unit_test(a_pointwise_bias_does_not_reach_zero_padding),
        cmocka_unit_test(an_activation_keeps_convolutions_apart),
        cmocka_unit_test(a_narrow_linear_moves_into_both_sides_of_a_sum),
        cmocka_unit_test(a_transposed_convolution_merges_with_a_zero_padded_one),
        cmocka_unit_test(a_transposed_convolution_stores_shuffled_pixels_for_an_edge_padded_one),
        cmocka_unit_test(a_pointwise_convolution_moves_before_an_upsampling_only),
        cmocka_unit_test(an_upsampling_merges_with_a_convolution_where_the_borders_agree),
        cmocka_unit_test(an_upsampling_stays_where_they_do_not),
        cmocka_unit_test(a_deep_convolution_multiplies_before_an_upsampling),
        cmocka_unit_test(constant_channels_become_a_table),
        cmocka_unit_test(computed_channels_stay_joined),
        cmocka_unit_test(a_table_of_rows_plus_columns_becomes_two_small_ones),
        cmocka_unit_test(rows_that_nothing_reads_are_not_computed),
        cmocka_unit_test(a_slice_of_one_part_needs_no_concat),
        cmocka_unit_test(heads_narrow_before_they_join),
        cmocka_unit_test(repeated_pixels_need_only_a_window_of_two),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
