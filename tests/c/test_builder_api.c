// The builder API and the graph's text form.
#include "graph/source.h"
#include "support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static char *print(const brazen_graph *graph) {
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    REQUIRE(stream);
    EXPECT_OK(bz_source_print(graph, stream, NULL, NULL, err));
    fclose(stream);
    return text;
}

static brazen_graph *parse(const char *text) {
    brazen_graph *graph = NULL;
    EXPECT_OK(bz_source_parse(text, strlen(text), NULL, 0, &graph, err));
    return graph;
}

static brazen_value *add_input(brazen_graph *graph) {
    return brazen_input(graph, "x", BRAZEN_F32, BRAZEN_SHAPE(-1, 4));
}

static const char every_statement[] =
    "brazen-graph 1\n"
    "# a comment\n"
    "x = input f32[?,3,8,8]\n"
    "\"odd \\\"name\\\"\\xff\" = input bool[]\n"
    "w = const f16[2,3,1,1] {0.1, -2, inf, 6e-8, 0, 65504}\n"
    "fill = const i64[3] {-9223372036854775808}\n"
    "module \"stem.conv\"\n"
    "c = Conv(x, w, strides=[2,\n 2], auto_pad=\"VALID\") as \"/stem/Conv\"\n"
    "module\n"
    "left, right = Split(Clip(c, _, 6.0), axis=1, num_outputs=2)\n"
    "y = If(\"odd \\\"name\\\"\\xff\", then_branch={\n"
    "  z = LeakyRelu(left, alpha=0.1)\n  output z\n}, else_branch={\n  output right\n})\n"
    "output y\n"
    "output other = fill\n";

TEST(printed_text_reads_back_as_the_same_graph) {
    brazen_graph *graph = parse(every_statement);
    char *text = print(graph);
    brazen_graph *again = parse(text);
    char *second = print(again);
    assert_string_equal(text, second);

    assert_int_equal(again->nodes.count, 4);
    const bz_source_node *conv = again->nodes.items[0], *clip = again->nodes.items[1];
    assert_string_equal(conv->module, "stem.conv");
    assert_string_equal(conv->name, "/stem/Conv");
    assert_int_equal(bz_find_attr(conv, "strides")->ints[1], 2);
    assert_null(clip->module);
    assert_null(clip->in[1]);
    assert_string_equal(again->inputs.items[1]->name, "odd \"name\"\xff");
    assert_int_equal(again->inputs.items[0]->tensor.shape.dims[0], -1);
    assert_string_equal(again->outputs.items[1].name, "other");
    assert_true(((const int64_t *)again->outputs.items[1].value->tensor.data)[2] == INT64_MIN);
    free(text), free(second);
    brazen_graph_destroy(graph), brazen_graph_destroy(again);
}

TEST(floats_keep_their_bits_through_text) {
    enum { COUNT = 2000 };
    float numbers[COUNT] = {-0.0F, 0x1p-149F, 0x1.fffffep127F, -INFINITY};
    uint64_t seed = 1;
    for (int i = 4; i < COUNT; i++) {
        const uint32_t bits = test_random(&seed);
        memcpy(&numbers[i], &bits, sizeof bits);
        if (isnan(numbers[i])) numbers[i] = 1;
    }
    brazen_graph *graph = brazen_graph_create();
    brazen_output(
        graph, "y",
        brazen_constant(graph, &(brazen_tensor){"w", BRAZEN_F32, BRAZEN_SHAPE(COUNT), numbers}));
    char *text = print(graph);
    brazen_graph *again = parse(text);
    assert_memory_equal(again->outputs.items->value->tensor.data, numbers, sizeof numbers);
    free(text);
    brazen_graph_destroy(graph), brazen_graph_destroy(again);
}

TEST(bad_text_is_refused_with_its_line) {
    static const char *const cases[][2] = {
        {"brazen-graph 2\n", "version"},
        {"brazen-graph 1\nx = input f32[2]\ny = Relu(z)\n", "line 3"},
        {"brazen-graph 1\nx = input f32[2]\nx = Relu(x)\n", "line 3"},
        {"brazen-graph 1\nx = input f33[2]\n", "line 2"},
        {"brazen-graph 1\nw = const f32[3] {1, 2}\n", "line 2"},
        {"brazen-graph 1\n\nw = const f32[30] @0\n", "line 3"},
        {"brazen-graph 1\nw = const f32[1,1,1,1,1,1,1,1,1] {0}\n", "line 2"},
        {"brazen-graph 1\nx = input f32[2]\ny = Relu(x\n", "line"},
    };
    for (int i = 0; i < BZ_COUNT(cases); i++) {
        brazen_graph *graph;
        brazen_error err;
        assert_int_not_equal(
            bz_source_parse(cases[i][0], strlen(cases[i][0]), NULL, 0, &graph, &err), BRAZEN_OK);
        assert_null(graph);
        if (!test_contains(err.message, cases[i][1])) test_fail(__FILE__, __LINE__, err.message);
    }
}

