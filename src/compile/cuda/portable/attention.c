// The tactic for Attention: portable_attention.cu at the block shapes that promise most.
#include "compile/cuda/portable/attention.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    int64_t heads, queries, keys, head_size, value_size;
} attention_sizes;

static attention_sizes sizes_of(const bz_node *node) {
    const int64_t *q = node->in[0].shape.dims, *v = node->in[2].shape.dims;
    return (attention_sizes){q[0] * q[1], q[2], v[2], q[3], v[3]};
}

static int team_count(const bz_attention_shape *shape) { return (int)bz_max(shape->teams, 1); }

static int64_t step_count(attention_sizes sizes, const bz_attention_shape *shape) {
    return bz_ceil_div(sizes.keys, shape->keys * team_count(shape));
}

static int64_t block_count(attention_sizes sizes, const bz_attention_shape *shape) {
    const int64_t tiles = bz_ceil_div(sizes.queries, 16 * shape->blocks);
    return shape->teams ? sizes.heads * bz_ceil_div(tiles, shape->warps)
                        : bz_ceil_div(sizes.heads * tiles, shape->warps);
}

// As the kernel lays out its tiles, and then the rows that teams hand over.
static int shared_bytes(attention_sizes sizes, const bz_attention_shape *shape) {
    const int64_t value_bytes = bz_round_up(2 * sizes.value_size, 64);
    const int64_t pitches = (bz_round_up(2 * sizes.head_size, 64) | 64) + value_bytes + 16;
    const int64_t tiles = bz_min(step_count(sizes, shape), 2) * shape->teams;
    const int64_t rows = (team_count(shape) - 1) * shape->warps * shape->blocks * 16;
    return (int)bz_max(tiles * shape->keys * pitches, rows * (2 * value_bytes + 32));
}

// A lane takes as many neighbouring keys as it can read of the bias at once.
static bz_bias_tiling bias_tiling(const bz_node *node, const bz_attention_shape *shape) {
    const bool has_bias = node->main_count > BZ_FIRST_BIAS;
    const int key_run = has_bias ? bz_width_dividing(shape->keys / 4, 8) : 2;
    return (bz_bias_tiling){shape->keys, key_run};
}

static int register_count(const bz_node *node, const bz_attention_shape *shape) {
    const attention_sizes sizes = sizes_of(node);
    const int64_t per_block = sizes.head_size / 4 + sizes.value_size / 2 + 6 + shape->keys / 2 +
                              bz_bias_registers(node, bias_tiling(node, shape));
    return (int)(shape->blocks * per_block + 24);
}

static int64_t resident_blocks(const bz_node *node, const bz_target *gpu,
                               const bz_attention_shape *shape) {
    const int warps = shape->warps * team_count(shape);
    const int shared = shared_bytes(sizes_of(node), shape) + shape->more_bytes;
    return bz_min(bz_resident_blocks(warps, register_count(node, shape)),
                  gpu->shared_bytes / bz_max(shared, 1));
}

// For each key, a warp multiplies, exponentiates and loads, and little of that overlaps.
double bz_attention_estimate(const bz_node *node, const bz_target *gpu,
                             const bz_attention_shape *shape) {
    const attention_sizes sizes = sizes_of(node);
    const int warps = shape->warps * team_count(shape);
    const int64_t resident = resident_blocks(node, gpu, shape);
    if (resident == 0) return INFINITY;
    const int64_t turns = bz_ceil_div(block_count(sizes, shape), gpu->multiprocessors);
    const double together = fmax((double)(bz_min(turns, resident) * warps) / 4, 1);
    const double products = (double)(sizes.head_size + sizes.value_size) / 128;
    const double more = shape->more_cycles * fmax(2.5 / together, 1); // a lone warp waits for each
    const double per_key = shape->blocks * (products * bz_mma_cycles(gpu) * 0.7 + 3.1 + more) +
                           products * (shape->teams ? 2.5 + 4. / shape->warps : 14);
    const double step = (per_key * shape->keys + 140) * (together < 2 ? 1.3 : 1);
    const double steps = (double)step_count(sizes, shape) * step;
    const double work = (double)bz_ceil_div(turns * warps, 4) * (steps + 100 * shape->blocks);
    const double memory =
        bz_memory_cycles(node, gpu) * (shape->teams || sizes.keys <= 32 ? 1 : 1.3);
    return bz_launch_estimate(gpu, 2000 + 600 * (shape->teams > 1) + bz_overlapped(work, memory));
}

// The neighbours in a row that move in one access.
static int run_of(const bz_view *view) {
    return bz_cuda_run_length(view, bz_width_dividing(view->shape.dims[3], 8));
}

// struct <name>, whose at(buffers, head, row, column) points into that operand, and whose PITCH is
// the distance between rows, or 0 if they lie unevenly. Where the layout allows it, the head's part
// stands alone and so leaves the kernel's loop.
static void write_heads(FILE *source, const char *name, const bz_node *node, int operand) {
    const bz_view *view = &node->in[operand];
    const int64_t rows = view->shape.dims[2], columns = view->shape.dims[3];
    bz_layout heads, within;
    const bool splits = bz_layout_split(&view->layout, rows * columns, &heads, &within);
    fprintf(source,
            "struct %s {\n    static constexpr index ROWS = %" PRId64 ", COLUMNS = %" PRId64
            ", PITCH = %" PRId64 ", RUN = %d;\n",
            name, rows, columns, bz_row_pitch(view, rows, columns), run_of(view));
    if (splits) bz_cuda_write_position(source, "of_head", &heads, 1);
    bz_cuda_write_position(source, "of_row", splits ? &within : &view->layout, columns);
    fprintf(source,
            "INLINE const In0 *at(const Buffers &buffers, index head, index row, index column) {\n"
            "    return buffers.in%d + %s;\n}\n};\n",
            operand,
            splits ? "of_head(head, 0) + of_row(row, column)"
                   : "of_row(head * ROWS + row, column)");
}

