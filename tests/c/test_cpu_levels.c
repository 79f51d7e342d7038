// The CPU on 8-bit levels: products, and the epilogues that quantise.
#include "support/test.h"
#include "support/test_cpu.h"
#include "support/test_graph.h"

#include "passes/tools/levels.h"

#include <math.h>
#include <string.h>

static const brazen_dtype level_types[] = {BRAZEN_U8, BRAZEN_I8, BRAZEN_F8};

// An amplitude of 128 reaches every level, since a U8 takes the negative ones round.
static test_op product(const bz_op *op, brazen_dtype dtype, brazen_shape x, brazen_shape w) {
    const brazen_dtype weights = dtype == BRAZEN_F8 ? BRAZEN_F8 : BRAZEN_I8;
    const brazen_shape columns = BZ_SHAPE(w.dims[0]);
    return (test_op){op, .in = {{x, dtype, .amplitude = 128},
                                {w, weights, true, .amplitude = w.dims[0] % 2 ? 128 : 70},
                                {columns, BRAZEN_F32, true},
                                {columns, BRAZEN_F32, true, .amplitude = 1e-4F}}};
}

static test_op linear(brazen_dtype dtype, int64_t rows, int64_t k_size, int64_t columns) {
    return product(&bz_op_linear, dtype, BZ_SHAPE(rows, k_size), BZ_SHAPE(columns, k_size));
}

static test_op conv(brazen_dtype dtype, brazen_shape x, int64_t filters, int size, int stride,
                    int pad, int groups) {
    test_op op = product(&bz_op_conv, dtype, x, BZ_SHAPE(filters, size, size, x.dims[3] / groups));
    op.params =
        (bz_op_params){.window = {{size, size}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}},
                       .groups = groups,
                       .fill = dtype == BRAZEN_F8 ? 0 : 37};
    op.tolerance = dtype == BRAZEN_F8 ? 1e-5 : 0;
    return op;
}

TEST(linear_takes_levels_of_every_type_and_size) {
    for (int i = 0; i < BZ_COUNT(level_types); i++) {
        for (int64_t rows = 1; rows <= 7; rows += 1 + i)
            test_cpu_op(linear(level_types[i], rows, 8 + rows, 16 * rows - rows % 2 * 3));
        test_cpu_op(linear(level_types[i], 1, 1, 1));
        test_cpu_op(linear(level_types[i], 401, 64, 24));
        test_cpu_op(linear(level_types[i], 35, 4200, 17));
    }
}

TEST(conv_takes_levels_with_any_window) {
    for (int i = 0; i < BZ_COUNT(level_types); i++) {
        const brazen_dtype dtype = level_types[i];
        test_cpu_op(conv(dtype, BZ_SHAPE(2, 9, 8, 8), 7, 1, 2, 0, 1));
        test_cpu_op(conv(dtype, BZ_SHAPE(1, 9, 8, 6), 8, 1, 2, 1, 2));
        test_cpu_op(conv(dtype, BZ_SHAPE(1, 19, 22, 3), 32, 7, 2, 3, 1));
        test_cpu_op(conv(dtype, BZ_SHAPE(1, 7, 9, 8), 9, 3, 1, 0, 1));
        test_cpu_op(conv(dtype, BZ_SHAPE(2, 6, 5, 15), 48, 3, 1, 1, 3));
        test_cpu_op(conv(dtype, BZ_SHAPE(2, 13, 12, 64), 40, 3, 1, 1, 1));
        test_cpu_op(conv(dtype, BZ_SHAPE(3, 16, 17, 32), 16, 3, 1, 1, 1));
        test_cpu_op(conv(dtype, BZ_SHAPE(1, 9, 11, 72), 72, 3, 1, 1, 72));
        test_cpu_op(conv(dtype, BZ_SHAPE(2, 16, 15, 5), 5, 5, 2, 2, 5));
        test_op lopsided = conv(dtype, BZ_SHAPE(2, 6, 7, 12), 20, 3, 1, 0, 1);
        lopsided.params.window = (bz_window){{3, 3}, {1, 2}, {2, 3}, {0, 4}, {3, 1}};
        test_cpu_op(lopsided);
        lopsided.params.pad_mode = BZ_PAD_EDGE;
        test_cpu_op(lopsided);
    }
}

