#include "passes/tools/channel_groups.h"

// A row that is too long for a GPU's registers and lies in one piece, as of a GroupNorm with one
// group, counts as a picture with some number of channels.
static bool cut_long_rows(const bz_node *node, bz_channel_groups *out) {
    enum { LONG_ROW = 1 << 16, MOST_CHANNELS = 256, FEWEST_CHANNELS = 8 };
    const int64_t *dims = node->shape.dims, both = dims[1] | MOST_CHANNELS, channels = both & -both;
    *out = (bz_channel_groups){BZ_SHAPE(dims[0], dims[1] / channels, channels), 1,
                               bz_layout_dense(bz_elements(node->shape))};
    return dims[1] >= LONG_ROW && channels >= FEWEST_CHANNELS;
}

bool bz_find_channel_groups(const bz_node *node, const bz_target *target, bz_channel_groups *out) {
    if (node->op != &bz_op_norm || !target->least_grouped_norm ||
        bz_elements(node->shape) < target->least_grouped_norm)
        return false;
    const int64_t row_count = node->shape.dims[0], columns = node->shape.dims[1];
    bz_layout rows, within;
    if (!bz_layout_split(&node->in[0].layout, columns, &rows, &within) || within.digits == 0)
        return false;
    if (bz_is_gpu(target) && bz_layout_is_contiguous(&within)) return cut_long_rows(node, out);
    const bool is_one_group =
        within.digits == 2 && within.strides[0] == 1 && within.strides[1] == within.sizes[0];
    if (rows.digits == 0 && !is_one_group) return false;
    const int64_t groups = is_one_group ? 1 : rows.sizes[rows.digits - 1];
    const int64_t size = is_one_group ? within.sizes[0] : rows.strides[rows.digits - 1];
    if (size < 1 || size >= columns || columns % size || groups > BZ_MAX_CHANNEL_GROUPS)
        return false;
    const int64_t images = row_count / groups, pixels = columns / size;
    // A row counts either its pixels or its channels fastest.
    const bool by_channel = within.strides[within.digits - 1] == 1;
    if (size > 1 && !by_channel && within.strides[0] != 1) return false;
    out->shape = BZ_SHAPE(images, pixels, groups * size);
    out->groups = (int)groups;
    out->order = bz_layout_strided(
        4, (int64_t[]){images, pixels, groups, size},
        (int64_t[]){groups * columns, by_channel ? size : 1, columns, by_channel ? 1 : pixels}, 0);
    return true;
}
