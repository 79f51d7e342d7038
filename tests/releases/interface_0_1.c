// A program written against release 0.1. Later releases must compile and run it as it is.
#include <brazen/builder.h>
#include <brazen/plugin.h>
#include <brazen/vision.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// What a program that is already compiled relies on.
_Static_assert(BRAZEN_CANCELLED == 8 && BRAZEN_BOOL == 13 && BRAZEN_CUDA == 1 &&
                   BRAZEN_ATTR_GRAPH == 5 && BRAZEN_RESULT_GEOMETRY == 4,
               "an enum has changed");
#define LAYOUT(type, last, offset, size)                                                           \
    _Static_assert(offsetof(type, last) == (offset) && sizeof(type) == (size), #type)
LAYOUT(brazen_error, message, 0, 2048);
LAYOUT(brazen_tensor, memory, 96, 104);
LAYOUT(brazen_reporter, user, 16, 24);
LAYOUT(brazen_device, name, 32, 160);
LAYOUT(brazen_context_options, workspace, 40, 112);
LAYOUT(brazen_bench_options, by_step, 37, 104);
LAYOUT(brazen_attr, graph, 48, 56);
LAYOUT(brazen_node, output_count, 44, 48);
LAYOUT(brazen_model_options, reporter, 24, 112);
LAYOUT(brazen_shapes, batch, 20, 24);
LAYOUT(brazen_sample, path, 24, 32);
LAYOUT(brazen_build_options, reporter, 144, 232);
LAYOUT(brazen_compare_options, page, 64, 136);
LAYOUT(brazen_export_options, quantize, 8, 80);
LAYOUT(brazen_predictor_options, fov_x, 24, 96);
LAYOUT(brazen_op_call, attr_count, 40, 48);
LAYOUT(brazen_custom_op, cuda, 32, 104);

static brazen_error err;

static void check(bool holds, int line) {
    if (holds) return;
    fprintf(stderr, "line %d fails: %s\n", line, err.message);
    exit(1);
}
#define CHECK(condition) check(condition, __LINE__)
#define TRY(call) CHECK((call) == BRAZEN_OK)

static const char *same_shape(const brazen_op_call *call) {
    call->outputs[0].shape = call->inputs[0].shape;
    return NULL;
}

static void negate(const brazen_op_call *call) {
    for (size_t i = 0; i < brazen_tensor_bytes(call->inputs) / sizeof(float); i++)
        ((float *)call->outputs[0].data)[i] = -((const float *)call->inputs[0].data)[i];
}

static void release(void *flag) { *(bool *)flag = true; }

// logits[c] = mean of channel c, times (1, 2, 3), plus 1. `negates` puts a custom op after it.
static brazen_graph *make_graph(bool negates, bool *released) {
    static float gains[] = {1, 2, 3};
    brazen_graph *graph = brazen_graph_create();
    brazen_graph_keep(graph, release, released);
    brazen_value *x = brazen_input(graph, "image", BRAZEN_F32, BRAZEN_SHAPE(-1, 3, 2, 2));
    brazen_module(graph, "head.%d", 0);
    x = BRAZEN_OP_WITH(graph, "ReduceMean", (x, BRAZEN_INT_LIST(graph, 2, 3)),
                       BRAZEN_INTS("keepdims", 0));
    const brazen_tensor tensor = {"gains", BRAZEN_F32, BRAZEN_SHAPE(3), gains, BRAZEN_HOST};
    x = BRAZEN_OP(graph, "Mul", brazen_name(graph, x, "means"),
                  negates ? brazen_constant(graph, &tensor)
                          : brazen_constant_borrowed(graph, &tensor));
    x = BRAZEN_OP_WITH(graph, "LeakyRelu", (x), BRAZEN_FLOATS("alpha", 0.5));
    x = BRAZEN_OP_WITH(graph, "Cast", (x), BRAZEN_STRING("to", "f32"));
    brazen_graph *yes = brazen_subgraph(graph), *no = brazen_subgraph(graph);
    brazen_output(yes, NULL, BRAZEN_OP(yes, "Add", x, brazen_scalar(yes, BRAZEN_F32, 1)));
    brazen_output(no, NULL, x);
    x = BRAZEN_OP_WITH(graph, "If", (brazen_scalar(graph, BRAZEN_BOOL, 1)),
                       {"then_branch", BRAZEN_ATTR_GRAPH, .graph = yes},
                       {"else_branch", BRAZEN_ATTR_GRAPH, .graph = no});
    brazen_output(graph, "logits", negates ? BRAZEN_OP(graph, "old.Negate", x) : x);
    brazen_graph_annotate(graph, "labels", "[\"red\", \"green\", \"blue\"]");
    TRY(brazen_graph_status(graph, &err));
    return graph;
}

static brazen_context *run(brazen_engine *engine, float sign) {
    brazen_context *context;
    const brazen_context_options options = {.device = "cpu", .threads = 1, .workspace = 1 << 20};
    TRY(brazen_context_create(engine, &options, &context, &err));
    float x[] = {1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3}, y[3];
    const brazen_tensor input = {"image", BRAZEN_F32, BRAZEN_SHAPE(1, 3, 2, 2), x};
    TRY(brazen_context_prepare(context, &input, 1, &err));
    CHECK(brazen_context_input_count(context) == 1 && brazen_context_output_count(context) == 1);
    CHECK(brazen_tensor_bytes(brazen_context_input(context, 0)) == sizeof x);
    brazen_tensor output = *brazen_context_output(context, 0);
    output.data = y;
    TRY(brazen_context_run(context, &input, 1, &output, 1, NULL, &err));
    CHECK(y[0] == 2 * sign && y[1] == 5 * sign && y[2] == 10 * sign);
    return context;
}

static void check_report(char *report, const char *member) {
    CHECK(strstr(report, member) != NULL);
    free(report);
}

static void predict(brazen_context *context) {
    const brazen_predictor_options options = {
        .recipe = "{\"input\": \"image\", \"resize\": {\"rule\": \"exact\", \"width\": 2, "
                  "\"height\": 2}, \"result\": {\"kind\": \"classes\", \"output\": \"logits\"}}"};
    brazen_predictor *predictor;
    TRY(brazen_predictor_create(context, &options, &predictor, &err));
    unsigned char green[] = {0, 255, 0};
    const brazen_tensor photo = {NULL, BRAZEN_U8, BRAZEN_SHAPE(1, 1, 3), green};
    TRY(brazen_predict(predictor, &photo, brazen_predictor_frame_count(predictor), &err));
    CHECK(fabsf(((const float *)brazen_predictor_find(predictor, "logits")->data)[1] - 3) < 1e-5F);
    CHECK(brazen_predictor_kind(predictor) == BRAZEN_RESULT_CLASSES);
    CHECK(brazen_predictor_result_count(predictor) >= 2 && brazen_predictor_result(predictor, 1));
    CHECK(strcmp(brazen_predictor_label(predictor, 1), "green") == 0);
    CHECK(strstr(brazen_predictor_recipe(predictor), "classes") != NULL);
    CHECK(brazen_predictor_pick_frame(predictor, 0, 1, 30) == 0);
    brazen_predictor_destroy(predictor);
}

static void use_context(brazen_context *context) {
    CHECK(strcmp(brazen_context_device(context), "cpu") == 0 &&
          *brazen_context_device_name(context));
    CHECK(strcmp(brazen_context_precision(context), "fp32") == 0);
    char *report;
    TRY(brazen_context_bench(context, &(brazen_bench_options){.iterations = 2}, &report, &err));
    check_report(report, "\"median_ms\"");
    TRY(brazen_compare(context, &(brazen_compare_options){.layers = true}, &report, &err));
    check_report(report, "\"passed\": true");
    TRY(brazen_context_prepare_shapes(context, &(brazen_shapes){.batch = 5}, &err));
    CHECK(brazen_context_output(context, 0)->shape.dims[0] == 5);
    predict(context);
    brazen_context_destroy(context);
}

static void load_from_memory(const char *path) {
    static _Alignas(16) char bytes[1 << 16];
    FILE *file = fopen(path, "rb");
    CHECK(file != NULL);
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    brazen_engine *engine;
    CHECK(brazen_engine_load(bytes, size / 2, &engine, NULL) == BRAZEN_BAD_FILE);
    TRY(brazen_engine_load(bytes, size, &engine, &err));
    brazen_context_destroy(run(engine, 1));
    brazen_engine_destroy(engine);
}

int main(void) {
    brazen_device device;
    TRY(brazen_device_find("cpu", &device, &err));
    CHECK(*brazen_version() && brazen_dtype_size(BRAZEN_BF16) == 2);
    CHECK(strcmp(brazen_dtype_name(BRAZEN_I64), "i64") == 0);

    bool released = false;
    const brazen_build_options options = {
        .device = device.id, .shapes = &(brazen_shapes){.batch = 1}, .shapes_count = 1};
    brazen_graph *graph = make_graph(false, &released);
    TRY(brazen_build(graph, &options, "a.brz", &err));
    TRY(brazen_export(graph, &options, &(brazen_export_options){.opset = 17}, "a.onnx", NULL,
                      &err));
    brazen_graph_fail(graph, BRAZEN_BAD_MODEL, "%s", "the caller's own");
    CHECK(brazen_graph_status(graph, NULL) == BRAZEN_BAD_MODEL);
    brazen_graph_destroy(graph);
    CHECK(released);

    brazen_engine *engine;
    TRY(brazen_engine_open("a.brz", &engine, &err));
    CHECK(brazen_engine_input_count(engine) == 1 &&
          brazen_engine_input(engine, 0)->shape.rank == 4);
    CHECK(strstr(brazen_engine_describe(engine), "\"plans\"") != NULL);
    use_context(run(engine, 1));
    TRY(brazen_engine_save(engine, "b.brz", &err));
    TRY(brazen_engine_extend(engine, &(brazen_build_options){.strip = true}, "c.brz", &err));
    brazen_engine_destroy(engine);
    load_from_memory("b.brz");
    load_from_memory("c.brz");

    TRY(brazen_model_open("a.onnx", &(brazen_model_options){0}, &graph, &err));
    brazen_graph_destroy(graph);
    static const brazen_custom_op op = {"old.Negate", NULL, same_shape, negate};
    TRY(brazen_op_register(&op, &err));
    CHECK(brazen_plugin_load("missing.so", NULL) != BRAZEN_OK);
    graph = make_graph(true, &released);
    TRY(brazen_build(graph, &options, "d.brz", &err));
    brazen_graph_destroy(graph);
    TRY(brazen_open("d.brz", NULL, &options, &engine, &err));
    brazen_context_destroy(run(engine, -1));
    brazen_engine_destroy(engine);
    return 0;
}