TEST(weights_may_be_bytes_less_a_zero_point) {
    for (int i = 0; i < 2; i++) {
        const brazen_dtype dtype = level_types[i];
        test_op ops[] = {linear(dtype, 37, 131, 70),
                         conv(dtype, BZ_SHAPE(1, 9, 8, 3), 16, 3, 2, 1, 1),
                         conv(dtype, BZ_SHAPE(2, 6, 5, 16), 48, 3, 1, 1, 2),
                         conv(dtype, BZ_SHAPE(1, 9, 11, 24), 24, 3, 1, 1, 24)};
        for (test_op *op = ops; op < ops + BZ_COUNT(ops); op++) {
            op->in[1].dtype = BRAZEN_I16, op->in[1].amplitude = 255;
            test_cpu_op(*op);
        }
    }
}

TEST(large_3x3_convs_keep_their_exact_sums) {
    for (int i = 0; i < 2; i++) {
        const brazen_dtype dtype = level_types[i];
        test_cpu_op(conv(dtype, BZ_SHAPE(1, 23, 26, 34), 70, 3, 1, 1 + i, 1));
        test_op op = conv(dtype, BZ_SHAPE(3, 18, 14, 48), 41, 3, 1, i, 1);
        op.params.pad_mode = BZ_PAD_EDGE;
        op.in[1].dtype = BRAZEN_I16, op.in[1].amplitude = 255;
        test_cpu_op(op);
    }
}

// Winograd's method holds the sums of 226 channels of such weights, and not those of 228.
TEST(the_largest_sums_of_a_3x3_conv_are_exact) {
    enum { FILTERS = 16, MOST_CHANNELS = 228 };
    static int8_t weights[FILTERS * 9 * MOST_CHANNELS];
    memset(weights, -128, sizeof weights);
    for (int i = 0; i < 4; i++) {
        const brazen_shape x = BZ_SHAPE(1, 20, 20, i < 2 ? 226 : MOST_CHANNELS);
        test_op op = conv(level_types[i % 2], x, FILTERS, 3, 1, 1, 1);
        op.in[0].special = i % 2 ? -128 : 255, op.in[0].special_count = 20 * (int)bz_elements(x);
        op.in[1].data = weights;
        test_cpu_op(op);
    }
}

TEST(matmul_takes_levels_on_both_sides) {
    static const float zero_points[][2] = {{0, 255}, {-128, 131}, {255, -128}, {127, -3}};
    const int64_t sizes[][3] = {{13, 32, 70}, {7, 301, 19}, {1, 1, 1}, {400, 17, 64}};
    for (int i = 0; i < 8; i++) {
        const int64_t rows = sizes[i / 2][0], k_size = sizes[i / 2][1], columns = sizes[i / 2][2];
        const bool is_turned = i % 2;
        const test_operand operands[] = {
            {BZ_SHAPE(3, rows, k_size), level_types[i / 2 % 2], .amplitude = 128},
            {is_turned ? BZ_SHAPE(3, k_size, columns) : BZ_SHAPE(3, columns, k_size),
             level_types[i / 4], .amplitude = 128},
            {BZ_SHAPE(columns), BRAZEN_F32, true},
            {BZ_SHAPE(columns), BRAZEN_F32, true, .amplitude = 1e-4F},
            {BZ_SHAPE(2), BRAZEN_F32, true, .data = zero_points[i / 2]}};
        bz_graph *graph = bz_graph_create();
        brazen_tensor inputs[2];
        bz_view in[5];
        for (int k = 0; k < 5; k++) in[k] = test_cpu_operand(graph, operands[k], inputs);
        if (is_turned) in[1] = bz_transpose(graph, in[1], (int[]){0, 2, 1});
        bz_add_output(graph, "y", BRAZEN_F32, bz_emit(graph, &bz_op_matmul, NULL, in, 5));
        test_cpu_graph(graph, inputs, 1e-7);
        bz_graph_destroy(graph);
    }
}

