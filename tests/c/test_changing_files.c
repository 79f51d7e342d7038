// Models and engines that change while they are open, and a fork in the middle of making a plan.
#include "base/file.h"
#include "support/test.h"
#include "support/test_folder.h"
#include "support/test_fork.h"
#include "support/test_graph.h"

#include <brazen/builder.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { WIDTH = 520, MOST_ROWS = 3 }; // its weights take over a megabyte, so the files are mapped

typedef enum { OVERWRITE, KEEP_DATE, EMPTY, RENAME_OVER, CHMOD, CHANGES } change;

static const brazen_shapes one_row = {.batch = 1};
static const brazen_build_options usual = {
    .device = "cpu", .shapes = &one_row, .shapes_count = 1, .threads = 1};
static const char *const onnx_files[] = {"1.onnx", "2.onnx"}, *const engines[] = {"1.brz", "2.brz"};

// Version N gives N * (WIDTH + 1) for rows of ones. Its offsets are read in place, unlike weights.
static void write_version(int version) {
    static float weights[WIDTH * WIDTH], offsets[WIDTH];
    for (int i = 0; i < WIDTH * WIDTH; i++)
        weights[i] = (float)version + (i / WIDTH % 2 ? 0.5F : -0.5F);
    for (int i = 0; i < WIDTH; i++) offsets[i] = (float)version + (float)i / 65536;
    brazen_graph *graph = brazen_graph_create();
    brazen_value *x = brazen_input(graph, "x", BRAZEN_F32, BRAZEN_SHAPE(-1, WIDTH));
    brazen_value *w = brazen_constant(
        graph, &(brazen_tensor){"w", BRAZEN_F32, BRAZEN_SHAPE(WIDTH, WIDTH), weights});
    brazen_value *b =
        brazen_constant(graph, &(brazen_tensor){"b", BRAZEN_F32, BRAZEN_SHAPE(WIDTH), offsets});
    brazen_output(
        graph, "y",
        BRAZEN_OP(graph, "Add", BRAZEN_OP(graph, "Relu", BRAZEN_OP(graph, "MatMul", x, w)), b));
    const brazen_build_options exporting = {.shapes = &(brazen_shapes){.batch = MOST_ROWS},
                                            .shapes_count = 1};
    EXPECT_OK(brazen_export(graph, &exporting, NULL, onnx_files[version - 1], NULL, err));
    EXPECT_OK(brazen_build(graph, &usual, engines[version - 1], err));
    brazen_graph_destroy(graph);
}

static int set_up(void **state) {
    if (test_enter_folder(state)) return 1;
    write_version(1);
    write_version(2);
    return 0;
}

