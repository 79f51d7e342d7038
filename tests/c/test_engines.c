// Building, loading, extending, checking and comparing engines through the public API.
#include "compile/memory.h"
#include "runtime/engine.h"
#include "support/test.h"
#include "support/test_folder.h"

#include <brazen/builder.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WIDTH = 8, MOST_ROWS = 16 };

static brazen_value *scaled_identity(brazen_graph *graph, float scale) {
    float weights[WIDTH][WIDTH] = {0};
    for (int i = 0; i < WIDTH; i++) weights[i][i] = scale;
    return brazen_constant(graph,
                           &(brazen_tensor){NULL, BRAZEN_F32, BRAZEN_SHAPE(WIDTH, WIDTH), weights});
}

// y = exp(x + 12) / 8192, whose middle value FP16 cannot hold.
static brazen_graph *make_graph(void) {
    brazen_graph *graph = brazen_graph_create();
    brazen_value *x = brazen_input(graph, "x", BRAZEN_F32, BRAZEN_SHAPE(-1, WIDTH));
    brazen_module(graph, "up");
    x = BRAZEN_OP(graph, "MatMul", x, scaled_identity(graph, 1));
    x = BRAZEN_OP(graph, "Exp", BRAZEN_OP(graph, "Add", x, brazen_scalar(graph, BRAZEN_F32, 12)));
    brazen_module(graph, "down");
    brazen_output(graph, "y", BRAZEN_OP(graph, "MatMul", x, scaled_identity(graph, 0x1p-13F)));
    return graph;
}

static const brazen_shapes two_rows = {.batch = 2};

static brazen_engine *build(brazen_build_options options) {
    options.device = "cpu";
    options.shapes = &two_rows;
    options.shapes_count = 1;
    brazen_graph *graph = make_graph();
    EXPECT_OK(brazen_build(graph, &options, "engine.brz", err));
    brazen_graph_destroy(graph);
    brazen_engine *engine = NULL;
    EXPECT_OK(brazen_engine_open("engine.brz", &engine, err));
    return engine;
}

static brazen_context *on_cpu(brazen_engine *engine) {
    brazen_context *context = NULL;
    EXPECT_OK(brazen_context_create(engine, &(brazen_context_options){"cpu", 1}, &context, err));
    return context;
}

static void expect_right(brazen_context *context, int rows, double tolerance) {
    float x[MOST_ROWS * WIDTH], y[MOST_ROWS * WIDTH];
    uint64_t seed = (uint64_t)rows;
    for (int i = 0; i < rows * WIDTH; i++) x[i] = test_random_float(&seed);
    const brazen_tensor input = {"x", BRAZEN_F32, BRAZEN_SHAPE(rows, WIDTH), x};
    const brazen_tensor output = {"y", BRAZEN_F32, input.shape, y};
    EXPECT_OK(brazen_context_run(context, &input, 1, &output, 1, NULL, err));
    for (int i = 0; i < rows * WIDTH; i++)
        assert_true(fabs(y[i] * 8192 / exp(x[i] + 12.0) - 1) < tolerance);
}

TEST(an_engine_takes_sizes_that_it_was_not_built_for) {
    brazen_engine *engine = build((brazen_build_options){0});
    brazen_context *context = on_cpu(engine);
    for (int i = 0; i < 2 * MOST_ROWS; i++) expect_right(context, 1 + i % MOST_ROWS, 1e-5);
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
}

TEST(every_changed_byte_and_every_cut_is_noticed) {
    brazen_engine *engine = build((brazen_build_options){0}), *copy;
    const size_t size = engine->file.size;
    uint8_t *bytes = malloc(size + 1);
    REQUIRE(bytes);
    memcpy(bytes, engine->file.data, size);
    for (size_t i = 0; i < size; i++) {
        bytes[i] ^= 1 << i % 8;
        assert_int_equal(brazen_engine_load(bytes, size, &copy, NULL), BRAZEN_BAD_FILE);
        bytes[i] ^= 1 << i % 8;
        EXPECT_ERROR(brazen_engine_load(bytes, i, &copy, err), BRAZEN_BAD_FILE,
                     i > 1 ? "truncated" : "");
    }
    EXPECT_OK(brazen_engine_load(memmove(bytes + 1, bytes, size), size, &copy, err));
    brazen_context *context = on_cpu(copy);
    expect_right(context, 2, 1e-5);
    brazen_context_destroy(context);
    brazen_engine_destroy(copy), brazen_engine_destroy(engine);
    free(bytes);
}

