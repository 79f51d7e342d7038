// How a context's plans share a GPU's memory, and how queued runs are followed. The driver is a
// mock.
#include "base/shape.h"
#include "runtime/context.h"
#include "runtime/cuda/transfer.h"
#include "support/mock_cuda.h"
#include "support/test.h"
#include "support/test_folder.h"
#include "support/test_graph.h"

#include <brazen/builder.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 512, MOST_ROWS = 40, WEIGHT_BYTES = 2 * WIDTH * WIDTH };

static brazen_engine *engine;
static brazen_context *context;

static int open_context(void **state) {
    (void)state;
    brazen_graph *source = test_parse("x = input f32[?,512]\n w = random f32[512,512]\n"
                                      "module \"head\"\n y = MatMul(x, w)\n output y");
    const brazen_build_options options = {.device = "cuda", .on_demand = true, .no_check = true};
    EXPECT_OK(brazen_build(source, &options, "model.brz", err));
    brazen_graph_destroy(source);
    EXPECT_OK(brazen_engine_open("model.brz", &engine, err));
    EXPECT_OK(brazen_context_create(engine, &(brazen_context_options){"cuda"}, &context, err));
    return 0;
}

static int close_context(void **state) {
    (void)state;
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    assert_int_equal(mock_cuda.held, 0);
    assert_int_equal(mock_cuda.freed_while_busy, 0);
    return 0;
}

static brazen_status run(int rows, brazen_memory memory, brazen_error *err) {
    static _Alignas(16) float numbers[2][MOST_ROWS * WIDTH];
    const brazen_tensor x = {"x", BRAZEN_F32, BZ_SHAPE(rows, WIDTH), numbers[0], memory};
    const brazen_tensor y = {"y", BRAZEN_F32, BZ_SHAPE(rows, WIDTH), numbers[1], memory};
    return brazen_context_run(context, &x, 1, &y, 1, NULL, err);
}

TEST(smaller_sizes_take_no_more_memory) {
    EXPECT_OK(run(MOST_ROWS, BRAZEN_HOST, err));
    const long largest = mock_cuda.memory_bytes;
    assert_true(largest > WEIGHT_BYTES);
    for (int rows = 24; rows < MOST_ROWS; rows += 8) EXPECT_OK(run(rows, BRAZEN_HOST, err));
    assert_true(mock_cuda.memory_bytes < largest + 1024); // each has a word for each step's fault
}

TEST(nothing_is_freed_under_a_queued_run) {
    context->idle_plan_limit = 1;
    // Each size moves the arena, and the last one drops the first.
    for (int rows = 24; rows <= MOST_ROWS; rows += 8) EXPECT_OK(run(rows, BRAZEN_CUDA, err));
    assert_true(mock_cuda.is_busy && !context->instances->next->next);
}

TEST(a_queued_run_waits_for_another_plans_but_not_for_its_own) {
    EXPECT_OK(run(MOST_ROWS, BRAZEN_CUDA, err));
    const long waits = mock_cuda.stream_waits;
    EXPECT_OK(run(MOST_ROWS, BRAZEN_CUDA, err));
    assert_int_equal(mock_cuda.stream_waits, waits);
    EXPECT_OK(run(24, BRAZEN_CUDA, err));
    assert_int_equal(mock_cuda.stream_waits, waits + 1);
}

TEST(a_captured_plan_keeps_its_memory_to_itself) {
    EXPECT_OK(run(24, BRAZEN_CUDA, err));
    const long alone = mock_cuda.memory_bytes;
    mock_cuda.is_capturing = true;
    EXPECT_OK(run(24, BRAZEN_CUDA, err));
    mock_cuda.is_capturing = false;
    assert_int_equal(mock_cuda.memory_bytes, alone);
    EXPECT_OK(run(MOST_ROWS, BRAZEN_CUDA, err));
    assert_true(mock_cuda.memory_bytes >= alone + bz_context_plan(context)->arena_bytes);
}

// The mock runs no kernel, so a fault is played here: it shows once the device is idle.
static bz_fault coming_fault;

static bz_fault take_coming_fault(void *state) {
    (void)state;
    if (mock_cuda.is_busy) return (bz_fault){BZ_NO_FAULT};
    const bz_fault fault = coming_fault;
    coming_fault.kind = BZ_NO_FAULT;
    return fault;
}

static void queue_a_faulty_run(bz_fault_kind kind) {
    static bz_executor executor;
    executor = bz_cuda_executor;
    executor.take_fault = take_coming_fault;
    context->executor = &executor;
    EXPECT_OK(run(24, BRAZEN_CUDA, err));
    coming_fault = (bz_fault){kind, bz_context_plan(context)->step_count - 1};
}

