// Norms, GELU and attention, as exporters spell them.
#include "support/test_passes.h"

#define TOKENS "x = input f32[2,5,16]\n"
#define SPELLED_NORM(axis)                                                                         \
    "d = Sub(x, ReduceMean(x, [" axis "]))\n"                                                      \
    "n = Div(d, Sqrt(Add(ReduceMean(Pow(d, 2.0), [" axis "]), 1e-6)))\n"

TEST(a_spelled_layer_norm_is_one_node) {
    EXPECT_PLAN(for_cpu,
                TOKENS SPELLED_NORM("-1") "g = positive f32[16]\n b = random f32[16]\n"
                                          "y = Add(Mul(n, g), b)\n output y",
                "Norm centred mul add");
}

TEST(a_channels_first_layer_norm_reads_a_convolution_in_place) {
    EXPECT_PLAN(
        for_cpu,
        "image = input f32[2,4,6,5]\n w = random f32[8,4,3,3]\n x = Conv(image, w)\n" SPELLED_NORM(
            "1") "g = positive f32[8,1,1]\n y = Mul(g, n)\n output y",
        "Conv", "Norm [24x8] centred");
}

TEST(rms_norm_is_not_centred) {
    EXPECT_PLAN(for_cpu,
                TOKENS "y = Mul(x, Reciprocal(Sqrt(Add(ReduceMean(Mul(x, x), [-1]), 1e-5))))\n"
                       "output y",
                "Norm !centred");
}

TEST(a_mean_over_another_axis_is_not_centring) {
    EXPECT_PLAN(for_cpu,
                "x = input f32[6,6]\n d = Sub(x, ReduceMean(x, [0]))\n"
                "y = Div(d, Sqrt(Add(ReduceMean(Mul(d, d), [1]), 1e-5)))\n output y",
                "Reduce", "Map sub", "Norm !centred");
}

TEST(a_variance_that_meets_other_rows_is_no_norm) {
    EXPECT_PLAN(for_cpu,
                "x = input f32[6,6]\n v = ReduceMean(Mul(x, x), [1], keepdims=0)\n"
                "y = Div(x, Sqrt(Add(v, 1e-5)))\n output y",
                "Map", "Reduce sqrt", "Map div");
}

#define ERF "e = Add(Erf(Div(x, 1.4142135)), 1.0)\n"

TEST(gelu_is_found_in_each_spelling) {
    EXPECT_PLAN(for_cpu, TOKENS ERF "y = Mul(Mul(x, e), 0.5)\n output y", "Map gelu( !erf");
    EXPECT_PLAN(for_cpu, TOKENS ERF "y = Mul(x, Mul(0.5, e))\n output y", "Map gelu( !erf");
    EXPECT_PLAN(for_cpu,
                TOKENS "t = Tanh(Mul(Add(x, Mul(Pow(x, 3.0), 0.044715)), 0.7978846))\n"
                       "y = Mul(Mul(x, 0.5), Add(t, 1.0))\n output y",
                "Map gelu_tanh !mul");
}

TEST(a_function_that_is_nearly_gelu_is_kept) {
    EXPECT_PLAN(for_cpu, TOKENS ERF "y = Mul(Mul(x, e), 0.501)\n output y", "Map erf !gelu");
}

#define QKV "q = input f32[2,3,5,8]\n k = input f32[2,3,7,8]\n v = input f32[2,3,7,4]\n"
#define KT "kt = Transpose(k, perm=[0,1,3,2])\n"
#define ATTEND "p = Softmax(s)\n y = Transpose(MatMul(p, v), perm=[0,2,1,3])\n output y\n"
#define SPLIT_QKV                                                                                  \
    "x = input f32[2,5,16]\n w = random f32[48,16]\n"                                              \
    "all = Reshape(MatMul(x, Transpose(w)), [2,5,3,2,8])\n"                                        \
    "parts = Transpose(all, perm=[2,0,3,1,4])\n"                                                   \
    "q = Gather(parts, 0)\n k = Gather(parts, 1)\n v = Gather(parts, 2)\n" KT

TEST(attention_takes_its_scale_from_anywhere) {
    EXPECT_PLAN(for_cpu, SPLIT_QKV "s = MatMul(Mul(q, 0.25), kt)\n" ATTEND, "Linear",
                "Attention scale=0.25");
    EXPECT_PLAN(for_cpu, SPLIT_QKV "s = Div(MatMul(q, kt), 4.0)\n" ATTEND, "Linear",
                "Attention scale=0.25");
    EXPECT_PLAN(for_cpu, SPLIT_QKV "s = MatMul(Mul(q, 0.5), Mul(kt, 0.5))\n" ATTEND, "Linear",
                "Attention scale=0.25");
}

