// Ops whose results are independent of each other: each.cu around each one's own code.
#include "compile/cuda/general/general.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    const char *name, *files;
    int part; // neighbours that are computed together
    int most_parts, most_pieces;
    void (*write)(FILE *source, const bz_node *node, int part);
} each_op;

static void offer_each(const bz_node *node, const bz_target *gpu, const each_op *op,
                       bz_candidates *candidates) {
    const int64_t elements = bz_elements(node->shape);
    const int widest = (int)bz_min(bz_full_width(node), op->part * op->most_parts);
    const int width = bz_width_dividing(elements, widest);
    const int64_t groups = elements / width, per_multiprocessor = groups / gpu->multiprocessors;
    const int threads = per_multiprocessor < 1024 ? 128 : 256;
    for (int pieces = 1; pieces <= op->most_pieces; pieces *= 2) {
        if (pieces > 1 && per_multiprocessor < 256 * pieces) break;
        bz_kernel_writer kernel;
        if (!bz_begin_kernel(&kernel, candidates, node, bz_ceil_div(groups, threads * pieces),
                             threads, 1, "%s %dx%d", op->name, pieces, width))
            return;
        BZ_DEFINE(kernel.source, {"ELEMENTS", elements}, {"WIDTH", width}, {"PART", op->part},
                  {"PIECES", pieces});
        bz_cuda_write_epilogue(kernel.source, node, elements, width);
        if (op->write) op->write(kernel.source, node, op->part);
        const int liked = per_multiprocessor < 2048 ? 1 : width < 4 ? 4 : 2;
        bz_end_kernel(&kernel, op->files, bz_memory_estimate(node) + 0.01 * abs(pieces - liked));
    }
}

static int part_of(const bz_node *node, int64_t neighbours) {
    return bz_width_dividing(neighbours, bz_full_width(node));
}

// ---- Map ----

// A Map that visits its elements in another order, in which element i is the old `order(i)`.
typedef struct {
    bz_node node;
    bz_view in[BZ_MAX_TERMS];
} reordered_map;

static bool reorder(const bz_node *node, const bz_layout *order, reordered_map *out) {
    return node->in_count <= BZ_MAX_TERMS && bz_reorder_node(node, order, out->in, &out->node);
}

// Where a full-sized operand lies across the output, lets a warp's lanes follow the operand while
// each thread still stores whole sectors of the output.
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

static void offer_map(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    each_op op = {"general.map", "map.cuh each.cu", 1, 8, 4};
    reordered_map as_stored, transposing;
    bz_layout order;
    if (bz_layout_invert(&node->out[0].layout, &order) && reorder(node, &order, &as_stored))
        node = &as_stored.node;
    for (int i = 0; i < node->in_count; i++) {
        if (node->in[i].value->elements < bz_elements(node->shape) ||
            !order_for_transposing(node, &node->in[i].layout, &order) ||
            !reorder(node, &order, &transposing))
            continue;
        offer_each(&transposing.node, gpu, &(each_op){"general.map across", op.files, 1, 8, 2},
                   candidates);
        op.most_pieces = 1;
        break;
    }
    offer_each(node, gpu, &op, candidates);
}

// ---- The others ----

static void write_concat(FILE *source, const bz_node *node, int part) {
    for (int i = 0; i < node->main_count; i++)
        bz_cuda_write_reader(source, node, i, bz_elements_between(node->in[i].shape, 1, 3), part);
    fputs("INLINE void read_joined(const Buffers &buffers, index row, index column, "
          "Number (&to)[PART]) {\n",
          source);
    int64_t start = 0;
    for (int i = 0; i < node->main_count; i++) {
        const int64_t end = start + bz_elements_between(node->in[i].shape, 1, 3);
        if (end > start)
            fprintf(source,
                    "    if (column < %" PRId64 ") return read%d(buffers, row, column - %" PRId64
                    ", to);\n",
                    end, i, start);
        start = end;
    }
    fputs("}\n", source);
    BZ_DEFINE(source, {"COLUMNS", start});
}

static void offer_concat(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    int64_t all = 0;
    for (int i = 0; i < node->main_count; i++) all |= bz_elements_between(node->in[i].shape, 1, 3);
    const each_op op = {"general.concat",
                        "concat.cuh each.cu",
                        part_of(node, all),
                        node->main_count <= 4 ? 4 : 1,
                        1,
                        write_concat};
    offer_each(node, gpu, &op, candidates);
}

// The last axis that is padded, or -1.
static int last_padded_axis(const bz_node *node) {
    int axis = node->shape.rank - 1;
    while (axis >= 0 && node->shape.dims[axis] == node->in[0].shape.dims[axis]) axis--;
    return axis;
}

static void write_pad(FILE *source, const bz_node *node, int part) {
    const brazen_shape in = node->in[0].shape;
    const int last = last_padded_axis(node);
    const int64_t inner = bz_elements_between(in, last + 1, in.rank);
    bz_cuda_write_reader(source, node, 0, bz_elements(in), part);
    BZ_DEFINE(source, {"MODE", node->params.pad_mode}, {"HAS_INPUT", bz_elements(in) > 0});
    fprintf(source, "#define AXES(F) F(%" PRId64 ", 0, %" PRId64 ")", inner, inner);
    for (int axis = last; axis >= 0; axis--)
        fprintf(source, " F(%" PRId64 ", %" PRId64 ", %" PRId64 ")", in.dims[axis],
                node->params.pad_before[axis], node->shape.dims[axis]);
    const uint64_t whole = (uint64_t)bz_load_int(BRAZEN_F64, &node->params.fill, 0);
    fputc('\n', source);
    if (bz_is_float(node->in[0].value->dtype))
        fprintf(source, "#define FILL real_of(%#" PRIx64 "ull)\n",
                bz_real_bits(node->params.fill, node->params.in_double));
    else fprintf(source, "#define FILL (i64)%#" PRIx64 "ull\n", whole);
}

