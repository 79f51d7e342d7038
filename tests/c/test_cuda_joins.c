// Steps that write straight into a join, run by the interpreter, give the bits of their graph.
#include "compile/cuda/joins.h"
#include "compile/cuda/spare_zeros.h"
#include "compile/cuda/tactic.h"
#include "support/kernel_cases.h"
#include "support/test.h"
#include "support/test_random_graph.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    bz_arena arena;
    void **values; // by id
} memory;

// Unwritten floats are NaN.
static void give_memory(memory *m, const bz_value *value) {
    if (m->values[value->id]) return;
    REQUIRE(m->values[value->id] = bz_alloc(&m->arena, bz_value_bytes(value) + 1, 1));
    memset(m->values[value->id], 0xFF, bz_value_bytes(value));
}

static void run_node(memory *m, const bz_node *node) {
    for (int i = 0; i < node->out_count; i++) give_memory(m, node->out[i].value);
    EXPECT_OK(bz_interpret_node(node, m->values, err));
}

static memory with_inputs(const prepared_case *prepared, const test_tensors *inputs) {
    memory m = {0};
    REQUIRE(m.values = BZ_NEW(&m.arena, void *, prepared->steps.value_count));
    for (int i = 0; i < inputs->count; i++)
        m.values[prepared->graph->inputs.items[i].view.value->id] = inputs->items[i].data;
    return m;
}

static void expect_placed(memory *steps, const memory *graph, const bz_placement *placed) {
    const bz_value *value = placed->value;
    void *found = bz_alloc(&steps->arena, bz_value_bytes(value), 1);
    REQUIRE(found && steps->values[placed->host->id]);
    bz_layout_read(value->dtype, found, value->dtype, steps->values[placed->host->id],
                   &placed->layout, 0, value->elements);
    assert_memory_equal(found, graph->values[value->id], bz_value_bytes(value));
}

// Returns how many steps the joins saved.
static int check_joins(const char *text) {
    prepared_case prepared = prepare_kernel_case(&(kernel_case){.text = text, .sm = 80});
    const int before = prepared.steps.count;
    bz_placements placements;
    EXPECT_OK(bz_place_joins(prepared.graph, &prepared.steps, &placements, err));
    for (int s = 0; s < prepared.steps.count; s++) // the interpreter knows no step of several nodes
        if (prepared.steps.items[s].member_count > 1) placements.count = 0;
    test_tensors inputs = test_random_inputs(prepared.graph, 1);
    memory graph = with_inputs(&prepared, &inputs), steps = with_inputs(&prepared, &inputs);
    for (const bz_node *node = prepared.graph->first; node && placements.count; node = node->next)
        run_node(&graph, node);
    for (int s = 0; s < prepared.steps.count && placements.count; s++) {
        run_node(&steps, &prepared.steps.items[s].node);
        for (int i = 0; i < placements.count; i++)
            if (placements.items[i].step == s) expect_placed(&steps, &graph, &placements.items[i]);
    }
    for (int i = 0; i < prepared.graph->outputs.count && placements.count; i++) {
        const bz_value *value = prepared.graph->outputs.items[i].view.value;
        if (value->producer)
            assert_memory_equal(steps.values[value->id], graph.values[value->id],
                                bz_value_bytes(value));
    }
    const int saved = before - prepared.steps.count;
    bz_arena_free(&graph.arena);
    bz_arena_free(&steps.arena);
    test_free_tensors(&inputs);
    free_prepared_case(&prepared);
    return saved;
}

#define LAYER(name, input, inputs, outputs)                                                        \
    "w" name " = random f32[" #outputs "," #inputs ",3,3]\n" name " = Tanh(Conv(" input ", w" name \
    ", pads=[1,1,1,1]))\n"
#define START "x = input f32[2,8,6,5]\n" LAYER("a", "x", 8, 16)

TEST(a_dense_block_has_no_copies) {
    assert_int_equal(
        check_joins(START LAYER("b", "a", 16, 8) LAYER("c", "Concat(a, b, axis=1)", 24, 8)
                        LAYER("d", "Concat(a, b, c, axis=1)", 32, 8) LAYER(
                            "e", "Concat(a, b, c, d, axis=1)", 40, 16) "y = Add(e, a)\n output y"),
        3);
}

TEST(the_halves_of_a_split_join_as_one_part) {
    assert_int_equal(
        check_joins(START "p = Slice(a, [0], [8], [1])\n q = Slice(a, [8], [16], [1])\n" LAYER(
            "b", "q", 8, 8) LAYER("y", "Concat(p, q, b, axis=1)", 24, 8) "output y"),
        1);
}

TEST(a_join_may_be_a_part_of_another) {
    assert_int_equal(check_joins(START LAYER("b", "a", 16, 8) "j = Concat(b, a, axis=1)\n" LAYER(
                         "c", "j", 24, 8) LAYER("y", "Concat(c, j, axis=1)", 32, 8) "output y"),
                     2);
}

TEST(a_part_that_two_joins_want_is_copied_into_one) {
    assert_int_equal(check_joins(START LAYER("b", "a", 16, 8)
                                     LAYER("c", "Concat(b, a, axis=1)", 24, 8)
                                         LAYER("y", "Concat(c, a, axis=1)", 24, 8) "output y"),
                     1);
}

TEST(parts_that_would_lose_their_wide_accesses_stay) {
    assert_int_equal(check_joins(START LAYER("b", "a", 16, 4) LAYER("c", "a", 16, 3)
                                     LAYER("y", "Concat(b, a, c, axis=1)", 23, 8) "output y"),
                     0);
}

static int count_steps_with_odd_rows(int sm) {
    const char *text =
        "x = input f16[90,60]\n w = random f16[60,64]\n y = MatMul(Softmax(x), w)\n output y";
    prepared_case prepared = prepare_kernel_case(&(kernel_case){.text = text, .sm = sm});
    bz_placements placements;
    bz_skip_spare_zeros(&prepared.steps, prepared.graph, &prepared.gpu);
    EXPECT_OK(bz_place_joins(prepared.graph, &prepared.steps, &placements, err));
    const int count = prepared.steps.count;
    free_prepared_case(&prepared);
    return count;
}

TEST(only_tensor_maps_do_without_spare_zeros) {
    assert_int_equal(count_steps_with_odd_rows(90), 2);
    assert_int_equal(count_steps_with_odd_rows(80), 3);
}

TEST(random_graphs_keep_their_bits) {
    int saved = 0;
    for (uint64_t seed = 0; seed < 300; seed++) {
        char *text = test_random_graph(seed);
        saved += check_joins(text);
        free(text);
    }
    assert_true(saved > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dense_block_has_no_copies),
        cmocka_unit_test(the_halves_of_a_split_join_as_one_part),
        cmocka_unit_test(a_join_may_be_a_part_of_another),
        cmocka_unit_test(a_part_that_two_joins_want_is_copied_into_one),
        cmocka_unit_test(parts_that_would_lose_their_wide_accesses_stay),
        cmocka_unit_test(only_tensor_maps_do_without_spare_zeros),
        cmocka_unit_test(random_graphs_keep_their_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
