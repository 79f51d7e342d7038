// A model's inputs and outputs, without a plan.
#include "runtime/ports.h"
#include "api/settings.h"
#include "api/stored_source.h"
#include "base/json.h"
#include "graph/specialize.h"
#include "runtime/manifest.h"

#include <brazen/ports.h>

// Takes over `others`, an object, and both lists.
static brazen_status write_report(json_t *others, json_t *inputs, json_t *outputs, char **report,
                                  brazen_error *err) {
    json_t *all = bz_json_set(bz_json_set(others, "inputs", inputs), "outputs", outputs);
    *report = bz_json_dump(all, 0);
    json_decref(all);
    return *report ? BRAZEN_OK : bz_out_of_memory(err);
}

static json_t *declared_output(const brazen_graph *graph, int index) {
    const json_t *stated =
        json_array_get(json_object_get(graph->annotations, "declared_outputs"), (size_t)index);
    json_t *port = json_is_object(stated) ? json_deep_copy(stated) : json_object();
    return bz_json_set(port, "name", bz_json_text(graph->outputs.items[index].name));
}

brazen_status brazen_graph_ports(const brazen_graph *graph, char **report, brazen_error *err) {
    *report = NULL;
    BZ_TRY(brazen_graph_status(graph, err));
    BZ_TRY(bz_check_ops(graph, err));
    json_t *inputs = json_array(), *outputs = json_array();
    for (int i = 0; i < graph->inputs.count; i++) {
        brazen_tensor input = graph->inputs.items[i]->tensor;
        input.name = graph->inputs.items[i]->name;
        inputs = bz_json_append(inputs, bz_json_port(&input));
    }
    for (int i = 0; i < graph->outputs.count; i++)
        outputs = bz_json_append(outputs, declared_output(graph, i));
    json_t *others = bz_json_set(json_object(), "annotations", json_deep_copy(graph->annotations));
    return write_report(others, inputs, outputs, report, err);
}

static json_t *list_ports(const bz_port *ports, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        const brazen_tensor port = {ports[i].name, ports[i].dtype, ports[i].view.shape};
        list = bz_json_append(list, bz_json_port(&port));
    }
    return list;
}

static brazen_status specialize_ports(const brazen_graph *source, const bz_settings *settings,
                                      const brazen_tensor *inputs, int count, char **report,
                                      brazen_error *err) {
    const bz_specialization request = {.inputs = inputs,
                                       .input_count = count,
                                       .outputs = settings->outputs.items,
                                       .output_count = settings->outputs.count,
                                       .io_type = settings->io_type};
    bz_graph *graph;
    BZ_TRY(bz_specialize(source, &request, &graph, err));
    const brazen_status status =
        write_report(json_object(), list_ports(graph->inputs.items, graph->inputs.count),
                     list_ports(graph->outputs.items, graph->outputs.count), report, err);
    bz_graph_destroy(graph);
    return status;
}

brazen_status brazen_engine_ports(const brazen_engine *engine, const brazen_tensor *inputs,
                                  int count, char **report, brazen_error *err) {
    *report = NULL;
    if (!engine) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the engine is NULL");
    BZ_TRY(bz_check_tensor_list("input", inputs, count, err));
    if (!bz_engine_has_source(engine))
        return bz_fail(err, BRAZEN_NO_PLAN, "a stripped engine knows only the shapes of its plans");
    bz_arena arena = {0};
    bz_settings settings;
    brazen_graph *source = NULL;
    brazen_status status = bz_engine_settings(engine, &arena, &settings, err);
    if (status == BRAZEN_OK) status = bz_load_source(engine, NULL, &source, err);
    if (status == BRAZEN_OK)
        status = specialize_ports(source, &settings, inputs, count, report, err);
    brazen_graph_destroy(source);
    bz_arena_free(&arena);
    return status;
}