TEST(a_queued_fault_is_reported_once_by_whichever_call_follows_it) {
    queue_a_faulty_run(BZ_FAULT_OVERFLOW);
    EXPECT_OK(run(24, BRAZEN_CUDA, err)); // too early
    EXPECT_ERROR(brazen_context_status(context, err), BRAZEN_RUN_FAULT, "'head'");
    EXPECT_OK(brazen_context_status(context, err));

    queue_a_faulty_run(BZ_FAULT_BAD_INDEX);
    mock_cuda.is_busy = false;
    EXPECT_ERROR(run(24, BRAZEN_CUDA, err), BRAZEN_RUN_FAULT, "index out of range");

    queue_a_faulty_run(BZ_FAULT_OVERFLOW);
    EXPECT_ERROR(run(24, BRAZEN_HOST, err), BRAZEN_RUN_FAULT, "only queued");
    EXPECT_OK(run(24, BRAZEN_HOST, err));
}

TEST(a_queued_fault_outlives_its_plan) {
    context->idle_plan_limit = 1;
    queue_a_faulty_run(BZ_FAULT_DIVISION_BY_ZERO);
    for (int rows = 32; rows <= MOST_ROWS; rows += 8) {
        const brazen_tensor x = {"x", BRAZEN_F32, BZ_SHAPE(rows, WIDTH)};
        EXPECT_OK(brazen_context_prepare(context, &x, 1, err));
    }
    EXPECT_ERROR(brazen_context_status(context, err), BRAZEN_RUN_FAULT, "by zero");
}

TEST(an_unguarded_plan_of_release_0_1_gives_way_to_a_new_one) {
    const brazen_build_options options = {.device = "cpu",
                                          .targets = (const char *[]){"sm_90"},
                                          .target_count = 1,
                                          .shapes = &(brazen_shapes){.batch = 24},
                                          .shapes_count = 1};
    EXPECT_OK(brazen_engine_extend(engine, &options, "stored.brz", err));
    close_context(NULL);
    EXPECT_OK(brazen_engine_open("stored.brz", &engine, err));
    ((bz_plan *)engine->plans)->version = 1;
    EXPECT_OK(brazen_context_create(engine, &(brazen_context_options){"cuda"}, &context, err));
    EXPECT_OK(brazen_context_prepare(context, NULL, 0, err));
    assert_true(bz_context_plan(context)->version > 1);
    assert_int_equal(bz_context_plan(context)->inputs->shape.dims[0], 24);
}

TEST(a_host_tensor_of_many_pieces_comes_back_whole) {
    enum { BYTES = (5 << 20) + 3 };
    static uint8_t sent[BYTES], received[BYTES], locked[BYTES], device[BYTES];
    uint64_t seed = 1;
    for (int i = 0; i < BYTES; i++) sent[i] = (uint8_t)test_random(&seed);
    bz_cuda_transfer transfer = {sent, locked, (uintptr_t)device, BYTES, .threads = 3};
    EXPECT_OK(bz_cuda_upload(&transfer, NULL, err));
    assert_true(memcmp(device, sent, BYTES) == 0);
    memset(locked, 0, BYTES);
    transfer.host = received;
    EXPECT_OK(bz_cuda_start_download(&transfer, NULL, err));
    EXPECT_OK(bz_cuda_finish_download(&transfer, NULL, err));
    assert_true(memcmp(received, sent, BYTES) == 0);
}

TEST(timing_runs_in_flight_gives_all_back_whichever_call_fails) {
    EXPECT_OK(run(24, BRAZEN_HOST, err));
    const brazen_bench_options options = {
        .warm_up_seconds = -1, .iterations = 3, .with_copies = true, .in_flight = 2};
    const long held = mock_cuda.held;
    long turn = 0;
    do {
        char *report;
        mock_cuda.has_failed = false;
        mock_cuda.calls_left = turn++;
        const brazen_status status = brazen_context_bench(context, &options, &report, NULL);
        mock_cuda.calls_left = -1;
        assert_int_equal(status, mock_cuda.has_failed ? BRAZEN_SYSTEM_ERROR : BRAZEN_OK);
        assert_true(mock_cuda.has_failed || test_contains(report, "\"trace\": [["));
        assert_int_equal(mock_cuda.held, held);
        free(report);
    } while (mock_cuda.has_failed);
    assert_true(turn > 50);
}

#define IN_CONTEXT(test) cmocka_unit_test_setup_teardown(test, open_context, close_context)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_CONTEXT(smaller_sizes_take_no_more_memory),
        IN_CONTEXT(nothing_is_freed_under_a_queued_run),
        IN_CONTEXT(a_queued_run_waits_for_another_plans_but_not_for_its_own),
        IN_CONTEXT(a_captured_plan_keeps_its_memory_to_itself),
        IN_CONTEXT(a_queued_fault_is_reported_once_by_whichever_call_follows_it),
        IN_CONTEXT(a_queued_fault_outlives_its_plan),
        IN_CONTEXT(a_host_tensor_of_many_pieces_comes_back_whole),
        IN_CONTEXT(timing_runs_in_flight_gives_all_back_whichever_call_fails),
        IN_CONTEXT(an_unguarded_plan_of_release_0_1_gives_way_to_a_new_one),
    };
    return cmocka_run_group_tests(tests, test_enter_folder, test_remove_folder);
}
