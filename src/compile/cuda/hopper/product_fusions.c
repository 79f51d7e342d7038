// Finds the steps that Hopper's product kernel can take in beside its own.
#include "compile/cuda/hopper/product.h"

#include "base/number.h"
#include "passes/tools/draft.h"
#include "passes/tools/views.h"
#include "passes/tools/weights.h"

#include <string.h>

static bool is_product(const bz_kernel_step *step, const bz_target *gpu, bz_product *product) {
    const bz_node *node = &step->node;
    bz_tensor_map map;
    return bz_has_weights(node) && !step->leaves_row_sums &&
           (step->member_count == 1 || node->params.depth.planes) &&
           bz_hopper_describes(node, gpu, product, &map) && !bz_cuda_needs_wide_index(node);
}

static bool has_prologue(const bz_node *node) {
    const bz_op_params *params = &node->params;
    return params->relu_input || params->normalize_input || params->skips_zero_weights ||
           params->ranges.rounding;
}

static bool has_one_tap(const bz_product *product) {
    const bz_window *window = &product->window;
    return bz_tap_count(product) == 1 && product->depth.planes == 1 && !window->pad_before[0] &&
           !window->pad_before[1] && !window->pad_after[0] && !window->pad_after[1];
}

static bz_value *new_constant(bz_fusion_search *search, brazen_dtype dtype, int64_t elements) {
    bz_value *value = bz_new_step_constant(search->arena, dtype, elements);
    search->out_of_memory |= !value;
    return value;
}

static bool copy_operands(bz_fusion_search *search, bz_node *node) {
    search->out_of_memory |= !bz_own_operands(node, search->arena);
    return !search->out_of_memory;
}

// ---- A side product: a 1x1 whose result is only added to another's, as in a residual block ----

// The operand term that is added to the result before anything else sees either, or -1.
static int first_addend(const bz_node *node) {
    const bz_expr *expr = &node->epilogue;
    for (const bz_term *sum = expr->terms; sum < expr->terms + expr->count; sum++)
        for (int k = 0; k < 2 && sum->function == BZ_ADD; k++) {
            const int result = sum->arguments[k], addend = sum->arguments[1 - k];
            if (expr->terms[result].function == BZ_RESULT &&
                expr->terms[addend].function == BZ_OPERAND &&
                bz_term_uses(expr, node->out_count, result) == 1 &&
                bz_term_uses(expr, node->out_count, addend) == 1)
                return addend;
        }
    return -1;
}

// Both sums must have the same columns in each thread, so the side's rows take the main's order.
// That differs where the main stores levels.
static bool order_side_weights(bz_fusion_search *search, const bz_node *main, bz_node *side) {
    const bz_view old = side->in[1];
    const int64_t rows = old.shape.dims[0], k_size = bz_elements(old.shape) / rows;
    const size_t size = brazen_dtype_size(old.value->dtype);
    const bz_layout order = bz_hopper_weight_layout(main, k_size);
    bz_value *value = new_constant(search, old.value->dtype, old.value->elements);
    if (!value || !copy_operands(search, side)) return false;
    for (int64_t row = 0; row < rows; row++)
        memcpy((char *)value->data + size * bz_layout_at(&order, row * k_size),
               (const char *)old.value->data + size * bz_layout_at(&old.layout, row * k_size),
               size * k_size);
    side->in[1].value = value;
    return true;
}

