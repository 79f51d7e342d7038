// The CPU's ops other than products, and its scalar functions.
#include "base/number.h"
#include "passes/pass.h"
#include "runtime/cpu/machine.h"
#include "support/test.h"
#include "support/test_cpu.h"

#include <math.h>
#include <string.h>

static test_operand with_nans(brazen_shape shape) {
    return (test_operand){shape, .special = NAN, .special_count = 3};
}

TEST(norm_and_softmax_take_rows_of_any_length) {
    const int64_t widths[] = {1, 3, 16, 70, 9001};
    for (int i = 0; i < BZ_COUNT(widths); i++) {
        const brazen_shape shape = BZ_SHAPE(widths[i] == 70 ? 130 : 4, widths[i]);
        test_cpu_op((test_op){&bz_op_norm, {.centred = i != 1, .epsilon = 1e-3}, {{shape}}});
        test_cpu_op((test_op){&bz_op_softmax, .in = {{shape, .amplitude = 200}}});
    }
    test_cpu_op((test_op){&bz_op_softmax, .in = {with_nans(BZ_SHAPE(9, 21))}});
    test_cpu_op((test_op){&bz_op_softmax,
                          .in = {{BZ_SHAPE(9, 21), .special = -INFINITY, .special_count = 50}}});
}

// The pictures lie channels-last, and far from zero.
TEST(group_norm_walks_pixels_in_chunks) {
    const int64_t cases[][4] = {{2, 1300, 5, 3}, {1, 70, 300, 1}, {3, 6, 2, 4}, {2, 500, 1, 20}};
    for (int i = 0; i < 2 * BZ_COUNT(cases); i++) {
        const int64_t *sizes = cases[i / 2]; // images, pixels, groups, and channels in each
        bz_graph *graph = bz_graph_create();
        brazen_tensor inputs[1];
        const test_operand picture = {BZ_SHAPE(sizes[0], sizes[1], sizes[2], sizes[3]),
                                      .special = NAN, .special_count = i == 2};
        bz_view x = test_cpu_operand(graph, picture, inputs);
        for (int64_t k = 0; k < bz_elements(x.shape); k++) ((float *)inputs[0].data)[k] += 10;
        x = bz_transpose(graph, x, (int[]){0, 2, 3, 1});
        bz_add_output(graph, "y", BRAZEN_F32, bz_norm(graph, x, 0xC, i % 2 == 0, 1e-3));
        EXPECT_OK(bz_optimize(graph, &(bz_pass_options){BRAZEN_F32}, err));
        test_cpu_graph(graph, inputs, 2e-6);
        bz_graph_destroy(graph);
    }
}

TEST(pool_clips_its_windows_and_keeps_nan) {
    const bz_window windows[] = {{{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}},
                                 {{2, 3}, {1, 3}, {3, 2}, {2, 0}, {0, 1}},
                                 {{9, 11}, {1, 1}, {1, 1}}};
    for (int i = 0; i < 3 * BZ_COUNT(windows); i++) {
        const bz_op_params params = {windows[i / 3],
                                     .combine = i % 3 ? BZ_COMBINE_MEAN : BZ_COMBINE_MAX,
                                     .counts_padding = i % 3 == 2, .pad_after = {1, 2}};
        test_cpu_op((test_op){&bz_op_pool, params, {with_nans(BZ_SHAPE(2, 9, 11, 19))}});
        test_cpu_op((test_op){&bz_op_pool, params, {{BZ_SHAPE(1, 9, 11, 2), BRAZEN_I8}}});
    }
}

TEST(resize_blends_any_taps) {
    static const int32_t indices[] = {0, 1, 3, 3, 2, 0, 1, 2, 3, 0, 2, 2};
    static const float weights[] = {.5F, .5F, -.25F, 1, .3F, .7F, 0, 1, .1F, .2F, .4F, .6F};
    const int64_t channels[] = {1, 35, 2100};
    for (int64_t taps = 1; taps <= 3; taps++) {
        const brazen_shape rows = BZ_SHAPE(12 / taps, taps), columns = BZ_SHAPE(3, 4 - taps);
        test_cpu_op((test_op){&bz_op_resize, .in = {{BZ_SHAPE(2, 4, 5, channels[taps - 1])},
                                                    {rows, BRAZEN_I32, .data = indices},
                                                    {rows, .data = weights},
                                                    {columns, BRAZEN_I32, .data = indices},
                                                    {columns, .data = weights}}});
    }
}