TEST(an_engine_gains_plans_in_its_own_file) {
    brazen_engine *engine = build((brazen_build_options){.precision = "fp16"}), *extended;
    const brazen_build_options more = {
        .device = "cpu", .shapes = &(brazen_shapes){.batch = 5}, .shapes_count = 1, .strip = true};
    EXPECT_OK(brazen_engine_extend(engine, &more, "engine.brz", err));
    brazen_engine_destroy(engine);
    EXPECT_OK(brazen_engine_open("engine.brz", &extended, err));
    brazen_context *context = on_cpu(extended);
    expect_right(context, 2, 1e-2);
    expect_right(context, 5, 1e-2);
    assert_string_equal(brazen_context_precision(context), "fp16");
    EXPECT_ERROR(brazen_context_prepare_shapes(context, &(brazen_shapes){.batch = 3}, err),
                 BRAZEN_NO_PLAN, "brazen build MODEL --target cpu --shapes x:3x8");
    brazen_context_destroy(context);
    brazen_engine_destroy(extended);
}

static bool passes(brazen_build_options options) {
    brazen_engine *engine = build(options);
    brazen_context *context = on_cpu(engine);
    char *text = NULL;
    EXPECT_OK(brazen_compare(context, &(brazen_compare_options){.page = "page.html"}, &text, err));
    json_t *report = json_loads(text, 0, NULL);
    const bool passed = json_is_true(json_object_get(report, "passed"));
    assert_true(passed == json_is_null(json_object_get(report, "first_jump")));
    json_decref(report);
    free(text);
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    return passed;
}

TEST(compare_sees_the_overflow_that_the_check_repairs) {
    assert_false(passes((brazen_build_options){.precision = "fp16", .no_check = true}));
    assert_true(passes((brazen_build_options){.precision = "fp16"}));
    assert_true(passes((brazen_build_options){.precision = "fp16", .tolerance = 1e-5}));
}

static bool stop_in_time(void *calls_left, const char *stage, int64_t done, int64_t total) {
    (void)stage, (void)done, (void)total;
    return (*(int *)calls_left)-- > 0;
}

TEST(a_build_stopped_at_any_point_leaves_the_old_file) {
    brazen_graph *graph = make_graph();
    EXPECT_OK(bz_write_file("old.brz", "old", 3, err));
    int stops = 0;
    for (brazen_status status = BRAZEN_CANCELLED; status == BRAZEN_CANCELLED; stops++) {
        bz_bytes file;
        EXPECT_OK(bz_map_file("old.brz", &file, err));
        assert_int_equal(file.size, 3);
        bz_unmap_file(&file);
        int calls_left = stops;
        const brazen_build_options options = {.device = "cpu",
                                              .precision = "fp16",
                                              .shapes = &two_rows,
                                              .shapes_count = 1,
                                              .reporter = {stop_in_time, NULL, &calls_left}};
        status = brazen_build(graph, &options, "old.brz", NULL);
        assert_int_equal(status, calls_left < 0 ? BRAZEN_CANCELLED : BRAZEN_OK);
    }
    assert_true(stops > 30);
    brazen_graph_destroy(graph);
}

TEST(buffers_share_memory_only_when_their_lives_do_not_meet) {
    enum { COUNT = 200 };
    bz_lifetime lives[COUNT], *list[COUNT];
    uint64_t seed = 3;
    int64_t total = 0, arena_bytes;
    for (int i = 0; i < COUNT; i++) {
        lives[i] =
            (bz_lifetime){1 + test_random(&seed) % 5000, i, i + (int)(test_random(&seed) % 9)};
        list[i] = &lives[i];
        total += lives[i].bytes;
    }
    EXPECT_OK(bz_plan_memory(list, COUNT, &arena_bytes, err));
    assert_true(arena_bytes < total / 10);
    for (const bz_lifetime *a = lives; a < lives + COUNT; a++) {
        assert_true(a->offset % BZ_BUFFER_ALIGNMENT == 0 && a->offset + a->bytes <= arena_bytes);
        for (const bz_lifetime *b = a + 1; b < lives + COUNT && b->first_step <= a->last_step; b++)
            assert_true(a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_engine_takes_sizes_that_it_was_not_built_for),
        cmocka_unit_test(every_changed_byte_and_every_cut_is_noticed),
        cmocka_unit_test(an_engine_gains_plans_in_its_own_file),
        cmocka_unit_test(compare_sees_the_overflow_that_the_check_repairs),
        cmocka_unit_test(a_build_stopped_at_any_point_leaves_the_old_file),
        cmocka_unit_test(buffers_share_memory_only_when_their_lives_do_not_meet),
    };
    return cmocka_run_group_tests(tests, test_enter_folder, test_remove_folder);
}
