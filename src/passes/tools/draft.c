#include "passes/tools/draft.h"

static int read_operand(bz_draft *draft, bz_view view, bool as_floats) {
    int operand = 0;
    while (operand < draft->operand_count && !bz_same_view(draft->operands[operand], view))
        operand++;
    if (!view.value || operand == BZ_COUNT(draft->operands)) return -1;
    if (operand == draft->operand_count) draft->operands[draft->operand_count++] = view;
    return bz_expr_leaf(&draft->expr, BZ_OPERAND, as_floats, operand);
}

int bz_draft_operand(bz_draft *draft, bz_view view) {
    return read_operand(draft, view, bz_holds_floats(view));
}

int bz_draft_floats(bz_draft *draft, bz_view levels) { return read_operand(draft, levels, true); }

int bz_draft_copy(bz_draft *draft, const bz_node *node, int term, const int *operands) {
    int kept[BZ_MAX_TERMS] = {0}, result = -1;
    for (int i = 0; i <= term; i++) {
        const bz_term *leaf = &node->epilogue.terms[i];
        if (leaf->function == BZ_RESULT)
            result = bz_expr_leaf(&draft->expr, BZ_RESULT, leaf->is_float, 0);
        if (leaf->function == BZ_OPERAND && !operands)
            kept[leaf->integer] =
                bz_draft_operand(draft, node->in[node->main_count + leaf->integer]);
    }
    return bz_expr_inline(&draft->expr, &node->epilogue, term, result, operands ? operands : kept);
}

int bz_draft_inlined(bz_draft *draft, bz_view operand) {
    bz_origin origin;
    int terms[BZ_MAX_TERMS];
    if (!bz_find_origin(operand, &origin)) return -1;
    const bz_node *map = origin.node;
    for (int i = 0; i < map->in_count; i++) {
        bz_view view;
        if (!bz_reindex(map->in[i], &origin.at, operand.shape, &view)) return -1;
        terms[i] = bz_draft_operand(draft, view);
    }
    return bz_draft_copy(draft, map, map->epilogue.outputs[origin.output], terms);
}

void bz_draft_output(bz_draft *draft, bz_view view, int term) {
    if (term < 0 || !view.value || draft->out_count == BZ_MAX_OUTPUTS) {
        draft->failed = true;
        return;
    }
    draft->expr.outputs[draft->out_count] = term;
    draft->out[draft->out_count++] = view;
}

bool bz_finish_draft(bz_draft *draft) {
    if (draft->failed) return false;
    const bz_draft rough = *draft;
    bool needed[BZ_MAX_TERMS] = {false};
    for (int i = 0; i < rough.out_count; i++) needed[rough.expr.outputs[i]] = true;
    for (int i = rough.expr.count - 1; i >= 0; i--)
        for (int k = 0; needed[i] && k < bz_scalars[rough.expr.terms[i].function].arity; k++)
            needed[rough.expr.terms[i].arguments[k]] = true;

    int operands[BZ_MAX_TERMS] = {0}, result = -1;
    draft->expr = (bz_expr){0};
    draft->operand_count = 0;
    for (int i = 0; i < rough.expr.count; i++) {
        const bz_term *term = &rough.expr.terms[i];
        if (needed[i] && term->function == BZ_RESULT)
            result = bz_expr_leaf(&draft->expr, BZ_RESULT, term->is_float, 0);
        if (needed[i] && term->function == BZ_OPERAND)
            operands[term->integer] =
                read_operand(draft, rough.operands[term->integer], term->is_float);
    }
    for (int i = 0; i < rough.out_count; i++)
        draft->expr.outputs[i] =
            bz_expr_inline(&draft->expr, &rough.expr, rough.expr.outputs[i], result, operands);
    return draft->operand_count <= BZ_MAX_EPILOGUE_OPERANDS;
}

