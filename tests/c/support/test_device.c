#include "support/test_device.h"

#include "support/test.h"

#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 256, GUARD = 0xFF }; // as a float of any width, the guard is NaN

brazen_engine *test_engine_from_graph(bz_graph *graph, const char *device) {
    bz_device found;
    EXPECT_OK(bz_find_device(device, &found, err));
    brazen_engine *engine = NULL;
    EXPECT_OK(
        bz_engine_from_graph(graph, &(bz_backend_options){.target = &found.target}, &engine, err));
    return engine;
}

// Checks the guards around an output, and moves it to the start of its allocation.
static void drop_guards(brazen_tensor *output) {
    const size_t bytes = brazen_tensor_bytes(output);
    uint8_t *memory = (uint8_t *)output->data - GUARD_BYTES;
    for (size_t i = 0; i < GUARD_BYTES; i++)
        REQUIRE(memory[i] == GUARD && memory[GUARD_BYTES + bytes + i] == GUARD);
    output->data = memmove(memory, output->data, bytes);
}

test_tensors test_run_engine(brazen_engine *engine, const char *device, int threads,
                             const test_tensors *inputs) {
    const brazen_context_options options = {.device = device, .threads = threads};
    brazen_context *context = NULL;
    EXPECT_OK(brazen_context_create(engine, &options, &context, err));
    EXPECT_OK(brazen_context_prepare(context, NULL, 0, err));
    test_tensors outputs = {.count = brazen_context_output_count(context)};
    REQUIRE(outputs.count <= TEST_MAX_TENSORS);
    for (int i = 0; i < outputs.count; i++) {
        outputs.items[i] = *brazen_context_output(context, i);
        const size_t bytes = brazen_tensor_bytes(&outputs.items[i]) + 2 * (size_t)GUARD_BYTES;
        uint8_t *memory = malloc(bytes);
        REQUIRE(memory);
        outputs.items[i].data = (uint8_t *)memset(memory, GUARD, bytes) + GUARD_BYTES;
    }
    EXPECT_OK(brazen_context_run(context, inputs->items, inputs->count, outputs.items,
                                 outputs.count, NULL, err));
    brazen_context_destroy(context);
    for (int i = 0; i < outputs.count; i++) drop_guards(&outputs.items[i]);
    return outputs;
}

test_tensors test_run_graph(bz_graph *graph, const char *device, const test_tensors *inputs) {
    brazen_engine *engine = test_engine_from_graph(graph, device);
    test_tensors outputs = test_run_engine(engine, device, 0, inputs);
    for (int i = 0; i < outputs.count; i++) outputs.items[i].name = graph->outputs.items[i].name;
    brazen_engine_destroy(engine);
    return outputs;
}

double test_device_error(bz_graph *graph, const char *device) {
    test_tensors inputs = test_random_inputs(graph, 1), expected = test_interpret(graph, &inputs);
    test_tensors results = test_run_graph(graph, device, &inputs);
    const double error = test_worst_error(&results, &expected);
    test_free_tensors(&inputs);
    test_free_tensors(&expected);
    test_free_tensors(&results);
    return error;
}
