// A cost volume, as optical flow and stereo make it: a Concat with one sum of a * shifted b for
// each shift. A MatMul multiplies each tile of a's pixels with the window of b around it, and the
// wanted pairs are a skewed view of that.
#include "passes/rules.h"
#include "passes/tools/draft.h"
#include "passes/tools/site.h"

#include <stdlib.h>

enum { LEAST_SHIFTS = 5, MOST_AXES = 3, MOST_SPACING = 4, MOST_WASTE = 12 };

// One part: `factor` times the sum of a * b over the channels. Both are [pixels, channels].
typedef struct {
    bz_view a, b;
    double factor;
} comparison;

// A digit of b's pixels, and the shifts along it, which are `spacing` pixels apart.
typedef struct {
    int64_t size, stride, shifts, spacing;
    int64_t part_step; // from one shift's part to the next one's
    int64_t tile, window;
} pixel_axis;

typedef struct {
    comparison first;
    bz_layout channels; // of b
    pixel_axis axes[MOST_AXES];
    int axis_count;
} correlation;

static bool as_rows(bz_view x, brazen_shape reduced, bz_view *rows) {
    const int64_t *dims = reduced.dims;
    const bz_layout order = bz_layout_strided(3, (int64_t[]){dims[0], dims[2], dims[1]},
                                              (int64_t[]){dims[1] * dims[2], 1, dims[2]}, 0);
    return bz_holds_floats(x) && !bz_is_constant(x) &&
           bz_reindex(x, &order, BZ_SHAPE(dims[0] * dims[2], dims[1]), rows);
}

static bool match_comparison(bz_view part, comparison *found) {
    bz_site sum = bz_site_of(part), rest;
    found->factor = 1;
    while (bz_peel_factor(&sum, &rest, &found->factor)) sum = rest;
    const bz_node *reduce = bz_dense_producer(sum.view, &bz_op_reduce);
    if (!reduce || part.value->uses > 1 || sum.view.value->uses > 1) return false;
    const bz_combine combine = reduce->params.combine;
    const brazen_shape shape = reduce->in[0].shape;
    const bz_site product = bz_site_of(reduce->in[0]);
    if (combine == BZ_COMBINE_MEAN) found->factor /= (double)shape.dims[1];
    return (combine == BZ_COMBINE_MEAN || combine == BZ_COMBINE_SUM) &&
           bz_function_of(&product) == BZ_MUL &&
           as_rows(bz_argument(&product, 0).view, shape, &found->a) &&
           as_rows(bz_argument(&product, 1).view, shape, &found->b);
}

// How far the part's b lies from the first part's. False unless nothing else differs.
static bool find_shift(const comparison *first, bz_view part, int64_t *distance) {
    comparison own;
    if (!match_comparison(part, &own)) return false;
    if (!bz_same_view(own.a, first->a)) own = (comparison){own.b, own.a, own.factor};
    *distance = own.b.layout.offset - first->b.layout.offset;
    own.b.layout.offset = first->b.layout.offset;
    return own.factor == first->factor && bz_same_operand(own.a, first->a) &&
           bz_same_operand(own.b, first->b);
}

// Gives the shifts to the axis along which `distance` is a few pixels.
static bool assign_shifts(correlation *c, int64_t shifts, int64_t distance, int64_t part_step) {
    for (pixel_axis *axis = c->axes; axis < c->axes + c->axis_count; axis++) {
        if (axis->stride <= 0 || axis->shifts > 1 || distance == 0 || distance % axis->stride ||
            llabs(distance / axis->stride) > MOST_SPACING)
            continue;
        axis->shifts = shifts;
        axis->spacing = distance / axis->stride;
        axis->part_step = part_step;
        return true;
    }
    return false;
}

// The parts must be lines of equally spaced shifts, and those lines equally spaced too.
static bool match_shifts(const bz_node *concat, correlation *c) {
    const int count = concat->main_count;
    int64_t along, between = 0, distance;
    int line = count;
    if (!find_shift(&c->first, concat->in[1], &along)) return false;
    for (int i = 2; i < count; i++) {
        if (!find_shift(&c->first, concat->in[i], &distance)) return false;
        if (line == count && distance != i * along) line = i, between = distance;
        if (distance != i / line * between + i % line * along) return false;
    }
    return count % line == 0 && assign_shifts(c, line, along, 1) &&
           (line == count || assign_shifts(c, count / line, between, line));
}

static bool match_correlation(const bz_node *concat, correlation *c) {
    int64_t distance;
    bz_layout pixels;
    for (int i = 0; i < concat->main_count; i++)
        if (concat->in[i].shape.dims[1] != 1) return false;
    if (!match_comparison(concat->in[0], &c->first)) return false;
    if (!find_shift(&c->first, concat->in[1], &distance))
        c->first = (comparison){c->first.b, c->first.a, c->first.factor};
    if (!bz_layout_split(&c->first.b.layout, c->first.b.shape.dims[1], &pixels, &c->channels) ||
        pixels.digits > MOST_AXES || c->channels.digits > 2)
        return false;
    c->axis_count = pixels.digits;
    for (int i = 0; i < pixels.digits; i++)
        c->axes[i] = (pixel_axis){pixels.sizes[i], pixels.strides[i], .shifts = 1};
    return match_shifts(concat, c);
}

