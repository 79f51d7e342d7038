// Keeps a quantised file's tensors in 8 bits between its products.
#include "passes/levels/codings.h"
#include "passes/rules.h"
#include "passes/tools/draft.h"

#include <math.h>

static bool commit(bz_graph *graph, const bz_node *map, bz_draft *draft, const int *operands) {
    bz_draft_output(draft, map->out[0],
                    bz_draft_copy(draft, map, map->epilogue.outputs[0], operands));
    return bz_finish_draft(draft) && bz_commit_draft(graph, map, draft);
}

// A Map that reads dequantised levels dequantises them itself, so that no floats are stored.
bool bz_read_levels(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    bz_dequantizer unused;
    for (int inlined = 0; inlined < map->in_count && map->out_count == 1; inlined++) {
        if (!bz_is_dequantizer(map->in[inlined].value->producer, &unused)) continue;
        // Through a broadcast that repeats the work, which only a GPU's launch costs more than.
        if (!bz_target_of(options)->has_costly_steps &&
            bz_elements(map->shape) >= 16 * map->in[inlined].value->elements)
            continue;
        bz_draft draft = {0};
        int terms[BZ_MAX_TERMS];
        for (int i = 0; i < map->in_count; i++)
            terms[i] = (i == inlined ? bz_draft_inlined : bz_draft_operand)(&draft, map->in[i]);
        if (commit(graph, map, &draft, terms)) return true;
    }
    return false;
}

// By a reader, or by one that is up to `depth` Maps further on.
static bool is_quantized_again(const bz_graph *graph, const bz_value *value, int depth) {
    bz_view same;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use))
        if (bz_find_same_levels(graph, use.node, &same) ||
            (depth && use.node->op == &bz_op_map && bz_holds_floats(use.node->out[0]) &&
             is_quantized_again(graph, use.node->out[0].value, depth - 1)))
            return true;
    return false;
}

// No kernel takes 16-bit levels, so quantising and dequantising them becomes one Map of floats.
bool bz_skip_wide_levels(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    (void)options;
    bz_origin origin;
    const bz_term *terms = map->epilogue.terms;
    if (map->in_count != 1 || map->out_count != 1 || map->epilogue.count < 2 ||
        terms[0].function != BZ_OPERAND || terms[1].function != BZ_TO_FLOAT ||
        !bz_find_origin(map->in[0], &origin) || bz_wide_levels_term(origin.node) < 0 ||
        is_quantized_again(graph, map->out[0].value, 1))
        return false;
    bz_draft draft = {0};
    const int integers = bz_draft_inlined(&draft, map->in[0]);
    if (integers < 0) return false;
    const int floats = draft.expr.terms[integers].arguments[0];
    bz_node reader = *map;
    reader.epilogue.terms[0].is_float = true;
    for (int i = 2; i < reader.epilogue.count; i++) {
        bz_term *term = &reader.epilogue.terms[i];
        for (int k = 0; k < bz_scalars[term->function].arity; k++) {
            if (term->arguments[k] == 0) return false;
            if (term->arguments[k] == 1) term->arguments[k] = 0;
        }
    }
    return commit(graph, &reader, &draft, &floats);
}

// ---- Ops that only move numbers ----

static bool is_max_pool(const bz_node *node) {
    const bz_window *window = &node->params.window;
    bool meets_pixels = true; // else a window might give minus infinity
    for (int axis = 0; axis < 2; axis++)
        meets_pixels &= window->dilation[axis] == 1 &&
                        window->pad_before[axis] < window->size[axis] &&
                        window->pad_after[axis] + node->params.pad_after[axis] < window->size[axis];
    return node->op == &bz_op_pool && node->params.combine == BZ_COMBINE_MAX && meets_pixels;
}

// How often a Resize repeats each row (axis 0) or column, or 0 if it does anything else.
static int64_t repeats(const bz_node *resize, int axis) {
    const bz_view indices = resize->in[1 + 2 * axis];
    const int64_t size = resize->in[0].shape.dims[1 + axis], count = bz_elements(indices.shape);
    double weight;
    if (count != resize->shape.dims[1 + axis] || count % size ||
        !bz_is_uniform(resize->in[2 + 2 * axis], &weight) || weight != 1)
        return 0;
    for (int64_t i = 0; i < count; i++)
        if (bz_load_int(indices.value->dtype, indices.value->data,
                        bz_layout_at(&indices.layout, i)) != i / (count / size))
            return 0;
    return count / size;
}

static bool only_moves(const bz_node *node) {
    return bz_is_plain(node) && !node->params.in_double &&
           (is_max_pool(node) || node->op == &bz_op_concat || node->op == &bz_op_pad ||
            (node->op == &bz_op_resize && repeats(node, 0) && repeats(node, 1)));
}