TEST(attention_takes_a_bias_and_a_window_mask) {
    EXPECT_PLAN(for_cpu,
                SPLIT_QKV "bias = random f32[1,2,5,5]\n mask = random f32[1,2,1,5,5]\n"
                          "biased = Reshape(Add(MatMul(q, kt), bias), [1,2,2,5,5])\n"
                          "s = Reshape(Add(biased, mask), [2,2,5,5])\n" ATTEND,
                "Linear", "Attention f32[2x2x5x5]");
}

TEST(attention_takes_a_computed_mask_and_the_guard_against_empty_rows) {
    EXPECT_PLAN(for_cpu,
                SPLIT_QKV "keep = input bool[2,1,5,5]\n"
                          "p = Softmax(Where(keep, MatMul(q, kt), -inf))\n"
                          "y = Transpose(MatMul(Where(IsNaN(p), 0.0, p), v), perm=[0,2,1,3])\n"
                          "output y",
                "Linear", "Map select", "Attention");
}

#define LINES_AND_COLUMNS                                                                          \
    "q = input f32[1,2,3,8]\n k = input f32[1,2,30,8]\n v = input f32[1,2,30,4]\n" KT              \
    "lines = input f32[1,2,3,5,1]\n columns = input f32[1,2,3,1,6]\n"

TEST(a_bias_of_lines_and_columns_is_never_made) {
    EXPECT_PLAN(for_cpu,
                LINES_AND_COLUMNS "b = Reshape(Add(lines, columns), [1,2,3,30])\n"
                                  "y = Transpose(Attention(q, k, v, b), perm=[0,2,1,3])\n output y",
                "Attention");
    EXPECT_PLAN(for_cpu,
                LINES_AND_COLUMNS "a = Add(Reshape(MatMul(q, kt), [1,2,3,5,6]), lines)\n"
                                  "s = Reshape(Add(a, columns), [1,2,3,30])\n" ATTEND,
                "Attention");
}

TEST(a_table_and_the_masks_of_many_windows_stay_apart) {
    EXPECT_PLAN(for_cpu,
                "x = input f32[64,64,4,2]\n q = Transpose(x, perm=[0,2,1,3])\n"
                "k = Identity(q)\n v = Identity(q)\n" KT
                "table = random f32[1,4,64,64]\n masks = random f32[64,1,64,64]\n"
                "s = Add(Add(MatMul(q, kt), table), masks)\n" ATTEND,
                "Attention {0+64*0,16384*1} {0+64*4096,4*0,4096*1}");
}

TEST(a_bias_of_two_whole_terms_is_added_first) {
    EXPECT_PLAN(for_cpu,
                QKV KT "a = input f32[2,3,5,7]\n b = input f32[2,3,5,7]\n"
                       "s = Add(MatMul(q, kt), Add(a, b))\n" ATTEND,
                "Map add", "Attention", "Map");
}

TEST(a_constant_bias_is_fp16_where_it_fits) {
    EXPECT_PLAN(for_gpu, SPLIT_QKV "b = random f32[1,2,5,5]\n s = Add(MatMul(q, kt), b)\n" ATTEND,
                "Map", "Linear", "Attention f16[2x2x5x5]", "Map");
    EXPECT_PLAN(for_gpu,
                SPLIT_QKV "b = random f32[1,2,5,5]\n"
                          "s = Add(MatMul(q, kt), Where(Less(b, 0.0), -3e38, b))\n" ATTEND,
                "Map", "Linear", "Attention f32[2x2x5x5]", "Map");
}

TEST(images_and_heads_in_one_axis_are_taken_apart) {
    EXPECT_PLAN(for_cpu,
                SPLIT_QKV "all_q = Reshape(q, [1,4,5,8])\n all_k = Reshape(k, [1,4,5,8])\n"
                          "o = Reshape(Attention(all_q, all_k, Reshape(v, [1,4,5,8])), [2,2,5,8])\n"
                          "y = Transpose(o, perm=[0,2,1,3])\n output y",
                "Linear", "Attention f32[2x2x5x8]");
}