// False if too few of the products would be wanted.
static bool choose_tiles(correlation *c, int shifts) {
    int64_t window = 1;
    for (pixel_axis *axis = c->axes; axis < c->axes + c->axis_count; axis++) {
        axis->tile = axis->shifts == 1 ? 1 : axis->shifts == shifts ? 32 : 8;
        while (axis->size % axis->tile) axis->tile--;
        axis->window = axis->tile + (axis->shifts - 1) * llabs(axis->spacing);
        window *= axis->window;
    }
    return window <= MOST_WASTE * (int64_t)shifts;
}

// Where in its window a tile's first pixel meets the first shift.
static int64_t first_place(const pixel_axis *axis) {
    return axis->spacing < 0 ? axis->window - axis->tile : 0;
}

// [tiles, the pixels of a tile, those of its window]
static bz_view multiply_tiles(bz_graph *graph, const correlation *c) {
    const int64_t channels = c->first.a.shape.dims[1];
    bz_layout a = {0}, b = {.offset = c->first.b.layout.offset};
    int64_t tiles = 1, tile = 1, window = 1;
    for (int within = 0; within < 2; within++) {
        int64_t step = bz_elements(c->first.a.shape);
        for (const pixel_axis *axis = c->axes; axis < c->axes + c->axis_count; axis++) {
            step /= axis->size;
            if (within) {
                bz_add_digit(&a, axis->tile, step);
                bz_add_digit(&b, axis->window, axis->stride);
                b.offset -= first_place(axis) * axis->stride;
                tile *= axis->tile, window *= axis->window;
            } else {
                bz_add_digit(&a, axis->size / axis->tile, axis->tile * step);
                bz_add_digit(&b, axis->size / axis->tile, axis->tile * axis->stride);
                tiles *= axis->size / axis->tile;
            }
        }
    }
    bz_add_digit(&a, channels, 1);
    for (int i = 0; i < c->channels.digits; i++)
        bz_add_digit(&b, c->channels.sizes[i], c->channels.strides[i]);
    a = bz_shortened(&a);
    const bz_view in[] = {bz_restride(graph, c->first.a, BZ_SHAPE(tiles, tile, channels), &a),
                          {c->first.b.value, BZ_SHAPE(tiles, window, channels), bz_shortened(&b)}};
    return bz_emit(graph, &bz_op_matmul, NULL, in, 2);
}

// The wanted ones among those products, as [pixels, shifts].
static bz_layout pick_pairs(const correlation *c, brazen_shape products) {
    int64_t tile_step = bz_elements(products), pixel_step = products.dims[1] * products.dims[2];
    int64_t place_step = products.dims[2], sizes[2] = {1, 1}, strides[2] = {0, 0};
    bz_layout pairs = {0};
    for (const pixel_axis *axis = c->axes; axis < c->axes + c->axis_count; axis++) {
        tile_step /= axis->size / axis->tile;
        pixel_step /= axis->tile;
        place_step /= axis->window;
        bz_add_digit(&pairs, axis->size / axis->tile, tile_step);
        bz_add_digit(&pairs, axis->tile, pixel_step + place_step);
        pairs.offset += first_place(axis) * place_step;
        if (axis->shifts == 1) continue;
        sizes[axis->part_step == 1] = axis->shifts;
        strides[axis->part_step == 1] = axis->spacing * place_step;
    }
    for (int i = 0; i < 2; i++) bz_add_digit(&pairs, sizes[i], strides[i]);
    return bz_shortened(&pairs);
}

bool bz_find_correlation(bz_graph *graph, bz_node *concat, const bz_pass_options *options) {
    const int64_t *dims = concat->shape.dims;
    correlation c = {0};
    if (!bz_is_gpu(bz_target_of(options)) || concat->main_count < LEAST_SHIFTS ||
        !bz_is_plain(concat) || !match_correlation(concat, &c) ||
        !choose_tiles(&c, concat->main_count))
        return false;
    bz_view products = multiply_tiles(graph, &c);
    // Before the sums are stored, which keeps a mean within range.
    if (c.first.factor != 1)
        products = bz_binary(graph, BZ_MUL, products, bz_float_constant(graph, c.first.factor));
    if (!products.value) return false;
    const bz_layout pairs = pick_pairs(&c, products.shape);
    const bz_view wanted =
        bz_restride(graph, products, BZ_SHAPE(dims[0], dims[2], dims[1]), &pairs);
    const bz_view volume = bz_materialize(graph, wanted, BRAZEN_F32);
    bz_replace_result(graph, concat, bz_transpose(graph, volume, (int[]){0, 2, 1}));
    return true;
}
