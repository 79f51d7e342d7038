// How a context keeps plans on the CPU: with one copy of their weights, and by the bytes they hold.
#include "base/shape.h"
#include "runtime/context.h"
#include "support/test.h"
#include "support/test_folder.h"
#include "support/test_graph.h"

#include <brazen/builder.h>
#include <string.h>

enum { CHANNELS = 32, MOST_SIDE = 40, MOST_FLOATS = CHANNELS * MOST_SIDE * MOST_SIDE };

// The first convolution is packed in three ways, by size. `v` is read both ways round.
static brazen_engine *build(void) {
    brazen_graph *source =
        test_parse("x = input f32[1,32,?,?]\n w = random f32[32,32,3,3]\n v = random f32[32,32]\n"
                   "c = Relu(Conv(x, w, pads=[1,1,1,1]))\n"
                   "t = Tanh(MatMul(Transpose(c, perm=[0,2,3,1]), v))\n"
                   "y = MatMul(t, Transpose(v))\n output y");
    const brazen_build_options options = {.device = "cpu", .on_demand = true};
    EXPECT_OK(brazen_build(source, &options, "model.brz", err));
    brazen_graph_destroy(source);
    brazen_engine *engine;
    EXPECT_OK(brazen_engine_open("model.brz", &engine, err));
    return engine;
}

static brazen_context *new_context(brazen_engine *engine, size_t idle_plan_bytes) {
    const brazen_context_options options = {"cpu", 1, .idle_plan_bytes = idle_plan_bytes};
    brazen_context *context;
    EXPECT_OK(brazen_context_create(engine, &options, &context, err));
    return context;
}

static void run(brazen_context *context, int side, float *result) {
    static float numbers[MOST_FLOATS];
    uint64_t seed = 1;
    for (int i = 0; i < CHANNELS * side * side; i++) numbers[i] = test_random_float(&seed);
    const brazen_tensor x = {"x", BRAZEN_F32, BZ_SHAPE(1, CHANNELS, side, side), numbers};
    const brazen_tensor y = {"y", BRAZEN_F32, BZ_SHAPE(1, side, side, CHANNELS), result};
    EXPECT_OK(brazen_context_run(context, &x, 1, &y, 1, NULL, err));
}

static int count_programs(const brazen_engine *engine) {
    int count = 0;
    for (const bz_program *program = engine->programs; program; program = program->next) count++;
    return count;
}

TEST(a_plan_gives_the_same_bits_whatever_was_loaded_before) {
    static float shared[MOST_FLOATS], alone[MOST_FLOATS];
    brazen_engine *engine = build();
    brazen_context *context = new_context(engine, 0);
    const int sides[] = {2, 8, MOST_SIDE, 3, 9, 2, MOST_SIDE - 1};
    for (int i = 0; i < BZ_COUNT(sides); i++) {
        brazen_engine *fresh = build();
        brazen_context *first = new_context(fresh, 0);
        run(first, sides[i], alone);
        run(context, sides[i], shared);
        assert_memory_equal(shared, alone, sizeof(float) * CHANNELS * sides[i] * sides[i]);
        brazen_context_destroy(first);
        brazen_engine_destroy(fresh);
    }
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
}

TEST(further_sizes_and_contexts_add_no_weights) {
    static float result[MOST_FLOATS];
    brazen_engine *engine = build();
    brazen_context *contexts[] = {new_context(engine, 0), new_context(engine, 0)};
    run(contexts[0], MOST_SIDE, result);
    const size_t bytes = bz_unshared_bytes(&contexts[0]->chosen->program->weights);
    assert_true(bytes > sizeof(float) * CHANNELS * CHANNELS * 9);
    for (int side = MOST_SIDE - 12; side < MOST_SIDE; side++) {
        run(contexts[side % 2], side, result);
        const bz_weight_lease *weights = &contexts[side % 2]->chosen->program->weights;
        assert_int_equal(bz_leased_bytes(weights), bytes);
        assert_int_equal(bz_unshared_bytes(weights), 0);
    }
    assert_int_equal(count_programs(engine), 13);
    for (int i = 0; i < 2; i++) brazen_context_destroy(contexts[i]);
    brazen_engine_destroy(engine);
}

TEST(the_plans_that_were_used_longest_ago_give_way) {
    static float result[MOST_FLOATS];
    brazen_engine *engine = build();
    brazen_context *context = new_context(engine, 0);
    for (int side = 30; side < 32; side++) run(context, side, result);
    const size_t each = bz_program_own_bytes(context->chosen->program);
    brazen_context_destroy(context);

    context = new_context(engine, 3 * each);
    run(context, 30, result);
    const bz_instance *often = context->chosen;
    for (int side = 31; side <= MOST_SIDE; side++) {
        run(context, side, result);
        assert_true(count_programs(engine) <= 5); // three, the last chosen and the new one
        run(context, 30, result);
        assert_ptr_equal(context->chosen, often);
    }
    assert_int_equal(count_programs(engine), 5);
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
}

TEST(a_context_for_each_request_loads_nothing_again) {
    static float result[MOST_FLOATS];
    brazen_engine *engine = build();
    for (int request = 0; request < 3; request++) {
        brazen_context *context = new_context(engine, 0);
        const bz_program *idle = engine->programs;
        run(context, 8, result);
        assert_true(request == 0 || (idle && context->chosen->program == idle));
        brazen_context_destroy(context);
    }
    brazen_engine_destroy(engine);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_gives_the_same_bits_whatever_was_loaded_before),
        cmocka_unit_test(further_sizes_and_contexts_add_no_weights),
        cmocka_unit_test(the_plans_that_were_used_longest_ago_give_way),
        cmocka_unit_test(a_context_for_each_request_loads_nothing_again),
    };
    return cmocka_run_group_tests(tests, test_enter_folder, test_remove_folder);
}
