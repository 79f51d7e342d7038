// Fails each allocation of a call in turn. The call must then report that, or give the right result
// after all. Sanitizers find crashes and leaks; files and mappings are counted here.
#include "base/file.h"
#include "graph/source.h"
#include "support/test.h"
#include "support/test_folder.h"

#include <brazen/builder.h>

#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static long allocations_left = -1; // before the one that fails; negative when none is to
static bool has_failed;

static bool fails(void) {
    if (allocations_left < 0 || allocations_left-- > 0) return false;
    errno = ENOMEM;
    return has_failed = true;
}

// The linker sends the library's calls here.
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define WRAP(type, name, failure, parameters, ...)                                                 \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters { return fails() ? failure : __real_##name(__VA_ARGS__); }
WRAP(void *, malloc, NULL, (size_t size), size)
WRAP(void *, calloc, NULL, (size_t count, size_t size), count, size)
WRAP(void *, realloc, NULL, (void *old, size_t size), old, size)
WRAP(int, posix_memalign, ENOMEM, (void **out, size_t unit, size_t size), out, unit, size)
WRAP(char *, strdup, NULL, (const char *text), text)
WRAP(int, vasprintf, -1, (char **out, const char *format, va_list rest), out, format, rest)
WRAP(FILE *, open_memstream, NULL, (char **text, size_t *size), text, size)
WRAP(FILE *, fmemopen, NULL, (void *data, size_t size, const char *mode), data, size, mode)
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t size, int use, int flags, int file, off_t offset),
     at, size, use, flags, file, offset)

static bool is_parsing;
json_t *__real_json_loadb(const char *text, size_t size, size_t flags, json_error_t *error);
json_t *__wrap_json_loadb(const char *text, size_t size, size_t flags, json_error_t *error);
json_t *__wrap_json_loadb(const char *text, size_t size, size_t flags, json_error_t *error) {
    is_parsing = true;
    json_t *json = __real_json_loadb(text, size, flags, error);
    is_parsing = false;
    return json;
}

