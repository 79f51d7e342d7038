// What Brazen takes from the CUDA driver it gives back, whichever call fails. The driver is a mock.
// An argument gives the number of shapes to try.
#include "support/mock_cuda.h"
#include "support/test.h"
#include "support/test_folder.h"
#include "support/test_fork.h"
#include "support/test_graph.h"
#include "support/test_load.h"

#include <brazen/builder.h>
#include <brazen/vision.h>

#include <stdlib.h>
#include <string.h>

static int shapes = 12;

TEST(memory_is_flat_over_runs) {
    test_memory_is_flat_over_runs("cuda", 10000);
    assert_int_equal(mock_cuda.held, 0);
}

TEST(memory_is_flat_over_shapes) {
    test_memory_is_flat_over_shapes("cuda", shapes);
    assert_int_equal(mock_cuda.held, 0);
}

static brazen_status build(brazen_error *err) {
    brazen_graph *source = test_parse("x = input f32[8,64]\n w = random f32[64,64]\n"
                                      "y = Softmax(MatMul(Exp(x), w))\n output y");
    // A timing cache that cannot be written, so that every turn tunes.
    const brazen_build_options options = {.device = "cuda", .timing_cache = "absent/timings"};
    const brazen_status status = brazen_build(source, &options, "model.brz", err);
    brazen_graph_destroy(source);
    return status;
}

static brazen_status run_and_time(brazen_context *context, brazen_error *err) {
    static _Alignas(16) float numbers[2][8 * 64 + 4];
    // The second run patches the graph, and the third copies what is not aligned.
    for (int turn = 0; turn < 3; turn++) {
        const brazen_memory memory = turn ? BRAZEN_CUDA : BRAZEN_HOST;
        const brazen_tensor x = {"x", BRAZEN_F32, BZ_SHAPE(8, 64), numbers[0] + turn / 2, memory};
        const brazen_tensor y = {"y", BRAZEN_F32, BZ_SHAPE(8, 64), numbers[1] + turn / 2, memory};
        BZ_TRY(brazen_context_run(context, &x, 1, &y, 1, NULL, err));
    }
    const brazen_bench_options options = {.warm_up_seconds = -1, .iterations = 1, .by_step = true};
    char *report = NULL;
    const brazen_status status = brazen_context_bench(context, &options, &report, err);
    free(report);
    return status;
}

static brazen_status use(brazen_error *err) {
    brazen_engine *engine;
    brazen_context *context = NULL;
    BZ_TRY(brazen_engine_open("model.brz", &engine, err));
    brazen_status status =
        brazen_context_create(engine, &(brazen_context_options){"cuda"}, &context, err);
    if (status == BRAZEN_OK) status = run_and_time(context, err);
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    return status;
}

// The time grows with the square of the calls, so a build takes them in steps.
static void fail_each_driver_call(brazen_status (*call)(brazen_error *), long step) {
    EXPECT_OK(build(err));
    long turn = 0;
    do {
        brazen_error error = {""};
        mock_cuda.has_failed = false;
        mock_cuda.calls_left = step * turn++;
        const brazen_status status = call(&error);
        mock_cuda.calls_left = -1;
        const bool is_reported =
            status == BRAZEN_SYSTEM_ERROR && test_contains(error.message, "CUDA driver failed");
        if (mock_cuda.has_failed ? !is_reported : status != BRAZEN_OK)
            fail_msg("turn %ld gives status %d: %s", turn, status, error.message);
        assert_int_equal(mock_cuda.held, 0);
    } while (mock_cuda.has_failed);
    print_message("%ld calls failed\n", turn - 1);
    assert_true(turn > 50);
}

TEST(a_build_reports_a_failed_call) { fail_each_driver_call(build, 11); }
TEST(a_context_reports_a_failed_call) { fail_each_driver_call(use, 1); }

static int modules_loaded;
static int count_module(bool is_cubin) {
    modules_loaded += is_cubin;
    return 0;
}

