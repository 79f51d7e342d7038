// Engines on GPUs and drivers that they were not built for. The driver is a mock, and each machine
// is played in a child process, since a process reads its GPUs once.
#include "base/shape.h"
#include "runtime/context.h"
#include "support/mock_cuda.h"
#include "support/test.h"
#include "support/test_folder.h"
#include "support/test_fork.h"
#include "support/test_graph.h"

#include <brazen/builder.h>
#include <string.h>

enum { NO_BINARY_FOR_GPU = 209, NO_DEVICE = 100, LATE_DRIVER = 13090 };

typedef struct {
    // The engine.
    const char *target;
    bool strip, with_cpu_plan, is_deep;
    int compiled_by; // played in place of NVRTC's own version, unless 0
    // The machine. Zero is an H100 with a late driver.
    int sm, multiprocessors, cuda_version, init_error;
    int (*judge_code)(bool is_cubin);
    // What `auto` must give.
    brazen_status status;
    const char *says; // in the error, or else in a note; NULL for nothing at all
    bool on_cpu, is_replaced;
    int least_shared_kib; // that some launch asks for
} scene;

static char notes[4096];

static void keep_note(void *user, const char *text) {
    (void)user;
    snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s\n", text);
}

static brazen_status run(brazen_context *context, brazen_error *err) {
    enum { ROWS = 1 << 15, WIDTH = 128 }; // more tiles than multiprocessors
    static float numbers[2][ROWS * WIDTH];
    const brazen_tensor x = {"x", BRAZEN_F32, BZ_SHAPE(ROWS, WIDTH), numbers[0]};
    const brazen_tensor y = {"y", BRAZEN_F32, x.shape, numbers[1]};
    return brazen_context_run(context, &x, 1, &y, 1, NULL, err);
}

// Of the last step, which is the product.
static unsigned product_grid(const brazen_context *context) {
    const brazen_engine *file = context->chosen->program->file.engine;
    json_t *details;
    if (bz_read_plan_details(file ? &file->blobs : &context->engine->blobs,
                             context->chosen->program->stored, &details, NULL) != BRAZEN_OK)
        return 0;
    const json_t *steps = json_object_get(details, "steps");
    const json_t *body = json_object_get(json_array_get(steps, json_array_size(steps) - 1), "body");
    const json_int_t blocks = json_integer_value(json_array_get(json_object_get(body, "grid"), 0));
    json_decref(details);
    return (unsigned)blocks;
}

static bool has_expected_program(const scene *s, const brazen_context *context) {
    const unsigned multiprocessors = (unsigned)mock_cuda.multiprocessors;
    return (context->device.ordinal < 0) == s->on_cpu &&
           mock_cuda.most_shared_bytes >= s->least_shared_kib << 10 &&
           (s->on_cpu || (context->chosen->program->file.engine != NULL) == s->is_replaced) &&
           (!s->multiprocessors ||
            (product_grid(context) % multiprocessors == 0) == s->is_replaced);
}

static bool play(void *argument) {
    const scene *s = argument;
    mock_cuda.sm = s->sm ? s->sm : 90;
    mock_cuda.cuda_version = s->cuda_version ? s->cuda_version : LATE_DRIVER;
    if (s->multiprocessors) mock_cuda.multiprocessors = s->multiprocessors;
    mock_cuda.init_error = s->init_error;
    mock_cuda.judge_code = s->judge_code;
    brazen_engine *engine;
    brazen_context *contexts[2] = {0};
    brazen_error error = {""};
    if (brazen_engine_open("model.brz", &engine, NULL) != BRAZEN_OK) return false;
    if (s->compiled_by) ((bz_plan *)engine->plans)->target.cuda_version = s->compiled_by;
    const brazen_context_options options = {.reporter.note = keep_note};
    brazen_status status = BRAZEN_OK;
    for (int i = 0; i < 2 && status == BRAZEN_OK; i++) {
        status = brazen_context_create(engine, &options, &contexts[i], &error);
        if (status == BRAZEN_OK) status = run(contexts[i], &error);
    }
    const char *said = status == BRAZEN_OK ? notes : error.message;
    const bool is_right =
        status == s->status && (s->says ? test_contains(said, s->says) : !*said) &&
        (status != BRAZEN_OK || (has_expected_program(s, contexts[0]) &&
                                 contexts[0]->chosen->program == contexts[1]->chosen->program));
    if (!is_right) print_error("status %d: %s\n", status, said);
    for (int i = 0; i < 2; i++) brazen_context_destroy(contexts[i]);
    brazen_engine_destroy(engine);
    return is_right && mock_cuda.held == 0;
}

