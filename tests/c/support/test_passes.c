#include "support/test_passes.h"

#include <stdlib.h>
#include <string.h>

const bz_pass_options for_cpu = {.precision = BRAZEN_F32};
const bz_pass_options for_gpu = {.precision = BRAZEN_F16, .target = &bz_common_gpu_target};
const bz_pass_options for_gpu_fp32 = {.precision = BRAZEN_F32, .target = &bz_common_gpu_target};

static bool matches(const char *line, const char *description) {
    const size_t line_length = strcspn(line, "\n");
    for (const char *word = description; *word; word += *word == ' ') {
        const bool is_wanted = *word != '!';
        word += !is_wanted;
        const size_t length = strcspn(word, " ");
        if ((memmem(line, line_length, word, length) != NULL) != is_wanted) return false;
        word += length;
    }
    return true;
}

static bool has_nodes(const bz_graph *graph, const char *printed, const char *const *nodes) {
    for (int i = 0; i < graph->inputs.count; i++) printed = strchr(printed, '\n') + 1;
    const bz_node *node = graph->first;
    for (; node && *nodes; node = node->next, nodes++, printed = strchr(printed, '\n') + 1)
        if (!matches(printed, *nodes)) return false;
    return !node && !*nodes;
}

void test_expect_plan(const char *file, int line, const bz_pass_options *options, const char *text,
                      const char *const *nodes) {
    brazen_graph *source = test_parse("%s", text);
    bz_graph *reference = test_specialize(source), *graph = test_specialize(source);
    EXPECT_OK(bz_optimize(graph, options, err));
    char *printed = NULL;
    size_t size;
    FILE *stream = open_memstream(&printed, &size);
    REQUIRE(stream);
    bz_graph_print(graph, stream);
    fclose(stream);

    const bool is_expected = has_nodes(graph, printed, nodes);
    const double error = test_graph_error(graph, reference);
    const bool is_close = error < (options->precision == BRAZEN_F32 ? 2e-6 : 2e-3);
    if (!is_expected || !is_close) fprintf(stderr, "%sError: %g\n", printed, error);
    free(printed);
    bz_graph_destroy(graph);
    bz_graph_destroy(reference);
    brazen_graph_destroy(source);
    if (!is_close) test_fail(file, line, "optimising changed the results");
    if (!is_expected) test_fail(file, line, "the plan has other nodes");
}
