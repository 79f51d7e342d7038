// From a product's step and a tiling to its kernel and tensor maps.
#include "compile/cuda/hopper/product.h"

#include "base/number.h"
#include "compile/cuda/codegen.h"
#include "compile/cuda/group_norm/sums.h"

// ---- Tensor maps ----

static bz_tensor_map activation_map(const bz_product *product, const bz_tiling *tiling,
                                    bz_tensor_map map) {
    const bz_window *window = &product->window;
    map.box[1] = bz_tile_rows(tiling);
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
        map.steps[3] = (int)product->depth.stride;
        map.lower_corner[2] = -(int)product->depth.before;
        map.upper_corner[2] = (int)(bz_planes_after(&product->depth) + 1 - product->depth.planes);
    } else {
        map.rank = 2;
    }
    return map;
}

static bz_tensor_map weight_map(const bz_node *node, int width, int rows) {
    const bz_view w = node->in[1];
    const int size = (int)brazen_dtype_size(w.value->dtype);
    const int64_t columns = w.shape.dims[0], k_size = bz_elements(w.shape) / columns;
    const int64_t all_rows = node->params.splits_factors ? 2 * columns : columns,
                  row = size * k_size;
    if (bz_gathers_weights(columns, width))
        return (bz_tensor_map){.element_bytes = size,
                               .rank = 4,
                               .sizes = {k_size, 2, all_rows / 8, 4},
                               .strides = {size, row, 8 * row, 2 * row},
                               .box = {BZ_STEP_BYTES / size, 2, 4, 4}};
    return (bz_tensor_map){.element_bytes = size,
                           .rank = 2,
                           .sizes = {k_size, all_rows},
                           .strides = {size, row},
                           .box = {BZ_STEP_BYTES / size, rows}};
}

// Among the step's buffers.
static int buffer_of(const bz_product_step *whole, int part, int operand) {
    return whole->step->fusion ? whole->step->fusion->parts[part].buffers[operand] : operand;
}

static void add_map(const bz_product_step *whole, int part, int operand, bz_tensor_map recipe,
                    bz_candidate *candidate) {
    const bz_node *node = part == BZ_MAIN_PART   ? whole->main
                          : part == BZ_SIDE_PART ? whole->side
                                                 : whole->next;
    recipe.rounds_to_tf32 = node->params.rounds_factors;
    candidate->maps[candidate->map_count].operand = buffer_of(whole, part, operand);
    candidate->maps[candidate->map_count++].recipe = recipe;
}

// In the order of product_tiles.cuh.
static void add_maps(const bz_product_step *whole, const bz_tiling *tiling,
                     bz_candidate *candidate) {
    const int rows = tiling->paired ? tiling->bn / 2 : tiling->bn;
    add_map(whole, BZ_MAIN_PART, 0, activation_map(&whole->product, tiling, whole->x_map),
            candidate);
    add_map(whole, BZ_MAIN_PART, 1, weight_map(whole->main, whole->product.width, rows), candidate);
    if (whole->side) {
        add_map(whole, BZ_SIDE_PART, 0,
                activation_map(&whole->side_product, tiling, whole->side_map), candidate);
        add_map(whole, BZ_SIDE_PART, 1, weight_map(whole->side, whole->product.width, rows),
                candidate);
    }
    if (tiling->second_bn)
        add_map(whole, BZ_NEXT_PART, 1,
                weight_map(whole->next, whole->product.second.width, tiling->second_bn), candidate);
}

// ---- Source ----

static void write_parameters(FILE *source, const bz_product_step *whole, int map_count) {
    fputs("#define MAP_PARAMETERS", source);
    for (int i = 0; i < map_count; i++)
        fprintf(source, "%s const __grid_constant__ TensorMap map%d", i ? "," : "", i);
    fputs("\n#define MAP_ADDRESSES", source);
    for (int i = 0; i < map_count; i++) fprintf(source, " &map%d,", i);
    fputc('\n', source);
    if (whole->step->fusion) {
        bz_write_fusion_parameters(source, whole->step);
        bz_write_part_buffers(source, &whole->step->fusion->parts[BZ_MAIN_PART]);
    } else {
        fputs("typedef Buffers Parameters;\n"
              "INLINE const Buffers &buffers_of(const Parameters &all) { return all; }\n",
              source);
    }
    // Its bias, and then its scales, which follow it among the buffers.
    fputs("INLINE const float *side_factors(const Parameters &all, int i) { return ", source);
    if (whole->side)
        fprintf(source, "(float *)all.buffers[%d + i]", buffer_of(whole, BZ_SIDE_PART, 2));
    else fputs("nullptr", source);
    fputs("; }\n", source);
}

