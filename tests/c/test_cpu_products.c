// The CPU's products, convolutions and attention, at sizes that leave every kind of ragged edge.
#include "support/test.h"
#include "support/test_cpu.h"
#include "support/test_device.h"

#include <math.h>
#include <string.h>

static test_op linear(int64_t rows, int64_t k_size, int64_t columns) {
    return (test_op){&bz_op_linear, .in = {{BZ_SHAPE(rows, k_size)},
                                           {BZ_SHAPE(columns, k_size), .is_constant = true},
                                           {BZ_SHAPE(columns), .is_constant = true}}};
}

// A square window with equal padding all round.
static test_op conv(brazen_shape x, int64_t filters, int size, int stride, int pad, int groups) {
    return (test_op){&bz_op_conv,
                     {.window = {{size, size}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}},
                      .groups = groups},
                     {{x},
                      {BZ_SHAPE(filters, size, size, x.dims[3] / groups), .is_constant = true},
                      {BZ_SHAPE(filters), .is_constant = true}}};
}

static test_op lopsided(test_op op, bz_pad_mode mode) {
    op.params.window.pad_before[0] = 0;
    op.params.window.pad_before[1] = 4;
    op.params.window.pad_after[0] = 3;
    op.params.pad_mode = mode;
    op.params.relu_input = true;
    return op;
}

static test_op attention(int64_t heads, int64_t queries, int64_t keys, int64_t head_size,
                         int64_t value_size) {
    return (test_op){&bz_op_attention,
                     {.scale = 0.7},
                     {{BZ_SHAPE(2, heads, queries, head_size), .amplitude = 3},
                      {BZ_SHAPE(2, heads, keys, head_size)},
                      {BZ_SHAPE(2, heads, keys, value_size)}}};
}

TEST(linear_is_right_for_every_tile_shape) {
    for (int64_t rows = 1; rows <= 7; rows++)
        test_cpu_op(linear(rows, 9, 16 * rows - rows % 2 * 3));
    for (int64_t vectors = 1; vectors <= 4; vectors++) test_cpu_op(linear(11, 5, 16 * vectors));
    test_cpu_op(linear(1, 1, 1));
}

TEST(linear_is_right_across_tasks_and_passes) {
    test_cpu_op(linear(401, 7, 80));
    test_cpu_op(linear(9, 3, 1100));
    test_op deep = linear(27, 4200, 16);
    deep.tolerance = 5e-6;
    test_cpu_op(deep);
    test_cpu_op(linear(8, 1030, 70));
}

TEST(linear_normalizes_its_input) {
    test_op op = linear(37, 83, 32);
    op.params = (bz_op_params){.normalize_input = true, .epsilon = 1e-2};
    test_cpu_op(op);
}

TEST(nan_survives_a_fused_relu) {
    test_op op = linear(20, 8, 32);
    op.in[0].special = NAN, op.in[0].special_count = 5;
    test_cpu_op(op);
}

TEST(weights_are_rounded_to_the_type_of_the_input) {
    const test_op ops[] = {linear(5, 20, 7), conv(BZ_SHAPE(1, 24, 24, 32), 32, 3, 1, 1, 1),
                           conv(BZ_SHAPE(1, 5, 5, 6), 6, 3, 1, 1, 6)};
    for (int i = 0; i < 2 * BZ_COUNT(ops); i++) {
        test_op op = ops[i / 2];
        bz_graph *graph = bz_graph_create();
        brazen_tensor inputs[1];
        const brazen_dtype narrow = op.in[0].dtype = i % 2 ? BRAZEN_F16 : BRAZEN_BF16;
        bz_view in[3];
        for (int k = 0; k < 3; k++) in[k] = test_cpu_operand(graph, op.in[k], inputs);
        const bz_view wide = bz_emit(graph, op.op, &op.params, in, 3);
        in[1] = bz_materialize(graph, in[1], narrow);
        const bz_view rounded = bz_emit(graph, op.op, &op.params, in, 3);
        bz_add_output(graph, "same", BRAZEN_BOOL, bz_binary(graph, BZ_EQUAL, wide, rounded));
        EXPECT_OK(bz_graph_status(graph, err));
        test_tensors given = {{inputs[0]}, 1}, same = test_run_graph(graph, "cpu", &given);
        assert_null(memchr(same.items[0].data, 0, brazen_tensor_bytes(&same.items[0])));
        test_free_tensors(&same);
        bz_graph_destroy(graph);
    }
}

