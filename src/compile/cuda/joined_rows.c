#include "compile/cuda/joined_rows.h"

#include "passes/tools/views.h"

// Only such a part can be made in place.
static bool is_whole_result(bz_view part) {
    return part.value->producer && bz_elements(part.shape) == part.value->elements;
}

brazen_status bz_take_join_into_norm(const bz_node *norm, const bz_target *gpu, bz_graph *graph,
                                     bz_kernel_step *step, brazen_error *err) {
    (void)gpu;
    const bz_node *concat =
        step->node.op == &bz_op_norm ? bz_dense_producer(norm->in[0], &bz_op_concat) : NULL;
    if (!concat || concat->in_count != 2 || norm->in[0].value->uses != 1 ||
        concat->shape.dims[2] != norm->shape.dims[1] ||
        (is_whole_result(concat->in[0]) && is_whole_result(concat->in[1])))
        return BRAZEN_OK;
    for (int i = 0; i < 2; i++)
        if (bz_type_of(concat->in[i]) != bz_type_of(norm->in[0])) return BRAZEN_OK;
    bz_node *own = &step->node;
    own->in = BZ_NEW(&graph->arena, bz_view, norm->in_count + 1);
    if (!own->in) return bz_out_of_memory(err);
    own->in_count++;
    own->main_count++;
    for (int i = 0; i < own->in_count; i++) {
        own->in[i] = i < 2 ? concat->in[i] : norm->in[i - 1];
        if (i < 2)
            own->in[i].shape =
                BZ_SHAPE(bz_elements_between(concat->in[i].shape, 0, 2), norm->shape.dims[1]);
    }
    own->params.count = concat->shape.dims[0];
    step->members[0] = concat;
    step->members[step->member_count++] = norm;
    return BRAZEN_OK;
}