// Those that an epilogue sees.
static int64_t own_columns(const bz_product *product) {
    return product->columns / (product->is_glu ? 2 : 1);
}

// The next part's Buffers and epilogue, as `second`.
static void write_next(FILE *source, const bz_product_step *whole, const bz_tiling *tiling) {
    const bz_product *product = &whole->product;
    const bz_part *parts = whole->step->fusion->parts;
    const bz_node *next = whole->next;
    fputs("namespace second {\n", source);
    bz_cuda_write_buffers(source, next, parts[BZ_NEXT_PART].scalar_count);
    bz_write_part_buffers(source, &parts[BZ_NEXT_PART]);
    if (product->is_glu) {
        bz_cuda_write_epilogue(source, next, own_columns(product), product->width);
    } else if (bz_is_pooled(product)) {
        bz_cuda_write_epilogue(source, next, product->columns,
                               BZ_PIECE_BYTES / product->carried_bytes);
    } else {
        bz_cuda_write_epilogue(source, next, product->second.columns, product->second.width);
        fprintf(source, "typedef %s Sum;\n", bz_sum_type(bz_mma_type(next)));
    }
    fputs("}\n", source);
    if (product->carried_bytes)
        fprintf(source, "#define CARRIED_OUTPUT out%d\nenum { UNSTORED_OUTPUT = %d };\n",
                bz_carried_output(whole->main, next), parts[BZ_MAIN_PART].unstored_output);
    if (product->second.columns)
        bz_write_mma(source, "second_mma", bz_mma_type(next), tiling->second_bn, BZ_FROM_REGISTERS);
}

// The Map before the product, as `before`. Its inner operand is what the tensor map loads.
static void write_before(FILE *source, const bz_product_step *whole) {
    const bz_part *part = &whole->step->fusion->parts[BZ_BEFORE_PART];
    const bz_node *map = whole->before;
    fputs("#define HAS_PROLOGUE\nnamespace before {\n", source);
    bz_cuda_write_buffers(source, map, part->scalar_count);
    bz_write_part_buffers(source, part);
    for (int i = 0; i < map->in_count; i++)
        if (part->buffers[i] >= 0) bz_cuda_write_reader(source, map, i, whole->product.channels, 2);
    bz_cuda_write_mapped(source, map, 0, 2, part->buffers);
    fputs("}\n", source);
}

// Of an epilogue's operand that is worth fetching ahead: too large for the cache, and in whole
// rows. Else 0.
static int64_t prefetched_row_bytes(const bz_node *node, int operand) {
    enum { LEAST_BYTES = 16 << 20 };
    const bz_view view = node->in[operand];
    const int64_t bytes =
        node->shape.dims[node->shape.rank - 1] * (int64_t)brazen_dtype_size(view.value->dtype);
    const bool is_worthwhile = bz_is_dense(view) && bz_value_bytes(view.value) >= LEAST_BYTES;
    return is_worthwhile && bytes % BZ_PIECE_BYTES == 0 ? bytes : 0;
}

// Returns whether it asks for anything.
static bool write_prefetch(FILE *source, const bz_product_step *whole) {
    bool prefetches = false;
    fputs(
        "template <class All> INLINE void prefetch_rows(const All &all, index row, int count) {\n",
        source);
    for (int part = BZ_MAIN_PART; part <= BZ_NEXT_PART; part += BZ_NEXT_PART) {
        const bz_node *node = part == BZ_MAIN_PART ? whole->main : whole->next;
        if (!node || bz_is_pooled(&whole->product)) continue;
        const int end = node->in_count - (node == whole->main && whole->step->reads_row_sums);
        for (int i = node->main_count; i < end; i++) {
            const int64_t bytes = prefetched_row_bytes(node, i);
            if (!bytes || buffer_of(whole, part, i) < 0) continue;
            fprintf(source,
                    "    prefetch_bytes((const char *)%sbuffers_of(all).in%d + row * %lldll, "
                    "count * %lld);\n",
                    part == BZ_MAIN_PART ? "::" : "second::", i, (long long)bytes,
                    (long long)bytes);
            prefetches = true;
        }
    }
    fputs("}\n", source);
    return prefetches;
}

