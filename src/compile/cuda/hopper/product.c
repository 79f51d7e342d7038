// The tactics for Linear and Conv: from a node and a tiling to a kernel and its tensor maps.
#include "compile/cuda/hopper/product.h"

#include "base/number.h"
#include "compile/cuda/codegen.h"

bool bz_hopper_orders_weights(const bz_node *node, const bz_target *gpu) {
    return gpu->has_warpgroups && bz_has_tensor_core_operands(node) && bz_is_constant(node->in[2]);
}

bool bz_hopper_wants_product(const bz_node *node, const bz_target *gpu) {
    return bz_hopper_orders_weights(node, gpu) && bz_suits_tensor_cores(node) &&
           bz_elements(node->shape) <= INT32_MAX;
}

// Sums come out of the tensor cores in pairs, 8 columns apart. With output 8q + 2j + e of each 32
// stored in row 8j + 2q + e, four such pairs are 8 neighbouring outputs.
bz_layout bz_hopper_weight_layout(int64_t rows, int64_t k_size) {
    if (rows % 32) return bz_layout_dense(rows * k_size);
    return bz_layout_strided(4, (int64_t[]){rows / 32, 4, 4, 2 * k_size},
                             (int64_t[]){32 * k_size, 2 * k_size, 8 * k_size, 1}, 0);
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
    double work = 1 + node->out_count;
    for (int i = 0; i < node->epilogue.count; i++) {
        const bz_scalar function = node->epilogue.terms[i].function;
        if (function == BZ_RESULT || function == BZ_LITERAL) continue;
        work += function <= BZ_MUL || function == BZ_RELU ? 1 : 9;
    }
    return work;
}

bool bz_describe_product(const bz_node *node, bz_product *product, bz_tensor_map *x_map) {
    const bz_view w = node->in[1];
    const int64_t columns = w.shape.dims[0];
    const bz_layout expected = bz_hopper_weight_layout(columns, bz_elements(w.shape) / columns);
    if (!bz_hopper_can_map(node->in[0], node->in[0].shape.dims[node->in[0].shape.rank - 1]) ||
        !bz_same_layout(&w.layout, &expected) || !bz_is_dense(node->in[2]))
        return false;
    const bz_view x = input_image(node);
    const bool is_conv = node->op == &bz_op_conv;
    *product = (bz_product){
        .rows = bz_elements(node->shape) / columns,
        .columns = columns,
        .images = x.shape.dims[0],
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
        .width = columns % 32 == 0 ? 8 : 2 - (int)(columns % 2),
        .epilogue_work = epilogue_work(node),
        .bytes = bz_node_bytes(node),
    };
    return window_fits(&product->window) && bz_map_of_view(x, x_map);
}

static bz_tensor_map activation_map(const bz_product *product, const bz_tiling *tiling,
                                    bz_tensor_map map) {
    const bz_window *window = &product->window;
    map.box[1] = 64 * tiling->groups * tiling->blocks;
    if (tiling->patched) {
        map.box[1] = tiling->tile_w + window->size[1] - 1;
        map.box[2] = tiling->tile_h + window->size[0] - 1;
    } else if (product->windowed) {
        map.im2col = true;
        for (int i = 0; i < 2; i++) {
            const int axis = 1 - i;
            map.steps[1 + i] = window->stride[axis];
            map.lower_corner[i] = -window->pad_before[axis];
            map.upper_corner[i] =
                window->pad_after[axis] - (window->size[axis] - 1) * window->dilation[axis];
        }
    } else {
        map.rank = 2;
    }
    return map;
}