TEST(matmul_takes_batches_constants_and_integers) {
    test_cpu_op((test_op){&bz_op_matmul, .in = {{BZ_SHAPE(3, 13, 21)}, {BZ_SHAPE(3, 70, 21)}}});
    test_cpu_op((test_op){&bz_op_matmul,
                          .in = {{BZ_SHAPE(2, 8, 6)}, {BZ_SHAPE(2, 32, 6), .is_constant = true}}});
    test_cpu_op((test_op){&bz_op_matmul,
                          .in = {{BZ_SHAPE(2, 8, 6), .is_constant = true}, {BZ_SHAPE(2, 3, 6)}}});
    test_cpu_op((test_op){
        &bz_op_matmul, .in = {{BZ_SHAPE(2, 4, 6), BRAZEN_I32}, {BZ_SHAPE(2, 5, 6), BRAZEN_I32}}});
}

TEST(conv_takes_any_window) {
    test_cpu_op(conv(BZ_SHAPE(2, 9, 8, 5), 16, 1, 1, 0, 1));
    test_cpu_op(conv(BZ_SHAPE(2, 9, 8, 5), 7, 1, 2, 0, 1));
    test_cpu_op(conv(BZ_SHAPE(1, 19, 22, 3), 32, 7, 2, 3, 1));
    test_cpu_op(conv(BZ_SHAPE(1, 12, 17, 3), 9, 4, 4, 0, 1));
    test_cpu_op(conv(BZ_SHAPE(2, 6, 5, 12), 48, 3, 1, 1, 3));
    test_cpu_op(conv(BZ_SHAPE(1, 6, 5, 4), 8, 3, 1, 1, 4));
    test_cpu_op(conv(BZ_SHAPE(1, 5, 4, 260), 16, 3, 2, 1, 1));
    test_cpu_op(conv(BZ_SHAPE(1, 5, 4, 100), 16, 3, 2, 1, 1));
    test_op op = conv(BZ_SHAPE(2, 9, 8, 5), 6, 2, 1, 1, 1);
    op.params.window.dilation[0] = op.params.window.stride[1] = 2;
    op.params.window.dilation[1] = 3;
    test_cpu_op(lopsided(op, BZ_PAD_CONSTANT));
    test_cpu_op(lopsided(op, BZ_PAD_EDGE));
}

TEST(conv_copies_only_the_windows_that_reach_the_padding) {
    test_cpu_op(conv(BZ_SHAPE(2, 27, 31, 16), 5, 3, 2, 1, 1));
    test_cpu_op(conv(BZ_SHAPE(1, 22, 20, 32), 6, 3, 2, 1, 2));
    test_op op = conv(BZ_SHAPE(1, 20, 420, 16), 3, 2, 2, 1, 1);
    op.params.pad_mode = BZ_PAD_EDGE;
    test_cpu_op(op);
}

TEST(conv_skips_the_padding_of_wide_dilations) {
    for (int dilation = 5; dilation <= 15; dilation += 10) {
        test_op op = conv(BZ_SHAPE(2, 7, 14, 128), 18, 3, 1, dilation, 2);
        op.params.window.dilation[0] = op.params.window.dilation[1] = dilation;
        test_cpu_op(op);
        op.in[1].shape.dims[0] = op.in[2].shape.dims[0] = 32;
        op.params.window.stride[0] = 2;
        test_cpu_op(op);
    }
}