// Instructions that add neighbouring products in 16 bits would saturate here.
TEST(sums_of_the_largest_levels_are_exact) {
    enum { K_SIZE = 260, COLUMNS = 16 };
    static int8_t weights[COLUMNS][K_SIZE];
    static float ones[COLUMNS], zeros[COLUMNS];
    for (int n = 0; n < COLUMNS; n++) {
        ones[n] = 1;
        for (int k = 0; k < K_SIZE; k++) weights[n][k] = (int8_t)(k > 64 ? 1 : n % 2 ? 127 : -128);
    }
    for (int i = 0; i < 2; i++) {
        test_op op = linear(level_types[i], 7, K_SIZE, COLUMNS);
        op.in[0].special = i ? -128 : 255, op.in[0].special_count = 7 * K_SIZE;
        op.in[1].data = weights, op.in[2].data = zeros, op.in[3].data = ones;
        bz_graph *graph = bz_graph_create();
        brazen_tensor inputs[1];
        bz_view in[4];
        for (int k = 0; k < 4; k++) in[k] = test_cpu_operand(graph, op.in[k], inputs);
        bz_add_output(graph, "y", BRAZEN_F32, bz_emit(graph, op.op, NULL, in, 4));
        test_cpu_graph(graph, inputs, 0);
        bz_graph_destroy(graph);
    }
}

// Without VNNI, x86 multiplies a window of the levels, and adds what lies outside it one by one.
TEST(levels_far_from_the_rest_are_multiplied_exactly) {
    enum { PIXELS = 19 * 20, CHANNELS = 140 };
    static uint8_t x[PIXELS * CHANNELS];
    const int centres[] = {20, 128, 190, 250};
    for (int i = 0; i < 2 * BZ_COUNT(centres); i++) {
        uint64_t seed = (uint64_t)i;
        const int spread = 10 + 15 * (i % 4); // one for each width of window
        for (int at = 0; at < BZ_COUNT(x); at++) {
            const int level =
                centres[i / 2] + (int)(test_random(&seed) % (2 * spread + 1)) - spread;
            x[at] = (uint8_t)(at % 397 < 2 ? at : bz_max(0, bz_min(level, 255)));
        }
        test_op op = conv(level_types[i % 2], BZ_SHAPE(1, 19, 20, CHANNELS), 40, 3, 1, 1, 1);
        op.in[1].amplitude = i % 3 ? 70 : 30;
        op.in[1].special = i % 2 ? 127 : -128, op.in[1].special_count = 3000;
        op.in[2].amplitude = op.in[3].amplitude = 1;
        bz_graph *graph = bz_graph_create();
        brazen_tensor inputs[1];
        bz_view in[4];
        for (int k = 0; k < 4; k++) in[k] = test_cpu_operand(graph, op.in[k], inputs);
        inputs[0].data = x;
        bz_add_output(graph, "y", BRAZEN_F32, bz_emit(graph, op.op, &op.params, in, 4));
        test_cpu_graph(graph, inputs, 1e-7);
        bz_graph_destroy(graph);
    }
}

TEST(pools_joins_and_pads_move_levels) {
    for (int i = 0; i < BZ_COUNT(level_types); i++) {
        const test_operand image = {BZ_SHAPE(2, 7, 6, 37), level_types[i], .amplitude = 128};
        const test_operand part = {BZ_SHAPE(9, 21, 1), level_types[i], .amplitude = 128};
        test_cpu_op((test_op){
            &bz_op_pool,
            {.window = {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}, .combine = BZ_COMBINE_MAX},
            {image}});
        test_cpu_op((test_op){&bz_op_concat, .in = {part, part}});
        test_cpu_op((test_op){&bz_op_pad, {.pad_before = {0, 1, 2}, .fill = 3}, {image}});
    }
}

// ---- Epilogues ----

typedef struct {
    bz_expr expr;
    brazen_dtype dtype;
    int x, levels, column; // terms: floats, 8-bit levels, and a float for each column
} epilogue;

static int with(epilogue *e, bz_scalar function, int term, double number) {
    return bz_expr_call(&e->expr, function, term, bz_expr_float(&e->expr, (float)number), 0);
}

