// Unique names: the ports' own first, then those of the source's values and weights.
#include "export/model.h"

#include <string.h>

const char *bz_out_unique_name(bz_out_model *m, const char *stem, const char *ending) {
    bz_arena *arena = &m->graph->arena;
    for (int attempt = 0;; attempt++) {
        // The spaces are room for cleaning.
        char *name = attempt
                         ? bz_format(arena, "%s%s_%zu  ", stem, ending, m->names.count + attempt)
                         : bz_format(arena, "%s%s  ", stem, ending);
        if (!bz_out_checked(m, name)) return "";
        name[strlen(name) - 2] = '\0';
        if (m->format->clean_name) m->format->clean_name(name);
        if (bz_dict_get(&m->names, name)) continue;
        if (!bz_dict_set(arena, &m->names, name, name)) bz_out_checked(m, NULL);
        return name;
    }
}

static void give_name(bz_out_model *m, bz_out_op *op, const char *stem, const char *ending) {
    if (op->name && bz_dict_get(&m->names, op->name) == op->name) return;
    op->name = op->name ? bz_out_unique_name(m, op->name, "") : bz_out_unique_name(m, stem, ending);
}

void bz_out_name_ops(bz_out_model *m) {
    for (int i = 0; i < m->inputs.count; i++) give_name(m, m->inputs.items[i], "input", "");
    for (int i = 0; i < m->outputs.count; i++) {
        bz_out_port *port = &m->outputs.items[i];
        port->op->name = bz_out_unique_name(m, port->name, "");
    }
    for (int i = 0; i < m->ops.count; i++) {
        bz_out_op *op = m->ops.items[i];
        const char *stem = op->node ? op->node->name : "output";
        for (int k = 0; k < op->in_count; k++) give_name(m, op->in[k], stem, ".constant");
        give_name(m, op, stem, ".step");
    }
}