bz_node *bz_commit_draft(bz_graph *graph, const bz_node *model, const bz_draft *draft) {
    bz_node *node = bz_new_node(graph, model->op);
    if (!node) return NULL;
    node->params = model->params;
    node->shape = model->shape;
    node->main_count = model->main_count;
    node->epilogue = draft->expr;
    for (int i = 0; i < model->main_count; i++) bz_set_operand(graph, node, i, model->in[i]);
    for (int i = 0; i < draft->operand_count; i++) {
        const bz_view *view = &draft->operands[i];
        bz_set_operand(graph, node, node->in_count,
                       (bz_view){view->value, node->shape, view->layout});
    }
    for (int i = 0; i < draft->out_count; i++) {
        const bz_view *view = &draft->out[i];
        bz_set_output(graph, node, i, (bz_view){view->value, node->shape, view->layout},
                      draft->expr.outputs[i]);
    }
    return node;
}

void bz_replace_epilogue(bz_graph *graph, const bz_node *node, const bz_expr *expr) {
    bz_draft draft = {.expr = *expr, .operand_count = node->in_count - node->main_count};
    for (int i = 0; i < draft.operand_count; i++)
        draft.operands[i] = node->in[node->main_count + i];
    for (int i = 0; i < node->out_count; i++)
        bz_draft_output(&draft, node->out[i], expr->outputs[i]);
    bz_finish_draft(&draft); // it has no more operands than the node had
    bz_commit_draft(graph, node, &draft);
}

bz_view bz_add_copy(bz_graph *graph, bz_view view, brazen_dtype dtype) {
    const int64_t elements = bz_elements(view.shape);
    const bz_view copy = {bz_new_value(graph, dtype, elements), view.shape,
                          bz_layout_dense(elements)};
    bz_draft draft = {0};
    bz_draft_output(&draft, copy, bz_draft_operand(&draft, view));
    const bool in_double = dtype == BRAZEN_F64 && bz_type_of(view) == BRAZEN_F64;
    const bz_node model = {.op = &bz_op_map, .params.in_double = in_double, .shape = view.shape};
    return !draft.failed && bz_commit_draft(graph, &model, &draft) ? copy : (bz_view){0};
}

static bool is_truth(const bz_node *node, int last) {
    bool truth[BZ_MAX_TERMS] = {false};
    for (int i = 0; i <= last; i++) {
        const bz_term *term = &node->epilogue.terms[i];
        switch (term->function) {
        case BZ_LITERAL: truth[i] = term->integer == 0 || term->integer == 1; break;
        case BZ_OPERAND:
            truth[i] = node->in[node->main_count + term->integer].value->dtype == BRAZEN_BOOL;
            break;
        case BZ_AND:
        case BZ_OR:
        case BZ_XOR:
        case BZ_SELECT: truth[i] = truth[term->arguments[0]] && truth[term->arguments[1]]; break;
        default: truth[i] = bz_scalars[term->function].yields == BZ_YIELDS_TRUTH;
        }
    }
    return truth[last];
}

bool bz_stores_unchanged(const bz_node *node, int output) {
    const int index = node->epilogue.outputs[output];
    const bz_term *term = &node->epilogue.terms[index];
    const brazen_dtype dtype = node->out[output].value->dtype;
    if (term->is_float && bz_is_level_type(dtype)) return false; // its readers want the few bytes
    if (term->is_float || bz_is_float(dtype)) return term->is_float && bz_is_float(dtype);
    if (brazen_dtype_size(dtype) == sizeof(int64_t) || is_truth(node, index)) return true;
    return term->function == BZ_OPERAND &&
           node->in[node->main_count + term->integer].value->dtype == dtype;
}

bool bz_is_plain_arithmetic(const bz_expr *expr) {
    for (const bz_term *term = expr->terms; term < expr->terms + expr->count; term++)
        if (term->function == BZ_INDEX || term->function == BZ_GUARD ||
            bz_is_quantizer(term->function))
            return false;
    return true;
}

bool bz_same_epilogue(const bz_expr *a, const bz_expr *b) {
    // Adding a term that is already there returns its index.
    bz_expr both = *a;
    int operands[BZ_MAX_TERMS] = {0}, result = -1;
    for (int i = 0; i < b->count; i++) {
        const bz_term *term = &b->terms[i];
        if (term->function == BZ_RESULT) result = bz_expr_leaf(&both, BZ_RESULT, term->is_float, 0);
        if (term->function == BZ_OPERAND)
            operands[term->integer] =
                bz_expr_leaf(&both, BZ_OPERAND, term->is_float, term->integer);
    }
    return bz_expr_inline(&both, b, b->outputs[0], result, operands) == a->outputs[0];
}