TEST(text_cut_anywhere_is_read_or_refused) {
    int refused = 0;
    for (size_t size = 0; size < sizeof every_statement; size++) {
        char *text = malloc(size + !size);
        REQUIRE(text);
        brazen_graph *graph;
        const brazen_status status =
            bz_source_parse(memcpy(text, every_statement, size), size, NULL, 0, &graph, NULL);
        assert_true((status == BRAZEN_OK) == (graph != NULL));
        refused += !graph;
        brazen_graph_destroy(graph);
        free(text);
    }
    assert_in_range(refused, sizeof every_statement / 2, sizeof every_statement - 10);
}

TEST(the_first_error_sticks) {
    brazen_graph *graph = brazen_graph_create();
    brazen_value *x = add_input(graph);
    assert_null(brazen_input(graph, "wide", BRAZEN_F32, BRAZEN_SHAPE(-2)));
    assert_null(BRAZEN_OP(graph, "Relu", x));
    brazen_graph_fail(graph, BRAZEN_UNSUPPORTED, "later");
    brazen_error err;
    assert_int_not_equal(brazen_graph_status(graph, &err), BRAZEN_OK);
    assert_true(test_contains(err.message, "wide"));
    brazen_graph_destroy(graph);
}

TEST(a_graph_that_was_never_created_is_out_of_memory) {
    brazen_output(NULL, "y", BRAZEN_OP(NULL, "Relu", add_input(NULL)));
    assert_int_equal(brazen_graph_status(NULL, NULL), BRAZEN_OUT_OF_MEMORY);
    brazen_graph_destroy(NULL);
}

TEST(values_stay_in_their_own_graph_and_branch) {
    brazen_graph *graph = brazen_graph_create(), *other = brazen_graph_create();
    brazen_graph *branch = brazen_subgraph(graph);
    brazen_value *x = add_input(graph), *inner = BRAZEN_OP(branch, "Relu", x);
    assert_non_null(inner);
    assert_null(BRAZEN_OP(other, "Relu", x));
    assert_null(BRAZEN_OP(graph, "Relu", inner));
    brazen_graph_destroy(graph), brazen_graph_destroy(other);
}

TEST(constants_are_copied_unless_borrowed) {
    float numbers[2] = {1, 2};
    const brazen_tensor tensor = {"w", BRAZEN_F32, BRAZEN_SHAPE(2), numbers};
    brazen_graph *graph = brazen_graph_create();
    const brazen_value *copied = brazen_constant(graph, &tensor);
    const brazen_value *borrowed = brazen_constant_borrowed(graph, &tensor);
    numbers[0] = 5;
    assert_true(*(const float *)copied->tensor.data == 1);
    assert_ptr_equal(borrowed->tensor.data, numbers);
    assert_string_not_equal(copied->name, borrowed->name);
    brazen_graph_destroy(graph);
}

static void count_call(void *calls) { ++*(int *)calls; }

TEST(what_a_graph_keeps_is_released_once_even_after_an_error) {
    int calls = 0;
    brazen_graph *graph = brazen_graph_create();
    brazen_graph_keep(graph, count_call, &calls);
    brazen_graph_annotate(graph, "labels", "[not json");
    assert_int_not_equal(brazen_graph_status(graph, NULL), BRAZEN_OK);
    brazen_graph_keep(graph, count_call, &calls);
    brazen_graph_destroy(graph);
    assert_int_equal(calls, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(printed_text_reads_back_as_the_same_graph),
        cmocka_unit_test(floats_keep_their_bits_through_text),
        cmocka_unit_test(bad_text_is_refused_with_its_line),
        cmocka_unit_test(text_cut_anywhere_is_read_or_refused),
        cmocka_unit_test(the_first_error_sticks),
        cmocka_unit_test(a_graph_that_was_never_created_is_out_of_memory),
        cmocka_unit_test(values_stay_in_their_own_graph_and_branch),
        cmocka_unit_test(constants_are_copied_unless_borrowed),
        cmocka_unit_test(what_a_graph_keeps_is_released_once_even_after_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