// Each case runs with BF16 operands too.
TEST(bf16_conv_gathers_any_window) {
    test_cpu_op(conv(BZ_SHAPE(2, 15, 14, 3), 16, 4, 1, 2, 1));
    test_cpu_op(conv(BZ_SHAPE(1, 7, 6, 12), 64, 3, 2, 1, 2));
    test_cpu_op(conv(BZ_SHAPE(2, 9, 70, 1), 16, 3, 1, 1, 1));
    test_cpu_op(conv(BZ_SHAPE(1, 6, 9, 46), 32, 3, 2, 1, 1));
    test_cpu_op(conv(BZ_SHAPE(1, 5, 5, 2), 530, 3, 1, 1, 1));
    test_op op = conv(BZ_SHAPE(2, 9, 8, 6), 20, 3, 1, 1, 1);
    op.in[0].special = -NAN;
    op.in[0].special_count = 1;
    op.params.relu_input = true;
    test_cpu_op(lopsided(op, BZ_PAD_EDGE));
    op.params.window.dilation[0] = op.params.window.stride[1] = op.params.window.dilation[1] = 2;
    test_cpu_op(lopsided(op, BZ_PAD_CONSTANT));
}

TEST(conv_takes_weights_that_are_computed) {
    for (int groups = 1; groups <= 4; groups += 3) {
        test_op op = conv(BZ_SHAPE(1, 6, 7, 4), 4, 3, 1, 1, groups);
        op.in[1].is_constant = op.in[2].is_constant = false;
        test_cpu_op(op);
    }
}

TEST(winograd_is_accurate_on_ragged_tiles) {
    const test_op ops[] = {conv(BZ_SHAPE(1, 23, 26, 19), 21, 3, 1, 1, 1),
                           conv(BZ_SHAPE(1, 11, 13, 40), 70, 3, 1, 1, 1),
                           lopsided(conv(BZ_SHAPE(2, 13, 15, 16), 16, 3, 1, 0, 1), BZ_PAD_EDGE),
                           lopsided(conv(BZ_SHAPE(1, 9, 8, 48), 48, 3, 1, 0, 1), BZ_PAD_CONSTANT)};
    for (int i = 0; i < BZ_COUNT(ops); i++) {
        test_op op = ops[i];
        op.tolerance = 5e-6;
        test_cpu_op(op);
    }
}

static test_op oblong_conv(int height, int width, int dilation) {
    test_op op = conv(BZ_SHAPE(1, 23, 21, 52), 72, 1, 1, 0, 1);
    const int pads[] = {height / 2 * dilation, width / 2 * dilation};
    op.params.window = (bz_window){
        {height, width}, {1, 1}, {dilation, dilation}, {pads[0], pads[1]}, {pads[0], pads[1]}};
    op.in[1].shape = BZ_SHAPE(72, height, width, 52);
    op.tolerance = 8e-6;
    return op;
}

// Smaller than this, the direct way would take them.
TEST(winograd_takes_lines_long_windows_and_dilations) {
    const int windows[][3] = {{3, 1, 1}, {1, 7, 1}, {2, 2, 1}, {5, 3, 1}, {3, 3, 2}, {1, 3, 3}};
    for (int i = 0; i < BZ_COUNT(windows); i++) {
        test_op op = oblong_conv(windows[i][0], windows[i][1], windows[i][2]);
        op.in[0].special = NAN;
        op.in[0].special_count = i % 2;
        test_cpu_op(op);
    }
}

