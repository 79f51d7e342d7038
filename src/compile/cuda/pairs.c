#include "compile/cuda/pairs.h"

#include "passes/tools/views.h"

// Every kernel for such a Linear gives a thread an even number of neighbours.
static bool has_results_in_pairs(const bz_node *linear) {
    return linear->shape.dims[0] > 8 && linear->shape.dims[1] % 8 == 0 &&
           bz_is_narrow_float(bz_type_of(linear->in[0]));
}

static const bz_node *find_linear(const bz_node *map) {
    const bz_layout swapped = bz_swapped_pairs(bz_elements(map->shape));
    for (int i = 0; i < map->in_count; i++) {
        const bz_node *linear = bz_plain_producer(map->in[i], &bz_op_linear);
        if (linear && has_results_in_pairs(linear) && bz_same_shape(linear->shape, map->shape) &&
            bz_same_layout(&map->in[i].layout, &swapped) &&
            bz_count_reads(map, map->in[i].value) == map->in[i].value->uses)
            return linear;
    }
    return NULL;
}

brazen_status bz_take_map_of_pairs(const bz_node *map, const bz_target *gpu, bz_graph *graph,
                                   bz_kernel_step *step, brazen_error *err) {
    (void)gpu;
    const bz_node *linear =
        map->op == &bz_op_map && !map->params.in_double ? find_linear(map) : NULL;
    if (!linear) return BRAZEN_OK;
    bz_node node = *map;
    node.op = linear->op;
    node.params = linear->params;
    node.in_count = node.main_count = linear->main_count;
    node.in = BZ_NEW(&graph->arena, bz_view, linear->main_count + map->in_count);
    if (!node.in) return bz_out_of_memory(err);
    for (int i = 0; i < node.main_count; i++) node.in[i] = linear->in[i];
    const bz_layout swapped = bz_swapped_pairs(bz_elements(map->shape));
    for (bz_term *term = node.epilogue.terms; term < node.epilogue.terms + node.epilogue.count;
         term++) {
        if (term->function != BZ_OPERAND) continue;
        const bz_view operand = map->in[term->integer];
        if (operand.value->producer == linear) {
            term->function = BZ_RESULT;
            term->integer = !bz_is_identity(&operand.layout);
            if (term->integer && !bz_same_layout(&operand.layout, &swapped)) return BRAZEN_OK;
        } else {
            term->integer = node.in_count - node.main_count;
            node.in[node.in_count++] = operand;
        }
    }
    *step = (bz_kernel_step){node, {linear, map}, 2};
    return BRAZEN_OK;
}
