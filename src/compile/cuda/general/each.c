// Ops whose results are independent of each other: each.cu around each one's own code.
#include "compile/cuda/general/each.h"

#include <inttypes.h>

static int part_of(const bz_node *node, int64_t neighbours) {
    return bz_width_dividing(neighbours, bz_full_width(node));
}

static void offer_map(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    bz_offer_each(node, gpu, &(bz_each_op){"general.map", "map.cuh each.cu", 1, 8, 4}, candidates);
}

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
    const bz_each_op op = {"general.concat",
                           "concat.cuh each.cu",
                           part_of(node, all),
                           node->main_count <= 4 ? 4 : 1,
                           1,
                           write_concat};
    bz_offer_each(node, gpu, &op, candidates);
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
    const bz_each_op op = {"general.pad", "pad.cuh each.cu", part, 8, 2, write_pad};
    bz_offer_each(node, gpu, &op, candidates);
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
    const bz_each_op op = {
        "general.gather", "gather.cuh each.cu", part_of(node, sharing | node->shape.dims[2]), 4, 1,
        write_gather};
    bz_offer_each(node, gpu, &op, candidates);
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
    const bz_each_op op = {"general.roi_align", "boxes.cuh roi_align.cuh each.cu", part, 1, 1,
                           write_roi_align};
    bz_offer_each(node, gpu, &op, candidates);
}

const bz_tactic bz_general_map = {&bz_op_map, true, offer_map};
const bz_tactic bz_general_concat = {&bz_op_concat, true, offer_concat};
const bz_tactic bz_general_pad = {&bz_op_pad, true, offer_pad};
const bz_tactic bz_general_gather = {&bz_op_gather, true, offer_gather};
const bz_tactic bz_general_roi_align = {&bz_op_roi_align, true, offer_roi_align};