// Into the same inode, as cp does.
static void copy_over(const char *from, const char *to, int flags) {
    bz_bytes bytes;
    EXPECT_OK(bz_map_file(from, &bytes, err));
    const int descriptor = open(to, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
    REQUIRE(descriptor >= 0 && write(descriptor, bytes.data, bytes.size) == (ssize_t)bytes.size);
    close(descriptor);
    bz_unmap_file(&bytes);
}

// A file system's clock moves in steps, and a file from the same step would look unchanged.
static void copy_and_age(const char *from) {
    unlink("live");
    copy_over(from, "live", O_TRUNC);
    struct stat live, later;
    REQUIRE(stat("live", &live) == 0);
    do REQUIRE(utimensat(AT_FDCWD, ".", NULL, 0) == 0 && stat(".", &later) == 0);
    while (memcmp(&live.st_ctim, &later.st_ctim, sizeof live.st_ctim) == 0);
}

static void apply(change how, const char *next) {
    struct stat before;
    REQUIRE(stat("live", &before) == 0);
    if (how == OVERWRITE || how == KEEP_DATE)
        copy_over(next, "live", how == OVERWRITE ? O_TRUNC : 0);
    if (how == KEEP_DATE)
        utimensat(AT_FDCWD, "live", (struct timespec[]){before.st_atim, before.st_mtim}, 0);
    if (how == EMPTY) REQUIRE(truncate("live", 0) == 0);
    if (how == RENAME_OVER) copy_over(next, "next", O_TRUNC);
    if (how == RENAME_OVER) REQUIRE(rename("next", "live") == 0);
    if (how == CHMOD) REQUIRE(chmod("live", 0640) == 0);
}

// The version whose answer this is, or -1 for neither's.
static brazen_status run(brazen_context *context, int rows, int *version, brazen_error *err) {
    float x[MOST_ROWS * WIDTH], y[MOST_ROWS * WIDTH];
    for (int i = 0; i < rows * WIDTH; i++) x[i] = 1;
    const brazen_tensor in = {"x", BRAZEN_F32, BRAZEN_SHAPE(rows, WIDTH), x};
    const brazen_tensor out = {"y", BRAZEN_F32, BRAZEN_SHAPE(rows, WIDTH), y};
    BZ_TRY(brazen_context_run(context, &in, 1, &out, 1, NULL, err));
    *version = y[0] < 1.5 * WIDTH ? 1 : 2;
    for (int i = 0; i < rows * WIDTH; i++)
        if (!(fabsf(y[i] - (float)(*version * (WIDTH + 1))) < 0.1F)) *version = -1;
    return BRAZEN_OK;
}

static brazen_context *new_context(brazen_engine *engine, brazen_reporter reporter) {
    brazen_context *context;
    const brazen_context_options options = {.device = "cpu", .threads = 1, .reporter = reporter};
    EXPECT_OK(brazen_context_create(engine, &options, &context, err));
    return context;
}

static brazen_status open_and_run(const char *path, brazen_reporter reporter, int *version,
                                  brazen_error *err) {
    const brazen_build_options options = {.device = "cpu", .threads = 1, .reporter = reporter};
    brazen_engine *engine;
    BZ_TRY(
        brazen_open(path, &(brazen_model_options){.reporter = reporter}, &options, &engine, err));
    brazen_context *context = new_context(engine, reporter);
    const brazen_status status = run(context, MOST_ROWS, version, err);
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    return status;
}

static void use_new_cache(void) {
    static int serial;
    char folder[PATH_MAX], cache[PATH_MAX + 32];
    REQUIRE(getcwd(folder, sizeof folder));
    snprintf(cache, sizeof cache, "%s/cache%d", folder, serial++);
    setenv("XDG_CACHE_HOME", cache, true);
}

TEST(an_open_engine_keeps_its_loaded_plans_and_makes_none_from_a_changed_file) {
    for (change how = 0; how < CHANGES; how++) {
        use_new_cache();
        copy_and_age(engines[0]);
        brazen_engine *engine;
        EXPECT_OK(brazen_engine_open("live", &engine, err));
        brazen_context *context = new_context(engine, (brazen_reporter){0});
        int version = 0;
        EXPECT_OK(run(context, 1, &version, err));
        apply(how, engines[1]);
        if (how == RENAME_OVER || how == CHMOD) {
            EXPECT_OK(run(context, 2, &version, err));
            EXPECT_OK(brazen_engine_save(engine, "saved", err));
        } else {
            EXPECT_ERROR(run(context, 2, &version, err), BRAZEN_BAD_FILE, "changed while");
            EXPECT_ERROR(brazen_engine_save(engine, "saved", err), BRAZEN_BAD_FILE,
                         "changed while");
        }
        assert_int_equal(version, 1);
        EXPECT_OK(run(context, 1, &version, err));
        assert_int_equal(version, 1);
        brazen_context_destroy(context);
        brazen_engine_destroy(engine);
    }
}

typedef struct {
    int reports_left;
    change how;
    const char *next;
} ambush;

static bool change_when_due(void *user, const char *stage, int64_t done, int64_t total) {
    (void)stage, (void)done, (void)total;
    ambush *a = user;
    if (a->reports_left-- == 0) apply(a->how, a->next);
    return true;
}

// Changes the file at each report of progress in turn. Whatever that leaves in the cache must then
// serve both versions.
static void change_at_every_stage(const char *const files[2], change how) {
    int refusals = 0;
    for (int turn = 0, left = -1; left < 0; turn++) {
        use_new_cache();
        copy_and_age(files[0]);
        ambush a = {turn, how, files[1]};
        brazen_error error = {""};
        int version = 1;
        const brazen_status status =
            open_and_run("live", (brazen_reporter){change_when_due, .user = &a}, &version, &error);
        left = a.reports_left;
        refusals += test_contains(error.message, "changed while");
        assert_true(status == BRAZEN_OK ? version > 0
                                        : status == BRAZEN_BAD_FILE || status == BRAZEN_BAD_MODEL);
        for (int i = 0; i < 2; i++) {
            EXPECT_OK(open_and_run(files[i], (brazen_reporter){0}, &version, err));
            assert_int_equal(version, i + 1);
        }
    }
    assert_true(refusals > 0);
}

TEST(an_engine_may_change_at_any_stage) {
    for (change how = OVERWRITE; how <= EMPTY; how++) change_at_every_stage(engines, how);
}

TEST(a_model_may_change_at_any_stage) {
    for (change how = OVERWRITE; how <= EMPTY; how++) change_at_every_stage(onnx_files, how);
}

// ---- Forking ----

static atomic_bool is_in_progress, may_go_on;

static bool stall(void *user, const char *stage, int64_t done, int64_t total) {
    (void)user, (void)stage, (void)done, (void)total;
    is_in_progress = true;
    while (!may_go_on) sched_yield();
    return true;
}

static void *make_plan_slowly(void *engine) {
    brazen_context *context = new_context(engine, (brazen_reporter){stall});
    int version = 0;
    run(context, 2, &version, NULL);
    brazen_context_destroy(context);
    return version == 1 ? engine : NULL;
}

static bool make_same_plan(void *engine) {
    int version = 0;
    run(new_context(engine, (brazen_reporter){0}), 2, &version, NULL);
    return version == 1;
}

TEST(a_child_can_make_the_plan_that_its_parent_was_making) {
    use_new_cache();
    brazen_engine *engine;
    EXPECT_OK(brazen_engine_open(engines[0], &engine, err));
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, make_plan_slowly, engine) == 0);
    while (!is_in_progress) sched_yield();
    const int status = test_in_child(make_same_plan, engine);
    may_go_on = true;
    void *succeeded;
    pthread_join(thread, &succeeded);
    brazen_engine_destroy(engine);
    assert_true(status == 0 && succeeded);
}

