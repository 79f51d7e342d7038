// A Conv after an upsampling by a whole factor is a 3x3 Conv at the low resolution, with channels
// for each phase, and a pixel shuffle. Whether that holds at the borders depends on the kind of
// resizing and of padding, so it is checked on the Resize's tables, pixel by pixel.
#include "passes/rules.h"
#include "passes/tools/cost.h"
#include "passes/tools/resampling.h"

#include <math.h>

#define MAX_FACTOR 8
#define MAX_TAPS 7
#define TOLERANCE 2e-7 // the rounding of the tables

// weights[p][t][d]: the share of low-resolution neighbour d - 1 in tap t of an output at phase p.
typedef struct {
    int64_t factor;
    float weights[MAX_FACTOR][MAX_TAPS][3];
} stencil;

// False if the tap reaches further than the neighbours of its cell.
static bool add_shares(const bz_resampling *along, int64_t output, int tap, int64_t cell,
                       float *shares) {
    for (int64_t which = 0, index; which < bz_source_count(along); which++) {
        const float weight = bz_source_of_tap(along, output, tap, which, &index);
        if (weight == 0) continue;
        if (index < cell - 1 || index > cell + 1) return false;
        shares[index - cell + 1] += weight;
    }
    return true;
}

static bool matches_at(const bz_resampling *along, const stencil *found, int64_t output, int tap) {
    const int64_t cell = output / found->factor;
    const int64_t cells = along->resize->in[0].shape.dims[1 + along->axis];
    float shares[3] = {0};
    if (!add_shares(along, output, tap, cell, shares)) return false;
    for (int d = 0; d < 3; d++) {
        const bool is_padding = cell + d - 1 < 0 || cell + d - 1 >= cells;
        if (!is_padding || along->conv->pad_mode == BZ_PAD_EDGE)
            shares[is_padding ? 1 : d] -= found->weights[output % found->factor][tap][d];
    }
    return fabsf(shares[0]) + fabsf(shares[1]) + fabsf(shares[2]) <= TOLERANCE;
}

static bool find_stencil(const bz_resampling *along, int64_t outputs, stencil *found) {
    const int64_t cells = along->resize->in[0].shape.dims[1 + along->axis], middle = cells / 2;
    const int taps = along->conv->window.size[along->axis];
    *found = (stencil){.factor = outputs / cells};
    if (outputs % cells || found->factor > MAX_FACTOR || taps > MAX_TAPS) return false;
    for (int64_t phase = 0; phase < found->factor; phase++)
        for (int tap = 0; tap < taps; tap++)
            if (!add_shares(along, middle * found->factor + phase, tap, middle,
                            found->weights[phase][tap]))
                return false;
    for (int64_t output = 0; output < outputs; output++)
        for (int tap = 0; tap < taps; tap++)
            if (!matches_at(along, found, output, tap)) return false;
    return true;
}

// The weights [phases*O,3,3,C] of the low-resolution Conv.
static bz_view merge_weights(bz_graph *graph, const bz_node *conv, const stencil *rows,
                             const stencil *columns) {
    const int64_t *dims = conv->in[1].shape.dims, phases = rows->factor * columns->factor;
    const int64_t taps = dims[1] * dims[2];
    const bz_matrix mix = bz_new_matrix(graph, BZ_SHAPE(phases, 9, taps));
    for (int64_t i = 0; mix.data && i < phases * 9 * taps; i++) {
        const int64_t phase = i / taps / 9, neighbour = i / taps % 9, tap = i % taps;
        mix.data[i] = rows->weights[phase / columns->factor][tap / dims[2]][neighbour / 3] *
                      columns->weights[phase % columns->factor][tap % dims[2]][neighbour % 3];
    }
    const bz_matrix by_tap =
        bz_load_matrix(graph, bz_transpose(graph, conv->in[1], (int[]){1, 2, 0, 3}));
    const bz_matrix merged = bz_new_matrix(graph, BZ_SHAPE(phases, 9, dims[0], dims[3]));
    bz_multiply_add(phases * 9, taps, dims[0] * dims[3], mix.data, by_tap.data, merged.data);
    return bz_reshape(graph, bz_transpose(graph, merged.view, (int[]){0, 2, 1, 3}),
                      BZ_SHAPE(phases * dims[0], 3, 3, dims[3]));
}

bool bz_merge_upsampling_into_conv(bz_graph *graph, bz_node *conv, const bz_pass_options *options) {
    const bz_view x = conv->in[0];
    const bz_node *resize = bz_dense_producer(x, &bz_op_resize);
    stencil rows, columns;
    if (!resize || x.value->uses != 1 || conv->params.groups != 1 ||
        !bz_same_shape(x.shape, resize->shape) || bz_widened_type(graph, x.value, options) ||
        !find_stencil(&(bz_resampling){resize, &conv->params, 0}, conv->shape.dims[1], &rows) ||
        !find_stencil(&(bz_resampling){resize, &conv->params, 1}, conv->shape.dims[2], &columns))
        return false;
    const int64_t phases = rows.factor * columns.factor, channels = conv->shape.dims[3];
    const int64_t input = bz_elements(resize->in[0].shape), in_channels = x.shape.dims[3];
    if (!bz_is_cheaper(bz_product_cost(options, input, input / in_channels, 9 * in_channels,
                                       phases * channels),
                       bz_node_cost(options, conv) + bz_node_cost(options, resize)))
        return false;

    const bz_op_params params = {.window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
                                 .groups = 1,
                                 .pad_mode = conv->params.pad_mode,
                                 .skips_zero_weights = true};
    const bz_view biases = bz_broadcast(graph, conv->in[2], BZ_SHAPE(phases, channels));
    const bz_view in[] = {
        resize->in[0], merge_weights(graph, conv, &rows, &columns),
        bz_load_matrix(graph, bz_reshape(graph, biases, BZ_SHAPE(phases * channels))).view};
    const bz_view merged = bz_emit(graph, &bz_op_conv, &params, in, BZ_COUNT(in));
    bz_inherit_modules(graph, merged, resize);
    bz_replace_result(graph, conv, bz_shuffle_pixels(graph, merged, rows.factor, columns.factor));
    return true;
}