TEST(depthwise_takes_any_window) {
    for (int size = 2; size <= 7; size++)
        for (int stride = 1; stride <= 2; stride++)
            test_cpu_op(conv(BZ_SHAPE(1, 5, 19 + size, 18), 18, size, stride, size / 2, 18));
    test_cpu_op(conv(BZ_SHAPE(2, 17, 4, 80), 80, 3, 1, 1, 80));
    test_cpu_op(conv(BZ_SHAPE(1, 16, 121, 3), 3, 3, 2, 1, 3));
    test_cpu_op(conv(BZ_SHAPE(1, 2, 3, 4), 4, 3, 1, 9, 4));
    test_op op = conv(BZ_SHAPE(1, 6, 61, 5), 5, 3, 1, 1, 5);
    op.params.window.dilation[0] = op.params.window.dilation[1] = 2;
    test_cpu_op(lopsided(op, BZ_PAD_CONSTANT));
    test_cpu_op(lopsided(op, BZ_PAD_EDGE));
}

TEST(depthwise_takes_dilations_and_several_filters_for_a_channel) {
    for (int pad = 0; pad <= 4; pad += 1 + pad) {
        test_op op = conv(BZ_SHAPE(1, 8, 29, 9), 9, 3, 1, pad, 9);
        op.params.window.dilation[0] = op.params.window.dilation[1] = 3;
        test_cpu_op(op);
    }
    test_cpu_op(conv(BZ_SHAPE(2, 6, 17, 25), 75, 3, 2, 1, 25));
}

TEST(winograd_takes_groups) {
    test_cpu_op(conv(BZ_SHAPE(1, 16, 15, 48), 48, 3, 1, 1, 2));
    test_op op = conv(BZ_SHAPE(1, 19, 22, 84), 96, 3, 1, 1, 3);
    op.in[0].special = NAN;
    op.in[0].special_count = 1;
    op.tolerance = 5e-6;
    test_cpu_op(op);
}

TEST(narrow_groups_keep_to_their_own_channels) {
    for (int size = 2; size <= 16; size *= 2) {
        for (int stride = 1; stride <= 2; stride++) {
            test_op op = conv(BZ_SHAPE(1, 4, 17, 5 * size), 5 * size, 3, stride, 1, 5);
            op.in[0].special = NAN;
            op.in[0].special_count = 2;
            test_cpu_op(stride == 1 && size == 4 ? lopsided(op, BZ_PAD_EDGE) : op);
        }
    }
}

TEST(attention_is_right_across_blocks_of_keys_and_queries) {
    test_cpu_op(attention(2, 70, 101, 16, 16));
    test_cpu_op(attention(3, 1, 1, 5, 7));
    test_cpu_op(attention(1, 9, 6, 3, 300));
    test_cpu_op(attention(1, 4, 0, 3, 2));
}

TEST(attention_takes_masks_and_keeps_nan) {
    const float specials[] = {-INFINITY, -65504, NAN};
    for (int i = 0; i < BZ_COUNT(specials); i++) {
        for (int64_t keys = 2; keys <= 60; keys += 58) {
            test_op op = attention(2, 19, keys, 8, 8);
            op.in[3] = (test_operand){BZ_SHAPE(2, 2, 19, keys), .special = specials[i],
                                      .special_count = i == 0   ? 100 * keys
                                                       : i == 1 ? (keys - 2) * 40
                                                                : 9};
            test_cpu_op(op);
        }
    }
}

TEST(attention_adds_two_terms_of_a_bias) {
    for (int masks = 0; masks < 2; masks++) {
        test_op op = attention(2, 19, 61, 8, 8);
        op.in[3] = (test_operand){BZ_SHAPE(2, 2, 19, 61), .amplitude = 4};
        op.in[4] = (test_operand){op.in[3].shape, .special = -INFINITY, .special_count = 900};
        op.params.bias_masks = masks;
        test_cpu_op(op);
    }
}

TEST(bf16_products_take_odd_sizes_and_strides) {
    const int64_t sizes[][3] = {{13, 2, 70},    {13, 9, 70},   {13, 70, 70},
                                {13, 4400, 70}, {1, 32, 16},   {16, 64, 32},
                                {17, 34, 48},   {33, 96, 200}, {401, 30, 80}};
    for (int i = 0; i < BZ_COUNT(sizes); i++) {
        test_op op = linear(sizes[i][0], sizes[i][1], sizes[i][2]);
        op.in[0].special = NAN, op.in[0].special_count = i == 6;
        op.in[0].dtype = op.in[1].dtype = BRAZEN_BF16;
        op.tolerance = 5e-6;
        test_cpu_op(op);
    }
}

