#include "graph/ops/signs.h"

#define MOST_VISITS 200 // of values and terms, which may be shared

static bool is_never_negative(const bz_value *value, int *visits);

static bool result_is_never_negative(const bz_node *node, int *visits) {
    const bz_op *op = node->op;
    if (op == &bz_op_softmax) return true;
    const bool combines = op == &bz_op_pool || op == &bz_op_reduce;
    if (!(combines && bz_elements(node->in[0].shape)) && op != &bz_op_concat &&
        !(op == &bz_op_pad && node->params.fill >= 0))
        return false;
    for (int i = 0; i < node->main_count; i++)
        if (!is_never_negative(node->in[i].value, visits)) return false;
    return true;
}

static bool term_is_never_negative(const bz_node *node, int index, int *visits) {
    const bz_term *term = &node->epilogue.terms[index];
    const int a = term->arguments[0], b = term->arguments[1];
    if (!term->is_float || ++*visits > MOST_VISITS) return false;
    switch (term->function) {
    case BZ_RELU:
    case BZ_ABS:
    case BZ_EXP:
    case BZ_SIGMOID: return true;
    case BZ_LITERAL: return term->number >= 0;
    case BZ_RESULT: return result_is_never_negative(node, visits);
    case BZ_OPERAND:
        return is_never_negative(node->in[node->main_count + term->integer].value, visits);
    case BZ_MAX:
        return term_is_never_negative(node, b, visits) || term_is_never_negative(node, a, visits);
    case BZ_MIN:
    case BZ_ADD:
    case BZ_MUL:
        return term_is_never_negative(node, b, visits) && term_is_never_negative(node, a, visits);
    default: return false;
    }
}

static bool is_never_negative(const bz_value *value, int *visits) {
    const bz_node *node = value ? value->producer : NULL;
    return node && node->out_count == 1 &&
           term_is_never_negative(node, node->epilogue.outputs[0], visits);
}

bool bz_is_never_negative(bz_view view) { return is_never_negative(view.value, &(int){0}); }
