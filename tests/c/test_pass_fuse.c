// Epilogues, the order of stores, and storage types.
#include "support/test_passes.h"

#define ROWS "x = input f32[6,16]\n w = random f32[16,16]\n h = MatMul(x, w)\n"

TEST(a_skip_and_an_activation_join_a_product) {
    EXPECT_PLAN(for_cpu, ROWS "y = Relu(Add(h, x))\n output y", "Linear add relu");
}

TEST(a_value_needed_before_and_after_its_activation_is_stored_twice) {
    EXPECT_PLAN(for_cpu, ROWS "y = Tanh(h)\n output y\n output h", "Linear tanh result,");
}

TEST(a_gated_activation_joins_its_product) {
    EXPECT_PLAN(for_cpu, ROWS "y = Mul(h, Sigmoid(h))\n output y", "Linear sigmoid mul");
}

TEST(a_map_that_reads_other_elements_stays_apart) {
    EXPECT_PLAN(for_cpu,
                "x = input f32[16,16]\n w = random f32[16,16]\n h = MatMul(x, w)\n"
                "y = Sub(h, Transpose(h))\n output y",
                "Linear", "Map");
    EXPECT_PLAN(for_cpu, ROWS "y = Sub(h, ReduceMax(h, [1]))\n output y", "Linear", "Reduce",
                "Map");
}

TEST(a_cast_to_integers_is_not_skipped) {
    EXPECT_PLAN(for_cpu, ROWS "y = Cast(Cast(Mul(h, 900.0), to=\"i32\"), to=\"u8\")\n output y",
                "Linear i32", "Map u8");
}

TEST(dequantising_bytes_takes_one_node) {
    EXPECT_PLAN(for_gpu, "x = input u8[6,16]\n y = DequantizeLinear(x, 0.1, u8[] {131})\n output y",
                "Map sub mul");
}

TEST(a_transposed_output_is_stored_by_its_producer) {
    EXPECT_PLAN(for_cpu, ROWS "y = Transpose(h)\n output y", "Linear {0+6*1,16*6}");
}

TEST(each_output_has_a_value_of_its_own) {
    EXPECT_PLAN(for_cpu, ROWS "output a = h\n output b = h\n output c = x\n output d = w", "Linear",
                "Map", "Map");
    EXPECT_PLAN(for_cpu, ROWS "t = Transpose(h)\n output a = t\n output b = t", "Linear result,");
}

#define GATE "x = input f32[6,16]\n s = input f32[16]\n y = Mul(Softmax(x), Sigmoid(s))\n output y"

TEST(only_a_gpu_repeats_work_to_save_a_node) {
    EXPECT_PLAN(for_gpu_fp32, GATE, "Softmax sigmoid");
    EXPECT_PLAN(for_cpu, GATE, "Map sigmoid", "Softmax mul");
}

#define MLP ROWS "r = Relu(h)\n s = Tanh(MatMul(r, w))\n y = MatMul(s, w)\n output y"

TEST(inner_values_are_narrow_and_ports_are_not) {
    EXPECT_PLAN(for_gpu, MLP, "Map f16[6x16] f32", "Linear !f32[6x16]", "Linear !f32[6x16]",
                "Linear f32[6x16]");
}

TEST(the_table_widens_single_values) {
    bz_pass_options options = for_gpu;
    options.widened = &(bz_widening){"r", BRAZEN_F32};
    options.widened_count = 1;
    EXPECT_PLAN(options, MLP, "Map", "Linear f16[6x16] f32[6x16]", "Linear f16[6x16] f32[6x16]",
                "Linear f16[6x16]");
}

#define CHAIN                                                                                      \
    "x = input f32[6,16]\n w = random f32[16,16]\n"                                                \
    "a = Tanh(MatMul(x, w))\n b = MatMul(a, w)\n c = MatMul(Tanh(b), w)\n y = Tanh(c)\n output y"

