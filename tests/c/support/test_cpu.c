#include "support/test_cpu.h"

#include "base/number.h"
#include "runtime/cpu/machine.h"
#include "runtime/cpu/program.h"
#include "runtime/engine.h"
#include "support/emulated_pairs.h"
#include "support/test.h"
#include "support/test_device.h"

#include <math.h>
#include <string.h>

static test_tensors run_program(const bz_graph *graph, void *program, int threads,
                                const brazen_tensor *inputs) {
    const test_tensors outputs = test_zeroed_outputs(graph);
    void *workspace, *state;
    EXPECT_OK(bz_cpu_executor.create_workspace(&(bz_device){.threads = threads}, &workspace, err));
    EXPECT_OK(bz_cpu_executor.create(program, workspace, &state, err));
    EXPECT_OK(bz_cpu_executor.run(state, &(bz_run){inputs, outputs.items}, err));
    bz_cpu_executor.destroy(state);
    bz_cpu_executor.destroy_workspace(workspace);
    return outputs;
}

static void check_kernels(const bz_graph *graph, const bz_plan *plan, const bz_cpu_kernels *kernels,
                          const brazen_tensor *inputs, const test_tensors *expected,
                          double tolerance) {
    void *program;
    bz_weight_lease weights = {&(bz_weight_store){0}, &(bz_device){.ordinal = -1}};
    EXPECT_OK(bz_cpu_load(plan, kernels, &weights, &program, err));
    test_tensors alone = run_program(graph, program, 1, inputs);
    // Many threads share some work out in other ways than a few do.
    const int threads = kernels == &bz_cpu_portable ? 3 : 9;
    test_tensors together = run_program(graph, program, threads, inputs);
    for (int i = 0; i < alone.count; i++) {
        const brazen_tensor *result = &alone.items[i];
        const double error = test_error(result, &expected->items[i]);
        // A result next to a rounding boundary may fall on its other side.
        const double allowed = result->dtype == BRAZEN_F16 || result->dtype == BRAZEN_BF16
                                   ? fmax(1e-3, tolerance)
                                   : tolerance;
        if (!(error <= allowed)) {
            bz_graph_print(graph, stderr);
            fail_msg("output %d is off by %g with the %s kernels", i, error, kernels->name);
        }
        assert_true(memcmp(result->data, together.items[i].data, brazen_tensor_bytes(result)) == 0);
    }
    test_free_tensors(&alone);
    test_free_tensors(&together);
    bz_cpu_executor.unload(program);
    bz_end_lease(&weights);
}

static bool may_use_matrix_unit(const bz_graph *graph) {
    for (const bz_node *node = graph->first; node; node = node->next)
        if (bz_multiplies_levels(node) ||
            (node->in_count && bz_type_of(node->in[0]) == BRAZEN_BF16))
            return true;
    return false;
}

void test_cpu_graph(bz_graph *graph, const brazen_tensor *inputs, double tolerance) {
    EXPECT_OK(bz_graph_status(graph, err));
    EXPECT_OK(bz_graph_verify(graph, err));
    test_tensors expected = test_zeroed_outputs(graph);
    EXPECT_OK(bz_interpret(graph, inputs, expected.items, err));
    brazen_engine *engine = test_engine_from_graph(graph, "cpu");
    bz_plan plan;
    EXPECT_OK(bz_read_plan(&engine->blobs, &engine->plans[0], &plan, err));
    for (int i = 0; bz_cpu_supported_kernels(i); i++)
        check_kernels(graph, &plan, bz_cpu_supported_kernels(i), inputs, &expected, tolerance);
    if (may_use_matrix_unit(graph))
        check_kernels(graph, &plan, test_emulated_matrix_unit(), inputs, &expected, tolerance);
    if (graph->last && bz_multiplies_levels(graph->last)) {
        check_kernels(graph, &plan, test_emulated_dot_products(BRAZEN_U8), inputs, &expected,
                      tolerance);
        check_kernels(graph, &plan, test_emulated_dot_products(BRAZEN_I8), inputs, &expected,
                      tolerance);
    }
    bz_free_plan(&plan);
    brazen_engine_destroy(engine);
    test_free_tensors(&expected);
}

// Floats are rounded to `precision` first.
static void fill(void *data, test_operand operand, brazen_dtype precision, uint64_t seed) {
    const int64_t count = bz_elements(operand.shape);
    const float amplitude = operand.amplitude            ? operand.amplitude
                            : bz_is_float(operand.dtype) ? 1
                                                         : 9;
    for (int64_t i = 0; i < count; i++) {
        double number;
        bz_store_float(precision, &number, 0, test_random_float(&seed) * amplitude);
        bz_store_float(operand.dtype, data, i, bz_load_float(precision, &number, 0));
    }
    for (int64_t i = 0; i < operand.special_count; i++)
        bz_store_float(operand.dtype, data, test_random(&seed) % count, operand.special);
}

static bz_view add_operand(bz_graph *graph, test_operand operand, brazen_dtype precision,
                           brazen_tensor *inputs) {
    if (!operand.dtype) operand.dtype = BRAZEN_F32;
    if (operand.data) return bz_borrow_constant(graph, operand.dtype, operand.shape, operand.data);
    void *data = bz_alloc(&graph->arena, (size_t)bz_elements(operand.shape),
                          brazen_dtype_size(operand.dtype));
    REQUIRE(data);
    fill(data, operand, precision, 77 + (uint64_t)graph->value_count);
    if (operand.is_constant) return bz_borrow_constant(graph, operand.dtype, operand.shape, data);
    const char *name = bz_format(&graph->arena, "x%d", graph->inputs.count);
    inputs[graph->inputs.count] = (brazen_tensor){name, operand.dtype, operand.shape, data};
    return bz_add_input(graph, name, operand.dtype, operand.shape);
}