// What product_row_sums.cuh needs.
static void write_row_sums(FILE *source, const bz_product_step *whole) {
    const bz_node *node = whole->main;
    const int64_t given = whole->product.given_slots, left = whole->product.left_slots;
    BZ_DEFINE(source, {"GIVEN_SLOTS", given}, {"LEFT_SLOTS", left});
    if (given) {
        bz_cuda_write_reader(source, node, node->in_count - 1, 2 * given, 2);
        fprintf(source, "#define READ_GIVEN_SUMS read%d\n", node->in_count - 1);
    }
    if (left) {
        fputs("#define LEAVES_ROW_SUMS\n", source);
        bz_cuda_write_position(source, "left_sums_at", &node->out[1].layout, 2 * left);
    }
}

static void write_constants(FILE *source, const bz_product_step *whole, const bz_tiling *tiling) {
    const bz_product *product = &whole->product, *side = &whole->side_product;
    const bz_window *window = &product->window, *pool = &product->pool.window;
    // clang-format off
    const bz_definition constants[] = {
        {"ROWS", product->rows}, {"COLUMNS", product->columns}, {"CHANNELS", product->channels},
        {"PLANES", product->depth.planes}, {"OUT_D", product->depth.windows},
        {"STRIDE_D", product->depth.stride}, {"PAD_D", product->depth.before},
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
        {"DIRECT", tiling->direct}, {"WHOLE_STEPS", tiling->whole_steps}, {"SKEW", tiling->skew},
        {"TILE_H", tiling->tile_h}, {"TILE_W", tiling->tile_w},
        {"TILE_PITCH_H", bz_tile_pitch(product, tiling, 0)}, {"TILE_PITCH_W", bz_tile_pitch(product, tiling, 1)},
        {"TILES_Y", bz_tiles_along(product, tiling, 0)}, {"TILES_X", bz_tiles_along(product, tiling, 1)},
        {"STAGES", tiling->stages}, {"X_STAGES", tiling->x_stages},
        {"TILES", tiling->tiles}, {"GRID", tiling->grid},
        {"ROW_TILES", tiling->row_tiles}, {"PAIRED", tiling->paired},
        {"SHARED_BYTES", tiling->shared_bytes}, {"SPARE_REGISTERS", tiling->spare_registers},
        {"RESIDENT", tiling->resident}, {"X_BYTES", tiling->x_bytes},
        {"X_AT", tiling->x_at}, {"PARTIALS_AT", tiling->partials_at},
        {"BIAS_AT", tiling->bias_at}, {"FACTOR_BYTES", tiling->factor_bytes},
        {"BARRIERS_AT", tiling->barriers_at},

        {"PROLOGUE", whole->before != NULL},
        {"SIDE_CHANNELS", product->side_channels}, {"SIDE_WINDOWED", side->windowed},
        {"SIDE_OUT_H", bz_max(side->out_h, 1)}, {"SIDE_OUT_W", bz_max(side->out_w, 1)},
        {"SIDE_STRIDE_H", side->window.stride[0]}, {"SIDE_STRIDE_W", side->window.stride[1]},

        {"CARRIED_BYTES", bz_max(product->carried_bytes, 1)}, {"SECOND_AT", tiling->second_at},
        {"SECOND_COLUMNS", product->second.columns}, {"SECOND_WIDTH", product->second.width},
        {"SECOND_BN", bz_max(tiling->second_bn, 1)}, {"SECOND_STAGES", tiling->second_stages},
        {"SECOND_SPARE_REGISTERS", tiling->second_spare_registers},
        {"SECOND_FACTORS", tiling->factor_bytes - bz_factor_bytes(tiling->second_bn, product->carried_bytes)},

        {"POOL_H", pool->size[0]}, {"POOL_W", pool->size[1]},
        {"POOL_STRIDE_H", pool->stride[0]}, {"POOL_STRIDE_W", pool->stride[1]},
        {"POOL_PAD_H", pool->pad_before[0]}, {"POOL_PAD_W", pool->pad_before[1]},
        {"POOL_OUT_H", product->pool.out_h}, {"POOL_OUT_W", product->pool.out_w}, {0},
    };
    // clang-format on
    bz_write_hopper_prelude(source, &tiling->warpgroups, constants);
}