TEST(bf16_attention_errs_only_by_its_rounded_weights) {
    const test_op ops[] = {attention(2, 70, 201, 16, 21), attention(1, 3, 1, 2, 2),
                           attention(1, 5, 8, 3, 4), attention(1, 20, 803, 64, 64)};
    for (int i = 0; i < BZ_COUNT(ops); i++) {
        test_op op = ops[i];
        op.in[0].dtype = op.in[1].dtype = op.in[2].dtype = BRAZEN_BF16;
        op.in[1].special = NAN, op.in[1].special_count = i == 0;
        op.tolerance = 0x1p-8; // the spacing of BF16 numbers
        test_cpu_op(op);
    }
}

TEST(bf16_attention_takes_a_bias_and_masks) {
    const float specials[] = {-INFINITY, -3e38F, NAN};
    for (int i = 0; i < 2 * BZ_COUNT(specials); i++) {
        test_op op = attention(2, 19, 61, 8, 8);
        op.in[0].dtype = op.in[1].dtype = op.in[2].dtype = BRAZEN_BF16;
        op.in[3] =
            (test_operand){BZ_SHAPE(2, 2, 19, 61), BRAZEN_F32, .amplitude = 4,
                           .special = specials[i / 2], .special_count = i / 2 == 2 ? 9 : 20000};
        op.params.bias_masks = i % 2;
        op.tolerance = 0x1p-8;
        test_cpu_op(op);
    }
}

static void check_optimized(brazen_graph *source) {
    bz_graph *graph = test_specialize(source);
    EXPECT_OK(bz_optimize(graph, &(bz_pass_options){BRAZEN_F32}, err));
    test_tensors inputs = test_random_inputs(graph, 1);
    test_cpu_graph(graph, inputs.items, 2e-6);
    test_free_tensors(&inputs);
    bz_graph_destroy(graph);
    brazen_graph_destroy(source);
}

// The last product's output would take the place of the first's input, were that not kept.
TEST(products_run_inside_the_depthwise_convolutions_that_read_them) {
    const struct {
        int height, width, channels, first_size, size, stride;
    } cases[] = {{31, 30, 72, 1, 3, 1},
                 {9, 118, 20, 1, 3, 2},
                 {14, 14, 136, 1, 5, 1},
                 {33, 16, 16, 3, 3, 2},
                 {4, 5, 8, 1, 7, 1}};
    for (int i = 0; i < BZ_COUNT(cases); i++) {
        const int channels = cases[i].channels, size = cases[i].size, first = cases[i].first_size;
        check_optimized(test_parse(
            "x = input f32[2,3,%d,%d]\n u = random f32[5,3,1,1]\n v = random f32[%d,5,%d,%d]\n"
            "w = random f32[%d,1,%d,%d]\n z = random f32[6,%d,1,1]\n"
            "wide = HardSwish(Conv(Relu(Conv(x, u)), v, auto_pad=\"SAME_UPPER\"))\n"
            "h = Conv(wide, w, group=%d, strides=[%d,%d], auto_pad=\"SAME_UPPER\")\n"
            "y = Conv(Clip(h, 0.0, 6.0), z)\n output y",
            cases[i].height, cases[i].width, channels, first, first, channels, size, size, channels,
            channels, cases[i].stride, cases[i].stride));
    }
}

TEST(winograd_reads_the_planes_of_a_volume_where_they_lie) {
    for (int channels = 16; channels <= 20; channels += 4)
        check_optimized(test_parse("x = input f32[2,2,3,12,13]\n u = random f32[%d,2,1,1,1]\n w = "
                                   "random f32[32,%d,3,3,3]\n"
                                   "y = Conv(Tanh(Conv(x, u)), w, pads=[1,1,1,1,1,1])\n output y",
                                   channels, channels));
}