static int call(epilogue *e, bz_scalar function, int a, int b) {
    return bz_expr_call(&e->expr, function, a, b, 0);
}

static int zero_point(const epilogue *e) {
    return e->dtype == BRAZEN_U8 ? 101 : e->dtype == BRAZEN_I8 ? -27 : 0;
}

// As a file's QuantizeLinear and DequantizeLinear have them.
static int quantized(epilogue *e, int term, double scale) {
    term = with(e, BZ_DIV, term, scale);
    if (zero_point(e)) term = with(e, BZ_ADD, call(e, BZ_ROUND, term, 0), zero_point(e));
    return with(e, bz_quantizer_of(e->dtype), term, INFINITY);
}

static int dequantized(epilogue *e, int term, double scale) {
    return bz_dequantized_term(&e->expr, term, (bz_coding){e->dtype, scale, zero_point(e)});
}

static int snapped(epilogue *e, int term, double scale) {
    return dequantized(e, quantized(e, term, scale), scale);
}

static int silu(epilogue *e) {
    const int x = snapped(e, e->x, 0.031);
    return quantized(e, call(e, BZ_MUL, x, snapped(e, call(e, BZ_SIGMOID, x, 0), 0.0071)),
                     0.023457);
}

static int written(epilogue *e, int kind) {
    const int skip = dequantized(e, e->levels, 0.017312);
    switch (kind) {
    case 0: return quantized(e, e->x, 0.013);
    case 1: return quantized(e, call(e, BZ_ADD, snapped(e, e->x, 0.029171), skip), 0.041273);
    case 2: return silu(e);
    case 3: return quantized(e, call(e, BZ_SUB, skip, dequantized(e, silu(e), 0.023457)), 0.037119);
    case 4: return quantized(e, call(e, BZ_MUL, call(e, BZ_GELU, e->x, 0), e->column), 0.011);
    case 5: return quantized(e, call(e, BZ_TANH, skip, 0), 0.0083);
    case 6:
        return quantized(e, with(e, BZ_MIN, call(e, BZ_RELU, call(e, BZ_ADD, e->x, skip), 0), 2),
                         0.019);
    case 7: return quantized(e, call(e, BZ_SIN, e->x, 0), 0.013); // no chain has it
    default: return quantized(e, skip, 2 * 0.017312);             // every other level is a tie
    }
}

TEST(epilogues_give_the_interpreters_levels) {
    const brazen_shape shapes[] = {BZ_SHAPE(13, 77), BZ_SHAPE(3, 300), BZ_SHAPE(150, 3),
                                   BZ_SHAPE(1, 2)};
    for (int i = 0; i < 9 * BZ_COUNT(level_types) * BZ_COUNT(shapes); i++) {
        const brazen_shape shape = shapes[i / 27];
        epilogue e = {.dtype = level_types[i / 9 % 3]};
        bz_graph *graph = bz_graph_create();
        brazen_tensor inputs[3];
        const bz_view in[] = {
            test_cpu_operand(graph, (test_operand){shape, .amplitude = 4}, inputs),
            test_cpu_operand(graph, (test_operand){shape, e.dtype, .amplitude = 128}, inputs),
            test_cpu_operand(graph, (test_operand){BZ_SHAPE(shape.dims[1])}, inputs)};
        e.x = bz_expr_leaf(&e.expr, BZ_OPERAND, true, 0);
        e.levels = bz_expr_leaf(&e.expr, BZ_OPERAND, true, 1);
        e.column = bz_expr_leaf(&e.expr, BZ_OPERAND, true, 2);
        e.expr.outputs[0] = written(&e, i % 9);
        const bz_view levels = bz_map(graph, &e.expr, in, BZ_COUNT(in), e.dtype);
        bz_add_output(graph, "levels", e.dtype, levels);
        e.expr.outputs[0] = dequantized(&e, e.expr.outputs[0], 0.5);
        bz_add_output(graph, "y", BRAZEN_F32, bz_map(graph, &e.expr, in, BZ_COUNT(in), BRAZEN_F32));
        test_cpu_graph(graph, inputs, 1e-7);
        bz_graph_destroy(graph);
    }
}

