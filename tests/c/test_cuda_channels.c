// Spare channels in the place of padded copies, held against the graph as it was.
#include "compile/cuda/tactic.h"
#include "support/test.h"
#include "support/test_graph.h"

// The result's constants may be gone.
static bz_graph *prepare(const char *text) {
    brazen_graph *source = test_parse("x = input f32[2,8,6,5]\n w = random f32[13,8,1,1]\n"
                                      "b = random f32[13]\n h = Conv(x, w, b)\n"
                                      "last = random f32[8,13,1,1]\n%s\n output y",
                                      text);
    bz_graph *reference = test_specialize(source), *graph = test_specialize(source);
    const bz_target gpu = bz_cuda_target(90);
    EXPECT_OK(bz_optimize(graph, &(bz_pass_options){.precision = BRAZEN_F16, .target = &gpu}, err));
    EXPECT_OK(bz_cuda_prepare(graph, &gpu, err));
    assert_true(test_graph_error(graph, reference) < 2e-3);
    bz_graph_destroy(reference);
    brazen_graph_destroy(source);
    return graph;
}

static void expect_pads(const char *text, int expected) {
    bz_graph *graph = prepare(text);
    int pads = 0;
    for (const bz_node *node = graph->first; node; node = node->next)
        pads += node->op == &bz_op_pad;
    bz_graph_destroy(graph);
    assert_int_equal(pads, expected);
}

TEST(spare_channels_pass_through_nodes_that_keep_channels_apart) {
    expect_pads("d = random f32[13,1,3,3]\n r = Relu(h)\n"
                "c = Add(Conv(r, d, b, pads=[1,1,1,1], group=13), r)\n"
                "y = Conv(MaxPool(Mul(c, Sigmoid(c)), kernel_shape=[2,2]), last)",
                0);
}

TEST(other_readers_see_only_the_true_channels) {
    expect_pads("s = Sigmoid(h)\n y = Mul(Conv(s, last), ReduceSum(s, [1]))", 0);
}

TEST(a_spare_channel_that_would_not_be_finite_is_copied_instead) {
    expect_pads("y = Conv(Div(h, Tanh(h)), last)", 1);
    expect_pads("y = Conv(Softmax(h, axis=1), last)", 1);
}

TEST(other_makers_store_beside_zeros) {
    expect_pads(
        "u = random f32[21,13,1,1]\n v = random f32[8,21,1,1]\n"
        "s = Softmax(Conv(Relu(h), u), axis=1)\n y = Mul(Conv(s, v), Tanh(Conv(s, Abs(v))))",
        0);
}

// No Concat with zeros is left either, so every step moves whole pieces.
static void expect_widened(const char *text, int64_t channels) {
    bz_graph *graph = prepare(text);
    const bz_node *last = graph->last;
    for (const bz_node *node = graph->first; node; node = node->next) {
        assert_ptr_not_equal(node->op, &bz_op_concat);
        if (node->op == &bz_op_conv && node->params.groups > 1) last = node;
    }
    assert_int_equal(last->params.groups, channels);
    bz_graph_destroy(graph);
}

TEST(each_half_of_a_gated_unit_gets_its_own) {
    expect_widened(
        "u = random f32[42,13,1,1]\n d = random f32[42,1,3,3]\n v = random f32[8,21,1,1]\n"
        "p, q = Split(Conv(Conv(Relu(h), u), d, group=42), axis=1, num_outputs=2)\n"
        "y = Conv(Mul(Gelu(p), q), v)",
        48);
}

TEST(they_pass_through_volumes_and_their_means) {
    expect_widened(
        "z = input f32[2,8,4,5,6]\n u = random f32[18,8,1,1,1]\n d = random f32[18,1,3,3,3]\n"
        "e = random f32[18,18,1,1,1]\n v = random f32[8,18,1,1,1]\n"
        "c = Conv(Relu(Conv(z, u)), d, pads=[1,1,1,1,1,1], group=18)\n"
        "y = Conv(Mul(c, Sigmoid(Conv(GlobalAveragePool(c), e))), v)",
        24);
}