TEST(a_wide_product_leaves_its_neighbours_narrow) {
    bz_pass_options options = for_gpu;
    options.widened = (bz_widening[]){{"a", BRAZEN_F32, true}, {"b", BRAZEN_F32, true}};
    options.widened_count = 2;
    options.product_rules = &(bz_product_rule){"b", BRAZEN_F32};
    options.product_rule_count = 1;
    EXPECT_PLAN(options, CHAIN, "Map", "Linear f32[6x16] f16[6x16]", "Linear f16[6x16] f32[6x16]",
                "Linear f32[6x16] f16[6x16]");
}

TEST(weights_beyond_the_range_of_fp16_are_multiplied_in_fp32) {
    EXPECT_PLAN(for_gpu,
                "x = input f32[6,16]\n w = random f32[16,16]\n"
                "y = MatMul(x, Mul(w, 1e7))\n output y",
                "Linear !f16");
}

TEST(squares_on_their_way_to_a_sum_stay_wide) {
    EXPECT_PLAN(for_gpu, "x = input f32[6,16]\n y = ReduceL2(Mul(x, 1000.0), [1])\n output y",
                "Map", "Reduce !f16");
}

#define TABLE "x = input f32[512,16]\n t = random f32[512,16]\n"

TEST(only_a_table_that_is_added_to_narrow_values_is_narrowed) {
    EXPECT_PLAN(for_gpu, TABLE "y = Softmax(Add(Softmax(Softmax(x)), t))\n output y", "Softmax",
                "Softmax :f16[512x16])", "Softmax");
    EXPECT_PLAN(for_gpu, TABLE "y = Softmax(Mul(Softmax(Softmax(x)), t))\n output y", "Softmax",
                "Softmax :f32[512x16])", "Softmax");
    EXPECT_PLAN(for_gpu, TABLE "y = Softmax(Sub(x, t))\n output y", "Map :f32[512x16])", "Softmax");
}

TEST(an_unfused_plan_keeps_its_nodes) {
    const bz_pass_options unfused = {.precision = BRAZEN_F32, .unfused = true};
    EXPECT_PLAN(unfused, ROWS "y = Relu(Add(h, x))\n output y", "Linear", "Map add", "Map relu");
}

TEST(a_three_vector_is_normalised_in_one_node) {
    EXPECT_PLAN(for_gpu,
                "x = input f32[50,3]\n y = Div(x, Max(ReduceL2(x, [1]), 1e-12))\n output y",
                "Map sqrt div");
    EXPECT_PLAN(for_cpu, "x = input f32[5,4,6]\n y = ReduceMean(x, [1])\n output y", "Map");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_skip_and_an_activation_join_a_product),
        cmocka_unit_test(a_value_needed_before_and_after_its_activation_is_stored_twice),
        cmocka_unit_test(a_gated_activation_joins_its_product),
        cmocka_unit_test(a_map_that_reads_other_elements_stays_apart),
        cmocka_unit_test(a_cast_to_integers_is_not_skipped),
        cmocka_unit_test(dequantising_bytes_takes_one_node),
        cmocka_unit_test(a_transposed_output_is_stored_by_its_producer),
        cmocka_unit_test(each_output_has_a_value_of_its_own),
        cmocka_unit_test(only_a_gpu_repeats_work_to_save_a_node),
        cmocka_unit_test(inner_values_are_narrow_and_ports_are_not),
        cmocka_unit_test(the_table_widens_single_values),
        cmocka_unit_test(a_wide_product_leaves_its_neighbours_narrow),
        cmocka_unit_test(weights_beyond_the_range_of_fp16_are_multiplied_in_fp32),
        cmocka_unit_test(squares_on_their_way_to_a_sum_stay_wide),
        cmocka_unit_test(only_a_table_that_is_added_to_narrow_values_is_narrowed),
        cmocka_unit_test(an_unfused_plan_keeps_its_nodes),
        cmocka_unit_test(a_three_vector_is_normalised_in_one_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
