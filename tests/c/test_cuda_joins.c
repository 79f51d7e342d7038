// Steps that write straight into a join, run by the interpreter, give the bits of their graph.
#include "compile/cuda/joins.h"
#include "compile/cuda/spare_zeros.h"
#include "compile/cuda/tactic.h"
#include "passes/tools/views.h"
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

static bool copies_a_result(const bz_node *step) {
    return step->op == &bz_op_concat ||
           (step->op == &bz_op_map && step->in_count == 1 && step->in[0].value->producer &&
            bz_type_of(step->in[0]) == bz_type_of(step->out[0]) &&
            bz_stored_term(step)->function == BZ_OPERAND);
}

// Gives how many steps the joins saved, and how many that only copy are left.
static int run_joins(const char *text, int *copies) {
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
    *copies = 0;
    for (int s = 0; s < prepared.steps.count; s++)
        *copies += copies_a_result(&prepared.steps.items[s].node);
    bz_arena_free(&graph.arena);
    bz_arena_free(&steps.arena);
    test_free_tensors(&inputs);
    free_prepared_case(&prepared);
    return saved;
}

static int check_joins(const char *text) { return run_joins(text, &(int){0}); }

// The back end's rewrites must also keep the source's results.
static int count_copies(const char *text) {
    prepared_case prepared = prepare_kernel_case(&(kernel_case){.text = text, .sm = 80});
    brazen_graph *source = test_parse("%s", text);
    bz_graph *reference = test_specialize(source);
    assert_true(test_graph_error(prepared.graph, reference) < 2e-3);
    bz_graph_destroy(reference);
    brazen_graph_destroy(source);
    free_prepared_case(&prepared);
    int copies;
    run_joins(text, &copies);
    return copies;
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

#define MIXED(name, parts, inputs) LAYER(name, "Concat(" parts ", axis=1)", inputs, 8)

TEST(a_part_that_several_joins_want_lies_between_two_and_is_stored_again_for_more) {
    assert_int_equal(count_copies(START LAYER("b", "a", 16, 8) MIXED("c", "b, a", 24) MIXED(
                         "d", "c, a", 24) MIXED("e", "d, a", 24) MIXED("y", "e, a", 24) "output y"),
                     0);
}

TEST(a_join_that_others_read_keeps_its_order) {
    assert_int_equal(count_copies(START LAYER("b", "a", 16, 8) MIXED(
                         "c", "b, a", 24) "y = Softmax(Concat(c, a, axis=1), axis=1)\n output y"),
                     0);
}

TEST(a_part_that_is_joined_twice_keeps_each_of_its_neighbours) {
    count_copies(START "k = random f32[2,8,6,5]\n l = positive f32[2,8,6,5]\n" MIXED(
        "b", "a, k, a, l", 48) MIXED("y", "a, k, b", 32) "output y");
}

TEST(a_wide_part_does_not_pass_through_the_narrow_product_beside_it) {
    count_copies("x = input f32[4,16]\n c = const f32[4,2] {100000, 2049, 3, 4, 5, 6, 7, 8}\n"
                 "w = random f32[16,38]\n y = Concat(Sigmoid(MatMul(x, w)), c, axis=1)\n output y");
}

#define SLICES(outputs, sizes)                                                                     \
    START LAYER("h", "a", 16, outputs) "p, q, r = Split(h, [" sizes "], axis=1)\n"

TEST(a_slice_at_either_end_of_its_rows_stays_there) {
    assert_int_equal(
        count_copies(SLICES(32, "8,16,8") LAYER("b", "q", 16, 8) MIXED("y", "b, r", 16) "output y"),
        0);
    assert_int_equal(
        count_copies(SLICES(32, "8,16,8") LAYER("b", "q", 16, 8) MIXED("y", "p, b", 16) "output y"),
        0);
    assert_int_equal(
        count_copies(SLICES(32, "8,16,8") LAYER("b", "p", 8, 8) MIXED("y", "q, b", 24) "output y"),
        1);
}

TEST(odd_parts_get_spare_channels_if_only_products_read_them) {
    assert_int_equal(count_copies(SLICES(63, "21,21,21") LAYER("b", "p", 21, 21) LAYER(
                         "c", "Add(b, q)", 21, 21) MIXED("y", "b, c, r", 63) "output y"),
                     0);
    assert_int_equal(
        count_copies(START LAYER("b", "a", 16, 21) LAYER(
            "c", "a", 16, 21) "y = Softmax(Concat(b, c, b, axis=1), axis=1)\n output y"),
        1);
}

#define SHUFFLED(name, a, b)                                                                       \
    name "0, " name "1 = Split(Reshape(Transpose(Reshape(Concat(" a ", " b                         \
         ", axis=1), [2,2,22,6,5]), perm=[0,2,1,3,4]), [2,44,6,5]), axis=1, num_outputs=2)\n"
#define POINTWISE(name, function, input, inputs)                                                   \
    "w" name " = random f32[22," #inputs ",1,1]\n b" name " = random f32[22]\n" name               \
    " = " function "(Conv(" input ", w" name ", b" name "))\n"
#define UNITS(function)                                                                            \
    START LAYER("b", "a", 16, 8) POINTWISE("l", function, "a", 16)                                 \
        POINTWISE("r", function, "b", 8) SHUFFLED("s", "l", "r") LAYER("c", "s1", 22, 22)          \
            POINTWISE("d", function, "c", 22) SHUFFLED("t", "s0", "d") LAYER("y", "t1", 22, 22)    \
                LAYER("z", "t0", 22, 8) "output y\n output z"

TEST(a_shuffle_goes_into_the_weights_of_a_pointwise_product) {
    assert_int_equal(count_copies(UNITS("Relu")), 0);
    assert_int_equal(count_copies(UNITS("Sigmoid")), 0);
    assert_int_equal(count_copies(START LAYER("l", "a", 16, 22) LAYER("r", "l", 22, 22)
                                      SHUFFLED("s", "l", "r") LAYER("y", "s0", 22, 8)
                                          LAYER("z", "s1", 22, 8) "output y\n output z"),
                     1);
}

#define WINDOWS_BETWEEN_HEADS                                                                      \
    "x = input f32[2,6,3,16]\n w = random f32[16,48]\n u = random f32[16,16]\n"                    \
    "h = Transpose(Reshape(MatMul(Tanh(x), w), [2,6,3,3,2,8]), perm=[3,0,4,2,1,5])\n"              \
    "q, k, v = Split(h, axis=0, num_outputs=3)\n"                                                  \
    "a = MatMul(Softmax(MatMul(q, Transpose(k, perm=[0,1,2,3,5,4]))), v)\n"                        \
    "y = MatMul(Reshape(Transpose(a, perm=[0,1,4,3,2,5]), [2,18,16]), u)\n output y"

TEST(attention_in_windows_between_its_heads_needs_no_copies) {
    assert_int_equal(count_copies(WINDOWS_BETWEEN_HEADS), 0);
}

TEST(parts_that_would_lose_their_wide_accesses_stay) {
    assert_int_equal(
        check_joins(START LAYER("b", "a", 16, 4) LAYER(
            "c", "a", 16, 3) "y = Softmax(Concat(b, a, c, axis=1), axis=1)\n output y"),
        0);
}

#define TOKEN_AND_PATCHES(reader)                                                                  \
    "x = input f32[2,9,16]\n g = positive f32[16]\n h = Tanh(x)\n"                                 \
    "j = Concat(Slice(h, [0], [1], [1]), Softmax(Slice(h, [1], [9], [1])), axis=1)\n y = " reader  \
    "\n output y"

TEST(a_norm_reads_a_class_token_where_it_lies) {
    assert_int_equal(count_copies(TOKEN_AND_PATCHES("LayerNormalization(j, g)")), 0);
    assert_int_equal(count_copies(TOKEN_AND_PATCHES("Add(LayerNormalization(j, g), j)")), 1);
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
        cmocka_unit_test(
            a_part_that_several_joins_want_lies_between_two_and_is_stored_again_for_more),
        cmocka_unit_test(a_join_that_others_read_keeps_its_order),
        cmocka_unit_test(a_part_that_is_joined_twice_keeps_each_of_its_neighbours),
        cmocka_unit_test(a_wide_part_does_not_pass_through_the_narrow_product_beside_it),
        cmocka_unit_test(a_slice_at_either_end_of_its_rows_stays_there),
        cmocka_unit_test(odd_parts_get_spare_channels_if_only_products_read_them),
        cmocka_unit_test(a_shuffle_goes_into_the_weights_of_a_pointwise_product),
        cmocka_unit_test(attention_in_windows_between_its_heads_needs_no_copies),
        cmocka_unit_test(parts_that_would_lose_their_wide_accesses_stay),
        cmocka_unit_test(a_norm_reads_a_class_token_where_it_lies),
        cmocka_unit_test(only_tensor_maps_do_without_spare_zeros),
        cmocka_unit_test(random_graphs_keep_their_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
