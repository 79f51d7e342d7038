// Running an export before it is written. It goes through the ONNX writer and is read back, so what
// runs is what the file will say, casts and all.
#include "export/prepare.h"
#include "graph/ops/table.h"
#include "import/onnx/onnx.h"
#include "passes/rules.h"

#include <stdlib.h>

// A Core ML package has the same ops in the same types, but for its ports, which must here be the
// source's, and its fused attention, whose steps might each be rounded.
static bz_out_format rehearsed_format(const bz_export_request *request) {
    if (!request->is_coreml) return bz_onnx_format(request->version);
    const bz_out_format package = bz_coreml_format(request->version);
    bz_out_format format = bz_onnx_format(BZ_NEWEST_EXPORTED_OPSET);
    format.max_rank = package.max_rank;
    format.broadcasts_choices = package.broadcasts_choices;
    format.keeps_small_planes = package.keeps_small_planes;
    format.obstacle = NULL;
    return format;
}

static brazen_status read_back(bz_out_model *m, const bz_export_request *request,
                               brazen_graph **out, brazen_error *err) {
    char *bytes = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&bytes, &size);
    if (!stream) return bz_out_of_memory(err);
    brazen_status status = bz_stream_onnx(m, request, stream, err);
    const bool is_whole = !ferror(stream);
    if ((fclose(stream) != 0 || !is_whole || !bytes) && status == BRAZEN_OK)
        status = bz_out_of_memory(err);
    if (status == BRAZEN_OK)
        status = bz_import_onnx_bytes((bz_bytes){(uint8_t *)bytes, size}, out, err);
    if (status != BRAZEN_OK) free(bytes);
    BZ_TRY(status);
    brazen_graph_keep(*out, free, bytes);
    return brazen_graph_status(*out, err);
}

// ---- Storing each result as it is declared ----

static void begin(bz_translator *hooks, bz_graph *graph) {
    (void)hooks;
    graph->is_for_export = true;
}

static void lower(bz_translator *hooks, bz_lowering *op) {
    (void)hooks;
    const int first_new = op->graph->value_count;
    bz_lower_node(op);
    for (int i = 0; i < op->out_count && !bz_failed(op); i++) {
        bz_view *view = &op->out[i];
        if (!op->wanted[i] || !bz_holds_floats(*view) || bz_is_constant(*view) ||
            op->out_types[i] != BRAZEN_F16 || view->value->dtype == BRAZEN_F16)
            continue;
        if (view->value->id >= first_new) view->value->dtype = BRAZEN_F16;
        else *view = bz_materialize(op->graph, *view, BRAZEN_F16);
    }
}

// ---- The source's names ----

static void take_source_marks(bz_graph *graph, const bz_out_model *m) {
    bz_dict views = {0}; // by an op's name
    for (int i = 0; i < graph->marks.count; i++) {
        bz_mark *mark = &graph->marks.items[i];
        mark->view.value->last_mark = 0;
        if (!bz_dict_set(&graph->arena, &views, mark->name, &mark->view))
            bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    }
    graph->marks.items = NULL;
    graph->marks.count = 0;
    for (int i = 0; i < m->aliases.count; i++) {
        const bz_out_alias *alias = &m->aliases.items[i];
        const bz_view *stored = alias->op->uses ? bz_dict_get(&views, alias->op->name) : NULL;
        bz_view view = alias->mark.view;
        if (!stored || !bz_layout_compose(&stored->layout, &view.layout, &view.layout)) continue;
        view.value = stored->value;
        bz_add_mark(graph, alias->mark.name, alias->mark.module, view);
    }
}

// The export has no port for an input that decided its shapes, but the source needs one.
static void take_folded_inputs(bz_graph *graph, const bz_graph *exported) {
    for (int i = 0; i < exported->inputs.count; i++) {
        bz_port port = exported->inputs.items[i];
        if (!port.decides_shapes) continue;
        void *data;
        const bz_view copy = bz_new_constant(graph, port.dtype, port.view.shape, &data);
        bz_port *slot = data ? BZ_PUSH(&graph->arena, &graph->inputs) : NULL;
        if (!slot) {
            bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
            return;
        }
        bz_read_constant(port.view, port.dtype, data);
        copy.value->uses++;
        port.view = copy;
        *slot = port;
    }
}

static brazen_status rehearse(bz_out_model *m, const bz_export_request *request, bz_rehearsal *out,
                              brazen_error *err) {
    BZ_TRY(read_back(m, request, &out->file, err));
    bz_translator storing = {begin, lower};
    const bz_specialization as_it_is = {.translator = &storing, .narrows_doubles = true};
    BZ_TRY(bz_specialize(out->file, &as_it_is, &out->graph, err));
    take_source_marks(out->graph, m);
    bz_separate_outputs(out->graph);
    take_folded_inputs(out->graph, m->graph);
    BZ_TRY(bz_graph_status(out->graph, err));
    bz_remove_dead(out->graph);
    return BRAZEN_OK;
}

brazen_status bz_rehearse_export(const bz_export_request *request, bz_rehearsal *out,
                                 brazen_error *err) {
    *out = (bz_rehearsal){0};
    const bz_out_format format = rehearsed_format(request);
    bz_out_model model;
    brazen_status status = bz_out_prepare(request, &format, &model, NULL, err);
    if (status == BRAZEN_OK) status = rehearse(&model, request, out, err);
    bz_graph_destroy(model.graph);
    return status;
}

void bz_close_rehearsal(bz_rehearsal *rehearsal) {
    bz_graph_destroy(rehearsal->graph);
    brazen_graph_destroy(rehearsal->file);
    *rehearsal = (bz_rehearsal){0};
}
