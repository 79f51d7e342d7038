// Optimised plans of random graphs, against the interpreter on the graphs as they were.
//     test_random_graphs [COUNT [DEVICE [FIRST_SEED]]]
#include "compile/cuda/tactic.h"
#include "support/test_device.h"
#include "support/test_passes.h"
#include "support/test_random_graph.h"

#include <stdlib.h>
#include <string.h>

static long count = 200, first_seed = 0;
static const char *device = "cpu";

static bz_graph *optimized(const brazen_graph *source, const bz_pass_options *options) {
    bz_graph *graph = test_specialize(source);
    EXPECT_OK(bz_optimize(graph, options, err));
    return graph;
}

typedef struct {
    brazen_graph *source;
    test_tensors inputs, expected;
    // The error from merely storing each value as FP16: how much this graph magnifies rounding.
    double sensitivity;
} trial;

static bool plan_agrees(const trial *given, const bz_pass_options *options) {
    bz_graph *graph = optimized(given->source, options);
    // A GPU's plan gets these rewrites from its back end.
    if (strcmp(device, "cpu") == 0 && options->target && options->target->has_warpgroups)
        EXPECT_OK(bz_cuda_prepare(graph, options->target, err));
    test_tensors results = test_run_graph(graph, device, &given->inputs);
    const double error = test_worst_error(&results, &given->expected);
    const double allowed = options->precision == BRAZEN_F32 ? 1e-5 + given->sensitivity / 50
                                                            : 4e-3 + given->sensitivity * 10;
    if (!(error <= allowed)) {
        bz_graph_print(graph, stderr);
        fprintf(stderr, "The error is %g, and %g is allowed.\n", error, allowed);
    }
    test_free_tensors(&results);
    bz_graph_destroy(graph);
    return error <= allowed;
}

TEST(optimised_plans_agree_with_the_interpreter) {
    const bz_pass_options unfused = {.precision = BRAZEN_F16, .unfused = true};
    const bool is_cpu = strcmp(device, "cpu") == 0;
    const bz_target hopper = bz_cuda_target(90);
    const bz_pass_options for_hopper = {.precision = BRAZEN_F16, .target = &hopper};
    long unstable = 0, wrong = 0;
    for (long seed = first_seed; seed < first_seed + count; seed++) {
        char *text = test_random_graph((uint64_t)seed);
        trial given = {test_parse("%s", text)};
        bz_graph *reference = test_specialize(given.source);
        bz_graph *rounded = optimized(given.source, &unfused);
        given.inputs = test_random_inputs(reference, 1);
        given.expected = test_interpret(reference, &given.inputs);
        given.sensitivity = test_graph_error(rounded, reference);
        // On a GPU each plan costs a compilation, so a graph gets one.
        const bool tries_fp32 = seed % 4 == 0;
        if (!(given.sensitivity < 0.01)) {
            unstable++;
        } else if ((is_cpu && !plan_agrees(&given, &for_cpu)) ||
                   (is_cpu && !plan_agrees(&given, &for_hopper)) ||
                   (tries_fp32 && !plan_agrees(&given, &for_gpu_fp32)) ||
                   ((is_cpu || !tries_fp32) && !plan_agrees(&given, &for_gpu))) {
            fprintf(stderr, "That was seed %ld:\n%s\n", seed, text);
            wrong++;
        }
        test_free_tensors(&given.inputs);
        test_free_tensors(&given.expected);
        bz_graph_destroy(rounded);
        bz_graph_destroy(reference);
        brazen_graph_destroy(given.source);
        free(text);
    }
    print_message("%ld graphs: %ld wrong, %ld too unstable to judge\n", count, wrong, unstable);
    assert_int_equal(wrong, 0);
    assert_true(unstable <= 1 + count / 20);
}

int main(int argc, char **argv) {
    if (argc > 1) count = strtol(argv[1], NULL, 10);
    if (argc > 2) device = argv[2];
    if (argc > 3) first_seed = strtol(argv[3], NULL, 10);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(optimised_plans_agree_with_the_interpreter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
