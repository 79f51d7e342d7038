// The tactic for Attention: hopper_attention.cu at a few block shapes.
#include "compile/cuda/hopper/split_heads.h"
#include "compile/cuda/hopper/warpgroups.h"

#include "base/number.h"
#include "compile/cuda/bias.h"
#include "compile/cuda/codegen.h"

#include <math.h>

typedef struct {
    int query_groups, key_splits;
    int most_keys; // in a tile
    bool pipelined;
    int occupancy;
} block_shape;

static const block_shape shapes[] = {
    {1, 1, 128, true, 2}, {1, 1, 112, false, 2}, {1, 1, 64, false, 3},  {2, 1, 64, false, 2},
    {1, 2, 128, true, 1}, {1, 2, 176, true, 1},  {1, 3, 128, false, 1}, {1, 3, 112, true, 1},
    {1, 4, 80, false, 1}, {1, 4, 64, true, 1},   {2, 1, 128, true, 1},  {2, 1, 176, true, 1},
    {2, 2, 96, false, 1}, {2, 2, 64, true, 1},   {3, 1, 128, false, 1}, {3, 1, 128, true, 1},
    {3, 1, 96, true, 1},  {4, 1, 112, false, 1}, {2, 1, 208, false, 1},
};
// For heads above 64 or a bias, which leave fewer registers for the scores.
static const block_shape few_register_shapes[] = {
    {1, 1, 64, false, 2}, {1, 1, 64, false, 3}, {1, 2, 64, true, 1},  {2, 1, 128, true, 1},
    {2, 1, 96, true, 1},  {2, 1, 64, true, 1},  {2, 1, 64, false, 1}, {2, 1, 64, false, 2},
    {3, 1, 64, true, 1},  {3, 1, 64, false, 1}, {1, 1, 48, true, 1},  {2, 1, 32, false, 1},
};

// For FP32, whose tiles are four times the bytes.
static const block_shape split_shapes[] = {
    {1, 2, 64, false, 1}, {1, 2, 96, false, 1}, {1, 3, 32, false, 1}, {2, 1, 64, false, 1},
    {2, 1, 32, false, 1}, {3, 1, 64, false, 1}, {1, 1, 32, false, 1},
};

enum { MOST_HEAD_SIZE = 512, MOST_COLUMNS = 256 };

typedef struct {
    block_shape shape;
    int bn, stages, query_stages, shared_bytes;
    int columns;          // of the values, that one block makes
    int key_chunks;       // of 128 bytes, along a head
    int value_bytes;      // of a tile
    int64_t rounds;       // tiles of keys for each warpgroup
    int64_t places, grid; // blocks of queries and columns; those that are launched
    bz_warpgroups warpgroups;
} schedule;

// A partial result is its values, the top score and the total weight. The pitch avoids conflicts.
static int partial_pitch(const schedule *plan) { return (int)bz_round_up(plan->columns, 32) + 8; }

static bz_bias_tiling bias_tiling(const schedule *plan) { return (bz_bias_tiling){plan->bn, 2}; }

static bool make_schedule(const bz_node *node, const bz_target *gpu, block_shape shape,
                          schedule *out) {
    const int64_t *q = node->in[0].shape.dims, keys = node->in[1].shape.dims[2];
    const int groups = shape.query_groups * shape.key_splits;
    const bool is_split = bz_multiplies_tf32(node);
    *out = (schedule){.shape = shape};
    // The smallest tile that takes no more rounds than the largest would.
    out->rounds = bz_ceil_div(keys, shape.most_keys * shape.key_splits);
    out->bn =
        (int)bz_round_up(bz_ceil_div(keys, out->rounds * shape.key_splits), is_split ? 32 : 16);
    const int64_t value_size = node->shape.dims[3];
    const int64_t column_tiles = bz_ceil_div(value_size, MOST_COLUMNS);
    out->columns = (int)(column_tiles > 1 ? bz_round_up(bz_ceil_div(value_size, column_tiles), 64)
                                          : value_size);
    out->key_chunks = (int)(is_split ? 2 * bz_ceil_div(q[3], 32) : bz_ceil_div(q[3], 64));
    out->value_bytes =
        out->bn * (int)(is_split ? 8 * out->columns : 2 * bz_round_up(out->columns, 64));
    out->places = q[0] * q[1] * bz_ceil_div(q[2], 64 * shape.query_groups) * column_tiles;
    const int for_bias = bz_bias_registers(node, bias_tiling(out));
    const int for_splitting =
        is_split ? out->columns / 2 + (node->params.splits_factors ? 3 : 1) * out->bn / 4 : 0;
    const int registers = for_splitting + (int)bz_max(out->columns / 2, 24) + out->bn / 2 +
                          for_bias + (shape.pipelined ? out->bn / 4 + 28 : 32);
    if (bz_ceil_div(keys, out->bn) < shape.key_splits || (shape.pipelined && out->rounds < 2) ||
        64 * (shape.query_groups - 1) >= q[2] ||
        !bz_plan_warpgroups(groups, shape.occupancy, registers, &out->warpgroups))
        return false;

    if (out->places > INT32_MAX / out->rounds / 2) return false;
    out->grid = shape.key_splits > 1 ? out->places
                                     : bz_min(out->places, gpu->multiprocessors * shape.occupancy);
    const bool has_turns = out->places > out->grid;
    const int queries = 8192 * shape.query_groups * out->key_chunks, barriers = 512;
    const int stage = BZ_STEP_BYTES * out->bn * out->key_chunks + out->value_bytes;
    const int bytes = bz_shared_bytes_at(gpu, shape.occupancy) - barriers;
    out->query_stages = has_turns && 2 * queries + 2 * stage <= bytes ? 2 : 1;
    const int room = (bytes - out->query_stages * queries) / stage;
    const int wanted = has_turns ? 4 : (int)bz_min(out->rounds, shape.key_splits > 1 ? 2 : 3);
    out->stages = (int)bz_min(room / shape.key_splits, wanted) * shape.key_splits;
    const int partials =
        shape.key_splits > 1 ? groups * 64 * partial_pitch(out) * (int)sizeof(float) : 0;
    out->shared_bytes =
        (int)bz_max(out->stages * stage + out->query_stages * queries, partials) + barriers;
    // A pipelined round holds two tiles at once. The assembler refuses an instruction that needs
    // more registers than a thread has at its start.
    return out->stages >= shape.key_splits * (shape.pipelined ? 2 : 1) &&
           out->shared_bytes <= bz_shared_bytes_at(gpu, shape.occupancy) &&
           out->columns / 2 + 32 <= 65536 / out->warpgroups.threads;
}

