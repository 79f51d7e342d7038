#include "precision/table.h"

#include "compile/compile.h"

#include <string.h>

bool bz_widen(bz_precision_table *table, const brazen_value *value, brazen_dtype dtype,
              bz_reason reason) {
    if (!value || bz_is_source_constant(value)) return false;
    for (int i = 0; i < table->values.count; i++) {
        bz_wide_value *known = &table->values.items[i];
        if (known->value != value) continue;
        if (known->dtype == BRAZEN_F32 || known->dtype == dtype) return false;
        known->dtype = dtype;
        return true;
    }
    bz_wide_value *slot = BZ_PUSH(&table->arena, &table->values);
    if (slot) *slot = (bz_wide_value){value, dtype, reason};
    else table->is_out_of_memory = true;
    return slot;
}

bool bz_widen_bf16_values(bz_precision_table *table) {
    bool widened = false;
    for (int i = 0; i < table->values.count; i++) {
        widened |= table->values.items[i].dtype == BRAZEN_BF16;
        table->values.items[i].dtype = BRAZEN_F32;
    }
    return widened;
}

static bool pin_nodes(bz_precision_table *table, const brazen_graph *graph, const char *pattern,
                      const char *inside) {
    bool found = false;
    for (int n = 0; n < graph->nodes.count; n++) {
        const bz_source_node *node = graph->nodes.items[n];
        for (int i = 0; i < node->attr_count; i++)
            if (node->attrs[i].kind == BRAZEN_ATTR_GRAPH)
                found |= pin_nodes(table, node->attrs[i].graph, pattern, inside);
        const char *module = node->module ? node->module : "";
        bool matches = bz_name_matches(pattern, module) || bz_name_matches(inside, module) ||
                       bz_name_matches(pattern, node->name);
        for (int i = 0; i < node->out_count; i++)
            matches |= node->out[i] && bz_name_matches(pattern, node->out[i]->name);
        for (int i = 0; matches && i < node->in_count + node->out_count; i++)
            bz_widen(table, i < node->in_count ? node->in[i] : node->out[i - node->in_count],
                     BRAZEN_F32, BZ_PINNED);
        found |= matches;
    }
    return found;
}

brazen_status bz_pin_layers(bz_precision_table *table, bz_names patterns, brazen_error *err) {
    for (int i = 0; i < patterns.count; i++) {
        const char *inside = bz_format(&table->arena, "%s.*", patterns.items[i]);
        if (!inside) return bz_out_of_memory(err);
        if (!pin_nodes(table, table->source, patterns.items[i], inside))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "`keep_fp32` '%s' matches no module, node or value; `brazen inspect "
                           "MODEL --layers` lists the modules, and * stands for any text",
                           patterns.items[i]);
    }
    return BRAZEN_OK;
}

json_t *bz_widened_json(const bz_precision_table *table, bool with_guesses) {
    static const char *const reasons[] = {[BZ_RECORDED] = "found by an earlier check",
                                          [BZ_TOO_LARGE] = "too large",
                                          [BZ_LARGE_LOGITS] = "attention logits are too large",
                                          [BZ_TOO_SMALL] = "too small",
                                          [BZ_AMPLIFIED] = "rounding is amplified"};
    json_t *list = json_array();
    for (int i = 0; i < table->values.count; i++) {
        const bz_wide_value *wide = &table->values.items[i];
        if (wide->is_dropped || wide->reason == BZ_PINNED ||
            (wide->reason >= BZ_TOO_SMALL && !with_guesses))
            continue;
        const bz_source_node *node = wide->value->producer;
        list = bz_json_append(
            list, json_pack("{so so ss ss}", "name", bz_json_text(wide->value->name), "module",
                            bz_json_text(node ? node->module : NULL), "precision",
                            bz_precision_name(wide->dtype), "reason", reasons[wide->reason]));
    }
    return list;
}

// A name that is not UTF-8 was recorded in other bytes.
static void widen_by_recorded_name(bz_precision_table *table, const json_t *name,
                                   brazen_dtype dtype) {
    const brazen_graph *source = table->source;
    const brazen_value *same = bz_table_get(&source->names, json_string_value(name));
    bz_widen(table, same, dtype, BZ_RECORDED);
    for (int i = 0; !same && i < source->values.count; i++) {
        json_t *own = bz_json_text(source->values.items[i]->name);
        table->is_out_of_memory |= !own;
        if (json_equal(own, name)) bz_widen(table, source->values.items[i], dtype, BZ_RECORDED);
        json_decref(own);
    }
}

void bz_widen_as_recorded(bz_precision_table *table, const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i), *name = json_object_get(entry, "name");
        const brazen_dtype dtype =
            bz_precision_named(json_string_value(json_object_get(entry, "precision")));
        if (json_is_string(name) && dtype) widen_by_recorded_name(table, name, dtype);
    }
}

void bz_widen_as_before(bz_precision_table *table, brazen_dtype precision) {
    const json_t *known = json_object_get(table->source->annotations, "widened");
    bz_widen_as_recorded(table, json_object_get(known, bz_precision_name(precision)));
}

brazen_status bz_use_table(bz_precision_table *table, bz_pass_options *passes, brazen_error *err) {
    bz_widening *entries = BZ_NEW(&table->arena, bz_widening, table->values.count);
    if (!entries || table->is_out_of_memory) return bz_out_of_memory(err);
    passes->widened = entries;
    passes->widened_count = 0;
    for (int i = 0; i < table->values.count; i++) {
        const bz_wide_value *wide = &table->values.items[i];
        if (!wide->is_dropped)
            entries[passes->widened_count++] = (bz_widening){wide->value->name, wide->dtype};
    }
    return BRAZEN_OK;
}
