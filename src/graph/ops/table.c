#include "graph/ops/table.h"

#include "graph/ops/algebra.h"

#include <string.h>

const bz_op_group *const bz_op_groups[] = {
#define GROUP(name) &bz_##name##_ops,
#include "graph/ops/groups.def"
#undef GROUP
};
const int bz_op_group_count = BZ_COUNT(bz_op_groups);

const bz_source_op *bz_find_source_op(const char *name) {
    for (int group = 0; group < bz_op_group_count; group++)
        for (int row = 0; row < bz_op_groups[group]->count; row++)
            if (strcmp(bz_op_groups[group]->ops[row].name, name) == 0)
                return &bz_op_groups[group]->ops[row];
    return NULL;
}

// ---- Ops that have no row ----

#define NODES_NAMED 3

typedef struct {
    const char *op, *nodes[NODES_NAMED];
    int count;
} missing_op;

typedef struct {
    missing_op ops[64];
    int count;
} missing_ops;

bool bz_node_is_needed(const bz_source_node *node, const bool *needed) {
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i] && needed[node->out[i]->id]) return true;
    return false;
}

static void add_missing(missing_ops *missing, const bz_source_node *node) {
    int i = 0;
    while (i < missing->count && strcmp(missing->ops[i].op, node->op) != 0) i++;
    if (i == BZ_COUNT(missing->ops)) return;
    if (i == missing->count) missing->ops[missing->count++].op = node->op;
    missing_op *entry = &missing->ops[i];
    if (entry->count < NODES_NAMED) entry->nodes[entry->count] = node->name;
    entry->count++;
}

static void find_missing(const brazen_graph *source, const bool *needed, int depth_left,
                         missing_ops *missing) {
    for (int n = 0; n < source->nodes.count; n++) {
        const bz_source_node *node = source->nodes.items[n];
        if (!bz_node_is_needed(node, needed)) continue;
        if (!bz_has_word(BZ_CONTROL_FLOW_OPS, node->op) && !bz_find_source_op(node->op) &&
            !bz_find_custom_op(node->op))
            add_missing(missing, node);
        for (int i = 0; depth_left && i < node->attr_count; i++)
            if (node->attrs[i].kind == BRAZEN_ATTR_GRAPH)
                find_missing(node->attrs[i].graph, needed, depth_left - 1, missing);
    }
}

static void describe_missing(FILE *text, const missing_op *entry, int names) {
    fprintf(text, "\n  %.80s: node%s", entry->op, entry->count > 1 ? "s" : "");
    for (int i = 0; i < entry->count && i < names; i++)
        fprintf(text, "%s '%.100s'", i ? "," : "", entry->nodes[i]);
    if (entry->count > names) fprintf(text, " and %d more", entry->count - names);
}

brazen_status bz_check_needed_ops(const brazen_graph *source, const bool *needed, bool in_branches,
                                  brazen_error *err) {
    missing_ops missing = {0};
    find_missing(source, needed, in_branches ? BZ_MAX_BRANCH_DEPTH : 0, &missing);
    if (missing.count == 0) return BRAZEN_OK;
    char list[sizeof err->message] = "";
    FILE *text = fmemopen(list, sizeof list - 1, "w");
    if (!text) return bz_out_of_memory(err);
    for (int i = 0; i < missing.count; i++)
        describe_missing(text, &missing.ops[i], missing.count > 5 ? 1 : NODES_NAMED);
    fclose(text);
    return bz_fail(err, BRAZEN_UNSUPPORTED,
                   "the model has unsupported ops; docs/ops.md lists the supported ones. "
                   "`outputs` can end the model before these, or `brazen_plugin_load` add them:%s",
                   list);
}

// ---- Lowering one node ----

static void check_against_row(bz_lowering *op, const bz_source_op *row) {
    const bz_source_node *node = op->node;
    const int required = row->max_inputs == BZ_MANY ? node->in_count : 0;
    for (int i = 0; i < row->min_inputs || i < required; i++)
        if (!op->in[i].value) bz_invalid(op, "its input number %d is missing", i + 1);
    for (int i = row->max_inputs; i < node->in_count; i++)
        if (op->in[i].value) bz_invalid(op, "it takes at most %d inputs", row->max_inputs);
    for (int i = 0; i < node->attr_count; i++)
        if (bz_word_index(row->attributes, node->attrs[i].name) < 0)
            bz_unsupported(op, "the attribute '%s' is not supported", node->attrs[i].name);
    if (op->in_sequence && row->takes != BZ_TAKES_SEQUENCE)
        bz_unsupported(op, "it takes a tensor, not a sequence");
    else if (!op->in_sequence && row->takes == BZ_TAKES_SEQUENCE)
        bz_invalid(op, "it takes a sequence, not a tensor");
    else if (row->takes != BZ_TAKES_ANY && !op->in_sequence &&
             bz_holds_floats(op->in[0]) != (row->takes == BZ_TAKES_FLOATS))
        bz_unsupported(op, "it takes %s, not %s",
                       row->takes == BZ_TAKES_FLOATS ? "floats" : "integers",
                       brazen_dtype_name(op->in_types[0]));
}

// `room` is for the row of a plugin's op.
static const bz_source_op *checked_row(bz_lowering *op, bz_source_op *room) {
    const bz_source_op *row = bz_find_source_op(op->node->op);
    const brazen_custom_op *custom = bz_find_custom_op(op->node->op);
    if (custom && row)
        bz_invalid(op, "a plugin has the name of this built-in op; give its own a domain");
    if (custom) {
        *room = bz_custom_row(custom);
        row = room;
    }
    if (row) check_against_row(op, row);
    else bz_unsupported(op, "the op is not supported; docs/ops.md lists those that are");
    return bz_failed(op) ? NULL : row;
}

bool bz_check_node(bz_lowering *op) { return checked_row(op, &(bz_source_op){0}); }

void bz_lower_node(bz_lowering *op) {
    bz_source_op custom_row;
    const bz_source_op *row = checked_row(op, &custom_row);
    if (!row) return;
    op->variant = row->variant;
    const bz_view first = row->lower(op);
    op->out[0] = first;
    for (int i = 0; i < op->out_count; i++)
        if (op->wanted[i] && !op->out[i].value)
            bz_unsupported(op, "its output number %d is not supported", i + 1);
}
