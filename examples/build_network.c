// Defines a small network by hand and writes it as an engine: build_network ENGINE
// The network finds edges with two Sobel filters, in a grey picture of any size.
#include <brazen/builder.h>
#include <stdio.h>

static void define_network(brazen_graph *graph) {
    float sobel[2][3][3] = {{{-1, 0, 1}, {-2, 0, 2}, {-1, 0, 1}},
                            {{-1, -2, -1}, {0, 0, 0}, {1, 2, 1}}};
    brazen_value *picture = brazen_input(graph, "picture", BRAZEN_F32, BRAZEN_SHAPE(1, 1, -1, -1));

    brazen_module(graph, "gradients");
    brazen_value *weights = brazen_constant(
        graph, &(brazen_tensor){"sobel", BRAZEN_F32, BRAZEN_SHAPE(2, 1, 3, 3), sobel});
    brazen_value *slopes =
        BRAZEN_OP_WITH(graph, "Conv", (picture, weights), BRAZEN_INTS("pads", 1, 1, 1, 1));

    brazen_module(graph, "magnitude");
    brazen_output(graph, "edges", BRAZEN_OP(graph, "ReduceL2", slopes, BRAZEN_INT_LIST(graph, 1)));
}

int main(int count, char **arguments) {
    if (count != 2) {
        fputs("usage: build_network ENGINE\n", stderr);
        return 2;
    }
    brazen_graph *graph = brazen_graph_create();
    define_network(graph); // a mistake in there is reported by brazen_build

    const brazen_shapes size = {.width = 64, .height = 48};
    const brazen_build_options options = {.shapes = &size, .shapes_count = 1};
    brazen_error err;
    const brazen_status status = brazen_build(graph, &options, arguments[1], &err);
    brazen_graph_destroy(graph);
    if (status != BRAZEN_OK) fprintf(stderr, "%s\n", err.message);
    return status != BRAZEN_OK;
}