TEST(reduce_combines_in_every_way) {
    for (bz_combine combine = BZ_COMBINE_SUM; combine <= BZ_COMBINE_ARGMIN; combine++) {
        const bz_op_params params = {.combine = combine};
        test_cpu_op((test_op){&bz_op_reduce, params, {with_nans(BZ_SHAPE(3, 7, 270))}});
        test_cpu_op((test_op){&bz_op_reduce, params, {{BZ_SHAPE(4, 6, 3), BRAZEN_I32}}});
        test_cpu_op((test_op){&bz_op_reduce, params, {with_nans(BZ_SHAPE(9, 21, 1))}});
        if (combine != BZ_COMBINE_PRODUCT)
            test_cpu_op((test_op){&bz_op_reduce, params, {{BZ_SHAPE(5, 4301, 1)}}});
    }
    test_cpu_op((test_op){&bz_op_reduce, {.combine = BZ_COMBINE_SUM}, {{BZ_SHAPE(2, 150, 5)}}});
}

TEST(scan_scatter_and_gather_go_along_the_middle_axis) {
    for (int integers = 0; integers < 2; integers++) {
        const brazen_dtype dtype = integers ? BRAZEN_I64 : 0;
        const test_operand x = {BZ_SHAPE(2, 6, 67), dtype},
                           indices = {BZ_SHAPE(2, 9, 67), BRAZEN_I32};
        test_cpu_op((test_op){&bz_op_scan, {.combine = BZ_COMBINE_SUM}, {x}});
        test_cpu_op((test_op){&bz_op_scan, {.combine = BZ_COMBINE_PRODUCT}, {x}});
        test_cpu_op((test_op){&bz_op_gather, .in = {x, indices}});
        for (bz_combine combine = BZ_COMBINE_REPLACE; combine <= BZ_COMBINE_MIN; combine++)
            test_cpu_op((test_op){
                &bz_op_scatter, {.combine = combine}, {x, indices, {indices.shape, dtype}}});
    }
}

TEST(top_keeps_equals_in_order_and_takes_nan_as_largest) {
    for (bz_combine combine = BZ_COMBINE_MAX; combine <= BZ_COMBINE_MIN; combine++) {
        test_cpu_op(
            (test_op){&bz_op_top, {.combine = combine, .count = 7}, {with_nans(BZ_SHAPE(3, 50))}});
        test_cpu_op((test_op){
            &bz_op_top, {.combine = combine, .count = 40}, {{BZ_SHAPE(2, 40), BRAZEN_I8}}});
        const float specials[] = {NAN, 0, 1, -INFINITY};
        for (int i = 0; i < 2 * BZ_COUNT(specials); i++)
            test_cpu_op((test_op){&bz_op_top,
                                  {.combine = combine, .count = 5},
                                  {{BZ_SHAPE(4, 203), .special = specials[i / 2],
                                    .special_count = i % 2 ? 5000 : 12}}});
    }
}

TEST(top_is_right_at_any_count_and_amplitude) {
    static const int64_t sizes[][3] = {{1100, 8, 3}, {2, 3000, 1}, {2, 3000, 100}, {3, 500, 500}};
    for (int i = 0; i < BZ_COUNT(sizes); i++) {
        const bz_op_params params = {.combine = i % 2 ? BZ_COMBINE_MIN : BZ_COMBINE_MAX,
                                     .count = sizes[i][2]};
        const brazen_shape shape = BZ_SHAPE(sizes[i][0], sizes[i][1]);
        test_cpu_op(
            (test_op){&bz_op_top, params, {{shape, .special_count = 3, .special = -INFINITY}}});
        test_cpu_op((test_op){&bz_op_top, params, {{shape, BRAZEN_I64, .amplitude = 0x1p62F}}});
    }
}

TEST(concat_joins_parts_of_any_size) {
    test_cpu_op(
        (test_op){&bz_op_concat,
                  .in = {{BZ_SHAPE(700, 3, 1)}, {BZ_SHAPE(700, 0, 1)}, {BZ_SHAPE(700, 18, 1)}}});
    test_cpu_op((test_op){
        &bz_op_concat, .in = {{BZ_SHAPE(1, 1, 90), .is_constant = true}, {BZ_SHAPE(1, 200, 90)}}});
    test_cpu_op((test_op){
        &bz_op_concat, .in = {{BZ_SHAPE(2, 1, 3), BRAZEN_I64}, {BZ_SHAPE(2, 2, 3), BRAZEN_I64}}});
}

TEST(pad_fills_in_every_mode) {
    for (bz_pad_mode mode = BZ_PAD_CONSTANT; mode <= BZ_PAD_WRAP; mode++) {
        const bz_op_params params = {
            .pad_mode = mode, .pad_before = {1, 7, 2}, .pad_after = {0, 1, 11}, .fill = 2};
        test_cpu_op((test_op){&bz_op_pad, params, {{BZ_SHAPE(1, 3, 5)}}});
        test_cpu_op((test_op){&bz_op_pad, params, {{BZ_SHAPE(2, 4, 2), BRAZEN_U8}}});
    }
    test_cpu_op((test_op){&bz_op_pad, {.pad_before = {2}, .fill = -INFINITY}, {{BZ_SHAPE(9000)}}});
}

