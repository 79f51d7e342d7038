#include "compile/cuda/candidate.h"
#include "compile/cuda/select/select.h"

enum { LONGEST_SHORT_ROW = 96 };

// The helper's own result has the chunks, which its step then reads.
static int64_t count_chunks(const bz_node *node) {
    if (node->op == &bz_op_top_of_chunks || node->op == &bz_op_counts_of_chunks)
        return node->shape.dims[1];
    return node->main_count > 1 ? node->in[1].shape.dims[1] : 1;
}

static int64_t chunk_length(const bz_node *node) {
    return bz_ceil_div(node->in[0].shape.dims[1], count_chunks(node));
}

static void write_rows(const bz_kernel_writer *kernel, const bz_node *node) {
    const int64_t *x = node->in[0].shape.dims, count = node->shape.dims[node->shape.rank - 1];
    BZ_DEFINE(kernel->source, {"ROWS", x[0]}, {"COLUMNS", x[1]}, {"COUNT", count},
              {"CHUNKS", count_chunks(node)}, {"CHUNK", chunk_length(node)},
              {"LARGEST", node->params.combine == BZ_COMBINE_MAX});
    for (int i = 0; i < node->main_count; i++) {
        const brazen_shape shape = node->in[i].shape;
        bz_cuda_write_reader(kernel->source, node, i, shape.dims[shape.rank - 1], 1);
    }
    bz_cuda_write_epilogue(kernel->source, node, count, 1);
}

// How many of its `length` / `threads` elements a thread loads together.
static int64_t loads_at_once(int64_t length, int threads) {
    const int64_t own = bz_ceil_div(length, threads);
    return bz_ceil_div(own, bz_ceil_div(own, 12));
}

// ---- Top ----

#define RANKING "ranking.cuh places.cuh top_entries.cuh "

static void offer_short_top(const bz_node *node, bz_candidates *candidates) {
    const int threads = 128;
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node,
                         bz_ceil_div(bz_elements(node->in[0].shape), threads), threads, 1,
                         "general.top short"))
        return;
    write_rows(&kernel, node);
    bz_end_kernel(&kernel, RANKING "short_top.cu", 2 * bz_memory_estimate(node));
}

// Room to spare lets the search for the last one's digits end early.
static int64_t with_spare_room(int64_t count) { return count + count / 4; }

static void offer_top_by_blocks(const bz_node *node, const bz_target *gpu,
                                bz_candidates *candidates) {
    const int64_t length = chunk_length(node), count = node->shape.dims[node->shape.rank - 1];
    const int64_t blocks = node->shape.dims[0] * count_chunks(node);
    const int room =
        bz_power_reaching(bz_min(length, with_spare_room(count)), 64, bz_most_sorted_at_once(node));
    const int each = blocks > 2L * gpu->multiprocessors ? 16 : 2;
    const int threads = bz_power_reaching(bz_max(length / each, room / 8), 128, 1024);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, blocks, threads, 1, "general.top %s",
                         node->op == &bz_op_top ? "rows" : "chunks"))
        return;
    BZ_DEFINE(kernel.source, {"ROOM", room}, {"AT_ONCE", loads_at_once(length, threads)});
    write_rows(&kernel, node);
    bz_end_kernel(&kernel, RANKING "top.cu", 4 * bz_memory_estimate(node));
}

static void offer_merged_top(const bz_node *node, bz_candidates *candidates) {
    const brazen_shape lists = node->in[1].shape;
    const int threads = 128, lanes = bz_power_reaching(lists.dims[1] / 2, 1, 32);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node,
                         bz_ceil_div(bz_elements(lists) * lanes, threads), threads, 1,
                         "general.top merged"))
        return;
    BZ_DEFINE(kernel.source, {"LISTED", lists.dims[2]}, {"LANES", lanes});
    write_rows(&kernel, node);
    bz_end_kernel(&kernel, RANKING "top_lists.cuh merge_tops.cu", 4 * bz_memory_estimate(node));
}