static void offer_pad(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const int64_t inner =
        bz_elements_between(node->shape, last_padded_axis(node) + 1, node->shape.rank);
    const int part = part_of(node, inner);
    const each_op op = {"general.pad", "pad.cuh each.cu", part, 8, 2, write_pad};
    offer_each(node, gpu, &op, candidates);
}

static void write_pool(FILE *source, const bz_node *node, int part) {
    const int64_t *in = node->in[0].shape.dims;
    const bz_op_params *params = &node->params;
    bz_cuda_write_reader(source, node, 0, in[3], part);
    bz_define_window(source, node);
    BZ_DEFINE(source, {"CHANNELS", in[3]}, {"COMBINE", params->combine},
              {"COUNTS_PADDING", params->counts_padding},
              {"PADDED_H", in[1] + params->window.pad_after[0]},
              {"PADDED_W", in[2] + params->window.pad_after[1]});
}

static void offer_pool(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const each_op op = {"general.pool",
                        "cluster.cuh combine.cuh pool.cuh each.cu",
                        part_of(node, node->shape.dims[3]),
                        1,
                        1,
                        write_pool};
    offer_each(node, gpu, &op, candidates);
}

static void write_resize(FILE *source, const bz_node *node, int part) {
    bz_cuda_write_reader(source, node, 0, node->shape.dims[3], part);
    bz_define_window(source, node);
    BZ_DEFINE(source, {"CHANNELS", node->shape.dims[3]}, {"ROW_TAPS", node->in[1].shape.dims[1]},
              {"COLUMN_TAPS", node->in[3].shape.dims[1]});
}

static void offer_resize(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const int part = part_of(node, node->shape.dims[3]);
    const bool is_light = node->in[1].shape.dims[1] * node->in[3].shape.dims[1] <= 4;
    const each_op op = {"general.resize", "resize.cuh each.cu", part, 1,
                        is_light ? 4 : 1, write_resize};
    offer_each(node, gpu, &op, candidates);
    // With few channels, a thread may also take neighbouring pixels, and store them at once.
    if (is_light && part < 4)
        offer_each(node, gpu, &(each_op){op.name, op.files, part, 4 / part, 1, write_resize},
                   candidates);
}

static void write_gather(FILE *source, const bz_node *node, int part) {
    const int64_t *x = node->in[0].shape.dims;
    bz_cuda_write_reader(source, node, 0, x[2], part);
    bz_cuda_write_reader(source, node, 1, x[2], 1);
    BZ_DEFINE(source, {"LENGTH", x[1]}, {"PICKS", node->shape.dims[1]}, {"CHANNELS", x[2]},
              {"CONSTANT_INDICES", bz_is_constant(node->in[1])});
}

static void offer_gather(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const bz_layout *indices = &node->in[1].layout;
    const int last = indices->digits - 1;
    const int64_t sharing = last >= 0 && indices->strides[last] == 0 ? indices->sizes[last] : 1;
    const each_op op = {
        "general.gather", "gather.cuh each.cu", part_of(node, sharing | node->shape.dims[2]), 4, 1,
        write_gather};
    offer_each(node, gpu, &op, candidates);
}

static void write_roi_align(FILE *source, const bz_node *node, int part) {
    const int64_t *x = node->in[0].shape.dims, *out = node->shape.dims;
    bz_cuda_write_reader(source, node, 0, x[3], part);
    bz_cuda_write_reader(source, node, 1, 4, 4);
    bz_cuda_write_reader(source, node, 2, 1, 1);
    BZ_DEFINE(source, {"IMAGES", x[0]}, {"IN_H", x[1]}, {"IN_W", x[2]}, {"CHANNELS", x[3]},
              {"OUT_H", out[1]}, {"OUT_W", out[2]}, {"RATIO", node->params.count},
              {"TAKES_LARGEST", node->params.combine == BZ_COMBINE_MAX});
}

static void offer_roi_align(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const int part = part_of(node, node->shape.dims[3]);
    const each_op op = {"general.roi_align", "boxes.cuh roi_align.cuh each.cu", part, 1, 1,
                        write_roi_align};
    offer_each(node, gpu, &op, candidates);
}

const bz_tactic bz_general_map = {&bz_op_map, true, offer_map};
const bz_tactic bz_general_concat = {&bz_op_concat, true, offer_concat};
const bz_tactic bz_general_pad = {&bz_op_pad, true, offer_pad};
const bz_tactic bz_general_pool = {&bz_op_pool, true, offer_pool};
const bz_tactic bz_general_resize = {&bz_op_resize, true, offer_resize};
const bz_tactic bz_general_gather = {&bz_op_gather, true, offer_gather};
const bz_tactic bz_general_roi_align = {&bz_op_roi_align, true, offer_roi_align};