TEST(gates_and_joins_run_inside_the_products_that_read_them) {
    static const char *const middles[] = {
        "Mul(Concat(a, b, axis=1), Sigmoid(GlobalAveragePool(Concat(b, a, axis=1))))",
        "Relu(Add(Mul(Concat(a, b, axis=1), s), s))", "Concat(a, b, axis=1)"};
    for (int i = 0; i < BZ_COUNT(middles); i++)
        check_optimized(test_parse(
            "x = input f32[2,3,15,14]\n u = random f32[16,3,3,3]\n v = random f32[24,16,3,3]\n"
            "s = random f32[40,1,1]\n w = random f32[21,40,1,1]\n a = Relu(Conv(x, u))\n"
            "b = Conv(a, v, pads=[1,1,1,1])\n y = Conv(%s, w)\n output y",
            middles[i]));
}

TEST(squares_run_inside_the_sums_that_read_them) {
    const int sizes[][2] = {{70, 20}, {9, 300}};
    for (int i = 0; i < BZ_COUNT(sizes); i++)
        check_optimized(test_parse("x = input f32[2,%d,5]\n w = random f32[5,%d]\n"
                                   "h = Tanh(MatMul(x, w))\n"
                                   "y = Add(h, ReduceL2(h, [1]))\n output y",
                                   sizes[i][0], sizes[i][1]));
}

// Nine in ten are zero. The sizes leave every count of vectors, and parts of stretches of K.
TEST(products_skip_the_zeros_that_a_relu_leaves) {
    const int sizes[][3] = {{25, 32, 64},  {30, 75, 104}, {26, 130, 149}, {210, 40, 200},
                            {24, 33, 224}, {24, 64, 176}, {24, 36, 900}};
    static const char *const endings[] = {"Identity(h)", "Clip(Add(h, s), 0.0, 6.0)",
                                          "Mul(Tanh(h), s)"};
    for (int i = 0; i < BZ_COUNT(sizes); i++)
        check_optimized(test_parse("x = input f32[%d,%d]\n s = input f32[%d,%d]\n"
                                   "w = random f32[%d,%d]\n h = MatMul(Relu(Sub(x, 0.8)), w)\n"
                                   "y = %s\n output y",
                                   sizes[i][0], sizes[i][1], sizes[i][0], sizes[i][2], sizes[i][1],
                                   sizes[i][2], endings[i % BZ_COUNT(endings)]));
    // It would otherwise run inside the depthwise convolution.
    check_optimized(test_parse("x = input f32[1,128,5,6]\n w = random f32[128,128,1,1]\n"
                               "v = random f32[128,1,3,3]\n h = Tanh(Conv(Relu(Sub(x, 0.8)), w))\n"
                               "y = Conv(h, v, group=128, pads=[1,1,1,1])\n output y"));
    const test_op ops[] = {conv(BZ_SHAPE(1, 11, 12, 40), 128, 3, 2, 1, 1),
                           conv(BZ_SHAPE(1, 5, 6, 80), 256, 1, 1, 0, 2)};
    for (int i = 0; i < BZ_COUNT(ops); i++) {
        test_op op = ops[i];
        op.in[0].special_count = 3 * bz_elements(op.in[0].shape);
        test_cpu_op(op);
    }
}

TEST(zero_times_an_infinite_weight_is_still_nan) {
    test_op op = linear(24, 32, 128);
    op.in[0].special_count = 3 * bz_elements(op.in[0].shape);
    op.in[1].special = INFINITY, op.in[1].special_count = 1;
    test_cpu_op(op);
}

