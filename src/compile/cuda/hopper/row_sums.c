#include "compile/cuda/hopper/row_sums.h"

#include "compile/cuda/hopper/product.h"
#include "passes/tools/views.h"
#include "passes/tools/weights.h"

// Narrower rows are left to the fusion of two products.
enum { LEAST_COLUMNS = 257, MOST_COLUMNS = 2048, LEAST_ELEMENTS = 1250000, MANY_ROWS = 4096 };

// Few rows want narrow tiles. Four lanes share a row, and fill or read as many slots at a time.
static int count_slots(int64_t rows, int64_t columns) {
    return (int)bz_round_up(bz_ceil_div(columns, rows < MANY_ROWS ? 64 : 128), 4);
}

// The step that alone writes the value, if it writes all of it; or -1.
static int find_maker(const bz_kernel_steps *steps, const bz_value *value) {
    int maker = -1, writers = 0;
    for (int s = 0; s < steps->count; s++)
        for (int i = 0; i < steps->items[s].node.out_count; i++)
            if (steps->items[s].node.out[i].value == value) maker = s, writers++;
    return writers == 1 && bz_elements(steps->items[maker].node.shape) == value->elements ? maker
                                                                                          : -1;
}

// As the second half of a gated unit does, which gains more as a fusion.
static bool reads_sibling(const bz_node *node) {
    for (int i = node->main_count; i < node->in_count; i++) {
        const bz_node *other = node->in[i].value->producer;
        if (other && bz_has_weights(other) && other->in[0].value == node->in[0].value) return true;
    }
    return false;
}

static bool can_leave_sums(const bz_kernel_step *step, const bz_target *gpu, int slots) {
    bz_product product;
    bz_tensor_map map;
    bz_tiling tilings[BZ_MAX_TILINGS];
    if (!bz_has_weights(&step->node) || step->node.out_count > 1 || reads_sibling(&step->node) ||
        !bz_hopper_describes(&step->node, gpu, &product, &map))
        return false;
    product.left_slots = slots;
    return bz_choose_tilings(&product, gpu, tilings) > 0;
}

static bz_view slots_of(bz_value *value, const bz_layout *rows, int slots) {
    return (bz_view){value, BZ_SHAPE(bz_layout_elements(rows), 2 * slots),
                     bz_elements_of_rows(rows, 2 * (int64_t)slots)};
}

static brazen_status take_sums(bz_arena *arena, const bz_target *gpu, bz_kernel_steps *steps,
                               bz_kernel_step *reader, brazen_error *err) {
    const bz_view x = reader->node.in[0];
    const int64_t columns = x.shape.dims[1], rows = x.value->elements / columns;
    const int maker_at = find_maker(steps, x.value), slots = count_slots(rows, columns);
    if (maker_at < 0) return BRAZEN_OK;
    bz_kernel_step *maker = &steps->items[maker_at];
    bz_node *made = &maker->node, *own = &reader->node;
    bz_layout written, read;
    if ((!maker->leaves_row_sums && !can_leave_sums(maker, gpu, slots)) ||
        bz_channels(made->shape) != columns ||
        !bz_whole_rows(&made->out[0].layout, columns, &written) ||
        !bz_whole_rows(&x.layout, columns, &read))
        return BRAZEN_OK;
    bz_value *value = maker->leaves_row_sums ? made->out[1].value : BZ_NEW(arena, bz_value, 1);
    if (!value) return bz_out_of_memory(err);
    if (!maker->leaves_row_sums) {
        *value = (bz_value){steps->value_count++, BRAZEN_F32, 2 * rows * slots, x.value->producer};
        made->out[1] = slots_of(value, &written, slots);
        made->epilogue.outputs[made->out_count++] = made->epilogue.outputs[0];
        maker->leaves_row_sums = true;
    }
    BZ_TRY(bz_add_step_operand(own, value, 0, arena, err));
    own->in[own->in_count - 1] = slots_of(value, &read, slots);
    reader->reads_row_sums = true;
    return BRAZEN_OK;
}

static bool wants_sums(const bz_node *node, const bz_target *gpu) {
    if (node->op != &bz_op_linear || !node->params.normalize_input) return false;
    const brazen_shape x = node->in[0].shape;
    bz_product product;
    bz_tensor_map map;
    return x.dims[1] >= LEAST_COLUMNS && x.dims[1] <= MOST_COLUMNS &&
           bz_elements(x) >= LEAST_ELEMENTS && bz_hopper_describes(node, gpu, &product, &map);
}

brazen_status bz_take_row_sums_from_products(bz_graph *graph, const bz_target *gpu,
                                             bz_kernel_steps *steps, brazen_error *err) {
    for (bz_kernel_step *step = steps->items; step < steps->items + steps->count; step++)
        if (wants_sums(&step->node, gpu)) BZ_TRY(take_sums(&graph->arena, gpu, steps, step, err));
    return BRAZEN_OK;
}