TEST(a_mask_that_hides_nothing_is_dropped) {
    EXPECT_PLAN(for_cpu, SPLIT_QKV "s = Add(MatMul(q, kt), f32[2,1,5,5] {0})\n" ATTEND, "Linear",
                "Attention !5x5");
}

TEST(probabilities_that_are_an_output_stay_stored) {
    EXPECT_PLAN(for_cpu, QKV KT "s = MatMul(q, kt)\n" ATTEND "output p", "MatMul", "Softmax",
                "MatMul");
}

TEST(a_softmax_over_queries_is_not_attention) {
    EXPECT_PLAN(for_cpu, QKV KT "y = MatMul(Softmax(MatMul(q, kt), axis=2), v)\n output y",
                "MatMul", "Softmax", "MatMul");
}

TEST(a_score_replaced_by_a_small_number_is_not_a_mask) {
    EXPECT_PLAN(for_cpu,
                QKV KT "keep = input bool[5,7]\n s = Where(keep, MatMul(q, kt), -2.0)\n" ATTEND,
                "MatMul select", "Softmax", "MatMul");
}

TEST(a_temperature_for_each_head_scales_the_queries) {
    EXPECT_PLAN(for_cpu, QKV KT "t = positive f32[3,1,1]\n s = Mul(MatMul(q, kt), t)\n" ATTEND,
                "Map mul", "Attention", "Map");
    EXPECT_PLAN(for_cpu, QKV KT "t = positive f32[7]\n s = Mul(MatMul(q, kt), t)\n" ATTEND,
                "MatMul mul", "Softmax", "MatMul");
}

TEST(the_masks_of_windows_are_stored_for_one_image) {
    EXPECT_PLAN(for_cpu,
                "x = input f32[6,5,2,8]\n q = Transpose(x, perm=[0,2,1,3])\n"
                "k = input f32[6,2,5,8]\n v = input f32[6,2,5,8]\n" KT
                "bias = random f32[2,5,5]\n mask = random f32[2,1,5,5]\n"
                "biased = Reshape(Add(MatMul(q, kt), bias), [3,2,2,5,5])\n"
                "s = Reshape(Add(biased, mask), [6,2,5,5])\n" ATTEND,
                "Attention {0+3*0,100*1}");
}

#define UNIT_LENGTH                                                                                \
    "x = input f32[5,16]\n h = Tanh(x)\n y = Div(h, Max(ReduceL2(h, [1]), 1e-12))\n output y"

TEST(scaling_to_unit_length_is_a_norm_where_its_bound_cannot_matter) {
    EXPECT_PLAN(for_gpu, UNIT_LENGTH, "Map", "Norm mul");
    EXPECT_PLAN(for_cpu, UNIT_LENGTH, "Map", "Reduce max", "Map div");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spelled_layer_norm_is_one_node),
        cmocka_unit_test(a_channels_first_layer_norm_reads_a_convolution_in_place),
        cmocka_unit_test(rms_norm_is_not_centred),
        cmocka_unit_test(a_mean_over_another_axis_is_not_centring),
        cmocka_unit_test(a_variance_that_meets_other_rows_is_no_norm),
        cmocka_unit_test(gelu_is_found_in_each_spelling),
        cmocka_unit_test(a_function_that_is_nearly_gelu_is_kept),
        cmocka_unit_test(attention_takes_its_scale_from_anywhere),
        cmocka_unit_test(attention_takes_a_bias_and_a_window_mask),
        cmocka_unit_test(attention_takes_a_computed_mask_and_the_guard_against_empty_rows),
        cmocka_unit_test(a_bias_of_lines_and_columns_is_never_made),
        cmocka_unit_test(a_table_and_the_masks_of_many_windows_stay_apart),
        cmocka_unit_test(a_bias_of_two_whole_terms_is_added_first),
        cmocka_unit_test(a_constant_bias_is_fp16_where_it_fits),
        cmocka_unit_test(images_and_heads_in_one_axis_are_taken_apart),
        cmocka_unit_test(a_mask_that_hides_nothing_is_dropped),
        cmocka_unit_test(probabilities_that_are_an_output_stay_stored),
        cmocka_unit_test(a_softmax_over_queries_is_not_attention),
        cmocka_unit_test(a_score_replaced_by_a_small_number_is_not_a_mask),
        cmocka_unit_test(a_temperature_for_each_head_scales_the_queries),
        cmocka_unit_test(the_masks_of_windows_are_stored_for_one_image),
        cmocka_unit_test(scaling_to_unit_length_is_a_norm_where_its_bound_cannot_matter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