TEST(map_transposes_broadcasts_and_converts) {
    for (brazen_dtype dtype = 1; (int)dtype < BZ_DTYPE_END; dtype++) {
        bz_graph *graph = bz_graph_create();
        brazen_tensor inputs[2];
        const bz_view x = test_cpu_operand(
            graph, (test_operand){BZ_SHAPE(2, 70, 133), dtype, .amplitude = 100}, inputs);
        const bz_view column =
            test_cpu_operand(graph, (test_operand){BZ_SHAPE(70, 1), dtype}, inputs);
        const bz_view turned = bz_transpose(graph, x, (int[]){0, 2, 1});
        bz_add_output(graph, "turned", dtype, bz_materialize(graph, turned, dtype));
        bz_add_output(graph, "float", BRAZEN_F32, bz_materialize(graph, turned, BRAZEN_F32));
        bz_add_output(graph, "less", BRAZEN_BOOL, bz_binary(graph, BZ_LESS, x, column));
        test_cpu_graph(graph, inputs, 0);
        bz_graph_destroy(graph);
    }
}

static void check_function(bz_scalar function, test_operand operand) {
    bz_graph *graph = bz_graph_create();
    brazen_tensor inputs[3];
    const bz_view a = test_cpu_operand(graph, operand, inputs),
                  b = test_cpu_operand(graph, operand, inputs);
    const bz_view c =
        test_cpu_operand(graph, (test_operand){operand.shape, BRAZEN_I8, .amplitude = 2}, inputs);
    const int arity = bz_scalars[function].arity;
    const bz_view y = arity == 1   ? bz_unary(graph, function, a)
                      : arity == 2 ? bz_binary(graph, function, a, b)
                                   : bz_select(graph, c, a, b);
    EXPECT_OK(bz_graph_status(graph, err));
    if (y.value->producer) {
        bz_add_output(graph, "y", y.value->dtype, y);
        test_cpu_graph(graph, inputs, 5e-7);
    }
    bz_graph_destroy(graph);
}

TEST(every_scalar_function_matches_the_reference) {
    const float amplitudes[] = {1e-3F, 0.6F, 7};
    for (bz_scalar function = BZ_ADD; function < BZ_SCALAR_COUNT; function++) {
        const brazen_shape shape = BZ_SHAPE(203);
        if (bz_is_quantizer(function) || function == BZ_LIMIT) continue;
        for (int i = 0;
             strcmp(bz_scalars[function].on_floats, "NONE") != 0 && i < BZ_COUNT(amplitudes); i++)
            check_function(function, (test_operand){shape, .amplitude = amplitudes[i],
                                                    .special = NAN, .special_count = 4});
        if (strcmp(bz_scalars[function].on_integers, "NONE") != 0)
            check_function(function, (test_operand){shape, BRAZEN_I64});
    }
}

TEST(quantizers_match_the_reference) {
    for (bz_scalar function = BZ_TO_I8; function <= BZ_LIMIT; function++) {
        bz_graph *graph = bz_graph_create();
        brazen_tensor inputs[1];
        const test_operand numbers = {BZ_SHAPE(2003), .amplitude = 500, .special = 2.5F,
                                      .special_count = 4};
        const bz_view x = test_cpu_operand(graph, numbers, inputs);
        bz_add_output(graph, "levels", BRAZEN_F32,
                      bz_binary(graph, function, x, bz_float_constant(graph, INFINITY)));
        test_cpu_graph(graph, inputs, 0);
        bz_graph_destroy(graph);
    }
}

