// The tactics for Linear, Conv and their fusions: which steps they take, and how they see them.
#include "compile/cuda/hopper/product.h"

#include "base/number.h"
#include "compile/cuda/codegen.h"
#include "compile/cuda/hopper/row_sums.h"

bool bz_hopper_orders_weights(const bz_node *node, const bz_target *gpu) {
    return gpu->has_warpgroups && bz_has_tensor_core_operands(node) && bz_is_constant(node->in[2]);
}

bool bz_hopper_wants_product(const bz_node *node, const bz_target *gpu) {
    return bz_hopper_orders_weights(node, gpu) && bz_suits_tensor_cores(node) &&
           bz_elements(node->shape) <= INT32_MAX;
}

// How many neighbouring results a thread holds. Sixteen bytes make the fastest store.
static int width_of(const bz_node *node) {
    const int64_t columns = node->shape.dims[node->shape.rank - 1];
    if (bz_type_of(node->in[0]) == BRAZEN_F32 && columns % 16 == 0) return 4;
    bool stores_bytes = bz_multiplies_levels(node) && columns % 64 == 0;
    for (int i = 0; i < node->out_count; i++) stores_bytes &= bz_holds_levels(node->out[i]);
    return stores_bytes ? 16 : columns % 8 == 0 && columns > 16 ? 8 : 2 - (int)(columns % 2);
}

// Sums come out of the tensor cores in pairs, 8 columns apart. With output wq + 2j + e of each 4w
// in row 8j + 2q + e of a tile, a thread's pairs are w neighbouring outputs. Weights are stored so,
// unless a last 4w is partial: a tensor map then gathers them in that order.
bz_layout bz_hopper_weight_layout(const bz_node *node, int64_t k_size) {
    const int64_t rows = node->shape.dims[node->shape.rank - 1], width = width_of(node);
    if (width < 4 || bz_gathers_weights(rows, (int)width)) return bz_layout_dense(rows * k_size);
    return bz_layout_strided(4, (int64_t[]){rows / (4 * width), 4, width / 2, 2 * k_size},
                             (int64_t[]){4 * width * k_size, 2 * k_size, 8 * k_size, 1}, 0);
}

// x as [images, height, width, channels]. A Linear's rows may take up to three strides.
static bz_view input_image(const bz_node *node) {
    bz_view x = node->in[0];
    bz_layout rows, within;
    if (node->op == &bz_op_linear && bz_layout_split(&x.layout, x.shape.dims[1], &rows, &within)) {
        x.shape = BZ_SHAPE(1, 1, 1, x.shape.dims[1]);
        for (int back = 1; back <= rows.digits; back++)
            x.shape.dims[3 - back] = rows.sizes[rows.digits - back];
    }
    return x;
}

// The limits of the tensor maps that gather windows.
static bool window_fits(const bz_window *window) {
    for (int axis = 0; axis < 2; axis++)
        if (window->stride[axis] > 8 || window->pad_before[axis] > 127 ||
            window->pad_after[axis] > 127 ||
            (window->size[axis] - 1) * window->dilation[axis] > 127)
            return false;
    return true;
}

static double epilogue_work(const bz_node *node) {
    const bool rounds = bz_uses_function(&node->epilogue, BZ_ROUND); // as a quantised file does
    double work = 1 + node->out_count;
    for (int i = 0; i < node->epilogue.count; i++) {
        const bz_scalar function = node->epilogue.terms[i].function;
        if (function == BZ_RESULT || function == BZ_LITERAL) continue;
        const bool is_cheap =
            function <= BZ_MUL || function == BZ_RELU || bz_is_quantizer(function) ||
            (rounds && (function == BZ_ROUND || function == BZ_MIN || function == BZ_MAX));
        work += is_cheap ? 1 : 9;
    }
    return work;
}

static double stored_bytes(const bz_node *node, int unstored_output) {
    double bytes = 0;
    for (int i = 0; i < node->out_count; i++)
        if (i != unstored_output) bytes += (double)brazen_dtype_size(node->out[i].value->dtype);
    return bytes;
}