static bool add_side(bz_fusion_search *search, const bz_product *product, bz_fusion *fusion) {
    bz_part *main = &fusion->parts[BZ_MAIN_PART];
    const int addend = first_addend(&main->node);
    if (addend < 0 || has_prologue(&main->node)) return false;
    const int operand = main->node.main_count + (int)main->node.epilogue.terms[addend].integer;
    const bz_view added = main->node.in[operand];
    if (operand >= 32 || !added.value->producer || search->readers[added.value->id] > 1)
        return false;
    const int step = search->writers[added.value->id];
    const bz_node *node = &search->steps->items[step].node;
    bz_product side;
    if (!is_product(&search->steps->items[step], search->gpu, &side) || !has_one_tap(&side) ||
        has_prologue(node) || !bz_is_plain(node) || !bz_same_view(node->out[0], added) ||
        side.columns != product->columns || side.is_split != product->is_split ||
        bz_type_of(node->in[0]) != bz_type_of(main->node.in[0]))
        return false;
    fusion->parts[BZ_SIDE_PART] = bz_part_of(search, step);
    fusion->parts[BZ_SIDE_PART].unstored_output = 0;
    main->inner_operands |= 1U << operand;
    // Adding this changes no number, so the compiler drops it.
    main->node.epilogue.terms[addend] = (bz_term){BZ_LITERAL, true, .number = -0.0};
    return side.width == product->width ||
           order_side_weights(search, &main->node, &fusion->parts[BZ_SIDE_PART].node);
}

// ---- What follows: a second product of one tap, or a max pooling ----

int bz_carried_output(const bz_node *main, const bz_node *next) {
    for (int i = 0; i < main->out_count; i++)
        if (bz_same_view(main->out[i], next->in[0])) return i;
    return -1;
}

// Lane q of four holds `words` neighbouring words of a row's results. The tensor cores take its
// word j as word 4j + q of their K, so the weights get that order.
static bool order_second_weights(bz_fusion_search *search, int words, bz_node *node) {
    const bz_value *weights = node->in[1].value;
    const size_t bytes = bz_value_bytes(weights), group = 16 * (size_t)words;
    bz_value *value = new_constant(search, weights->dtype, weights->elements);
    if (!value || !copy_operands(search, node)) return false;
    char *data = (char *)value->data;
    for (size_t at = 0; at < bytes; at += group)
        for (int i = 0; i < 4 * words; i++)
            memcpy(data + at + 4 * i,
                   (const char *)weights->data + at + 4 * (i % 4 * words + i / 4), 4);
    node->in[1].value = value;
    return true;
}

static bool can_chain(const bz_fusion_search *search, const bz_product *product,
                      const bz_kernel_step *next) {
    bz_product second;
    return is_product(next, search->gpu, &second) && has_one_tap(&second) &&
           !has_prologue(&next->node) && second.rows == product->rows &&
           second.channels == product->columns && product->columns % 32 == 0 &&
           product->element_bytes < 4 && second.element_bytes < 4 &&
           bz_min(product->columns, second.columns) <= 256 &&
           next->node.in[1].value->elements == bz_elements(next->node.in[1].shape);
}

static bool can_pool(const bz_product *product, const bz_node *main, const bz_node *pool) {
    const bz_window *window = &pool->params.window;
    const brazen_dtype dtype = bz_type_of(pool->in[0]);
    const bool has_maximum = bz_is_narrow_float(dtype) || dtype == BRAZEN_F32 ||
                             dtype == BRAZEN_I8 || dtype == BRAZEN_U8;
    bool can = pool->params.combine == BZ_COMBINE_MAX && has_maximum && !pool->params.in_double &&
               bz_same_shape(pool->in[0].shape, main->shape) && !product->edge &&
               bz_window_allows_patches(&product->window);
    // No window may lie wholly outside the image.
    for (int axis = 0; axis < 2 && can; axis++)
        can = window->dilation[axis] == 1 && window->size[axis] <= 3 && window->stride[axis] == 2 &&
              window->size[axis] >= 2 && window->pad_before[axis] < window->size[axis] &&
              2 * (pool->shape.dims[1 + axis] - 1) - window->pad_before[axis] <
                  main->shape.dims[1 + axis];
    return can;
}

