// Products on 8-bit levels, against the float graph that they came from.
#include "passes/tools/weights.h"
#include "support/test.h"
#include "support/test_cpu.h"
#include "support/test_graph.h"

#define TWO_CONVS                                                                                  \
    "x = input f32[2,16,9,8]\n w = random f32[16,16,3,3]\n b = random f32[16]\n"                   \
    "h = Tanh(Conv(x, w, b, pads=[1,1,1,1]))\n"                                                    \
    "y = Conv(h, w, b, pads=[2,0,1,1], strides=[2,1])\n output y\n"

static int count_level_products(const bz_graph *graph) {
    int count = 0;
    for (const bz_node *node = graph->first; node; node = node->next)
        count += bz_multiplies_levels(node);
    return count;
}

TEST(every_type_of_levels_stays_near_the_float_result) {
    brazen_graph *source = test_parse(TWO_CONVS);
    bz_graph *reference = test_specialize(source);
    const bz_target targets[] = {bz_cpu_target, bz_cuda_target(90)};
    const brazen_dtype types[] = {BRAZEN_I8, BRAZEN_U8, BRAZEN_F8};
    for (int i = 0; i < 6; i++) {
        const bz_level_rule rule = {.input = test_coding(types[i % 3])};
        const bz_pass_options options = {.precision = BRAZEN_F32,
                                         .level_rules = &rule,
                                         .level_rule_count = 1,
                                         .target = &targets[i / 3]};
        bz_graph *graph = test_specialize(source);
        EXPECT_OK(bz_optimize(graph, &options, err));
        assert_int_equal(count_level_products(graph), 2);
        assert_int_equal(test_count_ops(graph, &bz_op_map), 1); // the input's levels
        const double error = test_graph_error(graph, reference);
        assert_true(error > 1e-4 && error < (types[i % 3] == BRAZEN_F8 ? 6e-2 : 2.5e-2));
        bz_graph_destroy(graph);
    }
    bz_graph_destroy(reference);
    brazen_graph_destroy(source);
}

// Rows that differ a thousandfold in size, which no one scale could serve.
TEST(a_scale_for_each_row_serves_small_and_large_rows) {
    brazen_graph *source = test_parse(
        "x = input f32[3,64]\n w = random f32[64,48]\n sizes = const f32[3,1] {0.03, 1, 30}\n"
        "y = Div(MatMul(Mul(Tanh(x), sizes), w), sizes)\n output y\n");
    bz_graph *reference = test_specialize(source);
    for (int by_rows = 0; by_rows < 2; by_rows++) {
        const bz_level_rule rule = {.input = {BRAZEN_I8, 30.0 / 127, .limit = 128},
                                    .by_rows = by_rows};
        const bz_pass_options options = {
            .precision = BRAZEN_F32, .level_rules = &rule, .level_rule_count = 1};
        bz_graph *graph = test_specialize(source);
        EXPECT_OK(bz_optimize(graph, &options, err));
        const double error = test_graph_error(graph, reference);
        assert_true(by_rows ? error < 1e-2 : error > 0.3);
        test_tensors inputs = test_random_inputs(graph, 1);
        test_cpu_graph(graph, inputs.items, 1e-5);
        test_free_tensors(&inputs);
        bz_graph_destroy(graph);
    }
    bz_graph_destroy(reference);
    brazen_graph_destroy(source);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_of_levels_stays_near_the_float_result),
        cmocka_unit_test(a_scale_for_each_row_serves_small_and_large_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