bool bz_describe_product(const bz_node *node, bz_product *product, bz_tensor_map *x_map) {
    const bz_view w = node->in[1];
    const int64_t columns = w.shape.dims[0];
    const bz_layout expected = bz_hopper_weight_layout(node, bz_elements(w.shape) / columns);
    if ((node->op == &bz_op_linear && !bz_hopper_can_map(node->in[0], node->in[0].shape.dims[1])) ||
        !bz_same_layout(&w.layout, &expected) || !bz_is_dense(node->in[2]))
        return false;
    const bz_view x = input_image(node);
    const bool is_conv = node->op == &bz_op_conv;
    *product = (bz_product){
        .rows = bz_elements(node->shape) / columns,
        .columns = columns,
        .images = is_conv ? node->shape.dims[0] : x.shape.dims[0],
        .in_h = x.shape.dims[1],
        .in_w = x.shape.dims[2],
        .out_h = is_conv ? node->shape.dims[1] : x.shape.dims[1],
        .out_w = is_conv ? node->shape.dims[2] : x.shape.dims[2],
        .channels = x.shape.dims[3],
        .window = is_conv ? node->params.window : (bz_window){{1, 1}, {1, 1}, {1, 1}},
        .windowed = is_conv || x.shape.dims[1] > 1,
        .edge = node->params.pad_mode == BZ_PAD_EDGE,
        .relu_input = node->params.relu_input,
        .normalize = node->params.normalize_input,
        .element_bytes = (int)brazen_dtype_size(x.value->dtype),
        .is_split = node->params.splits_factors,
        .width = width_of(node),
        .prologue_work = node->params.ranges.rounding ? 3 : 0,
        .epilogue_work = epilogue_work(node),
        .stored_bytes = stored_bytes(node, -1),
        .bytes = bz_node_bytes(node),
    };
    if (!window_fits(&product->window)) return false;
    if (!bz_map_of_volume(node, x_map, &product->depth)) {
        product->depth = (bz_depth){1, 1, 1, 1};
        if (node->params.depth.planes || !bz_map_of_view(x, x_map)) return false;
    }
    product->channels = x_map->sizes[0];
    if (node->params.count) x_map->sizes[0] = node->params.count; // see spare_zeros.h
    return true;
}

bool bz_hopper_takes_product(const bz_node *node, const bz_target *gpu) {
    bz_product product;
    bz_tensor_map x_map;
    bz_tiling tilings[BZ_MAX_TILINGS];
    return bz_hopper_wants_product(node, gpu) && bz_describe_product(node, &product, &x_map) &&
           bz_choose_tilings(&product, gpu, tilings) > 0;
}

bool bz_hopper_describes(const bz_node *node, const bz_target *gpu, bz_product *product,
                         bz_tensor_map *x_map) {
    const bool is_unsplit = node->params.splits_factors && node->in[1].value->dtype == BRAZEN_F32;
    return !is_unsplit && bz_hopper_wants_product(node, gpu) &&
           bz_describe_product(node, product, x_map);
}

// No tile may hold rows of two images, and the sums must fit a thread's registers.
static bool can_sum(const bz_product *product, const bz_tiling *tiling, brazen_shape slots) {
    enum { MOST_SUMS = 40 };
    const int64_t images = slots.dims[0], summed = product->columns / slots.dims[2];
    const bool keeps_images_apart = tiling->patched
                                        ? product->images % images == 0
                                        : product->rows / images % bz_tile_rows(tiling) == 0;
    return keeps_images_apart && tiling->splits == 1 && product->width == 8 &&
           tiling->bn / 2 / summed <= MOST_SUMS &&
           tiling->row_tiles * 4 * tiling->groups <= images * slots.dims[1];
}

bool bz_hopper_can_sum(const bz_node *node, const bz_target *gpu, brazen_shape slots) {
    bz_product product;
    bz_tensor_map x_map;
    bz_tiling tilings[BZ_MAX_TILINGS];
    return !node->params.normalize_input && !node->params.skips_zero_weights &&
           bz_hopper_describes(node, gpu, &product, &x_map) &&
           bz_choose_tilings(&product, gpu, tilings) > 0 && can_sum(&product, tilings, slots);
}