bool bz_begin_attention(bz_kernel_writer *kernel, const bz_node *node, const bz_target *gpu,
                        const bz_attention_shape *shape, bz_candidates *candidates) {
    const attention_sizes sizes = sizes_of(node);
    const bool staged = shape->teams > 0, biased = node->main_count > BZ_FIRST_BIAS;
    const bool is_plain = node->op == &bz_op_attention;
    bool is_bias_constant = true;
    for (int i = BZ_FIRST_BIAS; i < node->main_count; i++)
        is_bias_constant &= bz_is_constant(node->in[i]);
    char words[24] = "";
    if (staged) snprintf(words, sizeof words, " staged t%d", shape->teams);
    if (!bz_begin_kernel(kernel, candidates, node, block_count(sizes, shape),
                         32 * shape->warps * team_count(shape), 1,
                         "portable.attention %dx%dx%d%s%s", shape->warps, 16 * shape->blocks,
                         shape->keys, words, is_plain ? "" : " rounded"))
        return false;
    kernel->candidate.shared_bytes = (unsigned)(shared_bytes(sizes, shape) + shape->more_bytes);
    bz_define_attention(kernel, node);
    bz_define_portable(kernel->source, gpu, team_count(shape));
    BZ_DEFINE(kernel->source, {"MI", shape->blocks}, {"BN", shape->keys}, {"STAGED", staged},
              {"SCALES_LATE", !is_plain || (!biased && node->params.scale > 0)},
              {"RESIDENT", resident_blocks(node, gpu, shape)}, {"CONSTANT_BIAS", is_bias_constant});
    static const char *const names[] = {"Queries", "Keys", "Values"};
    for (int i = 0; i < 3; i++) write_heads(kernel->source, names[i], node, i);
    bz_define_bias(kernel->source, node, bias_tiling(node, shape));
    const int width = bz_width_dividing(sizes.value_size, 8);
    BZ_DEFINE(kernel->source, {"WIDTH", width});
    bz_cuda_write_epilogue(kernel->source, node, sizes.value_size, width);
    return true;
}

int64_t bz_even_out_tiles(const bz_node *node, bz_attention_shape *shape) {
    const attention_sizes sizes = sizes_of(node);
    const int64_t tiles = step_count(sizes, shape) * team_count(shape);
    shape->keys = (int)bz_round_up(bz_ceil_div(sizes.keys, tiles), 16);
    return step_count(sizes, shape);
}

bool bz_has_portable_heads(const bz_node *node, const bz_target *gpu) {
    for (int i = 0; i < 3; i++)
        if (bz_elements(node->in[i].shape) == 0 || run_of(&node->in[i]) < 2 ||
            node->in[i].shape.dims[3] > 128 || node->in[i].value->dtype != node->in[0].value->dtype)
            return false;
    return bz_is_narrow_float(node->in[0].value->dtype) && bz_gpu_multiplies(gpu, node);
}

static void offer_shape(const bz_node *node, const bz_target *gpu, const bz_attention_shape *shape,
                        bz_candidates *candidates) {
    bz_kernel_writer kernel;
    if (bz_begin_attention(&kernel, node, gpu, shape, candidates))
        bz_end_kernel(&kernel, BZ_ATTENTION_FILES "portable_attention.cu", shape->estimate);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    if (!bz_has_portable_heads(node, gpu)) return;
    const attention_sizes sizes = sizes_of(node);
    // Hopper's own kernel, which is asked first, is far ahead on long sequences.
    if (candidates->has_rival && sizes.keys > 256) return;
    const int direct_keys = sizes.head_size + sizes.value_size <= 128 ? 64 : 32;
    for (int warps = 4; warps >= 2 && sizes.keys <= 128; warps /= 2) {
        bz_attention_shape shape = {0, warps, 1, direct_keys};
        bz_even_out_tiles(node, &shape);
        shape.estimate = bz_attention_estimate(node, gpu, &shape);
        offer_shape(node, gpu, &shape, candidates);
    }
    if (sizes.keys <= 32) return;
    bz_attention_shape shapes[] = {
        {0, 4, 1, 64, 1},  {0, 2, 1, 64, 1}, {0, 4, 1, 32, 1}, {0, 7, 1, 112, 1},
        {0, 12, 1, 64, 1}, {0, 2, 2, 64, 1}, {0, 4, 2, 64, 1}, {0, 8, 2, 64, 1},
        {0, 4, 3, 32, 1},  {0, 4, 1, 64, 2}, {0, 4, 2, 64, 2}, {0, 4, 3, 32, 2},
        {0, 4, 1, 32, 2},  {0, 2, 1, 32, 4}, {0, 4, 1, 32, 4}, {0, 2, 2, 32, 4}};
    for (int i = 0; i < BZ_COUNT(shapes); i++) {
        const bool suits = bz_even_out_tiles(node, &shapes[i]) > 1 || shapes[i].teams == 1;
        shapes[i].estimate = suits ? bz_attention_estimate(node, gpu, &shapes[i]) : INFINITY;
    }
    qsort(shapes, BZ_COUNT(shapes), sizeof *shapes, bz_by_estimate);
    for (int i = 0; i < (candidates->has_rival ? 3 : 6) && isfinite(shapes[i].estimate); i++)
        offer_shape(node, gpu, &shapes[i], candidates);
}

const bz_tactic bz_portable_attention = {&bz_op_attention, false, offer};
