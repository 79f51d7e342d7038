// How the threads of Reduce and Scan share the lines.
#include "compile/cuda/candidate.h"
#include "compile/cuda/reduce/reduce.h"

#include <math.h>

// As lines.cuh has them.
typedef struct {
    int64_t chunk, chunks, reads, blocks; // `reads` are those of one chunk of one run
    int read, width, lanes, slices;
} sharing;

// A thread takes about `steps` reads.
static sharing share_lines(const bz_node *node, int most_lanes, int most_threads, int64_t steps) {
    const int64_t *x = node->in[0].shape.dims;
    const bool along = x[2] == 1;
    const int most_read = bz_gives_index(node->params.combine) ? 4 : bz_full_width(node);
    sharing s = {.chunk = node->params.count ? node->params.count : x[1],
                 .chunks = node->params.count ? bz_ceil_div(x[1], node->params.count) : 1,
                 .read = bz_width_dividing(along ? x[1] : x[2], most_read)};
    s.width = along ? 1 : s.read;
    s.reads = along ? s.chunk / s.read : s.chunk;
    const int fewest_lanes = along ? 1 : bz_power_reaching(x[2] / s.width, 1, most_lanes);
    s.slices = bz_power_reaching(bz_ceil_div(s.reads, steps), 1, most_threads / fewest_lanes);
    s.lanes = (int)bz_max(fewest_lanes, (along || s.slices == 1 ? 128 : 32) / s.slices);
    s.blocks = bz_ceil_div(x[0] * s.chunks * x[2] / s.width, s.lanes);
    return s;
}

static int64_t columns_of(const bz_node *node) {
    const int64_t *x = node->in[0].shape.dims;
    return x[2] == 1 ? x[1] : x[2];
}

static void define_sharing(FILE *source, const bz_node *node, const sharing *s) {
    const int64_t *x = node->in[0].shape.dims;
    BZ_DEFINE(source, {"LINES", x[0]}, {"LENGTH", x[1]}, {"CHANNELS", x[2]}, {"CHUNK", s->chunk},
              {"CHUNKS", s->chunks}, {"READ", s->read}, {"WIDTH", s->width}, {"LANES", s->lanes},
              {"SLICES", s->slices}, {"COMBINE", node->params.combine});
}

static double estimate(const bz_node *node, const bz_target *gpu, int64_t blocks) {
    const double busy = fmin(1, (double)blocks / gpu->multiprocessors);
    return 1.5 + (bz_memory_estimate(node) - 1.5) / busy;
}

// ---- Reduce ----

// read_input: the first operand, or what the step's Map makes of all the main ones.
static void write_input(FILE *source, const bz_kernel_step *step, int read) {
    const bz_node *node = &step->node;
    for (int i = 0; i < node->main_count; i++)
        bz_cuda_write_reader(source, node, i, columns_of(node), read);
    const bool has_map = step->member_count > 1;
    if (has_map) bz_cuda_write_mapped(source, step->members[0], step->first_extra, read, NULL);
    fprintf(source, "#define read_input %s\n", has_map ? "read_mapped" : "read0");
}

static void offer_shared(const bz_node *node, const sharing *s, int cluster, bool takes_whole_rows,
                         double microseconds, bz_candidates *candidates) {
    const int threads = (int)bz_round_up(s->lanes * s->slices, 32);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, s->blocks, threads, cluster,
                         "general.reduce %dx%d by %d%s", s->lanes, s->width, s->slices * cluster,
                         takes_whole_rows ? " rows" : ""))
        return;
    define_sharing(kernel.source, node, s);
    if (takes_whole_rows) fputs("#define WHOLE_ROWS\n", kernel.source);
    write_input(kernel.source, candidates->step, s->read);
    bz_cuda_write_epilogue(kernel.source, node, node->in[0].shape.dims[2], s->width);
    bz_end_kernel(&kernel, "cluster.cuh combine.cuh lines.cuh reduce.cu", microseconds);
}

static void offer_reduce_with(const bz_node *node, const bz_target *gpu, int most_lanes, int steps,
                              bz_candidates *candidates) {
    const sharing s = share_lines(node, most_lanes, 512, steps);
    const int cluster =
        s.lanes * s.slices == 512 ? bz_cluster_for(gpu, s.blocks, s.reads / s.slices / 4) : 1;
    // Fewer neighbours along a line than this read only a part of each cache line at a time.
    const bool is_scattered = node->in[0].shape.dims[2] == 1 && s.slices < bz_min(s.reads / 8, 4);
    offer_shared(node, &s, cluster, false,
                 (is_scattered ? 1.5 : 1) * estimate(node, gpu, s.blocks * cluster), candidates);
}

