#include "harness.h"

#include "graph/source.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const float numbers[24] = {1, -2, 3};
    const bz_bytes weights = {(const uint8_t *)numbers, sizeof numbers};
    brazen_graph *graph;
    brazen_error error;
    if (bz_source_parse((const char *)data, size, &weights, 1, &graph, &error) != BRAZEN_OK)
        return 0;
    fuzz_use_graph(graph);
    brazen_graph_destroy(graph);
    return 0;
}