// Errors over a whole tensor hide those of its small elements, so this looks at each.
TEST(vector_functions_are_accurate_everywhere) {
    enum { STEPS = 4400 };
    static float x[STEPS + 5] = {[STEPS] = INFINITY, -1e30F, 1e30F, 0, 1e-42F}, y[BZ_COUNT(x)];
    for (int i = 0; i < STEPS; i++) x[i] = (float)pow(2. * i / STEPS - 1, 3) * 110;
    const struct {
        bz_scalar function;
        double floor; // the error is relative to the result, or to this if it is larger
    } cases[] = {{BZ_EXP, 1e-37},     {BZ_ERF, 1e-30}, {BZ_TANH, 1e-30},
                 {BZ_SIGMOID, 1e-37}, {BZ_GELU, 0.5},  {BZ_GELU_TANH, 0.5},
                 {BZ_EXPM1, 1e-30},   {BZ_LOG, 1e-30}, {BZ_LOG1P, 1e-30}};
    for (int set = 0; bz_cpu_supported_kernels(set); set++) {
        for (int i = 0; i < BZ_COUNT(cases); i++) {
            bz_expr expr = {0};
            const int term = bz_expr_call(&expr, cases[i].function,
                                          bz_expr_leaf(&expr, BZ_RESULT, true, 0), 0, 0);
            bz_cpu_supported_kernels(set)->functions[cases[i].function](
                y, 0, (bz_cpu_floats){x}, (bz_cpu_floats){x}, 1, BZ_COUNT(x));
            for (int k = 0; k < BZ_COUNT(x); k++) {
                bz_scalar_value terms[2];
                bz_expr_evaluate(&expr, (bz_scalar_value){x[k]}, NULL, 0, terms);
                const double exact = terms[term].number;
                if ((float)exact != y[k] && !(isnan(exact) && isnan(y[k])) &&
                    !(fabs(y[k] - exact) < 1e-6 * fmax(fabs(exact), cases[i].floor)))
                    fail_msg("%s(%g) is %.9g, not %.9g", bz_scalars[cases[i].function].name, x[k],
                             y[k], exact);
            }
        }
    }
}

TEST(vector_conversions_match_the_scalar_ones) {
    enum { COUNT = 65535 };
    static uint16_t halves[COUNT], narrow[COUNT], expected[COUNT];
    static float wide[COUNT];
    for (int i = 0; i < COUNT; i++) halves[i] = (uint16_t)i;
    for (int set = 0; bz_cpu_supported_kernels(set); set++) {
        for (brazen_dtype type = BRAZEN_F16; type <= BRAZEN_BF16; type++) {
            bz_cpu_supported_kernels(set)->widen(wide, type, halves, COUNT);
            for (int i = 0; i < COUNT; i++) {
                const double exact = bz_load_float(type, halves, i);
                assert_true(isnan(exact) ? isnan(wide[i]) : exact == wide[i]);
                if (i) wide[i - 1] = wide[i - 1] / 2 + wide[i] / 2; // a tie
            }
            bz_cpu_supported_kernels(set)->narrow(type, narrow, wide, COUNT);
            bz_convert(type, expected, BRAZEN_F32, wide, COUNT);
            for (int i = 0; i < COUNT; i++)
                assert_true(isnan(wide[i]) ? isnan(bz_load_float(type, narrow, i))
                                           : narrow[i] == expected[i]);
        }
    }
}

TEST(operands_that_are_the_same_along_a_row_are_read_once) {
    bz_graph *graph = bz_graph_create();
    brazen_tensor inputs[3];
    const bz_view x = test_cpu_operand(graph, (test_operand){BZ_SHAPE(70, 37)}, inputs);
    const bz_view column = test_cpu_operand(graph, (test_operand){BZ_SHAPE(70, 1)}, inputs);
    const bz_view mask =
        test_cpu_operand(graph, (test_operand){BZ_SHAPE(70, 1), BRAZEN_I8, .amplitude = 2}, inputs);
    bz_add_output(graph, "product", BRAZEN_F32, bz_binary(graph, BZ_MUL, x, column));
    bz_add_output(graph, "choice", BRAZEN_F32, bz_select(graph, mask, x, column));
    bz_add_output(graph, "masked", BRAZEN_F32,
                  bz_select(graph, mask, bz_float_constant(graph, 2), x));
    bz_add_output(graph, "broadcast", BRAZEN_I32,
                  bz_materialize(graph, bz_broadcast(graph, mask, x.shape), BRAZEN_I32));
    test_cpu_graph(graph, inputs, 0);
    bz_graph_destroy(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(norm_and_softmax_take_rows_of_any_length),
        cmocka_unit_test(group_norm_walks_pixels_in_chunks),
        cmocka_unit_test(pool_clips_its_windows_and_keeps_nan),
        cmocka_unit_test(resize_blends_any_taps),
        cmocka_unit_test(reduce_combines_in_every_way),
        cmocka_unit_test(scan_scatter_and_gather_go_along_the_middle_axis),
        cmocka_unit_test(top_keeps_equals_in_order_and_takes_nan_as_largest),
        cmocka_unit_test(top_is_right_at_any_count_and_amplitude),
        cmocka_unit_test(concat_joins_parts_of_any_size),
        cmocka_unit_test(pad_fills_in_every_mode),
        cmocka_unit_test(map_transposes_broadcasts_and_converts),
        cmocka_unit_test(every_scalar_function_matches_the_reference),
        cmocka_unit_test(quantizers_match_the_reference),
        cmocka_unit_test(vector_functions_are_accurate_everywhere),
        cmocka_unit_test(vector_conversions_match_the_scalar_ones),
        cmocka_unit_test(operands_that_are_the_same_along_a_row_are_read_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
