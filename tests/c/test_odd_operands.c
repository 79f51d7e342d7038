// Every source op on random operands and attributes, most of which make no sense. It must refuse
// them, or give a graph that is sound and runs. The sanitizers see the rest.
//     test_odd_operands [TRIES [OP]]
#include "graph/ops/table.h"
#include "graph/specialize.h"
#include "passes/pass.h"
#include "support/test.h"
#include "support/test_graph.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_OPERANDS = 9, MOST_ATTRS = 4, MOST_NUMBERS = 6 };

static long tries = 400;
static const char *only_op;
static uint64_t seed;

static int below(int end) { return (int)(test_random(&seed) % (uint32_t)end); }

// Operands often repeat a shape, since few ops take unrelated ones.
static brazen_value *random_operand(brazen_graph *graph, int place, brazen_shape *shape) {
    static const brazen_dtype types[] = {BRAZEN_F32, BRAZEN_F32, BRAZEN_F32, BRAZEN_I64,
                                         BRAZEN_I64, BRAZEN_U8,  BRAZEN_BOOL};
    static const int64_t sizes[] = {0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4};
    if (!place || below(3)) {
        shape->rank = below(place && below(2) ? 2 : 6);
        for (int axis = 0; axis < shape->rank; axis++)
            shape->dims[axis] = sizes[below(BZ_COUNT(sizes))];
    }
    int64_t room[1 << 10];
    const brazen_tensor tensor = {NULL, types[below(BZ_COUNT(types))], *shape, room};
    if (below(place ? 4 : 1) == 0)
        return brazen_input(graph, (char[]){(char)('a' + place), 0}, tensor.dtype, *shape);
    for (int64_t i = 0; i < bz_elements(*shape); i++)
        bz_store_int(tensor.dtype, room, i,
                     bz_type_row(tensor.dtype)->kind >= BZ_KIND_UNSIGNED ? below(2) : below(6) - 2);
    return brazen_constant(graph, &tensor);
}

static brazen_graph *random_graph(const bz_source_op *op) {
    brazen_graph *graph = brazen_graph_create();
    brazen_value *inputs[MOST_OPERANDS], *outputs[3];
    brazen_attr attrs[MOST_ATTRS];
    int64_t numbers[MOST_ATTRS][MOST_NUMBERS];
    brazen_node node = {op->name, "odd", inputs, 0, attrs, 0, below(6) ? 1 : 2 + below(2)};
    node.input_count =
        op->min_inputs + below((int)bz_min(op->max_inputs, MOST_OPERANDS) - op->min_inputs + 1);
    brazen_shape shape = {0};
    for (int i = 0; i < node.input_count; i++)
        inputs[i] = i < op->min_inputs || below(5) ? random_operand(graph, i, &shape) : NULL;
    char names[512], *rest = names;
    snprintf(names, sizeof names, "%s", op->attributes);
    for (const char *name; node.attr_count < MOST_ATTRS && (name = strsep(&rest, " ")) && *name;) {
        if (below(3)) continue;
        int64_t *own = numbers[node.attr_count];
        for (int i = 0; i < MOST_NUMBERS; i++) own[i] = below(3) ? 1 + below(2) : below(8) - 3;
        attrs[node.attr_count++] =
            (brazen_attr){name, BRAZEN_ATTR_INTS, below(2) ? 1 : below(MOST_NUMBERS + 1), own};
    }
    if (brazen_add_node(graph, &node, outputs))
        brazen_output(graph, "y", outputs[below(node.output_count)]);
    return graph;
}

// A quantiser is one too, against the NaN that a scale of 0 can give.
static bool has_guard(const bz_graph *graph) {
    for (const bz_node *node = graph->first; node; node = node->next)
        if (bz_uses_function(&node->epilogue, BZ_GUARD) ||
            bz_uses_function(&node->epilogue, BZ_TO_U8))
            return true;
    return false;
}

static bool is_accepted(const brazen_graph *source) {
    brazen_error error = {""};
    bz_graph *graph;
    if (bz_specialize(source, &(bz_specialization){0}, &graph, &error) != BRAZEN_OK) {
        assert_true(*error.message);
        return false;
    }
    EXPECT_OK(bz_optimize(graph, &(bz_pass_options){.precision = BRAZEN_F32}, err));
    test_tensors inputs = test_random_inputs(graph, 1), outputs = test_zeroed_outputs(graph);
    if (bz_interpret(graph, inputs.items, outputs.items, &error) != BRAZEN_OK && !has_guard(graph))
        fail_msg("%s", error.message);
    test_free_tensors(&inputs);
    test_free_tensors(&outputs);
    bz_graph_destroy(graph);
    return true;
}

TEST(odd_operands_are_refused_or_run) {
    long all = 0, accepted = 0;
    for (int i = 0; i < bz_op_group_count; i++) {
        const bz_op_group *group = bz_op_groups[i];
        for (const bz_source_op *op = group->ops; op < group->ops + group->count; op++) {
            if (only_op && strcmp(op->name, only_op) != 0) continue;
            seed = 1;
            for (long turn = 0; turn < tries; turn++, all++) {
                brazen_graph *source = random_graph(op);
                accepted += brazen_graph_status(source, NULL) == BRAZEN_OK && is_accepted(source);
                brazen_graph_destroy(source);
            }
        }
    }
    print_message("%ld of %ld accepted\n", accepted, all);
    assert_true(only_op || (accepted > all / 10 && accepted < all));
}

int main(int argc, char **argv) {
    if (argc > 1) tries = strtol(argv[1], NULL, 10);
    if (argc > 2) only_op = argv[2];
    const struct CMUnitTest tests[] = {cmocka_unit_test(odd_operands_are_refused_or_run)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