static void write_kernel(FILE *source, const bz_product_step *whole, const bz_tiling *tiling,
                         int map_count) {
    const bz_node *node = whole->main;
    const char *type = bz_mma_type(node);
    write_parameters(source, whole, map_count);
    bz_define_redo(source, node, true);
    bz_node storing = *node;
    storing.out_count -= whole->step->leaves_row_sums;
    bz_cuda_write_epilogue(source, &storing, own_columns(&whole->product), whole->product.width);
    write_row_sums(source, whole);
    if (whole->step->fusion) {
        if (whole->next) write_next(source, whole, tiling);
        if (whole->before) write_before(source, whole);
    }
    write_constants(source, whole, tiling);
    if (whole->step->leaves_sums)
        BZ_DEFINE(source, {"SUMMED", whole->product.columns / node->out[1].shape.dims[2]},
                  {"SUMS_HEADER", BZ_SUMS_HEADER});
    const bool prefetches = write_prefetch(source, whole);
    fprintf(source, "enum { PREFETCHES = %d };\ntypedef %s Sum;\n", prefetches, bz_sum_type(type));
    bz_write_mma(source, "mma", type, tiling->bn, BZ_FROM_SHARED);
    bz_write_mma(source, "mma", type, tiling->bn, BZ_FROM_REGISTERS);
    bz_write_mma(source, "mma_correction", "bf16", tiling->bn, BZ_FROM_REGISTERS);
}

void bz_offer_product(const bz_product_step *whole, const bz_tiling *tiling,
                      bz_candidates *candidates) {
    const bool is_pooled = bz_is_pooled(&whole->product);
    char patch[32] = "", cluster[16] = "", next[16] = "", files[256];
    if (tiling->patched)
        snprintf(patch, sizeof patch, " %s%dx%d", tiling->direct ? "direct" : "patch",
                 tiling->tile_w, tiling->tile_h);
    if (tiling->paired) snprintf(cluster, sizeof cluster, " paired");
    if (tiling->splits > 1) snprintf(cluster, sizeof cluster, " split%d", tiling->splits);
    if (tiling->skew) snprintf(next, sizeof next, " skew%d", tiling->skew);
    if (tiling->second_bn) snprintf(next, sizeof next, " then%d", tiling->second_bn);
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, whole->main, tiling->grid, tiling->warpgroups.threads,
                         bz_cluster_size(tiling), "hopper.product %dx%d g%d t%d s%d o%d%s%s%s%s%s",
                         bz_tile_rows(tiling), tiling->bn, tiling->groups, tiling->teams,
                         tiling->resident ? tiling->x_stages : tiling->stages,
                         tiling->warpgroups.occupancy, patch, tiling->resident ? " resident" : "",
                         cluster,
                         whole->side                                                ? " side"
                         : whole->product.is_glu                                    ? " glu"
                         : whole->before                                            ? " mapped"
                         : whole->step->leaves_sums || whole->step->leaves_row_sums ? " summed"
                                                                                    : "",
                         is_pooled ? " pooled" : next))
        return;
    kernel.candidate.shared_bytes = (unsigned)tiling->shared_bytes;
    kernel.candidate.can_relay = true;
    add_maps(whole, tiling, &kernel.candidate);
    write_kernel(kernel.source, whole, tiling, kernel.candidate.map_count);
    snprintf(files, sizeof files,
             "split.cuh redo.cuh product_tiles.cuh product_loader.cuh product_prologue.cuh "
             "product_main_loop.cuh product_row_sums.cuh "
             "product_epilogue.cuh product_%s.cuh hopper_product.cu",
             is_pooled                  ? "pool"
             : whole->product.is_glu    ? "glu"
             : whole->next              ? "chain"
             : whole->step->leaves_sums ? "sums"
                                        : "store");
    bz_end_kernel(&kernel, files, tiling->estimate);
}