static bool add_next(bz_fusion_search *search, const bz_product *product, bz_fusion *fusion) {
    bz_part *main = &fusion->parts[BZ_MAIN_PART];
    bz_part next = bz_part_of(search, main->step + 1);
    const int carried = next.node.main_count ? bz_carried_output(&main->node, &next.node) : -1;
    if (carried < 0 || product->width < 4) return false;
    const bz_value *value = next.node.in[0].value;
    if (search->readers[value->id] == 1) main->unstored_output = carried;
    next.inner_operands = 1;
    const int words = product->width * (int)brazen_dtype_size(value->dtype) / 4;
    if (next.node.op == &bz_op_pool) {
        if (main->node.out_count > 1 || main->unstored_output < 0 || words < 2 ||
            !can_pool(product, &main->node, &next.node))
            return false;
    } else if (!can_chain(search, product, &search->steps->items[next.step]) ||
               !order_second_weights(search, words, &next.node)) {
        return false;
    }
    fusion->parts[BZ_NEXT_PART] = next;
    return true;
}

// ---- What comes before: a Map of one large operand, and of a few that are small ----

// Gives the part the Map's operands as the product indexes its input, and the product the large
// one.
static bool follow_input(bz_fusion_search *search, bz_part *main, bz_part *before) {
    const bz_view x = main->node.in[0];
    bz_node *map = &before->node;
    bz_view *operands = BZ_NEW(search->arena, bz_view, map->in_count);
    search->out_of_memory |= !operands;
    bz_layout to_map;
    if (search->out_of_memory || !bz_layout_invert(&map->out[0].layout, &to_map) ||
        !bz_layout_compose(&to_map, &x.layout, &to_map))
        return false;
    int large = -1;
    for (int i = 0; i < map->in_count; i++) {
        if (!bz_holds_floats(map->in[i]) || !bz_reindex(map->in[i], &to_map, x.shape, &operands[i]))
            return false;
        const int64_t positions = bz_count_positions(&operands[i].layout);
        if (8 * positions <= bz_elements(x.shape)) continue;
        if (large >= 0 || bz_type_of(operands[i]) != bz_type_of(x) || !operands[i].value->producer)
            return false;
        large = i;
    }
    if (large < 0 || !copy_operands(search, &main->node)) return false;
    map->in = operands;
    before->inner_operands = 1U << large;
    before->unstored_output = 0;
    main->node.in[0] = operands[large];
    return true;
}

static void offer_with_map_before(bz_fusion_search *search, int main) {
    enum { MOST_OPERANDS = 6 };
    const bz_node *node = &search->steps->items[main].node;
    bz_product product;
    if (node->op != &bz_op_linear || has_prologue(node) || !node->in[0].value->producer ||
        !bz_is_narrow_float(bz_type_of(node->in[0])) ||
        search->readers[node->in[0].value->id] > 1 ||
        !is_product(&search->steps->items[main], search->gpu, &product))
        return;
    bz_fusion fusion = {{bz_part_of(search, main),
                         {.step = -1},
                         {.step = -1},
                         bz_part_of(search, search->writers[node->in[0].value->id])},
                        &bz_hopper_fusion};
    const bz_node *map = &fusion.parts[BZ_BEFORE_PART].node;
    bz_tensor_map x_map;
    if (map->op == &bz_op_map && map->out_count == 1 && map->in_count <= MOST_OPERANDS &&
        !map->params.in_double && bz_is_plain_arithmetic(&map->epilogue) &&
        bz_stores_unchanged(map, 0) && bz_elements(map->shape) == node->in[0].value->elements &&
        follow_input(search, &fusion.parts[BZ_MAIN_PART], &fusion.parts[BZ_BEFORE_PART]) &&
        !bz_is_output(search->graph, fusion.parts[BZ_MAIN_PART].node.in[0].value) &&
        bz_describe_product(&fusion.parts[BZ_MAIN_PART].node, &product, &x_map))
        bz_add_fusion(search, &fusion);
}

// ---- A gated linear unit: a product whose epilogue reads another one of the same input ----