TEST(programs_share_equal_kernels_until_the_last_one_goes) {
    brazen_engine *engine;
    brazen_context *context;
    EXPECT_OK(build(err));
    mock_cuda.judge_code = count_module;
    EXPECT_OK(brazen_engine_open("model.brz", &engine, err));
    EXPECT_OK(brazen_context_create(engine, &(brazen_context_options){"cuda"}, &context, err));
    EXPECT_OK(run_and_time(context, err));
    const int of_one = modules_loaded;
    assert_true(of_one > 0);
    EXPECT_OK(use(err));
    assert_int_equal(modules_loaded, of_one);
    EXPECT_OK(run_and_time(context, err));
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    assert_int_equal(mock_cuda.held, 0);
    EXPECT_OK(use(err));
    assert_int_equal(modules_loaded, 2 * of_one);
    mock_cuda.judge_code = NULL;
}

enum { PHOTOS = 3, PHOTO_BYTES = 6 * 8 * 3 };

static brazen_status predict_on(brazen_context *context, brazen_prediction **out,
                                brazen_error *err) {
    const brazen_predictor_options options = {.recipe = "imagenet", .batch = 2};
    brazen_predictor *predictor;
    BZ_TRY(brazen_predictor_create(context, &options, &predictor, err));
    const brazen_tensor photo = {.dtype = BRAZEN_U8,
                                 .shape = BZ_SHAPE(6, 8, 3),
                                 .data = brazen_predictor_allocate(predictor, PHOTO_BYTES)};
    const brazen_status status = brazen_predict_many(
        predictor, (brazen_tensor[PHOTOS]){photo, photo, photo}, PHOTOS, out, err);
    brazen_predictor_free(predictor, photo.data);
    brazen_predictor_destroy(predictor);
    return status;
}

// Some failures cost only speed, such as that of page-locking.
TEST(predictions_outlive_their_predictor_and_give_everything_back) {
    brazen_graph *source = test_parse("x = input f32[2,3,8,8]\n y = ReduceMean(x, [1])\n output y");
    EXPECT_OK(brazen_build(source, &(brazen_build_options){.device = "cuda", .no_check = true},
                           "depth.brz", err));
    brazen_graph_destroy(source);
    long turn = 0;
    do {
        brazen_engine *engine;
        brazen_context *context;
        brazen_prediction *predictions[PHOTOS] = {0};
        EXPECT_OK(brazen_engine_open("depth.brz", &engine, err));
        EXPECT_OK(brazen_context_create(engine, &(brazen_context_options){"cuda"}, &context, err));
        mock_cuda.has_failed = false;
        mock_cuda.calls_left = turn++;
        const brazen_status status = predict_on(context, predictions, NULL);
        mock_cuda.calls_left = -1;
        brazen_context_destroy(context);
        brazen_engine_destroy(engine);
        assert_true(status == BRAZEN_OK || (mock_cuda.has_failed && status == BRAZEN_SYSTEM_ERROR));
        for (int i = 0; i < PHOTOS; i++) {
            assert_int_equal(predictions[i] != NULL, status == BRAZEN_OK);
            if (predictions[i])
                assert_int_equal(brazen_prediction_find(predictions[i], "depth")->shape.dims[1], 8);
            brazen_prediction_destroy(predictions[i]);
        }
        assert_int_equal(mock_cuda.held, 0);
    } while (mock_cuda.has_failed);
    assert_true(turn > 50);
}

static brazen_status queue_frame(brazen_predictor *predictor, int turn, brazen_error *err) {
    static uint8_t planes[2][9 * 16];
    const brazen_frame frame = {planes[turn % 2], 8, 6, BRAZEN_NV12, BRAZEN_CUDA, .pitch = 16};
    const brazen_predict_options options = {.keep_on_device = true};
    brazen_prediction *prediction;
    BZ_TRY(brazen_predict_frames(predictor, &frame, 1, &options, &prediction, err));
    int count = 0;
    assert_int_equal(brazen_prediction_results(prediction, &count)->memory, BRAZEN_CUDA);
    brazen_prediction_destroy(prediction);
    return BRAZEN_OK;
}