// Near a NaN, a fast convolution goes back to the weights in the file.
TEST(a_convolution_that_meets_a_nan_never_uses_a_changed_file) {
    enum { CHANNELS = 192, SIDE = 16 };
    brazen_graph *graph = test_parse("x = input f32[1,192,16,16]\n w = random f32[192,192,3,3]\n"
                                     "y = Conv(x, w, pads=[1,1,1,1])\n output y");
    EXPECT_OK(brazen_build(graph, &(brazen_build_options){.device = "cpu"}, "conv.brz", err));
    brazen_graph_destroy(graph);
    copy_and_age("conv.brz");
    brazen_engine *engine;
    EXPECT_OK(brazen_engine_open("live", &engine, err));
    brazen_context *context = new_context(engine, (brazen_reporter){0});
    static float x[CHANNELS * SIDE * SIDE] = {NAN}, y[CHANNELS * SIDE * SIDE];
    const brazen_tensor in = {"x", BRAZEN_F32, BRAZEN_SHAPE(1, CHANNELS, SIDE, SIDE), x};
    const brazen_tensor out = {"y", BRAZEN_F32, in.shape, y};
    EXPECT_OK(brazen_context_run(context, &in, 1, &out, 1, NULL, err));
    apply(EMPTY, NULL);
    assert_int_not_equal(brazen_context_run(context, &in, 1, &out, 1, NULL, NULL), BRAZEN_OK);
    x[0] = 1;
    EXPECT_OK(brazen_context_run(context, &in, 1, &out, 1, NULL, err));
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_open_engine_keeps_its_loaded_plans_and_makes_none_from_a_changed_file),
        cmocka_unit_test(an_engine_may_change_at_any_stage),
        cmocka_unit_test(a_model_may_change_at_any_stage),
        cmocka_unit_test(a_convolution_that_meets_a_nan_never_uses_a_changed_file),
        cmocka_unit_test(a_child_can_make_the_plan_that_its_parent_was_making),
    };
    return cmocka_run_group_tests(tests, set_up, test_remove_folder);
}
