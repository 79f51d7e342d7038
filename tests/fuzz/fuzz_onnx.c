// The parts are the model, and its external data.
#include "harness.h"

#include "import/onnx/onnx.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    bz_bytes rest = {data, size};
    const bz_bytes model = fuzz_next_part(&rest);
    if (!bz_looks_like_onnx(model)) return 0;
    fuzz_write("data", rest);
    brazen_graph *graph;
    brazen_error error;
    if (bz_import_onnx(fuzz_write("model.onnx", model), NULL, &graph, &error) != BRAZEN_OK)
        return 0;
    fuzz_use_graph(graph);
    brazen_graph_destroy(graph);
    return 0;
}