static bz_view repeated_pixels(bz_graph *graph, const bz_node *resize, bz_view x) {
    const int64_t *in = x.shape.dims;
    const int64_t sizes[] = {in[0] * in[1], repeats(resize, 0), in[2], repeats(resize, 1), in[3]};
    const bz_layout layout =
        bz_layout_strided(5, sizes, (int64_t[]){in[2] * in[3], 0, in[3], 0, 1}, 0);
    return bz_restride(graph, x, resize->shape, &layout);
}

// The node on levels in place of its floats. Core ops give floats for F8, which are narrowed again.
static bz_view move_levels(bz_graph *graph, const bz_node *node, const bz_view *in, double fill) {
    if (node->op == &bz_op_resize) return repeated_pixels(graph, node, in[0]);
    bz_op_params params = node->params;
    params.fill = node->op == &bz_op_pad ? fill : 0;
    const bz_view moved = bz_emit(graph, node->op, &params, in, node->main_count);
    if (moved.value && moved.value->producer) moved.value->dtype = bz_type_of(in[0]);
    bz_inherit_modules(graph, moved, node);
    return moved;
}

// Quantize(Move(x)) -> Move(Quantize(x)), where each Quantize can join its producer.
bool bz_quantize_before_moving(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    (void)options;
    if (!bz_is_rising_quantizer(map)) return false;
    const bz_view x = map->in[0];
    const bz_node *mover = x.value->producer;
    if (!mover || x.value->uses != 1 || !bz_holds_floats(x) || !only_moves(mover) ||
        bz_elements(x.shape) < x.value->elements)
        return false;
    const int count = mover->op == &bz_op_concat ? mover->main_count : 1;
    bz_view *in = BZ_NEW(&graph->arena, bz_view, count);
    if (!in) return bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory").value;
    for (int i = 0; i < count; i++) in[i] = bz_map_again(graph, map, mover->in[i]);
    const bz_view moved = move_levels(graph, mover, in, bz_map_number(map, mover->params.fill));
    bz_replace_result(graph, map, bz_restride(graph, moved, map->shape, &x.layout));
    return true;
}

// A GPU's Reduce dequantises as it reads.
static bool is_mean_on_cpu(const bz_node *node, const bz_pass_options *options) {
    return node->op == &bz_op_reduce && node->params.combine == BZ_COMBINE_MEAN &&
           bz_is_plain(node) && !node->params.in_double && !bz_is_gpu(bz_target_of(options)) &&
           node->in[0].shape.dims[1] > 0 && node->in[0].shape.dims[1] <= BZ_MOST_LEVEL_TERMS &&
           node->shape.dims[1] > 1;
}

// The sums are exact, also as floats.
static bz_view mean_of_levels(bz_graph *graph, const bz_node *mean, bz_view levels,
                              bz_coding coding) {
    const double count = (double)levels.shape.dims[1];
    const bz_view sums =
        bz_emit(graph, mean->op, &(bz_op_params){.combine = BZ_COMBINE_SUM}, &levels, 1);
    if (sums.value && sums.value->producer) sums.value->dtype = BRAZEN_I64;
    bz_inherit_modules(graph, sums, mean);
    coding.zero_point *= (int)count;
    coding.scale /= count;
    bz_expr expr = {0};
    const int sum = bz_expr_leaf(&expr, BZ_OPERAND, false, 0);
    expr.outputs[0] =
        bz_dequantized_term(&expr, bz_expr_call(&expr, BZ_TO_FLOAT, sum, 0, 0), coding);
    return bz_map(graph, &expr, &sums, 1, BRAZEN_F32);
}

// Move(Dequantize(x)) -> Dequantize(Move(x)), for a pool or a resize, and on a CPU a pad or a mean.
bool bz_dequantize_after_moving(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    bz_origin origin;
    bz_dequantizer found;
    const bool is_mean = is_mean_on_cpu(node, options);
    const bool pads =
        node->op == &bz_op_pad && node->params.fill == 0 && !bz_is_gpu(bz_target_of(options));
    if ((node->op != &bz_op_pool && node->op != &bz_op_resize && !is_mean && !pads) ||
        !bz_find_origin(node->in[0], &origin) || origin.node->in_count != 1 ||
        !bz_is_dequantizer(origin.node, &found) ||
        (is_mean ? found.coding.dtype == BRAZEN_F8 : !only_moves(node)))
        return false;
    const bz_view levels = bz_restride(graph, found.levels, node->in[0].shape, &origin.at);
    bz_replace_result(
        graph, node,
        is_mean ? mean_of_levels(graph, node, levels, found.coding)
                : bz_map_again(graph, origin.node,
                               move_levels(graph, node, &levels, found.coding.zero_point)));
    return true;
}
