#include "passes/rules.h"
#include "passes/tools/weights.h"

// Smaller constants stay in the cache, so their type costs nothing.
#define MIN_TABLE_ELEMENTS 8192

static bool is_only_added(const bz_expr *expr, int operand) {
    for (int i = 0; i < expr->count; i++) {
        const bz_term *term = &expr->terms[i];
        for (int k = 0; k < bz_scalars[term->function].arity; k++) {
            const bz_term *argument = &expr->terms[term->arguments[k]];
            if (argument->function == BZ_OPERAND && argument->integer == operand &&
                term->function != BZ_ADD && term->function != BZ_SUB)
                return false;
        }
    }
    return true;
}

// A large constant that an epilogue adds, such as a position table, takes the outputs' 16-bit
// type, where what it is added to has been rounded as much. Beside an FP32 operand it may be what
// cancels a large mean.
bool bz_narrow_table(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    (void)options;
    const brazen_dtype dtype = node->out[0].value->dtype;
    if (!bz_is_narrow_float(dtype)) return false;
    for (int i = 1; i < node->out_count; i++)
        if (node->out[i].value->dtype != dtype) return false;
    for (int i = 0; i < node->in_count; i++)
        if (!bz_is_constant(node->in[i]) && node->in[i].value->dtype == BRAZEN_F32) return false;
    for (int i = node->main_count; i < node->in_count; i++) {
        const bz_view table = node->in[i];
        const int64_t count = table.value->elements;
        if (!bz_is_constant(table) || table.value->dtype != BRAZEN_F32 ||
            bz_count_positions(&table.layout) < MIN_TABLE_ELEMENTS ||
            !is_only_added(&node->epilogue, i - node->main_count))
            continue;
        const bz_matrix numbers =
            bz_load_matrix(graph, (bz_view){table.value, BZ_SHAPE(count), bz_layout_dense(count)});
        if (!bz_survives_rounding(&numbers, dtype)) continue;
        void *data;
        const bz_view narrow = bz_new_constant(graph, dtype, BZ_SHAPE(count), &data);
        if (!data) return false;
        bz_convert(dtype, data, BRAZEN_F32, numbers.data, count);
        bz_set_operand(graph, node, i, (bz_view){narrow.value, table.shape, table.layout});
        return true;
    }
    return false;
}
