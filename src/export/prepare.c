#include "export/prepare.h"

#include "export/levels.h"
#include "export/translate.h"
#include "runtime/manifest.h"

#include <string.h>

// Each output gets an op of its own to carry its name.
static void finish_outputs(bz_out_model *m) {
    for (int i = 0; i < m->outputs.count; i++) {
        bz_out_port *port = &m->outputs.items[i];
        bz_out_op *op = bz_out_convert(m, port->op, port->dtype);
        if (op->kind == BZ_OUT_CONSTANT && op->shape.rank < m->format->min_rank)
            op = bz_out_convert(m, bz_out_reshape(m, op, op->shape), port->dtype);
        if (op->is_port || op->kind == BZ_OUT_CONSTANT)
            op = bz_out_add(m, (bz_out_op){BZ_OUT_IDENTITY, op->shape}, &op, 1);
        op->is_port = true;
        port->op = op;
    }
    bz_out_rewrite(m, NULL);
}

static void find_obstacle(bz_out_model *m, const bz_out_op *op) {
    const char *why = m->format->obstacle(m, op);
    if (op->shape.rank > m->format->max_rank) why = "it has too many axes that are longer than 1";
    if (why && !op->node)
        why = bz_out_checked(m, bz_format(&m->graph->arena, "'%s': %s", op->name, why));
    if (why) bz_out_refuse(m, op->node, why);
}

static void find_obstacles(bz_out_model *m) {
    for (int i = 0; i < m->inputs.count; i++) find_obstacle(m, m->inputs.items[i]);
    for (int i = 0; i < m->ops.count; i++)
        if (m->ops.items[i]->kind != BZ_OUT_INPUT) find_obstacle(m, m->ops.items[i]);
}

static bool same_trouble(const bz_out_refusal *a, const bz_out_refusal *b) {
    return a->node && b->node && strcmp(a->why, b->why) == 0 &&
           strcmp(a->node->op, b->node->op) == 0;
}

static brazen_status refuse(const bz_out_model *m, brazen_error *err) {
    char list[sizeof err->message] = "";
    FILE *text = fmemopen(list, sizeof list - 1, "w");
    if (!text) return bz_out_of_memory(err);
    const bz_out_refusal *all = m->refusals.items, *end = all + m->refusals.count;
    for (const bz_out_refusal *one = all; one < end; one++) {
        const bz_out_refusal *first = all;
        while (first < one && !same_trouble(first, one)) first++;
        if (first < one) continue;
        fprintf(text, "\n  %s%s%s", one->node ? one->node->op : "", one->node ? ": " : "",
                one->why);
        for (const bz_out_refusal *other = one; other < end; other++)
            if (same_trouble(one, other))
                fprintf(text, "%s '%s'", other == one ? "; in node" : ",", other->node->name);
    }
    fclose(text);
    return bz_fail(err, BRAZEN_UNSUPPORTED,
                   "%s cannot express this model; `outputs` can end it before these:%s",
                   m->format->name, list);
}

static json_t *port_json(const bz_out_op *op) {
    json_t *json = bz_json_port(&(brazen_tensor){op->name, op->dtype, op->shape});
    return op->is_image ? bz_json_set(json, "image", json_true()) : json;
}

static brazen_status report_ports(const bz_out_model *m, json_t *report, brazen_error *err) {
    json_t *inputs = json_array(), *outputs = json_array();
    for (int i = 0; i < m->inputs.count; i++)
        inputs = bz_json_append(inputs, port_json(m->inputs.items[i]));
    for (int i = 0; i < m->outputs.count; i++)
        outputs = bz_json_append(outputs, port_json(m->outputs.items[i].op));
    json_t *members = json_pack("{so so}", "inputs", inputs, "outputs", outputs);
    int level_products = 0;
    for (int i = 0; i < m->ops.count; i++) level_products += m->ops.items[i]->levels != NULL;
    if (level_products)
        members = bz_json_set(members, "eight_bit_products", json_integer(level_products));
    return json_object_update_new(report, members) == 0 ? BRAZEN_OK : bz_out_of_memory(err);
}

brazen_status bz_out_prepare(const bz_export_request *request, const bz_out_format *format,
                             bz_out_model *m, json_t *report, brazen_error *err) {
    *m = (bz_out_model){format};
    BZ_TRY(bz_out_translate(request, m, err));
    bz_out_simplify(m);
    if (request->levels) BZ_TRY(bz_out_add_levels(m, request, err));
    bz_out_choose_types(m, request->precision);
    finish_outputs(m);
    BZ_TRY(bz_graph_status(m->graph, err));
    if (request->quantizes) bz_out_quantize(m);
    bz_out_name_ops(m);
    if (format->obstacle) find_obstacles(m);
    BZ_TRY(bz_graph_status(m->graph, err));
    if (m->refusals.count) return refuse(m, err);
    return report ? report_ports(m, report, err) : BRAZEN_OK;
}