static void offer_tilings(const bz_product_step *whole, const bz_target *gpu,
                          bz_candidates *candidates) {
    bz_tiling tilings[BZ_MAX_TILINGS];
    const int count = bz_choose_tilings(&whole->product, gpu, tilings);
    for (int i = 0; i < count; i++)
        if (!whole->step->leaves_sums ||
            can_sum(&whole->product, &tilings[i], whole->main->out[1].shape))
            bz_offer_product(whole, &tilings[i], candidates);
}

static void describe_given_sums(const bz_node *node, bz_product *product) {
    product->normalize = false;
    product->given_slots = bz_row_slots(node->in[node->in_count - 1]);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_kernel_step *step = candidates->step;
    bz_product_step whole = {step, node};
    bz_node storing = *node;
    storing.out_count -= step->leaves_sums || step->leaves_row_sums;
    if (!bz_hopper_describes(&storing, gpu, &whole.product, &whole.x_map)) return;
    if (step->reads_row_sums) describe_given_sums(node, &whole.product);
    if (step->leaves_row_sums) whole.product.left_slots = bz_row_slots(node->out[1]);
    offer_tilings(&whole, gpu, candidates);
}

static void describe_next(const bz_node *main, const bz_node *next, bz_product *product) {
    product->is_glu = next->in[0].value == main->in[0].value;
    if (product->is_glu) {
        product->epilogue_work = (product->epilogue_work + epilogue_work(next)) / 2;
        product->stored_bytes = stored_bytes(next, -1) / 2;
        return;
    }
    product->carried_bytes = (int)brazen_dtype_size(next->in[0].value->dtype);
    if (next->op == &bz_op_pool) {
        product->pool.window = next->params.window;
        product->pool.out_h = next->shape.dims[1];
        product->pool.out_w = next->shape.dims[2];
        return;
    }
    product->second.columns = next->in[1].shape.dims[0];
    product->second.width = width_of(next);
    product->second.epilogue_work = epilogue_work(next);
    product->second.stored_bytes = stored_bytes(next, -1);
}

static void offer_fusion(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_part *parts = candidates->step->fusion->parts;
    bz_product_step whole = {candidates->step, &parts[BZ_MAIN_PART].node};
    bz_product *product = &whole.product;
    bz_describe_product(whole.main, product, &whole.x_map);
    product->stored_bytes = stored_bytes(whole.main, parts[BZ_MAIN_PART].unstored_output);
    product->bytes = bz_node_bytes(node);
    if (candidates->step->reads_row_sums) describe_given_sums(whole.main, product);
    if (parts[BZ_SIDE_PART].step >= 0) {
        whole.side = &parts[BZ_SIDE_PART].node;
        bz_describe_product(whole.side, &whole.side_product, &whole.side_map);
        product->side_channels = whole.side_product.channels;
    }
    if (parts[BZ_NEXT_PART].step >= 0) {
        whole.next = &parts[BZ_NEXT_PART].node;
        describe_next(whole.main, whole.next, product);
    }
    if (parts[BZ_BEFORE_PART].step >= 0) {
        whole.before = &parts[BZ_BEFORE_PART].node;
        product->prologue_work = 1 + epilogue_work(whole.before);
        // A computed operand beside the large one is found anew for each pair of numbers.
        for (int i = 0; i < whole.before->in_count; i++)
            if (!bz_is_constant(whole.before->in[i]) &&
                !(parts[BZ_BEFORE_PART].inner_operands >> i & 1))
                product->prologue_work += 6;
    }
    offer_tilings(&whole, gpu, candidates);
}

const bz_tactic bz_hopper_linear = {
    .op = &bz_op_linear, .offer = offer, .reads_short_rows = true, .knows_sums = true};
const bz_tactic bz_hopper_conv = {.op = &bz_op_conv,
                                  .offer = offer,
                                  .reads_volumes = true,
                                  .reads_short_rows = true,
                                  .knows_sums = true};
const bz_tactic bz_hopper_fusion = {.op = &bz_op_fusion, .offer = offer_fusion};