// The tensor cores and the exponentials each need 4 cycles for a key and 64 queries, at a head size
// of 64. They overlap better the more warpgroups share a multiprocessor.
static double estimate(const bz_target *gpu, const schedule *plan) {
    // Blocks that can share a multiprocessor often do, even while others are idle.
    const double turns = fmax((double)bz_ceil_div(plan->places, gpu->multiprocessors),
                              plan->shape.occupancy > 1 ? 1.4 : 1);
    const double together = fmin(turns, plan->shape.occupancy);
    const int groups = plan->shape.query_groups * plan->shape.key_splits;
    const double cycles_per_key =
        plan->shape.pipelined ? 5.2 + 4.5 / (groups * together) : 6 + 5.5 / (groups * together);
    const double value_chunks = (double)plan->value_bytes / plan->bn / BZ_STEP_BYTES;
    const double wider_heads = 2.2 * (plan->key_chunks + value_chunks - 2);
    const double round = groups * (plan->bn + 12) * (cycles_per_key + wider_heads);
    const double between_turns = plan->places > plan->grid ? 600 : 2000;
    return 1 + (turns * (double)plan->rounds * round +
                (2000 + (turns - 1) * between_turns) / together) /
                   1700;
}

static void offer_schedule(const bz_node *node, const bz_target *gpu, const schedule *plan,
                           const bz_tensor_map *maps, bz_candidates *candidates) {
    const int64_t *q = node->in[0].shape.dims, *v = node->in[2].shape.dims;
    const block_shape *shape = &plan->shape;
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, plan->grid, plan->warpgroups.threads, 1,
                         "hopper.attention %dx%d split%d o%d%s", 64 * shape->query_groups, plan->bn,
                         shape->key_splits, shape->occupancy, shape->pipelined ? " pipelined" : ""))
        return;
    bz_candidate *candidate = &kernel.candidate;
    candidate->shared_bytes = (unsigned)plan->shared_bytes;
    candidate->map_count = 3;
    for (int i = 0; i < 3; i++) {
        candidate->maps[i].operand = i;
        candidate->maps[i].recipe = maps[i];
        candidate->maps[i].recipe.box[1] = i == 0 ? 64 * shape->query_groups : plan->bn;
    }
    const bool is_split = bz_multiplies_tf32(node);
    if (is_split) candidate->maps[2].recipe.box[1] = 2 * plan->columns;
    // clang-format off
    const bz_definition constants[] = {
        {"HEADS", q[1]}, {"QUERIES", q[2]}, {"KEYS", v[2]}, {"HEAD_SIZE", q[3]}, {"VALUE_SIZE", v[3]},
        {"QUERY_GROUPS", plan->shape.query_groups}, {"KEY_SPLITS", plan->shape.key_splits},
        {"PIPELINED", plan->shape.pipelined}, {"BN", plan->bn}, {"STAGES", plan->stages},
        {"COLUMNS", plan->columns}, {"PARTIAL_PITCH", partial_pitch(plan)},
        {"SPLIT", is_split}, {"CORRECTS", node->params.splits_factors},
        {"KEY_CHUNKS", plan->key_chunks}, {"V_BYTES", plan->value_bytes},
        {"PLACES", plan->places}, {"GRID", plan->grid}, {"Q_STAGES", plan->query_stages},
        {"SHARED_BYTES", plan->shared_bytes}, {0},
    };
    // clang-format on
    bz_cuda_write_epilogue(kernel.source, node, v[3], 8);
    bz_define_bias(kernel.source, node, bias_tiling(plan));
    bz_write_hopper_prelude(kernel.source, &plan->warpgroups, constants);
    const bz_mma_form of_values = is_split ? BZ_FROM_REGISTERS : BZ_FROM_REGISTERS_BY_TRANSPOSED;
    bz_write_mma(kernel.source, "mma", bz_mma_type(node), plan->bn, BZ_FROM_SHARED);
    bz_write_mma(kernel.source, "mma", bz_mma_type(node), plan->columns, of_values);
    bz_write_mma(kernel.source, "mma_correction", "bf16", plan->bn, BZ_FROM_SHARED);
    bz_write_mma(kernel.source, "mma_correction", "bf16", plan->columns, BZ_FROM_REGISTERS);
    bz_define_scale(&kernel);
    bz_end_kernel(&kernel,
                  "split.cuh bias.cuh attention_tiles.cuh attention_rows.cuh hopper_attention.cu",
                  estimate(gpu, plan));
}

