// The order in which the threads of each.cu take the results, and how many each takes.
#include "compile/cuda/general/each.h"

#include "passes/tools/views.h"

#include <stdlib.h>

bool bz_reorder_results(const bz_node *node, const bz_layout *order, bz_reordered *out) {
    bz_node epilogue = *node;
    epilogue.in += node->main_count;
    epilogue.in_count -= node->main_count;
    if (node->in_count > BZ_COUNT(out->in) ||
        !bz_reorder_node(&epilogue, order, out->in + node->main_count, &out->node))
        return false;
    for (int i = 0; i < node->main_count; i++) out->in[i] = node->in[i];
    out->node.in = out->in;
    out->node.in_count = node->in_count;
    out->order = *order;
    return true;
}

// `slowness` multiplies the time that memory alone would take.
static void offer_in_order(const bz_node *node, const bz_layout *order, const char *order_name,
                           double slowness, const bz_target *gpu, bz_each_op op,
                           bz_candidates *candidates) {
    const int64_t elements = bz_elements(node->shape);
    const int widest = (int)bz_min(bz_full_width(node), op.part * op.most_parts);
    const int width = bz_width_dividing(elements, widest);
    const bz_view results = {&(bz_value){.dtype = BRAZEN_U8}, node->shape, *order};
    const int part = bz_cuda_run_length(&results, op.part);
    const int64_t groups = elements / width, per_multiprocessor = groups / gpu->multiprocessors;
    const int threads = per_multiprocessor < 1024 ? 128 : 256;
    for (int pieces = 1; pieces <= op.most_pieces; pieces *= 2) {
        if (pieces > 1 && per_multiprocessor < 256 * pieces) break;
        bz_kernel_writer kernel;
        if (!bz_begin_kernel(&kernel, candidates, node, bz_ceil_div(groups, threads * pieces),
                             threads, 1, "%s%s %dx%d", op.name, order_name, pieces, width))
            return;
        BZ_DEFINE(kernel.source, {"ELEMENTS", elements}, {"WIDTH", width}, {"PART", part},
                  {"PIECES", pieces});
        bz_cuda_write_position(kernel.source, "result_at", order, elements);
        bz_cuda_write_epilogue(kernel.source, node, elements, width);
        if (op.write) op.write(kernel.source, node, part);
        if (op.write_members) op.write_members(kernel.source, candidates->step);
        const int liked = per_multiprocessor < 2048 ? 1 : width < 4 ? 4 : 2;
        const double overhead = 0.01 * abs(pieces - liked);
        bz_end_kernel(&kernel, op.files, slowness * bz_memory_estimate(node) + overhead);
    }
}

// Where an operand lies across the output, lets a warp's lanes follow the operand while each thread
// still stores whole sectors of the output.
static bool order_for_transposing(const bz_node *node, const bz_layout *operand, bz_layout *order) {
    const int last = operand->digits - 1;
    int fastest = last - 1;
    while (fastest >= 0 && operand->strides[fastest] != 1) fastest--;
    if (fastest < 0 || operand->sizes[fastest] < 8 || llabs(operand->strides[last]) < 8)
        return false;
    const int64_t kept = bz_width_dividing(operand->sizes[last], 2 * bz_full_width(node));
    int64_t below = 1;
    for (int digit = last; digit > fastest; digit--) below *= operand->sizes[digit];
    const int64_t sizes[] = {bz_layout_elements(operand) / below / operand->sizes[fastest],
                             below / kept, operand->sizes[fastest], kept};
    *order = bz_layout_strided(4, sizes, (int64_t[]){below * sizes[2], kept, below, 1}, 0);
    return kept >= 4 && below > kept;
}

// An op's own operands are taken to lie as its result does.
static bool find_order_across(const bz_reordered *stored, bz_layout *order) {
    const bz_node *node = &stored->node;
    bz_layout across;
    bool found = node->main_count > 0 && order_for_transposing(node, &stored->order, &across);
    for (int i = node->main_count; i < node->in_count && !found; i++)
        found = node->in[i].value->elements >= bz_elements(node->shape) &&
                order_for_transposing(node, &node->in[i].layout, &across);
    return found && bz_layout_compose(&stored->order, &across, order);
}

void bz_offer_each(const bz_node *node, const bz_target *gpu, const bz_each_op *op,
                   bz_candidates *candidates) {
    const bz_layout in_order = bz_layout_dense(bz_elements(node->shape));
    bz_layout sorted, to_sorted, order;
    bz_sort_layout(&node->out[0].layout, &sorted, &to_sorted);
    const bool is_map = node->main_count == 0;
    const bool stores_widely = bz_cuda_run_length(&node->out[0], 4) == 4;
    bz_reordered stored, across;
    if ((stores_widely && !is_map) || !bz_layout_invert(&to_sorted, &order) ||
        !bz_reorder_results(node, &order, &stored)) {
        offer_in_order(node, &in_order, "", 1, gpu, *op, candidates);
        return;
    }
    bz_each_op own = *op;
    if (find_order_across(&stored, &order) && bz_reorder_results(node, &order, &across)) {
        own.most_pieces = (int)bz_min(op->most_pieces, 2);
        offer_in_order(&across.node, &order, " across", 1, gpu, own, candidates);
        own.most_pieces = 1;
    }
    const bool is_new = !is_map && !bz_is_identity(&stored.order);
    offer_in_order(&stored.node, &stored.order, is_new ? " as stored" : "", 1, gpu, own,
                   candidates);
    if (is_new) offer_in_order(node, &in_order, "", 1.3, gpu, own, candidates);
}