static void write_kernel(FILE *source, const bz_node *node, const bz_product *product,
                         const bz_tiling *tiling) {
    const bz_window *window = &product->window;
    // clang-format off
    const bz_definition constants[] = {
        {"ROWS", product->rows}, {"COLUMNS", product->columns}, {"CHANNELS", product->channels},
        {"IN_H", product->in_h}, {"IN_W", product->in_w},
        {"OUT_H", product->out_h}, {"OUT_W", product->out_w},
        {"KERNEL_H", window->size[0]}, {"KERNEL_W", window->size[1]},
        {"STRIDE_H", window->stride[0]}, {"STRIDE_W", window->stride[1]},
        {"DILATION_H", window->dilation[0]}, {"DILATION_W", window->dilation[1]},
        {"PAD_H", window->pad_before[0]}, {"PAD_W", window->pad_before[1]},
        {"WINDOWED", product->windowed}, {"EDGE", product->edge}, {"RELU_INPUT", product->relu_input},
        {"NORMALIZE", product->normalize}, {"WIDTH", product->width},
        {"GROUPS", tiling->groups}, {"ROW_BLOCKS", tiling->blocks}, {"BN", tiling->bn},
        {"TEAMS", tiling->teams}, {"SPLITS", tiling->splits}, {"PATCHED", tiling->patched},
        {"TILE_H", tiling->tile_h}, {"TILE_W", tiling->tile_w},
        {"STAGES", tiling->stages}, {"X_STAGES", tiling->x_stages},
        {"TILES", tiling->tiles}, {"GRID", tiling->grid},
        {"ROW_TILES", tiling->row_tiles}, {"PAIRED", tiling->paired},
        {"SHARED_BYTES", tiling->shared_bytes}, {"SPARE_REGISTERS", tiling->spare_registers},
        {"RESIDENT", tiling->resident}, {"X_BYTES", tiling->x_bytes},
        {"X_AT", tiling->x_at}, {"PARTIALS_AT", tiling->partials_at},
        {"BIAS_AT", tiling->bias_at}, {"BARRIERS_AT", tiling->barriers_at}, {0},
    };
    // clang-format on
    bz_define_redo(source, node, true);
    bz_cuda_write_epilogue(source, node, product->columns, product->width);
    bz_write_hopper_prelude(source, &tiling->warpgroups, constants);
    bz_write_mma(source, "mma", bz_mma_type(node), tiling->bn, BZ_FROM_SHARED);
    bz_write_mma(source, "mma", bz_mma_type(node), tiling->bn, BZ_FROM_REGISTERS);
    bz_write_mma(source, "mma_correction", "bf16", tiling->bn, BZ_FROM_REGISTERS);
    bz_cuda_write_float(source, "EPSILON", node->params.epsilon);
}

static bz_tensor_map weight_map(const bz_node *node, const bz_tiling *tiling) {
    const bz_view w = node->in[1];
    const int size = (int)brazen_dtype_size(w.value->dtype);
    const int64_t columns = w.shape.dims[0], k_size = bz_elements(w.shape) / columns;
    const bool is_split = node->params.splits_factors;
    return (bz_tensor_map){
        .element_bytes = size,
        .rank = 2,
        .sizes = {k_size, is_split ? 2 * columns : columns},
        .strides = {size, size * k_size},
        .box = {BZ_STEP_BYTES / size, tiling->paired ? tiling->bn / 2 : tiling->bn}};
}

static void offer_tiling(const bz_node *node, const bz_product *product, const bz_tiling *tiling,
                         bz_tensor_map x_map, bz_candidates *candidates) {
    char patch[32] = "", split[16] = "";
    if (tiling->paired) snprintf(split, sizeof split, " paired");
    if (tiling->patched)
        snprintf(patch, sizeof patch, " patch%dx%d%s", tiling->tile_w, tiling->tile_h,
                 tiling->resident ? " resident" : "");
    if (tiling->splits > 1) snprintf(split, sizeof split, " split%d", tiling->splits);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, tiling->grid, tiling->warpgroups.threads,
                         bz_cluster_size(tiling), "hopper.product %dx%d g%d t%d s%d o%d%s%s",
                         64 * tiling->groups * tiling->blocks, tiling->bn, tiling->groups,
                         tiling->teams, tiling->stages, tiling->warpgroups.occupancy, patch, split))
        return;
    bz_candidate *candidate = &kernel.candidate;
    candidate->shared_bytes = (unsigned)tiling->shared_bytes;
    candidate->map_count = 2;
    candidate->maps[0].recipe = activation_map(product, tiling, x_map);
    candidate->maps[1].operand = 1;
    candidate->maps[1].recipe = weight_map(node, tiling);
    write_kernel(kernel.source, node, product, tiling);
    bz_end_kernel(&kernel,
                  "split.cuh redo.cuh product_tiles.cuh product_loader.cuh product_main_loop.cuh "
                  "product_store.cuh "
                  "hopper_product.cu",
                  tiling->estimate);
}

bool bz_hopper_takes_product(const bz_node *node, const bz_target *gpu) {
    bz_product product;
    bz_tensor_map x_map;
    bz_tiling tilings[BZ_MAX_TILINGS];
    return bz_hopper_wants_product(node, gpu) && bz_describe_product(node, &product, &x_map) &&
           bz_choose_tilings(&product, gpu, tilings) > 0;
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    bz_product product;
    bz_tensor_map x_map;
    if (node->in[1].value->dtype == BRAZEN_F32) return; // they were not split
    if (!bz_hopper_wants_product(node, gpu) || !bz_describe_product(node, &product, &x_map)) return;
    bz_tiling tilings[BZ_MAX_TILINGS];
    const int count = bz_choose_tilings(&product, gpu, tilings);
    for (int i = 0; i < count; i++) offer_tiling(node, &product, &tilings[i], x_map, candidates);
}

const bz_tactic bz_hopper_linear = {.op = &bz_op_linear, .offer = offer};
const bz_tactic bz_hopper_conv = {.op = &bz_op_conv, .offer = offer};
