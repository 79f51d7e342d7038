#include "compile/cuda/joins.h"

#include "compile/cuda/candidate.h"
#include "compile/cuda/hopper/warpgroups.h"

static bool can_map(bz_view view) {
    bz_tensor_map map;
    return view.shape.rank == 4 ? bz_map_of_view(view, &map)
                                : bz_hopper_can_map(view, view.shape.dims[view.shape.rank - 1]);
}

// The neighbours that the step should still move in one access. Half of 16 bytes is no worse than
// a copy, and most kernels take no more than divides a row anyway.
static int wanted_run(const bz_node *step, const bz_view *view) {
    const bool is_flat = step->op == &bz_op_map || step->op == &bz_op_concat;
    int64_t row = is_flat || view->shape.rank == 0 ? 4 : view->shape.dims[view->shape.rank - 1];
    for (int i = 0; step->op == &bz_op_concat && i < step->main_count; i++)
        row |= bz_elements_between(step->in[i].shape, 1, 3);
    return bz_cuda_run_length(view, bz_width_dividing(row, step->op->factors ? 8 : 4));
}

// The step must keep its wide accesses and its tensor maps.
static bool can_follow(const bz_node *step, int buffer, bz_view moved) {
    const bz_view *old = bz_buffer_view(step, buffer);
    // A copy of a few channels would be as scattered, and one more step.
    if (!step->op->factors && 32 * old->value->elements <= moved.value->elements) return true;
    return bz_cuda_run_length(&moved, 8) >= wanted_run(step, old) &&
           (buffer >= step->op->factors || !can_map(*old) || can_map(moved));
}

brazen_status bz_place_joins(bz_graph *graph, bz_kernel_steps *steps, bz_placements *out,
                             brazen_error *err) {
    bz_node **nodes = BZ_NEW(&graph->arena, bz_node *, steps->count);
    if (!nodes) return bz_out_of_memory(err);
    for (int s = 0; s < steps->count; s++) nodes[s] = &steps->items[s].node;
    BZ_TRY(bz_join_in_place(graph, nodes, steps->count,
                            (bz_join_rules){can_follow, .places_padded = true}, out, err));
    int kept = 0;
    for (int s = 0; s < steps->count; s++)
        if (steps->items[s].node.op) steps->items[kept++] = steps->items[s];
    steps->count = kept;
    return BRAZEN_OK;
}