// Blocks that take a few channels each share memory's bursts with others, unless rows are whole
// cache lines. These read whole rows, and so run on through memory.
static void offer_whole_rows(const bz_node *node, const bz_target *gpu, int blocks_each,
                             bz_candidates *candidates) {
    enum { THREADS = 512 };
    const int64_t *x = node->in[0].shape.dims;
    sharing s = share_lines(node, 1, 1, 1);
    if (x[2] == 1 || x[2] / s.width > THREADS / 4 || bz_gives_index(node->params.combine) ||
        node->params.in_double || !bz_holds_floats(node->in[0]))
        return;
    s.lanes = (int)(x[2] / s.width);
    s.slices = (int)bz_min(THREADS / s.lanes, 128);
    s.blocks = x[0] * s.chunks;
    const int cluster =
        bz_cluster_for(gpu, bz_ceil_div(s.blocks * 9, 8 * blocks_each), s.reads / s.slices / 8);
    if (s.reads < 4 * s.slices || cluster * x[2] > 4096) return;
    const double gain = 0.9 + 0.02 * (2 - blocks_each);
    offer_shared(node, &s, cluster, true, gain * estimate(node, gpu, s.blocks * cluster),
                 candidates);
}

static void offer_reduce(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    // With many lines, longer shares spare most of the work of joining them.
    const int64_t each =
        bz_elements(node->in[0].shape) / 8 / (1024 * (int64_t)gpu->multiprocessors);
    const bool has_odd_lines = node->in[0].shape.dims[2] == 1 && node->in[0].shape.dims[1] % 2;
    if (each > 8 && !has_odd_lines)
        offer_reduce_with(node, gpu, 8, (int)bz_min(each, 32), candidates);
    offer_reduce_with(node, gpu, 8, 8, candidates);
    offer_reduce_with(node, gpu, 4, 4, candidates);
    offer_reduce_with(node, gpu, 2, 4, candidates);
    bz_offer_short_reduce(node, gpu, candidates);
    if (each < 2) return;
    offer_whole_rows(node, gpu, 2, candidates);
    offer_whole_rows(node, gpu, 1, candidates);
}

// ---- Scan ----

static void offer_scan_with(const bz_node *node, const bz_target *gpu, int vectors, int64_t turns,
                            bz_candidates *candidates) {
    const sharing s = share_lines(node, 8, 256, vectors * turns);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, s.blocks, s.lanes * s.slices, 1,
                         "general.scan %dx%d by %dx%d", s.lanes, s.width, s.slices, vectors))
        return;
    define_sharing(kernel.source, node, &s);
    BZ_DEFINE(kernel.source, {"VECTORS", vectors});
    bz_cuda_write_reader(kernel.source, node, 0, columns_of(node), s.read);
    if (node->main_count == 2) {
        fputs("#define HAS_TOTALS\n", kernel.source);
        bz_cuda_write_reader(kernel.source, node, 1, node->shape.dims[2], s.width);
    }
    bz_cuda_write_epilogue(kernel.source, node, columns_of(node), s.read);
    bz_end_kernel(&kernel, "cluster.cuh combine.cuh lines.cuh scan.cu",
                  estimate(node, gpu, s.blocks));
}

static void offer_scan(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bool along = node->shape.dims[2] == 1;
    const int64_t each = bz_elements(node->shape) / 8 / (1024 * (int64_t)gpu->multiprocessors);
    // A thread's neighbouring reads along a line lie apart from its neighbour's.
    const int vectors = along && node->shape.dims[1] % 4 == 0 ? 1 : 4;
    offer_scan_with(node, gpu, vectors, along ? 2 : bz_max(each / 2, 1), candidates);
    offer_scan_with(node, gpu, 2, 2, candidates);
}

const bz_tactic bz_general_reduce = {&bz_op_reduce, true, offer_reduce};
const bz_tactic bz_chunk_totals_tactic = {&bz_op_chunk_totals, true, offer_reduce};
const bz_tactic bz_general_scan = {&bz_op_scan, true, offer_scan};
