// The tactics for Linear, MatMul and Conv: portable_product.cu at the tilings that promise most.
#include "compile/cuda/portable/product.h"

#include "runtime/cuda/launch.h"

// The neighbouring columns that a lane has: as many as fill 16 bytes of the narrowest output.
static int run_of(const bz_node *node, const bz_portable_tiling *t) {
    bool stores_bytes = false;
    for (int i = 0; i < node->out_count; i++)
        stores_bytes |= brazen_dtype_size(node->out[i].value->dtype) == 1;
    return stores_bytes && t->wn % 64 == 0 && bz_product_sizes_of(node).n % 16 == 0 ? 16 : 8;
}

// What portable_loader.cuh needs to know of the operands' layouts.
static void define_layouts(FILE *source, const bz_node *node) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const bz_view *x = &node->in[0], *w = &node->in[1];
    const bz_window *window = &node->params.window;
    const int64_t *in = x->shape.dims, *out = node->shape.dims, channels = in[x->shape.rank - 1];
    int64_t strides[4] = {0}, pitch = 0;
    bool is_separable;
    if (node->op == &bz_op_conv) {
        const bool is_padded = window->pad_before[0] | window->pad_before[1] |
                               window->pad_after[0] | window->pad_after[1];
        is_separable = bz_layout_strides(&x->layout, x->shape, strides) && strides[3] == 1 &&
                       node->params.pad_mode != BZ_PAD_EDGE &&
                       (window->size[0] * window->size[1] <= 32 || !is_padded);
        if (window->stride[0] == 1 && window->stride[1] == 1 && out[1] == in[1] && out[2] == in[2])
            pitch = bz_row_pitch(x, sizes.m, channels);
    } else {
        bz_layout rows, within;
        is_separable = bz_layout_split(&x->layout, channels, &rows, &within) &&
                       bz_layout_is_contiguous(&within);
        pitch = bz_row_pitch(x, sizes.m, channels);
    }
    BZ_DEFINE(source, {"LEFT_IS_SEPARABLE", is_separable}, {"LEFT_PITCH", pitch},
              {"Y_STRIDE", strides[1]}, {"X_STRIDE", strides[2]},
              {"RIGHT_PITCH", bz_row_pitch(w, sizes.n, sizes.k)});
    bz_cuda_write_position(source, "left_at", &x->layout, channels);
    bz_cuda_write_position(source, "right_at", &w->layout, sizes.k);
}

static void offer_tiling(const bz_node *node, const bz_target *gpu, const bz_portable_tiling *t,
                         bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    const int warps = bz_tiling_warps(t);
    const int64_t blocks =
        t->is_persistent ? t->resident * gpu->multiprocessors : t->tiles * t->splits;
    char sharing[16] = "";
    if (t->splits > 1) snprintf(sharing, sizeof sharing, " split%d", t->splits);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, bz_min(blocks, t->tiles * t->splits),
                         32 * warps, 1, "portable.product %dx%d by %dx%d k%d t%d s%d o%d%s", t->bm,
                         t->bn, t->wm, t->wn, t->row_bytes, t->teams, t->stages, t->resident,
                         t->is_persistent ? " persistent" : sharing))
        return;
    bz_candidate *candidate = &kernel.candidate;
    candidate->shared_bytes = (unsigned)bz_tiling_shared_bytes(node, t, t->stages);
    if (t->fewest_stages < t->stages)
        candidate->least_shared_bytes = (unsigned)bz_tiling_shared_bytes(node, t, t->fewest_stages);
    if (t->splits > 1)
        candidate->exchange_bytes = BZ_EXCHANGE_COUNTER_BYTES + bz_tiling_partial_bytes(t);
    bz_define_portable(kernel.source, gpu, t->teams);
    BZ_DEFINE(kernel.source, {"BM", t->bm}, {"BN", t->bn}, {"WM", t->wm}, {"WN", t->wn},
              {"SPLIT", node->params.splits_factors}, {"RUN", run_of(node, t)},
              {"ROW_BYTES", t->row_bytes}, {"SPLITS", t->splits}, {"PERSISTENT", t->is_persistent},
              {"STAGES", t->stages}, {"FEWEST_STAGES", t->fewest_stages}, {"RESIDENT", t->resident},
              {"REGISTERS", bz_register_limit(warps * t->resident)},
              {"COUNTERS", BZ_EXCHANGE_COUNTERS});
    bz_write_product(kernel.source, node, bz_piece_elements(node->in[0].value->dtype),
                     bz_width_dividing(sizes.n, run_of(node, t)));
    bz_define_redo(kernel.source, node, true);
    define_layouts(kernel.source, node);
    bz_end_kernel(&kernel,
                  "product.cuh redo.cuh split.cuh fragments.cuh portable.cuh portable_loader.cuh "
                  "portable_main_loop.cuh portable_store.cuh portable_product.cu",
                  t->estimate);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_product_sizes sizes = bz_product_sizes_of(node);
    if (!bz_mma_type(node) || !bz_lies_in_pieces(&node->in[0]) ||
        !bz_lies_in_pieces(&node->in[1]) || sizes.m <= 4 ||
        (node->in[0].value->dtype != node->in[1].value->dtype && !bz_multiplies_levels(node)) ||
        !bz_gpu_multiplies(gpu, node))
        return;
    // Beside Hopper's own kernel, which is asked first, only a quicker start can win.
    const bool has_rival = candidates->has_rival;
    if (has_rival && (bz_node_flops(node) > 3e8 || sizes.k > 640)) return;
    bz_portable_tiling tilings[BZ_MOST_PORTABLE_TILINGS];
    const int count = bz_list_portable_tilings(node, gpu, tilings);
    for (int i = 0; i < (has_rival ? bz_min(count, 2) : count); i++)
        offer_tiling(node, gpu, &tilings[i], candidates);
}

const bz_tactic bz_portable_linear = {&bz_op_linear, false, offer};
const bz_tactic bz_portable_matmul = {&bz_op_matmul, false, offer};
const bz_tactic bz_portable_conv = {&bz_op_conv, false, offer};