// One thread skips the zeros, and many, with few rows each, add them.
TEST(sums_that_underflow_have_the_same_sign_on_any_threads) {
    enum { ROWS = 48, K_SIZE = 32, COLUMNS = 128 };
    static float x[ROWS][K_SIZE], weights[COLUMNS][K_SIZE], bias[COLUMNS];
    for (int i = 0; i < ROWS; i++) x[i][0] = 1e-30F;
    for (int j = 0; j < COLUMNS; j++) weights[j][0] = -1e-30F, weights[j][1] = 1;
    test_op op = linear(ROWS, K_SIZE, COLUMNS);
    op.in[1].data = weights, op.in[2].data = bias;
    bz_graph *graph = bz_graph_create();
    brazen_tensor input;
    bz_view in[3];
    for (int i = 0; i < 3; i++) in[i] = test_cpu_operand(graph, op.in[i], &input);
    input.data = x;
    bz_add_output(graph, "y", BRAZEN_F32, bz_emit(graph, op.op, &op.params, in, 3));
    test_cpu_graph(graph, &input, 0);
    bz_graph_destroy(graph);
}

// Few tiles and many filters, which many threads take by stages.
TEST(winograd_shares_out_its_points) {
    const int sides[] = {7, 13};
    for (int i = 0; i < BZ_COUNT(sides); i++)
        check_optimized(test_parse("x = input f32[1,44,%d,%d]\n w = random f32[76,44,3,3]\n"
                                   "y = Relu(Conv(x, w, pads=[1,1,1,1]))\n output y",
                                   sides[i], sides[i] + 1));
}

// relu(op + addend), and that under a ceiling, to dense outputs, as a matrix unit's drain does it.
static void check_drained(test_op op, brazen_dtype addend_type, brazen_dtype type,
                          bool has_ceiling) {
    bz_graph *graph = bz_graph_create();
    brazen_tensor inputs[2];
    bz_view in[3];
    op.in[0].dtype = op.in[1].dtype = BRAZEN_BF16;
    for (int i = 0; i < 3; i++) in[i] = test_cpu_operand(graph, op.in[i], inputs);
    bz_view y = bz_emit(graph, op.op, &op.params, in, 3);
    if (addend_type)
        y = bz_binary(graph, BZ_ADD, y,
                      test_cpu_operand(graph, (test_operand){y.shape, addend_type}, inputs));
    y = bz_unary(graph, BZ_RELU, y);
    if (has_ceiling) y = bz_binary(graph, BZ_MIN, y, bz_float_constant(graph, 6));
    bz_add_output(graph, "y", type, y);
    EXPECT_OK(bz_optimize(graph, &(bz_pass_options){BRAZEN_BF16}, err));
    test_cpu_graph(graph, inputs, 1e-3);
    bz_graph_destroy(graph);
}

TEST(bf16_products_store_through_a_skip_and_a_clamp) {
    test_op dilated = conv(BZ_SHAPE(1, 9, 11, 6), 32, 3, 1, 2, 1);
    dilated.params.window.dilation[0] = dilated.params.window.dilation[1] = 2;
    const test_op ops[] = {linear(75, 40, 101),
                           linear(17, 1100, 48),
                           conv(BZ_SHAPE(1, 21, 20, 8), 40, 3, 1, 1, 1),
                           conv(BZ_SHAPE(2, 48, 5, 4), 16, 3, 1, 1, 1),
                           conv(BZ_SHAPE(2, 9, 8, 12), 40, 3, 2, 1, 2),
                           dilated};
    const brazen_dtype addends[] = {0, BRAZEN_BF16, BRAZEN_F32};
    for (int i = 0; i < BZ_COUNT(ops); i++)
        for (int j = 0; j < BZ_COUNT(addends); j++)
            check_drained(ops[i], addends[j], (i + j) % 2 ? BRAZEN_F32 : BRAZEN_BF16, i % 3 == j);
}

