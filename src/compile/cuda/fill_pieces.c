#include "compile/cuda/fill_pieces.h"

#include "compile/cuda/channel_joins.h"
#include "passes/tools/draft.h"
#include "passes/tools/slice_mask.h"
#include "passes/tools/weights.h"

enum { MULTIPLE = 8, LEAST_COLUMNS = 32 };

static bool precedes(const bz_node *node, const bz_node *later) {
    while (node && node != later) node = node->next;
    return node;
}

// Whether passing through a value of that type rounds the part no more than the Concat would.
static bool keeps_digits(const bz_node *concat, bz_view part, brazen_dtype dtype) {
    return bz_type_of(part) == dtype ||
           (bz_is_plain(concat) && bz_type_of(concat->out[0]) == dtype);
}

// The part that follows the product's result in every Concat, which are all its readers.
static bool find_rest(const bz_graph *graph, const bz_node *product, bz_view *rest) {
    const bz_value *result = product->out[0].value;
    int readers = 0;
    for (bz_use use = bz_first_use(graph, result); use.node; bz_next_use(&use)) {
        const bz_view *part = &use.node->in[use.operand];
        if (!bz_joins_channels(use.node) || use.operand + 1 == use.node->in_count ||
            bz_count_reads(use.node, result) > 1 || !bz_is_dense(*part) ||
            part->shape.dims[1] != bz_channels(product->shape) ||
            !keeps_digits(use.node, part[1], result->dtype) ||
            (readers++ && !bz_same_operand(part[1], *rest)))
            return false;
        *rest = part[1];
    }
    return readers > 0 && readers == result->uses &&
           (!rest->value->producer ||
            (rest->value != result && precedes(rest->value->producer, product)));
}

static bz_view with_zero_outputs(bz_graph *graph, bz_view weights, int64_t count) {
    return bz_emit(graph, &bz_op_pad, &(bz_op_params){.pad_after = {count}}, &weights, 1);
}

static void join_as_one(bz_graph *graph, bz_use use, bz_view both) {
    const bz_node *concat = use.node;
    bz_view parts[BZ_MOST_JOINED_PARTS];
    for (int i = 0; i + 1 < concat->in_count; i++) parts[i] = concat->in[i + (i > use.operand)];
    parts[use.operand] = both;
    const bz_node model = {concat->op, concat->params, concat->shape, parts,
                           .main_count = concat->in_count - 1};
    bz_draft draft = {.expr = concat->epilogue};
    bz_draft_output(&draft, concat->out[0], concat->epilogue.outputs[0]);
    graph->cursor = use.node;
    bz_commit_draft(graph, &model, &draft);
}

static void fill_last_piece(bz_graph *graph, bz_node *product, bz_view rest) {
    const int64_t rows = rest.shape.dims[0], added = rest.shape.dims[1];
    const int64_t columns = bz_channels(product->shape), all = columns + added;
    const bz_value *old = product->out[0].value;
    const brazen_shape shape = BZ_SHAPE(rows, all, 1);
    // Repeated along the row, it lies right in the last columns.
    const bz_layout repeats =
        bz_layout_strided(3, (int64_t[]){rows, all / added, added}, (int64_t[]){added, 0, 1}, 0);
    bz_draft draft = {0};
    if (all % MULTIPLE || added >= MULTIPLE || columns % added ||
        !bz_reindex(rest, &repeats, shape, &rest))
        return;
    graph->cursor = product;
    const bz_view both = {bz_new_value(graph, old->dtype, rows * all), shape,
                          bz_layout_dense(rows * all)};
    const int made = bz_draft_copy(&draft, product, product->epilogue.outputs[0], NULL);
    const int passed = bz_draft_operand(&draft, rest);
    const int is_made = bz_draft_operand(&draft, bz_slice_mask(graph, shape, 0, columns));
    bz_draft_output(&draft, both, bz_expr_call(&draft.expr, BZ_SELECT, made, passed, is_made));
    bz_node model = *product;
    model.shape.dims[model.shape.rank - 1] = all;
    model.in = (bz_view[]){product->in[0], with_zero_outputs(graph, product->in[1], added),
                           with_zero_outputs(graph, product->in[2], added)};
    if (!bz_finish_draft(&draft) || !bz_commit_draft(graph, &model, &draft)) return;
    for (bz_use use = bz_first_use(graph, old); use.node; bz_next_use(&use))
        join_as_one(graph, use, both);
}

void bz_fill_pieces(bz_graph *graph) {
    for (bz_node *node = graph->first; node && graph->status == BRAZEN_OK; node = node->next) {
        bz_view rest;
        if (bz_mixes_channels(node) && node->in_count == 3 && node->out_count == 1 &&
            bz_is_dense(node->out[0]) && bz_channels(node->shape) >= LEAST_COLUMNS &&
            bz_channels(node->shape) % MULTIPLE && bz_is_plain_arithmetic(&node->epilogue) &&
            find_rest(graph, node, &rest)) {
            fill_last_piece(graph, node, rest);
            // So that the Concats which were replaced are no longer readers.
            graph->cursor = NULL;
            bz_remove_dead(graph);
        }
    }
}