// False if a block has no room for that.
static bool offer_best_of_tops(const bz_node *node, bz_candidates *candidates) {
    enum { MOST_RUNS = 1024 };
    const int64_t *lists = node->in[1].shape.dims, count = node->params.count;
    const int64_t runs = with_spare_room(count / 32 + lists[1]),
                  most = bz_most_sorted_at_once(node);
    if (count > most || runs > MOST_RUNS) return false;
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, lists[0], 1024, 1, "general.top best"))
        return true;
    BZ_DEFINE(kernel.source, {"LISTED", lists[2]}, {"MOST_RUNS", runs},
              {"ROOM", bz_power_reaching(bz_max(with_spare_room(count), runs), 64, (int)most)});
    write_rows(&kernel, node);
    bz_end_kernel(&kernel, RANKING "top_lists.cuh best_of_tops.cu", 4 * bz_memory_estimate(node));
    return true;
}

static void offer_top(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    if (node->main_count > 1) {
        if (!offer_best_of_tops(node, candidates)) offer_merged_top(node, candidates);
    } else if (chunk_length(node) <= LONGEST_SHORT_ROW) {
        offer_short_top(node, candidates);
    } else {
        offer_top_by_blocks(node, gpu, candidates);
    }
}

// ---- Compact ----

static void offer_compact(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    (void)gpu;
    const int64_t length = chunk_length(node), chunks = count_chunks(node);
    const int threads = bz_power_reaching(length / (chunks > 1 ? 16 : 2), 32, 1024);
    const bool only_counts = node->op == &bz_op_counts_of_chunks;
    const char *part = only_counts ? "counts" : chunks > 1 ? "chunks" : "rows";
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, node->shape.dims[0] * chunks, threads, 1,
                         "general.compact %s", part))
        return;
    if (chunks > 1) fprintf(kernel.source, "#define %s_COUNTS\n", only_counts ? "ONLY" : "HAS");
    BZ_DEFINE(kernel.source, {"EACH", bz_ceil_div(length, threads)});
    write_rows(&kernel, node);
    bz_end_kernel(&kernel, "cluster.cuh combine.cuh places.cuh compact.cu",
                  bz_memory_estimate(node));
}

// ---- Nms ----

static void offer_nms(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const int64_t *scores = node->in[1].shape.dims, count = node->params.count;
    const int64_t blocks = scores[0] * scores[1];
    const int threads =
        bz_power_reaching(scores[2], 128, blocks > gpu->multiprocessors ? 256 : 1024);
    bz_kernel_writer kernel;
    if (scores[2] > INT32_MAX / 2 ||
        !bz_begin_kernel(&kernel, candidates, node, blocks, threads, 1, "general.nms"))
        return;
    BZ_DEFINE(kernel.source, {"CLASSES", scores[1]}, {"BOXES", scores[2]}, {"COUNT", count},
              {"AT_ONCE", loads_at_once(scores[2], threads)});
    bz_cuda_write_reader(kernel.source, node, 0, 4, 4);
    bz_cuda_write_reader(kernel.source, node, 1, scores[2], 1);
    bz_cuda_write_reader(kernel.source, node, 2, 2, 2);
    bz_cuda_write_epilogue(kernel.source, node, count, 1);
    bz_end_kernel(&kernel, "boxes.cuh ranking.cuh suppression.cuh places.cuh nms.cu",
                  bz_memory_estimate(node) + 0.02 * (double)count);
}

const bz_tactic bz_top_tactic = {&bz_op_top, true, offer_top};
const bz_tactic bz_top_of_chunks_tactic = {&bz_op_top_of_chunks, true, offer_top_by_blocks};
const bz_tactic bz_compact_tactic = {&bz_op_compact, true, offer_compact};
const bz_tactic bz_counts_of_chunks_tactic = {&bz_op_counts_of_chunks, true, offer_compact};
const bz_tactic bz_nms_tactic = {&bz_op_nms, true, offer_nms};
