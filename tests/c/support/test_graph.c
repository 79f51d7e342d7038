#include "support/test_graph.h"

#include "base/number.h"
#include "graph/specialize.h"
#include "support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_WEIGHTS 512

// `type` is text such as "f32[8,3]". The elements belong to `owner`.
static bz_bytes make_weights(bz_arena *owner, const char *type, bool positive, uint64_t seed) {
    char name[8];
    REQUIRE(sscanf(type, " %7[a-z0-9]", name) == 1 && strchr(type, '['));
    brazen_tensor tensor = {.dtype = bz_dtype_named(name)};
    for (char *at = strchr(type, '['); *at != ']' && at[1] != ']';) {
        REQUIRE(*at && tensor.shape.rank < BRAZEN_MAX_RANK);
        tensor.shape.dims[tensor.shape.rank++] = strtoll(at + 1, &at, 10);
    }
    const size_t size = brazen_tensor_bytes(&tensor);
    uint8_t *data = bz_alloc(owner, size, 1);
    REQUIRE(data && tensor.dtype);
    const double fan_in = (double)bz_elements_between(tensor.shape, 1, tensor.shape.rank);
    for (int64_t i = 0; i < bz_elements(tensor.shape); i++) {
        const double number = test_random_float(&seed);
        bz_store_float(tensor.dtype, data, i, positive ? 1 + number / 2 : number / sqrt(fan_in));
    }
    return (bz_bytes){data, size};
}

static void free_arena(void *arena) {
    bz_arena_free(arena);
    free(arena);
}

brazen_graph *test_parse(const char *format, ...) {
    bz_arena *owner = calloc(1, sizeof *owner);
    REQUIRE(owner);
    va_list arguments;
    va_start(arguments, format);
    char *rest = bz_format_list(owner, format, arguments), *text = NULL;
    va_end(arguments);
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    REQUIRE(rest && stream);
    fputs("brazen-graph 1\n", stream);
    bz_bytes weights[MOST_WEIGHTS];
    int count = 0;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *positive = strstr(line, "= positive ");
        const char *equals = positive ? positive : strstr(line, "= random ");
        if (!equals) {
            fprintf(stream, "%s\n", line);
            continue;
        }
        const char *type = strchr(equals + 2, ' ');
        REQUIRE(count < MOST_WEIGHTS);
        weights[count] = make_weights(owner, type, positive != NULL, 1000003U * (count + 1U));
        fprintf(stream, "%.*s= const%.*s] @%d\n", (int)(equals - line), line,
                (int)strcspn(type, "]"), type, count);
        count++;
    }
    fclose(stream);
    brazen_graph *graph;
    EXPECT_OK(bz_source_parse(text, size, weights, count, &graph, err));
    free(text);
    brazen_graph_keep(graph, free_arena, owner);
    return graph;
}

bz_graph *test_specialize(const brazen_graph *source) {
    bz_graph *graph;
    EXPECT_OK(bz_specialize(source, &(bz_specialization){0}, &graph, err));
    EXPECT_OK(bz_graph_verify(graph, err));
    return graph;
}

int test_count_ops(const bz_graph *graph, const bz_op *op) {
    int count = 0;
    for (const bz_node *node = graph->first; node; node = node->next)
        count += !op || node->op == op;
    return count;
}

static test_tensors zeroed_tensors(const bz_port *ports, int count) {
    REQUIRE(count <= TEST_MAX_TENSORS);
    test_tensors tensors = {.count = count};
    for (int i = 0; i < count; i++) {
        brazen_tensor *tensor = &tensors.items[i];
        *tensor = (brazen_tensor){ports[i].name, ports[i].dtype, ports[i].view.shape};
        tensor->data = calloc(brazen_tensor_bytes(tensor) + 1, 1);
        REQUIRE(tensor->data);
    }
    return tensors;
}

test_tensors test_random_inputs(const bz_graph *graph, uint64_t seed) {
    test_tensors inputs = zeroed_tensors(graph->inputs.items, graph->inputs.count);
    for (int i = 0; i < inputs.count; i++) {
        const brazen_tensor *input = &inputs.items[i];
        if (graph->inputs.items[i].decides_shapes) {
            bz_read_constant(graph->inputs.items[i].view, input->dtype, input->data);
            continue;
        }
        const uint32_t choices = input->dtype == BRAZEN_BOOL ? 2 : 4;
        for (int64_t k = 0; k < bz_elements(input->shape); k++)
            bz_store_float(input->dtype, input->data, k,
                           bz_is_float(input->dtype) ? test_random_float(&seed)
                                                     : (double)(test_random(&seed) % choices));
    }
    return inputs;
}

test_tensors test_zeroed_outputs(const bz_graph *graph) {
    return zeroed_tensors(graph->outputs.items, graph->outputs.count);
}

test_tensors test_interpret(const bz_graph *graph, const test_tensors *inputs) {
    const test_tensors outputs = test_zeroed_outputs(graph);
    EXPECT_OK(bz_interpret(graph, inputs->items, outputs.items, err));
    return outputs;
}

void test_free_tensors(test_tensors *tensors) {
    for (int i = 0; i < tensors->count; i++) free(tensors->items[i].data);
    tensors->count = 0;
}

double test_error(const brazen_tensor *result, const brazen_tensor *reference) {
    if (!bz_same_shape(result->shape, reference->shape)) return INFINITY;
    double differences = 0, squares = 0, largest = 0;
    for (int64_t i = 0; i < bz_elements(result->shape); i++) {
        const double got = bz_load_float(result->dtype, result->data, i);
        const double expected = bz_load_float(reference->dtype, reference->data, i);
        if (isfinite(got) && isfinite(expected)) {
            differences += (got - expected) * (got - expected);
            squares += expected * expected;
            largest = fmax(largest, fabs(got - expected));
        } else if (got != expected && !(isnan(got) && isnan(expected))) {
            return INFINITY;
        }
    }
    return squares > 0 ? sqrt(differences / squares) : largest;
}

double test_worst_error(const test_tensors *results, const test_tensors *references) {
    double worst = results->count == references->count ? 0 : INFINITY;
    for (int i = 0; i < results->count && i < references->count; i++)
        worst = fmax(worst, test_error(&results->items[i], &references->items[i]));
    return worst;
}

double test_graph_error(const bz_graph *graph, const bz_graph *reference) {
    test_tensors inputs = test_random_inputs(reference, 1);
    test_tensors results = test_interpret(graph, &inputs);
    test_tensors references = test_interpret(reference, &inputs);
    const double error = test_worst_error(&results, &references);
    test_free_tensors(&inputs);
    test_free_tensors(&results);
    test_free_tensors(&references);
    return error;
}

bz_coding test_coding(brazen_dtype levels) {
    const double highest = levels == BRAZEN_F8 ? 448 : 127;
    return (bz_coding){levels, 2 / highest, levels == BRAZEN_U8 ? 120 : 0, HUGE_VAL};
}