// The kinds above, with the result of a product or a depthwise convolution in the place of `x`.
TEST(products_quantise_in_their_epilogues) {
    const int64_t widths[] = {5, 16, 24, 72, 160, 300};
    for (int i = 0; i < 8 * 2 * BZ_COUNT(widths); i++) {
        const int64_t width = widths[i / 16];
        epilogue e = {.dtype = level_types[i / 8 % 2]};
        test_op op = i % 3 ? linear(e.dtype, 1 + i % 11, 12, width)
                           : conv(e.dtype, BZ_SHAPE(1, 2, 5, width), width, 3, 1, 1, (int)width);
        if (i % 3 == 2) op = conv(e.dtype, BZ_SHAPE(2, 13, 12, 32), width, 3, 1 + i % 2, 1, 1);
        bz_graph *graph = bz_graph_create();
        brazen_tensor inputs[3];
        bz_view in[4];
        for (int k = 0; k < 4; k++) in[k] = test_cpu_operand(graph, op.in[k], inputs);
        bz_node *node = bz_emit(graph, op.op, &op.params, in, 4).value->producer;
        const test_operand skip = {node->shape, e.dtype, .amplitude = 128};
        bz_set_operand(graph, node, 4, test_cpu_operand(graph, skip, inputs));
        const bz_view column = test_cpu_operand(graph, (test_operand){BZ_SHAPE(width)}, inputs);
        bz_set_operand(graph, node, 5, bz_broadcast(graph, column, node->shape));
        e.x = bz_expr_leaf(&e.expr, BZ_RESULT, true, 0);
        e.levels = bz_expr_leaf(&e.expr, BZ_OPERAND, true, 0);
        e.column = bz_expr_leaf(&e.expr, BZ_OPERAND, true, 1);
        e.expr.outputs[0] = written(&e, i % 8);
        node->epilogue = e.expr;
        node->out[0].value->dtype = e.dtype;
        bz_add_output(graph, "levels", e.dtype, node->out[0]);
        test_cpu_graph(graph, inputs, 2e-3); // a few in a thousand may round the other way
        bz_graph_destroy(graph);
    }
}

// With both signs, with one, and with a NaN.
TEST(the_range_of_an_epilogue_is_that_of_its_numbers) {
    const double shifts[] = {0.5, 9, -9, 0};
    for (int i = 0; i < BZ_COUNT(shifts); i++) {
        bz_graph *graph = bz_graph_create();
        brazen_tensor inputs[1];
        const test_operand x = {BZ_SHAPE(1, 20011, 1), .special = NAN, .special_count = i == 3};
        const bz_view in = test_cpu_operand(graph, x, inputs);
        const bz_view y = bz_binary(graph, BZ_SUB, bz_float_constant(graph, shifts[i]), in);
        bz_add_output(graph, "least", BRAZEN_F32, bz_reduce(graph, y, 2, BZ_COMBINE_MIN));
        bz_add_output(graph, "most", BRAZEN_F32, bz_reduce(graph, y, 2, BZ_COMBINE_MAX));
        test_cpu_graph(graph, inputs, 1e-7);
        bz_graph_destroy(graph);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(linear_takes_levels_of_every_type_and_size),
        cmocka_unit_test(conv_takes_levels_with_any_window),
        cmocka_unit_test(weights_may_be_bytes_less_a_zero_point),
        cmocka_unit_test(large_3x3_convs_keep_their_exact_sums),
        cmocka_unit_test(the_largest_sums_of_a_3x3_conv_are_exact),
        cmocka_unit_test(matmul_takes_levels_on_both_sides),
        cmocka_unit_test(sums_of_the_largest_levels_are_exact),
        cmocka_unit_test(levels_far_from_the_rest_are_multiplied_exactly),
        cmocka_unit_test(pools_joins_and_pads_move_levels),
        cmocka_unit_test(epilogues_give_the_interpreters_levels),
        cmocka_unit_test(products_quantise_in_their_epilogues),
        cmocka_unit_test(the_range_of_an_epilogue_is_that_of_its_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