static bool is_half_of_glu(const bz_fusion_search *search, int step, int epilogue_operands) {
    const bz_node *node = &search->steps->items[step].node;
    bz_product product;
    return node->op == &bz_op_linear &&
           node->in_count == 3 + epilogue_operands + search->steps->items[step].reads_row_sums &&
           is_product(&search->steps->items[step], search->gpu, &product) &&
           product.element_bytes == 2 && product.columns % BZ_GLU_GROUP == 0 &&
           2 * bz_elements(node->shape) <= INT32_MAX && !node->params.skips_zero_weights &&
           node->in[1].value->elements == bz_elements(node->in[1].shape) &&
           node->in[2].value->elements == product.columns;
}

// Gives `first` the weights or biases of both, whose groups of columns then alternate.
static bool interleave(bz_fusion_search *search, bz_node *first, const bz_node *second,
                       int operand) {
    const bz_value *halves[] = {first->in[operand].value, second->in[operand].value};
    bz_value *both = new_constant(search, halves[0]->dtype, 2 * halves[0]->elements);
    if (!both) return false;
    const int64_t groups = second->shape.dims[1] / BZ_GLU_GROUP;
    const size_t bytes = bz_value_bytes(halves[0]) / (size_t)groups;
    for (int64_t i = 0; i < 2 * groups; i++)
        memcpy((char *)both->data + i * bytes, (const char *)halves[i % 2]->data + i / 2 * bytes,
               bytes);
    bz_view *view = &first->in[operand];
    view->value = both;
    view->shape.dims[0] *= 2;
    view->layout = operand == 1 ? bz_hopper_weight_layout(first, view->shape.dims[1])
                                : bz_layout_dense(both->elements);
    return true;
}

static void offer_glu(bz_fusion_search *search, int step) {
    if (!is_half_of_glu(search, step, 1)) return;
    const bz_node *second = &search->steps->items[step].node;
    const bz_view gate = second->in[3];
    if (!gate.value->producer || search->readers[gate.value->id] > 1 || !bz_is_dense(gate) ||
        !bz_is_narrow_float(gate.value->dtype) ||
        !is_half_of_glu(search, search->writers[gate.value->id], 0))
        return;
    bz_fusion fusion = {{bz_part_of(search, search->writers[gate.value->id]),
                         {.step = -1},
                         bz_part_of(search, step),
                         {.step = -1}},
                        &bz_hopper_fusion};
    bz_node *first = &fusion.parts[BZ_MAIN_PART].node;
    if (first->out_count > 1 || !bz_same_view(first->out[0], gate) ||
        !bz_same_view(first->in[0], second->in[0]) ||
        !bz_same_params(&first->params, &second->params) || !copy_operands(search, first))
        return;
    fusion.parts[BZ_MAIN_PART].unstored_output = 0;
    fusion.parts[BZ_NEXT_PART].inner_operands = (1U << second->in_count) - 1;
    first->shape.dims[1] *= 2;
    if (interleave(search, first, second, 1) && interleave(search, first, second, 2))
        bz_add_fusion(search, &fusion);
}

// ---- All of them ----

static void offer(bz_fusion_search *search, int main, bool with_side, bool with_next) {
    bz_product product;
    if (main < 0 || !is_product(&search->steps->items[main], search->gpu, &product)) return;
    bz_fusion fusion = {{bz_part_of(search, main), {.step = -1}, {.step = -1}, {.step = -1}},
                        &bz_hopper_fusion};
    if ((!with_side || add_side(search, &product, &fusion)) &&
        (!with_next || add_next(search, &product, &fusion)))
        bz_add_fusion(search, &fusion);
}

void bz_hopper_find_fusions(bz_fusion_search *search, int step) {
    offer_with_map_before(search, step);
    offer_glu(search, step);
    offer(search, step - 1, true, true);
    offer(search, step - 1, false, true);
    offer(search, step, true, false);
}