bz_view test_cpu_operand(bz_graph *graph, test_operand operand, brazen_tensor *inputs) {
    return add_operand(graph, operand, BRAZEN_F32, inputs);
}

typedef enum { DENSE, SLICED, TRANSPOSED, STRADDLING } arrangement;

// Swaps two factors of the element count, so that the layout's digits straddle most shapes' axes.
static bz_layout straddling_layout(int64_t elements) {
    int64_t factor = 1;
    for (int64_t trial = 2; trial * trial <= elements; trial++)
        if (elements % trial == 0) factor = trial;
    return bz_layout_strided(2, (int64_t[]){elements / factor, factor},
                             (int64_t[]){1, elements / factor}, 0);
}

static bz_view arranged_operand(bz_graph *graph, test_operand operand, arrangement how,
                                brazen_dtype precision, brazen_tensor *inputs) {
    const brazen_shape shape = operand.shape;
    const int last = shape.rank - 1;
    int reversed[BRAZEN_MAX_RANK];
    if (operand.data || bz_elements(shape) == 0) how = DENSE;
    for (int axis = 0; axis <= last; axis++) {
        reversed[axis] = last - axis;
        if (how == TRANSPOSED) operand.shape.dims[axis] = shape.dims[last - axis];
    }
    if (how == SLICED) operand.shape.dims[last] += 3;
    const bz_view view = add_operand(graph, operand, precision, inputs);
    const bz_layout straddling = straddling_layout(bz_elements(shape));
    switch (how) {
    case SLICED: // and flipped
        return bz_slice(graph, bz_slice(graph, view, last, 2, shape.dims[last], 1), 0,
                        shape.dims[0] - 1, shape.dims[0], -1);
    case TRANSPOSED: return bz_transpose(graph, view, reversed);
    case STRADDLING: return bz_restride(graph, view, shape, &straddling);
    default: return view;
    }
}

static void add_output(bz_graph *graph, bz_node *node, int index, brazen_dtype dtype,
                       bool straddles, int term) {
    const int64_t elements = bz_elements(node->shape);
    bz_view view = {bz_new_value(graph, dtype, elements), node->shape, bz_layout_dense(elements)};
    bz_add_output(graph, bz_format(&graph->arena, "y%d", index), dtype, view);
    if (straddles) view.layout = straddling_layout(elements);
    bz_set_output(graph, node, index, view, term);
}

static int epilogue_operand(bz_graph *graph, bz_node *node, bz_view view) {
    bz_set_operand(graph, node, node->in_count, bz_broadcast(graph, view, node->shape));
    return bz_expr_leaf(&node->epilogue, BZ_OPERAND, true, node->in_count - 1 - node->main_count);
}

// The result alone; relu(result + residual), which products do in registers; or a longer one with
// three outputs.
static void add_epilogue(bz_graph *graph, bz_node *node, arrangement how, brazen_dtype narrow,
                         brazen_tensor *inputs) {
    bz_expr *expr = &node->epilogue;
    const int result = expr->outputs[0];
    const brazen_dtype dtype = node->out[0].value->dtype;
    if (how == DENSE) {
        add_output(graph, node, 0, dtype, false, result);
        return;
    }
    const int number = bz_is_float(dtype) ? result : bz_expr_call(expr, BZ_TO_FLOAT, result, 0, 0);
    const bz_view residual =
        arranged_operand(graph, (test_operand){node->shape, narrow}, how, BRAZEN_F32, inputs);
    const int sum = bz_expr_call(expr, BZ_ADD, number, epilogue_operand(graph, node, residual), 0);
    add_output(graph, node, 0, narrow, how == TRANSPOSED, bz_expr_call(expr, BZ_RELU, sum, 0, 0));
    if (how == SLICED) return;
    const test_operand gains = {BZ_SHAPE(node->shape.dims[node->shape.rank - 1]),
                                .is_constant = true};
    const int scaled = bz_expr_call(
        expr, BZ_MUL, sum, epilogue_operand(graph, node, test_cpu_operand(graph, gains, NULL)), 0);
    add_output(graph, node, 1, BRAZEN_F32, how == STRADDLING,
               bz_expr_call(expr, BZ_MAX, scaled, bz_expr_float(expr, -0.25), 0));
    add_output(graph, node, 2, BRAZEN_I32, true, bz_expr_leaf(expr, BZ_INDEX, false, 0));
}

void test_cpu_op(test_op op) {
    static const brazen_dtype types[] = {[DENSE] = BRAZEN_F32,
                                         [SLICED] = BRAZEN_F32,
                                         [TRANSPOSED] = BRAZEN_F16,
                                         [STRADDLING] = BRAZEN_BF16};
    for (arrangement how = DENSE; how <= STRADDLING; how++) {
        bz_graph *graph = bz_graph_create();
        REQUIRE(graph);
        test_tensors given;
        brazen_tensor *const inputs = given.items;
        bz_view in[BZ_COUNT(op.in)];
        int count = 0;
        for (; count < BZ_COUNT(in) && op.in[count].shape.rank; count++) {
            test_operand operand = op.in[count];
            if (!operand.dtype && !operand.data && (count == 0 || how == TRANSPOSED))
                operand.dtype = types[how];
            in[count] = arranged_operand(graph, operand, how, types[how], inputs);
        }
        const bz_view result = bz_emit(graph, op.op, &op.params, in, count);
        EXPECT_OK(bz_graph_status(graph, err));
        add_epilogue(graph, result.value->producer, how, types[how], inputs);
        test_cpu_graph(graph, inputs, op.tolerance ? op.tolerance : 2e-6);
        bz_graph_destroy(graph);
    }
}
