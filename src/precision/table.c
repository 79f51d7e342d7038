#include "precision/table.h"

#include "graph/specialize.h"

#include <string.h>

static bz_wide_value *find_entry(const bz_precision_table *table, const brazen_value *value) {
    const int position = table->positions && value ? table->positions[value->id] : 0;
    return position ? &table->values.items[position - 1] : NULL;
}

static bool add_entry(bz_precision_table *table, bz_wide_value wanted) {
    if (!table->positions)
        table->positions = BZ_NEW(&table->arena, int, table->source->values.count);
    bz_wide_value *entry = table->positions ? BZ_PUSH(&table->arena, &table->values) : NULL;
    table->is_out_of_memory |= !entry;
    if (!entry) return false;
    *entry = wanted;
    entry->is_untried = true;
    table->positions[wanted.value->id] = table->values.count;
    return true;
}

bool bz_widen(bz_precision_table *table, bz_wide_value wanted) {
    if (!wanted.value || bz_is_source_constant(wanted.value)) return false;
    bz_wide_value *entry = find_entry(table, wanted.value);
    if (!entry) return add_entry(table, wanted);
    const bool climbs = bz_is_higher_rung(wanted.dtype, entry->dtype);
    const bool binds_products = entry->is_storage_only && !wanted.is_storage_only;
    if (climbs) entry->dtype = wanted.dtype;
    if (binds_products) entry->is_storage_only = false;
    if (binds_products && entry->reason == BZ_PINNED) entry->reason = wanted.reason;
    entry->is_untried |= climbs || binds_products;
    return climbs || binds_products;
}

bool bz_climb(bz_precision_table *table, const brazen_value *value, bz_reason reason,
              bool is_storage_only) {
    const bz_wide_value *entry = find_entry(table, value);
    const bool has_climbed = entry && entry->is_untried;
    const brazen_dtype now = entry ? entry->dtype : table->precision;
    const brazen_dtype next = has_climbed ? now : bz_rung_above(now, BZ_MORE_DIGITS);
    return bz_widen(table, (bz_wide_value){value, next, reason, is_storage_only}) || has_climbed;
}

bool bz_restore_digits(bz_precision_table *table) {
    bool widened = false;
    for (int i = 0; i < table->values.count; i++) {
        const bz_wide_value entry = table->values.items[i];
        if (bz_type_row(entry.dtype)->digits < bz_type_row(table->precision)->digits)
            widened |= bz_climb(table, entry.value, entry.reason, entry.is_storage_only);
    }
    return widened;
}

static void pin_value(bz_precision_table *table, const brazen_value *value) {
    bz_widen(table, (bz_wide_value){value, BRAZEN_F32, BZ_PINNED, .is_storage_only = true,
                                    .is_pinned = true});
}

// A rule that names no product has no effect.
static void pin_product(bz_precision_table *table, const brazen_value *result) {
    bz_product_rule *rule = BZ_PUSH(&table->arena, &table->product_rules);
    if (rule) *rule = (bz_product_rule){result->name, BRAZEN_F32};
    else table->is_out_of_memory = true;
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
        for (int i = 0; matches && i < node->in_count; i++) pin_value(table, node->in[i]);
        for (int i = 0; matches && i < node->out_count; i++) pin_value(table, node->out[i]);
        if (matches && node->out_count && node->out[0]) pin_product(table, node->out[0]);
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

// A name that is not UTF-8 is recorded in other bytes.
static const char *recorded_name(bz_precision_table *table, const char *name) {
    json_t *text = bz_json_text(name);
    const char *copy = text ? bz_strdup(&table->arena, json_string_value(text)) : NULL;
    json_decref(text);
    table->is_out_of_memory |= !copy;
    return copy ? copy : "";
}

bool bz_list_widened(bz_precision_table *table, bool with_guesses, bz_recorded_values *out) {
    static const char *const reasons[] = {[BZ_RECORDED] = "found by an earlier check",
                                          [BZ_TOO_LARGE] = "too large",
                                          [BZ_LARGE_LOGITS] = "attention logits are too large",
                                          [BZ_TOO_SMALL] = "too small",
                                          [BZ_AMPLIFIED] = "rounding is amplified"};
    for (int i = 0; i < table->values.count; i++) {
        const bz_wide_value *wide = &table->values.items[i];
        if (wide->is_dropped || wide->reason == BZ_PINNED ||
            (bz_is_guess(wide->reason) && !with_guesses))
            continue;
        const bz_source_node *node = wide->value->producer;
        bz_recorded_value *slot = BZ_PUSH(&table->arena, out);
        if (!slot) return false;
        *slot = (bz_recorded_value){recorded_name(table, wide->value->name),
                                    node && node->module ? node->module : "", reasons[wide->reason],
                                    wide->dtype, wide->is_storage_only};
    }
    return !table->is_out_of_memory;
}

static void index_recorded_names(bz_precision_table *table, bz_dict *out) {
    for (int i = 0; i < table->source->values.count; i++) {
        brazen_value *value = table->source->values.items[i];
        table->is_out_of_memory |=
            !bz_dict_set(&table->arena, out, recorded_name(table, value->name), value);
    }
}

void bz_widen_as_recorded(bz_precision_table *table, const bz_recorded_values *values) {
    bz_dict by_recorded_name = {0};
    for (int i = 0; i < values->count; i++) {
        const char *name = values->items[i].name;
        const brazen_value *value = bz_dict_get(&table->source->names, name);
        if (!value && !by_recorded_name.count) index_recorded_names(table, &by_recorded_name);
        if (!value) value = bz_dict_get(&by_recorded_name, name);
        bz_widen(table, (bz_wide_value){value, values->items[i].dtype, BZ_RECORDED,
                                        values->items[i].is_storage_only});
    }
}

void bz_widen_as_before(bz_precision_table *table) {
    const json_t *known = json_object_get(table->source->annotations, "widened");
    const json_t *list = json_object_get(known, bz_checked_name(table->precision));
    bz_recorded_values values = {0};
    table->is_out_of_memory |= !bz_parse_recorded_values(list, &table->arena, &values);
    bz_widen_as_recorded(table, &values);
}

brazen_status bz_use_table(bz_precision_table *table, bz_pass_options *passes, brazen_error *err) {
    bz_widening *entries = BZ_NEW(&table->arena, bz_widening, table->values.count);
    if (!entries || table->is_out_of_memory) return bz_out_of_memory(err);
    passes->widened = entries;
    passes->widened_count = 0;
    for (int i = 0; i < table->values.count; i++) {
        bz_wide_value *wide = &table->values.items[i];
        wide->is_untried = false;
        if (wide->is_dropped && !wide->is_pinned) continue;
        entries[passes->widened_count++] =
            (bz_widening){wide->value->name, wide->dtype,
                          .is_storage_only = wide->is_dropped || wide->is_storage_only};
    }
    passes->product_rules = table->product_rules.items;
    passes->product_rule_count = table->product_rules.count;
    passes->input_ranges = table->input_ranges.items;
    passes->input_range_count = table->input_ranges.count;
    return BRAZEN_OK;
}