// jansson 2.14 runs past the end of its token buffer when it cannot double it
// (akheron/jansson#362), which no caller can prevent. So allocations that may be that one are
// spared.
static void *allocate_for_jansson(size_t size) {
    const bool may_be_token_buffer = is_parsing && size >= 32 && (size & (size - 1)) == 0;
    return may_be_token_buffer ? __real_malloc(size) : __wrap_malloc(size);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

enum { SIDE = 6, CLASSES = 4 };

static const char model_text[] =
    "brazen-graph 1\n"
    "x = input f32[?,3,6,6]\n"
    "w = const f32[4,3,1,2] {1,-2,3,-4,5,-6,7,8,-9,1,2,3,-4,5,6,7,-8,9,1,2,-3,4,5,6}\n"
    "p = const f32[4,4] {1,2,0,-1,3,-2,1,0,0,1,2,-3,1,1,-1,2}\n"
    "module \"stem\"\n"
    "c = Relu(Conv(x, w, strides=[2,2]))\n"
    "t = Transpose(Reshape(c, [0,4,-1]), perm=[0,2,1])\n"
    "module \"block\"\n"
    "n = LayerNormalization(t, f32[4] {1,2,1,2})\n"
    "a = Add(t, MatMul(Attention(n, n, n, q_num_heads=1, kv_num_heads=1), p))\n"
    "y = ReduceMean(a, [1], keepdims=0)\n"
    "output y\n";

// What the calls start from, and what the last one made.
static brazen_graph *graph, *made_graph;
static brazen_engine *engine, *made_engine;
static brazen_context *context;
static char *made_report;
static float image[2 * 3 * SIDE * SIDE], expected[2 * CLASSES], result[2 * CLASSES];
static const brazen_shapes one_image = {.batch = 1};
static const brazen_build_options usual = {
    .device = "cpu", .shapes = &one_image, .shapes_count = 1};

static brazen_status run_on(brazen_engine *from, int batch, brazen_error *err) {
    const brazen_tensor x = {"x", BRAZEN_F32, BRAZEN_SHAPE(batch, 3, SIDE, SIDE), image};
    const brazen_tensor y = {"y", BRAZEN_F32, BRAZEN_SHAPE(batch, CLASSES), result};
    brazen_context *own;
    memset(result, 0, sizeof result);
    BZ_TRY(brazen_context_create(from, &(brazen_context_options){"cpu", 1}, &own, err));
    const brazen_status status = brazen_context_run(own, &x, 1, &y, 1, NULL, err);
    brazen_context_destroy(own);
    return status;
}

static void check_result(void) {
    for (int i = 0; i < CLASSES; i++) assert_true(fabsf(result[i] / expected[i] - 1) < 1e-2F);
}

static void check_engine(void) {
    EXPECT_OK(run_on(made_engine, 1, err));
    check_result();
}

static void check_engine_file(void) {
    EXPECT_OK(brazen_engine_open("made.brz", &made_engine, err));
    check_engine();
}

static void check_graph(void) {
    EXPECT_OK(brazen_build(made_graph, &usual, "made.brz", err));
    check_engine_file();
}

static void check_onnx_file(void) {
    EXPECT_OK(brazen_model_open("made.onnx", NULL, &made_graph, err));
    check_graph();
}

static void check_report(void) {
    json_t *report = json_loads(made_report, 0, NULL);
    assert_true(json_is_object(report) && !json_is_false(json_object_get(report, "passed")));
    json_decref(report);
}

static int count_entries(const char *path, const char *ending) {
    DIR *folder = opendir(path);
    REQUIRE(folder);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += test_contains(entry->d_name, ending);
    closedir(folder);
    return count;
}

static int count_held_files(void) {
    int count = count_entries("/proc/self/fd", "") + count_entries(".", ".part");
    FILE *maps = fopen("/proc/self/maps", "re");
    REQUIRE(maps);
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += test_contains(line, "/brazen-test-") || test_contains(line, "memfd:brazen");
    fclose(maps);
    return count;
}

static void fail_each_allocation(brazen_status (*call)(brazen_error *), void (*check)(void),
                                 long step) {
    const int held = count_held_files();
    long turn = 0, misnamed = 0;
    do {
        brazen_error error = {""};
        has_failed = false;
        allocations_left = step * turn++;
        const brazen_status status = call(&error);
        allocations_left = -1;
        if (status == BRAZEN_OK) check();
        else if (has_failed && test_contains(error.message, "damaged")) misnamed++;
        else if (!has_failed || status != BRAZEN_OUT_OF_MEMORY)
            fail_msg("turn %ld gives status %d: %s", turn, status, error.message);
        brazen_graph_destroy(made_graph);
        brazen_engine_destroy(made_engine);
        free(made_report);
        made_graph = NULL, made_engine = NULL, made_report = NULL;
    } while (has_failed);
    print_message("%ld allocations failed\n", turn - 1);
    assert_true(turn > 10);
    // In a few places jansson cannot say that it ran out of memory, and its JSON looks damaged.
    assert_true(misnamed < turn / 50);
    assert_int_equal(count_held_files(), held);
}

// The time grows with the square of the allocations, so the longest calls take them in steps.
#define SWEEP(name, check, step)                                                                   \
    static brazen_status call_##name(brazen_error *err);                                           \
    TEST(name) { fail_each_allocation(call_##name, check, step); }                                 \
    static brazen_status call_##name(brazen_error *err)

SWEEP(reading_graph_text, check_graph, 1) {
    return brazen_model_open("model.txt", NULL, &made_graph, err);
}

SWEEP(reading_onnx, check_graph, 1) {
    return brazen_model_open("model.onnx", NULL, &made_graph, err);
}

SWEEP(building, check_engine_file, 1) { return brazen_build(graph, &usual, "made.brz", err); }

static brazen_status read_image(void *user, int index, brazen_sample *out, brazen_error *err) {
    (void)index, (void)err;
    *out = (brazen_sample){"image", user, 1};
    return BRAZEN_OK;
}

// The tolerance is so tight that every remedy is tried.
SWEEP(choosing_eight_bit_layers, check_engine_file, 101) {
    brazen_tensor x = {"x", BRAZEN_F32, BRAZEN_SHAPE(1, 3, SIDE, SIDE), image};
    brazen_build_options options = usual;
    options.precision = "int8";
    options.tolerance = 1e-3;
    options.sample_reader = &(brazen_sample_reader){3, read_image, &x};
    return brazen_build(graph, &options, "made.brz", err);
}

static void check_opening(void) { EXPECT_OK(brazen_engine_open("made.brz", &made_engine, err)); }

SWEEP(building_in_eight_bits, check_opening, 59) {
    brazen_tensor x = {"x", BRAZEN_F32, BRAZEN_SHAPE(1, 3, SIDE, SIDE), image};
    brazen_build_options options = usual;
    options.precision = "int8";
    options.sample_reader = &(brazen_sample_reader){3, read_image, &x};
    return brazen_build(graph, &options, "made.brz", err);
}

SWEEP(building_with_the_precision_check, check_engine_file, 7) {
    const brazen_tensor x = {"x", BRAZEN_F32, BRAZEN_SHAPE(1, 3, SIDE, SIDE), image};
    brazen_build_options options = usual;
    options.precision = "fp16";
    options.samples = &(brazen_sample){"image", &x, 1};
    options.sample_count = 1;
    return brazen_build(graph, &options, "made.brz", err);
}

static void check_choices(void) {
    EXPECT_OK(brazen_engine_open("made.brz", &made_engine, err));
    assert_true(test_contains(brazen_engine_describe(made_engine), "\"met\":true"));
}

// Built-in samples, a top-k, and a value that must be widened.
SWEEP(repairing_a_model_with_a_choice, check_choices, 5) {
    static const char text[] = "brazen-graph 1\nx = input f32[1,3,2,2]\nk = const i64[1] {1}\n"
                               "large = Mul(x, 100000.0)\nscores = Mul(CumSum(large, 3), 0.00001)\n"
                               "best, y = TopK(scores, k)\noutput y\n";
    BZ_TRY(bz_source_parse(text, sizeof text - 1, NULL, 0, &made_graph, err));
    return brazen_build(made_graph, &(brazen_build_options){"cpu", .precision = "fp16"}, "made.brz",
                        err);
}

SWEEP(opening_and_running, check_result, 1) {
    BZ_TRY(brazen_engine_open("model.brz", &made_engine, err));
    return run_on(made_engine, 1, err);
}

SWEEP(running_at_a_new_size, check_result, 1) {
    setenv("XDG_CACHE_HOME", "model.txt", 1); // no cache, so each turn makes the plan
    BZ_TRY(brazen_engine_open("model.brz", &made_engine, err));
    return run_on(made_engine, 2, err);
}

SWEEP(comparing, check_report, 3) {
    const brazen_tensor x = {"x", BRAZEN_F32, BRAZEN_SHAPE(1, 3, SIDE, SIDE), image};
    const brazen_compare_options options = {&(brazen_sample){"image", &x, 1}, 1, .layers = true};
    return brazen_compare(context, &options, &made_report, err);
}

SWEEP(timing, check_report, 1) {
    const brazen_bench_options options = {.warm_up_seconds = -1, .iterations = 1, .by_step = true};
    return brazen_context_bench(context, &options, &made_report, err);
}

SWEEP(exporting, check_onnx_file, 1) {
    return brazen_export(graph, &usual, NULL, "made.onnx", &made_report, err);
}

static int set_up(void **state) {
    if (test_enter_folder(state)) return 1;
    setenv("OMP_NUM_THREADS", "1", true);
    json_set_alloc_funcs(allocate_for_jansson, free);
    uint64_t seed = 1;
    for (int i = 0; i < BZ_COUNT(image); i++) image[i] = test_random_float(&seed);
    EXPECT_OK(bz_write_file("model.txt", model_text, strlen(model_text), err));
    EXPECT_OK(brazen_model_open("model.txt", NULL, &graph, err));
    EXPECT_OK(brazen_export(graph, &usual, NULL, "model.onnx", NULL, err));
    EXPECT_OK(brazen_build(graph, &usual, "model.brz", err));
    EXPECT_OK(brazen_engine_open("model.brz", &engine, err));
    EXPECT_OK(brazen_context_create(engine, &(brazen_context_options){"cpu", 1}, &context, err));
    EXPECT_OK(brazen_context_prepare(context, NULL, 0, err));
    EXPECT_OK(run_on(engine, 1, err));
    memcpy(expected, result, sizeof result);
    return 0;
}

static int tear_down(void **state) {
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    brazen_graph_destroy(graph);
    return test_remove_folder(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_graph_text),
        cmocka_unit_test(reading_onnx),
        cmocka_unit_test(building),
        cmocka_unit_test(building_with_the_precision_check),
        cmocka_unit_test(choosing_eight_bit_layers),
        cmocka_unit_test(building_in_eight_bits),
        cmocka_unit_test(repairing_a_model_with_a_choice),
        cmocka_unit_test(opening_and_running),
        cmocka_unit_test(running_at_a_new_size),
        cmocka_unit_test(comparing),
        cmocka_unit_test(timing),
        cmocka_unit_test(exporting),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