// Without a bias the top score is found before scaling, which a negative scale would turn around.
static bool suits(const bz_node *node, const bz_target *gpu) {
    return gpu->has_warpgroups && node->in[1].shape.dims[2] > 32 &&
           (node->main_count > 3 || node->params.scale > 0);
}

brazen_status bz_hopper_split_attention(const bz_node *node, const bz_target *gpu, bz_graph *graph,
                                        bz_kernel_step *step, brazen_error *err) {
    enum { LEAST_ROWS = 128, MOST_SIZE = 128 }; // fewer rows do not repay the second launch
    if (node->op != &bz_op_attention || !bz_multiplies_tf32(node) || !suits(node, gpu))
        return BRAZEN_OK;
    const brazen_shape q = node->in[0].shape, v = node->in[2].shape;
    if (bz_min(q.dims[2], v.dims[2]) < LEAST_ROWS || bz_max(q.dims[3], v.dims[3]) > MOST_SIZE ||
        q.dims[3] == 0 || q.dims[3] % 4 || v.dims[3] % 8 ||
        bz_split_heads_of(q, v).starts[3] > INT32_MAX / 2)
        return BRAZEN_OK;
    schedule plan;
    for (int i = 0; i < BZ_COUNT(split_shapes); i++)
        if (make_schedule(node, gpu, split_shapes[i], &plan))
            return bz_add_split_heads(step, &graph->arena, err);
    return BRAZEN_OK;
}

static bz_tensor_map map_of_words(int64_t start, int64_t columns, int64_t rows, brazen_shape q) {
    return (bz_tensor_map){
        .offset = 4 * start,
        .element_bytes = 4,
        .rank = 4,
        .sizes = {columns, rows, q.dims[1], q.dims[0]},
        .strides = {4, 4 * columns, 4 * columns * rows, 4 * columns * rows * q.dims[1]},
        .box = {BZ_STEP_BYTES / 4, 1, 1, 1}};
}

static bool find_maps(const bz_kernel_step *step, const bz_node *node, bz_tensor_map *maps) {
    if (step->helper) {
        const brazen_shape q = node->in[0].shape, v = node->in[2].shape;
        const bz_split_heads parts = bz_split_heads_of(q, v);
        maps[0] = map_of_words(parts.starts[0], 2 * parts.head_size, q.dims[2], q);
        maps[1] = map_of_words(parts.starts[1], 2 * parts.head_size, v.dims[2], q);
        maps[2] = map_of_words(parts.starts[2], parts.keys, 2 * v.dims[3], q);
        return true;
    }
    for (int i = 0; i < 3; i++)
        if (!bz_is_narrow_float(node->in[i].value->dtype) ||
            node->in[i].value->dtype != node->in[0].value->dtype ||
            node->in[i].shape.dims[3] > MOST_HEAD_SIZE || !bz_map_of_view(node->in[i], &maps[i]))
            return false;
    return true;
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    bz_tensor_map maps[3];
    if (!suits(node, gpu) || !find_maps(candidates->step, node, maps)) return;
    const block_shape *list = shapes;
    int count = BZ_COUNT(shapes);
    if (bz_multiplies_tf32(node)) {
        list = split_shapes;
        count = BZ_COUNT(split_shapes);
    } else if (node->main_count > 3 || node->in[0].shape.dims[3] > 64 || node->shape.dims[3] > 64) {
        list = few_register_shapes;
        count = BZ_COUNT(few_register_shapes);
    }
    for (int i = 0; i < count; i++) {
        schedule plan;
        if (make_schedule(node, gpu, list[i], &plan))
            offer_schedule(node, gpu, &plan, maps, candidates);
    }
}

const bz_tactic bz_hopper_attention = {.op = &bz_op_attention, .offer = offer};