#define VIDEO_STEM(window, attributes)                                                             \
    "z = input f32[2,3,5,13,14]\n u = random f32[8,3," window                                      \
    "]\n y = Conv(Tanh(z), u, " attributes ")"

TEST(a_video_is_padded_once_for_a_stem_with_long_rows) {
    expect_pads(VIDEO_STEM("3,7,7", "pads=[1,3,3,1,3,3], strides=[2,4,4]"), 1);
    expect_pads(VIDEO_STEM("5,7,6", "pads=[2,3,2,1,3,3], strides=[1,2,2]"), 1);
    expect_pads(VIDEO_STEM("3,3,3", "pads=[1,1,1,1,1,1]"), 2);
}

#define ODD_HEADS(q)                                                                               \
    "t = input f32[2,12,16]\n u = random f32[16,60]\n c = random f32[60]\n o = random "            \
    "f32[20,16]\n"                                                                                 \
    "heat = positive f32[2,1,1]\n"                                                                 \
    "g = Transpose(Reshape(Add(MatMul(Tanh(t), u), c), [2,12,6,10]), perm=[0,2,1,3])\n"            \
    "q, k, v = Split(g, axis=1, num_outputs=3)\n a = Attention(" q ", k, v)\n"                     \
    "y = MatMul(Reshape(Transpose(a, perm=[0,2,1,3]), [2,12,20]), o)"

static int64_t head_size_of(const char *text) {
    bz_graph *graph = prepare(text);
    int64_t size = 0;
    for (const bz_node *node = graph->first; node; node = node->next)
        if (node->op == &bz_op_attention) size = node->shape.dims[3];
    bz_graph_destroy(graph);
    return size;
}

TEST(odd_heads_get_spare_channels_if_those_stay_zero) {
    assert_int_equal(head_size_of(ODD_HEADS("q")), 16);
    assert_int_equal(head_size_of(ODD_HEADS("Mul(RMSNormalization(q, [1.0], epsilon=0.1), heat)")),
                     16);
    assert_int_equal(head_size_of(ODD_HEADS("Softmax(q)")), 10);
    assert_int_equal(head_size_of(ODD_HEADS("Sigmoid(q)")), 10);
}

// The columns of the widest product.
static int64_t most_columns(const char *text) {
    bz_graph *graph = prepare(text);
    int64_t most = 0;
    for (const bz_node *node = graph->first; node; node = node->next)
        if (node->op == &bz_op_conv) most = bz_max(most, node->shape.dims[3]);
    bz_graph_destroy(graph);
    return most;
}

#define MOTION(second_part)                                                                        \
    "f = random f32[2,13,3,3]\n m = random f32[38,2,3,3]\n u = random f32[8,40,3,3]\n"             \
    "flow = Conv(Relu(h), f)\n motion = Relu(Conv(flow, m, pads=[1,1,1,1]))\n"                     \
    "y = Conv(Softmax(Concat(motion, " second_part ", axis=1), axis=1), u)"

TEST(a_product_stores_the_few_channels_that_complete_its_last_piece) {
    assert_int_equal(most_columns(MOTION("flow")), 40);
    assert_int_equal(most_columns(MOTION("Slice(Softmax(motion), [0], [2], [1])")), 38);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spare_channels_pass_through_nodes_that_keep_channels_apart),
        cmocka_unit_test(other_readers_see_only_the_true_channels),
        cmocka_unit_test(a_spare_channel_that_would_not_be_finite_is_copied_instead),
        cmocka_unit_test(other_makers_store_beside_zeros),
        cmocka_unit_test(each_half_of_a_gated_unit_gets_its_own),
        cmocka_unit_test(they_pass_through_volumes_and_their_means),
        cmocka_unit_test(a_video_is_padded_once_for_a_stem_with_long_rows),
        cmocka_unit_test(odd_heads_get_spare_channels_if_those_stay_zero),
        cmocka_unit_test(a_product_stores_the_few_channels_that_complete_its_last_piece),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
