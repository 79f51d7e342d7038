// A Conv after an upsampling by a whole factor is a 3x3 Conv at the low resolution, with channels
// for each phase, and a pixel shuffle. Whether that holds at the borders depends on the kind of
// resizing and of padding, so it is checked on the Resize's tables, pixel by pixel. Where each
// output needs only two neighbours on each axis, as after repeating pixels, a 2x2 Conv will do.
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

// How many of the first phases need the neighbour before, if none of them needs the one after too;
// else 0.
static int64_t count_early_phases(const stencil *found) {
    int64_t early = 0;
    for (int64_t phase = 0; phase < found->factor; phase++)
        for (int tap = 0; tap < MAX_TAPS; tap++)
            if (found->weights[phase][tap][0] != 0) early = phase + 1;
    for (int64_t phase = 0; phase < early; phase++)
        for (int tap = 0; tap < MAX_TAPS; tap++)
            if (found->weights[phase][tap][2] != 0) return 0;
    return early;
}

// For cells that lie between two pixels: the late phases of one, then the early ones of the next.
static stencil between_pixels(const stencil *found, int64_t early) {
    stencil shifted = {found->factor};
    for (int64_t place = 0; place < found->factor; place++) {
        const int64_t phase = (place + early) % found->factor;
        for (int tap = 0; tap < MAX_TAPS; tap++)
            for (int d = 0; d < 2; d++)
                shifted.weights[place][tap][d] = found->weights[phase][tap][d + (phase >= early)];
    }
    return shifted;
}

// The weights [phases*O,side,side,C] of the low-resolution Conv.
static bz_view merge_weights(bz_graph *graph, const bz_node *conv, const stencil *rows,
                             const stencil *columns, int64_t side) {
    const int64_t *dims = conv->in[1].shape.dims, phases = rows->factor * columns->factor;
    const int64_t taps = dims[1] * dims[2], area = side * side;
    const bz_matrix mix = bz_new_matrix(graph, BZ_SHAPE(phases, area, taps));
    for (int64_t i = 0; mix.data && i < phases * area * taps; i++) {
        const int64_t phase = i / taps / area, neighbour = i / taps % area, tap = i % taps;
        mix.data[i] = rows->weights[phase / columns->factor][tap / dims[2]][neighbour / side] *
                      columns->weights[phase % columns->factor][tap % dims[2]][neighbour % side];
    }
    const bz_matrix by_tap =
        bz_load_matrix(graph, bz_transpose(graph, conv->in[1], (int[]){1, 2, 0, 3}));
    const bz_matrix merged = bz_new_matrix(graph, BZ_SHAPE(phases, area, dims[0], dims[3]));
    bz_multiply_add(phases * area, taps, dims[0] * dims[3], mix.data, by_tap.data, merged.data);
    return bz_reshape(graph, bz_transpose(graph, merged.view, (int[]){0, 2, 1, 3}),
                      BZ_SHAPE(phases * dims[0], side, side, dims[3]));
}

static double merged_cost(const bz_node *conv, int64_t phases, int64_t side,
                          const bz_pass_options *options) {
    const brazen_shape x = conv->in[0].value->producer->in[0].shape;
    const int64_t cells = x.dims[0] * (x.dims[1] + 3 - side) * (x.dims[2] + 3 - side);
    return bz_product_cost(options, bz_elements(x), cells, side * side * x.dims[3],
                           phases * conv->shape.dims[3]);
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
    const int64_t early[] = {count_early_phases(&rows), count_early_phases(&columns)};
    // Without tensor cores, Winograd's method gains as much on the 3x3.
    const bool is_narrow =
        early[0] && early[1] && bz_target_of(options)->has_tensor_cores &&
        bz_is_cheaper(merged_cost(conv, phases, 2, options), merged_cost(conv, phases, 3, options));
    const int side = is_narrow ? 2 : 3;
    if (!bz_is_cheaper(merged_cost(conv, phases, side, options),
                       bz_node_cost(options, conv) + bz_node_cost(options, resize)))
        return false;
    if (is_narrow) {
        rows = between_pixels(&rows, early[0]);
        columns = between_pixels(&columns, early[1]);
    }

    const bz_op_params params = {.window = {{side, side}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
                                 .groups = 1,
                                 .pad_mode = conv->params.pad_mode,
                                 .skips_zero_weights = true};
    const bz_view biases = bz_broadcast(graph, conv->in[2], BZ_SHAPE(phases, channels));
    const bz_view in[] = {
        resize->in[0], merge_weights(graph, conv, &rows, &columns, side),
        bz_load_matrix(graph, bz_reshape(graph, biases, BZ_SHAPE(phases * channels))).view};
    const bz_view merged = bz_emit(graph, &bz_op_conv, &params, in, BZ_COUNT(in));
    bz_inherit_modules(graph, merged, resize);
    bz_view result = bz_shuffle_pixels(graph, merged, rows.factor, columns.factor);
    if (is_narrow)
        result = bz_crop_shuffled(graph, result, rows.factor - early[0], columns.factor - early[1],
                                  conv->shape);
    bz_replace_result(graph, conv, result);
    return true;
}
