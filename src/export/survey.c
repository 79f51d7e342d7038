#include "export/survey.h"

#include "passes/recognize.h"
#include "passes/rules.h"

static bool relate_operand(const char *name, bz_view view, const bz_node *norm,
                           bz_found_norm *found) {
    bz_layout to_view;
    found->operand = name;
    return view.value == norm->in[0].value && bz_elements(view.shape) == view.value->elements &&
           bz_layout_invert(&view.layout, &to_view) &&
           bz_layout_compose(&to_view, &norm->in[0].layout, &found->rows);
}

// Whether mark number `index` is the first name of a Norm's result, and its operand has one too.
static bool find_norm(const bz_graph *graph, int index, bz_found_norm *found) {
    const bz_mark *marks = graph->marks.items;
    const bz_view view = marks[index].view;
    const bz_node *norm = view.value->producer;
    if (!norm || norm->op != &bz_op_norm) return false;
    for (int i = 0; i < index; i++)
        if (marks[i].view.value == view.value) return false;
    *found = (bz_found_norm){.params = norm->params,
                             .rows_shape = norm->shape,
                             .shape = view.shape,
                             .result = view.layout};
    for (const bz_port *port = graph->inputs.items;
         port < graph->inputs.items + graph->inputs.count; port++)
        if (relate_operand(port->name, port->view, norm, found)) return true;
    for (int i = 0; i < index; i++)
        if (relate_operand(marks[i].name, marks[i].view, norm, found)) return true;
    return false;
}

static bool list_norms(const bz_graph *graph, bz_survey *out) {
    for (int i = 0; i < graph->marks.count; i++) {
        bz_found_norm found;
        if (!graph->marks.items[i].view.value || !find_norm(graph, i, &found)) continue;
        found.operand = bz_strdup(&out->arena, found.operand);
        void *kept = bz_copy(&out->arena, &found, sizeof found);
        if (!found.operand || !kept ||
            !bz_dict_set(&out->arena, &out->norms, graph->marks.items[i].name, kept))
            return false;
    }
    return true;
}

static bool list_wide_values(const bz_graph *graph, const bz_export_request *request,
                             bz_survey *out) {
    bool fits = true;
    for (int i = 0; i < graph->marks.count; i++) {
        const bz_value *value = graph->marks.items[i].view.value;
        if (value && value->producer && value->dtype == BRAZEN_F32)
            fits &= bz_dict_set(&out->arena, &out->wide_names, graph->marks.items[i].name, out);
    }
    for (int i = 0; i < request->widened_count; i++)
        fits &= bz_dict_set(&out->arena, &out->wide_names, request->widened[i].name, out);
    return fits;
}

static brazen_status survey_graph(bz_graph *graph, const bz_export_request *request, bz_survey *out,
                                  brazen_error *err) {
    const bz_pass_options options = {.precision = BRAZEN_F16};
    BZ_TRY(bz_recognize(graph, &options, err));
    if (!list_norms(graph, out)) return bz_out_of_memory(err);
    bz_choose_precision(graph, &options);
    BZ_TRY(bz_graph_status(graph, err));
    return list_wide_values(graph, request, out) ? BRAZEN_OK : bz_out_of_memory(err);
}

brazen_status bz_survey_model(const bz_export_request *request, bz_survey *out, brazen_error *err) {
    *out = (bz_survey){0};
    bz_graph *graph;
    BZ_TRY(bz_specialize(request->source, &request->shapes, &graph, err));
    const brazen_status status = survey_graph(graph, request, out, err);
    bz_graph_destroy(graph);
    return status;
}