static void expect(scene s) {
    brazen_graph *source = test_parse(
        "x = input f32[32768,128]\n w = random f32[128,128]\n"
        "u = random f32[128,1024]\n v = random f32[1024,1024]\n y = MatMul(%s)\n output y",
        s.is_deep ? "Relu(MatMul(Relu(MatMul(x, u)), v)), Transpose(u)" : "x, w");
    const brazen_build_options options = {.device = "cpu",
                                          .targets = (const char *[]){s.target, "cpu"},
                                          .target_count = 1 + s.with_cpu_plan,
                                          .strip = s.strip,
                                          .no_check = true};
    EXPECT_OK(brazen_build(source, &options, "model.brz", err));
    brazen_graph_destroy(source);
    assert_int_equal(test_in_child(play, &s), 0);
}

static int refuse_cubins(bool is_cubin) { return is_cubin ? NO_BINARY_FOR_GPU : 0; }

static int refuse_all(bool is_cubin) {
    (void)is_cubin;
    return NO_BINARY_FOR_GPU;
}

// Which is the stored plan's first kernel, as a cubin and as PTX.
static int refuse_the_first_two(bool is_cubin) {
    static int calls;
    return calls++ < 2 ? refuse_all(is_cubin) : 0;
}

TEST(an_engine_runs_without_a_word_where_it_fits) {
    expect((scene){"sm_90"});
    expect((scene){"sm_80", .strip = true});
    // A cubin needs only its compiler's major version.
    expect((scene){"sm_80", .strip = true, .compiled_by = 12090, .sm = 86, .cuda_version = 12000});
}

// The mock refuses a launch that asks for more than its GPU has.
TEST(one_engine_uses_the_shared_memory_of_each_gpu) {
    expect((scene){"sm_80", .strip = true, .is_deep = true, .sm = 80, .least_shared_kib = 100});
    expect((scene){"sm_80", .strip = true, .is_deep = true, .sm = 89, .least_shared_kib = 48});
}

TEST(a_refused_cubin_gives_way_to_its_ptx) {
    expect((scene){"sm_80", .strip = true, .sm = 87, .judge_code = refuse_cubins});
    expect((scene){"sm_87", .strip = true, .sm = 89, .judge_code = refuse_cubins});
}

TEST(code_that_the_driver_cannot_take_gives_way_to_a_new_plan) {
    expect((scene){"sm_90", .compiled_by = 14000, .is_replaced = true});
    expect((scene){"sm_80", .sm = 87, .judge_code = refuse_the_first_two, .is_replaced = true,
                   .says = "does not take, so an untuned one stands in"});
}

TEST(with_no_way_left_the_error_names_the_driver_that_is_needed) {
    expect((scene){"sm_90", .strip = true, .compiled_by = 13000, .cuda_version = 12040,
                   .status = BRAZEN_NO_PLAN,
                   .says = "CUDA 13.0 (version 580 or later), and the installed one is for CUDA "
                           "12.4"});
    // PTX needs its compiler's very version.
    expect((scene){"sm_80", .strip = true, .compiled_by = 12080, .cuda_version = 12040,
                   .status = BRAZEN_NO_PLAN, .says = "CUDA 12.8 (version 570 or later)"});
    expect((scene){"sm_80", .strip = true, .compiled_by = 12080, .sm = 87, .cuda_version = 12020,
                   .judge_code = refuse_all, .status = BRAZEN_NO_PLAN,
                   .says = "CUDA 12.8 (version 570 or later)"});
}

TEST(a_gpu_with_fewer_multiprocessors_gets_a_plan_for_them) {
    expect((scene){"sm_90", .multiprocessors = 114, .is_replaced = true, .says = "is for 132"});
    expect((scene){"sm_90", .strip = true, .multiprocessors = 114, .says = "slower on the 114"});
}

TEST(auto_says_why_it_passes_over_a_gpu) {
    expect((scene){"sm_90", .sm = 70, .on_cpu = true, .says = "not used: GPU 0 (Mock) is sm_70"});
    expect((scene){"sm_90", .init_error = NO_DEVICE, .on_cpu = true, .says = "failed in cuInit"});
    expect((scene){"sm_90", .strip = true, .with_cpu_plan = true, .sm = 86, .on_cpu = true,
                   .says = "not used: the engine has no plan"});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_engine_runs_without_a_word_where_it_fits),
        cmocka_unit_test(one_engine_uses_the_shared_memory_of_each_gpu),
        cmocka_unit_test(a_refused_cubin_gives_way_to_its_ptx),
        cmocka_unit_test(code_that_the_driver_cannot_take_gives_way_to_a_new_plan),
        cmocka_unit_test(with_no_way_left_the_error_names_the_driver_that_is_needed),
        cmocka_unit_test(a_gpu_with_fewer_multiprocessors_gets_a_plan_for_them),
        cmocka_unit_test(auto_says_why_it_passes_over_a_gpu),
    };
    return cmocka_run_group_tests(tests, test_enter_folder, test_remove_folder);
}