TEST(a_frame_on_the_gpu_takes_one_graph_and_no_wait) {
    static const char *const results[] = {"'classes', 'output': 'y'",  "'depth', 'output': 'z'",
                                          "'geometry', 'points': 'y'", "'segments', 'output': 'y'",
                                          "'boxes', 'output': 'rows'", "'picture', 'output': 'y'"};
    brazen_graph *source =
        test_parse("x = input f32[1,3,8,8]\n y = Relu(x)\n z = ReduceMean(x, [1])\n"
                   "rows = Reshape(Neg(x), [1,6,32])\n output y\n output z\n output rows");
    EXPECT_OK(brazen_build(source, &(brazen_build_options){.device = "cuda", .no_check = true},
                           "kinds.brz", err));
    brazen_graph_destroy(source);
    brazen_engine *engine;
    brazen_context *context;
    EXPECT_OK(brazen_engine_open("kinds.brz", &engine, err));
    EXPECT_OK(brazen_context_create(engine, &(brazen_context_options){"cuda"}, &context, err));
    for (int i = 0; i < BZ_COUNT(results); i++) {
        char recipe[200];
        snprintf(recipe, sizeof recipe, "{'base': 'raw', 'result': {'kind': %s}}", results[i]);
        for (char *quote; (quote = strchr(recipe, '\''));) *quote = '"';
        brazen_predictor *predictor;
        EXPECT_OK(
            brazen_predictor_create(context, &(brazen_predictor_options){recipe}, &predictor, err));
        for (int turn = 0; turn < 2; turn++) EXPECT_OK(queue_frame(predictor, turn, err));
        mock_cuda.graph_launches = mock_cuda.graphs_made = mock_cuda.kernel_launches = 0;
        mock_cuda.host_waits = mock_cuda.downloads = 0;
        for (int turn = 0; turn < 5; turn++) EXPECT_OK(queue_frame(predictor, turn, err));
        assert_int_equal(mock_cuda.graph_launches, 5);
        assert_int_equal(mock_cuda.graphs_made + mock_cuda.kernel_launches, 0);
        assert_int_equal(mock_cuda.host_waits + mock_cuda.downloads, 0);
        mock_cuda.freed_while_busy = 0;
        brazen_predictor_destroy(predictor);
        assert_int_equal(mock_cuda.freed_while_busy, 0);
    }
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    assert_int_equal(mock_cuda.held, 0);
}

static bool is_refused_as_forked(void *context) {
    brazen_error running = {""}, opening = {""};
    run_and_time(context, &running);
    use(&opening);
    brazen_context_destroy(context);
    return test_contains(running.message, "forked") && test_contains(opening.message, "forked");
}

TEST(a_forked_child_is_told_that_it_cannot_use_the_gpu) {
    brazen_engine *engine;
    brazen_context *context;
    EXPECT_OK(build(err));
    EXPECT_OK(brazen_engine_open("model.brz", &engine, err));
    EXPECT_OK(brazen_context_create(engine, &(brazen_context_options){"cuda"}, &context, err));
    EXPECT_OK(run_and_time(context, err));
    assert_int_equal(test_in_child(is_refused_as_forked, context), 0);
    EXPECT_OK(run_and_time(context, err));
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
}

int main(int argc, char **argv) {
    mock_cuda.compiles_nothing = true;
    if (argc > 1) shapes = (int)strtol(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_build_reports_a_failed_call),
        cmocka_unit_test(a_context_reports_a_failed_call),
        cmocka_unit_test(programs_share_equal_kernels_until_the_last_one_goes),
        cmocka_unit_test(predictions_outlive_their_predictor_and_give_everything_back),
        cmocka_unit_test(a_frame_on_the_gpu_takes_one_graph_and_no_wait),
        cmocka_unit_test(a_forked_child_is_told_that_it_cannot_use_the_gpu),
        cmocka_unit_test(memory_is_flat_over_runs),
        cmocka_unit_test(memory_is_flat_over_shapes),
    };
    return cmocka_run_group_tests(tests, test_enter_folder, test_remove_folder);
}