// The second size has more keys than one block takes.
TEST(attention_takes_terms_for_lines_and_columns_of_keys) {
    const int sizes[][2] = {{5, 6}, {23, 19}};
    for (int i = 0; i < BZ_COUNT(sizes); i++) {
        const int height = sizes[i][0], width = sizes[i][1];
        check_optimized(test_parse(
            "q = input f32[1,2,21,8]\n k = input f32[1,2,%d,8]\n"
            "lines = input f32[1,2,21,%d,1]\n columns = input f32[1,2,21,1,%d]\n"
            "y = Attention(q, k, k, Reshape(Add(lines, columns), [1,2,21,-1]))\n output y",
            height * width, height, width));
    }
}

TEST(activations_and_their_near_misses_follow_a_product) {
    static const char *const activations[] = {
        "HardSwish(h)",       "Mul(h, HardSigmoid(h))", "Mul(HardSigmoid(h, alpha=0.16666667), h)",
        "Mul(h, Sigmoid(h))", "Mul(h, Sigmoid(x))",     "Clip(h, 0.0, 6.0)",
        "Clip(h, 0.0, 5.0)",  "Gelu(Add(x, h))",        "Add(Tanh(h), x)"};
    for (int i = 0; i < 2 * BZ_COUNT(activations); i++) {
        const int width = i % 2 ? 32 : 21;
        check_optimized(test_parse("x = input f32[9,%d]\n w = random f32[%d,%d]\n"
                                   "h = MatMul(x, Mul(w, 20.0))\n y = %s\n output y",
                                   width, width, width, activations[i / 2]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(linear_is_right_for_every_tile_shape),
        cmocka_unit_test(linear_is_right_across_tasks_and_passes),
        cmocka_unit_test(linear_normalizes_its_input),
        cmocka_unit_test(nan_survives_a_fused_relu),
        cmocka_unit_test(weights_are_rounded_to_the_type_of_the_input),
        cmocka_unit_test(matmul_takes_batches_constants_and_integers),
        cmocka_unit_test(conv_takes_any_window),
        cmocka_unit_test(conv_copies_only_the_windows_that_reach_the_padding),
        cmocka_unit_test(conv_skips_the_padding_of_wide_dilations),
        cmocka_unit_test(bf16_conv_gathers_any_window),
        cmocka_unit_test(conv_takes_weights_that_are_computed),
        cmocka_unit_test(winograd_is_accurate_on_ragged_tiles),
        cmocka_unit_test(winograd_takes_lines_long_windows_and_dilations),
        cmocka_unit_test(depthwise_takes_any_window),
        cmocka_unit_test(depthwise_takes_dilations_and_several_filters_for_a_channel),
        cmocka_unit_test(winograd_takes_groups),
        cmocka_unit_test(narrow_groups_keep_to_their_own_channels),
        cmocka_unit_test(winograd_reads_the_planes_of_a_volume_where_they_lie),
        cmocka_unit_test(attention_is_right_across_blocks_of_keys_and_queries),
        cmocka_unit_test(attention_takes_masks_and_keeps_nan),
        cmocka_unit_test(attention_adds_two_terms_of_a_bias),
        cmocka_unit_test(attention_takes_terms_for_lines_and_columns_of_keys),
        cmocka_unit_test(bf16_products_take_odd_sizes_and_strides),
        cmocka_unit_test(bf16_attention_errs_only_by_its_rounded_weights),
        cmocka_unit_test(bf16_attention_takes_a_bias_and_masks),
        cmocka_unit_test(products_run_inside_the_depthwise_convolutions_that_read_them),
        cmocka_unit_test(gates_and_joins_run_inside_the_products_that_read_them),
        cmocka_unit_test(squares_run_inside_the_sums_that_read_them),
        cmocka_unit_test(products_skip_the_zeros_that_a_relu_leaves),
        cmocka_unit_test(zero_times_an_infinite_weight_is_still_nan),
        cmocka_unit_test(sums_that_underflow_have_the_same_sign_on_any_threads),
        cmocka_unit_test(winograd_shares_out_its_points),
        cmocka_unit_test(bf16_products_store_through_a_skip_and_a_clamp),
        cmocka_unit_test(activations_and_their_near_misses_follow_a_product),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
